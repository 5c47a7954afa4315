// Cells: two tracklets that share a hit, and whose kink scattering can explain.
#pragma once
#include "tracklets.h"

// Kernels load the four floats from `k` on at once.
struct Cell {
  int outer;  // tracklets
  int inner;
  float k;      // of the circle through the three hits
  float lever;  // the kink in phi for a unit change of k
  float t_kink;
  float material;
};

// Joins each tracklet of one link to those that leave its inner hit, and lengthens their chains.
struct FindCells {
  Items items;
  Output<Cell> out;
  Hits hits;
  const Outlook* outlooks;
  const Link* links;
  const Tracklet* arriving;
  Merged<Tracklet>* leaving;  // the same table
  const int* first_tracklet;  // for each hit; a plane for each link that leaves its layer
  Merged<int>* arrivals;
  Physics physics;
  Pass pass;
  Link link;
  Noise outer_noise;
  Span next_links;
  int plane_size;
  static constexpr int grain = 256;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  static constexpr int PAIRS = QUEUE_LENGTH<256>;
  // Of an arriving and a leaving tracklet.
  struct Pairs {
    int outer[PAIRS];
    int inner[PAIRS];
  };

  DEVICE float cut() const { return square(pass.n_sigma) + 0.5f; }

  // A first look at the pairs from `first` on, with what their tracklets already know.
  DEVICE u32 may_match(const Pairs& pairs, int first) const {
    const Quads from = EACH_QUAD(arriving[pairs.outer[first + e]].k), to = EACH_QUAD(leaving[pairs.inner[first + e]].k);
    const auto next = [&](int e) LAMBDA -> const Tracklet& { return leaving[pairs.inner[first + e]]; };
    const Floats scattering = EACH(next(e).t_kink) * (1.3f * (link.at_inner + EACH(links[next(e).link].at_outer)));
    return lanes_set((square(from.first - to.first) < cut() * (from.second + to.second)) &
                     (square(from.third - to.third) < cut() * (scattering + from.fourth + to.fourth)));
  }

  // Fits the triplets of up to WIDTH chosen pairs.
  template <class Emitter>
  DEVICE void fit(const Pairs& pairs, const int* chosen, int count, Emitter& emit) const {
    const Tracklet *o[WIDTH], *i[WIDTH];
    for (int e = 0; e < WIDTH; ++e) o[e] = arriving + pairs.outer[chosen[e]], i[e] = leaving + pairs.inner[chosen[e]];
    const Quads a = EACH_QUAD(hits.at[i[e]->inner].x), b = EACH_QUAD(hits.at[o[e]->inner].x),
                c = EACH_QUAD(hits.at[o[e]->outer].x);
    const Quads inner_noise = EACH_QUAD(links[i[e]->link].inner_noise.rphi),
                next_material = EACH_QUAD(links[i[e]->link].at_inner);
    const Quads outlook = EACH_QUAD(outlooks[hits.frame[o[e]->inner]].k_limit[0]);
    const Floats k_limit = outlook.first, slack = outlook.fourth, material = link.at_inner + next_material.second;

    const Floats ox = c.first - b.first, oy = c.second - b.second, ix = b.first - a.first, iy = b.second - a.second,
                 r2 = square(b.fourth);
    const Floats outer_chord = root(ox * ox + oy * oy), inner_chord = root(ix * ix + iy * iy);
    const Floats k = 2.f * (ix * oy - iy * ox) / (outer_chord * inner_chord * root(square(ox + ix) + square(oy + iy)));
    const Floats outer_path = arc(outer_chord, k), inner_path = arc(inner_chord, k), over_outer = 1.f / outer_path,
                 over_inner = 1.f / inner_path;
    const Floats t = (c.third - b.third) * over_outer, q = 1.f + t * t, t_kink = t - (b.third - a.third) * over_inner;
    const Floats lever = 1.5f * (outer_path + inner_path) - outer_chord - inner_chord;

    const Floats sine2 = least(0.25f * k * k * r2, 1.f);
    const auto kink_noise = [&](Floats at_outer, Floats at_middle, Floats at_inner) LAMBDA {
      return at_outer * square(over_outer) + at_middle * square(over_outer + over_inner) +
             at_inner * square(over_inner);
    };
    const Floats phi_noise =
        kink_noise(outer_noise.rphi + outer_noise.r * sine2, link.inner_noise.rphi + link.inner_noise.r * sine2,
                   inner_noise.first + inner_noise.second * sine2);
    const Floats t_noise =
        kink_noise(outer_noise.along(t), link.inner_noise.along(t), inner_noise.third + inner_noise.second * t * t);

    const Floats kink = physics.widest_kink(square(1.05f * most(magnitude(k), magnitude(EACH(o[e]->k)))), q, pass.mass,
                                            square(k_limit));
    const Floats k_variance = (kink * material + phi_noise) / square(lever);
    const Floats pointing = kink * next_material.third + phi_noise + physics.beam_xy_variance / square(a.fourth) +
                            square(slack) * (1 / cut());
    const Floats chi2 = square(t_kink) / (kink * q * material + t_noise) +
                        square(k - EACH(i[e]->k)) / (k_variance + 4.f * pointing / r2);
    const Floats oblique = material * (1.f + sine2);

    u32 lanes =
        first_lanes(count) & lanes_set((chi2 < cut()) & (square(most(magnitude(k) - k_limit, 0.f)) < 4.f * k_variance));
    for (; lanes; lanes &= lanes - 1) {
      const int e = lowest_bit(lanes), outer = pairs.outer[chosen[e]], inner = pairs.inner[chosen[e]];
      emit.push(outer, {outer, inner, lane(k, e), lane(lever, e), lane(t_kink, e), lane(oblique, e)});
      atomic_max(&leaving[inner].chain, o[e]->chain + 1);
      atomic_or(arrivals + i[e]->inner, arrival(o[e]->chain + 1, i[e]->targets));
    }
  }

  template <class Emitter>
  PHASE void flush(Pairs& pairs, int queued, Emitter& emit) const {
    int chosen[PAIRS], count = 0;
    for (int i = queued; i % WIDTH; ++i) pairs.outer[i] = pairs.outer[0], pairs.inner[i] = pairs.inner[0];
    for (int i = 0; i < queued; i += WIDTH) enqueue(chosen, count, i, first_lanes(queued - i) & may_match(pairs, i));
    for (int i = count; i % WIDTH; ++i) chosen[i] = 0;
    for (int i = 0; i < count; i += WIDTH) fit(pairs, chosen + i, count - i, emit);
  }

  template <class Emitter>
  DEVICE void operator()(Span tracklets, Emitter& emit) const {
    const Link* last = links + next_links.end;
    Pairs pairs;
    int queued = 0;
    for (int first = tracklets.begin; first < tracklets.end;) {
      int chained[PAIRS], count = 0;
      for (; first < tracklets.end && count < PAIRS; ++first)
        chained[next_slot(count)] = first, count += arriving[first].chain >= 2;
      for (int i = 0; i < count; ++i) {
        const int outer = chained[i], chain = arriving[outer].chain;
        const int* range = first_tracklet + arriving[outer].inner;
        for (const Link* next_link = links + next_links.begin; next_link < last; ++next_link, range += plane_size) {
          const int end = range[chain >= next_link->need];
          int next = range[0];
          do {
            repeat(pairs.outer, queued, outer);
            store(pairs.inner + next_slot(queued), next + numbers_of(first_lanes(WIDTH)));
            queued += least(end - next, WIDTH);
            if (queued > PAIRS - WIDTH) flush(pairs, queued, emit), queued = 0;
          } while ((next += WIDTH) < end);
        }
      }
    }
    if (WIDTH > 1) flush(pairs, queued, emit);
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
