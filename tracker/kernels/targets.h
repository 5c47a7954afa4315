// What a pass looks for in each frame: how soft a track, and pointing where.
#pragma once
#include "grid.h"
#include "peaks.h"

constexpr int TARGET_BITS = 12;

// Kernels load its first four floats at once; likewise from `low` and from `high` on in a Target.
struct Outlook {
  float k_limit[3];  // by the number of layers that a link jumps
  float slack;
  float max_chi2;
  int to_beam;
  int fullest;  // hits on the fullest layer
};

// A stretch of the beam line that one search covers: a run of neighbouring seeds, or with none the whole beam spot.
struct Target {
  float low;
  float high;
  float variance;
  float region_low;  // a tracklet belongs to the target whose region holds its z0
  float region_high;
  Span seeds;
  u32 neighbours;  // targets to which the other tracklets of the same track may belong
};

// The lowest pT rises with the occupancy, until windows hold a bounded number of chance hits.
struct SurveyFrames {
  Items items;
  Grid grid;
  const Layer* layers;
  const Span* frame_seeds;
  Outlook* outlooks;
  Physics physics;
  Pass pass;
  int is_first;  // no hit is used yet, so the counts are known before any layer has arrived
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    constexpr float cost_of_skip = 3.f, busy = 100.f;
    Outlook outlook = {};
    float density = 0.f;
    for (int l = team_rank(); l < grid.layers; l += TEAM_SIZE) {
      const Sheet& sheet = grid.sheet(frame, l);
      const int count = is_first ? sheet.hits : grid.unused(sheet).end - grid.unused(sheet).begin;
      density = most(density, (count + 1) * layers[l].occupancy_weight);
      outlook.fullest = most(outlook.fullest, sheet.hits);
    }
    density = team_max(density), outlook.fullest = team_max(outlook.fullest);
    if (team_rank()) return;
    // In a busy frame the hits of a rejected road would only feed chance tracks in later passes.
    outlook.max_chi2 = pass.max_chi2 * (1 + least(density / busy, 1.f));
    outlook.to_beam = density < pass.beam_below || frame_seeds[frame].begin == frame_seeds[frame].end;
    // Each seed brings its own windows, though they overlap more and more.
    density *= root(clamp(0.5f * (frame_seeds[frame].end - frame_seeds[frame].begin), 1.f, 9.f));
    outlook.slack = pass.slack * least(root(1.6f * busy / density), 1.f);
    for (int skipped = 0; skipped < 3; ++skipped, density *= cost_of_skip) {
      // Solves density * kink(k^2) = occupancy, a quadratic in k^2.
      const float room = pass.occupancy / (density * physics.scattering * pass.occupancy_material);
      outlook.k_limit[skipped] = least(root(2 * room / (1 + root(1 + 4 * physics.pion * room))), pass.k_limit);
    }
    outlooks[frame] = outlook;
  }
};

struct GroupSeeds {
  Items items;
  Output<Target> out;
  const Outlook* outlooks;
  const Span* frame_seeds;
  const Peak* seeds;
  Physics physics;
  static constexpr bool is_teamwork = true;

  template <class Emitter>
  DEVICE void operator()(int frame, Emitter& emit) const {
    const Outlook& outlook = outlooks[frame];
    if (outlook.to_beam) {
      const float half = 3.5f * root(physics.beam_z_variance);
      return emit.push_if(!team_rank(), frame,
                          {physics.beam_z - half, physics.beam_z + half, 0.f, -FAR, FAR, {0, 0}, 1});
    }
    // A second search costs more than the few hits between two seeds that are closer than this.
    const float joined = 100.f / root(outlook.fullest + 1.f);
    // How far in z0 two tracklets of one track can be apart.
    const float blur = 2 * (0.1f + 20 * outlook.slack + 0.003f * square(outlook.k_limit[0] / physics.bend));
    const Span all = frame_seeds[frame];
    const auto starts_run = [&](int i) LAMBDA { return seeds[i].z - seeds[i - 1].z > joined; };
    const auto run_from = [&](int first, int number) LAMBDA -> Target {
      float variance = seeds[first].variance;
      int end = first + 1;
      for (; end < all.end && !starts_run(end); ++end) variance = most(variance, seeds[end].variance);
      const float low = seeds[first].z, high = seeds[end - 1].z;
      u32 neighbours = 1u << number % TARGET_BITS;
      for (int i = first - 1, other = number; i >= all.begin && low - seeds[i].z < blur; --i)
        neighbours |= 1u << (other -= starts_run(i + 1)) % TARGET_BITS;
      for (int i = end, other = number; i < all.end && seeds[i].z - high < blur; ++i)
        neighbours |= 1u << (other += starts_run(i)) % TARGET_BITS;
      return {low,
              high,
              variance,
              first > all.begin ? 0.5f * (seeds[first - 1].z + low) : -FAR,
              end < all.end ? 0.5f * (high + seeds[end].z) : FAR,
              {first, end},
              neighbours};
    };
    for (int first = all.begin, runs = 0; first < all.end; first += TEAM_SIZE) {
      const int seed = first + team_rank();
      const bool starts = seed < all.end && (seed == all.begin || starts_run(seed));
      const u32 votes = team_vote(starts);
      emit.push_if(starts, frame, starts ? run_from(seed, runs + votes_before(votes)) : Target{});
      runs += count_bits(votes);
    }
  }
};
