"""The hits that a pass sees, and the numbers by which its kernels know them."""

import numpy as np

from tracker.algorithm import _buffers as b, list_unused, sort_layer
from tracker.stages._given import ArrayLike, Given, Integers, arrays_in
from tracker.stages._runner import Window, upload
from tracker.stages._session import Session, layer_spans


def plan_unused(draft: b.Draft) -> None:
    for layer in draft.layers:
        sort_layer(draft, layer)
    upload(draft, b.USED)
    for layer in draft.layers:
        list_unused(draft, layer)


class Unused:
    def __init__(self, session: Session, used: ArrayLike | None) -> None:
        self.session = session
        self.is_unused = session.slot >= 0
        for part in [] if used is None else arrays_in(used):
            self.is_unused[session.rows_in(Given("used", part))[0]] = False

    def lists_in(self, given: Given, fewest: int, most: int) -> tuple[Integers, Integers]:
        """As `Session.rows_in`, where each entry must have different unused hits of one frame."""
        session = self.session
        rows, counts = session.rows_in(given)
        needed = f"{fewest}" if fewest == most else f"{fewest} to {most}"
        given.require((counts >= fewest) & (counts <= most), f"it must have {needed} hits, and has {{}}", of=counts)
        owner, indices = np.repeat(np.arange(len(counts)), counts), session.hit_index[rows]
        given.require(session.slot[rows] >= 0, "hit {} is off its layer, or a copy of another hit", owner, indices)
        given.require(self.is_unused[rows], "hit {} is among the used ones", owner, indices)
        frames = session.frame_of[rows[np.cumsum(counts) - counts]]
        given.require(
            session.frame_of[rows] == frames[owner], "hit {} is of another frame than its first", owner, indices
        )
        if "frame" in given:
            ids = session.frames.ids[frames]
            given.require(given.numbers("frame", np.int64) == ids, "its hits are in frame {}, but it is not", of=ids)
        owner, repeated = np.divmod(keys := np.sort(owner * len(session.slot) + rows), max(len(session.slot), 1))
        given.require(np.diff(keys) > 0, "it has hit {} twice", owner, session.hit_index[repeated])
        return rows, counts


class Numbering:
    """Of one batch. A hit's *id* is its place among the sorted hits, and its *number* that among the unused ones."""

    def __init__(self, unused: Unused, window: Window) -> None:
        session, spans = unused.session, layer_spans(window)
        self._first, end = session.frames.offsets[[window.start, window.stop]]
        self.size = spans[-1][1]
        rows = self._first + np.flatnonzero(unused.is_unused[self._first : end])
        self.row_of_id = np.full(self.size, -1)
        self.row_of_id[session.first_ids(window, rows) + session.slot[rows]] = rows
        self.used = (self.row_of_id < 0).astype(np.uint8)
        self.row_of_number = np.full(self.size, -1)
        self._numbers = np.full(end - self._first, -1)
        for begin, stop in spans:
            listed = self.row_of_id[begin:stop][self.used[begin:stop] == 0]
            self.row_of_number[begin : begin + len(listed)] = listed
            self._numbers[listed - self._first] = begin + np.arange(len(listed))

    def numbers(self, rows: Integers) -> Integers:
        return np.asarray(self._numbers[rows - self._first])


class ByWindow:
    """Finds the entries of an array that belong to a batch, in the order that they have within each frame."""

    _SLICES = 1 << 16

    def __init__(self, frames: Integers, slices: Integers | int = 0) -> None:
        keys = frames * self._SLICES + slices
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def __call__(self, window: Window) -> Integers:
        first, last = (frame * self._SLICES + window.part.slice_number for frame in (window.start, window.stop - 1))
        return self._order[np.searchsorted(self._keys, first) : np.searchsorted(self._keys, last, "right")]
