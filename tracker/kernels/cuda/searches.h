// This file has the way in which a warp runs the items of each costly kernel. The cuts and the records are the kernel's
// own. With a thread for each item, most lanes would wait for the one with the fullest window.
#pragma once
#include "all.h"
#include "cuda/warp.h"

namespace tracker {

// This serves any kernel whose items emit one record at most.
template <class Kernel, class Emitter>
DEVICE void run_in_warp(const Kernel& kernel, Range items, Emitter& emit) {
  for_items(items, emit, [&](bool exists, int item, bool) {
    emit_from_lanes(emit, exists, [&](auto& held) { run_items(kernel, {item, item + 1}, held); });
  });
}

// Each lane sets one window, which any lane of the warp may then search.
struct WarpWindows {
  struct alignas(16) Search {
    Window window;
    Footprint bins;
  };
  Search of_lanes[TEAM_SIZE];
  PairQueue::Memory found;

  DEVICE void set(const Window& window, const Bins<float>& in) {
    Search own;
    own.window = window, own.bins = Footprint::of(window, in, true);
    of_lanes[team_rank()] = own;
  }

  // Calls work(exists, {lane, hit}) for the unused hits in the windows of the lanes that have set one, in the order
  // of `WindowQueue`.
  template <class Work>
  DEVICE void for_hits(bool is_set, const HitIndex& index, const Hits& hits, Work work) {
    const Footprint& own = of_lanes[team_rank()].bins;
    const int runs = !is_set || own.width <= 0 ? 0 : own.wrapped > 0 ? 2 * own.rows : own.rows;
    PairQueue queue = {found};
    team_sync();
    spread(runs, [&](const Task& run) {
      Range in_run = {0, 0};
      if (run.exists) {
        const Footprint bins = of_lanes[run.owner].bins;
        const bool wraps = run.number >= bins.rows;
        const int first = wraps ? bins.bin + (run.number - bins.rows - 1) * bins.columns + bins.width
                                : bins.bin + run.number * bins.columns;
        in_run = {index.first_in(first), index.first_in(first + (wraps ? bins.wrapped : bins.width))};
      }
      spread(in_run.end - in_run.begin, [&](const Task& one) {
        const int lane = team_read(run.owner, one.owner), hit = team_read(in_run.begin, one.owner) + one.number;
        const bool is_inside = one.exists && of_lanes[lane].window.holds(hits.span[hit], hits.phi[hit]);
        queue.offer(is_inside, {lane, hit}, run.is_last && one.is_last, work);
      });
    });
    team_sync();
  }
};

template <class Emitter>
DEVICE void run_in_warp(const FindTriplets& kernel, Range drivers, Emitter& emit) {
  struct Memory {
    WarpWindows partners, thirds;
  };
  Memory& memory = warp_memory<Memory>();
  const Hits& hits = kernel.hits;

  kernel.for_frames(drivers, [&](Range of_frame, const FindTriplets::Grids& grids, int hits_on_layer) {
    for_items(of_frame, emit, [&](bool exists, int driver, bool) {
      const bool searches = exists && kernel.is_sampled(hits.phi[driver], hits_on_layer);
      if (!team_vote(searches)) return;
      if (searches)
        memory.partners.set(
            kernel.partner_window(grids.partner, hits.at[driver].r, hits.at[driver].z, hits.phi[driver]),
            grids.partner.bins());
      memory.partners.for_hits(searches, kernel.index, hits, [&](bool has_partner, Pair found) {
        const int partner = found.second, own = team_read(driver, found.first);
        const auto pair = kernel.pair_of(&partner, &own);
        const bool is_good = has_partner && kernel.comes_from_beam(pair);
        if (!grids.has_third)
          return emit_from_lanes(emit, is_good, [&](auto& held) { kernel.push_pairs(held, 1, pair); });
        if (is_good) memory.thirds.set(kernel.third_window(grids.outer, pair), grids.outer.bins());
        memory.thirds.for_hits(is_good, kernel.index, hits, [&](bool has_third, Pair third) {
          const int first = team_read(partner, third.first), second = team_read(own, third.first);
          emit_from_lanes(emit, has_third, [&](auto& held) {
            kernel.push_triplets(held, 1, kernel.pair_of(&first, &second), &third.second);
          });
        });
      });
    });
  });
}

template <class Emitter>
DEVICE void run_in_warp(const FindTracklets& kernel, Range outer_hits, Emitter& emit) {
  struct Memory {
    PairQueue::Memory searches;
    SearchTable<1> tables[TEAM_SIZE];
    WarpWindows windows;
  };
  Memory& memory = warp_memory<Memory>();

  const auto join = [&](bool exists, Pair found) {
    emit_from_lanes(emit, exists, [&](auto& held) { kernel.join_one(memory.tables[found.first], found.second, held); });
  };
  // A search is an outer hit and a z region.
  const auto search = [&](bool exists, Pair own) {
    if (exists) {
      auto one = FindTracklets::Searches::of_one(own.first, kernel.hits.frame[own.first], own.second);
      FindTracklets::Aim aim = {};
      kernel.take_aim(one, &aim, 1);
      memory.windows.set(aim.window, aim.bins);
      memory.tables[team_rank()] = one.table;
    }
    memory.windows.for_hits(exists, kernel.index, kernel.hits, join);
  };

  PairQueue searches = {memory.searches};
  for_items(outer_hits, emit, [&](bool exists, int hit, bool is_last) {
    const int arrived = exists ? kernel.arrivals_from(hit) : 0;
    Range regions = {0, 0};
    if (exists && kernel.worth_a_search(hit, arrived))
      regions = {kernel.first_region[kernel.hits.frame[hit]], kernel.first_region[kernel.hits.frame[hit] + 1]};
    spread(regions.end - regions.begin, [&](const Task& region) {
      const bool has_arrived =
          arrived_regions(team_read(arrived, region.owner), kernel.model.link.need, region.number) & 1;
      const Pair own = {team_read(hit, region.owner), team_read(regions.begin, region.owner) + region.number};
      searches.offer(region.exists && has_arrived, own, is_last && region.is_last, search);
    });
  });
}

template <class Emitter>
DEVICE void run_in_warp(const FindCells& kernel, Range tracklets, Emitter& emit) {
  struct Memory {
    PairQueue::Memory pairs;
    Pair firsts[TEAM_SIZE];  // Each lane's first pair waits here, since the fit leaves no register for it.
  };
  Memory& memory = warp_memory<Memory>();

  const auto fit = [&](bool exists, Pair own) {
    emit_from_lanes(emit, exists, [&](auto& held) {
      FindCells::Chosen chosen;
      kernel.choose(&own.first, &own.second, 1, chosen, 0);
      kernel.fit_chosen(chosen, 1, held);
    });
  };

  PairQueue pairs = {memory.pairs};
  for_items(tracklets, emit, [&](bool exists, int tracklet, bool is_last) {
    const int chain = exists ? kernel.arriving[tracklet].chain : 0, hit = exists ? kernel.arriving[tracklet].inner : 0;
    spread(chain >= 2 ? kernel.next_links.end - kernel.next_links.begin : 0, [&](const Task& link) {
      const int outer = team_read(tracklet, link.owner), middle_hit = team_read(hit, link.owner),
                arrived = team_read(chain, link.owner);
      Range leaving = {0, 0};
      if (link.exists) {
        const Link& next = kernel.links[kernel.next_links.begin + link.number];
        const int* range = kernel.first_tracklet + middle_hit + link.number * (i64)kernel.slot_size;
        leaving = {range[0], range[arrived >= next.need]};
      }
      team_sync();
      memory.firsts[team_rank()] = {outer, leaving.begin};
      team_sync();
      spread(leaving.end - leaving.begin, [&](const Task& one) {
        const Pair own = {memory.firsts[one.owner].first, memory.firsts[one.owner].second + one.number};
        const bool is_near =
            one.exists && (!kernel.slopes || kernel.slopes_may_match(kernel.arriving[own.first].shape, own.second, 1));
        FindCells::Chosen unused;
        pairs.offer(is_near && kernel.choose(&own.first, &own.second, 1, unused, 0), own,
                    is_last && link.is_last && one.is_last, fit);
      });
    });
  });
}

template <class Emitter>
DEVICE void run_in_warp(const GrowRoads& kernel, Range roads, Emitter& emit) {
  const auto grow = [&](bool exists, Pair own) {
    emit_from_lanes(emit, exists, [&](auto& held) {
      int queued = 0;
      Growth<false>(kernel.in, kernel.roads, kernel.cells, kernel.first_cell)
          .offer(queued, true, own.first, own.second, kernel.roads[own.first].need, held);
    });
  };

  PairQueue pairs = {warp_memory<PairQueue::Memory>()};
  const int cell_count = kernel.cell_count->at;
  for_items(roads, emit, [&](bool exists, int number, bool is_last) {
    const int first = exists ? kernel.roads[number].first_cell : -1;
    int end = first, least_reach = 0;
    if (first >= 0) {
      const Road& road = kernel.roads[number];
      least_reach = GrowRoads::least_reach(road);
      while (end < cell_count && kernel.cells[end].outer == road.tracklet) ++end;
    }
    spread(end - first, [&](const Task& one) {
      const Pair own = {team_read(number, one.owner), team_read(first, one.owner) + one.number};
      const int least = team_read(least_reach, one.owner);
      pairs.offer(one.exists && kernel.cells[own.second].reach >= least, own, is_last && one.is_last, grow);
    });
  });
}

}  // namespace tracker
