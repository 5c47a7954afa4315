// The fit that a road carries, and the cuts that end its growth. Each lane holds one road. "The road fit" in
// docs/algorithm.md has the equations, and tests/physics/test_road_fit_and_score.py checks them in float64.
//
// Hits are numbered from the outside in. With w[i] the error of hit i across the track (cm), s[i] the transverse path
// from hit i to the next (cm) and m the scattering angle (rad), the kink in phi at hit i is
//   lever (k_cell - k) = m + (w[i-1] - w[i]) / s[i-1] + (w[i+1] - w[i]) / s[i].
// The kink in t obeys the same equation with the errors in z, and does not depend on k. Neighbouring kinks share hits,
// so the Kalman filter's state holds e = w[i] and d = (w[i-1] - w[i]) / s[i-1] beside the curvature k.
#pragma once
#include "model/detector.h"
#include "model/records.h"

namespace tracker {

// The variances of a hit as a track sees them, in cm^2.
struct HitErrors {
  Floats across;  // lies across the track in the transverse plane
  Floats along;   // lies along z

  // The track has the slope t, and meets the radius at an angle with this sine.
  DEVICE static HitErrors of(const HitVariance<Floats>& variance, Floats sine, Floats t) {
    HitErrors errors;
    errors.across = variance.across_at_square(min(sine * sine, 1.f));
    errors.along = variance.along(t);
    return errors;
  }
};

// A circle through the beam meets the radius r at an angle whose sine is k r / 2.
DEVICE Floats sine_to_radius(Floats k, Floats r) { return 0.5f * k * r; }

// What one more hit tells the fit: the two kinks that it makes at the hit before.
struct Kinks {
  Floats k;           // the curvature of the circle through the last three hits, in 1/cm
  Floats lever;       // the kink in phi for a unit change of that curvature, in cm
  Floats t_kink;      // the outer slope minus the inner one
  Floats scattering;  // the variance of the kink in phi that scattering causes, in rad^2
  Floats sec2;        // 1 + t^2, the factor by which scattering's variance is larger in t
  Floats over_path;   // 1 / s to the new hit, in 1/cm
  HitErrors errors;   // the variances of the new hit

  DEVICE static Kinks of(const CellShape<Floats>& cell, Floats scattering, Floats sec2, Floats over_path,
                         const HitErrors& errors) {
    Kinks kinks;
    kinks.k = cell.k, kinks.lever = cell.lever, kinks.t_kink = cell.t_kink;
    kinks.scattering = scattering, kinks.sec2 = sec2, kinks.over_path = over_path, kinks.errors = errors;
    return kinks;
  }
};

// The estimates of d (rad) and e (cm) in one projection, and their covariance. In each function `next` is the variance
// of the next hit in cm^2, and `over_path` is 1 / s to that hit.
template <class T>
struct Projection {
  T d;
  T e;
  T dd;
  T de;
  T ee;

  // Two hits make no kink, so d and e are zero, with the covariance that the variances of both hits give them.
  DEVICE static Projection of_two_hits(T first, T second, T over_path) {
    Projection start;
    start.d = start.e = splat(0.f);
    start.dd = (first + second) * square(over_path), start.de = -second * over_path, start.ee = second;
    return start;
  }
  // Hit errors add d - e / s + w[i+1] / s to the next kink. These are the mean and the variance of that sum.
  DEVICE T expected(T over_path) const { return d - e * over_path; }
  DEVICE T variance(T next, T over_path) const { return dd + over_path * (over_path * (ee + next) - 2.f * de); }

  // Moves on to d' = (e - w[i+1]) / s and e' = w[i+1], and updates both with a kink's residual, whose variance is
  // 1 / weight. `with_e` is the covariance of the kink with e, and the function returns its covariance with d'.
  DEVICE T advance(T next, T over_path, T with_e, T residual, T weight) {
    const T with_next = over_path * next, with_d = over_path * (with_e - with_next);
    d = over_path * e + with_d * weight * residual;
    e = with_next * weight * residual;
    dd = square(over_path) * (ee + next) - square(with_d) * weight;
    de = -with_next - with_d * with_next * weight;
    ee = next - square(with_next) * weight;
    return with_d;
  }
};

template <class T>
struct QUADS RoadFit {
  T k;   // the curvature at the last kink, in 1/cm
  T kk;  // its variance
  T kd;  // its covariances with phi.d and phi.e
  T ke;
  Projection<T> phi;
  Projection<T> t;
  T chi2;
  T log_weight;  // the sum of the score's terms that depend neither on chi2 nor on the origin

  // Starts a fit at a road's two outermost hits. The first cell will measure the curvature as k with `k_variance`.
  // The filter needs a prior for it, and takes a Gaussian around k with 200 times that variance. A wider one would
  // bias less, but the first update subtracts nearly all of it, and a factor of 200 already costs 8 of float32's 24
  // bits.
  DEVICE static RoadFit of_two_hits(const HitErrors& first, const HitErrors& second, T over_path, T k, T k_variance) {
    constexpr float prior_width = 200.f;
    RoadFit fit;
    fit.k = k, fit.kk = prior_width * k_variance;
    fit.phi = Projection<T>::of_two_hits(first.across, second.across, over_path);
    fit.t = Projection<T>::of_two_hits(first.along, second.along, over_path);
    fit.kd = fit.ke = fit.chi2 = fit.log_weight = splat(0.f);
    return fit;
  }

  // Updates the fit with one more hit. With S the predicted variance of a kink, chi2 grows by residual^2 / S in each
  // projection. Returns the peak of the predicted density of both kinks, 1 / (2 pi sqrt(S_phi S_t)), in 1/rad^2.
  DEVICE T add(const Kinks& next) {
    const T over_path = next.over_path, through_errors = kd - over_path * ke, with_k = next.lever * kk + through_errors;
    const T phi_variance =
        next.scattering + phi.variance(next.errors.across, over_path) + next.lever * (with_k + through_errors);
    const T t_variance = next.scattering * next.sec2 + t.variance(next.errors.along, over_path);
    const T inverse = 1.f / (phi_variance * t_variance), phi_weight = inverse * t_variance,
            t_weight = inverse * phi_variance;
    const T phi_residual = next.lever * (next.k - k) - phi.expected(over_path),
            t_residual = next.t_kink - t.expected(over_path);
    chi2 += square(phi_residual) * phi_weight + square(t_residual) * t_weight;

    t.advance(next.errors.along, over_path, t.de - over_path * t.ee, t_residual, t_weight);
    const T with_d = phi.advance(next.errors.across, over_path, next.lever * ke + phi.de - over_path * phi.ee,
                                 phi_residual, phi_weight);
    const T gain = with_k * phi_weight;
    k += gain * phi_residual;
    kk -= gain * with_k;
    kd = over_path * ke - gain * with_d;
    ke = -gain * over_path * next.errors.across;
    return sqrt(inverse) * (0.5f / PI);
  }

  // The fit runs against the particle's flight, so the momentum rises at each layer by the share g that a pion lost
  // there:  k' = k / (1 + g),  var(k') = var(k) / (1 + g)^2 + (0.3 g k')^2.
  DEVICE void regain_energy(T effective_thickness, T sec2, const Conditions& conditions) {
    // This factor takes Highland's logarithm out of an effective x/X0 of about one per cent.
    constexpr float thickness_per_effective = 1.3f;
    // The loss has this relative error, since the particle may be no pion.
    constexpr float uncertainty = 0.3f;
    const T gain = conditions.momentum_loss(k, sec2, thickness_per_effective * effective_thickness,
                                            conditions.pion_mass2, -1.f),
            shrink = 1.f / (1.f + gain);
    k *= shrink, kd *= shrink, ke *= shrink;
    kk = kk * square(shrink) + square(uncertainty * gain * k);
  }
};

// The variance of the curvature that a road's first cell measures, in 1/cm^2. Its hits are numbered 1 to 3:
//   var(k) = (scattering + var(w1) / s1^2 + var(w2) (1 / s1 + 1 / s2)^2 + var(w3) / s2^2) / lever^2.
DEVICE Floats first_cell_k_variance(const CellShape<Floats>& cell, Floats sec2, const HitErrors& first,
                                    const HitErrors& second, const HitErrors& third, Floats over_first_path,
                                    Floats over_second_path, const Conditions& conditions) {
  const Floats from_hits = first.across * square(over_first_path) +
                           second.across * square(over_first_path + over_second_path) +
                           third.across * square(over_second_path);
  return (conditions.pion_scattering(square(cell.k), sec2) * cell.material + from_hits) / square(cell.lever);
}

// An estimate of a road's curvature in 1/cm, and its variance.
struct RoadCurvature {
  Floats k, variance;
};

// A short road measures its curvature poorly, so the curvature that sets its scattering is the weighted mean of the
// fit's and of that of a tracklet's circle through the beam:
//   a = var(k) / (var(k) + var(k_beam)),  mean = k + a (k_beam - k),  var(mean) = (1 - a) var(k).
DEVICE RoadCurvature combined_with_beam(Floats k, Floats k_variance, const TrackletShape<Floats>& through_beam) {
  const Floats share = k_variance / (k_variance + through_beam.k_variance);
  RoadCurvature mean;
  mean.k = k + share * (through_beam.k - k), mean.variance = k_variance * (1.f - share);
  return mean;
}

// The variance of a pion's kink in phi, in rad^2, in so much effective x/X0. It is taken at <k^2> = k^2 + var(k), so
// that a curvature which came out near zero by chance does not claim that the track cannot scatter. The k of a
// straight track includes its beta already.
DEVICE Floats road_scattering(Floats k, Floats k_variance, Floats sec2, Floats material, const Conditions& conditions) {
  const float mass2 = conditions.is_straight() ? 0.f : conditions.pion_mass2;
  return conditions.scattering(square(k) + k_variance, sec2, mass2) * material;
}

// A road of n hits goes on only if the heaviest particle of the pass could have scattered so much:
//   chi2 beta^2(pass.mass) / beta^2(pion) < 1.3 (n_sigma^2 + 4.5 (n - 3)).
// The fit's chi2 is a pion's, and the ratio of beta^2 turns it into that particle's. Each hit after the third brings
// two degrees of freedom and is allowed 4.5. The factor 1.3 leaves room for the tails of scattering.
DEVICE Mask road_may_go_on(Floats chi2, Floats hit_count, Floats k, Floats sec2, const Pass& pass,
                           const Conditions& conditions) {
  const Floats k2_in_space = square(k) / sec2;
  const Floats limit = 1.3f * (square(pass.n_sigma) + 4.5f * (hit_count - 3.f)) * (1.f + pass.mass2 * k2_in_space);
  return chi2 * (1.f + conditions.pion_mass2 * k2_in_space) < limit;
}

// The hits that a road needs to become a candidate: max(min_hits, longest - shortfall), where `longest` counts the hits
// of the longest chain of cells through its first tracklet. Shorter roads would only be pieces of that chain. The
// chains that end and that start with the tracklet share its two hits.
DEVICE int road_hits_needed(const Tracklet& first, const Pass& pass) {
  return max(pass.min_hits, first.chain + first.reach - 2 - pass.shortfall);
}

}  // namespace tracker
