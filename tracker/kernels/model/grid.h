// How kernels find hits: each layer of each frame has a grid, with bins in span (rows) and phi (columns).
//
// A hit has three numbers in a batch. Its "row" is its place in the input. Its "sorted" number runs by layer, frame and
// bin. A pass sees only the unused hits, numbered in that same order; a plain "hit" is such a number.
#pragma once
#include "model/detector.h"

namespace tracker {

// Its floats are the columns of tracker/data/_hits.py. It starts with the position.
struct RawHit {
  float x;
  float y;
  float z;
  float sensor_phi;  // FAR if the input has none
  int row;
  int frame;
};
constexpr int HIT_FLOATS = sizeof(RawHit) / sizeof(float) - 2;

struct SortedHit {
  RawHit raw;
  float r;
  float phi;
  int layer;
};

struct LayerGrid {
  int first_hit;  // among the sorted hits
  int hits;
  int first_in_output;  // in the order of the output, which runs by frame, then layer
  int first_bin;
  int rows;
  int columns;  // a power of two
  float span_low;
  float rows_per_cm;
  float columns_per_rad;
  float depth_low;  // of the hits that it has, as seen from the beam
  float depth_high;

  template <class T>
  DEVICE auto row(T span) const {
    return to_int(clamp((span - span_low) * rows_per_cm, 0.f, rows - 1.f));
  }
  // Not yet wrapped; phi may lie a turn outside its range.
  template <class T>
  DEVICE auto column(T phi) const {
    return to_int((clamp(phi, -3 * PI, 3 * PI) + 3 * PI) * columns_per_rad);
  }
  DEVICE int in_output(int sorted) const { return first_in_output + sorted - first_hit; }
};

template <class T>
struct QUADS Position {
  T x;
  T y;
  T z;
  T r;
};

// The hits that are unused when a pass starts, with x, y, r and phi taken from the beam.
// What is scanned has a column of its own; what is looked up comes in one load.
struct Hits {
  const Position<float>* at;
  const float* span;
  const float* phi;
  const float* density;  // unused hits per cm^2 nearby
  const int* frame;
  const u8* layer;
};

// Part of a grid, one in each lane of T.
template <class T>
struct Window {
  T phi, half_width, span_low, span_high;
};
DEVICE Window<float> window_in_lane(const Window<Floats>& in, int e) {
  return {lane(in.phi, e), lane(in.half_width, e), lane(in.span_low, e), lane(in.span_high, e)};
}

struct HitIndex {
  const LayerGrid* grids;
  const int* bin_start;  // among the sorted hits
  const int* rank;       // from a sorted hit to the first unused hit that is not before it
  int layers;

  DEVICE const LayerGrid& grid(int frame, int layer) const { return grids[frame * layers + layer]; }
  DEVICE Range unused(const LayerGrid& of) const { return {rank[of.first_hit], rank[of.first_hit + of.hits]}; }
  DEVICE int first_in(int bin) const { return rank[bin_start[bin]]; }

  // Calls visit(first, lanes) until each unused hit in the window has been `first` plus the number of a set lane.
  // `rows` and `columns` are the bins that cover the window, both ends included.
  template <class Visit>
  DEVICE void scan(const Hits& hits, const LayerGrid& in, const Window<float>& window, Range rows, Range columns,
                   Visit visit) const {
    const int stride = in.columns;
    int column = columns.begin & (stride - 1);
    for (int left = min(columns.end - columns.begin + 1, stride); left > 0; column = 0) {
      const int width = min(left, stride - column);
      const int* bin = bin_start + (in.first_bin + rows.begin * stride + column);
      for (int row = rows.begin; row <= rows.end; ++row, bin += stride) {
        int first = rank[bin[0]];
        const int end = rank[bin[width]];
        // An empty run costs a CPU less than the branch that would skip it.
        if (!HAS_QUEUES && first == end) continue;
        do {
          const Floats span = load(hits.span + first), turn = abs(load(hits.phi + first) - window.phi);
          visit(first, first_lanes(end - first) & lanes_set((span >= window.span_low) & (span <= window.span_high) &
                                                            (min(turn, 2 * PI - turn) <= window.half_width)));
        } while ((first += WIDTH) < end);
      }
      left -= width;
    }
  }
  template <class Visit>
  DEVICE void scan(const Hits& hits, const LayerGrid& in, const Window<float>& window, Visit visit) const {
    scan(hits, in, window, {in.row(window.span_low), in.row(window.span_high)},
         {in.column(window.phi - window.half_width), in.column(window.phi + window.half_width)}, visit);
  }
  // Calls visit(hit) for each unused hit in the window.
  template <class Visit>
  DEVICE void for_hits(const Hits& hits, const LayerGrid& in, const Window<float>& window, Visit visit) const {
    scan(hits, in, window, [&](int first, u32 lanes) LAMBDA {
      for (; lanes; lanes &= lanes - 1) visit(first + lowest_bit(lanes));
    });
  }
};

}  // namespace tracker
