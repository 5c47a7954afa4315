"""The cache of a column's blocks, which loads each block once, and ahead of its use where threads are given."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracker.io.formats._column import Column, join

# A run of blocks is loaded ahead if it has so many bytes. A smaller run loads faster than it is handed to a thread,
# and a larger one takes too much memory to hold beside the current one.
_WORTH_A_THREAD = range(2**17, 2**23)
_LONGEST_RUN_BYTES = 2**22  # A large chunk is cut into such runs, so that several threads have work.


@dataclass
class ReadAhead:
    """How the columns of a file are loaded while it is streamed. With no pool, nothing is loaded ahead."""

    pool: Executor | None = None
    chunk_bytes: int = 0
    """So many bytes are asked of a column at a time, and as many again are loaded ahead."""
    least_bytes: int = 0
    """However small the chunks are, so many bytes are loaded at a time. It spares a remote file round trips."""


class _Run(NamedTuple):
    """The blocks `first:end`, which are loaded together."""

    first: int
    end: int


class ColumnReader:
    """Reads any range of entries. A block is decompressed once, and held until it is released."""

    width: int | None = None
    """Every list has this length, if the column's type fixes one."""
    is_nested = False
    """This is true if an entry's list is joined from several lists."""
    read_nested: Callable[[], Any] | None = None
    """For such a column, this reads all entries as an awkward array in which those lists are apart."""

    def __init__(
        self,
        edges: Sequence[int],
        load: Callable[[int, int], Column],
        is_jagged: bool,
        ahead: ReadAhead | None = None,
        block_bytes: int = 1,
    ) -> None:
        """Block i holds the entries `edges[i]:edges[i + 1]` in about `block_bytes`. `load` reads a range of blocks."""
        self.is_jagged = is_jagged
        self.edges = edges
        self._load = load
        self._ahead = ahead or ReadAhead()
        self._block_bytes = max(block_bytes, 1)
        self._loading: deque[tuple[_Run, Future[Column]]] = deque()
        self._held: dict[_Run, Column] = {}

    def read(self, start: int, stop: int) -> Column:
        pieces = [block.entries(low, high) for block, low, high in self._pieces(start, stop)]
        empty = Column(np.empty(0, np.int32), np.zeros(1, np.int64) if self.is_jagged else None)
        return join(pieces or [empty])

    def entries_within(self, start: int, stop: int, n_values: int) -> int:
        """Counts how many of the first entries in `start:stop` hold at most `n_values` together."""
        count = 0
        for block, low, high in self._pieces(start, stop):
            assert block.offsets is not None
            first, last = int(block.offsets[low]), int(block.offsets[high])
            if last - first > n_values:
                return count + int(np.searchsorted(block.offsets, first + n_values, "right")) - 1 - low
            count += high - low
            n_values -= last - first
        return count

    def scan(self, stop: int) -> Iterator[Column]:
        """Yields the entries before `stop` block by block, and keeps only the first blocks for later use."""
        for block, low, high in self._pieces(0, stop):
            yield block.entries(low, high)
            if len(self._held) > 2:
                self._held.pop(max(self._held))

    def release(self, before: int) -> None:
        """Drops the blocks that end by the entry `before`."""
        self._held = {run: block for run, block in self._held.items() if self.edges[run.end] > before}

    def trim(self, max_bytes: int, keep: int) -> None:
        """Drops blocks, but not that of the entry `keep`, until at most `max_bytes` are held."""
        current = self._held_run(bisect_right(self.edges, keep) - 1)
        size = sum(block.values.nbytes for block in self._held.values())
        for run in sorted(self._held, reverse=True):
            if size > max_bytes and run != current:
                size -= self._held.pop(run).values.nbytes

    def mapped(self, change: Callable[[Column, int, int], Column]) -> "ColumnReader":
        """Returns a reader whose blocks are `change(block, start, stop)`, given the range of the block's entries."""

        def load(first: int, end: int) -> Column:
            return change(self._load(first, end), self.edges[first], self.edges[end])

        return ColumnReader(self.edges, load, self.is_jagged, self._ahead, self._block_bytes)

    def _held_run(self, block: int) -> _Run | None:
        return next((run for run in reversed(self._held) if run.first <= block < run.end), None)

    def _run_from(self, first: int) -> _Run:
        """Returns the next run to load, which is empty at the column's end and at a block that is held already."""
        run_bytes = max(min(self._ahead.chunk_bytes, _LONGEST_RUN_BYTES), self._ahead.least_bytes)
        length = max(run_bytes // self._block_bytes, 1)
        held = (max(run.first, first) for run in self._held if run.end > first)
        return _Run(first, min(first + length, len(self.edges) - 1, *held))

    def _fetch(self, block: int) -> _Run:
        if self._loading and not self._loading[0][0].first <= block < self._loading[0][0].end:
            for _, loading in self._loading:
                loading.cancel()
            self._loading.clear()
        if not self._loading and not self._start_loading(block):
            run = self._run_from(block)
            self._held[run] = self._load(*run)
            return run
        run, loading = self._loading.popleft()
        last = self._loading[-1][0] if self._loading else run
        while (last.end - run.end) * self._block_bytes < self._ahead.chunk_bytes and self._start_loading(last.end):
            last = self._loading[-1][0]
        self._held[run] = loading.result()
        return run

    def _start_loading(self, block: int) -> bool:
        run, pool = self._run_from(block), self._ahead.pool
        if not pool or run.end == run.first or (run.end - run.first) * self._block_bytes not in _WORTH_A_THREAD:
            return False
        self._loading.append((run, pool.submit(self._load, *run)))
        return True

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Column, int, int]]:
        while start < stop:
            block = bisect_right(self.edges, start) - 1
            run = self._held_run(block) or self._fetch(block)
            first, end = self.edges[run.first], min(stop, self.edges[run.end])
            yield self._held[run], start - first, end - first
            start = end
