// Select: chooses among candidates that share hits, adds a second hit where sensors overlap, and keeps the tracks.
//
// The choice equals a serial greedy one by (score, candidate number):
// in each round all undecided candidates claim their hits, those that own all of theirs win, and those whose
// hits are all still free try again. Only a followed candidate may give up hits, and then counts as a new one.
#pragma once
#include "core/team.h"
#include "model/field.h"
#include "model/records.h"
#include "model/search.h"

namespace tracker {

struct Candidates {
  const Candidate* rows;
  const int* hits;
  int max_hits;

  DEVICE const int* hits_of(int candidate) const { return hits + (i64)candidate * max_hits; }
  // A claim has the rounds that are still to be launched in its two highest bits, then the candidate's rank, and
  // then its number, which limits.candidates keeps below 2^30. The lowest wins, so those of earlier rounds lapse.
  static constexpr int NUMBER_BITS = 30;
  DEVICE void claim(int candidate, int rounds_left, u64* claims) const {
    const u64 own = ((u64)rounds_left << 32 | rows[candidate].rank()) << NUMBER_BITS | (u32)candidate;
    const int* hit = hits_of(candidate);
    for (int i = 0, count = rows[candidate].hits; i < count; ++i) atomic_min(claims + hit[i], own);
  }
  // One that a filter has dropped has no hits, and neither wins nor tries again.
  DEVICE bool take_if_owned(int candidate, const u64* claims, u8* taken) const {
    const int* hit = hits_of(candidate);
    const int count = rows[candidate].hits;
    for (int i = 0; i < count; ++i)
      if ((int)(claims[hit[i]] % (1 << NUMBER_BITS)) != candidate) return false;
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

// For the first round.
struct ClaimHits {
  Items items;
  Candidates candidates;
  u64* claims;
  int rounds_left;

  DEVICE void operator()(int candidate) const { candidates.claim(candidate, rounds_left, claims); }
};

// In each kernel of a round, `undecided` lists the candidates. It is null in the first round, which has them all.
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

// Those that try again also claim their hits for the next round.
struct ListUndecided {
  Items items;
  Output<int> out;
  Candidates candidates;
  Losers losers;
  const int* undecided;
  const u8* taken;
  u64* claims;
  int rounds_left;  // after this one
  static constexpr bool has_offsets = false;

  template <class Emitter>
  DEVICE void operator()(int item, Emitter& emit) const {
    const int candidate = undecided ? undecided[item] : item;
    if (!losers.goes_on(candidates, candidate, taken)) return;
    emit.push(item, candidate);
    candidates.claim(candidate, rounds_left, claims);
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
      for_each([&](int candidate) LAMBDA { won[candidate] = candidates.take_if_owned(candidate, claims, taken); });
      left =
          team_compact(undecided, left, [&](int i) LAMBDA { return losers.goes_on(candidates, undecided[i], taken); });
      for_each([&](int candidate) LAMBDA { candidates.release(candidate, claims); });
      for_each([&](int candidate) LAMBDA { candidates.claim(candidate, 0, claims); });
    }
  }
};

struct ListWinners {
  Items items;
  Output<int> out;
  const u8* won;
  static constexpr int grain = 4096;
  static constexpr bool has_offsets = false;

  template <class Emitter>
  DEVICE void operator()(Range candidates, Emitter& emit) const {
    list_items(emit, candidates, [&](int first) LAMBDA { return load(won + first) != 0; });
  }
};

// A track at one of its hits. (ux, uy) is its direction, and (cosine, sine) the same from the radius.
template <class T>
struct Crossing {
  T x, y, z, ux, uy, cosine, sine, t, over_chord, curvature, path_per_depth, scattering, rphi_variance, r_variance,
      z_variance;
  T is_disc_bits;

  DEVICE Mask is_disc() const { return bits_of(is_disc_bits) != 0; }
  DEVICE T sec2() const { return 1.f + t * t; }
  DEVICE T across_variance() const { return rphi_variance + r_variance * square(sine); }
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
  u32* overlap_claims;  // for each of those: the lowest hit that wants it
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

  static constexpr int SEARCHES = QUEUE_LENGTH<128>;
  // The hits that wait for their search. A track's direction comes from the chord to a neighbouring hit, which lies
  // further out if `sign` is -1.
  struct Searches {
    int own[SEARCHES], neighbour[SEARCHES];
    float sign[SEARCHES], k[SEARCHES], best_chi2[SEARCHES];
    ShortTable<Crossing, SEARCHES> crossings;
    WindowQueue<SEARCHES> windows;
  };

  DEVICE Crossing<Floats> crossing(const Position<Floats>& at, const Position<Floats>& from, Floats sign, Floats k,
                                   Floats is_disc_bits, Floats thickness, const HitVariance<Floats>& variance) const {
    const Floats dx = at.x - from.x, dy = at.y - from.y, chord = sqrt(dx * dx + dy * dy) * sign,
                 over_chord = 1.f / chord;
    Floats curvature = k;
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

    const Mask is_disc = bits_of(is_disc_bits) != 0;
    const Floats steep = t < 0.f ? min(t, -GRAZING_SLOPE) : max(t, GRAZING_SLOPE),
                 per_depth = 1.f / (is_disc ? steep : cosine);
    const Floats scattering = conditions.scattering(k * k, sec2, mass2) * thickness * (is_disc ? abs(per_depth) : 1.f);
    return {at.x,
            at.y,
            at.z,
            ux,
            uy,
            cosine,
            sine,
            t,
            over_chord,
            curvature,
            per_depth,
            scattering,
            variance.rphi,
            variance.r,
            variance.along(t),
            is_disc_bits};
  }

  // The stretch of the track that lies within the layer, and four sigma around it. The slope is taken 5 % larger for
  // its error, and hit errors count thrice: both hits, and the direction.
  DEVICE static Window window(const Crossing<Floats>& on, Floats r, Floats phi, const Bins<Floats>& bins) {
    const Mask is_disc = on.is_disc();
    const Floats depth = is_disc ? on.z : r, span = is_disc ? r : on.z;
    const Floats before = (bins.depth_low - depth) * on.path_per_depth,
                 after = (bins.depth_high - depth) * on.path_per_depth;
    const Floats reach = max(abs(before), abs(after)), slope = 1.05f * (is_disc ? on.cosine : on.t);
    const Floats margin =
        4.f * sqrt(3.f * (is_disc ? on.r_variance : on.z_variance) + on.scattering * on.sec2() * square(reach));
    const Floats half_width =
        (reach * abs(on.sine) + 4.f * sqrt(3.f * on.across_variance() + on.scattering * square(reach))) /
        (r * on.cosine);
    return {phi, half_width, span + min(before * slope, after * slope) - margin,
            span + max(before * slope, after * slope) + margin};
  }

  // Of another hit against the track, or FAR if it is too near to be on another sensor. With f the path to it over the
  // chord, hit errors add up to 2 (1 + f + f^2) variances.
  DEVICE Floats chi2_of(const Position<Floats>& to, const Crossing<Floats>& on) const {
    const Mask is_disc = on.is_disc();
    const Floats gx = to.x - on.x, gy = to.y - on.y, gz = to.z - on.z;
    const Floats ahead = gx * on.ux + gy * on.uy, path = is_disc ? gz * on.path_per_depth : ahead;
    const Floats across = gy * on.ux - gx * on.uy - 0.5f * on.curvature * path * path;
    const Floats f = abs(path * on.over_chord), spread = 2.f * (1.f + f + f * f), blur = on.scattering * path * path;
    // On a disc the path is known from z, and the rest is split as the sensor measures it.
    const Floats off_rphi = across * on.cosine + (ahead - path) * on.sine,
                 off_r = (ahead - path) * on.cosine - across * on.sine;
    const Floats chi2 = square(is_disc ? off_rphi : across) /
                            (is_disc ? spread * on.rphi_variance + 2.f * blur : spread * on.across_variance() + blur) +
                        square(is_disc ? off_r : gz - on.t * path) /
                            (is_disc ? spread * on.r_variance + 2.f * blur : spread * on.z_variance + blur * on.sec2());
    return abs(is_disc ? PATH_PER_Z * gz : path) > min_separation ? chi2 : FAR;
  }

  PHASE void set_windows(Searches& searches, int count) const {
    for (int i = 0; HAS_QUEUES && i < count; ++i) {
      const int hit = searches.own[i];
      prefetch(hits.at + hit), prefetch(hits.frame + hit), prefetch(hits.phi + hit), prefetch(hits.layer + hit);
      overlap_hits[hit] = -1;
    }
    if (!HAS_QUEUES) overlap_hits[searches.own[0]] = -1;
    pad(searches.own, count), pad(searches.neighbour, count);
    for (int first = 0; first < (HAS_QUEUES ? count : 1); first += WIDTH) {
      const int* own = searches.own + first;
      const auto layer = [&](int e) LAMBDA -> const Layer& { return layers[hits.layer[own[e]]]; };
      const auto at = GATHER(Position, hits.at[own[e]]);
      const auto on =
          crossing(at, GATHER(Position, hits.at[searches.neighbour[first + e]]), load(searches.sign + first),
                   load(searches.k + first), GATHER(Outline, layer(e).outline()).is_disc,
                   EACH(layer(e).effective_thickness), hits.variances(IN_LANE(own[e]), IN_LANE(layer(e).variance)));
      const auto bins = GATHER(Bins, index.grid(hits.frame[own[e]], hits.layer[own[e]]).bins());
      searches.windows.set(first, window(on, at.r, EACH(hits.phi[own[e]]), bins), bins);
      searches.crossings.set(first, on);
      store(searches.best_chi2 + first, splat(max_chi2));
    }
  }

  PHASE void search(Searches& searches, int count) const {
    set_windows(searches, count);
    int improved[SEARCHES + 1], improved_count = 0;
    const auto offer = [&](const WindowHits& found, int pairs) LAMBDA {
      found.for_sets(pairs, [&](const NearbyEntries& search, const int* other) LAMBDA {
        const Floats chi2 = chi2_of(GATHER(Position, hits.at[other[e]]), searches.crossings.at(search));
        for_lanes(first_lanes(search.count) & lanes_set(chi2 < max_chi2), [&](int e) LAMBDA {
          const int own = next_slot(search.numbers[e]);
          if (!(lane(chi2, e) < searches.best_chi2[own]) || taken[other[e]]) return;
          improved[next_slot(improved_count)] = own, improved_count += searches.best_chi2[own] == max_chi2;
          searches.best_chi2[own] = lane(chi2, e), overlap_hits[searches.own[own]] = other[e];
        });
      });
    };
    searches.windows.for_hits(index, hits, count, offer, searches.own);
    for (int i = 0; i < improved_count; ++i) {
      const int own = searches.own[next_slot(improved[next_slot(i)])];
      atomic_min(overlap_claims + overlap_hits[own], (u32)own);
    }
  }

  DEVICE void operator()(Range range) const {
    Searches searches;
    int queued = 0;
    for (int item = range.begin; item < range.end; ++item) {
      if (item + 8 < range.end)
        prefetch(candidates.rows + winners[item + 8]), prefetch(candidates.hits_of(winners[item + 8]));
      const Candidate winner = candidates.rows[winners[item]];
      const int* track = candidates.hits_of(winners[item]);
      for (int first = 0; first < winner.hits; first += WIDTH) {
        const int at = next_slot(queued);
        store(searches.own + at, load(track + first)), store(searches.k + at, splat(winner.k));
        store(searches.sign + at, first + lane_numbers() ? splat(1.f) : -1.f);
        if (first)
          store(searches.neighbour + at, load(track + first - 1));
        else
          searches.neighbour[at] = track[1], HAS_QUEUES ? store(searches.neighbour + at + 1, load(track)) : void();
        queued += min(winner.hits - first, WIDTH);
        if (queued >= SEARCHES - WIDTH) search(searches, queued), queued = 0;
      }
    }
    if (HAS_QUEUES && queued) search(searches, queued);
  }
};

struct KeepTracks {
  Items items;
  Candidates candidates;
  const int* winners;
  const int* sorted_number;
  Hits hits;
  const LayerGrid* grids;
  const Layer* layers;
  const int* overlap_hits;  // null if the candidates have theirs
  const u32* overlap_claims;
  u8* used;
  TrackHit* track_hits;
  int* track_starts;  // in the order of the output: the sorted hit there, if a track starts with it
  int layer_count;
  static constexpr int grain = 128;

  DEVICE void keep(int candidate) const {
    const Candidate& winner = candidates.rows[candidate];
    const int* track = candidates.hits_of(candidate);
    int next = -1;
    const auto prepend = [&](int hit) LAMBDA {
      used[hit] = 1;
      track_hits[hit] = {next, winner.k};
      next = hit;
    };
    for (int i = winner.hits - 1; i >= 0; --i) {
      const int own = sorted_number[track[i]], overlap = overlap_hits ? overlap_hits[track[i]] : -1;
      if (overlap < 0 || overlap_claims[overlap] != (u32)track[i]) {
        prepend(own);
        continue;
      }
      const int other = sorted_number[overlap];
      const Layer& layer = layers[hits.layer[overlap]];
      const auto depth = [&](int hit) LAMBDA { return layer.depth_of(hits.at[hit].r, hits.at[hit].z); };
      const bool is_inside = layer.comes_first(depth(overlap), depth(track[i]));
      prepend(is_inside ? own : other);
      prepend(is_inside ? other : own);
    }
    track_starts[grids[hits.frame[track[0]] * layer_count + hits.layer[track[0]]].in_output(next)] = next;
  }

  DEVICE void operator()(Range range) const {
    for (int first = range.begin; first < range.end; first += AHEAD) {
      const int end = min(first + AHEAD, range.end);
      for (int item = first; HAS_QUEUES && item < end; ++item) {
        const int* track = candidates.hits_of(winners[item]);
        for (int i = 0; i < candidates.rows[winners[item]].hits; ++i) prefetch(track_hits + sorted_number[track[i]]);
      }
      for (int item = first; item < end; ++item) keep(winners[item]);
    }
  }
};

// The tracks of all passes, in order of frame and innermost hit.
struct ListTracks {
  Items items;
  Output<int> out;
  const int* track_starts;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(Range places, Emitter& emit) const {
    for (int first = places.begin; first < places.end; first += WIDTH)
      for_lanes(first_lanes(places.end - first) & lanes_set(load(track_starts + first) >= 0),
                [&](int e) LAMBDA { emit.push(first + e, track_starts[first + e]); });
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
