// The layers, the links between them and the settings of a pass, as kernels see them.
#pragma once
#include "core/shapes.h"
#include "model/material.h"

namespace tracker {

// Of a hit's position.
template <class T>
struct QUADS HitVariance {
  T rphi;
  T r;
  T z;
  T alignment;  // what misalignment has added to each of the three

  // Across a track that meets the radius at an angle with this sine.
  template <class U>
  DEVICE U across(U sine) const {
    return rphi + r * sine * sine;
  }
  template <class U>
  DEVICE U across_at_square(U sine2) const {
    return rphi + r * sine2;
  }
  // In z, seen from a track of slope t.
  template <class U>
  DEVICE U along(U t) const {
    return z + r * t * t;
  }
};

// A track meets a disc at no smaller slope than this, which keeps 1 / t finite.
constexpr float GRAZING_SLOPE = 0.05f;

// Parts of a Layer, for lanes. `is_disc` holds the bits of an int.
template <class T>
struct QUADS Outline {
  T position;
  T span_low;
  T span_high;
  T is_disc;
};
template <class T>
struct QUADS Plate {
  T thickness;
  T effective_thickness;
  T inefficiency;
  T occupancy_weight;
};

// A cylinder or a disc. "Depth" is the coordinate across it and "span" the one along it: r and z of a cylinder, z and r
// of a disc.
struct Layer {
  HitVariance<float> variance;
  float position;  // in depth
  float span_low;
  float span_high;
  int is_disc;
  float thickness;            // x/X0 at normal incidence
  float effective_thickness;  // the same, with the logarithmic term of Highland's formula
  float inefficiency;
  float occupancy_weight;  // turns its hit count into hits per unit of phi and eta; 0 if it does not count
  Range inside;            // in the table of layer lists: the layers that a track can cross before this one
  Range outside;           // and after it

  DEVICE const Outline<float>& outline() const { return *(const Outline<float>*)&position; }
  DEVICE const Plate<float>& plate() const { return *(const Plate<float>*)&thickness; }

  template <class T>
  DEVICE T span_of(T r, T z) const {
    return is_disc ? r : z;
  }
  template <class T>
  DEVICE T depth_of(T r, T z) const {
    return is_disc ? z : r;
  }
  DEVICE float radius_at(float span) const { return is_disc ? span : position; }
  // Of two hits on it, whether a track from the centre meets the first one first.
  DEVICE bool comes_first(float depth, float other_depth) const {
    return is_disc ? (depth - other_depth) * position < 0.f : depth < other_depth;
  }
  // The cosine of a track's angle to its normal, over that for a cylinder.
  template <class T>
  DEVICE T facing(T t) const {
    return is_disc ? max(abs(t), GRAZING_SLOPE) : T{} + 1.f;
  }

  // Does a helix from the beam that is at z after `path` cross it, at least `edge` from its ends? One that curls up
  // before it gets there, or nearly does, is taken not to.
  DEVICE Mask is_crossed(Floats path, Floats z, Floats t, Floats k, float edge) const {
    constexpr float max_half_turn2 = 1.2f, max_k_times_r = 1.8f;
    const auto is_within = [&](Floats span) LAMBDA { return (span > span_low + edge) & (span < span_high - edge); };
    if (!is_disc) return (abs(k) * position < max_k_times_r) & is_within(z + t * (arc(position, k) - path));
    const Floats to_disc = path + (position - z) / t, half_turn2 = square(0.5f * k * to_disc);
    return (half_turn2 < max_half_turn2) & is_within(chord_under(to_disc, half_turn2));
  }
};

// The effective x/X0 that bends a track at the hits of a link.
template <class T>
struct QUADS LinkMaterial {
  T at_inner;     // that layer, and a share of what lies between the two
  T at_outer;     // the share at the outer hit
  T pointing;     // all that bends it at the inner hit, if the point before is the vertex
  T slack_share;  // of the frame's slack, which holds at a road's innermost hit
};

// Part of a Link, for lanes. All hold the bits of ints.
template <class T>
struct QUADS LinkFacts {
  T first_between, end_between, leaves_disc, outer;
};

// A pair of layers that a tracklet may join.
struct Link {
  LinkMaterial<float> material;
  HitVariance<float> inner_variance;
  Range between;  // in the table of layer lists
  int leaves_disc;
  int outer;
  int inner;
  int slot;     // its place among the links that leave the outer layer
  int skipped;  // layers that it jumps
  int need;     // hits that a chain must have, up to the outer hit; 1 if a road may start here
  int inside;   // the most layers that lie inside the inner one
  // Where on the outer layer it applies: within the span, but not within the gap.
  float span_low;
  float gap_low;
  float gap_high;
  float span_high;

  DEVICE const LinkFacts<float>& facts() const { return *(const LinkFacts<float>*)&between; }
  DEVICE Mask applies_at(Floats span) const {
    return (span > span_low) & (span < span_high) & ((span <= gap_low) | (span >= gap_high));
  }
};

// See docs/configuration.md.
struct Pass {
  float k_limit;
  float occupancy;
  float occupancy_material;
  float t_limit;
  float mass2;
  float n_sigma;
  float slack;
  float min_score;
  float max_chi2;
  float beam_below;  // frames with fewer unused hits per rad^2 point to the beam line
  int min_hits;
  int shortfall;
  int follows;  // then `min_hits` and `min_score` are those of its seeds
};

}  // namespace tracker
