"""A field map's file, in either format, as a grid in cm and T."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats
from tracker.errors import TrackerError
from tracker.field_map._grid import COLUMNS, grid_of
from tracker.field_map._heading import Heading, name_of_branch, read_heading
from tracker.field_map._units import PER_CM, TESLA
from tracker.inputs import note_input
from tracker.physics import FieldGrid
from tracker.units import FieldUnit, Unit

_ROOT_MAGIC = b"root\0"


class FieldMap(NamedTuple):
    grid: FieldGrid
    heading: Heading


def read_field_map(path: Path, length_unit: Unit, field_unit: FieldUnit, scale: float) -> FieldMap:
    """Returns the map times `scale`, mirrored where it covers only one side of an axis.

    The two units are those of the columns to which the file gives none.
    """
    note_input(path)
    place = f"field.map: {path}"
    try:
        status = path.stat()
        return _read(path, place, length_unit, field_unit, scale, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise TrackerError(f"{place}: cannot be read: {error.strerror or error}") from None
    except ValueError as error:
        raise TrackerError(f"{place}: {error}") from None


@lru_cache(4)
def _read(path: Path, place: str, length_unit: Unit, field_unit: FieldUnit, scale: float, *_times: int) -> FieldMap:
    """The file's times are part of the cache's key, so that a changed file is read again."""
    with path.open("rb") as file:
        if file.read(len(_ROOT_MAGIC)) == _ROOT_MAGIC:
            (rows, heading), lines = _root_rows(path), None
        else:
            from tracker.field_map._text import text_rows

            rows, heading, lines = text_rows(place, file)
    if len(bad := np.argwhere(~np.isfinite(rows))):
        row, column = bad[0]
        where = f"entry {row}" if lines is None else f"line {lines[row]}"
        raise ValueError(f"{where}: {COLUMNS[rows.shape[1]][column]} is {rows[row, column]}")
    points, values = np.hsplit(rows, 2)
    per_cm = [PER_CM[unit or length_unit] for unit in heading.units[: points.shape[1]]]
    tesla = [TESLA[unit or field_unit] for unit in heading.units[points.shape[1] :]]
    grid = grid_of(points / per_cm, values * tesla)
    # Adding 0 turns -0 into 0, so that equal fields have equal bytes.
    return FieldMap(FieldGrid(grid.low, grid.step, grid.values * scale + 0.0), heading)


def _root_rows(path: Path) -> tuple[Floats, Heading]:
    import uproot

    seen = []
    try:
        with uproot.open({path: None}) as file:
            for name in file.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "ROOT::RNTuple"]):
                tree = file[name]
                seen.append(f"{name} ({', '.join(tree.keys()[:12])})")
                # Of two branches for one column, the plainer name wins.
                branch_of = {name_of_branch(own): own for own in sorted(tree.keys(), key=len, reverse=True)}
                for columns in COLUMNS.values():
                    if all(branches := [branch_of.get(column.lower(), "") for column in columns]):
                        arrays = tree.arrays(filter_name=branches.__contains__)
                        rows = np.stack([np.asarray(arrays[own], np.float64) for own in branches], axis=1)
                        return rows, read_heading([getattr(tree, "title", ""), " ".join(branches)], columns)
    except Exception as error:  # uproot raises errors of many classes for a damaged file.
        raise ValueError(f"is damaged: {str(error).partition(chr(10))[0]}") from None
    raise ValueError(
        "has no tree with the branches r (or rho), z, Br and Bz, or x, y, z, Bx, By and Bz; "
        f"it has {'; '.join(seen[:5]) or 'no tree'}"
    )
