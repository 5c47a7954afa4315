// Finds collisions as peaks among points on the beam line. The points come from hit triplets or from tracks.
#pragma once
#include "maths.h"

struct Point {
  float z;
  float variance;
  int weight;   // how many points it stands for
  int hits[3];  // of a triplet
};

struct Peak {
  float z;
  float variance;
  float points;
};

// A heap sort by z. Equal keys end in an order that depends on the input's order alone.
template <class T>
DEVICE void sort_by_z(T* values, int count) {
  const auto sink = [&](T value, int at, int end) LAMBDA {
    for (int child; (child = 2 * at + 1) < end; at = child) {
      child += child + 1 < end && values[child + 1].z > values[child].z;
      if (!(values[child].z > value.z)) break;
      values[at] = values[child];
    }
    values[at] = value;
  };
  for (int at = count / 2 - 1; at >= 0; --at) sink(values[at], at, count);
  for (int end = count - 1; end > 0; --end) {
    const T last = values[end];
    values[end] = values[0];
    sink(last, 0, end);
  }
}

struct PeakFinder {
  float window;
  float significance;
  int min_points;

  // The point whose window holds the most significant excess over the sidebands, or -1. Empty sidebands prove
  // little in a busy frame, so they get a share of `all` the points that it had.
  DEVICE int fullest(const Point* points, int count, int all, float& inside) const {
    constexpr float sideband = 25.f;
    int best = -1, low = 0, high = 0, far_low = 0, far_high = 0, near = 0, all_near = 0;
    float best_excess = significance;
    for (int i = 0; i < count; ++i) {
      const float z = points[i].z;
      while (high < count && points[high].z <= z + window) near += points[high++].weight;
      while (far_high < count && points[far_high].z <= z + sideband * window) all_near += points[far_high++].weight;
      while (points[low].z < z - window) near -= points[low++].weight;
      while (points[far_low].z < z - sideband * window) all_near -= points[far_low++].weight;
      const float n = near, background = (all_near - near + 0.001f * all) * (1 / (sideband - 1));
      // The square is a bound on the excess, which saves most logarithms.
      if (near < min_points || !(n > background) || !(square(n - background) > 2 * background * best_excess)) continue;
      const float excess = n * logarithm(n / background) - n + background;
      if (excess > best_excess) best_excess = excess, best = i, inside = n;
    }
    return best;
  }

  DEVICE Peak centre(const Point* points, int count, float z, float inside) const {
    float weight = 0.f;
    for (int iteration = 0; iteration < 3; ++iteration) {
      float shift = 0.f;
      weight = 1e-9f;
      for (int i = 0; i < count; ++i)
        if (square(points[i].z - z) < 6 * points[i].variance + square(window / 2)) {
          weight += 1 / points[i].variance;
          shift += (points[i].z - z) / points[i].variance;
        }
      z += shift / weight;
    }
    return {z, least(1 / weight, square(5 * window)), inside};
  }

  // Is it the same as an earlier peak, or only part of a much larger one's tail?
  DEVICE bool is_shadowed(const Peak& peak, const Peak* earlier, int count) const {
    for (int i = 0; i < count; ++i) {
      const float distance2 = square(earlier[i].z - peak.z);
      if (distance2 < square(2 * window) + 9 * peak.variance) return true;
      if (peak.points * (1 + distance2 / square(10 * window)) < 0.1f * earlier[i].points) return true;
    }
    return false;
  }

  // Writes the peaks in order of z and returns their number. The points are used up. `spend(point)` is called for
  // those of a peak, and then any for which `is_spent(point)` goes with them.
  template <class Spend, class IsSpent>
  DEVICE int find(Point* points, int count, Peak* peaks, Spend spend, IsSpent is_spent) const {
    constexpr int max_rounds = 512;
    sort_by_z(points, count);
    int found = 0, all = 0;
    for (int i = 0; i < count; ++i) all += points[i].weight;
    for (int round = 0; round < max_rounds; ++round) {
      float inside = 0.f;
      const int best = fullest(points, count, all, inside);
      if (best < 0) break;
      const Peak peak = centre(points, count, points[best].z, inside);
      const auto belongs = [&](int i) LAMBDA {
        return i == best || square(points[i].z - peak.z) < 12 * points[i].variance + square(window);
      };
      for (int i = 0; i < count; ++i)
        if (belongs(i)) spend(points[i]);
      int kept = 0;
      for (int i = 0; i < count; ++i)
        if (!belongs(i) && !is_spent(points[i])) points[kept++] = points[i];
      count = kept;
      if (!is_shadowed(peak, peaks, found)) peaks[found++] = peak;
    }
    sort_by_z(peaks, found);
    return found;
  }
};
