"""Roads: the steps that grow roads from cells and score them. Those that pass are the candidates."""

from functools import cache
from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._cells import CELLS, FIRST_CELL
from tracker.algorithm._index import CLAIMS, described_hits, hits_of
from tracker.algorithm._tracklets import FRAME_CUTS, TRACKLETS
from tracker.algorithm._vertices import FRAME_VERTICES, preliminary_vertices
from tracker.runtime import Buffer, Items, View, counters_of

CANDIDATES = Buffer("candidates", "Candidate", "candidates")
GIVEN_CANDIDATES = Buffer("given candidates", "Candidate", "given candidates")
ROUNDS = 3
"""The selection launches so many rounds. Then so few candidates are undecided that one team finishes sooner. It cannot
be raised, because a claim has two bits for the rounds that are left."""

_ROADS = Buffer("roads", "Road", "roads")
_ROAD_OFFSETS = Buffer("road offsets", "int", "roads")
_FIRST_NUMBER = Buffer("first cell number", "int", "links")
_CELL_OFFSETS = Buffer("cell offsets", "int", "cells")


def candidate_hits(max_hits: int) -> Buffer:
    """Returns the buffer with `max_hits` places for each candidate, which holds its hits from the inside out."""
    return b.shared_buffer("candidate hits", "int", "candidates", max_hits)


@cache
def road_table(max_hits: int) -> b.PublicTable:
    """Returns the candidates as filters and stage functions show them, under the name "roads"."""

    def counts(buffers: b.BufferColumns, rows: Any) -> Any:
        return buffers.column(CANDIDATES, "hits")[rows]

    def hits(buffers: b.BufferColumns, rows: Any, xp: Any) -> Any:
        is_filled = xp.arange(max_hits) < counts(buffers, rows)[:, None]
        return xp.where(is_filled, buffers.column(candidate_hits(max_hits))[rows], -1)

    return b.PublicTable("roads", CANDIDATES, {"score": "score", "curvature": "k"}, hits, more={"n_hits": counts})


def add_roads(sweep: b.Sweep, total: View) -> Items:
    """Adds the steps that append the candidates of one slice to those that `total` counts, and returns all roads."""
    builder, plan, tables = sweep.builder, sweep.plan, sweep.tables
    inputs = {
        "hits": hits_of(builder, *builder.unused),
        "grids": b.GRIDS,
        "layers": b.LAYERS,
        "links": sweep.link_table,
        "layer_lists": b.LAYER_LISTS,
        "tracklets": TRACKLETS,
        "model": tables.score,
        "layer_count": len(builder.layers),
        "structure_rows": tables.structures,
        **sweep.settings,
    }
    pieces, roads = counters_of(list(sweep.cells.values())), Items(b.ZERO, plan.counter("roads"), "roads")
    links = Items(b.ZERO, View(b.CONTINUED_COUNTS, row=sweep.pass_number), "links")
    opening: dict[str, Any] = {"pieces": pieces, "cells": CELLS, "tracklets": TRACKLETS}
    opening["links"] = None if builder.scope.given else sweep.link_table
    numbers = plan.expand(
        "NumberCells", "roads order", links, into=_CELL_OFFSETS, base=b.ZERO, offsets=_FIRST_NUMBER, **opening
    )
    shared: dict[str, Any] = {"in": inputs, "into": _ROADS, "base": b.ZERO, "total": roads.end}
    shared |= {"cells": CELLS, "first_cell": FIRST_CELL}
    order: dict[str, Any] = {"pieces": pieces, "first_number": _FIRST_NUMBER, "links": len(sweep.cells)}
    level = plan.expand("StartRoads", "roads 3 hits", numbers, offsets=_CELL_OFFSETS, **order, **shared)
    shared |= {"offsets": _ROAD_OFFSETS, "roads": _ROADS, "cell_count": sweep.cell_count}
    # Each step appends the roads that are one hit longer, so those that are too short to be scored come first.
    long_enough = roads
    for count in range(4, sweep.graph.max_hits + 1):
        level = plan.expand("GrowRoads", f"roads {count} hits", level, **shared)
        if count <= tables.searches[sweep.pass_number].road_hits:
            long_enough = roads._replace(begin=level.begin)

    scored: dict[str, Any] = {"in": inputs, "roads": _ROADS, "cuts": FRAME_CUTS, "frame_vertices": FRAME_VERTICES}
    scored |= {"vertices": preliminary_vertices(builder), "into": CANDIDATES, "base": b.ZERO, "offsets": _ROAD_OFFSETS}
    rows = plan.expand("ScoreRoads", "roads score", long_enough, total=total, **scored)
    hits = candidate_hits(tables.max_hits)
    lists = {"candidate_hits": hits, "max_hits": hits.slots, "rounds_left": ROUNDS}
    lists["claims"] = CLAIMS if builder.claims_with_roads(sweep.pass_number) else None
    plan.map("ListCandidateHits", "roads hits", rows, candidates=CANDIDATES, roads=_ROADS, tracklets=TRACKLETS, **lists)
    reads = [View(CANDIDATES), View(hits), *described_hits(*builder.unused)]
    if keep := sweep.ask_filter(road_table(hits.slots), "roads", rows, reads):
        plan.map("DropCandidates", "roads drop", rows, keep=keep, rows=CANDIDATES)
    return roads


def load_candidates(builder: b.PlanBuilder) -> Items:
    """Adds the step that puts a user's candidates in the place of those of `add_roads`, and returns them."""
    builder.upload(GIVEN_CANDIDATES)
    rows, hits = Items(b.ZERO, View(b.GIVEN_COUNTS, row=1), "candidates"), candidate_hits(builder.tables.max_hits)
    count = builder.plan.counter("candidates")
    builder.plan.map(
        "LoadCandidates",
        "roads given",
        rows,
        given=GIVEN_CANDIDATES,
        given_hits=b.GIVEN_HITS,
        unknown=builder.unknown_hits,
        candidates=CANDIDATES,
        candidate_hits=hits,
        count=count,
        max_hits=hits.slots,
    )
    return rows._replace(end=count)
