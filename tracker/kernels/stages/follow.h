// Follow: a Kalman filter takes each candidate outwards from its seed, and then inwards over all layers, where it also
// picks up the further hits of overlapping sensors. Last, the later turns of loopers are dropped.
//
// These kernels deal the candidates out to lanes and store the results. stages/follower.h takes them over the layers,
// and model/follow_model.h has the physics.
#pragma once
#include "core/team.h"
#include "model/records.h"
#include "stages/follower.h"
#include "stages/seeds.h"

namespace tracker {

// Finds the axes of the unused hits of each grid, and the largest variances among them.
struct ListHitAxes {
  Items items;
  HitIndex index;
  const int* sorted_number;
  const SortedHit* sorted;
  OptionalColumns optional;
  const HitVariance<float>* variance;
  const Layer* layers;
  HitAxes<float>* axes;
  HitVariance<float>* widest;
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int grid) const {
    const Range hits = index.unused(index.grids[grid]);
    const Layer& layer = layers[grid % index.layers];
    for (int first = hits.begin + team_rank(); first < hits.end; first += TEAM_SIZE * WIDTH) {
      const auto hit = [&](int e) LAMBDA { return min(first + e, hits.end - 1); };
      const auto at = GATHER(RawStart, words_in<RawStart>(sorted[sorted_number[hit(e)]].raw));
      scatter(axes_of_hits(optional, bits_of(at.row), IN_LANE(layer), at.x, at.y),
              [&](int e) LAMBDA { return axes + hit(e); });
    }
    HitVariance<float> most = {};
    for (int hit = hits.begin + team_rank(); hit < hits.end; hit += TEAM_SIZE) {
      const HitVariance<float> own = variance[hit];
      most.rphi = max(most.rphi, own.rphi), most.r = max(most.r, own.r), most.z = max(most.z, own.z);
    }
    most.rphi = team_max(most.rphi), most.r = team_max(most.r), most.z = team_max(most.z);
    if (!team_rank()) widest[grid] = most;
  }
};

// The tables of a pass's candidates.
struct FollowedCandidates {
  Candidate* rows;
  int* hits;
  KeptState<float>* states;  // Each has the state at its outermost hit here, between the two ways.
};

// Follows the candidates rows[listed[e]] in one direction, for the first `filled` lanes e, and updates or drops each.
//
// If a candidate fails inwards after an outlier, then a hit that it took before may have led it astray. So it gets a
// second try, in which it takes no new hit until it has passed the outlier.
template <int direction>
DEVICE void follow_lanes(const FollowInputs& in, const FollowedCandidates& all, int* listed, int filled) {
  Candidate* const rows = all.rows;
  int search_from[WIDTH];
  store(search_from, Ints{} + in.max_hits);
  for (bool is_last_try = direction > 0; filled; is_last_try = true) {
    for (int e = filled; e < WIDTH; ++e) listed[e] = listed[0];
    Follower<direction> follower(in, all.hits, all.states, listed, filled);
    follower.hits.put_ahead(EACH_INT(rows[listed[e]].hits), filled);
    follower.search_from = load(search_from);
    const FollowEnd end = follower.run(EACH(rows[listed[e]].k));

    // An outlier takes its share of the score along.
    const Ints known = EACH_INT(rows[listed[e]].hits);
    const Floats before = EACH(rows[listed[e]].score),
                 lost = follower.has_outlier() ? abs(before) / to_float(known) : 0.f;
    const Floats score = FollowModel::score_after(before - lost, end, direction);
    const Mask is_kept = in.model.accepts(end, score, direction);
    const Mask may_retry = follower.has_outlier() & follower.hits.still_has(known) & !in.model.fits(end);
    const Floats stored = score + 0.f, k = end.k + 0.f;  // Adding 0 turns -0 into 0.
    int again = 0;
    for (int e = 0; e < filled; ++e) {
      Candidate& own = rows[listed[e]];
      if (lane(is_kept, e)) {
        own.score = lane(stored, e), own.k = lane(k, e), own.hits = lane(end.tally.hits, e);
        if (direction > 0) continue;
        own.hits =
            follower.hits.store_inside_out(e, own.hits, in.hits, [&](int hit) LAMBDA { return in.reach_on_disc(hit); });
        if (own.hits < FollowModel::SHORTEST) own.drop();
      } else if (!is_last_try && lane(may_retry, e)) {
        search_from[next_slot(again)] = lane(follower.behind_outlier, e), listed[next_slot(again)] = listed[e], ++again;
      } else {
        own.drop();
      }
    }
    filled = again;
  }
}

// Follows the candidates of a range that are not dropped. All lanes wait for the longest track among them, so a CPU
// queues the candidates in classes by promise(candidate), which is an integer that grows with the expected length.
template <int direction, class Promise>
DEVICE void follow_all(const FollowInputs& in, const FollowedCandidates& all, Range range, Promise promise) {
  const Candidate* const rows = all.rows;
  constexpr int CLASSES = QUEUE_LENGTH<4>;
  int listed[CLASSES][WIDTH], counts[CLASSES] = {};
  // The turns after the last item work off what is left in each class. With one call, the follower is inlined once.
  for (int item = range.begin; item < range.end + (HAS_QUEUES ? CLASSES : 0); ++item) {
    const bool is_rest = HAS_QUEUES && item >= range.end;
    const int own = is_rest ? item - range.end : next_slot(clamp(promise(rows[item]), 0, CLASSES - 1));
    int& count = counts[own];
    if (!is_rest) listed[own][next_slot(count)] = item, count += rows[item].hits > 0;
    if (count < (is_rest ? 1 : WIDTH)) continue;
    follow_lanes<direction>(in, all, listed[own], count);
    count = 0;
  }
}

struct FollowOutwards {
  Items items;
  FollowInputs in;
  FollowedCandidates candidates;
  u32* best_ranks;  // Each hit gets the best rank among the candidates that have it.
  static constexpr int grain = 512;

  DEVICE void operator()(Range range) const {
    follow_all<1>(in, candidates, range,
                  [](const Candidate& seed) LAMBDA { return (int)clamp(0.5f * seed.score + 1.f, 0.f, 9.f); });
    for (int item = range.begin; item < range.end; ++item)
      for (int i = 0; i < candidates.rows[item].hits; ++i)
        atomic_min(best_ranks + candidates.hits[(i64)item * in.max_hits + i], candidates.rows[item].rank());
  }
};

// Drops the clones, and follows the other candidates inwards.
struct FollowInwards {
  Items items;
  FollowInputs in;
  FollowedCandidates candidates;
  const u32* best_ranks;
  static constexpr int grain = 2048;

  DEVICE int hits_shared_with_better(int item) const {
    const Candidate& own = candidates.rows[item];
    int shared = 0;
    for (int i = 0; i < own.hits; ++i) shared += best_ranks[candidates.hits[(i64)item * in.max_hits + i]] < own.rank();
    return shared;
  }

  DEVICE void operator()(Range range) const {
    for (int item = range.begin; item < range.end; ++item)
      if (FollowModel::is_clone(hits_shared_with_better(item), candidates.rows[item].hits))
        candidates.rows[item].drop();
    follow_all<-1>(in, candidates, range, [](const Candidate& own) LAMBDA { return (own.hits - 3) / 2; });
  }
};

// Follows each candidate that could be a looper backwards through the beam, and drops it if it goes on there.
struct DropLaterTurns {
  Items items;
  FollowInputs in;  // Its `max_hits` is the length of the lists in `scratch`.
  Candidate* candidates;
  const int* candidate_hits;
  int* scratch;
  int max_hits;  // This is the length of the lists in `candidate_hits`.
  LooperModel looper;
  static constexpr int grain = 2048;

  static constexpr int SEED = FollowModel::SHORTEST;

  // Tells whether a candidate could be a looper. If so, its innermost hits on SEED layers lie ahead in its scratch
  // list, from the outside in.
  DEVICE bool write_seed(int item) const {
    const Candidate& own = candidates[item];
    if (own.hits < SEED || looper.is_too_stiff(own.k)) return false;
    const int* hit = candidate_hits + (i64)item * max_hits;
    if (looper.is_too_steep(own.k, in.hits.at[hit[0]], in.hits.at[hit[own.hits - 1]])) return false;
    int *list = scratch + (i64)item * in.max_hits, count = 0;
    list[0] = hit[0];
    for (int i = 0; i < own.hits && count < SEED; ++i)
      if (!i || in.hits.layer[hit[i]] != in.hits.layer[hit[i - 1]]) list[in.max_hits - ++count] = hit[i];
    return count == SEED;
  }

  DEVICE void follow(const int* listed, int filled) const {
    Follower<1> follower(in, scratch, nullptr, listed, filled);
    follower.hits.next = Ints{} + (in.max_hits - SEED);
    const FollowEnd end = follower.run(-EACH(candidates[listed[e]].k), true);
    for_lanes(first_lanes(filled) & lanes_set(LooperModel::is_later_turn(end.tally)),
              [&](int e) LAMBDA { candidates[listed[e]].drop(); });
  }

  DEVICE void operator()(Range range) const {
    int listed[WIDTH], count = 0;
    for (int item = range.begin; item < range.end; ++item) {
      listed[next_slot(count)] = item;
      count += write_seed(item);
      if (count < WIDTH && (item + 1 < range.end || !count)) continue;
      for (int e = count; e < WIDTH; ++e) listed[e] = listed[0];
      follow(listed, count);
      count = 0;
    }
  }
};

}  // namespace tracker

#define FOLLOW_KERNELS \
  SEEDS_KERNELS        \
  MAP(ListHitAxes)     \
  MAP(FollowOutwards)  \
  MAP(FollowInwards)   \
  MAP(DropLaterTurns)
