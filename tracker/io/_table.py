"""What trees, RNTuples and CSV files have in common: named columns of numbers, stored in blocks of entries."""

import difflib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._errors import TrackerError

# In bytes. A smaller block costs less than handing it over, and a larger one is too much to hold twice.
_WORTH_A_THREAD = range(2**17, 2**23)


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


class ColumnReader:
    """Reads any range of entries. A block is decompressed once, and held until it is released."""

    def __init__(
        self, edges: Sequence[int], load: Callable[[int], Column], is_jagged: bool, pool: Executor | None = None
    ) -> None:
        """Block `i` holds the entries `edges[i]:edges[i + 1]`. The `pool` loads one block ahead."""
        self._pool = pool
        self._ahead: dict[int, Future[Column]] = {}
        self.is_jagged = is_jagged
        self._edges = edges
        self._load = load
        self._held: dict[int, Column] = {}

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
        self._held = {number: block for number, block in self._held.items() if self._edges[number + 1] > before}

    def trim(self, max_bytes: int, keep: int) -> None:
        """Drop blocks, but not that of the entry `keep`, until at most `max_bytes` are held."""
        current = bisect_right(self._edges, keep) - 1
        size = sum(block.values.nbytes for block in self._held.values())
        for number in sorted(self._held.keys() - {current}, reverse=True):
            if size > max_bytes:
                size -= self._held.pop(number).values.nbytes

    def _fetch(self, number: int) -> Column:
        block = self._ahead.pop(number).result() if number in self._ahead else self._load(number)
        following = number + 1
        is_missing = following + 1 < len(self._edges) and following not in self._held
        if self._pool and is_missing and block.values.nbytes in _WORTH_A_THREAD:
            self._ahead = {following: self._pool.submit(self._load, following)}
        return block

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Column, int, int]]:
        while start < stop:
            number = bisect_right(self._edges, start) - 1
            if (block := self._held.get(number)) is None:
                block = self._held[number] = self._fetch(number)
            first, end = self._edges[number], min(stop, self._edges[number + 1])
            yield block, start - first, end - first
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
