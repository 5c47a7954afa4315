"""A Parquet file as a table, read one row group of a column at a time."""

import threading
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from tracker.errors import TrackerError
from tracker.io.formats._array_table import ArrayTable
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._bytes import decoding, open_bytes
from tracker.io.formats._table import Table


class ParquetFile:
    def __init__(self, path: str) -> None:
        self.path, self.trees, self.notes = path, {"": "Parquet"}, list[str]()
        with ExitStack() as stack:
            stream, read, self.identity = open_bytes(path, stack)
            size = self.identity["size"]
            with decoding(f"{path}: the footer"):
                start, end = map(bytes, read([0, max(size - 4, 0)], [min(size, 4)] * 2))
                if start != b"PAR1":
                    raise TrackerError(f"{path}: is not a Parquet file")
                if end != b"PAR1":
                    raise TrackerError(f"{path}: the file is truncated, or was not closed")
                file = parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
                self._table = _ParquetTable(path, file)
            self._stack = stack.pop_all()

    def table(self, tree: str) -> Table:
        return self._table

    def close(self) -> None:
        self._stack.close()


def _leaves(kind: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yields the path of each innermost field of a type, in the order of the file's columns."""
    if not kind.num_fields:
        yield path
    for member in map(kind.field, range(kind.num_fields)):
        yield from _leaves(member.type, (*path, member.name) if pa.types.is_struct(kind) else path)


class _ParquetTable(ArrayTable):
    def __init__(self, path: str, file: Any) -> None:
        self._file, self._lock = file, threading.Lock()
        leaves = [leaf for field in file.schema_arrow for leaf in _leaves(field.type, (field.name,))]
        self._leaves = {".".join(leaf): (number, leaf) for number, leaf in enumerate(leaves)}
        self._groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        self._edges = list(accumulate((group.num_rows for group in self._groups), initial=0))
        super().__init__(path, None, self._leaves, self._edges[-1])

    def text_ranks(self, column: str, stop: int) -> NDArray[Any] | None:
        with self._lock, decoding(f"{self.place}: column {column!r}"):
            stored = self._file.schema.column(self._leaves[column][0])
            if stored.max_repetition_level:
                return None
            groups = range(min(bisect_left(self._edges, stop), len(self._groups)))
            table = self._file.read_row_groups(groups, [stored.path], use_threads=False)[:stop]
            for _ in self._leaves[column][1][1:]:
                table = table.flatten()
            if pa.types.is_null(table.column(0).type):
                return None
            return np.asarray(table.column(0).combine_chunks().dictionary_encode().indices.fill_null(0))

    def _open(self, column: str) -> ColumnReader:
        number, leaf = self._leaves[self.split_element(column)[0]]

        def arrays(first: int, end: int) -> Any:
            with self._lock:  # All threads share the position of the file.
                table = self._file.read_row_groups(range(first, end), [stored], use_threads=False)
            return ak.from_arrow(table.column(0))[leaf[1:]]

        with decoding(f"{self.place}: column {column!r}"):
            stored = self._file.schema.column(number).path
            empty = arrays(0, 0)
            sizes = [8 * group.column(number).num_values for group in self._groups]
        return self._array_reader(column, self._edges, arrays, empty, max(sizes, default=1))
