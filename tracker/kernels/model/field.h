// A field that is not uniform is given as b, its ratio to the field at the centre. A track's k is the curvature that it
// would have at the centre.
//
// With the transverse part of b split into that along the track and that to its left, and s the transverse path,
//   dphi/ds = k (b_z - t b_along),   dt/ds = -k b_left sec2,   dk/ds = -k^2 t b_left.
#pragma once
#include "model/helix.h"

namespace tracker {

constexpr float ROOT_HALF = 0.70710678f;

// The value of b at one point.
template <class T>
struct QUADS FieldNode {
  T x;  // In an r-z map, this is the radial part.
  T y;
  T z;
  T padding;
};
KEEP_ORDER(FieldNode<float>, MEMBER(x), MEMBER(y), MEMBER(z), MEMBER(padding));

// The terms of the equations above:  turn = b_z - t b_along  and  lift = -b_left.
struct Bending {
  Floats turn, lift;
  Floats along;  // This is b_along, through which `turn` depends on t.
};
KEEP_ORDER(Bending, MEMBER(turn), MEMBER(lift), MEMBER(along));

// The map is linear between its nodes. Beyond an edge, the field is that at the edge.
struct FieldMap {
  const FieldNode<float>* nodes;  // It is null for a uniform field.
  float low[3];                   // The first node is at this x (or r), y and z, in cm.
  float per_cm[3];
  int counts[3];  // These are the nodes along each axis. An r-z map has one in y.
  float axis[2];  // The map's x, y and r count from this point.

  DEVICE bool is_uniform() const { return !nodes; }

  // Returns the node before a coordinate, and sets `share` to the share of the way from there to the next node.
  DEVICE Ints locate(int axis, Floats value, Floats& share) const {
    const Floats place = clamp((value - low[axis]) * per_cm[axis], 0.f, counts[axis] - 1.f);
    const Ints node = to_int(min(place, counts[axis] - 2.f));
    share = place - to_float(node);
    return node;
  }
  DEVICE static FieldNode<Floats> mix(const FieldNode<Floats>& a, const FieldNode<Floats>& b, Floats share) {
    return {a.x + share * (b.x - a.x), a.y + share * (b.y - a.y), a.z + share * (b.z - a.z), a.padding};
  }

  PHASE FieldNode<Floats> at(Floats x, Floats y, Floats z) const {
    const bool is_rz = counts[1] == 1;
    x -= axis[0], y -= axis[1];
    const Floats r = sqrt(x * x + y * y);
    Floats in_x, in_y = splat(0.f), in_z;
    Ints first = locate(0, is_rz ? r : x, in_x) * counts[1];
    if (!is_rz) first += locate(1, y, in_y);
    first = first * counts[2] + locate(2, z, in_z);
    const auto along_z = [&](int step) LAMBDA {
      return mix(GATHER(FieldNode, nodes[lane(first, e) + step]), GATHER(FieldNode, nodes[lane(first, e) + step + 1]),
                 in_z);
    };
    const auto in_plane = [&](int step)
                              LAMBDA { return mix(along_z(step), along_z(step + counts[1] * counts[2]), in_x); };
    const FieldNode<Floats> near = in_plane(0);
    if (!is_rz) return mix(near, in_plane(counts[2]), in_y);
    const Floats per_r = near.x / max(r, 1e-6f);
    return {per_r * x, per_r * y, near.z, near.padding};
  }

  // Returns the bending of a track at (x, y, z), whose direction has this cosine, sine and slope.
  DEVICE Bending bending(Floats x, Floats y, Floats z, Floats cosine, Floats sine, Floats t) const {
    const FieldNode<Floats> b = at(x, y, z);
    const Floats along = b.x * cosine + b.y * sine;
    return {b.z - t * along, b.x * sine - b.y * cosine, along};
  }

  // Returns the mean bending of a track from the beam on its way to (x, y, z). Such a track meets the radius at an
  // angle whose sine is k r / 2 times the mean of `turn`, weighted with the path so far. For a field that is quadratic
  // along the track, that mean is the value at r / sqrt(2).
  DEVICE Bending on_way_out(Floats x, Floats y, Floats z, Floats r, Floats t) const {
    constexpr float least = 0.1f;
    const Floats over_r = 1.f / r;
    const Bending b = bending(ROOT_HALF * x, ROOT_HALF * y, z - (1 - ROOT_HALF) * t * r, x * over_r, y * over_r, t);
    return {max(b.turn, least), b.lift, b.along};
  }
};

}  // namespace tracker
