"""An open file, with its hits found and cut into runs of whole frames. It knows no detector."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tracker.config import Input
from tracker.data import hit_indices
from tracker.errors import TrackerError
from tracker.io._layouts import NATIVE, ColumnMap, ColumnsByRole, map_columns, recognise
from tracker.io._paths import expand_inputs, is_url, split_tree
from tracker.io._table import Column, Table, TableFile, listing, offsets_of

DEFAULT_TREE = "hits"


def open_file(path: str) -> TableFile:
    name = (path.partition("?")[0] if is_url(path) else path).lower()
    if name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        from tracker.io._csv import CsvFile

        return CsvFile(path)
    if name.endswith((".parquet", ".parq", ".pq")):
        from tracker.io._parquet import ParquetFile

        return ParquetFile(path)
    from tracker.io._root import RootFile

    return RootFile(path)


def find_tree(file: TableFile, name: str) -> str | None:
    """The tree with this name, in any letter case."""
    if name.partition(";")[0] in file.trees:
        return name
    matches = [tree for tree in file.trees if tree.casefold() == name.strip("/").casefold()]
    return matches[0] if len(matches) == 1 else None


def hit_trees(file: TableFile, settings: Input) -> list[str]:
    """The trees that have all the columns of some layout."""
    return [tree for tree in file.trees if recognise(file.table(tree), settings) is not None]


def hits_table(file: TableFile, settings: Input) -> Table:
    """The tree that the settings name, or else `hits`, or else the only one that could hold hits."""
    trees = list(file.trees)
    if trees == [""]:
        return file.table("")
    if not trees:
        raise TrackerError(f"{file.path}: holds no TTree or RNTuple")
    if (named := find_tree(file, settings.tree or DEFAULT_TREE)) is not None:
        return file.table(named)
    if settings.tree is not None:
        raise TrackerError(f"{file.path}: there is no tree {settings.tree!r} (input.tree); it has {listing(trees)}")
    candidates = trees if len(trees) == 1 else hit_trees(file, settings)
    if len(candidates) == 1:
        return file.table(candidates[0])
    if candidates:
        raise TrackerError(
            f"{file.path}: {len(candidates)} trees could hold the hits: {listing(candidates)}. "
            f"Choose one with --set input.tree={candidates[0]}"
        )
    contents = "; ".join(f"{tree} ({listing(file.table(tree).columns, 8)})" for tree in trees[:10])
    raise TrackerError(
        f"{file.path}: no tree has the branches x, y, z and layer, or those of another known layout. "
        f"It has {contents}. Name the right ones with input.tree, input.x, input.y, input.z and input.layer"
    )


@dataclass(frozen=True)
class RawHits:
    """The file's own values for a run of frames: as `Frames`, with a column for each role of the ColumnMap."""

    ids: NDArray[np.int64]
    offsets: NDArray[np.int64]
    values: dict[str, NDArray[Any]]
    first_hit: int = 0
    hit_index: NDArray[np.int64] | None = None
    faults: dict[int, str] = field(default_factory=dict)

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
    values = {role: np.concatenate([part[role] for _, part in parts])[order] for role in parts[0][1]}
    return offsets_of(np.sum(counts, axis=0)), values


def not_whole(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Which values are not whole numbers that a float holds exactly, or None if all are."""
    if values.dtype.kind != "f":
        return None
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
        bad = ~((np.abs(wide) <= 2.0**53) & (wide == np.floor(wide)))
    return bad if bad.any() else None


_SCAN_ENTRIES = 65_536  # where an entry is a hit, so many are searched at a time, which bounds the memory
_HELD_BYTES = 16 * 2**20  # of a column whose frames are scattered; what does not fit is decompressed again


def framing_of(table: Table, collections: Sequence[ColumnsByRole], frame: str | None) -> "FramePerEntry | HitPerEntry":
    lead = collections[0]["x"]
    is_jagged = table.reader(lead).is_jagged
    for column in (column for columns in collections for column in columns.values()):
        if table.reader(column).is_jagged != is_jagged:
            jagged, flat = (lead, column) if is_jagged else (column, lead)
            raise TrackerError(f"{table.place}: branch {jagged!r} has a list per entry, but {flat!r} has one value")
    if is_jagged:
        return FramePerEntry(table, collections, frame)
    if len(collections) > 1:
        raise TrackerError(f"{table.place}: several input.collections need a list of hits per entry")
    return HitPerEntry(table, collections[0], frame)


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

    def __init__(self, table: Table, collections: Sequence[ColumnsByRole], frame: str | None) -> None:
        self._table = table
        self._collections = collections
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
            yield RawHits(ids, offsets, values, first_hit, faults=faults)
            for column in (column for columns in self._collections for column in columns.values()):
                reader(column).release(end)
            start, first_hit = end, first_hit + int(offsets[-1])


class HitPerEntry:
    """Frames come by rising id, wherever their rows lie. Memory holds two numbers per frame, and none per hit."""

    def __init__(self, table: Table, columns: ColumnsByRole, frame: str | None) -> None:
        self._table = table
        self._columns = columns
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
        """Count the hits of each frame, and note the range of ids in each stretch of entries."""
        ids, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        ranges: list[tuple[int, int]] = []
        for start in range(0, self._table.n_entries, _SCAN_ENTRIES):
            stretch = self._stretch_ids(frame, start)
            self._table.reader(frame).release(start)
            if (stretch[1:] < stretch[:-1]).any() or (ranges and stretch[0] < ranges[-1][1]):
                self._in_order = False
                stretch = np.sort(stretch)
            starts = np.flatnonzero(np.concatenate([[True], stretch[1:] != stretch[:-1]]))
            ids.append(stretch[starts])
            counts.append(np.diff(starts, append=len(stretch)))
            ranges.append((stretch[0], stretch[-1]))
            if sum(map(len, ids[1:])) > len(ids[0]) + _SCAN_ENTRIES or start + _SCAN_ENTRIES >= self._table.n_entries:
                distinct, inverse = np.unique(np.concatenate(ids), return_inverse=True)
                ids, counts = [distinct], [np.bincount(inverse, np.concatenate(counts)).astype(np.int64)]
        self._table.reader(frame).release(self._table.n_entries)
        self._lowest, self._highest = np.array(ranges, np.int64).reshape(-1, 2).T
        return ids[0], counts[0]

    def _stretch_ids(self, frame: str, start: int) -> NDArray[np.int64]:
        values = self._table.reader(frame).read(start, min(start + _SCAN_ENTRIES, self._table.n_entries)).values
        return _as_ids(self._table, frame, values)

    def rows(self, start: int, stop: int, chunk_hits: int) -> Iterator[RawHits]:
        while start < stop:
            limit = min(int(self._offsets[start]) + chunk_hits, self._table.n_entries)
            end = min(stop, max(start + 1, int(np.searchsorted(self._offsets, limit, "right")) - 1))
            ids, offsets = self._ids[start:end], self._offsets[start : end + 1]
            if self._in_order:
                low, done = int(offsets[0]), int(offsets[-1])
                values = {role: self._table.reader(name).read(low, done).values for role, name in self._columns.items()}
                yield RawHits(ids, offsets - low, values, low)
            else:
                yield self._gather(ids, offsets - offsets[0])
                done = int(np.argmax(self._highest > ids[-1])) * _SCAN_ENTRIES
            for column in filter(None, (self._frame, *self._columns.values())):
                self._table.reader(column).release(done)
            start = end

    def _gather(self, ids: NDArray[np.int64], offsets: NDArray[np.int64]) -> RawHits:
        assert self._frame is not None
        found_ids, found_rows = [], []
        found: dict[str, list[NDArray[Any]]] = {role: [] for role in self._columns}
        for start in (np.flatnonzero((self._lowest <= ids[-1]) & (self._highest >= ids[0])) * _SCAN_ENTRIES).tolist():
            stretch = self._stretch_ids(self._frame, start)
            rows = np.flatnonzero((stretch >= ids[0]) & (stretch <= ids[-1]))
            found_ids.append(stretch[rows])
            found_rows.append(start + rows)
            for role, column in self._columns.items() if len(rows) else ():
                found[role].append(self._table.reader(column).read(start, start + len(stretch)).values[rows])
            for column in (self._frame, *self._columns.values()):
                self._table.reader(column).trim(_HELD_BYTES, keep=start + len(stretch) - 1)
        order = np.argsort(np.concatenate(found_ids), kind="stable")
        values = {role: np.concatenate(pieces)[order] for role, pieces in found.items()}
        return RawHits(ids, offsets, values, hit_index=np.concatenate(found_rows)[order])


@dataclass(frozen=True)
class Source:
    name: str
    file: TableFile
    table: Table
    settings: Input
    mapping: ColumnMap
    framing: FramePerEntry | HitPerEntry

    def first_rows(self, n_hits: int | None) -> RawHits:
        """The first run of frames that holds about `n_hits` hits, or all frames with None."""
        values = {role: np.empty(0, np.int32) for role in self.mapping.by_collection[0]}
        best = RawHits(np.empty(0, np.int64), np.zeros(1, np.int64), values)
        for rows in self.framing.rows(0, self.framing.n_frames, n_hits or 2**62):
            best = max(rows, best, key=lambda run: int(run.offsets[-1]))
            if n_hits is None or rows.offsets[-1] > n_hits // 10:  # a run can be short, or empty, before a huge frame
                break
        return best

    def notes(self) -> list[str]:
        """What was recognised or assumed. The native layout under its own name needs no word."""
        tree, mapping = self.table.tree, self.mapping
        if mapping.layout is NATIVE and tree in (DEFAULT_TREE, self.settings.tree):
            return self.assumptions()
        return [f"read {f'tree {tree!r} ' if tree else ''}as {mapping.describe()}", *self.assumptions()]

    def assumptions(self) -> list[str]:
        notes = []
        tree, mapping = self.table.tree, self.mapping
        if mapping.layout is not NATIVE and tree == DEFAULT_TREE and self.settings.tree is None:
            others = [other for other in hit_trees(self.file, self.settings) if other != tree]
            notes += [f"there are hits in {listing(others)} too; input.tree chooses"] if others else []
        if isinstance(self.framing, HitPerEntry) and mapping.frame is None:
            notes.append("there is no frame column, so all hits are one frame")
        if self.settings.smear:
            notes.append(f"positions are smeared by the config's resolutions, with seed {self.settings.seed}")
        elif mapping.true_positions:
            notes.append("these are true positions; --set input.smear=true adds the config's resolutions")
        return notes + self.file.notes + self.framing.notes


@contextmanager
def open_input(name: str | os.PathLike[str], settings: Input) -> Iterator[tuple[str, TableFile, Input]]:
    """The one file that `name` stands for, and the settings with the tree that it may name."""
    names = expand_inputs([name])
    if len(names) > 1:
        raise TrackerError(f"{name}: matches {len(names)} files ({listing(names, 3)}), where one is needed")
    path, tree = split_tree(names[0])
    with closing(open_file(path)) as file:
        yield names[0], file, settings if tree is None else replace(settings, tree=tree)


def source_of(name: str, file: TableFile, settings: Input) -> Source:
    table = hits_table(file, settings)
    mapping = map_columns(table, settings)
    table.prepare([*(name for columns in mapping.by_collection for name in columns.values()), mapping.frame or ""])
    # A CSV file commonly holds one event; a tree does not.
    is_flat_tree = table.tree is not None and not table.reader(mapping.by_collection[0]["x"]).is_jagged
    if is_flat_tree and mapping.frame is None and settings.frame is None:
        raise TrackerError(
            f"{table.place}: has one hit per entry, but no branch 'frame' or 'event' among {listing(table.columns)}. "
            "Name it with --set input.frame=NAME, or take all hits as one frame with --set input.frame="
        )
    return Source(name, file, table, settings, mapping, framing_of(table, mapping.by_collection, mapping.frame))
