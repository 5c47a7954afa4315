// This file describes the central field, the beam, and what matter does to a track. Units are cm, GeV and T.
//
// A mass is given as mass2 = (mass / k_per_gev)^2, so that mass2 k^2 / sec2 = (m / p)^2. Material is given as the x/X0
// of a cylinder with the same effect: these formulas include the slant in lambda, and the caller includes any other.
#pragma once
#include "model/helix.h"

namespace tracker {

// The beam spot. The beam line runs through (x, y) at z = 0, with the slopes dx_dz and dy_dz.
struct Beam {
  float x;
  float y;
  float z;
  float xy_variance;
  float z_variance;
  float dx_dz;
  float dy_dz;

  template <class T>
  DEVICE T x_at(T at_z) const {
    return x + dx_dz * at_z;
  }
  template <class T>
  DEVICE T y_at(T at_z) const {
    return y + dy_dz * at_z;
  }
};

struct Conditions {
  float k_per_gev;  // This is |k| of a track with pT = 1 GeV, in 1/cm.
  float highland;   // This is (0.0136 GeV / k_per_gev)^2.
  float pion_mass2;
  float charge;       // This is the charge of a track with k > 0. It is 0 without a field.
  float energy_loss;  // A fast particle loses so many GeV in a radiation length.
  float gas;          // The gas has so many radiation lengths per cm.
  Beam beam;

  // Without a field tracks are straight, and model/straight.h says what k stands for.
  DEVICE bool is_straight() const { return charge == 0.f; }
  DEVICE int parameters() const { return is_straight() ? 4 : 5; }

  // Returns the variance of the kink in phi for each radiation length, in rad^2. By Highland's formula it is
  //   (0.0136 GeV / (beta pT))^2 sqrt(sec2).
  // That of the kink in t is sec2 times larger.
  template <class T, class K>
  DEVICE T scattering(K k2, T sec2, float mass2) const {
    return highland * sqrt(sec2) * k2 * (1.f + mass2 * k2 / sec2);
  }
  template <class T, class K>
  DEVICE T pion_scattering(K k2, T sec2) const {
    return scattering(k2, sec2, pion_mass2);
  }
  // Returns the scattering that windows must hold: that of a particle of this mass, but no more than that of a pion at
  // the limit of k.
  DEVICE Floats widest_scattering(Floats k2, Floats sec2, float mass2, Floats k2_limit) const {
    const Floats inverse = 1.f / sec2;
    return highland * sqrt(sec2) *
           min(k2 * (1.f + mass2 * k2 * inverse), k2_limit * (1.f + pion_mass2 * k2_limit * inverse));
  }

  // Returns `scattering` with the rest of Highland's logarithmic term. A layer's effective thickness has the factor
  //   (1 + 0.038 ln x)^2
  // for normal incidence and beta = 1. The full argument is x sec / beta^2, and at a per cent of X0 each unit of its
  // logarithm adds 9 %.
  DEVICE Floats scattering_in_fit(Floats k, Floats sec2, Floats mass2) const {
    const Floats over_beta2 = 1.f + mass2 * k * k / sec2, sec = sqrt(sec2);
    return highland * sec * k * k * over_beta2 * (1.f + 0.09f * rough_log(sec * over_beta2));
  }

  // Returns the share of its momentum that a particle loses in so many radiation lengths. By Bethe's formula, as
  // tracker/physics/_material.py has it,
  //   dp / p = energy_loss thickness (bracket / fast_bracket) / (beta^3 pT).
  // k is the curvature before the material if `side` is 1, and behind it if `side` is -1. The share of a slow particle
  // goes with p^-3.5, so it is corrected to its value half way through.
  template <class Mass>
  DEVICE Floats momentum_loss(Floats k, Floats sec2, Floats thickness, Mass mass2, float side) const {
    constexpr float most = 0.3f;  // A particle that loses more is about to stop, and the linear formula fails.
    constexpr float log_of_two_electrons_per_i = 8.68f, fast_bracket = 11.f;
    const Floats slowness = mass2 * k * k / sec2, over_beta2 = 1.f + slowness, beta2 = 1.f / over_beta2;
    const Floats bracket = clamp(log_of_two_electrons_per_i - rough_log(slowness) - beta2, 1.f, fast_bracket);
    const Floats loss = min(
        energy_loss / (fast_bracket * k_per_gev) * bracket * thickness * abs(k) * over_beta2 * sqrt(over_beta2), most);
    const Floats change = side * 1.75f * loss * (1.f - beta2);
    return loss * (1.f + change * (1.f + change));
  }
};

}  // namespace tracker
