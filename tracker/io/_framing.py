"""Cutting a table into runs of whole frames, whether an entry is a frame or a hit."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io._mapping import Part
from tracker.io._rows import Rows, align, interleave, not_whole
from tracker.io._table import Table, offsets_of

WINDOW = 65_536
"""Where an entry is a hit, this many are searched at a time."""
_HELD_BYTES = 16 * 2**20


def framing_of(table: Table, parts: Sequence[Part], frame: str | None) -> "FramePerEntry | HitPerEntry":
    lead = parts[0]["x"]
    is_jagged = table.reader(lead).is_jagged
    for column in (column for part in parts for column in part.values()):
        if table.reader(column).is_jagged != is_jagged:
            jagged, flat = (lead, column) if is_jagged else (column, lead)
            raise TrackerError(f"{table.place}: branch {jagged!r} has a list per entry, but {flat!r} has one value")
    if is_jagged:
        return FramePerEntry(table, parts, frame)
    if len(parts) > 1:
        raise TrackerError(f"{table.place}: several input.collections need a list of hits per entry")
    return HitPerEntry(table, parts[0], frame)


def frame_in_name(path: str) -> int:
    """ACTS and TrackML write each event to files named like `event000000012-hits.csv`."""
    match = re.search(r"event(\d{1,18})[^/\\]*$", path)
    return int(match[1]) if match else 0


def _as_ids(table: Table, column: str, values: NDArray[Any]) -> NDArray[np.int64]:
    bad = values >= 2**63 if values.dtype.kind == "u" and values.itemsize == 8 else not_whole(values)
    if bad is not None and bad.any():
        raise TrackerError(f"{table.place}: {table.noun} {column!r} holds {values[bad][0]}, which is no frame id")
    return values.astype(np.int64)


class FramePerEntry:
    """Frames come in the order of the entries."""

    def __init__(self, table: Table, parts: Sequence[Part], frame: str | None) -> None:
        self._table = table
        self._parts = parts
        self.n_frames = table.n_entries
        self.notes: list[str] = []
        self._ids = None if frame is None else self._own_ids(frame)

    @property
    def is_numbered_by_entry(self) -> bool:
        return self._ids is None

    def _own_ids(self, column: str) -> NDArray[np.int64] | None:
        values, offsets = self._table.read_all(column)
        if offsets is not None:
            values = values[offsets[:-1][np.diff(offsets) > 0]]
        ids = _as_ids(self._table, column, values)
        if len(np.unique(ids)) == self.n_frames:
            return ids
        self.notes.append(f"{column} does not give each entry an id of its own, so frames are numbered by entry")
        return None

    @cached_property
    def n_hits(self) -> int | None:
        counted = all(self._table.counter(part["x"]) for part in self._parts)
        return self._hits_before(self.n_frames) if counted else None

    def _hits_before(self, entry: int) -> int:
        total = 0
        for part in self._parts:
            counter = self._table.counter(part["x"])
            for block in self._table.reader(counter or part["x"]).scan(entry):
                total += int(block.values.sum(dtype=np.int64)) if counter else len(block.values)
        return total

    def rows(self, start: int, stop: int, chunk_hits: int) -> Iterator[Rows]:
        reader = self._table.reader
        first_hit = self._hits_before(start) if start else 0
        share = chunk_hits // len(self._parts)
        while start < stop:
            most = min(stop, start + chunk_hits)
            end = start + max(1, min(reader(part["x"]).entries_within(start, most, share) for part in self._parts))
            faults: dict[int, str] = {}
            offsets, values = interleave(
                [
                    align({role: reader(column).read(start, end) for role, column in part.items()}, part, faults)
                    for part in self._parts
                ]
            )
            ids = np.arange(start, end, dtype=np.int64) if self._ids is None else self._ids[start:end]
            yield Rows(ids, offsets, values, first_hit, faults=faults)
            for column in (column for part in self._parts for column in part.values()):
                reader(column).release(end)
            start, first_hit = end, first_hit + int(offsets[-1])


class HitPerEntry:
    """Frames come by rising id, wherever their rows lie. Memory holds two numbers per frame, and none per hit."""

    def __init__(self, table: Table, part: Part, frame: str | None) -> None:
        self._table = table
        self._part = part
        self._frame = frame
        self.notes: list[str] = []
        self.n_hits: int | None = table.n_entries
        self._in_order = True
        self._ids, counts = np.array([frame_in_name(table.file)], np.int64), np.array([table.n_entries])
        if frame is not None:
            if table.reader(frame).is_jagged:
                raise TrackerError(f"{table.place}: branch {frame!r} has a list per hit, not a frame id (input.frame)")
            self._ids, counts = self._index(frame)
        self._offsets = offsets_of(counts)
        self.n_frames = len(self._ids)

    def _index(self, frame: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Count the hits of each frame, and note the range of ids in each window."""
        ids, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        ranges: list[tuple[int, int]] = []
        for start in range(0, self._table.n_entries, WINDOW):
            window = self._window_ids(frame, start)
            self._table.reader(frame).release(start)
            if (window[1:] < window[:-1]).any() or (ranges and window[0] < ranges[-1][1]):
                self._in_order = False
                window = np.sort(window)
            starts = np.flatnonzero(np.concatenate([[True], window[1:] != window[:-1]]))
            ids.append(window[starts])
            counts.append(np.diff(starts, append=len(window)))
            ranges.append((window[0], window[-1]))
            if sum(map(len, ids[1:])) > len(ids[0]) + WINDOW or start + WINDOW >= self._table.n_entries:
                distinct, inverse = np.unique(np.concatenate(ids), return_inverse=True)
                ids, counts = [distinct], [np.bincount(inverse, np.concatenate(counts)).astype(np.int64)]
        self._table.reader(frame).release(self._table.n_entries)
        self._lowest, self._highest = np.array(ranges, np.int64).reshape(-1, 2).T
        return ids[0], counts[0]

    def _window_ids(self, frame: str, start: int) -> NDArray[np.int64]:
        values = self._table.reader(frame).read(start, min(start + WINDOW, self._table.n_entries)).values
        return _as_ids(self._table, frame, values)

    def rows(self, start: int, stop: int, chunk_hits: int) -> Iterator[Rows]:
        while start < stop:
            limit = min(int(self._offsets[start]) + chunk_hits, self._table.n_entries)
            end = min(stop, max(start + 1, int(np.searchsorted(self._offsets, limit, "right")) - 1))
            ids, offsets = self._ids[start:end], self._offsets[start : end + 1]
            if self._in_order:
                low, done = int(offsets[0]), int(offsets[-1])
                values = {role: self._table.reader(name).read(low, done).values for role, name in self._part.items()}
                yield Rows(ids, offsets - low, values, low)
            else:
                yield self._gather(ids, offsets - offsets[0])
                done = int(np.argmax(self._highest > ids[-1])) * WINDOW
            for column in filter(None, (self._frame, *self._part.values())):
                self._table.reader(column).release(done)
            start = end

    def _gather(self, ids: NDArray[np.int64], offsets: NDArray[np.int64]) -> Rows:
        assert self._frame is not None
        found_ids, found_rows = [], []
        found: dict[str, list[NDArray[Any]]] = {role: [] for role in self._part}
        for start in (np.flatnonzero((self._lowest <= ids[-1]) & (self._highest >= ids[0])) * WINDOW).tolist():
            window = self._window_ids(self._frame, start)
            rows = np.flatnonzero((window >= ids[0]) & (window <= ids[-1]))
            found_ids.append(window[rows])
            found_rows.append(start + rows)
            for role, column in self._part.items() if len(rows) else ():
                found[role].append(self._table.reader(column).read(start, start + len(window)).values[rows])
            for column in (self._frame, *self._part.values()):
                self._table.reader(column).trim(_HELD_BYTES, keep=start + len(window) - 1)
        order = np.argsort(np.concatenate(found_ids), kind="stable")
        values = {role: np.concatenate(pieces)[order] for role, pieces in found.items()}
        return Rows(ids, offsets, values, hit_index=np.concatenate(found_rows)[order])
