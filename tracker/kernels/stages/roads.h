// Roads are chains of cells, which grow inwards one hit at a time. Those that score enough become candidates.
// This file fills lanes and queues. The fit is in model/road_fit.h, and the score in model/score.h.
//
// The "reach" of a tracklet counts the hits of the longest chain of cells that starts with it and runs inwards, and a
// cell has the reach of its inner tracklet. A tracklet "opens" if a road may start with it.
#pragma once
#include "model/grid.h"
#include "model/heavy.h"
#include "model/peaks.h"
#include "model/records.h"
#include "model/road_fit.h"
#include "model/score.h"
#include "model/structures.h"
#include "stages/select.h"

namespace tracker {

struct Road {
  RoadFit<float> fit;
  int tracklet;    // the row of its innermost tracklet
  int parent;      // the row of the road that it extends; a road of three hits has -1 - its outer tracklet's row
  int first_cell;  // the row of the first cell that goes on from `tracklet`, or -1 if none does
  short hits;
  short need;  // the hits that it needs to become a candidate
};

// Lanes write a Road as these words, of which all but the fit hold the bits of ints.
template <class T>
struct QUADS RoadWords {
  RoadFit<T> fit;
  T tracklet, parent, first_cell;
  T hits_and_need;  // `hits` is the lower half, and `need` the upper
};
WORDS_OF(Road, RoadWords, WORD(fit), WORD(tracklet), WORD(parent), WORD(first_cell),
         WORD_FOR_SHORTS(hits_and_need, hits, need));

// What the road kernels need of a tracklet in each lane.
struct TrackletLanes {
  int row[WIDTH], link[WIDTH], outer[WIDTH], inner[WIDTH];
  Floats path, t;

  DEVICE void prefetch_rows(const Tracklet* tracklets) const {
    UNROLL for (int e = 0; e < WIDTH; ++e) prefetch(tracklets + row[e]), prefetch(&tracklets[row[e]].link);
  }
  // Sets all but the rows.
  DEVICE void fetch(const Tracklet* tracklets) {
    const auto ends = GATHER(TrackletEnds, words_in<TrackletEnds>(tracklets[row[e]]));
    store(outer, bits_of(ends.outer)), store(inner, bits_of(ends.inner));
    store(link, EACH_INT(tracklets[row[e]].link));
    path = ends.path, t = EACH(tracklets[row[e]].shape.t);
  }
};

// All road kernels read these tables and settings.
struct RoadInputs {
  Hits hits;
  const LayerGrid* grids;
  const Layer* layers;
  const Link* links;
  const int* layer_lists;
  const Tracklet* tracklets;
  Conditions conditions;
  Pass pass;
  ScoreModel model;
  int layer_count;
  Range structure_rows;

  DEVICE Structures structures() const { return {layers, structure_rows}; }
  template <class Hit>
  DEVICE StepEnd place_of(Hit hit) const {
    const auto at = GATHER(Position, hits.at[hit(e)]);
    return {at.r, at.z};
  }

  // A link's material holds the most that structures can add. This returns the share of a cell's material that is left
  // if only those count which lie between its own hits. `inner` and `outer` are the rows of its tracklets.
  PHASE Floats own_share_of_cell(const int* inner, const int* outer) const {
    const auto first = IN_LANE(tracklets[inner[e]]);
    const auto second = IN_LANE(tracklets[outer[e]]);
    const Floats most = EACH(links[second(e).link].material.at_inner + links[first(e).link].material.at_outer);
    const Floats plain = most - EACH(links[second(e).link].in_structures[0] + links[first(e).link].in_structures[1]);
    const StepEnd middle = place_of(IN_LANE(second(e).inner));
    const Floats t = EACH(second(e).shape.t);
    const Floats own = structures().share_at(middle, place_of(IN_LANE(first(e).inner)), t, model.edge) +
                       structures().share_at(middle, place_of(IN_LANE(second(e).outer)), t, model.edge);
    return most > 0.f ? (max(plain, 0.f) + own) / most : 1.f;
  }

  // Returns the `pointing` material of these tracklets' links, with only the structures that each of them crosses.
  PHASE Floats own_pointing(const int* rows) const {
    const auto own = IN_LANE(tracklets[rows[e]]);
    const Floats plain = EACH(links[own(e).link].material.pointing - links[own(e).link].in_structures[2]);
    const Floats t = EACH(own(e).shape.t);
    const StepEnd hit = place_of(IN_LANE(own(e).inner)),
                  beam = {splat(0.f), hit.z - t * arc(hit.r, EACH(own(e).shape.k))};
    return max(plain, 0.f) + structures().share_at(hit, beam, t, model.edge) +
           structures().share_at(hit, place_of(IN_LANE(own(e).outer)), t, model.edge);
  }

  // Returns the chance that a track through hit(e) leaves no hit on the layers from `begin` to `end` of `layer_lists`.
  // That is the product of the inefficiencies of those that it crosses. A layer without any hit in the frame may be
  // dead, and does not count.
  template <class Hit>
  DEVICE Floats chance_of_holes(Ints begin, Ints end, Hit hit, Floats t, Floats k) const {
    Floats chance = splat(1.f);
    if (pass.follows) return chance;  // Following has yet to search those layers.
    if (!lanes_set(begin < end)) return chance;
    const auto at = GATHER(Position, hits.at[hit(e)]);
    const Floats path = arc(at.r, k);
    const Ints frames = EACH_INT(hits.frame[hit(e)]);
    for_distinct(lanes_set(begin < end), begin, [&](int one, Mask same_list) LAMBDA {
      for (int i = lane(begin, one); i < lane(end, one); ++i) {
        const int l = layer_lists[i];
        Mask is_hole = same_list & (begin < end) & layers[l].is_crossed(path, at.z, t, k, model.edge);
        for_distinct(first_lanes(WIDTH), frames, [&](int e, Mask same_frame) LAMBDA {
          if (!grids[lane(frames, e) * layer_count + l].hits) is_hole &= !same_frame;
        });
        chance *= is_hole ? splat(layers[l].inefficiency) : 1.f;
      }
    });
    return max(chance, LEAST_CHANCE_OF_HOLES);
  }

  // Returns `tracklet_odds` for tracklets whose roads have the curvature k.
  DEVICE Floats odds_of(const TrackletLanes& of, Floats k) const {
    const auto link = look_up<LinkFacts>(of.link, IN_LANE(links[e].facts()));
    const Floats holes =
        chance_of_holes(bits_of(link.first_between), bits_of(link.end_between), IN_LANE(of.inner[e]), of.t, k);
    return tracklet_odds(holes, bits_of(link.leaves_disc), of.t, EACH(hits.density[of.outer[e]]), of.path, model);
  }
  // Returns the variances of the tracklets' inner hits.
  DEVICE HitVariance<Floats> inner_variances(const TrackletLanes& of) const {
    if (hits.variance) return GATHER(HitVariance, hits.variance[of.inner[e]]);
    return look_up<HitVariance>(of.link, IN_LANE(links[e].inner_variance));
  }
};

// This queue holds pairs of a road and a cell that may extend it, and fits them in sets of lanes. An item is the row of
// the road. If `starts`, the cell is the whole road, and the item is its number from NumberCells.
template <bool starts>
struct Growth {
  static constexpr int LENGTH = QUEUE_LENGTH<128>;
  const RoadInputs& in;
  const Road* roads;
  const Cell* cells;
  const int* first_cell;  // the row of each tracklet's first cell
  int item[LENGTH], cell[LENGTH], need[LENGTH];

  DEVICE Growth(const RoadInputs& inputs, const Road* all_roads, const Cell* all_cells, const int* first_cells)
      : in(inputs), roads(all_roads), cells(all_cells), first_cell(first_cells) {}

  // Queues a pair if it is wanted, and works the queue off when it is full. The pair is written in either case, which
  // saves a branch.
  template <class Emitter>
  DEVICE void offer(int& count, bool is_wanted, int of_item, int with, int hits_needed, Emitter& emit) {
    const int slot = next_slot(count);
    item[slot] = of_item, cell[slot] = with, need[slot] = hits_needed;
    count += is_wanted;
    if (__builtin_expect(count == LENGTH, !HAS_QUEUES)) grow(count, emit), count = 0;
  }

  // One set of lanes of the pairs, from `first` on, on its way to becoming longer roads.
  struct Step {
    int first;
    CellShape<Floats> shape;
    TrackletLanes inner, outer;  // These are the cell's tracklets. Only a new road needs more than the outer one's row.
    TrackletShape<Floats> through_beam;
    Ints reach, hits;
    Floats sec2, over_path, sine, k_variance, scattering, odds;
    HitErrors errors;
    RoadCurvature best;
    RoadWords<Floats> road;
  };

  DEVICE void fetch_cells(Step& own) const {
    const auto words = GATHER(CellWords, words_in<CellWords>(cells[cell[next_slot(own.first) + e]]));
    own.shape = words.shape, own.reach = bits_of(words.reach);
    store(own.inner.row, bits_of(words.inner)), store(own.outer.row, bits_of(words.outer));
    own.inner.prefetch_rows(in.tracklets);
    UNROLL for (int e = 0; e < WIDTH; ++e) prefetch(in.tracklets + own.outer.row[e]);
  }

  DEVICE void fetch_tracklets(Step& own) const {
    own.inner.fetch(in.tracklets);
    if (starts) own.outer.fetch(in.tracklets);
    own.through_beam = GATHER(TrackletShape, in.tracklets[own.outer.row[e]].shape);
    // The entry of a tracklet without cells may hold anything.
    const Mask has_cells = own.reach > 2;
    own.road.first_cell = float_of(has_cells ? EACH_INT(first_cell[own.inner.row[e]]) : -1);
    if (in.structures().exist()) own.shape.material *= in.own_share_of_cell(own.inner.row, own.outer.row);
  }

  DEVICE void fetch_hits(Step& own) const {
    const Floats t = own.through_beam.t;
    own.sec2 = 1.f + t * t, own.over_path = 1.f / own.inner.path;
    own.sine = sine_to_radius(own.shape.k, EACH(in.hits.at[own.inner.inner[e]].r));
    own.errors = HitErrors::of(in.inner_variances(own.inner), own.sine, t);
    own.hits = Ints{} + 3;
    if (starts) return;
    const int* row = item + next_slot(own.first);
    own.road.fit = GATHER(RoadFit, roads[row[e]].fit), own.hits = EACH_INT(roads[row[e]].hits) + 1;
  }

  // Brings the fit to the cell's middle hit.
  DEVICE void advance(Step& own) const {
    const Conditions& conditions = in.conditions;
    RoadFit<Floats>& fit = own.road.fit;
    if (!starts) {
      if (!conditions.is_straight()) fit.regain_energy(own.shape.material, own.sec2, conditions);
      own.k_variance = fit.kk;
      return;
    }
    const Floats t = own.through_beam.t, over_first = 1.f / own.outer.path;
    const auto of_first = in.hits.variance
                              ? GATHER(HitVariance, in.hits.variance[own.outer.outer[e]])
                              : look_up<HitVariance>(own.outer.link, IN_LANE(in.layers[in.links[e].outer].variance));
    const HitErrors first = HitErrors::of(of_first, own.sine, t),
                    second = HitErrors::of(in.inner_variances(own.outer), own.sine, t);
    own.k_variance =
        first_cell_k_variance(own.shape, own.sec2, first, second, own.errors, over_first, own.over_path, conditions);
    fit = RoadFit<Floats>::of_two_hits(first, second, over_first, own.shape.k, own.k_variance);
    if (conditions.is_straight()) start_straight(fit, in.model.typical_k);
  }

  DEVICE void set_scattering(Step& own) const {
    const RoadFit<Floats>& fit = own.road.fit;
    own.best = in.conditions.is_straight() ? RoadCurvature{fit.k, fit.kk}
                                           : combined_with_beam(fit.k, own.k_variance, own.through_beam);
    own.scattering = road_scattering(own.best.k, own.best.variance, own.sec2, own.shape.material, in.conditions);
  }

  DEVICE void set_odds(Step& own) const {
    const Floats k = own.best.k;
    own.odds = in.odds_of(own.inner, k);
    if (!starts) return;
    const auto outside = IN_LANE(in.layers[in.links[own.outer.link[e]].outer].outside);
    const Floats holes = in.chance_of_holes(EACH_INT(outside(e).begin), EACH_INT(outside(e).end),
                                            IN_LANE(own.outer.outer[e]), own.through_beam.t, k);
    own.odds *=
        road_start_odds(own.road.fit.kk, holes, k, own.sec2, in.model, in.conditions) * in.odds_of(own.outer, k);
  }

  // Adds the cell's inner hit to each road of `count` sets of the `total` pairs, and emits those that may go on.
  template <class Emitter>
  DEVICE void grow_sets(Step* sets, int count, int total, Emitter& emit) const {
    const auto add_hit = [&](Step& own) LAMBDA {
      // The roads of the next queue are fetched from memory during the arithmetic.
      if (HAS_QUEUES && !starts) prefetch(roads + item[total - 1] + own.first * 3 / 2, WIDTH * 3 / 2);
      const Kinks kinks = Kinks::of(own.shape, own.scattering, own.sec2, own.over_path, own.errors);
      own.odds *= add_kinks(own.road.fit, kinks, in.conditions);
    };
    const auto emit_kept = [&](Step& own) LAMBDA {
      const int first = next_slot(own.first);
      RoadWords<Floats>& road = own.road;
      const Mask goes_on =
          road_may_go_on(road.fit.chi2, to_float(own.hits), own.best.k, own.sec2, in.pass, in.conditions);
      road.tracklet = float_of(load(own.inner.row));
      road.parent = float_of(starts ? -1 - load(own.outer.row) : load(item + first));
      road.hits_and_need = float_of(own.hits | (load(need + first) & 0x7fff) << 16);
      push_lanes<Road>(emit, first_lanes(total - first) & lanes_set(goes_on), load(item + first), road);
    };
    in_steps(
        sets, count, STEP(fetch_cells), STEP(fetch_tracklets), STEP(fetch_hits), STEP(advance), STEP(set_scattering),
        STEP(set_odds), add_hit, [](Step& own) LAMBDA { own.road.fit.log_weight += log(own.odds); }, emit_kept);
  }

  // Works off the first `count` pairs.
  template <class Emitter>
  PHASE void grow(int count, Emitter& emit) {
    if (!count) return;
    pad(item, count), pad(cell, count);
    for_sets<Step>(count, [&](Step* sets, int filled) LAMBDA { grow_sets(sets, filled, count, emit); });
  }
};

// Links append their cells in any order, but the order of roads decides between equal scores. So this step numbers the
// cells with which a road may start link by link. Its offsets are the first number of each link.
struct NumberCells {
  Items items;
  Output<int> out;
  const Counter* pieces;  // the begin and the end of each link's cells
  const Cell* cells;
  const Tracklet* tracklets;
  const Link* links;  // null if a road may start on any link

  template <class Emitter>
  DEVICE void operator()(int link, Emitter& emit) const {
    const int first = pieces[2 * link].at, count = pieces[2 * link + 1].at - first;
    if (count && (!links || links[tracklets[cells[first].outer].link].opens)) emit.reserve(link, count);
  }
};

// Makes a road of three hits from each numbered cell whose outer tracklet opens, if it can become long enough.
struct StartRoads {
  Items items;
  Output<Road> out;
  RoadInputs in;
  const Cell* cells;
  const int* first_cell;    // the row of each tracklet's first cell
  const Counter* pieces;    // the begin and the end of each link's cells
  const int* first_number;  // the number of each link's first cell
  int links;
  static constexpr bool is_costly = true;
  static constexpr bool has_offsets = false;
  static constexpr bool may_explode = true;

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    Growth<true> growth(in, nullptr, cells, first_cell);
    // A bisection finds the link of the first item.
    int link = 0, queued = 0;
    for (int after = links; after - link > 1;) {
      const int middle = (link + after) / 2;
      (first_number[middle] <= range.begin ? link : after) = middle;
    }
    for (int number = range.begin; number < range.end; ++link) {
      const int end = min(first_number[link + 1], range.end), shift = pieces[2 * link].at - first_number[link];
      for (; number < end; ++number) {
        if (number + AHEAD < end) prefetch(&in.tracklets[cells[number + shift + AHEAD].outer].chain);
        const Cell& cell = cells[number + shift];
        const Tracklet& first = in.tracklets[cell.outer];
        const int need = road_hits_needed(first, in.pass);
        growth.offer(queued, first.opens & (cell.reach + 1 >= need), number, number + shift, need, emit);
      }
    }
    if (HAS_QUEUES) growth.grow(queued, emit);
  }
};

// Extends each road by each cell that goes on from its innermost tracklet. The shorter road stays in the table.
struct GrowRoads {
  Items items;
  Output<Road> out;
  RoadInputs in;
  const Road* roads;  // the table that `out` appends to
  const Cell* cells;
  const int* first_cell;  // the row of each tracklet's first cell
  const Counter* cell_count;
  static constexpr bool is_costly = true;
  static constexpr bool has_offsets = false;
  static constexpr bool may_explode = true;

  // A cell must have this reach if the road is to become long enough through it. A dropped cell has a reach of 0.
  DEVICE static int least_reach(const Road& road) { return max(road.need - road.hits + 1, 1); }

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    constexpr int BLOCK = QUEUE_LENGTH<64>;
    Growth<false> growth(in, roads, cells, first_cell);
    const int last = cell_count->at - 1;
    int queued = 0;
    for (int item = range.begin; item < range.end;) {
      int open[BLOCK], count = 0;
      for (const int end = min(item + BLOCK, range.end); item < end; ++item) {
        open[next_slot(count)] = item, count += roads[item].first_cell >= 0;
        prefetch(cells + roads[item].first_cell), prefetch(cells + roads[item].first_cell + 2);
      }
      for (int i = 0; i < count; ++i) {
        const int number = open[next_slot(i)];
        const Road& road = roads[number];
        const int tracklet = road.tracklet, need = road.need, reach = least_reach(road);
        const auto is_own = [&](int cell)
                                LAMBDA { return (cell <= last) & (cells[min(cell, last)].outer == tracklet); };
        // Most tracklets have one cell or two, which a CPU takes without a branch.
        int cell = road.first_cell;
        if (HAS_QUEUES) growth.offer(queued, cells[cell].reach >= reach, number, cell, need, emit), ++cell;
        do growth.offer(queued, is_own(cell) & (cells[min(cell, last)].reach >= reach), number, cell, need, emit);
        while (is_own(++cell));
      }
    }
    if (HAS_QUEUES) growth.grow(queued, emit);
  }
};

// Adds the likeliest origin to the score of each road that is long enough, and emits the candidates.
struct ScoreRoads {
  Items items;
  Output<Candidate> out;
  RoadInputs in;
  const Road* roads;
  const FrameCuts* cuts;
  const Range* frame_vertices;
  const PreliminaryVertex* vertices;
  static constexpr bool is_costly = true;
  static constexpr bool has_offsets = false;

  // Looks up the origins of roads that meet the beam line at z. A frame's vertices are in order of z.
  DEVICE Origins origins_near(Floats z, Ints frames) const {
    Origins near;
    near.vertex_z = near.max_chi2 = splat(0.f), near.vertex_variance = splat(-1.f), near.to_beam = Ints{} != 0;
    for_distinct(first_lanes(WIDTH), frames, [&](int e, Mask same) LAMBDA {
      const int frame = lane(frames, e);
      const Range all = frame_vertices[frame];
      near.max_chi2 = same ? splat(cuts[frame].max_chi2) : near.max_chi2;
      if (cuts[frame].to_beam) near.to_beam |= same;
      for (int i = all.begin; i < all.end; ++i) {
        const Mask is_nearer = i == all.begin ? same : same & (2.f * z > vertices[i - 1].z + vertices[i].z);
        near.vertex_z = is_nearer ? splat(vertices[i].z) : near.vertex_z;
        near.vertex_variance = is_nearer ? splat(vertices[i].variance) : near.vertex_variance;
      }
    });
    return near;
  }

  static constexpr int LENGTH = QUEUE_LENGTH<128>;
  // This queue holds the roads that are long enough, each with its innermost tracklet and hit.
  struct Listed {
    int road[LENGTH], tracklet[LENGTH], link[LENGTH], hit[LENGTH], frame[LENGTH], hits[LENGTH];
    float path[LENGTH];
  };

  // Returns the largest sum that two neighbouring kinks add to a road's chi2, which is `chi2` with its vertex.
  DEVICE float chi2_of_worst_place(int road, float chi2) const {
    float worst = 0.f;
    for (; road >= 0; chi2 = roads[road].fit.chi2, road = roads[road].parent) {
      const int before = roads[road].parent;
      worst = max(chi2 - (before >= 0 ? roads[before].fit.chi2 : 0.f), worst);
    }
    return worst;
  }

  // Returns the term of a heavy particle from the vertex where it is above `least`, and otherwise -FAR.
  DEVICE Floats as_heavy(Ints road, Ints hit_count, const Primary& own, Floats scale, const Origins& near,
                         Floats least) const {
    const Floats ndf = to_float(2 * hit_count - 3);
    Mask wins = (hit_count >= FEWEST_HEAVY_HITS) & (scale > LEAST_HEAVY_SCALE) & (near.vertex_variance >= 0.f);
    if (!lanes_set(wins)) return splat(-FAR);
    const Floats term = heavy_term(own, ndf, scale, near.max_chi2);
    if (!lanes_set(wins &= term > least)) return splat(-FAR);
    const Floats worst = EACH(lane(wins, e) ? chi2_of_worst_place(lane(road, e), lane(own.chi2, e)) : 0.f);
    return wins & scatters_throughout(own.chi2, worst, ndf, scale) ? term : -FAR;
  }

  template <class Emitter>
  DEVICE void score(const Listed& listed, int first, int count, Emitter& emit) const {
    const auto link = [&](int e) LAMBDA -> const Link& { return in.links[listed.link[first + e]]; };
    const auto through_beam = GATHER(TrackletShape, in.tracklets[listed.tracklet[first + e]].shape);
    const auto hit = GATHER(Position, in.hits.at[listed.hit[first + e]]);
    const auto fit = GATHER(RoadFit, roads[listed.road[first + e]].fit);
    const Ints hit_count = load(listed.hits + first), road = load(listed.road + first);
    const Floats pointing =
        in.structures().exist() ? in.own_pointing(listed.tracklet + first) : EACH(link(e).material.pointing);
    const WayToBeam way =
        way_to_beam(fit, through_beam, hit.r, hit.z, load(listed.path + first), pointing, in.conditions);
    const Origins near = origins_near(way.z0, load(listed.frame + first));
    const auto inside = IN_LANE(in.layers[link(e).inner].inside);
    const Floats holes = in.chance_of_holes(EACH_INT(inside(e).begin), EACH_INT(inside(e).end),
                                            IN_LANE(listed.hit[first + e]), way.t, fit.k);
    Primary at_vertex;
    Floats origin = best_origin_term(fit, hit_count, way, near, holes, EACH_INT(link(e).inside), in.pass, in.model,
                                     in.conditions, at_vertex);
    if (has_heavy_particle(in.pass, in.conditions)) {
      const Floats scale = heavy_scale(fit.k, way.sec2, in.pass, in.conditions);
      const Floats least = max(in.pass.min_score - fit.log_weight, origin);
      origin = max(as_heavy(road, hit_count, at_vertex, scale, near, least), origin);
    }

    // Adding 0 turns a -0, which no table may hold, into 0.
    CandidateWords<Floats> candidate;
    candidate.score = fit.log_weight + origin + 0.f, candidate.k = candidate_k(fit, in.conditions) + 0.f;
    candidate.hits = float_of(hit_count), candidate.road = float_of(road);
    const u32 kept = first_lanes(count) & lanes_set(road_is_candidate(candidate.score, candidate.k, in.pass));
    push_lanes<Candidate>(emit, kept, road, candidate);
  }

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    Listed listed;
    for (int item = range.begin; item < range.end;) {
      int count = 0;
      for (; item < range.end && count < LENGTH; ++item)
        listed.road[next_slot(count)] = item, count += roads[item].hits >= roads[item].need;
      if (!count) return;
      pad(listed.road, count);
      for (int i = 0; i < filled_lanes(count); ++i) {
        const Road& road = roads[listed.road[i]];
        listed.tracklet[i] = road.tracklet, listed.hits[i] = road.hits;
        prefetch(&road), prefetch(in.tracklets + road.tracklet), prefetch(&in.tracklets[road.tracklet].link);
      }
      for (int i = 0; i < filled_lanes(count); ++i) {
        const Tracklet& last = in.tracklets[listed.tracklet[i]];
        listed.link[i] = last.link, listed.hit[i] = last.inner, listed.path[i] = last.path;
        listed.frame[i] = in.hits.frame[last.inner];
        prefetch(in.hits.at + last.inner);
      }
      for (int first = 0; first < filled_lanes(count); first += WIDTH) {
        prefetch(roads + item + 2 * first, 2 * WIDTH);
        score(listed, first, count - first, emit);
      }
    }
  }
};

// Writes each candidate's hits from the inside out, so that later steps need neither roads nor tracklets.
struct ListCandidateHits {
  Items items;
  const Candidate* candidates;
  const Road* roads;
  const Tracklet* tracklets;
  int* candidate_hits;
  u64* claims;  // Unless this is null, the candidates make their claims for the first round of the selection.
  int max_hits;
  int rounds_left;

  DEVICE void operator()(Range range) const {
    for (int item = range.begin; item < range.end; ++item) {
      if (item + AHEAD < range.end) prefetch(&roads[candidates[item + AHEAD].road].parent);
      int* hit = candidate_hits + (i64)item * max_hits;
      int road = candidates[item].road;
      for (; road >= 0; road = roads[road].parent) *hit++ = tracklets[roads[road].tracklet].inner;
      hit[0] = tracklets[-1 - road].inner;
      hit[1] = tracklets[-1 - road].outer;
    }
    for (int item = range.begin; claims && item < range.end; ++item)
      Candidates{candidates, candidate_hits, max_hits}.claim(item, rounds_left, claims);
  }
};

// Drops the candidates that a user's filter has rejected.
struct DropCandidates {
  Items items;
  const u8* keep;
  Candidate* rows;
  static constexpr int grain = 4096;

  DEVICE void operator()(int row) const {
    if (!keep[row]) rows[row].drop();
  }
};

// Puts the candidates that a user has given into the tables. The field `road` of a given candidate is the place of its
// first hit in `given_hits`.
struct LoadCandidates {
  Items items;
  const Candidate* given;
  const int* given_hits;
  const Counter* unknown;  // its `turn` is set if a given hit is not among the unused ones
  Candidate* candidates;
  int* candidate_hits;
  Counter* count;
  int max_hits;

  DEVICE void operator()(int row) const {
    if (!row) count->wanted = count->at = items.end->at;
    Candidate own = given[row];
    if (unknown->turn) own.drop();
    for (int i = 0; i < own.hits; ++i) candidate_hits[(i64)row * max_hits + i] = given_hits[own.road + i];
    candidates[row] = own;
  }
};

}  // namespace tracker

#define ROADS_KERNELS    \
  EXPAND(NumberCells)    \
  EXPAND(StartRoads)     \
  EXPAND(GrowRoads)      \
  EXPAND(ScoreRoads)     \
  MAP(ListCandidateHits) \
  MAP(DropCandidates)    \
  MAP(LoadCandidates)
