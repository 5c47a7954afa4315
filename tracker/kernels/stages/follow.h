// Follow: a Kalman filter takes each candidate outwards from its seed, and then inwards over all layers, where it also
// picks up the further hits of overlapping sensors. Each lane holds one candidate, and keeps to the best hit.
//
// The score stays a log likelihood ratio. A hit adds ln(its density as predicted / that of unused hits), and a hole
// ln(its chance). A track ends where that sum, with the chance that it ends there, is highest.
#pragma once
#include "model/kalman.h"
#include "model/records.h"
#include "model/score.h"
#include "model/search.h"

namespace tracker {

struct FollowInputs {
  Hits hits;
  HitIndex index;
  const Layer* layers;  // then the passive tubes
  FieldMap field;
  Conditions conditions;
  ScoreModel model;
  float mass2;
  float crossings;  // sensors on a layer, on average
  float min_separation;
  float min_score;
  float max_chi2;
  int min_layers;
  int layers_inside;  // that the seed leaves out, up to its last
  int from_beam;
  int surfaces;
  int max_hits;
};

// The layer that a helix meets next: outwards if `side` is 1, and inwards if it is -1.
struct NextLayer {
  Ints layer;  // or -1
  Floats path;

  // Half the angle by which a track may turn on the way to a disc.
  static constexpr float MAX_HALF_TURN = 1.f;

  // With D = R^2 - r^2, p the position, a the direction and n its left,
  //   tangents = D / (p.a + sqrt((p.a)^2 + D (1 + c p.n - D c^2 / 4))),  and FAR if the track turns back before.
  DEVICE static Floats to_cylinder(const Kalman& at, Floats radius, Floats c) {
    const Floats gap = square(radius) - (at.x * at.x + at.y * at.y), along = at.x * at.cosine + at.y * at.sine;
    const Floats root2 = square(along) + gap * (1.f + c * (at.y * at.cosine - at.x * at.sine - 0.25f * gap * c));
    return (root2 > 0.f) & (along > 0.f) ? gap / (along + sqrt(max(root2, 0.f))) : FAR;
  }
  DEVICE static Floats tangents_of(Floats path, Floats c) {
    const Floats h = min(square(0.5f * c * path), square(MAX_HALF_TURN));
    return path * (15.f - h) / (15.f - 6.f * h);
  }

  // `angle` is the error of t that the edges of a layer allow for.
  DEVICE static NextLayer of(const Kalman& at, Ints own, float side, Floats angle, Mask wanted,
                             const FollowInputs& in) {
    const Floats c = at.k * at.local, r2 = at.x * at.x + at.y * at.y, over_t = 1.f / at.t, slope = max(abs(at.t), 0.5f);
    const Floats along = at.x * at.cosine + at.y * at.sine, left = at.y * at.cosine - at.x * at.sine;
    const Floats farthest = 2 * MAX_HALF_TURN / max(abs(c), 1e-9f), r = sqrt(r2);
    // Inwards, the way ends at the beam. Beyond it lie the discs of the other side.
    const Floats whole = side > 0 ? splat(FAR) : -Kalman::path_of(at.tangents_to(splat(0.f), splat(0.f), c), c);
    NextLayer next = {Ints{} - 1, wanted ? whole : 0.f};
    for (int l = 0; l < in.index.layers; ++l) {
      const Layer& layer = in.layers[l];
      Floats path, span, margin;
      Mask is_near;
      if (layer.is_disc) {
        path = side * (layer.position - at.z) * over_t;
        if (!lanes_set(is_near = (path > 0.f) & (path < min(next.path, farthest)))) continue;
        const Floats tangents = tangents_of(side * path, c), half = 0.5f * c * tangents,
                     ahead = tangents / (1.f + half * half);
        span = sqrt(max(r2 + ahead * (2.f * (along + half * left) + tangents), 0.f));
        margin = path * angle / slope;
      } else {
        const Floats gap = side * (layer.position - r);
        if (!lanes_set(is_near = (gap > 0.f) & (gap < next.path))) continue;
        const Floats tangents = to_cylinder(at, splat(layer.position), c);
        path = tangents < FAR ? side * Kalman::path_of(min(tangents, 1e6f), c) : FAR;
        span = at.z + side * at.t * path, margin = path * angle + abs(at.t) * in.model.edge;
      }
      margin += in.model.edge;
      const Mask is_next = is_near & (path > 0.f) & (path < next.path) & (own != l) & (span > layer.span_low - margin) &
                           (span < layer.span_high + margin);
      next = {is_next ? l : next.layer, is_next ? path : next.path};
    }
    return next;
  }
};

// One way over the layers. A candidate's hits are kept in the order of the sweep: those that it has passed at the start
// of its list, and those that lie ahead at the end.
template <int direction>
struct Sweep {
  static constexpr float side = direction;
  // Residuals have Student's distribution, for hard scatters. Its scale is the track's own, for heavy particles: the
  // mean chi2 so far, in which 1 counts as PRIOR_NDF terms.
  static constexpr float NU = 8.f, PRIOR_NDF = 8.f, MOST_SCALE = 6.f;
  static constexpr float SIGMAS = 4.5f;       // of a window; beyond them a hit is rarely likelier than a hole
  static constexpr int KEPT = 4;              // the best hits of a window, which is as many as sensors overlap
  static constexpr float EDGE_CHANCE = 0.7f;  // of no hit where the track may have passed beside the layer
  static constexpr float LEAST_FACING = 0.15f;
  // A track is given up when a hit would have to add this much to make up for the holes before it.
  static constexpr float HOPELESS = 7.f;
  static constexpr int SHORTEST = 3;

  const FollowInputs& in;
  int* list[WIDTH];
  int frame[WIDTH];
  Kalman state;
  Floats typical;  // the curvature that scattering goes by
  Ints layer, count, next, layers;
  Floats gained, holes;  // the two parts of the score
  Floats hole;           // what one on this layer costs
  Mask is_active;

  DEVICE int& at(int e, int place) const { return list[next_slot(e)][side > 0 ? place : in.max_hits - 1 - place]; }
  DEVICE Floats scale() const {
    return min((PRIOR_NDF + state.chi2) / (PRIOR_NDF + max(to_float(2 * count - 5 + in.from_beam), 0.f)), MOST_SCALE);
  }

  // How the track meets its layer.
  struct Incidence {
    Floats r, cosine, sine;  // of its angle to the radius
    Floats facing;           // turns an area across the track into one on the layer
    Mask is_disc;
  };
  DEVICE Incidence incidence(Mask is_disc) const {
    const Floats r = sqrt(square(state.x) + square(state.y)), over_r = 1.f / r;
    const Floats cosine = (state.x * state.cosine + state.y * state.sine) * over_r, normal = is_disc ? state.t : cosine;
    return {r, cosine, (state.x * state.sine - state.y * state.cosine) * over_r,
            normal < 0.f ? min(normal, -LEAST_FACING) : max(normal, LEAST_FACING), is_disc};
  }
  DEVICE Kalman::Errors errors_of(Ints hit, const Incidence& on) const {
    return errors_of(
        in.hits.variances([&](int e) LAMBDA { return lane(hit, e); }, IN_LANE(in.layers[lane(layer, e)].variance)), on);
  }
  DEVICE Kalman::Errors errors_of(const HitVariance<Floats>& of, const Incidence& on) const {
    const Floats cosine2 = max(square(on.cosine), square(LEAST_FACING)), sine2 = square(on.sine);
    return Kalman::Errors::positive(of.rphi * cosine2 + of.r * sine2, state.t * on.sine * on.cosine * (of.r - of.rphi),
                                    of.z + square(state.t) * (of.r * cosine2 + of.rphi * sine2));
  }

  // Of the state with a hit that lies a short way ahead of it.
  template <class T>
  struct Residual {
    T ahead, u, z;
    DEVICE static Residual of(T dx, T dy, T dz, T cosine, T sine, T t, T c) {
      const T ahead = dx * cosine + dy * sine;
      return {ahead, dy * cosine - dx * sine - 0.5f * c * ahead * ahead, dz - t * ahead};
    }
  };
  DEVICE Residual<Floats> residual(const Position<Floats>& hit) const {
    return Residual<Floats>::of(hit.x - state.x, hit.y - state.y, hit.z - state.z, state.cosine, state.sine, state.t,
                                state.k * state.local);
  }
  DEVICE Kalman::Errors spread(const Kalman::Errors& errors, Floats ahead) const {
    return {state.variance_at(Kalman::U, Kalman::PHI, ahead) + errors.uu, state.cov(Kalman::U, Kalman::Z) + errors.uz,
            state.variance_at(Kalman::Z, Kalman::T, ahead) + errors.zz};
  }

  DEVICE void measure(Mask where, const Position<Floats>& hit, const Kalman::Errors& errors) {
    const Kalman before = state;
    const Residual<Floats> off = residual(hit);
    state.measure(off.u, off.z, errors);
    if (HAS_QUEUES) state.keep_where(!where, before);
  }
  DEVICE void append(Mask where, Ints hit) {
    for (u32 lanes = lanes_set(where); lanes; lanes &= lanes - 1) {
      const int e = lowest_bit(lanes);
      at(e, lane(count, e)) = lane(hit, e);
    }
    count = where ? count + 1 : count;
  }

  // A track from the beam has r sin(angle to the radius) = k r^2 / 2, but for what it has scattered on the way. That is
  // the tubes, and half as much again as its layer for the layers before it.
  DEVICE void point_to_beam(Mask where, Floats effective_thickness) {
    const Floats r2 = square(state.x) + square(state.y), offset = state.x * state.sine - state.y * state.cosine;
    const Floats share =
        in.field.is_uniform() ? splat(1.f) : in.field.on_way_out(state.x, state.y, state.z, sqrt(r2), state.t).turn;
    const Floats scattering = in.conditions.scattering(square(typical), 1.f + square(state.t), in.mass2);
    Floats moment = 1.5f * effective_thickness * r2;
    for (int l = in.index.layers; l < in.surfaces; ++l)
      moment += square(in.layers[l].position) < r2
                    ? splat(in.layers[l].effective_thickness * square(in.layers[l].position))
                    : 0.f;
    const Kalman before = state;
    state.constrain(0.5f * state.k * share * r2 - offset, state.k * share * offset - 1.f,
                    state.x * state.cosine + state.y * state.sine, -0.5f * share * r2,
                    in.conditions.beam.xy_variance + scattering * moment);
    if (HAS_QUEUES) state.keep_where(!where, before);
  }

  // The gas and the tubes on a step from the radius `from`.
  DEVICE Matter passive(Floats path, Floats from, Floats to) const {
    Matter matter = Matter::of_gas(abs(path), in.conditions);
    for (int l = in.index.layers; l < in.surfaces; ++l) {
      const Layer& tube = in.layers[l];
      const Mask crossed = (tube.position - from) * (tube.position - to) < 0.f;
      if (lanes_set(crossed))
        matter.add(crossed ? splat(tube.thickness) : 0.f, crossed ? splat(tube.effective_thickness) : 0.f,
                   crossed ? abs(path) * (tube.position - to) / (from - to) : 0.f);
    }
    return matter;
  }

  // What is within SIGMAS of the stretch of the track that lies among the layer's hits.
  DEVICE Window window(const Incidence& on, const Kalman::Errors& errors, const LayerGrid* const* grid) const {
    const Floats depth = on.is_disc ? state.z : on.r, per_depth = 1.f / on.facing;
    const Floats before = (EACH(grid[e]->depth_low) - depth) * per_depth,
                 after = (EACH(grid[e]->depth_high) - depth) * per_depth;
    const Floats reach = max(abs(before), abs(after)), sigmas2 = square(SIGMAS) * scale();
    const Kalman::Errors all = spread(errors, side * reach);
    const Floats sine2 = square(on.sine), cosine2 = square(on.cosine), per_depth2 = square(per_depth);
    const Floats in_rphi = on.is_disc ? all.zz * per_depth2 * sine2 + all.uu * cosine2 : all.uu * per_depth2;
    const Floats in_span =
        on.is_disc ? all.zz * per_depth2 * cosine2 + all.uu * sine2 : all.zz + square(state.t) * sine2 * in_rphi;
    const Floats bend = 0.5f * square(reach) * (abs(state.k) + 1.f / on.r), slope = on.is_disc ? on.cosine : state.t;
    const Floats span = (on.is_disc ? on.r : state.z) + 0.5f * (before + after) * slope;
    const Floats half_span = 0.5f * abs((after - before) * slope) + sqrt(sigmas2 * in_span) +
                             (on.is_disc ? bend : bend * sine2 * abs(state.t * per_depth));
    return {
        atan2(state.y, state.x),
        min((reach * abs(on.sine) + bend * (abs(on.sine) + abs(state.k) * on.r) + sqrt(sigmas2 * in_rphi)) / on.r, 1.f),
        span - half_span, span + half_span};
  }

  // The best hits of each window but `own`, in rising order of chi2, and then -1.
  DEVICE void search(Mask where, const Window& windows, const Kalman::Errors& errors, Ints own,
                     const LayerGrid* const* grid, Ints* kept) const {
    int found[KEPT][WIDTH];
    UNROLL for (int i = 0; i < KEPT; ++i) store(found[i], Ints{} - 1);
    const Floats c = state.k * state.local, limit = 2.f * square(SIGMAS) * scale();
    const Kalman::Errors all = spread(errors, splat(0.f));
    float chi2s[KEPT][WIDTH];
    UNROLL for (int i = 0; i < KEPT; ++i) store(chi2s[i], limit);
    WindowQueue<WIDTH> queue;
    queue.set(0, windows, GATHER(Bins, grid[e]->bins()), where);
    int left_out[WIDTH];
    store(left_out, own);
    const auto offer = [&](const WindowHits& inside, int count) LAMBDA {
      for (int pair = 0; pair < (HAS_QUEUES ? count : 1); ++pair) {
        const int e = next_slot(inside.window[pair]);
        int hit = inside.hit[pair];
        const Position<float>& to = in.hits.at[hit];
        const auto off = Residual<float>::of(to.x - lane(state.x, e), to.y - lane(state.y, e), to.z - lane(state.z, e),
                                             lane(state.cosine, e), lane(state.sine, e), lane(state.t, e), lane(c, e));
        const float uu = lane(all.uu, e) + square(off.ahead) * lane(state.lower[5], e), uz = lane(all.uz, e),
                    zz = lane(all.zz, e) + square(off.ahead) * lane(state.lower[9], e);
        float chi2 = (off.u * (off.u * zz - 2.f * off.z * uz) + off.z * off.z * uu) / (uu * zz - uz * uz);
        UNROLL for (int i = 0; i < KEPT; ++i) {
          if (!(chi2 < chi2s[i][e])) continue;
          const float worse = chi2s[i][e];
          const int displaced = found[i][e];
          chi2s[i][e] = chi2, found[i][e] = hit, chi2 = worse, hit = displaced;
        }
      }
    };
    queue.for_hits(in.index, in.hits, WIDTH, offer, left_out);
    UNROLL for (int i = 0; i < KEPT; ++i) kept[i] = load(found[i]);
  }

  // Whether the state is on another sensor than a hit, if both are on one layer. A gap in z between two sensors of a
  // disc counts as the path of a track at eta = 1.1, were it shallow.
  DEVICE Mask is_apart(const Position<Floats>& hit, Floats ahead, Mask is_disc) const {
    constexpr float path_per_z = 2.5f;
    return abs(is_disc ? path_per_z * (hit.z - state.z) : ahead) > in.min_separation;
  }
  DEVICE Mask is_new(Mask where, Ints hit) const {
    return EACH_INT(lane(where, e) && [&]() LAMBDA {
             bool is_listed = false;
             for (int i = 0; i < lane(count, e); ++i) is_listed |= at(e, i) == lane(hit, e);
             for (int i = lane(next, e); i < in.max_hits; ++i) is_listed |= at(e, i) == lane(hit, e);
             return !is_listed;
           }()) != 0;
  }
  // Puts the last hit in its place among the `others` before it, which are on its layer.
  DEVICE void put_in_order(Mask where, Ints others) {
    for (u32 lanes = lanes_set(where); lanes; lanes &= lanes - 1) {
      const int e = lowest_bit(lanes), last = lane(count, e) - 1, hit = at(e, last);
      int place = last;
      for (; place > last - lane(others, e); --place) {
        const Position<float>&own = in.hits.at[hit], &other = in.hits.at[at(e, place - 1)];
        const Layer& surface = in.layers[lane(layer, e)];
        const float depth = surface.depth_of(own.r, own.z), other_depth = surface.depth_of(other.r, other.z);
        if (side > 0 ? !surface.comes_first(depth, other_depth) : !surface.comes_first(other_depth, depth)) break;
        at(e, place) = at(e, place - 1);
      }
      at(e, place) = hit;
    }
  }

  // Takes hits of the layer one by one, as long as the best is likelier the track's than not. The first must add
  // `least`. Returns how many the layer has then, from `found` before.
  DEVICE Ints pick(Ints* kept, Ints found, Floats least, const Incidence& on, const Kalman::Errors& typical_errors) {
    const float log_overlap = log(max(in.crossings - 1.f, 1e-9f));
    for (int round = 0; round < (side > 0 ? 1 : KEPT); ++round) {
      Floats best = square(SIGMAS) * scale(), determinant = splat(1.f);
      Ints hit = Ints{} - 1;
      UNROLL for (int i = 0; i < KEPT; ++i) {
        if (!lanes_set(kept[i] >= 0)) continue;
        const Ints own = kept[i] >= 0 ? kept[i] : EACH_INT(at(e, 0));
        const auto to = GATHER(Position, in.hits.at[lane(own, e)]);
        const Residual<Floats> off = residual(to);
        kept[i] = (found == 0) | is_apart(to, off.ahead, on.is_disc) ? kept[i] : -1;
        const Kalman::Errors all = spread(in.hits.variance ? errors_of(own, on) : typical_errors, off.ahead);
        const Floats area2 = all.uu * all.zz - square(all.uz);
        const Floats chi2 = (off.u * (off.u * all.zz - 2.f * off.z * all.uz) + square(off.z) * all.uu) / area2;
        const Mask is_best = (kept[i] >= 0) & (chi2 < best) & (area2 > 0.f);
        best = is_best ? chi2 : best, determinant = is_best ? area2 : determinant, hit = is_best ? own : hit;
      }
      Mask takes = (hit >= 0) & (count < next);
      if (!lanes_set(takes)) break;
      hit = takes ? hit : EACH_INT(at(e, 0));
      const Floats width = scale(),
                   density = in.model.clustering * EACH(in.hits.density[lane(hit, e)]) / abs(on.facing);
      const Floats gain = (found > 0 ? splat(log_overlap) : 0.f) - log(2 * PI * sqrt(determinant) * width * density) -
                          (0.5f * NU + 1.f) * log(1.f + best / (NU * width));
      takes = is_new(takes & (gain > (found > 0 ? 0.f : least)), hit);
      if (!lanes_set(takes)) break;

      const Kalman before = state;
      const auto to = GATHER(Position, in.hits.at[lane(hit, e)]);
      state.glide(residual(to).ahead, splat(0.f));
      const Residual<Floats> off = residual(to);
      state.measure(off.u, off.z, in.hits.variance ? errors_of(hit, on) : typical_errors);
      if (HAS_QUEUES) state.keep_where(!takes, before);
      append(takes, hit);
      put_in_order(takes & (found > 0), found);
      gained += takes ? gain : 0.f, found = takes ? found + 1 : found;
      UNROLL for (int i = 0; i < KEPT; ++i) kept[i] = takes & (kept[i] != hit) ? kept[i] : -1;
    }
    return found;
  }

  // On the layer that the state has reached. `known` is the candidate's hit there, where it `has_hit`.
  DEVICE Ints visit(Mask has_hit, Ints known, const Incidence& on, const Outline<Floats>& outline,
                    Floats inefficiency) {
    const Mask is_between = next < in.max_hits, searches = is_active & (side > 0 ? !has_hit : is_active);
    Ints found = has_hit ? Ints{} + 1 : 0;
    if (!lanes_set(searches)) return found;
    const LayerGrid* grid[WIDTH];
    for (int e = 0; e < WIDTH; ++e) grid[e] = &in.index.grid(frame[e], lane(layer, e));
    const Mask has_hits = EACH_INT(grid[e]->hits) > 0;  // an empty layer may be dead
    const Kalman::Errors errors = errors_of(GATHER(HitVariance, in.layers[lane(layer, e)].variance), on);
    const Window around = window(on, errors, grid);
    Ints kept[KEPT];
    search(searches & has_hits, around, errors, has_hit ? known : -1, grid, kept);

    const Floats quarter = 0.25f * (around.span_high - around.span_low) + in.model.edge;
    const Floats middle = 0.5f * (around.span_high + around.span_low);
    const Mask is_inside = (middle - quarter > outline.span_low) & (middle + quarter < outline.span_high);
    hole = has_hits ? log(is_inside ? inefficiency : max(inefficiency, EDGE_CHANCE)) : 0.f;
    // Between known hits the window knows only one side, so a hit there must be likelier than chance.
    found = pick(kept, found, is_between ? 0.f : hole, on, errors);
    holes += searches & (found == 0) ? hole : 0.f;
    return found;
  }

  // To the next known hit, or to a layer before it. Returns the hits that it has there.
  DEVICE Ints step() {
    const Mask has_known = next < in.max_hits;
    const Ints known = EACH_INT(at(e, lane(has_known, e) ? lane(next, e) : 0));
    const Ints known_layer = EACH_INT(in.hits.layer[lane(known, e)]);
    const auto to = GATHER(Position, in.hits.at[lane(known, e)]);
    const Floats from = sqrt(square(state.x) + square(state.y));
    // A seed's first hits tell too little to search between them.
    const Mask looks = is_active & ((side > 0 ? !has_known : is_active));
    NextLayer ahead = {Ints{} - 1, splat(FAR)};
    if (lanes_set(looks))
      ahead = NextLayer::of(state, layer, side, 3.f * sqrt(state.cov(Kalman::T, Kalman::T)), looks, in);
    const Floats c = state.k * state.local;
    const Mask to_known = is_active & has_known &
                          ((ahead.layer < 0) | (ahead.layer == known_layer) |
                           (abs(NextLayer::tangents_of(ahead.path, c)) > abs(state.tangents_to(to.x, to.y, c))));
    is_active &= to_known | (ahead.layer >= 0);
    if (!lanes_set(is_active)) return Ints{};
    // A lane that has ended, perhaps at the beam, still reads some layer.
    layer = to_known ? known_layer : is_active ? ahead.layer : Ints{};
    const auto outline = GATHER(Outline, in.layers[lane(layer, e)].outline());
    const Mask is_disc = bits_of(outline.is_disc) != 0;
    const Floats path = state.move(in.field, [&](Floats curvature) LAMBDA {
      const Floats to_cylinder = NextLayer::to_cylinder(state, outline.position, curvature);
      const Floats to_layer =
          !is_disc & (to_cylinder < FAR) ? to_cylinder : NextLayer::tangents_of(side * ahead.path, curvature);
      return to_known ? state.tangents_to(to.x, to.y, curvature) : is_active ? to_layer : 0.f;
    });
    const Incidence on = incidence(is_disc);
    return arrive(passive(path, from, on.r), to_known, known, to, on, outline);
  }

  // The layer's own material bends the track at its hit, so it does not matter that it comes first.
  DEVICE Ints arrive(Matter matter, Mask has_hit, Ints known, const Position<Floats>& to, const Incidence& on,
                     const Outline<Floats>& outline) {
    const auto plate = GATHER(Plate, in.layers[lane(layer, e)].plate());
    const Floats slant = in.crossings / abs(on.facing);
    matter.thickness += plate.thickness * slant, matter.effective += plate.effective_thickness * slant;
    typical *= state.cross(matter, side, typical, splat(in.mass2), in.conditions);
    if (lanes_set(has_hit)) {
      measure(has_hit, to, errors_of(known, on));
      next = has_hit ? next + 1 : next;
      append(has_hit, known);
    }
    const Ints found = visit(has_hit, known, on, outline, plate.inefficiency);
    const Mask is_innermost = has_hit & (side > 0 ? count == 1 : next == in.max_hits);
    if (in.from_beam && lanes_set(is_innermost)) point_to_beam(is_innermost, plate.effective_thickness * slant);
    layers = found > 0 ? layers + 1 : layers;
    return found;
  }

  // Scattering changes k by the share 2 angle / (k r). On a short seed that is large, and a soft track may look stiff.
  DEVICE void doubt_curvature(Floats last_r) {
    constexpr float thin_layer = 0.005f, soft_pt = 0.25f;
    const Floats share2 =
        min(4.f * thin_layer * in.conditions.highland * sqrt(1.f + square(state.t)) / square(last_r), 1.f);
    const Floats doubt = share2 * square(in.conditions.k_per_gev / soft_pt), size = sqrt(square(typical) + doubt);
    typical = typical < 0.f ? -size : size;
    state.cov(Kalman::K, Kalman::K) += 4.f * doubt;
  }

  DEVICE Ints start(Floats k) {
    const Ints first = EACH_INT(at(e, lane(next, e)));
    // Two hits of one layer are too close to give a direction.
    const auto further = [&](int e) LAMBDA {
      int place = lane(next, e) + 1;
      while (place + 1 < in.max_hits && in.hits.layer[at(e, place)] == in.hits.layer[lane(first, e)]) ++place;
      return at(e, place);
    };
    const auto from = GATHER(Position, in.hits.at[lane(first, e)]), to = GATHER(Position, in.hits.at[further(e)]);
    if (side > 0 && in.from_beam) {
      const auto last = GATHER(Position, in.hits.at[at(e, in.max_hits - 1)]);
      const Floats chord = sqrt(square(last.x - from.x) + square(last.y - from.y));
      k = circle_curvature(from.x * last.y - from.y * last.x, chord, from.r, last.r);
      if (!in.field.is_uniform())
        k /= in.field.on_way_out(last.x, last.y, last.z, last.r, (last.z - from.z) / chord).turn;
    }
    typical = k, layer = EACH_INT(in.hits.layer[lane(first, e)]);
    state = Kalman::along_chord(from.x, from.y, from.z, to.x, to.y, to.z, side, k, in.field);
    const auto outline = GATHER(Outline, in.layers[lane(layer, e)].outline());
    const Incidence on = incidence(bits_of(outline.is_disc) != 0);
    // The first hit is then measured like any other.
    const Kalman::Errors errors = errors_of(first, on);
    state.know_only_position(errors, square(to.x - from.x) + square(to.y - from.y), in.conditions);
    state.cov(Kalman::U, Kalman::U) *= 100.f, state.cov(Kalman::U, Kalman::Z) *= 100.f,
        state.cov(Kalman::Z, Kalman::Z) *= 100.f;
    if (side > 0) doubt_curvature(GATHER(Position, in.hits.at[at(e, in.max_hits - 1)]).r);
    return arrive(Matter{}, is_active, first, from, on, outline);
  }

  // Where the candidate ends.
  struct End {
    Floats gained, holes, chi2, k;
    Ints count, layers;
    Floats after;  // ln of the chance that no hit follows
  };

  // `passes_beam` is for a seed of SHORTEST hits that runs towards the beam.
  DEVICE End run(Floats k, bool passes_beam = false) {
    // Inwards, a track ends where it was born.
    constexpr float birth_in_search_for_decays = 0.5f, birth_share_that_points = 0.1f;
    End best = {splat(-FAR), holes, holes, k, count, layers, holes};
    Floats stop = splat(0.f);
    Ints found = start(k);
    for (int steps = 0; steps < 2 * in.max_hits && lanes_set(is_active); ++steps, found = step()) {
      const Mask is_open = is_active & (next == in.max_hits);
      if (side > 0) {
        const Floats measured = sqrt(square(state.k) + state.cov(Kalman::K, Kalman::K));
        typical = is_open ? (state.k < 0.f ? -measured : measured) : typical;
      }
      const Floats chance = side > 0 ? in.model.chance_to_stop(typical, 1.f + square(state.t), in.conditions.k_per_gev)
                                     : splat(in.from_beam ? birth_share_that_points * in.model.secondary_share
                                                          : birth_in_search_for_decays);
      const Floats so_far = best.gained + best.holes + max(holes + hole - best.holes, stop);
      const Mask ends_here = is_open & (found > 0) & (gained + holes > so_far);
      const auto keep = [&](auto& own, auto now) LAMBDA { own = ends_here ? now : own; };
      keep(best.gained, gained), keep(best.holes, holes), keep(best.chi2, state.chi2), keep(best.k, state.k);
      keep(best.count, count), keep(best.layers, layers), keep(stop, log(chance)), keep(best.after, splat(0.f));
      best.after = is_open & (found == 0) ? max(holes - best.holes, stop) : best.after;
      is_active &= !is_open | (gained + holes > best.gained + best.holes + stop - HOPELESS);
      if (passes_beam && steps + 1 == SHORTEST) {
        constexpr float beyond = 0.1f;  // cm, so that it is on its way out
        state.move(in.field, [&](Floats c) LAMBDA { return state.tangents_to(splat(0.f), splat(0.f), c) + beyond; });
        layer = Ints{} - 1;
      }
    }
    return best;
  }

  // No further layer can add more to the score, with its overlap hit.
  static constexpr float MOST_GAIN = 12.f;

  // Moves the hits to the start of the list. A soft track in an end cap ends where it turns back towards the beam.
  DEVICE static void list_inside_out(const FollowInputs& in, Candidate& own, int* list) {
    int count = 0;
    for (int i = in.max_hits - own.hits; i < in.max_hits; ++i) {
      const int hit = list[i], last = list[max(count - 1, 0)];
      if (!count || in.hits.layer[hit] == in.hits.layer[last] || in.hits.at[hit].r > in.hits.at[last].r)
        list[count++] = hit;
    }
    own.hits = count;
    if (count < SHORTEST) own.drop();
  }

  DEVICE static void follow(const FollowInputs& in, Candidate* rows, int* lists, const int* listed, int filled) {
    Sweep sweep = {in};
    const Ints hits = EACH_INT(rows[listed[e]].hits);
    for (int e = 0; e < WIDTH; ++e) {
      int* list = sweep.list[e] = lists + (i64)listed[e] * in.max_hits;
      sweep.frame[e] = in.hits.frame[list[0]];
      for (int i = lane(hits, e) - 1; side > 0 && e < filled && i >= 0; --i)
        list[in.max_hits - lane(hits, e) + i] = list[i];
    }
    sweep.next = in.max_hits - hits;
    sweep.is_active = EACH_INT(e < filled) != 0;
    for (int e = 0; e < filled; ++e) sweep.at(e, 0) = sweep.at(e, lane(sweep.next, e));
    const End end = sweep.run(EACH(rows[listed[e]].k));

    // The holes between its hits are met again on the way in.
    const Floats score = EACH(rows[listed[e]].score) + end.gained + end.after + (side > 0 ? splat(0.f) : end.holes);
    const int inside = side > 0 ? in.layers_inside : 0;
    const Mask is_kept = (end.layers + inside >= in.min_layers) & (abs(end.k) < 1e3f) &
                         (score + (side > 0 ? MOST_GAIN * (inside + 1) : 0.f) > in.min_score) &
                         (end.chi2 < in.max_chi2 * to_float(2 * end.count - 3));
    const Floats stored = score + 0.f, k = end.k + 0.f;
    for (int e = 0; e < filled; ++e) {
      Candidate& own = rows[listed[e]];
      if (!lane(is_kept, e)) {
        own.drop();
        continue;
      }
      own.score = lane(stored, e), own.k = lane(k, e), own.hits = lane(end.count, e);
      if (side < 0) list_inside_out(in, own, sweep.list[e]);
    }
  }

  // Lanes wait for the longest track among them, so candidates go with those of a like `promise`: 0 to CLASSES - 1.
  static constexpr int CLASSES = HAS_QUEUES ? 4 : 1;
  template <class Promise>
  DEVICE static void follow_all(const FollowInputs& in, Candidate* rows, int* lists, Range range, Promise promise) {
    int listed[CLASSES][WIDTH], counts[CLASSES] = {};
    for (int item = range.begin; item < range.end + (HAS_QUEUES ? CLASSES : 0); ++item) {
      const bool is_rest = HAS_QUEUES && item >= range.end;
      const int own = is_rest ? item - range.end : HAS_QUEUES ? clamp(promise(rows[item]), 0, CLASSES - 1) : 0;
      int& count = counts[own];
      if (!is_rest) listed[own][next_slot(count)] = item, count += rows[item].hits > 0;
      if (count < (is_rest ? 1 : WIDTH)) continue;
      for (int e = count; e < WIDTH; ++e) listed[own][e] = listed[own][0];
      follow(in, rows, lists, listed[own], count);
      count = 0;
    }
  }
};

struct FollowOutwards {
  Items items;
  FollowInputs in;
  Candidate* candidates;
  int* candidate_hits;
  u32* best_ranks;  // of the candidates through each hit
  static constexpr int grain = 512;

  DEVICE void operator()(Range range) const {
    Sweep<1>::follow_all(in, candidates, candidate_hits, range,
                         [](const Candidate& seed) LAMBDA { return (int)clamp(0.5f * seed.score + 1.f, 0.f, 9.f); });
    for (int item = range.begin; item < range.end; ++item)
      for (int i = 0; i < candidates[item].hits; ++i)
        atomic_min(best_ranks + candidate_hits[(i64)item * in.max_hits + i], candidates[item].rank());
  }
};

struct FollowInwards {
  Items items;
  FollowInputs in;
  Candidate* candidates;
  int* candidate_hits;
  const u32* best_ranks;
  static constexpr int grain = 2048;

  // Overlapping sensors give a particle several seeds, which then find the same hits. The best picks up the others'.
  DEVICE bool is_clone(int item) const {
    const Candidate& own = candidates[item];
    int shared = 0;
    for (int i = 0; i < own.hits; ++i) shared += best_ranks[candidate_hits[(i64)item * in.max_hits + i]] < own.rank();
    return 2 * shared > own.hits;
  }

  DEVICE void operator()(Range range) const {
    for (int item = range.begin; item < range.end; ++item)
      if (is_clone(item)) candidates[item].drop();
    Sweep<-1>::follow_all(in, candidates, candidate_hits, range,
                          [](const Candidate& own) LAMBDA { return (own.hits - 3) / 2; });
  }
};

// A looper comes back to the beam on each turn, and each half turn looks like a track. Only the first starts there: the
// others go on beyond the beam. So a candidate that could be one is followed backwards through it.
struct DropLaterTurns {
  Items items;
  FollowInputs in;  // its lists are `scratch`
  Candidate* candidates;
  const int* candidate_hits;
  int* scratch;
  int max_hits;
  float least_k;       // of a particle that turns back before it is absorbed
  float longest_turn;  // in z
  static constexpr int grain = 2048;

  // Three more hits that are this much likelier a particle's than chance settle it.
  static constexpr float LEAST_SCORE = 10.f;
  static constexpr int SEED = Sweep<1>::SHORTEST;

  // Writes its innermost hits on three layers as a seed, from the outside in.
  DEVICE bool may_loop(int item) const {
    const Candidate& own = candidates[item];
    if (own.hits < SEED || abs(own.k) < least_k) return false;
    const int* hit = candidate_hits + (i64)item * max_hits;
    const Position<float>&first = in.hits.at[hit[0]], &last = in.hits.at[hit[own.hits - 1]];
    if (2 * PI * abs(last.z - first.z) > longest_turn * abs(own.k) * (last.r - first.r)) return false;
    int *list = scratch + (i64)item * in.max_hits, count = 0;
    list[0] = hit[0];
    for (int i = 0; i < own.hits && count < SEED; ++i)
      if (!i || in.hits.layer[hit[i]] != in.hits.layer[hit[i - 1]]) list[in.max_hits - ++count] = hit[i];
    return count == SEED;
  }

  DEVICE void follow(const int* listed, int filled) const {
    Sweep<1> sweep = {in};
    for (int e = 0; e < WIDTH; ++e)
      sweep.list[e] = scratch + (i64)listed[e] * in.max_hits, sweep.frame[e] = in.hits.frame[sweep.list[e][0]];
    sweep.next = Ints{} + (in.max_hits - SEED);
    sweep.is_active = EACH_INT(e < filled) != 0;
    const auto end = sweep.run(-EACH(candidates[listed[e]].k), true);
    const u32 goes_on = lanes_set((end.layers >= 2 * SEED) & (end.gained + end.holes > LEAST_SCORE));
    for (int e = 0; e < filled; ++e)
      if (goes_on >> e & 1) candidates[listed[e]].drop();
  }

  DEVICE void operator()(Range range) const {
    int listed[WIDTH], count = 0;
    for (int item = range.begin; item < range.end; ++item) {
      listed[next_slot(count)] = item;
      count += may_loop(item);
      if (count < WIDTH && (item + 1 < range.end || !count)) continue;
      for (int e = count; e < WIDTH; ++e) listed[e] = listed[0];
      follow(listed, count);
      count = 0;
    }
  }
};

}  // namespace tracker

#define FOLLOW_KERNELS \
  MAP(FollowOutwards)  \
  MAP(FollowInwards)   \
  MAP(DropLaterTurns)
