"""The public stage `roads`."""

from collections.abc import Callable
from typing import Any, Unpack

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import _buffers as b, _roads
from tracker.config import Config
from tracker.stages._cells import find_cells
from tracker.stages._given import ArrayLike, Given, Integers
from tracker.stages._records import CANDIDATE, CELL, joined, table
from tracker.stages._replay import CELL_COUNTS, SweepOfCells, Tracklets, cell_turns
from tracker.stages._runner import Arrays, Downloads, Part, Task, Window, candidate_hits
from tracker.stages._search import Search, plan_search
from tracker.stages._session import Options, open_session
from tracker.stages._unused import ByWindow, Numbering

_Found = tuple[NDArray[Any], NDArray[Any]]


def roads(
    hits: ak.Array,
    config: Config,
    cells: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[Options],
) -> ak.Array:
    """Grow chains of cells, and keep those whose score reaches the pass's `min_score`. They may share hits.

    The fields are `frame`, `pass_number`, `hit_index` (inside out), `curvature` (1/cm) and `score`: the log
    likelihood ratio of "one particle" to "unrelated hits".

    >>> triplets = stages.cells(hits, config)
    >>> stages.roads(hits, config, triplets[triplets.curvature > 0]).score
    """
    with open_session(hits, config, options) as session:
        given = None if cells is None else Given("cells", cells)
        return find_roads(Search(session, pass_, used, vertices, given), given)


def find_roads(search: Search, given: Given | None = None) -> ak.Array:
    session, cells = search.session, _Cells(search, Given("cells", find_cells(search)) if given is None else given)
    hit_table = candidate_hits(session.config)

    def prepare(window: Window) -> tuple[Arrays, Callable[[Arrays], _Found]]:
        numbering, uploads = search.start(window)

        def read(arrays: Arrays) -> _Found:
            found, numbers = arrays[b.CANDIDATES], arrays[hit_table]
            order = np.argsort(session.frame_of[numbering.row_of_number[numbers[:, 0]]], kind="stable")
            filled = np.arange(hit_table.planes) < found["hits"][order, None]
            return found[order], numbering.row_of_number[numbers[order][filled]]

        return uploads | cells.uploads(window, numbering), read

    parts = session.runner.run(Task(_build, prepare, search.number, is_sliced=True))
    found, rows = joined([part[0] for part in parts], "Candidate"), joined([part[1] for part in parts], "i64")
    counts = found["hits"].astype(np.int64)
    lists = {"hit_index": ak.unflatten(session.hit_index[rows], counts)}
    return table(search.labels(rows[np.cumsum(counts) - counts]) | lists | CANDIDATE.fields_of(found))


class _Cells:
    """Given cells, checked. Of `n` cells, number `i` has the tracklets `i` (outer) and `n + i` (inner)."""

    def __init__(self, search: Search, given: Given) -> None:
        self._tracklets = tracklets = Tracklets(search, given.nested("outer"), given.nested("inner"))
        (outer, inner), slices = np.split(tracklets.rows, 2), np.split(tracklets.slices, 2)
        given.require((outer[:, 0] == inner[:, 1]) & (slices[0] == slices[1]), "its tracklets do not share a hit")
        rows = search.unused.lists_in(given, 3, 3)[0].reshape(-1, 3)
        given.require((rows == np.column_stack([inner, outer[:, 1]])).all(axis=1), "its tracklets have other hits")
        self._structs = CELL.read(given, needs_internal=True)
        self._turns = cell_turns(search.session.config, search.number)
        self._by_window = ByWindow(tracklets.frames[: len(given)], slices[0])

    def uploads(self, window: Window, numbering: Numbering) -> Arrays:
        chosen = self._by_window(window)
        ordered, places = self._distinct(np.concatenate([chosen, len(self._structs) + chosen]), numbering)
        uploads, cells = self._tracklets.uploads(ordered, numbering), self._structs[chosen]
        cells["outer"], cells["inner"] = np.split(places, 2)
        cells = cells[np.lexsort((cells["outer"], self._turns[uploads[b.TRACKLETS]["link"][cells["outer"]]]))]
        _lengthen_chains(uploads[b.TRACKLETS], cells)
        return uploads | {b.CELLS: cells, CELL_COUNTS: np.bincount(cells["outer"], minlength=len(ordered))}

    def _distinct(self, mentions: Integers, numbering: Numbering) -> tuple[Integers, Integers]:
        """The first mention of each tracklet, in the device's order, and for each mention its place among them."""
        inner, outer = numbering.numbers(self._tracklets.rows[mentions]).T
        _, first, which = np.unique(outer * numbering.size + inner, return_index=True, return_inverse=True)
        # The order of the cells decides between roads of equal score, so it must survive.
        order = np.argsort(first)
        order = order[self._tracklets.in_device_order(mentions[first[order]], numbering)]
        return mentions[first[order]], np.argsort(order)[which]


def _lengthen_chains(tracklets: NDArray[Any], cells: NDArray[Any]) -> None:
    """What finding these cells, and no others, would have done to their tracklets."""
    chain = tracklets["chain"].copy()
    for of_link in np.split(cells, np.flatnonzero(np.diff(tracklets["link"][cells["outer"]])) + 1):
        arriving = chain[of_link["outer"]]
        np.maximum.at(chain, of_link["inner"], arriving + (arriving > 0))
    tracklets["chain"] = chain


def _build(draft: b.Draft, part: Part) -> Downloads:
    plan_search(draft, part)
    sweep = SweepOfCells(draft, part)
    sweep.inwards()
    sweep.outwards()
    _, candidates = _roads.find_roads(sweep, draft.plan.mark("candidates"))
    return {b.CANDIDATES: candidates.end, draft.candidate_hits(): candidates.end}
