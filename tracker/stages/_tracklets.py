"""The public stage `tracklets`."""

from collections.abc import Callable
from typing import Any, Unpack

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import Sweep, _buffers as b
from tracker.config import Config
from tracker.stages._given import ArrayLike
from tracker.stages._records import TRACKLET, joined, table
from tracker.stages._runner import Arrays, Downloads, Part, Task, Window
from tracker.stages._search import Search, plan_search
from tracker.stages._session import Options, open_session

_Found = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


def tracklets(
    hits: ak.Array,
    config: Config,
    vertices: ArrayLike | None = None,
    *,
    pass_: int | str = 0,
    used: ArrayLike | None = None,
    **options: Unpack[Options],
) -> ak.Array:
    """Find pairs of hits on linked layers that lie on a helix from a vertex.

    The search runs from the outside in, and goes on from a hit only if a road may start there, or if a chain of cells
    arrives that can still become a road. So these are not all pairs that point to a vertex. The fields are:

    - `frame`, `pass_number`, and `hit_index` and `layer` of the two hits, inside out;
    - `curvature` (1/cm, positive for an anticlockwise turn) of the circle through the beam, and `tan_lambda`;
    - `opens`: whether a road may start with it; `chain`: the hits of the longest chain that ends with it, or 0;
    - `slice`: 0, unless the frame has more than `limits.unsliced_hits` hits. A pair may occur in several slices;
    - `internal`: what else the next stage needs.

    >>> pairs = stages.tracklets(hits, config, pass_="holes")
    >>> pairs[pairs.layer[:, 0] == 0].curvature
    """
    with open_session(hits, config, options) as session:
        return find_tracklets(Search(session, pass_, used, vertices))


def find_tracklets(search: Search) -> ak.Array:
    def prepare(window: Window) -> tuple[Arrays, Callable[[Arrays], _Found]]:
        numbering, uploads = search.start(window)

        def read(arrays: Arrays) -> _Found:
            found = arrays[b.TRACKLETS]
            rows = numbering.row_of_number[np.stack([found["inner"], found["outer"]], axis=1)]
            order = np.argsort(session.frame_of[rows[:, 0]], kind="stable")
            return found[order], rows[order].ravel(), np.full(len(found), window.part.slice_number, np.int16)

        return uploads, read

    session = search.session
    parts = session.runner.run(Task(_build, prepare, search.number, is_sliced=True))
    found, rows, slices = (
        joined([part[n] for part in parts], row) for n, row in enumerate(["Tracklet", "i64", "short"])
    )
    rows = rows.reshape(-1, 2)
    pair = {"hit_index": session.hit_index[rows], "layer": session.frames.layer[rows]}
    chains = {"opens": found["opens"] != 0, "chain": found["chain"].copy(), "slice": slices}
    return table(search.labels(rows[:, 0]) | pair | chains | TRACKLET.fields_of(found))


def _build(draft: b.Draft, part: Part) -> Downloads:
    plan_search(draft, part)
    sweep = Sweep(draft, *part)
    sweep.inwards()
    return {b.TRACKLETS: sweep.tracklet_end}
