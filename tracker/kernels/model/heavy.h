// The score of a road as a slow, heavy particle from its vertex. "The score" in docs/algorithm.md has the equations.
//
// The road fit is a pion's. A proton of 0.3 GeV has a chi2 that is nine times as large, and so would pass the cut on
// chi2 only if its curvature came out too high, which makes a pion scatter more. That choice would bias its momentum.
#pragma once
#include "model/score.h"

namespace tracker {

// Only a road of so many hits has enough kinks to tell that.
constexpr int FEWEST_HEAVY_HITS = 5;
// A proton with (mass / p)^2 above this stops within about 1 g/cm^2, and so leaves no such road.
constexpr float MOST_SLOWNESS = 16.f;
// Below this scale, the pion's Student tails hold the heavy particle too.
constexpr float LEAST_HEAVY_SCALE = 2.f;

// The variance of the kinks of the pass's heaviest particle is this many times a pion's:  beta^2(pion) / beta^2(heavy).
// The function returns 1 for a road that is too slow for that particle.
DEVICE Floats heavy_scale(Floats k, Floats sec2, const Pass& pass, const Conditions& conditions) {
  const Floats k2_in_space = square(k) / sec2, slowness = pass.mass2 * k2_in_space;
  return slowness < MOST_SLOWNESS ? (1.f + slowness) / (1.f + conditions.pion_mass2 * k2_in_space) : 1.f;
}

// A pion that decays in flight has a large chi2 too, but most of it comes from one place, which adds to the kinks at
// the two hits around it. `worst` is the most that two neighbouring kinks add, with four degrees of freedom, and `rest`
// is what the others add. A road counts as heavy only if the rest is likelier for a heavy particle than for a pion,
//   rest / (ndf - 4) > ln(scale) scale / (scale - 1),
// and if the worst place does not stand out from it:  worst / 4 < 5 rest / (ndf - 4).  That second test knows no
// momentum, and so biases none.
DEVICE Mask scatters_throughout(Floats chi2, Floats worst, Floats ndf, Floats scale) {
  const Floats mean_of_rest = (chi2 - worst) / (ndf - 4.f);
  return (mean_of_rest * (scale - 1.f) > log(scale) * scale) & (worst < 20.f * mean_of_rest);
}

// A straight road finds its own scattering, and so needs no second particle.
DEVICE bool has_heavy_particle(const Pass& pass, const Conditions& conditions) {
  return !conditions.is_straight() && pass.mass2 > LEAST_HEAVY_SCALE * conditions.pion_mass2;
}

// Returns the term of the vertex for the heavy particle. `own` has the pion's density and chi2, with the vertex as one
// more hit. Scattering outweighs the hits' errors at such a momentum, so each degree of freedom is sqrt(scale) times as
// wide. Heavy particles are about a tenth of the fast ones, and their share falls with their speed, as 1 / scale:
//   term = ln(0.1 density) - (ndf / 2 + 1) ln(scale) + shape(chi2 / scale).
DEVICE Floats heavy_term(const Primary& own, Floats ndf, Floats scale, Floats max_chi2) {
  constexpr float share = 0.1f;
  return origin_term(share * own.density, own.chi2 / scale, ndf, max_chi2) - (0.5f * ndf + 1.f) * log(scale);
}

}  // namespace tracker
