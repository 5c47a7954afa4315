// The host's part of the stage functions: it sorts and packs the tables that users give, one batch at a time.
// Python has checked every row and key that these loops take.
#pragma once
#include "core/shapes.h"

namespace tracker {

// A stable counting sort. It is run as a single item.
struct GroupByKey {
  const i64* keys;  // They lie in 0 .. limit - 1.
  i64* order;       // This gets the positions of the keys, sorted by key.
  int* starts;      // This gets where each key starts in `order`, and at `limit` the count. It holds limit + 2 zeros.
  int count;
  int limit;

  void operator()(int) const {
    for (int i = 0; i < count; ++i) ++starts[keys[i] + 2];
    for (int key = 0; key < limit; ++key) starts[key + 2] += starts[key + 1];
    // Entry key + 1 now has the key's start. Filling moves it to the key's end, which is the start of the next.
    for (int i = 0; i < count; ++i) order[starts[keys[i] + 1]++] = i;
  }
};

// Keeps the first mention of each pair of hits, once GroupByKey has sorted the mentions by their outer hit. It is run
// as a single item.
struct MergePairs {
  const i64* pairs;  // Each mention has the row of its inner hit, then that of its outer hit.
  i64* order;        // Only the first mentions stay in it, and `starts` follows.
  int* starts;
  i64* places;  // This gets the place in `order` of each mention's pair.
  int* latest;  // This has the place of the latest pair with each inner hit. It starts with -1.
  int hits;

  void operator()(int) const {
    int kept = 0;
    for (int outer = 0; outer < hits; ++outer) {
      const int begin = starts[outer], end = starts[outer + 1], first_kept = starts[outer] = kept;
      for (int i = begin; i < end; ++i) {
        const i64 mention = order[i];
        int& place = latest[pairs[2 * mention]];
        if (place < first_kept) order[place = kept++] = mention;
        places[mention] = place;
      }
    }
    starts[hits] = kept;
  }
};

struct FieldSource {
  const u8* column;
  int offset;  // The field starts at this byte of the record.
  int bytes;   // A field has 2 or 4.
};

// Makes a record from each of the chosen rows of some columns. Bytes that no column fills are 0.
struct ColumnsToRecords {
  const FieldSource* sources;
  const i64* rows;
  u8* records;
  int columns;
  int record_bytes;
  int count;
  int block;  // An item is so many records, which stay in the cache while one field after another is written.
  static constexpr int grain = 16;

  template <int bytes>
  void fill(const FieldSource from, int first, int end) const {
    for (i64 i = first; i < end; ++i)
      __builtin_memcpy(records + i * record_bytes + from.offset, from.column + rows[i] * bytes, bytes);
  }

  void operator()(int item) const {
    const int first = item * block, end = min(first + block, count);
    __builtin_memset(records + (i64)first * record_bytes, 0, (i64)(end - first) * record_bytes);
    for (const FieldSource* source = sources; source < sources + columns; ++source)
      source->bytes == 4 ? fill<4>(*source, first, end) : fill<2>(*source, first, end);
  }
};

}  // namespace tracker
