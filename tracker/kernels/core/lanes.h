// The lane types: WIDTH values side by side on a CPU, and plain scalars on a GPU.
// Lanes never interact, so every width gives the same bits. Select with `mask ? a : b`, and join masks with & and |.
#pragma once
#include "core/platform.h"

#if defined(__CUDA_ARCH__) || defined(TRACKER_SCALAR)
#define TRACKER_WIDTH 1
#elif defined(__AVX2__)
#include <immintrin.h>
#define TRACKER_WIDTH 8
#elif defined(__SSE2__)
#include <emmintrin.h>
#define TRACKER_WIDTH 4
#elif defined(__aarch64__)
#include <arm_neon.h>
#define TRACKER_WIDTH 4
#else
#define TRACKER_WIDTH 1
#endif

namespace tracker {

constexpr int WIDTH = TRACKER_WIDTH;

// A CPU core gathers work in local queues, to fill its lanes and to avoid branches. With one lane, a queue is worked
// off after each entry, so nothing is ever left in it.
constexpr bool HAS_QUEUES = WIDTH > 1;
template <int on_cpu>
constexpr int QUEUE_LENGTH = HAS_QUEUES ? on_cpu : 1;

// Where a queue of `count` entries takes the next. A constant keeps a GPU's queue of one in registers.
DEVICE int next_slot(int count) { return HAS_QUEUES ? count : 0; }

// A CPU core waits for memory where a GPU runs other threads, so it is told early what it will read.
DEVICE void prefetch([[maybe_unused]] const void* address) {
#if TRACKER_WIDTH > 1
  __builtin_prefetch(address);
#endif
}

DEVICE int to_int(float x) { return (int)x; }
DEVICE float to_float(int x) { return (float)x; }

#if TRACKER_WIDTH == 1

typedef float Floats;
typedef int Ints;
typedef bool Mask;

template <class T>
DEVICE T lane(T value, int) {
  return value;
}
DEVICE u32 lanes_set(Mask mask) { return mask; }
template <class Value>
DEVICE Floats each(Value value) {
  return value(0);
}
template <class Value>
DEVICE Ints each_int(Value value) {
  return value(0);
}
DEVICE Floats load(const float* from) { return *from; }
DEVICE Ints load(const int* from) { return *from; }
DEVICE void store(float* to, Floats values) { *to = values; }
DEVICE void store(int* to, Ints values) { *to = values; }
DEVICE Ints numbers_of(u32) { return 0; }

#else

typedef float Floats __attribute__((vector_size(4 * WIDTH)));
typedef int Ints __attribute__((vector_size(4 * WIDTH)));
typedef Ints Mask;

DEVICE float lane(const Floats& values, int i) { return values[i]; }
DEVICE int lane(const Ints& values, int i) { return values[i]; }
DEVICE Ints bits_of(Floats x) { return (Ints)x; }
DEVICE Floats float_of(Ints bits) { return (Floats)bits; }
DEVICE Ints to_int(Floats x) { return __builtin_convertvector(x, Ints); }
DEVICE Floats to_float(Ints x) { return __builtin_convertvector(x, Floats); }

template <class Lanes, class Value>
DEVICE Lanes lanes_from(Value value) {
#if TRACKER_WIDTH == 8
  return Lanes{value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)};
#else
  return Lanes{value(0), value(1), value(2), value(3)};
#endif
}
template <class Value>
DEVICE Floats each(Value value) {
  return lanes_from<Floats>(value);
}
template <class Value>
DEVICE Ints each_int(Value value) {
  return lanes_from<Ints>(value);
}
// May read past the last row; buffers are padded for that.
DEVICE Floats load(const float* from) {
  Floats values;
  __builtin_memcpy(&values, from, sizeof values);
  return values;
}
DEVICE Ints load(const int* from) { return (Ints)load((const float*)from); }
DEVICE void store(float* to, Floats values) { __builtin_memcpy(to, &values, sizeof values); }
DEVICE void store(int* to, Ints values) { __builtin_memcpy(to, &values, sizeof values); }

struct LaneNumbers {
  int of[1 << WIDTH][WIDTH] = {};
  constexpr LaneNumbers() {
    for (int lanes = 0; lanes < 1 << WIDTH; ++lanes)
      for (int e = 0, count = 0; e < WIDTH; ++e)
        if (lanes >> e & 1) of[lanes][count++] = e;
  }
};
alignas(64) static constexpr LaneNumbers LANE_NUMBERS;
// The numbers of the lanes that are set, in order, and then zeros.
DEVICE Ints numbers_of(u32 lanes) { return load(LANE_NUMBERS.of[lanes]); }

#if defined(__AVX2__)
DEVICE Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
DEVICE u32 lanes_set(Mask mask) { return _mm256_movemask_ps((Floats)mask); }
#elif defined(__SSE2__)
DEVICE Floats sqrt(Floats x) { return _mm_sqrt_ps(x); }
DEVICE u32 lanes_set(Mask mask) { return _mm_movemask_ps((Floats)mask); }
#else
DEVICE Floats sqrt(Floats x) { return (Floats)vsqrtq_f32((float32x4_t)x); }
DEVICE u32 lanes_set(Mask mask) { return vaddvq_s32((int32x4_t)(mask & Ints{1, 2, 4, 8})); }
#endif

#endif

DEVICE Floats splat(float x) {
  return each([=](int) LAMBDA { return x; });
}
// The mask of the first `count` lanes, for any count from 0 on.
DEVICE u32 first_lanes(int count) { return (1u << (count < WIDTH ? count : WIDTH)) - 1; }

// The mask of the lane with this number. For a number that is no lane's, it has none of the lanes' bits.
DEVICE u32 lane_bit(int number) { return 1u << ((u32)number < 31 ? number : 31); }

// Appends `first` plus the number of each lane that is set to a queue, which needs room for WIDTH more.
DEVICE void enqueue(int* queue, int& count, int first, u32 lanes) {
  store(queue + next_slot(count), first + numbers_of(lanes));
  count += count_bits(lanes);
}
// Appends a value in every lane, without counting.
DEVICE void repeat(int* queue, int count, int value) { store(queue + next_slot(count), value + Ints{}); }

// A struct template whose fields are all of its one type, and a multiple of four, is stored with floats and worked on
// with lanes. Aligned like this, a GPU loads four of its fields at once.
#define QUADS alignas(alignof(T) > 16 ? alignof(T) : 16)

#if TRACKER_WIDTH > 1
// Four consecutive floats from the address of each lane, into four sets of lanes. It costs about as much as one EACH.
template <class Address>
DEVICE void transpose_in(Floats* fields, Address address) {
#if TRACKER_WIDTH == 8
  const auto two = [&](int e) LAMBDA { return _mm256_loadu2_m128(address(e + 4), address(e)); };
  const __m256 a = two(0), b = two(1), c = two(2), d = two(3);
  const __m256 ab_low = _mm256_unpacklo_ps(a, b), ab_high = _mm256_unpackhi_ps(a, b);
  const __m256 cd_low = _mm256_unpacklo_ps(c, d), cd_high = _mm256_unpackhi_ps(c, d);
  fields[0] = _mm256_shuffle_ps(ab_low, cd_low, 0x44), fields[1] = _mm256_shuffle_ps(ab_low, cd_low, 0xee);
  fields[2] = _mm256_shuffle_ps(ab_high, cd_high, 0x44), fields[3] = _mm256_shuffle_ps(ab_high, cd_high, 0xee);
#else
  UNROLL for (int i = 0; i < 4; ++i) fields[i] = each([&](int e) LAMBDA { return address(e)[i]; });
#endif
}

template <class Address>
DEVICE void transpose_out(const Floats* fields, Address address) {
#if TRACKER_WIDTH == 8
  const __m256 ab_low = _mm256_unpacklo_ps(fields[0], fields[1]), ab_high = _mm256_unpackhi_ps(fields[0], fields[1]);
  const __m256 cd_low = _mm256_unpacklo_ps(fields[2], fields[3]), cd_high = _mm256_unpackhi_ps(fields[2], fields[3]);
  const auto two = [&](int e, __m256 both) LAMBDA { _mm256_storeu2_m128(address(e + 4), address(e), both); };
  two(0, _mm256_shuffle_ps(ab_low, cd_low, 0x44)), two(1, _mm256_shuffle_ps(ab_low, cd_low, 0xee));
  two(2, _mm256_shuffle_ps(ab_high, cd_high, 0x44)), two(3, _mm256_shuffle_ps(ab_high, cd_high, 0xee));
#else
  for (int e = 0; e < WIDTH; ++e)
    for (int i = 0; i < 4; ++i) address(e)[i] = lane(fields[i], e);
#endif
}
#endif

// Such a struct from address(e), for each lane e.
template <template <class> class Struct, class Address>
DEVICE Struct<Floats> gather(Address address) {
#if TRACKER_WIDTH == 1
  return *address(0);
#else
  constexpr int count = sizeof(Struct<float>) / sizeof(float);
  static_assert(count % 4 == 0 && sizeof(Struct<Floats>) == count * sizeof(Floats));
  Struct<Floats> gathered;
  UNROLL for (int i = 0; i < count; i += 4)
      transpose_in((Floats*)&gathered + i, [&](int e) LAMBDA { return (const float*)address(e) + i; });
  return gathered;
#endif
}

// The reverse.
template <template <class> class Struct, class Address>
DEVICE void scatter(const Struct<Floats>& values, Address address) {
#if TRACKER_WIDTH == 1
  *address(0) = values;
#else
  UNROLL for (int i = 0; i < (int)(sizeof(Struct<float>) / sizeof(float)); i += 4)
      transpose_out((const Floats*)&values + i, [&](int e) LAMBDA { return (float*)address(e) + i; });
#endif
}

// `expression`, in which `e` is the lane, for every lane.
#define EACH(expression) each([&](int e) LAMBDA -> float { return (expression); })
#define EACH_INT(expression) each_int([&](int e) LAMBDA -> int { return (expression); })
#define IN_LANE(expression) [&]([[maybe_unused]] int e) LAMBDA -> const auto& { return expression; }
#define GATHER(Struct, element) \
  gather<Struct>([&]([[maybe_unused]] int e) LAMBDA -> const Struct<float>* { return &(element); })

}  // namespace tracker
