// The entry points of the CPU back end.
#include <cstring>

#include "all.h"
#include "host/columns.h"
#include "host/given.h"
#include "host/repeats.h"
#include "host/staging.h"
#include "host/stereo.h"
#include "native/api.h"
#include "native/kernel.h"

using namespace tracker;

namespace {

// It counts the rows of each item only if someone reads the offsets.
template <class Row, bool counts>
class Emitter {
 public:
  explicit Emitter(Sink& sink) : sink_(sink), next_((Row*)sink.next), limit_((Row*)sink.limit), counts_(sink.counts) {}
  DEVICE void close() {
    if (owner_count_) count_owners();
    sink_.next = (char*)next_, sink_.reserved += reserved_;
  }

  DEVICE void push_if(bool keep, int item, const Row& row) {
    write(keep, row);
    if (counts) counts_[item] += keep;
  }
  DEVICE void push(int item, const Row& row) { push_if(true, item, row); }

  // For `push_lanes`, which a kernel cannot mix with the others.
  template <template <class> class Words>
  DEVICE void push_lanes(u32 lanes, Ints items, const Words<Floats>& words) {
    Row spare[WIDTH];
    const bool has_room = limit_ - next_ >= WIDTH;
    prefetch(next_ + 2048 / sizeof(Row), WIDTH);
    scatter_set(words, lanes, has_room ? next_ : spare);
    if (__builtin_expect(has_room, 1))
      next_ += count_bits(lanes);
    else
      write_each(spare, count_bits(lanes));
    if (!counts) return;
    store(owners_ + owner_count_, compressed(items, lanes));
    owner_count_ += count_bits(lanes);
    if (owner_count_ > OWNERS - WIDTH) count_owners();
  }
  // For `list_items`. False if room is short.
  DEVICE bool push_numbers(Mask listed, int first) {
    if (__builtin_expect(limit_ - next_ < WIDTH, 0)) return false;
    if (counts) store(counts_ + first, listed & 1);
    store(next_, first + numbers_of(lanes_set(listed)));
    next_ += count_bits(lanes_set(listed));
    return true;
  }
  DEVICE void reserve(int item, int rows) { counts_[item] = rows, reserved_ += rows; }

 private:
  static constexpr int OWNERS = 512;

  DEVICE void write(bool keep, const Row& row) {
    if (__builtin_expect(next_ == limit_, 0)) {
      sink_.next = (char*)next_;
      sink_.make_room();
      next_ = (Row*)sink_.next, limit_ = (Row*)sink_.limit;
    }
    *next_ = row;
    next_ += keep;
  }
  PHASE void write_each(const Row* rows, int count) {
    for (int i = 0; i < count; ++i) write(true, rows[i]);
  }
  // An item's rows follow each other, so its count is only ever stored. Adding to it would wait for the store before.
  PHASE void count_owners() {
    int *const of_item = counts_, last = owners_[0], rows = of_item[last];
    for (int i = 0, count = owner_count_; i < count; last = owners_[i++])
      of_item[owners_[i]] = rows = (rows & -(owners_[i] == last)) + 1;
    owner_count_ = 0;
  }

  Sink& sink_;
  Row *next_, *limit_;
  int* counts_;
  i64 reserved_ = 0, owner_count_ = 0;
  int owners_[OWNERS];  // the items of the rows that are not yet counted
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
  Emitter<typename decltype(kernel.out)::Record, HAS_OFFSETS<Kernel>> emit(*sink);
  run_items(kernel, items, emit);
  emit.close();
}

#define MAP(Kernel) {#Kernel, sizeof(Kernel), 0, GRAIN<Kernel>, false, false, &shared_steps, map<Kernel>},
#define EXPAND(Kernel)                                                                                                 \
  {#Kernel,       sizeof(Kernel), sizeof(*Kernel().out.rows), GRAIN<Kernel>, MAY_EXPLODE<Kernel>, HAS_OFFSETS<Kernel>, \
   &shared_steps, expand<Kernel>},
// Loops that the host runs for either back end.
#define PREPARATION_LOOPS MAP(MarkRepeats) MAP(PairStrips)
#define STAGING_LOOPS MAP(MeasureFrames) MAP(LayOutGrids) MAP(CopyBytes) MAP(SplitFrames)
#define OUTPUT_LOOPS MAP(RecordsToColumns) MAP(DeliverBatch)
#define STAGE_FUNCTION_LOOPS MAP(GroupByKey) MAP(MergePairs) MAP(ColumnsToRecords)
const KernelInfo ALL[] = {KERNELS PREPARATION_LOOPS STAGING_LOOPS OUTPUT_LOOPS STAGE_FUNCTION_LOOPS};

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
