"""Writing a tracks file: rows are gathered into clusters, which a pool of threads compresses and writes."""

import itertools
import json
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tracker._output import FRAME_TYPES, TRACK_TYPES, VERTEX_TYPES, Columns, Output
from tracker.io._root_writer import Basket, Branch, RootWriter, Tree
from tracker.io._tracks_file import FORMAT_VERSION, HIT_COUNTER, PROVENANCE

CLUSTER_BYTES = 3 << 20
"""How much is gathered for one basket of every branch."""
_LARGEST_CLUSTER = 3  # in those units; a larger output is cut up
# Syncing cannot be interrupted, so the last one must not have much left to do.
_SYNC_BYTES = 128 << 20
_ARRAY_BYTES = 128  # what even an empty array holds


class _Rows(NamedTuple):
    columns: Columns
    first_vertex: int
    """The entry of the file that the column `vertex` counts from."""

    @property
    def bytes(self) -> int:
        return sum(column.nbytes + _ARRAY_BYTES for column in self.columns.values())

    def cut(self, count: int) -> "list[_Rows]":
        """Into so many parts with about as many entries."""
        entries = len(self.columns["frame"])
        edges = [entries * part // count for part in range(count + 1)]
        lengths, parts, first_hit = self.columns.get(HIT_COUNTER), [], 0
        for start, stop in itertools.pairwise(edges):
            columns = {name: column[start:stop] for name, column in self.columns.items()}
            if lengths is not None:
                end = first_hit + int(lengths[start:stop].sum())
                columns["hit_index"], first_hit = self.columns["hit_index"][first_hit:end], end
            parts.append(_Rows(columns, self.first_vertex))
        return parts


class _Table:
    def __init__(self, name: str, title: str, branches: list[Branch], cluster_bytes: int) -> None:
        self.tree = Tree(name, title, branches, longest={branch.counter: 0 for branch in branches if branch.counter})
        self.cluster_bytes = cluster_bytes
        self.gathered: list[_Rows] = []
        self.gathered_bytes = 0


class TracksWriter:
    """Appends outputs to the trees of a new file. The file is complete only after `finish`."""

    def __init__(
        self,
        path: Path,
        cluster_bytes: int = CLUSTER_BYTES,
        threads: int = 1,
        span: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """Each thread holds a cluster, and works on it within a `span`."""

        def branches(types: Mapping[str, np.dtype[Any]]) -> list[Branch]:
            return [Branch(name, kind) for name, kind in types.items()]

        hits = [Branch(HIT_COUNTER, np.dtype(np.int32)), Branch("hit_index", np.dtype(np.int64), HIT_COUNTER)]
        self._tables = [
            _Table("tracks", "Fitted tracks (cm, GeV)", branches(TRACK_TYPES) + hits, cluster_bytes),
            _Table("vertices", "Vertices (cm)", branches(VERTEX_TYPES), cluster_bytes // 4),
            _Table("frames", "One row per input frame", branches(FRAME_TYPES), cluster_bytes // 4),
        ]
        self._vertex_rows = self._synced_bytes = 0
        self._threads, self._span = threads, span
        self._file = RootWriter(path, [table.tree for table in self._tables])
        self._pool = ThreadPoolExecutor(threads, "tracker-write")
        self._writing: deque[tuple[Tree, Future[tuple[list[Basket], int]]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._file.close()

    def append(self, output: Output) -> None:
        tracks = {**output.tracks, HIT_COUNTER: output.hit_counts, "hit_index": output.hit_index}
        for table, columns in zip(self._tables, (tracks, output.vertices, output.frames), strict=True):
            whole = _Rows(columns, self._vertex_rows)
            parts = min(-(-whole.bytes // max(_LARGEST_CLUSTER * table.cluster_bytes, 1)), len(columns["frame"]))
            for rows in [whole] if parts == 1 else whole.cut(parts) if parts else []:
                table.gathered.append(rows)
                table.gathered_bytes += rows.bytes
                if table.gathered_bytes >= table.cluster_bytes:
                    self._start_cluster(table)
        self._vertex_rows += len(output.vertices["frame"])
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

    def _start_cluster(self, table: _Table) -> None:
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
            tree.longest = {counter: max(value, longest) for counter, value in tree.longest.items()}

    def _write_cluster(self, tree: Tree, parts: list[_Rows]) -> tuple[list[Basket], int]:
        """Returns a basket for each branch, and the most hits that an entry has."""
        with self._span():
            columns = {name: [rows.columns[name] for rows in parts] for name in parts[0].columns}
            if "vertex" in columns:
                columns["vertex"] = [
                    own + rows.first_vertex * (own >= 0) for own, rows in zip(columns["vertex"], parts, strict=True)
                ]
            longest = max((int(lengths.max(initial=0)) for lengths in columns.get(HIT_COUNTER, ())), default=0)
            return self._file.write_cluster(tree, columns), longest
