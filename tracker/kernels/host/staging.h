// The host's part of the index: it splits a batch by layer, so that each layer can be copied on its own.
#pragma once
#include "model/grid.h"

namespace tracker {

// A hit outside this box is off its layer.
struct Acceptance {
  float r2_low;
  float r2_high;
  float z_low;
  float z_high;
};

// Consecutive frames, as columns.
struct FrameColumns {
  const float** floats;  // those of a RawHit; null where the input has none
  const float* missing;  // and what takes its place then
  const short* layer;
  const i64* offsets;  // of the frames, into those columns
  const Acceptance* acceptance;
  int layer_count;

  bool accepts(i64 i) const {
    const float *x = floats[0], *y = floats[1], *z = floats[2];
    if (layer[i] < 0 || layer[i] >= layer_count) return false;
    const Acceptance& box = acceptance[layer[i]];
    const float r2 = x[i] * x[i] + y[i] * y[i];
    return (r2 >= box.r2_low) & (r2 <= box.r2_high) & (z[i] >= box.z_low) & (z[i] <= box.z_high);
  }
};

struct MeasureFrames {
  FrameColumns in;
  LayerGrid* grids;
  int* off_layer;
  const Layer* layers;
  float beam_x;
  float beam_y;
  float dx_dz;
  float dy_dz;
  static constexpr int grain = 1;

  // Rows are a few windows high, since a scan takes many hits at once. A bin has one or two hits.
  static void choose_bins(LayerGrid& grid, const Layer& of) {
    grid.rows = max(1, (int)(0.3f * sqrt((float)grid.hits)) - 1);
    for (grid.columns = grid.hits ? 8 : 1; 2 * grid.columns * grid.rows < grid.hits;) grid.columns *= 2;
    grid.span_low = of.span_low;
    grid.rows_per_cm = grid.rows / (of.span_high - of.span_low);
    grid.columns_per_rad = grid.columns / (2 * PI);
  }

  void operator()(int frame) const {
    LayerGrid* own = grids + (i64)frame * in.layer_count;
    for (int l = 0; l < in.layer_count; ++l) own[l] = {}, own[l].depth_low = 3e38f, own[l].depth_high = -3e38f;
    const float *x = in.floats[0], *y = in.floats[1], *z = in.floats[2];
    off_layer[frame] = 0;
    for (i64 i = in.offsets[frame]; i < in.offsets[frame + 1]; ++i) {
      if (!in.accepts(i)) {
        ++off_layer[frame];
        continue;
      }
      LayerGrid& grid = own[in.layer[i]];
      // On a cylinder, its square.
      const float depth = layers[in.layer[i]].depth_of(
          square(x[i] - (beam_x + dx_dz * z[i])) + square(y[i] - (beam_y + dy_dz * z[i])), z[i]);
      grid.depth_low = min(grid.depth_low, depth);
      grid.depth_high = max(grid.depth_high, depth);
      ++grid.hits;
    }
    for (int l = 0; l < in.layer_count; ++l) {
      LayerGrid& grid = own[l];
      if (!grid.hits)
        grid.depth_low = grid.depth_high = layers[l].position;
      else if (!layers[l].is_disc)
        grid.depth_low = sqrt(grid.depth_low), grid.depth_high = sqrt(grid.depth_high);
      choose_bins(grid, layers[l]);
    }
  }
};

// The items of a batch's first steps. Python finds each counter by its name.
struct BatchBounds {
  Counter zero;
  Counter one;
  Counter frames;
  Counter rows;
  Counter hits;
  Counter bins;
};
struct LayerBounds {
  Counter first_hit;
  Counter end_hit;
  Counter first_bin;
  Counter end_bin;
};

// One item, which gives the grids of a batch their places.
struct LayOutGrids {
  LayerGrid* grids;
  BatchBounds* batch;
  LayerBounds* layers;
  int frame_count;
  int row_count;
  int layer_count;
  int padding;  // rows between two layers, which keep wide loads and end offsets apart

  void operator()(int) const {
    const auto counter = [](int at) { return Counter{at, at, 0}; };
    int all_hits = 0, hits = 0, bins = 0;
    for (LayerGrid* grid = grids; grid < grids + (i64)frame_count * layer_count; ++grid)
      grid->first_in_output = all_hits, all_hits += grid->hits;
    for (int l = 0; l < layer_count; ++l, hits += padding, bins += padding) {
      const int first_hit = hits, first_bin = bins;
      for (int frame = 0; frame < frame_count; ++frame) {
        LayerGrid& grid = grids[(i64)frame * layer_count + l];
        grid.first_hit = hits, grid.first_bin = bins;
        hits += grid.hits, bins += grid.rows * grid.columns;
      }
      layers[l] = {counter(first_hit), counter(hits), counter(first_bin), counter(bins)};
    }
    *batch = {counter(0),         counter(1),        counter(frame_count),
              counter(row_count), counter(all_hits), counter(bins - padding)};
  }
};

// Writes the accepted hits to the buffer of their layer.
struct SplitFrames {
  FrameColumns in;
  const LayerGrid* grids;
  const int* off_layer;
  RawHit** staged;  // for each layer
  static constexpr int grain = 1;

  void operator()(int frame) const {
    RawHit* next[256];
    for (int l = 0; l < in.layer_count; ++l)
      next[l] = staged[l] + (grids[(i64)frame * in.layer_count + l].first_hit - grids[l].first_hit);
    const float* columns[HIT_FLOATS];
    for (int c = 0; c < HIT_FLOATS; ++c) columns[c] = in.floats[c];
    for (i64 i = in.offsets[frame]; i < in.offsets[frame + 1]; ++i) {
      if (off_layer[frame] && !in.accepts(i)) continue;
      RawHit& hit = *next[in.layer[i]]++;
      UNROLL for (int c = 0; c < HIT_FLOATS; ++c)(&hit.x)[c] = columns[c] ? columns[c][i] + 0.f : in.missing[c];
      hit.row = (int)(i - in.offsets[0]), hit.frame = frame;
    }
  }
};

}  // namespace tracker
