// The optional columns of hits, and the errors that follow from them.
#pragma once
#include "model/detector.h"
#include "model/sensor_axes.h"

namespace tracker {

// Each member is a column that OPTIONAL_HIT_COLUMNS in tracker/data/_hits.py declares under the same name, with its
// meaning and unit. It has a value for each row of the batch, and is null if the input has no such column.
struct OptionalColumns {
  const float* sensor_phi;
  const float* sigma_u;
  const float* sigma_v;
  const float* strip_angle;
  const float* tilt_u;
  const float* tilt_v;
  const i64* module;

  // Tells which of two rows at the same position is kept. The columns that shape a track decide first, so that the
  // order of the input shows only in the hit's index.
  DEVICE bool prefers(int row, int other) const {
    const float* const columns[] = {sensor_phi, sigma_u, sigma_v, strip_angle, tilt_u, tilt_v};
    UNROLL for (const float* column : columns) {
      if (column && column[row] != column[other]) return column[row] < column[other];
    }
    return row < other;
  }

  // A sensor measures along u, which is turned by `angle` from r-phi towards the span, and along v.
  struct Sensor {
    float u_variance, v_variance, angle;
  };

  DEVICE bool has_tilts() const { return tilt_u || tilt_v; }
  DEVICE bool has_errors() const { return sigma_u || sigma_v || strip_angle || has_tilts(); }

  DEVICE static float angle_in(const float* column, int row) { return column ? column[row] : 0.f; }
  DEVICE bool is_tilted(int row) const { return angle_in(tilt_u, row) != 0.f || angle_in(tilt_v, row) != 0.f; }
  DEVICE SensorAxes<float> axes_of(int row) const {
    return SensorAxes<float>::of(angle_in(strip_angle, row), angle_in(tilt_u, row), angle_in(tilt_v, row));
  }

  // Returns sigma^2, with sigma held within the range that a layer's resolution may have, in cm.
  DEVICE static float variance(float sigma) { return square(clamp(sigma, 1e-5f, 10.f)); }

  DEVICE float v_variance_of(int row, const Layer& layer) const {
    const HitVariance<float>& all = layer.variance;
    return sigma_v && sigma_v[row] > 0.f ? variance(sigma_v[row]) : max(all.r, all.z) - all.alignment;
  }

  // Returns the sensor of a hit, with the layer's values for those that the hit lacks. The strips of a disc's module
  // are radial only at its centre. Where their direction is not given, v therefore leaks into r-phi: as far as the
  // layer's resolution admits, and by no more than `module_angle`, in rad.
  DEVICE Sensor sensor_of(int row, const Layer& layer) const {
    constexpr float module_angle = 0.045f;
    const HitVariance<float>& all = layer.variance;
    const float layer_u = all.rphi - all.alignment, layer_v = max(all.r, all.z) - all.alignment;
    const float v = v_variance_of(row, layer);
    const float u = sigma_u && sigma_u[row] > 0.f ? variance(sigma_u[row]) : layer_u;
    if (strip_angle && strip_angle[row] != 0.f) return {u, v, strip_angle[row]};
    return {layer.is_disc ? max(u, v * min(layer_u / layer_v, square(module_angle))) : u, v, 0.f};
  }

  // Returns a hit's variances along the layer's own directions, without their correlation. The line from the beam
  // spot to the hit has the slope t.
  DEVICE HitVariance<float> variance_of(int row, const Layer& layer, float t) const {
    const Sensor sensor = sensor_of(row, layer);
    if (is_tilted(row)) return tilted_variance(sensor, axes_of(row), layer, t);
    float sine, cosine;
    sine_cosine(sensor.angle, sine, cosine);
    const float alignment = layer.variance.alignment, swapped = square(sine) * (sensor.v_variance - sensor.u_variance);
    const float rphi = sensor.u_variance + swapped + alignment, span = sensor.v_variance - swapped + alignment;
    HitVariance<float> own;
    own.rphi = rphi, own.alignment = alignment;
    own.r = layer.is_disc ? span : alignment, own.z = layer.is_disc ? alignment : span;
    return own;
  }

  // The errors of an inclined sensor in r and z are correlated, and a track of slope t sees
  //   V_z + t^2 V_r - 2 t cov(r, z)
  // in z. The search knows no correlation, so the last term goes into the variance along the span where it is positive,
  // as it is for a sensor that faces the beam spot. The search takes a disc's hits to be exact in z, so there all of
  // the sum goes into r, divided by t^2.
  DEVICE static HitVariance<float> tilted_variance(const Sensor& sensor, const SensorAxes<float>& axes,
                                                   const Layer& layer, float t) {
    const auto sum = [&](float of_u, float of_v) LAMBDA { return sensor.u_variance * of_u + sensor.v_variance * of_v; };
    const LayerVector<float>&u = axes.u, &v = axes.v;
    const float along = sum(square(u.along), square(v.along)), through = sum(square(u.through), square(v.through));
    const float crossed = max(-2.f * t * sum(u.along * u.through, v.along * v.through), 0.f);
    const float alignment = layer.variance.alignment;
    HitVariance<float> own;
    own.rphi = sum(square(u.around), square(v.around)) + alignment, own.alignment = alignment;
    own.r = alignment + (layer.is_disc ? along + (through + crossed) / max(t * t, square(GRAZING_SLOPE)) : through);
    own.z = alignment + (layer.is_disc ? 0.f : along + crossed);
    return own;
  }
};
KEEP_ORDER(OptionalColumns::Sensor, MEMBER(u_variance), MEMBER(v_variance), MEMBER(angle));

}  // namespace tracker
