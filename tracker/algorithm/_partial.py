"""The partial plans that the stage functions run. They are made of the same stages as the chain in `_chain.py`.

A partial plan has at most one pass. It may start from a table that the host gives it, and it ends by copying the table
of its last stage to the host. Its `Scope` names both.
"""

from collections.abc import Callable

from tracker.algorithm import (
    _builder as b,
    _cells,
    _chain,
    _follow,
    _index,
    _roads,
    _select,
    _tracklets,
    _vertices,
)
from tracker.runtime import Items


def add_partial_plan(builder: b.PlanBuilder, slices: int) -> None:
    """Add the stages of the builder's scope."""
    scope = builder.scope
    _chain.add_index(builder, scope.pass_number)
    if scope.last == "vertices":
        _up_to_vertices(builder)
        return
    if scope.has_vertices:
        _vertices.add_vertices(builder)
    if scope.has_used:
        _index.leave_out_used(builder)
    _index.pair_with_rows(builder)
    _ENDINGS[scope.last](builder, slices)


def _up_to_vertices(builder: b.PlanBuilder) -> None:
    count = _vertices.add_vertices(builder)
    builder.downloads[_vertices.FRAME_VERTICES] = None
    if builder.config.vertexing.layers:
        builder.downloads[_vertices.PRELIMINARY_VERTICES] = count


def _up_to_index(builder: b.PlanBuilder, _slices: int) -> None:
    builder.downloads |= dict.fromkeys([_index.ROW_OF_HIT, *(buffer for buffer, _ in _index.INDEX_COLUMNS.values())])


def _up_to_cells(builder: b.PlanBuilder, slices: int) -> None:
    """Serve `tracklets` too, since a search for tracklets needs the cells of the layers further out."""
    scope = builder.scope
    _chain.start_pass(builder, scope.pass_number)
    sweep = b.Sweep(builder, scope.pass_number, scope.slice_number or 0, slices)
    _add_tracklets_and_cells(sweep)
    builder.downloads |= {_index.ROW_OF_HIT: None, _tracklets.TRACKLETS: sweep.tracklet_count}
    if scope.last == "cells":
        builder.downloads |= {_cells.CELLS: sweep.cell_count, _tracklets.GIVEN_NUMBER: sweep.tracklet_count}


def _up_to_candidates(builder: b.PlanBuilder, slices: int) -> Items:
    """Serve `roads` and `follow`. Return the candidates."""
    scope = builder.scope
    if scope.searches:
        candidates = _chain.start_pass(builder, scope.pass_number)
        numbers = range(slices) if scope.slice_number is None else [scope.slice_number]
        for sweep in _chain.sweeps(builder, scope.pass_number, slices, numbers):
            _add_tracklets_and_cells(sweep)
            _chain.add_roads(sweep, candidates)
    else:
        candidates = _roads.load_candidates(builder)
    if builder.follows(scope.pass_number) and scope.last != "roads" and scope.given != "follow":
        _follow.add_follow(builder, scope.pass_number, candidates)
    tables = _roads.CANDIDATES, _roads.candidate_hits(builder.tables.max_hits)
    builder.downloads |= {_index.ROW_OF_HIT: None} | dict.fromkeys(tables, candidates.end)
    return candidates


def _up_to_selection(builder: b.PlanBuilder, slices: int) -> None:
    winners = _chain.add_selection(builder, builder.scope.pass_number, _up_to_candidates(builder, slices))
    listed = _select.list_tracks(builder)
    _select.list_rows(builder, listed)
    builder.downloads |= {_select.FIRST_HIT: listed.tracks.end, _select.HIT_ROWS: listed.hits.end}
    builder.downloads[_select.WINNERS] = winners.end


def _fit_of_given_tracks(builder: b.PlanBuilder, _slices: int) -> None:
    _chain.add_fit(builder)


def _add_tracklets_and_cells(sweep: b.Sweep) -> None:
    """Upload the tracklets and cells that are given. The two stages then load them, and search only for the rest."""
    builder, scope = sweep.builder, sweep.builder.scope
    if scope.given:
        builder.upload(_tracklets.FIRST_GIVEN, _tracklets.GIVEN_LINKS)
        if not scope.has_bare_pairs:
            builder.upload(_tracklets.GIVEN_TRACKLETS)
    if scope.given == "cells":
        builder.upload(_cells.GIVEN_CELLS, _cells.FIRST_GIVEN_CELL)
    _chain.add_tracklets_and_cells(sweep)


_ENDINGS: dict[b.Stage, Callable[[b.PlanBuilder, int], object]] = {
    "index": _up_to_index,
    "tracklets": _up_to_cells,
    "cells": _up_to_cells,
    "roads": _up_to_candidates,
    "follow": _up_to_candidates,
    "select": _up_to_selection,
    "fit": _fit_of_given_tracks,
}
