// Vertices: seed vertices, as peaks in z of straight triplets on three inner cylinders. Where one of the three has no
// hits in a frame, pairs on the other two stand in.
#pragma once
#include "model/grid.h"
#include "model/peaks.h"

namespace tracker {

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

  // A straight line through two hits. Its phi turns by `twist` for each cm of radius, which is k / 2.
  struct Pair {
    float over_dr, t, z0, sec2, twist;
  };

  // A busy frame needs only a part of its hits: two opposite sectors.
  DEVICE static bool is_sampled(float phi, int count) {
    return min(abs(phi), PI - abs(phi)) * count <= PI / 2 * ENOUGH_HITS;
  }
  DEVICE float beam_reach() const { return N_SIGMA * sqrt(conditions.beam.z_variance) + BEAM_MARGIN; }
  DEVICE float phi_blur(float r) const { return 4 * sqrt(variance.rphi) / r + PHI_MARGIN; }

  // Where the lines from the beam spot through a hit meet another layer.
  DEVICE Window<float> partner_window(const LayerGrid& partner, float r, float z, float phi) const {
    const float reach = beam_reach(), dz = z - conditions.beam.z;
    const float low = partner.depth_low / r, high = partner.depth_high / r, lever = max(abs(1 - low), abs(1 - high));
    return {phi, 0.5f * k_limit * r * lever + phi_blur(r), conditions.beam.z + min(dz * low, dz * high) - reach * lever,
            conditions.beam.z + max(dz * low, dz * high) + reach * lever};
  }
  DEVICE bool comes_from_beam(const Pair& pair, float r) const {
    return (abs(pair.z0 - conditions.beam.z) < beam_reach()) & (pair.sec2 < max_sec2) &
           (abs(pair.twist) < 0.5f * k_limit + phi_blur(r) * abs(pair.over_dr));
  }
  // Two hits measure k poorly, so it is taken a third of its limit larger.
  DEVICE float scattering_of(const Pair& pair) const {
    return conditions.pion_scattering(square(min(abs(2 * pair.twist) + k_limit / 3, k_limit)), pair.sec2) * material;
  }

  // On equally spaced layers, the third hit misses the line by six times a hit's variance.
  DEVICE Window<float> third_window(const LayerGrid& outer, const Pair& pair, float scattering, float r,
                                    float phi) const {
    const float z1 = pair.z0 + pair.t * outer.depth_low, z2 = pair.z0 + pair.t * outer.depth_high;
    const float gap = 0.5f * (outer.depth_low + outer.depth_high) - r;
    const float width = N_SIGMA * sqrt(6 * variance.along(pair.t) + scattering * pair.sec2 * gap * gap) + OUTER_MARGIN;
    return {wrapped(phi + pair.twist * gap), width / outer.depth_low + abs(pair.twist) * (outer.depth_high - r - gap),
            min(z1, z2) - width, max(z1, z2) + width};
  }
  // With f = dr / (dr of the pair), hit errors add up to (1 + (1 + f)^2 + f^2) variances.
  DEVICE bool is_on_line(int third, const Pair& pair, float scattering, float r, float phi) const {
    const Position<float> at = hits.at[third];
    const float dr = at.r - r, spread = 1 + square(1 + dr * pair.over_dr) + square(dr * pair.over_dr);
    const float across = (wrapped(hits.phi[third] - phi) - pair.twist * dr) * at.r;
    const float chi2 =
        square(at.z - pair.z0 - pair.t * at.r) / (spread * variance.along(pair.t) + scattering * pair.sec2 * dr * dr) +
        square(across) /
            (spread * variance.rphi + BEAM_SHARE * conditions.beam.xy_variance + PHI_MATERIAL * scattering * dr * dr);
    return chi2 < N_SIGMA * N_SIGMA;
  }

  template <class Emitter>
  DEVICE void operator()(int b, Emitter& emit) const {
    const int frame = hits.frame[b];
    const LayerGrid &inner = index.grid(frame, layers[0]), &middle = index.grid(frame, layers[1]),
                    &outer = index.grid(frame, layers[2]);
    if (is_stand_in && middle.hits) return;
    const float r = hits.at[b].r, z = hits.at[b].z, phi = hits.phi[b];
    if (!is_sampled(phi, is_stand_in ? outer.hits : middle.hits)) return;
    const bool has_third = !is_stand_in && inner.hits && outer.hits;
    const LayerGrid& partner = is_stand_in || inner.hits ? inner : outer;

    index.for_hits(hits, partner, partner_window(partner, r, z, phi), [&](int a) LAMBDA {
      const Position<float> first = hits.at[a];
      const float over_dr = 1 / (r - first.r), t = (z - first.z) * over_dr;
      const Pair pair = {over_dr, t, z - t * r, 1 + t * t, wrapped(phi - hits.phi[a]) * over_dr};
      if (!comes_from_beam(pair, r)) return;
      const float scattering = scattering_of(pair);
      const float pointing =
          conditions.beam.xy_variance * t * t + POINTING_MATERIAL * scattering * pair.sec2 * square(min(first.r, r));
      if (!has_third) return emit.push(b, {pair.z0, pointing + 2 * variance.along(t) * square(r * over_dr), {a, b, b}});

      index.for_hits(hits, outer, third_window(outer, pair, scattering, r, phi), [&](int c) LAMBDA {
        if (!is_on_line(c, pair, scattering, r, phi)) return;
        // The first and the last hit point best.
        const Position<float> last = hits.at[c];
        const float over_length = 1 / (last.r - first.r), z0 = first.z - (last.z - first.z) * over_length * first.r;
        const float from_hits = variance.along(t) * (square(last.r) + square(first.r)) * square(over_length);
        if (abs(z0) < FAR) emit.push(b, {z0, pointing + from_hits, {a, b, c}});
      });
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
