"""What all stages of one call share: the engine, and where each hit lies in the index."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import _buffers as b, sort_layer
from tracker.config import Config
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.io import frames_from_array
from tracker.pipeline import Engine
from tracker.runtime import dtype_of
from tracker.stages._given import Given, Integers
from tracker.stages._runner import Arrays, Downloads, Part, Runner, Task, Window


class Options(TypedDict, total=False):
    backend: str
    threads: int | None
    frames_per_batch: int | None
    max_memory: int | None


@contextmanager
def open_session(hits: ak.Array, config: Config, options: Options) -> Iterator["Session"]:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    # A graph would copy whole buffers, and those of uploads differ in size from their targets.
    with Engine(config, graph=False, **options) as engine:
        yield Session(Runner(engine, config, frames_from_array(hits, config), options.get("frames_per_batch")))


class Lookup:
    """Finds the place of a label."""

    def __init__(self, labels: Integers, name: str, frames: Frames) -> None:
        self._order = np.argsort(labels, kind="stable")
        self._labels = labels[self._order]
        for label in self._labels[1:][np.diff(self._labels) == 0][:1]:
            raise TrackerError(f"{frames.source}: {name} {label} occurs twice, so the stages cannot refer to it")

    def __call__(self, labels: Integers) -> Integers:
        """-1 for one that is not there."""
        if not len(self._labels):
            return np.full(len(labels), -1)
        at = np.minimum(np.searchsorted(self._labels, labels), len(self._labels) - 1)
        return np.where(self._labels[at] == labels, self._order[at], -1)


class Session:
    """A hit's *row* is its place in the columns of `frames`. Frames are counted by position, not by id."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.config = runner, runner.config
        self.frames = frames = runner.frames
        sizes = np.diff(frames.offsets)
        for frame, fault in sorted(frames.faults.items()):
            raise runner.refusal(frame, fault)
        for frame in np.flatnonzero(sizes > self.config.limits.hits).tolist():
            raise runner.refusal(frame, f"it has {sizes[frame]} hits, and limits.hits is {self.config.limits.hits}")
        self.frame_of = np.repeat(np.arange(len(frames)), sizes)
        self.hit_index = frames.first_hit + np.arange(len(frames.x)) if frames.hit_index is None else frames.hit_index
        self.find_frames = Lookup(frames.ids, "frame", frames)
        self._find_rows = Lookup(self.hit_index, "hit_index", frames)
        self.off_layer = np.zeros(len(frames), np.int32)
        self.sorted = np.zeros(len(frames.x), dtype_of("SortedHit"))
        self.slot = np.full(len(frames.x), -1)
        """Each hit's place in its sheet, which no batch changes; -1 if the index leaves it out."""
        runner.run(Task(_build, lambda window: ({}, lambda arrays: self._note(window, arrays))))

    def first_ids(self, window: Window, rows: Integers) -> NDArray[Any]:
        """Where the sheet of each hit starts among the sorted hits of a batch."""
        sheets = (self.frame_of[rows] - window.start) * len(self.config.layers) + self.frames.layer[rows]
        return np.asarray(window.staging.sheets["first_hit"][sheets])

    def in_index_order(self, rows: Integers) -> Integers:
        """The permutation that sorts hits by frame, layer and slot."""
        return np.lexsort((self.slot[rows], self.frames.layer[rows], self.frame_of[rows]))

    def rows_in(self, given: Given) -> tuple[Integers, Integers]:
        """The rows of all hits that an array names, and how many each of its entries has."""
        indices, counts = given.hit_lists()
        rows = self._find_rows(indices)
        given.require(rows >= 0, "there is no hit {}", np.repeat(np.arange(len(counts)), counts), indices)
        return rows, counts

    def _note(self, window: Window, arrays: Arrays) -> None:
        ids = np.concatenate([np.arange(*span) for span in layer_spans(window)])
        ids = ids[arrays[b.USED][ids] == 0]
        rows = arrays[b.SORTED]["raw"]["row"][ids] + self.frames.offsets[window.start]
        self.sorted[rows] = arrays[b.SORTED][ids]
        self.slot[rows] = ids - self.first_ids(window, rows)
        self.off_layer[window.start : window.stop] = window.staging.off_layer


def layer_spans(window: Window) -> list[tuple[int, int]]:
    """The sorted hits of each layer."""
    marks = window.staging.bounds["at"]
    layers = map(b.layer_hits, range(window.staging.layer_count))
    return [(int(marks[hits.begin.row]), int(marks[hits.end.row])) for hits in layers]


def _build(draft: b.Draft, _: Part) -> Downloads:
    for layer in draft.layers:
        sort_layer(draft, layer)
    return {b.SORTED: None, b.USED: None}
