// Selection among candidates that share hits. It equals a serial greedy choice by (score, candidate number):
// in each round all undecided candidates claim their hits, those that own all of theirs win, and those whose
// hits are all still free try again.
#pragma once
#include "score.h"
#include "team.h"

struct Candidates {
  const Candidate* rows;
  const int* hits;
  int max_hits;

  DEVICE const int* hits_of(int candidate) const { return hits + (i64)candidate * max_hits; }
  // Lower is better.
  DEVICE u64 key(int candidate) const {
    const int bits = bits_of(rows[candidate].score);
    return (u64)(u32)(bits < 0 ? bits : ~bits & 0x7fffffff) << 32 | (u32)candidate;
  }

  DEVICE void claim(int candidate, u64* claims) const {
    const u64 own = key(candidate);
    const int* hit = hits_of(candidate);
    for (int i = 0, count = rows[candidate].hits; i < count; ++i) atomic_min(claims + hit[i], own);
  }
  DEVICE bool take_if_owned(int candidate, const u64* claims, u8* taken) const {
    const int* hit = hits_of(candidate);
    const int count = rows[candidate].hits;
    for (int i = 0; i < count; ++i)
      if ((int)(u32)claims[hit[i]] != candidate) return false;
    for (int i = 0; i < count; ++i) taken[hit[i]] = 1;
    return true;
  }
  DEVICE bool is_free(int candidate, const u8* taken) const {
    const int* hit = hits_of(candidate);
    for (int i = 0; i < rows[candidate].hits; ++i)
      if (taken[hit[i]]) return false;
    return true;
  }
  DEVICE void release(int candidate, u64* claims) const {
    for (int i = 0; i < rows[candidate].hits; ++i) atomic_store(claims + hits_of(candidate)[i], ~0ull);
  }
};

// In each kernel of a round, `undecided` lists the candidates. It is null in the first round, which has them all.
struct ClaimHits {
  Items items;
  Candidates candidates;
  const int* undecided;
  u64* claims;

  DEVICE void operator()(int item) const { candidates.claim(undecided ? undecided[item] : item, claims); }
};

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

struct ListUndecided {
  Items items;
  Output<int> out;
  Candidates candidates;
  const int* undecided;
  const u8* taken;
  u64* claims;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const int candidate = undecided ? undecided[item] : item;
    if (!candidates.is_free(candidate, taken)) return;
    emit.push(item, candidate);
    candidates.release(candidate, claims);
  }
};

// One item runs as many more rounds as the few that are left need, so that the host does not have to ask.
struct FinishRounds {
  Items items;
  Candidates candidates;
  int* undecided;
  const Mark* count;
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
      for_each([&](int candidate) LAMBDA { candidates.claim(candidate, claims); });
      for_each([&](int candidate) LAMBDA { won[candidate] = candidates.take_if_owned(candidate, claims, taken); });
      left = team_compact(undecided, left, [&](int i) LAMBDA { return candidates.is_free(undecided[i], taken); });
      for_each([&](int candidate) LAMBDA { candidates.release(candidate, claims); });
    }
  }
};

struct ListWinners {
  Items items;
  Output<int> out;
  const u8* won;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(int candidate, Emitter& emit) const {
    emit.push_if(won[candidate], candidate, candidate);
  }
};
