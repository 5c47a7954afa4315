"""The rows of a field map in text, with the order and the units that the lines above them state."""

import re
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from tracker import delimited
from tracker.arrays import Floats, Integers
from tracker.field_map._grid import COLUMNS
from tracker.units import TESLA_PER_UNIT, UNITS_PER_CM

_NAME_AND_UNIT = re.compile(r"\b(B?[rxyz])\b(?:\s*[/\[(]\s*([a-z]+))?", re.IGNORECASE)
# A comma between digits is a decimal comma if something else separates the numbers.
_DECIMAL_COMMA = re.compile(r"\d,\d.*[;\t]|\d,\d\S* +\S")


def text_rows(place: str, file: BinaryIO, length_unit: str, field_unit: str) -> tuple[Floats, Integers]:
    """Returns the rows, with their columns in the order of `COLUMNS`, and the line of each. Raises ValueError."""
    text = delimited.Text(place, file)
    header, above = delimited.find_numbers(text)
    width = len(header.names)

    def line(number: int) -> str:
        return text.line(number).replace('"', "")

    if width not in COLUMNS or _DECIMAL_COMMA.search(line(header.line + 1)):
        raise ValueError(
            f"line {header.line + 1} is {line(header.line + 1)[:80]!r}, "
            "but a row is r z Br Bz, or x y z Bx By Bz, with decimal points"
        )
    blocks, lines, bad_line = [], [], None
    try:
        for rows in delimited.read_rows(text, header):
            columns = [values for values in map(delimited.as_floats, rows.columns) if values is not None]
            if len(columns) < width:
                faulty = (cells for cells in rows.columns if delimited.as_floats(cells) is None)
                bad_line = int(rows.lines[min(map(delimited.first_non_number, faulty))])
                break
            blocks.append(np.stack(columns, axis=1))
            lines.append(rows.lines)
    except delimited.WrongWidthError as error:
        bad_line = error.line
    if bad_line:
        raise ValueError(f"line {bad_line} is {line(bad_line)[:80]!r}, which is not {width} numbers")
    order = _column_order(above, COLUMNS[width], length_unit, field_unit)
    return np.concatenate(blocks)[:, order], np.concatenate(lines)


def _column_order(above: Sequence[str], names: Sequence[str], length_unit: str, field_unit: str) -> list[int]:
    """Returns each name's position in the last line that has them all. That line's units must be the config's."""
    wanted = [name.lower() for name in names]
    for line in reversed(above):
        found = _NAME_AND_UNIT.findall(line.replace('"', ""))
        order = [name.lower() for name, _ in found]
        if sorted(order) != sorted(wanted):
            continue
        for name, unit in found:
            key, own = ("field", field_unit) if name[0] in "Bb" else ("length", length_unit)
            unit = {"gauss": "G", "tesla": "T", "kgauss": "kG"}.get(unit.lower(), unit)
            if unit != own and unit in {*UNITS_PER_CM, *TESLA_PER_UNIT}:
                raise ValueError(f'its header gives {name} in {unit}, not {own}; set field.map_{key}_unit = "{unit}"')
        return [order.index(name) for name in wanted]
    return list(range(len(names)))
