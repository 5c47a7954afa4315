// Select: chooses among candidates that share hits, adds a second hit where sensors overlap, and keeps the tracks.
//
// The choice equals a serial greedy one by (score, candidate number):
// in each round all undecided candidates claim their hits, those that own all of theirs win, and those whose
// hits are all still free try again. Only a followed candidate may give up hits, and then counts as a new one.
#pragma once
#include "core/team.h"
#include "model/field.h"
#include "model/grid.h"
#include "model/records.h"

namespace tracker {

struct Candidates {
  const Candidate* rows;
  const int* hits;
  int max_hits;

  DEVICE const int* hits_of(int candidate) const { return hits + (i64)candidate * max_hits; }
  // Lower is better.
  DEVICE u64 key(int candidate) const {
    const int bits = bits_of(rows[candidate].score);
    return (u64)(u32)(bits < 0 ? bits : ~bits & 0x7fffffff) << 32 | (u32)candidate;
  }

  DEVICE void claim(int candidate, u64* claims) const {
    const u64 own = key(candidate);
    const int* hit = hits_of(candidate);
    for (int i = 0, count = rows[candidate].hits; i < count; ++i) atomic_min(claims + hit[i], own);
  }
  // One that a filter has dropped has no hits, and neither wins nor tries again.
  DEVICE bool take_if_owned(int candidate, const u64* claims, u8* taken) const {
    const int* hit = hits_of(candidate);
    const int count = rows[candidate].hits;
    for (int i = 0; i < count; ++i)
      if ((int)(u32)claims[hit[i]] != candidate) return false;
    for (int i = 0; i < count; ++i) taken[hit[i]] = 1;
    return count;
  }
  DEVICE bool is_free(int candidate, const u8* taken) const {
    const int* hit = hits_of(candidate);
    for (int i = 0; i < rows[candidate].hits; ++i)
      if (taken[hit[i]]) return false;
    return rows[candidate].hits;
  }
  DEVICE void release(int candidate, u64* claims) const {
    for (int i = 0; i < rows[candidate].hits; ++i) atomic_store(claims + hits_of(candidate)[i], ~0ull);
  }
};

// A followed candidate has taken the best hit of each layer with no second choice, so it may give up a few to a winner.
// Each takes its share of the score along, and costs a hole.
struct Losers {
  Candidate* rows;  // null in a pass that does not follow
  int* hits;
  const u8* layer;
  float min_score;
  int min_layers;

  static constexpr int HITS_FOR_ONE_LOST = 4;
  static constexpr float HOLE = 3.f;

  DEVICE bool goes_on(const Candidates& all, int candidate, const u8* taken) const {
    if (all.is_free(candidate, taken)) return true;
    if (!rows) return false;
    Candidate& own = rows[candidate];
    int* hit = hits + (i64)candidate * all.max_hits;
    int lost = 0, layers = 0;
    for (int i = 0, last = -1; i < own.hits; ++i) {
      if (!taken[hit[i]])
        layers += layer[hit[i]] != last, last = layer[hit[i]];
      else if (HITS_FOR_ONE_LOST * ++lost > own.hits)
        return false;
    }
    if (layers < min_layers) return false;
    const float score = own.score - lost * (abs(own.score) / own.hits + HOLE);
    if (!(score > min_score)) return false;
    int kept = 0;
    for (int i = 0; i < own.hits; ++i)
      if (!taken[hit[i]]) hit[kept++] = hit[i];
    own.score = score, own.hits = kept;
    return true;
  }
};

// In each kernel of a round, `undecided` lists the candidates. It is null in the first round, which has them all.
struct ClaimHits {
  Items items;
  Candidates candidates;
  const int* undecided;
  u64* claims;

  DEVICE void operator()(int item) const { candidates.claim(undecided ? undecided[item] : item, claims); }
};

struct TakeHits {
  Items items;
  Candidates candidates;
  const int* undecided;
  const u64* claims;
  u8* taken;
  u8* won;

  DEVICE void operator()(int item) const {
    const int candidate = undecided ? undecided[item] : item;
    won[candidate] = candidates.take_if_owned(candidate, claims, taken);
  }
};

struct ListUndecided {
  Items items;
  Output<int> out;
  Candidates candidates;
  Losers losers;
  const int* undecided;
  const u8* taken;
  u64* claims;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const int candidate = undecided ? undecided[item] : item;
    if (!losers.goes_on(candidates, candidate, taken)) return;
    emit.push(item, candidate);
    candidates.release(candidate, claims);
  }
};

// One item runs as many more rounds as the few that are left need, so that the host does not have to ask.
struct FinishRounds {
  Items items;
  Candidates candidates;
  Losers losers;
  int* undecided;
  const Counter* count;
  u64* claims;
  u8* taken;
  u8* won;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int) const {
    for (int left = count->at; left;) {
      const auto for_each = [&](auto work) LAMBDA {
        for (int i = team_rank(); i < left; i += TEAM_SIZE) work(undecided[i]);
        team_sync();
      };
      for_each([&](int candidate) LAMBDA { candidates.claim(candidate, claims); });
      for_each([&](int candidate) LAMBDA { won[candidate] = candidates.take_if_owned(candidate, claims, taken); });
      left =
          team_compact(undecided, left, [&](int i) LAMBDA { return losers.goes_on(candidates, undecided[i], taken); });
      for_each([&](int candidate) LAMBDA { candidates.release(candidate, claims); });
    }
  }
};

struct ListWinners {
  Items items;
  Output<int> out;
  const u8* won;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(int candidate, Emitter& emit) const {
    emit.push_if(won[candidate], candidate, candidate);
  }
};

// Where sensors overlap, a track leaves two hits on a layer. Each hit of a winner looks for such an overlap hit.
struct FindOverlapHits {
  Items items;
  Candidates candidates;
  const int* winners;
  Hits hits;
  HitIndex index;
  const Layer* layers;
  const u8* taken;
  int* overlap_hits;    // for each hit of a winner: the other hit, or -1
  int* overlap_claims;  // for each of those: the lowest hit that wants it
  FieldMap field;
  Conditions conditions;
  float mass2;  // a kaon's, so that the scattering of most slow particles is covered
  float max_chi2;
  float min_separation;
  static constexpr int grain = 32;

  // Bounds on the sine of half the turn between two hits, and on the cosine of the angle to the radius, which keep the
  // formulas finite for a track that curls.
  static constexpr float MAX_HALF_SINE = 0.9f, MIN_COSINE = 0.2f;
  // A gap in z between two sensors of a disc counts as this much path: that of a track at eta = 1.1, were it shallow.
  static constexpr float PATH_PER_Z = 2.5f;

  // A track at one of its hits. (ux, uy) is its direction, and (cosine, sine) the same from the radius.
  struct Crossing {
    Floats x, y, z, r, ux, uy, cosine, sine, t, sec2, over_chord, curvature;
    HitVariance<Floats> variance;
    Floats path_per_depth, scattering, across_variance, z_variance;
    Mask is_disc;
  };

  // The direction comes from the chord to a neighbouring hit, which lies further out if `sign` is -1.
  DEVICE Crossing crossing(const Position<Floats>& at, const Position<Floats>& from, Floats sign, float k,
                           const Layer* const* layer, const HitVariance<Floats>& variance) const {
    const Floats dx = at.x - from.x, dy = at.y - from.y, chord = sqrt(dx * dx + dy * dy) * sign,
                 over_chord = 1.f / chord;
    Floats curvature = splat(k);
    if (!field.is_uniform())
      curvature *= field
                       .bending(at.x - dx * (1 / 3.f), at.y - dy * (1 / 3.f), at.z - (at.z - from.z) * (1 / 3.f),
                                dx * over_chord, dy * over_chord, (at.z - from.z) * over_chord)
                       .turn;
    const Floats half_sine = clamp(0.5f * chord * curvature, -MAX_HALF_SINE, MAX_HALF_SINE),
                 half_cosine = sqrt(1.f - square(half_sine));
    const Floats ux = (dx * half_cosine - dy * half_sine) * over_chord,
                 uy = (dy * half_cosine + dx * half_sine) * over_chord;
    const Floats t = (at.z - from.z) / arc(chord, curvature), sec2 = 1.f + t * t;
    const Floats cosine = max((at.x * ux + at.y * uy) / at.r, MIN_COSINE), sine = (at.x * uy - at.y * ux) / at.r;

    const Mask is_disc = EACH_INT(layer[e]->is_disc) != 0;
    const Floats steep = t < 0.f ? min(t, -GRAZING_SLOPE) : max(t, GRAZING_SLOPE),
                 per_depth = 1.f / (is_disc ? steep : cosine);
    const Floats scattering = conditions.scattering(k * k, sec2, mass2) * EACH(layer[e]->effective_thickness) *
                              (is_disc ? abs(per_depth) : 1.f);
    return {at.x,
            at.y,
            at.z,
            at.r,
            ux,
            uy,
            cosine,
            sine,
            t,
            sec2,
            over_chord,
            curvature,
            variance,
            per_depth,
            scattering,
            variance.across_at_square(square(sine)),
            variance.along(t),
            is_disc};
  }

  // The stretch of the track that lies within the layer, and four sigma around it. The slope is taken 5 % larger for
  // its error, and hit errors count thrice: both hits, and the direction.
  DEVICE static Window<Floats> window(const Crossing& at, Floats depth_low, Floats depth_high) {
    const Floats depth = at.is_disc ? at.z : at.r, span = at.is_disc ? at.r : at.z;
    const Floats before = (depth_low - depth) * at.path_per_depth, after = (depth_high - depth) * at.path_per_depth;
    const Floats reach = max(abs(before), abs(after)), slope = 1.05f * (at.is_disc ? at.cosine : at.t);
    const Floats margin =
        4.f * sqrt(3.f * (at.is_disc ? at.variance.r : at.z_variance) + at.scattering * at.sec2 * square(reach));
    const Floats half_width =
        (reach * abs(at.sine) + 4.f * sqrt(3.f * at.across_variance + at.scattering * square(reach))) /
        (at.r * at.cosine);
    return {splat(0.f), half_width, span + min(before * slope, after * slope) - margin,
            span + max(before * slope, after * slope) + margin};
  }

  // Of another hit against the track in lane e, or FAR if it is too near to be on another sensor. With f the path to it
  // over the chord, hit errors add up to 2 (1 + f + f^2) variances.
  DEVICE float chi2_of(const Position<float>& to, const Crossing& at, int e, const Layer& layer) const {
    const float gx = to.x - lane(at.x, e), gy = to.y - lane(at.y, e), gz = to.z - lane(at.z, e);
    const float ux = lane(at.ux, e), uy = lane(at.uy, e), cosine = lane(at.cosine, e), sine = lane(at.sine, e);
    const float ahead = gx * ux + gy * uy, path = layer.is_disc ? gz * lane(at.path_per_depth, e) : ahead;
    const float across = gy * ux - gx * uy - 0.5f * lane(at.curvature, e) * path * path;
    const float f = abs(path * lane(at.over_chord, e)), spread = 2 * (1 + f + f * f),
                blur = lane(at.scattering, e) * path * path;
    // On a disc the path is known from z, and the rest is split as the sensor measures it.
    const float off_rphi = across * cosine + (ahead - path) * sine, off_r = (ahead - path) * cosine - across * sine;
    const float chi2 = layer.is_disc ? square(off_rphi) / (spread * lane(at.variance.rphi, e) + 2 * blur) +
                                           square(off_r) / (spread * lane(at.variance.r, e) + 2 * blur)
                                     : square(across) / (spread * lane(at.across_variance, e) + blur) +
                                           square(gz - lane(at.t, e) * path) /
                                               (spread * lane(at.z_variance, e) + blur * lane(at.sec2, e));
    return abs(layer.is_disc ? PATH_PER_Z * gz : path) > min_separation ? chi2 : FAR;
  }

  // Searches around the hits from `first` on, one in each lane.
  DEVICE void search(const int* track, int count, int first, float k) const {
    int own[WIDTH], neighbour[WIDTH];
    const Layer* layer[WIDTH];
    const LayerGrid* grid[WIDTH];
    for (int e = 0; e < WIDTH; ++e) {
      const int i = min(first + e, count - 1);
      own[e] = track[i], neighbour[e] = track[i ? i - 1 : 1];
      layer[e] = layers + hits.layer[own[e]];
      grid[e] = &index.grid(hits.frame[own[e]], hits.layer[own[e]]);
    }
    const Crossing at =
        crossing(GATHER(Position, hits.at[own[e]]), GATHER(Position, hits.at[neighbour[e]]),
                 EACH(first + e ? 1.f : -1.f), k, layer, hits.variances(IN_LANE(own[e]), IN_LANE(layer[e]->variance)));
    Window<Floats> windows = window(at, EACH(grid[e]->depth_low), EACH(grid[e]->depth_high));
    windows.phi = EACH(hits.phi[own[e]]);
    const HitIndex::Bins bins = index.bins_of(hits, grid, windows, first_lanes(count - first));

    for (int e = 0; e < min(WIDTH, count - first); ++e) {
      int found = -1;
      float best = max_chi2;
      index.scan(hits, *grid[e], window_in_lane(windows, e), bins.rows(e), bins.columns(e),
                 [&](int first_hit, u32 lanes) LAMBDA {
                   for (lanes &= ~lane_bit(own[e] - first_hit); lanes; lanes &= lanes - 1) {
                     const int other = first_hit + lowest_bit(lanes);
                     const float chi2 = chi2_of(hits.at[other], at, e, *layer[e]);
                     if ((chi2 < best) & !taken[other]) best = chi2, found = other;
                   }
                 });
      overlap_hits[own[e]] = found;
      if (found >= 0) atomic_min(overlap_claims + found, own[e]);
    }
  }

  DEVICE void operator()(int item) const {
    const Candidate& winner = candidates.rows[winners[item]];
    if (HAS_QUEUES && item + 1 < items.end->at)
      for (int i = 0, next = winners[item + 1]; i < candidates.rows[next].hits; ++i) {
        const int hit = candidates.hits_of(next)[i];
        prefetch(hits.at + hit), prefetch(hits.frame + hit), prefetch(hits.phi + hit), prefetch(overlap_hits + hit);
      }
    for (int first = 0; first < winner.hits; first += WIDTH)
      search(candidates.hits_of(winners[item]), winner.hits, first, winner.k);
  }
};

struct KeepTracks {
  Items items;
  Candidates candidates;
  const int* winners;
  const int* sorted_number;
  const SortedHit* sorted;
  const LayerGrid* grids;
  const Layer* layers;
  const int* overlap_hits;  // null if the candidates have theirs
  const int* overlap_claims;
  u8* used;
  TrackHit* track_hits;
  int* track_starts;  // in the order of the output: the sorted hit there, if a track starts with it
  int layer_count;
  static constexpr int grain = 128;

  DEVICE void operator()(int item) const {
    const Candidate& winner = candidates.rows[winners[item]];
    const int* track = candidates.hits_of(winners[item]);
    int next = -1;
    const auto prepend = [&](int hit) LAMBDA {
      used[hit] = 1;
      track_hits[hit] = {next, winner.k};
      next = hit;
    };
    for (int i = winner.hits - 1; i >= 0; --i) {
      const int own = sorted_number[track[i]], overlap = overlap_hits ? overlap_hits[track[i]] : -1;
      if (overlap < 0 || overlap_claims[overlap] != track[i]) {
        prepend(own);
        continue;
      }
      const int other = sorted_number[overlap];
      const Layer& layer = layers[sorted[own].layer];
      const auto depth = [&](int hit) LAMBDA { return layer.depth_of(sorted[hit].r, sorted[hit].raw.z); };
      const bool is_inside = layer.comes_first(depth(other), depth(own));
      prepend(is_inside ? own : other);
      prepend(is_inside ? other : own);
    }
    track_starts[grids[sorted[next].raw.frame * layer_count + sorted[next].layer].in_output(next)] = next;
  }
};

// The tracks of all passes, in order of frame and innermost hit.
struct ListTracks {
  Items items;
  Output<int> out;
  const int* track_starts;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(int place, Emitter& emit) const {
    emit.push_if(track_starts[place] >= 0, place, track_starts[place]);
  }
};

struct ListTrackHits {
  Items items;
  Output<int> out;
  const int* first_hits;
  const TrackHit* track_hits;
  float* curvatures;

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    curvatures[track] = track_hits[first_hits[track]].k;
    for (int hit = first_hits[track]; hit >= 0; hit = track_hits[hit].next) emit.push(track, hit);
  }
};

struct ListRows {
  Items items;
  const int* sorted_numbers;
  const SortedHit* sorted;
  int* rows;
  static constexpr int grain = 4096;

  DEVICE void operator()(int i) const { rows[i] = sorted[sorted_numbers[i]].raw.row; }
};

// For given tracks, which may share hits: notes the row of each hit at its place in the output, for ListGiven.
struct PlaceRows {
  Items items;
  const int* sorted_number;
  const SortedHit* sorted;
  const LayerGrid* grids;
  int* rows;
  int layer_count;

  DEVICE void operator()(int hit) const {
    const SortedHit& own = sorted[sorted_number[hit]];
    rows[grids[own.raw.frame * layer_count + own.layer].in_output(sorted_number[hit])] = own.raw.row;
  }
};

// As ListTrackHits. A given track is a candidate, as LoadCandidates takes it.
struct LoadTrackHits {
  Items items;
  Output<int> out;
  const int* given_numbers;
  const Candidate* given;
  const int* given_hits;
  const int* sorted_number;
  float* curvatures;

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    const Candidate& own = given[given_numbers[track]];
    curvatures[track] = own.k;
    for (int i = 0; i < own.hits; ++i) emit.push(track, sorted_number[given_hits[own.road + i]]);
  }
};

}  // namespace tracker

#define SELECT_KERNELS  \
  MAP(ClaimHits)        \
  MAP(TakeHits)         \
  EXPAND(ListUndecided) \
  MAP(FinishRounds)     \
  EXPAND(ListWinners)   \
  MAP(FindOverlapHits)  \
  MAP(KeepTracks)       \
  EXPAND(ListTracks)    \
  EXPAND(ListTrackHits) \
  MAP(ListRows)         \
  MAP(PlaceRows)        \
  EXPAND(LoadTrackHits)
