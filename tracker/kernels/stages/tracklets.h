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
  T k_margin, hit_variance;
  T hit, region;  // These two hold the bits of ints.
};
template <int length>
struct SearchTable {
  ShortTable<SearchFacts, length> facts;
  ShortTable<OwnLimits, length> limits;  // It is filled only if `chance_cells` sets a limit.
};

// Returns the limits that a link takes from those of its frame.
DEVICE OwnLimits<Floats> limits_of_link(const Link& link, const SearchLimits<Floats>& of_frame) {
  OwnLimits<Floats> own = {};
  own.k_limit = of_frame.k_limit_for(link.skipped), own.slack = of_frame.slack * link.material.slack_share;
  return own;
}

// Returns the limits of searches from the hits outer_hit(e), which are at `at` and whose frames have cuts_of(e).
template <class Outer, class Cuts>
DEVICE OwnLimits<Floats> limits_of_search(const TrackletModel& model, const ChanceCells& chance,
                                          const SearchLimits<Floats>& of_frame, const Position<Floats>& at,
                                          const HitVariance<Floats>& variance, const Hits& hits, Outer outer_hit,
                                          Cuts cuts_of) {
  const OwnLimits<Floats> own = limits_of_link(model.link, of_frame);
  if (!chance.most) return own;
  const auto start =
      ChanceCells::start_at(model, at, variance, EACH(hits.density[outer_hit(e)]), EACH(cuts_of(e).targets));
  return chance.limits(model, start, own.k_limit, own.slack);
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
  const int* outer_arrivals;  // It is null if a chain may start at every hit.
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
    SearchTable<SEARCHES> table;
    WindowQueue<SEARCHES> windows;

    // A GPU thread makes a queue of one search.
    DEVICE static Searches of_one(int hit, int frame, int region) {
      Searches one = {};
      one.hit[0] = hit, one.frame[0] = frame, one.region[0] = region;
      return one;
    }
  };

  // Returns the arrivals at the hits from `first` on. Where a chain may start, it is as if every chain had arrived.
  DEVICE Ints arrivals_from(int first) const {
    if (!outer_arrivals) return ~Ints{};
    if (model.link.need > 1) return load(outer_arrivals + first);
    return model.may_open(load(hits.phi + first)) ? ~Ints{} : load(outer_arrivals + first);
  }
  // Returns the lanes whose hit the link applies to, and at which a long enough chain has arrived.
  DEVICE u32 worth_a_search(int first, Ints arrived) const {
    return lanes_set(model.link.applies_at(load(hits.span + first)) & ((arrived & chain_bit(model.link.need)) != 0));
  }

  // One set of lanes of the searches, from `first` on, on its way to its windows.
  struct Aim {
    int first;
    Position<Floats> at;
    Floats phi, k_margin;
    OwnLimits<Floats> limits;
    ZRange<Floats> covered;
    Bins<Floats> bins;
    Window window;
  };
  // Sets the facts and the windows of `count` sets of searches.
  DEVICE void take_aim(Searches& searches, Aim* sets, int count) const {
    const auto variances = [&](const Aim& own) LAMBDA {
      return hits.variances_on(IN_LANE(searches.hit[next_slot(own.first) + e]), model.outer.variance);
    };
    const auto fetch = [&](Aim& own) LAMBDA {
      const int first = next_slot(own.first), *hit = searches.hit + first, *frame = searches.frame + first;
      own.at = GATHER(Position, hits.at[hit[e]]), own.phi = EACH(hits.phi[hit[e]]);
      own.covered = look_up<ZRange>(searches.region + first, IN_LANE(regions[e].covered));
      own.bins = look_up<Bins>(frame, IN_LANE(index.grid(e, model.link.inner).bins()));
      own.limits = limits_of_search(model, chance, look_up<SearchLimits>(frame, IN_LANE(cuts[e].limits)), own.at,
                                    variances(own), hits, IN_LANE(hit[e]), IN_LANE(cuts[frame[e]]));
      if (chance.most) searches.table.limits.set(first, own.limits);
    };
    const auto point = [&](Aim& own) LAMBDA {
      const int first = next_slot(own.first);
      const BeamPointing pointing =
          model.pointing_from(own.at.r, own.at.z, variances(own), own.limits.k_limit, own.limits.slack);
      SearchFacts<Floats> facts;
      facts.at = own.at, facts.k_margin = own.k_margin = pointing.k_margin, facts.hit_variance = pointing.hit_variance;
      facts.hit = float_of(load(searches.hit + first)), facts.region = float_of(load(searches.region + first));
      searches.table.facts.set(first, facts);
    };
    const auto set_window = [&](Aim& own) LAMBDA {
      own.window = model.window(own.at.r, own.at.z, own.phi, variances(own), own.covered, own.k_margin, own.bins,
                                own.limits.k_limit, own.limits.slack);
    };
    in_steps(sets, count, fetch, point, set_window);
  }

  PHASE void set_windows(Searches& searches, int count) const {
    pad(searches.hit, count), pad(searches.frame, count), pad(searches.region, count);
    for_sets<Aim>(count, [&](Aim* sets, int filled) LAMBDA {
      take_aim(searches, sets, filled);
      in_steps(sets, filled, [&](const Aim& own) LAMBDA { searches.windows.set(own.first, own.window, own.bins); });
    });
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

  // One set of lanes of pairs of a search and an inner hit, on its way to becoming tracklets.
  struct Pairs {
    NearbyEntries search;
    const int* inner_hit;
    SearchFacts<Floats> outer;
    Position<Floats> inner;
    TrackletHelix helix;
    OwnLimits<Floats> limits;
    ZRange<Floats> owned;
    Floats miss;  // This is the distance in cm from z0 to the region's nearest vertex, or to the beam spot.
    u32 accepted;
  };

  // Sets what the pairs take from their z regions, of which a set of lanes has few.
  DEVICE void meet_regions(Pairs& own) const {
    const Floats z0 = own.helix.z0;
    ZRange<Floats> owned = {};
    Floats misses = {}, k_limit = {}, slack = {};
    for_distinct(first_lanes(WIDTH), bits_of(own.outer.region), [&](int e, Mask same) LAMBDA {
      const ZRegion& region = regions[lane(bits_of(own.outer.region), e)];
      Floats miss = splat(FAR);
      if (region.vertices.begin == region.vertices.end)
        miss = max(max(region.covered.low - z0, z0 - region.covered.high), 0.f);
      for (int i = region.vertices.begin; i < region.vertices.end; ++i) miss = min(abs(z0 - vertices[i].z), miss);
      const auto take = [&](Floats& all, Floats value) LAMBDA { all = same ? value : all; };
      const ZRange<Floats> its = splat(region.owned);
      take(owned.low, its.low), take(owned.high, its.high), take(owned.variance, its.variance);
      take(owned.neighbours, its.neighbours), take(misses, miss);
      take(k_limit, splat(region.limits.k_limit_for(model.link.skipped)));
      take(slack, splat(region.limits.slack * model.link.material.slack_share));
    });
    own.owned = owned, own.miss = misses, own.limits.k_limit = k_limit, own.limits.slack = slack;
  }

  // Emits the pairs that have passed the cuts.
  template <class Emitter>
  DEVICE void emit_accepted(const Pairs& own, Opened& opened, Emitter& emit) const {
    const SearchFacts<Floats>& b = own.outer;
    const Ints outer_hit = bits_of(b.hit), none = {};
    const Mask opens = model.may_open(model.is_sliced() ? EACH(hits.phi[lane(outer_hit, e)]) : splat(0.f));
    TrackletWords<Floats> words;
    words.shape = model.shape_of(own.helix, b.hit_variance, 1.f / b.at.r);
    words.t_scattering = own.helix.scattering * own.helix.sec2, words.path = own.helix.path;
    u32 lanes = own.accepted;
    if (chance.most)
      lanes &= lanes_set(ChanceCells::window2(model, words.shape.k_variance, words.t_scattering,
                                              words.shape.t_hit_variance) <= own.limits.widest2);
    words.outer = b.hit, words.inner = float_of(load(own.inner_hit)), words.regions = own.owned.neighbours;
    words.chain = float_of(opens ? none + 2 : none), words.reach = float_of(none + 2);
    words.link_and_opens = float_of((opens ? none + (1 << 16) : none) + model.link_number);
    push_lanes<Tracklet>(emit, lanes, outer_hit, words);
    const u32 opening = lanes & lanes_set(opens);
    append(opened.hit, opened.count, opening, load(own.inner_hit));
    append(opened.arrived, opened.count, opening, arrival(none + 2, bits_of(own.owned.neighbours)));
    opened.count += count_bits(opening);
  }

  // Takes `count` sets of pairs, which have their `search` and `inner_hit`, and emits those that are tracklets.
  template <class Emitter>
  DEVICE void join(const SearchTable<SEARCHES>& table, Pairs* sets, int count, Opened& opened, Emitter& emit) const {
    const auto fetch = [&](Pairs& own) LAMBDA {
      own.outer = table.facts.at(own.search), own.inner = GATHER(Position, hits.at[own.inner_hit[e]]);
    };
    const auto set_circle = [&](Pairs& own) LAMBDA { model.set_circle(own.helix, own.inner, own.outer.at); };
    const auto set_slope = [&](Pairs& own) LAMBDA { model.set_slope(own.helix, own.inner, own.outer.at, field); };
    const auto set_limits = [&](Pairs& own) LAMBDA {
      meet_regions(own);
      if (chance.most) own.limits = table.limits.at(own.search);
    };
    const auto set_errors = [&](Pairs& own) LAMBDA {
      const auto outer_hit = [&](int e) LAMBDA { return lane(bits_of(own.outer.hit), e); };
      model.set_errors(own.helix, hits.variances_on(IN_LANE(own.inner_hit[e]), model.inner.variance),
                       hits.variances_on(outer_hit, model.outer.variance), own.outer.k_margin, own.limits.k_limit);
    };
    const auto judge = [&](Pairs& own) LAMBDA {
      const Floats r = own.outer.at.r;
      own.accepted = first_lanes(own.search.count) &
                     lanes_set(model.accepts(own.helix, own.inner.r, r, 1.f / r, own.miss, own.owned,
                                             own.outer.k_margin, own.limits.k_limit, own.limits.slack));
    };
    in_steps(sets, count, fetch, set_circle, set_slope, set_limits, set_errors, judge, [&](const Pairs& own) LAMBDA {
      if (HAS_QUEUES || own.accepted) emit_accepted(own, opened, emit);
    });
  }

  // A GPU thread joins one search with one inner hit.
  template <class Emitter>
  DEVICE void join_one(const SearchTable<SEARCHES>& table, int inner_hit, Emitter& emit) const {
    const int search = 0;
    Pairs own;
    own.search = NearbyEntries::of(&search, 1), own.inner_hit = &inner_hit;
    Opened opened = {};
    join(table, &own, 1, opened, emit);
    announce(opened);
  }

  template <class Emitter>
  PHASE void join_all(const Searches& searches, const WindowHits& found, int count, Emitter& emit) const {
    Opened opened;
    opened.count = 0;
    Pairs sets[SETS];
    for (int first = 0, filled; first < entries_in(count);) {
      for (filled = 0; filled < SETS && first < entries_in(count); first += sets[filled++].search.count) {
        sets[filled].search = NearbyEntries::of(found.window + first, count - first);
        sets[filled].inner_hit = found.hit + first;
      }
      join(searches.table, sets, filled, opened, emit);
    }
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
    const OwnLimits<Floats> limits =
        limits_of_search(model, chance, splat(of_frame.limits), b, variance, hits, IN_LANE(outer), IN_LANE(of_frame));
    const BeamPointing pointing = model.pointing_from(b.r, b.z, variance, limits.k_limit, limits.slack);
    TrackletHelix helix;
    model.set_circle(helix, a, b), model.set_slope(helix, a, b, field);
    model.set_errors(helix, hits.variances_on(IN_LANE(inner), model.inner.variance), variance, pointing.k_margin,
                     limits.k_limit);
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
