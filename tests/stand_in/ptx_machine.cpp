// Runs PTX as a GPU does: warps of 32 threads in lockstep, which meet again where their branches join. It checks
// every access to memory and every barrier, and counts cycles for benchmarks/gpu_model.py. ptx.py feeds it.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;

// clang-format off
#define OPERATIONS(X) \
  X(MOV) X(ADD) X(SUB) X(MUL) X(MULHI) X(MULWIDE) X(MAD) X(MADWIDE) X(DIV) X(REM) X(MIN) X(MAX) X(NEG) X(ABS) \
  X(AND) X(OR) X(XOR) X(NOT) X(SHL) X(SHR) X(SHFL) X(SHFR) X(SELP) X(SETP) X(CVT) X(I2F) X(F2I) X(PACK) X(UNPACK) \
  X(POPC) X(BREV) X(CLZ) X(BFIND) X(BFI) X(BFE) X(PRMT) X(FADD) X(FSUB) X(FMUL) X(FDIV) X(FSQRT) X(FRCP) X(FMIN) \
  X(FMAX) X(FNEG) X(FABS) X(FSETP) X(COPYSIGN) X(LD) X(ST) X(ATOM) X(EXCH) X(BRA) X(RET) X(BARRIER) X(BARRIER_OR) \
  X(WARP_SYNC) X(BALLOT) X(VOTE_ANY) X(VOTE_ALL) X(SHUFFLE_IDX) X(SHUFFLE_UP) X(SHUFFLE_DOWN) X(SHUFFLE_BFLY) \
  X(FENCE) X(CLOCK) X(NANOSLEEP)
// clang-format on
#define AS_VALUE(name) name,
#define AS_TEXT(name) #name " "
enum Operation { OPERATIONS(AS_VALUE) };
enum Space { GENERIC, GLOBAL, SHARED, LOCAL, PARAM };
// The registers that the machine fills. Constants follow, and then all others.
enum Special { TID, NTID, CTAID_X, CTAID_Y, NCTAID_X, NCTAID_Y, DEPOT, SPECIALS };

struct Instruction {
  int operation, bits, is_signed;
  int detail;  // the outcomes that a comparison accepts, an atomic's operation, or a conversion's target
  int space, is_volatile, guard, is_negated;
  int n_targets, n_sources, targets[4], sources[5];
  int offset, jump, join;  // `join` is where the two sides of a branch meet again
  int slots, latency, line;
};

// Of one block.
struct Counts {
  i64 slots, lane_slots, lines, misses, atomics, cycles;
  i64 cycles_to_fence;  // the last one, after which an expand only writes its rows
};

namespace {

constexpr int WARP = 32, MAX_BLOCK = 512, DEPOT_BYTES = 1024, SHARED_BYTES = 48 * 1024;
constexpr int MISS_CYCLES = 400, BARRIER_CYCLES = 25;

// Of the launch that runs. They have one address, which is a constant of the code.
alignas(16) u8 parameters[4096];

struct Function {
  std::string name;
  std::vector<Instruction> code;
  std::vector<u64> constants;
  int registers, shared_bytes, depot_bytes;
};

// The latest accesses of one kind to a byte that nothing orders. Their threads share all but `spread` low bits.
struct Accesses {
  u64 thread : 56, spread : 8;
  u64 tick;
};
struct Shadow {
  Accesses writes, reads, atomics;
  bool is_written;
};
struct Allocation {
  u64 size;
  Shadow* shadow;
};

struct Path {
  int next, until;
  u32 lanes;
};
struct Warp {
  std::vector<u64> registers;
  std::vector<i64> ready;  // the cycle at which each register has its value
  std::vector<Path> paths;
  u32 alive;
  u64 first_thread, synced;
  i64 now, branched;
  const Instruction* barrier;

  u64* at(int number) { return &registers[number * WARP]; }
};

float as_float(u64 bits) {
  float x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}
u64 as_bits(float x) {
  u32 bits = 0x7fffffff;  // a GPU's NaN
  if (x == x) std::memcpy(&bits, &x, sizeof x);
  return bits;
}
i64 extended(u64 x, int bits, bool is_signed) {
  return is_signed ? (i64)(x << (64 - bits)) >> (64 - bits) : (i64)(x << (64 - bits) >> (64 - bits));
}
template <class Visit>
void for_lanes(u32 lanes, Visit visit) {
  if (lanes == ~0u)
    for (int lane = 0; lane < WARP; ++lane) visit(lane);
  else
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

class Machine {
 public:
  explicit Machine(bool checks) : checks_(checks) {}
  ~Machine() {
    for (auto& [address, allocation] : allocations_) std::free(allocation.shadow);
  }

  std::vector<Function> functions;
  std::set<std::string> faults;
  std::string report;

  void allocate(u64 address, u64 size) {
    if (checks_) allocations_[address] = {size, (Shadow*)std::calloc(size, sizeof(Shadow))};
  }
  void free(u64 address) {
    if (allocations_.count(address)) std::free(allocations_[address].shadow), allocations_.erase(address);
  }
  void note_written(u64 address, u64 size) {
    if (Shadow* shadow = shadow_of(address, size))
      for (u64 i = 0; i < size; ++i) shadow[i].is_written = true;
  }

  // Blocks run one after another, and the warps of a block from barrier to barrier, both in random order.
  void launch(int function, const void* arguments, int size, int columns, int rows, int block, Counts* counts,
              int seed) {
    function_ = &functions[function], parameter_bytes_ = size, first_of_launch_ = next_thread_;
    std::memcpy(parameters, arguments, size);
    random_.seed(seed + 1);
    fenced_.clear();
    warps_.resize(block / WARP);
    for (int number = 0; number < block / WARP; ++number) {
      Warp& warp = warps_[number];
      warp.registers.resize(std::max<size_t>(warp.registers.size(), function_->registers * WARP));
      for (size_t i = 0; i < function_->constants.size(); ++i)
        std::fill_n(warp.at(SPECIALS + i), WARP, function_->constants[i]);
      for (int lane = 0, thread = number * WARP; lane < WARP; ++lane, ++thread) {
        warp.at(TID)[lane] = thread, warp.at(NTID)[lane] = block, warp.at(NCTAID_X)[lane] = columns;
        warp.at(NCTAID_Y)[lane] = rows;
        warp.at(DEPOT)[lane] = (u64)depots_[thread];
      }
    }
    for (const int number : shuffled(columns * rows))
      counts_ = counts + number, run_block(number % columns, number / columns);
  }

 private:
  enum Kind { READ, WRITE, ATOMIC };

  std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  bool fault(const char* what, const Instruction& at) {
    if (faults.size() < 100)
      faults.insert(function_->name + ": " + what + ", at line " + std::to_string(at.line) + " of the PTX");
    return false;
  }

  void run_block(int column, int row) {
    shared_shadow_.assign(checks_ ? function_->shared_bytes : 0, {});
    ++cache_owner_, block_synced_ = acquired_ = 0, has_seen_others_ = false;
    fenced_.push_back(0);
    for (size_t number = 0; number < warps_.size(); ++number) {
      Warp& warp = warps_[number];
      std::fill_n(warp.at(CTAID_X), WARP, column), std::fill_n(warp.at(CTAID_Y), WARP, row);
      warp.ready.assign(function_->registers, 0);
      warp.paths = {{0, -1, ~0u}};
      warp.alive = ~0u, warp.first_thread = next_thread_ + number * WARP, warp.synced = 0, warp.now = warp.branched = 0;
    }
    next_thread_ += MAX_BLOCK;
    for (;;) {
      any_at_barrier_ = false;
      for (const int number : shuffled(warps_.size())) run_warp(warps_[number]);
      const Instruction* barrier = nullptr;
      for (const Warp& warp : warps_)
        counts_->cycles = std::max(counts_->cycles, warp.now), barrier = barrier ? barrier : warp.barrier;
      if (!barrier) return;
      block_synced_ = ++tick_;
      for (Warp& warp : warps_) {
        if (warp.barrier != barrier) return void(fault("warps wait at different barriers", *barrier));
        if (barrier->operation == BARRIER_OR) std::fill_n(warp.at(barrier->targets[0]), WARP, any_at_barrier_);
        warp.now = warp.branched = counts_->cycles + BARRIER_CYCLES;
      }
    }
  }

  // Until a barrier or the end.
  void run_warp(Warp& warp) {
    for (warp.barrier = nullptr; !warp.paths.empty() && !warp.barrier;) {
      Path& path = warp.paths.back();
      const u32 active = path.lanes & warp.alive;
      if (!active || path.next == path.until) {
        warp.paths.pop_back();
        continue;
      }
      const Instruction& next = function_->code[path.next++];
      // Between two branches an instruction starts when its operands are ready, as if ptxas had ordered them ideally.
      i64 start = warp.branched;
      u32 lanes = active;
      if (next.guard >= 0) {
        const u32 set = lanes_where(warp.at(next.guard));
        lanes &= next.is_negated ? ~set : set, start = std::max(start, warp.ready[next.guard]);
      }
      for (int i = 0; i < next.n_sources; ++i) start = std::max(start, warp.ready[next.sources[i]]);
      warp.now = std::max(warp.now + next.slots, next.slots ? start : 0);
      counts_->slots += next.slots, counts_->lane_slots += next.slots * __builtin_popcount(active);
      int latency = next.latency;
      if (next.operation < LD)
        compute(warp, next, lanes);
      else if (next.operation <= ATOM)
        latency = access_memory(warp, next, lanes);
      else
        control(warp, next, lanes, active);
      for (int i = 0; i < next.n_targets; ++i) warp.ready[next.targets[i]] = start + latency;
    }
  }

  static u32 lanes_where(const u64* predicate) {
    u32 set = 0;
    for (int lane = 0; lane < WARP; ++lane) set |= (u32)(predicate[lane] & 1) << lane;
    return set;
  }

  void compute(Warp& warp, const Instruction& in, u32 lanes) {
    u64* const target = warp.at(in.targets[0]);
    const u64 *const as = warp.at(in.sources[0]), *const bs = warp.at(in.sources[1]),
                     *const cs = warp.at(in.sources[2]), *const ds = warp.at(in.sources[3]);
    const int bits = in.bits, detail = in.detail;
    const bool is_signed = in.is_signed;
    const auto less = [=](i64 a, i64 b) { return is_signed ? a < b : (u64)a < (u64)b; };
// a, b and c are the operands as they lie in their registers; m and n are the first two as integers, x and y as floats.
#define RESULT(name, value)                                                                          \
  case name:                                                                                         \
    return for_lanes(lanes, [&](int lane) {                                                          \
      [[maybe_unused]] const u64 a = as[lane], b = bs[lane], c = cs[lane];                           \
      [[maybe_unused]] const i64 m = extended(a, bits, is_signed), n = extended(b, bits, is_signed); \
      [[maybe_unused]] const float x = as_float(a), y = as_float(b);                                 \
      target[lane] = (value);                                                                        \
    });
    // clang-format off
    switch (in.operation) {
      RESULT(MOV, a)
      RESULT(ADD, a + b)
      RESULT(SUB, a - b)
      RESULT(MUL, a * b)
      RESULT(MULHI, is_signed ? (u64)((__int128)m * n >> bits) : (u64)((unsigned __int128)(u64)m * (u64)n >> bits))
      RESULT(MULWIDE, (u64)m * n)
      RESULT(MAD, a * b + c)
      RESULT(MADWIDE, (u64)m * n + c)
      RESULT(DIV, !n ? fault("a division by zero", in) : is_signed ? m / n : (u64)m / n)
      RESULT(REM, !n ? fault("a division by zero", in) : is_signed ? m % n : (u64)m % n)
      RESULT(MIN, less(m, n) ? a : b)
      RESULT(MAX, less(m, n) ? b : a)
      RESULT(NEG, -a)
      RESULT(ABS, std::abs(m))
      RESULT(AND, a & b)
      RESULT(OR, a | b)
      RESULT(XOR, a ^ b)
      RESULT(NOT, ~a)
      RESULT(SHL, (u32)b >= (u32)bits ? 0 : a << (u32)b)
      RESULT(SHR, is_signed ? m >> std::min<u32>(b, 63) : (u32)b >= (u32)bits ? 0 : (u64)m >> (u32)b)
      RESULT(SHFL, (b << 32 | (u32)a) << (c & 31) >> 32)
      RESULT(SHFR, (b << 32 | (u32)a) >> (c & 31))
      RESULT(SELP, c & 1 ? a : b)
      RESULT(SETP, detail >> (m == n ? 1 : less(m, n) ? 0 : 2) & 1)
      RESULT(CVT, extended(m, detail / 2, detail % 2))
      RESULT(I2F, as_bits(is_signed ? (float)m : (float)(u64)m))
      RESULT(F2I, x != x ? 0 : x >= 2147483648.f ? INT32_MAX : x <= -2147483648.f ? INT32_MIN : (int)x)
      RESULT(PACK, extended(a, bits / 2, false) | b << bits / 2)
      RESULT(UNPACK, (warp.at(in.targets[1])[lane] = a >> bits / 2, a))
      RESULT(POPC, __builtin_popcountll(extended(a, bits, false)))
      RESULT(BREV, reversed(a))
      RESULT(CLZ, (u32)a ? __builtin_clz(a) : 32)
      RESULT(BFIND, (u32)a ? (detail ? __builtin_clz(a) : 31 - __builtin_clz(a)) : -1)
      RESULT(BFI, b ^ ((b ^ a << (u8)c) & ((1ull << (u8)ds[lane]) - 1) << (u8)c))
      RESULT(BFE, extended(a >> (u8)b, (u8)c, is_signed))
      RESULT(PRMT, permuted(b << 32 | (u32)a, c))
      RESULT(FADD, as_bits(x + y))
      RESULT(FSUB, as_bits(x - y))
      RESULT(FMUL, as_bits(x * y))
      RESULT(FDIV, as_bits(x / y))
      RESULT(FSQRT, as_bits(__builtin_sqrtf(x)))
      RESULT(FRCP, as_bits(1.f / x))
      // A NaN loses, and -0 is less than +0.
      RESULT(FMIN, x == y ? a | b : as_bits(x < y || y != y ? x : y))
      RESULT(FMAX, x == y ? a & b : as_bits(x > y || y != y ? x : y))
      RESULT(FNEG, as_bits(-x))
      RESULT(FABS, as_bits(__builtin_fabsf(x)))
      RESULT(FSETP, detail >> (x < y ? 0 : x == y ? 1 : x > y ? 2 : 3) & 1)
      RESULT(COPYSIGN, as_bits(__builtin_copysignf(y, x)))
    }
    // clang-format on
  }

  static u32 reversed(u32 bits) {
    u32 result = 0;
    for (int i = 0; i < 32; ++i) result |= (bits >> i & 1) << (31 - i);
    return result;
  }
  static u32 permuted(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      const u8 chosen = bytes >> 8 * (selectors & 7);
      result |= (u32)(selectors & 8 ? (chosen & 0x80 ? 0xff : 0) : chosen) << 8 * i;
    }
    return result;
  }

  void control(Warp& warp, const Instruction& in, u32 lanes, u32 active) {
    u64* const target = warp.at(in.targets[0]);
    const u64* const first = warp.at(in.sources[0]);
    switch (in.operation) {
      case BRA:
        return branch(warp, in, lanes, active);
      case RET:
        warp.alive &= ~lanes;
        return;
      case NANOSLEEP:
        fault("a block waits, though all others have ended or not begun", in);
        warp.alive = 0;
        return;
      case FENCE:
        fenced_.back() = ++tick_;
        if (has_seen_others_ && !acquired_) acquired_ = tick_;
        counts_->cycles_to_fence = warp.branched = warp.now += in.latency;
        return;
      case CLOCK:
        return for_lanes(lanes, [&](int lane) { target[lane] = nanoseconds_ += 1000; });
      case BARRIER_OR:
        any_at_barrier_ |= (lanes_where(warp.at(in.sources[1])) & lanes) != 0;
        [[fallthrough]];
      case BARRIER:
        if (lanes != ~0u) fault("a barrier that only some threads of a warp reach", in);
        warp.barrier = &in;
        return;
    }
    // The last operand of a warp-level instruction names the threads that must come to it.
    if (!lanes) return;
    if ((u32)warp.at(in.sources[in.n_sources - 1])[__builtin_ctz(lanes)] != lanes)
      fault("a warp-level instruction that not all of its threads reach", in);
    if (in.operation == WARP_SYNC) return void(warp.synced = ++tick_);
    if (in.operation < SHUFFLE_IDX) {
      const u32 votes = lanes_where(first) & lanes;
      const u32 result = in.operation == BALLOT ? votes : in.operation == VOTE_ANY ? votes != 0 : votes == lanes;
      return for_lanes(lanes, [&](int lane) { target[lane] = result; });
    }
    u64 values[WARP];
    std::copy_n(first, WARP, values);
    for_lanes(lanes, [&](int lane) {
      const int b = warp.at(in.sources[1])[lane] % WARP;
      if ((warp.at(in.sources[2])[lane] >> 8) % WARP)
        fault("a shuffle within part of a warp, which is not known here", in);
      const int from = in.operation == SHUFFLE_IDX    ? b
                       : in.operation == SHUFFLE_UP   ? lane - b
                       : in.operation == SHUFFLE_DOWN ? lane + b
                                                      : lane ^ b;
      const bool exists = from >= 0 && from < WARP;
      target[lane] = values[exists ? from : lane];
      if (in.n_targets > 1) warp.at(in.targets[1])[lane] = exists;
    });
  }

  void branch(Warp& warp, const Instruction& in, u32 taken, u32 active) {
    warp.branched = warp.now += in.latency;
    Path& path = warp.paths.back();
    if (taken == active) path.next = in.jump;
    if (taken == active || !taken) return;
    const int following = path.next;
    path.next = in.join;
    if (path.until == in.join) warp.paths.pop_back();
    warp.paths.push_back({in.jump, in.join, taken});
    warp.paths.push_back({following, in.join, active & ~taken});
  }

  // Returns its latency.
  int access_memory(Warp& warp, const Instruction& in, u32 lanes) {
    const int bytes = in.bits / 8, count = in.operation == ST   ? in.n_sources - 1
                                           : in.operation == LD ? in.n_targets
                                                                : 1;
    const Kind kind = in.operation == ATOM || in.is_volatile ? ATOMIC : in.operation == ST ? WRITE : READ;
    has_seen_others_ |= kind == ATOMIC && lanes && fenced_.back();
    u64 lines[WARP];
    int n_lines = 0, latency = in.latency;
    for_lanes(lanes, [&](int lane) {
      u64 address = warp.at(in.sources[0])[lane] + in.offset;
      const u64 depot = warp.at(DEPOT)[lane], size = bytes * count;
      int space = in.space;
      if (space == GENERIC)
        space = address - (u64)parameters < sizeof parameters ? PARAM
                : address - (u64)depots_ < sizeof depots_     ? LOCAL
                                                              : GLOBAL;
      if (space == SHARED) address = (u64)shared_ + (u32)address;
      if (checks_) {
        const auto lies_in = [&](u64 start, u64 length) {
          return address >= start && address + size <= start + length;
        };
        Shadow* shadow = space == GLOBAL ? shadow_of(address, size) : nullptr;
        if (space == SHARED && lies_in((u64)shared_, function_->shared_bytes))
          shadow = &shared_shadow_[address - (u64)shared_];
        const bool is_private = space == PARAM ? lies_in((u64)parameters, parameter_bytes_)
                                               : space == LOCAL && lies_in(depot, function_->depot_bytes);
        if (!shadow && !is_private) return void(fault("an access outside all buffers", in));
        if (address % size) return void(fault("a misaligned access", in));
        for (u64 i = 0; shadow && i < size; ++i) check(shadow[i], kind, warp, lane, in, space);
      }
      if (space == GLOBAL) {
        if (std::find(lines, lines + n_lines, address >> 7) == lines + n_lines) lines[n_lines++] = address >> 7;
        if (misses(address) || kind == ATOMIC) ++counts_->misses, latency = MISS_CYCLES;
      }
      transfer(warp, in, lane, (u8*)address, bytes, count);
    });
    counts_->lines += n_lines, counts_->atomics += in.operation == ATOM && n_lines == 1;
    return latency + n_lines;
  }

  // A block has a cache of 4096 sectors of 32 bytes, which is empty when it starts.
  bool misses(u64 address) {
    const u64 sector = address >> 5, tag = sector ^ cache_owner_ << 44;
    return std::exchange(cache_[sector * 0x9E3779B97F4A7C15ull >> 52], tag) != tag;
  }

  static void transfer(Warp& warp, const Instruction& in, int lane, u8* at, int bytes, int count) {
    for (int i = 0; i < count; ++i, at += bytes) {
      const auto put = [&](u64 value) { bytes == 4 ? std::memcpy(at, &value, 4) : std::memcpy(at, &value, bytes); };
      if (in.operation == ST) {
        put(warp.at(in.sources[i + 1])[lane]);
        continue;
      }
      const i64 old = extended(bytes == 4   ? *(u32*)at
                               : bytes == 8 ? *(u64*)at
                               : bytes == 2 ? *(uint16_t*)at
                                            : *at,
                               in.bits, in.is_signed);
      if (in.operation == ATOM) {
        const i64 given = extended(warp.at(in.sources[1])[lane], in.bits, in.is_signed);
        const bool is_less = in.is_signed ? old < given : (u64)old < (u64)given;
        const int how = in.detail;
        put(how == ADD                ? old + given
            : how == OR               ? old | given
            : how == AND              ? old & given
            : how == EXCH             ? given
            : is_less == (how == MIN) ? old
                                      : given);
      }
      warp.at(in.targets[i])[lane] = old;
    }
  }

  Shadow* shadow_of(u64 address, u64 size) {
    auto found = allocations_.upper_bound(address);
    if (found == allocations_.begin()) return nullptr;
    const auto& [start, allocation] = *--found;
    return address + size <= start + allocation.size ? allocation.shadow + (address - start) : nullptr;
  }

  // Only the end of a launch, a barrier of the block and a __syncwarp order the accesses of different threads. Those
  // of two blocks are also ordered by a fence after the first, and by an atomic between two fences before the second.
  void check(Shadow& byte, Kind kind, const Warp& warp, int lane, const Instruction& in, int space) {
    const u64 thread = warp.first_thread + lane;
    const auto spread_with = [&](const Accesses& earlier) {
      return std::max<int>(earlier.spread,
                           thread == earlier.thread ? 0 : 64 - __builtin_clzll(thread ^ earlier.thread));
    };
    const auto is_ordered = [&](const Accesses& earlier) {
      const int spread = spread_with(earlier);
      if (earlier.thread < first_of_launch_) return true;
      const size_t block = (earlier.thread - first_of_launch_) / MAX_BLOCK;
      if (1 << std::min(spread, 30) > MAX_BLOCK && acquired_ && earlier.tick < fenced_[block] &&
          (acquired_ < block_synced_ || !(thread % MAX_BLOCK)))
        return true;
      return !spread || (1 << std::min(spread, 30) <= WARP && earlier.tick < warp.synced) ||
             (1 << std::min(spread, 30) <= MAX_BLOCK && earlier.tick < block_synced_);
    };
    if (in.operation != ST && !byte.is_written) fault("a read of memory that nothing has written", in);
    if (!is_ordered(byte.writes) || (kind != READ && !is_ordered(byte.reads)) ||
        (kind != ATOMIC && !is_ordered(byte.atomics)))
      fault(space == SHARED ? "a race in shared memory" : "a race in global memory", in);
    Accesses& own = kind == READ ? byte.reads : kind == WRITE ? byte.writes : byte.atomics;
    own = {thread, (u64)(is_ordered(own) ? 0 : spread_with(own)), tick_};
    byte.is_written |= in.operation != LD;
  }

  const bool checks_;
  const Function* function_ = nullptr;
  Counts* counts_ = nullptr;
  std::map<u64, Allocation> allocations_;
  std::vector<Warp> warps_;
  std::vector<Shadow> shared_shadow_;
  std::minstd_rand random_;
  u64 next_thread_ = MAX_BLOCK, first_of_launch_ = 0, tick_ = 0, block_synced_ = 0, nanoseconds_ = 0;
  std::vector<u64> fenced_;  // the tick of the last fence of each block, in the order in which they have run
  u64 acquired_ = 0;         // the tick of the fence from which on this block sees what the others have fenced
  bool has_seen_others_ = false;
  u64 cache_[4096] = {}, cache_owner_ = 0;
  int parameter_bytes_ = 0;
  bool any_at_barrier_ = false;
  alignas(16) u8 shared_[SHARED_BYTES], depots_[MAX_BLOCK][DEPOT_BYTES];
};

}  // namespace

extern "C" {
const char* operation_names() { return OPERATIONS(AS_TEXT); }
u64 parameter_address() { return (u64)parameters; }
void* create(int checks) { return new Machine(checks); }
void destroy(Machine* machine) { delete machine; }
int add_function(Machine* machine, const char* name, const Instruction* code, int length, const u64* constants,
                 int n_constants, int registers, int shared_bytes, int depot_bytes) {
  if (shared_bytes > SHARED_BYTES || depot_bytes > DEPOT_BYTES) return -1;
  machine->functions.push_back(
      {name, {code, code + length}, {constants, constants + n_constants}, registers, shared_bytes, depot_bytes});
  return machine->functions.size() - 1;
}
void allocate(Machine* machine, u64 address, u64 size) { machine->allocate(address, size); }
void release(Machine* machine, u64 address) { machine->free(address); }
void note_written(Machine* machine, u64 address, u64 size) { machine->note_written(address, size); }
// Returns a line for each fault.
const char* launch(Machine* machine, int function, const void* arguments, int size, int columns, int rows, int block,
                   Counts* counts, int seed) {
  machine->launch(function, arguments, size, columns, rows, block, counts, seed);
  machine->report.clear();
  for (const std::string& fault : std::exchange(machine->faults, {})) machine->report += fault + "\n";
  return machine->report.c_str();
}
}
