// Sorts and searches records by their field z, such as points and vertices on the beam line.
#pragma once
#include "core/team.h"

namespace tracker {

// Orders records by z, and then by the bits of all their fields, so that every way of sorting gives one order. Any
// order of the fields serves for that, but the record must have no unnamed padding.
template <class T>
DEVICE bool comes_before(const T& a, const T& b) {
  if (a.z != b.z) return a.z < b.z;
  static_assert(alignof(T) % 4 == 0);
  struct Words {
    int of[sizeof(T) / 4];
  };
  const Words first = same_bits<Words>(a), second = same_bits<Words>(b);
  UNROLL for (int i = 0; i < (int)sizeof(T) / 4; ++i) if (first.of[i] != second.of[i]) return first.of[i] <
      second.of[i];
  return false;
}

// Sorts on a CPU by counting the lower keys of each, which takes no branch. It returns false, and changes nothing, if
// there are too many values or one is NaN.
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

// All members of a team must call this together. It is Batcher's bitonic network, in the form in which every exchange
// moves the lower value down. Places past the end count as holding the highest value, and so take no part.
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

// Returns the place of the first of the sorted values that is not below z.
template <class T>
DEVICE int first_from(const T* values, int count, float z) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (values[middle].z < z)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

}  // namespace tracker
