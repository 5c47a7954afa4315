"""Reads a tracks file, ours or another program's with the same branch names, a range of rows at a time."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import awkward as ak

from tracker.errors import TrackerError
from tracker.io.formats._bytes import decoding
from tracker.io.formats._paths import PathName, expand_inputs
from tracker.io.formats._root import open_root
from tracker.io.output._tracks_format import FORMAT_VERSION, PROVENANCE
from tracker.urls import record_without_secrets

_BLOCK_ROWS = 8192  # A block has at least this many rows, since Python's overhead would dominate a smaller read.
_HIT_COUNTER = (
    "nhit_index"  # ROOT stores the length of `hit_index` in this branch, which an awkward array does not need.
)


class StoredTree:
    """A tree on disk. Like an awkward array of records, it has a length and `fields`.

    A slice reads those rows as an awkward array. A list of fields gives a tree with only those branches.
    """

    def __init__(self, place: str, tree: Any, fields: list[str] | None = None) -> None:
        self._place, self._tree = place, tree
        self._held: dict[int, ak.Array] = {}
        self._only = fields
        self._empty = self._read(0, 0)
        self.fields: list[str] = self._empty.fields
        # Blocks end where baskets or clusters do, so that none is decompressed twice.
        if hasattr(tree, "cluster_summaries"):
            ends = [int(part.num_first_entry + part.num_entries) for part in tree.cluster_summaries]
        else:
            ends = tree.common_entry_offsets() if self.fields else []
        self._edges = [0]
        for end in ends:
            if end >= self._edges[-1] + _BLOCK_ROWS:
                self._edges.append(int(end))
        self._edges.append(len(self))

    def __len__(self) -> int:
        return int(self._tree.num_entries)

    def __getitem__(self, where: list[str] | slice) -> Any:
        if isinstance(where, list):
            return StoredTree(self._place, self._tree, where)
        start, stop, _ = where.indices(len(self))
        if start >= stop:
            return self._empty
        # One read of the whole tree spares the copy that joining its blocks would make.
        if stop - start == len(self) > _BLOCK_ROWS:
            return self._read(start, stop)
        # The blocks of the last slice are held, since the next slice usually starts in one of them.
        edges, held = self._edges, self._held
        wanted = range(bisect_right(edges, start) - 1, bisect_right(edges, stop - 1))
        self._held = held = {n: held[n] for n in wanted if n in held}
        held |= {n: self._read(edges[n], edges[n + 1]) for n in wanted if n not in held}
        pieces = [held[n][max(start - edges[n], 0) : stop - edges[n]] for n in wanted]
        return pieces[0] if len(pieces) == 1 else ak.concatenate(pieces)

    def _read(self, start: int, stop: int) -> ak.Array:
        with decoding(self._place):
            table = self._tree.arrays(self._only, entry_start=start, entry_stop=stop)
        return table[[field for field in table.fields if field != _HIT_COUNTER]] if table.fields else table


@dataclass(frozen=True)
class OpenTracks:
    """The trees and the provenance of a tracks file or of a result in memory. A part that it lacks is None."""

    name: str
    tracks: StoredTree | ak.Array
    vertices: StoredTree | ak.Array | None
    frames: StoredTree | ak.Array | None
    provenance: dict[str, Any] | None

    @property
    def inputs(self) -> list[str]:
        """The provenance names these hits files as the ones that were reconstructed."""
        return [entry["name"] for entry in (self.provenance or {}).get("inputs", [])]


@contextmanager
def open_tracks_file(path: PathName) -> Iterator[OpenTracks]:
    """Open a file or URL. Its trees can be read until the block ends."""
    name, *others = expand_inputs([path])
    if others:
        raise TrackerError(f"{os.fspath(path)}: matches {len(others) + 1} files, where one is needed")
    with ExitStack() as stack:
        with decoding(name):
            file = open_root(name, stack)[0].root_directory
            provenance = _provenance(name, file)
            tracks, vertices, frames = (_tree(name, file, key) for key in ("tracks", "vertices", "frames"))
            if tracks is None:
                held = ", ".join(file.keys(cycle=False, recursive=False)) or "nothing"
                raise TrackerError(f"{name}: is not a tracks file: it has no tree 'tracks' (it holds {held})")
        yield OpenTracks(name, tracks, vertices, frames, provenance)


def read_provenance(path: PathName) -> dict[str, Any] | None:
    """Read only the record of how a tracks file was made, which is much quicker than opening its trees."""
    name = os.fspath(path)
    with ExitStack() as stack, decoding(name):
        return _provenance(name, open_root(name, stack)[0].root_directory)


def _provenance(name: str, file: Any) -> dict[str, Any] | None:
    if PROVENANCE not in file:
        return None
    try:
        record = json.loads(str(file[PROVENANCE]))
    except json.JSONDecodeError:
        return None  # Another program has stored something else under this name.
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise TrackerError(
            f"{name}: has format version {record['format_version']}, from tracker {record.get('program_version')}; "
            f"this tracker reads versions up to {FORMAT_VERSION}, so upgrade it"
        )
    # Releases before 0.3 stored URLs whole.
    return {key: record_without_secrets(value) for key, value in record.items()}


def _tree(name: str, file: Any, key: str) -> StoredTree | None:
    if key not in file:
        return None
    if not hasattr(tree := file[key], "arrays"):
        raise TrackerError(f"{name}: '{key}' is a {file.classname_of(key)}, not a tree")
    return StoredTree(f"{name}: tree {key!r}", tree)
