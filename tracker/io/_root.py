"""The TTrees and RNTuples of a ROOT file, as tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from tracker._errors import TrackerError
from tracker.io._awkward import to_column
from tracker.io._paths import cause_of, is_http, is_url, require_file
from tracker.io._table import Column, ColumnReader, Table

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except TrackerError:
        raise
    except Exception as error:  # damaged bytes can raise anything, from uproot or from a codec
        raise TrackerError(f"{place} is corrupt or cannot be read: {cause_of(error)}") from None


class RootFile:
    """`trees` gives the class of each tree by its path, for the newest cycle."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.identity: dict[str, Any] = {}
        if not is_url(path):
            status = require_file(path)
            self.identity = {"size": status.st_size, "modified": status.st_mtime_ns}
        self._file = _open(path)
        self._tables: dict[str, Table] = {}
        try:
            with _reading(f"{path}: the list of trees"):
                size, end = self._file.source.num_bytes, self._file.fEND
                if size < end:
                    raise TrackerError(f"{path}: the file is truncated: it has {size} of {end} bytes")
                self.identity |= {"size": size, "uuid": str(self._file.uuid)}
                self._directory = self._file.root_directory
                classes = self._directory.classnames(cycle=False)
        except TrackerError:
            self.close()
            raise
        self.trees: dict[str, str] = {name: kind for name, kind in classes.items() if kind in _TREE_CLASSES}

    def table(self, tree: str) -> Table:
        if tree not in self._tables:
            with _reading(f"{self.path}: tree {tree!r}"):
                stored = self._directory[tree]
                kind = _Tree if isinstance(stored, uproot.TTree) else _NTuple
                self._tables[tree] = kind(self.path, tree, stored)
        return self._tables[tree]

    def close(self) -> None:
        self._tables.clear()
        self._file.close()


def _open(path: str) -> Any:
    # uproot's own HTTP source needs no further package. No memory map: its pages would count as ours.
    options = {"handler": uproot.MultithreadedHTTPSource} if is_http(path) else {}
    try:
        if not is_url(path):
            with Path(path).open("rb") as stream:
                start = stream.read(100)
            if not start.startswith(b"root"):
                raise TrackerError(f"{path}: not a ROOT file (a CSV file must be named *.csv or *.csv.gz)")
            if len(start) < 100:
                raise TrackerError(f"{path}: the file is truncated within its header")
            options = {"handler": uproot.MultithreadedFileSource}
        return uproot.ReadOnlyFile(path, object_cache=None, array_cache=None, **options)
    except TrackerError:
        raise
    except FileNotFoundError:
        raise TrackerError(f"{path}: no such file") from None
    except Exception as error:  # each protocol has errors of its own
        raise TrackerError(f"{path}: cannot be opened: {cause_of(error)}") from None


class _RootTable(Table):
    def _checked(self, column: str, edges: list[int], number: int, block: Column) -> Column:
        """Some damage gets past the codecs, and shows only in the block's shape."""
        offsets = block.offsets
        if block.n_entries != edges[number + 1] - edges[number] or (
            offsets is not None and (offsets[0] < 0 or offsets[-1] > len(block.values) or (np.diff(offsets) < 0).any())
        ):
            raise TrackerError(f"{self._where(column, edges, number)} is corrupt: its entries do not add up")
        return block

    def _where(self, column: str, edges: list[int], number: int) -> str:
        return f"{self.place}: branch {column!r}, in entries {edges[number]} to {edges[number + 1] - 1},"

    def _numbers(self, column: str, array: Any) -> Column:
        try:
            return to_column(array)
        except ValueError as error:
            raise TrackerError(f"{self.place}: branch {column!r} {error}") from None


class _Tree(_RootTable):
    def __init__(self, file: str, name: str, tree: Any) -> None:
        self._branches: dict[str, Any] = {}
        for path, branch in tree.iteritems(recursive=True):
            if not branch.branches:
                # A split class repeats its name, as in "Hits/Hits.x"; the last part is what an RNTuple has.
                short = path.rpartition("/")[2]
                self._branches[path if short in self._branches else short] = branch
        super().__init__(file, name, self._branches, int(tree.num_entries))

    def array(self, column: str) -> Any:
        with _reading(f"{self.place}: branch {column!r}"):
            return self._branches[column].array()

    def counter(self, column: str) -> str | None:
        with _reading(f"{self.place}: branch {column!r}"):
            # By the leaf's name: for a member of a split class, uproot's count_branch may be any branch.
            leaf = self._branches[column].count_leaf
            name = None if leaf is None else leaf.member("fName")
            return name if name in self._branches else None

    def _open(self, column: str) -> ColumnReader:
        branch = self._branches[column]
        with _reading(f"{self.place}: branch {column!r}"):
            edges = [int(edge) for edge in branch.entry_offsets]
            reading = branch.interpretation
            if edges[-1] != self.n_entries:
                raise TrackerError(
                    f"{self.place}: branches of unequal length: {column!r} has {edges[-1]} entries, "
                    f"and the tree has {self.n_entries}"
                )
            content = reading.content if isinstance(reading, uproot.AsJagged) else reading
            is_plain = type(content) is uproot.AsDtype and content.from_dtype.kind in "biuf"
            is_jagged = content is not reading
            if not is_plain:
                is_jagged = self._numbers(column, branch.array(entry_stop=0)).offsets is not None

        def load(number: int) -> Column:
            with _reading(self._where(column, edges, number)):
                basket = branch.basket(number)
                if not is_plain:
                    return self._checked(column, edges, number, self._numbers(column, basket.array()))
                # A view of the basket's big-endian bytes, so that the one copy is the one that converts them.
                view = reading.basket_array(basket.data, basket.byte_offsets, basket, branch, {}, 0, None, {})
                block = Column(view.content, view.offsets.astype(np.int64)) if is_jagged else Column(view)
                return self._checked(column, edges, number, block)

        return ColumnReader(edges, load, is_jagged)


class _NTuple(_RootTable):
    def __init__(self, file: str, name: str, ntuple: Any) -> None:
        self._fields = {path: field for path, field in ntuple.iteritems() if not field.fields}
        self._edges = [0, *(int(part.num_first_entry + part.num_entries) for part in ntuple.cluster_summaries)]
        super().__init__(file, name, self._fields, self._edges[-1])

    def array(self, column: str) -> Any:
        with _reading(f"{self.place}: branch {column!r}"):
            return self._fields[column].array()

    def _open(self, column: str) -> ColumnReader:
        field, edges = self._fields[column], self._edges

        def load(number: int) -> Column:
            with _reading(self._where(column, edges, number)):
                array = field.array(entry_start=edges[number], entry_stop=edges[number + 1])
                return self._checked(column, edges, number, self._numbers(column, array))

        with _reading(f"{self.place}: branch {column!r}"):
            is_jagged = self._numbers(column, field.array(entry_start=0, entry_stop=0)).offsets is not None
        return ColumnReader(edges, load, is_jagged)
