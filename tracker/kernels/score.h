// Candidates: roads that are long enough, closed at their inner end by the best of three origins: a seed vertex,
// the beam line, or a decay.
#pragma once
#include "roads.h"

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
  static constexpr bool is_costly = true;

  // The log likelihood of a fit, given its density at chi2 = 0, or -FAR if chi2 is too large.
  // The tails of a Student distribution hold heavy particles and hard scatters.
  DEVICE Floats likelihood(Floats density, Floats chi2, Floats ndf, Floats max_chi2) const {
    constexpr float nu = 30.f;
    const Floats shape =
        0.25f * ndf * (ndf - 2.f) / (nu + ndf * (1 / 3.f)) - 0.5f * (ndf + nu) * logarithm(1.f + chi2 * (1 / nu));
    return chi2 < max_chi2 * (ndf + 2.f) ? logarithm(density) + shape : -FAR;
  }
  // A pT spectrum, as a density in k.
  DEVICE Floats prior(Floats k) const {
    const Floats pt = physics.bend / most(magnitude(k), 0.05f * physics.bend);
    return 9.5f * pt * pt * pt / (physics.bend * square(square(1.f + pt) * (1.f + pt)));
  }
  // Its variance is negative if the frame has none.
  DEVICE Peak nearest_seed(int frame, float z) const {
    const Span all = frame_seeds[frame];
    if (all.begin == all.end) return {0.f, -1.f, 0.f};
    int nearest = all.begin;
    for (int i = all.begin + 1; i < all.end; ++i) nearest += 2 * z > seeds[i - 1].z + seeds[i].z;
    return seeds[nearest];
  }

  template <class Emitter>
  DEVICE void score(const int* listed, int count, Emitter& emit) const {
    constexpr float share_unseeded = 0.02f, share_secondary = 0.1f, secondary_angle = 0.04f;
    const Tracklet* last[WIDTH];
    for (int e = 0; e < WIDTH; ++e) last[e] = graph.tracklets + roads[listed[e]].tracklet;
    const auto link = [&](int e) LAMBDA -> const Link& { return graph.links[last[e]->link]; };
    const auto frame = [&](int e) LAMBDA { return graph.hits.frame[last[e]->inner]; };
    const Quads pointing = EACH_QUAD(last[e]->k), hit = EACH_QUAD(graph.hits.at[last[e]->inner].x);
    const RoadFit fit = RoadFit::load([&](int e) LAMBDA { return roads[listed[e]].fit; });
    const Floats t = pointing.third, q = 1.f + t * t, r = hit.fourth, ndf = EACH(2 * roads[listed[e]].hits - 5),
                 spectrum = prior(fit.k);
    const Floats last_arc = EACH(last[e]->arc), path = arc(r, fit.k), over_path = 1.f / path, z0 = hit.third - t * path;
    const Floats max_chi2 = EACH(outlooks[frame(e)].max_chi2);

    // The origin is one more point, and makes one more cell.
    const Floats lever = 0.5f * (3.f * path - 2.f * r + last_arc);
    const Floats kink = physics.kink(square(fit.k) + fit.kk, q, physics.pion) * EACH(link(e).pointing);
    const Floats primary = spectrum * EACH(graph.chance_of_holes(graph.layers[link(e).inner].inside, last[e]->inner,
                                                                 last[e]->t, lane(fit.k, e)));
    const auto from_origin = [&](Floats z, Floats variance, Floats share) LAMBDA {
      const HitErrors errors = {splat(physics.beam_xy_variance), variance + physics.beam_xy_variance * t * t};
      RoadFit closed = fit;
      const Floats density =
          closed.add({pointing.first, lever, (z - z0) * over_path, kink, kink * q, over_path, errors});
      return likelihood(share * primary * density, closed.chi2, ndf + 2.f, max_chi2);
    };

    Peak seed[WIDTH];
    for (int e = 0; e < WIDTH; ++e) seed[e] = nearest_seed(frame(e), lane(z0, e));
    const Floats seed_z = EACH(seed[e].z), seed_variance = EACH(seed[e].variance);
    const Mask has_seed = seed_variance >= 0.f, to_beam = EACH_INT(outlooks[frame(e)].to_beam) != 0;
    Floats best = has_seed ? from_origin(seed_z, magnitude(seed_variance), splat(1.f)) : -FAR;
    if (lanes_set(to_beam))
      best = most(to_beam ? from_origin(splat(physics.beam_z), splat(physics.beam_z_variance),
                                        has_seed ? splat(share_unseeded) : 1.f)
                          : -FAR,
                  best);

    // The angle by which a secondary misses the vertex has a Cauchy density.
    const Floats z_miss2 = has_seed ? square(seed_z - z0) : physics.beam_z_variance;
    const Floats miss = 1.f + (square(lever * (pointing.first - fit.k)) + z_miss2 * square(over_path) / q) *
                                  (1 / square(secondary_angle));
    const Floats secondary =
        likelihood(share_secondary * spectrum / (2 * PI * square(secondary_angle) * miss * root(q * miss)), fit.chi2,
                   ndf, max_chi2);
    best = most(EACH_INT(pass.slack > 0.f || link(e).inside == 0) != 0 ? secondary : -FAR, best);

    const Floats total = fit.log_weight + best + 0.f, k = fit.k + 0.f;
    for (u32 lanes = first_lanes(count) & lanes_set((total > pass.min_score) & (magnitude(k) < 1e3f)); lanes;
         lanes &= lanes - 1) {
      const int e = lowest_bit(lanes);
      emit.push(listed[e], {lane(total, e), lane(k, e), roads[listed[e]].hits, listed[e]});
    }
  }

  template <class Emitter>
  DEVICE void operator()(Span range, Emitter& emit) const {
    int listed[WIDTH], count = 0;
    for (int item = range.begin; item < range.end; ++item) {
      listed[count] = item;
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
