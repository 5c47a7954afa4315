"""The steps that grow roads from cells and score them."""

from tracker.runtime._plan import Buffer, Items, View
from tracker.stages import _buffers as b
from tracker.stages._automaton import Sweep

_ROADS = Buffer("roads", "Road", "roads")
_ROAD_OFFSETS = Buffer("road offsets", "int", "roads")
_CELL_OFFSETS = Buffer("cell offsets", "int", "cells")


def find_roads(sweep: Sweep, after: View) -> tuple[Items, Items]:
    """Appends candidates at the mark `after`. Returns the roads and the new candidates."""
    draft, plan = sweep.draft, sweep.draft.plan
    graph = {
        "hits": draft.hits(*draft.unused),
        "sheets": b.SHEETS,
        "layers": b.LAYERS,
        "links": sweep.link_table,
        "layer_lists": b.LAYER_LISTS,
        "tracklets": b.TRACKLETS,
        "layer_count": len(draft.layers),
    }
    shared = {"graph": graph, **sweep.settings}
    cells = Items(b.ZERO, sweep.cell_end, "cells")
    level = plan.expand(
        "StartRoads", "roads 3 hits", cells, into=_ROADS, after=b.ZERO, offsets=_CELL_OFFSETS, cells=b.CELLS, **shared
    )
    for hits in range(4, draft.tables.graphs[sweep.number].max_hits + 1):
        level = plan.expand(
            "GrowRoads",
            f"roads {hits} hits",
            level,
            into=_ROADS,
            after=level.end,
            offsets=_ROAD_OFFSETS,
            roads=_ROADS,
            cells=b.CELLS,
            first_cell=b.FIRST_CELL,
            **shared,
        )
    roads = Items(b.ZERO, level.end, "roads")
    candidates = plan.expand(
        "ScoreRoads",
        "roads score",
        roads,
        into=b.CANDIDATES,
        after=after,
        offsets=_ROAD_OFFSETS,
        roads=_ROADS,
        outlooks=b.OUTLOOKS,
        frame_seeds=b.FRAME_SEEDS,
        seeds=b.SEEDS,
        **shared,
    )
    plan.map(
        "ListCandidateHits",
        "roads hits",
        candidates,
        candidates=b.CANDIDATES,
        roads=_ROADS,
        tracklets=b.TRACKLETS,
        candidate_hits=draft.candidate_hits(),
        max_hits=draft.candidate_hits().planes,
    )
    return roads, candidates
