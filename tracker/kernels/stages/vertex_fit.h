// Vertex fit: peaks in z of the fitted tracks, each refitted in x, y and z with the beam spot as a constraint.
#pragma once
#include "model/peaks.h"
#include "stages/fit.h"

namespace tracker {

struct Vertex {
  int frame;
  float x;
  float y;
  float z;
  float x_error;
  float y_error;
  float z_error;
  int n_contributors;
};

// A frame's tracks are contiguous.
struct FrameTracks {
  const LayerGrid* grids;
  const int* first_track;  // for each hit, in the order of the output
  int layer_count;

  DEVICE Range of(int frame) const {
    const LayerGrid& last = grids[(frame + 1) * layer_count - 1];
    return {first_track[grids[frame * layer_count].first_in_output], first_track[last.first_in_output + last.hits]};
  }
};

// The tracks that come from the beam, as points on it.
struct ListTrackPoints {
  Items items;
  Output<BeamPoint> out;
  FrameTracks frames;
  const Track* tracks;
  const TrackAtBeam* lines;
  float beam_variance;
  float window;

  // Within 3.5 sigma of the beam, and certain enough in z to tell one peak from the next.
  DEVICE bool may_be_primary(const TrackAtBeam& line, float variance) const {
    return square(line.offset) < 12 * (line.offset_variance + beam_variance) && variance > 0.f &&
           variance < square(3 * window) && abs(line.z) < FAR;
  }

  // One team finds the peaks of a frame, so a large collision sends only one track in so many. A sample of the
  // frame's tracks tells how many lie near this one.
  DEVICE int thinning(int track) const {
    constexpr int enough = 128, samples = 32;
    const Range all = frames.of(tracks[track].frame);
    const int stride = (all.end - all.begin) / samples;
    if (stride * samples < 2 * enough) return 1;
    int near = 0;
    for (int i = 0; i < samples; ++i) near += abs(lines[all.begin + i * stride].z - lines[track].z) < 3 * window;
    // One alone may be chance.
    const int one_in = max((near - 1) * stride / enough, 1);
    return (track - all.begin) % one_in ? 0 : one_in;
  }

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    const TrackAtBeam& line = lines[track];
    const float variance = line.z_variance + beam_variance * square(line.t);
    if (!may_be_primary(line, variance)) return;
    if (const int weight = thinning(track)) emit.push(track, {line.z, variance, weight, {}});
  }
};

// A frame's peaks take the place of its first points in `peaks`, which is as long as `points`.
struct FindTrackPeaks {
  Items items;
  FrameTracks frames;
  const int* first_point;  // for each track
  BeamPoint* points;
  SeedVertex* peaks;
  Range* frame_peaks;
  PeakFinder finder;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    const Range tracks = frames.of(frame);
    const int first = first_point[tracks.begin], count = first_point[tracks.end] - first;
    const int found = finder.find(
        points + first, count, peaks + first, [](const BeamPoint&) LAMBDA {},
        [](const BeamPoint&) LAMBDA { return false; });
    if (!team_rank()) frame_peaks[frame] = {first, first + found};
  }
};

struct ListPeaks {
  Items items;
  Output<Vertex> out;
  const SeedVertex* peaks;
  const Range* frame_peaks;
  static constexpr bool is_teamwork = true;

  template <class Emitter>
  DEVICE void operator()(int frame, Emitter& emit) const {
    const Range all = frame_peaks[frame];
    for (int first = all.begin; first < all.end; first += TEAM_SIZE) {
      const int i = first + team_rank();
      const SeedVertex& peak = peaks[min(i, all.end - 1)];
      emit.push_if(i < all.end, frame, {frame, 0.f, 0.f, peak.z, 0.f, 0.f, sqrt(peak.variance), 0});
    }
  }
};

// Each track names the nearest vertex, if it can come from there. The cut leaves room for slow, heavy particles.
struct AssignTracks {
  Items items;
  const TrackAtBeam* lines;
  const Vertex* vertices;
  const int* first_vertex;
  Track* tracks;
  float beam_variance;

  DEVICE void operator()(int track) const {
    constexpr float max_chi2 = 40.f;
    const TrackAtBeam& line = lines[track];
    const float across = square(line.offset) / (line.offset_variance + beam_variance);
    const int frame = tracks[track].frame;
    float best = max_chi2;
    for (int v = first_vertex[frame]; v < first_vertex[frame + 1]; ++v) {
      const float variance = line.z_variance + beam_variance * square(line.t) + square(vertices[v].z_error);
      const float chi2 = across + square(line.z - vertices[v].z) / variance;
      if (chi2 < best && line.z_variance > 0.f && line.offset_variance > 0.f) best = chi2, tracks[track].vertex = v;
    }
  }
};

// Least squares with Student weights, so that decay products and hard scatters do not pull.
struct FitVertices {
  Items items;
  FrameTracks frames;
  const Track* tracks;
  const TrackAtBeam* lines;
  Vertex* vertices;
  Beam beam;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int item) const {
    constexpr float nu = 6.f;      // a track counts half at about three sigma
    constexpr int iterations = 4;  // after which the weights no longer move it
    Vertex vertex = vertices[item];
    const Range all = frames.of(vertex.frame);
    float x = 0.f, y = 0.f, z = vertex.z;
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const float prior = 1 / beam.xy_variance, unsettled = iteration ? 0.f : beam.xy_variance;
      float xx = prior, xy = 0.f, yy = prior, xz = 0.f, yz = 0.f, zz = 1e-9f, gx = -x * prior, gy = -y * prior,
            gz = 0.f;
      int count = 0;
      for (int first = all.begin; first < all.end; first += TEAM_SIZE) {
        const int i = first + team_rank();
        const u32 contributors = team_vote(i < all.end && tracks[i].vertex == item);
        if (!contributors) continue;
        const TrackAtBeam& line = lines[min(i, all.end - 1)];
        const float tx = -line.t * line.cosine, ty = -line.t * line.sine;
        const float du = line.offset - (y * line.cosine - x * line.sine), dz = line.z - (z + x * tx + y * ty);
        const float over_u = 1 / (line.offset_variance + unsettled), over_z = 1 / (line.z_variance + unsettled);
        const float weight = (nu + 2) / (nu + du * du * over_u + dz * dz * over_z), wu = weight * over_u,
                    wz = weight * over_z;
        for_votes(contributors, [&](int rank) LAMBDA {
          const auto add = [&](float& sum, float term) LAMBDA { sum += team_read(term, rank); };
          add(xx, wu * square(line.sine) + wz * tx * tx), add(yy, wu * square(line.cosine) + wz * ty * ty), add(zz, wz);
          add(xy, wz * tx * ty - wu * line.sine * line.cosine), add(xz, wz * tx), add(yz, wz * ty);
          add(gx, wz * tx * dz - wu * line.sine * du), add(gy, wz * ty * dz + wu * line.cosine * du), add(gz, wz * dz);
        });
        count += count_bits(contributors);
      }
      // Eliminates z, then inverts what is left.
      const float fx = xz / zz, fy = yz / zz;
      xx -= fx * xz, xy -= fx * yz, yy -= fy * yz, gx -= fx * gz, gy -= fy * gz;
      const float inverse = 1 / (xx * yy - xy * xy), cxx = yy * inverse, cxy = -xy * inverse, cyy = xx * inverse;
      const float dx = cxx * gx + cxy * gy, dy = cxy * gx + cyy * gy;
      x += dx, y += dy, z += gz / zz - fx * dx - fy * dy;
      // A Student distribution holds this much less information than a Gaussian of its scale.
      constexpr float inflation = (nu + 4) / (nu + 2);
      const float czz = 1 / zz + fx * fx * cxx + 2 * fx * fy * cxy + fy * fy * cyy;
      vertex = {vertex.frame,
                storable(x + beam.x),
                storable(y + beam.y),
                storable(z),
                storable(sqrt(min(cxx * inflation, beam.xy_variance)), FAR),
                storable(sqrt(min(cyy * inflation, beam.xy_variance)), FAR),
                storable(sqrt(czz * inflation), FAR),
                count};
    }
    team_sync();
    if (!team_rank()) vertices[item] = vertex;
  }
};

struct KeepVertices {
  Items items;
  Output<Vertex> out;
  const Vertex* vertices;
  float max_error;

  DEVICE bool is_measured(const Vertex& vertex) const {
    return vertex.n_contributors >= 2 && vertex.z_error < max_error;
  }

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    if (is_measured(vertices[item])) emit.push(item, vertices[item]);
  }
};

struct FrameCounts {
  int n_tracks;
  int n_vertices;
};

struct CountFrames {
  Items items;
  FrameTracks frames;
  const int* first_vertex;
  const int* kept_at;
  FrameCounts* counts;

  DEVICE void operator()(int frame) const {
    const Range tracks = frames.of(frame);
    counts[frame] = {tracks.end - tracks.begin, kept_at[first_vertex[frame + 1]] - kept_at[first_vertex[frame]]};
  }
};

struct RenumberVertices {
  Items items;
  const int* kept_at;
  Track* tracks;
  static constexpr int grain = 4096;

  DEVICE void operator()(int track) const {
    int& vertex = tracks[track].vertex;
    if (vertex >= 0) vertex = kept_at[vertex + 1] > kept_at[vertex] ? kept_at[vertex] : -1;
  }
};

}  // namespace tracker

#define VERTEX_FIT_KERNELS \
  EXPAND(ListTrackPoints)  \
  MAP(FindTrackPeaks)      \
  EXPAND(ListPeaks)        \
  MAP(AssignTracks)        \
  MAP(FitVertices)         \
  EXPAND(KeepVertices)     \
  MAP(CountFrames)         \
  MAP(RenumberVertices)
