// Fit: a Kalman filter over each track from the outside in, which gives its parameters at the closest approach to the z
// axis.
#pragma once
#include "model/grid.h"
#include "model/kalman.h"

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

}  // namespace tracker

#define FIT_KERNELS MAP(FitTracks)
