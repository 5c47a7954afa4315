// Where a seed may lie on any of several layers, one particle gives many seeds, and following them all would find it
// many times. These kernels drop each seed that is only another piece of a better one's track.
#pragma once
#include "stages/select.h"

namespace tracker {

// Marks the seeds that are pieces of better ones. ClaimHits has left the best seed's claim on each hit.
struct FindSeedPieces {
  Items items;
  Candidates seeds;
  const u8* layer;  // the layer of each hit
  const u64* claims;
  u8* is_piece;
  static constexpr int grain = 4096;

  // Only a seed with this score, which stands for odds of 50 to 1, is sure enough to speak for others.
  static constexpr float SURE_SCORE = 4.f;

  // Two seeds are pieces of one track if they share a tracklet's two hits, and have no different hits on one layer.
  DEVICE bool is_same_track(int one, int other) const {
    const int *own = seeds.hits_of(one), *its = seeds.hits_of(other);
    int shared_hits = 0, shared_layers = 0;
    for (int i = 0; i < seeds.rows[one].hits; ++i)
      for (int j = 0; j < seeds.rows[other].hits; ++j)
        shared_hits += own[i] == its[j], shared_layers += layer[own[i]] == layer[its[j]];
    return shared_hits >= 2 && shared_hits == shared_layers;
  }

  DEVICE void operator()(int seed) const {
    bool found = false;
    for (int i = 0; i < seeds.rows[seed].hits && !found; ++i) {
      const int best = claimant(claims[seeds.hits_of(seed)[i]]);
      found = best != seed && seeds.rows[best].score > SURE_SCORE && is_same_track(seed, best);
    }
    is_piece[seed] = found;
  }
};

// Drops the marked seeds, and clears all claims for the selection.
struct DropSeedPieces {
  Items items;
  Candidates seeds;
  Candidate* rows;  // the table that `seeds` reads
  const u8* is_piece;
  u64* claims;
  static constexpr int grain = 4096;

  DEVICE void operator()(int seed) const {
    seeds.release(seed, claims);
    if (is_piece[seed]) rows[seed].drop();
  }
};

}  // namespace tracker

#define SEEDS_KERNELS \
  MAP(FindSeedPieces) \
  MAP(DropSeedPieces)
