"""The public stage `vertices`, and its output as the input of a pass."""

from collections.abc import Callable
from typing import Any, Unpack

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import _buffers as b, find_seeds
from tracker.config import Config
from tracker.runtime import dtype_of
from tracker.stages._given import ArrayLike, Given
from tracker.stages._records import Struct, joined, table
from tracker.stages._runner import Arrays, Downloads, Part, Task, Window
from tracker.stages._session import Options, Session, open_session

PEAK = Struct("Peak", {"z": "z"}, ("variance", "points"))


def vertices(hits: ak.Array, config: Config, **options: Unpack[Options]) -> ak.Array:
    """Find seed vertices, as peaks in z of hit triplets on `vertexing.layers`. They lie on the beam line.

    The fields are `frame`, `z`, `z_error` and `n_triplets`. Later stages take any array with `frame`, `z` and
    optionally `z_error` in its place. In a frame that has no vertex, tracks point to the whole beam line.

    >>> seeds = stages.vertices(hits, config)
    >>> stages.tracklets(hits, config, seeds[seeds.n_triplets > 5])
    >>> stages.tracklets(hits, config, {"frame": [0], "z": [-1.25], "z_error": [0.01]})
    """
    with open_session(hits, config, options) as session:
        return find_vertices(session)


def find_vertices(session: Session) -> ak.Array:
    def prepare(_: Window) -> tuple[Arrays, Callable[[Arrays], tuple[NDArray[Any], NDArray[Any]]]]:
        return {}, _filled

    parts = session.runner.run(Task(_build, prepare))
    counts, seeds = joined([part[0] for part in parts], "int"), joined([part[1] for part in parts], "Peak")
    # In float64, whose square gives the variance back bit for bit.
    more = {"z_error": np.sqrt(seeds["variance"], dtype=np.float64), "n_triplets": seeds["points"].astype(np.int32)}
    return table({"frame": np.repeat(session.frames.ids, counts), **PEAK.fields_of(seeds), **more})


class Seeds:
    """By frame and z."""

    def __init__(self, session: Session, array: ArrayLike) -> None:
        given = Given("vertices", array)
        ids, error = given.numbers("frame", np.int64), given.finite("z_error", 0.0)
        frames = session.find_frames(ids)
        given.require(frames >= 0, "there is no frame {}", of=ids)
        given.require(error >= 0, "z_error is {}", of=error)
        seeds = PEAK.read(given)
        seeds["variance"], seeds["points"] = error**2, given.finite("n_triplets", 1.0)
        order = np.lexsort((seeds["variance"], seeds["z"], frames))
        self._seeds = seeds[order]
        self._first = np.searchsorted(frames[order], np.arange(len(session.frames) + 1))

    def uploads(self, window: Window) -> Arrays:
        edges = self._first[window.start : window.stop + 1]
        spans = np.empty(len(edges) - 1, dtype_of("Span"))
        spans["begin"], spans["end"] = edges[:-1] - edges[0], edges[1:] - edges[0]
        return {b.SEEDS: self._seeds[edges[0] : edges[-1]], b.FRAME_SEEDS: spans}


def _build(draft: b.Draft, _: Part) -> Downloads:
    seeds = find_seeds(draft)
    return {b.SEEDS: seeds.end if seeds else b.ZERO, b.FRAME_SEEDS: None}


def _filled(arrays: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    spans = arrays[b.FRAME_SEEDS]
    counts = spans["end"] - spans["begin"]
    return counts, arrays[b.SEEDS][np.arange(counts.sum()) + np.repeat(spans["end"] - np.cumsum(counts), counts)]
