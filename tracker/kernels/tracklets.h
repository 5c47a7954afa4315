// Tracklets: pairs of hits on two linked layers that lie on a helix from a target.
// Links are worked from the outside in, and a hit is searched from only if a chain that can still become a road
// arrives there, or if a road may start there.
#pragma once
#include "targets.h"

struct Tracklet {
  int outer;
  int inner;
  float k;  // of the circle through the beam
  float k_variance;
  float t;
  float t_noise;  // a bound on its share of the variance of a kink in t, from hit errors
  float t_kink;   // and from one radiation length
  float arc;
  int chain;    // hits of the longest chain that ends with it, or 0
  int depth;    // hits of the longest chain that starts with it
  u32 targets;  // see Target::neighbours
  short link;
  short opens;
};

// What arrives at a hit, in one word that atomic_or can merge: a bit for each hit of the longest chain, the targets
// of all chains, and the targets of chains that a cell confirms.
DEVICE u64 arrival(int chain, u32 targets) {
  return ((1ull << least(chain, 16)) - 1) | (u64)targets << 16 | (u64)(chain > 2 ? targets : 0) << (16 + TARGET_BITS);
}
DEVICE u64 arrival_needed(int chain, int target) {
  return 1ull << (most(chain, 2) - 1) | 1ull << (16 + (chain > 2 ? TARGET_BITS : 0) + target % TARGET_BITS);
}

// Between two slices of a frame.
struct ClearArrivals {
  Items items;
  u64* arrivals;
  static constexpr int grain = 8192;

  DEVICE void operator()(int hit) const { arrivals[hit] = 0; }
};

struct FindTracklets {
  Items items;
  Output<Tracklet> out;
  Hits hits;
  Grid grid;
  const Outlook* outlooks;
  const Target* targets;
  const int* first_target;
  const Peak* seeds;
  const u64* outer_arrivals;
  u64* inner_arrivals;
  Physics physics;
  Pass pass;
  Link link;
  Layer outer;
  Layer inner;
  int link_number;
  float slice_low;  // roads start only from hits in this range of phi
  float slice_high;
  static constexpr int grain = 256;

  static constexpr int SEARCHES = QUEUE_LENGTH<64>, RUNS = QUEUE_LENGTH<256>;
  // Hit errors are taken this much larger, for the tilt of sensors.
  static constexpr float TILT = 1.3f;

  // The searches of one frame that wait to be done: each is an outer hit and a target.
  struct Searches {
    int count;
    int hit[SEARCHES];
    int target[SEARCHES];
    float k_margin[SEARCHES];
    float k_bound[SEARCHES];
    float pointing_noise[SEARCHES];
    float k_limit;
    float slack;
  };
  // Up to WIDTH neighbouring inner hits in the window of a search.
  struct Run {
    int search;
    int first;
    u32 lanes;
  };
  struct Window {
    Floats span_low;
    Floats span_high;
    Floats half_width;
  };

  DEVICE bool may_open(int hit) const {
    return (link.need == 1) & (hits.phi[hit] >= slice_low) & (hits.phi[hit] < slice_high);
  }

  // The part of the inner layer that holds every hit which `test` can accept.
  DEVICE Window window(Searches& searches, int first, const Sheet& sheet) const {
    const auto at = [&](int e) LAMBDA { return least(first + e, searches.count - 1); };
    const Floats r = EACH(hits.r[searches.hit[at(e)]]), z = EACH(hits.z[searches.hit[at(e)]]), inverse_r = 1.f / r;
    const Floats low = EACH(targets[searches.target[at(e)]].low), high = EACH(targets[searches.target[at(e)]].high);

    // The curvature is uncertain by the kink at the inner hit, which has about this radius.
    const Floats typical = inner.is_disc ? clamp(r * (inner.position - physics.beam_z) / (z - physics.beam_z),
                                                 inner.span_low, inner.span_high)
                                         : splat(inner.position);
    const Floats inverse_typical = 1.f / typical, inverse_gap = 1.f / most(r - typical, 0.05f * r);
    const Floats sine = 0.25f * searches.k_limit * r;
    const Floats noise = TILT * (inner.noise.across(sine) * square(inverse_typical + inverse_gap) +
                                 outer.noise.across(sine) * square(inverse_gap)) +
                         physics.beam_xy_variance * square(inverse_typical);
    const float softest = physics.kink(square(searches.k_limit), 1.4f, physics.pion) * link.pointing;
    const Floats k_margin = (2.f * root(softest + noise) + searches.slack) * 2.f * inverse_r;
    const Floats k = least(searches.k_limit + k_margin, 1.7f * inverse_r), path = arc(r, k);
    store(searches.k_margin + first, k_margin);
    store(searches.k_bound + first, k);
    store(searches.pointing_noise + first, noise + square(searches.slack / pass.n_sigma));

    // `fraction` is how far the inner hit lies along the path from the target to the outer hit.
    const Floats t =
        least(most(z - low, high - z) * inverse_r * (1.05f + 2 * searches.slack) + (0.05f + 2 * searches.slack),
              pass.t_limit);
    const Floats q = 1.f + t * t;
    const Floats angle2 =
        (square(pass.n_sigma) * link.pointing * physics.kink(square(searches.k_limit), q, physics.pion) +
         square(searches.slack)) *
        q;
    const Floats hit_noise = TILT * (inner.noise.along(t) + outer.noise.along(t));
    const Floats target_noise = EACH(targets[searches.target[at(e)]].variance) + physics.beam_xy_variance * t * t;
    const auto z_margin = [&](Floats inner_path, Floats rest) LAMBDA {
      return root(angle2 * square(inner_path * rest) +
                  square(pass.n_sigma) * (hit_noise + target_noise * square(rest)));
    };
    Window found;
    Floats least_path;
    if (inner.is_disc) {
      const float side = inner.position > physics.beam_z ? 1.f : -1.f;
      const Floats near = side * (side > 0.f ? high : low), far = side * (side > 0.f ? low : high);
      const Floats margin = z_margin(0.25f * path, splat(1.f));
      const float front = least(side * sheet.depth_low, side * sheet.depth_high),
                  back = most(side * sheet.depth_low, side * sheet.depth_high);
      const Floats least_fraction = (front - margin - near) / most(side * z - near, 1e-3f);
      const Floats most_fraction = (back + margin - far) / most(side * z - far, 1e-3f);
      found.span_low = 0.998f * least_fraction * r;
      found.span_high = least(1.002f * most_fraction * path, r);
      least_path = arc(clamp(found.span_low, 0.5f * inner.span_low, r), k);
    } else {
      least_path = arc(splat(sheet.depth_low), k);
      const Floats least_fraction = 0.998f * least_path / path,
                   most_fraction = least(1.002f * sheet.depth_high * inverse_r, 1.f);
      const Floats margin = z_margin(arc(splat(sheet.depth_high), k), 1.f - least_fraction);
      found.span_low = low + least((z - low) * least_fraction, (z - low) * most_fraction) - margin;
      found.span_high = high + most((z - high) * least_fraction, (z - high) * most_fraction) + margin;
    }
    found.half_width = 0.5125f * k * (path - least_path) + 1e-5f;
    return found;
  }

  // The helix through the beam, an inner and an outer hit.
  struct Helix {
    Floats k, inner_path, path, t, q, kink, inner_noise, outer_noise;
  };
  template <class T>
  DEVICE Helix helix(Floats ax, Floats ay, Floats az, Floats ar, T bx, T by, T bz, T br, T k_margin,
                     float k_limit) const {
    Helix h;
    const Floats chord = root(square(bx - ax) + square(by - ay));
    h.k = (ax * by - ay * bx) / (chord * ar * (0.5f * br));
    h.inner_path = arc(ar, h.k);
    h.path = arc(chord, h.k);
    h.t = (bz - az) / h.path;
    h.q = 1.f + h.t * h.t;
    h.kink = physics.widest_kink(square(magnitude(h.k) + k_margin), h.q, pass.mass, splat(square(k_limit)));
    h.inner_noise = inner.noise.along(h.t);
    h.outer_noise = outer.noise.along(h.t);
    return h;
  }

  // The lanes of a run whose helix points to the target, within the scattering and the errors.
  DEVICE u32 test(const Searches& searches, const Run& run) const {
    const int a = run.first, b = searches.hit[run.search];
    const Target& target = targets[searches.target[run.search]];
    const Floats az = load(hits.z + a), ar = load(hits.r + a);
    const Helix h = helix(load(hits.x + a), load(hits.y + a), az, ar, hits.x[b], hits.y[b], hits.z[b], hits.r[b],
                          searches.k_margin[run.search], searches.k_limit);
    const Floats z0 = az - h.t * h.inner_path;
    Floats miss = most(most(target.low - z0, z0 - target.high), 0.f);
    if (target.seeds.end - target.seeds.begin > 1) {
      miss = splat(FAR);
      for (int i = target.seeds.begin; i < target.seeds.end; ++i) miss = least(magnitude(z0 - seeds[i].z), miss);
    }
    const float n2 = square(pass.n_sigma);
    const Floats angle2 = (n2 * link.pointing * h.kink + square(searches.slack)) * h.q;
    const Floats blur2 = angle2 * square(h.inner_path) + n2 * (target.variance + physics.beam_xy_variance * h.t * h.t);
    const Floats noise =
        n2 * TILT * (h.inner_noise * square(h.inner_path + h.path) + h.outer_noise * square(h.inner_path));
    return run.lanes & lanes_set(((miss * miss - blur2) * square(h.path) < noise) &
                                 (magnitude(h.k) < searches.k_bound[run.search]) & (magnitude(h.t) < pass.t_limit) &
                                 (ar < hits.r[b]) & (z0 >= target.region_low) & (z0 < target.region_high));
  }

  // Emits the first `count` pairs of a search and an inner hit, which fit in one set of lanes.
  template <class Emitter>
  DEVICE void fill(const Searches& searches, const int* search, const int* inner_hit, int count, Emitter& emit) const {
    const auto s = [&](int e) LAMBDA { return search[e]; };
    const auto a = [&](int e) LAMBDA { return inner_hit[e]; };
    const auto b = [&](int e) LAMBDA { return searches.hit[search[e]]; };
    const Floats r = EACH(hits.r[b(e)]);
    const Helix h =
        helix(EACH(hits.x[a(e)]), EACH(hits.y[a(e)]), EACH(hits.z[a(e)]), EACH(hits.r[a(e)]), EACH(hits.x[b(e)]),
              EACH(hits.y[b(e)]), EACH(hits.z[b(e)]), r, EACH(searches.k_margin[s(e)]), searches.k_limit);
    const Floats k_variance = (h.kink * link.pointing + EACH(searches.pointing_noise[s(e)])) * 6.f / square(r);
    const Floats t_noise = 2.f * (h.inner_noise + h.outer_noise) / square(h.path), t_kink = h.kink * h.q;
    for (int e = 0; e < count; ++e) {
      const bool opens = may_open(b(e));
      const u32 neighbours = targets[searches.target[s(e)]].neighbours;
      emit.push(b(e), {b(e), a(e), lane(h.k, e), lane(k_variance, e), lane(h.t, e), lane(t_noise, e), lane(t_kink, e),
                       lane(h.path, e), opens ? 2 : 0, 2, neighbours, (short)link_number, opens});
      if (Emitter::fills && opens) atomic_or(inner_arrivals + a(e), arrival(2, neighbours));
    }
  }

  // Each loop does one thing to a whole queue, so that few branches depend on the data.
  template <class Emitter>
  DEVICE void finish(const Searches& searches, Run* runs, int count, Emitter& emit) const {
    int kept = 0, total = 0;
    for (int i = 0; i < count; ++i) {
      const u32 lanes = test(searches, runs[i]);
      runs[kept] = {runs[i].search, runs[i].first, lanes};
      kept += lanes != 0;
      total += count_bits(lanes);
    }
    for (Run* run = runs; total > 0; total -= WIDTH) {
      int search[WIDTH], inner_hit[WIDTH];
      const int filled = least(total, WIDTH);
      for (int e = 0; e < filled; ++e) {
        search[e] = run->search;
        inner_hit[e] = run->first + lowest_bit(run->lanes);
        run->lanes &= run->lanes - 1;
        run += !run->lanes;
      }
      for (int e = filled; e < WIDTH; ++e) search[e] = search[0], inner_hit[e] = inner_hit[0];
      fill(searches, search, inner_hit, filled, emit);
    }
  }

  template <class Emitter>
  DEVICE void search(Searches& searches, const Sheet& sheet, Emitter& emit) const {
    Run runs[RUNS];
    int count = 0;
    for (int first = 0; first < searches.count; first += WIDTH) {
      const Window in = window(searches, first, sheet);
      const Floats phi = EACH(hits.phi[searches.hit[least(first + e, searches.count - 1)]]);
      const Ints low_row = sheet.row(in.span_low), high_row = sheet.row(in.span_high);
      const Ints low_column = sheet.column(phi - in.half_width), high_column = sheet.column(phi + in.half_width);
      for (int e = 0; e < least(WIDTH, searches.count - first); ++e)
        grid.for_runs(sheet, lane(low_row, e), lane(high_row, e), lane(low_column, e), lane(high_column, e),
                      [&](Span run) LAMBDA {
                        do {
                          runs[count] = {first + e, run.begin, first_lanes(run.end - run.begin)};
                          count += run.begin < run.end;
                          if (count == RUNS) finish(searches, runs, count, emit), count = 0;
                        } while ((run.begin += WIDTH) < run.end);
                      });
    }
    finish(searches, runs, count, emit);
    searches.count = 0;
  }

  template <class Emitter>
  DEVICE void operator()(Span outer_hits, Emitter& emit) const {
    Searches searches;
    searches.count = 0;
    for (int first = outer_hits.begin, end; first < outer_hits.end; first = end) {
      const int frame = hits.frame[first];
      const Sheet sheet = grid.sheet(frame, link.inner);
      end = least(outer_hits.end, grid.unused(grid.sheet(frame, link.outer)).end);
      if (!sheet.hits) continue;
      searches.k_limit = outlooks[frame].k_limit[link.skipped];
      searches.slack = outlooks[frame].slack;
      const Span aims = {first_target[frame], first_target[frame + 1]};
      const float* spans = outer.span_of(hits.r, hits.z);
      for (int hit = first; hit < end; ++hit) {
        const float span = spans[hit];
        const bool applies =
            (span > link.span_low) & (span < link.span_high) & !((span > link.gap_low) & (span < link.gap_high));
        const bool opens = may_open(hit);
        for (int target = aims.begin; target < aims.end; ++target) {
          const u64 needed = arrival_needed(link.need, target - aims.begin);
          searches.hit[searches.count] = hit;
          searches.target[searches.count] = target;
          searches.count += applies & (opens | ((outer_arrivals[hit] & needed) == needed));
          if (searches.count == SEARCHES) search(searches, sheet, emit);
        }
      }
      if (WIDTH > 1 && searches.count) search(searches, sheet, emit);
    }
  }
};
