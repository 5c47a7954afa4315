// Sorts the hits of one layer by (frame, bin, coordinates), and lists the unused ones for each pass.
#pragma once
#include "grid.h"

// Kernels load its four floats at once.
struct RawHit {
  float x;
  float y;
  float z;
  float sensor_phi;  // FAR if the input has none
  int row;           // in the batch's input
  int frame;
};

struct Binned {
  float r;
  float phi;
  int bin;
  int turn;  // among the hits of its bin, in no particular order
};

struct SortedHit {
  RawHit raw;
  float r;
  float phi;
  int layer;
};

struct ClearBins {
  Items items;
  int* counts;

  DEVICE void operator()(Span bins) const {
    for (int bin = bins.begin; bin < bins.end; ++bin) counts[bin] = 0;
  }
};

struct BinHits {
  Items items;
  const RawHit* raw;  // this layer's alone, so it starts at the first item
  const Sheet* sheets;
  Binned* binned;
  int* counts;
  Physics physics;
  Layer layer;
  int layer_number;
  int layers;

  DEVICE void operator()(Span hits) const {
    const int base = items.begin->at;
    for (int first = hits.begin, count; first < hits.end; first += count) {
      const RawHit* in = raw + (first - base);
      const Sheet& sheet = sheets[in->frame * layers + layer_number];
      count = least(least(hits.end, sheet.first_hit + sheet.hits) - first, WIDTH);
      const Quads at = EACH_QUAD(in[least(e, count - 1)].x);
      const Floats x = at.first - physics.beam_x, y = at.second - physics.beam_y, r = root(x * x + y * y),
                   phi = azimuth(y, x);
      const Ints bin = sheet.first_bin + sheet.row(layer.span_of(r, at.third)) * sheet.columns +
                       (sheet.column(phi) & (sheet.columns - 1));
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
  const Sheet* sheets;
  int* members;
  float* member_z;
  u8* used;
  int* track_at;
  int layer_number;
  int layers;

  DEVICE void operator()(int hit) const {
    const int slot = bin_start[binned[hit].bin] + binned[hit].turn;
    const RawHit& own = raw[hit - items.begin->at];
    members[slot] = hit;
    member_z[slot] = own.z;
    used[hit] = 1;  // stays so where SortBins drops a copy
    const Sheet& sheet = sheets[own.frame * layers + layer_number];
    track_at[sheet.first_place + hit - sheet.first_hit] = -1;
  }
};

// Each hit finds its rank in its bin. Of hits at one position, only the first is kept.
struct SortBins {
  Items items;
  const RawHit* raw;
  const Binned* binned;
  const int* bin_start;
  const int* members;
  const float* member_z;
  SortedHit* sorted;
  u8* used;
  Mark* comparisons;  // made in crowded bins, where the cost is quadratic
  i64 comparison_limit;
  int layer_number;

  DEVICE void operator()(int slot) const {
    constexpr int crowded = 1024;
    const int base = items.begin->at, hit = members[slot], first = bin_start[binned[hit].bin],
              end = bin_start[binned[hit].bin + 1];
    if (end - first > crowded && atomic_load(&comparisons->wanted) > comparison_limit) return;
    const RawHit& own = raw[hit - base];
    int position = first;
    for (int next = first; next < end; next += WIDTH) {
      const Floats z = load(member_z + next);
      position += count_bits(first_lanes(end - next) & lanes_set(z < own.z));
      for (u32 ties = first_lanes(end - next) & lanes_set(z == own.z) & ~lane_bit(slot - next); ties;
           ties &= ties - 1) {
        const RawHit& other = raw[members[next + lowest_bit(ties)] - base];
        if (other.x != own.x || other.y != own.y)
          position += other.x != own.x ? other.x < own.x : other.y < own.y;
        else if (other.sensor_phi != own.sensor_phi ? other.sensor_phi < own.sensor_phi : other.row < own.row)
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
  DEVICE void operator()(int hit, Emitter& emit) const {
    emit.push_if(!used[hit], hit, hit);
  }
};

// Fills the columns of Hits, and resets what a pass keeps for each hit.
struct GatherUnused {
  Items items;
  const int* ids;
  const SortedHit* sorted;
  Grid grid;
  Position* at;
  float* span;
  float* phi;
  float* density;
  int* frame;
  u8* layer;
  int* arrivals;
  u64* claims;
  int* twin_claims;
  u8* taken;
  Physics physics;
  Layer surface;

  // From this row and its neighbours. The floor stands for what the hits of a nearly empty frame cannot show.
  DEVICE float density_at(const Sheet& sheet, int row) const {
    constexpr float floor_per_rad2 = 0.02f;
    const int low = most(row - 1, 0), high = least(row + 2, sheet.rows);
    const int count =
        grid.first_in(sheet.first_bin + high * sheet.columns) - grid.first_in(sheet.first_bin + low * sheet.columns);
    const float radius = surface.is_disc ? sheet.span_low + 0.5f * (low + high) / sheet.rows_per_cm : surface.position;
    return count * sheet.rows_per_cm / ((high - low) * (2 * PI) * radius) + floor_per_rad2 / square(radius);
  }

  DEVICE void operator()(Span hits) const {
    const Physics beam = physics;
    for (int first = hits.begin, end; first < hits.end; first = end) {
      const SortedHit& leader = sorted[ids[first]];
      const Sheet& sheet = grid.sheet(leader.raw.frame, leader.layer);
      const int row = sheet.row(surface.span_of(leader.r, leader.raw.z));
      const float nearby = density_at(sheet, row);
      end = least(hits.end, grid.first_in(sheet.first_bin + (row + 1) * sheet.columns));
      for (int i = first; i < end; ++i) {
        const SortedHit hit = sorted[ids[i]];
        at[i] = {hit.raw.x - beam.beam_x, hit.raw.y - beam.beam_y, hit.raw.z, hit.r};
        span[i] = surface.span_of(hit.r, hit.raw.z);
        phi[i] = hit.phi;
        density[i] = nearby;
        frame[i] = hit.raw.frame;
      }
    }
    for (int i = hits.begin; i < hits.end; ++i) arrivals[i] = 0;
    for (int i = hits.begin; i < hits.end; ++i) claims[i] = ~0ull;
    for (int i = hits.begin; i < hits.end; ++i) twin_claims[i] = 0x7fffffff;
    for (int i = hits.begin; i < hits.end; ++i) taken[i] = 0;
    for (int i = hits.begin, own = sorted[ids[i]].layer; i < hits.end; ++i) layer[i] = own;
  }
};
