// The first steps of a pass. They set, for each frame, how soft a track the pass looks for, and to which stretches of
// the beam line it points. model/frame_cuts.h has the formulas.
#pragma once
#include "model/frame_cuts.h"
#include "model/grid.h"
#include "model/peaks.h"

namespace tracker {

// Measures the density of unused hits in each frame, and sets the frame's cuts by it.
struct SetFrameCuts {
  Items items;
  HitIndex index;
  const Layer* layers;
  const Range* frame_vertices;
  // A plan that only fits given tracks marks no hit as used. It gets, for each frame, pass and layer, the number of
  // hits that the passes before have taken. In other plans this is null.
  const int* taken;
  FrameCuts* cuts;
  // This has the lowest pT of each frame's passes so far, in GeV. It is null in a plan without a fit.
  float* lowest_pt;
  Conditions conditions;
  Pass pass;
  float pt_min;
  int pass_number;  // In the first pass no hit is used, so the counts are known before any layer has been copied.
  int passes;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    float density = 0.f;
    int fullest = 0;
    for (int l = team_rank(); l < index.layers; l += TEAM_SIZE) {
      const LayerGrid& grid = index.grid(frame, l);
      int count = pass_number ? index.unused(grid).end - index.unused(grid).begin : grid.hits;
      if (taken) count -= taken[((i64)frame * passes + pass_number) * index.layers + l];
      density = max(density, (count + 1) * layers[l].occupancy_weight);
      fullest = max(fullest, grid.hits);
    }
    density = team_max(density), fullest = team_max(fullest);
    if (team_rank()) return;
    const int vertices = frame_vertices[frame].end - frame_vertices[frame].begin;
    const FrameCuts own = cuts_of_frame(density, vertices, fullest, pass, conditions);
    cuts[frame] = own;
    if (!lowest_pt) return;
    const float pt = searched_pt_min(own, pass, pt_min, conditions);
    lowest_pt[frame] = pass_number ? min(lowest_pt[frame], pt) : pt;
  }
};

// Emits the z regions of each frame, in order of z.
struct GroupVertices {
  Items items;
  Output<ZRegion> out;
  const FrameCuts* cuts;
  const Range* frame_vertices;
  const PreliminaryVertex* vertices;
  Conditions conditions;
  float beam_sigmas;  // A frame that points to the beam line covers so many sigma of the beam spot to either side.
  static constexpr bool is_teamwork = true;

  DEVICE ZRegion whole_beam(int frame) const {
    const Beam& beam = conditions.beam;
    const float half = beam_sigmas * sqrt(beam.z_variance);
    ZRegion region = {};
    region.covered.low = beam.z - half, region.covered.high = beam.z + half;
    region.owned.low = -FAR, region.owned.high = FAR, region.owned.neighbours = float_of(1);
    region.limits = cuts[frame].limits;
    return region;
  }

  template <class Emitter>
  DEVICE void operator()(int frame, Emitter& emit) const {
    if (cuts[frame].to_beam) return emit.push_if(!team_rank(), frame, whole_beam(frame));
    const float joined = joining_distance(cuts[frame]), spread = z0_spread(cuts[frame], conditions);
    const Range all = frame_vertices[frame];
    const auto starts_run = [&](int i) LAMBDA { return vertices[i].z - vertices[i - 1].z > joined; };
    // Returns the region that starts at the vertex `first`, and has this number in its frame.
    const auto run_from = [&](int first, int number) LAMBDA {
      float variance = vertices[first].variance;
      int end = first + 1;
      for (; end < all.end && !starts_run(end); ++end) variance = max(variance, vertices[end].variance);
      const float low = vertices[first].z, high = vertices[end - 1].z;
      u32 neighbours = 1u << number % REGION_BITS;
      for (int i = first - 1, other = number; i >= all.begin && low - vertices[i].z < spread; --i)
        neighbours |= 1u << (other -= starts_run(i + 1)) % REGION_BITS;
      for (int i = end, other = number; i < all.end && vertices[i].z - high < spread; ++i)
        neighbours |= 1u << (other += starts_run(i)) % REGION_BITS;
      ZRegion region = {};
      region.covered.low = low, region.covered.high = high;
      region.owned.low = first > all.begin ? 0.5f * (vertices[first - 1].z + low) : -FAR;
      region.owned.high = end < all.end ? 0.5f * (high + vertices[end].z) : FAR;
      region.covered.variance = region.owned.variance = variance;
      region.owned.neighbours = float_of((int)neighbours);
      region.limits = cuts[frame].limits, region.vertices = {first, end};
      return region;
    };
    for (int first = all.begin, runs = 0; first < all.end; first += TEAM_SIZE) {
      const int vertex = first + team_rank();
      const bool starts = vertex < all.end && (vertex == all.begin || starts_run(vertex));
      const u32 votes = team_vote(starts);
      emit.push_if(starts, frame, starts ? run_from(vertex, runs + votes_before(votes)) : ZRegion{});
      runs += count_bits(votes);
    }
  }
};

}  // namespace tracker

#define FRAME_CUTS_KERNELS \
  MAP(SetFrameCuts)        \
  EXPAND(GroupVertices)
