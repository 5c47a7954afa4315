"""Cuts the hits of a table into runs of whole frames, whether an entry is a frame or a hit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import Input
from tracker.data import Numbering, hit_indices
from tracker.errors import TrackerError
from tracker.io.formats._column import Column, offsets_of
from tracker.io.formats._table import Table
from tracker.io.hits._frame_ids import SCAN_ENTRIES, RowIds, entry_ids, frame_in_name
from tracker.io.hits._layouts import ColumnMap, ColumnsByRole


@dataclass(frozen=True)
class RawHits:
    """The file's own values for a run of frames: as `Frames`, with a column for each role of the ColumnMap."""

    ids: NDArray[np.int64]
    offsets: NDArray[np.int64]
    values: dict[str, NDArray[Any]]
    first_hit: int = 0
    hit_index: NDArray[np.int64] | None = None
    faults: dict[int, str] = field(default_factory=dict)
    numbering: Numbering = field(default_factory=Numbering)

    def index(self) -> NDArray[np.int64]:
        return hit_indices(self.first_hit, self.hit_index, np.arange(self.offsets[-1]))


Aligned = tuple[NDArray[np.int64], dict[str, NDArray[Any]]]
"""Offsets, and the values of each role."""


def align(columns: Mapping[str, Column], names: Mapping[str, str], faults: dict[int, str]) -> Aligned:
    """Give all jagged columns the lengths of `x`. A frame in which one differs is bad, and gets zeros there."""
    offsets = columns["x"].offsets
    assert offsets is not None
    counts = np.diff(offsets)
    aligned = {}
    for role, (values, own_offsets) in columns.items():
        assert own_offsets is not None
        if not np.array_equal(own_offsets, offsets):
            own_counts = np.diff(own_offsets)
            equal = own_counts == counts
            for frame in np.flatnonzero(~equal).tolist():
                lengths = f"{names[role]!r} has {own_counts[frame]} values and {names['x']!r} has {counts[frame]}"
                faults.setdefault(frame, f"branches of unequal length: {lengths}")
            padded = np.zeros(offsets[-1], values.dtype)
            padded[np.repeat(equal, counts)] = values[np.repeat(equal, own_counts)]
            values = padded
        aligned[role] = values
    return offsets, aligned


def interleave(parts: Sequence[Aligned]) -> Aligned:
    """Within each frame, the hits of the first collection, then those of the second, and so on."""
    if len(parts) == 1:
        return parts[0]
    counts = [np.diff(offsets) for offsets, _ in parts]
    order = np.argsort(np.concatenate([np.repeat(np.arange(len(n)), n) for n in counts]), kind="stable")
    # Collections of different types have different errors, and 0 stands for none.
    values = {
        role: np.concatenate([part.get(role, np.zeros(offsets[-1], np.int8)) for offsets, part in parts])[order]
        for role in dict.fromkeys(role for _, part in parts for role in part)
    }
    return offsets_of(np.sum(counts, axis=0)), values


_HELD_BYTES = 4 * 2**20  # of a column whose frames are scattered; what does not fit is decompressed again


def framing_of(table: Table, mapping: ColumnMap, settings: Input) -> "FramePerEntry | HitPerEntry":
    collections = mapping.by_collection
    lead = collections[0]["x"]
    is_jagged = table.reader(lead).is_jagged
    for column in (column for columns in collections for column in columns.values()):
        if table.reader(column).is_jagged != is_jagged:
            jagged, flat = (lead, column) if is_jagged else (column, lead)
            raise TrackerError(f"{table.place}: branch {jagged!r} has a list per entry, but {flat!r} has one value")
    if is_jagged:
        return FramePerEntry(table, collections, mapping.frame)
    if len(collections) > 1:
        raise TrackerError(f"{table.place}: several input.collections need a list of hits per entry")
    return HitPerEntry(table, mapping, settings)


class FramePerEntry:
    """Frames come in the order of the entries."""

    def __init__(self, table: Table, collections: Sequence[ColumnsByRole], frame: str | None) -> None:
        self._table = table
        self._collections = collections
        self.n_frames = table.n_entries
        self._ids, self.notes = entry_ids(table, frame)
        self.numbering = Numbering() if self._ids is None else Numbering.of(self._ids)

    @property
    def is_numbered_by_entry(self) -> bool:
        return self._ids is None

    def id_at(self, position: int) -> int:
        return position if self._ids is None else int(self._ids[position])

    @cached_property
    def n_hits(self) -> int | None:
        counted = all(self._table.counter(columns["x"]) for columns in self._collections)
        return self._hits_before(self.n_frames) if counted else None

    def _hits_before(self, entry: int) -> int:
        total = 0
        for columns in self._collections:
            counter = self._table.counter(columns["x"])
            for block in self._table.reader(counter or columns["x"]).scan(entry):
                total += int(block.values.sum(dtype=np.int64)) if counter else len(block.values)
        return total

    def rows(self, start: int, stop: int, chunk_hits: int) -> Iterator[RawHits]:
        reader = self._table.reader
        first_hit = self._hits_before(start) if start else 0
        share = chunk_hits // len(self._collections)
        while start < stop:
            most = min(stop, start + chunk_hits)
            end = start + max(
                1, min(reader(columns["x"]).entries_within(start, most, share) for columns in self._collections)
            )
            faults: dict[int, str] = {}
            offsets, values = interleave(
                [
                    align({role: reader(column).read(start, end) for role, column in columns.items()}, columns, faults)
                    for columns in self._collections
                ]
            )
            ids = np.arange(start, end, dtype=np.int64) if self._ids is None else self._ids[start:end]
            yield RawHits(ids, offsets, values, first_hit, faults=faults, numbering=self.numbering)
            for column in (column for columns in self._collections for column in columns.values()):
                reader(column).release(end)
            start, first_hit = end, first_hit + int(offsets[-1])


class HitPerEntry:
    """Frames come by rising id, wherever their rows lie. Memory holds two numbers per frame, and none per hit."""

    def __init__(self, table: Table, mapping: ColumnMap, settings: Input) -> None:
        self._table = table
        self._columns = mapping.by_collection[0]
        self._row_ids: RowIds | None = None
        self.notes: list[str] = []
        self.n_hits: int | None = table.n_entries
        self._in_order = True
        self._ids, counts = np.array([frame_in_name(table.file)], np.int64), np.array([table.n_entries])
        if mapping.frame is not None:
            self._row_ids = row_ids = RowIds(table, mapping.frame)
            self._ids, counts = self._index(row_ids)
            if mapping.run is not None and row_ids.add_run(mapping.run, self._ids):
                self._ids, counts = self._index(row_ids)
            if not self._in_order and row_ids.split_repeats(self._columns, settings.repeated_ids):
                self._ids, counts = self._index(row_ids)
            self.notes = row_ids.notes
        self._offsets = offsets_of(counts)
        self.n_frames, self.numbering = len(self._ids), Numbering.of(self._ids)

    def id_at(self, position: int) -> int:
        return int(self._ids[position])

    @property
    def is_renumbered(self) -> bool:
        """Whether frames have other ids than the file gives them."""
        return bool(self._row_ids and self._row_ids.notes)

    def _index(self, row_ids: RowIds) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Count the hits of each frame, and note the range of ids in each stretch of entries."""
        ids, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        ranges: list[tuple[int, int]] = []
        self._in_order = True
        for start, stretch in row_ids.scan():
            if (stretch[1:] < stretch[:-1]).any() or (ranges and stretch[0] < ranges[-1][1]):
                self._in_order = False
                stretch = np.sort(stretch)
            starts = np.flatnonzero(np.concatenate([[True], stretch[1:] != stretch[:-1]]))
            ids.append(stretch[starts])
            counts.append(np.diff(starts, append=len(stretch)))
            ranges.append((stretch[0], stretch[-1]))
            if sum(map(len, ids[1:])) > len(ids[0]) + SCAN_ENTRIES or start + SCAN_ENTRIES >= self._table.n_entries:
                distinct, inverse = np.unique(np.concatenate(ids), return_inverse=True)
                ids, counts = [distinct], [np.bincount(inverse, np.concatenate(counts)).astype(np.int64)]
        self._lowest, self._highest = np.array(ranges, np.int64).reshape(-1, 2).T
        return ids[0], counts[0]

    def rows(self, start: int, stop: int, chunk_hits: int) -> Iterator[RawHits]:
        while start < stop:
            limit = min(int(self._offsets[start]) + chunk_hits, self._table.n_entries)
            end = min(stop, max(start + 1, int(np.searchsorted(self._offsets, limit, "right")) - 1))
            ids, offsets = self._ids[start:end], self._offsets[start : end + 1]
            if self._in_order:
                low, done = int(offsets[0]), int(offsets[-1])
                values = {role: self._table.reader(name).read(low, done).values for role, name in self._columns.items()}
                yield RawHits(ids, offsets - low, values, low, numbering=self.numbering)
            else:
                yield self._gather(ids, offsets - offsets[0])
                done = int(np.argmax(self._highest > ids[-1])) * SCAN_ENTRIES
            for column in self._read_columns:
                self._table.reader(column).release(done)
            start = end

    @property
    def _read_columns(self) -> list[str]:
        return [*(self._row_ids.columns if self._row_ids else ()), *self._columns.values()]

    def _gather(self, ids: NDArray[np.int64], offsets: NDArray[np.int64]) -> RawHits:
        assert self._row_ids is not None
        found_ids, found_rows = [], []
        found: dict[str, list[NDArray[Any]]] = {role: [] for role in self._columns}
        for start in (np.flatnonzero((self._lowest <= ids[-1]) & (self._highest >= ids[0])) * SCAN_ENTRIES).tolist():
            stretch = self._row_ids.stretch(start)
            rows = np.flatnonzero((stretch >= ids[0]) & (stretch <= ids[-1]))
            found_ids.append(stretch[rows])
            found_rows.append(start + rows)
            for role, column in self._columns.items() if len(rows) else ():
                found[role].append(self._table.reader(column).read(start, start + len(stretch)).values[rows])
            for column in self._read_columns:
                self._table.reader(column).trim(_HELD_BYTES, keep=start + len(stretch) - 1)
        order = np.argsort(np.concatenate(found_ids), kind="stable")
        values = {role: np.concatenate(pieces)[order] for role, pieces in found.items()}
        return RawHits(ids, offsets, values, hit_index=np.concatenate(found_rows)[order], numbering=self.numbering)
