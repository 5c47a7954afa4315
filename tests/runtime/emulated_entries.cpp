// The CUDA entry points, built by the host compiler. Blocks run one after another in random order. The threads of
// a block are fibers, which run in random order from barrier to barrier, of the block or of their warp.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

struct Index {
  unsigned x, y;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

// Barriers of a block are told apart by their line.
constexpr int RETURNED = 0, WARP_BARRIER = -1;
static void barrier(int line);

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __maxnreg__(...)
#define __shared__ static
#define __syncthreads() barrier(__LINE__)
#define __syncthreads_or(yes) any_in_block(yes, __LINE__)

static void __syncwarp() { barrier(WARP_BARRIER); }
static void __threadfence() {}
static unsigned long long nanoseconds_now() {
  static unsigned long long now;
  return now += 1000;
}

static bool any_in_block(bool yes, int line) {
  static bool votes[256];
  votes[threadIdx.x] = yes;
  barrier(line);
  const bool any = std::count(votes, votes + blockDim.x, true);
  barrier(line);
  return any;
}

// The values of this thread's warp. Two sets take turns, since a thread may go on while others still read.
static unsigned long long exchanged[2][256];
static int exchanges[256];
template <class T>
static const unsigned long long* exchange_in_warp(T value) {
  unsigned long long* values = exchanged[exchanges[threadIdx.x]++ % 2];
  values[threadIdx.x] = 0;
  std::memcpy(values + threadIdx.x, &value, sizeof value);
  barrier(WARP_BARRIER);
  return values + threadIdx.x / 32 * 32;
}
template <class T>
static T __shfl_sync(unsigned, T value, int lane) {
  std::memcpy(&value, exchange_in_warp(value) + lane, sizeof value);
  return value;
}
template <class T>
static T __shfl_up_sync(unsigned all, T value, int distance) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(all, value, lane < distance ? lane : lane - distance);
}
static unsigned __ballot_sync(unsigned, bool yes) {
  const unsigned long long* values = exchange_in_warp(yes);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= values[lane] << lane;
  return votes;
}

static float __fsqrt_rn(float x) { return __builtin_sqrtf(x); }
static int __ffs(unsigned mask) { return __builtin_ffs(mask); }
static int __popc(unsigned mask) { return __builtin_popcount(mask); }
static float __int_as_float(int bits) {
  float x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}
// A GPU makes another NaN than a CPU does, so a result that depends on its bits shows.
static int __float_as_int(float x) {
  int bits = 0x7fffffff;
  if (x == x) std::memcpy(&bits, &x, sizeof x);
  return bits;
}

template <class T>
static T exchange(T* at, T value) {
  std::swap(*at, value);
  return value;
}
#define ATOMIC(name, result)         \
  template <class T>                 \
  static T name(T* at, T value) {    \
    return ::exchange(at, (result)); \
  }
ATOMIC(atomicAdd, *at + value)
ATOMIC(atomicExch, value)
ATOMIC(atomicOr, *at | value)
ATOMIC(atomicMax, std::max(*at, value))
ATOMIC(atomicMin, std::min(*at, value))

#include "cuda_entries.h"

KERNELS

// Wrong on purpose, for the emulator's own tests.
struct Faulty {
  int* out;
};
extern "C" void Faulty_divergent(Faulty) {
  if (threadIdx.x % 2) __syncthreads();
}
extern "C" void Faulty_racing(Faulty faulty) {
  __shared__ int values[MAX_BLOCK];
  values[threadIdx.x] = 0;
  __syncthreads();
  values[threadIdx.x] = 1;
  faulty.out[threadIdx.x] = values[(threadIdx.x + 1) % blockDim.x];
}

// An entry takes its arguments by value, so each needs a caller that knows their type.
static std::string names;
extern "C" const char* entry_names() { return names.c_str(); }
#define CALLER(name, Arguments)                                                              \
  extern "C" void call_##name(const void* arguments) { name(*(const Arguments*)arguments); } \
  extern "C" int bytes_of_##name() { return sizeof(Arguments); }                             \
  static const std::string& name##_is_listed = names += #name " ";
#undef MAP
#undef EXPAND
#define MAP(Kernel) CALLER(Kernel##_map, Bundle<Kernel>)
#define EXPAND(Kernel) CALLER(Kernel##_count, Bundle<Kernel>) CALLER(Kernel##_fill, Bundle<Kernel>)
KERNELS
CALLER(Pace_map, Pace)
CALLER(Faulty_divergent, Faulty)
CALLER(Faulty_racing, Faulty)

namespace {

struct Fiber {
  jmp_buf place;
  int line;  // of the barrier at which it waits
  std::vector<char> stack;
} fibers[MAX_BLOCK];

jmp_buf scheduler;
void (*entry)(const void*);
const void* entry_arguments;

void fiber_main() {
  for (;;) {
    barrier(RETURNED);
    entry(entry_arguments);
  }
}

// Later switches use _longjmp, since swapcontext makes a system call each time.
__attribute__((noinline)) void start_fiber() {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stack.resize(1 << 17);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.data(), context.uc_stack.ss_size = fiber.stack.size();
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume_fiber() {
  if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x].place, 1);
}

std::vector<unsigned> shuffled(int count, std::minstd_rand& random) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

}  // namespace

__attribute__((noinline)) static void barrier(int line) {
  fibers[threadIdx.x].line = line;
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

// False if the threads of a block or a warp did not all reach the same barrier.
extern "C" bool launch(void (*caller)(const void*), const void* arguments, int columns, int rows, int block,
                       unsigned seed) {
  std::minstd_rand random(seed);
  entry = caller, entry_arguments = arguments, gridDim.x = columns, blockDim.x = block;
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
    if (fibers[threadIdx.x].stack.empty() || fibers[threadIdx.x].line != RETURNED) start_fiber();
  for (const unsigned number : shuffled(columns * rows, random)) {
    blockIdx = {number % columns, number / columns};
    std::fill_n(exchanges, block, 0);
    std::vector<unsigned> lanes = shuffled(32, random);
    do {
      for (const unsigned warp : shuffled(block / 32, random)) {
        const Fiber* own = fibers + 32 * warp;
        do {
          if (random() % 2) std::reverse(lanes.begin(), lanes.end());
          for (const unsigned lane : lanes) threadIdx.x = 32 * warp + lane, resume_fiber();
          for (const unsigned lane : lanes)
            if (own[lane].line != own->line) return false;
        } while (own->line == WARP_BARRIER);
      }
      for (int first = 0; first < block; first += 32)
        if (fibers[first].line != fibers[0].line) return false;
    } while (fibers[0].line != RETURNED);
  }
  return true;
}
