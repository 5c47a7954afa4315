// Structures are passive discs, and passive tubes that are short or thick. A track may pass beside one, and may lose
// much in one, so the point at which it crosses is found on its helix. Lengths are in cm.
#pragma once
#include "model/next_layer.h"

namespace tracker {

// The particle that a filter assumes. k gives p / charge, so `mass2` is that of material.h for mass / charge.
struct Species {
  Floats mass2;
  Floats charge;  // This is its size, in units of e.

  DEVICE Species(Floats own_mass2, Floats own_charge = splat(1.f)) : mass2(own_mass2), charge(own_charge) {}

  // Returns the matter in which a particle of unit charge with the same k and beta changes as this one does. Both
  // Highland's and Bethe's formula go by charge^2 x/X0, and the momentum is `charge` times higher. So the share of the
  // momentum that is lost grows with the charge, and of the scattering only the logarithm does.
  DEVICE Matter felt(Matter matter) const {
    if (!lanes_set(charge > 1.f)) return matter;
    const Floats more = charge > 1.f ? 1.f + 0.18f * log(charge) : 1.f;
    matter.thickness *= charge, matter.effective *= more, matter.first_moment *= more, matter.second_moment *= more;
    return matter;
  }
};

// One end of a step. Its depth is that of the layer or hit there, which the track's own errors do not move. So a
// structure that touches a layer is crossed on one step, and not on both or on neither.
struct StepEnd {
  Floats r, z;

  DEVICE static StepEnd of(const Kalman& state) { return {sqrt(square(state.x) + square(state.y)), state.z}; }
  DEVICE StepEnd at_depth(Floats depth, Mask is_disc) const { return {is_disc ? r : depth, is_disc ? depth : z}; }
};

// These are some rows of the table of surfaces.
struct Structures {
  const Layer* surfaces;
  Range rows;

  DEVICE bool exist() const { return rows.begin < rows.end; }

  // Scatters and slows a state in the structures on the step that it has just taken, as `Kalman::cross` does. A copy
  // without errors goes back to each of them, crosses it and returns. It brings the errors that the structure adds, and
  // the bend that the lost energy causes. The function returns the factor by which k has changed.
  PHASE Floats cross_each(Kalman& state, const StepEnd& from, const StepEnd& to, float side, const Floats& typical,
                          const Species& species, const Conditions& conditions) const {
    constexpr float least_facing = 0.05f;
    Floats total = splat(1.f);
    for (int l = rows.begin; l < rows.end; ++l) {
      const Layer& surface = surfaces[l];
      Mask crosses =
          (surface.depth_of(from.r, from.z) < surface.position) ^ (surface.depth_of(to.r, to.z) < surface.position);
      if (!lanes_set(crosses)) continue;
      const Floats c = state.k * state.local;
      const Floats back = surface.is_disc ? Kalman::tangents_of((surface.position - state.z) / state.t, c)
                                          : NextLayer::to_cylinder(state, splat(surface.position), c);
      crosses &= abs(back) < FAR;
      Kalman copy = state;
      UNROLL for (int i = 0; i < 15; ++i) copy.lower[i] = splat(0.f);
      copy.glide(crosses ? back : 0.f, splat(0.f));
      const StepEnd there = StepEnd::of(copy);
      const Floats span = surface.span_of(there.r, there.z);
      if (!lanes_set(crosses &= (span >= surface.span_low) & (span <= surface.span_high))) continue;

      const Floats facing = surface.is_disc ? copy.t : (copy.x * copy.cosine + copy.y * copy.sine) / there.r;
      const Floats thickness = surface.thickness / max(abs(facing), least_facing);
      const Matter matter = {thickness, thickness * square(1.f + 0.038f * log(max(thickness, 1e-5f))), {}, {}};
      const Floats factor = copy.cross(species.felt(matter), side, typical * total, species.mass2, conditions);
      copy.glide(copy.tangents_to(state.x, state.y, copy.k * copy.local), splat(0.f));
      UNROLL for (int i = 0; i < 15; ++i) copy.lower[i] += state.lower[i];
      state.keep_where(crosses, copy);
      total *= crosses ? factor : 1.f;
    }
    return total;
  }
  // Does that with copies of the arguments. So the caller's own stay in registers, which keeps it fast without
  // structures.
  DEVICE Floats cross(Kalman& state, StepEnd from, StepEnd to, float side, Floats typical, Species species,
                      const Conditions& conditions) const {
    Kalman own = state;
    const Floats factor = Structures(*this).cross_each(own, from, to, side, typical, species, conditions);
    state = own;
    return factor;
  }

  // Returns the effective x/X0 of the structures between two hits that counts at the hit `at`, for a track of slope t.
  // One at the fraction f of the way from `other` to `at` counts f^2 times. The way is taken as straight in r and z, so
  // a structure counts up to `edge` beyond its ends.
  DEVICE Floats share_at(const StepEnd& at, const StepEnd& other, Floats t, float edge) const {
    Floats material = splat(0.f);
    for (int l = rows.begin; l < rows.end; ++l) {
      const Layer& surface = surfaces[l];
      const Floats from = surface.depth_of(other.r, other.z), to = surface.depth_of(at.r, at.z);
      const Mask is_between = (from < surface.position) ^ (to < surface.position);
      if (!lanes_set(is_between)) continue;
      const Floats f = (surface.position - from) / (to - from);
      const Floats span = surface.span_of(other.r, other.z) + f * surface.span_of(at.r - other.r, at.z - other.z);
      const Mask crosses = is_between & (span > surface.span_low - edge) & (span < surface.span_high + edge);
      material += crosses ? f * f * surface.effective_thickness / surface.facing(t) : 0.f;
    }
    return material;
  }

  // Returns  sum(x_i r_i^2)  over the structures that a straight line from the beam crosses on its way to the state,
  // each with the effective x/X0 x_i of a cylinder, at the radius r_i.
  DEVICE Floats moment_inside(const Kalman& state) const {
    const StepEnd end = StepEnd::of(state);
    Floats moment = splat(0.f);
    for (int l = rows.begin; l < rows.end; ++l) {
      const Layer& surface = surfaces[l];
      const Floats r = surface.is_disc ? end.r + (surface.position - end.z) / state.t : splat(surface.position);
      const Floats span = surface.span_of(r, end.z + state.t * (r - end.r));
      const Mask crosses = (r > 0.f) & (r < end.r) & (span >= surface.span_low) & (span <= surface.span_high);
      moment += crosses ? surface.effective_thickness / surface.facing(state.t) * r * r : 0.f;
    }
    return moment;
  }
};

}  // namespace tracker
