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

struct Batch {
  const float* x;
  const float* y;
  const float* z;
  const float* sensor_phi;  // may be null
  const short* layer;
  const i64* offsets;  // of the frames, into those columns
  const Acceptance* acceptance;
  const Layer* layers;
  Sheet* sheets;
  Mark* bounds;  // 0, 1, frames, places; then the first and end hit, and the first and end bin, of each layer
  int* off_layer;
  RawHit** staged;  // for each layer
  Physics physics;
  int frame_count;
  int layer_count;
  int padding;  // rows between two layers, which keep wide loads and end offsets apart

  bool accepts(i64 i) const {
    if (layer[i] < 0 || layer[i] >= layer_count) return false;
    const Acceptance& box = acceptance[layer[i]];
    const float r2 = x[i] * x[i] + y[i] * y[i];
    return (r2 >= box.r2_low) & (r2 <= box.r2_high) & (z[i] >= box.z_low) & (z[i] <= box.z_high);
  }

  // Rows are a few windows high, since a scan takes many hits at once. A bin has one or two hits.
  static void choose_bins(Sheet& sheet, const Layer& of) {
    sheet.rows = most(1, (int)(0.3f * root((float)sheet.hits)) - 1);
    for (sheet.columns = sheet.hits ? 8 : 1; 2 * sheet.columns * sheet.rows < sheet.hits;) sheet.columns *= 2;
    sheet.span_low = of.span_low;
    sheet.rows_per_cm = sheet.rows / (of.span_high - of.span_low);
    sheet.columns_per_rad = sheet.columns / (2 * PI);
  }

  void measure_frame(int frame, int& places) const {
    Sheet* own = sheets + frame * layer_count;
    for (int l = 0; l < layer_count; ++l) own[l] = {}, own[l].depth_low = 3e38f, own[l].depth_high = -3e38f;
    off_layer[frame] = 0;
    for (i64 i = offsets[frame]; i < offsets[frame + 1]; ++i) {
      if (!accepts(i)) {
        ++off_layer[frame];
        continue;
      }
      Sheet& sheet = own[layer[i]];
      const float depth =
          layers[layer[i]].is_disc ? z[i] : square(x[i] - physics.beam_x) + square(y[i] - physics.beam_y);
      sheet.depth_low = least(sheet.depth_low, depth);
      sheet.depth_high = most(sheet.depth_high, depth);
      ++sheet.hits;
    }
    for (int l = 0; l < layer_count; ++l) {
      Sheet& sheet = own[l];
      if (!sheet.hits)
        sheet.depth_low = sheet.depth_high = layers[l].position;
      else if (!layers[l].is_disc)
        sheet.depth_low = root(sheet.depth_low), sheet.depth_high = root(sheet.depth_high);
      choose_bins(sheet, layers[l]);
      sheet.first_place = places;
      places += sheet.hits;
    }
  }

  // Fills sheets, bounds and off_layer.
  void measure() const {
    int places = 0, hits = 0, bins = 0;
    for (int frame = 0; frame < frame_count; ++frame) measure_frame(frame, places);
    Mark* next = bounds;
    const auto mark = [&](int at) { *next++ = {at, at, 0}; };
    mark(0), mark(1), mark(frame_count), mark(places);
    for (int l = 0; l < layer_count; ++l, hits += padding, bins += padding) {
      const int first_hit = hits, first_bin = bins;
      for (int frame = 0; frame < frame_count; ++frame) {
        Sheet& sheet = sheets[frame * layer_count + l];
        sheet.first_hit = hits, sheet.first_bin = bins;
        hits += sheet.hits, bins += sheet.rows * sheet.columns;
      }
      mark(first_hit), mark(hits), mark(first_bin), mark(bins);
    }
  }

  // Writes the accepted hits to `staged`, whose pointers it advances.
  void split() const {
    for (int frame = 0; frame < frame_count; ++frame)
      for (i64 i = offsets[frame]; i < offsets[frame + 1]; ++i)
        if (!off_layer[frame] || accepts(i))
          *staged[layer[i]]++ = {
              x[i] + 0.f, y[i] + 0.f, z[i] + 0.f, sensor_phi ? sensor_phi[i] + 0.f : FAR, (int)(i - offsets[0]), frame};
  }
};
