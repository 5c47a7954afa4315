"""Reads another program's tracks, from any table with a row for each track or an entry for each event."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers
from tracker.data import Columns, nearby_rows
from tracker.errors import TrackerError
from tracker.io.formats._array_table import ArrayTable
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._column import Column, to_lists
from tracker.io.formats._names import listing
from tracker.io.formats._paths import PathName, base_name, expand_inputs, split_tree
from tracker.io.formats._table import Table, TableFile
from tracker.io.hits._frame_ids import as_ids, frame_in_name
from tracker.io.hits._source import find_tree, open_file
from tracker.io.truth._track_columns import (
    NEEDED,
    TrackColumns,
    frame_column,
    looks_like_tracks,
    per_our_unit,
    plain_column,
)

_TELLING_ENTRIES = 1000  # So many entries show whether angles are in degrees.
_VERTEX_TREES = ("vertices", "vertex", "vertexes", "primary_vertices")


@dataclass(frozen=True)
class OtherTracks:
    """A parameter has the unit that its name states, converted to ours, and otherwise that of the file."""

    name: str
    frames: Integers
    """These are the ids of the frames, in the order of the file."""
    has_ids: bool
    """If this is false, the ids are only positions."""
    lists_empty_frames: bool
    columns: TrackColumns
    place: str
    vertices: Columns | None
    """They have `frame` and `z`. The latter is in cm if `z_is_stated`."""
    z_is_stated: bool
    _held: list["_Entries"] = field(repr=False)

    def of_frames(self, ids: Integers) -> ak.Array:
        """Return the tracks with `frame`, `eta`, `phi`, and those of our other branches that the file gives."""
        wanted = [entries for entries in self._held if entries.may_have(ids)] or self._held[:1]
        return ak.concatenate([entries.of_frames(ids) for entries in wanted])


def is_own_tracks_file(path: PathName) -> bool:
    """Our files need their own reader, which renumbers the parts of a joined one."""
    name, *others = expand_inputs([path])
    if others or split_tree(name)[1] is not None:
        return False
    with closing(open_file(name)) as file:
        return {"tracks", "frames"} <= file.trees.keys() and file.table("tracks").has("hit_index", "dca_xy", "cov")


@contextmanager
def open_other_tracks(source: PathName | ak.Array | Mapping[str, Any]) -> Iterator[OtherTracks]:
    """`source` is a file, `file.root:tree`, a pattern for many files, or columns in memory."""
    with ExitStack() as stack:
        if isinstance(source, ak.Array | Mapping):
            table: Table = _TableInMemory(source)
            if (columns := TrackColumns.find(table)) is None:
                raise _no_tracks(table.place, [table])
            yield _joined(table.place, [_Entries(table, columns)], None)
            return
        names, held = expand_inputs([source]), []
        for name in names:
            path, tree = split_tree(name)
            file = stack.enter_context(closing(open_file(path)))
            held.append(_Entries(*_tracks_table(file, tree)))
            if len(names) > 1:  # There may be more files than can be open at once.
                held[-1].hold()
                stack.close()
        label = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
        yield _joined(label, held, _vertex_table(file) if len(names) == 1 else None)


def _joined(name: str, held: list["_Entries"], vertex_table: Table | None) -> OtherTracks:
    first = held[0]
    for other in held[1:]:
        if other.columns != first.columns:
            raise TrackerError(f"{other.table.place}: has other columns than {first.table.place}")
        if not other.has_ids:
            raise TrackerError(f"{other.table.place}: has no column frame or event, and no name like event000012.csv")
    ids = np.concatenate([entries.ids for entries in held])
    frames = ids[np.sort(np.unique(ids, return_index=True)[1])]
    vertices, is_stated = None, False
    if vertex_table and (z := plain_column(vertex_table, "z", "vz")) and (frame := frame_column(vertex_table)):
        values, frame_ids = vertex_table.read_all(z), vertex_table.read_all(frame)
        vertex_ids = as_ids(vertex_table, frame, frame_ids.values)
        if values.offsets is not None and frame_ids.offsets is None:
            vertex_ids = np.repeat(vertex_ids, np.diff(values.offsets))
        if len(vertex_ids) == len(values.values):
            vertices, is_stated = {"frame": vertex_ids, "z": values.values / per_our_unit(z)}, per_our_unit(z) != 1
    place = first.table.place if len(held) == 1 else name
    return OtherTracks(name, frames, first.has_ids, first.is_by_event, first.columns, place, vertices, is_stated, held)


def _vertex_table(file: TableFile) -> Table | None:
    return next((file.table(tree) for name in _VERTEX_TREES if (tree := find_tree(file, name))), None)


def _tracks_table(file: TableFile, named: str | None) -> tuple[Table, TrackColumns]:
    """Take the tree that is named, or else `tracks`, or else the only one that could hold tracks."""
    trees, collection = list(file.trees), ""
    if named is not None:
        if (tree := find_tree(file, named)) is None:
            start, _, collection = named.rpartition("/")
            if (tree := find_tree(file, start)) is None:
                raise TrackerError(f"{file.path}: there is no tree {named!r}; it has {listing(trees)}")
        trees = [tree]
    elif (tree := find_tree(file, "tracks")) is not None:
        trees = [tree]
    found = {tree: columns for tree in trees if (columns := TrackColumns.find(file.table(tree), collection))}
    chosen = [*filter(looks_like_tracks, found)] or [*found]
    if not chosen:
        raise _no_tracks(file.path, [file.table(tree) for tree in trees[:10]])
    if len(chosen) > 1:
        raise TrackerError(
            f"{file.path}: {len(chosen)} trees could hold the tracks: {listing(chosen)}. "
            f"Choose one, as in {file.path}:{chosen[0]}"
        )
    return file.table(chosen[0]), found[chosen[0]]


def _no_tracks(name: str, tables: list[Table]) -> TrackerError:
    contents = (
        f"{table.tree} ({listing(table.columns, 12)})" if table.tree else listing(table.columns) for table in tables
    )
    return TrackerError(
        f"{name}: holds no tracks that can be read; it has {'; '.join(contents) or 'no tree'}. {NEEDED}"
    )


class _Entries:
    """Reads the entries of one table by their frame. An entry is a track, or the list of an event's tracks."""

    def __init__(self, table: Table, columns: TrackColumns) -> None:
        self.table, self.columns = table, columns
        self._numbers = {role: column for role, column in columns.by_role.items() if role != "hits"}
        table.may_have_gaps |= set(self._numbers.values())
        table.prepare([*self._numbers.values(), *filter(None, [columns.frame])])
        lead = next(iter(self._numbers.values()))
        self.is_by_event = table.reader(lead).is_jagged
        for role, column in list(self._numbers.items())[1:]:
            if table.reader(column).is_jagged != self.is_by_event:
                if role != "n_hits":
                    raise TrackerError(f"{table.place}: only one of {lead!r} and {column!r} holds lists")
                del self._numbers[role]  # It counts the hits of the event.
        is_named = "event" in base_name(table.file) and not self.is_by_event
        self.has_ids = columns.frame is not None or is_named
        self._entry_ids = self._read_ids()
        # A file for one event stands for that event even if it has no track.
        self.ids = np.array([frame_in_name(table.file)]) if is_named and not columns.frame else self._entry_ids
        self._order = np.argsort(self._entry_ids, kind="stable")
        self._sorted = self._entry_ids[self._order]
        self._hits = self._hit_lists(columns.by_role.get("hits"))
        self._in_degrees = columns.in_degrees(self._stored(0, min(table.n_entries, _TELLING_ENTRIES))[0])
        self._all: ak.Array | None = None

    def _read_ids(self) -> Integers:
        table, column = self.table, self.columns.frame
        if column is None:
            return (
                np.arange(table.n_entries) if self.is_by_event else np.full(table.n_entries, frame_in_name(table.file))
            )
        values, offsets = table.read_all(column)
        if rounded := table.rounded_value(column):
            raise TrackerError(f"{table.place}: {column!r} holds {rounded}, an id that has lost its last digits")
        ids = as_ids(table, column, values)
        # An id that is stored as a list is missing in an entry without tracks, which then gets one that no frame has.
        none = np.iinfo(np.int64).min
        return ids if offsets is None else np.where(np.diff(offsets) > 0, np.append(ids, 0)[offsets[:-1]], none)

    def _hit_lists(self, column: str | None) -> ak.Array | ColumnReader | None:
        """A column of that name may also count the hits, or list those of the whole event."""
        if column is None:
            return None
        if (lists := self.table.text_lists(column)) is not None:
            return to_lists(lists)
        try:
            reader = self.table.reader(column)
        except TrackerError:
            return None  # It holds something else than indices, so the tracks are paired by their parameters.
        if not self.is_by_event:
            return reader if reader.is_jagged else None
        return reader.read_nested() if reader.read_nested else None

    def _stored(self, start: int, stop: int) -> tuple[dict[str, Floats], Integers]:
        """Return the values of some entries by their role, and the number of tracks in each entry."""
        blocks: dict[str, Column] = {}
        for role, column in self._numbers.items():
            blocks[role] = self.table.reader(column).read(start, stop)
            self.table.reader(column).release(start)
        lead = next(iter(blocks.values()))
        for role, block in blocks.items():
            if len(block.values) != len(lead.values):
                raise TrackerError(
                    f"{self.table.place}: the lists in {self._numbers[role]!r} have other lengths than the rest"
                )
        counts = np.ones(stop - start, np.int64) if lead.offsets is None else np.diff(lead.offsets)
        return {role: block.values.astype(float) for role, block in blocks.items()}, counts

    def _read(self, start: int, stop: int) -> ak.Array:
        stored, counts = self._stored(start, stop)
        tracks: dict[str, Any] = {"frame": np.repeat(self._entry_ids[start:stop], counts)}
        tracks |= self.columns.parameters(stored, self._in_degrees)
        hits = None
        if isinstance(self._hits, ColumnReader):
            hits = to_lists(self._hits.read(start, stop))
            self._hits.release(start)
        elif self._hits is not None:
            hits = ak.flatten(self._hits[start:stop]) if self.is_by_event else self._hits[start:stop]
        if hits is not None and len(hits) == len(tracks["frame"]):
            hits = ak.values_astype(hits, np.int64)
            tracks["hit_index"] = hits[hits >= 0]  # Arrays of a fixed size are padded with -1.
        return ak.Array(tracks)

    def hold(self) -> None:
        self._all = self._read(0, self.table.n_entries)

    def may_have(self, ids: Integers) -> bool:
        return bool(np.any(np.searchsorted(self._sorted, ids, "right") > np.searchsorted(self._sorted, ids)))

    def of_frames(self, ids: Integers) -> ak.Array:
        if self._all is not None:
            pieces = [self._all]
        else:
            ends = zip(np.searchsorted(self._sorted, ids), np.searchsorted(self._sorted, ids, "right"), strict=True)
            entries = np.sort(np.concatenate([self._order[:0], *(self._order[start:stop] for start, stop in ends)]))
            pieces = [self._read(int(near[0]), int(near[-1]) + 1) for near in nearby_rows(entries)] or [
                self._read(0, 0)
            ]
        return ak.concatenate([ak.to_packed(piece[np.isin(np.asarray(piece.frame), ids)]) for piece in pieces])


class _TableInMemory(ArrayTable):
    def __init__(self, columns: ak.Array | Mapping[str, Any]) -> None:
        try:
            self._array = ak.Array(dict(columns) if isinstance(columns, Mapping) else columns)
        except (ValueError, TypeError) as error:
            raise TrackerError(f"the reference is no table of columns: {str(error).splitlines()[0]}") from None
        super().__init__("the reference", None, self._array.fields, len(self._array))

    def _open(self, column: str) -> ColumnReader:
        values = self._array[column]
        return self._array_reader(column, [0, self.n_entries], lambda *_: values, values[:0], 1)
