// When two seeds belong to one particle, so that following the better one is enough. Lengths are in cm.
#pragma once
#include "model/grid.h"

namespace tracker {

// Tells whether `other` is a second hit, on an overlapping sensor, of the track of curvature k through the hit `at`.
// The direction comes from the chord to the neighbouring hit `from`; `sign` is -1 if that
// lies further out, and else 1. With s the path from `at` to `other`, the misses across the track and in z must obey
//   miss^2 < SIGMAS^2 2 (the variance of a hit + (ANGLE s)^2),
// where ANGLE, in rad, allows for the scattering of a soft track in one sensor, and is sec times larger in z.
DEVICE bool lies_on_seed(const Position<float>& other, const Position<float>& at, const Position<float>& from,
                         float sign, float k, const HitVariance<float>& variance, bool is_disc, float min_separation) {
  constexpr float SIGMAS = 4.f, ANGLE = 0.003f, MAX_HALF_SINE = 0.9f;
  const float dx = at.x - from.x, dy = at.y - from.y, chord = sign * sqrt(dx * dx + dy * dy), over_chord = 1.f / chord;
  const float sine = clamp(0.5f * chord * k, -MAX_HALF_SINE, MAX_HALF_SINE), cosine = sqrt(1.f - sine * sine);
  const float ux = (dx * cosine - dy * sine) * over_chord, uy = (dy * cosine + dx * sine) * over_chord;
  const float t = (at.z - from.z) * over_chord, gx = other.x - at.x, gy = other.y - at.y, path = gx * ux + gy * uy;
  const float across = gy * ux - gx * uy - 0.5f * k * path * path, along = other.z - at.z - t * path;
  const float blur = square(ANGLE * path), limit = 2 * square(SIGMAS);
  return are_far_apart(path, other.z - at.z, is_disc, min_separation) &&
         (square(across) < limit * (variance.across(0.5f * k * at.r) + blur)) &
             (square(along) < limit * (variance.along(t) + blur * (1.f + t * t)));
}

// Tells whether a seed of so many hits is a clone of a better one with this score. It `agrees` with that on so many
// layers, and contradicts it on none. A seed that has hits on further layers is a clone only of a sure seed, whose
// score stands for odds of 50 to 1, and only if the two have a tracklet in common.
DEVICE bool is_seed_clone(int hits, int agrees, float better_score) {
  constexpr float sure_score = 4.f;
  return agrees == hits || (agrees >= 2 && better_score > sure_score);
}

}  // namespace tracker
