// How tracks are found and fitted without a field. "Without a field" in docs/algorithm.md has the reasoning.
//
// A straight track has no curvature to tell how much it scatters, so its own kinks have to. That amount is still given
// as a k, which is the curvature that a massless particle which scatters alike would have in a vanishing field:
//   k = k_per_gev / (beta pT),   with k_per_gev = 1e-12 GeV / cm.
// So the limits of a pass and the formulas of scattering are those of any field, while no k that stands for a momentum
// bends a window or a track. Each lane holds one track.
#pragma once
#include "model/road_fit.h"

namespace tracker {

// A straight road keeps fit.k = 0. Its k^2 has a scaled inverse chi-squared distribution, whose scale is in fit.kk and
// whose degrees of freedom, nu, are in fit.kd.
//
// It starts with the rms pT of the spectrum, for which `typical_k` stands, and with nu = 1. That gives the spectrum's
// soft tail: there a pion's beta pT goes as pT^2, and so does the share of the particles below it.
DEVICE void start_straight(RoadFit<Floats>& fit, float typical_k) {
  fit.k = splat(0.f), fit.kk = splat(square(typical_k)), fit.kd = splat(1.f);
}

// One of the two kinks at a hit: its squared residual, and the variances that scattering and hit errors give it.
struct StraightKink {
  Floats residual2, scattering, from_hits;

  // These two hold if the scattering is `factor` times as large: its share w of the variance, and the kink's chi2.
  DEVICE Floats share(Floats factor) const { return factor * scattering / (factor * scattering + from_hits); }
  DEVICE Floats chi2(Floats factor) const { return residual2 / (factor * scattering + from_hits); }
  // Returns the factor that this kink would ask for by itself.
  DEVICE Floats own_factor() const { return max(residual2 - from_hits, 0.f) / scattering; }
};

// Returns the likeliest factor f on k^2 after two kinks. It solves
//   f = (nu + f sum(w chi2)) / (nu + sum(w))
// in two steps, from the solution for w = 1. That start does not overlook a soft track behind large hit errors.
DEVICE Floats likeliest_factor(const StraightKink& a, const StraightKink& b, Floats nu) {
  Floats f = (nu + a.own_factor() + b.own_factor()) / (nu + 2.f);
  UNROLL for (int step = 0; step < 2; ++step) {
    const Floats in_a = a.share(f), in_b = b.share(f);
    f = (nu + f * (in_a * a.chi2(f) + in_b * b.chi2(f))) / (nu + in_a + in_b);
  }
  return f;
}

// Does what RoadFit::add does, for a straight road. The kinks are fitted with their likeliest scattering, and Laplace's
// approximation integrates over all others:
//   nu' = nu + sum(w^2),   chi2' = chi2 + nu (1 / f - 1 + ln f),   peak' = peak sqrt(nu / nu').
// So a stiff road earns the narrow peak of its small kinks, and a soft one pays once for being rare.
DEVICE Floats add_straight(RoadFit<Floats>& fit, Kinks next) {
  // A layer without material still scatters by this variance, in rad^2, so that shares can be formed.
  constexpr float least_scattering = 1e-14f;
  const Floats k2 = fit.kk, nu = fit.kd, scattering = max(next.scattering, least_scattering);
  const StraightKink in_phi = {square(next.lever * next.k - fit.phi.expected(next.over_path)), scattering,
                               fit.phi.variance(next.errors.across, next.over_path)};
  const StraightKink in_t = {square(next.t_kink - fit.t.expected(next.over_path)), scattering * next.sec2,
                             fit.t.variance(next.errors.along, next.over_path)};
  const Floats f = likeliest_factor(in_phi, in_t, nu);
  next.scattering = f * scattering;
  fit.kk = fit.kd = splat(0.f);
  const Floats peak = fit.add(next);
  fit.chi2 += nu * (1.f / f - 1.f + log(f));
  fit.k = fit.ke = splat(0.f), fit.kk = f * k2, fit.kd = nu + square(in_phi.share(f)) + square(in_t.share(f));
  return peak * sqrt(nu / fit.kd);
}

// Updates the fit of a road with one more hit, with a field or without.
DEVICE Floats add_kinks(RoadFit<Floats>& fit, const Kinks& next, const Conditions& conditions) {
  return conditions.is_straight() ? add_straight(fit, next) : fit.add(next);
}

// Returns the k that a road hands on as a candidate. That of a straight road must cover what its few kinks leave open:
//   k^2 (1 + 4 / nu),  which is about one standard deviation of ln(k^2) above its mean.
DEVICE Floats candidate_k(const RoadFit<Floats>& fit, const Conditions& conditions) {
  return conditions.is_straight() ? sqrt(fit.kk * (1.f + 4.f / fit.kd)) : fit.k;
}

// Returns the k with which a straight candidate is followed. A user's candidate may bring any curvature, so one that
// stands for no beta pT from 1 MeV to 1 TeV gives way to `typical_k`.
DEVICE Floats straight_k_or(Floats k, float typical_k, const Conditions& conditions) {
  return (k > 1e-3f * conditions.k_per_gev) & (k < 1e3f * conditions.k_per_gev) ? k : typical_k;
}

// Returns the k of a straight track that was followed with `k`, and has this chi2 from so many hits. What it came with
// counts as the three degrees of freedom of a seed:  k'^2 = k^2 (3 + chi2) / (3 + 2 hits - 4).
DEVICE Floats k_after_following(Floats k, Floats chi2, Ints hits) {
  return k * sqrt((3.f + chi2) / max(to_float(2 * hits - 1), 3.f));
}

// The mean of k^2 over the momenta that the fit of a straight track has tried, each weighted with its probability. With
// that mean, the squared pulls of the track's parameters are 1 on average.
struct ScatteringMean {
  Floats least_cost, weights, k2s;  // The two sums are relative to the weight of the least cost so far.

  // The tries double beta pT each time, from FIRST_TRY times the scale of the spectrum on. The kinks of a long track
  // measure it to about 15 %, so finer steps would gain little.
  static constexpr int TRIES = 10;
  static constexpr float FIRST_TRY = 1 / 48.f;

  DEVICE static ScatteringMean none() { return {splat(FAR), splat(0.f), splat(0.f)}; }

  // Returns exp(-cost / 2) as (1 + cost / 128)^-64, whose error is far below that of the steps.
  DEVICE static Floats weight_of(Floats cost) {
    Floats weight = 1.f / (1.f + min(cost, 60.f) * (1 / 128.f));
    UNROLL for (int i = 0; i < 6; ++i) weight *= weight;
    return cost < 60.f ? weight : 0.f;
  }

  // Takes a try at u times the scale of the spectrum, where the hits have this -2 ln(likelihood). The spectrum is that
  // of the score, whose density in ln(u) is  u^2 / (1 + u)^6.
  DEVICE void add(float u, Floats cost) {
    cost = min(cost + (12.f * log(1.f + u) - 4.f * log(u)), FAR);
    const Floats least = min(cost, least_cost), old = weight_of(least_cost - least), own = weight_of(cost - least);
    weights = old * weights + own, k2s = old * k2s + own * (1.f / square(u)), least_cost = least;
  }

  DEVICE Floats k(float typical_k) const { return typical_k * sqrt(k2s / weights); }
};

}  // namespace tracker
