// This builds the kernels one lane wide and runs one item at a time, as a GPU thread does. It counts the basic blocks
// that each item passes through. Build it with -fsanitize-coverage=trace-pc, and run it on one thread.
#define TRACKER_SCALAR
#include "all.h"
#include "native/api.h"

using namespace tracker;

static volatile i64 blocks;
static i64* blocks_of_items;

#ifdef __clang__
#define UNCOUNTED __attribute__((no_sanitize("coverage")))
#else
#define UNCOUNTED __attribute__((no_sanitize_coverage))
#endif

extern "C" UNCOUNTED void __sanitizer_cov_trace_pc() { blocks = blocks + 1; }

// Sets where the next launch writes its counts, from its first item on.
API void count_into(i64* counts) { blocks_of_items = counts; }

// Host loops have no `items`, and are not counted.
template <class Kernel>
auto first_item(const Kernel& kernel, int) -> decltype(+kernel.items.begin->at) {
  return kernel.items.begin->at;
}
template <class Kernel>
int first_item(const Kernel&, long) {
  return 0;
}

template <class Kernel, class... Emitter>
void run_counted(const Kernel& kernel, Range items, Emitter&... emit) {
  for (int item = items.begin; item < items.end; ++item) {
    blocks = 1;
    run_items(kernel, {item, item + 1}, emit...);
    blocks_of_items[item - first_item(kernel, 0)] = blocks;
  }
}

// The rows of each item are read from the offsets.
template <class Kernel>
constexpr bool ALWAYS = true;
#define HAS_OFFSETS ALWAYS
#define run_items run_counted
#include "cpu_entries.cpp"
