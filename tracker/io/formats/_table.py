"""What all file formats have in common: named columns of numbers, stored in blocks of entries."""

import difflib
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io.formats._bytes import decoding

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

    width: int | None = None
    """The length of every list, where the column's type fixes it."""
    is_nested = False
    """Whether an entry's list is joined from several."""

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
        self._held = {run: block for run, block in self._held.items() if self.edges[run.end] > before}

    def trim(self, max_bytes: int, keep: int) -> None:
        """Drop blocks, but not that of the entry `keep`, until at most `max_bytes` are held."""
        current = self._held_run(bisect_right(self.edges, keep) - 1)
        size = sum(block.values.nbytes for block in self._held.values())
        for run in sorted(self._held, reverse=True):
            if size > max_bytes and run != current:
                size -= self._held.pop(run).values.nbytes

    def mapped(
        self, change: Callable[[Column, int, int], Column], edges: Sequence[int] | None = None
    ) -> "ColumnReader":
        """A reader of what `change` makes of each block and its range of entries. With `edges`, lists are gone."""

        def load(first: int, end: int) -> Column:
            return change(self._load(first, end), self.edges[first], self.edges[end])

        is_jagged = self.is_jagged and edges is None
        return ColumnReader(edges or self.edges, load, is_jagged, self._ahead, self._block_bytes)

    def _held_run(self, block: int) -> _Run | None:
        return next((run for run in reversed(self._held) if run.first <= block < run.end), None)

    def _run_from(self, first: int) -> _Run:
        """It is empty at the end, and at a block that is held."""
        length = max(min(self._ahead.chunk_bytes, _LONGEST_RUN_BYTES) // self._block_bytes, 1)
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


_ELEMENT = re.compile(r"(.+)\[(\d{1,9})\]")
# ROOT's classes write fX or mX for x, and its points keep those in fCoordinates.
_MEMBER_MARKS = re.compile(r"(?<![^.])(fCoordinates\.|[fm](?=[A-Z])|m_)")


class Table(ABC):
    """A tree, an RNTuple, or a CSV or Parquet file. `name[2]` is a column too: that element of each array in `name`."""

    def __init__(
        self, file: str, tree: str | None, columns: Iterable[str], n_entries: int, aliases: Mapping[str, str] = {}
    ) -> None:
        self.file = file
        self.tree = tree
        self.columns = tuple(columns)
        self._n_entries = n_entries
        self.place = file if tree is None else f"{file}: tree {tree!r}"
        self.noun = "column" if tree is None else "branch"
        self.ahead = ReadAhead()
        self.may_have_gaps: set[str] = set()
        """The columns in which a missing value is NaN, and no error."""
        self._aliases = aliases
        self._counts: NDArray[np.int64] | None = None
        self._width = 0
        self._readers: dict[str, ColumnReader] = {}

    @property
    def n_entries(self) -> int:
        return self._n_entries

    @abstractmethod
    def _open(self, column: str) -> ColumnReader: ...

    def prepare(self, columns: Iterable[str]) -> None:  # noqa: B027 - most formats store each column apart
        """Says which columns are about to be read, so that one pass over a text gets them all."""

    def counter(self, column: str) -> str | None:
        """A small column that holds the lengths of the lists in `column`."""
        return None

    def rounded_value(self, column: str) -> str | None:
        """A whole number of the column that is spelled with too few digits to be exact."""
        return None

    def class_of(self, collection: str) -> str:
        """The C++ type of a branch with members, where the file tells."""
        return ""

    def sibling(self, tree: str) -> "Table | None":
        """Another tree of the file."""
        return None

    def array(self, column: str) -> Any:
        """A whole column that may hold other things than numbers."""
        return self.read_all(column).values

    def reader(self, column: str) -> ColumnReader:
        if column not in self._readers:
            reader = self._open(column)
            is_padded = self._counts is not None and reader.width == self._width
            self._readers[column] = reader.mapped(self._without_padding) if is_padded else reader
        return self._readers[column]

    def cut_arrays(self, width: int, column: str) -> None:
        """From now on, each array of this fixed size ends at the count in `column`."""
        counts, offsets = self.read_all(column)
        if offsets is not None or (bad := ~np.isin(counts, np.arange(width + 1))).any():
            held = "lists" if offsets is not None else f"{counts[bad][0]} in entry {bad.argmax()}"
            raise TrackerError(
                f"{self.place}: {column!r} holds {held}, so it is no count for arrays of {width} (input.count)"
            )
        self._counts, self._width = counts.astype(np.int64), width
        self._readers.clear()

    def _without_padding(self, block: Column, start: int, stop: int) -> Column:
        assert self._counts is not None
        counts = self._counts[start:stop]
        return Column(block.values[(np.arange(self._width) < counts[:, None]).ravel()], offsets_of(counts))

    def read_all(self, column: str) -> Column:
        reader = self.reader(column)
        whole = reader.read(0, self.n_entries)
        reader.release(self.n_entries)
        return whole

    @cached_property
    def names(self) -> dict[str, str]:
        """The column that each name stands for: its own, or another spelling that no column has."""
        names = {column: column for column in self.columns}
        taken = {column.casefold() for column in self.columns}
        plain = ((_MEMBER_MARKS.sub("", name), column) for name, column in (names | dict(self._aliases)).items())
        for name, column in [*self._aliases.items(), *plain]:
            if name.casefold() not in taken:
                taken.add(name.casefold())
                names[name] = column
        return names

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name, column in self.names.items():
            spellings.setdefault(name.casefold(), []).append(column)
        return spellings

    def _matches(self, name: str) -> list[str]:
        if name.casefold() not in self._spellings and (element := _ELEMENT.fullmatch(name)):
            return [f"{column}[{element[2]}]" for column in self._spellings.get(element[1].casefold(), [])]
        return self._spellings.get(name.casefold(), [])

    def split_element(self, column: str) -> tuple[str, int | None]:
        element = None if column in self.names else _ELEMENT.fullmatch(column)
        return (element[1], int(element[2])) if element else (column, None)

    def has(self, *names: str) -> bool:
        return all(map(self._matches, names))

    def collections_with(self, member: str, separator: str = ".") -> list[str]:
        """Each `name` for which there is a column `name.member`. uproot calls its counters `nname.member`."""
        suffix, found = (separator + member).casefold(), dict[str, str]()
        for name, column in self.names.items():
            if name.casefold().endswith(suffix) and "/" not in name:
                found.setdefault(column, name[: -len(suffix)])
        known = set(found.values())
        return [name for name in found.values() if not (name.startswith("n") and name[1:] in known)]

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that there is, in any letter case."""
        for name in names:
            matches = self._matches(name)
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
            near = difflib.get_close_matches(name, self.columns[:5000], 1, 0.7)
            guess = f" (did you mean {near[0]!r}?)" if near else ""
            raise TrackerError(
                f"{self.place}: there is no {self.noun} {name!r}{guess}; it has {listing(self.columns)}. {advice}"
            )
        return column


class HeldTable(Table):
    """Some columns of a table in memory, which outlast its file."""

    def __init__(self, stored: Table, columns: Sequence[str]) -> None:
        super().__init__(stored.file, stored.tree, columns, stored.n_entries)
        self._held = {column: stored.read_all(column) for column in columns}

    def _open(self, column: str) -> ColumnReader:
        whole = self._held[column]
        return ColumnReader([0, self.n_entries], lambda *_: whole, whole.offsets is not None)


class ArrayTable(Table):
    """One whose library gives each block as an awkward array, of any shape."""

    def _array_reader(
        self, column: str, edges: Sequence[int], arrays: Callable[[int, int], Any], empty: Any, block_bytes: int
    ) -> ColumnReader:
        """`arrays` takes a range of blocks, and `empty` has their type."""
        element = self.split_element(column)[1]

        def picked(array: Any) -> Any:
            try:
                if element is not None and array.ndim < 2:
                    raise IndexError
                return array if element is None else array[(*[slice(None)] * (array.ndim - 1), element)]
            except IndexError:
                raise TrackerError(f"{self.place}: {column!r} names an element that its arrays do not have") from None

        def numbers(array: Any) -> Column:
            while array.ndim > 2:  # such as a list for each layer
                array = ak.flatten(array, axis=2)
            try:
                return to_column(ak.fill_none(array, np.nan) if column in self.may_have_gaps else array)
            except ValueError as error:
                raise TrackerError(f"{self.place}: {self.noun} {column!r} {error}") from None

        def load(first: int, end: int) -> Column:
            return self._loaded(column, edges[first], edges[end], lambda: numbers(picked(arrays(first, end))))

        empty = picked(empty)
        reader = ColumnReader(edges, load, numbers(empty).offsets is not None, self.ahead, block_bytes)
        entry = empty.type.content
        entry = entry.content if isinstance(entry, ak.types.OptionType) else entry
        reader.width = entry.size if isinstance(entry, ak.types.RegularType) else None
        reader.is_nested = empty.ndim > 2
        return reader

    def _loaded(self, column: str, start: int, stop: int, load: Callable[[], Column]) -> Column:
        """The entries `start:stop`. Some damage gets past the codecs, and shows only in their shape."""
        place = f"{self.place}: {self.noun} {column!r}, in entries {start} to {stop - 1},"
        with decoding(place):
            values, offsets = block = load()
        if block.n_entries != stop - start or (
            offsets is not None and (offsets[0] < 0 or offsets[-1] > len(values) or (offsets[1:] < offsets[:-1]).any())
        ):
            raise TrackerError(f"{place} is corrupt: its entries do not add up")
        return block


def listing(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more if names else "none"


class TableFile(Protocol):
    path: str
    identity: dict[str, Any]
    trees: dict[str, str]
    """The class of each tree by its path. A format without trees has its one table under ""."""
    notes: list[str]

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
