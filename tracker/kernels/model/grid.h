// Kernels find hits through grids. Each layer of each frame has one, with bins in span (rows) and phi (columns).
//
// A hit has three numbers in a batch. Its "row" is its place in the input. Its "sorted" number runs by layer, frame and
// bin. A pass sees only the unused hits, numbered in that same order; a plain "hit" is such a number.
#pragma once
#include "model/hit_columns.h"

namespace tracker {

// A hit as the host stages it, with its position in cm. Kernels find its OptionalColumns by `row`.
struct RawHit {
  float x;
  float y;
  float z;
  int row;
  int frame;
};
// The twin of the start of a RawHit; see core/layout.h. `row` holds the bits of an int.
template <class T>
struct RawStart {
  T x;
  T y;
  T z;
  T row;
};
WORDS_OF(RawHit, RawStart, WORD(x), WORD(y), WORD(z), WORD(row));

// The twin of the end of a SortedHit. `frame` and `layer` hold the bits of ints.
template <class T>
struct SortedEnd {
  T frame;
  T r;
  T phi;
  T layer;
};
struct SortedHit {
  RawHit raw;
  float r;
  float phi;
  int layer;

  DEVICE const SortedEnd<float>& end() const;
};
KEEP_ORDER(SortedHit, MEMBER(raw), MEMBER(r), MEMBER(phi), MEMBER(layer));
WORDS_OF(SortedHit, SortedEnd, WORD_FOR(frame, raw.frame), WORD(r), WORD(phi), WORD(layer));
DEVICE const SortedEnd<float>& SortedHit::end() const { return words_in<SortedEnd>(*this); }

// The twin of the part of a LayerGrid that places a point. The first three members hold the bits of ints.
template <class T>
struct Bins {
  T first_bin;
  T rows;
  T columns;
  T span_low;
  T rows_per_cm;
  T columns_per_rad;
  T depth_low;
  T depth_high;

  DEVICE auto row(T span) const {
    return to_int(clamp((span - span_low) * rows_per_cm, 0.f, to_float(bits_of(rows)) - 1.f));
  }
  // Returns a column that `bin` still has to wrap around, so phi may lie up to a turn outside its range.
  DEVICE auto column(T phi) const { return to_int((clamp(phi, -3 * PI, 3 * PI) + 3 * PI) * columns_per_rad); }
  template <class I>
  DEVICE I bin(I row, I column) const {
    return bits_of(first_bin) + row * bits_of(columns) + (column & (bits_of(columns) - 1));
  }
};

struct LayerGrid {
  int first_hit;  // This is a sorted number.
  int hits;
  int first_in_output;  // This is its first hit in the order of the output, which runs by frame, then layer.
  int first_bin;
  int rows;
  int columns;  // This is a power of two.
  float span_low;
  float rows_per_cm;
  float columns_per_rad;
  float depth_low;  // Its hits lie between these depths, as seen from the beam.
  float depth_high;

  DEVICE const Bins<float>& bins() const;
  DEVICE int in_output(int sorted) const { return first_in_output + sorted - first_hit; }
};
WORDS_OF(LayerGrid, Bins, WORD(first_bin), WORD(rows), WORD(columns), WORD(span_low), WORD(rows_per_cm),
         WORD(columns_per_rad), WORD(depth_low), WORD(depth_high));
DEVICE const Bins<float>& LayerGrid::bins() const { return words_in<Bins>(*this); }

template <class T>
struct QUADS Position {
  T x;
  T y;
  T z;
  T r;
};
KEEP_ORDER(Position<float>, MEMBER(x), MEMBER(y), MEMBER(z), MEMBER(r));

// These are the hits that are unused when a pass starts. Their x, y, r and phi count from the beam line at each hit's
// z. That shear keeps a straight line straight, and changes a helix only in second order. What a search scans has a
// column of its own, and what it looks up comes in one load.
struct Hits {
  const Position<float>* at;
  const float* span;
  const float* phi;
  const float* density;  // This is the number of unused hits per cm^2 near the hit.
  const int* frame;
  const u8* layer;
  const HitVariance<float>* variance;  // It is null if all hits have their layers' errors.

  // Returns the variances of hit(e) in each lane e. of_layer(e) gives those of its layer.
  template <class Hit, class OfLayer>
  DEVICE HitVariance<Floats> variances(Hit hit, OfLayer of_layer) const {
    return variance ? GATHER(HitVariance, variance[hit(e)]) : GATHER(HitVariance, of_layer(e));
  }
  // Returns the same for lanes whose hits are all on one layer.
  template <class Hit>
  DEVICE HitVariance<Floats> variances_on(Hit hit, const HitVariance<float>& of_layer) const {
    if (variance) return GATHER(HitVariance, variance[hit(e)]);
    HitVariance<Floats> all;
    all.rphi = splat(of_layer.rphi), all.r = splat(of_layer.r), all.z = splat(of_layer.z);
    all.alignment = splat(of_layer.alignment);
    return all;
  }
};

struct HitIndex {
  const LayerGrid* grids;
  const int* bin_start;  // It has the first sorted hit of each bin.
  const int* rank;       // It leads from a sorted hit to the first unused hit that is not before it.
  int layers;

  DEVICE const LayerGrid& grid(int frame, int layer) const { return grids[frame * layers + layer]; }
  DEVICE Range unused(const LayerGrid& of) const { return {rank[of.first_hit], rank[of.first_hit + of.hits]}; }
  DEVICE int first_in(int bin) const { return rank[bin_start[bin]]; }
};

}  // namespace tracker
