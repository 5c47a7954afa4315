// This is the tracklet kernel in its plainest form: one thread for each outer hit, plain loops, and no queue. A GPU
// runs it twice, to count and to fill. It takes the arguments of FindTracklets, calls its formulas, and gives the same
// bytes.
#include "stages/tracklets.h"

using namespace tracker;

static_assert(WIDTH == 1, "a host build needs TRACKER_SCALAR");

template <class Visit>
DEVICE void for_each_hit(const FindTracklets& kernel, const Bins<float>& grid, const Window& window, Visit visit) {
  const int first_column = grid.column(window.phi - window.half_width), all = bits_of(grid.columns);
  const int columns = min(grid.column(window.phi + window.half_width) - first_column + 1, all);
  const int to_edge = min(columns, all - (first_column & (all - 1)));
  for (int column = 0, width = to_edge; width > 0; column += width, width = columns - column)
    for (int row = grid.row(window.span_low); row <= grid.row(window.span_high); ++row) {
      const int bin = grid.bin(row, first_column + column);
      for (int hit = kernel.index.first_in(bin), end = kernel.index.first_in(bin + width); hit < end; ++hit)
        if (window.holds(kernel.hits.span[hit], kernel.hits.phi[hit])) visit(hit);
    }
}

template <class Emitter>
DEVICE void find_directly(const FindTracklets& kernel, int hit, Emitter& emit) {
  const int frame = kernel.hits.frame[hit], arrived = kernel.arrivals_from(hit);
  if (!kernel.worth_a_search(hit, arrived)) return;
  const int first = kernel.first_region[frame], end = kernel.first_region[frame + 1];
  for (int region = first; region < end; ++region) {
    if (!(arrived_regions(arrived, kernel.model.link.need, region - first) & 1)) continue;
    auto search = FindTracklets::Searches::of_one(hit, frame, region);
    FindTracklets::Aim aim = {};
    kernel.take_aim(search, &aim, 1);
    for_each_hit(kernel, aim.bins, aim.window, [&](int inner) LAMBDA { kernel.join_one(search.table, inner, emit); });
  }
}

struct DirectTracklets : FindTracklets {
  static constexpr bool is_costly = false;

  template <class Emitter>
  DEVICE void operator()(int hit, Emitter& emit) const {
    find_directly(*this, hit, emit);
  }
};

#ifdef __CUDA_ARCH__
#include "cuda_entries.h"
EXPAND(DirectTracklets)
#endif
