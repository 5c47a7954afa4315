"""Reads and writes the file of an alignment table. Every later release must read what this one writes."""

import re
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tracker.alignment_table._table import CONSTANTS, AlignmentTable
from tracker.arrays import Floats, Integers, Mask
from tracker.errors import TrackerError
from tracker.inputs import note_input

if TYPE_CHECKING:
    from tracker.delimited import Text

_FORMAT = 1  # It rises only when an older reader would misread a table.
_FORMAT_LINE = re.compile(r"\W*alignment table (\d{1,9})\b")
_IDS = ("module", "layer")
_CENTRE = ("x", "y", "z")
_AXES = tuple(f"{axis}_{along}" for axis in "uv" for along in "xyz")
_HALF_SIZES = ("half_u", "half_v", "half_w")
_ERRORS = tuple(f"{name}_error" for name in CONSTANTS)
_NEEDED = (*_IDS, *CONSTANTS, *_CENTRE, *_AXES)
_OPTIONAL = (*_ERRORS, *_HALF_SIZES, "hits", "tracks")

# No line has a comma, a semicolon or a quote, so a spreadsheet leaves each in one cell.
_HEADING = f"""alignment table {_FORMAT}
Lengths are in cm and angles in rad. A row holds the hits that have this module and layer.
A module has the nominal centre c = (x y z) and the unit axes u and v. Its third axis is w = cross(u v).
It is really shifted by d = du u + dv v + dw w and turned about its centre by r = ru u + rv v + rw w.
So to first order a hit at p moves to p + d + cross(r p-c).
The errors and the counts move no hit. Nor do half_u half_v half_w which give the size of the module."""

_AXES_TOLERANCE = 2e-3  # Axes that are typed with three decimals are unit vectors and at right angles within this.
_LARGEST_SHIFT, _LARGEST_TURN = 5.0, 0.2  # A constant above so many cm or rad is in another unit.
_MOST_LAYERS = 1 << 15  # A hit's layer has 16 bits.


def table_text(table: AlignmentTable, comments: list[str]) -> str:
    """Return the file's text. Shifts are rounded to 1 nm, and rotations to what moves a hit at 1 m by that."""
    lines = [f"# {line}" for line in (*_HEADING.splitlines(), *comments)]
    digits = [7] * 3 + [9] * 3
    groups: list[tuple[tuple[str, ...], NDArray[Any], list[int]]] = [
        (CONSTANTS, table.constants, digits),
        (_ERRORS, table.errors, digits),
        (("hits", "tracks"), np.stack([table.hits, table.tracks], axis=1), [0, 0]),
        (_CENTRE, table.centre, [4] * 3),
        (_AXES, table.axes[:, :2].reshape(-1, 6), [6] * 6),
        (_HALF_SIZES, table.half_size, [4] * 3),
    ]
    columns = {"module": list(map(str, table.module.tolist())), "layer": list(map(str, table.layer.tolist()))}
    for names, values, decimals in groups:
        for name, own, count in zip(names, values.T, decimals, strict=True):
            columns[name] = [f"{value:z.{count}f}" for value in own.tolist()]
    return "\n".join([*lines, ",".join(columns), *map(",".join, zip(*columns.values(), strict=True))]) + "\n"


def read_table(path: Path) -> AlignmentTable:
    note_input(path)
    place = f"alignment.file: {path}"
    try:
        status = path.stat()
        return _read(path, place, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError) as error:
        raise TrackerError(f"{place}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


@lru_cache(4)
def _read(path: Path, place: str, *_status: int) -> AlignmentTable:
    """The file's size and times are part of the cache's key, so that a changed file is read again."""
    from tracker.delimited import Text  # pyarrow is slow to import.

    with path.open("rb") as file:
        columns, lines = _columns(Text(place, file))

    def stacked(names: tuple[str, ...]) -> Floats:
        return np.stack([columns.get(name, np.full(len(lines), np.nan)) for name in names], axis=1, dtype=np.float64)

    def refuse(is_wrong: Mask, cause: str) -> None:
        for line in lines[is_wrong][:1]:
            raise TrackerError(f"{place}: line {line}: {cause}")

    for name in _NEEDED:
        refuse(~np.isfinite(columns[name]), f"{name} is missing or not finite")
    for name in _IDS:
        own = columns[name]
        if own.dtype.kind == "f":
            refuse(
                (own != np.floor(own)) | (np.abs(own) > 2**53), f"{name} must be a whole number, with all its digits"
            )
    module, layer = (columns[name].astype(np.int64) for name in _IDS)
    refuse((layer < 0) | (layer >= _MOST_LAYERS), "layer must be the number of a layer, counted from 0")
    refuse(module == -1, "module is -1, which stands for the hits on no module")
    order, is_repeat = np.lexsort((layer, module)), np.zeros(len(lines), bool)
    is_repeat[order[1:]] = (np.diff(module[order]) == 0) & (np.diff(layer[order]) == 0)
    refuse(is_repeat, "an earlier line has the same module and layer")
    constants, plane = stacked(CONSTANTS), stacked(_AXES).reshape(-1, 2, 3)
    refuse(np.abs(constants[:, :3]).max(axis=1) > _LARGEST_SHIFT, "du, dv or dw is too large for a shift in cm")
    refuse(np.abs(constants[:, 3:]).max(axis=1) > _LARGEST_TURN, "ru, rv or rw is too large for a rotation in rad")
    skew = np.abs(plane @ plane.mT - np.eye(2)).max(axis=(1, 2))
    refuse(~(skew <= _AXES_TOLERANCE), "the axes u and v must be unit vectors at right angles")
    axes = np.concatenate([plane, np.cross(plane[:, :1], plane[:, 1:])], axis=1)
    hits, tracks = stacked(("hits", "tracks")).T
    frames = stacked(_CENTRE), axes, stacked(_HALF_SIZES)
    return AlignmentTable(module, layer, *frames, constants, stacked(_ERRORS), hits, tracks).take(order)


def _columns(text: "Text") -> tuple[dict[str, NDArray[Any]], Integers]:
    """Return the columns that the format knows, and the line of each row. Users may add columns of their own."""
    import pyarrow as pa
    from pyarrow import compute

    from tracker import delimited

    for _, line in takewhile(lambda numbered: not numbered[1][0].isdigit(), text.lines()):
        if "\0" in line:
            raise TrackerError(f"{text.place}: is no text; it must be the table that `tracker align` wrote")
        if (found := _FORMAT_LINE.match(line)) and int(found[1]) > _FORMAT:
            raise TrackerError(f"{text.place}: has format {found[1]}, and this tracker reads {_FORMAT}; upgrade it")
    header = delimited.find_header(text)
    names = [name.lower() for name in header.names]
    if missing := [name for name in _NEEDED if name not in names]:
        raise TrackerError(
            f"{text.place}: line {header.line} names no column {', '.join(missing)}, so this is not a table as "
            "`tracker align` writes it"
        )
    marks, blocks = delimited.MarkedRows(text.place), list(delimited.read_rows(text, header))
    for rows in blocks:
        marks.check(rows)
    if not sum(len(rows.lines) for rows in blocks):
        raise TrackerError(f"{text.place}: has no rows")
    lines, texts = np.concatenate([rows.lines for rows in blocks]), {}
    for name in filter(names.__contains__, (*_NEEDED, *_OPTIONAL)):
        if names.count(name) > 1:
            raise TrackerError(f"{text.place}: line {header.line} names the column {name} twice")
        texts[name] = delimited.trimmed(pa.concat_arrays([rows.columns[names.index(name)] for rows in blocks]), True)
    # A comma that groups thousands would stand beside points, since the axes and the constants are fractions.
    has_points = any(compute.any(compute.match_substring(cells, ".")).as_py() for cells in texts.values())
    columns = {}
    for name, given in texts.items():
        cells = given if has_points or name in _IDS else compute.replace_substring(given, ",", ".")
        if (values := delimited.as_numbers(cells)) is None:
            row = delimited.first_non_number(cells)
            cell = given[row].as_py()
            advice = "; write all numbers with a decimal point and no separators" * ("," in cell)
            raise TrackerError(f"{text.place}: line {lines[row]}: {name} is {cell[:40]!r}, which is no number{advice}")
        if name == "module" and (short := delimited.shortened_integer(cells, values)):
            raise TrackerError(f"{text.place}: the module {short} has lost its last digits, as in a spreadsheet")
        columns[name] = values
    return columns, lines
