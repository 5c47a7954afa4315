// Roads: chains of cells, grown inwards one hit at a time, and scored by the log likelihood ratio of
// "one particle" to "unrelated hits".
#pragma once
#include "cells.h"
#include "road_fit.h"

struct Road {
  int tracklet;  // the innermost
  int parent;    // the road that it extends, or -1 - the outermost tracklet
  short hits;
  short need;     // hits that it needs to become a candidate
  float fit[16];  // a RoadFit
};

struct Candidate {
  float score;
  float k;
  int hits;
  int road;
};

// What the road kernels read.
struct Graph {
  Hits hits;
  const Sheet* sheets;
  const Layer* layers;
  const Link* links;
  const int* layer_lists;
  const Tracklet* tracklets;
  int layer_count;

  // The chance that none of some layers shows a hit of a track through `hit`. An empty layer may be dead.
  DEVICE float chance_of_holes(Span list, int hit, float t, float k) const {
    float chance = 1.f;
    for (int i = list.begin; i < list.end; ++i) {
      const int l = layer_lists[i];
      const bool is_hole = layers[l].is_crossed(hits.at[hit].r, hits.at[hit].z, t, k) &
                           (sheets[hits.frame[hit] * layer_count + l].hits > 0);
      chance *= is_hole ? layers[l].inefficiency : 1.f;
    }
    return most(chance, 1e-12f);
  }

  // What turns the density of a direction into the odds of a tracklet's outer hit against a chance hit.
  DEVICE Floats odds_of(const Tracklet* const* of, Floats k) const {
    const Floats holes = EACH(chance_of_holes(links[of[e]->link].between, of[e]->inner, of[e]->t, lane(k, e)));
    const Floats slant = EACH(layers[links[of[e]->link].outer].is_disc ? most(magnitude(of[e]->t), 0.05f) : 1.f);
    // Hits come in clusters, so chance hits are likelier than the mean density says.
    constexpr float clustering = 1.4f;
    return holes * slant / (clustering * EACH(hits.density[of[e]->outer]) * square(EACH(of[e]->arc)));
  }
};

// Roads that wait for a cell, until they fill the lanes. The item is the road, or else the number of its first cell.
template <bool starts>
struct Growth {
  const Graph& graph;
  const Road* roads;
  const Cell* cells;
  const Physics& physics;
  const Pass& pass;
  int count;
  int item[WIDTH], cell[WIDTH], need[WIDTH];

  template <class Emitter>
  DEVICE void offer(bool is_wanted, int of_item, int with, int hits_needed, Emitter& emit) {
    const int slot = next_slot(count);
    item[slot] = of_item, cell[slot] = with, need[slot] = hits_needed;
    count += is_wanted;
    if (count == WIDTH) grow(emit);
  }

  // A track may end early because it decays or interacts, and a slow one because it ranges out.
  DEVICE Floats chance_of_end(const Tracklet* const* outer, Floats k, Floats q) const {
    constexpr float chance_to_stop = 0.15f;
    const Floats stops = least(chance_to_stop * (1.f + 5e-4f * square(square(k / physics.bend) / q)), 1.f);
    return most(stops, EACH(graph.chance_of_holes(graph.layers[graph.links[outer[e]->link].outer].outside,
                                                  outer[e]->outer, outer[e]->t, lane(k, e))));
  }

  template <class Emitter>
  DEVICE void grow(Emitter& emit) {
    if (!count) return;
    for (int e = count; e < WIDTH; ++e) item[e] = item[0], cell[e] = cell[0];
    const Tracklet *outer[WIDTH], *inner[WIDTH];
    for (int e = 0; e < WIDTH; ++e)
      outer[e] = graph.tracklets + cells[cell[e]].outer, inner[e] = graph.tracklets + cells[cell[e]].inner;
    const Quads shape = EACH_QUAD(cells[cell[e]].k), pointing = EACH_QUAD(outer[e]->k);
    const Floats material = shape.fourth, t = pointing.third, q = 1.f + t * t, over_arc = 1.f / EACH(inner[e]->arc);
    const auto errors_at = [&](Quads noise, Floats r)
                               LAMBDA { return HitErrors::of(noise, 0.5f * shape.first * r, t); };
    const Floats r = EACH(graph.hits.at[inner[e]->inner].r);
    const HitErrors errors = errors_at(EACH_QUAD(graph.links[inner[e]->link].inner_noise.rphi), r);

    RoadFit fit;
    Floats hits = splat(3.f), k_variance;
    if (starts) {
      const auto link = [&](int e) LAMBDA -> const Link& { return graph.links[outer[e]->link]; };
      const HitErrors first = errors_at(EACH_QUAD(graph.layers[link(e).outer].noise.rphi), r),
                      second = errors_at(EACH_QUAD(link(e).inner_noise.rphi), r);
      const Floats over_first = 1.f / EACH(outer[e]->arc);
      const Floats noise = first.across * square(over_first) + second.across * square(over_first + over_arc) +
                           errors.across * square(over_arc);
      k_variance = (physics.kink(square(shape.first), q, physics.pion) * material + noise) / square(shape.second);
      fit = RoadFit::of_two_hits(first, second, over_first, shape.first, k_variance);
    } else {
      fit = RoadFit::load([&](int e) LAMBDA { return roads[item[e]].fit; });
      fit.regain_energy(material, q, physics);
      k_variance = fit.kk;
      hits = EACH(roads[item[e]].hits + 1);
    }
    // Scattering goes by the best guess of k, which also knows of the beam.
    const Floats share = k_variance / (k_variance + pointing.second), guess = fit.k + share * (pointing.first - fit.k);
    const Floats kink = physics.kink(square(guess) + k_variance * (1.f - share), q, physics.pion) * material;
    Floats odds = graph.odds_of(inner, guess);
    if (starts) odds *= root(2 * PI * fit.kk) * chance_of_end(outer, guess, q) * graph.odds_of(outer, guess);
    fit.log_weight +=
        logarithm(odds * fit.add({shape.first, shape.second, shape.third, kink, kink * q, over_arc, errors}));

    // No particle of the pass would scatter more than this.
    const Floats slowness = square(guess) / q,
                 limit = 1.3f * (square(pass.n_sigma) + 4.5f * (hits - 3.f)) * (1.f + pass.mass * slowness);
    const u32 kept = lanes_set(fit.chi2 * (1.f + physics.pion * slowness) < limit);
    Road grown[WIDTH];
    for (int e = 0; e < count; ++e) {
      const Cell& added = cells[cell[e]];
      grown[e].tracklet = added.inner, grown[e].parent = starts ? -1 - added.outer : item[e];
      grown[e].hits = (short)lane(hits, e), grown[e].need = (short)need[e];
    }
    fit.store([&](int e) LAMBDA { return grown[e].fit; });
    for (int e = 0; e < count; ++e) emit.push_if(kept >> e & 1, item[e], grown[e]);
    count = 0;
  }
};

// Links append their cells in any order, but the order of roads decides between equal scores. So cells are numbered
// link by link: the offsets of this step are the first number of each link.
struct NumberCells {
  Items items;
  Output<int> out;
  const Mark* pieces;  // two for each link

  template <class Emitter>
  DEVICE void operator()(int link, Emitter& emit) const {
    emit.reserve(link, pieces[2 * link + 1].at - pieces[2 * link].at);
  }
};

struct StartRoads {
  Items items;
  Output<Road> out;
  Graph graph;
  const Cell* cells;
  const Mark* pieces;
  const int* first_number;
  int links;
  Physics physics;
  Pass pass;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  template <class Emitter>
  DEVICE void operator()(Span range, Emitter& emit) const {
    Growth<true> growth = {graph, nullptr, cells, physics, pass, 0, {}, {}, {}};
    int link = 0;
    for (int after = links; after - link > 1;) {
      const int middle = (link + after) / 2;
      (first_number[middle] <= range.begin ? link : after) = middle;
    }
    for (int number = range.begin; number < range.end; ++number) {
      while (first_number[link + 1] <= number) ++link;
      const int cell = pieces[2 * link].at + (number - first_number[link]);
      const Tracklet& first = graph.tracklets[cells[cell].outer];
      const int need = most(pass.min_hits, first.chain + first.depth - 2 - pass.shortfall);
      growth.offer(first.opens & (graph.tracklets[cells[cell].inner].depth + 1 >= need), number, cell, need, emit);
    }
    if (WIDTH > 1) growth.grow(emit);
  }
};

struct GrowRoads {
  Items items;
  Output<Road> out;
  Graph graph;
  const Road* roads;  // the same table
  const Cell* cells;
  const int* first_cell;  // for each tracklet
  const Mark* cell_count;
  Physics physics;
  Pass pass;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  template <class Emitter>
  DEVICE void operator()(Span range, Emitter& emit) const {
    Growth<false> growth = {graph, roads, cells, physics, pass, 0, {}, {}, {}};
    const int end = cell_count->at;
    for (int item = range.begin; item < range.end; ++item) {
      const Road& road = roads[item];
      const Tracklet& last = graph.tracklets[road.tracklet];
      if (last.depth < 3) continue;
      for (int cell = first_cell[road.tracklet]; cell < end && cells[cell].outer == road.tracklet; ++cell)
        growth.offer(road.hits + graph.tracklets[cells[cell].inner].depth - 1 >= road.need, item, cell, road.need,
                     emit);
    }
    if (WIDTH > 1) growth.grow(emit);
  }
};
