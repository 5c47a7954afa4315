// The vertex fit finds the collisions among the fitted tracks, and fits each in x, y and z with the beam spot as a
// constraint. This file shares out the work. The physics is in model/mixture.h and model/vertex_fit.h.
#pragma once
#include "model/vertex_fit.h"
#include "stages/fit.h"

namespace tracker {

// A row of the output's table of vertices, in cm.
struct Vertex {
  int frame;
  float x;
  float y;
  float z;
  float x_error;
  float y_error;
  float z_error;
  int n_contributors;
  float cov[6];
};

// Gives the rows of a frame's tracks, which follow each other.
struct FrameTracks {
  const LayerGrid* grids;
  const int* first_track;  // at each hit's place in the output: the number of tracks that start before it
  int layer_count;

  DEVICE Range of(int frame) const {
    const LayerGrid& last = grids[(frame + 1) * layer_count - 1];
    return {first_track[grids[frame * layer_count].first_in_output], first_track[last.first_in_output + last.hits]};
  }
};

// Gives each frame the half width of a collision's peak in z.
struct SetVertexWindows {
  Items items;
  FrameTracks frames;
  const TrackAtBeam<float>* lines;
  float* windows;
  float beam_variance;
  float least_window;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    constexpr int enough = 256;  // A sample of so many tracks tells their typical error.
    const Range all = frames.of(frame);
    const int stride = (all.end - all.begin) / enough + 1;
    int tracks = 0, precisions = 0;
    for (int i = all.begin + stride * team_rank(); i < all.end; i += stride * TEAM_SIZE)
      if (meets_beam(lines[i], beam_variance))
        ++tracks, precisions += z_precision(lines[i], beam_variance, least_window);
    const float window = vertex_window(team_sum(tracks), team_sum(precisions), least_window);
    if (!team_rank()) windows[frame] = window;
  }
};

// Lists the tracks that come from the beam, as points on the beam line.
struct ListTrackPoints {
  Items items;
  Output<TrackPoint<float>> out;
  FrameTracks frames;
  const Track* tracks;
  const TrackAtBeam<float>* lines;
  const float* windows;
  float beam_variance;

  // Returns how many tracks this one stands for, or 0 to leave it out. One team finds the collisions of a frame, so a
  // large collision sends only one track in so many. A sample of the frame's tracks tells how many lie near this one.
  DEVICE int thinning(int track, float window) const {
    constexpr int enough = 128, samples = 32;
    const Range all = frames.of(tracks[track].frame);
    const int stride = (all.end - all.begin) / samples;
    if (stride * samples < 2 * enough) return 1;
    int near = 0;
    for (int i = 0; i < samples; ++i) near += abs(lines[all.begin + i * stride].z - lines[track].z) < 3 * window;
    // The first sample that lies near may do so by chance, and is not counted.
    const int one_in = max((near - 1) * stride / enough, 1);
    return (track - all.begin) % one_in ? 0 : one_in;
  }

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    const TrackAtBeam<float>& line = lines[track];
    const float window = windows[tracks[track].frame];
    if (!may_be_primary(line, beam_variance, window)) return;
    if (const int weight = thinning(track, window)) emit.push(track, track_point(line, beam_variance, weight));
  }
};

// Finds the collisions of each frame. `collisions` is as long as `points`, and a frame's collisions start at the row of
// its first point.
struct FindCollisions {
  Items items;
  FrameTracks frames;
  const int* first_point;  // the number of points that the tracks before each one have made
  TrackPoint<float>* points;
  Collision* collisions;
  Range* frame_collisions;
  const float* windows;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    const Range tracks = frames.of(frame);
    const int first = first_point[tracks.begin], count = first_point[tracks.end] - first;
    const int found = Mixture(points + first, count, collisions + first, windows[frame]).find();
    if (!team_rank()) frame_collisions[frame] = {first, first + found};
  }
};

// Starts a vertex at the z of each collision, in one table for all frames.
struct ListCollisions {
  Items items;
  Output<Vertex> out;
  const Collision* collisions;
  const Range* frame_collisions;
  static constexpr bool is_teamwork = true;

  template <class Emitter>
  DEVICE void operator()(int frame, Emitter& emit) const {
    const Range all = frame_collisions[frame];
    for (int first = all.begin; first < all.end; first += TEAM_SIZE) {
      const int i = first + team_rank();
      Vertex vertex = {};
      vertex.frame = frame, vertex.z = collisions[min(i, all.end - 1)].z;
      emit.push_if(i < all.end, frame, vertex);
    }
  }
};

// Each track names the likeliest of the vertices that it can come from.
struct AssignTracks {
  Items items;
  const TrackAtBeam<float>* lines;
  int* vertex_of;  // It gets the number of each track's vertex before any vertex is dropped, or -1.
  const Collision* collisions;
  const Range* frame_collisions;
  const int* first_vertex;
  const Track* tracks;
  const float* windows;
  float beam_variance;

  DEVICE void operator()(int track) const {
    const TrackAtBeam<float>& line = lines[track];
    vertex_of[track] = -1;
    if (!(line.z_variance > 0.f && line.offset_variance > 0.f)) return;
    const int frame = tracks[track].frame, count = first_vertex[frame + 1] - first_vertex[frame];
    const int best =
        likeliest_collision(line, collisions + frame_collisions[frame].begin, count, beam_variance, windows[frame]);
    if (best >= 0) vertex_of[track] = first_vertex[frame] + best;
  }
};

// Fits each vertex to the tracks that name it. A team's members and lanes share the frame's tracks among them.
struct FitVertices {
  Items items;
  FrameTracks frames;
  const TrackAtBeam<float>* lines;
  const int* vertex_of;
  Vertex* vertices;
  Beam beam;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int item) const {
    // After so many steps the weights no longer move a vertex.
    constexpr int iterations = 4;
    const int frame = vertices[item].frame;
    const Range all = frames.of(frame);
    VertexEstimate at = {};
    at.z = vertices[item].z;
    int count;
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const float start_variance = iteration ? 0.f : beam.xy_variance;
      TeamSums<VertexSums::COUNT> sums;
      count = 0;
      for (int i = all.begin + team_rank(); i < all.end; i += TEAM_SIZE * WIDTH) {
        const auto own = IN_LANE(lines[min(i + e, all.end - 1)]);
        const Mask is_own = (i + lane_numbers() < all.end) & (load(vertex_of + i) == item);
        if (!lanes_set(is_own)) continue;
        Floats terms[VertexSums::COUNT];
        vertex_terms(GATHER(TrackAtBeam, own(e)), at, start_variance, beam, terms);
        UNROLL for (int sum = 0; sum < VertexSums::COUNT; ++sum) terms[sum] = is_own ? terms[sum] : 0.f;
        sums.add(i - all.begin, terms);
        count += count_bits(lanes_set(is_own));
      }
      float total[VertexSums::COUNT];
      beam_spot_terms(at, beam, total);
      sums.add_to(total);
      step_vertex(at, total);
    }
    count = team_sum(count);
    team_sync();
    if (team_rank()) return;
    Vertex& vertex = vertices[item];
    vertex.x = storable(at.x + beam.x_at(at.z)), vertex.y = storable(at.y + beam.y_at(at.z)), vertex.z = storable(at.z);
    vertex.n_contributors = count;
    vertex_covariance(at, beam, vertex.cov);
    vertex.x_error = sqrt(vertex.cov[0]), vertex.y_error = sqrt(vertex.cov[2]), vertex.z_error = sqrt(vertex.cov[5]);
  }
};

// Copies the vertices that have enough tracks into the output.
struct KeepVertices {
  Items items;
  Output<Vertex> out;
  const Vertex* vertices;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const Vertex& vertex = vertices[item];
    if (is_vertex_measured(vertex.n_contributors, vertex.z_error)) emit.push(item, vertex);
  }
};

struct FrameCounts {
  int n_tracks;
  int n_vertices;
  float pt_min;
};

// Counts the tracks and the kept vertices of each frame, and records the lowest pT that was searched for.
struct CountFrames {
  Items items;
  FrameTracks frames;
  const int* first_vertex;
  const int* kept_at;  // the number of kept vertices before each vertex
  const float* lowest_pt;
  FrameCounts* counts;

  DEVICE void operator()(int frame) const {
    const Range tracks = frames.of(frame);
    counts[frame].n_tracks = tracks.end - tracks.begin;
    counts[frame].n_vertices = kept_at[first_vertex[frame + 1]] - kept_at[first_vertex[frame]];
    counts[frame].pt_min = lowest_pt[frame];
  }
};

// Gives each track the row of its vertex among those that were kept.
struct RenumberVertices {
  Items items;
  const int* kept_at;
  const int* vertex_of;
  Track* tracks;
  static constexpr int grain = 4096;

  DEVICE void operator()(int track) const {
    const int vertex = vertex_of[track];
    if (vertex >= 0 && kept_at[vertex + 1] > kept_at[vertex]) tracks[track].vertex = kept_at[vertex];
  }
};

}  // namespace tracker

#define VERTEX_FIT_KERNELS \
  MAP(SetVertexWindows)    \
  EXPAND(ListTrackPoints)  \
  MAP(FindCollisions)      \
  EXPAND(ListCollisions)   \
  MAP(AssignTracks)        \
  MAP(FitVertices)         \
  EXPAND(KeepVertices)     \
  MAP(CountFrames)         \
  MAP(RenumberVertices)
