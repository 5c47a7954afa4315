// Selection chooses among candidates that share hits. The result equals a serial greedy choice by score, with ties
// broken by the candidates' numbers.
//
// In each round all undecided candidates claim their hits. Those that own all of theirs win and take them, and those
// whose hits are all still free try again. Only a followed candidate may give up hits, and it then counts as a new one.
// model/selection.h has the rules.
#pragma once
#include "core/team.h"
#include "model/selection.h"

namespace tracker {

// The table of a pass's candidates, and what a round does with one of them.
struct Candidates {
  const Candidate* rows;
  const int* hits;  // `max_hits` places for each candidate, which it fills from the inside out
  int max_hits;

  DEVICE const int* hits_of(int candidate) const { return hits + (i64)candidate * max_hits; }
  DEVICE void claim(int candidate, int rounds_left, u64* claims) const {
    const u64 own = claim_of(rows[candidate], candidate, rounds_left);
    const int* hit = hits_of(candidate);
    for (int i = 0, count = rows[candidate].hits; i < count; ++i) atomic_min(claims + hit[i], own);
  }
  DEVICE bool owns_its_hits(int candidate, const u64* claims) const {
    const int* hit = hits_of(candidate);
    for (int i = 0, count = rows[candidate].hits; i < count; ++i)
      if (claimant(claims[hit[i]]) != candidate) return false;
    return true;
  }
  // Returns whether the candidate has won. One that was dropped has no hits, and neither wins nor tries again.
  DEVICE bool take_if_owned(int candidate, const u64* claims, u8* taken) const {
    if (!owns_its_hits(candidate, claims)) return false;
    const int* hit = hits_of(candidate);
    const int count = rows[candidate].hits;
    for (int i = 0; i < count; ++i) taken[hit[i]] = 1;
    return count;
  }
  DEVICE bool is_free(int candidate, const u8* taken) const {
    const int* hit = hits_of(candidate);
    for (int i = 0; i < rows[candidate].hits; ++i)
      if (taken[hit[i]]) return false;
    return rows[candidate].hits;
  }
  DEVICE void release(int candidate, u64* claims) const {
    for (int i = 0; i < rows[candidate].hits; ++i) atomic_store(claims + hits_of(candidate)[i], NO_CLAIM);
  }
};

// Decides what becomes of a candidate that has not won its round. In a pass that follows, it writes to the same tables
// that `Candidates` reads.
struct Losers {
  Candidate* rows;  // null in a pass that does not follow
  int* hits;
  const u8* layer;  // the layer of each hit
  float min_score;
  int min_layers;

  // Returns whether the candidate competes again. A followed one may do so without the hits that winners have taken, if
  // it still has enough layers and score.
  DEVICE bool goes_on(const Candidates& all, int candidate, const u8* taken) const {
    if (all.is_free(candidate, taken)) return true;
    if (!rows) return false;
    Candidate& own = rows[candidate];
    int* hit = hits + (i64)candidate * all.max_hits;
    int lost = 0, layers = 0;
    for (int i = 0, last = -1; i < own.hits; ++i) {
      if (!taken[hit[i]])
        layers += layer[hit[i]] != last, last = layer[hit[i]];
      else if (has_lost_too_many(++lost, own.hits))
        return false;
    }
    if (layers < min_layers) return false;
    const float score = score_after_losing(own.score, lost, own.hits);
    if (!(score > min_score)) return false;
    int kept = 0;
    for (int i = 0; i < own.hits; ++i)
      if (!taken[hit[i]]) hit[kept++] = hit[i];
    own.score = score, own.hits = kept;
    return true;
  }
};

// Makes the claims of the first round.
struct ClaimHits {
  Items items;
  Candidates candidates;
  u64* claims;
  int rounds_left;

  DEVICE void operator()(int candidate) const { candidates.claim(candidate, rounds_left, claims); }
};

// Lets the winners of a round take their hits. In each kernel of a round, `undecided` lists the candidates. It is null
// in the first round, which has them all.
struct TakeHits {
  Items items;
  Candidates candidates;
  const int* undecided;
  const u64* claims;
  u8* taken;
  u8* won;

  DEVICE void operator()(int item) const {
    const int candidate = undecided ? undecided[item] : item;
    won[candidate] = candidates.take_if_owned(candidate, claims, taken);
  }
};

// Lists the candidates that try again, and makes their claims for the next round.
struct ListUndecided {
  Items items;
  Output<int> out;
  Candidates candidates;
  Losers losers;
  const int* undecided;
  const u8* taken;
  u64* claims;
  int rounds_left;  // the rounds that are launched after this one
  static constexpr bool has_offsets = false;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const int candidate = undecided ? undecided[item] : item;
    if (!losers.goes_on(candidates, candidate, taken)) return;
    emit.push(item, candidate);
    candidates.claim(candidate, rounds_left, claims);
  }
};

// One team runs further rounds until no candidate is undecided, so that the host need not ask how many are left. These
// rounds all have rounds_left = 0, and so must clear the old claims themselves.
struct FinishRounds {
  Items items;
  Candidates candidates;
  Losers losers;
  int* undecided;
  const Counter* count;
  u64* claims;
  u8* taken;
  u8* won;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int) const {
    for (int left = count->at; left;) {
      const auto for_each = [&](auto work) LAMBDA {
        for (int i = team_rank(); i < left; i += TEAM_SIZE) work(undecided[i]);
        team_sync();
      };
      for_each([&](int candidate) LAMBDA { won[candidate] = candidates.take_if_owned(candidate, claims, taken); });
      left =
          team_compact(undecided, left, [&](int i) LAMBDA { return losers.goes_on(candidates, undecided[i], taken); });
      for_each([&](int candidate) LAMBDA { candidates.release(candidate, claims); });
      for_each([&](int candidate) LAMBDA { candidates.claim(candidate, 0, claims); });
    }
  }
};

// Lists the numbers of the candidates that have won, in order.
struct ListWinners {
  Items items;
  Output<int> out;
  const u8* won;
  static constexpr int grain = 4096;
  static constexpr bool has_offsets = false;

  template <class Emitter>
  DEVICE void operator()(Range candidates, Emitter& emit) const {
    list_items(emit, candidates, [&](int first) LAMBDA { return load(won + first) != 0; });
  }
};

}  // namespace tracker

#define SELECT_KERNELS  \
  MAP(ClaimHits)        \
  MAP(TakeHits)         \
  EXPAND(ListUndecided) \
  MAP(FinishRounds)     \
  EXPAND(ListWinners)
