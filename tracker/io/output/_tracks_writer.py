"""Writes a tracks file as ROOT. It gathers rows into clusters, which a pool of threads compresses and stores."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tracker.data import RESULT_TABLES, Columns, Output, shifted
from tracker.io.output._root_writer import Basket, Branch, RootWriter, Tree
from tracker.io.output._tracks_format import FORMAT_VERSION, PROVENANCE

CLUSTER_BYTES = 3 << 20
"""Rows are gathered into clusters of about this size, with one basket for each branch."""
# An output of more than this many times CLUSTER_BYTES is cut up, so that several threads share its compression.
_LARGEST_CLUSTER = 3
# The file is synced after this many new bytes. Ctrl-C cannot interrupt a sync, so the last one must be short.
_SYNC_BYTES = 128 << 20
_ARRAY_BYTES = 128  # Even an empty array takes this much memory, so many tiny outputs fill a cluster too.

_Written = tuple[list[Basket], dict[str, int]]
"""A written cluster has a basket for each branch, and reports the largest value of each counter."""


class _Entries(NamedTuple):
    columns: Columns
    firsts: Mapping[str, int]
    """A reference to a table, such as a track's `vertex`, counts from this entry of that table in the file."""

    @property
    def bytes(self) -> int:
        return sum(column.nbytes + _ARRAY_BYTES for column in self.columns.values())

    def cut(self, count: int, tree: Tree) -> "list[_Entries]":
        """Cut the entries into `count` parts of about equal length."""
        edges = np.arange(count + 1) * len(self.columns["frame"]) // count
        parts: list[Columns] = [{} for _ in range(count)]
        for name, _, counter in tree.branches:
            own = np.cumsum(self.columns[counter])[edges[1:-1] - 1] if counter else edges[1:-1]
            for part, values in zip(parts, np.split(self.columns[name], own), strict=True):
                part[name] = values
        return [_Entries(part, self.firsts) for part in parts]


class _PendingTree:
    """A tree of the file, with the rows that wait for its next cluster."""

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
        """Add the rows of some frames. References to other tables are renumbered to count within the file."""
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
        """Write the remaining rows, and the provenance with the format's version."""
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
        # One more cluster than there are threads may be queued, so that no thread idles while the next is gathered.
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
