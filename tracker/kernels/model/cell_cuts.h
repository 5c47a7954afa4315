// The fit and the cuts of a cell. stages/cells.h finds the pairs of tracklets that they judge. Lengths are in cm, k is
// in 1/cm and angles are in rad; x, y and r count from the beam line.
#pragma once
#include "model/field.h"
#include "model/grid.h"
#include "model/records.h"

namespace tracker {

// The variances of a cell's three hits.
struct CellVariances {
  HitVariance<Floats> inner, middle, outer;
};

// The helix through a cell's three hits.
struct CellFit {
  CellShape<Floats> shape;
  Floats outer_chord, inner_chord;
  Floats over_outer, over_inner;  // These are 1 / path of the two tracklets.
  Floats t, sec2;                 // These belong to the outer tracklet.
  Floats sine2;                   // This is the squared sine of the angle to the radius at the middle hit.
  Floats scattering;              // This is the variance of a kink in phi for each radiation length.
  Floats k_variance, chi2;
};

// The cells whose outer tracklet is on one link. The link of the inner tracklet is called `next`.
struct CellModel {
  Link link;
  HitVariance<float> outer_variance;  // This is the variance of the link's outer layer.
  Conditions conditions;
  Pass pass;

  // With two degrees of freedom, n_sigma^2 plus this leaves about the tail that n_sigma^2 leaves with one.
  static constexpr float CHI2_ALLOWANCE = 0.5f;
  // The first look knows no angle of incidence, so it takes this much more material.
  static constexpr float FIRST_LOOK_MATERIAL = 1.3f;
  // Scattering is computed for a curvature this much above the measured one, which may have come out low.
  static constexpr float K_SAFETY = 1.05f;
  // A cell may be softer than the frame's limit by so many standard deviations of its k.
  static constexpr float K_LIMIT_SIGMAS = 2.f;

  DEVICE float max_chi2() const { return square(pass.n_sigma) + CHI2_ALLOWANCE; }

  // The first look uses only what the two tracklets already know. They must agree in k and in t:
  //   (k_outer - k_inner)^2 < max_chi2 (the sum of their k_variance),
  //   (t_outer - t_inner)^2 < max_chi2 (t_scattering FIRST_LOOK_MATERIAL material + the sum of their t_hit_variance).
  // t_scattering is the inner tracklet's, and `next_material` is the x/X0 that its link adds at the middle hit.
  DEVICE Mask may_match(const TrackletShape<Floats>& outer, const TrackletShape<Floats>& inner, Floats t_scattering,
                        Floats next_material) const {
    const Floats scattering = t_scattering * (FIRST_LOOK_MATERIAL * (link.material.at_inner + next_material));
    return (square(outer.k - inner.k) < max_chi2() * (outer.k_variance + inner.k_variance)) &
           (square(outer.t - inner.t) < max_chi2() * (scattering + outer.t_hit_variance + inner.t_hit_variance));
  }

  // The fit of the helix through the hits a, b and c, which run from the inside out, comes in four steps. The first
  // sets the chords and k.
  DEVICE static void set_circle(CellFit& cell, const Position<Floats>& a, const Position<Floats>& b,
                                const Position<Floats>& c) {
    const Floats ox = c.x - b.x, oy = c.y - b.y, ix = b.x - a.x, iy = b.y - a.y;
    cell.outer_chord = sqrt(ox * ox + oy * oy), cell.inner_chord = sqrt(ix * ix + iy * iy);
    cell.shape.k = circle_curvature(ix * oy - iy * ox, cell.outer_chord, cell.inner_chord,
                                    sqrt(square(ox + ix) + square(oy + iy)));
  }

  // The second sets the slope, the kink in t and the lever, and corrects k for the field.
  DEVICE void set_kink(CellFit& cell, const Position<Floats>& a, const Position<Floats>& b, const Position<Floats>& c,
                       Floats inner_k, const FieldMap& field) const {
    const Floats k = cell.shape.k, outer_path = arc(cell.outer_chord, k), inner_path = arc(cell.inner_chord, k);
    cell.over_outer = 1.f / outer_path, cell.over_inner = 1.f / inner_path;
    cell.t = (c.z - b.z) * cell.over_outer, cell.sec2 = 1.f + cell.t * cell.t;
    cell.shape.t_kink = cell.t - (b.z - a.z) * cell.over_inner;
    // The lever is d/dk of the sum of the half turns asin(k chord / 2) over both chords, to second order.
    cell.shape.lever = 1.5f * (outer_path + inner_path) - cell.outer_chord - cell.inner_chord;
    // The track meets the radius at an angle whose sine is k r / 2.
    cell.sine2 = min(0.25f * k * k * square(b.r), 1.f);
    if (field.is_uniform()) return;

    // This takes out what the field's departure from its central value does to a track of the inner tracklet's k. With
    // slack the track need not pass through the beam, so the cell's own k is used.
    const Floats dx = c.x - a.x, dy = c.y - a.y, over_chord = 1.f / sqrt(dx * dx + dy * dy);
    const auto mean = [](Floats p, Floats q, Floats r) LAMBDA { return (p + q + r) * (1 / 3.f); };
    const Bending bending = field.bending(mean(a.x, b.x, c.x), mean(a.y, b.y, c.y), mean(a.z, b.z, c.z),
                                          dx * over_chord, dy * over_chord, cell.t);
    const Floats typical = pass.slack > 0.f ? k / max(bending.turn, 0.5f) : inner_k;
    cell.shape.k += typical * (1.f - bending.turn);
    cell.shape.t_kink -= typical * bending.lift * cell.sec2 * 0.5f * (outer_path + inner_path);
  }

  // The third sets the scattering.
  DEVICE void set_scattering(CellFit& cell, Floats outer_k, Floats k_limit) const {
    const Floats softest2 = square(K_SAFETY * max(abs(cell.shape.k), abs(outer_k)));
    cell.scattering = conditions.widest_scattering(softest2, cell.sec2, pass.mass2, square(k_limit));
  }

  // The last sets the chi2, which has two terms: the kink in t at the middle hit, and the difference between the cell's
  // k and that of the inner tracklet, which passes through the beam.
  //   chi2       = t_kink^2 / (scattering sec2 material + t_from_hits)
  //                + (k - inner_k)^2 / (k_variance + (2 / r_b)^2 pointing),
  //   k_variance = (scattering material + phi_from_hits) / lever^2,
  //   pointing   = scattering next.pointing + phi_from_hits + V_beam / r_a^2 + slack^2 / max_chi2.
  // Over the paths s_ab and s_bc, hits with the variances V give a kink the variance
  //   V_a / s_ab^2 + V_b (1 / s_ab + 1 / s_bc)^2 + V_c / s_bc^2.
  DEVICE void set_chi2(CellFit& cell, Floats r_a, Floats r_b, Floats inner_k, const CellVariances& variance,
                       const LinkMaterial<Floats>& next, Floats slack) const {
    const Floats material = link.material.at_inner + next.at_outer, scattering = cell.scattering, sine2 = cell.sine2;
    const auto kink_variance = [&](Floats at_outer, Floats at_middle, Floats at_inner) LAMBDA {
      return at_outer * square(cell.over_outer) + at_middle * square(cell.over_outer + cell.over_inner) +
             at_inner * square(cell.over_inner);
    };
    const Floats phi_from_hits =
        kink_variance(variance.outer.across_at_square(sine2), variance.middle.across_at_square(sine2),
                      variance.inner.across_at_square(sine2));
    const Floats t_from_hits =
        kink_variance(variance.outer.along(cell.t), variance.middle.along(cell.t), variance.inner.along(cell.t));
    cell.k_variance = (scattering * material + phi_from_hits) / square(cell.shape.lever);
    const Floats pointing = scattering * next.pointing + phi_from_hits + conditions.beam.xy_variance / square(r_a) +
                            square(slack * next.slack_share) * (1 / max_chi2());
    cell.chi2 = square(cell.shape.t_kink) / (scattering * cell.sec2 * material + t_from_hits) +
                square(cell.shape.k - inner_k) / (cell.k_variance + 4.f * pointing / square(r_b));
    cell.shape.material = material * (1.f + sine2);
  }

  // These are the cuts of a cell:  chi2 < max_chi2  and  |k| < k_limit + K_LIMIT_SIGMAS sqrt(k_variance).
  // Without a field all of k is a kink, so the second cut has n_sigma.
  DEVICE Mask accepts(const CellFit& cell, Floats k_limit) const {
    const float sigmas = conditions.is_straight() ? pass.n_sigma : K_LIMIT_SIGMAS;
    return (cell.chi2 < max_chi2()) &
           (square(max(abs(cell.shape.k) - k_limit, 0.f)) < square(sigmas) * cell.k_variance);
  }
};

}  // namespace tracker
