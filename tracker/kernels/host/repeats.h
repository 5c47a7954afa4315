// The host's search, in a continuous readout, for hits that are only a hit of the frame before, seen again.
#pragma once
#include "core/maths.h"
#include "core/shapes.h"

namespace tracker {

// A hit may repeat those of its layer that lie within an ellipsoid around it.
struct RepeatWindow {
  float along;   // This half axis, in cm, lies along z on a cylinder and along r on a disc.
  float across;  // The other two half axes are so many cm long.
  float angle;   // The azimuths of two hits in one window differ by less than this, in rad.
  float chance;  // Hits that are near but not equal count if there are more than this for each pair of hits.
  int is_disc;
};

// A hash table of the rows `first` to `first + count - 1`. It lives in the four ints of `room` that each row has.
class RowTable {
 public:
  RowTable(int* room, i64 first, int count)
      : heads_(room + 4 * first), next_(heads_ + 3 * count), first_(first), buckets_(3 * count) {}

  void clear() const { __builtin_memset(heads_, -1, sizeof(int) * buckets_); }
  void add(u64 key, i64 row) const { next_[row - first_] = head(key), head(key) = (int)(row - first_); }

  // Visits the rows with this key, and some others, until `visit` returns true. Returns whether it did.
  template <class Visit>
  bool any_of(u64 key, Visit visit) const {
    for (int i = head(key); i >= 0; i = next_[i])
      if (visit(first_ + i)) return true;
    return false;
  }

  static u64 key_of(u32 a, u32 b, u32 c) { return mixed(mixed((u64)a << 32 | b) ^ c); }

 private:
  // The factor is 2^64 over the golden ratio, which spreads neighbouring keys evenly.
  static u64 mixed(u64 key) { return (key ^ key >> 32) * 0x9e3779b97f4a7c15; }
  int& head(u64 key) const { return heads_[(key >> 32) * buckets_ >> 32]; }

  int *heads_, *next_;
  i64 first_;
  u32 buckets_;
};

// Marks the hits of each frame that repeat one of the frame before.
struct MarkRepeats {
  const float* x;
  const float* y;
  const float* z;
  const short* layer;
  const i64* offsets;
  const u8* has_neighbour;  // It is set for the frames that are to be compared with the one before.
  const RepeatWindow* windows;
  int* room;      // It has four ints for each row. A frame uses those of the rows of the frame before.
  u8* is_repeat;  // It starts as zeros.
  static constexpr int grain = 1;

  static constexpr int MOST_LAYERS = 256;
  // A cell is so many half axes wide, so that most windows lie in one or two cells.
  static constexpr float CELL = 16.f;
  // After so many comparisons a hit is only looked up by its exact position, which bounds the work.
  static constexpr int MOST_COMPARISONS = 256;
  enum Match : u8 { NONE, EQUAL, NEAR, CROWDED };

  float along(i64 row) const { return windows[layer[row]].is_disc ? sqrt(square(x[row]) + square(y[row])) : z[row]; }
  // This stands in for |phi|. It changes by at most 1 in a rad, and has no jump at phi = pi.
  float azimuth(i64 row) const { return x[row] / max(abs(x[row]) + abs(y[row]), 1e-30f); }
  // Returns the cell of a coordinate that is given in half axes. The offset keeps the conversion from rounding up.
  static u32 cell(float at) { return (u32)(clamp(at * (1 / CELL), -1e9f, 1e9f) + 1e9); }
  // Adding 0 turns -0 into 0.
  u64 exact_key(i64 row) const {
    return RowTable::key_of(bits_of(x[row] + 0.f), bits_of(y[row] + 0.f), bits_of(z[row] + 0.f));
  }

  Match compare(i64 row, i64 earlier) const {
    if (layer[row] != layer[earlier]) return NONE;
    if (x[row] == x[earlier] && y[row] == y[earlier] && z[row] == z[earlier]) return EQUAL;
    const RepeatWindow& window = windows[layer[row]];
    const float all2 = square(x[row] - x[earlier]) + square(y[row] - y[earlier]) + square(z[row] - z[earlier]);
    const float along2 = square(along(row) - along(earlier));
    return along2 / square(window.along) + (all2 - along2) / square(window.across) <= 1 ? NEAR : NONE;
  }

  Match search(const RowTable& cells, i64 row) const {
    const RepeatWindow& window = windows[layer[row]];
    const float u = azimuth(row) / window.angle, v = along(row) / window.along;
    Match best = NONE;
    int comparisons = 0;
    const auto is_decided = [&](i64 earlier) {
      const Match match = ++comparisons > MOST_COMPARISONS ? CROWDED : compare(row, earlier);
      if (match) best = match;
      return match == EQUAL || match == CROWDED;
    };
    for (u32 i = cell(u - 1); i <= cell(u + 1); ++i)
      for (u32 j = cell(v - 1); j <= cell(v + 1); ++j)
        if (cells.any_of(RowTable::key_of(i, j, layer[row]), is_decided)) return best;
    return best;
  }

  // Decides on the crowded hits of the rows `first` to `end - 1`. Those of the frame before start at `before`.
  void search_exactly(const RowTable& table, i64 before, i64 first, i64 end) const {
    table.clear();
    for (i64 row = before; row < first; ++row) table.add(exact_key(row), row);
    for (i64 row = first; row < end; ++row)
      if (is_repeat[row] == CROWDED)
        is_repeat[row] = table.any_of(exact_key(row), [&](i64 earlier) { return compare(row, earlier) == EQUAL; });
  }

  void operator()(int frame) const {
    if (!has_neighbour[frame] || offsets[frame - 1] == offsets[frame]) return;
    const i64 before = offsets[frame - 1], first = offsets[frame], end = offsets[frame + 1];
    const RowTable table(room, before, (int)(first - before));
    int earlier_hits[MOST_LAYERS] = {}, hits[MOST_LAYERS] = {}, matches[MOST_LAYERS] = {};
    table.clear();
    for (i64 row = before; row < first; ++row) {
      if (layer[row] < 0) continue;
      const RepeatWindow& window = windows[layer[row]];
      table.add(RowTable::key_of(cell(azimuth(row) / window.angle), cell(along(row) / window.along), layer[row]), row);
      ++earlier_hits[layer[row]];
    }
    bool is_crowded = false;
    for (i64 row = first; row < end; ++row) {
      if (layer[row] < 0) continue;
      const Match match = search(table, row);
      is_repeat[row] = match, is_crowded |= match == CROWDED;
      ++hits[layer[row]], matches[layer[row]] += match == EQUAL || match == NEAR;
    }
    if (is_crowded) search_exactly(table, before, first, end);
    for (i64 row = first; row < end; ++row)
      if (const int l = layer[row]; is_repeat[row] == NEAR)
        is_repeat[row] = matches[l] > windows[l].chance * hits[l] * earlier_hits[l];
  }
};

}  // namespace tracker
