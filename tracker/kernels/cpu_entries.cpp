// The entry points of the CPU back end.
#include <cstring>

#include "all.h"
#include "host/columns.h"
#include "host/staging.h"
#include "native/api.h"
#include "native/kernel.h"

using namespace tracker;

namespace {

template <class Row>
class Emitter {
 public:
  explicit Emitter(Sink& sink) : sink_(sink), next_((Row*)sink.next), limit_((Row*)sink.limit), counts_(sink.counts) {}
  DEVICE void close() { sink_.next = (char*)next_, sink_.reserved += reserved_; }

  DEVICE void push_if(bool keep, int item, const Row& row) {
    if (__builtin_expect(next_ == limit_, 0)) {
      sink_.next = (char*)next_;
      sink_.make_room();
      next_ = (Row*)sink_.next, limit_ = (Row*)sink_.limit;
    }
    *next_ = row;
    next_ += keep;
    counts_[item] += keep;
  }
  DEVICE void push(int item, const Row& row) { push_if(true, item, row); }
  // For `push_lanes`: counts a row of items[e] for each lane e that is set, and returns room for WIDTH rows. Null,
  // with nothing counted, if there is not so much.
  DEVICE Row* take_rows(u32 lanes, const int* items) {
    if (__builtin_expect(limit_ - next_ < WIDTH, 0)) return nullptr;
    Row* const rows = next_;
    prefetch(rows + 2048 / sizeof(Row), WIDTH);
    next_ += count_bits(lanes);
    int* const counts = counts_;
    int is_set[WIDTH];
    store_for_lanes(is_set, (int)lanes >> lane_numbers() & 1);
    UNROLL for (int e = 0; e < WIDTH; ++e) counts[items[e]] += is_set[e];
    return rows;
  }
  PHASE void push_each(u32 lanes, const int* items, const Row* rows) {
    for_lanes(lanes, [&](int e) LAMBDA { push(items[e], *rows++); });
  }
  // For `list_items`. False if room is short.
  DEVICE bool push_numbers(Mask listed, int first) {
    if (__builtin_expect(limit_ - next_ < WIDTH, 0)) return false;
    store(counts_ + first, listed & 1);
    store(next_, first + numbers_of(lanes_set(listed)));
    next_ += count_bits(lanes_set(listed));
    return true;
  }
  DEVICE void reserve(int item, int rows) { counts_[item] = rows, reserved_ += rows; }

 private:
  Sink& sink_;
  Row *next_, *limit_;
  int* counts_;
  i64 reserved_ = 0;
};

// The kernels work on a copy of their arguments, which no store through a pointer can change.
template <class Kernel>
void map(const void* arguments, Range items, Sink*) {
  const Kernel kernel = *(const Kernel*)arguments;
  run_items(kernel, items);
}

template <class Kernel>
void expand(const void* arguments, Range items, Sink* sink) {
  const Kernel kernel = *(const Kernel*)arguments;
  Emitter<typename decltype(kernel.out)::Record> emit(*sink);
  run_items(kernel, items, emit);
  emit.close();
}

#define MAP(Kernel) {#Kernel, sizeof(Kernel), 0, GRAIN<Kernel>, false, &shared_steps, map<Kernel>},
#define EXPAND(Kernel)                                                                            \
  {#Kernel,       sizeof(Kernel), sizeof(*Kernel().out.rows), GRAIN<Kernel>, MAY_EXPLODE<Kernel>, \
   &shared_steps, expand<Kernel>},
// Loops that the host runs for either back end.
#define HOST_LOOPS MAP(MeasureFrames) MAP(LayOutGrids) MAP(SplitFrames) MAP(RecordsToColumns) MAP(CopyBytes)
const KernelInfo ALL[] = {KERNELS HOST_LOOPS};

}  // namespace

// Null unless there is such a kernel, with arguments of that size.
API const KernelInfo* tracker_find_kernel(const char* name, int argument_bytes) {
  for (const KernelInfo& kernel : ALL)
    if (!std::strcmp(kernel.name, name) && kernel.argument_bytes == argument_bytes) return &kernel;
  return nullptr;
}

// Of the sources that it was built from.
API const char* tracker_source_hash() { return TRACKER_SOURCE_HASH; }

// The lanes of the widest build whose instructions, as CMakeLists.txt lists them, this CPU has.
API int tracker_most_lanes() {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
  if (!(HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))) return 4;
  return HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl") ? 16 : 8;
#undef HAS
#else
  return 4;
#endif
}
