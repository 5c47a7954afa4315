"""The steps that grow roads from cells and score them."""

from typing import Any

from tracker.algorithm import _buffers as b
from tracker.algorithm._automaton import Sweep
from tracker.runtime import Buffer, Items, View, marks_of

_ROADS = Buffer("roads", "Road", "roads")
_ROAD_OFFSETS = Buffer("road offsets", "int", "roads")
_FIRST_NUMBER = Buffer("first cell number", "int", "links")
_CELL_OFFSETS = Buffer("cell offsets", "int", "cells")


def find_roads(sweep: Sweep, total: View) -> tuple[Items, Items]:
    """Appends candidates to those that the mark `total` counts. Returns the roads and the new candidates."""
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
    pieces, end = marks_of(list(sweep.cells.values())), plan.mark("roads")
    links = Items(b.ZERO, View(b.CONSTANTS, row=sweep.number), "links")
    numbers = plan.expand(
        "NumberCells", "roads order", links, into=_CELL_OFFSETS, base=b.ZERO, offsets=_FIRST_NUMBER, pieces=pieces
    )
    table: dict[str, Any] = {"into": _ROADS, "base": b.ZERO, "total": end, "cells": b.CELLS, **shared}
    order: dict[str, Any] = {"pieces": pieces, "first_number": _FIRST_NUMBER, "links": len(sweep.cells)}
    level = plan.expand("StartRoads", "roads 3 hits", numbers, offsets=_CELL_OFFSETS, **order, **table)
    for hits in range(4, draft.tables.graphs[sweep.number].max_hits + 1):
        level = plan.expand(
            "GrowRoads",
            f"roads {hits} hits",
            level,
            offsets=_ROAD_OFFSETS,
            roads=_ROADS,
            first_cell=b.FIRST_CELL,
            cell_count=sweep.cell_end,
            **table,
        )
    roads = Items(b.ZERO, end, "roads")
    candidates = plan.expand(
        "ScoreRoads",
        "roads score",
        roads,
        into=b.CANDIDATES,
        base=b.ZERO,
        total=total,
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
