// The rules by which candidates that share hits compete. "Selection" in docs/algorithm.md describes them.
#pragma once
#include "model/records.h"

namespace tracker {

// A claim on a hit is one word, and the lowest claim wins:
//   claim = rounds_left 2^62 + rank 2^30 + number.
// The rank falls as the score rises, and the candidate's number, which limits.candidates keeps below 2^30, breaks ties.
// Each round has fewer rounds left than the one before, so the claims of earlier rounds lapse without being cleared.
constexpr int CLAIM_NUMBER_BITS = 30;
constexpr u64 NO_CLAIM = ~0ull;
DEVICE u64 claim_of(const Candidate& candidate, int number, int rounds_left) {
  return ((u64)rounds_left << 32 | candidate.rank()) << CLAIM_NUMBER_BITS | (u32)number;
}
DEVICE int claimant(u64 claim) { return (int)(claim % (1 << CLAIM_NUMBER_BITS)); }
// Tells whether one winner's claim ranks before another's, whichever rounds they have won in.
DEVICE bool ranks_before(u64 claim, u64 other) { return claim << 2 < other << 2; }

// A followed candidate has taken the best hit of each layer and kept no second choice, so it may give up a few hits to
// a winner. It is out once lost > hits / 4.
DEVICE bool has_lost_too_many(int lost, int hits) { return 4 * lost > hits; }

// Each lost hit takes its share of the score along, and leaves a hole, which costs 3 = -ln(5 %):
//   score' = score - lost (|score| / hits + 3).
DEVICE float score_after_losing(float score, int lost, int hits) {
  constexpr float cost_of_hole = 3.f;
  return score - lost * (abs(score) / hits + cost_of_hole);
}

}  // namespace tracker
