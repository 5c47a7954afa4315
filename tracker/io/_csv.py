"""A CSV file, plain or gzipped, as a table. It is held in memory, as numbers."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io._paths import HTTP_TIMEOUT_SECONDS, cause_of, is_http, is_url, require_file
from tracker.io._table import Column, ColumnReader, Table

_BLOCK_ROWS = 256  # parsed at a time; the lists of more rows would set off Python's garbage collector


class CsvFile:
    """Has the interface of a RootFile, with one table."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            data = _fetch(path)
            self.identity: dict[str, Any] = {"size": len(data), "crc32": zlib.crc32(data)}
            if data.startswith(b"\x1f\x8b"):
                data = gzip.decompress(data)
        except TrackerError:
            raise
        except Exception as error:  # each protocol has errors of its own
            raise TrackerError(f"{path}: cannot be read: {cause_of(error)}") from None
        self._table = _CsvTable(path, data)
        self.trees = {"": "CSV"}

    def table(self, tree: str) -> Table:
        return self._table

    def close(self) -> None:
        """Nothing is held open."""


def _fetch(path: str) -> bytes:
    if is_http(path):
        from urllib.request import urlopen

        with urlopen(path, timeout=HTTP_TIMEOUT_SECONDS) as response:
            return bytes(response.read())
    if is_url(path):
        import fsspec

        with fsspec.open(path) as stream:
            return bytes(stream.read())
    require_file(path)
    return Path(path).read_bytes()


class _CsvTable(Table):
    def __init__(self, path: str, data: bytes) -> None:
        rows = _rows(path, data)
        _, header = next(rows, (0, []))
        if not header:
            raise TrackerError(f"{path}: the file is empty")
        header = [name.strip() for name in header]
        self._blocks: dict[str, list[NDArray[Any]]] = {name: [] for name in header}
        # A column of text matters only if it is asked for.
        self._faults = {name: "is named twice in the header" for name in header if header.count(name) > 1}
        count = 0
        while block := list(islice(rows, _BLOCK_ROWS)):
            for line, row in block:
                if len(row) != len(header):
                    raise TrackerError(f"{path}: line {line} has {len(row)} fields, and the header has {len(header)}")
            lines, cells = zip(*block, strict=True)
            for name, texts in zip(header, zip(*cells, strict=True), strict=True):
                self._add(name, texts, lines)
            count += len(block)
        super().__init__(path, None, self._blocks, count)

    def _add(self, name: str, texts: Sequence[str], lines: Sequence[int]) -> None:
        if name in self._faults:
            return
        if (values := _numbers(texts)) is not None:
            self._blocks[name].append(values)
            return
        line, text = next((line, text) for line, text in zip(lines, texts, strict=True) if _numbers([text]) is None)
        advice = "; write numbers with a decimal point and no separators" if "," in text else ""
        self._faults[name] = f"has {text[:40]!r} on line {line}, which is not a number{advice}"

    def _open(self, column: str) -> ColumnReader:
        if column in self._faults:
            raise TrackerError(f"{self.place}: column {column!r} {self._faults[column]}")
        blocks = self._blocks.pop(column) or [np.empty(0, np.int64)]
        if {block.dtype.kind for block in blocks} == {"i", "u"}:
            blocks = [block.astype(np.uint64) for block in blocks]
        whole = Column(np.concatenate(blocks))
        return ColumnReader([0, self.n_entries], lambda *_: whole, is_jagged=False)


def _rows(path: str, data: bytes) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers. Comments may precede the header."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    lines = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace")
    start: list[str] = []
    for line in lines:
        start.append("\n" if line.startswith("#") else line)
        if start[-1].strip():
            break
    delimiter = max(",;\t|", key="".join(start).count)
    reader = csv.reader(chain(start, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(row):
                yield reader.line_num, row
    except csv.Error as error:
        raise TrackerError(f"{path}: line {reader.line_num} is not CSV: {error}") from None


def _numbers(texts: Sequence[str]) -> NDArray[Any] | None:
    # Integers first: ids pass 2^53, where a float would round them.
    for parse, dtype in ((int, np.int64), (int, np.uint64), (float, np.float64)):
        try:
            return np.fromiter(map(parse, texts), dtype, len(texts))
        except (ValueError, OverflowError):
            continue
    return None
