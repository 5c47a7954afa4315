"""The rows below a header, parsed by pyarrow, each with the number of its line in the file."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from tracker.arrays import Integers, Mask
from tracker.delimited._cells import any_cell_has, count_numbers
from tracker.delimited._header import (
    ANY_SEPARATOR,
    BLANKS,
    COMMENT_AMONG_NUMBERS,
    QUOTED,
    SEPARATOR_AMONG_NUMBERS,
    Header,
)
from tracker.delimited._text import LONGEST_LINE, Text
from tracker.errors import TrackerError

_FEWEST_NUMBERS = 2  # The narrowest useful row links one id to another.
_TOTALS = "Total", "TOTAL", "total", "Total:", "Totals", "Grand Total", "Sum", "SUM", "sum", "Average", "Mean"
_PLAIN_NUMBER = r"\s*[-+]?\.?[0-9][-+0-9.eE]*\s*$"


class Rows(NamedTuple):
    columns: list[Any]
    """Each column of the header has a pyarrow array of strings."""
    lines: Integers
    """The line on which each row ends."""


class WrongWidthError(TrackerError):
    """A row has more or fewer cells than the header."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class MarkedRows:
    """Refuses rows that may be no data: a spreadsheet's totals, and `#17,...` among rows that start with numbers."""

    def __init__(self, place: str) -> None:
        self._place, self._has_numbers = place, False
        self._marked: tuple[int, str] | None = None

    def check(self, rows: Rows) -> None:
        cells = rows.columns[0]
        if (row := compute.index(compute.is_in(cells, pa.array(_TOTALS)), True).as_py()) >= 0:
            raise TrackerError(f"{self._place}: line {rows.lines[row]} sums up the rows above it; delete that line")
        if not self._has_numbers:
            self._has_numbers = compute.any(compute.match_substring_regex(cells, f"^{_PLAIN_NUMBER}")).as_py()
        if self._marked is None and any_cell_has(cells, "#"):
            row = compute.index(compute.match_substring_regex(cells, f"^#+{_PLAIN_NUMBER}"), True).as_py()
            self._marked = (int(rows.lines[row]), cells[row].as_py()) if row >= 0 else None
        if self._marked and self._has_numbers:
            raise TrackerError(
                f"{self._place}: line {self._marked[0]} starts with {self._marked[1][:40]!r}, and could be a row or a "
                "comment. Delete the # to keep the row, or else delete the line"
            )


def read_rows(text: Text, header: Header) -> Iterator[Rows]:
    """Yields the rows in blocks, without comments and empty rows. A fault is raised after the rows above it."""
    parser = _Parser(text.place, header)
    for block in text.blocks(header.line + 1):
        yield from parser.feed(_tidied(block, header))
    yield from parser.finish()


def _tidied(block: str, header: Header) -> str:
    """Rewrites what people type as strict CSV. Comments and rows without a value are emptied, so lines keep count."""
    separator = header.separator
    block, escaped = "\n" + block, re.escape(separator or BLANKS)
    if separator == ANY_SEPARATOR:
        block = SEPARATOR_AMONG_NUMBERS.sub(" ", COMMENT_AMONG_NUMBERS.sub("", block))
    if separator in (BLANKS, ANY_SEPARATOR):
        block = re.sub("  +", " ", block.replace("\t", " ")).replace("\n ", "\n").replace(" \n", "\n")
    elif '"' in block:
        block = re.sub(rf'(?<={escaped}) +(?=")', "", block)
    blank = rf" \t\x1a{escaped}"  # DOS ends a file with the character 0x1a.
    no_value = rf'(?:[{blank}]|"[{blank}]*")++'

    def emptied(line: re.Match[str]) -> str:
        return line[0] if line[1] and _is_row(line[1], header) else "\n"

    # The pattern starts with the end of the line before, which is far quicker to search for than ^.
    return re.sub(rf'\n(?=[{blank}"#])(?:{no_value}|(#.*))(?=\n)', emptied, block)[1:]


def _is_row(line: str, header: Header) -> bool:
    """Tells a row whose first cell starts with #, such as a label or a spreadsheet's #DIV/0!, from a comment."""
    first, *others = QUOTED.sub(lambda cell: cell[0].replace(header.separator, ""), line).split(header.separator)
    if header.separator == BLANKS and (first == "#" or len(others) >= len(header.names)):
        return False  # Where blanks separate cells, a comment has as many as it has words.
    numbers = count_numbers(cell.strip(' \t"') for cell in others)
    return len(others) + 1 >= len(header.names) and numbers >= min(_FEWEST_NUMBERS, len(header.names) - 1) > 0


class _Parser:
    """Takes blocks of whole lines. A record is a line, or several lines if a quoted cell runs over them."""

    def __init__(self, place: str, header: Header) -> None:
        self._place, self._header = place, header
        self._line = header.line + 1
        """The next record starts on this line."""
        self._unfinished = ""
        """This is the start of the next record, if the last block ended within its quotes."""

    def feed(self, block: str) -> Iterator[Rows]:
        block = self._unfinished + block
        # The last record is left out. It is either the empty line that is added here, or an open quote took that in.
        columns, misfits = _parse(block + "\n", self._header)
        last = len(columns[0]) + len(misfits)
        misfit = misfits[0] if misfits and misfits[0].number < last else None
        columns = [cells[: (misfit.number if misfit else last) - 1] for cells in columns]

        lines = self._count_lines(columns)
        n_lines = int(lines[-1]) + 1 - self._line if len(lines) else 0
        self._line += n_lines
        if (is_empty := _are_empty(columns)).any():
            columns, lines = [cells.filter(~is_empty) for cells in columns], lines[~is_empty]
        if len(lines):
            yield Rows(columns, lines)

        if misfit:
            raise self._explain(misfit)
        self._unfinished = block.split("\n", n_lines)[-1] if '"' in block else ""
        if len(self._unfinished) > LONGEST_LINE:
            raise self._open_quote(self._line)

    def finish(self) -> Iterator[Rows]:
        """A quote that the last row leaves open hides nothing, and is closed for it."""
        self._unfinished = self._unfinished.rstrip()
        # Within a cell all quotes are doubled, so a single one on the last line is the one that opens it.
        if '"' in self._unfinished.rpartition("\n")[2].replace('""', ""):
            yield from self.feed('"\n')
        if self._unfinished:
            raise self._open_quote(self._line)

    def _count_lines(self, columns: list[Any]) -> Integers:
        """Returns the line on which each record ends, and refuses a record that has swallowed others."""
        spans = np.ones(len(columns[0]), np.int64)
        for cells in (own for own in columns if any_cell_has(own, "\n")):
            spans += compute.count_substring(cells, "\n").to_numpy()
        ends = self._line - 1 + np.cumsum(spans)
        for record in np.flatnonzero(spans > 1).tolist():
            if any(_holds_a_row(cells[record].as_py(), self._header) for cells in columns):
                raise self._open_quote(ends[record] - spans[record] + 1)
        return ends

    def _explain(self, misfit: Any) -> TrackerError:
        if "\n" in misfit.text and misfit.text.count('"') % 2:
            return self._open_quote(self._line)
        line = self._line + misfit.text.count("\n")
        expected = f"the header has {len(self._header.names)} (on line {self._header.line})"
        return WrongWidthError(f"{self._place}: line {line} has {misfit.actual_columns} fields, and {expected}", line)

    def _open_quote(self, line: int) -> TrackerError:
        return TrackerError(
            f"{self._place}: line {line} opens a quote that is not closed, and would hide the rows below it"
        )


def _parse(block: str, header: Header) -> tuple[list[Any], list[Any]]:
    """Returns the columns, and pyarrow's notes on the misfits, which are the records of another width than the header.

    An empty line is a record of empty cells. Misfits are numbered from 1 among all records.
    """
    # pyarrow reads ahead on a thread that can outlive the call. If that thread holds a Python object while Python
    # exits, the process aborts or hangs. So it gets each block in its own memory, and never a stream of ours.
    memory = pa.BufferOutputStream()
    size = memory.write(block.encode())
    names, misfits = [str(number) for number in range(len(header.names))], []

    def note(misfit: Any) -> str:
        misfits.append(misfit)
        return "skip"

    table = csv.read_csv(
        memory.getvalue(),
        csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
        csv.ParseOptions(
            delimiter=header.separator or BLANKS,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return [cells.combine_chunks() for cells in table.columns], misfits


def _holds_a_row(cell: str, header: Header) -> bool:
    """Tells the rows between two stray quotes from a note of several lines."""
    if "\n" not in cell or cell.count(header.separator) < len(header.names) - 1:
        return False
    words = cell.replace("\n", header.separator).split(header.separator)
    return count_numbers(word.strip(' \t"') for word in words) >= _FEWEST_NUMBERS


def _are_empty(columns: list[Any]) -> Mask:
    is_empty = np.ones(len(columns[0]), bool)
    for cells in columns:
        if is_empty.any():
            is_empty &= compute.binary_length(cells).to_numpy() == 0
    return is_empty
