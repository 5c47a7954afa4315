// The entry points of the CUDA back end. Results depend on neither the grid nor the block size.
//
// A launch takes a bundle of steps that share a kernel and nothing else; blockIdx.y tells a block its step.
#pragma once
#include "cuda/expand.h"

namespace tracker {

// CUDA takes 4096 bytes of arguments. Python has the same formula.
template <class Kernel>
struct Bundle {
  Kernel steps[4096 / sizeof(Kernel) < 16 ? 4096 / sizeof(Kernel) : 16];
};

template <class Kernel>
DEVICE void map_items(const Kernel& kernel) {
  const int end = kernel.items.end->at, at_once = BLOCK_SIZE / ITEM_THREADS<Kernel>;
  for (int item = kernel.items.begin->at + (int)blockIdx.x * at_once + (int)threadIdx.x / ITEM_THREADS<Kernel>;
       item < end; item += (int)gridDim.x * at_once)
    run_items(kernel, {item, item + 1});
}

// Makes a copy last longer, for `tracker bench --copy-rate`. One launch before it notes the time, and one after it
// waits.
struct Pace {
  u64* began;
  u64 nanoseconds;  // 0 before the copy
};
extern "C" __global__ void Pace_entry(const Pace pace) {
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

// A kernel that fits into fewer registers on sm_80 to sm_90 says so, and more of its warps are then resident. One that
// needs more says so too.
// From sm_100 on, the Kalman filters would spill within 128.
#if __CUDA_ARCH__ >= 1000
#define MOST_REGISTERS(Kernel) (REGISTERS<Kernel> > 168 ? REGISTERS<Kernel> : 168)
#elif __CUDA_ARCH__ >= 800
#define MOST_REGISTERS(Kernel) REGISTERS<Kernel>
#else
#define MOST_REGISTERS(Kernel) 128
#endif
#define ENTRY(name, Kernel, body)                                                                                  \
  extern "C" __global__ void __maxnreg__(MOST_REGISTERS(Kernel)) name(const GRID_CONSTANT Bundle<Kernel> bundle) { \
    body(bundle.steps[blockIdx.y]);                                                                                \
  }
#define MAP(Kernel) ENTRY(Kernel##_entry, Kernel, map_items)
#define EXPAND(Kernel) ENTRY(Kernel##_entry, Kernel, expand_items)
