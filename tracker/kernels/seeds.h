// Seed vertices: peaks in z of straight triplets on three inner cylinders. Where one of the three has no hits in a
// frame, pairs on the other two stand in.
#pragma once
#include "grid.h"
#include "peaks.h"

struct FindTriplets {
  Items items;
  Output<Point> out;
  Hits hits;
  Grid grid;
  Physics physics;
  Noise noise;
  float material;
  float k_limit;
  int layers[3];
  int is_stand_in;  // items are hits of the outer layer, not the middle one
  static constexpr int grain = 64;
  static constexpr bool is_costly = true;

  // A busy frame needs only a part of its hits: two opposite sectors.
  DEVICE static bool is_sampled(float phi, int count) {
    constexpr float enough = 1500.f;
    return least(magnitude(phi), PI - magnitude(phi)) * count <= PI / 2 * enough;
  }

  template <class Emitter>
  DEVICE void operator()(int b, Emitter& emit) const {
    const int frame = hits.frame[b];
    const Sheet &inner = grid.sheet(frame, layers[0]), &middle = grid.sheet(frame, layers[1]),
                &outer = grid.sheet(frame, layers[2]);
    if (is_stand_in && middle.hits) return;
    const float r = hits.at[b].r, z = hits.at[b].z, phi = hits.phi[b];
    if (!is_sampled(phi, is_stand_in ? outer.hits : middle.hits)) return;
    const bool has_third = !is_stand_in && inner.hits && outer.hits;
    const Sheet& partner = is_stand_in || inner.hits ? inner : outer;

    const float reach = 3 * root(physics.beam_z_variance) + 0.1f, dz = z - physics.beam_z;
    const float low = partner.depth_low / r, high = partner.depth_high / r,
                lever = most(magnitude(1 - low), magnitude(1 - high));
    const float z_low = physics.beam_z + least(dz * low, dz * high) - reach * lever;
    const float z_high = physics.beam_z + most(dz * low, dz * high) + reach * lever;
    const float blur = 4 * root(noise.rphi) / r + 0.001f;
    grid.for_hits(hits, partner, {phi, 0.5f * k_limit * r * lever + blur, z_low, z_high}, [&](int a) LAMBDA {
      const float inverse = 1 / (r - hits.at[a].r), t = (z - hits.at[a].z) * inverse, z0 = z - t * r, q = 1 + t * t;
      const float twist = wrapped(phi - hits.phi[a]) * inverse;
      if (!((magnitude(z0 - physics.beam_z) < reach) & (q < 8.f) &
            (magnitude(twist) < 0.5f * k_limit + blur * magnitude(inverse))))
        return;
      const float kink =
          physics.kink(square(least(magnitude(2 * twist) + k_limit / 3, k_limit)), q, physics.pion) * material;
      const float inner_r = least(hits.at[a].r, r),
                  variance = physics.beam_xy_variance * t * t + 1.7f * kink * q * square(inner_r);
      if (!has_third) return emit.push(b, {z0, variance + 2 * noise.along(t) * square(r * inverse), 1, {a, b, b}});

      const float z1 = z0 + t * outer.depth_low, z2 = z0 + t * outer.depth_high;
      const float gap = 0.5f * (outer.depth_low + outer.depth_high) - r;
      const float width = 3 * root(6 * noise.along(t) + kink * q * gap * gap) + 0.005f;
      grid.for_hits(
          hits, outer,
          {wrapped(phi + twist * gap), width / outer.depth_low + magnitude(twist) * (outer.depth_high - r - gap),
           least(z1, z2) - width, most(z1, z2) + width},
          [&](int c) LAMBDA {
            const float dr = hits.at[c].r - r, spread = 1 + square(1 + dr * inverse) + square(dr * inverse);
            const float across = (wrapped(hits.phi[c] - phi) - twist * dr) * hits.at[c].r;
            const float chi2 =
                square(hits.at[c].z - z0 - t * hits.at[c].r) / (spread * noise.along(t) + kink * q * dr * dr) +
                square(across) / (spread * noise.rphi + 0.05f * physics.beam_xy_variance + 1.5f * kink * dr * dr);
            if (!(chi2 < 9.f)) return;
            const float span = 1 / (hits.at[c].r - hits.at[a].r),
                        point = hits.at[a].z - (hits.at[c].z - hits.at[a].z) * span * hits.at[a].r;
            if (magnitude(point) < FAR)
              emit.push(b, {point,
                            variance + noise.along(t) * (square(hits.at[c].r) + square(hits.at[a].r)) * square(span),
                            1,
                            {a, b, c}});
          });
    });
  }

  DEVICE static float wrapped(float angle) {
    return angle > PI ? angle - 2 * PI : angle < -PI ? angle + 2 * PI : angle;
  }
};

// A frame's seeds take the place of its first points in `seeds`, which is as long as `points`.
struct FindSeeds {
  Items items;
  Grid grid;
  const int* first_triplet;  // for each hit of the middle and of the outer layer
  Point* points;
  u8* spent;  // for each hit
  Peak* seeds;
  Span* frame_seeds;
  PeakFinder finder;
  int layers[3];
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    const Span drivers = grid.unused(grid.sheet(frame, grid.sheet(frame, layers[1]).hits ? layers[1] : layers[2]));
    const int first = first_triplet[drivers.begin], count = first_triplet[drivers.end] - first;
    const auto mark = [&](const Point& point, u8 value) LAMBDA {
      for (int i = 0; i < 3; ++i) atomic_store(spent + point.hits[i], value);
    };
    for (int i = team_rank(); i < count; i += TEAM_SIZE) mark(points[first + i], 0);
    const int found = finder.find(
        points + first, count, seeds + first, [&](const Point& point) LAMBDA { mark(point, 1); },
        [&](const Point& point) LAMBDA { return spent[point.hits[0]] | spent[point.hits[1]] | spent[point.hits[2]]; });
    if (!team_rank()) frame_seeds[frame] = {first, first + found};
  }
};

struct NoSeeds {
  Items items;
  Span* frame_seeds;

  DEVICE void operator()(int frame) const { frame_seeds[frame] = {0, 0}; }
};
