"""A field map's file, in either format, as a grid in cm and T."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from tracker.arrays import Floats
from tracker.errors import TrackerError
from tracker.field_map._grid import COLUMNS, grid_of
from tracker.inputs import note_input
from tracker.physics import FieldGrid
from tracker.units import TESLA_PER_UNIT, UNITS_PER_CM, FieldUnit, Unit

_ROOT_MAGIC = b"root\0"


def read_field_map(path: Path, length_unit: Unit, field_unit: FieldUnit, scale: float) -> FieldGrid:
    """Returns the map times `scale`, mirrored where it covers only one side of an axis."""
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
def _read(path: Path, place: str, length_unit: Unit, field_unit: FieldUnit, scale: float, *_times: int) -> FieldGrid:
    """The file's times are part of the cache's key, so that a changed file is read again."""
    with path.open("rb") as file:
        if file.read(len(_ROOT_MAGIC)) == _ROOT_MAGIC:
            rows, lines = _root_rows(path), None
        else:
            from tracker.field_map._text import text_rows

            rows, lines = text_rows(place, file, length_unit, field_unit)
    if len(bad := np.argwhere(~np.isfinite(rows))):
        row, column = bad[0]
        where = f"entry {row}" if lines is None else f"line {lines[row]}"
        raise ValueError(f"{where}: {COLUMNS[rows.shape[1]][column]} is {rows[row, column]}")
    points, values = np.hsplit(rows, 2)
    grid = grid_of(points / UNITS_PER_CM[length_unit], values * TESLA_PER_UNIT[field_unit])
    # Adding 0 turns -0 into 0, so that equal fields have equal bytes.
    return FieldGrid(grid.low, grid.step, grid.values * scale + 0.0)


def _root_rows(path: Path) -> Floats:
    import uproot

    try:
        with uproot.open({path: None}) as file:
            for name in file.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "ROOT::RNTuple"]):
                for names in COLUMNS.values():
                    if set(names) <= set(file[name].keys()):
                        arrays = file[name].arrays(list(names))
                        return np.stack([np.asarray(arrays[own], np.float64) for own in names], axis=1)
    except Exception as error:  # uproot raises errors of many classes for a damaged file.
        raise ValueError(f"is damaged: {str(error).partition(chr(10))[0]}") from None
    raise ValueError("has no tree with the branches r, z, Br and Bz, or x, y, z, Bx, By and Bz")
