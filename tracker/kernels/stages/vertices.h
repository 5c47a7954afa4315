// Vertices: seed vertices, as peaks in z of straight triplets on three inner cylinders. Where one of the three has no
// hits in a frame, pairs on the other two stand in.
#pragma once
#include "model/peaks.h"
#include "model/search.h"

namespace tracker {

// A straight line through two hits. Its phi turns by `twist` for each cm of radius, which is k / 2.
template <class T>
struct QUADS StraightPair {
  T over_dr, t, z0, twist;
  T r, phi;  // of the second hit
  T scattering, pointing;
  T first_r, first_z;
  T first_hit, second_hit;  // the bits of ints

  DEVICE T sec2() const { return 1.f + t * t; }
};

struct FindTriplets {
  Items items;
  Output<BeamPoint> out;
  Hits hits;
  HitIndex index;
  HitVariance<float> variance;
  Conditions conditions;
  float material;
  float k_limit;
  float max_sec2;
  int layers[3];
  int is_stand_in;  // items are hits of the outer layer, not the middle one
  static constexpr int grain = 64;
  static constexpr bool is_costly = true;

  // So many hits of a layer give a vertex as well as the beam pipe's scattering allows.
  static constexpr float ENOUGH_HITS = 1500.f;
  // Windows reach three sigma, and a little more for what no variance covers: cm of the beam spot, rad, and cm.
  static constexpr float N_SIGMA = 3.f, BEAM_MARGIN = 0.1f, PHI_MARGIN = 0.001f, OUTER_MARGIN = 0.005f;
  // The material in front of the inner hit, and that which bends the track in phi, over the middle layer's own.
  static constexpr float POINTING_MATERIAL = 1.7f, PHI_MATERIAL = 1.5f;
  // The share of the beam's variance that shows in the phi of a third hit, which two have nearly fixed.
  static constexpr float BEAM_SHARE = 0.05f;

  static constexpr int SEARCHES = QUEUE_LENGTH<64>;
  // The layers of one frame, as the search takes them.
  struct Grids {
    const LayerGrid &partner, &outer;
    bool has_third;
  };
  // Pairs that wait for the search of a third hit.
  struct Pairs {
    int count;
    StraightPair<float> rows[SEARCHES];
  };

  // A busy frame needs only a part of its hits: two opposite sectors.
  DEVICE static Mask is_sampled(Floats phi, int count) {
    return min(abs(phi), PI - abs(phi)) * (float)count <= PI / 2 * ENOUGH_HITS;
  }
  DEVICE float beam_reach() const { return N_SIGMA * sqrt(conditions.beam.z_variance) + BEAM_MARGIN; }
  DEVICE Floats phi_blur(Floats r) const { return 4 * sqrt(variance.rphi) / r + PHI_MARGIN; }

  // Where the lines from the beam spot through a hit meet another layer.
  DEVICE Window partner_window(const LayerGrid& partner, Floats r, Floats z, Floats phi) const {
    const float reach = beam_reach();
    const Floats dz = z - conditions.beam.z, low = partner.depth_low / r, high = partner.depth_high / r,
                 lever = max(abs(1.f - low), abs(1.f - high));
    return {phi, 0.5f * k_limit * r * lever + phi_blur(r), conditions.beam.z + min(dz * low, dz * high) - reach * lever,
            conditions.beam.z + max(dz * low, dz * high) + reach * lever};
  }
  DEVICE Mask comes_from_beam(const StraightPair<Floats>& pair) const {
    return (abs(pair.z0 - conditions.beam.z) < beam_reach()) & (pair.sec2() < max_sec2) &
           (abs(pair.twist) < 0.5f * k_limit + phi_blur(pair.r) * abs(pair.over_dr));
  }

  DEVICE StraightPair<Floats> pair_of(const int* first_hit, const int* second_hit) const {
    const auto a = GATHER(Position, hits.at[first_hit[e]]), b = GATHER(Position, hits.at[second_hit[e]]);
    const Floats phi = EACH(hits.phi[second_hit[e]]), over_dr = 1.f / (b.r - a.r), t = (b.z - a.z) * over_dr,
                 sec2 = 1.f + t * t, twist = wrapped(phi - EACH(hits.phi[first_hit[e]])) * over_dr;
    // Two hits measure k poorly, so it is taken a third of its limit larger.
    const Floats scattering =
        conditions.pion_scattering(square(min(abs(2.f * twist) + k_limit / 3, k_limit)), sec2) * material;
    const Floats pointing =
        conditions.beam.xy_variance * t * t + POINTING_MATERIAL * scattering * sec2 * square(min(a.r, b.r));
    return {over_dr,
            t,
            b.z - t * b.r,
            twist,
            b.r,
            phi,
            scattering,
            pointing,
            a.r,
            a.z,
            float_of(load(first_hit)),
            float_of(load(second_hit))};
  }

  // On equally spaced layers, the third hit misses the line by six times a hit's variance.
  DEVICE Window third_window(const LayerGrid& outer, const StraightPair<Floats>& pair) const {
    const Floats z1 = pair.z0 + pair.t * outer.depth_low, z2 = pair.z0 + pair.t * outer.depth_high;
    const Floats gap = 0.5f * (outer.depth_low + outer.depth_high) - pair.r;
    const Floats width =
        N_SIGMA * sqrt(6.f * variance.along(pair.t) + pair.scattering * pair.sec2() * gap * gap) + OUTER_MARGIN;
    return {wrapped(pair.phi + pair.twist * gap),
            width / outer.depth_low + abs(pair.twist) * (outer.depth_high - pair.r - gap), min(z1, z2) - width,
            max(z1, z2) + width};
  }
  // With f = dr / (dr of the pair), hit errors add up to (1 + (1 + f)^2 + f^2) variances.
  DEVICE Mask is_on_line(const Position<Floats>& at, Floats phi, const StraightPair<Floats>& pair) const {
    const Floats dr = at.r - pair.r, spread = 1.f + square(1.f + dr * pair.over_dr) + square(dr * pair.over_dr);
    const Floats across = (wrapped(phi - pair.phi) - pair.twist * dr) * at.r;
    const Floats chi2 = square(at.z - pair.z0 - pair.t * at.r) /
                            (spread * variance.along(pair.t) + pair.scattering * pair.sec2() * dr * dr) +
                        square(across) / (spread * variance.rphi + BEAM_SHARE * conditions.beam.xy_variance +
                                          PHI_MATERIAL * pair.scattering * dr * dr);
    return chi2 < N_SIGMA * N_SIGMA;
  }

  template <class Emitter>
  DEVICE static void push(Emitter& emit, u32 lanes, Floats z0, Floats z0_variance, const StraightPair<Floats>& pair,
                          Ints third) {
    for_lanes(lanes, [&](int e) LAMBDA {
      const int first = lane(bits_of(pair.first_hit), e), second = lane(bits_of(pair.second_hit), e);
      emit.push(second, {lane(z0, e), lane(z0_variance, e), {first, second, lane(third, e)}});
    });
  }

  // For a frame in which pairs stand in for triplets.
  template <class Emitter>
  DEVICE void push_pairs(Emitter& emit, u32 lanes, const StraightPair<Floats>& pair) const {
    push(emit, lanes, pair.z0, pair.pointing + 2.f * variance.along(pair.t) * square(pair.r * pair.over_dr), pair,
         bits_of(pair.second_hit));
  }
  // Emits those of the lanes whose third hit lies on the line.
  template <class Emitter>
  DEVICE void push_triplets(Emitter& emit, u32 lanes, const StraightPair<Floats>& pair, const int* third) const {
    const auto last = GATHER(Position, hits.at[third[e]]);
    // The first and the last hit point best.
    const Floats over_length = 1.f / (last.r - pair.first_r),
                 z0 = pair.first_z - (last.z - pair.first_z) * over_length * pair.first_r;
    const Floats from_hits = variance.along(pair.t) * (square(last.r) + square(pair.first_r)) * square(over_length);
    const Mask is_good = is_on_line(last, EACH(hits.phi[third[e]]), pair) & (abs(z0) < FAR);
    push(emit, lanes & lanes_set(is_good), z0, pair.pointing + from_hits, pair, load(third));
  }

  template <class Emitter>
  PHASE void find_third_hits(Pairs& pairs, const LayerGrid& outer, Emitter& emit) const {
    WindowQueue<SEARCHES> windows;
    for (int first = 0; first < (HAS_QUEUES ? pairs.count : 1); first += WIDTH)
      windows.set(first, third_window(outer, GATHER(StraightPair, pairs.rows[first + e])), splat(outer.bins()));
    for_pairs(windows, index, hits, pairs.count, [&](const int* number, const int* third, int count) LAMBDA {
      push_triplets(emit, first_lanes(count), GATHER(StraightPair, pairs.rows[next_slot(number[e])]), third);
    });
    pairs.count = 0;
  }

  template <class Emitter>
  PHASE void search(int* listed, int count, const Grids& grids, Emitter& emit) const {
    WindowQueue<SEARCHES> windows;
    pad(listed, count);
    for (int first = 0; first < (HAS_QUEUES ? count : 1); first += WIDTH) {
      const auto at = GATHER(Position, hits.at[listed[first + e]]);
      windows.set(first, partner_window(grids.partner, at.r, at.z, EACH(hits.phi[listed[first + e]])),
                  splat(grids.partner.bins()));
    }
    Pairs pairs;
    pairs.count = 0;
    for_pairs(windows, index, hits, count, [&](const int* number, const int* partner, int found) LAMBDA {
      int own[WIDTH];
      for (int e = 0; e < WIDTH; ++e) own[e] = listed[next_slot(number[e])];
      const auto pair = pair_of(partner, own);
      const u32 lanes = first_lanes(found) & lanes_set(comes_from_beam(pair));
      if (!grids.has_third) return push_pairs(emit, lanes, pair);
      scatter_set(pair, lanes, pairs.rows + next_slot(pairs.count));
      pairs.count += count_bits(lanes);
      if (pairs.count > SEARCHES - WIDTH) find_third_hits(pairs, grids.outer, emit);
    });
    if (HAS_QUEUES) find_third_hits(pairs, grids.outer, emit);
  }

  // Calls visit(drivers, grids, hits of the drivers' layer) for each frame that this step searches.
  template <class Visit>
  DEVICE void for_frames(Range drivers, Visit visit) const {
    for (int first = drivers.begin, end; first < drivers.end; first = end) {
      const int frame = hits.frame[first];
      const LayerGrid &inner = index.grid(frame, layers[0]), &middle = index.grid(frame, layers[1]),
                      &outer = index.grid(frame, layers[2]), &own = is_stand_in ? outer : middle;
      end = min(drivers.end, index.unused(own).end);
      if (is_stand_in && middle.hits) continue;
      const Grids grids = {is_stand_in || inner.hits ? inner : outer, outer, !is_stand_in && inner.hits && outer.hits};
      visit(Range{first, end}, grids, own.hits);
    }
  }

  template <class Emitter>
  DEVICE void operator()(Range drivers, Emitter& emit) const {
    for_frames(drivers, [&](Range own, const Grids& grids, int hits_on_layer) LAMBDA {
      for (int next = own.begin; next < own.end;) {
        int listed[SEARCHES], count = 0;
        for (; next < own.end && count <= SEARCHES - WIDTH; next += WIDTH)
          enqueue(listed, count, next,
                  first_lanes(own.end - next) & lanes_set(is_sampled(load(hits.phi + next), hits_on_layer)));
        if (count) search(listed, count, grids, emit);
      }
    });
  }
};

// A frame's seed vertices take the place of its first points in `vertices`, which is as long as `points`.
struct FindSeedVertices {
  Items items;
  HitIndex index;
  const int* first_triplet;  // for each hit of the middle and of the outer layer
  BeamPoint* points;
  u8* spent;  // for each hit
  SeedVertex* vertices;
  Range* frame_vertices;
  PeakFinder finder;
  int layers[3];
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    const Range drivers = index.unused(index.grid(frame, index.grid(frame, layers[1]).hits ? layers[1] : layers[2]));
    const int first = first_triplet[drivers.begin], count = first_triplet[drivers.end] - first;
    const auto set_spent = [&](const BeamPoint& point, u8 value) LAMBDA {
      for (int i = 0; i < 3; ++i) atomic_store(spent + point.hits[i], value);
    };
    for (int i = team_rank(); i < count; i += TEAM_SIZE) set_spent(points[first + i], 0);
    const int found = finder.find(
        points + first, count, vertices + first, [&](const BeamPoint& point) LAMBDA { set_spent(point, 1); },
        [&](const BeamPoint& point)
            LAMBDA { return spent[point.hits[0]] | spent[point.hits[1]] | spent[point.hits[2]]; });
    if (!team_rank()) frame_vertices[frame] = {first, first + found};
  }
};

struct NoSeedVertices {
  Items items;
  Range* frame_vertices;

  DEVICE void operator()(int frame) const { frame_vertices[frame] = {0, 0}; }
};

}  // namespace tracker

#define VERTICES_KERNELS \
  EXPAND(FindTriplets)   \
  MAP(FindSeedVertices)  \
  MAP(NoSeedVertices)
