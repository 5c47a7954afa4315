// The lists of hits of the candidates that a follower works on, one in each lane.
#pragma once
#include "model/grid.h"

namespace tracker {

// A list has `length` places, which are counted in the direction of travel: from the front of its memory outwards
// (direction 1), and from the back inwards (-1). The hits that the follower has passed are at the first places, and the
// known hits that lie ahead are at the last:
//
//   [0, count)  passed      [count, next)  free      [next, length)  ahead
//
// Place 0 always holds some hit, so that a lane without a hit of its own has one to read.
template <int direction>
struct FollowedHits {
  int* list[WIDTH];
  int length;
  Ints count, next;

  DEVICE int& at(int e, int place) const { return list[next_slot(e)][direction > 0 ? place : length - 1 - place]; }

  DEVICE Mask has_room() const { return count < next; }
  DEVICE Mask has_hit_ahead() const { return next < length; }
  DEVICE Ints ahead() const { return length - next; }
  // Tells whether the passed hits have overwritten none of those that were `known` at the start.
  DEVICE Mask still_has(Ints known) const { return count + known <= length; }
  DEVICE Ints any_hit() const { return EACH_INT(at(e, 0)); }
  // Returns the next known hit, or any hit in a lane that has none ahead.
  DEVICE Ints next_hit() const {
    const Mask has_one = has_hit_ahead();
    return EACH_INT(at(e, lane(has_one, e) ? lane(next, e) : 0));
  }
  DEVICE int last_hit(int e) const { return at(e, length - 1); }
  // Returns the first hit ahead that is on another layer than the next one, or else the last.
  DEVICE int hit_on_next_layer(int e, const Hits& hits) const {
    const int first = at(e, lane(next, e));
    int place = lane(next, e) + 1;
    while (place + 1 < length && hits.layer[at(e, place)] == hits.layer[first]) ++place;
    return at(e, place);
  }

  // Takes the first `filled` lists as they are stored, with so many hits at the front of their memory from the inside
  // out, and makes all those hits lie ahead.
  DEVICE void put_ahead(Ints stored, int filled) {
    for (int e = 0; direction > 0 && e < filled; ++e)
      for (int i = lane(stored, e) - 1; i >= 0; --i) at(e, length - lane(stored, e) + i) = at(e, i);
    next = length - stored;
    for (int e = 0; e < filled; ++e) at(e, 0) = at(e, lane(next, e));
  }

  DEVICE void append(Mask where, Ints hit) {
    for_lanes(lanes_set(where), [&](int e) LAMBDA { at(e, lane(count, e)) = lane(hit, e); });
    count = where ? count + 1 : count;
  }
  // Makes the next known hit, which is `hit`, a passed one.
  DEVICE void pass(Mask where, Ints hit) {
    next = where ? next + 1 : next;
    append(where, hit);
  }

  // Drops the next known hit.
  DEVICE void skip(Mask where) { next = where ? next + 1 : next; }

  // Returns those of the lanes `where` whose list does not have the hit yet.
  DEVICE Mask lacks(Mask where, Ints hit) const {
    return EACH_INT(lane(where, e) && [&]() LAMBDA {
             bool is_listed = false;
             for (int i = 0; i < lane(count, e); ++i) is_listed |= at(e, i) == lane(hit, e);
             for (int i = lane(next, e); i < length; ++i) is_listed |= at(e, i) == lane(hit, e);
             return !is_listed;
           }()) != 0;
  }

  // Moves the last passed hit to its place among the `others` before it, all of which are on layers[layer].
  DEVICE void put_in_order(Mask where, Ints others, Ints layer, const Layer* layers, const Hits& hits) {
    for_lanes(lanes_set(where), [&](int e) LAMBDA {
      const int last = lane(count, e) - 1, hit = at(e, last);
      int place = last;
      for (; place > last - lane(others, e); --place) {
        const Position<float>&own = hits.at[hit], &other = hits.at[at(e, place - 1)];
        const Layer& surface = layers[lane(layer, e)];
        const float depth = surface.depth_of(own.r, own.z), other_depth = surface.depth_of(other.r, other.z);
        if (direction > 0 ? !surface.comes_first(depth, other_depth) : !surface.comes_first(other_depth, depth)) break;
        at(e, place) = at(e, place - 1);
      }
      at(e, place) = hit;
    });
  }

  // Stores the first `passed` hits of a way inwards at the front of lane e's memory, from the inside out, and returns
  // how many it has kept. It leaves out those with which a soft track in an end cap turns back towards the beam. A long
  // strip may have been crossed anywhere, which is up to reach(hit) from its centre.
  template <class Reach>
  DEVICE int store_inside_out(int e, int passed, const Hits& hits, Reach reach) const {
    int *const own = list[next_slot(e)], kept = 0;
    for (int i = length - passed; i < length; ++i) {
      const int hit = own[i], last = own[max(kept - 1, 0)];
      if (!kept || hits.layer[hit] == hits.layer[last] || hits.at[hit].r > hits.at[last].r ||
          hits.at[hit].r + reach(hit) + reach(last) > hits.at[last].r)
        own[kept++] = hit;
    }
    return kept;
  }
};

}  // namespace tracker
