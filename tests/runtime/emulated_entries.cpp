// The CUDA entry points, built by the host compiler. Blocks run one after another in random order. The threads of
// a block are fibers, which run in random order from barrier to barrier.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

static void barrier(int line);

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads() barrier(__LINE__)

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
ATOMIC(atomicOr, *at | value)
ATOMIC(atomicMax, std::max(*at, value))
ATOMIC(atomicMin, std::min(*at, value))

#include "cuda_entries.h"

KERNELS

#define SIZE_OF(Kernel) \
  extern "C" int Kernel##_bytes() { return sizeof(Kernel); }
#undef MAP
#undef EXPAND
#define MAP SIZE_OF
#define EXPAND SIZE_OF
KERNELS

// Wrong on purpose, for the emulator's own tests.
struct Faulty {
  int* out;
};
extern "C" int Faulty_bytes() { return sizeof(Faulty); }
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
#define CALLER(Kernel, suffix) \
  extern "C" void call_##Kernel##_##suffix(const void* arguments) { Kernel##_##suffix(*(const Kernel*)arguments); }
#undef MAP
#undef EXPAND
#define MAP(Kernel) CALLER(Kernel, map)
#define EXPAND(Kernel) CALLER(Kernel, count) CALLER(Kernel, fill)
KERNELS
CALLER(Faulty, divergent)
CALLER(Faulty, racing)

namespace {

constexpr int RETURNED = 0;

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

// False if the threads of a block did not all reach the same barrier.
extern "C" bool launch(void (*caller)(const void*), const void* arguments, int grid, int block, unsigned seed) {
  std::minstd_rand random(seed);
  entry = caller, entry_arguments = arguments, gridDim.x = grid, blockDim.x = block;
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
    if (fibers[threadIdx.x].stack.empty() || fibers[threadIdx.x].line != RETURNED) start_fiber();
  for (const unsigned number : shuffled(grid, random)) {
    blockIdx.x = number;
    std::vector<unsigned> threads = shuffled(block, random);
    do {
      if (random() % 2) std::reverse(threads.begin(), threads.end());
      for (const unsigned thread : threads) threadIdx.x = thread, resume_fiber();
      for (const unsigned thread : threads)
        if (fibers[thread].line != fibers[0].line) return false;
    } while (fibers[0].line != RETURNED);
  }
  return true;
}
