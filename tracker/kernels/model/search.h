// This file finds the hits in windows of the grids.
//
// A window holds a hit or two, so a CPU would spend its time on branches and on waiting for memory. It therefore takes
// many windows through three short loops: from windows to runs of bins, from those to runs of hits, and over the hits.
#pragma once
#include "model/grid.h"

namespace tracker {

// A part of a layer, one in each lane. It covers phi +- half_width, in rad, and a range of the span, in cm.
struct Window {
  Floats phi, half_width, span_low, span_high;

  DEVICE Mask holds(Floats hit_span, Floats hit_phi) const {
    const Floats turn = abs(hit_phi - phi);
    return (hit_span >= span_low) & (hit_span <= span_high) & (min(turn, 2 * PI - turn) <= half_width);
  }
};
KEEP_ORDER(Window, MEMBER(phi), MEMBER(half_width), MEMBER(span_low), MEMBER(span_high));

// A list of pairs of a window and a hit in it, in the order of the windows. WIDTH entries of padding follow them.
struct WindowHits {
  static constexpr int LENGTH = QUEUE_LENGTH<256>;
  int window[LENGTH + HAS_QUEUES * WIDTH], hit[LENGTH + HAS_QUEUES * WIDTH];

  // Calls visit(windows, hits) for up to WIDTH of the first `count` pairs at a time. Every lane has a hit to read.
  template <class Visit>
  DEVICE void for_sets(int count, Visit visit) const {
    for (int first = 0; first < entries_in(count);) {
      const auto windows = NearbyEntries::of(window + first, count - first);
      visit(windows, hit + first);
      first += windows.count;
    }
  }
};

// The bins that a window touches. Its first row has `width` bins from `bin` on, and `wrapped` more at the row's start
// if the window crosses phi = pi. Each further one of its `rows` lies `columns` bins later.
struct Footprint {
  Ints bin, columns, rows, width, wrapped;

  // The lanes that are not `wanted` may hold anything, and get no rows.
  DEVICE static Footprint of(const Window& window, const Bins<Floats>& in, Mask wanted) {
    const Ints row = in.row(window.span_low), column = in.column(window.phi - window.half_width),
               all = bits_of(in.columns);
    const Ints count = min(in.column(window.phi + window.half_width) - column + 1, all),
               to_edge = min(count, all - (column & (all - 1)));
    const Ints height = wanted & (count > 0) ? max(in.row(window.span_high) - row + 1, 0) : 0;
    Footprint bins;
    bins.bin = in.bin(row, column), bins.columns = all, bins.rows = height;
    bins.width = to_edge, bins.wrapped = height > 0 ? count - to_edge : 0;
    return bins;
  }
};

#if TRACKER_WIDTH == 1

// A GPU thread has one window, and plain loops keep the fewest registers. The contract is that of the queue below.
template <int on_cpu>
class WindowQueue {
 public:
  DEVICE void set(int, const Window& window, const Bins<Floats>& in, Mask wanted = true) {
    window_ = window, bins_ = Footprint::of(window, in, wanted);
  }

  template <class Visit>
  DEVICE void for_hits(const HitIndex& index, const Hits& hits, int, Visit visit, const int* left_out = nullptr) {
    const int columns = bins_.columns, rows = bins_.rows;
    for (int first = bins_.bin, width = bins_.width, wrapped = bins_.wrapped; width > 0;
         first += width - columns, width = wrapped, wrapped = 0)
      for (int bin = first; bin < first + rows * columns; bin += columns)
        for (int hit = index.first_in(bin), end = index.first_in(bin + width); hit < end; ++hit)
          if (window_.holds(hits.span[hit], hits.phi[hit]) && !(left_out && hit == *left_out)) {
            WindowHits found = {};
            found.hit[0] = hit;
            visit(found, 1);
          }
  }

 private:
  Window window_;
  Footprint bins_;
};

#else

template <int length>
class WindowQueue {
 public:
  // Sets the windows from `first` on.
  DEVICE void set(int first, const Window& window, const Bins<Floats>& in, Mask wanted = Ints{} == 0) {
    const Footprint bins = Footprint::of(window, in, wanted);
    store(phi + first, window.phi), store(half_width + first, window.half_width);
    store(span_low + first, window.span_low), store(span_high + first, window.span_high);
    store(bin + first, bins.bin), store(columns + first, bins.columns);
    store(rows + first, bins.rows), store(rows_left + first, bins.rows);
    store(width + first, bins.width), store(wrapped + first, bins.wrapped);
  }

  // Calls visit(found, pairs) until it has had each unused hit of the first `count` windows, which are then used up.
  // No window finds the hit left_out[window], if that is given.
  template <class Visit>
  DEVICE void for_hits(const HitIndex& index, const Hits& hits, int count, Visit visit, const int* left_out = nullptr) {
    WindowHits found;
    Runs runs;
    int pairs = 0;
    const auto hand_over = [&]() LAMBDA {
      repeat(found.window, pairs, found.window[0]), repeat(found.hit, pairs, found.hit[0]);
      visit(found, pairs);
    };
    for (int window = 0; window < count;) {
      const int listed = list_runs(window, count, runs), filled = look_up(index, runs, listed);
      for (int run = 0; run < filled;) {
        pairs = left_out ? scan<true>(hits, runs, run, filled, found, pairs, left_out)
                         : scan<false>(hits, runs, run, filled, found, pairs, left_out);
        if (pairs > WindowHits::LENGTH - WIDTH) hand_over(), pairs = 0;
      }
    }
    if (pairs) hand_over();
  }

 private:
  static constexpr int RUNS = 256;
  // Each run is first a range of bins, and after `look_up` a range of hits.
  struct Runs {
    int first[RUNS + 1], end[RUNS], window[RUNS];
  };

  float phi[length], half_width[length], span_low[length], span_high[length];
  int bin[length], columns[length], rows[length], rows_left[length], width[length], wrapped[length];

  // Each of the three loops stops where its output is full, and leaves `next` there. Since they call nothing, they keep
  // all their values in registers. This first one lists the runs of bins of the windows.
  PHASE int list_runs(int& next, int count, Runs& runs) {
    i64 listed = 0, w = next;
    while (w < count && listed <= RUNS - FEW) {
      const i64 left = rows_left[w];
      const FewInts bins = bin[w] + few_numbers() * columns[w];
      store(runs.first + listed, bins), store(runs.end + listed, bins + width[w]);
      store(runs.window + listed, (int)w + FewInts{});
      if (__builtin_expect(left <= FEW && !wrapped[w], 1)) {
        listed += left, ++w;
      } else if (left > FEW) {
        listed += FEW, rows_left[w] -= FEW, bin[w] += FEW * columns[w];
      } else {
        listed += left, bin[w] += (left - rows[w] - 1) * columns[w] + width[w];
        rows_left[w] = rows[w], width[w] = wrapped[w], wrapped[w] = 0;
      }
    }
    next = w;
    return listed;
  }

  // Turns runs of bins into runs of hits, drops the empty ones, and returns how many are left.
  PHASE static int look_up(const HitIndex index, Runs& runs, int listed) {
    i64 filled = 0;
    for (i64 i = 0; i < listed; ++i) {
      const int first = index.first_in(runs.first[i]), end = index.first_in(runs.end[i]);
      runs.first[filled] = first, runs.end[filled] = end, runs.window[filled] = runs.window[i];
      filled += first < end;
    }
    return filled;
  }

  // Appends the hits of the runs that lie in their windows to the `count` pairs of `found`, and returns the new count.
  template <bool leaves_out>
  PHASE int scan(const Hits& hits, Runs& runs, int& next, int filled, WindowHits& found, int count,
                 const int* left_out) const {
    const float *const spans = hits.span, *const phis = hits.phi;
    i64 run = next, pairs = count, first = runs.first[run];
    do {
      const i64 w = runs.window[run], end = runs.end[run];
      const Window own = {splat(phi[w]), splat(half_width[w]), splat(span_low[w]), splat(span_high[w])};
      const Ints hit = (int)first + lane_numbers();
      Mask is_inside = (hit < (int)end) & own.holds(load(spans + first), load(phis + first));
      if (leaves_out) is_inside &= hit != left_out[w];
      repeat(found.window, pairs, w);
      store(found.hit + pairs, compressed(hit, lanes_set(is_inside)));
      pairs += count_bits(lanes_set(is_inside));
      const bool is_done = first + WIDTH >= end;
      run += is_done;
      first = max((i64)runs.first[run], (first + WIDTH) & (is_done - 1ll));
    } while (run < filled && pairs <= WindowHits::LENGTH - WIDTH);
    runs.first[run] = first, next = run;
    return pairs;
  }
};

#endif

// Works as `for_hits` does, but calls visit(windows, hits, count) for each set of lanes.
template <class Queue, class Visit>
DEVICE void for_pairs(Queue& windows, const HitIndex& index, const Hits& hits, int count, Visit visit) {
  windows.for_hits(index, hits, count, [&](const WindowHits& found, int pairs) LAMBDA {
    for (int i = 0; i < filled_lanes(pairs); i += WIDTH) visit(found.window + i, found.hit + i, pairs - i);
  });
}

}  // namespace tracker
