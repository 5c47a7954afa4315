// How many cells a hit makes with unrelated hits, and the limits that keep that number within a pass's `chance_cells`.
//
// A hit lies on one track at most, so its other cells only cost time. Their number grows with the density of hits, with
// the errors of the hits, and with the range of curvature and the slack that a pass allows. Only the last two can be
// chosen. So a search that would make too many cells looks for stiffer tracks that point better, which are cheap to
// find.
//
// D counts the unused hits per unit of phi and t. On a layer at the radius r', a transverse path s away, they give a
// hit
//   D s^2 / (2 r')
// tracklets per unit of k and t, because  d phi = s dk / 2  and the line from the beam turns by  s dt / r'.
#pragma once
#include "model/tracklet_cuts.h"

namespace tracker {

// The limits of one search in each lane.
template <class T>
struct QUADS OwnLimits {
  T k_limit, slack;
  T widest2;  // A tracklet's `window2` must be below this.
  T padding;
};

struct ChanceCells {
  float most;         // A hit may make so many chance cells on one link. With 0 there is no limit.
  float third_lever;  // This is s^2 / (2 r') for the layer that has a cell's third hit, in cm.
  float beam_length;  // A search along the beam line covers so many cm.

  // A tracklet takes this share of the time of a cell, with the road and the following that come of that.
  static constexpr float TRACKLET_COST = 0.1f;
  // The limits are scaled by a factor that is found in so many steps of bisection, from 1 down to LEAST_FACTOR.
  static constexpr int STEPS = 5;
  static constexpr float LEAST_FACTOR = 1 / 64.f;

  // What a search knows before it has an inner hit.
  struct Start {
    HitVariance<Floats> variance;
    Floats r, z, inner_r, gap, sec2;
    Floats density;      // This is D around the outer hit, which is taken to hold on the other two layers as well.
    Floats t_from_hits;  // The two hits give the tracklet's t this variance.
    Floats targets;      // Tracks point to so many vertices.
  };

  // Takes the outer hit with its variances, and the unused hits per cm^2 around it. A layer may have both precise hits
  // and long strips, so the inner hit is hoped to be no worse than the outer one.
  DEVICE static Start start_at(const TrackletModel& model, const Position<Floats>& at,
                               const HitVariance<Floats>& variance, Floats density, Floats targets) {
    const Layer& inner = model.inner;
    const float centre = model.conditions.beam.z;
    const Floats t = (at.z - centre) / at.r, own = variance.along(t);
    Start start;
    start.variance = variance, start.r = at.r, start.z = at.z, start.sec2 = 1.f + t * t, start.targets = targets;
    start.inner_r =
        inner.is_disc ? clamp((inner.position - centre) / t, inner.span_low, inner.span_high) : splat(inner.position);
    start.gap = max(at.r - start.inner_r, TrackletModel::LEAST_GAP * at.r);
    start.density = density * square(at.r) / model.outer.facing(t);
    start.t_from_hits = (own + min(inner.variance.along(t), own)) / square(start.gap);
    return start;
  }

  // Returns the product of the variances in k and t with which a tracklet looks for its third hit.
  DEVICE static Floats window2(const TrackletModel& model, Floats k_variance, Floats t_scattering,
                               Floats t_hit_variance) {
    return k_variance * (t_scattering * model.link.material.at_inner + t_hit_variance);
  }

  // The outlook of a search with given limits.
  struct Outlook {
    Floats widest2;  // With tracklets of this `window2` it makes just `most` cells.
    Mask is_too_costly;
  };
  // With `miss` the distance in z by which a tracklet may miss its target, a search expects
  //   tracklets = D gap^2 / (2 r_inner) * 2 k_bound * min(2 miss targets, beam_length + 2 miss) / r,
  //   cells     = tracklets * (D third_lever * pi n_sigma^2 sqrt(window2) + TRACKLET_COST).
  DEVICE Outlook outlook(const TrackletModel& model, const Start& from, Floats k_limit, Floats slack) const {
    const Floats inverse_r = 1.f / from.r, scattering = model.conditions.pion_scattering(square(k_limit), from.sec2);
    const float sigmas2 = square(model.pass.n_sigma);
    const BeamPointing pointing = model.pointing_from(from.r, from.z, from.variance, k_limit, slack);
    const Floats miss = sqrt(model.kink_limit2(scattering, from.sec2, slack) * square(from.inner_r) +
                             sigmas2 * from.t_from_hits * from.r * from.inner_r);
    const Floats tracklets = from.density * square(from.gap) / from.inner_r *
                             TrackletModel::k_bound(pointing.k_margin, inverse_r, k_limit) *
                             min(2.f * miss * from.targets, beam_length + 2.f * miss) * inverse_r;
    const Floats k_variance = (scattering * model.link.material.pointing + pointing.hit_variance) *
                              TrackletModel::K_VARIANCE_FACTOR * square(inverse_r);
    Outlook found;
    found.widest2 = square(max(most / tracklets - TRACKLET_COST, 0.f) / (from.density * (third_lever * PI * sigmas2)));
    found.is_too_costly = window2(model, k_variance, scattering * from.sec2,
                                  TrackletModel::T_VARIANCE_FACTOR * from.t_from_hits) > found.widest2;
    return found;
  }

  // Returns the frame's limits, both scaled down until the search makes no more than `most` chance cells. Its tracklets
  // are held to the same number, which shuts out inner hits with larger errors than it has hoped for.
  DEVICE OwnLimits<Floats> limits(const TrackletModel& model, const Start& from, Floats k_limit, Floats slack) const {
    const Outlook full = outlook(model, from, k_limit, slack);
    OwnLimits<Floats> own = {};
    own.k_limit = k_limit, own.slack = slack, own.widest2 = full.widest2;
    if (!lanes_set(full.is_too_costly)) return own;
    Floats factor = splat(LEAST_FACTOR), widest2 = splat(0.f);
    float step = 1 / LEAST_FACTOR;
    for (int i = 0; i < STEPS; ++i) {
      step = sqrt(step);
      const Outlook tried = outlook(model, from, step * factor * k_limit, step * factor * slack);
      widest2 = tried.is_too_costly ? widest2 : tried.widest2;
      factor = tried.is_too_costly ? factor : step * factor;
    }
    own.k_limit = full.is_too_costly ? factor * k_limit : k_limit;
    own.slack = full.is_too_costly ? factor * slack : slack;
    own.widest2 = full.is_too_costly ? widest2 : full.widest2;
    return own;
  }
};

}  // namespace tracker
