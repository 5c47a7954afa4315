// How the CPU executor sees a kernel: a function over a range of items, and a place for what it emits.
#pragma once
#include <cstddef>

#include "core/shapes.h"

using namespace tracker;

// Thrown to end a step whose output is past all limits.
struct TooManyRows {};

// Room for emitted rows, from `next` to `limit`.
struct Sink {
  char* next = nullptr;
  char* limit = nullptr;
  int* counts = nullptr;  // for each item
  i64 reserved = 0;       // rows that were counted but not written

  // Makes room for at least one more row.
  virtual void make_room() = 0;
  virtual ~Sink() = default;
};

struct KernelInfo {
  const char* name;
  int argument_bytes;
  int row_bytes;  // 0 for a map
  int grain;
  bool may_explode;
  bool has_offsets;
  int* shared_steps;  // of its library; see core/platform.h
  void (*run)(const void* arguments, Range items, Sink* sink);
};

// The fields with which the arguments of every kernel start; a map has only the first, and a host loop neither.
struct Preamble {
  Items items;
  Output<char> out;
};
