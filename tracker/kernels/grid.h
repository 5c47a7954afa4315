// How kernels find hits: each layer of each frame is a sheet, with bins in span (rows) and phi (columns).
#pragma once
#include "detector.h"

struct Sheet {
  int first_hit;  // among the sorted hits, which run by layer, then frame
  int hits;
  int first_place;  // "places" number the same hits by frame, then layer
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
};

// The hits that are unused when a pass starts, in sorted order, with x, y, r and phi taken from the beam.
struct Hits {
  const float* x;
  const float* y;
  const float* z;
  const float* r;
  const float* phi;
  const float* density;  // unused hits per cm^2 nearby
  const int* frame;
};

struct Grid {
  const Sheet* sheets;
  const int* bin_start;  // among the sorted hits
  const int* rank;       // from a sorted hit to the first unused hit that is not before it
  int layers;

  DEVICE const Sheet& sheet(int frame, int layer) const { return sheets[frame * layers + layer]; }
  DEVICE Span unused(const Sheet& of) const { return {rank[of.first_hit], rank[of.first_hit + of.hits]}; }
  DEVICE int first_in(int bin) const { return rank[bin_start[bin]]; }

  // Calls visit(Span) for each run of unused hits in the given rows and columns, both inclusive.
  template <class Visit>
  DEVICE void for_runs(const Sheet& in, int low_row, int high_row, int low_column, int high_column, Visit visit) const {
    int column = low_column & (in.columns - 1);
    for (int left = least(high_column - low_column + 1, in.columns); left > 0; column = 0) {
      const int width = least(left, in.columns - column);
      for (int row = low_row, bin = in.first_bin + row * in.columns + column; row <= high_row; ++row, bin += in.columns)
        visit(Span{first_in(bin), first_in(bin + width)});
      left -= width;
    }
  }
  // Calls visit(hit) for each unused hit in the bins of a window.
  template <class Visit>
  DEVICE void for_hits(const Sheet& in, float phi, float half_width, float low, float high, Visit visit) const {
    for_runs(in, in.row(low), in.row(high), in.column(phi - half_width), in.column(phi + half_width),
             [&](Span run) LAMBDA {
               for (int hit = run.begin; hit < run.end; ++hit) visit(hit);
             });
  }
};
