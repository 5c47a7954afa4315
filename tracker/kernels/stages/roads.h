// Roads: chains of cells, grown inwards one hit at a time. A road's score is the log of the likelihood ratio of "one
// particle" to "unrelated hits"; docs/algorithm.md has the equations. Those that score enough are the candidates.
#pragma once
#include "model/grid.h"
#include "model/peaks.h"
#include "model/records.h"
#include "model/road_fit.h"
#include "model/score.h"

namespace tracker {

struct Road {
  RoadFit<float> fit;
  int tracklet;    // the innermost
  int parent;      // the road that it extends, or -1 - the outermost tracklet
  int first_cell;  // of that tracklet, or -1 if it has none
  short hits;
  short need;  // hits that it needs to become a candidate
};
// A Road for lanes.
template <class T>
struct QUADS RoadWords {
  RoadFit<T> fit;
  T tracklet, parent, first_cell, hits_and_need;
};

// What the road kernels need of the tracklets in their queue.
template <int length>
struct TrackletColumns {
  int row[length], link[length], inner[length];
  float path[length], t[length], density[length];  // that at the outer hit

  DEVICE void set(int i, const Tracklet& own, const Hits& hits) {
    link[i] = own.link, inner[i] = own.inner, path[i] = own.path, t[i] = own.shape.t;
    density[i] = hits.density[own.outer];
  }
};

// What the road kernels read.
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

  // The chance that none of the listed layers shows a hit of a track through hit(e). An empty layer may be dead.
  template <class Hit>
  DEVICE Floats chance_of_holes(Ints begin, Ints end, Hit hit, Floats t, Floats k) const {
    constexpr float least_chance = 1e-12f;  // keeps products within float32
    Floats chance = splat(1.f);
    if (pass.follows) return chance;  // those layers are yet to be searched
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
    return max(chance, least_chance);
  }

  // What turns the density of a direction into the odds of a tracklet's outer hit against a chance hit.
  template <int length>
  DEVICE Floats odds_of(const TrackletColumns<length>& of, int first, const LinkFacts<Floats>& link, Floats k) const {
    const Floats t = load(of.t + first);
    const Floats holes =
        chance_of_holes(bits_of(link.first_between), bits_of(link.end_between), IN_LANE(of.inner[first + e]), t, k);
    const Floats facing = bits_of(link.leaves_disc) ? max(abs(t), GRAZING_SLOPE) : 1.f;
    return holes * facing / (model.clustering * load(of.density + first) * square(load(of.path + first)));
  }

  // No particle of the pass would scatter more. The fit's chi2 is a pion's; that of the heaviest particle is lower by
  // the ratio of their 1 / beta^2. It may reach n^2 with three hits and 4.5 more for each further one, which brings
  // two degrees of freedom, and 30 % beyond that for Highland's tails.
  DEVICE Mask may_go_on(Floats chi2, Floats hit_count, Floats k, Floats sec2) const {
    const Floats k2_in_space = square(k) / sec2;
    const Floats limit = 1.3f * (square(pass.n_sigma) + 4.5f * (hit_count - 3.f)) * (1.f + pass.mass2 * k2_in_space);
    return chi2 * (1.f + conditions.pion_mass2 * k2_in_space) < limit;
  }
};

// Roads that wait for a cell. The item is the road, or else the number of its first cell.
template <bool starts>
struct Growth {
  static constexpr int LENGTH = QUEUE_LENGTH<128>;
  const RoadInputs& in;
  const Road* roads;
  const Cell* cells;
  const int* first_cell;  // for each tracklet
  int item[LENGTH], cell[LENGTH], need[LENGTH], next_cell[LENGTH];
  TrackletColumns<LENGTH> inner, outer;

  DEVICE Growth(const RoadInputs& inputs, const Road* all_roads, const Cell* all_cells, const int* first_cells)
      : in(inputs), roads(all_roads), cells(all_cells), first_cell(first_cells) {}

  template <class Emitter>
  DEVICE void offer(int& count, bool is_wanted, int of_item, int with, int hits_needed, Emitter& emit) {
    const int slot = next_slot(count);
    item[slot] = of_item, cell[slot] = with, need[slot] = hits_needed;
    count += is_wanted;
    if (__builtin_expect(count == LENGTH, !HAS_QUEUES)) grow(count, emit), count = 0;
  }

  // Short loops come first, in which a CPU waits for many rows at once.
  template <class Emitter>
  PHASE void grow(int count, Emitter& emit) {
    if (!count) return;
    pad(item, count), pad(cell, count);
    const Tracklet* const tracklets = in.tracklets;
    for (int i = 0; i < filled_lanes(count); ++i) {
      const Cell& own = cells[cell[i]];
      inner.row[i] = own.inner, outer.row[i] = own.outer, next_cell[i] = own.reach;
      prefetch(tracklets + own.inner), prefetch(&tracklets[own.inner].link), prefetch(tracklets + own.outer);
      prefetch(first_cell + own.inner);
    }
    const Hits hits = in.hits;
    for (int i = 0; i < filled_lanes(count); ++i) {
      inner.set(i, tracklets[inner.row[i]], hits);
      if (starts) outer.set(i, tracklets[outer.row[i]], hits);
      // The entry of a tracklet without cells may hold anything. A CPU reads it all the same, to save a branch.
      const bool has_cells = next_cell[i] > 2;
      next_cell[i] = HAS_QUEUES || has_cells ? first_cell[inner.row[i]] | (has_cells - 1) : -1;
      prefetch(hits.at + inner.inner[i]);
    }
    for (int first = 0; first < filled_lanes(count); first += WIDTH) {
      // The roads that come next arrive during the arithmetic.
      if (HAS_QUEUES && !starts) prefetch(roads + item[count - 1] + first * 3 / 2, WIDTH * 3 / 2);
      grow_lanes(first, count - first, emit);
    }
  }

  template <class Emitter>
  DEVICE void grow_lanes(int first, int count, Emitter& emit) {
    const Conditions& conditions = in.conditions;
    const auto inner_link = [&](int e) LAMBDA -> const Link& { return in.links[inner.link[first + e]]; };
    const auto shape = GATHER(CellShape, cells[cell[first + e]].shape);
    const auto through_beam = GATHER(TrackletShape, in.tracklets[outer.row[first + e]].shape);
    const Floats t = through_beam.t, sec2 = 1.f + t * t, over_path = 1.f / load(inner.path + first);
    const Floats sine = 0.5f * shape.k * EACH(in.hits.at[inner.inner[first + e]].r);
    const HitErrors errors = HitErrors::of(
        in.hits.variances(IN_LANE(inner.inner[first + e]), IN_LANE(inner_link(e).inner_variance)), sine, t);

    const auto outer_link = [&](int e) LAMBDA -> const Link& { return in.links[outer.link[first + e]]; };
    const auto first_hit = IN_LANE(in.tracklets[outer.row[first + e]].outer);
    RoadFit<Floats> fit;
    Ints hits = Ints{} + 3;
    Floats k_variance;
    if (starts) {
      const HitErrors at_first = HitErrors::of(
                          in.hits.variances(first_hit, IN_LANE(in.layers[outer_link(e).outer].variance)), sine, t),
                      at_second = HitErrors::of(
                          in.hits.variances(IN_LANE(outer.inner[first + e]), IN_LANE(outer_link(e).inner_variance)),
                          sine, t);
      const Floats over_first = 1.f / load(outer.path + first);
      const Floats from_hits = at_first.across * square(over_first) +
                               at_second.across * square(over_first + over_path) + errors.across * square(over_path);
      k_variance =
          (conditions.pion_scattering(square(shape.k), sec2) * shape.material + from_hits) / square(shape.lever);
      fit = RoadFit<Floats>::of_two_hits(at_first, at_second, over_first, shape.k, k_variance);
    } else {
      const auto before = GATHER(RoadWords, *(const RoadWords<float>*)(roads + item[first + e]));
      fit = before.fit;
      fit.regain_energy(shape.material, sec2, conditions);
      k_variance = fit.kk;
      hits = (bits_of(before.hits_and_need) & 0xffff) + 1;
    }
    // Scattering goes by the best guess of k, which also knows of the beam.
    const Floats share = k_variance / (k_variance + through_beam.k_variance),
                 guess = fit.k + share * (through_beam.k - fit.k);
    const Floats scattering =
        conditions.pion_scattering(square(guess) + k_variance * (1.f - share), sec2) * shape.material;
    Floats odds = in.odds_of(inner, first, GATHER(LinkFacts, inner_link(e).facts()), guess);
    if (starts) {
      // There is no hit outside a road's first if it stopped, or if it left holes.
      const auto outside = IN_LANE(in.layers[outer_link(e).outer].outside);
      const Floats ends =
          max(in.model.chance_to_stop(guess, sec2, conditions.k_per_gev),
              in.chance_of_holes(EACH_INT(outside(e).begin), EACH_INT(outside(e).end), first_hit, t, guess));
      // The root takes the Gaussian prior of k out again; the spectrum takes its place when the road is scored.
      odds *= sqrt(2 * PI * fit.kk) * ends * in.odds_of(outer, first, GATHER(LinkFacts, outer_link(e).facts()), guess);
    }
    fit.log_weight +=
        log(odds * fit.add({shape.k, shape.lever, shape.t_kink, scattering, scattering * sec2, over_path, errors}));

    const u32 kept = first_lanes(count) & lanes_set(in.may_go_on(fit.chi2, to_float(hits), guess, sec2));
    const Ints parent = starts ? -1 - load(outer.row + first) : load(item + first);
    push_lanes<Road>(
        emit, kept, load(item + first),
        RoadWords<Floats>{fit, float_of(load(inner.row + first)), float_of(parent), float_of(load(next_cell + first)),
                          float_of(hits | (load(need + first) & 0x7fff) << 16)});
  }
};

// Links append their cells in any order, but the order of roads decides between equal scores. So the cells with which a
// road may start are numbered link by link: the offsets of this step are the first number of each link.
struct NumberCells {
  Items items;
  Output<int> out;
  const Counter* pieces;  // two for each link
  const Cell* cells;
  const Tracklet* tracklets;
  const Link* links;  // null if a tracklet of any link may open a road

  template <class Emitter>
  DEVICE void operator()(int link, Emitter& emit) const {
    const int first = pieces[2 * link].at, count = pieces[2 * link + 1].at - first;
    if (count && (!links || links[tracklets[cells[first].outer].link].need == 1)) emit.reserve(link, count);
  }
};

struct StartRoads {
  Items items;
  Output<Road> out;
  RoadInputs in;
  const Cell* cells;
  const int* first_cell;  // for each tracklet
  const Counter* pieces;
  const int* first_number;
  int links;
  static constexpr bool is_costly = true;
  static constexpr bool has_offsets = false;
  static constexpr bool may_explode = true;

  // A road may be `shortfall` hits shorter than the longest chain through its first tracklet.
  DEVICE int hits_needed(const Tracklet& first) const {
    return max(in.pass.min_hits, first.chain + first.reach - 2 - in.pass.shortfall);
  }

  template <class Emitter>
  DEVICE void operator()(Range range, Emitter& emit) const {
    Growth<true> growth(in, nullptr, cells, first_cell);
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
        const int need = hits_needed(first);
        growth.offer(queued, first.opens & (cell.reach + 1 >= need), number, number + shift, need, emit);
      }
    }
    if (HAS_QUEUES) growth.grow(queued, emit);
  }
};

struct GrowRoads {
  Items items;
  Output<Road> out;
  RoadInputs in;
  const Road* roads;  // the same table
  const Cell* cells;
  const int* first_cell;  // for each tracklet
  const Counter* cell_count;
  static constexpr bool is_costly = true;
  static constexpr bool has_offsets = false;
  static constexpr bool may_explode = true;

  // The reach that a cell must have if the road is to become long enough. A dropped cell has none.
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

// Closes each road that is long enough with the best of three origins: a seed vertex, the beam line, or a decay.
struct ScoreRoads {
  Items items;
  Output<Candidate> out;
  RoadInputs in;
  const Road* roads;
  const FrameCuts* cuts;
  const Range* frame_vertices;
  const SeedVertex* vertices;
  static constexpr bool is_costly = true;
  static constexpr bool has_offsets = false;

  // From the density of a fit at chi2 = 0. It is -FAR for a chi2 above max_chi2 (ndf + 2), as a decay in flight has.
  DEVICE static Floats log_likelihood(Floats density, Floats chi2, Floats ndf, Floats max_chi2) {
    return chi2 < max_chi2 * (ndf + 2.f) ? log(density) + ScoreModel::log_shape(chi2, ndf) : -FAR;
  }
  // A curvature that no detector could show is that of a failed fit.
  DEVICE Mask is_candidate(Floats score, Floats k) const { return (score > in.pass.min_score) & (abs(k) < 1e3f); }

  // What a road's frame has for it. The variance of the vertex is negative if there is none.
  struct Origins {
    Floats vertex_z, vertex_variance, max_chi2;
    Mask to_beam;
  };
  DEVICE Origins origins_near(Floats z, Ints frames) const {
    Origins near = {splat(0.f), splat(-1.f), splat(0.f), Ints{} != 0};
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
  // Roads that are long enough, and their innermost tracklets.
  struct Listed {
    int road[LENGTH], tracklet[LENGTH], link[LENGTH], hit[LENGTH], frame[LENGTH], hits[LENGTH];
    float path[LENGTH];
  };

  template <class Emitter>
  DEVICE void score(const Listed& listed, int first, int count, Emitter& emit) const {
    const Beam& beam = in.conditions.beam;
    const auto link = [&](int e) LAMBDA -> const Link& { return in.links[listed.link[first + e]]; };
    const auto through_beam = GATHER(TrackletShape, in.tracklets[listed.tracklet[first + e]].shape);
    const auto hit = GATHER(Position, in.hits.at[listed.hit[first + e]]);
    const auto fit = GATHER(RoadFit, roads[listed.road[first + e]].fit);
    const Ints hit_count = load(listed.hits + first);
    const Floats t = through_beam.t, sec2 = 1.f + t * t, ndf = to_float(2 * hit_count - 5),
                 spectrum = in.model.prior(fit.k);
    const Floats path = arc(hit.r, fit.k), over_path = 1.f / path, z0 = hit.z - t * path;
    const Origins near = origins_near(z0, load(listed.frame + first));

    // The origin is one more point, and makes one more cell.
    const Floats lever = 0.5f * (3.f * path - 2.f * hit.r + load(listed.path + first));
    const Floats scattering =
        in.conditions.pion_scattering(square(fit.k) + fit.kk, sec2) * EACH(link(e).material.pointing);
    const auto inside = IN_LANE(in.layers[link(e).inner].inside);
    const Floats primary = spectrum * in.chance_of_holes(EACH_INT(inside(e).begin), EACH_INT(inside(e).end),
                                                         IN_LANE(listed.hit[first + e]), t, fit.k);
    const auto from_origin = [&](Floats z, Floats variance, Floats share) LAMBDA {
      const HitErrors errors = {splat(beam.xy_variance), variance + beam.xy_variance * t * t};
      RoadFit<Floats> closed = fit;
      const Floats density =
          closed.add({through_beam.k, lever, (z - z0) * over_path, scattering, scattering * sec2, over_path, errors});
      return log_likelihood(share * primary * density, closed.chi2, ndf + 2.f, near.max_chi2);
    };

    const Mask has_vertex = near.vertex_variance >= 0.f;
    Floats best = has_vertex ? from_origin(near.vertex_z, abs(near.vertex_variance), splat(1.f)) : -FAR;
    if (lanes_set(near.to_beam)) {
      const Floats share = has_vertex ? splat(in.model.unseeded_share) : 1.f;
      best = max(near.to_beam ? from_origin(splat(beam.z), splat(beam.z_variance), share) : -FAR, best);
    }

    // Only a pass with slack looks for decays behind a layer.
    const Floats z_miss2 = has_vertex ? square(near.vertex_z - z0) : beam.z_variance;
    const Floats angle2 = square(lever * (through_beam.k - fit.k)) + z_miss2 * square(over_path) / sec2;
    const Floats secondary =
        log_likelihood(in.model.secondary_density(spectrum, angle2, sec2), fit.chi2, ndf, near.max_chi2);
    best = max(in.pass.slack > 0.f ? secondary : EACH_INT(link(e).inside) == 0 ? secondary : -FAR, best);

    const Floats total = fit.log_weight + best + 0.f, k = fit.k + 0.f;
    push_lanes<Candidate>(emit, first_lanes(count) & lanes_set(is_candidate(total, k)), load(listed.road + first),
                          CandidateWords<Floats>{total, k, float_of(hit_count), float_of(load(listed.road + first))});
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

// Writes each candidate's hits, inside out, so that it no longer needs its road.
struct ListCandidateHits {
  Items items;
  const Candidate* candidates;
  const Road* roads;
  const Tracklet* tracklets;
  int* candidate_hits;
  int max_hits;

  DEVICE void operator()(Range range) const {
    for (int item = range.begin; item < range.end; ++item) {
      if (item + AHEAD < range.end) prefetch(&roads[candidates[item + AHEAD].road].parent);
      int* hit = candidate_hits + (i64)item * max_hits;
      int road = candidates[item].road;
      for (; road >= 0; road = roads[road].parent) *hit++ = tracklets[roads[road].tracklet].inner;
      hit[0] = tracklets[-1 - road].inner;
      hit[1] = tracklets[-1 - road].outer;
    }
  }
};

struct DropCandidates {
  Items items;
  const u8* keep;
  Candidate* rows;
  static constexpr int grain = 4096;

  DEVICE void operator()(int row) const {
    if (!keep[row]) rows[row].drop();
  }
};

// A given candidate has, in place of its road, where its hits start among the given ones.
struct LoadCandidates {
  Items items;
  const Candidate* given;
  const int* given_hits;
  const Counter* unknown;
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
