// The lane types Floats, Ints and Mask hold WIDTH values side by side on a CPU, and are plain scalars on a GPU. Lanes
// never interact, so every width gives the same bits. Select with `mask ? a : b`, and join masks with & and |.
//
// The letter e is the number of a lane. A `u32 lanes` has a bit for each lane, and a lane is "set" if its bit is.
#pragma once
#include "core/shapes.h"

#if defined(__CUDA_ARCH__) || defined(TRACKER_SCALAR)
#define TRACKER_WIDTH 1
#elif defined(__AVX512F__)
#include <immintrin.h>
#define TRACKER_WIDTH 16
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

// Returns the slot in which a queue of `count` entries takes the next one. With one lane that is always 0, and the
// constant keeps a GPU's queue in registers.
template <class Count>
DEVICE Count next_slot(Count count) {
  return HAS_QUEUES ? count : 0;
}

// Returns the entries of a queue that is not empty. A constant lets a GPU drop the loop over them.
DEVICE int entries_in(int count) { return HAS_QUEUES ? count : 1; }

// A CPU core looks only a few dozen instructions ahead, and so stands idle in a long formula whose every line waits for
// a division or a root. It therefore takes SETS sets of lanes through one short step of the formula after another.
constexpr int SETS = QUEUE_LENGTH<4>;

// Calls the first step for each of the `count` sets, of which there is at least one, then the second step, and so on.
template <class Set, class... Step>
DEVICE void in_steps(Set* sets, int count, Step... steps) {
  const int filled = entries_in(count);
  const auto take_all = [&](auto step) LAMBDA { NO_UNROLL for (int i = 0; i < filled; ++i) step(sets[i]); };
  (take_all(steps), ...);
}

// This makes a step of a member function that takes one set.
#define STEP(function) [&](auto& set) LAMBDA { this->function(set); }

// A CPU core waits for memory where a GPU runs other threads, so it is told early what it will read. The row goes to
// the L2 cache, which can wait for more rows at once than L1. The address need not be valid.
DEVICE void prefetch([[maybe_unused]] const void* address) {
#if TRACKER_WIDTH > 1
  __builtin_prefetch(address, 0, 2);
#endif
}
template <class T>
DEVICE void prefetch(const T* rows, int count) {
  for (int byte = 0; HAS_QUEUES && byte < count * (int)sizeof(T); byte += 64) prefetch((const char*)rows + byte);
}
// A short loop prefetches so many items ahead, which take about as long as a read from memory.
constexpr int AHEAD = 16;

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
DEVICE Ints load(const u8* from) { return *from; }
DEVICE void store(float* to, Floats values) { *to = values; }
DEVICE void store(int* to, Ints values) { *to = values; }
DEVICE Ints numbers_of(u32) { return 0; }
DEVICE Ints compressed(Ints values, u32) { return values; }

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
#if TRACKER_WIDTH == 16
  return Lanes{value(0), value(1), value(2),  value(3),  value(4),  value(5),  value(6),  value(7),
               value(8), value(9), value(10), value(11), value(12), value(13), value(14), value(15)};
#elif TRACKER_WIDTH == 8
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
// A load may read past the last row of a buffer, which is padded for that.
DEVICE Floats load(const float* from) {
  Floats values;
  __builtin_memcpy(&values, from, sizeof values);
  return values;
}
DEVICE Ints load(const int* from) { return (Ints)load((const float*)from); }
DEVICE Ints load(const u8* from) {
#if TRACKER_WIDTH == 16
  return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)from));
#elif TRACKER_WIDTH == 8
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
#else
  return each_int([&](int e) LAMBDA { return from[e]; });
#endif
}
DEVICE void store(float* to, Floats values) { __builtin_memcpy(to, &values, sizeof values); }
DEVICE void store(int* to, Ints values) { __builtin_memcpy(to, &values, sizeof values); }

// `numbers_of` returns the numbers of the lanes that are set, in order. The rest of the result is arbitrary.
#if TRACKER_WIDTH == 16
DEVICE Ints numbers_of(u32 lanes) {
  const __m512i all = (__m512i)each_int([](int e) LAMBDA { return e; });
  return (Ints)_mm512_mask_compress_epi32(all, lanes, all);
}
#else
struct LaneNumbers {
  int of[1 << WIDTH][WIDTH] = {};
  constexpr LaneNumbers() {
    for (int lanes = 0; lanes < 1 << WIDTH; ++lanes)
      for (int e = 0, count = 0; e < WIDTH; ++e)
        if (lanes >> e & 1) of[lanes][count++] = e;
  }
};
alignas(64) static constexpr LaneNumbers LANE_NUMBERS;
DEVICE Ints numbers_of(u32 lanes) { return load(LANE_NUMBERS.of[lanes]); }
#endif

// Lane e of the result is lane numbers[e] of `values`.
#if TRACKER_WIDTH == 16
DEVICE Floats permuted(Floats values, Ints numbers) { return _mm512_permutexvar_ps((__m512i)numbers, values); }
#elif TRACKER_WIDTH == 8
DEVICE Floats permuted(Floats values, Ints numbers) { return _mm256_permutevar8x32_ps(values, (__m256i)numbers); }
#else
DEVICE Floats permuted(Floats values, Ints numbers) {
  return each([&](int e) LAMBDA { return values[numbers[e] & (WIDTH - 1)]; });
}
#endif

// `compressed` returns the values of the lanes that are set, in order. The rest of the result is arbitrary.
#if TRACKER_WIDTH == 16
DEVICE Ints compressed(Ints values, u32 lanes) {
  return (Ints)_mm512_mask_compress_epi32((__m512i)values, lanes, (__m512i)values);
}
#else
DEVICE Ints compressed(Ints values, u32 lanes) { return (Ints)permuted((Floats)values, numbers_of(lanes)); }
#endif

#if TRACKER_WIDTH == 16
DEVICE Floats sqrt(Floats x) { return _mm512_sqrt_ps(x); }
DEVICE u32 lanes_set(Mask mask) { return _mm512_cmplt_epi32_mask((__m512i)mask, _mm512_setzero_si512()); }
#elif TRACKER_WIDTH == 8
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
DEVICE Ints lane_numbers() {
  return each_int([](int e) LAMBDA { return e; });
}
// Returns the bits of the first `count` lanes, for any count from 0 on.
DEVICE u32 first_lanes(int count) { return (1u << (count < WIDTH ? count : WIDTH)) - 1; }

// Returns the bit of the lane with this number. For a number that is no lane's, the result has no lane's bit.
DEVICE u32 lane_bit(int number) { return 1u << ((u32)number < 31 ? number : 31); }

// Reads no more than `count` values, which may be any number from 0 on. The other lanes are 0.
DEVICE Floats load_first(const float* from, int count) {
#if TRACKER_WIDTH == 16
  return _mm512_maskz_loadu_ps((__mmask16)first_lanes(count), from);
#elif TRACKER_WIDTH == 8
  return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < count));
#else
  return count >= WIDTH ? load(from) : each([&](int e) LAMBDA { return e < count ? from[e] : 0.f; });
#endif
}

// Stores no more than `count` lanes, which may be any number from 1 on.
template <class T, class Lanes>
DEVICE void store_first(T* to, int count, Lanes values) {
  if (__builtin_expect(count >= WIDTH, 1)) return store(to, values);
  for (int e = 0; e < count; ++e) to[e] = lane(values, e);
}

// Stores lanes that will be read one by one. The empty asm keeps them in memory, because a load costs less than taking
// each out of a register, as the compiler would.
DEVICE void store_for_lanes(int (&to)[WIDTH], Ints values) {
  store(to, values);
#if TRACKER_WIDTH > 1
  asm("" : "+m"(to));
#endif
}

// Writes the values of the lanes that are set after a queue's `count` entries, which needs room for WIDTH more.
DEVICE void append(int* queue, int count, u32 lanes, Ints values) {
  store(queue + next_slot(count), compressed(values, lanes));
}

// Appends `first` plus the number of each lane that is set to a queue, which needs room for WIDTH more.
DEVICE void enqueue(int* queue, int& count, int first, u32 lanes) {
  store(queue + next_slot(count), first + numbers_of(lanes));
  count += count_bits(lanes);
}
// Writes a value into the WIDTH slots after a queue's `count` entries, without changing the count.
DEVICE void repeat(int* queue, i64 count, int value) { store(queue + next_slot(count), value + Ints{}); }

// Gives each lane the value of the lane with its number.
DEVICE Floats of_lane(Floats values, [[maybe_unused]] Ints numbers) {
#if TRACKER_WIDTH == 1
  return values;
#else
  return permuted(values, numbers);
#endif
}

// FewInts is for lists that grow by a few entries at a time. A wider store would cross a cache line more often than
// not.
#if TRACKER_WIDTH > 4
constexpr int FEW = 4;
typedef int FewInts __attribute__((vector_size(4 * FEW)));
DEVICE FewInts few_numbers() { return FewInts{0, 1, 2, 3}; }
DEVICE void store(int* to, FewInts values) { __builtin_memcpy(to, &values, sizeof values); }
#else
constexpr int FEW = WIDTH;
typedef Ints FewInts;
DEVICE FewInts few_numbers() { return lane_numbers(); }
#endif

// Fills up the last set of lanes of a queue with copies of that set's first entry, so that every lane has a row to
// read.
DEVICE void pad(int* queue, int count) {
  if (HAS_QUEUES && count % WIDTH) {
    int* last = queue + count / WIDTH * WIDTH;
    store(last, lane_numbers() < count % WIDTH ? load(last) : last[0] + Ints{});
  }
}

// Returns the entries of a queue that is not empty, with its padding.
DEVICE int filled_lanes(int count) { return HAS_QUEUES ? (count + WIDTH - 1) / WIDTH * WIDTH : 1; }

// Calls work(sets, count) for up to SETS sets of lanes at a time, until it has had all entries of a queue that is not
// empty. Each set has the number of its `first` entry.
template <class Set, class Work>
DEVICE void for_sets(int entries, Work work) {
  Set sets[SETS];
  for (int first = 0, count; first < filled_lanes(entries);) {
    for (count = 0; count < SETS && first < filled_lanes(entries); first += WIDTH) sets[count++].first = first;
    work(sets, count);
  }
}

// Calls visit(e) for each lane e that is set, in order.
template <class Visit>
DEVICE void for_lanes(u32 lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(next_slot(lowest_bit(lanes)));
}

// Calls visit(e, same) for each distinct key among the lanes that are set. Lane e has the key, and `same` is the mask
// of all lanes that have it.
template <class Visit>
DEVICE void for_distinct(u32 lanes, Ints keys, Visit visit) {
  while (lanes) {
    const int e = next_slot(lowest_bit(lanes));
    const Mask same = keys == lane(keys, e);
    visit(e, same);
    lanes &= HAS_QUEUES ? ~lanes_set(same) : 0;
  }
}

// Calls change(), which alters `state` in all lanes, and undoes that outside the mask `where`. At least one lane must
// be set, so with one lane there is nothing to undo.
template <class State, class Change>
DEVICE void change_where(Mask where, State& state, Change change) {
  const State before = state;
  change();
  if (WIDTH > 1) state.keep_where(!where, before);
}

// A "quad struct" is a struct template whose members are all of its one type T, and number a multiple of four. It is
// stored with T = float and worked on with T = Floats. Both have their members in one order, so that order is free.
// With the alignment QUADS, a GPU loads four members at once.
#define QUADS alignas(alignof(T) > 16 ? alignof(T) : 16)

#if TRACKER_WIDTH > 1
// Transposes the 4 x 4 matrix that four sets of lanes form within each group of four lanes.
DEVICE void transpose(const Floats* from, Floats* to) {
#if TRACKER_WIDTH == 4
  UNROLL for (int i = 0; i < 4; ++i) to[i] = each([&](int e) LAMBDA { return from[e][i]; });
#else
#if TRACKER_WIDTH == 16
#define WIDE(name) _mm512_##name##_ps
#else
#define WIDE(name) _mm256_##name##_ps
#endif
  const Floats ab_low = WIDE(shuffle)(from[0], from[1], 0x44), ab_high = WIDE(shuffle)(from[0], from[1], 0xee);
  const Floats cd_low = WIDE(shuffle)(from[2], from[3], 0x44), cd_high = WIDE(shuffle)(from[2], from[3], 0xee);
  to[0] = WIDE(shuffle)(ab_low, cd_low, 0x88), to[1] = WIDE(shuffle)(ab_low, cd_low, 0xdd);
  to[2] = WIDE(shuffle)(ab_high, cd_high, 0x88), to[3] = WIDE(shuffle)(ab_high, cd_high, 0xdd);
#undef WIDE
#endif
}

// Loads four consecutive floats from address(e) for each lane e, into four sets of lanes. It costs about as much as one
// EACH.
template <class Address>
DEVICE void transpose_in(Floats* fields, Address address) {
  Floats rows[4];
  UNROLL for (int e = 0; e < 4; ++e) {
#if TRACKER_WIDTH == 16
    rows[e] = _mm512_insertf32x4(_mm512_castps256_ps512(_mm256_loadu2_m128(address(e + 4), address(e))),
                                 _mm_loadu_ps(address(e + 8)), 2);
    rows[e] = _mm512_insertf32x4(rows[e], _mm_loadu_ps(address(e + 12)), 3);
#elif TRACKER_WIDTH == 8
    rows[e] = _mm256_loadu2_m128(address(e + 4), address(e));
#else
    rows[e] = load(address(e));
#endif
  }
  transpose(rows, fields);
}

// This is the reverse of `transpose_in`. If several lanes have one address, the last of them counts.
template <class Address>
DEVICE void transpose_out(const Floats* fields, Address address) {
  Floats rows[4];
  transpose(fields, rows);
  UNROLL for (int e = 0; e < 4; ++e) __builtin_memcpy(address(e), rows + e, 16);
#if TRACKER_WIDTH == 16
  UNROLL for (int e = 0; e < 4; ++e) _mm_storeu_ps(address(e + 4), _mm512_extractf32x4_ps(rows[e], 1));
  UNROLL for (int e = 0; e < 4; ++e) _mm_storeu_ps(address(e + 8), _mm512_extractf32x4_ps(rows[e], 2));
  UNROLL for (int e = 0; e < 4; ++e) _mm_storeu_ps(address(e + 12), _mm512_extractf32x4_ps(rows[e], 3));
#elif TRACKER_WIDTH == 8
  UNROLL for (int e = 0; e < 4; ++e) _mm_storeu_ps(address(e + 4), _mm256_extractf128_ps(rows[e], 1));
#endif
}
#endif

// Returns the quad struct at address(e), for each lane e.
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

// Returns the same quad struct in every lane.
template <template <class> class Struct>
DEVICE Struct<Floats> splat(const Struct<float>& values) {
#if TRACKER_WIDTH == 1
  return values;
#else
  Struct<Floats> all;
  UNROLL for (int i = 0; i < (int)(sizeof values / sizeof(float)); ++i)((Floats*)&all)[i] =
      splat(same_bits<float>(((const float*)&values)[i]));
  return all;
#endif
}

// Writes the quad struct of each lane e to address(e).
template <template <class> class Struct, class Address>
DEVICE void scatter(const Struct<Floats>& values, Address address) {
#if TRACKER_WIDTH == 1
  *address(0) = values;
#else
  UNROLL for (int i = 0; i < (int)(sizeof(Struct<float>) / sizeof(float)); i += 4)
      transpose_out((const Floats*)&values + i, [&](int e) LAMBDA { return (float*)address(e) + i; });
#endif
}

// Writes the lanes that are set to consecutive rows. There must be room for WIDTH rows.
template <template <class> class Struct, class Row>
DEVICE void scatter_set(const Struct<Floats>& values, [[maybe_unused]] u32 lanes, Row* rows) {
#if TRACKER_WIDTH == 1
  *rows = values;
#elif TRACKER_WIDTH <= 8
  scatter(values, [&](int e) LAMBDA { return rows + count_bits(lanes & first_lanes(e)); });
#else
  const Ints numbers = numbers_of(lanes);
  UNROLL for (int i = 0; i < (int)(sizeof(Struct<float>) / sizeof(float)); i += 4) {
    Floats quad[4];
    UNROLL for (int j = 0; j < 4; ++j) quad[j] = permuted(((const Floats*)&values)[i + j], numbers);
    transpose_out(quad, [&](int e) LAMBDA { return (float*)(rows + e) + i; });
  }
#endif
}

// NearbyEntries names up to WIDTH entries of a ShortTable, by numbers that do not fall.
struct NearbyEntries {
  const int* numbers;
  int count;  // So many lanes have an entry, which is at least one.

  DEVICE static NearbyEntries of(const int* numbers, int wanted) {
#if TRACKER_WIDTH == 16
    return {numbers, count_bits(first_lanes(wanted) & lanes_set(load(numbers) - numbers[0] < 2 * WIDTH))};
#else
    return {numbers, HAS_QUEUES && wanted < WIDTH ? wanted : WIDTH};
#endif
  }
};

// A ShortTable holds quad structs. AVX-512 picks from two sets of lanes with one instruction, so that build keeps a
// column for each member, and takes only entries that lie within 2 WIDTH of each other. Other builds keep rows.
template <template <class> class Struct, int length>
struct ShortTable {
#if TRACKER_WIDTH == 16
  static constexpr int FIELDS = sizeof(Struct<float>) / sizeof(float);
  alignas(Floats) float of[FIELDS][length + 2 * WIDTH];

  DEVICE void set(int first, const Struct<Floats>& values) {
    UNROLL for (int i = 0; i < FIELDS; ++i) store(of[i] + first, ((const Floats*)&values)[i]);
  }
  DEVICE Struct<Floats> at(const NearbyEntries& entries) const {
    const int first = entries.numbers[0];
    const Ints offsets = lane_numbers() < entries.count ? load(entries.numbers) - first : 0;
    Struct<Floats> values;
    UNROLL for (int i = 0; i < FIELDS; ++i)((Floats*)&values)[i] =
        _mm512_permutex2var_ps(load(of[i] + first), (__m512i)offsets, load(of[i] + first + WIDTH));
    return values;
  }
#else
  Struct<float> rows[length];

  DEVICE void set(int first, const Struct<Floats>& values) {
    scatter(values, [&](int e) LAMBDA { return rows + next_slot(first) + e; });
  }
  DEVICE Struct<Floats> at(const NearbyEntries& entries) const {
    return gather<Struct>([&](int e) LAMBDA { return rows + next_slot(entries.numbers[e]); });
  }
#endif
};

// Emits a record for each lane that is set, as a record of that lane's item. `words` is the record's twin; see
// core/layout.h. It may write WIDTH rows past the last record, so the table must have its buffer to itself.
template <class Record, template <class> class Words, class Emitter>
DEVICE void push_lanes(Emitter& emit, u32 lanes, Ints items, const Words<Floats>& words) {
  static_assert(WordsOf<Record, Words>::offset == 0 && sizeof(Record) == sizeof(Words<float>));
#if TRACKER_WIDTH == 1
  if (lanes) emit.push(items, same_bits<Record>(words));
#else
  emit.push_lanes(lanes, items, words);
#endif
}

// Lets each item emit its own number, or nothing. is_listed(first) tells which, for the WIDTH items from `first` on.
template <class Emitter, class IsListed>
DEVICE void list_items(Emitter& emit, Range items, IsListed is_listed) {
  for (int first = items.begin; first < items.end; first += WIDTH) {
    const Mask listed = is_listed(first);
#if TRACKER_WIDTH > 1
    if (first + WIDTH <= items.end && emit.push_numbers(listed, first)) continue;
#endif
    for_lanes(first_lanes(items.end - first) & lanes_set(listed),
              [&](int e) LAMBDA { emit.push(first + e, first + e); });
  }
}

// These evaluate an expression for every lane, whose number is `e` in it. EACH and EACH_INT give the values as lanes,
// IN_LANE gives a function of e, and GATHER loads a quad struct.
#define EACH(expression) each([&](int e) LAMBDA -> float { return (expression); })
#define EACH_INT(expression) each_int([&](int e) LAMBDA -> int { return (expression); })
#define IN_LANE(expression) [&]([[maybe_unused]] int e) LAMBDA -> const auto& { return expression; }
#define GATHER(Struct, element) \
  gather<Struct>([&]([[maybe_unused]] int e) LAMBDA -> const Struct<float>* { return &(element); })

// Returns the quad struct of(numbers[e]) in each lane e. It is quick if all lanes have one number, such as a frame's.
template <template <class> class Struct, class Of>
DEVICE Struct<Floats> look_up(const int* numbers, Of of) {
  if (!HAS_QUEUES || !lanes_set(load(numbers) != numbers[0])) return splat(of(numbers[0]));
  return GATHER(Struct, of(numbers[e]));
}

}  // namespace tracker
