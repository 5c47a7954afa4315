// How the limits of a pass follow the occupancy of a frame, and how the frame's vertices are grouped into z regions.
//
// A "density" is the number of unused hits per rad^2, which is per unit of phi and eta, on the busiest layer.
#pragma once
#include "model/detector.h"
#include "model/records.h"

namespace tracker {

// From this density on, the hits that a pass leaves make chance tracks in the next one.
constexpr float BUSY_DENSITY = 100.f;
// Above this density the slack shrinks.
constexpr float FULL_SLACK_DENSITY = 160.f;
// A link that jumps a layer has a window about this much larger.
constexpr float COST_OF_SKIP = 3.f;
// Each vertex brings its own windows, though they overlap more and more. So many vertices cost no more than one, and
// no number of them costs more than so many windows.
constexpr float FREE_VERTICES = 2.f, MOST_WINDOWS = 3.f;

// Returns the number of windows that a hit is searched with:  sqrt(vertices / FREE_VERTICES), from 1 to MOST_WINDOWS.
DEVICE float windows_for(int vertices) {
  return sqrt(clamp((1 / FREE_VERTICES) * vertices, 1.f, square(MOST_WINDOWS)));
}

// Returns the largest |k|, in 1/cm, at which windows hold a bounded number of chance hits. It solves
//   density material highland k^2 (1 + pion_mass2 k^2) = occupancy,
// which is a quadratic in k^2, and does not go beyond the pass's own limit.
DEVICE float k_limit_at(float density, const Pass& pass, const Conditions& conditions) {
  const float room = pass.occupancy / (density * conditions.highland * pass.occupancy_material);
  return min(sqrt(2 * room / (1 + sqrt(1 + 4 * conditions.pion_mass2 * room))), pass.k_limit);
}

// Returns the slack, in rad. It shrinks so that density slack^2, which counts the chance hits in it, grows no further:
//   slack min(sqrt(FULL_SLACK_DENSITY / density), 1).
DEVICE float slack_at(float density, const Pass& pass) {
  return pass.slack * min(sqrt(FULL_SLACK_DENSITY / density), 1.f);
}

// In a busy frame the hits of a rejected road would only feed chance tracks, so up to twice the chi2 passes:
//   max_chi2 (1 + min(density / BUSY_DENSITY, 1)).
DEVICE float max_chi2_at(float density, const Pass& pass) {
  return pass.max_chi2 * (1 + min(density / BUSY_DENSITY, 1.f));
}

// Returns the cuts of a frame with this density, so many preliminary vertices, and so many hits on its fullest layer.
DEVICE FrameCuts cuts_of_frame(float density, int vertices, int fullest, const Pass& pass,
                               const Conditions& conditions) {
  const float searched = density * windows_for(vertices);
  FrameCuts cuts = {};
  cuts.limits.k_limit = k_limit_at(searched, pass, conditions);
  cuts.limits.k_limit_one_skip = k_limit_at(searched * COST_OF_SKIP, pass, conditions);
  cuts.limits.k_limit_two_skips = k_limit_at(searched * COST_OF_SKIP * COST_OF_SKIP, pass, conditions);
  cuts.limits.slack = slack_at(searched, pass);
  cuts.max_chi2 = max_chi2_at(density, pass);
  cuts.to_beam = density < pass.beam_below || !vertices;
  cuts.fullest = fullest;
  cuts.targets = cuts.to_beam ? FAR : to_float(vertices);
  return cuts;
}

// Returns the lowest pT, in GeV, that a pass searches for with these cuts:  k_per_gev / k_limit.
// Where the occupancy has not lowered k_limit it is the pass's own `pt_min`, which the division might round.
DEVICE float searched_pt_min(const FrameCuts& cuts, const Pass& pass, float pt_min, const Conditions& conditions) {
  return cuts.limits.k_limit < pass.k_limit ? max(conditions.k_per_gev / cuts.limits.k_limit, pt_min) : pt_min;
}

// A stretch of the beam line, in cm.
template <class T>
struct QUADS ZRange {
  T low;
  T high;
  T variance;  // This is the variance in z of the region's least certain vertex, in cm^2.
  // It holds the bits of an int, with a bit for each region to which the other tracklets of a track may point.
  T neighbours;
};

// The stretch of the beam line that one search covers: a run of neighbouring vertices, or with none the whole beam
// spot.
struct ZRegion {
  ZRange<float> covered;  // This runs from the first vertex to the last.
  ZRange<float> owned;    // This ends half way to the next regions. A tracklet belongs to the region that owns its z0.
  SearchLimits<float> limits;  // These are its frame's.
  Range vertices;
};

// Two vertices share a region if they are closer than about one row of bins, because a second search would cost more
// than the few hits between them. That distance, in cm, is  JOINING_LENGTH / sqrt(hits on the fullest layer + 1).
constexpr float JOINING_LENGTH = 100.f;
DEVICE float joining_distance(const FrameCuts& cuts) { return JOINING_LENGTH / sqrt(cuts.fullest + 1.f); }

// Returns how far apart the z0 of two tracklets of one track can be, in cm. Each may miss its vertex by
//   Z0_HIT_ERROR + Z0_SLACK_LEVER slack + Z0_SCATTERING / pT^2,
// at the lowest pT of the frame. The first two constants are in cm, and the last is in cm GeV^2.
constexpr float Z0_HIT_ERROR = 0.1f, Z0_SLACK_LEVER = 20.f, Z0_SCATTERING = 0.003f;
DEVICE float z0_spread(const FrameCuts& cuts, const Conditions& conditions) {
  return 2 * (Z0_HIT_ERROR + Z0_SLACK_LEVER * cuts.limits.slack +
              Z0_SCATTERING * square(cuts.limits.k_limit / conditions.k_per_gev));
}

}  // namespace tracker
