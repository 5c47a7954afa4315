"""What trees, RNTuples and CSV files have in common: named columns of numbers, stored in blocks of entries."""

import difflib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError

# Bytes of a run of blocks. A smaller one loads faster than a thread takes it; a larger is too much to hold twice.
_WORTH_A_THREAD = range(2**17, 2**23)
_LONGEST_RUN_BYTES = 2**22  # so that a large chunk still makes work for several threads


class Column(NamedTuple):
    """One value per entry, or with `offsets` a list per entry: `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[Any]
    offsets: NDArray[np.int64] | None = None

    @property
    def n_entries(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    def entries(self, start: int, stop: int) -> "Column":
        if self.offsets is None:
            return Column(self.values[start:stop])
        offsets = self.offsets[start : stop + 1]
        return Column(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def offsets_of(counts: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def join(pieces: Sequence[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    counts = [np.diff(piece.offsets) for piece in pieces if piece.offsets is not None]
    values = np.concatenate([piece.values for piece in pieces])
    return Column(values, offsets_of(np.concatenate(counts)) if counts else None)


@dataclass
class ReadAhead:
    """How the columns of a file are loaded while it is streamed. With no pool, nothing is loaded ahead."""

    pool: Executor | None = None
    chunk_bytes: int = 0
    """What is asked of a column at a time. As much again is loaded ahead."""


class _Run(NamedTuple):
    """Consecutive blocks that are loaded together."""

    first: int
    end: int


class ColumnReader:
    """Reads any range of entries. A block is decompressed once, and held until it is released."""

    def __init__(
        self,
        edges: Sequence[int],
        load: Callable[[int, int], Column],
        is_jagged: bool,
        ahead: ReadAhead | None = None,
        block_bytes: int = 1,
    ) -> None:
        """Block `i` holds the entries `edges[i]:edges[i + 1]`, in about `block_bytes`. `load` takes a range."""
        self.is_jagged = is_jagged
        self._edges = edges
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
        """How many of the entries `start:stop` of a jagged column hold at most `n_values` together."""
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
        """The entries before `stop`, block by block."""
        for block, low, high in self._pieces(0, stop):
            yield block.entries(low, high)
            if len(self._held) > 2:
                self._held.pop(max(self._held))

    def release(self, before: int) -> None:
        """Drop the blocks that end by the entry `before`."""
        self._held = {run: block for run, block in self._held.items() if self._edges[run.end] > before}

    def trim(self, max_bytes: int, keep: int) -> None:
        """Drop blocks, but not that of the entry `keep`, until at most `max_bytes` are held."""
        current = self._held_run(bisect_right(self._edges, keep) - 1)
        size = sum(block.values.nbytes for block in self._held.values())
        for run in sorted(self._held, reverse=True):
            if size > max_bytes and run != current:
                size -= self._held.pop(run).values.nbytes

    def _held_run(self, block: int) -> _Run | None:
        return next((run for run in reversed(self._held) if run.first <= block < run.end), None)

    def _run_from(self, first: int) -> _Run:
        """It is empty at the end, and at a block that is held."""
        length = max(min(self._ahead.chunk_bytes, _LONGEST_RUN_BYTES) // self._block_bytes, 1)
        held = (max(run.first, first) for run in self._held if run.end > first)
        return _Run(first, min(first + length, len(self._edges) - 1, *held))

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
            block = bisect_right(self._edges, start) - 1
            run = self._held_run(block) or self._fetch(block)
            first, end = self._edges[run.first], min(stop, self._edges[run.end])
            yield self._held[run], start - first, end - first
            start = end


class Table(ABC):
    """A tree, an RNTuple or a CSV file."""

    def __init__(self, file: str, tree: str | None, columns: Iterable[str], n_entries: int) -> None:
        self.file = file
        self.tree = tree
        self.columns = tuple(columns)
        self.n_entries = n_entries
        self.place = file if tree is None else f"{file}: tree {tree!r}"
        self.noun = "column" if tree is None else "branch"
        self.ahead = ReadAhead()
        self._readers: dict[str, ColumnReader] = {}

    @abstractmethod
    def _open(self, column: str) -> ColumnReader: ...

    def counter(self, column: str) -> str | None:
        """A small column that holds the lengths of the lists in `column`."""
        return None

    def array(self, column: str) -> Any:
        """A whole column that may hold other things than numbers."""
        return self.read_all(column).values

    def reader(self, column: str) -> ColumnReader:
        if column not in self._readers:
            self._readers[column] = self._open(column)
        return self._readers[column]

    def read_all(self, column: str) -> Column:
        reader = self.reader(column)
        whole = reader.read(0, self.n_entries)
        reader.release(self.n_entries)
        return whole

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.columns:
            spellings.setdefault(column.casefold(), []).append(column)
        return spellings

    def has(self, *names: str) -> bool:
        return all(name.casefold() in self._spellings for name in names)

    def collections_with(self, member: str) -> list[str]:
        """Each `name` for which there is a column `name.member`. uproot calls its counters `nname.member`."""
        suffix = f".{member}".casefold()
        found = [column[: -len(suffix)] for column in self.columns if column.casefold().endswith(suffix)]
        return [name for name in found if not (name.startswith("n") and name[1:] in found)]

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that there is, in any letter case."""
        for name in names:
            matches = self._spellings.get(name.casefold(), [])
            if name in matches:
                return name
            if len(matches) > 1:
                raise TrackerError(
                    f"{self.place}: {name!r} could be {' or '.join(map(repr, matches))}; "
                    "name the right one in the config's [input] table"
                )
            if matches:
                return matches[0]
        return None

    def require(self, name: str, advice: str) -> str:
        if (column := self.find(name) or self.find(name.rpartition("/")[2])) is None:
            near = difflib.get_close_matches(name, self.columns, 1, 0.7)
            guess = f" (did you mean {near[0]!r}?)" if near else ""
            raise TrackerError(
                f"{self.place}: there is no {self.noun} {name!r}{guess}; it has {listing(self.columns)}. {advice}"
            )
        return column


def listing(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"


class TableFile(Protocol):
    path: str
    identity: dict[str, Any]
    trees: dict[str, str]

    def table(self, tree: str) -> Table: ...

    def close(self) -> None: ...


def to_column(array: ak.Array) -> Column:
    """Raises ValueError, with the reason, unless the array holds a number or a list of numbers per entry."""
    layout = array.layout
    if isinstance(layout, ak.contents.ListOffsetArray) and layout.content.is_numpy and array.ndim == 2:
        values = layout.content.data
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
            return Column(values, np.asarray(layout.offsets, np.int64)).entries(0, len(array))
    try:
        offsets = None
        if array.ndim == 2:
            offsets = offsets_of(ak.to_numpy(ak.num(array), allow_missing=False))
        values = ak.to_numpy(array if offsets is None else ak.flatten(array), allow_missing=False)
    except (ValueError, TypeError):
        raise ValueError(f"holds {array.type.content}, not numbers or lists of numbers without gaps") from None
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError(f"holds {array.type.content}, not numbers or lists of numbers")
    return Column(values, offsets)


def to_lists(column: Column) -> ak.Array:
    offsets = ak.index.Index64(np.asarray(column.offsets))
    return ak.Array(ak.contents.ListOffsetArray(offsets, ak.contents.NumpyArray(column.values)))
