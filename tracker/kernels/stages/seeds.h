// Overlapping sensors, and seeds that may lie on any of several layers, give one particle many seeds. Following them
// all would find it many times. These kernels drop each seed that is a clone of a better one, by the rules of
// model/seed_clones.h.
#pragma once
#include "model/seed_clones.h"
#include "stages/select.h"

namespace tracker {

// Marks the seeds that are clones. ClaimHits has left the best seed's claim on each hit.
struct FindSeedClones {
  Items items;
  Candidates seeds;
  Hits hits;
  const Layer* layers;
  const u64* claims;
  u8* is_clone;
  float min_separation;  // Hits that are closer than this along a track, in cm, are on one sensor.
  static constexpr int grain = 2048;

  // Returns the number of a seed's hits that agree with a better seed, or 0 if one of them contradicts it. Only a seed
  // that owns its hits is sure to be followed, so only it speaks for hits on overlapping sensors.
  DEVICE int agreeing_hits(int seed, int better) const {
    const int *own = seeds.hits_of(seed), *its = seeds.hits_of(better);
    int agreeing = 0;
    for (int i = 0; i < seeds.rows[seed].hits; ++i)
      for (int j = 0; j < seeds.rows[better].hits; ++j) {
        const int layer = hits.layer[its[j]];
        if (hits.layer[own[i]] != layer) continue;
        if (own[i] != its[j] &&
            !(seeds.owns_its_hits(better, claims) &&
              lies_on_seed(hits.at[own[i]], hits.at[its[j]], hits.at[its[j ? j - 1 : 1]], j ? 1.f : -1.f,
                           seeds.rows[better].k, hits.variance ? hits.variance[its[j]] : layers[layer].variance,
                           layers[layer].is_disc, min_separation)))
          return 0;
        ++agreeing;
      }
    return agreeing;
  }

  DEVICE void operator()(int seed) const {
    const int count = seeds.rows[seed].hits;
    bool found = false;
    for (int i = 0, last = seed; i < count && !found; ++i) {
      const int best = claimant(claims[seeds.hits_of(seed)[i]]);
      if (best == seed || best == last) continue;
      found = is_seed_clone(count, agreeing_hits(seed, best), seeds.rows[best].score), last = best;
    }
    is_clone[seed] = found;
  }
};

// Drops the marked seeds, and clears all claims for the selection.
struct DropSeedClones {
  Items items;
  Candidates seeds;
  Candidate* rows;  // the table that `seeds` reads
  const u8* is_clone;
  u64* claims;
  static constexpr int grain = 4096;

  DEVICE void operator()(int seed) const {
    seeds.release(seed, claims);
    if (is_clone[seed]) rows[seed].drop();
  }
};

}  // namespace tracker

#define SEEDS_KERNELS \
  MAP(FindSeedClones) \
  MAP(DropSeedClones)
