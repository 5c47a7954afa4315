"""The public stage `cells`."""

from collections.abc import Callable
from typing import Any, Unpack

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import _buffers as b
from tracker.config import Config
from tracker.stages._given import ArrayLike, Given
from tracker.stages._records import CELL, joined, table
from tracker.stages._replay import SweepOfTracklets, Tracklets
from tracker.stages._runner import Arrays, Downloads, Part, Task, Window
from tracker.stages._search import Search, plan_search
from tracker.stages._session import Options, open_session
from tracker.stages._tracklets import find_tracklets
from tracker.stages._unused import ByWindow

_Found = tuple[NDArray[Any], NDArray[Any]]


def cells(
    hits: ak.Array,
    config: Config,
    tracklets: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[Options],
) -> ak.Array:
    """Join tracklets that share a hit, where scattering can explain their kink.

    A cell is made only where a chain that can still become a road arrives, so leaving out a tracklet also removes
    the cells that only it led to. The fields are:

    - `frame`, `pass_number`, and `hit_index` and `layer` of the three hits, inside out;
    - `curvature` (1/cm) of the circle through them;
    - `inner` and `outer`: its two tracklets; `internal`: what else the next stage needs.

    >>> pairs = stages.tracklets(hits, config)
    >>> stages.cells(hits, config, pairs[abs(pairs.tan_lambda) < 0.5]).hit_index
    """
    with open_session(hits, config, options) as session:
        given = None if tracklets is None else Given("tracklets", tracklets)
        return find_cells(Search(session, pass_, used, vertices, given), given)


def find_cells(search: Search, given: Given | None = None) -> ak.Array:
    given = Given("tracklets", find_tracklets(search)) if given is None else given
    session, tracklets = search.session, Tracklets(search, given)
    by_window = ByWindow(tracklets.frames, tracklets.slices)

    def prepare(window: Window) -> tuple[Arrays, Callable[[Arrays], _Found]]:
        numbering, uploads = search.start(window)
        chosen = by_window(window)
        ordered = chosen[tracklets.in_device_order(chosen, numbering)]

        def read(arrays: Arrays) -> _Found:
            found = arrays[b.CELLS]
            pairs = ordered[np.stack([found["inner"], found["outer"]], axis=1)]
            order = np.argsort(tracklets.frames[pairs[:, 0]], kind="stable")
            return found[order], pairs[order].ravel()

        return uploads | tracklets.uploads(ordered, numbering), read

    parts = session.runner.run(Task(_build, prepare, search.number, is_sliced=True))
    found, pairs = joined([part[0] for part in parts], "Cell"), joined([part[1] for part in parts], "i64")
    inner, outer = pairs.reshape(-1, 2).T
    rows = np.column_stack([tracklets.rows[inner], tracklets.rows[outer, 1]])
    triplet = {"hit_index": session.hit_index[rows], "layer": session.frames.layer[rows]}
    parents = {"inner": given.array[inner], "outer": given.array[outer]}
    return table(search.labels(rows[:, 0]) | triplet | parents | CELL.fields_of(found))


def _build(draft: b.Draft, part: Part) -> Downloads:
    plan_search(draft, part)
    sweep = SweepOfTracklets(draft, part)
    sweep.inwards()
    return {b.CELLS: sweep.cell_end}
