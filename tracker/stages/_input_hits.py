"""Finds the hits and frames that a user's array names, and checks that they fit together.

Users name a hit by its `hit_index` and a frame by its id. Within this package a hit is named by its *row* in the
columns of the input, and a frame by its *place* among the input's frames. Both count from 0.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers, Mask
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.pipeline import Span
from tracker.stages._user_array import UserArray

UNSEEN = "hit {} is off its layer, or a copy of another hit"

_MOST_SPREAD = 4  # Labels are looked up in a table if it needs at most so many entries for each label.


class HitLists(NamedTuple):
    """The hits of each tracklet, cell, road or track of a user's array."""

    rows: Integers
    """The rows of all lists follow one another."""
    counts: Integers
    frames: NDArray[np.int32]
    """This has the place of each list's frame."""


class InputHits:
    """The hits of one call of a stage function. It refuses bad frames, and ids or hit indices that occur twice."""

    def __init__(self, frames: Frames) -> None:
        for frame, fault in sorted(frames.faults.items()):
            raise TrackerError(f"{frames.source}: frame {frames.ids[frame]}: {fault}")
        self.frames = frames
        self.find_frames = _Lookup(frames.ids, "frame", frames.source)
        self._find_rows = None if frames.hit_index is None else _Lookup(frames.hit_index, "hit_index", frames.source)

    @cached_property
    def frame_of(self) -> NDArray[np.int32]:
        """Return the place of each row's frame."""
        return np.repeat(np.arange(len(self.frames), dtype=np.int32), np.diff(self.frames.offsets))

    def rows_of(self, span: Span) -> range:
        return range(self.frames.offsets[span.start], self.frames.offsets[span.stop])

    def frame_ids(self, rows: Integers) -> Integers:
        """Return the id of each row's frame. The rows must come frame by frame, in any order within a frame."""
        # A bisection needs no more order than that, since it only asks whether a row lies before a frame's first.
        return np.repeat(self.frames.ids, np.diff(np.searchsorted(rows, self.frames.offsets)))

    def indices(self, rows: Integers) -> Integers:
        """Return the hit index of each row. It may be the very array given."""
        return rows if self.frames.hit_index is None and not self.frames.first_hit else self.frames.indices(rows)

    def find_rows(self, indices: Integers) -> Integers:
        """Return the row of each hit index, or -1 if the input has no such hit. It may be the very array given."""
        if self._find_rows:
            return self._find_rows(indices)
        return _within(indices - self.frames.first_hit if self.frames.first_hit else indices, len(self.frames.x))

    def rows_in(self, given: UserArray) -> tuple[Integers, Integers]:
        """Return the rows of all hits that an array names, and the number of hits in each of its lists."""
        indices, counts = given.hit_lists()
        rows = self.find_rows(indices)
        given.require(rows >= 0, "there is no hit {}", indices, counts)
        return rows, counts

    def lists_in(self, given: UserArray, fewest: int, most: int, is_used: Mask | None = None) -> HitLists:
        """Return the array's lists of hits. Each must have `fewest` to `most` different unused hits of one frame."""
        rows, counts = self.rows_in(given)
        needed = f"{fewest}" if fewest == most else f"{fewest} to {most}"
        given.require((counts >= fewest) & (counts <= most), f"it must have {needed} hits, and has {{}}", of=counts)
        firsts = slice(None, None, most) if fewest == most else np.cumsum(counts) - counts
        frame_of = self.frame_of.take(rows)
        lists = HitLists(rows, counts, np.ascontiguousarray(frame_of[firsts]))
        if is_used is not None:
            self.require(given, lists, ~is_used.take(rows), "hit {} is among the used ones")
        is_in_frame = np.empty(len(rows), np.bool_)
        np.equal(frame_of[1:], frame_of[:-1], out=is_in_frame[1:])
        is_in_frame[firsts] = True
        self.require(given, lists, is_in_frame, "hit {} is of another frame than its first; see readout.continuous")
        self.require_frames(given, lists.frames)
        if most > 2:  # A pair that has one hit twice is refused later, since no link joins a layer to itself.
            self._require_different_hits(given, lists)
        return lists

    def require_frames(self, given: UserArray, frames: NDArray[np.int32]) -> None:
        """If the array has the field `frame`, it must hold the ids of the frames at these places."""
        if "frame" in given:
            ids = self.frames.ids.take(frames)
            given.require(given.numbers("frame", np.int64) == ids, "its hits are in frame {}, but it is not", of=ids)

    def require(self, given: UserArray, lists: HitLists, is_right: Mask, cause: str) -> None:
        """`is_right` has a value for each hit of the lists. The first wrong hit's index goes into `cause`."""
        if not is_right.all():
            given.require(is_right, cause, self.frames.indices(lists.rows), lists.counts)

    def _require_different_hits(self, given: UserArray, lists: HitLists) -> None:
        # The key (list, row) sorts the rows within each list, and so puts a repeated hit beside its first mention.
        bases = np.repeat(np.arange(len(lists.counts)) * len(self.frames.x), lists.counts)
        keys = bases + lists.rows
        keys.sort()
        if (keys[1:] == keys[:-1]).any():
            is_new = np.diff(keys, prepend=-1) > 0
            self.require(given, lists._replace(rows=keys - bases), is_new, "it has hit {} twice")


class PairedHits(InputHits):
    """The hits of a continuous readout, in which each frame also holds the hits of the next.

    A list of hits belongs to the frame that its field `frame` names, or else to the frame of its earliest hit.
    """

    def __init__(self, own: InputHits, pairs: Frames) -> None:
        self._own, self.frames, self.find_frames = own, pairs, own.find_frames

    def rows_in(self, given: UserArray) -> tuple[Integers, Integers]:
        rows, counts = self._own.rows_in(given)
        list_of_hit = np.repeat(np.arange(len(counts)), counts)
        frames = np.full(len(counts), len(self.frames))
        np.minimum.at(frames, list_of_hit, self._own.frame_of[rows])
        if "frame" in given:
            named = self.find_frames(given.numbers("frame", np.int64))
            frames = np.where(named >= 0, named, frames)
        frame = frames[list_of_hit]
        within_pair = rows - self._own.frames.offsets[frame]
        is_inside = (within_pair >= 0) & (within_pair < np.diff(self.frames.offsets)[frame])
        cause = "hit {} is neither of its frame nor of the one that follows it"
        given.require(is_inside, cause, self._own.frames.indices(rows), counts)
        return self.frames.offsets[frame] + within_pair, counts


class _Lookup:
    """Finds the positions of frame ids or hit indices in a list of them."""

    def __init__(self, labels: Integers, name: str, source: str) -> None:
        self._lowest, highest = (int(labels.min()), int(labels.max())) if len(labels) else (0, -1)
        self._table: Integers | None = None
        if highest - self._lowest < _MOST_SPREAD * len(labels):
            self._table = np.full(highest - self._lowest + 2, -1)  # The last entry answers for unknown labels.
            self._table[labels - self._lowest] = np.arange(len(labels))
            if np.count_nonzero(self._table >= 0) == len(labels):
                return
        self._order = np.argsort(labels, kind="stable")
        self._sorted = labels[self._order]
        for label in self._sorted[1:][np.diff(self._sorted) == 0][:1]:
            raise TrackerError(f"{source}: {name} {label} occurs twice, so the stages cannot refer to it")

    def __call__(self, labels: Integers) -> Integers:
        """Return the position of each label, or -1 if it is not in the list."""
        if self._table is not None:
            return self._table.take(_within(labels - self._lowest, len(self._table) - 1))
        at = np.minimum(np.searchsorted(self._sorted, labels), len(self._sorted) - 1)
        return np.where(self._sorted[at] == labels, self._order[at], -1)


def _within(numbers: Integers, count: int) -> Integers:
    """Return the numbers with -1 in place of each that is not in `range(count)`."""
    unsigned = numbers.view(np.uint64)  # A negative number becomes a huge one, so one comparison tests both ends.
    return numbers if unsigned.max(initial=0) < count else np.where(unsigned < count, numbers, -1)
