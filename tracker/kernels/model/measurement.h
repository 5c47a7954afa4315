// A hit as the track fit sees it, and how a state of the filter meets it. Lengths are in cm.
#pragma once
#include "model/grid.h"
#include "model/kalman.h"
#include "model/structures.h"

namespace tracker {

// A sensor met edge-on would claim to know the track exactly, and to have endless material. So the cosine of the
// angle of incidence is taken as at least this, for its errors and for its material.
constexpr float MIN_FACING = 0.2f, MIN_INCIDENCE = 0.1f;

struct Measurement {
  Floats x, y, z, normal_x, normal_y, u_variance, v_variance, layer_v_variance, alignment, thickness,
      effective_thickness;
  Ints layer, row;
  Mask is_disc;

  // The material of the next step counts from where the track has crossed a long strip, and not from its centre.
  DEVICE void place_at(const Kalman& state) {
    const Mask is_long = v_variance > square(LONG_STRIP);
    x = is_long ? state.x : x, y = is_long ? state.y : y, z = is_long ? state.z : z;
  }
  DEVICE StepEnd step_end(const Kalman& state) const {
    return StepEnd::of(state).at_depth(is_disc ? z : sqrt(x * x + y * y), is_disc);
  }
  DEVICE Mask is_flat_strip() const { return is_disc & (v_variance > square(LONG_STRIP)); }
};

// Returns the hits with their sensors. On a disc, `normal` is the radial direction.
DEVICE Measurement measurement_of(const SortedHit* const* hit, const Layer* layers, const OptionalColumns& optional) {
  const auto layer = [&](int e) LAMBDA -> const Layer& { return layers[hit[e]->layer]; };
  const auto at = GATHER(RawStart, words_in<RawStart>(hit[e]->raw));
  const auto variance = GATHER(HitVariance, layer(e).variance);
  const auto plate = GATHER(Plate, layer(e).plate());
  Measurement m;
  m.x = at.x, m.y = at.y, m.z = at.z;
  m.layer = EACH_INT(hit[e]->layer);
  m.is_disc = EACH_INT(layer(e).is_disc) != 0;
  m.thickness = plate.thickness, m.effective_thickness = plate.effective_thickness;
  m.alignment = variance.alignment;
  m.u_variance = variance.rphi - m.alignment, m.v_variance = max(variance.r, variance.z) - m.alignment;
  m.layer_v_variance = m.v_variance;
  m.row = bits_of(at.row);
  if (optional.has_errors()) {
    OptionalColumns::Sensor own[WIDTH];
    for (int e = 0; e < WIDTH; ++e) own[e] = optional.sensor_of(hit[e]->raw.row, layer(e));
    m.u_variance = EACH(own[e].u_variance), m.v_variance = EACH(own[e].v_variance);
  }
  const Floats over_r = 1.f / sqrt(m.x * m.x + m.y * m.y);
  m.normal_x = m.x * over_r, m.normal_y = m.y * over_r;
  if (optional.sensor_phi) {
    Floats sine, cosine;
    // Adding 0 turns -0 into 0.
    sine_cosine(EACH(optional.sensor_phi[hit[e]->raw.row]) + 0.f, sine, cosine);
    m.normal_x = m.is_disc ? m.normal_x : cosine, m.normal_y = m.is_disc ? m.normal_y : sine;
  }
  return m;
}

// A direction, as projected along the track into the plane of the state.
struct ProjectedAxis {
  Floats across, z;
};
// Turns the layer's three axes into those of the hits' sensors, as `SensorAxes` does.
template <class Axes>
PHASE void turn_sensor_axes(Axes& axes, const Ints& row, const OptionalColumns& optional) {
  const auto turn = [&](ProjectedAxis& a, ProjectedAxis& b, const float* angles) LAMBDA {
    if (!angles) return;
    Floats sine, cosine;
    sine_cosine(EACH(angles[lane(row, e)]) + 0.f, sine, cosine);
    turn_towards(a.across, b.across, sine, cosine), turn_towards(a.z, b.z, sine, cosine);
  };
  turn(axes[0], axes[1], optional.strip_angle);
  turn(axes[0], axes[2], optional.tilt_u), turn(axes[1], axes[2], optional.tilt_v);
}

// Projects the errors along the sensor's directions u and v into the plane of the state.
DEVICE Kalman::Errors errors_of(const Measurement& m, const Kalman& state, const OptionalColumns& optional) {
  const Floats facing = m.normal_x * state.cosine + m.normal_y * state.sine,
               skew = m.normal_x * state.sine - m.normal_y * state.cosine;
  Floats u_across = facing < 0.f ? min(facing, -MIN_FACING) : max(facing, MIN_FACING), u_z = -state.t * skew;
  Floats v_across = m.is_disc ? -skew : 0.f, v_z = m.is_disc ? -state.t * facing : 1.f;
  if (optional.strip_angle || optional.has_tilts()) {
    const ProjectedAxis normal = {m.is_disc ? 0.f : -skew, m.is_disc ? 1.f : -state.t * facing};
    ProjectedAxis axes[3] = {{u_across, u_z}, {v_across, v_z}, normal};
    turn_sensor_axes(axes, Ints(m.row), optional);
    u_across = axes[0].across, u_z = axes[0].z, v_across = axes[1].across, v_z = axes[1].z;
  }
  // Where two faces of a module have fixed v, its error grows as the tangent of a grazing track's angle.
  Floats v_variance = m.v_variance;
  if (const Mask is_cut = (v_variance > square(LONG_STRIP)) & (v_variance < m.layer_v_variance); lanes_set(is_cut))
    v_variance = is_cut ? clamp(v_variance * square(skew) / max(square(facing), 1e-4f), v_variance, m.layer_v_variance)
                        : v_variance;
  return Kalman::Errors::positive(
      m.u_variance * square(u_across) + v_variance * square(v_across) + m.alignment,
      m.u_variance * u_across * u_z + v_variance * v_across * v_z,
      m.u_variance * square(u_z) + v_variance * square(v_z) + m.alignment * (1.f + square(state.t)));
}

// A long strip is met in its plane if it is on a disc, and any other hit beside it. Returns the path.
DEVICE Floats move_to_hit(Kalman& state, const Measurement& m, const FieldMap& field) {
  const Mask is_flat = m.is_flat_strip();
  return state.move(field, [&](Floats c) LAMBDA { return state.tangents_to_hit(m.x, m.y, m.z, is_flat, c); });
}
// Updates a state that has come to a hit, and returns what Kalman::measure does. The centre of a long strip lies
// ahead of the state or behind it, and is projected along the track as its errors are.
DEVICE Floats measure(Kalman& state, const Measurement& m, const OptionalColumns& optional) {
  const Floats dx = m.x - state.x, dy = m.y - state.y, dz = m.z - state.z;
  const Floats ahead = m.v_variance > square(LONG_STRIP) ? dx * state.cosine + dy * state.sine : 0.f;
  return state.measure(dy * state.cosine - dx * state.sine, dz - state.t * ahead, errors_of(m, state, optional));
}

}  // namespace tracker
