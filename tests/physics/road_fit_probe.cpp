// Runs the RoadFit of kernels/model/road_fit.h over arrays of roads, whose number is a multiple of WIDTH.
#include "model/road_fit.h"

using namespace tracker;

// Each array has a row for each hit, and in it a value for each road. The rows of kinks are those of the hits that
// complete them, and so is the row of a path. `out` gets four rows: k, var(k), chi2 and ln(peak density).
extern "C" void probe_road_fit(int roads, int hits, const float* across, const float* along, const float* path,
                               const float* k, const float* lever, const float* t_kink, const float* scattering,
                               const float* sec2, const float* k_variance, float* out) {
  for (int first = 0; first < roads; first += WIDTH) {
    const auto at = [&](const float* values, int hit) { return load(values + hit * roads + first); };
    const auto errors = [&](int hit) {
      HitErrors own;
      own.across = at(across, hit), own.along = at(along, hit);
      return own;
    };
    auto fit = RoadFit<Floats>::of_two_hits(errors(0), errors(1), 1.f / at(path, 1), at(k, 2), at(k_variance, 0));
    for (int hit = 2; hit < hits; ++hit) {
      CellShape<Floats> cell = {};
      cell.k = at(k, hit), cell.lever = at(lever, hit), cell.t_kink = at(t_kink, hit);
      const Kinks kinks = Kinks::of(cell, at(scattering, hit), at(sec2, hit), 1.f / at(path, hit), errors(hit));
      fit.log_weight += tracker::log(fit.add(kinks));
    }
    const Floats results[] = {fit.k, fit.kk, fit.chi2, fit.log_weight};
    for (int row = 0; row < 4; ++row) store(out + row * roads + first, results[row]);
  }
}
