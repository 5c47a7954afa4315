"""The id of each hit's frame. Ids that cannot tell frames apart are mended where that is safe, and else refused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers
from tracker.errors import TrackerError
from tracker.io.formats._table import Table

SCAN_ENTRIES = 65_536  # where an entry is a hit, so many are searched at a time, which bounds the memory

# Rows that are shuffled, or sorted by something else, change their id every few rows, and as often down as up.
_ROWS_OF_A_FRAME, _RISES_PER_FALL = 20, 8
_JUDGED_IDS = 9  # of those that come again
_THIN = 0.1  # of its distance from the origin; a thinner range in r or z is one layer
_ALIKE = 0.4  # the share of their range in r, and in z, that two frames have in common at least


def not_whole(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Which values are not whole numbers that a float holds exactly, or None if all are."""
    if values.dtype.kind != "f":
        return None
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
        bad = ~((np.abs(wide) <= 2.0**53) & (wide == np.floor(wide)))
    return bad if bad.any() else None


def are_thick(low: Floats, high: Floats) -> bool:
    """Whether none of these ranges in r or z is as thin as one layer."""
    return bool((high - low > _THIN * np.maximum(np.abs(low), np.abs(high))).all())


def frame_in_name(path: str) -> int:
    """ACTS and TrackML write each event to files named like `event000000012-hits.csv`."""
    match = re.search(r"event(\d{1,18})[^/\\]*$", path)
    return int(match[1]) if match else 0


def as_ids(table: Table, column: str, values: NDArray[Any]) -> Integers:
    bad = values >= 2**63 if values.dtype.kind == "u" and values.itemsize == 8 else not_whole(values)
    if bad is not None and bad.any():
        raise TrackerError(f"{table.place}: {table.noun} {column!r} holds {values[bad][0]}, which is no frame id")
    return values.astype(np.int64)


def _rounded(values: NDArray[Any]) -> str | None:
    """A value from which on the type skips whole numbers."""
    if values.dtype.kind != "f":
        return None
    large = values[np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)]
    return f"{large[0]:.0f}" if len(large) else None


def entry_ids(table: Table, column: str | None) -> tuple[Integers | None, list[str]]:
    """Where an entry is a frame: the ids, or None to number by entry, and notes."""
    if column is None:
        return None, []
    values, offsets = table.read_all(column)
    if offsets is not None:
        counts = np.diff(offsets)
        listed, values = values, values[offsets[:-1][counts > 0]]
        if (differs := listed != np.repeat(values, counts[counts > 0])).any() and not_whole(listed) is None:
            entry = np.searchsorted(offsets, differs.argmax(), "right") - 1
            raise TrackerError(
                f"{table.place}: entry {entry} has several ids in {column!r}, so its hits may be of several events. "
                "Store one event or one hit in each entry, or take each entry as one frame with --set input.frame="
            )
    ids = as_ids(table, column, values)
    if _rounded(values):
        return None, [f"{column} holds ids that its floats have rounded, so frames are numbered by entry"]
    if len(np.unique(ids)) < table.n_entries:
        return None, [f"{column} does not give each entry an id of its own, so frames are numbered by entry"]
    return ids, []


class RowIds:
    """Where an entry is a hit. Any note says that the ids are no longer the file's."""

    def __init__(self, table: Table, frame: str) -> None:
        self._table, self._frame = table, frame
        self.columns = [self._flat(frame, "frame")]
        self.notes: list[str] = []
        self._per_run = 0
        self._starts: Integers | None = None
        if value := table.rounded_value(frame):
            raise self._rounding(frame, value)

    def stretch(self, start: int) -> Integers:
        stop = min(start + SCAN_ENTRIES, self._table.n_entries)
        if self._starts is not None:
            return np.searchsorted(self._starts, np.arange(start, stop), "right") - 1
        frame, *run = (self._read(column, start, stop) for column in self.columns)
        return frame + self._per_run * run[0] if run else frame

    def scan(self) -> Iterator[tuple[int, Integers]]:
        for start in range(0, self._table.n_entries, SCAN_ENTRIES):
            yield start, self.stretch(start)
            for column in self.columns:
                self._table.reader(column).release(start + SCAN_ENTRIES)

    def add_run(self, run: str, ids: Integers) -> bool:
        """If two runs have one of the `ids`, the run's number goes before the digits of each."""
        run_of, largest, is_shared = np.full(len(ids), -1), 0, False
        for start, stretch in self.scan():
            runs, places = self._read(self._flat(run, "run"), start, start + len(stretch)), ids.searchsorted(stretch)
            self._table.reader(run).release(start + len(stretch))
            before, run_of[places] = run_of[places], runs
            is_shared |= bool(((run_of[places] != runs) | ((before != -1) & (before != runs))).any())
            largest = max(largest, int(np.abs(runs).max()))
        if not is_shared:
            return False
        # With room to spare, so that the last frame of a run is no neighbour of the first of the next.
        self._per_run = 10 ** len(str(int(ids[-1]) - min(int(ids[0]), 0) + 1))
        if (largest + 1) * self._per_run >= 2**63:
            raise TrackerError(f"{self._table.place}: {run!r} and {self._frame!r} together are too long for a frame id")
        self.columns.append(run)
        self.notes.append(
            f"several runs have the same {self._frame}, so a frame's id is {self._per_run} * {run} + that"
        )
        return True

    def split_repeats(self, position: Mapping[str, str], choice: str | None) -> bool:
        """Files that were joined have whole frames under one id. Those are split if the settings say so."""
        if choice == "merge" or not (blocks := self._blocks(only_if_orderly=choice is None)):
            return False
        starts, ids = blocks
        distinct, counts = np.unique(ids, return_counts=True)
        if not len(repeated := distinct[counts > 1]):
            return False
        if choice == "split":
            self._starts = starts
            self.notes.append(f"{self._frame} repeats, so each stretch of rows is a frame, and they are numbered anew")
            return True
        spans = np.c_[starts, np.append(starts[1:], self._table.n_entries)]
        alike = [self._are_alike(position, spans[ids == one][:2]) for one in repeated[:_JUDGED_IDS]]
        if 2 * sum(alike) >= len(alike):
            raise TrackerError(
                f"{self._table.place}: the ids in {self._frame!r} repeat: {repeated[0]} comes again after others, with "
                "hits all over the detector, as in files that were joined with hadd. To make each stretch of rows a "
                "frame, pass --set input.repeated_ids=split; if they are one frame, --set input.repeated_ids=merge"
            )
        return False

    def _blocks(self, only_if_orderly: bool) -> tuple[Integers, Integers] | None:
        """The first row and the id of each stretch of rows with one id."""
        starts, ids, blocks, falls = [], [np.empty(0, np.int64)], 0, 0
        for start, stretch in self.scan():
            previous = np.r_[ids[-1][-1:] if start else stretch[0] - 1, stretch[:-1]]
            first = np.flatnonzero(stretch != previous)
            blocks, falls = blocks + len(first), falls + int((stretch < previous).sum())
            if (
                only_if_orderly
                and blocks * _ROWS_OF_A_FRAME > start + len(stretch)
                and falls * _RISES_PER_FALL > blocks
            ):
                return None
            if len(first):
                starts.append(start + first)
                ids.append(stretch[first])
        return np.concatenate(starts), np.concatenate(ids)

    def _are_alike(self, position: Mapping[str, str], spans: Integers) -> bool:
        """Whether two stretches of rows both fill the same volume, and so are no parts of one frame."""
        ranges = []
        for start, stop in spans.tolist():
            readers = [self._table.reader(position[axis]) for axis in "xyz"]
            x, y, z = (reader.read(start, min(stop, start + SCAN_ENTRIES)).values for reader in readers)
            with np.errstate(all="ignore"):
                ranges.append([[own.min(), own.max()] for own in (np.hypot(x, y), z.astype(np.float64))])
            for reader in readers:
                reader.release(self._table.n_entries)
        low, high = np.transpose(ranges, (2, 0, 1))
        with np.errstate(all="ignore"):
            return are_thick(low, high) and bool((high.min(0) - low.max(0) > _ALIKE * (high - low).min(0)).all())

    def _flat(self, column: str, key: str) -> str:
        if self._table.reader(column).is_jagged:
            raise TrackerError(
                f"{self._table.place}: branch {column!r} has a list per hit, not a {key} id (input.{key})"
            )
        return column

    def _read(self, column: str, start: int, stop: int) -> Integers:
        values = self._table.reader(column).read(start, stop).values
        ids = as_ids(self._table, column, values)
        if value := _rounded(values):
            raise self._rounding(column, value)
        return ids

    def _rounding(self, column: str, value: str) -> TrackerError:
        return TrackerError(
            f"{self._table.place}: the ids in {column!r} are rounded: they are stored as floats, whose digits are too "
            f"few for {value}, so neighbouring frames would merge. Write the file again with integer ids"
        )
