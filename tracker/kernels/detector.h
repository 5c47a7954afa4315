// The detector and the settings of a pass, as kernels see them. Units are cm, GeV and T.
// k is the transverse curvature, positive for an anticlockwise turn; t = tan(lambda); q = 1 + t^2.
#pragma once
#include "maths.h"
#include "shapes.h"

struct Physics {
  float bend;        // |k| of a track of 1 GeV
  float scattering;  // (0.0136 GeV / bend)^2
  float pion;        // (pion mass / bend)^2
  float charge;      // of a track with k > 0
  float energy_loss;
  float gas;  // radiation lengths per cm
  float beam_x;
  float beam_y;
  float beam_z;
  float beam_xy_variance;
  float beam_z_variance;

  // The variance of a kink in phi for each radiation length of a cylinder; that in t is q times larger.
  // `mass` is (mass / bend)^2.
  template <class T, class K>
  DEVICE T kink(K k2, T q, float mass) const {
    return scattering * root(q) * k2 * (1.f + mass * k2 / q);
  }
  // The share of its momentum that a pion loses in so many radiation lengths of a cylinder.
  DEVICE Floats momentum_loss(Floats k, Floats q, Floats thickness) const {
    const Floats over_beta2 = 1.f + pion * k * k / q;
    return least(energy_loss / bend * thickness * magnitude(k) * over_beta2 * root(over_beta2), 0.3f);
  }
  // What windows must hold: the kink of a heavy particle, but no more than that of the softest pion.
  DEVICE Floats widest_kink(Floats k2, Floats q, float mass, Floats k2_limit) const {
    const Floats inverse = 1.f / q;
    return scattering * root(q) * least(k2 * (1.f + mass * k2 * inverse), k2_limit * (1.f + pion * k2_limit * inverse));
  }
};

// The variances of a hit's position.
struct Noise {
  float rphi;
  float r;
  float z;

  // Across a track that meets the radius at an angle of sine `sine`.
  template <class T>
  DEVICE T across(T sine) const {
    return rphi + r * sine * sine;
  }
  // In z, seen from a track of slope t.
  template <class T>
  DEVICE T along(T t) const {
    return z + r * t * t;
  }
};

// "Depth" is the coordinate across a layer and "span" the one along it: r and z of a cylinder, z and r of a disc.
struct Layer {
  int is_disc;
  float position;  // in depth
  float span_low;
  float span_high;
  Noise noise;
  float alignment;  // the variance that misalignment adds to each part of `noise`
  float thickness;  // x/X0 at normal incidence
  float scatterer;  // the same, with the logarithmic term of the Highland formula
  float inefficiency;
  float occupancy_weight;  // turns its hit count into hits per unit of phi and eta; 0 if it does not count
  Span inside;             // in the table of layer lists: the layers that a track can cross before this one
  Span outside;            // and after it

  template <class T>
  DEVICE T span_of(T r, T z) const {
    return is_disc ? r : z;
  }
  // Does a helix from the beam that passes (r, z) cross this layer, clear of its edges?
  DEVICE bool is_crossed(float r, float z, float t, float k) const {
    constexpr float edge = 0.3f;
    float span;
    if (is_disc) {
      const float path = arc(r, k) + (position - z) / t, h = square(0.5f * k * path);
      if (!(h < 1.2f)) return false;
      span = path * (1.f - h * (1 / 6.f - h * (1 / 120.f)));
    } else {
      if (!(magnitude(k) * position < 1.8f)) return false;
      span = z + t * (arc(position, k) - arc(r, k));
    }
    return span > span_low + edge && span < span_high - edge;
  }
};

// A pair of layers that a tracklet may join. Material is given as that of a cylinder with the same effect.
// Kernels load four floats at once from `at_inner` and from `inner_noise` on.
struct Link {
  int outer;
  int inner;
  int plane;    // its place among the links that leave the outer layer
  int skipped;  // layers that it jumps
  int need;     // hits that a chain must have, up to the outer hit; 1 if a road may start here
  int inside;   // the most layers that lie inside the inner one
  // Where on the outer layer it applies: within the span, but not within the gap.
  float span_low;
  float gap_low;
  float gap_high;
  float span_high;
  float at_inner;  // material that bends a track at the inner hit: that layer, and a share of what lies between
  float at_outer;  // the share at the outer hit
  float pointing;  // all that bends it at the inner hit, if the point before is the vertex
  Noise inner_noise;
  Span between;  // in the table of layer lists
};

// See docs/configuration.md.
struct Pass {
  float k_limit;
  float occupancy;
  float occupancy_material;
  float t_limit;
  float mass;  // (mass / bend)^2
  float n_sigma;
  float slack;
  float min_score;
  float max_chi2;
  float beam_below;  // frames with fewer unused hits per rad^2 point to the beam line
  int min_hits;
  int shortfall;
};
