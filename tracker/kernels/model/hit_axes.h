// The errors of a hit as two vectors in its sensor. Unlike variances along the layer's own directions, they describe a
// strip that lies askew: it measures across itself, and says next to nothing along itself. Lengths are in cm.
#pragma once
#include "model/hit_columns.h"

namespace tracker {

// A hit with a larger error than this along v is a long strip. Its centre is then too far from the track to stand for
// the point at which the track has crossed it.
constexpr float LONG_STRIP = 0.2f;
// A track is taken to meet a layer at no smaller cosine, or slope t on a disc, so that one which grazes it gets finite
// windows and material.
constexpr float LEAST_FACING = 0.15f;

// The hit's covariance is  u u^T + v v^T + floor I.
template <class T>
struct QUADS HitAxes {
  T ux;
  T uy;
  T uz;
  T floor;  // This is the misalignment, and what a sensor that is met edge-on still has of sigma_u^2.
  T vx;
  T vy;
  T vz;
  T is_flat_strip;  // It is 1 for a long strip on a disc, which a track meets in the strip's plane, and else 0.

  DEVICE auto is_long() const { return vx * vx + vy * vy + vz * vz > square(LONG_STRIP); }
};

// Returns the axes of the hits at (x, y) that have these rows. layer(e) is the Layer of the hit in lane e.
template <class LayerOf>
DEVICE HitAxes<Floats> axes_of_hits(const OptionalColumns& optional, Ints row, LayerOf layer, Floats x, Floats y) {
  const auto variance = GATHER(HitVariance, layer(e).variance);
  const Mask is_disc = EACH_INT(layer(e).is_disc) != 0;
  Floats u2 = variance.rphi - variance.alignment, v2 = max(variance.r, variance.z) - variance.alignment;
  if (optional.has_errors()) {
    OptionalColumns::Sensor own[WIDTH];
    for (int e = 0; e < WIDTH; ++e) own[e] = optional.sensor_of(lane(row, e), layer(e));
    u2 = EACH(own[e].u_variance), v2 = EACH(own[e].v_variance);
  }
  const auto angle = [&](const float* column) LAMBDA { return column ? EACH(column[lane(row, e)]) + 0.f : splat(0.f); };

  // This is the normal of a cylinder's sensor, and the radial direction on a disc.
  const Floats over_r = 1.f / sqrt(x * x + y * y);
  Floats out_x = x * over_r, out_y = y * over_r;
  if (optional.sensor_phi) {
    Floats sine, cosine;
    sine_cosine(angle(optional.sensor_phi), sine, cosine);
    out_x = is_disc ? out_x : cosine, out_y = is_disc ? out_y : sine;
  }
  SensorAxes<Floats> sensor = SensorAxes<Floats>::of_layer();
  if (optional.strip_angle || optional.has_tilts())
    sensor = SensorAxes<Floats>::of(angle(optional.strip_angle), angle(optional.tilt_u), angle(optional.tilt_v));
  const auto place = [&](const LayerVector<Floats>& axis, Floats size, Floats& to_x, Floats& to_y,
                         Floats& to_z) LAMBDA {
    const Floats out = is_disc ? axis.along : axis.through;
    to_x = size * (out * out_x - axis.around * out_y), to_y = size * (out * out_y + axis.around * out_x);
    to_z = size * (is_disc ? axis.through : axis.along);
  };
  HitAxes<Floats> axes;
  place(sensor.u, sqrt(max(u2, 0.f)), axes.ux, axes.uy, axes.uz);
  place(sensor.v, sqrt(max(v2, 0.f)), axes.vx, axes.vy, axes.vz);
  axes.floor = variance.alignment + square(LEAST_FACING) * u2;
  axes.is_flat_strip = is_disc & (v2 > square(LONG_STRIP)) ? splat(1.f) : 0.f;
  return axes;
}

// Returns the same for hits that have their layers' errors, and lie in their layers' surfaces. This is so cheap that
// it needs no table.
DEVICE HitAxes<Floats> axes_in_layer(const HitVariance<Floats>& variance, Mask is_disc, Floats x, Floats y, Floats r) {
  const Floats u2 = max(variance.rphi - variance.alignment, 0.f);
  const Floats v2 = max(max(variance.r, variance.z) - variance.alignment, 0.f), v = sqrt(v2), over_r = 1.f / r;
  const Floats around = sqrt(u2) * over_r, out = is_disc ? v * over_r : 0.f;
  HitAxes<Floats> axes;
  axes.ux = -y * around, axes.uy = x * around, axes.uz = splat(0.f);
  axes.vx = x * out, axes.vy = y * out, axes.vz = is_disc ? 0.f : v;
  axes.floor = variance.alignment + square(LEAST_FACING) * u2;
  axes.is_flat_strip = is_disc & (v2 > square(LONG_STRIP)) ? splat(1.f) : 0.f;
  return axes;
}

// Returns the transverse path in which a track of slope t rises by dz.
template <class T>
DEVICE T path_to_plane(T dz, T t) {
  return dz / (t < 0.f ? min(t, -LEAST_FACING) : max(t, LEAST_FACING));
}

}  // namespace tracker
