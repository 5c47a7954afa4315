// The entry points of the CUDA back end. Results depend on neither the grid nor the block size.
// A map is one launch. An expand is two: NAME_count, then NAME_fill, which scans the counts as it goes.
#pragma once
#include "all.h"

constexpr int MAX_BLOCK = 256;

// A benchmark fixes this at compile time, to show what a run-time size costs.
#ifndef BLOCK_SIZE
#define BLOCK_SIZE ((int)blockDim.x)
#endif

template <class Record>
struct Counter {
  static constexpr bool fills = false;
  int count;
  DEVICE void push(int, const Record&) { ++count; }
  DEVICE void push_if(bool keep, int, const Record&) { count += keep; }
  DEVICE void reserve(int, int rows) { count += rows; }
};

template <class Record>
struct Filler {
  static constexpr bool fills = true;
  Record* next;
  DEVICE void push(int, const Record& record) { *next++ = record; }
  DEVICE void push_if(bool keep, int item, const Record& record) {
    if (keep) push(item, record);
  }
  DEVICE void reserve(int, int) {}
};

// The sum of `value` over the threads before this one; `total` is that over the block.
DEVICE i64 scan_block(i64 value, i64& total) {
  __shared__ i64 sums[2][MAX_BLOCK];
  const int thread = threadIdx.x;
  int now = 0;
  sums[now][thread] = value;
  __syncthreads();
  for (int distance = 1; distance < BLOCK_SIZE; distance *= 2, now ^= 1) {
    sums[now ^ 1][thread] = sums[now][thread] + (thread >= distance ? sums[now][thread - distance] : 0);
    __syncthreads();
  }
  total = sums[now][BLOCK_SIZE - 1];
  const i64 before = sums[now][thread] - value;
  __syncthreads();
  return before;
}

// Blocks of an expand take consecutive shares of the items, in whole warps.
DEVICE Span share_of_block(const Items& items) {
  const int begin = items.begin->at, end = items.end->at;
  const int share = ((end - begin + (int)gridDim.x - 1) / (int)gridDim.x + 31) / 32 * 32;
  const int first = least(begin + (int)blockIdx.x * share, end);
  return {first, least(first + share, end)};
}

template <class Kernel>
DEVICE void map_items(const Kernel& kernel) {
  const int end = kernel.items.end->at, threads = (int)gridDim.x * BLOCK_SIZE;
  for (int item = kernel.items.begin->at + (int)blockIdx.x * BLOCK_SIZE + (int)threadIdx.x; item < end; item += threads)
    run_items(kernel, {item, item + 1});
}

template <class Kernel>
DEVICE void count_items(const Kernel& kernel) {
  const Span share = share_of_block(kernel.items);
  i64 sum = 0, total = 0;
  for (int item = share.begin + (int)threadIdx.x; item < share.end; item += BLOCK_SIZE) {
    Counter<typename decltype(kernel.out)::Record> counter = {0};
    run_items(kernel, {item, item + 1}, counter);
    sum += kernel.out.offsets[item] = counter.count;
  }
  if (share.begin < share.end) scan_block(sum, total);
  if (threadIdx.x == 0) kernel.out.block_totals[blockIdx.x] = total;
}

template <class Kernel>
DEVICE void fill_items(const Kernel& kernel) {
  const auto& out = kernel.out;
  const Span share = share_of_block(kernel.items);
  if (share.begin == share.end && blockIdx.x > 0) return;
  i64 own_before = 0, own_all = 0, before, all;
  for (int block = threadIdx.x; block < (int)gridDim.x; block += BLOCK_SIZE) {
    own_all += out.block_totals[block];
    own_before += block < (int)blockIdx.x ? out.block_totals[block] : 0;
  }
  scan_block(own_before, before);
  scan_block(own_all, all);

  const int start = out.start->at;
  const bool fits = start + all <= out.capacity;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *out.end = {out.start->wanted + all, fits ? start + (int)all : start, 0};
    out.offsets[kernel.items.end->at] = out.end->at;
  }
  for (int first = share.begin; first < share.end; first += BLOCK_SIZE) {
    const int item = first + (int)threadIdx.x, count = item < share.end && fits ? out.offsets[item] : 0;
    i64 total;
    const int offset = fits ? start + (int)(before + scan_block(count, total)) : start;
    if (fits) before += total;
    if (item < share.end) out.offsets[item] = offset;
    Filler<typename decltype(kernel.out)::Record> filler = {out.rows + offset};
    if (count) run_items(kernel, {item, item + 1}, filler);
  }
}

// Before Volta a call that is not inlined copies the arguments, which only costs time.
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// Asking for only two blocks on a multiprocessor keeps the compiler from spilling registers.
#define ENTRY(name, Kernel, body) \
  extern "C" __global__ void __launch_bounds__(MAX_BLOCK, 2) name(const GRID_CONSTANT Kernel kernel) { body(kernel); }
#define MAP(Kernel) ENTRY(Kernel##_map, Kernel, map_items)
#define EXPAND(Kernel) ENTRY(Kernel##_count, Kernel, count_items) ENTRY(Kernel##_fill, Kernel, fill_items)
