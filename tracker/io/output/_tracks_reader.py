"""A tracks file whose trees are read a range of rows at a time."""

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
from tracker.io.output._tracks_file import HIT_COUNTER, _provenance

_BLOCK_ROWS = 8192  # at least; fewer would be read mostly by Python


class StoredTree:
    """Like an awkward array of records, it has a length and `fields`, and takes a list of fields or a slice."""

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
        edges, held = self._edges, self._held
        wanted = range(bisect_right(edges, start) - 1, bisect_right(edges, stop - 1))
        self._held = held = {n: held[n] for n in wanted if n in held}
        held |= {n: self._read(edges[n], edges[n + 1]) for n in wanted if n not in held}
        pieces = [held[n][max(start - edges[n], 0) : stop - edges[n]] for n in wanted]
        return pieces[0] if len(pieces) == 1 else ak.concatenate(pieces)

    def _read(self, start: int, stop: int) -> ak.Array:
        with decoding(self._place):
            table = self._tree.arrays(self._only, entry_start=start, entry_stop=stop)
        return table[[field for field in table.fields if field != HIT_COUNTER]] if table.fields else table


@dataclass(frozen=True)
class OpenTracks:
    """As `TracksFile`, with trees that may still be on disk."""

    name: str
    tracks: StoredTree | ak.Array
    vertices: StoredTree | ak.Array | None
    frames: StoredTree | ak.Array | None
    provenance: dict[str, Any] | None


@contextmanager
def open_tracks_file(path: PathName) -> Iterator[OpenTracks]:
    """Open a file or URL."""
    name, *others = expand_inputs([path])
    if others:
        raise TrackerError(f"{os.fspath(path)}: matches {len(others) + 1} files, where one is needed")
    with ExitStack() as stack:
        opened = open_root(name, stack)[0]
        with decoding(name):
            file = opened.root_directory
            provenance = _provenance(name, file)
            tracks, vertices, frames = (_tree(name, file, key) for key in ("tracks", "vertices", "frames"))
            if tracks is None:
                held = ", ".join(file.keys(cycle=False, recursive=False)) or "nothing"
                raise TrackerError(f"{name}: is not a tracks file: it has no tree 'tracks' (it holds {held})")
        yield OpenTracks(name, tracks, vertices, frames, provenance)


def _tree(name: str, file: Any, key: str) -> StoredTree | None:
    if key not in file:
        return None
    if not hasattr(tree := file[key], "arrays"):
        raise TrackerError(f"{name}: '{key}' is a {file.classname_of(key)}, not a tree")
    return StoredTree(f"{name}: tree {key!r}", tree)
