// Cells: two tracklets that share a hit, and whose kink scattering can explain.
//
// The outer tracklet "arrives" at the shared hit, and the inner one "leaves" it. This file queues such pairs and fills
// the lanes; model/cell_cuts.h has the cuts, and model/records.h defines "chain", "reach" and "arrivals".
#pragma once
#include "model/cell_cuts.h"

namespace tracker {

// A cell makes the chain that ends with its inner tracklet longer, and brings it to that tracklet's inner hit.
DEVICE void extend_chain(const Tracklet& outer, Tracklet& inner, int* arrivals) {
  atomic_max(&inner.chain, outer.chain + 1);
  atomic_or(arrivals + inner.inner, arrival(outer.chain + 1, inner.regions));
}

// Fills two narrow columns, with which FindCells passes over most tracklets of a link without reading their records.
struct ListSlopes {
  Items items;
  const Tracklet* tracklets;
  float* slopes;
  float* slope_variances;  // It bounds the tracklet's share of the variance of a kink in t.
  float material;          // This is the most x/X0 that any cell has at the outer hit of these tracklets.
  static constexpr int grain = 4096;

  DEVICE void operator()(Range rows) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      const Tracklet& own = tracklets[row];
      slopes[row] = own.shape.t;
      slope_variances[row] = own.t_scattering * (CellModel::FIRST_LOOK_MATERIAL * material) + own.shape.t_hit_variance;
    }
  }
};

// Joins each tracklet of one link to those that leave its inner hit.
struct FindCells {
  Items items;
  Output<Cell> out;
  Hits hits;
  const FrameCuts* cuts;
  const Link* links;
  const Tracklet* arriving;
  Merged<Tracklet>* leaving;  // This is the same table as `arriving`.
  const int* first_tracklet;  // It has an entry for each hit, in a slot for each link that leaves its layer.
  Merged<int>* arrivals;      // It is null if a filter follows, after which ExtendChains sets them.
  const float* slopes;        // These two columns are null where a hit has too few tracklets for them to pay.
  const float* slope_variances;
  FieldMap field;
  CellModel model;
  Range next_links;
  int slot_size;
  static constexpr int registers = 96;
  static constexpr int grain = 256;
  static constexpr bool is_costly = true;
  static constexpr bool may_explode = true;

  static constexpr int PAIRS = QUEUE_LENGTH<256>;
  // A queue of pairs of an arriving and a leaving tracklet.
  struct Pairs {
    int outer[PAIRS];
    int inner[PAIRS];
    int material[PAIRS];  // It holds the bits of the x/X0 that the leaving link adds at the middle hit.

    // A GPU thread makes a queue of one pair.
    DEVICE static Pairs of_one(int outer, int inner, int material) {
      Pairs one = {};
      one.outer[0] = outer, one.inner[0] = inner, one.material[0] = material;
      return one;
    }
  };

  // Returns the lanes in which a leaving tracklet, of `count` from `first` on, has nearly the slope of an arriving one.
  // This never rejects a pair that the first look would keep.
  DEVICE u32 slopes_may_match(const TrackletShape<float>& outer, int first, int count) const {
    constexpr float rounding = 1.001f;
    const Floats variance = load_first(slope_variances + first, count) + outer.t_hit_variance;
    return first_lanes(count) &
           lanes_set(square(outer.t - load_first(slopes + first, count)) < rounding * model.max_chi2() * variance);
  }

  // Returns the lanes whose pair passes the first look, for the pairs from `first` on.
  DEVICE u32 first_look(const Pairs& pairs, int first) const {
    const auto next = [&](int e) LAMBDA -> const Tracklet& { return leaving[pairs.inner[first + e]]; };
    return lanes_set(model.may_match(GATHER(TrackletShape, arriving[pairs.outer[first + e]].shape),
                                     GATHER(TrackletShape, next(e).shape), EACH(next(e).t_scattering),
                                     float_of(load(pairs.material + first))));
  }

  // The pairs that have passed the first look, with what their fit needs.
  struct Chosen {
    int outer[PAIRS], inner[PAIRS], link[PAIRS], outer_hit[PAIRS], middle_hit[PAIRS], inner_hit[PAIRS];
    float outer_k[PAIRS], inner_k[PAIRS];
  };

  // Returns the limits of the frames of `count` hits. Pairs come in order of frame, so most lanes share theirs.
  DEVICE SearchLimits<Floats> limits_at(const int* hit, int count) const {
    const int frame = hits.frame[hit[0]];
    if (!HAS_QUEUES || frame == hits.frame[hit[min(count, WIDTH) - 1]]) return splat(cuts[frame].limits);
    return GATHER(SearchLimits, cuts[hits.frame[hit[e]]].limits);
  }

  // Fits up to WIDTH of the `count` pairs from `first` on, emits those that are cells, and returns their lanes.
  template <class Emitter>
  DEVICE u32 emit_accepted(const Chosen& chosen, int first, int count, Emitter& emit) const {
    const int *a = chosen.inner_hit + first, *b = chosen.middle_hit + first, *c = chosen.outer_hit + first;
    const auto next = [&](int e) LAMBDA -> const Link& { return links[chosen.link[first + e]]; };
    const auto limits = limits_at(b, count);
    CellVariances variance;
    variance.inner = hits.variances(IN_LANE(a[e]), IN_LANE(next(e).inner_variance));
    variance.middle = hits.variances_on(IN_LANE(b[e]), model.link.inner_variance);
    variance.outer = hits.variances_on(IN_LANE(c[e]), model.outer_variance);
    const CellFit cell =
        model.fit(GATHER(Position, hits.at[a[e]]), GATHER(Position, hits.at[b[e]]), GATHER(Position, hits.at[c[e]]),
                  load(chosen.inner_k + first), load(chosen.outer_k + first), variance,
                  GATHER(LinkMaterial, next(e).material), limits, field);
    const u32 lanes = first_lanes(count) & lanes_set(model.accepts(cell, limits.k_limit));
    CellWords<Floats> words = {};
    words.outer = float_of(load(chosen.outer + first)), words.inner = float_of(load(chosen.inner + first));
    words.shape = cell.shape;
    push_lanes<Cell>(emit, lanes, load(chosen.outer + first), words);
    return lanes;
  }

  // Takes all queued pairs through the first look and the fit.
  template <class Emitter>
  PHASE void flush(Pairs& pairs, int queued, Emitter& emit) const {
    int listed[PAIRS], count = 0;
    pad(pairs.outer, queued), pad(pairs.inner, queued);
    for (int i = 0; i < entries_in(queued); i += WIDTH)
      enqueue(listed, count, i, first_lanes(queued - i) & first_look(pairs, i));
    if (count) fit_listed(pairs, listed, count, emit);
  }

  // Emits the cells among the pairs that are listed, and uses the list up.
  template <class Emitter>
  DEVICE void fit_listed(const Pairs& pairs, int* listed, int count, Emitter& emit) const {
    pad(listed, count);
    Chosen chosen;
    for (int i = 0; i < filled_lanes(count); ++i) {
      const int outer = pairs.outer[next_slot(listed[i])], inner = pairs.inner[next_slot(listed[i])];
      const Tracklet &from = arriving[outer], &to = leaving[inner];
      chosen.outer[i] = outer, chosen.outer_k[i] = from.shape.k, chosen.outer_hit[i] = from.outer;
      chosen.inner[i] = inner, chosen.inner_k[i] = to.shape.k, chosen.inner_hit[i] = to.inner;
      chosen.middle_hit[i] = from.inner, chosen.link[i] = to.link;
      prefetch(hits.at + to.inner), prefetch(hits.at + from.inner);
    }
    int accepted = 0;
    for (int i = 0; i < filled_lanes(count); i += WIDTH)
      enqueue(listed, accepted, i, emit_accepted(chosen, i, count - i, emit));
    for (int i = 0; arrivals && i < accepted; ++i) {
      const int cell = next_slot(listed[next_slot(i)]);
      extend_chain(arriving[chosen.outer[cell]], leaving[chosen.inner[cell]], arrivals);
    }
  }

  // `list_pairs` goes on at this listed tracklet and this link, of whose tracklets it has `taken` so many already.
  struct Cursor {
    int listed, link, taken;
  };
  // Queues the pairs of the `count` tracklets in `chained`, until they end or the queue is full, and returns the
  // queue's length. If it `sifts`, it leaves out those whose slopes differ. It calls nothing, and so keeps all its
  // values in registers.
  template <bool sifts>
  PHASE int list_pairs(Cursor& next, const int* chained, int count, Pairs& pairs, int already) const {
    const Link *const first_link = links + next_links.begin, *const last_link = links + next_links.end;
    const i64 stride = slot_size;
    i64 queued = already, link_number = next.link;
    int taken = next.taken;
    for (i64 i = next.listed; i < count; ++i, link_number = 0) {
      const int outer = chained[next_slot(i)], chain = arriving[outer].chain;
      const int* range = first_tracklet + arriving[outer].inner + link_number * stride;
      prefetch(arriving + outer + PAIRS, 2);
      for (const Link* own = first_link + link_number; own < last_link;) {
        if (__builtin_expect(queued > PAIRS - WIDTH, 0)) {
          next.listed = (int)i, next.link = (int)(own - first_link), next.taken = taken;
          return queued;
        }
        // The range is empty if the chain is too short for that link.
        const int first = range[0] + taken, left = range[chain >= own->need] - first;
        if (sifts) {
          const u32 lanes = slopes_may_match(arriving[outer].shape, first, left);
          repeat(pairs.outer, queued, outer), repeat(pairs.material, queued, bits_of(own->material.at_outer));
          store(pairs.inner + next_slot(queued), first + numbers_of(lanes));
          queued += count_bits(lanes);
          if (left > WIDTH)
            taken += WIDTH;
          else
            taken = 0, ++own, range += stride;
          continue;
        }
        store(pairs.outer + next_slot(queued), outer + FewInts{});
        store(pairs.inner + next_slot(queued), first + few_numbers());
        store(pairs.material + next_slot(queued), bits_of(own->material.at_outer) + FewInts{});
        if (__builtin_expect(left > FEW, 0))
          queued += FEW, taken += FEW;
        else
          queued += left, taken = 0, ++own, range += stride;
      }
    }
    next.listed = count, next.link = next.taken = 0;
    return queued;
  }

  template <class Emitter>
  DEVICE void operator()(Range tracklets, Emitter& emit) const {
    Pairs pairs;
    int queued = 0;
    for (int first = tracklets.begin; first < tracklets.end;) {
      int chained[PAIRS], count = 0;
      for (const int end = min(first + PAIRS, tracklets.end); first < end; ++first)
        chained[next_slot(count)] = first, count += arriving[first].chain >= 2;
      for (Cursor next = {}; next.listed < count;) {
        queued = slopes ? list_pairs<true>(next, chained, count, pairs, queued)
                        : list_pairs<false>(next, chained, count, pairs, queued);
        if (queued > PAIRS - WIDTH) flush(pairs, queued, emit), queued = 0;
      }
    }
    if (HAS_QUEUES) flush(pairs, queued, emit);
  }
};

// Extends the chains through cells that were filtered or given, and drops those that the filter has rejected.
struct ExtendChains {
  Items items;
  const u8* keep;  // It is null if all cells are kept.
  Cell* cells;
  const Tracklet* arriving;
  Merged<Tracklet>* leaving;
  Merged<int>* arrivals;
  static constexpr int grain = 4096;

  DEVICE void operator()(int row) const {
    Cell& cell = cells[row];
    if (keep && !keep[row]) return cell.drop();
    if (arriving[cell.outer].chain) extend_chain(arriving[cell.outer], leaving[cell.inner], arrivals);
  }
};

// Puts given cells into the table, in the places that ListGiven has found for them.
struct LoadCells {
  Items items;
  const int* given_numbers;
  const Cell* given;  // These name their tracklets by the rows of the given table.
  const int* row_of_tracklet;
  Cell* cells;

  DEVICE void operator()(int row) const {
    const Cell& own = given[given_numbers[row]];
    Cell cell = {};
    cell.outer = row_of_tracklet[own.outer], cell.inner = row_of_tracklet[own.inner], cell.shape = own.shape;
    cells[row] = cell;
  }
};

// Sets the reach of the cells of one link, and of their outer tracklets. Links take their turn from the inside out, so
// the reach of the inner tracklets is known.
struct MeasureReach {
  Items items;
  Cell* cells;
  const Tracklet* leaving;
  Tracklet* arriving;
  static constexpr int grain = 4096;

  DEVICE void operator()(Range rows) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      if (row + AHEAD < rows.end) {
        const Cell& later = cells[row + AHEAD];
        prefetch(&leaving[later.inner].reach), prefetch(&arriving[later.outer].reach);
      }
      Cell& cell = cells[row];
      if (!cell.is_dropped()) atomic_max(&arriving[cell.outer].reach, (cell.reach = leaving[cell.inner].reach) + 1);
    }
  }
};

}  // namespace tracker

#define CELLS_KERNELS \
  MAP(ListSlopes)     \
  EXPAND(FindCells)   \
  MAP(ExtendChains)   \
  MAP(LoadCells)      \
  MAP(MeasureReach)
