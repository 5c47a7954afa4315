// The host's part of the output: it turns the kernels' records into the columns of a file.
#pragma once
#include "core/maths.h"

namespace tracker {

// So many of a batch's buffers are results. tracker/algorithm/_fit.py lists them.
constexpr int RESULTS = 4;

// One column of the output, and the field of a record that fills it.
struct ColumnSource {
  u8* column;
  // If this is set, the field is a number that counts from *base, and a 64-bit label replaces it. A negative number
  // stands for none, and stays.
  const i64* base;
  const i64* labels;  // A number n has the label labels[n], or first_label + n if this is null.
  i64 first_label;
  int offset;  // The field starts so many bytes into the record.
  int bytes;
};

// The columns that the records of one buffer fill.
struct ColumnGroup {
  const ColumnSource* sources;
  i64 room;  // The columns have room for so many rows.
  int columns;
  int record_bytes;
};

// How much of an output the batches so far have made.
struct Filled {
  i64 rows[4];  // So many rows of each group are filled.
  i64 hits;     // This counts the rows of the input.
};

// The results of one batch.
struct BatchRecords {
  const u8* records;
  int count;
};

// Appends the records of a batch to the columns, but leaves it to the caller to count them in. Each item takes one part
// of each buffer.
struct RecordsToColumns {
  const ColumnGroup* groups;
  const Filled* filled;
  const BatchRecords* batch;
  int parts;
  static constexpr int grain = 1;

  // So many records stay in the cache while one column after another is taken from them.
  static constexpr int BLOCK = 192;

  static void fill(const ColumnSource from, i64 first_row, const u8* records, int count, i64 stride) {
    const u8* const fields = records + from.offset;
    u8* const to = from.column + first_row * from.bytes;
    if (from.base) {
      const i64 base = *from.base;
      for (int i = 0; i < count; ++i) {
        const int n = *(const int*)(fields + i * stride);
        ((i64*)to)[i] = n < 0 ? n : from.labels ? from.labels[base + n] : from.first_label + base + n;
      }
    } else if (from.bytes == 4) {
      for (int i = 0; i < count; ++i) __builtin_memcpy(to + 4 * i, fields + i * stride, 4);
    } else {
      for (int i = 0; i < count; ++i) __builtin_memcpy(to + i * from.bytes, fields + i * stride, from.bytes);
    }
  }

  void operator()(int part) const {
    static_assert(sizeof filled->rows == RESULTS * sizeof(i64));
    for (int result = 0; result < RESULTS; ++result) {
      const ColumnGroup& group = groups[result];
      const i64 count = batch[result].count, end = count * (part + 1) / parts;
      for (i64 first = count * part / parts; first < end; first += BLOCK)
        for (int column = 0; column < group.columns; ++column)
          fill(group.sources[column], filled->rows[result] + first, batch[result].records + first * group.record_bytes,
               min(end - first, BLOCK), group.record_bytes);
    }
  }
};

// Where a workspace has the records of one result.
struct ResultPlace {
  const u8* records;
  const Counter* count;  // It is null if there is a record for each frame.
};

// Does for a batch of a convoy what Python does for any other: it checks the counters, and appends the records. If a
// table has overflowed or the columns lack room, it halts the convoy and leaves the batch to Python. It has one item.
struct DeliverBatch {
  const ColumnGroup* groups;
  Filled* filled;
  const ResultPlace* places;
  const Counter* counters;
  i64* counter_sums;
  i64* delivered;  // It counts the convoy's batches that are done.
  int* is_halted;
  int counter_count;
  int frames;
  int hits;

  void operator()(int) const {
    if (atomic_load(is_halted)) return;
    BatchRecords batch[RESULTS];
    bool fits = true;
    for (int result = 0; result < RESULTS; ++result) {
      batch[result].records = places[result].records;
      batch[result].count = places[result].count ? places[result].count->at : frames;
      fits &= filled->rows[result] + batch[result].count <= groups[result].room;
    }
    for (int i = 0; i < counter_count; ++i) fits &= counters[i].wanted == counters[i].at;
    if (!fits) return atomic_store(is_halted, 1);

    RecordsToColumns append;
    append.groups = groups, append.filled = filled, append.batch = batch, append.parts = 1;
    append(0);
    for (int result = 0; result < RESULTS; ++result) filled->rows[result] += batch[result].count;
    for (int i = 0; i < counter_count; ++i) counter_sums[i] += counters[i].wanted;
    filled->hits += hits, ++*delivered;
  }
};

}  // namespace tracker
