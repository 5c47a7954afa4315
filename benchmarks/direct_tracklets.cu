// The tracklet kernel as it would be written for CUDA alone: one thread for each outer hit, plain loops, and no
// queue. It takes the arguments of FindTracklets, calls its formulas, and gives the same bytes.
#include "stages/tracklets.h"

using namespace tracker;

static_assert(WIDTH == 1, "a host build needs TRACKER_SCALAR");

template <class Emitter>
DEVICE void find_directly(const FindTracklets& kernel, int hit, Emitter& emit) {
  const int frame = kernel.hits.frame[hit];
  if (!kernel.worth_a_search(hit) || !kernel.has_anything_to_find(frame)) return;
  const auto context = kernel.context_of(frame);
  const int arrived = kernel.arrivals_at(hit), only = 0;
  for (int region = context.regions.begin; region < context.regions.end; ++region) {
    if (!(arrived & region_bit(kernel.model.link.need, region - context.regions.begin))) continue;
    FindTracklets::Searches search = {1, {hit}, {region}};
    kernel.index.for_hits(kernel.hits, context.grid, kernel.windows(search, only, context),
                          [&](int inner) LAMBDA { kernel.join(search, &only, &inner, 1, context, emit); });
  }
}

#ifdef __CUDA_ARCH__
#include "cuda_entries.h"

DEVICE void count_directly(const FindTracklets& kernel) {
  count_items(kernel, [&](int hit, auto& emit) { find_directly(kernel, hit, emit); });
}

// With the launch bounds of the product's entries.
ENTRY(DirectTracklets_count, FindTracklets, count_directly)
ENTRY(DirectTracklets_fill, FindTracklets, fill_items)
#endif
