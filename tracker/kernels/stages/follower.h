// The follower takes candidates over the layers with a Kalman filter, one in each lane, and keeps to the best hit.
//
// This file has the order of the work, and which lanes take part in each step. The formulas are in
// model/follow_model.h, model/incidence.h and model/next_layer.h.
//
//   run        starts at the first known hit, and then takes a `step` at a time, until no track can gain any more
//   step       moves to the next known hit, or to a layer before it
//   arrive     crosses the material, and measures the known hit, or drops it as an outlier
//   visit      searches the layer's window, and counts a hole if no hit is taken
//   pick       takes the best of the hits that were found, one by one
#pragma once
#include "model/follow_model.h"
#include "model/next_layer.h"
#include "model/structures.h"
#include "stages/followed_hits.h"

namespace tracker {

struct FollowInputs {
  Hits hits;
  HitIndex index;
  const HitAxes<float>* axes;        // This and `widest` are null if all hits have their layers' errors.
  const HitVariance<float>* widest;  // This has the largest variances among the unused hits of each grid.
  const Layer* layers;               // The pipes follow the layers in this table, and then the structures.
  const int* from_centre;            // These are the layers' numbers, from the centre outwards.
  FieldMap field;
  FollowModel model;
  Range structure_rows;
  int max_hits;  // This is the length of a candidate's list of hits.

  // Returns how far a hit's strip reaches from its centre if it is a long one on a disc, and otherwise 0.
  DEVICE float reach_on_disc(int hit) const {
    const Layer& layer = layers[hits.layer[hit]];
    if (!layer.is_disc) return 0.f;
    const float v2 = axes ? square(axes[hit].vx) + square(axes[hit].vy) + square(axes[hit].vz)
                          : layer.variance.r - layer.variance.alignment;
    return v2 > square(LONG_STRIP) ? sqrt(3.f * v2) : 0.f;
  }
  DEVICE Range pipes() const { return {index.layers, structure_rows.begin}; }
  DEVICE Structures structures() const { return {layers, structure_rows}; }
};

// One way over the layers: outwards for the direction 1, and inwards for -1. Outwards, the follower searches only
// beyond the known hits, and takes one hit on a layer. Inwards, it searches every layer, and takes overlap hits too.
template <int direction>
struct Follower {
  static constexpr float side = direction;
  // A search keeps so many of the best hits of a window, which is as many sensors as overlap.
  static constexpr int KEPT = 4;

  const FollowInputs& in;
  FollowedHits<direction> hits = {};
  KeptState<float>* turning[WIDTH];  // The way outwards leaves its last state here, for the way inwards.
  int frame[WIDTH] = {};
  Kalman state = {};
  Floats typical = {};               // Scattering and energy loss are computed for this curvature.
  Floats last_z = {};                // This is the z of the last hit that was measured.
  Ints layer = {};                   // The state is on this layer.
  Ints layers = {};                  // The track has hits on so many layers.
  Ints close_pairs = {};             // On so many of them it has met a second plane close behind the first.
  Floats gained = {}, holes = {};    // These are the sums of the gains of its hits and of its holes.
  Floats hole = {};                  // This is the gain of a hole on the last layer that was searched.
  Ints behind_outlier = Ints{} - 1;  // So many known hits lay beyond the one that was dropped, if any was.
  Ints search_from = {};             // Inwards, new hits are taken once no more than so many known ones lie ahead.
  Mask is_active;                    // A lane is inactive if it has no candidate, or once its track has ended.

  // Lane e takes the list of hits and the state with the number listed[e]. The lanes from `filled` on only read theirs.
  // `states` is null if no way inwards follows.
  DEVICE Follower(const FollowInputs& inputs, int* lists, KeptState<float>* states, const int* listed, int filled)
      : in(inputs), is_active(EACH_INT(e < filled) != 0) {
    hits.length = in.max_hits;
    for (int e = 0; e < WIDTH; ++e) {
      hits.list[e] = lists + (i64)listed[e] * in.max_hits;
      turning[e] = states ? states + listed[e] : nullptr;
      frame[e] = in.hits.frame[hits.list[e][0]];
    }
  }

  // Follows the hits that lie ahead, from the curvature k, and returns where each track ends. With `passes_beam`, they
  // are a seed of SHORTEST hits that runs towards the beam, and the search begins on the other side.
  DEVICE FollowEnd run(Floats k, bool passes_beam = false) {
    FollowEnd end = FollowEnd::none(k);
    Ints found = side > 0 ? start(k) : resume(k);
    for (int steps = 0; steps < 2 * in.max_hits && lanes_set(is_active); ++steps, found = step()) {
      const Mask may_end = is_active & !hits.has_hit_ahead();
      if (side > 0 && !is_straight()) typical = may_end ? FollowModel::measured_curvature(state) : typical;
      const Mask ends_here =
          end.advance(may_end, found > 0, tally(), hole, state, in.model.chance_to_end(state, typical, side));
      if (side > 0 && !passes_beam && lanes_set(ends_here)) keep_state(ends_here);
      is_active &= !may_end | end.may_be_beaten(tally());
      if (passes_beam && steps + 1 == FollowModel::SHORTEST) pass_beam();
    }
    if (is_straight()) end.k = k_after_following(typical, end.chi2, end.tally.hits);
    return end;
  }

  DEVICE Mask has_outlier() const { return behind_outlier >= 0; }

 private:
  DEVICE bool is_straight() const { return in.model.conditions.is_straight(); }
  DEVICE FollowTally tally() const {
    FollowTally now;
    now.gained = gained, now.holes = holes, now.hits = hits.count, now.layers = layers;
    return now;
  }
  DEVICE void keep_state(Mask where) const {
    KeptState<float> unwanted;
    scatter(state.kept(), [&](int e) LAMBDA { return !HAS_QUEUES || lane(where, e) ? turning[e] : &unwanted; });
  }
  DEVICE Floats error_scale() const { return in.model.error_scale(state.chi2, hits.count); }
  DEVICE Position<Floats> position_of(Ints hit) const { return GATHER(Position, in.hits.at[lane(hit, e)]); }
  DEVICE Ints layer_of(Ints hit) const { return EACH_INT(in.hits.layer[lane(hit, e)]); }
  DEVICE const Layer& surface(int e) const { return in.layers[lane(layer, e)]; }
  // Returns the axes of hits that are on the current layer, at the position `at`.
  DEVICE HitAxes<Floats> axes_of(Ints hit, const Position<Floats>& at) const {
    if (in.axes) return GATHER(HitAxes, in.axes[lane(hit, e)]);
    return plain_axes(at, IN_LANE(surface(e)));
  }
  template <class LayerOf>
  DEVICE static HitAxes<Floats> plain_axes(const Position<Floats>& at, LayerOf layer) {
    const auto variance = GATHER(HitVariance, layer(e).variance);
    return axes_in_layer(variance, EACH_INT(layer(e).is_disc) != 0, at.x, at.y, at.r);
  }
  DEVICE HitVariance<Floats> of_layer() const { return GATHER(HitVariance, surface(e).variance); }

  // Sets up the state at a seed's first hit. Like `resume`, `step`, `arrive`, `visit` and `pick`, it returns the number
  // of hits that the track has on the layer.
  DEVICE Ints start(Floats k) {
    const Ints first = hits.next_hit();
    // Two hits of one layer are too close to give a direction.
    const auto from = position_of(first), to = GATHER(Position, in.hits.at[hits.hit_on_next_layer(e, in.hits)]);
    const auto last = GATHER(Position, in.hits.at[hits.last_hit(e)]);
    if (is_straight())
      k = straight_k_or(k, in.model.score.typical_k, in.model.conditions);
    else if (in.model.from_beam)
      k = FollowModel::curvature_from_beam(from, last, in.field);
    typical = k, layer = layer_of(first);
    state = Kalman::along_chord(from.x, from.y, from.z, to.x, to.y, to.z, side, k, in.field);
    in.model.set_first_errors(state, errors_in(sighting_of(from, axes_of(first, from), state)), from, to);
    if (!is_straight()) in.model.doubt_curvature(state, typical, last.r);
    return arrive_at_first(first);
  }

  // Takes up the state that the way outwards has left at the outermost hit. A fresh start from the two outermost hits
  // would have no direction if they are long strips.
  DEVICE Ints resume(Floats k) {
    const Ints first = hits.next_hit();
    typical = k, layer = layer_of(first);
    state = Kalman::resumed(GATHER(KeptState, *turning[e]), splat(FollowModel::WIDENING));
    return arrive_at_first(first);
  }

  DEVICE Ints arrive_at_first(Ints first) {
    const auto outline = GATHER(Outline, surface(e).outline());
    const Incidence on = Incidence::of(state, bits_of(outline.is_disc) != 0);
    return arrive(Matter{}, is_active, first, position_of(first), on, outline);
  }

  // Moves the state to the next known hit, or to a layer before it. A track that meets neither ends.
  DEVICE Ints step() {
    const Mask has_known = hits.has_hit_ahead();
    const Ints known = hits.next_hit(), known_layer = layer_of(known);
    const auto to = position_of(known);
    const Floats from = sqrt(square(state.x) + square(state.y));
    // Outwards, a seed's first hits tell too little to search between them.
    const Mask looks = side > 0 ? is_active & !has_known : is_active;
    NextLayer ahead = NextLayer::none(splat(FAR));
    if (lanes_set(looks))
      ahead = NextLayer::of(state, layer, side, looks, in.layers, in.from_centre, in.index.layers, in.model.score.edge);
    const Mask is_flat_strip = has_known & (EACH(in.reach_on_disc(lane(known, e))) > 0.f);
    const auto to_hit = [&](Floats c) LAMBDA { return state.tangents_to_hit(to.x, to.y, to.z, is_flat_strip, c); };
    const Floats last_c = state.k * state.local;
    const Mask to_known = is_active & has_known & ahead.is_not_before(to_hit(last_c), known_layer, last_c);
    is_active &= to_known | (ahead.layer >= 0);
    if (!lanes_set(is_active)) return Ints{};
    const StepEnd behind = in.structures().exist() ? step_end() : StepEnd{};
    // A lane that has ended, perhaps at the beam, must still read some layer.
    layer = to_known ? known_layer : is_active ? ahead.layer : Ints{};
    const auto outline = GATHER(Outline, surface(e).outline());
    const Mask is_disc = bits_of(outline.is_disc) != 0;
    const Floats path = state.move(in.field, [&](Floats c) LAMBDA {
      const Floats to_layer = ahead.tangents(state, side, outline.position, is_disc, c);
      return to_known ? to_hit(c) : is_active ? to_layer : 0.f;
    });
    if (in.structures().exist())
      typical *=
          in.structures().cross(state, behind, step_end(), side, typical, splat(in.model.mass2), in.model.conditions);
    const Incidence on = Incidence::of(state, is_disc);
    // A soft track in an end cap ends where it turns back towards the beam.
    if (side > 0) is_active &= to_known | (on.cosine > 0.f);
    return arrive(in.model.passive_matter(path, from, on.r, in.layers, in.pipes()), to_known, known, to, on, outline);
  }

  // Returns the place of the state, at the depth of its layer if it is on one.
  DEVICE StepEnd step_end() const {
    const auto outline = GATHER(Outline, in.layers[max(lane(layer, e), 0)].outline());
    const StepEnd own = StepEnd::of(state), on_layer = own.at_depth(outline.position, bits_of(outline.is_disc) != 0);
    return {layer < 0 ? own.r : on_layer.r, layer < 0 ? own.z : on_layer.z};
  }

  // Moves the state a little beyond its closest approach to the beam, so that it is on its way out.
  DEVICE void pass_beam() {
    constexpr float beyond = 0.1f;  // It is in cm.
    state.move(in.field, [&](Floats c) LAMBDA { return state.tangents_to(splat(0.f), splat(0.f), c) + beyond; });
    layer = Ints{} - 1;
  }

  // Does all that happens on the layer which the state has reached through `matter`. In the lanes with `has_hit`, the
  // candidate already has the hit `known` there, at the position `to`.
  DEVICE Ints arrive(const Matter& matter, Mask has_hit, Ints known, const Position<Floats>& to, const Incidence& on,
                     const Outline<Floats>& outline) {
    const auto plate = GATHER(Plate, surface(e).plate());
    const Floats slant = in.model.slant(on);
    in.model.cross_layer(state, typical, matter, plate, slant, side);
    const Mask is_measured = lanes_set(has_hit) ? measure_known(has_hit, known, to) : has_hit;
    const Ints found = visit(is_measured, known, on, outline, plate.inefficiency);
    const Mask is_innermost = has_hit & (side > 0 ? hits.count == 1 : !hits.has_hit_ahead());
    if (in.model.from_beam && lanes_set(is_innermost))
      change_where(is_innermost, state, [&]() LAMBDA {
        in.model.point_to_beam(state, typical, plate.effective_thickness * slant, in.layers, in.pipes(),
                               in.structures(), in.field);
      });
    layers = found > 0 ? layers + 1 : layers;
    return found;
  }

  // Passes the next known hit, and returns the lanes that keep it. Inwards, a track may drop one outlier, which the
  // hits beyond it could not reveal on the way out. A second one shows a kink, or a candidate of unrelated hits.
  DEVICE Mask measure_known(Mask where, Ints known, const Position<Floats>& to) {
    const Sighting<Floats> seen = sighting_of(to, axes_of(known, to), state);
    if (side < 0) {
      const Kalman::Errors all = residual_covariance(state, errors_in(seen), splat(0.f));
      const Mask is_outlier = where & !has_outlier() & (hits.count > 0) &
                              (seen.off.chi2(all.uu, all.uz, all.zz) > FollowModel::outlier_chi2(error_scale()));
      hits.skip(is_outlier);
      behind_outlier = is_outlier ? hits.ahead() : behind_outlier, where &= !is_outlier;
      if (!lanes_set(where)) return where;
    }
    change_where(where, state, [&]() LAMBDA { state.measure(seen.off.u, seen.off.z, errors_in(seen)); });
    hits.pass(where, known);
    last_z = where ? to.z : last_z;
    return where;
  }

  // Searches the current layer, takes its hits, and counts a hole where the track has none.
  DEVICE Ints visit(Mask has_hit, Ints known, const Incidence& on, const Outline<Floats>& outline,
                    Floats inefficiency) {
    const Mask is_between = hits.has_hit_ahead(), searches = side > 0 ? is_active & !has_hit : is_active;
    Ints found = has_hit ? Ints{} + 1 : 0;
    if (!lanes_set(searches)) return found;
    const LayerGrid* grid[WIDTH];
    for (int e = 0; e < WIDTH; ++e) grid[e] = &in.index.grid(frame[e], lane(layer, e));
    const Mask is_alive = EACH_INT(grid[e]->hits) > 0;  // An empty layer may be dead, so a hole there costs nothing.
    const auto of_hits =
        in.widest ? FollowModel::window_variances(of_layer(), GATHER(HitVariance, in.widest[grid[e] - in.index.grids]))
                  : of_layer();
    const Floats depth_low = EACH(grid[e]->depth_low), depth_high = EACH(grid[e]->depth_high);
    const Window around = FollowModel::window(state, on, of_hits, depth_low, depth_high, error_scale(), side);
    Ints kept[KEPT];
    const Mask may_take = side > 0 ? is_alive : is_alive & (hits.ahead() <= search_from);
    search(searches & may_take, around, has_hit ? known : -1, grid, kept);

    hole = is_alive ? in.model.hole_gain(around, outline, inefficiency) : 0.f;
    found = pick(kept, found, FollowModel::least_gain(hole, is_between), on,
                 in.model.expects_close_planes(depth_high - depth_low, close_pairs, layers));
    holes += searches & (found == 0) ? hole : 0.f;
    return found;
  }

  // Fills `kept` with the best hits of each lane's window, in rising order of their rough chi2, and then with -1. It
  // leaves out the hit `own`.
  DEVICE void search(Mask where, const Window& windows, Ints own, const LayerGrid* const* grid, Ints* kept) const {
    int found[KEPT][WIDTH];
    UNROLL for (int i = 0; i < KEPT; ++i) store(found[i], Ints{} - 1);
    const Floats c = state.k * state.local, limit = FollowModel::max_rough_chi2(error_scale());
    float chi2s[KEPT][WIDTH];
    UNROLL for (int i = 0; i < KEPT; ++i) store(chi2s[i], limit);
    WindowQueue<WIDTH> queue;
    queue.set(0, windows, GATHER(Bins, grid[e]->bins()), where);
    int left_out[WIDTH];
    store(left_out, own);
    const auto offer = [&](const WindowHits& inside, int count) LAMBDA {
      for (int first = 0; first < entries_in(count); first += WIDTH) {
        const int *window = inside.window + first, *hit = inside.hit + first;
        float rough[WIDTH];
        store(rough, rough_chi2s(window, hit, c));
        for (int pair = 0; pair < min(count - first, WIDTH); ++pair) {
          const int e = next_slot(window[pair]);
          int offered = hit[pair];
          float chi2 = rough[pair];
          UNROLL for (int i = 0; i < KEPT; ++i) {
            if (!(chi2 < chi2s[i][e])) continue;
            const float worse = chi2s[i][e];
            const int displaced = found[i][e];
            chi2s[i][e] = chi2, found[i][e] = offered, chi2 = worse, offered = displaced;
          }
        }
      }
    };
    queue.for_hits(in.index, in.hits, WIDTH, offer, left_out);
    UNROLL for (int i = 0; i < KEPT; ++i) kept[i] = load(found[i]);
  }

  // Returns a cheap chi2 for WIDTH pairs, each of a hit and of the lane whose window has it. It takes the covariance at
  // the state, and adds only the variances of phi and t on the way to the hit.
  DEVICE Floats rough_chi2s(const int* window, const int* hit, Floats c) const {
    const Ints owner = load(window);
    const auto own = [&](Floats of_lanes) LAMBDA { return of_lane(of_lanes, owner); };
    const auto cov = [&](int i, int j) LAMBDA { return own(state.cov(i, j)); };
    const auto to = GATHER(Position, in.hits.at[hit[e]]);
    const auto axes =
        in.axes ? GATHER(HitAxes, in.axes[hit[e]]) : plain_axes(to, IN_LANE(in.layers[in.hits.layer[hit[e]]]));
    const auto seen = Sighting<Floats>::of(to.x - own(state.x), to.y - own(state.y), to.z - own(state.z), axes,
                                           own(state.cosine), own(state.sine), own(state.t), own(c));
    const Floats ahead2 = square(seen.off.ahead);
    return seen.off.chi2(seen.uu + cov(Kalman::U, Kalman::U) + ahead2 * cov(Kalman::PHI, Kalman::PHI),
                         seen.uz + cov(Kalman::U, Kalman::Z),
                         seen.zz + cov(Kalman::Z, Kalman::Z) + ahead2 * cov(Kalman::T, Kalman::T));
  }

  // The likeliest of the kept hits, with the chi2 of its residual and the determinant of that residual's covariance.
  struct Choice {
    Ints hit;  // It is -1 if none is good enough.
    Floats chi2, determinant;
    Mask has_close_pair;  // A hit that fits lies on a plane close behind that of the track's hit.
  };
  // Where the track `has_hit` on the layer, this also strikes the hits of that hit's sensor out of `kept`.
  DEVICE Choice best_of(Ints* kept, Mask has_hit, const Incidence& on, Mask takes_close) const {
    Choice best;
    const Floats scale = error_scale(), limit = FollowModel::max_hit_chi2(scale);
    Floats least_cost = splat(FAR);
    best.hit = Ints{} - 1, best.chi2 = limit, best.determinant = splat(1.f), best.has_close_pair = Ints{} != 0;
    UNROLL for (int i = 0; i < KEPT; ++i) {
      if (!lanes_set(kept[i] >= 0)) continue;
      const Ints own = kept[i] >= 0 ? kept[i] : hits.any_hit();
      const auto to = position_of(own);
      const Sighting<Floats> seen = sighting_of(to, axes_of(own, to), state);
      const HitResidual<Floats>& off = seen.off;
      const Kalman::Errors all = residual_covariance(state, errors_in(seen), off.ahead);
      const Floats determinant = all.determinant(), chi2 = off.chi2(all.uu, all.uz, all.zz);
      const Mask is_near = has_hit & (kept[i] >= 0) & !in.model.is_far_apart(off.ahead, to.z - last_z, on.is_disc);
      if (side < 0 && lanes_set(is_near)) {
        const Mask is_close_pair = is_near & in.model.is_on_another_plane(state, to, to.z - last_z, on.is_disc);
        best.has_close_pair |= is_close_pair & (chi2 < limit);
        kept[i] = is_near & !(is_close_pair & takes_close) ? -1 : kept[i];
      }
      const Floats cost = FollowModel::hit_cost(chi2, determinant, scale);
      const Mask is_best = (kept[i] >= 0) & (chi2 < limit) & (determinant > 0.f) & (cost < least_cost);
      least_cost = is_best ? cost : least_cost;
      best.chi2 = is_best ? chi2 : best.chi2, best.determinant = is_best ? determinant : best.determinant;
      best.hit = is_best ? own : best.hit;
    }
    return best;
  }

  // Takes the kept hits one by one, as long as the best of them gains enough: `least` for the track's first hit on the
  // layer, and anything positive for a further one. The track has `found` hits there before.
  DEVICE Ints pick(Ints* kept, Ints found, Floats least, const Incidence& on, Mask takes_close) {
    const Ints pairs_before = close_pairs;
    for (int round = 0; round < (side > 0 ? 1 : KEPT); ++round) {
      const Choice best = best_of(kept, found > 0, on, takes_close);
      close_pairs = best.has_close_pair ? pairs_before + 1 : close_pairs;
      Mask takes = (best.hit >= 0) & hits.has_room();
      if (!lanes_set(takes)) break;
      const Ints hit = takes ? best.hit : hits.any_hit();
      const Floats gain = in.model.hit_gain(best.chi2, best.determinant, error_scale(),
                                            EACH(in.hits.density[lane(hit, e)]), on, found > 0);
      takes = hits.lacks(takes & (gain > (found > 0 ? 0.f : least)), hit);
      if (!lanes_set(takes)) break;

      const auto to = position_of(hit);
      const auto axes = axes_of(hit, to);
      last_z = takes ? to.z : last_z;
      change_where(takes, state, [&]() LAMBDA {
        state.glide(state.tangents_to_hit(to.x, to.y, to.z, axes.is_flat_strip > 0.f, state.k * state.local),
                    splat(0.f));
        measure_hit(state, to, axes);
      });
      hits.append(takes, hit);
      hits.put_in_order(takes & (found > 0), found, layer, in.layers, in.hits);
      gained += takes ? FollowModel::credit(gain, (found > 0) & axes.is_long()) : 0.f;
      found = takes ? found + 1 : found;
      UNROLL for (int i = 0; i < KEPT; ++i) kept[i] = takes & (kept[i] != hit) ? kept[i] : -1;
    }
    return found;
  }
};

}  // namespace tracker
