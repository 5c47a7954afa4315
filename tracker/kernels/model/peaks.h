// Finds the preliminary vertices as peaks among the points at which triplets of hits meet the beam line.
#pragma once
#include "core/maths.h"
#include "model/z_order.h"

namespace tracker {

// The point at which a triplet meets the beam line.
struct BeamPoint {
  float z;         // in cm
  float variance;  // in cm^2
  int hits[3];     // a pair that stands in for a triplet repeats its second hit
  int padding;
};

// A preliminary vertex, which is a peak among those points.
struct PreliminaryVertex {
  float z;         // in cm
  float variance;  // in cm^2
  float points;    // the number of points within one window of the peak
};

// All members of a team must call its functions together.
struct PeakFinder {
  float window;        // the half width of a peak, in cm
  float significance;  // the least log likelihood ratio of a peak to its background

  // The sidebands end this many windows out, which is far enough to measure the background, and still beside the peak.
  static constexpr float SIDEBAND = 25.f;
  // Empty sidebands prove little in a busy frame, so this share of all the frame's points is added to them.
  static constexpr float BACKGROUND_FLOOR = 0.001f;
  // A point pulls on a peak's centre if dz^2 < CORE_CHI2 variance + (window / 2)^2, and is used up by the peak if
  // dz^2 < TAIL_CHI2 variance + window^2.
  static constexpr float CORE_CHI2 = 6.f, TAIL_CHI2 = 12.f;
  // A vertex's error is cut off at this many windows, or the search for its tracklets would cover its neighbours'.
  static constexpr float WIDEST = 5.f;
  // A large peak's tail falls as 1 / (1 + (distance / TAIL_WINDOWS windows)^2), from this share of its height.
  static constexpr float TAIL_SHARE = 0.1f, TAIL_WINDOWS = 10.f;
  // This limit bounds the time that a frame takes if it is all peaks.
  static constexpr int MAX_ROUNDS = 512;

  // The log likelihood ratio of n points to a Poisson background b is  n ln(n / b) - n + b <= (n - b)^2 / (2 b).
  // `may_exceed` uses the bound to save logarithms. The minimum keeps rounding from breaking it, since the result would
  // otherwise depend on how a team shares out the points.
  DEVICE static float excess_of(float n, float b) { return min(n * log(n / b) - n + b, square(n - b) / (2 * b)); }
  DEVICE static bool may_exceed(float n, float b, float best) { return n > b && square(n - b) > 1.99f * b * best; }

  // Returns the point whose window holds the most significant excess over the sidebands, or -1, and sets `inside` to
  // the number of points in that window. `all` is the number of points that the frame had at first.
  DEVICE int fullest(const BeamPoint* points, int count, int all, float& inside) const {
    // Each member slides the windows over a share of the points.
    const int share = (count + TEAM_SIZE - 1) / TEAM_SIZE, begin = team_rank() * share, end = min(begin + share, count);
    int far_low = 0;
    for (int after = begin < end ? begin : 0; far_low < after;) {
      const int middle = (far_low + after) / 2;
      if (points[middle].z < points[begin].z - SIDEBAND * window)
        far_low = middle + 1;
      else
        after = middle;
    }
    int best = -1, low = far_low, high = far_low, far_high = far_low;
    float best_excess = significance;
    for (int i = begin; i < end; ++i) {
      const float z = points[i].z;
      while (high < count && points[high].z <= z + window) ++high;
      while (far_high < count && points[far_high].z <= z + SIDEBAND * window) ++far_high;
      while (points[low].z < z - window) ++low;
      while (points[far_low].z < z - SIDEBAND * window) ++far_low;
      const int near = high - low;
      const float n = near, background = (far_high - far_low - near + BACKGROUND_FLOOR * all) * (1 / (SIDEBAND - 1));
      if (!may_exceed(n, background, best_excess)) continue;
      const float excess = excess_of(n, background);
      if (excess > best_excess) best_excess = excess, best = i, inside = n;
    }
    const u32 winners = team_vote(best_excess == team_max(best_excess));
    inside = team_read(inside, lowest_bit(winners));
    return team_read(best, lowest_bit(winners));
  }

  // Moves from z to the mean of the points nearby, weighted with 1 / variance, in three steps.
  DEVICE PreliminaryVertex centre(const BeamPoint* points, int count, float z, float inside) const {
    float weight = 0.f;
    for (int iteration = 0; iteration < 3; ++iteration) {
      float shift = 0.f;
      weight = 1e-9f;
      for (int first = 0; first < count; first += TEAM_SIZE) {
        const int i = first + team_rank();
        const BeamPoint& point = points[min(i, count - 1)];
        const u32 near =
            team_vote((i < count) & (square(point.z - z) < CORE_CHI2 * point.variance + square(window / 2)));
        if (!near) continue;
        const float own_weight = 1 / point.variance, own_shift = (point.z - z) / point.variance;
        for_votes(near,
                  [&](int rank) LAMBDA { weight += team_read(own_weight, rank), shift += team_read(own_shift, rank); });
      }
      z += shift / weight;
    }
    PreliminaryVertex peak;
    peak.z = z, peak.variance = min(1 / weight, square(WIDEST * window)), peak.points = inside;
    return peak;
  }

  // A peak is no vertex if it repeats an earlier one, dz^2 < (2 window)^2 + 9 variance, or if it is lower than the
  // tail of an earlier one.
  DEVICE bool is_shadowed(const PreliminaryVertex& peak, const PreliminaryVertex* earlier, int count) const {
    bool is = false;
    for (int i = team_rank(); i < count; i += TEAM_SIZE) {
      const float distance2 = square(earlier[i].z - peak.z);
      is |= (distance2 < square(2 * window) + 9 * peak.variance) |
            (peak.points * (1 + distance2 / square(TAIL_WINDOWS * window)) < TAIL_SHARE * earlier[i].points);
    }
    return team_vote(is);
  }

  // Writes the peaks in order of z and returns their number. It uses the points up. Each round calls
  // `spend(point)` for the points of a peak, and then removes them along with all for which `is_spent(point)` holds.
  template <class Spend, class IsSpent>
  DEVICE int find(BeamPoint* points, int count, PreliminaryVertex* peaks, Spend spend, IsSpent is_spent) const {
    sort_by_z(points, count);
    const int all = count;
    int found = 0;
    for (int round = 0; round < MAX_ROUNDS; ++round) {
      float inside = 0.f;
      const int best = fullest(points, count, all, inside);
      if (best < 0) break;
      const PreliminaryVertex peak = centre(points, count, points[best].z, inside);
      const auto belongs = [&](int i) LAMBDA {
        return i == best || square(points[i].z - peak.z) < TAIL_CHI2 * points[i].variance + square(window);
      };
      for (int i = team_rank(); i < count; i += TEAM_SIZE)
        if (belongs(i)) spend(points[i]);
      team_sync();
      count = team_compact(points, count, [&](int i) LAMBDA { return !belongs(i) && !is_spent(points[i]); });
      if (is_shadowed(peak, peaks, found)) continue;
      if (!team_rank()) peaks[found] = peak;
      ++found;
    }
    sort_by_z(peaks, found);
    return found;
  }
};

}  // namespace tracker
