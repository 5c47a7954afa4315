// The host's part of the output: it turns the kernels' records into the columns of a file.
#pragma once
#include "core/shapes.h"

namespace tracker {

// Consecutive records of one batch, few enough to stay in the cache while each column is taken from them.
struct RecordBlock {
  const u8* records;
  i64 first_row;  // The first record goes to this row of the columns.
  i64 bases[8];   // The batch's numbers of frames, of hits and of each table's entries count from these.
  int count;
};

struct ColumnSource {
  u8* column;
  const i64* labels;  // A number n stands for labels[n], or for first_label + n if this is null.
  i64 first_label;
  int offset;  // The field starts so many bytes into the record.
  int bytes;
  int base;  // This picks one of the bases, if the field is a number that a 64-bit label replaces. Else it is -1.
};

// A negative number stands for none, and stays.
struct RecordsToColumns {
  const RecordBlock* blocks;
  const ColumnSource* sources;
  int columns;
  int record_bytes;
  static constexpr int grain = 1;

  void operator()(int item) const {
    const RecordBlock block = blocks[item];
    for (const ColumnSource* source = sources; source < sources + columns; ++source) {
      const ColumnSource from = *source;
      const auto field = [&](int i) { return block.records + (i64)i * record_bytes + from.offset; };
      if (from.base >= 0) {
        i64* to = (i64*)from.column + block.first_row;
        const i64 base = block.bases[from.base];
        for (int i = 0; i < block.count; ++i) {
          const int number = *(const int*)field(i);
          to[i] = number < 0 ? number : from.labels ? from.labels[base + number] : from.first_label + base + number;
        }
      } else if (from.bytes == 4) {
        int* to = (int*)from.column + block.first_row;
        for (int i = 0; i < block.count; ++i) __builtin_memcpy(to + i, field(i), 4);
      } else {
        u8* to = from.column + block.first_row * from.bytes;
        for (int i = 0; i < block.count; ++i) __builtin_memcpy(to + (i64)i * from.bytes, field(i), from.bytes);
      }
    }
  }
};

}  // namespace tracker
