"""Where the rows of a table start. The rule is that the header lies above the first row of numbers."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tracker.delimited._cells import count_numbers
from tracker.delimited._text import Text
from tracker.errors import TrackerError

BLANKS = " "
"""As a separator, this stands for any run of blanks and tabs."""
ANY_SEPARATOR = ""
"""This stands for any run of white space, commas and semicolons, which is safe where every cell is a number."""
COMMENT_AMONG_NUMBERS = re.compile(r'[#%].*|"')
"""In a table of numbers alone, a comment may follow a row, and quotes mean nothing."""
SEPARATOR_AMONG_NUMBERS = re.compile(r"[^\S \n]|[,;]")
QUOTED = re.compile(r'"[^"]*"')

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_FEWEST_NUMBERS = 3  # A row that also has text holds at least a position, whereas a title may hold a date.
_SEPARATOR_LINE = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t]*', re.IGNORECASE)  # Excel reads and writes this line.
_STARTS_WITH_NUMBER = re.compile(r'[\s"]*[-+]?(\.?\d|nan|inf)', re.IGNORECASE)


class Header(NamedTuple):
    line: int
    """The rows start below this line."""
    separator: str
    names: list[str]


def find_header(text: Text) -> Header:
    """Returns the line above the first row of numbers that best names its columns. The others are titles."""
    above: list[Header] = []
    comments: list[Header] = []
    lines, row = _split_lines(text), None
    for line, split in lines:
        if line.startswith("#") and not (above and _is_row_of(above[-1], split)):
            comments = [*comments[-_MOST_TITLE_LINES:], split]
        elif _is_numbers(row := split) or len(above) > _MOST_TITLE_LINES:
            break
        elif _filled(row):
            above.append(row)
    if not above and row is None:
        # Every line starts with #, as the header and the rows of a table may do if its first column counts the hits.
        row = next((comment for comment in reversed(comments) if _is_numbers(comment)), None)
    width = len(row.names) if row else 0

    def merit(header: Header) -> tuple[bool, bool, int]:
        # A title in plain words can have more cells than the header, since blanks separate them.
        return len(header.names) == width and _filled(header) > 2, header.separator != BLANKS, _filled(header)

    best = max(above, key=merit, default=None)
    if best and (merit(best)[0] or not (row and _is_numbers(row))):
        return best
    if row is None or not _filled(row):
        raise TrackerError(f"{text.place}: the file is empty")
    # NumPy writes its header as a comment.
    named = [comment for comment in comments if len(comment.names) == width and not _is_numbers(comment)]
    if header := _below_titles(row, lines) or (max(reversed(named), key=merit) if named else best):
        return header
    raise TrackerError(
        f"{text.place}: line {row.line} holds numbers, but no header above it names the columns, as x,y,z,layer. "
        "If that line is a title, delete it"
    )


def _split_lines(text: Text) -> Iterator[tuple[str, Header]]:
    """Yields each line that is not blank, and its cells. Those of a comment come without its #."""
    separator = None
    for count, (number, line) in enumerate(text.lines()):
        if "\0" in line and not count:
            raise TrackerError(f"{text.place}: line {number} is not UTF-8 text; save the file as CSV in UTF-8")
        if named := _SEPARATOR_LINE.fullmatch(line):
            separator = named[1]
        else:
            yield line, _split(text, number, line.lstrip("# ") if line.startswith("#") else line, separator)


def _below_titles(first: Header, lines: Iterator[tuple[str, Header]]) -> Header | None:
    """A title may hold numbers too. Returns a header further down, unless a line above could be one of its rows."""
    earlier = [first]
    for _, row in islice(lines, _MOST_TITLE_LINES):
        *titles, header = earlier
        if _is_row_of(header, row) and not count_numbers(header.names):
            return None if any(_filled(title) == _filled(header) for title in titles if _is_numbers(title)) else header
        earlier += [row] if _filled(row) else []
    return None


def _is_row_of(header: Header, row: Header) -> bool:
    return len(row.names) == len(header.names) and _filled(header) > 2 and _is_numbers(row)


def find_numbers(text: Text) -> tuple[Header, list[str]]:
    """Finds the rows of a table whose cells are all numbers, and whose columns therefore need no names.

    Returns a header of empty names, and the lines above the first row, for the caller to interpret.
    """
    above: list[str] = []
    for number, line in text.lines():
        if _STARTS_WITH_NUMBER.match(line):
            cells = SEPARATOR_AMONG_NUMBERS.sub(" ", COMMENT_AMONG_NUMBERS.sub("", line)).split()
            return Header(number - 1, ANY_SEPARATOR, [""] * len(cells)), above
        above.append(line)
    raise TrackerError(f"{text.place}: holds no row of numbers")


def _split(text: Text, number: int, line: str, separator: str | None) -> Header:
    """Takes a line as a header. Unless the file states its separator, that is the one which the line has most of."""
    bare = QUOTED.sub('""', line).strip()
    separator = separator or max(_SEPARATORS, key=bare.count)
    if separator not in bare and " " in bare:
        separator, line = BLANKS, line.strip()
    try:
        (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise TrackerError(f"{text.place}: its first lines are not CSV: {error}") from None
    # A unit after a name, as in "x [mm]", is kept. The name then fits no layout, so the unit cannot be misread.
    return Header(number, separator, [cell.strip() for cell in cells])


def _filled(header: Header) -> int:
    return sum(map(bool, header.names))


def _is_numbers(row: Header) -> bool:
    numbers = count_numbers(row.names)
    return numbers >= _FEWEST_NUMBERS or numbers == _filled(row) > 0
