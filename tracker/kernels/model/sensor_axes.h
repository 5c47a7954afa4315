// The directions in which a sensor measures, and when two hits of a layer lie on two sensors.
#pragma once
#include "core/maths.h"

namespace tracker {

// A vector on a layer has a part in r-phi, one along the span, and one through the layer. The last two are z and r on a
// cylinder, and r and z on a disc.
template <class T>
struct LayerVector {
  T around, along, through;

  DEVICE T dot(const LayerVector& other) const {
    return around * other.around + along * other.along + through * other.through;
  }
};

// Turns an axis a towards an axis b, of which these are like parts:  a' = a cos + b sin,  b' = b cos - a sin.
template <class T>
DEVICE void turn_towards(T& a, T& b, T sine, T cosine) {
  const T turned = a * cosine + b * sine;
  b = b * cosine - a * sine, a = turned;
}

template <class T>
struct SensorAxes {
  LayerVector<T> u, v, normal;

  DEVICE static SensorAxes of_layer() {
    const T zero = {}, one = zero + 1.f;
    return {{one, zero, zero}, {zero, one, zero}, {zero, zero, one}};
  }
  // The axes start as those of the layer, and are turned three times. `strip_angle` takes u towards v, then `tilt_u`
  // takes u towards the normal, and then `tilt_v` takes v towards it.
  DEVICE static SensorAxes of(T strip_angle, T tilt_u, T tilt_v) {
    SensorAxes axes = of_layer();
    turn(axes.u, axes.v, strip_angle), turn(axes.u, axes.normal, tilt_u), turn(axes.v, axes.normal, tilt_v);
    return axes;
  }

 private:
  DEVICE static void turn(LayerVector<T>& a, LayerVector<T>& b, T angle) {
    T sine, cosine;
    sine_cosine(angle, sine, cosine);
    turn_towards(a.around, b.around, sine, cosine), turn_towards(a.along, b.along, sine, cosine);
    turn_towards(a.through, b.through, sine, cosine);
  }
};

// Tells whether two hits of a track on one layer are too far apart for one sensor. On a cylinder the transverse `path`
// between them must exceed min_separation. On a disc their distance `through` it counts as 2.5 times as much path,
// which holds for a slope of 0.4. Lengths are in cm.
template <class T, class IsDisc>
DEVICE auto are_far_apart(T path, T through, IsDisc is_disc, float min_separation) {
  constexpr float path_per_z = 2.5f;
  return abs(is_disc ? path_per_z * through : path) > min_separation;
}

constexpr float PLANE_GAP = 0.3f;

// Tells whether two nearer hits can still lie on two planes, such as the faces of a thin module:
//   |through| > PLANE_GAP min_separation,
// which is 150 um by default. The index takes hits up to 175 um apart for steps in one sensor, so rounding leaves no
// pair that is neither. On a cylinder |through| must also exceed their distance `around` it, since a flat sensor slopes
// against it by up to 45 degrees.
template <class T, class IsDisc>
DEVICE auto are_on_two_planes(T around, T through, IsDisc is_disc, float min_separation) {
  return abs(through) > max(is_disc ? T{} : abs(around), PLANE_GAP * min_separation);
}

}  // namespace tracker
