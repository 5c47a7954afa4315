// Where the sensors of a layer overlap, a track leaves two hits on it. These functions give the window and the chi2 of
// the second hit, from the track at the first. Each lane holds one hit of a track.
#pragma once
#include "model/field.h"
#include "model/search.h"

namespace tracker {

// A track at one of its hits. Paths are transverse lengths.
template <class T>
struct TrackAtHit {
  T x, y, z;         // the hit, in cm
  T ux, uy;          // the track's transverse direction, as a unit vector
  T cosine, sine;    // the angle from the radius to that direction
  T t;               // tan(lambda)
  T over_chord;      // 1 / the chord to the neighbouring hit that gave the direction, in 1/cm
  T curvature;       // the curvature in the local field, in 1/cm
  T path_per_depth;  // the path for a unit step in r on a cylinder, or in z on a disc
  T scattering;      // the variance of the kink in phi in this layer, in rad^2
  T rphi_variance;   // the variances of the hit, in cm^2
  T r_variance;
  T z_variance;    // this one includes t^2 times that in r
  T is_disc_bits;  // the bits of an int

  DEVICE Mask is_disc() const { return bits_of(is_disc_bits) != 0; }
  DEVICE T sec2() const { return 1.f + t * t; }
  DEVICE T across_variance() const { return rphi_variance + r_variance * square(sine); }
};

// The direction at the hit `at` is that of the chord from the neighbouring hit `from`, turned by the angle whose sine
// is curvature chord / 2. `sign` is -1 if that neighbour lies further out, and else 1. `thickness` is the layer's
// effective x/X0, and `mass2` is that of the particle whose scattering is allowed for.
DEVICE TrackAtHit<Floats> track_at_hit(const Position<Floats>& at, const Position<Floats>& from, Floats sign, Floats k,
                                       Floats is_disc_bits, Floats thickness, const HitVariance<Floats>& variance,
                                       float mass2, const FieldMap& field, const Conditions& conditions) {
  // These bounds on the sine of half the turn, and on the cosine of the angle to the radius, keep the formulas finite
  // for a track that curls.
  constexpr float max_half_sine = 0.9f, min_cosine = 0.2f;
  const Floats dx = at.x - from.x, dy = at.y - from.y, chord = sqrt(dx * dx + dy * dy) * sign, over_chord = 1.f / chord;
  TrackAtHit<Floats> on;
  on.x = at.x, on.y = at.y, on.z = at.z, on.over_chord = over_chord, on.is_disc_bits = is_disc_bits;
  on.curvature = k;
  // In a field that changes linearly, the turn from the chord is that of the field a third of the way back.
  if (!field.is_uniform())
    on.curvature *= field
                        .bending(at.x - dx * (1 / 3.f), at.y - dy * (1 / 3.f), at.z - (at.z - from.z) * (1 / 3.f),
                                 dx * over_chord, dy * over_chord, (at.z - from.z) * over_chord)
                        .turn;
  const Floats half_sine = clamp(0.5f * chord * on.curvature, -max_half_sine, max_half_sine),
               half_cosine = sqrt(1.f - square(half_sine));
  on.ux = (dx * half_cosine - dy * half_sine) * over_chord;
  on.uy = (dy * half_cosine + dx * half_sine) * over_chord;
  on.t = (at.z - from.z) / arc(chord, on.curvature);
  on.cosine = max((at.x * on.ux + at.y * on.uy) / at.r, min_cosine);
  on.sine = (at.x * on.uy - at.y * on.ux) / at.r;

  const Floats steep = on.t < 0.f ? min(on.t, -GRAZING_SLOPE) : max(on.t, GRAZING_SLOPE);
  on.path_per_depth = 1.f / (on.is_disc() ? steep : on.cosine);
  on.scattering =
      conditions.scattering(k * k, on.sec2(), mass2) * thickness * (on.is_disc() ? abs(on.path_per_depth) : 1.f);
  on.rphi_variance = variance.rphi, on.r_variance = variance.r, on.z_variance = variance.along(on.t);
  return on;
}

// The window holds the stretch of the track that lies within the layer's depth, and four sigma around it. With L the
// longer of the paths from the hit to the two faces of the layer,
//   margin in span = 4 sqrt(3 var(span) + scattering sec2 L^2),
//   half width in phi = (L |sine| + 4 sqrt(3 var(across) + scattering L^2)) / (r cosine).
// A hit's variance counts thrice: for both hits, and for the direction. The slope is taken 5 % larger for its error.
DEVICE Window overlap_window(const TrackAtHit<Floats>& on, Floats r, Floats phi, const Bins<Floats>& bins) {
  const Mask is_disc = on.is_disc();
  const Floats depth = is_disc ? on.z : r, span = is_disc ? r : on.z;
  const Floats before = (bins.depth_low - depth) * on.path_per_depth,
               after = (bins.depth_high - depth) * on.path_per_depth;
  const Floats longest = max(abs(before), abs(after)), slope = 1.05f * (is_disc ? on.cosine : on.t);
  const Floats margin =
      4.f * sqrt(3.f * (is_disc ? on.r_variance : on.z_variance) + on.scattering * on.sec2() * square(longest));
  Window window;
  window.phi = phi;
  window.half_width =
      (longest * abs(on.sine) + 4.f * sqrt(3.f * on.across_variance() + on.scattering * square(longest))) /
      (r * on.cosine);
  window.span_low = span + min(before * slope, after * slope) - margin;
  window.span_high = span + max(before * slope, after * slope) + margin;
  return window;
}

// How a further hit of the layer compares with the track.
struct OverlapMatch {
  Floats chi2;
  Mask is_on_another_sensor;
};

// Compares the hit `to` with the track. With s the path to it and f = |s| / chord, the errors of the three hits add up
// to spread = 2 (1 + f + f^2) variances:
//   cylinder  chi2 = across^2 / (spread var(across) + scattering s^2)
//                    + (dz - t s)^2 / (spread var(z) + scattering sec2 s^2),
//   disc      chi2 = sum over r-phi and r of miss^2 / (spread var + 2 scattering s^2).
DEVICE OverlapMatch match_overlap(const Position<Floats>& to, const TrackAtHit<Floats>& on, float min_separation) {
  const Mask is_disc = on.is_disc();
  const Floats gx = to.x - on.x, gy = to.y - on.y, gz = to.z - on.z;
  const Floats ahead = gx * on.ux + gy * on.uy, path = is_disc ? gz * on.path_per_depth : ahead;
  const Floats across = gy * on.ux - gx * on.uy - 0.5f * on.curvature * path * path;
  const Floats f = abs(path * on.over_chord), spread = 2.f * (1.f + f + f * f), blur = on.scattering * path * path;
  // On a disc the path is known from z, and the miss is split into the two directions that the sensor measures.
  const Floats off_rphi = across * on.cosine + (ahead - path) * on.sine,
               off_r = (ahead - path) * on.cosine - across * on.sine;
  const Floats chi2 = square(is_disc ? off_rphi : across) /
                          (is_disc ? spread * on.rphi_variance + 2.f * blur : spread * on.across_variance() + blur) +
                      square(is_disc ? off_r : gz - on.t * path) /
                          (is_disc ? spread * on.r_variance + 2.f * blur : spread * on.z_variance + blur * on.sec2());
  const Floats over_r = 1.f / to.r, around = (gy * to.x - gx * to.y) * over_r,
               through = is_disc ? gz : (gx * to.x + gy * to.y) * over_r;
  OverlapMatch match;
  match.chi2 = chi2;
  match.is_on_another_sensor = are_far_apart(path, through, is_disc, min_separation) |
                               are_on_two_planes(around, through, is_disc, min_separation);
  return match;
}

// If a particle leaves two hits on most layers, two candidates without a common hit can both win. The worse one is then
// a "twin". Each of its hits has a "leader", which is a matching hit of a better winner on another sensor. A second
// particle on the same path is told by its matches on its own sensor: a hit with as many of those as of the others is
// "contested", and has no leader.
//
// A winner is a twin if  led > contested,  and if all but a quarter of its hits are one or the other. That quarter
// allows for the tails of the chi2, and for chance hits. Two particles that start together part sooner.
DEVICE bool has_too_many_of_its_own(int neither, int hits) { return 4 * neither > hits; }
DEVICE bool is_mostly_led(int led, int contested) { return led > contested; }

}  // namespace tracker
