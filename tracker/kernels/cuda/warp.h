// These functions keep a warp's lanes busy when each of them has another amount of work. All its threads must make each
// of these calls together. Work keeps its order, so records come out as they would from one thread.
#pragma once
#include "core/team.h"

namespace tracker {

// A block has at most so many threads. tracker/runtime/_card.py has the same number.
constexpr int MAX_BLOCK = 128;

// Returns the shared memory of this thread's warp.
template <class Memory>
DEVICE Memory& warp_memory() {
  __shared__ Memory of_warps[MAX_BLOCK / TEAM_SIZE];
  return of_warps[threadIdx.x / TEAM_SIZE];
}

// Returns the sum of `value` over this lane and those before it.
DEVICE int sum_through_lane(int value) {
  UNROLL for (int distance = 1; distance < TEAM_SIZE; distance *= 2) {
    const int other = __shfl_up_sync(~0u, value, distance);
    value += team_rank() >= distance ? other : 0;
  }
  return value;
}

// Returns how many of the first 31 lanes have a value of at most `bound`. The values must not fall from lane to lane.
DEVICE int lanes_up_to(int value, int bound) {
  int lanes = 0;
  UNROLL for (int step = TEAM_SIZE / 2; step; step /= 2) lanes +=
      team_read(value, lanes + step - 1) <= bound ? step : 0;
  return lanes;
}

// A Task is what one lane gets in a round of `spread`.
struct Task {
  bool exists;
  int owner;     // This lane brought the task.
  int number;    // This is its number among that lane's tasks.
  bool is_last;  // It tells whether no round follows, and is the same for all lanes.
};

// Each lane brings `count` tasks, and visit(task) deals them all out, one to a lane. There is at least one round.
template <class Visit>
DEVICE void spread(int count, Visit visit) {
  const int through = sum_through_lane(count), total = team_read(through, TEAM_SIZE - 1);
  int first = 0;
  do {
    const int own = first + team_rank(), owner = lanes_up_to(through, own);
    first += TEAM_SIZE;
    Task task;
    task.exists = own < total, task.is_last = first >= total;
    task.owner = owner, task.number = own - team_read(through - count, owner);
    visit(task);
  } while (first < total);
}

// Calls visit(exists, item, is_last) for the items in order, one to a lane, until they end or the table is full.
template <class Emitter, class Visit>
DEVICE void for_items(Range items, const Emitter& emit, Visit visit) {
  for (int first = items.begin; first < items.end && !emit.is_past_limit; first += TEAM_SIZE)
    visit(first + team_rank() < items.end, first + team_rank(), first + TEAM_SIZE >= items.end);
}

struct alignas(8) Pair {
  int first;
  int second;
};
KEEP_ORDER(Pair, MEMBER(first), MEMBER(second));

// Pairs that have passed a cheap cut wait here until there is one for every lane.
struct PairQueue {
  struct Memory {
    Pair waiting[2 * TEAM_SIZE];
  };
  Memory& memory;
  int count = 0;

  // Calls work(exists, pair) whenever the lanes can be filled, and for the rest if nothing follows.
  template <class Work>
  DEVICE void offer(bool passes, Pair pair, bool is_last, Work work) {
    const u32 votes = team_vote(passes);
    if (passes) memory.waiting[count + votes_before(votes)] = pair;
    count += count_bits(votes);
    while (count >= (is_last ? 1 : TEAM_SIZE)) {
      team_sync();
      const bool exists = team_rank() < count;
      const Pair own = memory.waiting[exists ? team_rank() : 0];
      team_sync();
      count = max(count - TEAM_SIZE, 0);
      if (team_rank() < count) memory.waiting[team_rank()] = memory.waiting[TEAM_SIZE + team_rank()];
      team_sync();
      work(exists, own);
    }
  }
};

// Held is the emitter of one lane's task, which gives one record at most.
template <class Record>
struct Held {
  bool exists = false;
  int item;
  Record record;
  DEVICE void push(int of_item, const Record& own) { exists = true, item = of_item, record = own; }
};

// Runs work(held) in the lanes that have a task, and emits what they give in the order of the lanes.
template <class Emitter, class Work>
DEVICE void emit_from_lanes(Emitter& emit, bool has_task, Work work) {
  Held<typename Emitter::Record> held;
  if (has_task) work(held);
  emit.push_if(held.exists, held.item, held.record);
}

}  // namespace tracker
