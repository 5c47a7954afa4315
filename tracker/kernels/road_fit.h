// The fit that a road carries: a Kalman filter on its kinks, one road in each lane.
// Neighbouring kinks share hits, so the errors of the last two hits are part of its state, beside k.
#pragma once
#include "detector.h"

// The variances of a hit, across the track and in z.
struct HitErrors {
  Floats across, along;

  // From a Noise in each lane, as its `across` and `along` do.
  DEVICE static HitErrors of(const Quads& noise, Floats sine, Floats t) {
    return {noise.first + noise.second * least(sine * sine, 1.f), noise.third + noise.second * t * t};
  }
};

// One more hit, and the two kinks that it makes at the hit before; see Cell.
struct Kinks {
  Floats k, lever, t_kink, phi_scattering, t_scattering, over_arc;
  HitErrors errors;
};

// In one projection: e is the error of the last hit, d the error in direction that the last two hits make.
struct Projection {
  Floats d, e, dd, de, ee;

  DEVICE static Projection of_two_hits(Floats first, Floats second, Floats over_arc) {
    return {splat(0.f), splat(0.f), (first + second) * square(over_arc), -second * over_arc, second};
  }
  // What hit errors are expected to add to the next kink, and its variance.
  DEVICE Floats expected(Floats over_arc) const { return d - e * over_arc; }
  DEVICE Floats variance(Floats next, Floats over_arc) const {
    return dd + over_arc * (over_arc * (ee + next) - 2.f * de);
  }

  // Moves on to the next hit. `with_e` is the covariance of the kink with e; returns that with the new d.
  DEVICE Floats advance(Floats next, Floats over_arc, Floats with_e, Floats residual, Floats weight) {
    const Floats with_next = over_arc * next, with_d = over_arc * (with_e - with_next);
    *this = {over_arc * e + with_d * weight * residual, with_next * weight * residual,
             square(over_arc) * (ee + next) - square(with_d) * weight, -with_next - with_d * with_next * weight,
             next - square(with_next) * weight};
    return with_d;
  }
};

struct RoadFit {
  Floats k, kk, kd, ke;
  Projection phi, t;
  Floats chi2;
  Floats log_weight;  // all of the score that depends on neither chi2 nor the inner end

  // The prior in k is as wide as rounding allows: the first cell will measure it with `k_variance`.
  DEVICE static RoadFit of_two_hits(const HitErrors& first, const HitErrors& second, Floats over_arc, Floats k,
                                    Floats k_variance) {
    return {k,
            200.f * k_variance,
            splat(0.f),
            splat(0.f),
            Projection::of_two_hits(first.across, second.across, over_arc),
            Projection::of_two_hits(first.along, second.along, over_arc),
            splat(0.f),
            splat(0.f)};
  }

  template <class Address>
  DEVICE static RoadFit load(Address of) {
    const Quads a = EACH_QUAD(of(e)[0]), b = EACH_QUAD(of(e)[4]), c = EACH_QUAD(of(e)[8]), d = EACH_QUAD(of(e)[12]);
    return {a.first,
            a.second,
            a.third,
            a.fourth,
            {b.first, b.second, b.third, b.fourth, c.first},
            {c.second, c.third, c.fourth, d.first, d.second},
            d.third,
            d.fourth};
  }
  template <class Address>
  DEVICE void store(Address of) const {
    store_quads({k, kk, kd, ke}, of);
    store_quads({phi.d, phi.e, phi.dd, phi.de}, [&](int e) LAMBDA { return of(e) + 4; });
    store_quads({phi.ee, t.d, t.e, t.dd}, [&](int e) LAMBDA { return of(e) + 8; });
    store_quads({t.de, t.ee, chi2, log_weight}, [&](int e) LAMBDA { return of(e) + 12; });
  }

  // Returns the density of the two kinks at the values that the road expects.
  DEVICE Floats add(const Kinks& next) {
    const Floats over_arc = next.over_arc, through_errors = kd - over_arc * ke,
                 with_k = next.lever * kk + through_errors;
    const Floats phi_variance =
        next.phi_scattering + phi.variance(next.errors.across, over_arc) + next.lever * (with_k + through_errors);
    const Floats t_variance = next.t_scattering + t.variance(next.errors.along, over_arc);
    const Floats inverse = 1.f / (phi_variance * t_variance), phi_weight = inverse * t_variance,
                 t_weight = inverse * phi_variance;
    const Floats phi_residual = next.lever * (next.k - k) - phi.expected(over_arc),
                 t_residual = next.t_kink - t.expected(over_arc);
    chi2 += square(phi_residual) * phi_weight + square(t_residual) * t_weight;

    t.advance(next.errors.along, over_arc, t.de - over_arc * t.ee, t_residual, t_weight);
    const Floats with_d = phi.advance(next.errors.across, over_arc, next.lever * ke + phi.de - over_arc * phi.ee,
                                      phi_residual, phi_weight);
    const Floats gain = with_k * phi_weight;
    k += gain * phi_residual;
    kk -= gain * with_k;
    kd = over_arc * ke - gain * with_d;
    ke = -gain * over_arc * next.errors.across;
    return root(inverse) * (0.5f / PI);
  }

  // A slow pion was stiffer before it crossed the material.
  DEVICE void regain_energy(Floats material, Floats q, const Physics& physics) {
    constexpr float thickness_per_scatterer = 1.3f;
    const Floats gain = physics.momentum_loss(k, q, thickness_per_scatterer * material), shrink = 1.f / (1.f + gain);
    k *= shrink, kd *= shrink, ke *= shrink;
    kk = kk * square(shrink) + square(0.3f * gain * k);
  }
};
