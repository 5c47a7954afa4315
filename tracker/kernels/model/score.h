// What the score of a candidate assumes of the particles.
#pragma once
#include "core/maths.h"

namespace tracker {

// The table [score] of docs/configuration.md.
struct ScoreModel {
  float typical_k;  // at pt_scale
  float unseeded_share;
  float secondary_share;
  float secondary_angle;
  float stop_chance;
  float clustering;
  float edge;

  // A spectrum u / (1 + u)^6 in u = pT / pt_scale, as a density in k of either sign. Above u = 20 it is taken as flat
  // in k, so that no stiff track is ruled out; 9.5 is a little under the 10 that would leave that tail no share.
  DEVICE Floats prior(Floats k) const {
    const Floats u = typical_k / max(abs(k), 0.05f * typical_k);
    return 9.5f * u * u * u / (typical_k * square(square(1.f + u) * (1.f + u)));
  }
  // A track may end early because it decays or interacts, and a slow one because it ranges out: the chance grows by
  // (0.15 GeV / p)^4.
  DEVICE Floats chance_to_stop(Floats k, Floats sec2, float k_per_gev) const {
    return min(stop_chance * (1.f + 5e-4f * square(square(k / k_per_gev) / sec2)), 1.f);
  }
  // ln of the ratio of a Student distribution in ndf dimensions to the peak of the Gaussian, with the ratio of gamma
  // functions expanded. Its tails hold heavy particles and hard scatters.
  DEVICE static Floats log_shape(Floats chi2, Floats ndf) {
    constexpr float nu = 30.f;
    return 0.25f * ndf * (ndf - 2.f) / (nu + ndf * (1 / 3.f)) - 0.5f * (ndf + nu) * log(1.f + chi2 * (1 / nu));
  }
  // The angle by which a secondary misses the vertex has a Cauchy density in two dimensions.
  DEVICE Floats secondary_density(Floats spectrum, Floats angle2, Floats sec2) const {
    const Floats miss = 1.f + angle2 * (1 / square(secondary_angle));
    return secondary_share * spectrum / (2 * PI * square(secondary_angle) * miss * sqrt(sec2 * miss));
  }
};

}  // namespace tracker
