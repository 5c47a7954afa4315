// These are other ways to run the tracklet kernel on one thread of the host. Each takes the arguments of FindTracklets.
#include "all.h"
#undef KERNELS

using namespace tracker;

#ifdef TRACKER_SCALAR
#include "../direct_tracklets.cu"

// With one lane the kernel takes one hit at a time.
struct OneLaneTracklets : FindTracklets {
  template <class Emitter>
  DEVICE void operator()(int hit, Emitter& emit) const {
    FindTracklets::operator()({hit, hit + 1}, emit);
  }
};

#define KERNELS EXPAND(OneLaneTracklets) EXPAND(DirectTracklets)
#else

// A CPU thread's counterpart of a block is the range of items that it takes in one call.
constexpr int BLOCK = 256;
volatile int block_at_run_time = BLOCK;

template <bool is_constant>
struct InBlocks : FindTracklets {
  template <class Emitter>
  DEVICE void operator()(Range hits, Emitter& emit) const {
    const int size = is_constant ? BLOCK : block_at_run_time;
    for (; hits.end - hits.begin >= size; hits.begin += size)
      FindTracklets::operator()({hits.begin, hits.begin + size}, emit);
    FindTracklets::operator()(hits, emit);
  }
};
typedef InBlocks<false> RunTimeBlocks;
typedef InBlocks<true> CompileTimeBlocks;

#define KERNELS EXPAND(RunTimeBlocks) EXPAND(CompileTimeBlocks)
#endif

#include "cpu_entries.cpp"

// Returns a copy of any library's kernel, of which a thread takes at least `items` items. The copy is never freed.
API const KernelInfo* with_grain(const KernelInfo* kernel, int items) {
  KernelInfo* copy = new KernelInfo(*kernel);
  copy->grain = items;
  return copy;
}
