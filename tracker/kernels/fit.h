// Fits the tracks from the outside in, and gives their parameters at the closest approach to the z axis.
#pragma once
#include "index.h"
#include "kalman.h"
#include "overlaps.h"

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
  int hits;
  int vertex;
  float cov[15];
};

// A track as the vertex fit sees it: a straight line, from its closest approach to the beam.
struct Line {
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
  const TrackLink* track_links;
  const SortedHit* sorted;
  const Layer* layers;  // then the passive tubes
  Track* tracks;
  Line* lines;
  int* hit_rows;  // as track_hits, but rows of the input
  Physics physics;
  int surfaces;
  static constexpr int grain = 64;

  struct Measurement {
    Floats x, y, z, normal_x, normal_y, u_noise, v_noise, alignment, thickness, scatterer;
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
    m.alignment = EACH(layer(e).alignment);
    m.u_noise = EACH(layer(e).noise.rphi) - m.alignment;
    m.v_noise = EACH(most(layer(e).noise.r, layer(e).noise.z)) - m.alignment;
    m.thickness = EACH(layer(e).thickness), m.scatterer = EACH(layer(e).scatterer);
    const Floats sensor_phi = EACH(hit[e]->raw.sensor_phi), over_r = 1.f / root(m.x * m.x + m.y * m.y);
    const Mask is_radial = m.is_disc | (magnitude(sensor_phi) > 1e3f);
    sine_cosine(is_radial ? 0.f : sensor_phi, m.normal_y, m.normal_x);
    m.normal_x = is_radial ? m.x * over_r : m.normal_x;
    m.normal_y = is_radial ? m.y * over_r : m.normal_y;
    return m;
  }

  DEVICE static Kalman::Errors errors_of(const Measurement& m, const Kalman& state) {
    const Floats facing = m.normal_x * state.cosine + m.normal_y * state.sine,
                 skew = m.normal_x * state.sine - m.normal_y * state.cosine;
    // A sensor met edge-on would claim to know the track exactly.
    const Floats u_across = facing < 0.f ? least(facing, -0.2f) : most(facing, 0.2f), u_z = -state.t * skew;
    const Floats v_across = m.is_disc ? -skew : 0.f, v_z = m.is_disc ? -state.t * facing : 1.f;
    return {m.u_noise * square(u_across) + m.v_noise * square(v_across) + m.alignment,
            m.u_noise * u_across * u_z + m.v_noise * v_across * v_z,
            m.u_noise * square(u_z) + m.v_noise * square(v_z) + m.alignment * (1.f + square(state.t))};
  }

  // The gas, the tubes and the layers without a hit that lie between the last point and the state.
  DEVICE Kalman::Matter passive(const Kalman& state, Floats path, const Measurement& last, Ints own_layer) const {
    const Floats length = magnitude(path), gas = length * physics.gas, slant = 1.f / most(magnitude(state.t), 0.05f);
    Kalman::Matter matter = {gas, 0.6f * gas, 0.3f * gas * length, 0.2f * gas * square(length)};
    const Floats r = root(square(state.x) + square(state.y)), dr = root(square(last.x) + square(last.y)) - r,
                 dz = last.z - state.z;
    const Floats over_dr = 1.f / dr, over_dz = 1.f / dz;
    for (int l = 0; l < surfaces; ++l) {
      const Layer& surface = layers[l];
      const Floats fraction =
          surface.is_disc ? (surface.position - state.z) * over_dz : (surface.position - r) * over_dr;
      const Floats span = surface.is_disc ? r + fraction * dr : state.z + fraction * dz;
      const Mask crossed = (fraction > 0.f) & (fraction < 1.f) & (span > surface.span_low) &
                           (span < surface.span_high) & (last.layer != l) & (own_layer != l);
      if (!lanes_set(crossed)) continue;
      const Floats share = crossed ? (surface.is_disc ? slant : splat(1.f)) : 0.f,
                   distance = crossed ? fraction * length : 0.f;
      matter.thickness += share * surface.thickness;
      matter.scatterer += share * surface.scatterer;
      matter.first_moment += share * surface.scatterer * distance;
      matter.second_moment += share * surface.scatterer * square(distance);
    }
    return matter;
  }

  // At the outermost hit, along the chord from a hit further in, with wide errors.
  DEVICE Kalman start(const Measurement& m, Ints inner_position, Floats k) const {
    const auto inner = [&](int e) LAMBDA -> const RawHit& { return sorted[track_hits[lane(inner_position, e)]].raw; };
    const Floats dx = m.x - EACH(inner(e).x), dy = m.y - EACH(inner(e).y), chord = root(dx * dx + dy * dy);
    const Floats half_sine = clamp(0.5f * k * chord, -0.98f, 0.98f);
    Kalman state = {m.x, m.y, m.z, dx / chord, dy / chord, (m.z - EACH(inner(e).z)) / arc(chord, k), k, splat(0.f), {}};
    state.turn(half_sine / (1.f + root(1.f - square(half_sine))));
    const Kalman::Errors errors = errors_of(m, state);
    const Floats wide = 1e-4f + square(0.03f * k / physics.bend), over_chord2 = 400.f / square(chord);
    state.cov(Kalman::U, Kalman::U) = errors.uu;
    state.cov(Kalman::U, Kalman::Z) = errors.uz;
    state.cov(Kalman::Z, Kalman::Z) = errors.zz;
    state.cov(Kalman::PHI, Kalman::PHI) = wide + errors.uu * over_chord2;
    state.cov(Kalman::T, Kalman::T) = wide * (1.f + square(state.t)) + errors.zz * over_chord2;
    state.cov(Kalman::K, Kalman::K) = square(0.2f * physics.bend) + k * k;
    return state;
  }

  DEVICE void write(int first, int count, Kalman& state) const {
    const Floats k = most(magnitude(state.k), 1e-5f * physics.bend),
                 eta = logarithm(magnitude(state.t) + root(1.f + square(state.t)));
    const Floats pt = physics.bend / k, signed_eta = storable(state.t < 0.f ? -eta : eta),
                 phi = storable(azimuth(state.sine, state.cosine));
    const Floats dca = storable(state.y * state.cosine - state.x * state.sine), z0 = storable(state.z),
                 chi2 = storable(state.chi2 < 0.f ? FAR : state.chi2, FAR);
    const Floats along = physics.beam_x * state.cosine + physics.beam_y * state.sine;
    const Floats offset =
        dca - (physics.beam_y * state.cosine - physics.beam_x * state.sine) + 0.5f * state.k * square(along);
    const Floats z = z0 + state.t * along;
    const float per_k = physics.charge / physics.bend;
    UNROLL for (int j = 0; j < Kalman::SIZE; ++j) state.cov(Kalman::K, j) *= j == Kalman::K ? per_k * per_k : per_k;
    UNROLL for (int i = 0; i < 15; ++i) state.lower[i] = storable(state.lower[i]);
    for (int e = 0; e < count; ++e) {
      const int begin = first_hit[first + e], end = first_hit[first + e + 1];
      Track& track = tracks[first + e];
      const int charge = (lane(state.k, e) > 0.f) == (physics.charge > 0.f) ? 1 : -1;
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

  DEVICE void operator()(Span range) const {
    for (int first = range.begin; first < range.end; first += WIDTH) {
      const int count = least(range.end - first, WIDTH);
      const Ints innermost = EACH_INT(first_hit[first + least(e, count - 1)]);
      Ints position = EACH_INT(first_hit[first + least(e, count - 1) + 1]) - 1;
      const Floats k = EACH(track_links[track_hits[lane(innermost, e)]].k);
      Measurement last = measurement(position);
      Kalman state = start(last, position - 2, k);
      for (Mask done; lanes_set(done = position == innermost) != first_lanes(WIDTH);) {
        const Kalman before = state;
        position = done ? position : position - 1;
        const Measurement m = measurement(position);
        const Floats path = state.move_to(m.x, m.y);
        Kalman::Matter matter = passive(state, path, last, m.layer);
        // The sensor's own material bends the track at the hit, so it does not matter that it comes first.
        const Floats incidence = magnitude(m.is_disc ? state.t : m.normal_x * state.cosine + m.normal_y * state.sine);
        const Floats slant = 1.f / most(incidence, 0.1f);
        matter.thickness += m.thickness * slant;
        matter.scatterer += m.scatterer * slant;
        state.cross_inwards(matter, k, physics);
        state.measure(m.x, m.y, m.z, errors_of(m, state));
        state.keep_where(done, before);
        last = m;
      }
      const Floats path = state.move_to(splat(0.f), splat(0.f));
      state.cross_inwards(passive(state, path, last, last.layer), k, physics);
      write(first, count, state);
    }
  }
};
