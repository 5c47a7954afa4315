// The host's part of the index: it splits a batch by layer, so that each layer can be copied on its own.
#pragma once
#include "index.h"

// A hit outside this box is off its layer.
struct Acceptance {
  float r2_low;
  float r2_high;
  float z_low;
  float z_high;
};

// Consecutive frames, as columns.
struct FrameColumns {
  const float* x;
  const float* y;
  const float* z;
  const float* sensor_phi;  // may be null
  const short* layer;
  const i64* offsets;  // of the frames, into those columns
  const Acceptance* acceptance;
  int layer_count;

  bool accepts(i64 i) const {
    if (layer[i] < 0 || layer[i] >= layer_count) return false;
    const Acceptance& box = acceptance[layer[i]];
    const float r2 = x[i] * x[i] + y[i] * y[i];
    return (r2 >= box.r2_low) & (r2 <= box.r2_high) & (z[i] >= box.z_low) & (z[i] <= box.z_high);
  }
};

struct MeasureFrames {
  FrameColumns in;
  const Layer* layers;
  Sheet* sheets;
  int* off_layer;
  float beam_x;
  float beam_y;
  static constexpr int grain = 1;

  // Rows are a few windows high, since a scan takes many hits at once. A bin has one or two hits.
  static void choose_bins(Sheet& sheet, const Layer& of) {
    sheet.rows = most(1, (int)(0.3f * root((float)sheet.hits)) - 1);
    for (sheet.columns = sheet.hits ? 8 : 1; 2 * sheet.columns * sheet.rows < sheet.hits;) sheet.columns *= 2;
    sheet.span_low = of.span_low;
    sheet.rows_per_cm = sheet.rows / (of.span_high - of.span_low);
    sheet.columns_per_rad = sheet.columns / (2 * PI);
  }

  void operator()(int frame) const {
    Sheet* own = sheets + (i64)frame * in.layer_count;
    for (int l = 0; l < in.layer_count; ++l) own[l] = {}, own[l].depth_low = 3e38f, own[l].depth_high = -3e38f;
    off_layer[frame] = 0;
    for (i64 i = in.offsets[frame]; i < in.offsets[frame + 1]; ++i) {
      if (!in.accepts(i)) {
        ++off_layer[frame];
        continue;
      }
      Sheet& sheet = own[in.layer[i]];
      const float depth = layers[in.layer[i]].is_disc ? in.z[i] : square(in.x[i] - beam_x) + square(in.y[i] - beam_y);
      sheet.depth_low = least(sheet.depth_low, depth);
      sheet.depth_high = most(sheet.depth_high, depth);
      ++sheet.hits;
    }
    for (int l = 0; l < in.layer_count; ++l) {
      Sheet& sheet = own[l];
      if (!sheet.hits)
        sheet.depth_low = sheet.depth_high = layers[l].position;
      else if (!layers[l].is_disc)
        sheet.depth_low = root(sheet.depth_low), sheet.depth_high = root(sheet.depth_high);
      choose_bins(sheet, layers[l]);
    }
  }
};

// One item, which gives the sheets of a batch their places.
struct LayOutSheets {
  Sheet* sheets;
  Mark* bounds;  // 0, 1, frames, places; then the first and end hit, and the first and end bin, of each layer
  int frame_count;
  int layer_count;
  int padding;  // rows between two layers, which keep wide loads and end offsets apart

  void operator()(int) const {
    int places = 0, hits = 0, bins = 0;
    for (Sheet* sheet = sheets; sheet < sheets + (i64)frame_count * layer_count; ++sheet)
      sheet->first_place = places, places += sheet->hits;
    Mark* next = bounds;
    const auto mark = [&](int at) { *next++ = {at, at, 0}; };
    mark(0), mark(1), mark(frame_count), mark(places);
    for (int l = 0; l < layer_count; ++l, hits += padding, bins += padding) {
      const int first_hit = hits, first_bin = bins;
      for (int frame = 0; frame < frame_count; ++frame) {
        Sheet& sheet = sheets[(i64)frame * layer_count + l];
        sheet.first_hit = hits, sheet.first_bin = bins;
        hits += sheet.hits, bins += sheet.rows * sheet.columns;
      }
      mark(first_hit), mark(hits), mark(first_bin), mark(bins);
    }
  }
};

// Writes the accepted hits to the buffer of their layer.
struct SplitFrames {
  FrameColumns in;
  const Sheet* sheets;
  const int* off_layer;
  RawHit** staged;  // for each layer
  static constexpr int grain = 1;

  void operator()(int frame) const {
    RawHit* next[256];
    for (int l = 0; l < in.layer_count; ++l)
      next[l] = staged[l] + (sheets[(i64)frame * in.layer_count + l].first_hit - sheets[l].first_hit);
    for (i64 i = in.offsets[frame]; i < in.offsets[frame + 1]; ++i)
      if (!off_layer[frame] || in.accepts(i))
        *next[in.layer[i]]++ = {in.x[i] + 0.f,
                                in.y[i] + 0.f,
                                in.z[i] + 0.f,
                                in.sensor_phi ? in.sensor_phi[i] + 0.f : FAR,
                                (int)(i - in.offsets[0]),
                                frame};
  }
};
