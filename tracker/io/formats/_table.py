"""What all file formats have in common: named columns of numbers, stored in blocks of entries."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io.formats._blocks import ColumnReader, ReadAhead
from tracker.io.formats._column import Column, offsets_of
from tracker.io.formats._names import ColumnNames


class Table(ColumnNames, ABC):
    """A TTree, an RNTuple, or a CSV or Parquet file. A format implements `_open`, and whatever else it can tell."""

    def __init__(
        self, file: str, tree: str | None, columns: Iterable[str], n_entries: int, aliases: Mapping[str, str] = {}
    ) -> None:
        place, noun = (file, "column") if tree is None else (f"{file}: tree {tree!r}", "branch")
        super().__init__(place, noun, columns, aliases)
        self.file = file
        self.tree = tree
        self._n_entries = n_entries
        self.ahead = ReadAhead()
        self.may_have_gaps: set[str] = set()
        """In these columns a missing value is read as NaN, and is not an error."""
        self._counts: NDArray[np.int64] | None = None
        self._width = 0
        self._readers: dict[str, ColumnReader] = {}

    @property
    def n_entries(self) -> int:
        return self._n_entries

    @abstractmethod
    def _open(self, column: str) -> ColumnReader: ...

    def prepare(self, columns: Iterable[str]) -> None:
        """Announces the columns that will be read, so that one pass over a text gets them all. Others need none."""

    def counter(self, column: str) -> str | None:
        """Names a column with the lengths of the lists in `column`, which is quicker to read than they are."""
        return None

    def rounded_value(self, column: str) -> str | None:
        """Returns a whole number of the column that is spelled with too few digits to be exact, if there is one."""
        return None

    def text_ranks(self, column: str, stop: int) -> NDArray[Any] | None:
        """Numbers the distinct values among the first `stop` of a column of text or dates, if the format has those."""
        return None

    def text_lists(self, column: str) -> Column | None:
        """Reads a column whose cells spell lists of whole numbers, as "[4,17,23]" does, if the format has those."""
        return None

    def class_of(self, collection: str) -> str:
        """Returns the C++ type of a branch with members, if the file records it."""
        return ""

    def sibling(self, tree: str) -> "Table | None":
        """Returns another tree of the same file, if it has one of this name."""
        return None

    def array(self, column: str) -> Any:
        """Reads a whole column, which may hold other things than numbers."""
        return self.read_all(column).values

    def reader(self, column: str) -> ColumnReader:
        if column not in self._readers:
            reader = self._open(column)
            is_padded = self._counts is not None and reader.width == self._width
            self._readers[column] = reader.mapped(self._without_padding) if is_padded else reader
        return self._readers[column]

    def cut_arrays(self, width: int, column: str) -> None:
        """Makes every array of the fixed size `width` end at its entry's count in `column`. The rest is padding."""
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


class HeldTable(Table):
    """Some columns of a table in memory, which outlast its file."""

    def __init__(self, stored: Table, columns: Sequence[str]) -> None:
        super().__init__(stored.file, stored.tree, columns, stored.n_entries)
        self._held = {column: stored.read_all(column) for column in columns}

    def _open(self, column: str) -> ColumnReader:
        whole = self._held[column]
        return ColumnReader([0, self.n_entries], lambda *_: whole, whole.offsets is not None)


class TableFile(Protocol):
    path: str
    identity: dict[str, Any]
    trees: dict[str, str]
    """This maps each tree's path to its class. A format without trees has its one table under ""."""
    notes: list[str]

    def table(self, tree: str) -> Table: ...

    def close(self) -> None: ...
