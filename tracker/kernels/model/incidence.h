// How the follower compares a track with the hits of a layer. All is expressed in the plane of the Kalman state: u lies
// across the track, to its left, and z along the beam. Lengths are in cm and variances in cm^2.
#pragma once
#include "model/grid.h"
#include "model/hit_axes.h"
#include "model/kalman.h"

namespace tracker {

// How a track meets the layer that it has reached.
struct Incidence {
  Floats r;
  Floats cosine, sine;  // These are of the angle between the track and the radius.
  // The track gains this much depth for each cm of transverse path: the cosine on a cylinder, and t on a disc. An area
  // on the layer is 1 / |facing| times that in the plane of the state.
  Floats facing;
  Mask is_disc;

  DEVICE static Incidence of(const Kalman& state, Mask is_disc) {
    Incidence on;
    on.r = sqrt(square(state.x) + square(state.y));
    const Floats over_r = 1.f / on.r;
    on.cosine = (state.x * state.cosine + state.y * state.sine) * over_r;
    on.sine = (state.x * state.sine - state.y * state.cosine) * over_r;
    const Floats normal = is_disc ? state.t : on.cosine;
    on.facing = normal < 0.f ? min(normal, -LEAST_FACING) : max(normal, LEAST_FACING);
    on.is_disc = is_disc;
    return on;
  }
};

// Projects the variances V of a hit along the track, into the plane of the state:
//   uu = V_rphi cos^2 + V_r sin^2,   uz = t sin cos (V_r - V_rphi),   zz = V_z + t^2 (V_r cos^2 + V_rphi sin^2).
DEVICE Kalman::Errors projected_errors(const HitVariance<Floats>& of, const Kalman& state, const Incidence& on) {
  const Floats cosine2 = max(square(on.cosine), square(LEAST_FACING)), sine2 = square(on.sine);
  return Kalman::Errors::positive(of.rphi * cosine2 + of.r * sine2, state.t * on.sine * on.cosine * (of.r - of.rphi),
                                  of.z + square(state.t) * (of.r * cosine2 + of.rphi * sine2));
}

// The distance from a track to a hit that lies a short way `ahead` of its state.
template <class T>
struct HitResidual {
  T ahead, u, z;

  // Returns the chi2 for the covariance (uu, uz, zz):  (u^2 zz - 2 u z uz + z^2 uu) / (uu zz - uz^2).
  DEVICE T chi2(T uu, T uz, T zz) const { return (u * (u * zz - 2.f * z * uz) + z * z * uu) / (uu * zz - uz * uz); }
};

// A hit as a track sees it: its residual, and its errors in the plane across the track at that place.
template <class T>
struct Sighting {
  HitResidual<T> off;
  T uu, uz, zz;

  // The track meets a point beside it, and a long strip on a disc in its plane. There it has moved by
  // ahead a + c ahead^2 n / 2, and its direction is  a' = a + c ahead n.  A vector w then projects to
  //   u = w.n',   z = w_z - t w.a'.
  // The residual and the hit's axes are projected alike, so it does not matter which point of a strip is given.
  DEVICE static Sighting of(T dx, T dy, T dz, const HitAxes<T>& axes, T cosine, T sine, T t, T c) {
    Sighting seen;
    const T ahead = axes.is_flat_strip > 0.f ? path_to_plane(dz, t) : dx * cosine + dy * sine;
    const T turn = c * ahead, aside = 0.5f * turn * ahead, ax = cosine - turn * sine, ay = sine + turn * cosine;
    const auto across = [&](T x, T y) LAMBDA { return y * ax - x * ay; };
    const auto above = [&](T x, T y, T z) LAMBDA { return z - t * (x * ax + y * ay); };
    const T rest_x = dx - ahead * cosine + aside * sine, rest_y = dy - ahead * sine - aside * cosine;
    seen.off.ahead = ahead, seen.off.u = across(rest_x, rest_y), seen.off.z = above(rest_x, rest_y, dz - t * ahead);
    const T u_u = across(axes.ux, axes.uy), u_z = above(axes.ux, axes.uy, axes.uz);
    const T v_u = across(axes.vx, axes.vy), v_z = above(axes.vx, axes.vy, axes.vz);
    seen.uu = u_u * u_u + v_u * v_u + axes.floor, seen.uz = Kalman::Errors::SHRINK * (u_u * u_z + v_u * v_z);
    seen.zz = u_z * u_z + v_z * v_z + axes.floor * (1.f + t * t);
    return seen;
  }
};

DEVICE Sighting<Floats> sighting_of(const Position<Floats>& hit, const HitAxes<Floats>& axes, const Kalman& state) {
  return Sighting<Floats>::of(hit.x - state.x, hit.y - state.y, hit.z - state.z, axes, state.cosine, state.sine,
                              state.t, state.k * state.local);
}
DEVICE Kalman::Errors errors_in(const Sighting<Floats>& seen) { return {seen.uu, seen.uz, seen.zz}; }

// Returns the covariance of a residual: that of the track a short way ahead, plus the errors of the hit.
DEVICE Kalman::Errors residual_covariance(const Kalman& state, const Kalman::Errors& errors, Floats ahead) {
  return {state.variance_at(Kalman::U, Kalman::PHI, ahead) + errors.uu, state.cov(Kalman::U, Kalman::Z) + errors.uz,
          state.variance_at(Kalman::Z, Kalman::T, ahead) + errors.zz};
}

// Updates a state with a hit that lies in its plane, or nearly so.
DEVICE void measure_hit(Kalman& state, const Position<Floats>& hit, const HitAxes<Floats>& axes) {
  const Sighting<Floats> seen = sighting_of(hit, axes, state);
  state.measure(seen.off.u, seen.off.z, errors_in(seen));
}

}  // namespace tracker
