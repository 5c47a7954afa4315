// The geometry, the search window and the cuts of a tracklet. stages/tracklets.h finds the pairs of hits that they
// judge. Lengths are in cm, k is in 1/cm and angles are in rad; x, y and r count from the beam line.
//
// The circle through the beam and both hits gives k, and with it the transverse paths s1 from the beam to the inner hit
// and s2 from there to the outer hit. Then
//   t = (z_outer - z_inner) / s2,   z0 = z_inner - t s1.
// At the inner hit, a kink m in t moves z0 by m s1, and a kink m in phi moves k by 2 m / r_outer.
#pragma once
#include "model/field.h"
#include "model/frame_cuts.h"
#include "model/search.h"

namespace tracker {

// How well the circle through the beam measures k, for any tracklet of one outer hit.
struct BeamPointing {
  Floats k_margin;      // The measured k may exceed the true one by this much.
  Floats hit_variance;  // This part of the variance of the angle at the inner hit is not from scattering.
};

// The helix through the beam line and the two hits of a tracklet.
struct TrackletHelix {
  Floats k, t, sec2, z0;
  Floats inner_path, path;                // These are s1 and s2.
  Floats chord, inverse_path;             // These are the chord under s2, and 1 / s2.
  Floats scattering;                      // This is the variance of a kink in phi for each radiation length.
  Floats inner_variance, outer_variance;  // Each hit adds so much to the variance of t.
  Floats lift;                            // A field that is not uniform may change t by this much over the path.
};

// The tracklets of one link.
struct TrackletModel {
  Link link;
  Layer outer;
  Layer inner;
  Conditions conditions;
  Pass pass;
  int link_number;
  float slice_low;  // Roads start only from outer hits in this range of phi.
  float slice_high;

  // Hit variances are taken this much larger, for the tilt of sensors.
  static constexpr float TILT = 1.3f;
  // The margin of k is needed before the inner hit is known. So it takes the sec2 of a track at a middling angle, and
  // a sine of the angle to the radius of TYPICAL_SINE k_limit r, which is half that of the softest track.
  static constexpr float TYPICAL_SEC2 = 1.4f, TYPICAL_SINE = 0.25f;
  // It also takes the two hits to be at least this share of the outer radius apart, which on a disc they may not be.
  static constexpr float LEAST_GAP = 0.05f;
  // The margin of k is so many standard deviations.
  static constexpr float K_MARGIN_SIGMAS = 2.f;
  // `shape_of` explains these two.
  static constexpr float K_VARIANCE_FACTOR = 6.f, T_VARIANCE_FACTOR = 2.f;
  // Windows allow for the error of `arc`: in a ratio of paths, and in the half of k s that a point turns by.
  static constexpr float RATIO_LOW = 0.998f, RATIO_HIGH = 1.002f, HALF_AND_ERROR = 0.5125f;

  // Tells whether a road may start with a tracklet whose outer hit is at this phi.
  template <class T>
  DEVICE auto may_open(T phi) const {
    return (phi >= (link.opens ? slice_low : FAR)) & (phi < slice_high);
  }

  DEVICE bool is_sliced() const { return slice_low > -PI || slice_high < PI; }

  // Returns the largest |k| that is accepted:  min(k_limit + k_margin, MAX_K_TIMES_R / r_outer).
  DEVICE static Floats k_bound(Floats k_margin, Floats inverse_r, Floats k_limit) {
    return min(k_limit + k_margin, MAX_K_TIMES_R * inverse_r);
  }

  // Takes an outer hit at (r, z) with its `variance`. The line from the beam spot to it meets the inner layer at r1.
  // With V the variance of a hit across the track, the angle at the inner hit has the variances
  //   hits    = TILT (V_inner (1 / r1 + 1 / (r - r1))^2 + V_outer / (r - r1)^2) + V_beam / r1^2,
  //   softest = the scattering of a pion at k_limit in the link's pointing material,
  // and  k_margin = (K_MARGIN_SIGMAS sqrt(softest + hits) + slack) 2 / r.
  // Without a field that margin is the whole window in phi. So it has n_sigma, and the sec2 of the line to the hit.
  DEVICE BeamPointing pointing_from(Floats r, Floats z, const HitVariance<Floats>& variance, Floats k_limit,
                                    Floats slack) const {
    const Beam& beam = conditions.beam;
    const Floats inner_r = inner.is_disc
                               ? clamp(r * (inner.position - beam.z) / (z - beam.z), inner.span_low, inner.span_high)
                               : splat(inner.position);
    const Floats inverse_inner = 1.f / inner_r, inverse_gap = 1.f / max(r - inner_r, LEAST_GAP * r);
    const Floats sine = TYPICAL_SINE * k_limit * r;
    const Floats hits = TILT * (inner.variance.across(sine) * square(inverse_inner + inverse_gap) +
                                variance.across(sine) * square(inverse_gap)) +
                        beam.xy_variance * square(inverse_inner);
    Floats sec2 = splat(TYPICAL_SEC2);
    float sigmas = K_MARGIN_SIGMAS;
    if (conditions.is_straight()) sec2 = 1.f + square(min(abs(z - beam.z) / r, pass.t_limit)), sigmas = pass.n_sigma;
    const Floats softest = conditions.pion_scattering(square(k_limit), sec2) * link.material.pointing;
    BeamPointing pointing;
    pointing.k_margin = (sigmas * sqrt(softest + hits) + slack) * 2.f * (1.f / r);
    pointing.hit_variance = hits + square(slack / pass.n_sigma);
    return pointing;
  }

  // Returns the part of the inner layer that holds every hit which `accepts` would join to an outer hit at
  // (r, z, phi), for a vertex in `covered`. The hits of that layer lie between the depths of `grid`.
  //
  // Let the inner hit lie at the fraction f of the path from the vertex to the outer hit. Solved for its z, the cut of
  // `points_to_vertex` is, with the largest k and t that can pass,
  //   |z_inner - z_vertex - f (z - z_vertex)|^2 < angle2 (s1 (1 - f))^2 + n_sigma^2 (hits + vertex (1 - f)^2).
  // A cylinder bounds f, which gives a range of z. A disc bounds z, which gives a range of f, and so of r.
  DEVICE Window window(Floats r, Floats z, Floats phi, const HitVariance<Floats>& variance,
                       const ZRange<Floats>& covered, Floats k_margin, const Bins<Floats>& grid, Floats k_limit,
                       Floats slack) const {
    constexpr float slope_margin = 0.05f;  // It is both relative and absolute, for a track that misses its vertex.
    constexpr float phi_rounding = 1e-5f;
    const Floats inverse_r = 1.f / r, low = covered.low, high = covered.high;
    const Floats k = k_bound(k_margin, inverse_r, k_limit), path = arc(r, k);
    // A kink m at the inner hit turns the outer chord by f m against the line from the vertex.
    const Floats turn =
        slope_margin + 2.f * slack * (inner.is_disc ? splat(1.f) : min(grid.depth_high * inverse_r, 1.f));
    const Floats t = min(max(z - low, high - z) * inverse_r * (1.f + turn) + turn, pass.t_limit);
    const Floats sec2 = 1.f + t * t;
    const Floats angle2 = kink_limit2(conditions.pion_scattering(square(k_limit), sec2), sec2, slack);
    const Floats from_hits = TILT * (inner.variance.along(t) + variance.along(t));
    const Floats from_vertex = covered.variance + conditions.beam.xy_variance * t * t;
    // `rest` is 1 - f.
    const auto z_margin = [&](Floats inner_path, Floats rest) LAMBDA {
      return sqrt(angle2 * square(inner_path * rest) + square(pass.n_sigma) * (from_hits + from_vertex * square(rest)));
    };
    Window found;
    Floats least_path;
    if (inner.is_disc) {
      constexpr float least_distance = 1e-3f;
      const float side = inner.position > conditions.beam.z ? 1.f : -1.f;
      const Floats near = side * (side > 0.f ? high : low), far = side * (side > 0.f ? low : high);
      const Floats margin = z_margin(0.25f * path, splat(1.f));  // This uses f (1 - f) <= 1 / 4.
      const Floats front = min(side * grid.depth_low, side * grid.depth_high),
                   back = max(side * grid.depth_low, side * grid.depth_high);
      const Floats least_fraction = (front - margin - near) / max(side * z - near, least_distance);
      const Floats most_fraction = (back + margin - far) / max(side * z - far, least_distance);
      found.span_low = RATIO_LOW * least_fraction * r;
      found.span_high = min(RATIO_HIGH * most_fraction * path, r);
      least_path = arc(clamp(found.span_low, 0.5f * inner.span_low, r), k);
    } else {
      least_path = arc(grid.depth_low, k);
      const Floats least_fraction = RATIO_LOW * least_path / path,
                   most_fraction = min(RATIO_HIGH * grid.depth_high * inverse_r, 1.f);
      const Floats margin = z_margin(arc(grid.depth_high, k), 1.f - least_fraction);
      found.span_low = low + min((z - low) * least_fraction, (z - low) * most_fraction) - margin;
      found.span_high = high + max((z - high) * least_fraction, (z - high) * most_fraction) + margin;
    }
    // After a path s from the beam, a point on the circle is at phi0 + k s / 2.
    found.phi = phi;
    found.half_width = HALF_AND_ERROR * k * (path - least_path) + phi_rounding;
    return found;
  }

  // The helix through the inner hit a and the outer hit b comes in three steps. The first sets the chord and k.
  DEVICE static void set_circle(TrackletHelix& helix, const Position<Floats>& a, const Position<Floats>& b) {
    helix.chord = sqrt(square(b.x - a.x) + square(b.y - a.y));
    helix.k = circle_curvature(a.x * b.y - a.y * b.x, helix.chord, a.r, b.r);
  }
  // The second sets the paths and the slope, and corrects k for the field.
  DEVICE static void set_slope(TrackletHelix& helix, const Position<Floats>& a, const Position<Floats>& b,
                               const FieldMap& field) {
    helix.inner_path = arc(a.r, helix.k), helix.path = arc(helix.chord, helix.k), helix.inverse_path = 1.f / helix.path;
    const Floats t = helix.t = (b.z - a.z) * helix.inverse_path;
    helix.sec2 = 1.f + t * t, helix.z0 = a.z - t * helix.inner_path, helix.lift = splat(0.f);
    if (field.is_uniform()) return;
    const Floats z = 0.5f * (a.z + b.z), r = 0.5f * (a.r + b.r), scale = r / b.r;
    const Bending inside = field.on_way_out(scale * b.x, scale * b.y, z, r, t);
    const Floats k = helix.k /= inside.turn;
    // A radial field does not lift a track that runs along the radius, but the track runs at about k r / 2 to it.
    const Floats radial = abs(1.f - inside.turn) / max(abs(t), 1.f);
    helix.lift = 2.f * abs(k) * (abs(inside.lift) + abs(k) * r * radial) * helix.sec2 * helix.path;
  }
  // The third sets the scattering, and what the variances of the two hits add to that of t.
  DEVICE void set_errors(TrackletHelix& helix, const HitVariance<Floats>& of_inner, const HitVariance<Floats>& of_outer,
                         Floats k_margin, Floats k_limit) const {
    const Floats softest2 = square(abs(helix.k) + k_margin);
    helix.scattering = conditions.widest_scattering(softest2, helix.sec2, pass.mass2, square(k_limit));
    helix.inner_variance = of_inner.along(helix.t) * square(helix.inverse_path);
    helix.outer_variance = of_outer.along(helix.t) * square(helix.inverse_path);
  }

  // Returns the square of the largest kink in t at the inner hit:
  //   angle2 = (n_sigma^2 pointing_material scattering + slack^2) sec2.
  DEVICE Floats kink_limit2(Floats scattering, Floats sec2, Floats slack) const {
    return (square(pass.n_sigma) * link.material.pointing * scattering + square(slack)) * sec2;
  }

  // This is the cut on the distance `miss` from z0 to the nearest vertex:
  //   miss^2 < angle2 s1^2 + n_sigma^2 variance,
  //   variance = TILT (inner_variance (s1 + s2)^2 + outer_variance s1^2) + vertex_variance + V_beam t^2.
  DEVICE Mask points_to_vertex(const TrackletHelix& helix, Floats miss, Floats vertex_variance, Floats slack) const {
    const Floats angle2 = kink_limit2(helix.scattering, helix.sec2, slack);
    const Floats variance = TILT * (helix.inner_variance * square(helix.inner_path + helix.path) +
                                    helix.outer_variance * square(helix.inner_path)) +
                            vertex_variance + conditions.beam.xy_variance * helix.t * helix.t;
    return square(miss) < angle2 * square(helix.inner_path) + square(pass.n_sigma) * variance;
  }

  // These are the cuts on pT and eta:  |k| < k_bound  and  |t| < t_limit.
  DEVICE Mask is_within_limits(const TrackletHelix& helix, Floats k_margin, Floats inverse_r, Floats k_limit) const {
    return (abs(helix.k) < k_bound(k_margin, inverse_r, k_limit)) & (abs(helix.t) < pass.t_limit);
  }

  // Joins all cuts of a tracklet. Besides the two above, the track must move outwards, and its z0 must lie in the
  // region that is being searched, so that no other search finds it again.
  DEVICE Mask accepts(const TrackletHelix& helix, Floats inner_r, Floats outer_r, Floats inverse_r, Floats miss,
                      const ZRange<Floats>& owned, Floats k_margin, Floats k_limit, Floats slack) const {
    return points_to_vertex(helix, miss, owned.variance, slack) &
           is_within_limits(helix, k_margin, inverse_r, k_limit) & (inner_r < outer_r) & (helix.z0 >= owned.low) &
           (helix.z0 < owned.high);
  }

  // Returns what the cells need of a tracklet:
  //   k_variance     = K_VARIANCE_FACTOR (scattering pointing_material + hit_variance) / r_outer^2,
  //   t_hit_variance = T_VARIANCE_FACTOR (inner_variance + outer_variance + (lift / 4)^2).
  // The first factor is 2^2 from k = 2 angle / r, and half as much again for the kinks at other layers. The second is
  // there because the two tracklets of a kink share a hit, and (a + b)^2 <= 2 a^2 + 2 b^2. The two together count the
  // field's lift as two standard deviations.
  DEVICE TrackletShape<Floats> shape_of(const TrackletHelix& helix, Floats hit_variance, Floats inverse_r) const {
    TrackletShape<Floats> shape;
    shape.k = helix.k, shape.t = helix.t;
    shape.k_variance =
        (helix.scattering * link.material.pointing + hit_variance) * K_VARIANCE_FACTOR * square(inverse_r);
    shape.t_hit_variance = T_VARIANCE_FACTOR * (helix.inner_variance + helix.outer_variance) +
                           (T_VARIANCE_FACTOR / 16) * square(helix.lift);
    return shape;
  }
};

}  // namespace tracker
