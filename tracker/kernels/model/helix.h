// These are the formulas of a helix in a uniform field along z. k is its transverse curvature in 1/cm, positive for an
// anticlockwise turn; t is tan(lambda), its slope in z; sec2 = 1 + t^2. Paths and chords are transverse lengths, in cm.
#pragma once
#include "core/maths.h"

namespace tracker {

// Returns the path over a chord:  (2 / k) asin(k chord / 2).
// The series is within 2.2e-4 up to a sixth of a turn, and 1 % up to a third.
template <class Chord, class K>
DEVICE auto arc(Chord chord, K k) {
  const auto h = min(square(chord * k * 0.5f), 1.f);
  return chord * (1.f + h * (1 / 6.f + h * (0.06f + h * 0.1f)));
}
// Up to this k r, which is a third of a turn from the beam, `arc` is good enough to search with.
constexpr float MAX_K_TIMES_R = 1.7f;

// Returns the chord under a path:  (2 / k) sin(k path / 2).
// It takes half_turn2 = (k path / 2)^2, which must be below about 1.2.
template <class T>
DEVICE T chord_under(T path, T half_turn2) {
  return path * (1.f - half_turn2 * (1 / 6.f - half_turn2 * (1 / 120.f)));
}

// Returns the curvature of the circle through three points. For two sides u and v of their triangle,
//   k = 2 (u x v) / (|u| |v| |u + v|).
template <class T>
DEVICE T circle_curvature(T cross_product, T first_side, T second_side, T third_side) {
  return 2.f * cross_product / (first_side * second_side * third_side);
}

}  // namespace tracker
