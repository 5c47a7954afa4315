// A team works on one long item, such as a frame or a vertex: it is a warp on a GPU, and one thread on a CPU.
// All its members must make each of these calls together. Sums have a fixed order, so they round alike everywhere.
#pragma once
#include "core/lanes.h"

namespace tracker {

#ifdef __CUDA_ARCH__

constexpr int TEAM_SIZE = 32;
DEVICE int team_rank() { return threadIdx.x % TEAM_SIZE; }
// Returns a bit for each member that says yes.
DEVICE u32 team_vote(bool yes) { return __ballot_sync(~0u, yes); }
// Returns the value that the member with this rank has.
template <class T>
DEVICE T team_read(T value, int rank) {
  return __shfl_sync(~0u, value, rank);
}
// Orders the members' reads and writes before the call against those after it.
DEVICE void team_sync() { __syncwarp(); }

#else

constexpr int TEAM_SIZE = 1;
DEVICE int team_rank() { return 0; }
DEVICE u32 team_vote(bool yes) { return yes; }
template <class T>
DEVICE T team_read(T value, int) {
  return value;
}
DEVICE void team_sync() {}

#endif

// Returns how many of the votes are those of members before this one.
DEVICE int votes_before(u32 votes) { return count_bits(votes & ((1u << team_rank()) - 1)); }

// Calls visit(rank) for each vote, in order.
template <class Visit>
DEVICE void for_votes(u32 votes, Visit visit) {
  for (; votes; votes &= votes - 1) visit(lowest_bit(votes));
}

// Joins the values of all members. The order must not matter to `join`.
template <class T, class Join>
DEVICE T team_join(T value, Join join) {
  UNROLL for (int distance = 1; distance < TEAM_SIZE; distance *= 2) value =
      join(value, team_read(value, team_rank() ^ distance));
  return value;
}
DEVICE int team_sum(int value) {
  return team_join(value, [](int a, int b) LAMBDA { return a + b; });
}
template <class T>
DEVICE T team_max(T value) {
  return team_join(value, [](T a, T b) LAMBDA { return a > b ? a : b; });
}

// TeamSums makes N sums over numbered terms. Term i goes to part i % PARTS, and the upper half of the parts is added to
// the lower half until one part is left. That order does not depend on the size of the team.
template <int N>
struct TeamSums {
  static constexpr int PARTS = 32, OWN = PARTS / (TEAM_SIZE * WIDTH);
  Floats parts[OWN][N] = {};

  // Adds the WIDTH terms from `number` on, which is a multiple of WIDTH. The member whose rank is number % TEAM_SIZE
  // must make the call.
  DEVICE void add(int number, const Floats (&terms)[N]) {
    UNROLL for (int i = 0; i < N; ++i) parts[(u32)number / WIDTH % OWN][i] += terms[i];
  }
  DEVICE void add_to(float (&total)[N]) {
    UNROLL for (int i = 0; i < N; ++i) {
      UNROLL for (int half = OWN / 2; half; half /= 2) UNROLL for (int j = 0; j < half; ++j) parts[j][i] +=
          parts[j + half][i];
      Floats sum = parts[0][i];
      UNROLL for (int half = TEAM_SIZE * WIDTH / 2; half; half /= 2) sum += other_half(sum, half);
      total[i] += lane(sum, 0);
    }
  }

 private:
  DEVICE static Floats other_half(Floats values, int half) {
#if TRACKER_WIDTH == 1
    return team_read(values, team_rank() ^ half);
#else
    return permuted(values, lane_numbers() ^ half);
#endif
  }
};

// Keeps the values for which keep(number) holds, in order, and returns how many they are.
template <class T, class Keep>
DEVICE int team_compact(T* values, int count, Keep keep) {
  int kept = 0;
  for (int first = 0; first < count; first += TEAM_SIZE) {
    const int i = first + team_rank();
    const bool is_kept = i < count && keep(i);
    T value = {};
    if (is_kept) value = values[i];
    const u32 votes = team_vote(is_kept);
    team_sync();
    if (is_kept) values[kept + votes_before(votes)] = value;
    kept += count_bits(votes);
  }
  team_sync();
  return kept;
}

}  // namespace tracker
