// The two shapes of a kernel.
//
// A kernel is a struct of arguments, which starts with `Items items`, and a call operator. Python reads the struct
// to get its layout, so each field has a line of its own. A const pointer is read; any other may be written.
//
//   map      void operator()(int item) const                  writes what belongs to its item
//   expand   void operator()(int item, Emitter& emit) const   emits records, which land in item order;
//                                                             its second field is `Output<Record> out`
//
// Either may take a Span of items in place of one, to fill its lanes. A GPU runs an expand twice, to count and
// to fill, so any other write must be guarded by `Emitter::fills`. A kernel whose items are costly declares
// `static constexpr int grain`, the fewest that are worth handing to another CPU thread. An expand whose
// work can explode declares `static constexpr bool may_explode`; a CPU skips it once the batch has overflowed.
#pragma once
#include "platform.h"

struct Span {
  int begin;
  int end;
};

// A position in a table. It lives on the device, so that the host never waits for a count.
struct Mark {
  i64 wanted;  // where it would be in a table without end
  int at;
  int unused;
};

struct Items {
  const Mark* begin;
  const Mark* end;
};

// An expand appends to `rows` at `start`. If its records do not all fit, it appends none, and `end->wanted` tells.
template <class Row>
struct Output {
  typedef Row Record;
  Row* rows;
  int* offsets;  // item i emitted the rows from offsets[i] to offsets[i + 1]
  const Mark* start;
  Mark* end;
  i64* block_totals;  // scratch for the GPU's scan
  int capacity;
};

namespace detail {
template <class Kernel, class... Emitter>
DEVICE auto call(int, const Kernel& kernel, Span items, Emitter&... emit) -> decltype(kernel(items, emit...)) {
  kernel(items, emit...);
}
template <class Kernel, class... Emitter>
DEVICE void call(long, const Kernel& kernel, Span items, Emitter&... emit) {
  for (int item = items.begin; item < items.end; ++item) kernel(item, emit...);
}
}  // namespace detail

template <class Kernel, class... Emitter>
DEVICE void run_items(const Kernel& kernel, Span items, Emitter&... emit) {
  detail::call(0, kernel, items, emit...);
}
