// The score of a road: the log of the likelihood ratio of "one particle" to "unrelated hits". Each lane holds one road.
// "The score" in docs/algorithm.md has the equations, and tests/physics/test_road_fit_and_score.py checks them in
// float64. While a road grows, its `log_weight` collects
//   ln(odds of its start) + sum over tracklets of ln(odds) + sum over kinks of ln(peak density),
// and the likeliest origin adds the rest.
#pragma once
#include "model/straight.h"

namespace tracker {

// What the score assumes about the particles: the table [score] of docs/configuration.md.
struct ScoreModel {
  float typical_k;  // the curvature at pT = pt_scale, in 1/cm
  float unseeded_share;
  float secondary_share;
  float secondary_angle;  // in rad
  float stop_chance;
  float clustering;
  float edge;  // in cm

  // The spectrum u / (1 + u)^6 in u = pT / pt_scale, as a density in k of either sign, in cm:
  //   f(k) = 9.5 u^3 / (typical_k (1 + u)^6).
  // Above u = 20 it is flat in k, so that no stiff track is ruled out. A factor of 10 would normalise the spectrum
  // alone, and 9.5 leaves a share to that flat part.
  DEVICE Floats prior(Floats k) const {
    const Floats u = typical_k / max(abs(k), 0.05f * typical_k);
    return 9.5f * u * u * u / (typical_k * square(square(1.f + u) * (1.f + u)));
  }
  // A track may end early because it decays or interacts, and a slow one also because it ranges out:
  //   chance = min(stop_chance (1 + (0.15 GeV / p)^4), 1).
  DEVICE Floats chance_to_stop(Floats k, Floats sec2, float k_per_gev) const {
    return min(stop_chance * (1.f + 5e-4f * square(square(k / k_per_gev) / sec2)), 1.f);
  }
  // A decay product misses the vertex by an angle with a Cauchy density in two dimensions, whose scale is a. Its
  // density in k, phi and t is
  //   secondary_share f(k) / (2 pi a^2 sqrt(sec2) (1 + angle^2 / a^2)^(3/2)).
  DEVICE Floats secondary_density(Floats spectrum, Floats angle2, Floats sec2) const {
    const Floats miss = 1.f + angle2 * (1 / square(secondary_angle));
    return secondary_share * spectrum / (2 * PI * square(secondary_angle) * miss * sqrt(sec2 * miss));
  }
};

// The chance of the holes on one stretch of a road counts as at least this, which keeps products within float32.
constexpr float LEAST_CHANCE_OF_HOLES = 1e-12f;

// This factor, in rad^2, turns the density of a direction into the odds of a tracklet's outer hit against a chance hit:
//   odds = (chance of the holes between its hits) facing / (clustering density s^2).
// A unit of phi and t covers the area s^2 on a cylinder and s^2 / |t| on a disc, so `facing` is 1 or |t|. `density`
// counts the unused hits per cm^2 around the outer hit.
DEVICE Floats tracklet_odds(Floats holes, Ints ends_on_disc, Floats t, Floats density, Floats path,
                            const ScoreModel& model) {
  const Floats facing = ends_on_disc ? max(abs(t), GRAZING_SLOPE) : 1.f;
  return holes * facing / (model.clustering * density * square(path));
}

// The factor of the likelihood ratio that belongs to the outer end of a road, in 1/cm:
//   sqrt(2 pi var(prior of k)) max(chance to stop, chance of holes on all layers outside).
// The root takes the fit's Gaussian prior of k out again, since the origin brings the spectrum in its place. A
// straight road has no curvature to integrate over, and so neither factor.
DEVICE Floats road_start_odds(Floats prior_variance, Floats holes_outside, Floats k, Floats sec2,
                              const ScoreModel& model, const Conditions& conditions) {
  const Floats width = conditions.is_straight() ? splat(1.f) : sqrt(2 * PI * prior_variance);
  return width * max(model.chance_to_stop(k, sec2, conditions.k_per_gev), holes_outside);
}

// The kinks follow a Student distribution with nu = 30, whose tails hold heavy particles and hard scatters. The log of
// its ratio to the peak of the Gaussian, with the gamma functions expanded, is
//   ndf (ndf - 2) / (4 (nu + ndf / 3)) - (ndf + nu) / 2 ln(1 + chi2 / nu).
DEVICE Floats student_log_shape(Floats chi2, Floats ndf) {
  constexpr float nu = 30.f;
  return 0.25f * ndf * (ndf - 2.f) / (nu + ndf * (1 / 3.f)) - 0.5f * (ndf + nu) * log(1.f + chi2 * (1 / nu));
}

// The term of one origin in the score is ln(density) plus that shape. It is -FAR unless chi2 < max_chi2 (ndf + 2),
// because a pion that decays in flight would otherwise still beat "unrelated hits" by far.
DEVICE Floats origin_term(Floats density, Floats chi2, Floats ndf, Floats max_chi2) {
  return chi2 < max_chi2 * (ndf + 2.f) ? log(density) + student_log_shape(chi2, ndf) : -FAR;
}

// The way from a road's innermost hit to the beam line. An origin there is one more point, and makes one more cell.
struct WayToBeam {
  Floats t, sec2;     // the slope of the innermost tracklet, and 1 + t^2
  Floats k;           // the curvature of that tracklet's circle through the beam, in 1/cm
  Floats over_path;   // 1 / s from the innermost hit to the beam, in 1/cm
  Floats z0;          // where the road meets the beam line, in cm
  Floats lever;       // the kink in phi for a unit change of k, in cm
  Floats scattering;  // the variance of that kink from scattering, in rad^2
};

// The innermost hit lies at (r, z), the innermost tracklet has the path s', and `material` is the effective x/X0 that
// bends a track from the vertex at that hit:
//   s = arc(r, k),  z0 = z - t s,  lever = (3 s - 2 r + s') / 2.
DEVICE WayToBeam way_to_beam(const RoadFit<Floats>& fit, const TrackletShape<Floats>& innermost, Floats r, Floats z,
                             Floats tracklet_path, Floats material, const Conditions& conditions) {
  const Floats path = arc(r, fit.k);
  WayToBeam way;
  way.t = innermost.t, way.sec2 = 1.f + way.t * way.t, way.k = innermost.k;
  way.over_path = 1.f / path, way.z0 = z - way.t * path;
  way.lever = 0.5f * (3.f * path - 2.f * r + tracklet_path);
  way.scattering = road_scattering(fit.k, fit.kk, way.sec2, material, conditions);
  return way;
}

// What `origin_term` needs of a primary.
struct Primary {
  Floats density, chi2;
};

// Returns that for a primary from z on the beam line, with `z_variance` in cm^2. The fit takes that point as one more
// hit, whose kink in t is (z - z0) / s. `prior` is the density in k of such primaries, in cm.
DEVICE Primary primary_from(RoadFit<Floats> fit, const WayToBeam& way, Floats z, Floats z_variance, Floats prior,
                            const Conditions& conditions) {
  const Beam& beam = conditions.beam;
  Kinks kinks;
  kinks.k = way.k, kinks.lever = way.lever, kinks.t_kink = (z - way.z0) * way.over_path;
  kinks.scattering = way.scattering, kinks.sec2 = way.sec2, kinks.over_path = way.over_path;
  kinks.errors.across = splat(beam.xy_variance), kinks.errors.along = z_variance + beam.xy_variance * way.t * way.t;
  const Floats density = add_kinks(fit, kinks, conditions);
  return {prior * density, fit.chi2};
}

// The term of a decay product, which misses the vertex in z by the root of `z_miss2` (cm^2), and in all by
//   angle^2 = lever^2 (k_beam - k)^2 + z_miss2 / (s^2 sec2).
DEVICE Floats secondary_term(const RoadFit<Floats>& fit, Floats ndf, const WayToBeam& way, Floats z_miss2,
                             Floats spectrum, Floats max_chi2, const ScoreModel& model) {
  const Floats angle2 = square(way.lever * (way.k - fit.k)) + z_miss2 * square(way.over_path) / way.sec2;
  return origin_term(model.secondary_density(spectrum, angle2, way.sec2), fit.chi2, ndf, max_chi2);
}

// What its frame offers a road as an origin.
struct Origins {
  Floats vertex_z;         // the z of the vertex that is nearest to z0, in cm
  Floats vertex_variance;  // its variance in cm^2, which is negative if the frame has no vertex
  Floats max_chi2;         // the frame's limit of chi2 / (ndf + 2)
  Mask to_beam;            // whether the pass points to the whole beam line in this frame
};

// The largest term of three origins: the nearest vertex, anywhere on the beam line, and a decay. A primary has crossed
// the layers inside its first hit, and pays the chance `holes_inside` for them. A decay product may have been born
// behind them, but only a pass with `slack` looks for one that was. `layers_inside` is the most that there can be.
// `at_vertex` gets the primary from the vertex.
DEVICE Floats best_origin_term(const RoadFit<Floats>& fit, Ints hit_count, const WayToBeam& way, const Origins& near,
                               Floats holes_inside, Ints layers_inside, const Pass& pass, const ScoreModel& model,
                               const Conditions& conditions, Primary& at_vertex) {
  const Beam& beam = conditions.beam;
  const Floats ndf = to_float(2 * hit_count - conditions.parameters());
  const Floats spectrum = conditions.is_straight() ? splat(1.f) : model.prior(fit.k), primary = spectrum * holes_inside;
  const Mask has_vertex = near.vertex_variance >= 0.f;
  at_vertex = primary_from(fit, way, near.vertex_z, abs(near.vertex_variance), primary, conditions);
  Floats best = has_vertex ? origin_term(at_vertex.density, at_vertex.chi2, ndf + 2.f, near.max_chi2) : -FAR;
  if (lanes_set(near.to_beam)) {
    const Floats share = has_vertex ? splat(model.unseeded_share) : 1.f;
    const Primary anywhere = primary_from(fit, way, splat(beam.z), splat(beam.z_variance), share * primary, conditions);
    best = max(near.to_beam ? origin_term(anywhere.density, anywhere.chi2, ndf + 2.f, near.max_chi2) : -FAR, best);
  }
  const Floats z_miss2 = has_vertex ? square(near.vertex_z - way.z0) : beam.z_variance;
  const Floats secondary = secondary_term(fit, ndf, way, z_miss2, spectrum, near.max_chi2, model);
  return max(pass.slack > 0.f ? secondary : layers_inside == 0 ? secondary : -FAR, best);
}

// A road is a candidate if score > min_score. A curvature of 1000 / cm, which no detector shows, marks a failed fit.
DEVICE Mask road_is_candidate(Floats score, Floats k, const Pass& pass) {
  return (score > pass.min_score) & (abs(k) < 1e3f);
}

}  // namespace tracker
