// Tracklets: pairs of hits on two linked layers that lie on a helix from a vertex.
//
// Links are worked from the outside in. A hit is searched from only if a road may start there, or if a chain arrives
// that can still become a road. This file queues the searches and fills the lanes; model/tracklet_cuts.h has the window
// and the cuts, and model/records.h defines "chain", "opens" and "arrivals".
#pragma once
#include "model/chance_cells.h"
#include "stages/frame_cuts.h"

namespace tracker {

// A search is an outer hit and a z region of its frame. All pairs of one search share these values.
template <class T>
struct SearchFacts {
  Position<T> at;
  ZRange<T> owned;
  T k_margin, hit_variance, k_limit, slack, phi;
  T hit, frame;  // These two hold the bits of ints.
  T widest2;     // See OwnLimits.
};

// Returns the helix through the hits inner_hit(e) and outer_hit(e), which are at a and b.
template <class Inner, class Outer>
DEVICE TrackletHelix helix_of_hits(const TrackletModel& model, const Position<Floats>& a, const Position<Floats>& b,
                                   const Hits& hits, Inner inner_hit, Outer outer_hit, const FieldMap& field,
                                   Floats k_margin, Floats k_limit) {
  return model.through(
      a, b, [&]() LAMBDA { return hits.variances_on(inner_hit, model.inner.variance); },
      [&]() LAMBDA { return hits.variances_on(outer_hit, model.outer.variance); }, field, k_margin, k_limit);
}

// Returns the limits of searches from the hits outer_hit(e), which are at `at` and whose frames have cuts_of(e).
template <class Outer, class Cuts>
DEVICE OwnLimits limits_of_search(const TrackletModel& model, const ChanceCells& chance,
                                  const SearchLimits<Floats>& of_frame, const Position<Floats>& at,
                                  const HitVariance<Floats>& variance, const Hits& hits, Outer outer_hit,
                                  Cuts cuts_of) {
  const Floats k_limit = of_frame.k_limit_for(model.link.skipped),
               slack = of_frame.slack * model.link.material.slack_share;
  if (!chance.most) return {k_limit, slack, splat(FAR)};
  const auto start =
      ChanceCells::start_at(model, at, variance, EACH(hits.density[outer_hit(e)]), EACH(cuts_of(e).targets));
  return chance.limits(model, start, k_limit, slack);
}

// Emits the tracklets of one link. Its items are the unused hits of the outer layer.
struct FindTracklets {
  Items items;
  Output<Tracklet> out;
  Hits hits;
  HitIndex index;
  const FrameCuts* cuts;
  const ZRegion* regions;
  const int* first_region;
  const PreliminaryVertex* vertices;
  const int* outer_arrivals;  // It is null if a road may start at every hit.
  Merged<int>* inner_arrivals;
  FieldMap field;
  TrackletModel model;
  ChanceCells chance;
  static constexpr int grain = 256;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  static constexpr int SEARCHES = QUEUE_LENGTH<128>;

  // A queue of the searches that wait to be done.
  struct Searches {
    int hit[SEARCHES], frame[SEARCHES], region[SEARCHES];
    ShortTable<SearchFacts, SEARCHES> facts;
    WindowQueue<SEARCHES> windows;

    // A GPU thread makes a queue of one search.
    DEVICE static Searches of_one(int hit, int frame, int region) {
      Searches one = {};
      one.hit[0] = hit, one.frame[0] = frame, one.region[0] = region;
      return one;
    }
  };
  // Returns of(numbers[e]) in each lane e. The numbers are frames or regions, which most lanes share.
  template <template <class> class Struct, class Of>
  DEVICE static Struct<Floats> look_up(const int* numbers, Of of) {
    if (!HAS_QUEUES || !lanes_set(load(numbers) != numbers[0])) return splat(of(numbers[0]));
    return GATHER(Struct, of(numbers[e]));
  }

  // Returns the arrivals at the hits from `first` on. Where a road may start, it is as if every chain had arrived.
  DEVICE Ints arrivals_from(int first) const {
    if (!outer_arrivals) return ~Ints{};
    return model.may_open(load(hits.phi + first)) ? ~Ints{} : load(outer_arrivals + first);
  }
  // Returns the lanes whose hit the link applies to, and at which a long enough chain has arrived.
  DEVICE u32 worth_a_search(int first, Ints arrived) const {
    return lanes_set(model.link.applies_at(load(hits.span + first)) & ((arrived & chain_bit(model.link.need)) != 0));
  }

  // Returns the distance in cm from z0 to the nearest vertex of its frame, or to the beam spot if it points to that.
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

  // Returns the grid of the inner layer, for the searches from `first` on.
  DEVICE Bins<Floats> bins_of(const Searches& searches, int first) const {
    return look_up<Bins>(searches.frame + first, IN_LANE(index.grid(e, model.link.inner).bins()));
  }
  // Sets the facts of the searches from `first` on, and returns their windows.
  DEVICE Window prepare(Searches& searches, int first, const Bins<Floats>& bins) const {
    const int *hit = searches.hit + first, *frame = searches.frame + first, *region = searches.region + first;
    const auto at = GATHER(Position, hits.at[hit[e]]);
    const auto limits = look_up<SearchLimits>(frame, IN_LANE(cuts[e].limits));
    const auto covered = look_up<ZRange>(region, IN_LANE(regions[e].covered));
    const auto variance = hits.variances_on(IN_LANE(hit[e]), model.outer.variance);
    SearchFacts<Floats> facts;
    const OwnLimits own =
        limits_of_search(model, chance, limits, at, variance, hits, IN_LANE(hit[e]), IN_LANE(cuts[frame[e]]));
    facts.k_limit = own.k_limit, facts.slack = own.slack, facts.widest2 = own.widest2;
    facts.phi = EACH(hits.phi[hit[e]]);
    const BeamPointing pointing = model.pointing_from(at.r, at.z, variance, facts.k_limit, facts.slack);
    facts.k_margin = pointing.k_margin, facts.hit_variance = pointing.hit_variance;
    facts.at = at, facts.owned = look_up<ZRange>(region, IN_LANE(regions[e].owned));
    facts.hit = float_of(load(hit)), facts.frame = float_of(load(frame));
    searches.facts.set(first, facts);
    return model.window(at.r, at.z, facts.phi, variance, covered, facts.k_margin, bins, facts.k_limit, facts.slack);
  }

  PHASE void set_windows(Searches& searches, int count) const {
    pad(searches.hit, count), pad(searches.frame, count), pad(searches.region, count);
    for (int first = 0; first < filled_lanes(count); first += WIDTH) {
      const auto bins = bins_of(searches, first);
      searches.windows.set(first, prepare(searches, first, bins), bins);
    }
  }

  // A tracklet that opens a road is a chain of two hits. This queue holds the inner hits of such tracklets, and the
  // arrivals that `announce` will merge into theirs.
  struct Opened {
    int count, hit[WindowHits::LENGTH + HAS_QUEUES * WIDTH], arrived[WindowHits::LENGTH + HAS_QUEUES * WIDTH];
  };
  DEVICE void announce(const Opened& opened) const {
    for (int i = 0; i < opened.count; ++i)
      atomic_or(inner_arrivals + opened.hit[next_slot(i)], opened.arrived[next_slot(i)]);
  }

  // Takes `count` pairs of a search and an inner hit, and emits those that pass the cuts as tracklets.
  template <class Emitter>
  DEVICE void join(const SearchFacts<Floats>& b, int count, const int* inner_hit, Opened& opened, Emitter& emit) const {
    const auto a = GATHER(Position, hits.at[inner_hit[e]]);
    const Ints outer_hit = bits_of(b.hit);
    const TrackletHelix helix = helix_of_hits(
        model, a, b.at, hits, IN_LANE(inner_hit[e]), [&](int e) LAMBDA { return lane(outer_hit, e); }, field,
        b.k_margin, b.k_limit);
    const Floats miss = miss_of(helix.z0, bits_of(b.frame)), inverse_r = 1.f / b.at.r;
    u32 lanes = first_lanes(count) &
                lanes_set(model.accepts(helix, a.r, b.at.r, inverse_r, miss, b.owned, b.k_margin, b.k_limit, b.slack));
    if (!HAS_QUEUES && !lanes) return;

    const Mask opens = model.may_open(b.phi);
    const Ints none = {};
    TrackletWords<Floats> words;
    words.shape = model.shape_of(helix, b.hit_variance, inverse_r);
    words.t_scattering = helix.scattering * helix.sec2, words.path = helix.path;
    if (chance.most)
      lanes &= lanes_set(ChanceCells::window2(model, words.shape.k_variance, words.t_scattering,
                                              words.shape.t_hit_variance) <= b.widest2);
    words.outer = b.hit, words.inner = float_of(load(inner_hit)), words.regions = b.owned.neighbours;
    words.chain = float_of(opens ? none + 2 : none), words.reach = float_of(none + 2);
    words.link_and_opens = float_of((opens ? none + (1 << 16) : none) + model.link_number);
    push_lanes<Tracklet>(emit, lanes, outer_hit, words);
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

  // `list_searches` goes on at this hit, and at this region of the hit's frame.
  struct Cursor {
    int hit, region;
  };
  // Queues the searches of the hits from `next` to `end`, which are of one frame, until they end or the queue is full.
  // Returns the new length of the queue.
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
            if (queued > SEARCHES - WIDTH) return next.hit = first + e, next.region = region, queued;
            repeat(searches.hit, queued, first + e), repeat(searches.frame, queued, frame);
            enqueue(searches.region, queued, first_one + region,
                    first_lanes(regions_count - region) & arrived_regions(lane(arrived, e), need, region));
          }
      }
    }
    next.hit = min(first, end), next.region = 0;
    return queued;
  }

  template <class Emitter>
  DEVICE void operator()(Range outer_hits, Emitter& emit) const {
    Searches searches;
    int queued = 0;
    Cursor next = {};
    for (next.hit = outer_hits.begin; next.hit < outer_hits.end;) {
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

// Drops the tracklets that a user's filter has rejected.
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
  const int* given_hits;  // It has the inner and then the outer hit of each.
  const Tracklet* given;  // It is null for bare pairs of hits.
  Hits hits;
  const FrameCuts* cuts;
  Tracklet* tracklets;
  int* row_of_given;
  FieldMap field;
  TrackletModel model;
  ChanceCells chance;

  // Sets the shape, the scattering, the path and `opens` of a tracklet from its two hits.
  DEVICE void measure(Tracklet& own, int outer, int inner) const {
    const FrameCuts& of_frame = cuts[hits.frame[outer]];
    const auto a = GATHER(Position, hits.at[inner]), b = GATHER(Position, hits.at[outer]);
    const auto variance = hits.variances_on(IN_LANE(outer), model.outer.variance);
    const OwnLimits limits =
        limits_of_search(model, chance, splat(of_frame.limits), b, variance, hits, IN_LANE(outer), IN_LANE(of_frame));
    const BeamPointing pointing = model.pointing_from(b.r, b.z, variance, limits.k_limit, limits.slack);
    const TrackletHelix helix =
        helix_of_hits(model, a, b, hits, IN_LANE(inner), IN_LANE(outer), field, pointing.k_margin, limits.k_limit);
    const TrackletShape<Floats> shape = model.shape_of(helix, pointing.hit_variance, 1.f / b.r);
    own.shape.k = storable(lane(shape.k, 0)), own.shape.k_variance = storable(lane(shape.k_variance, 0), -FAR);
    own.shape.t = storable(lane(shape.t, 0)), own.shape.t_hit_variance = storable(lane(shape.t_hit_variance, 0));
    own.t_scattering = storable(lane(helix.scattering * helix.sec2, 0)), own.path = storable(lane(helix.path, 0));
    own.opens = model.may_open(hits.phi[outer]);
  }

  DEVICE void operator()(int row) const {
    const int number = given_numbers[row], inner = given_hits[2 * number], outer = given_hits[2 * number + 1];
    row_of_given[number] = row;
    Tracklet own = {};
    if (given) {
      const Tracklet& from = given[number];
      own.shape = from.shape, own.t_scattering = from.t_scattering, own.path = from.path, own.opens = from.opens != 0;
    } else {
      measure(own, outer, inner);
    }
    own.outer = outer, own.inner = inner, own.link = (short)model.link_number;
    own.chain = own.opens ? 2 : 0, own.reach = 2;
    tracklets[row] = own;
  }
};

}  // namespace tracker

#define TRACKLETS_KERNELS \
  FRAME_CUTS_KERNELS      \
  EXPAND(FindTracklets)   \
  MAP(DropTracklets)      \
  MAP(LoadTracklets)
