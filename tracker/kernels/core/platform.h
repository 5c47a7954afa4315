// This file holds all that differs between NVRTC and a host compiler. NVRTC has no standard headers.
#pragma once

namespace tracker {

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifdef __CUDA_ARCH__

#define DEVICE __device__ __forceinline__
#define PHASE DEVICE
#define LAMBDA
#define UNROLL _Pragma("unroll")
#define NO_UNROLL
// NVRTC 12.4 and 13.0 have no __builtin_offsetof.
#define OFFSET(Struct, member) __INTADDR__(&((Struct*)0)->member)

DEVICE float sqrt(float x) { return __fsqrt_rn(x); }
template <class To, class From>
DEVICE To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
DEVICE int bits_of(float x) { return __float_as_int(x); }
DEVICE float float_of(int bits) { return __int_as_float(bits); }
DEVICE int lowest_bit(u32 mask) { return __ffs(mask) - 1; }
DEVICE int count_bits(u32 mask) { return __popc(mask); }

template <class T>
DEVICE T atomic_load(const T* at) {
  return *(const volatile T*)at;
}
template <class T>
DEVICE void atomic_store(T* at, T value) {
  *(volatile T*)at = value;
}
DEVICE int atomic_add(int* at, int value) { return atomicAdd(at, value); }
DEVICE i64 atomic_add(i64* at, i64 value) { return atomicAdd((u64*)at, (u64)value); }
DEVICE void atomic_or(int* at, int value) { atomicOr(at, value); }
DEVICE void atomic_max(int* at, int value) { atomicMax(at, value); }
template <class T>
DEVICE void atomic_min(T* at, T value) {
  atomicMin(at, value);
}

#ifdef __CUDACC_RTC__
DEVICE u64 nanoseconds_now() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
// A thread that waits calls this, so that its polling does not hold up the atomics of the threads that work.
DEVICE void pause_briefly() {
#if __CUDA_ARCH__ >= 700
  __nanosleep(200);
#endif
}
#endif

#else

#define DEVICE inline __attribute__((always_inline))
// PHASE marks a large part of a kernel. It is not inlined, and so has the registers to itself.
#define PHASE __attribute__((noinline))
#define LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 20")
#define NO_UNROLL _Pragma("GCC unroll 1")
#define OFFSET(Struct, member) __builtin_offsetof(Struct, member)

DEVICE float sqrt(float x) { return __builtin_sqrtf(x); }
// __builtin_bit_cast would need g++ 11.
template <class To, class From>
DEVICE To same_bits(const From& from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
DEVICE int bits_of(float x) { return same_bits<int>(x); }
DEVICE float float_of(int bits) { return same_bits<float>(bits); }
DEVICE int lowest_bit(u32 mask) { return __builtin_ctz(mask); }
DEVICE int count_bits(u32 mask) { return __builtin_popcount(mask); }

// This counts the running steps whose rows another thread may change. While it is 0, atomics need no locked
// instructions.
inline int shared_steps = 0;

template <class T>
DEVICE T atomic_load(const T* at) {
  return __atomic_load_n(at, __ATOMIC_RELAXED);
}
template <class T>
DEVICE void atomic_store(T* at, T value) {
  __atomic_store_n(at, value, __ATOMIC_RELAXED);
}
template <class T, class Change>
DEVICE T atomic_change(T* at, Change change) {
  T old = atomic_load(at);
  if (!atomic_load(&shared_steps)) {
    atomic_store(at, change(old));
    return old;
  }
  while (change(old) != old &&
         !__atomic_compare_exchange_n(at, &old, change(old), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
  return old;
}
template <class T>
DEVICE T atomic_add(T* at, T value) {
  return atomic_change(at, [=](T old) { return old + value; });
}
DEVICE void atomic_or(int* at, int value) {
  atomic_change(at, [=](int old) { return old | value; });
}
DEVICE void atomic_max(int* at, int value) {
  atomic_change(at, [=](int old) { return old > value ? old : value; });
}
template <class T>
DEVICE void atomic_min(T* at, T value) {
  atomic_change(at, [=](T old) { return old < value ? old : value; });
}

#endif

}  // namespace tracker
