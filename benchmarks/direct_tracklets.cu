// The tracklet kernel as it would be written for CUDA alone: one thread for each outer hit, plain loops, and no queue,
// span or entry template. It takes the arguments of FindTracklets, calls its formulas, and gives the same bytes.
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

  const int reached = a.may_open(a.hits.phi[hit]) ? ~0 : a.outer_arrivals[hit];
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
  const Span share = share_of_block(a.items);
  i64 sum = 0, total = 0;
  for (int hit = share.begin + (int)threadIdx.x; hit < share.end; hit += (int)blockDim.x) {
    Counter<Tracklet> counter = {0};
    find_directly(a, hit, counter);
    sum += a.out.offsets[hit] = counter.count;
  }
  if (share.begin < share.end) scan_block(sum, total);
  if (threadIdx.x == 0) a.out.block_totals[blockIdx.x] = total;
}

DEVICE void fill_directly(const FindTracklets& a) {
  const Span share = share_of_block(a.items);
  if (share.begin == share.end && blockIdx.x > 0) return;
  i64 own_before = 0, own_all = 0, before, all;
  for (int block = threadIdx.x; block < (int)gridDim.x; block += (int)blockDim.x) {
    own_all += a.out.block_totals[block];
    if (block < (int)blockIdx.x) own_before += a.out.block_totals[block];
  }
  scan_block(own_before, before);
  scan_block(own_all, all);

  const int start = a.out.start->at;
  const bool fits = start + all <= a.out.capacity;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *a.out.end = {a.out.start->wanted + all, fits ? start + (int)all : start, 0};
    a.out.offsets[a.items.end->at] = a.out.end->at;
  }
  int next = fits ? start + (int)before : start;
  for (int first = share.begin; first < share.end; first += (int)blockDim.x) {
    const int hit = first + (int)threadIdx.x, count = hit < share.end && fits ? a.out.offsets[hit] : 0;
    i64 total;
    const int offset = next + (int)scan_block(count, total);
    next += (int)total;
    if (hit < share.end) a.out.offsets[hit] = offset;
    Filler<Tracklet> rows = {a.out.rows + offset};
    if (count) find_directly(a, hit, rows);
  }
}

// With the launch bounds of the product's entries.
ENTRY(DirectTracklets_count, FindTracklets, count_directly)
ENTRY(DirectTracklets_fill, FindTracklets, fill_directly)
#endif
