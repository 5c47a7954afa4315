// The records that one stage hands to another.
#pragma once
#include "core/maths.h"
#include "core/shapes.h"

namespace tracker {

// What a pass looks for in one frame.
template <class T>
struct QUADS SearchLimits {
  T k_limit;
  T k_limit_one_skip;  // for a link that jumps a layer
  T k_limit_two_skips;
  T slack;

  DEVICE T k_limit_for(int skipped) const {
    return skipped == 0 ? k_limit : skipped == 1 ? k_limit_one_skip : k_limit_two_skips;
  }
};
struct FrameCuts {
  SearchLimits<float> limits;
  float max_chi2;
  int to_beam;
  int fullest;  // hits on the fullest layer
};

template <class T>
struct QUADS TrackletShape {
  T k;  // of the circle through the beam
  T k_variance;
  T t;
  T t_hit_variance;  // a bound on its share of the variance of a kink in t, from hit errors
};
struct Tracklet {
  TrackletShape<float> shape;
  float t_scattering;  // and from one radiation length
  float path;
  int outer;
  int inner;
  int chain;    // hits of the longest chain that ends with it, or 0
  int reach;    // hits of the longest chain that starts with it
  u32 regions;  // see ZRegion::neighbours
  short link;
  short opens;  // whether a road may start with it

  // No chain goes on from it, and with such a variance it matches no other.
  DEVICE void drop() { shape.k_variance = -FAR, chain = 0, opens = 0; }
};

// A Tracklet for lanes.
template <class T>
struct QUADS TrackletWords {
  TrackletShape<T> shape;
  T t_scattering, path, outer, inner, chain, reach, regions, link_and_opens;
};

// What arrives at a hit, in one word that atomic_or can merge: a bit for each hit of the longest chain, the z regions
// of all chains, and those of the chains that a cell confirms. Regions beyond REGION_BITS share bits.
constexpr int CHAIN_BITS = 7, REGION_BITS = 12;
template <class T>
DEVICE T arrival(int chain, T regions) {
  return ((1 << min(chain - 1, CHAIN_BITS)) - 1) | regions << CHAIN_BITS |
         (chain > 2 ? regions : T{}) << (CHAIN_BITS + REGION_BITS);
}
DEVICE int chain_bit(int chain) { return 1 << clamp(chain - 2, 0, CHAIN_BITS - 1); }
DEVICE int first_region_bit(int chain) { return CHAIN_BITS + (chain > 2 ? REGION_BITS : 0); }
// A bit for each of the regions from `first` on, in which a chain of so many hits has arrived.
DEVICE u32 arrived_regions(int arrived, int chain, int first) {
  constexpr u64 thrice = 1 | 1 << REGION_BITS | 1 << 2 * REGION_BITS;
  const u64 regions = arrived >> first_region_bit(chain) & ((1 << REGION_BITS) - 1);
  return (u32)(regions * thrice >> first % REGION_BITS);
}

template <class T>
struct QUADS CellShape {
  T k;      // of the circle through the three hits
  T lever;  // the kink in phi for a unit change of k
  T t_kink;
  T material;
};
struct Cell {
  int outer;  // tracklets
  int inner;
  int reach;  // that of the inner one, once it is known; 0 for a cell that is dropped
  int padding;
  CellShape<float> shape;

  DEVICE void drop() { inner = -1; }
  DEVICE bool is_dropped() const { return inner < 0; }
};

// A Cell for lanes.
template <class T>
struct QUADS CellWords {
  T outer, inner, reach, padding;
  CellShape<T> shape;
};

// A road that has passed the score's cut.
struct Candidate {
  float score;
  float k;
  int hits;
  int road;

  DEVICE void drop() { hits = 0; }
  // Lower for a higher score.
  DEVICE u32 rank() const { return bits_of(score) < 0 ? bits_of(score) : ~bits_of(score) & 0x7fffffff; }
};

// A Candidate for lanes.
template <class T>
struct CandidateWords {
  T score, k, hits, road;
};

// A hit has at most one track, so a track is kept as a list: each of its sorted hits names the next one out.
struct TrackHit {
  int next;  // or -1
  float k;
};

}  // namespace tracker
