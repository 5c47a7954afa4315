"""A CSV file, plain or gzipped, as a table. The columns asked for are parsed once, and set aside as numbers."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import webencodings
from numpy.typing import NDArray
from pyarrow import compute, csv as arrow_csv

from tracker.errors import TrackerError
from tracker.io.formats._bytes import Scratch, open_bytes
from tracker.io.formats._paths import cause_of
from tracker.io.formats._table import Column, ColumnReader, Table

LONGEST_LINE = 2**22  # characters
_BLOCK_BYTES = 2**20
_MOST_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_INTEGER = re.compile(r"-?[0-9]+")
_NUMBER = re.compile(r"[-+]?([0-9]*[.,]?[0-9]+\.?(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)
# How spreadsheets and C++ streams shorten a long number. R spells a round one as 1e+05, which is exact.
_SHORTENED = r"^-?[1-9]\.(?P<digits>[0-9]{2,14})[eE]\+?(?P<power>[0-9]{1,3})$"
_GAPS = pa.array(["", "NA", "N/A", "#N/A", "null", "NULL", "None"])


class CsvFile:
    def __init__(self, path: str) -> None:
        self.path, self.trees, self.notes = path, {"": "CSV"}, list[str]()
        with ExitStack() as stack:
            opened, checksum = open_bytes(path, stack, is_read_whole=True), 0
            while data := opened.stream.read(_BLOCK_BYTES):
                checksum = zlib.crc32(data, checksum)
            self.identity = {"size": opened.identity["size"], "crc32": checksum}
            self._table = _CsvTable(path, opened.stream, stack.enter_context(closing(Scratch(path))))
            self._stack = stack.pop_all()

    def table(self, tree: str) -> Table:
        return self._table

    def close(self) -> None:
        self._stack.close()


def _texts(path: str, file: BinaryIO) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first."""
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if file.read(2) == b"\x1f\x8b" else file
    file.seek(0)
    newlines, line, rest = io.IncrementalNewlineDecoder(None, translate=True), 1, ""
    try:
        for text in webencodings.iter_decode(iter(lambda: stream.read(_BLOCK_BYTES), b""), "utf-8")[0]:
            rest += newlines.decode(text)
            if len(rest) > LONGEST_LINE and rest.find("\n", 0, LONGEST_LINE + 1) < 0:
                raise TrackerError(f"{path}: line {line} is longer than the limit of {LONGEST_LINE} characters")
            if end := _end_of_rows(rest):
                yield line, rest[:end]
                line, rest = line + rest.count("\n", 0, end), rest[end:]
    except (OSError, EOFError, zlib.error) as error:
        raise TrackerError(f"{path}: cannot be read: {cause_of(error)}") from None
    yield line, rest + "\n"


def _end_of_rows(text: str) -> int:
    """After the last line that does not end within quotes, or, if a stray quote hides that, after the last."""
    end = last = text.rfind("\n") + 1
    quotes = text.count('"', 0, end)
    while quotes % 2 and end and last - end < _BLOCK_BYTES // 16:
        start = text.rfind("\n", 0, end - 1) + 1
        quotes, end = quotes - text.count('"', start, end), start
    return last if quotes % 2 or not end else end


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    @classmethod
    def of(cls, line: int, text: str, separator: str | None) -> "_Header":
        separator = separator or max(_SEPARATORS, key=text.count)
        if separator not in text.strip() and " " in text.strip():
            separator, text = " ", text.strip()
        # A unit may follow a name, as in "x [mm]", and is kept: the name is then no layout's, and no guess is made.
        (cells,) = csv.reader([text], delimiter=separator, skipinitialspace=True)
        return cls(line, separator, [cell.strip() for cell in cells])

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @property
    def is_numbers(self) -> bool:
        numbers = sum(_NUMBER.fullmatch(name) is not None for name in self.names)
        return numbers >= 3 or numbers == self.filled > 0


def _find_header(path: str, file: BinaryIO) -> _Header:
    """The fullest line above the first row of numbers. NumPy writes it as a comment."""
    above: list[_Header] = []
    separator, comment, row = None, None, None
    for first, text in _texts(path, file):
        line, counted = first, 0
        for match in re.finditer(r"(?m)^.*\S.*$", text):
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            if "\0" in match[0] and not above:
                raise TrackerError(f"{path}: line {line} is not UTF-8 text; save the file as CSV in UTF-8")
            if named := re.fullmatch(r'"?sep=([ -!#-~\t])"?[,;\t]*', match[0], re.IGNORECASE):
                separator = named[1]
            elif match[0].startswith("#") and not (above and match[0].startswith("#N/A")):
                comment = line, match[0].lstrip("# ")
            elif (row := _Header.of(line, match[0], separator)).is_numbers or len(above) > _MOST_TITLE_LINES:
                break
            elif row.filled:
                above.append(row)
        else:
            continue
        break
    width = len(row.names) if row else 0
    if above:
        return max(
            above, key=lambda own: (len(own.names) == width and own.filled > 2, own.separator != " ", own.filled)
        )
    if row is None or not row.filled:
        raise TrackerError(f"{path}: the file is empty")
    if comment and len((header := _Header.of(*comment, separator)).names) == width:
        return header
    raise TrackerError(
        f"{path}: line {row.line} holds numbers, but no header above it names the columns, as x,y,z,layer"
    )


@dataclass
class _Parsed:
    """A column, as its blocks lie in the scratch file."""

    blocks: list[tuple[int, np.dtype[Any]]] = field(default_factory=list)
    fault: str | None = None
    """A column of text matters only if it is read."""
    rounded: str | None = None


class _CsvTable(Table):
    def __init__(self, path: str, file: BinaryIO, scratch: Scratch) -> None:
        self._file, self._scratch, self._size = file, scratch, 0
        try:
            self._header = _find_header(path, file)
        except csv.Error as error:
            raise TrackerError(f"{path}: its first lines are not CSV: {error}") from None
        self._places = {name: str(number) for number, name in enumerate(self._header.names)}
        twice = [name for name, count in Counter(self._header.names).items() if count > 1]
        self._parsed = {name: _Parsed(fault="is named twice in the header") for name in twice}
        self._edges: list[int] = []
        super().__init__(path, None, self._places, 0)

    @property
    def n_entries(self) -> int:
        if not self._edges:
            self._parse({self.columns[0]: _Parsed()})
        return self._edges[-1]

    def prepare(self, columns: Iterable[str]) -> None:
        if fresh := {name: _Parsed() for name in columns if name in self._places and name not in self._parsed}:
            self._parse(fresh)
            self._parsed |= fresh

    def rounded_value(self, column: str) -> str | None:
        return self._parsed[column].rounded

    def _open(self, column: str) -> ColumnReader:
        self.prepare([column])
        parsed = self._parsed.get(column, _Parsed(fault="holds no arrays"))
        if parsed.fault:
            raise TrackerError(f"{self.place}: column {column!r} {parsed.fault}")
        edges, kinds = self._edges, {dtype.kind for _, dtype in parsed.blocks}
        common = np.float64 if "f" in kinds else np.uint64 if "u" in kinds else np.int64

        def load(first: int, end: int) -> Column:
            parts = [self._scratch.read(*parsed.blocks[n], edges[n + 1] - edges[n]) for n in range(first, end)]
            return Column(np.concatenate(parts, dtype=common, casting="unsafe"))

        return ColumnReader(edges, load, is_jagged=False, block_bytes=_BLOCK_BYTES)

    def _parse(self, columns: dict[str, _Parsed]) -> None:
        edges = [0]
        for line, text in _texts(self.file, self._file):
            if (skipped := self._header.line + 1 - line) > 0:
                line, text = line + skipped, "".join(text.split("\n", skipped)[skipped:])
            rows = _Rows(self.file, self._header, line, text)
            if not rows.text.strip():
                continue
            cells = rows.cells([self._places[name] for name in columns])
            for name, parsed in columns.items():
                if parsed.fault is None:
                    self._add(name, parsed, cells[self._places[name]], rows)
            edges.append(edges[-1] + cells.num_rows)
        self._edges = edges

    def _add(self, name: str, parsed: _Parsed, texts: Any, rows: "_Rows") -> None:
        texts = compute.utf8_trim(texts, ' \t"\xa0')
        if name in self.may_have_gaps:
            texts = compute.if_else(compute.is_in(texts, _GAPS), "nan", texts)
        if (values := _numbers(texts)) is None:
            row = _first_text(texts)
            text = texts[row].as_py()
            cause = "; write numbers with a decimal point and no separators" if "," in text else ""
            cause = "; it repeats the header, as where files were joined" if text.lstrip("\ufeff") == name else cause
            parsed.fault = f"has {text[:40]!r} on line {rows.line_of(row)}, which is not a number{cause}"
            return
        if values.dtype.kind == "f" and parsed.rounded is None:
            parsed.rounded = _shortened(texts, values)
        self._scratch.write(self._size, values)
        parsed.blocks.append((self._size, values.dtype))
        self._size += values.nbytes


class _Rows:
    """Whole lines below the header. Those without a value, and comments, are emptied."""

    def __init__(self, path: str, header: _Header, line: int, text: str) -> None:
        self._path, self._header, self._line = path, header, line
        separator, self._separator = re.escape(header.separator), header.separator
        if header.separator == " ":
            text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", re.sub(r"[ \t]{2,}|\t", " ", text))
        elif '"' in text:
            text = re.sub(rf'(?<={separator}) +(?=")', "", text)
        # Each starts with the end of the line before, which is far quicker to search for.
        self.text = re.sub(rf'\n(?:[ \t"\x1a{separator}]+|#(?![A-Z/0]+[!?{separator}]).*)(?=\n)', "\n", "\n" + text)[1:]

    def cells(self, places: list[str]) -> Any:
        data, width = self.text.encode(), len(self._header.names)
        try:
            return arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data), column_names=list(map(str, range(width)))
                ),
                arrow_csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string()), include_columns=places),
            )
        except pa.ArrowInvalid as error:
            line, count = next(((line, n) for line, n in self._widths() if n != width), (0, 0))
            if not line:
                raise TrackerError(f"{self._path}: is not CSV after line {self._line}: {cause_of(error)}") from None
            header = f"the header has {width} (on line {self._header.line})"
            raise TrackerError(f"{self._path}: line {line} has {count} fields, and {header}") from None

    def _widths(self) -> Iterator[tuple[int, int]]:
        """The line and the number of fields of each row."""
        reader = csv.reader(io.StringIO(self.text), delimiter=self._separator)
        try:
            yield from ((self._line - 1 + reader.line_num, len(row)) for row in reader if row)
        except csv.Error as error:
            raise TrackerError(f"{self._path}: line {self._line - 1 + reader.line_num} is not CSV: {error}") from None

    def line_of(self, row: int) -> int:
        return next(islice(self._widths(), row, None), (self._line, 0))[0]


def _numbers(texts: Any) -> NDArray[Any] | None:
    # Integers first: ids pass 2^53, where a float would round them. A cast that fails is slow.
    may_be_whole = all(_INTEGER.fullmatch(text) for text in texts[:8].to_pylist())
    for kind in (pa.int64(), pa.uint64(), pa.float64()) if may_be_whole else (pa.float64(),):
        try:
            return np.asarray(compute.cast(texts, kind).to_numpy())
        except pa.ArrowInvalid:
            continue
    return None


def _first_text(texts: Any) -> int:
    """The first row that is no number."""
    low, high = 0, len(texts)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _numbers(texts[low:middle]) is None else (middle, high)
    return low


def _shortened(texts: Any, values: NDArray[Any]) -> str | None:
    if not (np.abs(values) >= 1e3).any() or (values != np.floor(values)).any():
        return None
    parts = compute.extract_regex(texts, _SHORTENED)
    digits, power = (compute.struct_field(parts, name) for name in ("digits", "power"))
    found = texts.filter(compute.less(compute.utf8_length(digits), compute.cast(power, pa.int32())))
    return found[0].as_py() if len(found) else None
