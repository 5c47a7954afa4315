// Tracklets: pairs of hits on two linked layers that lie on a helix from a vertex.
//
// A pass first sets, for each frame, how soft a track it looks for and to which stretches of the beam line it points.
// Links are then worked from the outside in, and a hit is searched from only if a road may start there, or if a chain
// arrives that can still become a road.
#pragma once
#include "model/field.h"
#include "model/peaks.h"
#include "model/records.h"
#include "model/search.h"

namespace tracker {

// The lowest pT rises with the occupancy, until windows hold a bounded number of chance hits.
struct SetFrameCuts {
  Items items;
  HitIndex index;
  const Layer* layers;
  const Range* frame_vertices;
  FrameCuts* cuts;
  Conditions conditions;
  Pass pass;
  int is_first;  // no hit is used yet, so the counts are known before any layer has arrived
  static constexpr bool is_teamwork = true;

  // Hits per rad^2 from which on the leftovers of a pass make chance tracks in the next.
  static constexpr float BUSY = 100.f;
  // A link that jumps a layer has a window about this much larger.
  static constexpr float COST_OF_SKIP = 3.f;

  // Solves density * scattering(k^2) = occupancy, a quadratic in k^2.
  DEVICE float k_limit_at(float density) const {
    const float room = pass.occupancy / (density * conditions.highland * pass.occupancy_material);
    return min(sqrt(2 * room / (1 + sqrt(1 + 4 * conditions.pion_mass2 * room))), pass.k_limit);
  }
  // Each vertex brings its own windows, though they overlap more and more: 1 up to two vertices, 3 from 18 on.
  DEVICE static float windows_for(int vertices) { return sqrt(clamp(0.5f * vertices, 1.f, 9.f)); }
  // Above 1.6 BUSY the slack shrinks, so that its square holds as many chance hits.
  DEVICE float slack_at(float density) const { return pass.slack * min(sqrt(1.6f * BUSY / density), 1.f); }
  // In a busy frame the hits of a rejected road would only feed chance tracks, so up to twice the chi2 passes.
  DEVICE float max_chi2_at(float density) const { return pass.max_chi2 * (1 + min(density / BUSY, 1.f)); }

  DEVICE void operator()(int frame) const {
    float density = 0.f;
    int fullest = 0;
    for (int l = team_rank(); l < index.layers; l += TEAM_SIZE) {
      const LayerGrid& grid = index.grid(frame, l);
      const int count = is_first ? grid.hits : index.unused(grid).end - index.unused(grid).begin;
      density = max(density, (count + 1) * layers[l].occupancy_weight);
      fullest = max(fullest, grid.hits);
    }
    density = team_max(density), fullest = team_max(fullest);
    if (team_rank()) return;
    const int vertices = frame_vertices[frame].end - frame_vertices[frame].begin;
    const float searched = density * windows_for(vertices);
    cuts[frame] = {{k_limit_at(searched), k_limit_at(searched * COST_OF_SKIP),
                    k_limit_at(searched * COST_OF_SKIP * COST_OF_SKIP), slack_at(searched)},
                   max_chi2_at(density),
                   density < pass.beam_below || !vertices,
                   fullest};
  }
};

template <class T>
struct QUADS ZRange {
  T low;
  T high;
  T variance;    // of the least certain vertex in the region
  T neighbours;  // holds the bits of the regions to which the other tracklets of the same track may belong
};

// A stretch of the beam line that one search covers: a run of neighbouring vertices, or with none the whole beam spot.
struct ZRegion {
  ZRange<float> covered;  // from its first vertex to its last
  ZRange<float> owned;    // a tracklet belongs to the region that owns its z0
  Range vertices;
};

struct GroupVertices {
  Items items;
  Output<ZRegion> out;
  const FrameCuts* cuts;
  const Range* frame_vertices;
  const SeedVertex* vertices;
  Conditions conditions;
  float beam_sigmas;
  static constexpr bool is_teamwork = true;

  // A second search costs more than the few hits between two vertices that are closer than this: about a row of bins.
  DEVICE static float joining_distance(const FrameCuts& cuts) { return 100.f / sqrt(cuts.fullest + 1.f); }
  // How far in z0 two tracklets of one track can be apart. Each may miss by 1 mm for hit errors, by the slack over
  // 20 cm, and by 30 um GeV^2 / pT^2 for scattering.
  DEVICE float z0_spread(const FrameCuts& cuts) const {
    return 2 * (0.1f + 20 * cuts.limits.slack + 0.003f * square(cuts.limits.k_limit / conditions.k_per_gev));
  }

  template <class Emitter>
  DEVICE void operator()(int frame, Emitter& emit) const {
    const Beam& beam = conditions.beam;
    if (cuts[frame].to_beam) {
      const float half = beam_sigmas * sqrt(beam.z_variance);
      return emit.push_if(!team_rank(), frame,
                          {{beam.z - half, beam.z + half, 0.f, 0.f}, {-FAR, FAR, 0.f, float_of(1)}, {0, 0}});
    }
    const float joined = joining_distance(cuts[frame]), spread = z0_spread(cuts[frame]);
    const Range all = frame_vertices[frame];
    const auto starts_run = [&](int i) LAMBDA { return vertices[i].z - vertices[i - 1].z > joined; };
    const auto run_from = [&](int first, int number) LAMBDA -> ZRegion {
      float variance = vertices[first].variance;
      int end = first + 1;
      for (; end < all.end && !starts_run(end); ++end) variance = max(variance, vertices[end].variance);
      const float low = vertices[first].z, high = vertices[end - 1].z;
      u32 neighbours = 1u << number % REGION_BITS;
      for (int i = first - 1, other = number; i >= all.begin && low - vertices[i].z < spread; --i)
        neighbours |= 1u << (other -= starts_run(i + 1)) % REGION_BITS;
      for (int i = end, other = number; i < all.end && vertices[i].z - high < spread; ++i)
        neighbours |= 1u << (other += starts_run(i)) % REGION_BITS;
      const float owned_low = first > all.begin ? 0.5f * (vertices[first - 1].z + low) : -FAR,
                  owned_high = end < all.end ? 0.5f * (high + vertices[end].z) : FAR;
      return {{low, high, variance, 0.f}, {owned_low, owned_high, variance, float_of((int)neighbours)}, {first, end}};
    };
    for (int first = all.begin, runs = 0; first < all.end; first += TEAM_SIZE) {
      const int vertex = first + team_rank();
      const bool starts = vertex < all.end && (vertex == all.begin || starts_run(vertex));
      const u32 votes = team_vote(starts);
      emit.push_if(starts, frame, starts ? run_from(vertex, runs + votes_before(votes)) : ZRegion{});
      runs += count_bits(votes);
    }
  }
};

// The geometry and the cuts of one link's tracklets.
//
// The circle through the beam and both hits gives k, and with it the paths s1 from the beam to the inner hit and s2 on
// to the outer one. Then t = dz / s2 and z0 = z_inner - t s1. A kink m at the inner hit moves z0 by m s1, and k by 2 m
// / r.
struct TrackletModel {
  Link link;
  Layer outer;
  Layer inner;
  Conditions conditions;
  Pass pass;
  int link_number;
  float slice_low;  // roads start only from hits in this range of phi
  float slice_high;

  // Hit variances are taken this much larger, for the tilt of sensors.
  static constexpr float TILT = 1.3f;
  // Of a track at a middling angle, for an estimate that is needed before t is known.
  static constexpr float TYPICAL_SEC2 = 1.4f;
  // The error of `arc`, as it shows in a ratio of paths and in an angle.
  static constexpr float RATIO_LOW = 0.998f, RATIO_HIGH = 1.002f, HALF_AND_ERROR = 0.5125f;

  // How well the circle through the beam measures k, for any tracklet of an outer hit.
  struct Pointing {
    Floats k_margin;
    Floats hit_variance;  // the part of the variance of the angle at the inner hit that is not from scattering
  };
  struct Helix {
    Floats k, inner_path, path, t, sec2, z0, scattering;
    Floats inner_variance, outer_variance;  // of t, from each hit
    Floats lift;                            // how far the field changes t over its path
  };

  template <class T>
  DEVICE auto may_open(T phi) const {
    return (phi >= (link.need == 1 ? slice_low : FAR)) & (phi < slice_high);
  }
  DEVICE static Floats k_bound(Floats k_margin, Floats inverse_r, Floats k_limit) {
    return min(k_limit + k_margin, MAX_K_TIMES_R * inverse_r);
  }

  // The margin is two sigma of the kink of the softest pion, plus the slack.
  DEVICE Pointing pointing_from(Floats r, Floats z, Floats k_limit, Floats slack) const {
    constexpr float least_gap = 0.05f;  // of the radius, for a hit that a disc's formula puts next to its partner
    const Beam& beam = conditions.beam;
    const Floats inner_r = inner.is_disc
                               ? clamp(r * (inner.position - beam.z) / (z - beam.z), inner.span_low, inner.span_high)
                               : splat(inner.position);
    const Floats inverse_inner = 1.f / inner_r, inverse_gap = 1.f / max(r - inner_r, least_gap * r);
    const Floats sine = 0.25f * k_limit * r;  // half that of the softest track
    const Floats hits = TILT * (inner.variance.across(sine) * square(inverse_inner + inverse_gap) +
                                outer.variance.across(sine) * square(inverse_gap)) +
                        beam.xy_variance * square(inverse_inner);
    const Floats softest = conditions.pion_scattering(square(k_limit), splat(TYPICAL_SEC2)) * link.material.pointing;
    return {(2.f * sqrt(softest + hits) + slack) * 2.f * (1.f / r), hits + square(slack / pass.n_sigma)};
  }

  // The part of the inner layer that holds every hit which `is_accepted` with an outer hit at (r, z).
  // A "fraction" is how far the inner hit lies along the path from the vertex to the outer hit.
  DEVICE Window window(Floats r, Floats z, const ZRange<Floats>& covered, Floats k_margin, const Bins<Floats>& grid,
                       Floats k_limit, Floats slack) const {
    constexpr float slope_margin = 0.05f;  // relative and absolute, for a vertex that is missed
    const Floats inverse_r = 1.f / r, low = covered.low, high = covered.high;
    const Floats k = k_bound(k_margin, inverse_r, k_limit), path = arc(r, k);
    // A kink at the inner hit turns the outer chord, against the line from the vertex, by the fraction of its angle.
    const Floats turn =
        slope_margin + 2.f * slack * (inner.is_disc ? splat(1.f) : min(grid.depth_high * inverse_r, 1.f));
    const Floats t = min(max(z - low, high - z) * inverse_r * (1.f + turn) + turn, pass.t_limit);
    const Floats sec2 = 1.f + t * t;
    const Floats angle2 =
        (square(pass.n_sigma) * link.material.pointing * conditions.pion_scattering(square(k_limit), sec2) +
         square(slack)) *
        sec2;
    const Floats from_hits = TILT * (inner.variance.along(t) + outer.variance.along(t));
    const Floats from_vertex = covered.variance + conditions.beam.xy_variance * t * t;
    // `rest` is 1 - fraction.
    const auto z_margin = [&](Floats inner_path, Floats rest) LAMBDA {
      return sqrt(angle2 * square(inner_path * rest) + square(pass.n_sigma) * (from_hits + from_vertex * square(rest)));
    };
    Window found;
    Floats least_path;
    if (inner.is_disc) {
      constexpr float least_distance = 1e-3f;
      const float side = inner.position > conditions.beam.z ? 1.f : -1.f;
      const Floats near = side * (side > 0.f ? high : low), far = side * (side > 0.f ? low : high);
      const Floats margin = z_margin(0.25f * path, splat(1.f));  // fraction (1 - fraction) <= 1 / 4
      const Floats front = min(side * grid.depth_low, side * grid.depth_high),
                   back = max(side * grid.depth_low, side * grid.depth_high);
      const Floats least_fraction = (front - margin - near) / max(side * z - near, least_distance);
      const Floats most_fraction = (back + margin - far) / max(side * z - far, least_distance);
      found.span_low = RATIO_LOW * least_fraction * r;
      found.span_high = min(RATIO_HIGH * most_fraction * path, r);
      least_path = arc(clamp(found.span_low, 0.5f * inner.span_low, r), k);
    } else {
      least_path = arc(grid.depth_low, k);
      const Floats least_fraction = RATIO_LOW * least_path / path,
                   most_fraction = min(RATIO_HIGH * grid.depth_high * inverse_r, 1.f);
      const Floats margin = z_margin(arc(grid.depth_high, k), 1.f - least_fraction);
      found.span_low = low + min((z - low) * least_fraction, (z - low) * most_fraction) - margin;
      found.span_high = high + max((z - high) * least_fraction, (z - high) * most_fraction) + margin;
    }
    // The phi of a point on the circle is phi0 + k s / 2. The constant covers the rounding of phi.
    found.half_width = HALF_AND_ERROR * k * (path - least_path) + 1e-5f;
    return found;
  }

  // Of the hits inner_hit(e) and outer_hit(e).
  template <class Inner, class Outer>
  DEVICE Helix through(const Position<Floats>& a, const Position<Floats>& b, const Hits& hits, Inner inner_hit,
                       Outer outer_hit, const FieldMap& field, Floats k_margin, Floats k_limit) const {
    const Floats chord = sqrt(square(b.x - a.x) + square(b.y - a.y));
    Floats k = circle_curvature(a.x * b.y - a.y * b.x, chord, a.r, b.r), lift = splat(0.f);
    const Floats inner_path = arc(a.r, k), path = arc(chord, k), inverse_path = 1.f / path;
    const Floats t = (b.z - a.z) * inverse_path, sec2 = 1.f + t * t;
    if (!field.is_uniform()) {
      const Floats z = 0.5f * (a.z + b.z), r = 0.5f * (a.r + b.r), scale = r / b.r;
      const Bending inside = field.on_way_out(scale * b.x, scale * b.y, z, r, t);
      k /= inside.turn;
      // The track runs at about k r / 2 to the radius, along which a radial field lifts nothing.
      const Floats radial = abs(1.f - inside.turn) / max(abs(t), 1.f);
      lift = 2.f * abs(k) * (abs(inside.lift) + abs(k) * r * radial) * sec2 * path;
    }
    return {k,
            inner_path,
            path,
            t,
            sec2,
            a.z - t * inner_path,
            conditions.widest_scattering(square(abs(k) + k_margin), sec2, pass.mass2, square(k_limit)),
            hits.variances_on(inner_hit, inner.variance).along(t) * square(inverse_path),
            hits.variances_on(outer_hit, outer.variance).along(t) * square(inverse_path),
            lift};
  }

  // miss^2 < (n^2 scattering + slack^2) sec2 s1^2 + n^2 (the variance of z0 from the hits, the vertex and the beam)
  DEVICE Mask points_to_vertex(const Helix& helix, Floats miss, Floats vertex_variance, Floats slack) const {
    const Floats angle2 =
        (square(pass.n_sigma) * link.material.pointing * helix.scattering + square(slack)) * helix.sec2;
    const Floats variance = TILT * (helix.inner_variance * square(helix.inner_path + helix.path) +
                                    helix.outer_variance * square(helix.inner_path)) +
                            vertex_variance + conditions.beam.xy_variance * helix.t * helix.t;
    return square(miss) < angle2 * square(helix.inner_path) + square(pass.n_sigma) * variance;
  }
  DEVICE Mask is_within_limits(const Helix& helix, Floats k_margin, Floats inverse_r, Floats k_limit) const {
    return (abs(helix.k) < k_bound(k_margin, inverse_r, k_limit)) & (abs(helix.t) < pass.t_limit);
  }

  // var(k) = (2 / r)^2 var(angle), and half as much again for the kinks at other layers. A kink in t has errors from
  // two tracklets that share a hit, and (a + b)^2 <= 2 a^2 + 2 b^2. The field's lift counts as two sigma.
  DEVICE TrackletShape<Floats> shape_of(const Helix& helix, Floats hit_variance, Floats inverse_r) const {
    return {helix.k, (helix.scattering * link.material.pointing + hit_variance) * 6.f * square(inverse_r), helix.t,
            2.f * (helix.inner_variance + helix.outer_variance) + 0.125f * square(helix.lift)};
  }
  // As `record`.
  DEVICE TrackletWords<Floats> words(const TrackletShape<Floats>& shape, const Helix& helix, Ints outer_hit,
                                     Ints inner_hit, Floats regions, Mask opens) const {
    const Ints none = {};
    return {shape,
            helix.scattering * helix.sec2,
            helix.path,
            float_of(outer_hit),
            float_of(inner_hit),
            float_of(opens ? none + 2 : none),
            float_of(none + 2),
            regions,
            float_of((opens ? none + (1 << 16) : none) + link_number)};
  }
  DEVICE Tracklet record(const TrackletShape<float>& shape, float t_scattering, float path, int outer_hit,
                         int inner_hit, u32 regions, bool opens) const {
    return {shape, t_scattering, path, outer_hit, inner_hit, opens ? 2 : 0, 2, regions, (short)link_number, opens};
  }
};

DEVICE TrackletShape<float> shape_in_lane(const TrackletShape<Floats>& shape, int e) {
  return {lane(shape.k, e), lane(shape.k_variance, e), lane(shape.t, e), lane(shape.t_hit_variance, e)};
}

// What the pairs of one search share. `hit` and `frame` hold the bits of ints.
template <class T>
struct SearchFacts {
  Position<T> at;
  ZRange<T> owned;
  T k_margin, hit_variance, k_limit, slack, phi, hit, frame, inverse_r;
};

struct FindTracklets {
  Items items;
  Output<Tracklet> out;
  Hits hits;
  HitIndex index;
  const FrameCuts* cuts;
  const ZRegion* regions;
  const int* first_region;
  const SeedVertex* vertices;
  const int* outer_arrivals;  // null if a road may start at every hit
  Merged<int>* inner_arrivals;
  FieldMap field;
  TrackletModel model;
  static constexpr int registers = 96;
  static constexpr int grain = 256;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  static constexpr int SEARCHES = QUEUE_LENGTH<128>;

  // Searches that wait to be done: each is an outer hit and a z region of its frame.
  struct Searches {
    int hit[SEARCHES], frame[SEARCHES], region[SEARCHES];
    ShortTable<SearchFacts, SEARCHES> facts;
    WindowQueue<SEARCHES> windows;
  };
  // A struct of the frames or the regions that `numbers` lists.
  template <template <class> class Struct, class Of>
  DEVICE static Struct<Floats> look_up(const int* numbers, Of of) {
    if (!HAS_QUEUES || !lanes_set(load(numbers) != numbers[0])) return splat(of(numbers[0]));
    return GATHER(Struct, of(numbers[e]));
  }

  // At the hits from `first` on. Where a road may start, it is as if everything had arrived.
  DEVICE Ints arrivals_from(int first) const {
    if (!outer_arrivals) return ~Ints{};
    return model.may_open(load(hits.phi + first)) ? ~Ints{} : load(outer_arrivals + first);
  }
  // The lanes that the link applies to, and where a long enough chain has arrived.
  DEVICE u32 worth_a_search(int first, Ints arrived) const {
    return lanes_set(model.link.applies_at(load(hits.span + first)) & ((arrived & chain_bit(model.link.need)) != 0));
  }

  // How far a point on the beam line is from the nearest vertex of its frame, or from the beam spot.
  DEVICE Floats miss_of(Floats z0, Ints frames) const {
    Floats all = splat(FAR);
    for_distinct(first_lanes(WIDTH), frames, [&](int e, Mask same) LAMBDA {
      const ZRegion &first = regions[first_region[lane(frames, e)]],
                    &last = regions[first_region[lane(frames, e) + 1] - 1];
      Floats miss = splat(FAR);
      if (first.vertices.begin == last.vertices.end)
        miss = max(max(first.covered.low - z0, z0 - first.covered.high), 0.f);
      for (int i = first.vertices.begin; i < last.vertices.end; ++i) miss = min(abs(z0 - vertices[i].z), miss);
      all = same ? miss : all;
    });
    return all;
  }

  // Of the inner layer, for the searches from `first` on.
  DEVICE Bins<Floats> bins_of(const Searches& searches, int first) const {
    return look_up<Bins>(searches.frame + first, IN_LANE(index.grid(e, model.link.inner).bins()));
  }
  // Sets what their pairs will share, and returns where to look.
  DEVICE Window prepare(Searches& searches, int first, const Bins<Floats>& bins) const {
    const int *hit = searches.hit + first, *frame = searches.frame + first, *region = searches.region + first;
    const auto at = GATHER(Position, hits.at[hit[e]]);
    const auto limits = look_up<SearchLimits>(frame, IN_LANE(cuts[e].limits));
    const auto covered = look_up<ZRange>(region, IN_LANE(regions[e].covered));
    const Floats k_limit = limits.k_limit_for(model.link.skipped), phi = EACH(hits.phi[hit[e]]);
    const Floats slack = limits.slack * model.link.material.slack_share;
    const auto pointing = model.pointing_from(at.r, at.z, k_limit, slack);
    searches.facts.set(
        first, {at, look_up<ZRange>(region, IN_LANE(regions[e].owned)), pointing.k_margin, pointing.hit_variance,
                k_limit, slack, phi, float_of(load(hit)), float_of(load(frame)), 1.f / at.r});
    Window window = model.window(at.r, at.z, covered, pointing.k_margin, bins, k_limit, slack);
    window.phi = phi;
    return window;
  }

  PHASE void set_windows(Searches& searches, int count) const {
    pad(searches.hit, count), pad(searches.frame, count), pad(searches.region, count);
    for (int first = 0; first < filled_lanes(count); first += WIDTH) {
      const auto bins = bins_of(searches, first);
      searches.windows.set(first, prepare(searches, first, bins), bins);
    }
  }

  // The inner hits of the tracklets that open a road, and what arrives there.
  struct Opened {
    int count, hit[WindowHits::LENGTH + HAS_QUEUES * WIDTH], arrived[WindowHits::LENGTH + HAS_QUEUES * WIDTH];
  };
  DEVICE void announce(const Opened& opened) const {
    for (int i = 0; i < opened.count; ++i)
      atomic_or(inner_arrivals + opened.hit[next_slot(i)], opened.arrived[next_slot(i)]);
  }

  // Emits those of `count` pairs of a search and an inner hit that pass the cuts.
  template <class Emitter>
  DEVICE void join(const SearchFacts<Floats>& b, int count, const int* inner_hit, Opened& opened, Emitter& emit) const {
    const auto a = GATHER(Position, hits.at[inner_hit[e]]);
    const Ints outer_hit = bits_of(b.hit);
    const auto helix = model.through(
        a, b.at, hits, IN_LANE(inner_hit[e]), [&](int e) LAMBDA { return lane(outer_hit, e); }, field, b.k_margin,
        b.k_limit);
    const Floats miss = miss_of(helix.z0, bits_of(b.frame));
    const u32 lanes =
        first_lanes(count) & lanes_set(model.points_to_vertex(helix, miss, b.owned.variance, b.slack) &
                                       model.is_within_limits(helix, b.k_margin, b.inverse_r, b.k_limit) &
                                       (a.r < b.at.r) & (helix.z0 >= b.owned.low) & (helix.z0 < b.owned.high));
    if (!HAS_QUEUES && !lanes) return;

    const Mask opens = model.may_open(b.phi);
    push_lanes<Tracklet>(emit, lanes, outer_hit,
                         model.words(model.shape_of(helix, b.hit_variance, b.inverse_r), helix, outer_hit,
                                     load(inner_hit), b.owned.neighbours, opens));
    const u32 opening = lanes & lanes_set(opens);
    store(opened.hit + next_slot(opened.count), compressed(load(inner_hit), opening));
    store(opened.arrived + next_slot(opened.count), compressed(arrival(2, bits_of(b.owned.neighbours)), opening));
    opened.count += count_bits(opening);
  }

  template <class Emitter>
  PHASE void join_all(const Searches& searches, const WindowHits& found, int count, Emitter& emit) const {
    Opened opened;
    opened.count = 0;
    found.for_sets(count, [&](const NearbyEntries& search, const int* inner_hit)
                              LAMBDA { join(searches.facts.at(search), search.count, inner_hit, opened, emit); });
    announce(opened);
  }

  // Queues the searches of the hits from `next` on, which are of one frame, until they end or the queue is full.
  // A hit with more regions than the queue holds goes on at `next.region`.
  struct Cursor {
    int hit, region;
  };
  PHASE int list_searches(Cursor& next, int end, int frame, Searches& searches, int count) const {
    const int first_one = first_region[frame], regions_count = first_region[frame + 1] - first_one,
              need = model.link.need;
    int first = next.hit, region = next.region, queued = count;
    if (HAS_QUEUES && regions_count == 1) {
      const int bit = 1 << first_region_bit(need);
      for (; first < end && queued <= SEARCHES - WIDTH; first += WIDTH) {
        const Ints arrived = arrivals_from(first);
        repeat(searches.frame, queued, frame), repeat(searches.region, queued, first_one);
        enqueue(searches.hit, queued, first,
                first_lanes(end - first) & worth_a_search(first, (arrived & bit) != 0 ? arrived : 0));
      }
    } else {
      for (; first < end; first += WIDTH) {
        const Ints arrived = arrivals_from(first);
        for (u32 lanes = first_lanes(end - first) & worth_a_search(first, arrived); lanes;
             lanes &= lanes - 1, region = 0)
          for (const int e = next_slot(lowest_bit(lanes)); region < regions_count; region += WIDTH) {
            if (queued > SEARCHES - WIDTH) return next = {first + e, region}, queued;
            repeat(searches.hit, queued, first + e), repeat(searches.frame, queued, frame);
            enqueue(searches.region, queued, first_one + region,
                    first_lanes(regions_count - region) & arrived_regions(lane(arrived, e), need, region));
          }
      }
    }
    next = {min(first, end), 0};
    return queued;
  }

  template <class Emitter>
  DEVICE void operator()(Range outer_hits, Emitter& emit) const {
    Searches searches;
    int queued = 0;
    for (Cursor next = {outer_hits.begin, 0}; next.hit < outer_hits.end;) {
      const int frame = hits.frame[next.hit];
      const int end =
          HAS_QUEUES ? min(outer_hits.end, index.unused(index.grid(frame, model.link.outer)).end) : outer_hits.end;
      queued = list_searches(next, end, frame, searches, queued);
      if (!queued || (queued <= SEARCHES - WIDTH && next.hit < outer_hits.end)) continue;
      set_windows(searches, queued);
      searches.windows.for_hits(index, hits, queued, [&](const WindowHits& found, int count) LAMBDA {
        join_all(searches, found, count, emit);
      });
      queued = 0;
    }
  }
};

struct DropTracklets {
  Items items;
  const u8* keep;
  Tracklet* rows;
  static constexpr int grain = 4096;

  DEVICE void operator()(int row) const {
    if (!keep[row]) rows[row].drop();
  }
};

// Puts given tracklets into the table, in the places that ListGiven has found for them. Bare pairs of hits are
// measured as the search would have, without its cuts.
struct LoadTracklets {
  Items items;
  const int* given_numbers;
  const int* given_hits;  // inner, then outer
  const Tracklet* given;  // null for bare pairs
  Hits hits;
  const FrameCuts* cuts;
  Tracklet* tracklets;
  int* row_of_given;
  FieldMap field;
  TrackletModel model;

  DEVICE Tracklet measured(int outer, int inner) const {
    const FrameCuts& own = cuts[hits.frame[outer]];
    const Floats k_limit = splat(own.limits.k_limit_for(model.link.skipped));
    const auto a = GATHER(Position, hits.at[inner]), b = GATHER(Position, hits.at[outer]);
    const auto pointing =
        model.pointing_from(b.r, b.z, k_limit, splat(own.limits.slack * model.link.material.slack_share));
    const auto helix = model.through(a, b, hits, IN_LANE(inner), IN_LANE(outer), field, pointing.k_margin, k_limit);
    const auto shape = shape_in_lane(model.shape_of(helix, pointing.hit_variance, 1.f / b.r), 0);
    return model.record(
        {storable(shape.k), storable(shape.k_variance, -FAR), storable(shape.t), storable(shape.t_hit_variance)},
        storable(lane(helix.scattering * helix.sec2, 0)), storable(lane(helix.path, 0)), outer, inner, 0,
        model.may_open(hits.phi[outer]));
  }

  DEVICE void operator()(int row) const {
    const int number = given_numbers[row], inner = given_hits[2 * number], outer = given_hits[2 * number + 1];
    row_of_given[number] = row;
    if (!given) return void(tracklets[row] = measured(outer, inner));
    const Tracklet& own = given[number];
    tracklets[row] = model.record(own.shape, own.t_scattering, own.path, outer, inner, 0, own.opens);
  }
};

}  // namespace tracker

#define TRACKLETS_KERNELS \
  MAP(SetFrameCuts)       \
  EXPAND(GroupVertices)   \
  EXPAND(FindTracklets)   \
  MAP(DropTracklets)      \
  MAP(LoadTracklets)
