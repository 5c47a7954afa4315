// Index: sorts the hits of one layer by (frame, bin, coordinates), and lists the unused ones for each pass.
#pragma once
#include "model/grid.h"

namespace tracker {

struct Clear {
  Items items;
  int* values;
  static constexpr int grain = 8192;

  DEVICE void operator()(Range range) const {
    for (int i = range.begin; i < range.end; ++i) values[i] = 0;
  }
};

struct Binned {
  float r;
  float phi;
  int bin;
  int turn;  // among the hits of its bin, in no particular order
};

struct BinHits {
  Items items;
  const RawHit* raw;  // this layer's alone, so it starts at the first item
  const LayerGrid* grids;
  Binned* binned;
  int* counts;
  Layer layer;
  Beam beam;
  int layer_number;
  int layers;

  DEVICE void operator()(Range hits) const {
    const int base = items.begin->at;
    for (int first = hits.begin, count; first < hits.end; first += count) {
      const RawHit* in = raw + (first - base);
      const LayerGrid& grid = grids[in->frame * layers + layer_number];
      count = min(min(hits.end, grid.first_hit + grid.hits) - first, WIDTH);
      const auto at = GATHER(RawStart, *(const RawStart<float>*)(in + min(e, count - 1)));
      const Floats x = at.x - beam.x_at(at.z), y = at.y - beam.y_at(at.z), r = sqrt(x * x + y * y), phi = atan2(y, x);
      const Ints bin =
          grid.first_bin + grid.row(layer.span_of(r, at.z)) * grid.columns + (grid.column(phi) & (grid.columns - 1));
      for (int e = 0; e < count; ++e)
        binned[first + e] = {lane(r, e), lane(phi, e), lane(bin, e), atomic_add(counts + lane(bin, e), 1)};
    }
  }
};

// Its offsets are the start of each bin. The rows are only reserved; FillBins writes them.
struct ScanBins {
  Items items;
  Output<int> out;
  const int* counts;
  static constexpr int grain = 8192;

  template <class Emitter>
  DEVICE void operator()(int bin, Emitter& emit) const {
    emit.reserve(bin, counts[bin]);
  }
};

struct FillBins {
  Items items;
  const RawHit* raw;
  const Binned* binned;
  const int* bin_start;
  const LayerGrid* grids;
  int* members;
  float* member_z;
  u8* used;
  int* track_starts;
  int layer_number;
  int layers;

  DEVICE void operator()(int hit) const {
    const int member = bin_start[binned[hit].bin] + binned[hit].turn;
    const RawHit& own = raw[hit - items.begin->at];
    members[member] = hit;
    member_z[member] = own.z;
    used[hit] = 1;  // stays so where SortBins drops a copy
    track_starts[grids[own.frame * layers + layer_number].in_output(hit)] = -1;
  }
};

// Each hit finds its rank in its bin, by z, x and y. Of hits at one position, only one is kept.
struct SortBins {
  Items items;
  const RawHit* raw;
  const Binned* binned;
  const int* bin_start;
  const int* members;
  const float* member_z;
  SortedHit* sorted;
  u8* used;
  GivenErrors errors;
  Counter* comparisons;  // made in crowded bins, where the cost is quadratic
  i64 comparison_limit;
  int layer_number;

  // The other columns decide first, so that the order of the input shows only in the hit's index.
  DEVICE bool is_preferred(const RawHit& hit, const RawHit& copy) const {
    for (int i = 3; i < HIT_FLOATS; ++i)
      if ((&hit.x)[i] != (&copy.x)[i]) return (&hit.x)[i] < (&copy.x)[i];
    const float* const columns[] = {errors.sigma_u, errors.sigma_v, errors.strip_angle};
    UNROLL for (int i = 0; i < 3; ++i) {
      if (columns[i] && columns[i][hit.row] != columns[i][copy.row]) return columns[i][hit.row] < columns[i][copy.row];
    }
    return hit.row < copy.row;
  }

  DEVICE void operator()(int member) const {
    constexpr int crowded = 1024;
    const int base = items.begin->at, hit = members[member], first = bin_start[binned[hit].bin],
              end = bin_start[binned[hit].bin + 1];
    if (end - first > crowded && atomic_load(&comparisons->wanted) > comparison_limit) return;
    const RawHit& own = raw[hit - base];
    int position = first;
    for (int next = first; next < end; next += WIDTH) {
      const Floats z = load(member_z + next);
      position += count_bits(first_lanes(end - next) & lanes_set(z < own.z));
      for (u32 ties = first_lanes(end - next) & lanes_set(z == own.z) & ~lane_bit(member - next); ties;
           ties &= ties - 1) {
        const RawHit& other = raw[members[next + lowest_bit(ties)] - base];
        if (other.x != own.x || other.y != own.y)
          position += other.x != own.x ? other.x < own.x : other.y < own.y;
        else if (is_preferred(other, own))
          return;
      }
    }
    if (end - first > crowded) atomic_add(&comparisons->wanted, (i64)(end - first));
    sorted[position] = {own, binned[hit].r, binned[hit].phi, layer_number};
    used[position] = 0;
  }
};

struct ListUnused {
  Items items;
  Output<int> out;
  const u8* used;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(int sorted, Emitter& emit) const {
    emit.push_if(!used[sorted], sorted, sorted);
  }
};

// Fills the columns of Hits, and resets what a pass keeps for each hit.
struct GatherUnused {
  Items items;
  const int* sorted_number;
  const SortedHit* sorted;
  HitIndex index;
  Position<float>* at;
  float* span;
  float* phi;
  float* density;
  int* frame;
  u8* layer;
  HitVariance<float>* variance;
  GivenErrors errors;
  int* arrivals;
  u64* claims;
  int* overlap_claims;
  u8* taken;
  Layer surface;
  Beam beam;

  // From this row and its neighbours. The floor stands for what the hits of a nearly empty frame cannot show.
  DEVICE float density_at(const LayerGrid& grid, int row) const {
    constexpr float floor_per_rad2 = 0.02f;
    const int low = max(row - 1, 0), high = min(row + 2, grid.rows);
    const int count =
        index.first_in(grid.first_bin + high * grid.columns) - index.first_in(grid.first_bin + low * grid.columns);
    const float radius = surface.radius_at(grid.span_low + 0.5f * (low + high) / grid.rows_per_cm);
    return count * grid.rows_per_cm / ((high - low) * (2 * PI) * radius) + floor_per_rad2 / square(radius);
  }

  DEVICE void operator()(Range hits) const {
    const Beam own_beam = beam;
    for (int first = hits.begin, end; first < hits.end; first = end) {
      const SortedHit& leader = sorted[sorted_number[first]];
      const LayerGrid& grid = index.grid(leader.raw.frame, leader.layer);
      const int row = grid.row(surface.span_of(leader.r, leader.raw.z));
      const float nearby = density_at(grid, row);
      end = min(hits.end, index.first_in(grid.first_bin + (row + 1) * grid.columns));
      for (int i = first; i < end; ++i) {
        const SortedHit hit = sorted[sorted_number[i]];
        at[i] = {hit.raw.x - own_beam.x_at(hit.raw.z), hit.raw.y - own_beam.y_at(hit.raw.z), hit.raw.z, hit.r};
        span[i] = surface.span_of(hit.r, hit.raw.z);
        phi[i] = hit.phi;
        density[i] = nearby;
        frame[i] = hit.raw.frame;
      }
    }
    for (int i = hits.begin; variance && i < hits.end; ++i)
      variance[i] = errors.variance_of(sorted[sorted_number[i]].raw.row, surface);
    for (int i = hits.begin; i < hits.end; ++i) arrivals[i] = 0;
    for (int i = hits.begin; i < hits.end; ++i) claims[i] = ~0ull;
    for (int i = hits.begin; i < hits.end; ++i) overlap_claims[i] = 0x7fffffff;
    for (int i = hits.begin; i < hits.end; ++i) taken[i] = 0;
    for (int i = hits.begin, own = sorted[sorted_number[i]].layer; i < hits.end; ++i) layer[i] = own;
  }
};

// The rest is for a part of the plan, whose tables come from the host or go there. The host knows hits by their rows.

struct MarkUsed {
  Items items;
  const SortedHit* sorted;
  const u8* is_row_used;
  u8* used;

  DEVICE void operator()(int hit) const {
    if (!used[hit]) used[hit] = is_row_used[sorted[hit].raw.row];
  }
};

struct PairWithRows {
  Items items;
  const int* sorted_number;
  const SortedHit* sorted;
  int* row_of_hit;
  int* hit_of_row;  // plus one, so that it stays 0 for a row that the pass does not see

  DEVICE void operator()(int hit) const { hit_of_row[row_of_hit[hit] = sorted[sorted_number[hit]].raw.row] = hit + 1; }
};

// Turns the rows that given tables name into hits. If one has none, nothing that was given is loaded.
struct NumberGivenHits {
  Items items;
  const int* hit_of_row;
  int* given_hits;
  Counter* unknown;

  DEVICE void operator()(int i) const {
    given_hits[i] = hit_of_row[given_hits[i]] - 1;
    if (given_hits[i] < 0) atomic_max(&unknown->turn, 1);
  }
};

// Lays given records out as a stage would have emitted them: for each item, the numbers of those that belong to it.
struct ListGiven {
  Items items;
  Output<int> out;
  const int* owners;       // from an item to its entry in `first_given`, or -1
  const int* first_given;  // records come sorted by owner
  const short* links;      // for each record; null to take those of any link
  const Counter* unknown;
  int link;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const int owner = unknown->turn ? -1 : owners[item];
    if (owner < 0) return;
    for (int given = first_given[owner]; given < first_given[owner + 1]; ++given)
      emit.push_if(!links || links[given] == link, item, given);
  }
};

}  // namespace tracker

#define INDEX_KERNELS  \
  MAP(Clear)           \
  MAP(BinHits)         \
  EXPAND(ScanBins)     \
  MAP(FillBins)        \
  MAP(SortBins)        \
  EXPAND(ListUnused)   \
  MAP(GatherUnused)    \
  MAP(MarkUsed)        \
  MAP(PairWithRows)    \
  MAP(NumberGivenHits) \
  EXPAND(ListGiven)
