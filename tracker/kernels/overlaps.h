// Where sensors overlap, a track leaves two hits on a layer. Each hit of a winner looks for such a twin.
#pragma once
#include "index.h"
#include "select.h"

struct FindTwins {
  Items items;
  Candidates candidates;
  const int* winners;
  Hits hits;
  Grid grid;
  const Layer* layers;
  const u8* taken;
  int* twins;        // for each hit of a winner: its twin, or -1
  int* twin_claims;  // for each twin: the lowest hit that wants it
  Physics physics;
  static constexpr int grain = 32;

  // Searches around the hits from `first` on, one in each lane.
  DEVICE void search(const int* track, int count, int first, float k) const {
    constexpr float max_chi2 = 14.f, min_separation = 0.05f, kaon_over_pion = 12.5f;
    int own[WIDTH], neighbour[WIDTH];
    const Layer* layer[WIDTH];
    const Sheet* sheet[WIDTH];
    for (int e = 0; e < WIDTH; ++e) {
      const int i = least(first + e, count - 1);
      own[e] = track[i], neighbour[e] = track[i ? i - 1 : 1];
      layer[e] = layers + hits.layer[own[e]];
      sheet[e] = &grid.sheet(hits.frame[own[e]], hits.layer[own[e]]);
    }
    // The track's direction at the hit, from the chord to its neighbour.
    const Quads at = EACH_QUAD(hits.at[own[e]].x), from = EACH_QUAD(hits.at[neighbour[e]].x);
    const Floats x = at.first, y = at.second, z = at.third, r = at.fourth, dx = x - from.first, dy = y - from.second;
    const Floats chord = root(dx * dx + dy * dy) * EACH(first + e ? 1.f : -1.f), over_chord = 1.f / chord;
    const Floats half_sine = clamp(chord * (0.5f * k), -0.9f, 0.9f), half_cosine = root(1.f - square(half_sine));
    const Floats ux = (dx * half_cosine - dy * half_sine) * over_chord,
                 uy = (dy * half_cosine + dx * half_sine) * over_chord;
    const Floats t = (z - from.third) / arc(chord, k), q = 1.f + t * t;
    const Floats cosine = most((x * ux + y * uy) / r, 0.2f), sine = (x * uy - y * ux) / r;

    const auto is_disc = EACH_INT(layer[e]->is_disc) != 0;
    const Floats r_noise = EACH(layer[e]->noise.r), across_noise = EACH(layer[e]->noise.rphi) + r_noise * square(sine);
    const Floats z_noise = EACH(layer[e]->noise.z) + r_noise * t * t;
    const Floats steep = t < 0.f ? least(t, -0.05f) : most(t, 0.05f), depth = is_disc ? z : r,
                 per_depth = 1.f / (is_disc ? steep : cosine);
    const Floats kink = physics.kink(k * k, q, kaon_over_pion * physics.pion) * EACH(layer[e]->scatterer) *
                        (is_disc ? magnitude(per_depth) : 1.f);

    // The stretch of the track that lies within the layer.
    const Floats before = (EACH(sheet[e]->depth_low) - depth) * per_depth,
                 after = (EACH(sheet[e]->depth_high) - depth) * per_depth;
    const Floats reach = most(magnitude(before), magnitude(after)), slope = 1.05f * (is_disc ? cosine : t),
                 span = is_disc ? r : z;
    const Floats margin = 4.f * root(3.f * (is_disc ? r_noise : z_noise) + kink * q * square(reach));
    const Floats low = span + least(before * slope, after * slope) - margin,
                 high = span + most(before * slope, after * slope) + margin;
    const Floats half_width =
        (reach * magnitude(sine) + 4.f * root(3.f * across_noise + kink * square(reach))) / (r * cosine);

    for (int e = 0; e < least(WIDTH, count - first); ++e) {
      int twin = -1;
      float best = max_chi2;
      const auto consider = [&](int other) LAMBDA {
        const Position& to = hits.at[other];
        const float gx = to.x - lane(x, e), gy = to.y - lane(y, e), gz = to.z - lane(z, e);
        const float ahead = gx * lane(ux, e) + gy * lane(uy, e),
                    along = layer[e]->is_disc ? gz * lane(per_depth, e) : ahead;
        const float across = gy * lane(ux, e) - gx * lane(uy, e) - 0.5f * k * along * along;
        const float f = magnitude(along * lane(over_chord, e)), spread = 2 * (1 + f + f * f),
                    blur = lane(kink, e) * along * along;
        // On a disc the path is known from z, and the rest is split as the sensor measures it.
        const float off_rphi = across * lane(cosine, e) + (ahead - along) * lane(sine, e),
                    off_r = (ahead - along) * lane(cosine, e) - across * lane(sine, e);
        const float chi2 = layer[e]->is_disc
                               ? square(off_rphi) / (spread * layer[e]->noise.rphi + 2 * blur) +
                                     square(off_r) / (spread * layer[e]->noise.r + 2 * blur)
                               : square(across) / (spread * lane(across_noise, e) + blur) +
                                     square(gz - lane(t, e) * along) / (spread * lane(z_noise, e) + blur * lane(q, e));
        const float separation = layer[e]->is_disc ? 2.5f * gz : along;
        if ((chi2 < best) & (magnitude(separation) > min_separation) & !taken[other]) best = chi2, twin = other;
      };
      const Window<float> window = {hits.phi[own[e]], lane(half_width, e), lane(low, e), lane(high, e)};
      grid.scan(hits, *sheet[e], window, [&](int first_hit, u32 lanes) LAMBDA {
        lanes &= ~lane_bit(own[e] - first_hit);
        for (; lanes; lanes &= lanes - 1) consider(first_hit + lowest_bit(lanes));
      });
      twins[own[e]] = twin;
      if (twin >= 0) atomic_min(twin_claims + twin, own[e]);
    }
  }

  DEVICE void operator()(int item) const {
    const Candidate& winner = candidates.rows[winners[item]];
    for (int first = 0; first < winner.hits; first += WIDTH)
      search(candidates.hits_of(winners[item]), winner.hits, first, winner.k);
  }
};

// A hit has at most one track, so a track is kept as links from each of its sorted hits to the next one out.
struct TrackLink {
  int next;  // or -1
  float k;
};

struct KeepTracks {
  Items items;
  Candidates candidates;
  const int* winners;
  const int* ids;
  const SortedHit* sorted;
  const Sheet* sheets;
  const Layer* layers;
  const int* twins;
  const int* twin_claims;
  u8* used;
  TrackLink* track_links;
  int* track_at;  // for each place: the sorted hit there, if a track starts with it
  int layer_count;
  static constexpr int grain = 128;

  DEVICE void operator()(int item) const {
    const Candidate& winner = candidates.rows[winners[item]];
    const int* track = candidates.hits_of(winners[item]);
    int next = -1;
    const auto prepend = [&](int id) LAMBDA {
      used[id] = 1;
      track_links[id] = {next, winner.k};
      next = id;
    };
    for (int i = winner.hits - 1; i >= 0; --i) {
      const int id = ids[track[i]], twin = twins[track[i]];
      if (twin < 0 || twin_claims[twin] != track[i]) {
        prepend(id);
        continue;
      }
      const SortedHit &own = sorted[id], &other = sorted[ids[twin]];
      const Layer& layer = layers[own.layer];
      const bool is_inside = layer.is_disc ? (other.raw.z - own.raw.z) * layer.position < 0.f : other.r < own.r;
      prepend(is_inside ? id : ids[twin]);
      prepend(is_inside ? ids[twin] : id);
    }
    const Sheet& sheet = sheets[sorted[next].raw.frame * layer_count + sorted[next].layer];
    track_at[sheet.first_place + next - sheet.first_hit] = next;
  }
};

// The tracks of all passes, in order of frame and innermost hit.
struct ListTracks {
  Items items;
  Output<int> out;
  const int* track_at;
  static constexpr int grain = 4096;

  template <class Emitter>
  DEVICE void operator()(int place, Emitter& emit) const {
    emit.push_if(track_at[place] >= 0, place, track_at[place]);
  }
};

struct ListTrackHits {
  Items items;
  Output<int> out;
  const int* track_starts;
  const TrackLink* track_links;

  template <class Emitter>
  DEVICE void operator()(int track, Emitter& emit) const {
    for (int id = track_starts[track]; id >= 0; id = track_links[id].next) emit.push(track, id);
  }
};
