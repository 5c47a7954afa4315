// The windows and cuts of the triplets from which the preliminary vertices are found. The three layers are so close to
// the beam that a track is straight in z against r, and its phi is linear in r. Each lane holds one hit or pair.
#pragma once
#include "model/search.h"

namespace tracker {

// The line through two hits: z = z0 + t r, and phi turns by `twist` = k / 2 for each cm of radius.
template <class T>
struct QUADS StraightPair {
  T over_dr;  // 1 / the step in r from the first hit to the second, in 1/cm
  T t, z0, twist;
  T r, phi;                 // the second hit
  T scattering;             // the variance of the kink in phi in one layer, in rad^2
  T pointing;               // the variance of z0 from scattering and the beam's width, in cm^2
  T first_r, first_z;       // the first hit
  T first_hit, second_hit;  // the bits of both hits' numbers

  DEVICE T sec2() const { return 1.f + t * t; }
};

// Where a pair or a triplet meets the beam line, in cm, and the variance of that.
struct BeamCrossing {
  Floats z, variance;
};

// Windows and cuts reach this many standard deviations.
constexpr float TRIPLET_SIGMAS = 3.f;

struct VertexTripletModel {
  HitVariance<float> variance;  // that of the middle layer, which stands for all three
  Conditions conditions;
  float material;  // the effective x/X0 of one layer
  float k_limit;   // the curvature at vertexing.pt_min, in 1/cm
  float max_sec2;  // cosh^2(vertexing.eta_max)

  // With 1500 hits on a layer, scattering in the beam pipe limits a vertex more than their number does. A layer with
  // more uses two opposite sectors that hold that many: min(|phi|, pi - |phi|) <= (pi / 2) 1500 / count.
  DEVICE static Mask is_sampled(Floats phi, int count) {
    constexpr float enough_hits = 1500.f;
    return min(abs(phi), PI - abs(phi)) * (float)count <= PI / 2 * enough_hits;
  }
  // Collisions are looked for within 3 beam.sigma_z + 0.1 cm of the beam spot's centre.
  DEVICE float beam_half_length() const { return TRIPLET_SIGMAS * sqrt(conditions.beam.z_variance) + 0.1f; }
  // Hit errors may change the phi between two hits by 4 sigma(r-phi) / r, and 1 mrad is added for all else. Without a
  // field, k_limit leaves no room for scattering, so the angle of a pion at that limit in one layer is added.
  DEVICE Floats phi_blur(Floats r) const {
    const Floats blur = 4 * sqrt(variance.rphi) / r + 0.001f;
    if (!conditions.is_straight()) return blur;
    return blur + sqrt(material * conditions.pion_scattering(square(k_limit), splat(max_sec2)));
  }

  // The window holds the points where lines from the beam spot through a hit at (r, z, phi) meet the partner layer.
  // With R the radius there and lever = |1 - R / r|,
  //   |dphi| < k_limit r lever / 2 + blur,  |z' - beam.z - (z - beam.z) R / r| < lever (half length of the beam spot).
  DEVICE Window partner_window(const LayerGrid& partner, Floats r, Floats z, Floats phi) const {
    const float half_length = beam_half_length();
    const Floats dz = z - conditions.beam.z, low = partner.depth_low / r, high = partner.depth_high / r,
                 lever = max(abs(1.f - low), abs(1.f - high));
    Window window;
    window.phi = phi, window.half_width = 0.5f * k_limit * r * lever + phi_blur(r);
    window.span_low = conditions.beam.z + min(dz * low, dz * high) - half_length * lever;
    window.span_high = conditions.beam.z + max(dz * low, dz * high) + half_length * lever;
    return window;
  }

  // Draws the line from the hit a to the hit b, and leaves their numbers to the caller. Two hits measure k poorly, so
  // scattering is taken at min(|k| + k_limit / 3, k_limit). With r the smaller radius,
  //   pointing = var(beam x) t^2 + 1.7 scattering sec2 r^2,
  // where 1.7 is the material up to and including the inner hit, in units of one layer.
  DEVICE StraightPair<Floats> line_through(const Position<Floats>& a, Floats a_phi, const Position<Floats>& b,
                                           Floats b_phi) const {
    constexpr float pointing_material = 1.7f;
    StraightPair<Floats> pair;
    pair.first_r = a.r, pair.first_z = a.z, pair.r = b.r, pair.phi = b_phi;
    pair.first_hit = pair.second_hit = splat(0.f);
    pair.over_dr = 1.f / (b.r - a.r);
    pair.t = (b.z - a.z) * pair.over_dr, pair.z0 = b.z - pair.t * b.r;
    pair.twist = wrapped(b_phi - a_phi) * pair.over_dr;
    const Floats sec2 = pair.sec2(), k = min(abs(2.f * pair.twist) + k_limit / 3, k_limit);
    pair.scattering = conditions.pion_scattering(square(k), sec2) * material;
    pair.pointing = conditions.beam.xy_variance * pair.t * pair.t +
                    pointing_material * pair.scattering * sec2 * square(min(a.r, b.r));
    return pair;
  }

  // A pair counts if its z0 lies in the beam spot, sec2 < max_sec2, and |twist| < k_limit / 2 + blur / |dr|.
  DEVICE Mask comes_from_beam(const StraightPair<Floats>& pair) const {
    return (abs(pair.z0 - conditions.beam.z) < beam_half_length()) & (pair.sec2() < max_sec2) &
           (abs(pair.twist) < 0.5f * k_limit + phi_blur(pair.r) * abs(pair.over_dr));
  }

  // The window holds the line's way through the outer layer, whose middle lies `gap` further out, widened by
  //   3 sqrt(6 var(z) + scattering sec2 gap^2) + 0.005 cm.
  // On equally spaced layers, the miss of the third hit has six times the variance of one hit.
  DEVICE Window third_window(const LayerGrid& outer, const StraightPair<Floats>& pair) const {
    const Floats z1 = pair.z0 + pair.t * outer.depth_low, z2 = pair.z0 + pair.t * outer.depth_high;
    const Floats gap = 0.5f * (outer.depth_low + outer.depth_high) - pair.r;
    const Floats width =
        TRIPLET_SIGMAS * sqrt(6.f * variance.along(pair.t) + pair.scattering * pair.sec2() * gap * gap) + 0.005f;
    Window window;
    window.phi = wrapped(pair.phi + pair.twist * gap);
    window.half_width = width / outer.depth_low + abs(pair.twist) * (outer.depth_high - pair.r - gap);
    window.span_low = min(z1, z2) - width, window.span_high = max(z1, z2) + width;
    return window;
  }

  // A third hit lies dr beyond the second. With f = dr / (dr of the pair), the errors of the three hits add up to
  // spread = 1 + (1 + f)^2 + f^2 variances, and the hit is on the line if
  //   miss(z)^2 / (spread var(z) + scattering sec2 dr^2)
  //   + miss(r-phi)^2 / (spread var(r-phi) + 0.05 var(beam x) + 1.5 scattering dr^2) < 9.
  // Two hits nearly fix the third one's phi, so only 5 % of the beam's variance shows. The layers before the middle one
  // also bend the track in phi, which makes 1.5 layers in all.
  DEVICE Mask is_on_line(const Position<Floats>& at, Floats phi, const StraightPair<Floats>& pair) const {
    constexpr float beam_share = 0.05f, phi_material = 1.5f;
    const Floats dr = at.r - pair.r, spread = 1.f + square(1.f + dr * pair.over_dr) + square(dr * pair.over_dr);
    const Floats across = (wrapped(phi - pair.phi) - pair.twist * dr) * at.r;
    const Floats chi2 = square(at.z - pair.z0 - pair.t * at.r) /
                            (spread * variance.along(pair.t) + pair.scattering * pair.sec2() * dr * dr) +
                        square(across) / (spread * variance.rphi + beam_share * conditions.beam.xy_variance +
                                          phi_material * pair.scattering * dr * dr);
    return chi2 < TRIPLET_SIGMAS * TRIPLET_SIGMAS;
  }

  // A pair alone meets the beam line at z0, with the variance  pointing + 2 var(z) (r / dr)^2.
  DEVICE BeamCrossing crossing_of(const StraightPair<Floats>& pair) const {
    BeamCrossing crossing;
    crossing.z = pair.z0;
    crossing.variance = pair.pointing + 2.f * variance.along(pair.t) * square(pair.r * pair.over_dr);
    return crossing;
  }
  // The first and the last hit of a triplet point best. The line through them meets the beam line with the variance
  //   pointing + var(z) (r1^2 + r3^2) / (r3 - r1)^2.
  DEVICE BeamCrossing crossing_of(const StraightPair<Floats>& pair, const Position<Floats>& last) const {
    const Floats over_length = 1.f / (last.r - pair.first_r);
    BeamCrossing crossing;
    crossing.z = pair.first_z - (last.z - pair.first_z) * over_length * pair.first_r;
    crossing.variance =
        pair.pointing + variance.along(pair.t) * (square(last.r) + square(pair.first_r)) * square(over_length);
    return crossing;
  }
};

}  // namespace tracker
