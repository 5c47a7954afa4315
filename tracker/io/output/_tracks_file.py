"""Reading a tracks file (ours, or another program's with the same branch names), and writing one."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import awkward as ak
import numpy as np

from tracker.data import RESULT_TABLES, Columns, Output, shifted
from tracker.errors import TrackerError
from tracker.io.formats._paths import cause_of
from tracker.io.formats._root import open_root
from tracker.io.output._root_writer import Basket, Branch, RootWriter, Tree

FORMAT_VERSION = 1
PROVENANCE = "provenance"
HIT_COUNTER = "nhit_index"


@dataclass(frozen=True)
class TracksFile:
    """The trees of a tracks file, with every branch but the length of `hit_index`. What it lacks is None."""

    name: str
    tracks: ak.Array
    vertices: ak.Array | None
    frames: ak.Array | None
    provenance: dict[str, Any] | None


def read_tracks_file(path: str | os.PathLike[str]) -> TracksFile:
    """Read a whole tracks file into memory."""
    name = os.fspath(path)
    with _opened(name) as file:
        provenance = _provenance(name, file)
        tracks = _table(name, file, "tracks")
        if tracks is None:
            held = ", ".join(file.keys(cycle=False, recursive=False)) or "nothing"
            raise TrackerError(f"{name}: is not a tracks file: it has no tree 'tracks' (it holds {held})")
        return TracksFile(name, tracks, _table(name, file, "vertices"), _table(name, file, "frames"), provenance)


def read_provenance(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Read only the record of how a tracks file was made."""
    name = os.fspath(path)
    with _opened(name) as file:
        return _provenance(name, file)


@contextmanager
def _opened(name: str) -> Iterator[Any]:
    try:
        with ExitStack() as stack:
            yield open_root(name, stack)[0].root_directory
    except (TrackerError, MemoryError):
        raise
    except Exception as error:  # uproot and its codecs report damage with errors of every class
        if isinstance(error, OSError) and error.strerror:
            raise TrackerError(f"{name}: cannot be read: {error.strerror}") from None
        raise TrackerError(f"{name}: is truncated or corrupt: {cause_of(error)}") from None


def _provenance(name: str, file: Any) -> dict[str, Any] | None:
    if PROVENANCE not in file:
        return None
    try:
        record = json.loads(str(file[PROVENANCE]))
    except json.JSONDecodeError:
        return None  # another program's object of that name
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise TrackerError(
            f"{name}: has format version {record['format_version']}, from tracker {record.get('program_version')}; "
            f"this tracker reads versions up to {FORMAT_VERSION}, so upgrade it"
        )
    return record


def _table(name: str, file: Any, key: str) -> ak.Array | None:
    if key not in file:
        return None
    tree = file[key]
    if not hasattr(tree, "arrays"):
        raise TrackerError(f"{name}: '{key}' is a {file.classname_of(key)}, not a tree")
    table = tree.arrays()
    return table[[field for field in table.fields if field != HIT_COUNTER]] if table.fields else table


CLUSTER_BYTES = 3 << 20
"""Rows are gathered into clusters of about this size, with one basket for each branch."""
_LARGEST_CLUSTER = 3  # times that; a larger output is cut up, so that threads share it
# Syncing cannot be interrupted, so the last one must not have much left to do.
_SYNC_BYTES = 128 << 20
_ARRAY_BYTES = 128  # what even an empty array holds

_Written = tuple[list[Basket], dict[str, int]]
"""A basket for each branch, and the largest value of each counter."""


class _Entries(NamedTuple):
    columns: Columns
    firsts: Mapping[str, int]
    """For each table, the entry of the file that references to it count from."""

    @property
    def bytes(self) -> int:
        return sum(column.nbytes + _ARRAY_BYTES for column in self.columns.values())

    def cut(self, count: int, tree: Tree) -> "list[_Entries]":
        """Into so many parts with about as many entries."""
        edges = np.arange(count + 1) * len(self.columns["frame"]) // count
        parts: list[Columns] = [{} for _ in range(count)]
        for name, _, counter in tree.branches:
            own = np.cumsum(self.columns[counter])[edges[1:-1] - 1] if counter else edges[1:-1]
            for part, values in zip(parts, np.split(self.columns[name], own), strict=True):
                part[name] = values
        return [_Entries(part, self.firsts) for part in parts]


class _PendingTree:
    def __init__(self, name: str, cluster_bytes: int) -> None:
        declared = RESULT_TABLES[name]
        counters = {column.name: column.counter for column in declared.columns if column.is_list}
        branches = [Branch(column, dtype, counters.get(column)) for column, dtype in declared.types.items()]
        self.tree = Tree(name, declared.title, branches, longest=dict.fromkeys(counters.values(), 0))
        # The small trees would take long to fill a whole cluster.
        self.cluster_bytes = cluster_bytes if name == "tracks" else cluster_bytes // 4
        self.gathered: list[_Entries] = []
        self.gathered_bytes = 0


class TracksWriter:
    """Appends outputs to the trees of a new file, in a pool of threads. The file is complete only after `finish`."""

    def __init__(
        self,
        path: Path,
        cluster_bytes: int = CLUSTER_BYTES,
        threads: int = 1,
        span: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """Each thread holds a cluster, and works on it inside the context `span()`, which may time it."""
        self._tables = [_PendingTree(name, cluster_bytes) for name in RESULT_TABLES]
        self._entries = dict.fromkeys(RESULT_TABLES, 0)
        self._synced_bytes = 0
        self._threads, self._timed = threads, span
        self._file = RootWriter(path, [table.tree for table in self._tables])
        self._pool = ThreadPoolExecutor(threads, "tracker-write")
        self._writing: deque[tuple[Tree, Future[_Written]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._file.close()

    def append(self, output: Output) -> None:
        for table in self._tables:
            columns = output.tables[table.tree.name]
            whole = _Entries(columns, self._entries)
            parts = min(-(-whole.bytes // max(_LARGEST_CLUSTER * table.cluster_bytes, 1)), len(columns["frame"]))
            for rows in [whole] if parts == 1 else whole.cut(parts, table.tree) if parts else []:
                table.gathered.append(rows)
                table.gathered_bytes += rows.bytes
                if table.gathered_bytes >= table.cluster_bytes:
                    self._start_cluster(table)
        self._entries = {name: self._entries[name] + count for name, count in output.entries.items()}
        if self._file.size >= self._synced_bytes + _SYNC_BYTES:
            self._synced_bytes = self._file.size
            self._file.sync()

    def finish(self, provenance: Mapping[str, Any]) -> None:
        for table in self._tables:
            if table.gathered:
                self._start_cluster(table)
        self._wait_until(0)
        record = json.dumps({"format_version": FORMAT_VERSION, **provenance})
        self._file.finish({PROVENANCE: record})

    def _start_cluster(self, table: _PendingTree) -> None:
        parts, table.gathered, table.gathered_bytes = table.gathered, [], 0
        tree = table.tree
        tree.edges.append(tree.edges[-1] + sum(len(rows.columns["frame"]) for rows in parts))
        self._writing.append((tree, self._pool.submit(self._write_cluster, tree, parts)))
        # One more waits, so that no thread idles until the next is gathered.
        self._wait_until(self._threads + (self._threads > 1))

    def _wait_until(self, clusters: int) -> None:
        while len(self._writing) > clusters:
            tree, written = self._writing.popleft()
            baskets, longest = written.result()
            tree.clusters.append(baskets)
            tree.longest = {counter: max(value, longest[counter]) for counter, value in tree.longest.items()}

    def _write_cluster(self, tree: Tree, parts: list[_Entries]) -> _Written:
        with self._timed():
            pieces = [shifted(tree.name, *rows) for rows in parts]
            columns = {name: [piece[name] for piece in pieces] for name in pieces[0]}
            longest = {counter: max(int(lengths.max()) for lengths in columns[counter]) for counter in tree.longest}
            return self._file.write_cluster(tree, columns), longest
