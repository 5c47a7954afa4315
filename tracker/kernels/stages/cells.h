// Cells: two tracklets that share a hit, and whose kink scattering can explain.
//
// The outer tracklet "arrives" at the shared hit, and the inner one "leaves" it. This file queues such pairs and fills
// the lanes; model/cell_cuts.h has the cuts, and model/records.h defines "chain", "reach" and "arrivals".
#pragma once
#include "model/cell_cuts.h"

namespace tracker {

// A cell brings a chain of this length to its inner tracklet, and that chain's `arrival` to the tracklet's inner hit.
DEVICE void extend_chain(Tracklet& inner, int chain, int arrived, int* arrivals) {
  atomic_max(&inner.chain, chain);
  atomic_or(arrivals + inner.inner, arrived);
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
  };

  // Returns the lanes in which a leaving tracklet, of `count` from `first` on, has nearly the slope of an arriving one.
  // This never rejects a pair that the first look would keep.
  DEVICE u32 slopes_may_match(const TrackletShape<float>& outer, int first, int count) const {
    constexpr float rounding = 1.001f;
    const Floats variance = load_first(slope_variances + first, count) + outer.t_hit_variance;
    return first_lanes(count) &
           lanes_set(square(outer.t - load_first(slopes + first, count)) < rounding * model.max_chi2() * variance);
  }

  // The pairs that have passed the first look, with what their fit needs. The curvatures are the bits of floats.
  struct Chosen {
    static constexpr int ROOM = PAIRS + HAS_QUEUES * WIDTH;
    int outer[ROOM], inner[ROOM], link[ROOM], outer_hit[ROOM], middle_hit[ROOM], inner_hit[ROOM];
    int outer_k[ROOM], inner_k[ROOM];
  };

  // Takes the first look at up to WIDTH of `count` pairs of tracklets. Appends those that pass to the `already` chosen,
  // and returns their number.
  DEVICE int choose(const int* outer, const int* inner, int count, Chosen& chosen, int already) const {
    const auto from = GATHER(TrackletShape, arriving[outer[e]].shape),
               to = GATHER(TrackletShape, leaving[inner[e]].shape);
    const auto from_ends = GATHER(TrackletEnds, words_in<TrackletEnds>(arriving[outer[e]])),
               to_ends = GATHER(TrackletEnds, words_in<TrackletEnds>(leaving[inner[e]]));
    const Ints link =
        next_links.end - next_links.begin == 1 ? Ints{} + next_links.begin : EACH_INT(leaving[inner[e]].link);
    Floats material = {};
    for (int next = next_links.begin; HAS_QUEUES && next < next_links.end; ++next)
      material = link == next ? splat(links[next].material.at_outer) : material;
    if (!HAS_QUEUES) material = splat(links[lane(link, 0)].material.at_outer);
    const u32 lanes = first_lanes(count) & lanes_set(model.may_match(from, to, to_ends.t_scattering, material));
    const auto keep = [&](int* column, Ints values) LAMBDA { append(column, already, lanes, values); };
    keep(chosen.outer, load(outer)), keep(chosen.inner, load(inner)), keep(chosen.link, link);
    keep(chosen.outer_hit, bits_of(from_ends.outer)), keep(chosen.middle_hit, bits_of(from_ends.inner));
    keep(chosen.inner_hit, bits_of(to_ends.inner));
    keep(chosen.outer_k, bits_of(from.k)), keep(chosen.inner_k, bits_of(to.k));
    return count_bits(lanes);
  }

  // Returns the limits of the frames of `count` hits. Pairs come in order of frame, so most lanes share theirs.
  DEVICE SearchLimits<Floats> limits_at(const int* hit, int count) const {
    const int frame = hits.frame[hit[0]];
    if (!HAS_QUEUES || frame == hits.frame[hit[min(count, WIDTH) - 1]]) return splat(cuts[frame].limits);
    return GATHER(SearchLimits, cuts[hits.frame[hit[e]]].limits);
  }

  // The inner tracklets of the new cells, with the lengths and the arrivals of the chains that those bring.
  struct Extended {
    int count, inner[Chosen::ROOM], chain[Chosen::ROOM], arrived[Chosen::ROOM];
  };

  // One set of lanes of the chosen pairs, from `first` on, on its way to becoming cells.
  struct Triplets {
    int first;
    Position<Floats> a, b, c;
    Floats k_limit, slack;
    CellFit cell;
  };

  // Fits `count` sets of the `total` chosen pairs, and emits those that are cells.
  template <class Emitter>
  DEVICE void fit(const Chosen& chosen, int total, Triplets* sets, int count, Extended& extended, Emitter& emit) const {
    const auto of = [&](const Triplets& own, const int* column) LAMBDA { return column + next_slot(own.first); };
    const auto fetch = [&](Triplets& own) LAMBDA {
      const int *a = of(own, chosen.inner_hit), *b = of(own, chosen.middle_hit), *c = of(own, chosen.outer_hit);
      own.a = GATHER(Position, hits.at[a[e]]), own.b = GATHER(Position, hits.at[b[e]]);
      own.c = GATHER(Position, hits.at[c[e]]);
      const auto limits = limits_at(b, total - own.first);
      own.k_limit = limits.k_limit, own.slack = limits.slack;
    };
    const auto set_circle = [&](Triplets& own) LAMBDA { model.set_circle(own.cell, own.a, own.b, own.c); };
    const auto set_kink = [&](Triplets& own) LAMBDA {
      model.set_kink(own.cell, own.a, own.b, own.c, float_of(load(of(own, chosen.inner_k))), field);
    };
    const auto set_scattering = [&](Triplets& own) LAMBDA {
      model.set_scattering(own.cell, float_of(load(of(own, chosen.outer_k))), own.k_limit);
    };
    const auto set_chi2 = [&](Triplets& own) LAMBDA {
      const int* link = of(own, chosen.link);
      CellVariances variance;
      variance.inner = hits.variance ? GATHER(HitVariance, hits.variance[of(own, chosen.inner_hit)[e]])
                                     : look_up<HitVariance>(link, IN_LANE(links[e].inner_variance));
      variance.middle = hits.variances_on(IN_LANE(of(own, chosen.middle_hit)[e]), model.link.inner_variance);
      variance.outer = hits.variances_on(IN_LANE(of(own, chosen.outer_hit)[e]), model.outer_variance);
      model.set_chi2(own.cell, own.a.r, own.b.r, float_of(load(of(own, chosen.inner_k))), variance,
                     look_up<LinkMaterial>(link, IN_LANE(links[e].material)), own.slack);
    };
    const auto emit_accepted = [&](const Triplets& own) LAMBDA {
      const u32 lanes = first_lanes(total - own.first) & lanes_set(model.accepts(own.cell, own.k_limit));
      if (!lanes) return;
      const int *outer = of(own, chosen.outer), *inner = of(own, chosen.inner);
      CellWords<Floats> words = {};
      words.outer = float_of(load(outer)), words.inner = float_of(load(inner)), words.shape = own.cell.shape;
      push_lanes<Cell>(emit, lanes, load(outer), words);
      const Ints chain = EACH_INT(arriving[outer[e]].chain) + 1;
      append(extended.inner, extended.count, lanes, load(inner)), append(extended.chain, extended.count, lanes, chain);
      append(extended.arrived, extended.count, lanes, arrival(chain, EACH_INT(leaving[inner[e]].regions)));
      extended.count += count_bits(lanes);
    };
    in_steps(sets, count, fetch, set_circle, set_kink, set_scattering, set_chi2, emit_accepted);
  }

  // Emits the cells among `count` chosen pairs, and extends the chains through them.
  template <class Emitter>
  DEVICE void fit_chosen(Chosen& chosen, int count, Emitter& emit) const {
    pad(chosen.outer, count), pad(chosen.inner, count), pad(chosen.link, count);
    pad(chosen.outer_hit, count), pad(chosen.middle_hit, count), pad(chosen.inner_hit, count);
    Extended extended;
    extended.count = 0;
    for_sets<Triplets>(count,
                       [&](Triplets* sets, int filled) LAMBDA { fit(chosen, count, sets, filled, extended, emit); });
    for (int i = 0; arrivals && i < extended.count; ++i) {
      const int cell = next_slot(i);
      extend_chain(leaving[extended.inner[cell]], extended.chain[cell], extended.arrived[cell], arrivals);
    }
  }

  // Takes all queued pairs through the first look and the fit.
  template <class Emitter>
  PHASE void flush(Pairs& pairs, int queued, Emitter& emit) const {
    Chosen chosen;
    int count = 0;
    pad(pairs.outer, queued), pad(pairs.inner, queued);
    for (int i = 0; i < entries_in(queued); i += WIDTH)
      count += choose(pairs.outer + i, pairs.inner + i, queued - i, chosen, count);
    if (count) fit_chosen(chosen, count, emit);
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
          repeat(pairs.outer, queued, outer);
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
    Tracklet& inner = leaving[cell.inner];
    if (const int before = arriving[cell.outer].chain)
      extend_chain(inner, before + 1, arrival(before + 1, (int)inner.regions), arrivals);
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
      if (row + AHEAD < rows.end) prefetch(&leaving[cells[row + AHEAD].inner].reach);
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
