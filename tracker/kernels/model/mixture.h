// Finds collisions among fitted tracks. The tracks' z on the beam line is a mixture of a Student distribution around
// each collision, as wide as the track's own error, and of a background of decay products and wrong tracks:
//   density(z) = background + sum over collisions of tracks x track_density(z - z of the collision).
#pragma once
#include "core/maths.h"
#include "model/z_order.h"

namespace tracker {

// A track as a point on the beam line.
template <class T>
struct QUADS TrackPoint {
  T z;           // in cm
  T precision;   // 1 / sigma, in 1/cm
  T weight;      // the number of tracks that it stands for
  T density;     // the density of the whole mixture here, in tracks per cm
  T stray;       // how much likelier its distance from the beam is for the background than for a collision
  T background;  // the background's part of the density
  T padding[2];
};

struct Collision {
  float z;         // in cm
  float tracks;    // the sum of its shares of the tracks
  float variance;  // the variance of z, in cm^2
  float evidence;  // the log of the odds that it is a collision of its own
  float merged_z;  // its z together with the next one, if it is rather a part of that than background; or else FAR

  DEVICE static Collision at(float z, float tracks, float variance = 0.f) {
    Collision collision = {};
    collision.z = z, collision.tracks = tracks, collision.variance = variance;
    return collision;
  }
};

// Student's distribution with five degrees of freedom has the tails of scattering and of heavy particles:
//   track_density = 0.3796 / (sigma (1 + chi2 / 5)^3),  in 1/cm.
template <class T>
DEVICE T student_factor(T chi2) {
  return 1 / (1 + 0.2f * chi2);
}
template <class T>
DEVICE T track_density(T distance, T precision) {
  const T factor = student_factor(square(distance * precision));
  return 0.3796f * precision * factor * factor * factor;
}

// The fit starts with too many collisions, fits them by expectation and maximisation, and weeds out those that the
// likelihood does not need. All members of a team call `find` together, and each takes whole points or collisions.
struct Mixture {
  TrackPoint<float>* points;
  int count;
  Collision* collisions;  // it has room for as many as there are points
  float window;           // the frame's vertex_window, in cm
  int found;              // the number of collisions

  // A collision explains points up to this many windows away, which is about three sigma of the least certain point.
  static constexpr float RANGE = 8.f;
  // The background is this share of the points within that range.
  static constexpr float BACKGROUND_SHARE = 0.012f;
  // A collision with n collisions within NEIGHBOURHOOD windows, itself included, must raise the log likelihood by
  //   LEAST_GAIN + RARITY_POWER ln(max(CROWD / n, 1)).
  // A pile-up of 200 gives n = CROWD. Where there are fewer, one more is less likely beforehand, and more is asked.
  static constexpr float LEAST_GAIN = 1.7f, CROWD = 40.f, NEIGHBOURHOOD = 100.f, RARITY_POWER = 1.5f;
  // The true shape is not exactly Student's, so splitting any collision gains this much log likelihood for each track.
  static constexpr float SHAPE_GAIN = 0.01f;
  // No background explains more tracks than this, so the likelihood of such a collision is not worked out.
  static constexpr float SURE_TRACKS = 10.f;
  // The decays in a collision of n tracks leave about n TAIL window / d tracks farther than d from it.
  static constexpr float TAIL = 0.15f;
  // A collision needs more tracks than this, which means two.
  static constexpr float FEWEST_TRACKS = 1.5f;
  // Each round halves a row of needless collisions, so this many are enough.
  static constexpr int MAX_ROUNDS = 12;

  DEVICE Mixture(TrackPoint<float>* all_points, int point_count, Collision* room, float half_width)
      : points(all_points), count(point_count), collisions(room), window(half_width), found(0) {}

  DEVICE float range() const { return RANGE * window; }

  // Loads the points from `first` on into lanes. Lanes past the end repeat the last point.
  DEVICE TrackPoint<Floats> points_from(int first) const {
    return GATHER(TrackPoint, points[min(first + e, count - 1)]);
  }

  // Adds to three sums over the points within range of the stretch from `low` to `high`. terms(points, values) gives
  // what each point adds. The points are added in order, so that every number of lanes rounds alike.
  template <class Terms>
  DEVICE void add_up(float (&sums)[3], float low, float high, Terms terms) const {
    for (int first = first_from(points, count, low - range()), own = WIDTH; own == WIDTH && first < count;
         first += WIDTH) {
      const auto near = points_from(first);
      own = count_bits(first_lanes(count - first) & lanes_set(near.z <= high + range()));
      if (!own) return;
      Floats values[3];
      terms(near, values);
      for (int e = 0; e < own; ++e) UNROLL for (int i = 0; i < 3; ++i) sums[i] += lane(values[i], e);
    }
  }

  // A collision of so many tracks at z adds this to the density at a point, in tracks per cm.
  DEVICE Floats part(const TrackPoint<Floats>& point, float z, float tracks) const {
    return abs(point.z - z) < range() ? tracks * track_density(point.z - z, point.precision) : 0.f;
  }

  // The background at a point is  stray BACKGROUND_SHARE (tracks within range) / (2 range).
  DEVICE void set_background() const {
    int low = 0, high = 0, near = 0;
    for (int i = team_rank(); i < count; i += TEAM_SIZE) {
      auto& point = points[i];
      while (high < count && points[high].z <= point.z + range()) near += (int)points[high++].weight;
      while (points[low].z < point.z - range()) near -= (int)points[low++].weight;
      point.background = point.stray * near * BACKGROUND_SHARE / (2 * range());
    }
  }

  // A point starts a collision if no more precise one lies within a window, or within two of its own sigma.
  DEVICE void start_collisions() {
    for (int i = team_rank(); i < count; i += TEAM_SIZE) {
      const auto& own = points[i];
      const float gap = max(window, 2 / own.precision);
      bool is_best = true;
      for (int j = i - 1; is_best && j >= 0 && own.z - points[j].z < gap; --j)
        is_best = points[j].precision < own.precision;
      for (int j = i + 1; is_best && j < count && points[j].z - own.z < gap; ++j)
        is_best = points[j].precision <= own.precision;
      collisions[i] = Collision::at(own.z, is_best ? 1.f : 0.f);
    }
    found = count;
    keep([](const Collision& own) LAMBDA { return own.tracks > 0.f; });
  }

  template <class IsKept>
  DEVICE void keep(IsKept is_kept) {
    team_sync();
    found = team_compact(collisions, found, [&](int c) LAMBDA { return is_kept(collisions[c]); });
  }

  // This is the step of expectation, which sums the mixture at each point.
  DEVICE void set_densities() const {
    for (int first = team_rank(), nearest = 0; first < count; first += TEAM_SIZE * WIDTH) {
      const auto own = points_from(first);
      Floats density = own.background;
      while (nearest < found && lane(own.z, 0) - collisions[nearest].z >= range()) ++nearest;
      for (int c = nearest; c < found && collisions[c].z - lane(own.z, WIDTH - 1) < range(); ++c)
        density += part(own, collisions[c].z, collisions[c].tracks);
      UNROLL for (int e = 0; e < WIDTH; ++e) points[min(first + e, count - 1)].density = lane(density, e);
    }
    team_sync();
  }

  // This is the step of maximisation. A collision's share of a point is its part of the density there. It moves to the
  // mean of the points, weighted with  share / (sigma^2 (1 + chi2 / 5)).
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
      collisions[c] = Collision::at(z + shift / weight, tracks, 1 / weight);
    }
    team_sync();
    bool is_unsorted = false;
    for (int c = team_rank() + 1; c < found; c += TEAM_SIZE) is_unsorted |= collisions[c].z < collisions[c - 1].z;
    if (team_vote(is_unsorted)) sort_by_z(collisions, found);
  }

  // Returns the log likelihood that is lost if one collision of so many tracks at z takes the place of a and b:
  //   sum over points of weight ln(density before / density after) + tracks after - tracks before.
  // A point that stands for several tracks proves no more than one, so the result is divided by the mean weight.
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

  // A collision's evidence is the smaller of the losses from dropping it and from merging it with the next, less the
  // gain that it needs.
  DEVICE void judge(int c) const {
    Collision& own = collisions[c];
    const int neighbours = first_from(collisions, found, own.z + NEIGHBOURHOOD * window) -
                           first_from(collisions, found, own.z - NEIGHBOURHOOD * window);
    const float needed = LEAST_GAIN + RARITY_POWER * log(max(CROWD / max(neighbours, 1), 1.f));
    own.evidence = own.tracks > SURE_TRACKS ? FAR : loss(own, Collision::at(own.z, 0.f), own.z, 0.f) - needed;
    own.merged_z = FAR;
    if (c + 1 == found || collisions[c + 1].z - own.z > range()) return;
    const Collision& next = collisions[c + 1];
    const float tracks = own.tracks + next.tracks,
                z = own.z + (next.z - own.z) * own.variance / (own.variance + next.variance);
    const float apart = loss(own, next, z, tracks) - needed - SHAPE_GAIN * min(tracks, 128.f);
    if (apart < own.evidence) own.evidence = apart, own.merged_z = z;
  }

  // Removes collisions that lack evidence, and returns whether there were any. Of two such neighbours only the weaker
  // goes, since the other may then have enough.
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

  // A collision of n tracks may be mere decays of a larger one of N, at the distance d, if (n - 1/2) d < TAIL window N.
  // The half allows for tracks coming whole, so that a count of n may stand for an expectation that is lower.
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
    start_collisions();
    for (int round = 0; round < MAX_ROUNDS; ++round) {
      // All collisions start with the size of one track, so the first round takes a second step.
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
