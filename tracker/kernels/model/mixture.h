// Finds collisions among fitted tracks. Their z on the beam line is a mixture: of a Student distribution around each
// collision, as wide as the track's own error, and of a background of decay products and wrong tracks.
#pragma once
#include "model/peaks.h"

namespace tracker {

template <class T>
struct QUADS TrackPoint {
  T z;
  T precision;   // 1 / sigma
  T weight;      // how many tracks it stands for
  T density;     // of the whole mixture
  T stray;       // how much likelier its distance from the beam is for the background than for a collision
  T background;  // in tracks per cm
  T padding[2];
};

struct Collision {
  float z;
  float tracks;
  float variance;
  float evidence;  // the log of the odds that it is one of its own
  float merged_z;  // of it and the next, if it is rather a part of that than background; or else FAR
};

// Student's distribution with five degrees of freedom has the tails of scattering and of heavy particles.
template <class T>
DEVICE T student_factor(T chi2) {
  return 1 / (1 + 0.2f * chi2);
}
template <class T>
DEVICE T track_density(T distance, T precision) {
  const T factor = student_factor(square(distance * precision));
  return 0.3796f * precision * factor * factor * factor;
}

// The first of the sorted values that is not below z.
template <class T>
DEVICE int first_from(const T* values, int count, float z) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (values[middle].z < z)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

// It starts with too many collisions, fits them by expectation and maximisation, and weeds out those that the
// likelihood does not need. Its functions are a team's work, in which each member takes whole points or collisions.
struct Mixture {
  TrackPoint<float>* points;
  int count;
  Collision* collisions;  // with room for as many as there are points
  float window;
  int found;

  // In windows: how far a collision reaches, which is about three sigma of the least certain point.
  static constexpr float REACH = 8.f;
  // The background is this share of the points within reach.
  static constexpr float BACKGROUND_SHARE = 0.012f;
  // The log likelihood that a collision must add, where there are CROWD of them within NEIGHBOURHOOD windows, as at a
  // pile-up of 200. Where there are fewer, a second one is that much less likely beforehand, and more is asked.
  static constexpr float LEAST_GAIN = 1.7f, CROWD = 40.f, NEIGHBOURHOOD = 100.f, RARITY_POWER = 1.5f;
  // The shape is not exactly Student's, so splitting any collision gains so much for each of its tracks.
  static constexpr float SHAPE_GAIN = 0.01f;
  // No background explains so many tracks, which saves asking.
  static constexpr float SURE_TRACKS = 10.f;
  // The decays of a collision of n tracks leave about n TAIL windows / d of them farther than d from it.
  static constexpr float TAIL = 0.15f;
  static constexpr float FEWEST_TRACKS = 1.5f;
  static constexpr int MAX_ROUNDS = 12;  // each halves a row of needless collisions

  DEVICE float reach() const { return REACH * window; }

  // The points from `first` on. Lanes past the end repeat the last.
  DEVICE TrackPoint<Floats> points_from(int first) const {
    return GATHER(TrackPoint, points[min(first + e, count - 1)]);
  }

  // For the points within reach of a stretch, terms(points, values) gives what each adds to the sums, in their order.
  template <class Terms>
  DEVICE void add_up(float (&sums)[3], float low, float high, Terms terms) const {
    for (int first = first_from(points, count, low - reach()), own = WIDTH; own == WIDTH && first < count;
         first += WIDTH) {
      const auto near = points_from(first);
      own = count_bits(first_lanes(count - first) & lanes_set(near.z <= high + reach()));
      if (!own) return;
      Floats values[3];
      terms(near, values);
      for (int e = 0; e < own; ++e) UNROLL for (int i = 0; i < 3; ++i) sums[i] += lane(values[i], e);
    }
  }

  // What a collision adds to the density at a point.
  DEVICE Floats part(const TrackPoint<Floats>& point, float z, float tracks) const {
    return abs(point.z - z) < reach() ? tracks * track_density(point.z - z, point.precision) : 0.f;
  }

  DEVICE void set_background() const {
    int low = 0, high = 0, near = 0;
    for (int i = team_rank(); i < count; i += TEAM_SIZE) {
      auto& point = points[i];
      while (high < count && points[high].z <= point.z + reach()) near += (int)points[high++].weight;
      while (points[low].z < point.z - reach()) near -= (int)points[low++].weight;
      point.background = point.stray * near * BACKGROUND_SHARE / (2 * reach());
    }
  }

  // A point starts a collision if no better one lies within a window, or within two of its own sigma.
  DEVICE void seed() {
    for (int i = team_rank(); i < count; i += TEAM_SIZE) {
      const auto& own = points[i];
      const float gap = max(window, 2 / own.precision);
      bool is_best = true;
      for (int j = i - 1; is_best && j >= 0 && own.z - points[j].z < gap; --j)
        is_best = points[j].precision < own.precision;
      for (int j = i + 1; is_best && j < count && points[j].z - own.z < gap; ++j)
        is_best = points[j].precision <= own.precision;
      collisions[i] = {own.z, is_best ? 1.f : 0.f, 0.f, 0.f, 0.f};
    }
    found = count;
    keep([](const Collision& own) LAMBDA { return own.tracks > 0.f; });
  }

  template <class IsKept>
  DEVICE void keep(IsKept is_kept) {
    team_sync();
    found = team_compact(collisions, found, [&](int c) LAMBDA { return is_kept(collisions[c]); });
  }

  DEVICE void set_densities() const {
    for (int first = team_rank(), nearest = 0; first < count; first += TEAM_SIZE * WIDTH) {
      const auto own = points_from(first);
      Floats density = own.background;
      while (nearest < found && lane(own.z, 0) - collisions[nearest].z >= reach()) ++nearest;
      for (int c = nearest; c < found && collisions[c].z - lane(own.z, WIDTH - 1) < reach(); ++c)
        density += part(own, collisions[c].z, collisions[c].tracks);
      UNROLL for (int e = 0; e < WIDTH; ++e) points[min(first + e, count - 1)].density = lane(density, e);
    }
    team_sync();
  }

  // Each collision moves to the mean of its shares of the points.
  DEVICE void refit() const {
    for (int c = team_rank(); c < found; c += TEAM_SIZE) {
      const float z = collisions[c].z, before = collisions[c].tracks;
      float sums[3] = {0.f, 1e-9f, 0.f};
      add_up(sums, z, z, [&](const TrackPoint<Floats>& point, Floats* terms) LAMBDA {
        const Floats share = point.weight * part(point, z, before) / point.density;
        const Floats pull = share * student_factor(square((point.z - z) * point.precision)) * square(point.precision);
        terms[0] = share, terms[1] = pull, terms[2] = pull * (point.z - z);
      });
      const auto [tracks, weight, shift] = sums;
      collisions[c] = {z + shift / weight, tracks, 1 / weight, 0.f, 0.f};
    }
    team_sync();
    bool is_unsorted = false;
    for (int c = team_rank() + 1; c < found; c += TEAM_SIZE) is_unsorted |= collisions[c].z < collisions[c - 1].z;
    if (team_vote(is_unsorted)) sort_by_z(collisions, found);
  }

  // The log likelihood that is lost if one collision of so many tracks at z takes the place of two: the sum of
  // ln(density before / density after), less the change in the number of tracks. Thinned points prove no more than one
  // track each.
  DEVICE float loss(const Collision& a, const Collision& b, float z, float tracks) const {
    float sums[3] = {tracks - a.tracks - b.tracks, 1e-9f, 1e-9f};
    add_up(sums, a.z, b.z, [&](const TrackPoint<Floats>& point, Floats* terms) LAMBDA {
      const Floats before = part(point, a.z, a.tracks) + part(point, b.z, b.tracks), over = 1 / point.density;
      const Floats ratio = (max(point.density - before, point.background) + part(point, z, tracks)) * over;
      terms[0] = -point.weight * (abs(ratio - 1) < 0.05f ? ratio - 1 : log(ratio));
      terms[1] = before * over, terms[2] = point.weight * before * over;
    });
    const auto [sum, own, weighted] = sums;
    return sum * own / weighted;
  }

  DEVICE void judge(int c) const {
    Collision& own = collisions[c];
    const int neighbours = first_from(collisions, found, own.z + NEIGHBOURHOOD * window) -
                           first_from(collisions, found, own.z - NEIGHBOURHOOD * window);
    const float needed = LEAST_GAIN + RARITY_POWER * log(max(CROWD / max(neighbours, 1), 1.f));
    own.evidence = own.tracks > SURE_TRACKS ? FAR : loss(own, {own.z, 0.f, 0.f, 0.f, 0.f}, own.z, 0.f) - needed;
    own.merged_z = FAR;
    if (c + 1 == found || collisions[c + 1].z - own.z > reach()) return;
    const Collision& next = collisions[c + 1];
    const float tracks = own.tracks + next.tracks,
                z = own.z + (next.z - own.z) * own.variance / (own.variance + next.variance);
    const float apart = loss(own, next, z, tracks) - needed - SHAPE_GAIN * min(tracks, 128.f);
    if (apart < own.evidence) own.evidence = apart, own.merged_z = z;
  }

  // Of neighbours that lack evidence only the weaker goes, since the other may then have enough. False if none goes.
  DEVICE bool weed() {
    for (int c = team_rank(); c < found; c += TEAM_SIZE) judge(c);
    team_sync();
    for (int c = team_rank(); c < found; c += TEAM_SIZE) {
      Collision& own = collisions[c];
      if (!(own.evidence < 0.f && (!c || own.evidence < collisions[c - 1].evidence) &&
            (c + 1 == found || own.evidence <= collisions[c + 1].evidence)))
        continue;
      if (own.merged_z < FAR) collisions[c + 1].z = own.merged_z, collisions[c + 1].tracks += own.tracks;
      own.tracks = 0.f;
    }
    const int before = found;
    keep([](const Collision& own) LAMBDA { return own.tracks > 0.f; });
    return found < before;
  }

  // Tracks come whole, so a count stands for an expectation of up to half a track less.
  DEVICE bool is_in_a_tail(const Collision& own) const {
    bool is = false;
    for (int c = 0; c < found; ++c)
      is |= (own.tracks < collisions[c].tracks) &
            ((own.tracks - 0.5f) * abs(own.z - collisions[c].z) < TAIL * window * collisions[c].tracks);
    return is;
  }

  // Writes the collisions in order of z and returns their number.
  DEVICE int find() {
    sort_by_z(points, count);
    set_background();
    seed();
    for (int round = 0; round < MAX_ROUNDS; ++round) {
      // The first shares go by no knowledge of sizes, so they get a second step.
      for (int step = 0; step < 1 + !round; ++step) set_densities(), refit();
      set_densities();
      if (!weed()) break;
    }
    for (int c = team_rank(); c < found; c += TEAM_SIZE)
      if (is_in_a_tail(collisions[c])) collisions[c].evidence = -FAR;
    keep([](const Collision& own) LAMBDA { return own.evidence >= 0.f && own.tracks > FEWEST_TRACKS; });
    return found;
  }
};

}  // namespace tracker
