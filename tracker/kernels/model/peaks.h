// Finds collisions as peaks among the points at which hit triplets meet the beam line.
#pragma once
#include "core/maths.h"
#include "core/team.h"

namespace tracker {

struct BeamPoint {
  float z;
  float variance;
  int hits[3];  // of a triplet
  int padding;
};

// A peak.
struct SeedVertex {
  float z;
  float variance;
  float points;
};

// By z, and then by the bits of the other fields, so that every way of sorting gives one order.
template <class T>
DEVICE bool comes_before(const T& a, const T& b) {
  if (a.z != b.z) return a.z < b.z;
  struct Words {
    int of[sizeof(T) / 4];
  };
  const Words first = same_bits<Words>(a), second = same_bits<Words>(b);
  UNROLL for (int i = 0; i < (int)sizeof(T) / 4; ++i) if (first.of[i] != second.of[i]) return first.of[i] <
      second.of[i];
  return false;
}

// Sorts by counting the lower keys, which takes no branch. False, with nothing done, for many values or a NaN.
template <class T>
PHASE bool sort_by_counting(T* values, int count) {
  constexpr int most = 1024;
  if (count > most) return false;
  float z[most];
  int rank[most], equal[most];
  for (int i = 0; i < count; ++i) {
    z[i] = values[i].z, equal[i] = 0;
    if (z[i] != z[i]) return false;
  }
  for (int first = 0; first < count; first += WIDTH) {
    const Floats own = load(z + first);
    Ints lower = {};
    for (int i = 0; i < count; ++i) lower = z[i] < own ? lower + 1 : lower;
    store(rank + first, lower);
  }
  T sorted[most];
  for (int i = 0; i < count; ++i) {
    int place = rank[i] + equal[rank[i]]++;
    for (; place > rank[i] && comes_before(values[i], sorted[place - 1]); --place) sorted[place] = sorted[place - 1];
    sorted[place] = values[i];
  }
  for (int i = 0; i < count; ++i) values[i] = sorted[i];
  return true;
}

// A team's work: Batcher's bitonic network, in the form in which every exchange moves the lower value down. Places
// past the end count as holding the highest, and so take no part.
template <class T>
DEVICE void sort_by_z(T* values, int count) {
  if constexpr (HAS_QUEUES)
    if (sort_by_counting(values, count)) return;
  team_sync();
  for (int sorted = 1; sorted < count; sorted *= 2)
    for (int half = sorted; half; half /= 2) {
      for (int pair = team_rank();; pair += TEAM_SIZE) {
        const int low = pair + (pair & -half), high = low ^ (half == sorted ? 2 * half - 1 : half);
        if (low >= count) break;
        if (high >= count || !comes_before(values[high], values[low])) continue;
        const T lower = values[high];
        values[high] = values[low], values[low] = lower;
      }
      team_sync();
    }
}

// Its functions are a team's work.
struct PeakFinder {
  float window;
  float significance;

  // The sidebands reach this many windows out: far enough to measure the background, and still beside the peak.
  static constexpr float SIDEBAND = 25.f;
  // Empty sidebands prove little in a busy frame, so they get this share of all the points that it had.
  static constexpr float BACKGROUND_FLOOR = 0.001f;
  // Squared distances from a peak, in a point's own variance: to pull on its centre, and to be used up by it.
  static constexpr float CORE_CHI2 = 6.f, TAIL_CHI2 = 12.f;
  // No seed is less certain than so many windows, or its search would cover its neighbours'.
  static constexpr float WIDEST = 5.f;
  // A large peak's tail falls as 1 / (1 + (distance / TAIL_WINDOWS windows)^2), from this share of its height.
  static constexpr float TAIL_SHARE = 0.1f, TAIL_WINDOWS = 10.f;
  static constexpr int MAX_ROUNDS = 512;  // bounds the time of a frame that is all peaks

  // The log likelihood ratio of n points to a Poisson background b: n ln(n / b) - n + b <= (n - b)^2 / 2b.
  // Rounding must not break the bound, or the result would depend on which points it saves the logarithm for.
  DEVICE static float excess_of(float n, float b) { return min(n * log(n / b) - n + b, square(n - b) / (2 * b)); }
  DEVICE static bool may_exceed(float n, float b, float best) { return n > b && square(n - b) > 1.99f * b * best; }

  // The point whose window holds the most significant excess over the sidebands, or -1.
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

  DEVICE SeedVertex centre(const BeamPoint* points, int count, float z, float inside) const {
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
    return {z, min(1 / weight, square(WIDEST * window)), inside};
  }

  // Is it an earlier peak again, within two windows and three sigma, or only part of a much larger one's tail?
  DEVICE bool is_shadowed(const SeedVertex& peak, const SeedVertex* earlier, int count) const {
    bool is = false;
    for (int i = team_rank(); i < count; i += TEAM_SIZE) {
      const float distance2 = square(earlier[i].z - peak.z);
      is |= (distance2 < square(2 * window) + 9 * peak.variance) |
            (peak.points * (1 + distance2 / square(TAIL_WINDOWS * window)) < TAIL_SHARE * earlier[i].points);
    }
    return team_vote(is);
  }

  // Writes the peaks in order of z and returns their number. The points are used up. `spend(point)` is called for
  // those of a peak, and then any for which `is_spent(point)` goes with them.
  template <class Spend, class IsSpent>
  DEVICE int find(BeamPoint* points, int count, SeedVertex* peaks, Spend spend, IsSpent is_spent) const {
    sort_by_z(points, count);
    const int all = count;
    int found = 0;
    for (int round = 0; round < MAX_ROUNDS; ++round) {
      float inside = 0.f;
      const int best = fullest(points, count, all, inside);
      if (best < 0) break;
      const SeedVertex peak = centre(points, count, points[best].z, inside);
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
