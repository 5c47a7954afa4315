// This file runs an expand on the blocks of one launch.
//
// Each block counts the records of its share of the items. The one that finishes last finds the place of each share's
// rows. The last few to finish wait for that, and write the rows: from the stash, or by running the items again.
#pragma once
#include "cuda/searches.h"

namespace tracker {

// A benchmark fixes this at compile time, to show what a run-time size costs.
#ifndef BLOCK_SIZE
#define BLOCK_SIZE ((int)blockDim.x)
#endif

// A share has at least so many rounds, so that a warp's queues fill.
constexpr int LEAST_ROUNDS = 2;
// So many blocks of a step wait to write the rows, and the others make way for other launches. The blocks of a costly
// kernel end far apart, so few of them wait, and the steps of a bundle share that number.
template <class Kernel>
DEVICE int most_writers() {
  return IS_COSTLY<Kernel> ? 256 / (int)gridDim.y : 512;
}

// An item has so many threads.
template <class Kernel>
constexpr int ITEM_THREADS = IS_TEAMWORK<Kernel> ? TEAM_SIZE : 1;

// Shares cuts the items of an expand into consecutive shares, each of which fills a block for some rounds. There is
// always at least one share.
template <class Kernel>
struct Shares {
  Range items;
  int size, count;

  DEVICE static int items_at_once() { return BLOCK_SIZE / ITEM_THREADS<Kernel>; }
  DEVICE explicit Shares(const Items& all) : items{all.begin->at, all.end->at} {
    const int rounds = max(items.end - items.begin - 1, 0) / items_at_once() + 1;
    const int rounds_each = max((rounds - 1) / (int)gridDim.x + 1, LEAST_ROUNDS);
    size = rounds_each * items_at_once(), count = (rounds - 1) / rounds_each + 1;
  }
  DEVICE static Range part(Range whole, int number, int size) {
    const int begin = whole.begin + min(number * size, whole.end - whole.begin);
    return {begin, begin + min(size, whole.end - begin)};
  }
  DEVICE Range of_block(int share) const { return part(items, share, size); }
  DEVICE Range of_warp(int share) const {
    return part(of_block(share), threadIdx.x / TEAM_SIZE, size / (BLOCK_SIZE / TEAM_SIZE));
  }
};

// Returns the sum of `value` over the threads before this one, and sets `total` to the sum over the block.
DEVICE int scan_block(int value, int& total) {
  __shared__ int of_warps[MAX_BLOCK / TEAM_SIZE];
  int through = sum_through_lane(value);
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

// The block's first thread calls work() after all that the block has done so far, and every thread gets the result.
template <class Work>
DEVICE int once_for_block(Work work) {
  __shared__ int result;
  __syncthreads();
  if (!threadIdx.x) result = work();
  __syncthreads();
  return result;
}

// This emitter counts an item's records, and with `fills` it also writes them.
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

// A kernel that is not costly runs each item twice. Between the two, the item's offset holds its count.
template <class Kernel>
struct RunTwice {
  typedef typename decltype(Kernel::out)::Record Record;
  static constexpr int THREADS = ITEM_THREADS<Kernel>;

  // Returns this thread's part of the share's records.
  DEVICE static int count(const Kernel& kernel, const Shares<Kernel>& shares, int share) {
    const Range items = shares.of_block(share);
    int own = 0;
    for (int item = items.begin + threadIdx.x / THREADS; item < items.end; item += shares.items_at_once()) {
      Filler<Record, IS_TEAMWORK<Kernel>, false> emit = {nullptr, 0};
      run_items(kernel, {item, item + 1}, emit);
      if (threadIdx.x % THREADS == 0) own += kernel.out.offsets[item] = emit.count;
    }
    return own;
  }

  DEVICE static void fill(const Kernel& kernel, const Shares<Kernel>& shares, int share, int next, bool fits) {
    const Range items = shares.of_block(share);
    for (int first = items.begin; first < items.end; first += shares.items_at_once()) {
      const int item = first + threadIdx.x / THREADS;
      const bool is_own = item < items.end && threadIdx.x % THREADS == 0;
      int count = is_own && fits ? kernel.out.offsets[item] : 0, total, offset = next + scan_block(count, total);
      next += total;
      if (is_own) kernel.out.offsets[item] = offset;
      if (IS_TEAMWORK<Kernel>) count = team_read(count, 0), offset = team_read(offset, 0);
      Filler<Record, IS_TEAMWORK<Kernel>, true> emit = {kernel.out.rows + offset, 0};
      if (count) run_items(kernel, {item, item + 1}, emit);
    }
  }
};

// The records that a warp emits at once lie side by side in the stash, and are linked to those that it emitted before.
struct alignas(16) StashLink {
  int item;
  int size;      // The set has so many records.
  int through;   // The warp has emitted so many records up to the end of the set.
  int previous;  // This is the first slot of the set before, or -1.
};
KEEP_ORDER(StashLink, MEMBER(item), MEMBER(size), MEMBER(through), MEMBER(previous));
// A slot of the stash. tracker/runtime/_plan.py reserves this size for each row.
template <class Record>
struct Stashed {
  StashLink link;
  Record record;
};

// This emitter serves a whole warp, and takes the slots for all its lanes with one atomic.
template <class Row>
struct Stasher {
  typedef Row Record;
  const Output<Record>& out;
  int count = 0, last = -1;
  bool is_past_limit = false;

  DEVICE void push_if(bool keep, int item, const Record& record) {
    const u32 votes = team_vote(keep);
    if (!votes || is_past_limit) return;
    const int size = count_bits(votes);
    i64 first = 0;
    if (!team_rank()) first = atomic_add(&out.total->wanted, (i64)size);
    first = team_read(first, 0), count += size;
    if (keep && first + size <= out.capacity)
      ((Stashed<Record>*)out.stash)[first + votes_before(votes)] = {{item, size, count, last}, record};
    last = (int)first, is_past_limit = first + size > out.most_rows();
  }
};

// A costly kernel runs once. Until the rows are written, the offset of a warp's first item names its last set.
template <class Kernel>
struct RunOnce {
  typedef typename decltype(Kernel::out)::Record Record;

  DEVICE static int count(const Kernel& kernel, const Shares<Kernel>& shares, int share) {
    const Range items = shares.of_warp(share);
    Stasher<Record> emit = {kernel.out};
    run_in_warp(kernel, items, emit);
    if (team_rank() || items.begin == items.end) return 0;
    kernel.out.offsets[items.begin] = emit.last;
    return emit.count;
  }

  DEVICE static void fill(const Kernel& kernel, const Shares<Kernel>& shares, int share, int next, bool fits) {
    const auto* stash = (const Stashed<Record>*)kernel.out.stash;
    Range items = shares.of_warp(share);  // The offsets of these items are still to be written.
    int slot = fits && items.begin < items.end ? kernel.out.offsets[items.begin] : -1, total;
    const int start = next + team_read(scan_block(slot < 0 || team_rank() ? 0 : stash[slot].link.through, total), 0);
    while (slot >= 0) {
      const StashLink set = stash[slot].link;
      const int first_row = start + set.through - set.size;
      int own_item = items.end;
      if (team_rank() < set.size) {
        own_item = stash[slot + team_rank()].link.item;
        kernel.out.rows[first_row + team_rank()] = stash[slot + team_rank()].record;
      }
      if (HAS_OFFSETS<Kernel>) {
        const int last_item = team_read(own_item, TEAM_SIZE - 1);
        for (int first = set.item + 1; first < items.end; first += TEAM_SIZE) {
          const int item = first + team_rank(), before = lanes_up_to(own_item, item - 1) + (last_item < item);
          if (item < items.end) kernel.out.offsets[item] = first_row + before;
        }
      }
      items.end = set.item + 1, slot = set.previous;
    }
    for (int item = items.begin + team_rank(); HAS_OFFSETS<Kernel> && item < items.end; item += TEAM_SIZE)
      kernel.out.offsets[item] = start;
  }
};

// Turns the shares' totals into the rows before each, and takes room in the table for all.
template <class Kernel>
DEVICE void place_shares(const Kernel& kernel, int shares) {
  const auto& out = kernel.out;
  const int each = (shares - 1) / BLOCK_SIZE + 1, first = threadIdx.x * each, end = min(first + each, shares);
  int own = 0, count;
  for (int share = first; share < end; ++share) own += out.share_totals[share];
  for (int share = first, before = scan_block(own, count); share < end; ++share) {
    const int total = out.share_totals[share];
    out.share_totals[share] = before, before += total;
  }
  if (threadIdx.x) return;
  // Stashed records are counted already. If all that any step has counted fits, so does all that is placed.
  const int unseen = IS_COSTLY<Kernel> ? 0 : count;
  const bool fits = out.base->at + atomic_add(&out.total->wanted, (i64)unseen) + unseen <= out.capacity &&
                    !(MAY_EXPLODE<Kernel> && out.follows_overflow());
  out.set_piece(out.base->at + (fits ? atomic_add(&out.total->at, count) : 0), count, fits, kernel.items.end->at);
}

template <class Kernel, class Way>
DEVICE void expand_items(const Kernel& kernel, Way) {
  // One word counts the blocks that have started and those that have counted. Another counts the shares that have
  // been taken for writing, and says when they have their places.
  constexpr int STARTED = 1 << 16, PLACED = 1 << 30;
  const auto& out = kernel.out;
  int *const progress = &out.piece[0].turn, *const taken = &out.piece[1].turn;
  const Shares<Kernel> shares(kernel.items);
  if ((int)blockIdx.x >= shares.count) return;

  if (!threadIdx.x) atomic_add(progress, STARTED);
  // Whatever cuts the work short here keeps the step from fitting in `place_shares`.
  const bool is_skipped = MAY_EXPLODE<Kernel> && team_vote(out.follows_overflow());
  int total;
  scan_block(is_skipped ? 0 : Way::count(kernel, shares, blockIdx.x), total);
  const int seen = once_for_block([&] {
    out.share_totals[blockIdx.x] = total;
    __threadfence();
    const int before = atomic_add(progress, 1);
    __threadfence();
    return before;
  });

  // A block may wait only for blocks that have started, since another might need its place on the multiprocessor.
  const int still_counting = shares.count - 1 - seen % STARTED;
  if (seen / STARTED < shares.count || still_counting >= most_writers<Kernel>()) return;
  if (!still_counting) place_shares(kernel, shares.count);
  once_for_block([&] {
    if (!still_counting) __threadfence(), atomic_or(taken, PLACED);
    while (atomic_load(taken) < PLACED) pause_briefly();
    __threadfence();
    return 0;
  });

  const bool fits = out.piece[1].wanted == out.piece[1].at;
  for (int share; (share = once_for_block([&] { return atomic_add(taken, 1) - PLACED; })) < shares.count;)
    Way::fill(kernel, shares, share, out.piece[0].at + (fits ? out.share_totals[share] : 0), fits);
}

template <class Kernel>
DEVICE void expand_items(const Kernel& kernel) {
  if constexpr (IS_COSTLY<Kernel>)
    expand_items(kernel, RunOnce<Kernel>());
  else
    expand_items(kernel, RunTwice<Kernel>());
}

}  // namespace tracker
