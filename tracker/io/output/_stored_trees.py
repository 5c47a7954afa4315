"""Reads the rows of a tree a range at a time, and renumbers those of a joined file."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, Union

import awkward as ak
import numpy as np

from tracker.arrays import Integers
from tracker.data import RESULT_TABLES
from tracker.io.formats._bytes import decoding

_BLOCK_ROWS = 8192  # A block has at least this many rows, since Python's overhead would dominate a smaller read.
# ROOT stores the length of `hit_index` in this branch, which an awkward array does not need.
_HIT_COUNTER = "nhit_index"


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


class JoinedTree:
    """A tree of a joined file, which is used like a `StoredTree`. It shows the stored ranges `rows` one after another.

    For each range, `shifts` has the number that is added to the references of each kind.
    """

    def __init__(self, name: str, stored: StoredTree, rows: Sequence[range], shifts: Mapping[str, Integers]) -> None:
        self.stored, self.fields = stored, stored.fields
        self._name, self._rows, self._shifts = name, rows, shifts
        self._starts = np.array([own.start for own in rows], np.int64)
        self._edges = np.cumsum([0, *map(len, rows)])

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, where: list[str] | slice) -> Any:
        if isinstance(where, list):
            return JoinedTree(self._name, self.stored[where], self._rows, self._shifts)
        start, stop, _ = where.indices(len(self))
        if start >= stop:
            return self.stored[0:0]
        edges = self._edges.clip(start, stop)
        part = np.flatnonzero(np.diff(edges))
        sizes, firsts = np.diff(edges)[part], (self._starts + (edges - self._edges)[:-1])[part]
        # Ranges that follow each other in the file are read in one piece.
        runs = np.split(np.arange(len(part)), np.flatnonzero(firsts[1:] != (firsts + sizes)[:-1]) + 1)
        pieces = [self.stored[int(firsts[run[0]]) : int(firsts[run[0]] + sizes[run].sum())] for run in runs]
        table = pieces[0] if len(pieces) == 1 else ak.concatenate(pieces)
        for name, _, _, kind, _ in RESULT_TABLES[self._name].columns:
            if kind and kind in self._shifts and name in self.fields and self._shifts[kind][part].any():
                shift = np.repeat(self._shifts[kind][part], sizes)
                table = ak.with_field(table, table[name] + shift * (kind != "vertices" or table[name] >= 0), name)
        return table


Rows: TypeAlias = Union[StoredTree, JoinedTree, "ak.Array"]
