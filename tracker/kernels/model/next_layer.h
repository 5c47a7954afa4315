// How the follower finds the layer that a helix meets next. Lengths are in cm, and c is the curvature on the step, in
// 1/cm. `side` is 1 on the way outwards, and -1 on the way inwards. Kalman::path_of defines the "tangents" of a step.
#pragma once
#include "model/detector.h"
#include "model/kalman.h"

namespace tracker {

struct NextLayer {
  Ints layer;   // It is -1 if the helix meets none.
  Floats path;  // This is the transverse path to it, which is positive in both directions.

  // A track may turn by at most twice this angle on the way to a disc.
  static constexpr float MAX_HALF_TURN = 1.f;
  // A track is sent to a layer that it would miss by less than so many standard deviations of its slope t.
  static constexpr float EDGE_SIGMAS = 3.f;

  DEVICE static NextLayer none(Floats path) {
    NextLayer next;
    next.layer = Ints{} - 1, next.path = path;
    return next;
  }

  // Returns the tangents to a cylinder of radius R, or FAR if the track turns back before it. With p the position, a
  // the direction, n the direction to its left and D = R^2 - p^2,
  //   tangents = D / (p.a + sqrt((p.a)^2 + D (1 + c p.n - D c^2 / 4))).
  DEVICE static Floats to_cylinder(const Kalman& at, Floats radius, Floats c) {
    const Floats gap = square(radius) - (at.x * at.x + at.y * at.y), along = at.x * at.cosine + at.y * at.sine;
    const Floats root2 = square(along) + gap * (1.f + c * (at.y * at.cosine - at.x * at.sine - 0.25f * gap * c));
    return (root2 > 0.f) & (along > 0.f) ? gap / (along + sqrt(max(root2, 0.f))) : FAR;
  }

  // Returns the nearest of the `count` layers, other than `own`, that the helix meets within its span. The span is
  // widened by `edge` and by the error of the track's slope. Lanes that are not `wanted` meet none.
  DEVICE static NextLayer of(const Kalman& at, Ints own, float side, Mask wanted, const Layer* layers,
                             const int* from_centre, int count, float edge) {
    const Floats angle = EDGE_SIGMAS * sqrt(at.cov(Kalman::T, Kalman::T));
    const Floats c = at.k * at.local, r2 = at.x * at.x + at.y * at.y, over_t = 1.f / at.t, slope = max(abs(at.t), 0.5f);
    const Floats along = at.x * at.cosine + at.y * at.sine, left = at.y * at.cosine - at.x * at.sine;
    const Floats farthest = 2 * MAX_HALF_TURN / max(abs(c), 1e-9f), r = sqrt(r2);
    // Inwards, the way ends at the beam, because the discs beyond it are those of the other side.
    const Floats whole = side > 0 ? splat(FAR) : -Kalman::path_of(at.tangents_to(splat(0.f), splat(0.f), c), c);
    NextLayer next = none(wanted ? whole : 0.f);
    // Once a near layer is met, a cheap test rules out those behind it.
    for (int turn = 0; turn < count; ++turn) {
      const int l = from_centre[side > 0 ? turn : count - 1 - turn];
      const Layer& layer = layers[l];
      Floats path, span, margin;
      Mask is_near;
      if (layer.is_disc) {
        path = side * (layer.position - at.z) * over_t;
        if (!lanes_set(is_near = (path > 0.f) & (path < min(next.path, farthest)))) continue;
        const Floats tangents = Kalman::tangents_of(side * path, c), half = 0.5f * c * tangents,
                     ahead = tangents / (1.f + half * half);
        span = sqrt(max(r2 + ahead * (2.f * (along + half * left) + tangents), 0.f));
        margin = path * angle / slope;
      } else {
        const Floats gap = side * (layer.position - r);
        if (!lanes_set(is_near = (gap > 0.f) & (gap < next.path))) continue;
        const Floats tangents = to_cylinder(at, splat(layer.position), c);
        path = tangents < FAR ? side * Kalman::path_of(min(tangents, 1e6f), c) : FAR;
        span = at.z + side * at.t * path, margin = path * angle + abs(at.t) * edge;
      }
      margin += edge;
      const Mask is_next = is_near & (path > 0.f) & (path < next.path) & (own != l) & (span > layer.span_low - margin) &
                           (span < layer.span_high + margin);
      next.layer = is_next ? l : next.layer, next.path = is_next ? path : next.path;
    }
    return next;
  }

  // Tells whether the track gets to a hit on `hit_layer`, so many tangents away, without meeting another layer first.
  DEVICE Mask is_not_before(Floats to_hit, Ints hit_layer, Floats c) const {
    return (layer < 0) | (layer == hit_layer) | (abs(Kalman::tangents_of(path, c)) > abs(to_hit));
  }

  // Returns the tangents to this layer, which is at `position`, for the curvature c that the field gives on the way.
  DEVICE Floats tangents(const Kalman& at, float side, Floats position, Mask is_disc, Floats c) const {
    const Floats exact = to_cylinder(at, position, c);
    return !is_disc & (exact < FAR) ? exact : Kalman::tangents_of(side * path, c);
  }
};

}  // namespace tracker
