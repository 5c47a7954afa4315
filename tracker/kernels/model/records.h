// The records that one stage hands to another. k is in 1/cm, lengths are in cm and angles in rad.
//
// The search runs from the outside in, and uses these words:
//
//   chain      a sequence of tracklets in which each makes a cell with the next; its length is counted in hits
//   opens      a tracklet "opens" a road if a road may start with it, as its outermost tracklet
//   reach      the length of the longest chain that starts with a tracklet and runs inwards
//   arrivals   for each hit, a summary of the chains from further out that end there; see `arrival`
#pragma once
#include "core/maths.h"
#include "core/shapes.h"

namespace tracker {

// The limits of a pass in one frame. They are tighter in a busy frame; see model/frame_cuts.h.
template <class T>
struct QUADS SearchLimits {
  T k_limit;           // This is the largest |k| that the pass looks for.
  T k_limit_one_skip;  // A link that jumps one layer or two has wider windows, and so a lower limit.
  T k_limit_two_skips;
  T slack;  // This is the angle by which a track may miss its vertex; see Pass::slack.

  DEVICE T k_limit_for(int skipped) const {
    return skipped == 0 ? k_limit : skipped == 1 ? k_limit_one_skip : k_limit_two_skips;
  }
};
struct FrameCuts {
  SearchLimits<float> limits;
  float max_chi2;
  int to_beam;    // It tells whether tracks point to the whole beam line, and not to the frame's vertices.
  int fullest;    // This is the number of hits on the fullest layer.
  float targets;  // This is the number of vertices that tracks point to, or FAR for the beam line.
};

template <class T>
struct QUADS TrackletShape {
  T k;  // This is the curvature of the circle through the beam and both hits.
  T k_variance;
  T t;
  T t_hit_variance;  // It bounds what the errors of its hits add to the variance of a kink in t.
};
struct Tracklet {
  TrackletShape<float> shape;
  float t_scattering;  // This is the variance of a kink in t for each radiation length.
  float path;          // This is the transverse path between its two hits.
  int outer;
  int inner;
  int chain;    // This is the length of the longest chain that opens a road and ends with it, or 0 if there is none.
  int reach;    // This is the length of the longest chain that starts with it.
  u32 regions;  // It has a bit for each z region to which the other tracklets of its track may point.
  short link;
  short opens;  // It tells whether a road may start with this tracklet.

  // No chain goes on from a dropped tracklet, and with a negative variance it matches no other.
  DEVICE void drop() { shape.k_variance = -FAR, chain = 0, opens = 0; }
};

// The twin of a Tracklet; see core/layout.h.
template <class T>
struct QUADS TrackletWords {
  TrackletShape<T> shape;
  T t_scattering, path, outer, inner, chain, reach, regions, link_and_opens;
};
WORDS_OF(Tracklet, TrackletWords, WORD(shape), WORD(t_scattering), WORD(path), WORD(outer), WORD(inner), WORD(chain),
         WORD(reach), WORD(regions), WORD_FOR_SHORTS(link_and_opens, link, opens));
// The twin of its second four words.
template <class T>
struct QUADS TrackletEnds {
  T t_scattering, path, outer, inner;
};
WORDS_OF(Tracklet, TrackletEnds, WORD(t_scattering), WORD(path), WORD(outer), WORD(inner));

// The arrivals at a hit are one word, which atomic_or can merge in any order. From the lowest bit on, it has
//
//   CHAIN_BITS    bit n is set if a chain of at least n + 2 hits ends at the hit
//   REGION_BITS   the z regions of all those chains
//   REGION_BITS   the z regions of the chains that have at least one cell
//
// Region n has the bit n % REGION_BITS, so a frame with many regions only searches more than it needs to.
constexpr int CHAIN_BITS = 7, REGION_BITS = 12;
// Returns the word for one chain of this length, which points to these regions.
template <class T>
DEVICE T arrival(T chain, T regions) {
  return ((1 << min(chain - 1, T{} + CHAIN_BITS)) - 1) | regions << CHAIN_BITS |
         (chain > 2 ? regions : T{}) << (CHAIN_BITS + REGION_BITS);
}
// These two tell where the word says that a chain of at least this length has arrived, and where it has its regions.
DEVICE int chain_bit(int chain) { return 1 << clamp(chain - 2, 0, CHAIN_BITS - 1); }
DEVICE int first_region_bit(int chain) { return CHAIN_BITS + (chain > 2 ? REGION_BITS : 0); }
// Bit n of the result tells whether a chain of this length has arrived that points to the region `first` + n.
DEVICE u32 arrived_regions(int arrived, int chain, int first) {
  constexpr u64 thrice = 1 | 1 << REGION_BITS | 1 << 2 * REGION_BITS;
  const u64 regions = arrived >> first_region_bit(chain) & ((1 << REGION_BITS) - 1);
  return (u32)(regions * thrice >> first % REGION_BITS);
}

template <class T>
struct QUADS CellShape {
  T k;         // This is the curvature of the circle through the three hits.
  T lever;     // A change of k by dk makes a kink of lever dk in phi at the middle hit. It is in cm.
  T t_kink;    // This is the t of the outer tracklet minus that of the inner one.
  T material;  // This is the effective x/X0 at the middle hit, along the track.
};
struct Cell {
  int outer;  // These two are rows of the table of tracklets.
  int inner;
  int reach;  // MeasureReach sets it to that of the inner tracklet. It stays 0 for a dropped cell.
  int padding;
  CellShape<float> shape;

  DEVICE void drop() { inner = -1; }
  DEVICE bool is_dropped() const { return inner < 0; }
};

// The twin of a Cell.
template <class T>
struct QUADS CellWords {
  T outer, inner, reach, padding;
  CellShape<T> shape;
};
WORDS_OF(Cell, CellWords, WORD(outer), WORD(inner), WORD(reach), WORD(padding), WORD(shape));

// A road that has passed the score's cut.
struct Candidate {
  float score;
  float k;
  int hits;
  int road;

  DEVICE void drop() { hits = 0; }
  // The rank is lower for a higher score, so that atomic_min finds the best candidate.
  DEVICE u32 rank() const { return bits_of(score) < 0 ? bits_of(score) : ~bits_of(score) & 0x7fffffff; }
};

// The twin of a Candidate.
template <class T>
struct CandidateWords {
  T score, k, hits, road;
};
WORDS_OF(Candidate, CandidateWords, WORD(score), WORD(k), WORD(hits), WORD(road));

// A hit has at most one track, so a track is kept as a list: each of its sorted hits names the next one out.
struct TrackHit {
  int next;  // It is -1 at the outermost hit.
  float k;
};
KEEP_ORDER(TrackHit, MEMBER(next), MEMBER(k));

}  // namespace tracker
