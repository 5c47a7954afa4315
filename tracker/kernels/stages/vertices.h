// The preliminary vertices, to which the tracklets of each pass point, are peaks in the z at which straight triplets on
// three inner cylinders meet the beam line. Where one of the three has no hits in a frame, pairs on the other two stand
// in. This file fills lanes and queues. The cuts are in model/vertex_triplets.h, and the peak finder is in
// model/peaks.h.
#pragma once
#include "model/peaks.h"
#include "model/vertex_triplets.h"

namespace tracker {

// Each item is a "driver": a hit of the middle layer, which looks for a partner on the inner layer, and then with that
// for a third hit on the outer one.
struct FindTriplets {
  Items items;
  Output<BeamPoint> out;
  Hits hits;
  HitIndex index;
  VertexTripletModel model;
  int layers[3];
  int is_stand_in;  // set if the drivers are the outer layer's hits, for frames whose middle layer is empty
  static constexpr int grain = 64;
  static constexpr bool is_costly = true;

  static constexpr int SEARCHES = QUEUE_LENGTH<64>;
  // The grids in which the drivers of one frame look for their second and third hits.
  struct Grids {
    const LayerGrid &partner, &outer;
    bool has_third;
  };
  // This queue holds the pairs that wait for the search of a third hit.
  struct Pairs {
    int count;
    StraightPair<float> rows[SEARCHES];
  };

  // A GPU's warps (cuda/searches.h) take the same steps as the queues below, and reach the model through these four.
  DEVICE Mask is_sampled(Floats phi, int count) const { return model.is_sampled(phi, count); }
  DEVICE Window partner_window(const LayerGrid& partner, Floats r, Floats z, Floats phi) const {
    return model.partner_window(partner, r, z, phi);
  }
  DEVICE Mask comes_from_beam(const StraightPair<Floats>& pair) const { return model.comes_from_beam(pair); }
  DEVICE Window third_window(const LayerGrid& outer, const StraightPair<Floats>& pair) const {
    return model.third_window(outer, pair);
  }

  DEVICE StraightPair<Floats> pair_of(const int* first_hit, const int* second_hit) const {
    auto pair = model.line_through(GATHER(Position, hits.at[first_hit[e]]), EACH(hits.phi[first_hit[e]]),
                                   GATHER(Position, hits.at[second_hit[e]]), EACH(hits.phi[second_hit[e]]));
    pair.first_hit = float_of(load(first_hit)), pair.second_hit = float_of(load(second_hit));
    return pair;
  }

  template <class Emitter>
  DEVICE static void push(Emitter& emit, u32 lanes, const BeamCrossing& crossing, const StraightPair<Floats>& pair,
                          Ints third) {
    for_lanes(lanes, [&](int e) LAMBDA {
      const int driver = lane(bits_of(pair.second_hit), e);
      BeamPoint point = {};
      point.z = lane(crossing.z, e), point.variance = lane(crossing.variance, e);
      point.hits[0] = lane(bits_of(pair.first_hit), e), point.hits[1] = driver, point.hits[2] = lane(third, e);
      emit.push(driver, point);
    });
  }

  // Emits the lanes that are set, in a frame in which pairs stand in for triplets.
  template <class Emitter>
  DEVICE void push_pairs(Emitter& emit, u32 lanes, const StraightPair<Floats>& pair) const {
    push(emit, lanes, model.crossing_of(pair), pair, bits_of(pair.second_hit));
  }
  // Emits the lanes that are set and whose third hit lies on the line.
  template <class Emitter>
  DEVICE void push_triplets(Emitter& emit, u32 lanes, const StraightPair<Floats>& pair, const int* third) const {
    const auto last = GATHER(Position, hits.at[third[e]]);
    const BeamCrossing crossing = model.crossing_of(pair, last);
    const Mask is_good = model.is_on_line(last, EACH(hits.phi[third[e]]), pair) & (abs(crossing.z) < FAR);
    push(emit, lanes & lanes_set(is_good), crossing, pair, load(third));
  }

  // Emits the triplets of the queued pairs, and empties the queue.
  template <class Emitter>
  PHASE void find_third_hits(Pairs& pairs, const LayerGrid& outer, Emitter& emit) const {
    WindowQueue<SEARCHES> windows;
    for (int first = 0; first < (HAS_QUEUES ? pairs.count : 1); first += WIDTH)
      windows.set(first, third_window(outer, GATHER(StraightPair, pairs.rows[first + e])), splat(outer.bins()));
    for_pairs(windows, index, hits, pairs.count, [&](const int* number, const int* third, int count) LAMBDA {
      push_triplets(emit, first_lanes(count), GATHER(StraightPair, pairs.rows[next_slot(number[e])]), third);
    });
    pairs.count = 0;
  }

  // Emits the triplets of the first `count` listed drivers.
  template <class Emitter>
  PHASE void search(int* listed, int count, const Grids& grids, Emitter& emit) const {
    WindowQueue<SEARCHES> windows;
    pad(listed, count);
    for (int first = 0; first < (HAS_QUEUES ? count : 1); first += WIDTH) {
      const auto at = GATHER(Position, hits.at[listed[first + e]]);
      windows.set(first, partner_window(grids.partner, at.r, at.z, EACH(hits.phi[listed[first + e]])),
                  splat(grids.partner.bins()));
    }
    Pairs pairs;
    pairs.count = 0;
    for_pairs(windows, index, hits, count, [&](const int* number, const int* partner, int found) LAMBDA {
      int own[WIDTH];
      for (int e = 0; e < WIDTH; ++e) own[e] = listed[next_slot(number[e])];
      const auto pair = pair_of(partner, own);
      const u32 lanes = first_lanes(found) & lanes_set(comes_from_beam(pair));
      if (!grids.has_third) return push_pairs(emit, lanes, pair);
      scatter_set(pair, lanes, pairs.rows + next_slot(pairs.count));
      pairs.count += count_bits(lanes);
      if (pairs.count > SEARCHES - WIDTH) find_third_hits(pairs, grids.outer, emit);
    });
    if (HAS_QUEUES) find_third_hits(pairs, grids.outer, emit);
  }

  // Calls visit(drivers, grids, number of hits on the drivers' layer) for each frame that this step searches.
  template <class Visit>
  DEVICE void for_frames(Range drivers, Visit visit) const {
    for (int first = drivers.begin, end; first < drivers.end; first = end) {
      const int frame = hits.frame[first];
      const LayerGrid &inner = index.grid(frame, layers[0]), &middle = index.grid(frame, layers[1]),
                      &outer = index.grid(frame, layers[2]), &own = is_stand_in ? outer : middle;
      end = min(drivers.end, index.unused(own).end);
      if (is_stand_in && middle.hits) continue;
      const Grids grids = {is_stand_in || inner.hits ? inner : outer, outer, !is_stand_in && inner.hits && outer.hits};
      visit(Range{first, end}, grids, own.hits);
    }
  }

  template <class Emitter>
  DEVICE void operator()(Range drivers, Emitter& emit) const {
    for_frames(drivers, [&](Range own, const Grids& grids, int hits_on_layer) LAMBDA {
      for (int next = own.begin; next < own.end;) {
        int listed[SEARCHES], count = 0;
        for (; next < own.end && count <= SEARCHES - WIDTH; next += WIDTH)
          enqueue(listed, count, next,
                  first_lanes(own.end - next) & lanes_set(is_sampled(load(hits.phi + next), hits_on_layer)));
        if (count) search(listed, count, grids, emit);
      }
    });
  }
};

// Finds the peaks among the points of each frame. `vertices` is as long as `points`, and a frame's vertices start at
// the row of its first point, so that no frame needs to know how many another has.
struct FindPreliminaryVertices {
  Items items;
  HitIndex index;
  const int* first_triplet;  // the row of the first point of each hit of the middle and of the outer layer
  BeamPoint* points;
  u8* spent;  // whether each hit is part of a peak, and so may not count for another
  PreliminaryVertex* vertices;
  Range* frame_vertices;
  PeakFinder finder;
  int layers[3];
  static constexpr int grain = 1;
  static constexpr bool is_teamwork = true;

  DEVICE void operator()(int frame) const {
    const Range drivers = index.unused(index.grid(frame, index.grid(frame, layers[1]).hits ? layers[1] : layers[2]));
    const int first = first_triplet[drivers.begin], count = first_triplet[drivers.end] - first;
    const auto set_spent = [&](const BeamPoint& point, u8 value) LAMBDA {
      for (int i = 0; i < 3; ++i) atomic_store(spent + point.hits[i], value);
    };
    for (int i = team_rank(); i < count; i += TEAM_SIZE) set_spent(points[first + i], 0);
    const int found = finder.find(
        points + first, count, vertices + first, [&](const BeamPoint& point) LAMBDA { set_spent(point, 1); },
        [&](const BeamPoint& point)
            LAMBDA { return spent[point.hits[0]] | spent[point.hits[1]] | spent[point.hits[2]]; });
    if (!team_rank()) frame_vertices[frame] = {first, first + found};
  }
};

// Gives each frame an empty list, for a config without vertexing.layers.
struct NoPreliminaryVertices {
  Items items;
  Range* frame_vertices;

  DEVICE void operator()(int frame) const { frame_vertices[frame] = {0, 0}; }
};

}  // namespace tracker

#define VERTICES_KERNELS       \
  EXPAND(FindTriplets)         \
  MAP(FindPreliminaryVertices) \
  MAP(NoPreliminaryVertices)
