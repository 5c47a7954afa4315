// Cells: two tracklets that share a hit, and whose kink scattering can explain.
#pragma once
#include "tracklets.h"

struct Cell {
  int outer;  // tracklets
  int inner;
  float k;      // of the circle through the three hits
  float lever;  // the kink in phi for a unit change of k
  float t_kink;
  float material;
  float phi_noise;  // the variance of the two kinks from hit errors
  float t_noise;
};

// Joins each tracklet of one link to those that leave its inner hit, and lengthens their chains.
struct FindCells {
  Items items;
  Output<Cell> out;
  Hits hits;
  const Outlook* outlooks;
  const Link* links;
  const Tracklet* arriving;
  Tracklet* leaving;          // the same table
  const int* first_tracklet;  // for each hit; a plane for each link that leaves its layer
  u64* arrivals;
  Physics physics;
  Pass pass;
  Link link;
  Noise outer_noise;
  Span next_links;
  int plane_size;
  static constexpr int grain = 256;

  static constexpr int PAIRS = QUEUE_LENGTH<128>;
  struct Pair {
    int outer;
    int inner;
  };

  DEVICE float cut() const { return square(pass.n_sigma) + 0.5f; }

  // Fits the triplets of up to WIDTH pairs.
  template <class Emitter>
  DEVICE void fit(const Pair* pairs, int count, Emitter& emit) const {
    const Tracklet *o[WIDTH], *i[WIDTH];
    for (int e = 0; e < WIDTH; ++e)
      o[e] = arriving + pairs[least(e, count - 1)].outer, i[e] = leaving + pairs[least(e, count - 1)].inner;
    const auto next = [&](int e) LAMBDA -> const Link& { return links[i[e]->link]; };
    const auto outlook = [&](int e) LAMBDA -> const Outlook& { return outlooks[hits.frame[o[e]->inner]]; };

    const Floats x = EACH(hits.x[o[e]->inner]), y = EACH(hits.y[o[e]->inner]), r2 = x * x + y * y;
    const Floats ox = EACH(hits.x[o[e]->outer]) - x, oy = EACH(hits.y[o[e]->outer]) - y;
    const Floats ax = EACH(hits.x[i[e]->inner]), ay = EACH(hits.y[i[e]->inner]), ix = x - ax, iy = y - ay;
    const Floats outer_chord = root(ox * ox + oy * oy), inner_chord = root(ix * ix + iy * iy);
    const Floats k = 2.f * (ix * oy - iy * ox) / (outer_chord * inner_chord * root(square(ox + ix) + square(oy + iy)));
    const Floats outer_path = arc(outer_chord, k), inner_path = arc(inner_chord, k), over_outer = 1.f / outer_path,
                 over_inner = 1.f / inner_path;
    const Floats z = EACH(hits.z[o[e]->inner]), t = (EACH(hits.z[o[e]->outer]) - z) * over_outer, q = 1.f + t * t;
    const Floats t_kink = t - (z - EACH(hits.z[i[e]->inner])) * over_inner;
    const Floats lever = 1.5f * (outer_path + inner_path) - outer_chord - inner_chord;

    const Floats sine2 = least(0.25f * k * k * r2, 1.f), inner_r_noise = EACH(next(e).inner_noise.r);
    const auto kink_noise = [&](Floats at_outer, Floats at_middle, Floats at_inner) LAMBDA {
      return at_outer * square(over_outer) + at_middle * square(over_outer + over_inner) +
             at_inner * square(over_inner);
    };
    const Floats phi_noise =
        kink_noise(outer_noise.rphi + outer_noise.r * sine2, link.inner_noise.rphi + link.inner_noise.r * sine2,
                   EACH(next(e).inner_noise.rphi) + inner_r_noise * sine2);
    const Floats t_noise = kink_noise(outer_noise.along(t), link.inner_noise.along(t),
                                      EACH(next(e).inner_noise.z) + inner_r_noise * t * t);

    const Floats k_limit = EACH(outlook(e).k_limit[0]), material = link.at_inner + EACH(next(e).at_outer);
    const Floats kink = physics.widest_kink(square(1.05f * most(magnitude(k), magnitude(EACH(o[e]->k)))), q, pass.mass,
                                            square(k_limit));
    const Floats k_variance = (kink * material + phi_noise) / square(lever);
    const Floats pointing = kink * EACH(next(e).pointing) + phi_noise + physics.beam_xy_variance / (ax * ax + ay * ay) +
                            square(EACH(outlook(e).slack)) / cut();
    const Floats chi2 = square(t_kink) / (kink * q * material + t_noise) +
                        square(k - EACH(i[e]->k)) / (k_variance + 4.f * pointing / r2);
    const Floats oblique = material * (1.f + sine2);

    u32 lanes =
        first_lanes(count) & lanes_set((chi2 < cut()) & (square(most(magnitude(k) - k_limit, 0.f)) < 4.f * k_variance));
    for (; lanes; lanes &= lanes - 1) {
      const int e = lowest_bit(lanes);
      emit.push(pairs[e].outer, {pairs[e].outer, pairs[e].inner, lane(k, e), lane(lever, e), lane(t_kink, e),
                                 lane(oblique, e), lane(phi_noise, e), lane(t_noise, e)});
      if (!Emitter::fills) continue;
      atomic_max(&leaving[pairs[e].inner].chain, o[e]->chain + 1);
      atomic_or(arrivals + i[e]->inner, arrival(o[e]->chain + 1, i[e]->targets));
    }
  }

  template <class Emitter>
  DEVICE void operator()(Span tracklets, Emitter& emit) const {
    Pair pairs[PAIRS];
    int count = 0;
    const auto flush = [&]() LAMBDA {
      for (int first = 0; first < count; first += WIDTH) fit(pairs + first, least(count - first, WIDTH), emit);
      count = 0;
    };
    const float n2 = cut();
    for (int o = tracklets.begin; o < tracklets.end; ++o) {
      const Tracklet& from = arriving[o];
      if (from.chain < 2) continue;
      for (int number = next_links.begin; number < next_links.end; ++number) {
        const Link& next = links[number];
        if (from.chain < next.need) continue;
        const int* range = first_tracklet + (i64)next.plane * plane_size + from.inner;
        const float material = 1.3f * (link.at_inner + next.at_outer);
        // A first look, at what the tracklets already know.
        for (int i = range[0], end = range[1]; i < end; ++i) {
          const Tracklet& to = leaving[i];
          pairs[count] = {o, i};
          count += (square(from.t - to.t) < n2 * (to.t_kink * material + from.t_noise + to.t_noise)) &
                   (square(from.k - to.k) < n2 * (from.k_variance + to.k_variance));
          if (count == PAIRS) flush();
        }
      }
    }
    if (WIDTH > 1) flush();
  }
};

// The sweep back outwards, over the cells of one link.
struct DeepenChains {
  Items items;
  const Cell* cells;
  const Tracklet* leaving;
  Tracklet* arriving;
  static constexpr int grain = 4096;

  DEVICE void operator()(int cell) const {
    atomic_max(&arriving[cells[cell].outer].depth, leaving[cells[cell].inner].depth + 1);
  }
};
