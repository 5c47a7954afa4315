// The entry points of the CUDA back end. Results depend on neither the grid nor the block size.
//
// A map is one launch. An expand is two. NAME_count runs the items, and the block that finishes last finds the place
// of each block's rows. NAME_fill then writes them there: from the stash, or by running the items again.
// A launch takes a bundle of steps that share a kernel and nothing else; blockIdx.y tells a block its step.
#pragma once
#include "all.h"
#include "core/team.h"

namespace tracker {

constexpr int MAX_BLOCK = 256;

// A benchmark fixes this at compile time, to show what a run-time size costs.
#ifndef BLOCK_SIZE
#define BLOCK_SIZE ((int)blockDim.x)
#endif

// CUDA takes 4096 bytes of arguments. Python has the same formula.
template <class Kernel>
struct Bundle {
  Kernel steps[4096 / sizeof(Kernel) < 8 ? 4096 / sizeof(Kernel) : 8];
};

// How the threads of a launch divide its items.
template <class Kernel>
struct Division {
  static constexpr int ITEM_THREADS = IS_TEAMWORK<Kernel> ? TEAM_SIZE : 1;
  DEVICE static int items_at_once() { return BLOCK_SIZE / ITEM_THREADS; }
  DEVICE static int own_item() { return threadIdx.x / ITEM_THREADS; }
  DEVICE static bool speaks_for_item() { return threadIdx.x % ITEM_THREADS == 0; }

  // The blocks of an expand take consecutive shares, which fill them. The first block works even without items.
  Range share;
  int busy_blocks;
  DEVICE explicit Division(const Items& items) {
    const int begin = items.begin->at, end = items.end->at, rounds = max(end - begin - 1, 0) / items_at_once() + 1;
    const int rounds_each = (rounds - 1) / (int)gridDim.x + 1, size = rounds_each * items_at_once();
    busy_blocks = (rounds - 1) / rounds_each + 1;
    share.begin = begin + min((int)blockIdx.x, busy_blocks - 1) * size;
    share.end = share.begin + min(size, end - share.begin);
  }
};

// The sum of `value` over the threads before this one; `total` is that over the block.
DEVICE int scan_block(int value, int& total) {
  __shared__ int of_warps[MAX_BLOCK / TEAM_SIZE];
  int through = value;
  UNROLL for (int distance = 1; distance < TEAM_SIZE; distance *= 2) {
    const int other = __shfl_up_sync(~0u, through, distance);
    through += team_rank() >= distance ? other : 0;
  }
  const int warp = threadIdx.x / TEAM_SIZE;
  if (team_rank() == TEAM_SIZE - 1) of_warps[warp] = through;
  __syncthreads();
  total = 0;
  _Pragma("unroll 1") for (int other = 0; other < BLOCK_SIZE / TEAM_SIZE; ++other) {
    through += other == warp ? total : 0;
    total += of_warps[other];
  }
  __syncthreads();
  return through - value;
}

// Counts an item's records, and writes them if it is given their place.
template <class Record, bool is_teamwork, bool fills>
struct Filler {
  Record* rows;
  int count;
  DEVICE void push_if(bool keep, int, const Record& record) {
    const u32 votes = is_teamwork ? team_vote(keep) : keep;
    if (fills && keep) rows[count + (is_teamwork ? votes_before(votes) : 0)] = record;
    count += count_bits(votes);
  }
  DEVICE void push(int item, const Record& record) { push_if(true, item, record); }
  DEVICE void reserve(int, int rows) { count += rows; }
};

// A record that waits for its place. Those of an item form a list, from its last to its first.
template <class Record>
struct alignas(16) Stashed {
  Record record;
  int rank;
  int previous;
};

template <class Record>
struct Stasher {
  const Output<Record>& out;
  int count, last;
  bool is_past_limit;

  DEVICE void push(int, const Record& record) {
    if (is_past_limit) return;
    const i64 slot = atomic_add(&out.total->wanted, (i64)1);
    if (slot < out.capacity) ((Stashed<Record>*)out.stash)[slot] = {record, count, last};
    ++count, last = (int)slot, is_past_limit = slot >= out.most_rows();
  }
  DEVICE void push_if(bool keep, int item, const Record& record) {
    if (keep) push(item, record);
  }
};

template <class Kernel>
DEVICE void map_items(const Kernel& kernel) {
  typedef Division<Kernel> Threads;
  const int end = kernel.items.end->at, stride = (int)gridDim.x * Threads::items_at_once();
  for (int item = kernel.items.begin->at + (int)blockIdx.x * Threads::items_at_once() + Threads::own_item(); item < end;
       item += stride)
    run_items(kernel, {item, item + 1});
}

// Turns the blocks' totals into the rows before each, and takes room in the table for all.
template <class Kernel>
DEVICE void place_blocks(const Kernel& kernel, int blocks) {
  const auto& out = kernel.out;
  const int each = (blocks - 1) / BLOCK_SIZE + 1, first = threadIdx.x * each, end = min(first + each, blocks);
  int own = 0, count;
  for (int block = first; block < end; ++block) own += atomic_load(out.block_totals + block);
  for (int block = first, before = scan_block(own, count); block < end; ++block)
    before += atomicExch(out.block_totals + block, before);
  if (threadIdx.x) return;
  // Stashed records are counted already. If all that any step has counted fits, so does all that is placed.
  const int unseen = IS_COSTLY<Kernel> ? 0 : count;
  const bool fits = out.base->at + atomic_add(&out.total->wanted, (i64)unseen) + unseen <= out.capacity &&
                    !(MAY_EXPLODE<Kernel> && out.follows_overflow());
  out.set_piece(out.base->at + (fits ? atomic_add(&out.total->at, count) : 0), count, fits, kernel.items.end->at);
}

// `run(item, emit)` is the kernel itself, but for a benchmark.
template <class Kernel, class Run>
DEVICE void count_items(const Kernel& kernel, Run run) {
  typedef typename decltype(kernel.out)::Record Record;
  const auto& out = kernel.out;
  const Division<Kernel> threads(kernel.items);
  if ((int)blockIdx.x >= threads.busy_blocks) return;
  // Whatever cuts the work short here keeps the step from fitting in `place_blocks`.
  const int end = MAY_EXPLODE<Kernel> && out.follows_overflow() ? 0 : threads.share.end;
  int own = 0, total;
  for (int item = threads.share.begin + threads.own_item(); item < end; item += threads.items_at_once()) {
    if constexpr (IS_COSTLY<Kernel>) {
      Stasher<Record> emit = {out, 0, -1, false};
      run(item, emit);
      own += emit.count, out.offsets[item] = emit.last;
      if (emit.is_past_limit) break;
    } else {
      Filler<Record, IS_TEAMWORK<Kernel>, false> emit = {nullptr, 0};
      run(item, emit);
      if (threads.speaks_for_item()) own += out.offsets[item] = emit.count;
    }
  }
  scan_block(own, total);
  bool is_last = false;
  if (threadIdx.x == 0) {
    atomic_store(out.block_totals + blockIdx.x, total);
    __threadfence();
    is_last = atomic_add(&out.piece->turn, 1) == threads.busy_blocks - 1;
    __threadfence();
  }
  if (__syncthreads_or(is_last)) place_blocks(kernel, threads.busy_blocks);
}
template <class Kernel>
DEVICE void count_items(const Kernel& kernel) {
  count_items(kernel, [&](int item, auto& emit) { run_items(kernel, {item, item + 1}, emit); });
}

template <class Kernel>
DEVICE void fill_items(const Kernel& kernel) {
  typedef typename decltype(kernel.out)::Record Record;
  const auto& out = kernel.out;
  const auto* stash = (const Stashed<Record>*)out.stash;
  const Division<Kernel> threads(kernel.items);
  if ((int)blockIdx.x >= threads.busy_blocks) return;
  const bool fits = out.piece[1].wanted == out.piece[1].at;
  int next = out.piece[0].at + (fits ? out.block_totals[blockIdx.x] : 0);
  for (int first = threads.share.begin; first < threads.share.end; first += threads.items_at_once()) {
    const int item = first + threads.own_item();
    const bool is_own = item < threads.share.end && threads.speaks_for_item();
    const int noted = is_own && fits ? out.offsets[item] : IS_COSTLY<Kernel> ? -1 : 0;
    int count = !IS_COSTLY<Kernel> ? noted : noted < 0 ? 0 : stash[noted].rank + 1, total;
    int offset = next + scan_block(count, total);
    next += total;
    if (is_own) out.offsets[item] = offset;
    if constexpr (IS_COSTLY<Kernel>) {
      for (int slot = noted; slot >= 0;) {
        const Stashed<Record> entry = stash[slot];
        out.rows[offset + entry.rank] = entry.record, slot = entry.previous;
      }
    } else {
      if (IS_TEAMWORK<Kernel>) count = team_read(count, 0), offset = team_read(offset, 0);
      Filler<Record, IS_TEAMWORK<Kernel>, true> emit = {out.rows + offset, 0};
      if (count) run_items(kernel, {item, item + 1}, emit);
    }
  }
}

// Makes a copy last longer, for `tracker bench --copy-rate`. One launch before it notes the time, and one after it
// waits.
struct Pace {
  u64* began;
  u64 nanoseconds;  // 0 before the copy
};
extern "C" __global__ void Pace_map(const Pace pace) {
  if (threadIdx.x) return;
  if (!pace.nanoseconds) *pace.began = nanoseconds_now();
  while (nanoseconds_now() - *pace.began < pace.nanoseconds) {
  }
}

}  // namespace tracker

using namespace tracker;

// Before Volta a call that is not inlined copies the arguments, which only costs time.
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// A kernel that fits into fewer registers on sm_80 to sm_90 says so, and more of its warps are then resident.
// From sm_100 on, the Kalman filters would spill within 128.
#if __CUDA_ARCH__ >= 1000
#define MOST_REGISTERS(Kernel) 168
#elif __CUDA_ARCH__ >= 800
#define MOST_REGISTERS(Kernel) REGISTERS<Kernel>
#else
#define MOST_REGISTERS(Kernel) 128
#endif
#define ENTRY(name, Kernel, body)                                                                                  \
  extern "C" __global__ void __maxnreg__(MOST_REGISTERS(Kernel)) name(const GRID_CONSTANT Bundle<Kernel> bundle) { \
    body(bundle.steps[blockIdx.y]);                                                                                \
  }
#define MAP(Kernel) ENTRY(Kernel##_map, Kernel, map_items)
#define EXPAND(Kernel) ENTRY(Kernel##_count, Kernel, count_items) ENTRY(Kernel##_fill, Kernel, fill_items)
