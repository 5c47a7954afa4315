"""A CSV file as a table. The columns that are asked for are parsed once, and are set aside as numbers."""

import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tracker import delimited
from tracker.errors import TrackerError
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._bytes import open_bytes
from tracker.io.formats._column import Column, offsets_of
from tracker.io.formats._spill import SpillFile
from tracker.io.formats._table import Table


class CsvFile:
    def __init__(self, path: str) -> None:
        self.path, self.trees, self.notes = path, {"": "CSV"}, list[str]()
        with ExitStack() as stack:
            opened, checksum = open_bytes(path, stack, is_read_whole=True), 0
            while data := opened.stream.read(delimited.BLOCK_BYTES):
                checksum = zlib.crc32(data, checksum)
            self.identity = {"size": opened.identity["size"], "crc32": checksum}
            self._table = _CsvTable(delimited.Text(path, opened.stream), stack.enter_context(closing(SpillFile(path))))
            self._stack = stack.pop_all()

    def table(self, tree: str) -> Table:
        return self._table

    def close(self) -> None:
        self._stack.close()


@dataclass
class _Parsed:
    """What parsing has made of one column."""

    blocks: list[tuple[int, np.dtype[Any]]] = field(default_factory=list)
    """The place of each block in the spill file, and the type of its numbers."""
    fault: str | None = None
    """Why the column cannot be read. That is an error only if somebody opens it."""
    rounded: str | None = None
    """The first whole number that is spelled with too few digits."""


class _CsvTable(Table):
    def __init__(self, text: delimited.Text, spill: SpillFile) -> None:
        self._text, self._spill, self._header = text, spill, delimited.find_header(text)
        self._positions = {name: number for number, name in enumerate(self._header.names)}
        twice = [name for name, count in Counter(self._header.names).items() if count > 1]
        self._parsed = {name: _Parsed(fault="is named twice in the header") for name in twice}
        self._edges: list[int] = []
        super().__init__(text.place, None, self._positions, 0)

    @property
    def n_entries(self) -> int:
        if not self._edges:
            self._parse({})
        return self._edges[-1]

    def prepare(self, columns: Iterable[str]) -> None:
        if fresh := {name: _Parsed() for name in columns if name in self._positions and name not in self._parsed}:
            self._parse(fresh)
            self._parsed |= fresh

    def rounded_value(self, column: str) -> str | None:
        return self._parsed[column].rounded

    def text_ranks(self, column: str, stop: int) -> NDArray[Any]:
        cells, count = [], 0
        for rows in delimited.read_rows(self._text, self._header):
            cells.append(rows.columns[self._positions[column]])
            if (count := count + len(rows.lines)) >= stop:
                break
        return np.asarray(pa.concat_arrays(cells)[:stop].dictionary_encode().indices)

    def text_lists(self, column: str) -> Column | None:
        values, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for rows in delimited.read_rows(self._text, self._header):
            if (lists := delimited.as_integer_lists(rows.columns[self._positions[column]])) is None:
                return None
            values.append(lists[0])
            counts.append(lists[1])
        sizes = np.concatenate(counts)
        return Column(np.concatenate(values), offsets_of(sizes)) if sizes.max(initial=0) > 1 else None

    def _open(self, column: str) -> ColumnReader:
        self.prepare([column])
        parsed = self._parsed.get(column, _Parsed(fault="holds no arrays"))
        if parsed.fault:
            raise TrackerError(f"{self.place}: column {column!r} {parsed.fault}")
        edges, kinds = self._edges, {dtype.kind for _, dtype in parsed.blocks}
        common = np.float64 if "f" in kinds else np.uint64 if "u" in kinds else np.int64

        def load(first: int, end: int) -> Column:
            parts = [self._spill.read(*parsed.blocks[n], edges[n + 1] - edges[n]) for n in range(first, end)]
            return Column(np.concatenate(parts, dtype=common, casting="unsafe"))

        return ColumnReader(edges, load, is_jagged=False, block_bytes=delimited.BLOCK_BYTES)

    def _parse(self, columns: dict[str, _Parsed]) -> None:
        edges, marks = [0], delimited.MarkedRows(self.place)
        for rows in delimited.read_rows(self._text, self._header):
            marks.check(rows)
            for name, parsed in columns.items():
                if parsed.fault is None:
                    self._add(name, parsed, rows)
            edges.append(edges[-1] + len(rows.lines))
        self._edges = edges

    def _add(self, name: str, parsed: _Parsed, rows: delimited.Rows) -> None:
        cells = delimited.trimmed(rows.columns[self._positions[name]], name in self.may_have_gaps)
        if (values := delimited.as_numbers(cells)) is None:
            row = delimited.first_non_number(cells)
            cell = cells[row].as_py()
            cause = "; write numbers with a decimal point and no separators" if "," in cell else ""
            cause = "; it repeats the header, as where files were joined" if cell.lstrip("\ufeff") == name else cause
            parsed.fault = f"has {cell[:40]!r} on line {rows.lines[row]}, which is not a number{cause}"
            return
        parsed.rounded = parsed.rounded or delimited.shortened_integer(cells, values)
        parsed.blocks.append((self._spill.append(values), values.dtype))
