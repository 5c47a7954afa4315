// Where sensors overlap, a track leaves two hits on a layer. Each hit of a winner looks for such an overlap hit among
// those that no winner has taken, and for its leader among those of better winners. This file fills lanes and queues,
// and model/overlap.h has the window and the chi2.
#pragma once
#include "model/overlap.h"
#include "stages/select.h"

namespace tracker {

// A hit without a leader has one of these in its place. model/overlap.h explains the words.
constexpr int NO_LEADER = -1, CONTESTED = -2;

struct FindOverlapHits {
  Items items;
  Candidates candidates;
  const int* winners;
  Hits hits;
  HitIndex index;
  const Layer* layers;
  const u8* taken;
  const u64* claims;
  int* leaders;         // the leader of each hit of a winner
  int* overlap_hits;    // the best overlap hit for each hit of a winner, or -1
  u32* overlap_claims;  // the lowest-numbered hit that wants each overlap hit, or that each leader leads
  FieldMap field;
  Conditions conditions;
  float mass2;  // a kaon's, so that the scattering of most slow particles is covered
  float max_chi2;
  float min_separation;  // in cm
  static constexpr int grain = 32;

  static constexpr int SEARCHES = QUEUE_LENGTH<128>;
  // This queue holds the hits that wait for their search. A track's direction comes from the chord to a neighbouring
  // hit. That is the next one inwards, but for a track's innermost hit, whose `sign` is therefore -1.
  struct Searches {
    int own[SEARCHES], neighbour[SEARCHES], first_grid[SEARCHES];
    float sign[SEARCHES], k[SEARCHES], best_chi2[SEARCHES], leader_chi2[SEARCHES];
    int surplus[SEARCHES];  // the matches among better winners on other sensors, less those on the own one
    ShortTable<TrackAtHit, SEARCHES> tracks;
    WindowQueue<SEARCHES> windows;
  };

  // One set of lanes of the searches, from `first` on, on its way to its windows.
  struct Aim {
    int first, layer[WIDTH], grid[WIDTH];
    Position<Floats> at, from;
    Floats phi;
    TrackAtHit<Floats> on;
  };

  // Works out the track and the window at each of the first `count` queued hits.
  PHASE void set_windows(Searches& searches, int count) const {
    for (int i = 0; HAS_QUEUES && i < count; ++i) {
      const int hit = searches.own[i];
      prefetch(hits.at + hit), prefetch(hits.phi + hit);
      overlap_hits[hit] = -1, leaders[hit] = NO_LEADER;
    }
    if (!HAS_QUEUES) overlap_hits[searches.own[0]] = -1, leaders[searches.own[0]] = NO_LEADER;
    pad(searches.own, count), pad(searches.neighbour, count), pad(searches.first_grid, count);
    const auto fetch = [&](Aim& own) LAMBDA {
      const int *hit = searches.own + next_slot(own.first), *neighbour = searches.neighbour + next_slot(own.first);
      own.at = GATHER(Position, hits.at[hit[e]]), own.from = GATHER(Position, hits.at[neighbour[e]]);
      own.phi = EACH(hits.phi[hit[e]]);
      const Ints layer = EACH_INT(hits.layer[hit[e]]);
      store(own.layer, layer), store(own.grid, load(searches.first_grid + next_slot(own.first)) + layer);
    };
    const auto set_track = [&](Aim& own) LAMBDA {
      const int first = next_slot(own.first);
      const auto layer = IN_LANE(layers[own.layer[e]]);
      own.on = track_at_hit(own.at, own.from, load(searches.sign + first), load(searches.k + first),
                            float_of(EACH_INT(layer(e).is_disc)), EACH(layer(e).effective_thickness),
                            hits.variances(IN_LANE(searches.own[first + e]), IN_LANE(layer(e).variance)), mass2, field,
                            conditions);
    };
    const auto set_window = [&](const Aim& own) LAMBDA {
      const int first = next_slot(own.first);
      const auto bins = GATHER(Bins, index.grids[own.grid[e]].bins());
      searches.windows.set(first, overlap_window(own.on, own.at.r, own.phi, bins), bins);
      searches.tracks.set(first, own.on);
      store(searches.best_chi2 + first, splat(max_chi2)), store(searches.leader_chi2 + first, splat(max_chi2));
      store(searches.surplus + first, Ints{});
    };
    for_sets<Aim>(count, [&](Aim* sets, int filled) LAMBDA { in_steps(sets, filled, fetch, set_track, set_window); });
  }

  // Takes note that the hit `other`, which a winner has taken, matches the search `own`. Returns whether that winner
  // is the better one.
  PHASE bool note_winners_hit(Searches& searches, int own, int other, float chi2, bool is_on_another_sensor) const {
    if (!ranks_before(claims[other], claims[searches.own[own]])) return false;
    searches.surplus[own] += is_on_another_sensor ? 1 : -1;
    if (is_on_another_sensor && chi2 < searches.leader_chi2[own])
      searches.leader_chi2[own] = chi2, leaders[searches.own[own]] = other;
    return true;
  }

  // Finds the free hit and the leader with the lowest chi2 in each window, and then claims them.
  PHASE void search(Searches& searches, int count) const {
    set_windows(searches, count);
    // These are the searches that have found a hit. A search's pairs may come in several runs, but all in a row.
    int improved[SEARCHES + 1], improved_count = 0, last = -1;
    const auto offer = [&](const WindowHits& found, int pairs) LAMBDA {
      found.for_sets(pairs, [&](const NearbyEntries& search, const int* other) LAMBDA {
        const OverlapMatch match =
            match_overlap(GATHER(Position, hits.at[other[e]]), searches.tracks.at(search), min_separation);
        const u32 elsewhere = lanes_set(match.is_on_another_sensor);
        for_lanes(first_lanes(search.count) & lanes_set(match.chi2 < max_chi2), [&](int e) LAMBDA {
          const int own = next_slot(search.numbers[e]);
          const float chi2 = lane(match.chi2, e);
          const bool is_on_another_sensor = elsewhere & lane_bit(e);
          if (taken[other[e]]) {
            if (!note_winners_hit(searches, own, other[e], chi2, is_on_another_sensor)) return;
          } else {
            if (!is_on_another_sensor || !(chi2 < searches.best_chi2[own])) return;
            searches.best_chi2[own] = chi2, overlap_hits[searches.own[own]] = other[e];
          }
          if (own != last) improved[next_slot(improved_count++)] = last = own;
        });
      });
    };
    searches.windows.for_hits(index, hits, count, offer, searches.own);
    for (int i = 0; i < improved_count; ++i) {
      const int own = next_slot(improved[next_slot(i)]), hit = searches.own[own];
      if (overlap_hits[hit] >= 0) atomic_min(overlap_claims + overlap_hits[hit], (u32)hit);
      if (searches.surplus[own] > 0)
        atomic_min(overlap_claims + leaders[hit], (u32)hit);
      else if (leaders[hit] >= 0)
        leaders[hit] = CONTESTED;
    }
  }

  DEVICE void operator()(Range range) const {
    Searches searches;
    int queued = 0;
    for (int item = range.begin; item < range.end; ++item) {
      if (item + 8 < range.end)
        prefetch(candidates.rows + winners[item + 8]), prefetch(candidates.hits_of(winners[item + 8]));
      const Candidate winner = candidates.rows[winners[item]];
      const int* track = candidates.hits_of(winners[item]);
      for (int first = 0; first < winner.hits; first += WIDTH) {
        const int at = next_slot(queued);
        store(searches.own + at, load(track + first)), store(searches.k + at, splat(winner.k));
        repeat(searches.first_grid, at, hits.frame[track[0]] * index.layers);
        store(searches.sign + at, first + lane_numbers() ? splat(1.f) : -1.f);
        if (first)
          store(searches.neighbour + at, load(track + first - 1));
        else
          searches.neighbour[at] = track[1], HAS_QUEUES ? store(searches.neighbour + at + 1, load(track)) : void();
        queued += min(winner.hits - first, WIDTH);
        if (queued >= SEARCHES - WIDTH) search(searches, queued), queued = 0;
      }
    }
    if (HAS_QUEUES && queued) search(searches, queued);
  }
};

}  // namespace tracker

#define OVERLAPS_KERNELS MAP(FindOverlapHits)
