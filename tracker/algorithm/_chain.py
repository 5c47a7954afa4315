"""The order of the stages: the plan of the whole reconstruction, or of a part of it."""

from dataclasses import dataclass
from functools import lru_cache

from tracker.algorithm import _builder as b, _cells, _fit, _follow, _index, _roads, _select, _tracklets, _vertices
from tracker.algorithm._tables import continued_links, tables_of
from tracker.config import Config
from tracker.runtime import Items, Plan, View

COUNTED = ("hits", "tracklets", "cells", "roads", "candidates", "tracks")
WHOLE = b.Scope()

_MOST_SLICES = 32


@dataclass(frozen=True, eq=False)
class Chain:
    plan: Plan
    counted: dict[int, dict[str, list[Items]]]
    """For each pass, the rows that add up to each of COUNTED."""
    unknown_hits: View
    unused: list[Items]
    """The hits of each layer that a part of the plan sees."""


def slices_for(config: Config, hits: int) -> int:
    """A dense frame is worked in slices of phi, which bounds its memory. How many depends on the frame alone."""
    unsliced = config.limits.largest_unsliced
    return 1 if hits <= unsliced else min(-(-2 * hits // unsliced), _MOST_SLICES)


def chain_of(config: Config, slices: int = 1, stashes: bool = False, scope: b.Scope = WHOLE) -> Chain:
    return _chain_of(config, slices, stashes, scope)


def forget_chains() -> None:
    _chain_of.cache_clear()


@lru_cache(128)
def _chain_of(config: Config, slices: int, stashes: bool, scope: b.Scope) -> Chain:
    builder = b.PlanBuilder(tables_of(config), scope, stashes)
    links = builder.tables.graphs[scope.pass_number or 0].links
    _index.copy_in(
        builder, [*config.vertexing.layers, *(layer for link in links for layer in (link.outer, link.inner))]
    )
    if scope.searches or scope.last == "vertices":
        rows = _vertices.add_vertices(builder)
        if scope.last == "vertices":
            builder.downloads[_vertices.FRAME_VERTICES] = None
            builder.downloads |= {_vertices.SEED_VERTICES: rows} if config.vertexing.layers else {}
    if scope.has_used:
        _index.leave_out_used(builder)
    if not scope.is_whole and scope.last != "vertices":
        _index.pair_with_rows(builder)
    unused = [builder.unused[layer] for layer in sorted(builder.unused)]

    counted = {}
    if scope.last == "index":
        builder.downloads |= dict.fromkeys(
            [_index.ROW_OF_HIT, *(buffer for buffer, _ in _index.INDEX_COLUMNS.values())]
        )
    elif scope.last != "vertices" and scope.given != "select":
        passes = range(len(config.passes)) if scope.pass_number is None else [scope.pass_number]
        counted = {number: _add_pass(builder, number, slices) for number in passes}
    if scope.last == "fit":
        _fit.add_fit(builder, _select.list_tracks(builder))
    builder.plan.finish((buffer, b.on_host(buffer), count) for buffer, count in builder.downloads.items())
    return Chain(builder.plan, counted, builder.unknown_hits, unused)


def _add_pass(builder: b.PlanBuilder, number: int, slices: int) -> dict[str, list[Items]]:
    scope = builder.scope
    counted: dict[str, list[Items]] = {name: [] for name in COUNTED}
    if scope.given in ("roads", "follow"):
        candidates = _roads.load_candidates(builder)
    else:
        _tracklets.set_frame_cuts(builder, number)
        candidates = Items(b.ZERO, builder.plan.counter("candidates"), "candidates")
        for turn, slice_number in enumerate(range(slices) if scope.slice_number is None else [scope.slice_number]):
            sweep = b.Sweep(builder, number, slice_number, slices)
            if turn:
                _tracklets.forget_arrivals(sweep)
            _sweep_inwards(sweep)
            if scope.last in ("tracklets", "cells"):
                builder.downloads |= {_index.ROW_OF_HIT: None, _tracklets.TRACKLETS: sweep.tracklet_count}
                if scope.last == "cells":
                    builder.downloads |= {_cells.CELLS: sweep.cell_count, _tracklets.GIVEN_NUMBER: sweep.tracklet_count}
                return counted
            _cells.measure_reach(sweep)
            counted["tracklets"] += sweep.tracklets.values()
            counted["cells"] += sweep.cells.values()
            counted["roads"].append(_roads.add_roads(sweep, candidates.end))
    follows = bool(builder.config.passes[number].seed)
    if follows and scope.last != "roads" and scope.given != "follow":
        _follow.add_follow(builder, number, candidates)
    if scope.last in ("roads", "follow", "select"):
        tables = _roads.CANDIDATES, _roads.candidate_hits(builder.tables.max_hits)
        builder.downloads |= {_index.ROW_OF_HIT: None} | dict.fromkeys(tables, candidates.end)
        if scope.last != "select":
            return counted

    winners = _select.select_tracks(builder, number, candidates)
    counted |= {"hits": list(builder.unused.values()), "candidates": [candidates], "tracks": [winners]}
    builder.unused = {}
    if scope.last == "select":
        listed = _select.list_tracks(builder)
        _select.list_rows(builder, listed)
        builder.downloads |= {_select.FIRST_HIT: listed.tracks.end, _select.HIT_ROWS: listed.hits.end}
        builder.downloads[_select.WINNERS] = winners.end
    return counted


def _sweep_inwards(sweep: b.Sweep) -> None:
    """Link by link, since a hit is searched from only where cells have brought a chain."""
    builder, scope = sweep.builder, sweep.builder.scope
    if scope.given:
        builder.upload(
            _tracklets.FIRST_GIVEN, _tracklets.GIVEN_LINKS, *[_tracklets.GIVEN_TRACKLETS] * (not scope.has_bare_pairs)
        )
    if scope.given == "cells":
        builder.upload(_cells.GIVEN_CELLS, _cells.FIRST_GIVEN_CELL)
    sweep.cells = {number: sweep.plan.piece("cells") for number in continued_links(sweep.graph)}
    for layer in dict.fromkeys(link.outer for link in sweep.links):
        for number in sweep.leaving(layer):
            _tracklets.add_tracklets(sweep, number)
        for number in sweep.cells:
            if sweep.links[number].inner == layer:
                _cells.add_cells(sweep, number)
