// Tracklets: pairs of hits on two linked layers that lie on a helix from a target.
// Links are worked from the outside in, and a hit is searched from only if a chain that can still become a road
// arrives there, or if a road may start there.
#pragma once
#include "targets.h"

// Kernels load the four floats from `k` on at once.
struct alignas(16) Tracklet {
  float k;  // of the circle through the beam
  float k_variance;
  float t;
  float t_noise;  // a bound on its share of the variance of a kink in t, from hit errors
  float t_kink;   // and from one radiation length
  float arc;
  int outer;
  int inner;
  int chain;    // hits of the longest chain that ends with it, or 0
  int depth;    // hits of the longest chain that starts with it
  u32 targets;  // see Target::neighbours
  short link;
  short opens;
};

// What arrives at a hit, in one word that atomic_or can merge: a bit for each hit of the longest chain, the targets
// of all chains, and the targets of chains that a cell confirms.
constexpr int CHAIN_BITS = 7;
DEVICE int arrival(int chain, u32 targets) {
  return ((1 << least(chain - 1, CHAIN_BITS)) - 1) | targets << CHAIN_BITS |
         (chain > 2 ? targets : 0) << (CHAIN_BITS + TARGET_BITS);
}
DEVICE int chain_bit(int chain) { return 1 << clamp(chain - 2, 0, CHAIN_BITS - 1); }
DEVICE int target_bit(int chain, int target) {
  return 1 << (CHAIN_BITS + (chain > 2 ? TARGET_BITS : 0) + target % TARGET_BITS);
}

// Between two slices of a frame.
struct ClearArrivals {
  Items items;
  int* arrivals;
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
  const int* outer_arrivals;  // null if a road may start at every hit
  Merged<int>* inner_arrivals;
  Physics physics;
  Pass pass;
  Link link;
  Layer outer;
  Layer inner;
  int link_number;
  float slice_low;  // roads start only from hits in this range of phi
  float slice_high;
  static constexpr int grain = 256;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  static constexpr int SEARCHES = QUEUE_LENGTH<64>, PAIRS = QUEUE_LENGTH<256>;
  // Hit errors are taken this much larger, for the tilt of sensors.
  static constexpr float TILT = 1.3f;

  // What is the same for all hits of a frame.
  struct Scene {
    Sheet sheet;  // of the inner layer
    Span seeds;   // none for the beam line
    Span targets;
    float k_limit;
    float slack;
  };
  // Searches that wait to be done: each is an outer hit and a target.
  struct Searches {
    int count;
    int hit[SEARCHES];
    int target[SEARCHES];
    float k_margin[SEARCHES];
    float pointing_noise[SEARCHES];
  };

  template <class T>
  DEVICE auto may_open(T phi) const {
    return (phi >= (link.need == 1 ? slice_low : FAR)) & (phi < slice_high);
  }
  // Beyond 1.7 / r, `arc` is too rough.
  DEVICE static Floats k_bound(Floats k_margin, Floats inverse_r, const Scene& scene) {
    return least(scene.k_limit + k_margin, 1.7f * inverse_r);
  }

  // The part of the inner layer that holds every hit which `join` can accept, for the searches from `first` on.
  PHASE Window<Floats> window(Searches& searches, int first, const Scene& scene) const {
    const auto at = [&](int e) LAMBDA { return least(first + e, searches.count - 1); };
    const Quads hit = EACH_QUAD(hits.at[searches.hit[at(e)]].x),
                target = EACH_QUAD(targets[searches.target[at(e)]].low);
    const Floats z = hit.third, r = hit.fourth, inverse_r = 1.f / r, low = target.first, high = target.second;

    // The curvature is uncertain by the kink at the inner hit, which has about this radius.
    const Floats typical = inner.is_disc ? clamp(r * (inner.position - physics.beam_z) / (z - physics.beam_z),
                                                 inner.span_low, inner.span_high)
                                         : splat(inner.position);
    const Floats inverse_typical = 1.f / typical, inverse_gap = 1.f / most(r - typical, 0.05f * r);
    const Floats sine = 0.25f * scene.k_limit * r;
    const Floats noise = TILT * (inner.noise.across(sine) * square(inverse_typical + inverse_gap) +
                                 outer.noise.across(sine) * square(inverse_gap)) +
                         physics.beam_xy_variance * square(inverse_typical);
    const float softest = physics.kink(square(scene.k_limit), 1.4f, physics.pion) * link.pointing;
    const Floats k_margin = (2.f * root(softest + noise) + scene.slack) * 2.f * inverse_r;
    const Floats k = k_bound(k_margin, inverse_r, scene), path = arc(r, k);
    store(searches.k_margin + first, k_margin);
    store(searches.pointing_noise + first, noise + square(scene.slack / pass.n_sigma));

    // A `fraction` is how far the inner hit lies along the path from the target to the outer hit.
    const Floats t = least(most(z - low, high - z) * inverse_r * (1.05f + 2 * scene.slack) + (0.05f + 2 * scene.slack),
                           pass.t_limit);
    const Floats q = 1.f + t * t;
    const Floats angle2 = (square(pass.n_sigma) * link.pointing * physics.kink(square(scene.k_limit), q, physics.pion) +
                           square(scene.slack)) *
                          q;
    const Floats hit_noise = TILT * (inner.noise.along(t) + outer.noise.along(t));
    const Floats target_noise = target.third + physics.beam_xy_variance * t * t;
    const auto z_margin = [&](Floats inner_path, Floats rest) LAMBDA {
      return root(angle2 * square(inner_path * rest) +
                  square(pass.n_sigma) * (hit_noise + target_noise * square(rest)));
    };
    const Sheet& sheet = scene.sheet;
    Window<Floats> found;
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
    found.phi = EACH(hits.phi[searches.hit[at(e)]]);
    found.half_width = 0.5125f * k * (path - least_path) + 1e-5f;
    return found;
  }

  // How far a point on the beam line is from the nearest seed, or from the beam spot.
  DEVICE Floats miss_of(Floats z0, const Scene& scene) const {
    if (scene.seeds.begin == scene.seeds.end)
      return most(most(targets[scene.targets.begin].low - z0, z0 - targets[scene.targets.begin].high), 0.f);
    Floats miss = splat(FAR);
    for (int i = scene.seeds.begin; i < scene.seeds.end; ++i) miss = least(magnitude(z0 - seeds[i].z), miss);
    return miss;
  }

  // Emits those of up to WIDTH pairs of a search and an inner hit whose helix through the beam points to the target,
  // within the scattering and the errors.
  template <class Emitter>
  PHASE void join(const Searches& searches, const int* search, const int* inner_hit, int count, const Scene& scene,
                  Emitter& emit) const {
    const Quads a = EACH_QUAD(hits.at[inner_hit[e]].x), b = EACH_QUAD(hits.at[searches.hit[search[e]]].x);
    const Quads target = EACH_QUAD(targets[searches.target[search[e]]].high);
    const Floats ax = a.first, ay = a.second, az = a.third, ar = a.fourth, bx = b.first, by = b.second, bz = b.third,
                 br = b.fourth;
    const Floats variance = target.second, region_low = target.third, region_high = target.fourth;
    const Floats k_margin = EACH(searches.k_margin[search[e]]), inverse_r = 1.f / br;

    const Floats chord = root(square(bx - ax) + square(by - ay)), k = (ax * by - ay * bx) / (chord * ar * (0.5f * br));
    const Floats inner_path = arc(ar, k), path = arc(chord, k), inverse_path = 1.f / path;
    const Floats t = (bz - az) * inverse_path, q = 1.f + t * t, z0 = az - t * inner_path;
    const Floats kink =
        physics.widest_kink(square(magnitude(k) + k_margin), q, pass.mass, splat(square(scene.k_limit)));
    const Floats inner_noise = inner.noise.along(t) * square(inverse_path),
                 outer_noise = outer.noise.along(t) * square(inverse_path);
    const Floats angle2 = (square(pass.n_sigma) * link.pointing * kink + square(scene.slack)) * q;
    const Floats noise = TILT * (inner_noise * square(inner_path + path) + outer_noise * square(inner_path)) +
                         variance + physics.beam_xy_variance * t * t;
    u32 lanes = first_lanes(count) &
                lanes_set((square(miss_of(z0, scene)) < angle2 * square(inner_path) + square(pass.n_sigma) * noise) &
                          (magnitude(k) < k_bound(k_margin, inverse_r, scene)) & (magnitude(t) < pass.t_limit) &
                          (ar < br) & (z0 >= region_low) & (z0 < region_high));

    const Floats k_variance =
        (kink * link.pointing + EACH(searches.pointing_noise[search[e]])) * 6.f * square(inverse_r);
    const Floats t_noise = 2.f * (inner_noise + outer_noise), t_kink = kink * q;
    for (; lanes; lanes &= lanes - 1) {
      const int e = lowest_bit(lanes), hit = searches.hit[search[e]];
      const bool opens = may_open(hits.phi[hit]);
      const u32 neighbours = targets[searches.target[search[e]]].neighbours;
      emit.push(hit, {lane(k, e), lane(k_variance, e), lane(t, e), lane(t_noise, e), lane(t_kink, e), lane(path, e),
                      hit, inner_hit[e], opens ? 2 : 0, 2, neighbours, (short)link_number, opens});
      if (opens) atomic_or(inner_arrivals + inner_hit[e], arrival(2, neighbours));
    }
  }

  // Windows are thinly filled, so their hits are queued until they fill the lanes.
  template <class Emitter>
  PHASE void search(Searches& searches, const Scene& scene, Emitter& emit) const {
    int search[PAIRS], inner_hit[PAIRS], count = 0;
    const auto flush = [&]() LAMBDA {
      for (int i = count; i % WIDTH; ++i) search[i] = search[0], inner_hit[i] = inner_hit[0];
      for (int i = 0; i < count; i += WIDTH) join(searches, search + i, inner_hit + i, count - i, scene, emit);
      count = 0;
    };
    // Copies, which stores to the queues cannot change.
    const Sheet sheet = scene.sheet;
    const Grid grid = this->grid;
    const Hits hits = this->hits;
    for (int first = 0; first < searches.count; first += WIDTH) {
      const Window<Floats> in = window(searches, first, scene);
      const Ints low_row = sheet.row(in.span_low), high_row = sheet.row(in.span_high);
      const Ints low_column = sheet.column(in.phi - in.half_width), high_column = sheet.column(in.phi + in.half_width);
      for (int e = 0; e < least(WIDTH, searches.count - first); ++e)
        grid.scan(hits, sheet, window_in_lane(in, e), {lane(low_row, e), lane(high_row, e)},
                  {lane(low_column, e), lane(high_column, e)}, [&](int first_hit, u32 lanes) LAMBDA {
                    repeat(search, count, first + e);
                    enqueue(inner_hit, count, first_hit, lanes);
                    if (count > PAIRS - WIDTH) flush();
                  });
    }
    if (WIDTH > 1) flush();
    searches.count = 0;
  }

  // The lanes, from the hit `first` on, that the link applies to and where a long enough chain arrives or may start.
  DEVICE u32 worth_a_search(int first) const {
    const Floats span = load(hits.span + first);
    const Mask applies =
        (span > link.span_low) & (span < link.span_high) & ((span <= link.gap_low) | (span >= link.gap_high));
    if (!outer_arrivals) return lanes_set(applies);
    return lanes_set(applies &
                     (may_open(load(hits.phi + first)) | ((load(outer_arrivals + first) & chain_bit(link.need)) != 0)));
  }

  template <class Emitter>
  DEVICE void operator()(Span outer_hits, Emitter& emit) const {
    Searches searches;
    searches.count = 0;
    for (int first = outer_hits.begin, end; first < outer_hits.end; first = end) {
      const int frame = hits.frame[first];
      end = least(outer_hits.end, grid.unused(grid.sheet(frame, link.outer)).end);
      const Span aims = {first_target[frame], first_target[frame + 1]};
      if (!grid.sheet(frame, link.inner).hits || aims.begin == aims.end) continue;
      const Scene scene = {grid.sheet(frame, link.inner),
                           {targets[aims.begin].seeds.begin, targets[aims.end - 1].seeds.end},
                           aims,
                           outlooks[frame].k_limit[link.skipped],
                           outlooks[frame].slack};
      for (int next = first; next < end;) {
        int listed[SEARCHES], count = 0;
        for (; next < end && count <= SEARCHES - WIDTH; next += WIDTH)
          enqueue(listed, count, next, first_lanes(end - next) & worth_a_search(next));
        for (int i = 0; i < count; ++i) {
          const int hit = listed[i], reached = !outer_arrivals || may_open(hits.phi[hit]) ? ~0 : outer_arrivals[hit];
          for (int target = aims.begin; target < aims.end; ++target) {
            searches.hit[next_slot(searches.count)] = hit;
            searches.target[next_slot(searches.count)] = target;
            searches.count += (reached & target_bit(link.need, target - aims.begin)) != 0;
            if (searches.count == SEARCHES) search(searches, scene, emit);
          }
        }
      }
      if (WIDTH > 1 && searches.count) search(searches, scene, emit);
    }
  }
};
