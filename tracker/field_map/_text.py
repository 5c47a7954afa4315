"""The rows of a field map in text, with the order and the units that the lines above them state."""

import re
from typing import BinaryIO

import numpy as np

from tracker import delimited
from tracker.arrays import Floats, Integers
from tracker.field_map._grid import COLUMNS
from tracker.field_map._heading import Heading, read_heading, without_other_columns

# A comma between digits is a decimal comma if something else separates the numbers.
_DECIMAL_COMMA = re.compile(r"\d,\d.*[;\t]|\d,\d\S* +\S")


def text_rows(place: str, file: BinaryIO) -> tuple[Floats, Heading, Integers]:
    """Returns the rows, with their columns in the order of `COLUMNS`, their heading and lines. Raises ValueError."""
    text = delimited.Text(place, file)
    header, above = delimited.find_numbers(text)
    width = len(header.names)
    places = list(range(width))
    if width not in COLUMNS:
        places, above = without_other_columns(above, width) or (places, above)

    def line(number: int) -> str:
        return text.line(number).replace('"', "")

    if len(places) not in COLUMNS or _DECIMAL_COMMA.search(line(header.line + 1)):
        raise ValueError(
            f"line {header.line + 1} is {line(header.line + 1)[:80]!r}, "
            "but a row is r z Br Bz, or x y z Bx By Bz, with decimal points; other columns need a header that names all"
        )
    blocks, lines, bad_line = [], [], None
    try:
        for rows in delimited.read_rows(text, header):
            wanted = [rows.columns[place] for place in places]
            columns = [values for values in map(delimited.as_floats, wanted) if values is not None]
            if len(columns) < len(wanted):
                faulty = (cells for cells in wanted if delimited.as_floats(cells) is None)
                bad_line = int(rows.lines[min(map(delimited.first_non_number, faulty))])
                break
            blocks.append(np.stack(columns, axis=1))
            lines.append(rows.lines)
    except delimited.WrongWidthError as error:
        bad_line = error.line
    if bad_line:
        raise ValueError(f"line {bad_line} is {line(bad_line)[:80]!r}, which is not {width} numbers")
    heading = read_heading(above, COLUMNS[len(places)])
    return np.concatenate(blocks)[:, heading.order], heading, np.concatenate(lines)
