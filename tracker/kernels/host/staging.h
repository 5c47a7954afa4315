// The host's part of the index: it splits a batch by layer, so that each layer can be copied on its own.
#pragma once
#include "model/grid.h"

namespace tracker {

constexpr int MOST_LAYERS = 256;

// A hit outside this box is off its layer.
template <class T>
struct Acceptance {
  T r2_low;
  T r2_high;
  T z_low;
  T z_high;

  DEVICE auto holds(T x, T y, T z) const {
    const T r2 = x * x + y * y;
    return (r2 >= r2_low) & (r2 <= r2_high) & (z >= z_low) & (z <= z_high);
  }
};

// The positions (cm) and layers of the hits of consecutive frames, and the region that each layer accepts.
struct FrameColumns {
  const float* x;
  const float* y;
  const float* z;
  const short* layer;
  const i64* offsets;  // Frame i has the rows from offsets[i] up to offsets[i + 1].
  const Acceptance<float>* acceptance;
  int layer_count;

  bool accepts(i64 i) const {
    return layer[i] >= 0 && layer[i] < layer_count && acceptance[layer[i]].holds(x[i], y[i], z[i]);
  }
};

// Counts the hits of each layer of each frame, finds their range in depth, and chooses the bins of their grid.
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

  struct Tally {
    float depth_low, depth_high;
    int hits;
  };

  // The tally after the last layer's takes the hits that are not accepted.
  DEVICE void count_lanes(i64 first, int count, Tally* tallies) const {
    const auto own = [&](int e) LAMBDA { return first + min(e, count - 1); };
    const auto column = [&](const float* of) LAMBDA { return count == WIDTH ? load(of + first) : EACH(of[own(e)]); };
    const Floats x = column(in.x), y = column(in.y), z = column(in.z);
    const Ints named = EACH_INT(in.layer[own(e)]);
    int layer[WIDTH];
    store_for_lanes(layer, clamp(named, 0, in.layer_count - 1));
    const Mask is_accepted = (named == load(layer)) & GATHER(Acceptance, in.acceptance[layer[e]]).holds(x, y, z);
    // A hit's depth is its z on a disc. On a cylinder it is r from the beam line, whose square is tallied.
    const Floats r2 = square(x - (beam_x + dx_dz * z)) + square(y - (beam_y + dy_dz * z));
    int depth[WIDTH];
    store_for_lanes(depth, bits_of(EACH_INT(layers[layer[e]].is_disc) ? z : r2));
    store_for_lanes(layer, is_accepted ? named : in.layer_count);
    for (int e = 0; e < count; ++e) {
      Tally& tally = tallies[layer[e]];
      tally.depth_low = min(tally.depth_low, float_of(depth[e]));
      tally.depth_high = max(tally.depth_high, float_of(depth[e]));
      ++tally.hits;
    }
  }

  void operator()(int frame) const {
    LayerGrid* own = grids + (i64)frame * in.layer_count;
    Tally tallies[MOST_LAYERS + 1];
    for (int l = 0; l <= in.layer_count; ++l)
      tallies[l].depth_low = 3e38f, tallies[l].depth_high = -3e38f, tallies[l].hits = 0;
    const i64 end = in.offsets[frame + 1];
    i64 first = in.offsets[frame];
    for (; first + WIDTH <= end; first += WIDTH) count_lanes(first, WIDTH, tallies);
    if (first < end) count_lanes(first, end - first, tallies);
    off_layer[frame] = tallies[in.layer_count].hits;
    for (int l = 0; l < in.layer_count; ++l) {
      LayerGrid& grid = own[l] = {};
      grid.hits = tallies[l].hits, grid.depth_low = tallies[l].depth_low, grid.depth_high = tallies[l].depth_high;
      if (!grid.hits)
        grid.depth_low = grid.depth_high = layers[l].position;
      else if (!layers[l].is_disc)
        grid.depth_low = sqrt(grid.depth_low), grid.depth_high = sqrt(grid.depth_high);
      choose_bins(grid, layers[l]);
    }
  }
};

// These counters bound the items of a batch's first steps. Python finds each by its name.
struct BatchBounds {
  Counter zero;
  Counter one;
  Counter frames;
  Counter rows;
  Counter hits;
  Counter bins;
  Counter grids;
};
struct LayerBounds {
  Counter first_hit;
  Counter end_hit;
  Counter first_bin;
  Counter end_bin;
};

KEEP_ORDER(BatchBounds, MEMBER(zero), MEMBER(one), MEMBER(frames), MEMBER(rows), MEMBER(hits), MEMBER(bins),
           MEMBER(grids));
KEEP_ORDER(LayerBounds, MEMBER(first_hit), MEMBER(end_hit), MEMBER(first_bin), MEMBER(end_bin));

// Gives the grids of each batch their places among its hits and its bins.
struct LayOutGrids {
  const i64* edges;    // Batch i has the frames from edges[i] up to edges[i + 1].
  const i64* offsets;  // Frame i has the rows from offsets[i] up to offsets[i + 1].
  LayerGrid* grids;
  BatchBounds* batches;
  LayerBounds* layers;
  int layer_count;
  int padding;  // So many rows lie between two layers, which keeps their wide loads and end offsets apart.
  static constexpr int grain = 16;

  void operator()(int batch) const {
    const auto counter = [](int at) { return Counter{at, at, 0}; };
    const int frame_count = edges[batch + 1] - edges[batch];
    LayerGrid* const own = grids + edges[batch] * layer_count;
    int all_hits = 0, hits = 0, bins = 0;
    for (LayerGrid* grid = own; grid < own + (i64)frame_count * layer_count; ++grid)
      grid->first_in_output = all_hits, all_hits += grid->hits;
    for (int l = 0; l < layer_count; ++l, hits += padding, bins += padding) {
      const int first_hit = hits, first_bin = bins;
      for (int frame = 0; frame < frame_count; ++frame) {
        LayerGrid& grid = own[(i64)frame * layer_count + l];
        grid.first_hit = hits, grid.first_bin = bins;
        hits += grid.hits, bins += grid.rows * grid.columns;
      }
      layers[batch * layer_count + l] = {counter(first_hit), counter(hits), counter(first_bin), counter(bins)};
    }
    batches[batch] = {counter(0),
                      counter(1),
                      counter(frame_count),
                      counter(offsets[edges[batch + 1]] - offsets[edges[batch]]),
                      counter(all_hits),
                      counter(bins - padding),
                      counter(frame_count * layer_count)};
  }
};

// Each item copies one part of a table into its staging buffer.
struct CopyBytes {
  u8* to;
  const u8* from;  // If it is null, the buffer is filled with zeros.
  i64 bytes;
  i64 part_bytes;
  static constexpr int grain = 1;

  void operator()(int part) const {
    const i64 first = part * part_bytes, count = min(part_bytes, bytes - first);
    from ? __builtin_memcpy(to + first, from + first, count) : __builtin_memset(to + first, 0, count);
  }
};

// Writes the accepted hits to the buffer of their layer.
struct SplitFrames {
  FrameColumns in;
  const LayerGrid* grids;
  const int* off_layer;
  RawHit** staged;  // This has the address of each layer's buffer.
  static constexpr int grain = 1;

  void operator()(int frame) const {
    RawHit* next[MOST_LAYERS];
    for (int l = 0; l < in.layer_count; ++l)
      next[l] = staged[l] + (grids[(i64)frame * in.layer_count + l].first_hit - grids[l].first_hit);
    const float *const x = in.x, *const y = in.y, *const z = in.z;
    const i64 end = in.offsets[frame + 1], first_row = in.offsets[0];
    const short* const layer = in.layer;
    i64 i = in.offsets[frame];
    // Adding 0 turns -0 into 0.
    for (; !off_layer[frame] && i + WIDTH <= end; i += WIDTH) {
      RawHit* hits[WIDTH];
      UNROLL for (int e = 0; e < WIDTH; ++e) hits[e] = next[layer[i + e]]++, hits[e]->frame = frame;
      RawStart<Floats> start;
      start.x = load(x + i) + 0.f, start.y = load(y + i) + 0.f, start.z = load(z + i) + 0.f;
      start.row = float_of((int)(i - first_row) + lane_numbers());
      scatter(start, [&](int e) LAMBDA { return &words_in<RawStart>(*hits[e]); });
    }
    for (; i < end; ++i) {
      if (off_layer[frame] && !in.accepts(i)) continue;
      RawHit& hit = *next[in.layer[i]]++;
      hit.x = x[i] + 0.f, hit.y = y[i] + 0.f, hit.z = z[i] + 0.f;
      hit.row = (int)(i - first_row), hit.frame = frame;
    }
  }
};

}  // namespace tracker
