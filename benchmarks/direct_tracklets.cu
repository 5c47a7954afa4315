// The tracklet kernel as it would be written for CUDA alone: one thread for each outer hit, plain loops, and no queue
// or span. It takes the arguments of FindTracklets, calls its formulas, and gives the same bytes.
#include "tracklets.h"

static_assert(WIDTH == 1, "a host build needs TRACKER_SCALAR");

template <class Emitter>
DEVICE void find_directly(const FindTracklets& a, int hit, Emitter& emit) {
  if (!a.worth_a_search(hit)) return;
  const int frame = a.hits.frame[hit];
  const Sheet& sheet = a.grid.sheet(frame, a.link.inner);
  const Span aims = {a.first_target[frame], a.first_target[frame + 1]};
  if (!sheet.hits || aims.begin == aims.end) return;
  const FindTracklets::Scene scene = {sheet,
                                      {a.targets[aims.begin].seeds.begin, a.targets[aims.end - 1].seeds.end},
                                      aims,
                                      a.outlooks[frame].k_limit[a.link.skipped],
                                      a.outlooks[frame].slack};

  const int reached = !a.outer_arrivals || a.may_open(a.hits.phi[hit]) ? ~0 : a.outer_arrivals[hit];
  for (int target = aims.begin; target < aims.end; ++target) {
    if (!(reached & target_bit(a.link.need, target - aims.begin))) continue;
    FindTracklets::Searches search = {1, {hit}, {target}};
    const int only = 0;
    a.grid.for_hits(a.hits, scene.sheet, a.window(search, only, scene),
                    [&](int inner) LAMBDA { a.join(search, &only, &inner, 1, scene, emit); });
  }
}

#ifdef __CUDA_ARCH__
#include "cuda_entries.h"

DEVICE void count_directly(const FindTracklets& a) {
  count_items(a, [&](int hit, auto& emit) { find_directly(a, hit, emit); });
}

// With the launch bounds of the product's entries.
ENTRY(DirectTracklets_count, FindTracklets, count_directly)
ENTRY(DirectTracklets_fill, FindTracklets, fill_items)
#endif
