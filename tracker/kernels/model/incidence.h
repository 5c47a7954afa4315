// How the follower compares a track with the hits of a layer. All is expressed in the plane of the Kalman state: u lies
// across the track, to its left, and z along the beam. Lengths are in cm and variances in cm^2.
#pragma once
#include "model/grid.h"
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

  // |facing| is taken as at least this, so that a track which grazes a layer gets finite windows and material.
  static constexpr float LEAST_FACING = 0.15f;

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
  const Floats cosine2 = max(square(on.cosine), square(Incidence::LEAST_FACING)), sine2 = square(on.sine);
  return Kalman::Errors::positive(of.rphi * cosine2 + of.r * sine2, state.t * on.sine * on.cosine * (of.r - of.rphi),
                                  of.z + square(state.t) * (of.r * cosine2 + of.rphi * sine2));
}

// The distance from a track to a hit that lies a short way `ahead` of its state.
template <class T>
struct HitResidual {
  T ahead, u, z;

  // With d the vector from the state to the hit, a the track's direction, n the direction to its left and c its
  // curvature,  ahead = d.a,   u = d.n - c ahead^2 / 2,   z = dz - t ahead.
  DEVICE static HitResidual of(T dx, T dy, T dz, T cosine, T sine, T t, T c) {
    HitResidual off;
    off.ahead = dx * cosine + dy * sine;
    off.u = dy * cosine - dx * sine - 0.5f * c * off.ahead * off.ahead;
    off.z = dz - t * off.ahead;
    return off;
  }

  // Returns the chi2 for the covariance (uu, uz, zz):  (u^2 zz - 2 u z uz + z^2 uu) / (uu zz - uz^2).
  DEVICE T chi2(T uu, T uz, T zz) const { return (u * (u * zz - 2.f * z * uz) + z * z * uu) / (uu * zz - uz * uz); }

  // Returns a cheaper chi2, by which a search ranks its hits. It takes the covariance at the state, and adds only the
  // variances of phi and t on the way to the hit.
  DEVICE T rough_chi2(T uu, T uz, T zz, T phi_variance, T t_variance) const {
    return chi2(uu + square(ahead) * phi_variance, uz, zz + square(ahead) * t_variance);
  }
};

DEVICE HitResidual<Floats> residual_to(const Position<Floats>& hit, const Kalman& state) {
  return HitResidual<Floats>::of(hit.x - state.x, hit.y - state.y, hit.z - state.z, state.cosine, state.sine, state.t,
                                 state.k * state.local);
}

// Returns the covariance of a residual: that of the track a short way ahead, plus the errors of the hit.
DEVICE Kalman::Errors residual_covariance(const Kalman& state, const Kalman::Errors& errors, Floats ahead) {
  return {state.variance_at(Kalman::U, Kalman::PHI, ahead) + errors.uu, state.cov(Kalman::U, Kalman::Z) + errors.uz,
          state.variance_at(Kalman::Z, Kalman::T, ahead) + errors.zz};
}

// Updates a state with a hit that lies in its plane, or nearly so.
DEVICE void measure_hit(Kalman& state, const Position<Floats>& hit, const Kalman::Errors& errors) {
  const HitResidual<Floats> off = residual_to(hit, state);
  state.measure(off.u, off.z, errors);
}

}  // namespace tracker
