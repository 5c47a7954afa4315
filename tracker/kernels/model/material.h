// The field, the beam, and what matter does to a track. Units are cm, GeV and T. Masses are given as
// (mass / k_per_gev)^2, so that mass2 k^2 / sec2 = (m / p)^2. Material is given as that of a cylinder with the same
// effect: the slant in lambda is part of these formulas, and any other is not.
#pragma once
#include "model/helix.h"

namespace tracker {

struct Beam {
  float x;
  float y;
  float z;
  float xy_variance;
  float z_variance;
};

struct Conditions {
  float k_per_gev;  // |k| of a track of 1 GeV
  float highland;   // (0.0136 GeV / k_per_gev)^2
  float pion_mass2;
  float charge;       // of a track with k > 0
  float energy_loss;  // GeV per radiation length
  float gas;          // radiation lengths per cm
  Beam beam;

  // The variance of the kink in phi for each radiation length, by Highland: (0.0136 / (beta pT))^2 sqrt(sec2).
  // That of the kink in t is sec2 times larger.
  template <class T, class K>
  DEVICE T scattering(K k2, T sec2, float mass2) const {
    return highland * sqrt(sec2) * k2 * (1.f + mass2 * k2 / sec2);
  }
  template <class T, class K>
  DEVICE T pion_scattering(K k2, T sec2) const {
    return scattering(k2, sec2, pion_mass2);
  }
  // What windows must hold: the scattering of a heavy particle, but no more than that of the softest pion.
  DEVICE Floats widest_scattering(Floats k2, Floats sec2, float mass2, Floats k2_limit) const {
    const Floats inverse = 1.f / sec2;
    return highland * sqrt(sec2) *
           min(k2 * (1.f + mass2 * k2 * inverse), k2_limit * (1.f + pion_mass2 * k2_limit * inverse));
  }

  // The share of its momentum that a pion loses in so many radiation lengths: dp / p = loss / (beta^3 pT).
  DEVICE Floats momentum_loss(Floats k, Floats sec2, Floats thickness) const {
    constexpr float most = 0.3f;  // beyond it, the pion is about to stop, and the linear formula means nothing
    const Floats over_beta2 = 1.f + pion_mass2 * k * k / sec2;
    return min(energy_loss / k_per_gev * thickness * abs(k) * over_beta2 * sqrt(over_beta2), most);
  }
};

}  // namespace tracker
