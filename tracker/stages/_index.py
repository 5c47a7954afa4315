"""The public stage `index`."""

from collections.abc import Callable
from typing import Unpack

import awkward as ak
import numpy as np

from tracker.algorithm import _buffers as b
from tracker.config import Config
from tracker.stages._given import ArrayLike
from tracker.stages._records import table
from tracker.stages._runner import Arrays, Downloads, Part, Task, Window
from tracker.stages._session import Options, open_session
from tracker.stages._unused import Numbering, Unused, plan_unused


def index(hits: ak.Array, config: Config, *, used: ArrayLike | None = None, **options: Unpack[Options]) -> ak.Array:
    """List the hits that a pass sees, in the order of its search: by frame, layer and bin.

    Hits that are `used`, off their layer or exact copies of another are left out. The fields are `frame`, `layer`,
    `hit_index`, `r` and `phi` (around the beam), `z`, and `density`: unused hits per cm^2 nearby.

    >>> seen = stages.index(hits, config)
    >>> seen[seen.layer == 0].density
    """
    with open_session(hits, config, options) as session:
        unused = Unused(session, used)
        density = np.zeros(len(session.slot), np.float32)

        def prepare(window: Window) -> tuple[Arrays, Callable[[Arrays], None]]:
            numbering = Numbering(unused, window)

            def read(arrays: Arrays) -> None:
                numbers = np.flatnonzero(numbering.row_of_number >= 0)
                density[numbering.row_of_number[numbers]] = arrays[b.COLUMNS["density"]][numbers]

            return {b.USED: numbering.used}, read

        session.runner.run(Task(_build, prepare))
    rows = np.flatnonzero(unused.is_unused)
    rows = rows[session.in_index_order(rows)]
    return table(
        {
            "frame": session.frames.ids[session.frame_of[rows]],
            "layer": session.frames.layer[rows],
            "hit_index": session.hit_index[rows],
            "r": session.sorted["r"][rows],
            "phi": session.sorted["phi"][rows],
            "z": session.frames.z[rows],
            "density": density[rows],
        }
    )


def _build(draft: b.Draft, _: Part) -> Downloads:
    plan_unused(draft)
    return {b.COLUMNS["density"]: None}
