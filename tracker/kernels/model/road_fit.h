// The fit that a road carries: a Kalman filter on its kinks, one road in each lane. docs/algorithm.md derives it.
//
// With w the error of a hit across the track, s the path between two hits and m the scattering angle, the kink at hit i
// is   lever (k_cell - k) = m + (w[i-1] - w[i]) / s[i-1] + (w[i+1] - w[i]) / s[i],   and likewise in t, without k.
// Neighbouring kinks share hits, so the state holds e = w[i] and d = (w[i-1] - w[i]) / s[i-1], beside k.
#pragma once
#include "model/detector.h"

namespace tracker {

// The variances of a hit, across the track and in z.
struct HitErrors {
  Floats across, along;

  DEVICE static HitErrors of(const HitVariance<Floats>& variance, Floats sine, Floats t) {
    return {variance.across_at_square(min(sine * sine, 1.f)), variance.along(t)};
  }
};

// One more hit, and the two kinks that it makes at the hit before; see CellShape.
struct Kinks {
  Floats k, lever, t_kink, phi_scattering, t_scattering, over_path;
  HitErrors errors;
};

// d and e in one projection, and their covariance.
template <class T>
struct Projection {
  T d;
  T e;
  T dd;
  T de;
  T ee;

  DEVICE static Projection of_two_hits(T first, T second, T over_path) {
    return {splat(0.f), splat(0.f), (first + second) * square(over_path), -second * over_path, second};
  }
  // What hit errors are expected to add to the next kink, and its variance.
  DEVICE T expected(T over_path) const { return d - e * over_path; }
  DEVICE T variance(T next, T over_path) const { return dd + over_path * (over_path * (ee + next) - 2.f * de); }

  // Moves on to the next hit. `with_e` is the covariance of the kink with e; returns that with the new d.
  DEVICE T advance(T next, T over_path, T with_e, T residual, T weight) {
    const T with_next = over_path * next, with_d = over_path * (with_e - with_next);
    *this = {over_path * e + with_d * weight * residual, with_next * weight * residual,
             square(over_path) * (ee + next) - square(with_d) * weight, -with_next - with_d * with_next * weight,
             next - square(with_next) * weight};
    return with_d;
  }
};

template <class T>
struct QUADS RoadFit {
  T k;
  T kk;
  T kd;
  T ke;
  Projection<T> phi;
  Projection<T> t;
  T chi2;
  T log_weight;  // all of the score that depends on neither chi2 nor the inner end

  // The first cell will measure k with `k_variance`. The prior is as much wider as float32 can take away again.
  DEVICE static RoadFit of_two_hits(const HitErrors& first, const HitErrors& second, T over_path, T k, T k_variance) {
    constexpr float prior_width = 200.f;
    return {k,
            prior_width * k_variance,
            splat(0.f),
            splat(0.f),
            Projection<T>::of_two_hits(first.across, second.across, over_path),
            Projection<T>::of_two_hits(first.along, second.along, over_path),
            splat(0.f),
            splat(0.f)};
  }

  // Returns the density of the two kinks at the values that the road expects: 1 / (2 pi sqrt(S_phi S_t)).
  DEVICE T add(const Kinks& next) {
    const T over_path = next.over_path, through_errors = kd - over_path * ke, with_k = next.lever * kk + through_errors;
    const T phi_variance =
        next.phi_scattering + phi.variance(next.errors.across, over_path) + next.lever * (with_k + through_errors);
    const T t_variance = next.t_scattering + t.variance(next.errors.along, over_path);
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

  // A slow pion was stiffer before it crossed the material.
  DEVICE void regain_energy(T effective_thickness, T sec2, const Conditions& conditions) {
    constexpr float thickness_per_effective = 1.3f;  // undoes Highland's logarithm, for a per cent of X0
    constexpr float uncertainty = 0.3f;              // of the loss, since the particle may be no pion
    const T gain = conditions.momentum_loss(k, sec2, thickness_per_effective * effective_thickness,
                                            conditions.pion_mass2, -1.f),
            shrink = 1.f / (1.f + gain);
    k *= shrink, kd *= shrink, ke *= shrink;
    kk = kk * square(shrink) + square(uncertainty * gain * k);
  }
};

}  // namespace tracker
