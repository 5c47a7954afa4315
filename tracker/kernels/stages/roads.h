// Roads: chains of cells, grown inwards one hit at a time. A road's score is the log of the likelihood ratio of "one
// particle" to "unrelated hits"; docs/algorithm.md has the equations. Those that score enough are the candidates.
#pragma once
#include "model/grid.h"
#include "model/peaks.h"
#include "model/records.h"
#include "model/road_fit.h"
#include "model/score.h"

namespace tracker {

struct Road {
  RoadFit<float> fit;
  int tracklet;  // the innermost
  int parent;    // the road that it extends, or -1 - the outermost tracklet
  int hits;
  int need;  // hits that it needs to become a candidate
};

// What the road kernels read.
struct RoadInputs {
  Hits hits;
  const LayerGrid* grids;
  const Layer* layers;
  const Link* links;
  const int* layer_lists;
  const Tracklet* tracklets;
  Conditions conditions;
  Pass pass;
  ScoreModel model;
  int layer_count;

  // The chance that none of some layers shows a hit of a track through `hit`. An empty layer may be dead.
  DEVICE float chance_of_holes(Range list, int hit, float t, float k) const {
    constexpr float least_chance = 1e-12f;  // keeps products within float32
    if (pass.follows) return 1.f;           // those layers are yet to be searched
    float chance = 1.f;
    for (int i = list.begin; i < list.end; ++i) {
      const int l = layer_lists[i];
      const bool is_hole = layers[l].is_crossed(hits.at[hit].r, hits.at[hit].z, t, k, model.edge) &
                           (grids[hits.frame[hit] * layer_count + l].hits > 0);
      chance *= is_hole ? layers[l].inefficiency : 1.f;
    }
    return max(chance, least_chance);
  }

  // What turns the density of a direction into the odds of a tracklet's outer hit against a chance hit.
  DEVICE Floats odds_of(const Tracklet* const* of, Floats k) const {
    const Ints between = EACH_INT(links[of[e]->link].between.end - links[of[e]->link].between.begin);
    float chances[WIDTH];
    store(chances, splat(1.f));
    for (u32 lanes = lanes_set(between > 0); lanes; lanes &= lanes - 1) {
      const int e = next_slot(lowest_bit(lanes));
      chances[e] = chance_of_holes(links[of[e]->link].between, of[e]->inner, of[e]->shape.t, lane(k, e));
    }
    const Floats holes = load(chances);
    const Floats facing = EACH(layers[links[of[e]->link].outer].facing(of[e]->shape.t));
    return holes * facing / (model.clustering * EACH(hits.density[of[e]->outer]) * square(EACH(of[e]->path)));
  }

  // That there is no hit outside a road's first: it stopped, or it left holes.
  DEVICE Floats chance_of_end(const Tracklet* const* first, Floats k, Floats sec2) const {
    return max(model.chance_to_stop(k, sec2, conditions.k_per_gev),
               EACH(chance_of_holes(layers[links[first[e]->link].outer].outside, first[e]->outer, first[e]->shape.t,
                                    lane(k, e))));
  }

  // No particle of the pass would scatter more. The fit's chi2 is a pion's; that of the heaviest particle is lower by
  // the ratio of their 1 / beta^2. It may reach n^2 with three hits and 4.5 more for each further one, which brings
  // two degrees of freedom, and 30 % beyond that for Highland's tails.
  DEVICE Mask may_go_on(Floats chi2, Floats hit_count, Floats k, Floats sec2) const {
    const Floats k2_in_space = square(k) / sec2;
    const Floats limit = 1.3f * (square(pass.n_sigma) + 4.5f * (hit_count - 3.f)) * (1.f + pass.mass2 * k2_in_space);
    return chi2 * (1.f + conditions.pion_mass2 * k2_in_space) < limit;
  }
};

// Roads that wait for a cell, until they fill the lanes. The item is the road, or else the number of its first cell.
template <bool starts>
struct Growth {
  const RoadInputs& in;
  const Road* roads;
  const Cell* cells;
  int count;
  int item[WIDTH], cell[WIDTH], need[WIDTH];

  template <class Emitter>
  DEVICE void offer(bool is_wanted, int of_item, int with, int hits_needed, Emitter& emit) {
    const int slot = next_slot(count);
    item[slot] = of_item, cell[slot] = with, need[slot] = hits_needed;
    count += is_wanted;
    if (count == WIDTH) grow(emit);
  }

  template <class Emitter>
  DEVICE void grow(Emitter& emit) {
    if (!count) return;
    for (int e = count; e < WIDTH; ++e) item[e] = item[0], cell[e] = cell[0];
    const Conditions& conditions = in.conditions;
    const Tracklet *outer[WIDTH], *inner[WIDTH];
    for (int e = 0; e < WIDTH; ++e)
      outer[e] = in.tracklets + cells[cell[e]].outer, inner[e] = in.tracklets + cells[cell[e]].inner;
    const auto shape = GATHER(CellShape, cells[cell[e]].shape);
    const auto through_beam = GATHER(TrackletShape, outer[e]->shape);
    const Floats t = through_beam.t, sec2 = 1.f + t * t, over_path = 1.f / EACH(inner[e]->path);
    const Floats sine = 0.5f * shape.k * EACH(in.hits.at[inner[e]->inner].r);
    const HitErrors errors = HitErrors::of(
        in.hits.variances(IN_LANE(inner[e]->inner), IN_LANE(in.links[inner[e]->link].inner_variance)), sine, t);

    RoadFit<Floats> fit;
    Floats hits = splat(3.f), k_variance;
    if (starts) {
      const auto link = [&](int e) LAMBDA -> const Link& { return in.links[outer[e]->link]; };
      const HitErrors first = HitErrors::of(
                          in.hits.variances(IN_LANE(outer[e]->outer), IN_LANE(in.layers[link(e).outer].variance)), sine,
                          t),
                      second = HitErrors::of(
                          in.hits.variances(IN_LANE(outer[e]->inner), IN_LANE(link(e).inner_variance)), sine, t);
      const Floats over_first = 1.f / EACH(outer[e]->path);
      const Floats from_hits = first.across * square(over_first) + second.across * square(over_first + over_path) +
                               errors.across * square(over_path);
      k_variance =
          (conditions.pion_scattering(square(shape.k), sec2) * shape.material + from_hits) / square(shape.lever);
      fit = RoadFit<Floats>::of_two_hits(first, second, over_first, shape.k, k_variance);
    } else {
      fit = GATHER(RoadFit, roads[item[e]].fit);
      fit.regain_energy(shape.material, sec2, conditions);
      k_variance = fit.kk;
      hits = EACH(roads[item[e]].hits + 1);
    }
    // Scattering goes by the best guess of k, which also knows of the beam.
    const Floats share = k_variance / (k_variance + through_beam.k_variance),
                 guess = fit.k + share * (through_beam.k - fit.k);
    const Floats scattering =
        conditions.pion_scattering(square(guess) + k_variance * (1.f - share), sec2) * shape.material;
    Floats odds = in.odds_of(inner, guess);
    // The root takes the Gaussian prior of k out again; the spectrum takes its place when the road is scored.
    if (starts) odds *= sqrt(2 * PI * fit.kk) * in.chance_of_end(outer, guess, sec2) * in.odds_of(outer, guess);
    fit.log_weight +=
        log(odds * fit.add({shape.k, shape.lever, shape.t_kink, scattering, scattering * sec2, over_path, errors}));

    const u32 kept = lanes_set(in.may_go_on(fit.chi2, hits, guess, sec2));
    Road grown[WIDTH];
    for (int e = 0; e < count; ++e) {
      const Cell& added = cells[cell[e]];
      grown[e].tracklet = added.inner, grown[e].parent = starts ? -1 - added.outer : item[e];
      grown[e].hits = (int)lane(hits, e), grown[e].need = need[e];
    }
    scatter(fit, [&](int e) LAMBDA { return &grown[e].fit; });
    for (int e = 0; e < count; ++e) emit.push_if(kept >> e & 1, item[e], grown[e]);
    count = 0;
  }
};

// Links append their cells in any order, but the order of roads decides between equal scores. So cells are numbered
// link by link: the offsets of this step are the first number of each link.
struct NumberCells {
  Items items;
  Output<int> out;
  const Counter* pieces;  // two for each link

  template <class Emitter>
  DEVICE void operator()(int link, Emitter& emit) const {
    emit.reserve(link, pieces[2 * link + 1].at - pieces[2 * link].at);
  }
};

struct StartRoads {
  Items items;
  Output<Road> out;
  RoadInputs in;
  const Cell* cells;
  const Counter* pieces;
  const int* first_number;
  int links;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  // A road may be `shortfall` hits shorter than the longest chain through its first tracklet.
  DEVICE int hits_needed(const Tracklet& first) const {
    return max(in.pass.min_hits, first.chain + first.reach - 2 - in.pass.shortfall);
  }

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    Growth<true> growth = {in, nullptr, cells, 0, {}, {}, {}};
    int link = 0;
    for (int after = links; after - link > 1;) {
      const int middle = (link + after) / 2;
      (first_number[middle] <= range.begin ? link : after) = middle;
    }
    for (int number = range.begin; number < range.end; ++number) {
      while (first_number[link + 1] <= number) ++link;
      const int cell = pieces[2 * link].at + (number - first_number[link]);
      if (cells[cell].is_dropped()) continue;
      const Tracklet& first = in.tracklets[cells[cell].outer];
      const int need = hits_needed(first);
      growth.offer(first.opens & (in.tracklets[cells[cell].inner].reach + 1 >= need), number, cell, need, emit);
    }
    if (HAS_QUEUES) growth.grow(emit);
  }
};

struct GrowRoads {
  Items items;
  Output<Road> out;
  RoadInputs in;
  const Road* roads;  // the same table
  const Cell* cells;
  const int* first_cell;  // for each tracklet
  const Counter* cell_count;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    Growth<false> growth = {in, roads, cells, 0, {}, {}, {}};
    const int end = cell_count->at;
    for (int item = range.begin; item < range.end; ++item) {
      const Road& road = roads[item];
      if (in.tracklets[road.tracklet].reach < 3) continue;
      for (int cell = first_cell[road.tracklet]; cell < end && cells[cell].outer == road.tracklet; ++cell)
        if (!cells[cell].is_dropped())
          growth.offer(road.hits + in.tracklets[cells[cell].inner].reach - 1 >= road.need, item, cell, road.need, emit);
    }
    if (HAS_QUEUES) growth.grow(emit);
  }
};

// Closes each road that is long enough with the best of three origins: a seed vertex, the beam line, or a decay.
struct ScoreRoads {
  Items items;
  Output<Candidate> out;
  RoadInputs in;
  const Road* roads;
  const FrameCuts* cuts;
  const Range* frame_vertices;
  const SeedVertex* vertices;
  static constexpr bool is_costly = true;

  // From the density of a fit at chi2 = 0. It is -FAR for a chi2 above max_chi2 (ndf + 2), as a decay in flight has.
  DEVICE static Floats log_likelihood(Floats density, Floats chi2, Floats ndf, Floats max_chi2) {
    return chi2 < max_chi2 * (ndf + 2.f) ? log(density) + ScoreModel::log_shape(chi2, ndf) : -FAR;
  }
  // A curvature that no detector could show is that of a failed fit.
  DEVICE Mask is_candidate(Floats score, Floats k) const { return (score > in.pass.min_score) & (abs(k) < 1e3f); }

  // Its variance is negative if the frame has none.
  DEVICE SeedVertex nearest_vertex(int frame, float z) const {
    const Range all = frame_vertices[frame];
    if (all.begin == all.end) return {0.f, -1.f, 0.f};
    int nearest = all.begin;
    for (int i = all.begin + 1; i < all.end; ++i) nearest += 2 * z > vertices[i - 1].z + vertices[i].z;
    return vertices[nearest];
  }

  template <class Emitter>
  DEVICE void score(const int* listed, int count, Emitter& emit) const {
    const Beam& beam = in.conditions.beam;
    const Tracklet* last[WIDTH];
    for (int e = 0; e < WIDTH; ++e) last[e] = in.tracklets + roads[listed[e]].tracklet;
    const auto link = [&](int e) LAMBDA -> const Link& { return in.links[last[e]->link]; };
    const auto frame = [&](int e) LAMBDA { return in.hits.frame[last[e]->inner]; };
    const auto through_beam = GATHER(TrackletShape, last[e]->shape);
    const auto hit = GATHER(Position, in.hits.at[last[e]->inner]);
    const auto fit = GATHER(RoadFit, roads[listed[e]].fit);
    const Floats t = through_beam.t, sec2 = 1.f + t * t, ndf = EACH(2 * roads[listed[e]].hits - 5),
                 spectrum = in.model.prior(fit.k);
    const Floats path = arc(hit.r, fit.k), over_path = 1.f / path, z0 = hit.z - t * path;
    const Floats max_chi2 = EACH(cuts[frame(e)].max_chi2);

    // The origin is one more point, and makes one more cell.
    const Floats lever = 0.5f * (3.f * path - 2.f * hit.r + EACH(last[e]->path));
    const Floats scattering =
        in.conditions.pion_scattering(square(fit.k) + fit.kk, sec2) * EACH(link(e).material.pointing);
    const Floats primary = spectrum * EACH(in.chance_of_holes(in.layers[link(e).inner].inside, last[e]->inner,
                                                              last[e]->shape.t, lane(fit.k, e)));
    const auto from_origin = [&](Floats z, Floats variance, Floats share) LAMBDA {
      const HitErrors errors = {splat(beam.xy_variance), variance + beam.xy_variance * t * t};
      RoadFit<Floats> closed = fit;
      const Floats density =
          closed.add({through_beam.k, lever, (z - z0) * over_path, scattering, scattering * sec2, over_path, errors});
      return log_likelihood(share * primary * density, closed.chi2, ndf + 2.f, max_chi2);
    };

    SeedVertex vertex[WIDTH];
    for (int e = 0; e < WIDTH; ++e) vertex[e] = nearest_vertex(frame(e), lane(z0, e));
    const Floats vertex_z = EACH(vertex[e].z), vertex_variance = EACH(vertex[e].variance);
    const Mask has_vertex = vertex_variance >= 0.f, to_beam = EACH_INT(cuts[frame(e)].to_beam) != 0;
    Floats best = has_vertex ? from_origin(vertex_z, abs(vertex_variance), splat(1.f)) : -FAR;
    if (lanes_set(to_beam)) {
      const Floats share = has_vertex ? splat(in.model.unseeded_share) : 1.f;
      best = max(to_beam ? from_origin(splat(beam.z), splat(beam.z_variance), share) : -FAR, best);
    }

    // Only a pass with slack looks for decays behind a layer.
    const Floats z_miss2 = has_vertex ? square(vertex_z - z0) : beam.z_variance;
    const Floats angle2 = square(lever * (through_beam.k - fit.k)) + z_miss2 * square(over_path) / sec2;
    const Floats secondary =
        log_likelihood(in.model.secondary_density(spectrum, angle2, sec2), fit.chi2, ndf, max_chi2);
    best = max(EACH_INT(in.pass.slack > 0.f || link(e).inside == 0) != 0 ? secondary : -FAR, best);

    const Floats total = fit.log_weight + best + 0.f, k = fit.k + 0.f;
    for (u32 lanes = first_lanes(count) & lanes_set(is_candidate(total, k)); lanes; lanes &= lanes - 1) {
      const int e = lowest_bit(lanes);
      emit.push(listed[e], {lane(total, e), lane(k, e), roads[listed[e]].hits, listed[e]});
    }
  }

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    int listed[WIDTH], count = 0;
    for (int item = range.begin; item < range.end; ++item) {
      listed[next_slot(count)] = item;
      count += roads[item].hits >= roads[item].need;
      if (count < WIDTH && (item + 1 < range.end || !count)) continue;
      for (int e = count; e < WIDTH; ++e) listed[e] = listed[0];
      score(listed, count, emit);
      count = 0;
    }
  }
};

// Writes each candidate's hits, inside out, so that it no longer needs its road.
struct ListCandidateHits {
  Items items;
  const Candidate* candidates;
  const Road* roads;
  const Tracklet* tracklets;
  int* candidate_hits;
  int max_hits;

  DEVICE void operator()(int item) const {
    int* hit = candidate_hits + (i64)item * max_hits;
    int road = candidates[item].road;
    for (; road >= 0; road = roads[road].parent) *hit++ = tracklets[roads[road].tracklet].inner;
    hit[0] = tracklets[-1 - road].inner;
    hit[1] = tracklets[-1 - road].outer;
  }
};

struct DropCandidates {
  Items items;
  const u8* keep;
  Candidate* rows;
  static constexpr int grain = 4096;

  DEVICE void operator()(int row) const {
    if (!keep[row]) rows[row].drop();
  }
};

// A given candidate has, in place of its road, where its hits start among the given ones.
struct LoadCandidates {
  Items items;
  const Candidate* given;
  const int* given_hits;
  const Counter* unknown;
  Candidate* candidates;
  int* candidate_hits;
  Counter* count;
  int max_hits;

  DEVICE void operator()(int row) const {
    if (!row) count->wanted = count->at = items.end->at;
    Candidate own = given[row];
    if (unknown->turn) own.drop();
    for (int i = 0; i < own.hits; ++i) candidate_hits[(i64)row * max_hits + i] = given_hits[own.road + i];
    candidates[row] = own;
  }
};

}  // namespace tracker

#define ROADS_KERNELS    \
  EXPAND(NumberCells)    \
  EXPAND(StartRoads)     \
  EXPAND(GrowRoads)      \
  EXPAND(ScoreRoads)     \
  MAP(ListCandidateHits) \
  MAP(DropCandidates)    \
  MAP(LoadCandidates)
