// Fit: a Kalman filter over each track from the outside in, which gives its parameters at the closest approach to the z
// axis. Then vertices: peaks in z of the fitted tracks, each refitted in x, y and z with the beam spot as a constraint.
#pragma once
#include "model/grid.h"
#include "model/kalman.h"
#include "model/peaks.h"

namespace tracker {

// The records of the output have the fields of the tables in tracker/data/_results.py.
struct Track {
  int frame;
  float pt;
  float eta;
  float phi;
  int charge;
  float dca_xy;
  float z0;
  float chi2;
  int ndf;
  int nhit_index;
  int vertex;
  float cov[15];
};

// A track as the vertex fit sees it: a straight line, from its closest approach to the beam.
struct TrackAtBeam {
  float cosine;
  float sine;
  float t;
  float offset;  // from the beam, to the left
  float z;
  float offset_variance;
  float z_variance;
};

struct FitTracks {
  Items items;
  const int* first_hit;
  const int* track_hits;
  const float* curvatures;
  const SortedHit* sorted;
  const Layer* layers;  // then the passive tubes
  Track* tracks;
  TrackAtBeam* lines;
  int* hit_rows;  // as track_hits, but rows of the input
  Conditions conditions;
  int surfaces;
  static constexpr int grain = 64;

  // A sensor met edge-on would claim to know the track exactly, and to have endless material. So the cosine of the
  // angle of incidence is taken as at least this, for its errors and for its material.
  static constexpr float MIN_FACING = 0.2f, MIN_INCIDENCE = 0.1f;

  struct Measurement {
    Floats x, y, z, normal_x, normal_y, u_variance, v_variance, alignment, thickness, effective_thickness;
    Ints layer;
    Mask is_disc;
  };

  // On a disc, `normal` is the radial direction.
  DEVICE Measurement measurement(Ints position) const {
    const SortedHit* hit[WIDTH];
    for (int e = 0; e < WIDTH; ++e) hit[e] = sorted + track_hits[lane(position, e)];
    const auto layer = [&](int e) LAMBDA -> const Layer& { return layers[hit[e]->layer]; };
    Measurement m;
    m.x = EACH(hit[e]->raw.x), m.y = EACH(hit[e]->raw.y), m.z = EACH(hit[e]->raw.z);
    m.layer = EACH_INT(hit[e]->layer);
    m.is_disc = EACH_INT(layer(e).is_disc) != 0;
    const auto variance = GATHER(HitVariance, layer(e).variance);
    m.alignment = variance.alignment;
    m.u_variance = variance.rphi - m.alignment, m.v_variance = max(variance.r, variance.z) - m.alignment;
    m.thickness = EACH(layer(e).thickness), m.effective_thickness = EACH(layer(e).effective_thickness);
    const Floats sensor_phi = EACH(hit[e]->raw.sensor_phi), over_r = 1.f / sqrt(m.x * m.x + m.y * m.y);
    const Mask is_radial = m.is_disc | (abs(sensor_phi) > 1e3f);  // no angle is so large: the input has none
    sine_cosine(is_radial ? 0.f : sensor_phi, m.normal_y, m.normal_x);
    m.normal_x = is_radial ? m.x * over_r : m.normal_x;
    m.normal_y = is_radial ? m.y * over_r : m.normal_y;
    return m;
  }

  DEVICE static Kalman::Errors errors_of(const Measurement& m, const Kalman& state) {
    const Floats facing = m.normal_x * state.cosine + m.normal_y * state.sine,
                 skew = m.normal_x * state.sine - m.normal_y * state.cosine;
    const Floats u_across = facing < 0.f ? min(facing, -MIN_FACING) : max(facing, MIN_FACING), u_z = -state.t * skew;
    const Floats v_across = m.is_disc ? -skew : 0.f, v_z = m.is_disc ? -state.t * facing : 1.f;
    return {m.u_variance * square(u_across) + m.v_variance * square(v_across) + m.alignment,
            m.u_variance * u_across * u_z + m.v_variance * v_across * v_z,
            m.u_variance * square(u_z) + m.v_variance * square(v_z) + m.alignment * (1.f + square(state.t))};
  }

  // The gas, the tubes and the layers without a hit that lie between the last point and the state.
  DEVICE Kalman::Matter passive(const Kalman& state, Floats path, const Measurement& last, Ints own_layer) const {
    const Floats length = abs(path), gas = length * conditions.gas;
    // Gas is spread evenly, so its moments are 1, 1/2 and 1/3 of its effective thickness, which is 0.6 of its x/X0.
    Kalman::Matter matter = {gas, 0.6f * gas, 0.3f * gas * length, 0.2f * gas * square(length)};
    const Floats r = sqrt(square(state.x) + square(state.y)), dr = sqrt(square(last.x) + square(last.y)) - r,
                 dz = last.z - state.z;
    const Floats over_dr = 1.f / dr, over_dz = 1.f / dz;
    for (int l = 0; l < surfaces; ++l) {
      const Layer& surface = layers[l];
      const Floats fraction = (surface.position - surface.depth_of(r, state.z)) * surface.depth_of(over_dr, over_dz);
      const Floats span = surface.span_of(r, state.z) + fraction * surface.span_of(dr, dz);
      const Mask crossed = (fraction > 0.f) & (fraction < 1.f) & (span > surface.span_low) &
                           (span < surface.span_high) & (last.layer != l) & (own_layer != l);
      if (!lanes_set(crossed)) continue;
      const Floats share = crossed ? 1.f / surface.facing(state.t) : 0.f, distance = crossed ? fraction * length : 0.f;
      matter.thickness += share * surface.thickness;
      matter.effective += share * surface.effective_thickness;
      matter.first_moment += share * surface.effective_thickness * distance;
      matter.second_moment += share * surface.effective_thickness * square(distance);
    }
    return matter;
  }

  // At the outermost hit, along the chord from a hit further in, with errors so wide that they do not count,
  // and so narrow that float32 can bear their shrinking: 10 mrad, 30 mrad GeV / pT and 20 hit errors in direction, and
  // 0.2 / GeV and 100 % in k.
  DEVICE Kalman start(const Measurement& m, Ints inner_position, Floats k) const {
    const auto inner = [&](int e) LAMBDA -> const RawHit& { return sorted[track_hits[lane(inner_position, e)]].raw; };
    const Floats dx = m.x - EACH(inner(e).x), dy = m.y - EACH(inner(e).y), chord = sqrt(dx * dx + dy * dy);
    const Floats half_sine = clamp(0.5f * k * chord, -0.98f, 0.98f);
    Kalman state = {m.x, m.y, m.z, dx / chord, dy / chord, (m.z - EACH(inner(e).z)) / arc(chord, k), k, splat(0.f), {}};
    state.turn(half_sine / (1.f + sqrt(1.f - square(half_sine))));
    const Kalman::Errors errors = errors_of(m, state);
    const Floats wide = 1e-4f + square(0.03f * k / conditions.k_per_gev), over_chord2 = 400.f / square(chord);
    state.cov(Kalman::U, Kalman::U) = errors.uu;
    state.cov(Kalman::U, Kalman::Z) = errors.uz;
    state.cov(Kalman::Z, Kalman::Z) = errors.zz;
    state.cov(Kalman::PHI, Kalman::PHI) = wide + errors.uu * over_chord2;
    state.cov(Kalman::T, Kalman::T) = wide * (1.f + square(state.t)) + errors.zz * over_chord2;
    state.cov(Kalman::K, Kalman::K) = square(0.2f * conditions.k_per_gev) + k * k;
    return state;
  }

  DEVICE void write(int first, int count, Kalman& state) const {
    constexpr float least_inverse_pt = 1e-5f;
    const Floats k = max(abs(state.k), least_inverse_pt * conditions.k_per_gev),
                 eta = log(abs(state.t) + sqrt(1.f + square(state.t)));
    const Floats pt = conditions.k_per_gev / k, signed_eta = storable(state.t < 0.f ? -eta : eta),
                 phi = storable(atan2(state.sine, state.cosine));
    const Floats dca = storable(state.y * state.cosine - state.x * state.sine), z0 = storable(state.z),
                 chi2 = storable(state.chi2 < 0.f ? FAR : state.chi2, FAR);
    const Floats along = conditions.beam.x * state.cosine + conditions.beam.y * state.sine;
    const Floats offset =
        dca - (conditions.beam.y * state.cosine - conditions.beam.x * state.sine) + 0.5f * state.k * square(along);
    const Floats z = z0 + state.t * along;
    const float per_k = conditions.charge / conditions.k_per_gev;
    UNROLL for (int j = 0; j < Kalman::SIZE; ++j) state.cov(Kalman::K, j) *= j == Kalman::K ? per_k * per_k : per_k;
    UNROLL for (int i = 0; i < 15; ++i) state.lower[i] = storable(state.lower[i]);
    for (int e = 0; e < count; ++e) {
      const int begin = first_hit[first + e], end = first_hit[first + e + 1];
      Track& track = tracks[first + e];
      const int charge = (lane(state.k, e) > 0.f) == (conditions.charge > 0.f) ? 1 : -1;
      track = {sorted[track_hits[begin]].raw.frame,
               lane(pt, e),
               lane(signed_eta, e),
               lane(phi, e),
               charge,
               lane(dca, e),
               lane(z0, e),
               lane(chi2, e),
               2 * (end - begin) - 5,
               end - begin,
               -1,
               {}};
      UNROLL for (int i = 0; i < 15; ++i) track.cov[i] = lane(state.lower[i], e);
      lines[first + e] = {lane(state.cosine, e), lane(state.sine, e), lane(state.t, e), lane(offset, e), lane(z, e),
                          track.cov[0],          track.cov[2]};
      for (int i = begin; i < end; ++i) hit_rows[i] = sorted[track_hits[i]].raw.row;
    }
  }

  DEVICE void operator()(Range range) const {
    for (int first = range.begin; first < range.end; first += WIDTH) {
      const int count = min(range.end - first, WIDTH);
      const Ints innermost = EACH_INT(first_hit[first + min(e, count - 1)]);
      Ints position = EACH_INT(first_hit[first + min(e, count - 1) + 1]) - 1;
      const Floats k = EACH(curvatures[first + min(e, count - 1)]);
      Measurement last = measurement(position);
      Kalman state = start(last, position - 2, k);
      for (Mask done; lanes_set(done = position == innermost) != first_lanes(WIDTH);) {
        const Kalman before = state;
        position = done ? position : position - 1;
        const Measurement m = measurement(position);
        const Floats path = state.move_to(m.x, m.y);
        Kalman::Matter matter = passive(state, path, last, m.layer);
        // The sensor's own material bends the track at the hit, so it does not matter that it comes first.
        const Floats incidence = abs(m.is_disc ? state.t : m.normal_x * state.cosine + m.normal_y * state.sine);
        const Floats slant = 1.f / max(incidence, MIN_INCIDENCE);
        matter.thickness += m.thickness * slant;
        matter.effective += m.effective_thickness * slant;
        state.cross_inwards(matter, k, conditions);
        state.measure(m.x, m.y, m.z, errors_of(m, state));
        state.keep_where(done, before);
        last = m;
      }
      const Floats path = state.move_to(splat(0.f), splat(0.f));
      state.cross_inwards(passive(state, path, last, last.layer), k, conditions);
      write(first, count, state);
    }
  }
};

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

#define FIT_KERNELS       \
  MAP(FitTracks)          \
  EXPAND(ListTrackPoints) \
  MAP(FindTrackPeaks)     \
  EXPAND(ListPeaks)       \
  MAP(AssignTracks)       \
  MAP(FitVertices)        \
  EXPAND(KeepVertices)    \
  MAP(CountFrames)        \
  MAP(RenumberVertices)
