// Roads: chains of cells, grown inwards one hit at a time, and scored by the log likelihood ratio of
// "one particle" to "unrelated hits".
#pragma once
#include "cells.h"

// Kinks are taken as independent, so chi2 is a parabola in k: uu - 2 ug dk + gg dk^2, with dk = k - k_start.
struct Road {
  int tracklet;  // the innermost
  int parent;    // the road that it extends, or -1 - the outermost tracklet
  short hits;
  short need;  // hits that it needs to become a candidate
  float k_start;
  float kink;  // of a pion, for one radiation length
  float q;
  float uu;
  float ug;
  float gg;
  float log_weight;  // all of the score that depends on neither chi2 nor the inner end

  // Returns the density of the two kinks at zero.
  DEVICE float add_kinks(const Cell& cell) {
    const float phi_variance = kink * cell.material + cell.phi_noise,
                t_variance = kink * q * cell.material + cell.t_noise;
    const float inverse = 1 / (phi_variance * t_variance), phi_weight = inverse * t_variance,
                u = cell.lever * (cell.k - k_start);
    uu += u * u * phi_weight + square(cell.t_kink) * inverse * phi_variance;
    ug += u * cell.lever * phi_weight;
    gg += square(cell.lever) * phi_weight;
    return root(inverse) * (0.5f / PI);
  }
  DEVICE float chi2() const { return most(uu - ug * ug / gg, 0.f); }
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
      if (layers[l].is_crossed(hits.at[hit].r, hits.at[hit].z, t, k) && sheets[hits.frame[hit] * layer_count + l].hits)
        chance *= layers[l].inefficiency;
    }
    return most(chance, 1e-12f);
  }
  // From the density of a direction to the odds of the outer hit against a chance hit.
  DEVICE float odds_of(const Tracklet& tracklet, float k) const {
    const Link& link = links[tracklet.link];
    const float slant = layers[link.outer].is_disc ? most(magnitude(tracklet.t), 0.05f) : 1.f;
    return chance_of_holes(link.between, tracklet.inner, tracklet.t, k) * slant /
           (hits.density[tracklet.outer] * square(tracklet.arc));
  }

  // Adds a cell, and `odds` to the weight. False if no particle of the pass would scatter so much.
  DEVICE bool extend(Road& road, const Cell& cell, float odds, const Physics& physics, const Pass& pass) const {
    const float density = road.add_kinks(cell), slowness = square(road.k_start) / road.q;
    const float limit = 1.3f * (square(pass.n_sigma) + 4.5f * (road.hits - 2)) * (1 + pass.mass * slowness);
    if (!(road.chi2() * (1 + physics.pion * slowness) < limit)) return false;
    road.log_weight += logarithm(density * odds * odds_of(tracklets[cell.inner], road.k_start));
    road.tracklet = cell.inner;
    ++road.hits;
    return true;
  }
};

struct StartRoads {
  Items items;
  Output<Road> out;
  Graph graph;
  const Cell* cells;
  Physics physics;
  Pass pass;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    constexpr float chance_to_stop = 0.08f;
    const Cell& cell = cells[item];
    const Tracklet& first = graph.tracklets[cell.outer];
    const int need = most(pass.min_hits, first.chain + first.depth - 2 - pass.shortfall);
    if (!first.opens | (graph.tracklets[cell.inner].depth + 1 < need)) return;

    const float k = (2 * cell.k + first.k) * (1 / 3.f), q = 1 + square(first.t);
    const float kink = physics.kink(k * k + 1e-4f * q * square(physics.bend), q, physics.pion);
    Road road = {cell.outer, -1 - cell.outer, 2, (short)need, k, kink, q, 0.f, 0.f, 0.f, 0.f};
    // A track may end early because it decays or interacts, and a slow one because it ranges out.
    const float stops = least(chance_to_stop * (1 + 5e-4f * square(square(k / physics.bend) / q)), 1.f);
    const float unseen =
        graph.chance_of_holes(graph.layers[graph.links[first.link].outer].outside, first.outer, first.t, k);
    if (graph.extend(road, cell, most(stops, unseen) * graph.odds_of(first, k), physics, pass)) emit.push(item, road);
  }
};

struct GrowRoads {
  Items items;
  Output<Road> out;
  Graph graph;
  const Road* roads;  // the same table
  const Cell* cells;
  const int* first_cell;  // at tracklet + link, which leaves room for the end of each link
  Physics physics;
  Pass pass;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const Road& road = roads[item];
    const Tracklet& last = graph.tracklets[road.tracklet];
    if (last.depth < 3) return;
    const int* range = first_cell + road.tracklet + last.link;
    for (int cell = range[0]; cell < range[1]; ++cell) {
      if (road.hits + graph.tracklets[cells[cell].inner].depth - 1 < road.need) continue;
      Road longer = road;
      longer.parent = item;
      if (graph.extend(longer, cells[cell], 1.f, physics, pass)) emit.push(item, longer);
    }
  }
};

// Closes a road at its inner end, by the best of three origins: a seed vertex, the beam line, or a decay.
struct ScoreRoads {
  Items items;
  Output<Candidate> out;
  Graph graph;
  const Road* roads;
  const Outlook* outlooks;
  const Span* frame_seeds;
  const Peak* seeds;
  Physics physics;
  Pass pass;

  // ln of a Student density, less that of a Gaussian at zero. Its tails hold heavy particles and hard scatters.
  DEVICE static float log_shape(float chi2, int ndf) {
    constexpr float nu = 15.f;
    return 0.25f * ndf * (ndf - 2) / (nu + ndf * (1 / 3.f)) - 0.5f * (ndf + nu) * logarithm(1 + chi2 * (1 / nu));
  }
  // A pT spectrum, as a density in k.
  DEVICE float prior(float k) const {
    const float pt = physics.bend / most(magnitude(k), 0.05f * physics.bend);
    return 9.5f * pt * pt * pt / (physics.bend * square(square(1 + pt) * (1 + pt)));
  }
  DEVICE const Peak* nearest_seed(int frame, float z) const {
    const Peak* nearest = nullptr;
    for (int i = frame_seeds[frame].begin; i < frame_seeds[frame].end; ++i)
      if (!nearest || magnitude(seeds[i].z - z) < magnitude(nearest->z - z)) nearest = seeds + i;
    return nearest;
  }

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    constexpr float share_unseeded = 0.02f, share_secondary = 0.2f, secondary_angle = 0.04f;
    const Road& road = roads[item];
    if (road.hits < road.need) return;
    const Tracklet& last = graph.tracklets[road.tracklet];
    const Link& link = graph.links[last.link];
    const Layer& layer = graph.layers[link.inner];
    const int frame = graph.hits.frame[last.inner];
    const float k = road.k_start + road.ug / road.gg, r = graph.hits.at[last.inner].r, t = last.t;
    const float path = arc(r, k), over_path = 1 / path, over_arc = 1 / last.arc,
                z0 = graph.hits.at[last.inner].z - t * path;
    const float spectrum = prior(k), inner_holes = graph.chance_of_holes(layer.inside, last.inner, t, k);

    // The origin is one more point, and makes one more cell.
    const Noise& outer_noise = graph.layers[link.outer].noise;
    const auto kink_noise = [&](float at_outer, float at_inner, float at_origin) LAMBDA {
      return at_outer * square(over_arc) + at_inner * square(over_arc + over_path) + at_origin * square(over_path);
    };
    const float sine = 0.5f * k * r, lever = 0.5f * (3 * path - 2 * r + last.arc);
    const float phi_noise = kink_noise(outer_noise.across(sine), layer.noise.across(sine), physics.beam_xy_variance);
    const auto from_origin = [&](float z, float variance, float share) LAMBDA {
      const float t_noise =
          kink_noise(outer_noise.along(t), layer.noise.along(t), variance + physics.beam_xy_variance * t * t);
      Road closed = road;
      const float density =
          closed.add_kinks({0, 0, last.k, lever, (z - z0) * over_path, link.pointing, phi_noise, t_noise});
      const int ndf = 2 * road.hits - 3;
      if (!(closed.chi2() < pass.max_chi2 * ndf)) return -FAR;
      return logarithm(share * spectrum * inner_holes * density * root(2 * PI / closed.gg)) +
             log_shape(closed.chi2(), ndf);
    };

    const Peak* seed = nearest_seed(frame, z0);
    float best = seed ? from_origin(seed->z, seed->variance, 1.f) : -FAR;
    if (outlooks[frame].to_beam)
      best = most(from_origin(physics.beam_z, physics.beam_z_variance, seed ? share_unseeded : 1.f), best);
    if ((pass.slack > 0.f || link.inside == 0) && road.chi2() < pass.max_chi2 * (2 * road.hits - 5)) {
      // The angle by which a secondary misses the vertex has a Cauchy density.
      const float z_miss2 = seed ? square(seed->z - z0) : physics.beam_z_variance;
      const float miss =
          1 + (square(lever * (last.k - k)) + z_miss2 * square(over_path) / road.q) * (1 / square(secondary_angle));
      const float density = root(2 * PI / (road.gg * road.q * miss)) / (2 * PI * square(secondary_angle) * miss);
      best = most(logarithm(share_secondary * spectrum * density) + log_shape(road.chi2(), 2 * road.hits - 5), best);
    }
    const float score = road.log_weight + best;
    if (score > pass.min_score && magnitude(k) < 1e3f) emit.push(item, {score + 0.f, k + 0.f, road.hits, item});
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
