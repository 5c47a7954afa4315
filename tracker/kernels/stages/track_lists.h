// The winners of each pass are kept as linked lists of hits. After the last pass they are written out in the order of
// the output, which is by frame and innermost hit. model/grid.h explains the three numbers that a hit has.
#pragma once
#include "stages/overlaps.h"

namespace tracker {

// Marks the hits of each winner and its overlap hits as used, and links them from the inside out. A twin
// makes no track, and its hits become the overlap hits of their leaders.
struct KeepTracks {
  Items items;
  Candidates candidates;
  const int* winners;
  const int* sorted_number;
  Hits hits;
  const LayerGrid* grids;
  const Layer* layers;
  const int* overlap_hits;  // null if following has already found the overlap hits
  const int* leaders;       // null likewise
  const u32* overlap_claims;
  const u64* claims;
  u8* used;
  TrackHit* track_hits;
  int* track_starts;  // at each hit's place in the output: its sorted number if a track starts there, or else -1
  Counter* kept;      // It counts the tracks.
  int layer_count;
  static constexpr int grain = 128;

  DEVICE bool is_a_twin(int winner) const {
    const int *track = candidates.hits_of(winner), count = candidates.rows[winner].hits;
    int led = 0, contested = 0;
    for (int i = 0; i < count; ++i) {
      led += leaders[track[i]] >= 0, contested += leaders[track[i]] == CONTESTED;
      if (has_too_many_of_its_own(i + 1 - led - contested, count)) return false;
    }
    return is_mostly_led(led, contested);
  }

  // Returns the second hit that a winner gets beside this one, or -1.
  DEVICE int overlap_of(int hit) const {
    const int led = (int)overlap_claims[hit], free = overlap_hits[hit];
    if (led >= 0 && is_a_twin(claimant(claims[led]))) return led;
    return free >= 0 && overlap_claims[free] == (u32)hit ? free : -1;
  }

  DEVICE void keep(int candidate) const {
    const Candidate& winner = candidates.rows[candidate];
    const int* track = candidates.hits_of(candidate);
    int next = -1;
    const auto prepend = [&](int hit) LAMBDA {
      used[hit] = 1;
      track_hits[hit].next = next, track_hits[hit].k = winner.k;
      next = hit;
    };
    for (int i = winner.hits - 1; i >= 0; --i) {
      const int own = sorted_number[track[i]], overlap = overlap_hits ? overlap_of(track[i]) : -1;
      if (overlap < 0) {
        prepend(own);
        continue;
      }
      const int other = sorted_number[overlap];
      const Layer& layer = layers[hits.layer[overlap]];
      const auto depth = [&](int hit) LAMBDA { return layer.depth_of(hits.at[hit].r, hits.at[hit].z); };
      const bool is_inside = layer.comes_first(depth(overlap), depth(track[i]));
      prepend(is_inside ? own : other);
      prepend(is_inside ? other : own);
    }
    track_starts[grids[hits.frame[track[0]] * layer_count + hits.layer[track[0]]].in_output(next)] = next;
  }

  DEVICE void operator()(Range range) const {
    int count = 0;
    for (int first = range.begin; first < range.end; first += AHEAD) {
      const int end = min(first + AHEAD, range.end);
      for (int item = first; HAS_QUEUES && item < end; ++item) {
        const int* track = candidates.hits_of(winners[item]);
        for (int i = 0; i < candidates.rows[winners[item]].hits; ++i) prefetch(track_hits + sorted_number[track[i]]);
      }
      for (int item = first; item < end; ++item)
        if (!leaders || !is_a_twin(winners[item])) keep(winners[item]), ++count;
    }
    // A counter whose two numbers differ would look like an overflow.
    atomic_add(&kept->wanted, (i64)count), atomic_add(&kept->at, count);
  }
};

// Lists the innermost hit of each track of all passes, in the order of the output.
struct ListTracks {
  Items items;
  Output<int> out;
  const int* track_starts;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(Range places, Emitter& emit) const {
    for (int first = places.begin; first < places.end; first += WIDTH)
      for_lanes(first_lanes(places.end - first) & lanes_set(load(track_starts + first) >= 0),
                [&](int e) LAMBDA { emit.push(first + e, track_starts[first + e]); });
  }
};

// Lists the sorted hits of each track from the inside out, and notes the curvature from which its fit starts.
struct ListTrackHits {
  Items items;
  Output<int> out;
  const int* first_hits;
  const TrackHit* track_hits;
  float* curvatures;

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    curvatures[track] = track_hits[first_hits[track]].k;
    for (int hit = first_hits[track]; hit >= 0; hit = track_hits[hit].next) emit.push(track, hit);
  }
};

// Turns sorted hits into rows of the input.
struct ListRows {
  Items items;
  const int* sorted_numbers;
  const SortedHit* sorted;
  int* rows;
  static constexpr int grain = 4096;

  DEVICE void operator()(int i) const { rows[i] = sorted[sorted_numbers[i]].raw.row; }
};

// Writes the row of each hit at its place in the output, from which ListGiven puts a user's tracks in order. Those may
// share hits, so they cannot be kept as linked lists.
struct PlaceRows {
  Items items;
  const int* sorted_number;
  const SortedHit* sorted;
  const LayerGrid* grids;
  int* rows;
  int layer_count;

  DEVICE void operator()(int hit) const {
    const SortedHit& own = sorted[sorted_number[hit]];
    rows[grids[own.raw.frame * layer_count + own.layer].in_output(sorted_number[hit])] = own.raw.row;
  }
};

// Does the work of ListTrackHits for a user's tracks. Each comes as a candidate, in the form that LoadCandidates takes.
struct LoadTrackHits {
  Items items;
  Output<int> out;
  const int* given_numbers;
  const Candidate* given;
  const int* given_hits;
  const int* sorted_number;
  float* curvatures;

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    const Candidate& own = given[given_numbers[track]];
    curvatures[track] = own.k;
    for (int i = 0; i < own.hits; ++i) emit.push(track, sorted_number[given_hits[own.road + i]]);
  }
};

}  // namespace tracker

#define TRACK_LISTS_KERNELS \
  MAP(KeepTracks)           \
  EXPAND(ListTracks)        \
  EXPAND(ListTrackHits)     \
  MAP(ListRows)             \
  MAP(PlaceRows)            \
  EXPAND(LoadTrackHits)
