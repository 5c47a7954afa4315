// The physics of the follower: how a track starts, what it crosses, where it looks for hits, what they add to its
// score, and where it ends. stages/follower.h calls these in turn. Lengths are in cm, k is in 1/cm and angles are in
// rad.
//
// The score is a log likelihood ratio, and a "gain" is what one layer adds to it. A hit adds ln(its density as the
// track predicts it / the density of unused hits), and a hole adds ln(its chance). A track ends where that sum, with
// ln(the chance that it ends there), is highest.
//
// `side` is 1 on the way outwards, and -1 on the way inwards. `typical` is the curvature for which scattering and
// energy loss are computed; it is steadier than the state's own k.
#pragma once
#include "model/incidence.h"
#include "model/score.h"
#include "model/search.h"
#include "model/structures.h"

namespace tracker {

// What a track has collected on one way over the layers.
struct FollowTally {
  Floats gained, holes;  // These are the sums of the gains of its hits and of its holes.
  Ints hits, layers;     // It has so many hits, on so many layers.
};

// The best place so far for a track to end, which is at one of its hits.
struct FollowEnd {
  FollowTally tally;
  Floats chi2, k;
  Floats stop;   // This is ln(the chance that the particle ends there).
  Floats after;  // This is ln(the chance that no hit follows): the larger of `stop` and the gains of the later holes.

  // A track is given up when later hits would have to gain this much to make up for the holes before them.
  static constexpr float HOPELESS = 7.f;

  DEVICE static FollowEnd none(Floats k) {
    FollowEnd end = {};
    end.tally.gained = splat(-FAR), end.k = k;
    return end;
  }

  // Takes note of one more layer, in the lanes whose track `may_end` there, and returns those in which it now ends
  // there. It does at first, and the end then moves to a layer with a hit if
  //   score now > score at the old end + max(the holes since then + `hole` for this layer, stop).
  DEVICE Mask advance(Mask may_end, Mask has_hit, const FollowTally& now, Floats hole, const Kalman& state,
                      Floats chance_to_end) {
    const Floats so_far = tally.gained + tally.holes + max(now.holes + hole - tally.holes, stop);
    const Mask ends_here = may_end & (has_hit | (tally.hits == 0)) & (now.gained + now.holes > so_far);
    const auto keep = [&](auto& own, auto value) LAMBDA { own = ends_here ? value : own; };
    keep(tally.gained, now.gained), keep(tally.holes, now.holes), keep(chi2, state.chi2), keep(k, state.k);
    keep(tally.hits, now.hits), keep(tally.layers, now.layers), keep(stop, log(chance_to_end)), keep(after, splat(0.f));
    after = may_end & !has_hit ? max(now.holes - tally.holes, stop) : after;
    return ends_here;
  }

  // Tells whether it is worth going on:  score now > score at the end + stop - HOPELESS.
  DEVICE Mask may_be_beaten(const FollowTally& now) const {
    return now.gained + now.holes > tally.gained + tally.holes + stop - HOPELESS;
  }
};

struct FollowModel {
  Conditions conditions;
  ScoreModel score;
  float mass2;           // This is the particle's mass, in the form that model/material.h takes.
  float crossings;       // A track crosses so many sensors on a layer, on average.
  float min_separation;  // Two hits of a layer that are closer than this along the track are on one sensor.
  float min_score;
  float max_chi2;
  int min_layers;
  int layers_inside;  // The seed leaves out so many of the layers up to its outermost one.
  int from_beam;      // It tells whether tracks are constrained to come from the beam line.

  // Residuals have Student's distribution with NU degrees of freedom, whose tails hold hard scatters.
  static constexpr float NU = 8.f;
  // `error_scale` explains these two.
  static constexpr float PRIOR_NDF = 8.f, MOST_SCALE = 6.f;
  // A window has this half width in standard deviations. Beyond it, a hit is rarely likelier than a hole.
  static constexpr float WINDOW_SIGMAS = 4.5f;
  // A hole has at least this chance where the track may have passed beside the layer.
  static constexpr float EDGE_CHANCE = 0.7f;
  // No layer can gain more than this, with its overlap hit.
  static constexpr float MOST_GAIN = 12.f;
  // A seed, and any track, has at least so many hits.
  static constexpr int SHORTEST = 3;

  // The way inwards starts from the state in which the way outwards ended. Its variances are widened by this factor,
  // since the same hits come again.
  static constexpr float WIDENING = 10.f;

  // The start of a track.

  // Returns the curvature of the circle through the beam and the first and the last hit of a seed.
  DEVICE static Floats curvature_from_beam(const Position<Floats>& first, const Position<Floats>& last,
                                           const FieldMap& field) {
    const Floats chord = sqrt(square(last.x - first.x) + square(last.y - first.y));
    const Floats k = circle_curvature(first.x * last.y - first.y * last.x, chord, first.r, last.r);
    if (field.is_uniform()) return k;
    return k / field.on_way_out(last.x, last.y, last.z, last.r, (last.z - first.z) / chord).turn;
  }

  // Gives wide errors to a state that lies at the hit `from` and points to the hit `to`. Its position gets ten times
  // the errors of the first hit, so that this hit can then be measured like any other.
  DEVICE void set_first_errors(Kalman& state, const Kalman::Errors& errors, const Position<Floats>& from,
                               const Position<Floats>& to) const {
    constexpr float widening2 = 100.f;
    state.know_only_position(errors, square(to.x - from.x) + square(to.y - from.y), conditions);
    state.cov(Kalman::U, Kalman::U) *= widening2;
    state.cov(Kalman::U, Kalman::Z) *= widening2;
    state.cov(Kalman::Z, Kalman::Z) *= widening2;
  }

  // Scattering changes a seed's k by the share 2 angle / (k r), where r is the radius of its last hit. On a short seed
  // that share is large, and a soft track may look stiff. With  doubt = (share k_soft)^2  for a thin layer and a soft
  // track, typical^2 grows by doubt, and the variance of k by 4 doubt.
  DEVICE void doubt_curvature(Kalman& state, Floats& typical, Floats last_r) const {
    constexpr float thin_layer = 0.005f, soft_pt = 0.25f;  // They are in x/X0 and GeV.
    const Floats share2 =
        min(4.f * thin_layer * conditions.highland * sqrt(1.f + square(state.t)) / square(last_r), 1.f);
    const Floats doubt = share2 * square(conditions.k_per_gev / soft_pt), size = sqrt(square(typical) + doubt);
    typical = typical < 0.f ? -size : size;
    state.cov(Kalman::K, Kalman::K) += 4.f * doubt;
  }

  // Returns the typical curvature beyond the seed:  sqrt(k^2 + var(k)),  with the sign of k.
  DEVICE static Floats measured_curvature(const Kalman& state) {
    const Floats size = sqrt(square(state.k) + state.cov(Kalman::K, Kalman::K));
    return state.k < 0.f ? -size : size;
  }

  // Constrains a state at its innermost hit to come from the beam line. Such a track has
  //   r sin(angle to the radius) = k r^2 / 2,
  // with the variance  V_beam + scattering sum(x_i r_i^2)  over the material x_i at the radii r_i on its way. That is
  // the pipes and structures, and its own layer with half as much again for the layers before it.
  DEVICE void point_to_beam(Kalman& state, Floats typical, Floats effective_thickness, const Layer* surfaces,
                            Range pipes, const Structures& structures, const FieldMap& field) const {
    const Floats r2 = square(state.x) + square(state.y), offset = state.x * state.sine - state.y * state.cosine;
    const Floats share =
        field.is_uniform() ? splat(1.f) : field.on_way_out(state.x, state.y, state.z, sqrt(r2), state.t).turn;
    const Floats scattering = conditions.scattering(square(typical), 1.f + square(state.t), mass2);
    Floats moment = 1.5f * effective_thickness * r2;
    if (structures.exist()) moment += structures.moment_inside(state);
    for (int l = pipes.begin; l < pipes.end; ++l)
      moment += square(surfaces[l].position) < r2
                    ? splat(surfaces[l].effective_thickness * square(surfaces[l].position))
                    : 0.f;
    state.constrain(0.5f * state.k * share * r2 - offset, state.k * share * offset - 1.f,
                    state.x * state.cosine + state.y * state.sine, -0.5f * share * r2,
                    conditions.beam.xy_variance + scattering * moment);
  }

  // The material.

  // Returns the gas and the pipes on a step of this path, from the radius `from` to the radius `to`.
  DEVICE Matter passive_matter(Floats path, Floats from, Floats to, const Layer* surfaces, Range pipes) const {
    Matter matter = Matter::of_gas(abs(path), conditions);
    for (int l = pipes.begin; l < pipes.end; ++l) {
      const Layer& tube = surfaces[l];
      const Mask crossed = (tube.position - from) * (tube.position - to) < 0.f;
      if (lanes_set(crossed))
        matter.add(crossed ? splat(tube.thickness) : 0.f, crossed ? splat(tube.effective_thickness) : 0.f,
                   crossed ? abs(path) * (tube.position - to) / (from - to) : 0.f);
    }
    return matter;
  }

  // Returns how many times a track crosses the thickness of its layer:  crossings / |facing|.
  DEVICE Floats slant(const Incidence& on) const { return crossings / abs(on.facing); }

  // Scatters and slows a state in the `matter` of its last step and in the layer that it has reached. The layer bends
  // the track at the hit itself, so it does not matter that it is crossed before the hit is measured.
  DEVICE void cross_layer(Kalman& state, Floats& typical, Matter matter, const Plate<Floats>& plate, Floats slant,
                          float side) const {
    matter.thickness += plate.thickness * slant, matter.effective += plate.effective_thickness * slant;
    typical *= state.cross(matter, side, typical, splat(mass2), conditions);
  }

  // The search on a layer.

  // Returns the factor on all variances of a track, which follows its own residuals because a heavy particle scatters
  // more. It is the mean chi2 so far, in which the expected 1 counts as PRIOR_NDF terms:
  //   scale = min((PRIOR_NDF + chi2) / (PRIOR_NDF + ndf), MOST_SCALE),   ndf = 2 hits - 5, and 1 more for the beam.
  DEVICE Floats error_scale(Floats chi2, Ints hits) const {
    return min((PRIOR_NDF + chi2) / (PRIOR_NDF + max(to_float(2 * hits - conditions.parameters() + from_beam), 0.f)),
               MOST_SCALE);
  }

  // A hit is taken only below this chi2. The search lets twice as much pass, since its own chi2 is a rough one.
  DEVICE static Floats max_hit_chi2(Floats scale) { return square(WINDOW_SIGMAS) * scale; }
  DEVICE static Floats max_rough_chi2(Floats scale) { return 2.f * square(WINDOW_SIGMAS) * scale; }

  // A known hit is an outlier above this chi2. Student's tails leave a true hit there once in a thousand times.
  DEVICE static Floats outlier_chi2(Floats scale) { return 2.f * max_hit_chi2(scale); }

  // Returns the variances for which a window is made: the layer's, or more if it has hits with the larger ones
  // `widest`. A strip ends sqrt(3) of its errors from its centre, so half of WINDOW_SIGMAS holds all of it.
  DEVICE static HitVariance<Floats> window_variances(HitVariance<Floats> own, const HitVariance<Floats>& widest) {
    constexpr float share = 0.25f;
    own.rphi = max(own.rphi, share * widest.rphi), own.r = max(own.r, share * widest.r);
    own.z = max(own.z, share * widest.z);
    return own;
  }

  // Returns the part of a layer that is within WINDOW_SIGMAS of the track, on the stretch where the track lies between
  // the depths of the layer's hits. That stretch runs over the paths `before` to `after` from the state, and
  //   half the span  = |after - before| |d span / d path| / 2 + WINDOW_SIGMAS sqrt(scale in_span) + bending,
  //   half the width = (farthest |sin| + WINDOW_SIGMAS sqrt(scale in_rphi) + bending) / r,  and at most 1 rad.
  // in_span and in_rphi are the variances of the residual at the farthest end, projected onto the layer.
  DEVICE static Window window(const Kalman& state, const Incidence& on, const HitVariance<Floats>& of_hits,
                              Floats depth_low, Floats depth_high, Floats scale, float side) {
    const Floats depth = on.is_disc ? state.z : on.r, per_depth = 1.f / on.facing;
    const Floats before = (depth_low - depth) * per_depth, after = (depth_high - depth) * per_depth;
    const Floats farthest = max(abs(before), abs(after)), sigmas2 = max_hit_chi2(scale);
    // The errors within a disc are added to it directly, since a projection there and back would mix them.
    HitVariance<Floats> projected = of_hits;
    projected.rphi = on.is_disc ? 0.f : of_hits.rphi, projected.r = on.is_disc ? 0.f : of_hits.r;
    const Kalman::Errors all = residual_covariance(state, projected_errors(projected, state, on), side * farthest);
    const Floats sine2 = square(on.sine), cosine2 = square(on.cosine), per_depth2 = square(per_depth);
    const Floats in_rphi =
        on.is_disc ? all.zz * per_depth2 * sine2 + all.uu * cosine2 + of_hits.rphi : all.uu * per_depth2;
    const Floats in_span = on.is_disc ? all.zz * per_depth2 * cosine2 + all.uu * sine2 + of_hits.r
                                      : all.zz + square(state.t) * sine2 * in_rphi;
    // The track and the layer both curve away from their tangents, together by at most this distance.
    const Floats bend = 0.5f * square(farthest) * (abs(state.k) + 1.f / on.r);
    const Floats slope = on.is_disc ? on.cosine : state.t;
    const Floats span = (on.is_disc ? on.r : state.z) + 0.5f * (before + after) * slope;
    const Floats half_span = 0.5f * abs((after - before) * slope) + sqrt(sigmas2 * in_span) +
                             (on.is_disc ? bend : bend * sine2 * abs(state.t * per_depth));
    Window found;
    found.phi = atan2(state.y, state.x);
    found.half_width = min(
        (farthest * abs(on.sine) + bend * (abs(on.sine) + abs(state.k) * on.r) + sqrt(sigmas2 * in_rphi)) / on.r, 1.f);
    found.span_low = span - half_span, found.span_high = span + half_span;
    return found;
  }

  // These two compare a hit with a state that is at another hit of the same layer; see model/sensor_axes.h. The two
  // hits are dz apart, which the state does not show, since a strip's update moves it off the plane of its disc.
  DEVICE Mask is_far_apart(Floats ahead, Floats dz, Mask is_disc) const {
    return are_far_apart(ahead, dz, is_disc, min_separation);
  }
  DEVICE Mask is_on_another_plane(const Kalman& state, const Position<Floats>& hit, Floats dz, Mask is_disc) const {
    const Floats dx = hit.x - state.x, dy = hit.y - state.y, over_r = 1.f / hit.r;
    return are_on_two_planes((dy * hit.x - dx * hit.y) * over_r, is_disc ? dz : (dx * hit.x + dy * hit.y) * over_r,
                             is_disc, min_separation);
  }

  // A lone hit that close behind another may be a step in a thick sensor. So it is taken only where two planes are the
  // rule: if most crossings have two sensors, if the layer's hits have too little `depth` for any other overlap, or if
  // the track has met such `close_pairs` on at least two of its `layers` so far, and on half of them.
  DEVICE Mask expects_close_planes(Floats depth, Ints close_pairs, Ints layers) const {
    const Mask is_rule =
        (splat(crossings) > 1.5f) | (depth < 2.f * min_separation) | ((close_pairs >= 2) & (2 * close_pairs >= layers));
    return is_rule & (depth > PLANE_GAP * min_separation);
  }

  // The gains.

  // Returns the gain of a hit whose residual has this chi2, and a covariance with this determinant:
  //   gain = -ln(2 pi sqrt(determinant) scale density) - (NU / 2 + 1) ln(1 + chi2 / (NU scale)),
  //   density = clustering (unused hits per cm^2 of the layer) / |facing|.
  // A further hit on one layer also gains ln(crossings - 1), for the chance that sensors overlap there.
  DEVICE Floats hit_gain(Floats chi2, Floats determinant, Floats scale, Floats unused_density, const Incidence& on,
                         Mask is_overlap) const {
    const float log_overlap = log(max(crossings - 1.f, 1e-9f));
    const Floats density = score.clustering * unused_density / abs(on.facing);
    return (is_overlap ? splat(log_overlap) : 0.f) - log(2 * PI * sqrt(determinant) * scale * density) -
           (0.5f * NU + 1.f) * log(1.f + chi2 / (NU * scale));
  }

  // Returns what a hit's gain adds to the score. The strips of a layer come in pairs and clumps, whatever has fired
  // them, so a further one beside the track's first is no further evidence.
  DEVICE static Floats credit(Floats gain, Mask is_further_strip) { return is_further_strip ? 0.f : gain; }

  // Returns a number that falls as that gain rises, to compare the hits of one window without a logarithm:
  //   determinant (1 + chi2 / (NU scale))^(NU + 2).
  DEVICE static Floats hit_cost(Floats chi2, Floats determinant, Floats scale) {
    static_assert(NU + 2 == 10);
    const Floats tail2 = square(1.f + chi2 / (NU * scale));
    return determinant * square(square(tail2)) * tail2;
  }

  // Returns the gain of a hole, which is ln(inefficiency). The chance is at least EDGE_CHANCE unless the middle half of
  // the window lies on the layer, and `edge` away from its ends.
  DEVICE Floats hole_gain(const Window& around, const Outline<Floats>& outline, Floats inefficiency) const {
    const Floats quarter = 0.25f * (around.span_high - around.span_low) + score.edge;
    const Floats middle = 0.5f * (around.span_high + around.span_low);
    const Mask is_inside = (middle - quarter > outline.span_low) & (middle + quarter < outline.span_high);
    return log(is_inside ? inefficiency : max(inefficiency, EDGE_CHANCE));
  }

  // Returns what the first hit on a layer must gain, which is more than a hole would. Between two known hits the window
  // knows only of those on one side, so a hit there must be likelier than chance, as an overlap hit must.
  DEVICE static Floats least_gain(Floats hole, Mask is_between) { return is_between ? 0.f : hole; }

  // The end of a track.

  // Returns the chance that a particle has no hit beyond the state. Outwards it may stop. Inwards it may have been
  // born there, which is rare if it points to the beam.
  DEVICE Floats chance_to_end(const Kalman& state, Floats typical, float side) const {
    constexpr float birth_in_search_for_decays = 0.5f, birth_share_that_points = 0.1f;
    return side > 0 ? score.chance_to_stop(typical, 1.f + square(state.t), conditions.k_per_gev)
                    : splat(from_beam ? birth_share_that_points * score.secondary_share : birth_in_search_for_decays);
  }

  // Returns a candidate's score after one way. The holes between its hits count only inwards, where all are met again.
  DEVICE static Floats score_after(Floats before, const FollowEnd& end, float side) {
    return before + end.tally.gained + end.after + (side > 0 ? splat(0.f) : end.tally.holes);
  }

  // These are the cuts on a followed candidate:
  //   layers >= min_layers,   score > min_score,   chi2 < max_chi2 (ndf + 2),
  // and a |k| that a detector could show. After the way outwards, a candidate is credited with the layers that its seed
  // has left out, and with MOST_GAIN for each of them and for one more.
  DEVICE Mask accepts(const FollowEnd& end, Floats total_score, float side) const {
    constexpr float largest_k = 1e3f;
    const int inside = side > 0 ? layers_inside : 0;
    return (end.tally.layers + inside >= min_layers) & (abs(end.k) < largest_k) &
           (total_score + (side > 0 ? MOST_GAIN * (inside + 1) : 0.f) > min_score) & fits(end);
  }
  DEVICE Mask fits(const FollowEnd& end) const { return end.chi2 < max_chi2 * to_float(2 * end.tally.hits - 3); }

  // Tells whether a candidate is a clone, given how many of its hits better candidates have too. Overlapping sensors
  // give a particle several seeds, which then find the same hits; the best of them picks up those of the others.
  DEVICE static bool is_clone(int shared_hits, int hits) { return 2 * shared_hits > hits; }
};

// A looper comes back to the beam on each turn, and each half turn looks like a track. Only the first one starts at the
// beam: the others go on beyond it. These cuts tell them apart.
struct LooperModel {
  float least_k;       // A particle with a lower |k| is absorbed before it turns back.
  float longest_turn;  // One that advances further in z on a turn is too far from the beam spot to be found again.

  // Three more hits with this score settle that a candidate goes on beyond the beam.
  static constexpr float LEAST_SCORE = 10.f;

  DEVICE bool is_too_stiff(float k) const { return abs(k) < least_k; }
  // A turn advances by 2 pi |t / k| in z, where t is taken as dz / dr between the first and the last hit.
  DEVICE bool is_too_steep(float k, const Position<float>& first, const Position<float>& last) const {
    return 2 * PI * abs(last.z - first.z) > longest_turn * abs(k) * (last.r - first.r);
  }
  // Takes the tally of a seed that has been followed backwards through the beam.
  DEVICE static Mask is_later_turn(const FollowTally& tally) {
    return (tally.layers >= 2 * FollowModel::SHORTEST) & (tally.gained + tally.holes > LEAST_SCORE);
  }
};

}  // namespace tracker
