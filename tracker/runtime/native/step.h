// One launch of a kernel on the CPU: by one thread, or in chunks by as many as join in.
#pragma once
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "core/lanes.h"
#include "kernel.h"

// Replaces each count with `sum` plus the counts before it.
inline void running_sums(int* counts, int length, u32 sum) {
  int i = 0;
#if TRACKER_WIDTH >= 8
  // Shifts within a half cost least.
  __m256i before = _mm256_set1_epi32(sum);
  for (; i + 8 <= length; i += 8) {
    const __m256i own = _mm256_loadu_si256((const __m256i*)(counts + i));
    __m256i through = _mm256_add_epi32(own, _mm256_slli_si256(own, 4));
    through = _mm256_add_epi32(through, _mm256_slli_si256(through, 8));
    const __m256i halves = _mm256_shuffle_epi32(through, 0xff), swapped = _mm256_permute2x128_si256(halves, halves, 1);
    through = _mm256_add_epi32(through, _mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xf0));
    _mm256_storeu_si256((__m256i*)(counts + i), _mm256_add_epi32(before, _mm256_sub_epi32(through, own)));
    before = _mm256_add_epi32(before, _mm256_add_epi32(halves, swapped));
  }
  sum = _mm256_extract_epi32(before, 0);
#endif
  for (; i < length; ++i) sum += std::exchange(counts[i], (int)sum);
}

inline void pause_briefly(int attempt) {
#if defined(__x86_64__)
  if (attempt < 2000) return __builtin_ia32_pause();
#endif
  // The thread that is waited for may have lost its core, under a CPU quota for one.
  attempt < 2200 ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(50));
}

// A thread's own memory for rows that are not yet in their table. It is kept from step to step.
struct Arena {
  static constexpr size_t ENOUGH = 1 << 20;
  std::vector<char> bytes = std::vector<char>(1 << 16);
};

class Step {
 public:
  Step(const KernelInfo& kernel, const void* arguments, Range items, const std::atomic<bool>& cancelled)
      : kernel_(kernel), arguments_(arguments), cancelled_(cancelled), items_(items) {
    if (expands()) out_ = ((const Preamble*)arguments)->out, start_ = out_.base->at;
    is_skipped_ = kernel.may_explode && out_.follows_overflow();
  }

  int size() const { return items_.end - items_.begin; }
  int grain() const { return kernel_.grain; }
  bool is_worth_sharing() const { return size() >= 2 * kernel_.grain && !is_skipped_; }

  // Steps that share a table take turns at its end. Until it is this one's, its rows wait in the arenas.
  bool has_table() const { return !expands() || has_table_.load(std::memory_order_acquire); }
  bool take_table() {
    if (has_table()) return true;
    if (__atomic_exchange_n(&out_.total->turn, 1, __ATOMIC_ACQUIRE)) return false;
    start_ = out_.base->at + out_.total->at;
    has_table_.store(true, std::memory_order_release);
    return true;
  }

  // Emits straight into the table, which it must have.
  void run_alone(Arena& arena) {
    const int piece = 16 * kernel_.grain;
    Rows rows(*this, arena, 0);
    if (expands()) rows.write_into_table();
    for (int first = items_.begin; first < items_.end && !is_over(); first += piece) {
      const Range items = {first, std::min(first + piece, items_.end)};
      const i64 before = rows.count();
      run(items, rows);
      if (expands() && !is_over()) set_offsets(items, before);
    }
    close(rows.count());
  }

  // Threads take chunks of this size in this order.
  void cut_into_chunks(int chunk_size, std::vector<int> order) {
    chunk_size_ = chunk_size, order_ = std::move(order), is_in_order_ = std::is_sorted(order_.begin(), order_.end());
    counts_.reset(new std::atomic<i64>[order_.size()]);
    for (size_t chunk = 0; chunk < order_.size(); ++chunk) counts_[chunk] = -1;
  }
  bool has_chunks() const { return next_.load(std::memory_order_relaxed) < (int)order_.size(); }

  // Runs chunks until none is left. The rows of a chunk wait in the arena until all before it are counted.
  // `meanwhile` may do other work while another step has the table.
  void join(Arena& arena, const std::function<void()>& meanwhile) {
    std::vector<Finished> waiting;
    std::vector<i64> rows_before = {0};
    const auto drain = [&] {
      for (int attempt = 0; !waiting.empty(); ++attempt) {
        if (!has_table()) meanwhile();
        pause_briefly(attempt), place(waiting, rows_before, arena);
      }
    };
    for (int turn; (turn = next_++) < (int)order_.size();) {
      const int chunk = order_[turn];
      Rows rows(*this, arena, waiting.empty() ? 0 : waiting.back().end);
      if (!is_over()) run(items_of(chunk), rows);
      if (!expands()) continue;
      waiting.push_back({chunk, rows.arena_begin, rows.arena_end()});
      total_ += rows.count();
      counts_[chunk].store(rows.count(), std::memory_order_release);
      place(waiting, rows_before, arena);
      // The arena starts over only when it is empty. Out of order, a chunk may wait for one that nobody has yet.
      if (is_in_order_ && !waiting.empty() && waiting.back().end > Arena::ENOUGH) drain();
    }
    drain();
  }
  // Once every thread has left `join`.
  void close_shared() {
    for (int attempt = 0; !take_table(); ++attempt) pause_briefly(attempt);
    close(total_);
  }

  std::atomic<int> helpers{0};

 private:
  struct Finished {
    int chunk;
    size_t begin, end;  // in the arena
  };

  // Rows go to the table or the arena while the table can hold them. After that they are only counted.
  struct Rows final : Sink {
    Rows(Step& step, Arena& arena, size_t begin) : step(step), arena(arena), arena_begin(begin) {
      counts = step.out_.offsets;
      if (step.expands()) use_arena(begin);
    }
    void write_into_table() {
      first = next = step.out_.rows + (size_t)step.start_ * row_bytes();
      // Tables have a spare row, for a push_if that does not keep.
      limit = step.out_.rows + ((size_t)step.out_.capacity + 1) * row_bytes();
    }
    void use_arena(size_t at) {
      first = arena.bytes.data() + arena_begin;
      next = arena.bytes.data() + at;
      limit = next + (arena.bytes.size() - at) / row_bytes() * row_bytes();
    }
    void make_room() override {
      const i64 rows = step.total_ + count();
      if (rows > step.out_.most_rows() || step.is_over()) throw TooManyRows();
      size_t at = arena_begin;
      if (step.fits(rows))
        at = next - arena.bytes.data();
      else
        dropped += (next - first) / row_bytes();
      if (arena.bytes.size() - at < 4096) arena.bytes.resize(arena.bytes.size() * 3 / 2);
      use_arena(at);
    }
    i64 count() const { return step.expands() ? dropped + reserved + (next - first) / row_bytes() : 0; }
    size_t arena_end() const { return next - arena.bytes.data(); }
    size_t row_bytes() const { return step.kernel_.row_bytes; }

    Step& step;
    Arena& arena;
    size_t arena_begin;
    char* first = nullptr;
    i64 dropped = 0;
  };

  bool expands() const { return kernel_.row_bytes; }
  bool fits(i64 rows) const { return start_ + rows <= out_.capacity; }
  bool is_over() const {
    return is_skipped_ || is_past_limit_ || is_out_of_memory_ || cancelled_.load(std::memory_order_relaxed);
  }
  Range items_of(int chunk) const {
    const int first = items_.begin + chunk * chunk_size_;
    return {first, std::min(first + chunk_size_, items_.end)};
  }

  void run(Range items, Rows& rows) {
    if (kernel_.has_offsets) std::fill(out_.offsets + items.begin, out_.offsets + items.end, 0);
    try {
      kernel_.run(arguments_, items, &rows);
    } catch (const TooManyRows&) {
      is_past_limit_ = true;
    } catch (const std::bad_alloc&) {
      is_out_of_memory_ = true;
    }
  }

  void set_offsets(Range items, i64 rows_before) {
    if (!kernel_.has_offsets) return;
    // They may wrap, but then the rows do not fit.
    running_sums(out_.offsets + items.begin, items.end - items.begin, (u32)(start_ + rows_before));
  }

  void place(std::vector<Finished>& waiting, std::vector<i64>& rows_before, const Arena& arena) {
    if (!take_table()) return;
    for (i64 count; rows_before.size() <= order_.size() &&
                    (count = counts_[rows_before.size() - 1].load(std::memory_order_acquire)) >= 0;)
      rows_before.push_back(rows_before.back() + count);
    const auto try_to_place = [&](const Finished& done) {
      if (done.chunk + 1 >= (int)rows_before.size()) return false;
      // Rows are dropped only once the total is known not to fit.
      if (is_over() || !fits(rows_before[done.chunk + 1])) return true;
      char* to = out_.rows + (size_t)(start_ + rows_before[done.chunk]) * kernel_.row_bytes;
      std::memcpy(to, arena.bytes.data() + done.begin, done.end - done.begin);
      set_offsets(items_of(done.chunk), rows_before[done.chunk]);
      return true;
    };
    waiting.erase(std::remove_if(waiting.begin(), waiting.end(), try_to_place), waiting.end());
  }

  void close(i64 rows) {
    if (!expands()) return;
    const bool is_whole = !is_over() && fits(rows);
    if (is_past_limit_) rows = out_.most_rows() + (i64)1;
    if (!is_whole) std::fill(out_.offsets + items_.begin, out_.offsets + items_.end, start_.load());
    out_.set_piece(start_, rows, is_whole, items_.end);
    out_.total->wanted += rows, out_.total->at += is_whole ? (int)rows : 0;
    __atomic_store_n(&out_.total->turn, 0, __ATOMIC_RELEASE);
    if (is_out_of_memory_) throw std::bad_alloc();
  }

  const KernelInfo& kernel_;
  const void* arguments_;
  const std::atomic<bool>& cancelled_;
  Range items_;
  Output<char> out_ = {};
  int chunk_size_ = 0;
  bool is_skipped_, is_in_order_ = true;
  std::atomic<int> start_{0};  // no later than the true one, until the step has the table
  std::vector<int> order_;
  std::unique_ptr<std::atomic<i64>[]> counts_;
  std::atomic<int> next_{0};
  std::atomic<i64> total_{0};
  std::atomic<bool> has_table_{false}, is_past_limit_{false}, is_out_of_memory_{false};
};
