// Without a field, this step comes before the fit. It finds how much each track scatters, by trying the fit's own
// filter with several momenta; see model/straight.h.
#pragma once
#include "model/straight.h"
#include "stages/fit.h"

namespace tracker {

struct WeighMomenta {
  Items items;
  FitTracks fit;  // Only its filter runs, so it needs no items, curvatures or outputs.
  float* curvatures;
  float typical_k;
  static constexpr int grain = 64;
  static constexpr int registers = 192;

  DEVICE void operator()(Range range) const {
    for (int first = range.begin; first < range.end; first += WIDTH) {
      const auto track = [&](int e) LAMBDA { return min(first + e, range.end - 1); };
      const Ints innermost = EACH_INT(fit.first_hit[track(e)]), outermost = EACH_INT(fit.first_hit[track(e) + 1]) - 1;
      ScatteringMean mean = ScatteringMean::none();
      float u = ScatteringMean::FIRST_TRY;
      for (int i = 0; i < ScatteringMean::TRIES; ++i, u *= 2.f) {
        Kalman state;
        Measurement last;
        Floats typical = splat(typical_k / u), log_spread;
        fit.filter(state, last, innermost, outermost, typical, false, splat(0.f), &log_spread);
        mean.add(u, (state.chi2 < 0.f ? FAR : state.chi2) + log_spread);
      }
      const Floats k = mean.k(typical_k);
      for (int e = 0; e < WIDTH; ++e) curvatures[track(e)] = lane(k, e);
    }
  }
};

}  // namespace tracker

#define STRAIGHT_FIT_KERNELS MAP(WeighMomenta)
