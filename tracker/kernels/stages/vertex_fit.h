// Vertex fit: the collisions among the fitted tracks, each fitted in x, y and z with the beam spot as a constraint.
#pragma once
#include "model/mixture.h"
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
  float cov[6];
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
  Output<TrackPoint<float>> out;
  FrameTracks frames;
  const Track* tracks;
  const TrackAtBeam<float>* lines;
  float beam_variance;
  float window;

  // Within 3.5 sigma of the beam, and certain enough in z to tell one collision from the next.
  DEVICE bool may_be_primary(const TrackAtBeam<float>& line, float variance) const {
    return square(line.offset) < 12 * (line.offset_variance + beam_variance) && variance > 0.f &&
           variance < square(3 * window) && abs(line.z) < FAR;
  }

  // One team finds the collisions of a frame, so a large collision sends only one track in so many. A sample of the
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
    const TrackAtBeam<float>& line = lines[track];
    const float variance = line.z_variance + beam_variance * square(line.t);
    if (!may_be_primary(line, variance)) return;
    constexpr float least_variance = 1e-12f;  // keeps the sums of 1 / variance finite
    const float factor = student_factor(square(line.offset) / (line.offset_variance + beam_variance));
    if (const int weight = thinning(track))
      emit.push(track, {line.z,
                        1 / sqrt(max(variance, least_variance)),
                        (float)weight,
                        0.f,
                        1 / (factor * factor * factor),
                        0.f,
                        {}});
  }
};

// A frame's collisions take the place of its first points in `collisions`, which is as long as `points`.
struct FindCollisions {
  Items items;
  FrameTracks frames;
  const int* first_point;  // for each track
  TrackPoint<float>* points;
  Collision* collisions;
  Range* frame_collisions;
  float window;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    const Range tracks = frames.of(frame);
    const int first = first_point[tracks.begin], count = first_point[tracks.end] - first;
    const int found = Mixture{points + first, count, collisions + first, window, 0}.find();
    if (!team_rank()) frame_collisions[frame] = {first, first + found};
  }
};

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
      emit.push_if(i < all.end, frame, {frame, 0.f, 0.f, collisions[min(i, all.end - 1)].z, 0.f, 0.f, 0.f, 0, {}});
    }
  }
};

// Each track names the likeliest of the vertices that it can come from. The cut leaves room for slow, heavy particles.
struct AssignTracks {
  Items items;
  TrackAtBeam<float>* lines;
  const Collision* collisions;
  const Range* frame_collisions;
  const int* first_vertex;
  const Track* tracks;
  float beam_variance;
  float window;

  DEVICE void operator()(int track) const {
    constexpr float max_chi2 = 40.f;
    TrackAtBeam<float>& line = lines[track];
    if (!(line.z_variance > 0.f && line.offset_variance > 0.f)) return;
    const float across = square(line.offset) / (line.offset_variance + beam_variance);
    const float own_variance = line.z_variance + beam_variance * square(line.t);
    const float reach = sqrt(max_chi2 * (own_variance + square(window)));
    const int frame = tracks[track].frame, count = first_vertex[frame + 1] - first_vertex[frame];
    const Collision* all = collisions + frame_collisions[frame].begin;
    float best = 0.f;
    for (int c = first_from(all, count, line.z - reach); c < count && all[c].z < line.z + reach; ++c) {
      const float distance = line.z - all[c].z, precision = 1 / sqrt(own_variance + all[c].variance);
      const float density = all[c].tracks * track_density(distance, precision);
      if (across + square(distance * precision) < max_chi2 && density > best)
        best = density, line.vertex = float_of(1 + first_vertex[frame] + c);
    }
  }
};

// Least squares with Student weights, so that decay products and hard scatters do not pull. x and y count from the beam
// line at the vertex's own z, so that the beam spot constrains them alone.
struct FitVertices {
  Items items;
  FrameTracks frames;
  const TrackAtBeam<float>* lines;
  Vertex* vertices;
  Beam beam;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  // Of x and y; and z, which is `z_variance` off the plane z = -(fx x + fy y).
  struct Covariance {
    float xx, xy, yy, fx, fy, z_variance;
  };

  // In the detector's frame, as a sum of squares of three independent errors, which keeps it positive.
  DEVICE void set_errors(Vertex& vertex, const Covariance& c) const {
    constexpr float margin = 1.00001f;  // on the diagonal, against rounding
    const float x = sqrt(c.xx), y_with_x = c.xy / x, y = sqrt(max(c.yy - square(y_with_x), 0.f));
    const float z[3] = {-c.fx * x - c.fy * y_with_x, -c.fy * y, sqrt(c.z_variance)};
    const float rows[3][3] = {{x + beam.dx_dz * z[0], beam.dx_dz * z[1], beam.dx_dz * z[2]},
                              {y_with_x + beam.dy_dz * z[0], y + beam.dy_dz * z[1], beam.dy_dz * z[2]},
                              {z[0], z[1], z[2]}};
    const auto product = [&](int i, int j) LAMBDA {
      const float sum = rows[i][0] * rows[j][0] + rows[i][1] * rows[j][1] + rows[i][2] * rows[j][2];
      return i == j ? storable(sum * margin, FAR) : storable(sum);
    };
    UNROLL for (int i = 0; i < 3; ++i) UNROLL for (int j = 0; j <= i; ++j) vertex.cov[i * (i + 1) / 2 + j] =
        product(i, j);
    vertex.x_error = sqrt(vertex.cov[0]), vertex.y_error = sqrt(vertex.cov[2]), vertex.z_error = sqrt(vertex.cov[5]);
  }

  DEVICE void operator()(int item) const {
    constexpr float nu = 6.f;      // a track counts half at about three sigma
    constexpr int iterations = 4;  // after which the weights no longer move it
    // A Student distribution holds this much less information than a Gaussian of its scale.
    constexpr float information = (nu + 2) / (nu + 4);
    const int frame = vertices[item].frame;
    const Range all = frames.of(frame);
    float x = 0.f, y = 0.f, z = vertices[item].z;
    Covariance covariance;
    int count;
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const float prior = 1 / beam.xy_variance, unsettled = iteration ? 0.f : beam.xy_variance;
      TeamSums<9> sums;
      count = 0;
      for (int i = all.begin + team_rank(); i < all.end; i += TEAM_SIZE * WIDTH) {
        const auto own = IN_LANE(lines[min(i + e, all.end - 1)]);
        const Mask is_own = (i + lane_numbers() < all.end) & (bits_of(EACH(own(e).vertex)) == 1 + item);
        if (!lanes_set(is_own)) continue;
        const auto line = GATHER(TrackAtBeam, own(e));
        // How the track's offset (u) and its z (t) change with the vertex's x, y and z.
        const Floats ux = -line.sine, uy = line.cosine, uz = ux * beam.dx_dz + uy * beam.dy_dz;
        const Floats tx = -line.t * line.cosine, ty = -line.t * line.sine, tz = 1 + tx * beam.dx_dz + ty * beam.dy_dz;
        const Floats du = line.offset + uz * (line.z - z) - (x * ux + y * uy),
                     dz = tz * (line.z - z) - (x * tx + y * ty);
        const Floats over_u = 1 / (line.offset_variance + unsettled), over_z = 1 / (line.z_variance + unsettled);
        const Floats weight = information * (nu + 2) / (nu + du * du * over_u + dz * dz * over_z), wu = weight * over_u,
                     wz = weight * over_z;
        const auto both = [&](Floats u, Floats t) LAMBDA { return is_own ? wu * u + wz * t : 0.f; };
        sums.add(i - all.begin, {both(ux * ux, tx * tx), both(uy * uy, ty * ty), both(uz * uz, tz * tz),
                                 both(ux * uy, tx * ty), both(ux * uz, tx * tz), both(uy * uz, ty * tz),
                                 both(ux * du, tx * dz), both(uy * du, ty * dz), both(uz * du, tz * dz)});
        count += count_bits(lanes_set(is_own));
      }
      float total[9] = {prior, prior, 1e-9f, 0.f, 0.f, 0.f, -x * prior, -y * prior, 0.f};
      sums.add_to(total);
      auto& [xx, yy, zz, xy, xz, yz, gx, gy, gz] = total;
      // Eliminates z, then inverts what is left.
      const float fx = xz / zz, fy = yz / zz;
      xx -= fx * xz, xy -= fx * yz, yy -= fy * yz, gx -= fx * gz, gy -= fy * gz;
      const float inverse = 1 / (xx * yy - xy * xy);
      covariance = {yy * inverse, -xy * inverse, xx * inverse, fx, fy, 1 / zz};
      const float dx = covariance.xx * gx + covariance.xy * gy, dy = covariance.xy * gx + covariance.yy * gy;
      x += dx, y += dy, z += gz / zz - fx * dx - fy * dy;
    }
    count = team_sum(count);
    team_sync();
    if (team_rank()) return;
    Vertex& vertex = vertices[item];
    vertex.x = storable(x + beam.x_at(z)), vertex.y = storable(y + beam.y_at(z)), vertex.z = storable(z);
    vertex.n_contributors = count;
    set_errors(vertex, covariance);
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
  const TrackAtBeam<float>* lines;
  Track* tracks;
  static constexpr int grain = 4096;

  DEVICE void operator()(int track) const {
    const int vertex = bits_of(lines[track].vertex) - 1;
    if (vertex >= 0 && kept_at[vertex + 1] > kept_at[vertex]) tracks[track].vertex = kept_at[vertex];
  }
};

}  // namespace tracker

#define VERTEX_FIT_KERNELS \
  EXPAND(ListTrackPoints)  \
  MAP(FindCollisions)      \
  EXPAND(ListCollisions)   \
  MAP(AssignTracks)        \
  MAP(FitVertices)         \
  EXPAND(KeepVertices)     \
  MAP(CountFrames)         \
  MAP(RenumberVertices)
