// Index: sorts the hits of one layer by (frame, bin, coordinates), and lists the unused ones for each pass.
#pragma once
#include "model/sensor_steps.h"

namespace tracker {

struct Clear {
  Items items;
  int* values;
  static constexpr int grain = 8192;

  DEVICE void operator()(Range range) const {
    for (int i = range.begin; i < range.end; ++i) values[i] = 0;
  }
};

// A hit with its bin. Its r (cm) and phi (rad) are taken from the beam line.
struct alignas(16) Binned {
  float r;
  float phi;
  int bin;
  int turn;  // This is its number among the hits of its bin, which come in no particular order.
};
// The twin of a Binned; see core/layout.h.
template <class T>
struct QUADS BinnedWords {
  T r, phi, bin, turn;
};
WORDS_OF(Binned, BinnedWords, WORD(r), WORD(phi), WORD(bin), WORD(turn));

// Finds the bin of each hit of one layer, and counts the hits of each bin.
struct BinHits {
  Items items;
  const RawHit* raw;  // It holds this layer's hits alone, so its row 0 is the first item.
  const LayerGrid* grids;
  Binned* binned;
  int* counts;
  int* track_starts;
  Layer layer;
  Beam beam;
  int layer_number;
  int layers;

  // Lanes from `count` on repeat the last hit.
  DEVICE void bin_lanes(int first, int count, const RawHit* in, const Bins<Floats>& bins) const {
    const auto at = GATHER(RawStart, words_in<RawStart>(in[min(e, count - 1)]));
    const Floats x = at.x - beam.x_at(at.z), y = at.y - beam.y_at(at.z), r = sqrt(x * x + y * y), phi = atan2(y, x);
    const Ints bin = bins.bin(bins.row(layer.span_of(r, at.z)), bins.column(phi));
    BinnedWords<Floats> words;
    words.r = r, words.phi = phi, words.bin = float_of(bin), words.turn = splat(0.f);
    scatter(words, [&](int e) LAMBDA { return &words_in<BinnedWords>(binned[first + min(e, count - 1)]); });
  }

  DEVICE void operator()(Range hits) const {
    const int base = items.begin->at;
    for (int first = hits.begin, end; first < hits.end; first = end) {
      const LayerGrid& grid = grids[raw[first - base].frame * layers + layer_number];
      const Bins<Floats> bins = splat(grid.bins());
      end = min(hits.end, grid.first_hit + grid.hits);
      for (int hit = first; hit < end; hit += WIDTH) {
        prefetch(raw + (hit - base) + 4 * AHEAD, WIDTH), prefetch(binned + hit + 4 * AHEAD, WIDTH);
        if (HAS_QUEUES && hit + WIDTH > end)
          bin_lanes(hit, end - hit, raw + (hit - base), bins);
        else
          bin_lanes(hit, WIDTH, raw + (hit - base), bins);
      }
      for (int hit = first, to_output = grid.in_output(0); hit < end; ++hit) track_starts[to_output + hit] = -1;
    }
    for (int hit = hits.begin; hit < hits.end; ++hit) binned[hit].turn = atomic_add(counts + binned[hit].bin, 1);
  }
};

// Sums up the counts, so that its offsets are the start of each bin. It only reserves the rows, which FillBins writes.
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

// Lists the hits of each bin as its "members", still in no particular order.
struct FillBins {
  Items items;
  const RawHit* raw;
  const Binned* binned;
  const int* bin_start;
  int* members;
  float* member_z;
  float* member_r;
  float* member_phi;
  int* member_first;  // With `member_end`, this gives the range of the members of the hit's bin.
  int* member_end;
  u8* used;

  DEVICE void operator()(Range hits) const {
    const int base = items.begin->at;
    for (int hit = hits.begin; hit < hits.end; ++hit) {
      const int first = bin_start[binned[hit].bin], end = bin_start[binned[hit].bin + 1],
                member = first + binned[hit].turn;
      members[member] = hit, member_z[member] = raw[hit - base].z, member_r[member] = binned[hit].r;
      member_phi[member] = binned[hit].phi;
      member_first[member] = first, member_end[member] = end;
    }
    for (int hit = hits.begin; hit < hits.end; ++hit) used[hit] = 1;  // It stays 1 where SortBins drops a copy.
  }
};

// Each hit finds its rank in its bin, by z, x and y. Of hits at one position, only one is kept. Of the steps of one
// particle in a sensor, all but the first count as used.
struct SortBins {
  Items items;
  const RawHit* raw;
  const Binned* binned;
  const int* members;
  const float* member_z;
  const float* member_r;
  const float* member_phi;
  const int* member_first;
  const int* member_end;
  SortedHit* sorted;
  u8* used;
  OptionalColumns optional;
  Counter* comparisons;  // This counts the comparisons in crowded bins, where their number is quadratic.
  i64 comparison_limit;
  const LayerGrid* grids;
  StepModel steps;
  int layer_number;
  int layers;

  DEVICE SortedHit whole(int hit, int base) const {
    return {raw[hit - base], binned[hit].r, binned[hit].phi, layer_number};
  }
  DEVICE void place(int hit, int base, int position) const {
    sorted[position] = {raw[hit - base], binned[hit].r, binned[hit].phi, layer_number};
    used[position] = 0;
  }

  // Takes a first look at whether hits at (r, phi, z) can be further steps of the WIDTH members from `first` on, which
  // lie at `their_z`.
  DEVICE Mask may_follow(Floats r, Floats phi, Floats z, int first, Floats their_z) const {
    return steps.may_follow(r, r - load(member_r + first), phi - load(member_phi + first), z - their_z);
  }

  // Tells whether a member's bin has an earlier step of its particle. A bin is far wider than a step, so the few steps
  // that an edge parts cannot make a track of their own.
  PHASE bool follows_a_step(int member, int base) const {
    const SortedHit own = whole(members[member], base);
    const LayerGrid& grid = grids[own.raw.frame * layers + layer_number];
    for (int next = member_first[member], end = member_end[member]; next < end; next += WIDTH) {
      const Mask is_near = may_follow(splat(own.r), splat(own.phi), splat(own.raw.z), next, load(member_z + next));
      for (u32 near = first_lanes(end - next) & lanes_set(is_near) & ~lane_bit(member - next); near; near &= near - 1)
        if (is_further_step(whole(members[next + lowest_bit(near)], base), own, steps, optional, grid)) return true;
    }
    return false;
  }

  DEVICE void sort_one(int member, int base) const {
    constexpr int crowded = 1024;
    const int hit = members[member], first = member_first[member], end = member_end[member];
    if (end - first > crowded && atomic_load(&comparisons->wanted) > comparison_limit) return;
    const RawHit& own = raw[hit - base];
    int position = first;
    u32 near = 0;
    for (int next = first; next < end; next += WIDTH) {
      const Floats z = load(member_z + next);
      const u32 others = first_lanes(end - next) & ~lane_bit(member - next);
      near |= others & lanes_set(may_follow(splat(member_r[member]), splat(member_phi[member]), splat(own.z), next, z));
      position += count_bits(first_lanes(end - next) & lanes_set(z < own.z));
      for (u32 ties = others & lanes_set(z == own.z); ties; ties &= ties - 1) {
        const RawHit& other = raw[members[next + lowest_bit(ties)] - base];
        if (other.x != own.x || other.y != own.y)
          position += other.x != own.x ? other.x < own.x : other.y < own.y;
        else if (optional.prefers(other.row, own.row))
          return;
      }
    }
    if (end - first > crowded) atomic_add(&comparisons->wanted, (i64)(end - first));
    place(hit, base, position);
    if (near) used[position] = follows_a_step(member, base);
  }

  // Sorts WIDTH members from `first` on, each of which moves past its neighbours. It returns false, and has done
  // nothing, unless their bins are small and z alone decides.
  DEVICE bool sort_lanes(int first, int base) const {
    const Ints own = first + lane_numbers(), before = own - load(member_first + first),
               after = load(member_end + first) - own - 1, farthest = max(before, after);
    if (lanes_set(farthest > WIDTH)) return false;
    const Floats z = load(member_z + first), r = load(member_r + first), phi = load(member_phi + first);
    Ints position = own;
    Mask is_tied = own != own, is_near = is_tied;
    for (int distance = 1; lanes_set(farthest >= distance); ++distance) {
      const Floats earlier = before >= distance ? load(member_z + first - distance) : -3e38f,
                   later = after >= distance ? load(member_z + first + distance) : 3e38f;
      position += (later < z ? 1 : 0) - (earlier > z ? 1 : 0);
      is_tied |= (earlier == z) | (later == z);
      is_near |= may_follow(r, phi, z, first - distance, earlier) | may_follow(r, phi, z, first + distance, later);
    }
    if (lanes_set(is_tied)) return false;
    prefetch(sorted + first + 4 * AHEAD, WIDTH);
    int positions[WIDTH];
    store_for_lanes(positions, position);
    const SortBins own_copy = *this;  // The compiler knows that stores of bytes cannot change a copy.
    for (int e = 0; e < WIDTH; ++e) own_copy.place(own_copy.members[first + e], base, positions[e]);
    for_lanes(lanes_set(is_near), [&](int e) LAMBDA { used[positions[e]] = follows_a_step(first + e, base); });
    return true;
  }

  DEVICE void operator()(Range range) const {
    const int base = items.begin->at, end = items.end->at;
    for (int first = range.begin; first < range.end; first += WIDTH) {
      // The lanes read a width to either side.
      if (HAS_QUEUES && first - WIDTH >= base && first + WIDTH <= min(range.end, end - WIDTH) &&
          sort_lanes(first, base))
        continue;
      for (int member = first; member < min(first + WIDTH, range.end); ++member) sort_one(member, base);
    }
  }
};

// Lists the sorted hits that no earlier pass has put on a track.
struct ListUnused {
  Items items;
  Output<int> out;
  const u8* used;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(Range sorted, Emitter& emit) const {
    list_items(emit, sorted, [&](int first) LAMBDA { return load(used + first) == 0; });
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
  OptionalColumns optional;
  int* arrivals;
  u64* claims;
  u32* overlap_claims;
  u8* taken;
  Layer surface;
  Beam beam;
  int layer_number;

  // Returns the unused hits per cm^2 in this row of bins and its two neighbours:
  //   density = count / (2 pi r * height of the rows) + floor_per_rad2 / r^2.
  // The floor stands for the noise that the few hits of a nearly empty frame cannot show.
  DEVICE float density_at(const LayerGrid& grid, int row) const {
    constexpr float floor_per_rad2 = 0.02f;
    const int low = max(row - 1, 0), high = min(row + 2, grid.rows);
    const int count =
        index.first_in(grid.first_bin + high * grid.columns) - index.first_in(grid.first_bin + low * grid.columns);
    const float radius = surface.radius_at(grid.span_low + 0.5f * (low + high) / grid.rows_per_cm);
    return count * grid.rows_per_cm / ((high - low) * (2 * PI) * radius) + floor_per_rad2 / square(radius);
  }

  DEVICE void set_densities(Range hits) const {
    for (int first = hits.begin; first < hits.end;) {
      const LayerGrid& grid = index.grid(frame[first], layer_number);
      for (const int last = min(hits.end, index.unused(grid).end); first < last;) {
        const int row = grid.bins().row(span[first]);
        const int end = min(last, index.first_in(grid.first_bin + (row + 1) * grid.columns));
        const float nearby = density_at(grid, row);
        for (; first < end; first += WIDTH) store_first(density + first, hits.end - first, splat(nearby));
        first = end;
      }
    }
  }

  PHASE void set_variances(Range hits) const {
    for (int i = hits.begin; i < hits.end; ++i)
      variance[i] = optional.variance_of(sorted[sorted_number[i]].raw.row, surface, (at[i].z - beam.z) / at[i].r);
  }

  // Fills the columns for `count` hits from `first` on. The other lanes repeat the last hit.
  DEVICE void fill_lanes(int first, int count) const {
    const auto hit = [&](int e) LAMBDA { return first + min(e, count - 1); };
    const auto raw = GATHER(RawStart, words_in<RawStart>(sorted[sorted_number[hit(e)]].raw));
    const auto rest = GATHER(SortedEnd, sorted[sorted_number[hit(e)]].end());
    scatter(Position<Floats>{raw.x - beam.x_at(raw.z), raw.y - beam.y_at(raw.z), raw.z, rest.r},
            [&](int e) LAMBDA { return at + hit(e); });
    store_first(span + first, count, surface.span_of(rest.r, raw.z));
    store_first(phi + first, count, rest.phi), store_first(frame + first, count, bits_of(rest.frame));
  }

  DEVICE void operator()(Range hits) const {
    int first = hits.begin;
    for (; first + WIDTH <= hits.end; first += WIDTH) {
      if (HAS_QUEUES && first + 6 * WIDTH <= hits.end)
        UNROLL for (int e = 0; e < WIDTH; ++e) prefetch(&sorted[sorted_number[first + 5 * WIDTH + e]].raw.row);
      fill_lanes(first, WIDTH);
    }
    if (HAS_QUEUES && first < hits.end) fill_lanes(first, hits.end - first);
    set_densities(hits);
    if (variance) set_variances(hits);
    for (int i = hits.begin; i < hits.end; ++i) arrivals[i] = 0;
    for (int i = hits.begin; i < hits.end; ++i) claims[i] = ~0ull;
    for (int i = hits.begin; i < hits.end; ++i) overlap_claims[i] = ~0u;
    for (int i = hits.begin; i < hits.end; ++i) taken[i] = 0;
    for (int i = hits.begin; i < hits.end; ++i) layer[i] = layer_number;
  }
};

// The kernels below serve the stage functions, whose tables come from the host or go there. The host knows hits by
// their rows.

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
  int* hit_of_row;  // This holds 1 + the hit, so that it stays 0 for a row that the pass does not see.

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
  const int* owners;       // This gives each item's entry in `first_given`, or -1.
  const int* first_given;  // This gives the first record of each owner, by which the records are sorted.
  const short* links;      // This gives each record's link. If it is null, the records of any link are taken.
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
