// The layers, the links between them and the settings of a pass, as kernels see them. tracker/algorithm/_tables.py
// fills these records by the names of their members. Lengths are in cm, angles in rad and material in x/X0.
#pragma once
#include "core/shapes.h"
#include "model/material.h"

namespace tracker {

// The variances of a hit's position, in cm^2.
template <class T>
struct QUADS HitVariance {
  T rphi;
  T r;
  T z;
  T alignment;  // This much of each of the three comes from misalignment.

  // Returns the variance across a track that meets the radius at an angle with this sine: rphi + r sine^2.
  template <class U>
  DEVICE U across(U sine) const {
    return rphi + r * sine * sine;
  }
  template <class U>
  DEVICE U across_at_square(U sine2) const {
    return rphi + r * sine2;
  }
  // Returns the variance in z as a track of slope t sees it: z + r t^2.
  template <class U>
  DEVICE U along(U t) const {
    return z + r * t * t;
  }
};

// A track is taken to meet a disc at no smaller slope |t| than this, which keeps 1 / t finite.
constexpr float GRAZING_SLOPE = 0.05f;

// The twins of a Layer's shape and of its material; see core/layout.h.
template <class T>
struct QUADS Outline {
  T position;
  T span_low;
  T span_high;
  T is_disc;  // It holds the bits of an int.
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
  float position;  // This is its nominal depth.
  float span_low;
  float span_high;
  int is_disc;
  float thickness;            // This is x/X0 at normal incidence.
  float effective_thickness;  // This is the thickness times the logarithmic term of Highland's formula.
  float inefficiency;         // This is the chance that a track which crosses it leaves no hit.
  float occupancy_weight;     // It turns a hit count into hits per unit of phi and eta, or is 0 to leave the layer out.
  // These two ranges of the table of layer lists name the layers that a track can cross before and after this one.
  Range inside;
  Range outside;

  DEVICE const Outline<float>& outline() const;
  DEVICE const Plate<float>& plate() const;

  template <class T>
  DEVICE T span_of(T r, T z) const {
    return is_disc ? r : z;
  }
  template <class T>
  DEVICE T depth_of(T r, T z) const {
    return is_disc ? z : r;
  }
  DEVICE float radius_at(float span) const { return is_disc ? span : position; }
  // Tells whether a track from the centre meets a hit of this layer at `depth` before one at `other_depth`.
  DEVICE bool comes_first(float depth, float other_depth) const {
    return is_disc ? (depth - other_depth) * position < 0.f : depth < other_depth;
  }
  // Returns the cosine of a track's angle to the layer's normal, divided by what it would be for a cylinder.
  template <class T>
  DEVICE T facing(T t) const {
    return is_disc ? max(abs(t), GRAZING_SLOPE) : T{} + 1.f;
  }

  // Tells whether a helix from the beam, which is at z after `path`, crosses the layer at least `edge` from its ends. A
  // helix that curls up before it gets there, or nearly does, is taken not to cross.
  DEVICE Mask is_crossed(Floats path, Floats z, Floats t, Floats k, float edge) const {
    constexpr float max_half_turn2 = 1.2f, max_k_times_r = 1.8f;
    const auto is_within = [&](Floats span) LAMBDA { return (span > span_low + edge) & (span < span_high - edge); };
    if (!is_disc) return (abs(k) * position < max_k_times_r) & is_within(z + t * (arc(position, k) - path));
    const Floats to_disc = path + (position - z) / t, half_turn2 = square(0.5f * k * to_disc);
    return (half_turn2 < max_half_turn2) & is_within(chord_under(to_disc, half_turn2));
  }
};
WORDS_OF(Layer, Outline, WORD(position), WORD(span_low), WORD(span_high), WORD(is_disc));
WORDS_OF(Layer, Plate, WORD(thickness), WORD(effective_thickness), WORD(inefficiency), WORD(occupancy_weight));
DEVICE const Outline<float>& Layer::outline() const { return words_in<Outline>(*this); }
DEVICE const Plate<float>& Layer::plate() const { return words_in<Plate>(*this); }

// The effective x/X0 that bends a track at the hits of a link.
template <class T>
struct QUADS LinkMaterial {
  T at_inner;  // This is the inner layer, and a share of what lies between the two layers.
  T at_outer;  // This is the share of what lies between them that counts at the outer hit.
  T pointing;  // This is all that bends the track at the inner hit, if the point before that hit is the vertex.
  // The slack holds at a road's innermost hit. Since r sin(angle) is the same along a track, a link further out needs
  // only this share of it.
  T slack_share;
};

// The twin of the integers of a Link that the roads need.
template <class T>
struct QUADS LinkFacts {
  T first_between, end_between, leaves_disc, outer;
};

// A pair of layers that a tracklet may join.
struct Link {
  LinkMaterial<float> material;
  HitVariance<float> inner_variance;
  Range between;    // This range of the table of layer lists names the layers that a track may cross between the two.
  int leaves_disc;  // It tells whether the outer layer is a disc.
  int outer;
  int inner;
  int slot;     // This is the link's place among those that leave the outer layer.
  int skipped;  // The link jumps so many layers.
  int need;     // A chain must have so many hits, up to the outer hit, to use the link.
  int opens;    // It tells whether a road may start here.
  int inside;   // A track can cross at most so many layers inside the inner one.
  // The link applies to the hits of the outer layer that are within this span, but not within the gap.
  float span_low;
  float gap_low;
  float gap_high;
  float span_high;
  // So much of `at_inner`, `at_outer` and `pointing` is the most that structures add, which windows must allow for.
  float in_structures[3];

  DEVICE const LinkFacts<float>& facts() const;
  DEVICE Mask applies_at(Floats span) const {
    return (span > span_low) & (span < span_high) & ((span <= gap_low) | (span >= gap_high));
  }
};
WORDS_OF(Link, LinkFacts, WORD_FOR(first_between, between.begin), WORD_FOR(end_between, between.end), WORD(leaves_disc),
         WORD(outer));
DEVICE const LinkFacts<float>& Link::facts() const { return words_in<LinkFacts>(*this); }

// The settings of a pass, from the keys that docs/configuration.md describes.
struct Pass {
  float k_limit;             // This is |k| at `pt_min`, in 1/cm.
  float occupancy;           // It bounds (unused hits per rad^2) (scattering angle in a layer)^2.
  float occupancy_material;  // This is the effective x/X0 of that typical layer.
  float t_limit;             // This is sinh(`eta_max`).
  float mass2;               // Windows hold a particle of this mass, in the form that model/material.h takes.
  float n_sigma;             // This is the half width of the cuts, in standard deviations.
  // The slack is the angle by which a track may miss its vertex beyond all errors, as a decay product does. It is 0 in
  // a pass for primary tracks.
  float slack;
  float min_score;
  float max_chi2;
  float beam_below;  // A frame with fewer unused hits per rad^2 points to the beam line, and not to its vertices.
  int min_hits;
  int shortfall;  // A road may have so many hits fewer than the longest chain through its first tracklet.
  int follows;    // If it is set, roads are seeds for the follower, and `min_hits` and `min_score` apply to the seeds.
};

}  // namespace tracker
