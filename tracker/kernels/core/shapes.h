// A kernel has one of two shapes: it is a map or an expand.
//
// A kernel is a struct of arguments, which starts with `Items items`, and a call operator. Python reads the struct
// to get its layout, so each field has a line of its own. A const pointer is read; any other may be written.
//
//   map      void operator()(int item) const                  writes what belongs to its item
//   expand   void operator()(int item, Emitter& emit) const   emits records, which land in item order;
//                                                             its second field is `Output<Record> out`
//
// Either may take a Range of items in place of one, to fill its lanes. With one lane, as on a GPU, that holds one item.
// A kernel may declare, as `static constexpr`:
//
//   int grain          the fewest items that are worth handing to another CPU thread
//   int registers      the most that a GPU thread needs without spilling, if that is below 128
//   bool is_teamwork   each item gets a team; see team.h. All its members call `emit.push_if` together
//   bool is_costly     a GPU runs this expand once, as cuda/searches.h says, and stashes the records until their
//                      places are known. It runs any other twice, so that one must do the same both times
//   bool may_explode   the expand is skipped once an earlier step of its batch has overflowed
//   bool has_offsets   false if no step reads `out.offsets`, which may then hold anything
#pragma once
#include "core/layout.h"

namespace tracker {

struct Range {
  int begin;
  int end;
};
KEEP_ORDER(Range, MEMBER(begin), MEMBER(end));

// Merged marks a pointer through which steps that run side by side change the same rows. They must do so with atomics
// whose order cannot show, and read nothing else that any of them changes.
template <class T>
using Merged = T;

// A Counter is a count of rows, or a position in a table. It lives on the device, so that the host never waits for a
// count. It is zero at first.
struct Counter {
  i64 wanted;  // This is what `at` would be if the table had no end.
  int at;
  int turn;  // The back end's threads use this to take turns at the counter.
};
KEEP_ORDER(Counter, MEMBER(wanted), MEMBER(at), MEMBER(turn));

// A step's items run from begin->at to end->at.
struct Items {
  const Counter* begin;
  const Counter* end;
};

// An expand appends its records to a table in one piece, or none of them if they do not all fit. Steps that share a
// table append in any order, so nothing may depend on which piece comes first.
template <class Row>
struct Output {
  typedef Row Record;
  Row* rows;
  int* offsets;               // Item i emitted the rows from offsets[i] to offsets[i + 1].
  const Counter* base;        // The table starts at this row.
  Merged<Counter>* total;     // This is the table's length.
  Counter* piece;             // These two counters get the begin and the end of this step's rows.
  Merged<Counter>* overflow;  // It names the first step that did not fit; see `note_overflow`.
  Merged<int>* stash;         // A costly kernel on a GPU parks its records here. It is as long as the table.
  int* share_totals;          // This is scratch for the GPU's scan over its blocks.
  int capacity;
  int limit;     // Counting may stop past this many rows, or past the capacity if that is more.
  int step;      // This is the step's number in the plan.
  int has_last;  // It tells whether to write the offset that ends the last item, which may be another step's first.

  DEVICE int most_rows() const { return limit > capacity ? limit : capacity; }
  // The counter keeps the earliest step, counted down from the largest int.
  DEVICE void note_overflow() const { atomic_max(&overflow->at, 0x7fffffff - step); }
  DEVICE bool follows_overflow() const { return atomic_load(&overflow->at) > 0x7fffffff - step; }

  DEVICE void set_piece(int start, i64 count, bool fits, int end_item) const {
    const int end = fits ? start + (int)count : start;
    piece[0].wanted = piece[0].at = start;
    // A step that was cut short before its first row must not pass for a result either.
    piece[1].wanted = start + (fits || count ? count : 1), piece[1].at = end;
    if (has_last) offsets[end_item] = end;
    if (!fits) note_overflow();
  }
};

// TRAIT defines NAME<Kernel> as the member that a kernel declares, or else as a default.
#define TRAIT(NAME, member, otherwise)                       \
  template <class Kernel, class = void>                      \
  struct NAME##_of {                                         \
    static constexpr int value = otherwise;                  \
  };                                                         \
  template <class Kernel>                                    \
  struct NAME##_of<Kernel, decltype(void(Kernel::member))> { \
    static constexpr int value = Kernel::member;             \
  };                                                         \
  template <class Kernel>                                    \
  constexpr int NAME = NAME##_of<Kernel>::value;
TRAIT(GRAIN, grain, 512)
TRAIT(REGISTERS, registers, 128)
TRAIT(IS_TEAMWORK, is_teamwork, false)
TRAIT(IS_COSTLY, is_costly, false)
TRAIT(MAY_EXPLODE, may_explode, false)
TRAIT(HAS_OFFSETS, has_offsets, true)

namespace detail {
// The CPU's executor reads `items` and `out` from the start of any kernel's arguments, without knowing the kernel.
template <class Kernel, class = void>
constexpr bool ITEMS_COME_FIRST = true;
template <class Kernel>
constexpr bool ITEMS_COME_FIRST<Kernel, decltype(void(&Kernel::items))> = OFFSET(Kernel, items) == 0;
template <class Kernel, class = void>
constexpr bool OUTPUT_COMES_SECOND = true;
template <class Kernel>
constexpr bool OUTPUT_COMES_SECOND<Kernel, decltype(void(&Kernel::out))> = OFFSET(Kernel, out) == sizeof(Items);

template <class Kernel, class... Emitter>
DEVICE auto call(int, const Kernel& kernel, Range items, Emitter&... emit) -> decltype(kernel(items, emit...)) {
  kernel(items, emit...);
}
template <class Kernel, class... Emitter>
DEVICE void call(long, const Kernel& kernel, Range items, Emitter&... emit) {
  for (int item = items.begin; item < items.end; ++item) kernel(item, emit...);
}
}  // namespace detail

// Runs a range of items, whether the kernel takes a range or one item at a time.
template <class Kernel, class... Emitter>
DEVICE void run_items(const Kernel& kernel, Range items, Emitter&... emit) {
  static_assert(detail::ITEMS_COME_FIRST<Kernel> && detail::OUTPUT_COMES_SECOND<Kernel>,
                "a kernel's first member must be `items`, and an expand's second one `out`");
  detail::call(0, kernel, items, emit...);
}

}  // namespace tracker
