"""Field maps as ACTS writes them, read and checked. A map is a setting, known by a hash of its values."""

import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats, Integers
from tracker.config._schema import TESLA_PER_UNIT, UNITS_PER_CM, Field, FieldUnit, Layer, Unit
from tracker.errors import TrackerError
from tracker.inputs import note_input
from tracker.physics import FieldGrid

_COLUMNS = {4: ("r", "z", "Br", "Bz"), 6: ("x", "y", "z", "Bx", "By", "Bz")}
_SEPARATORS = re.compile(r"[\s,;]+")
_NAME_AND_UNIT = re.compile(r"\b(B?[rxyz])\b(?:\s*[/\[(]\s*([a-z]+))?", re.IGNORECASE)
_ROUNDING = 0.02  # of a step: how far a printed coordinate may lie from its node
_STRONGEST = 15.0  # T; no magnet of a tracker's size comes near it
_WIDEST = 300  # times the detector; no hall is so much larger


def measured(field: Field, has_bz: bool) -> Field:
    """With its map's absolute path, hash and central field."""
    field = replace(field, map=os.path.abspath(os.path.expanduser(str(field.map))))  # noqa: PTH100, PTH111 - never raise
    grid = _read_map(field)
    return replace(field, bz=_central_field(grid, field, field.bz if has_bz else None), map_hash=_hash_of(grid))


def field_map_of(field: Field) -> FieldGrid:
    """In cm and T, and mirrored where it covers one side alone."""
    grid = _read_map(field)
    if field.map_hash not in (None, _hash_of(grid)):
        raise TrackerError(f"field.map: {field.map}: has changed since the config was loaded")
    return grid


def _read_map(field: Field) -> FieldGrid:
    note_input(path := Path(str(field.map)))
    try:
        status = path.stat()
        return _read(
            path, field.map_length_unit, field.map_field_unit, field.map_scale, status.st_mtime_ns, status.st_ctime_ns
        )
    except OSError as error:
        raise TrackerError(f"field.map: {path}: cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, zlib.error) as error:
        raise TrackerError(f"field.map: {path}: {error}") from None


def _hash_of(grid: FieldGrid) -> str:
    return hashlib.sha256(b"".join(part.tobytes() for part in (grid.low, grid.step, grid.values))).hexdigest()


def _central_field(grid: FieldGrid, field: Field, stated: float | None) -> float:
    """Bz at the origin. `stated` is what the config has for `field.bz`, if anything."""
    bz = float(np.float32(grid.at(*np.zeros((3, 1)))[2][0]))
    is_scaled = stated and any(0.8 < abs(bz / stated) / factor < 1.25 for factor in (10, 1e3, 1e4))
    if is_scaled or not 1e-3 <= abs(bz) <= _STRONGEST:
        raise TrackerError(
            f"field.map: {field.map}: its Bz at the origin is {bz:g} T"
            + (f" where field.bz is {stated:g}" if is_scaled else "")
            + f", so it is evidently in another unit than {field.map_field_unit}; set field.map_field_unit"
            + (", or field.bz to the map's value" if is_scaled else " or field.map_scale")
        )
    return bz


def check_coverage(field: Field, layers: Sequence[Layer]) -> None:
    grid, r = _read_map(field), max(layer.r[1] for layer in layers)
    z = min(0, *(layer.z[0] for layer in layers)), max(0, *(layer.z[1] for layer in layers))
    needed = {"r": (0, r), "z": z} if grid.is_rz else {"x": (-r, r), "y": (-r, r), "z": z}
    unit = f"is it in another unit than {field.map_length_unit}? Then set field.map_length_unit"
    for (axis, (low, high)), own_low, own_high, step in zip(
        needed.items(), grid.low, grid.high, grid.step, strict=True
    ):
        ranges = f"it spans {axis} from {own_low:g} to {own_high:g} cm, and the layers from {low:g} to {high:g} cm"
        # Maps that are sampled at the centres or the lower edges of their bins end up to a step early.
        margin = min(step, 0.05 * (high - low))
        if own_low - margin > low or own_high + margin < high:
            raise TrackerError(f"field.map: {field.map}: does not cover the layers: {ranges}; {unit}")
        if own_high - own_low > _WIDEST * (high - low):
            raise TrackerError(f"field.map: {field.map}: is far too large: {ranges}; {unit}")


@lru_cache(4)
def _read(path: Path, length_unit: Unit, field_unit: FieldUnit, scale: float, *_version: int) -> FieldGrid:
    data = path.read_bytes()
    if data.startswith(b"root\0"):
        rows, places, what = _root_rows(path), None, "entry"
    else:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        (rows, places), what = _text_rows(data, length_unit, field_unit), "line"
    names = _COLUMNS[rows.shape[1]]
    if len(bad := np.argwhere(~np.isfinite(rows))):
        row, column = bad[0]
        raise ValueError(f"{what} {places[row] if places else row}: {names[column]} is {rows[row, column]}")
    points, values = np.hsplit(rows, 2)
    grid = _on_grid(points / UNITS_PER_CM[length_unit], values * TESLA_PER_UNIT[field_unit], names)
    grid = _mirrored(_with_sign_of_br(grid) if grid.is_rz else grid)
    return FieldGrid(grid.low, grid.step, grid.values * scale + 0.0)


def _root_rows(path: Path) -> Floats:
    import uproot

    try:
        with uproot.open({path: None}) as file:
            for name in file.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "ROOT::RNTuple"]):
                for names in _COLUMNS.values():
                    if set(names) <= set(file[name].keys()):
                        arrays = file[name].arrays(list(names))
                        return np.stack([np.asarray(arrays[own], np.float64) for own in names], axis=1)
    except Exception as error:  # uproot has no one error for a damaged file
        raise ValueError(f"is damaged: {str(error).partition(chr(10))[0]}") from None
    raise ValueError("has no tree with the branches r, z, Br and Bz, or x, y, z, Bx, By and Bz")


def _text_rows(data: bytes, length_unit: str, field_unit: str) -> tuple[Floats, list[int]]:
    """With the line of each row. Whatever precedes the first row of numbers is a header."""
    import webencodings

    lines = webencodings.decode(data, "utf-8")[0].replace('"', "").splitlines()
    is_row = re.compile(r"\s*[-+]?(\.?\d|nan|inf)", re.IGNORECASE).match
    first = next((number for number, line in enumerate(lines) if is_row(line)), None)
    if first is None:
        raise ValueError("holds no row of numbers")
    numbered = enumerate(lines[first:], first + 1)
    texts = {n: text for n, line in numbered if (text := _SEPARATORS.sub(" ", re.split("[#%]", line)[0]).strip())}
    width = len(texts[first + 1].split())
    if width not in _COLUMNS or ("," in lines[first] and re.search(r"\d,\d.*[;\t]|\d,\d\S* +\S", lines[first])):
        raise ValueError(
            f"line {first + 1} is {lines[first][:80]!r}, but a row is r z Br Bz, or x y z Bx By Bz, with decimal points"
        )
    try:
        rows = np.loadtxt(texts.values(), ndmin=2)
    except ValueError:
        number = next(n for n, text in texts.items() if not _is_row(text, width))
        raise ValueError(f"line {number} is {lines[number - 1][:80]!r}, which is not {width} numbers") from None
    return rows[:, _column_order(lines[:first], _COLUMNS[width], length_unit, field_unit)], list(texts)


def _is_row(text: str, width: int) -> bool:
    try:
        return np.loadtxt([text]).shape == (width,)
    except ValueError:
        return False


def _column_order(header: Sequence[str], names: Sequence[str], length_unit: str, field_unit: str) -> list[int]:
    """As the last line that names the columns has it. Its units must be the config's."""
    wanted = [name.lower() for name in names]
    for line in reversed(header):
        found = _NAME_AND_UNIT.findall(line)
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


def _on_grid(points: Floats, values: Floats, names: Sequence[str]) -> FieldGrid:
    """The rows may come in any order. ACTS once wrote those of an r-z map again for each bin of phi."""
    lows, steps, numbers = zip(*map(_axis, names, points.T), strict=True)
    shape = tuple(int(own.max()) + 1 for own in numbers)

    def describe(node: Any) -> str:
        places = np.array(lows) + np.array(steps) * np.unravel_index(node, shape)
        return ", ".join(f"{name} = {place:g} cm" for name, place in zip(names, places, strict=False))

    flat = np.ravel_multi_index(numbers, shape)
    filled, first, which = np.unique(flat, return_index=True, return_inverse=True)
    if len(filled) < np.prod(shape):
        missing = np.argmax(np.append(filled, -1) != np.arange(len(filled) + 1))
        raise ValueError(f"is no grid: it has no row for {describe(missing)}")
    if len(clash := np.flatnonzero((np.abs(values[first][which] - values) > 1e-3 * np.abs(values).max()).any(axis=1))):
        raise ValueError(f"is no grid: it has two different rows for {describe(flat[clash[0]])}")
    return FieldGrid(np.array(lows), np.array(steps), values[first].reshape(*shape, -1))


def _axis(name: str, column: Floats) -> tuple[float, float, Integers]:
    """Its first node, its step, and the number of each row's node."""
    nodes = np.unique(column)
    gaps = np.diff(nodes)
    count = np.count_nonzero(gaps > _ROUNDING * gaps.max(initial=0))
    if not count:
        raise ValueError(f"is no grid: all its rows have one {name}")
    step = (nodes[-1] - nodes[0]) / count
    place = (column - nodes[0]) / step
    if np.abs(place - np.rint(place)).max() > _ROUNDING:
        raise ValueError(f"is no grid: the steps in {name} are uneven, from {gaps.min():g} to {gaps.max():g} cm")
    return nodes[0], step, np.rint(place).astype(np.int64)


def _with_sign_of_br(grid: FieldGrid) -> FieldGrid:
    """ACTS's writers store |Br|. div B = 0 gives its sign back: r Br = -integral of r dBz/dz dr."""
    br, bz = np.moveaxis(grid.values, -1, 0)
    if br.min() < 0:
        return grid
    r = grid.low[0] + grid.step[0] * np.arange(len(br))
    is_inward = np.cumsum(r[:, None] * np.gradient(bz, axis=1), axis=0) > 0
    return FieldGrid(grid.low, grid.step, np.stack([np.where(is_inward, -br, br), bz], axis=-1))


def _mirrored(grid: FieldGrid) -> FieldGrid:
    """A solenoid's Bz is even in every axis, and its Br is radial and odd in z."""
    low, values = grid.low.copy(), grid.values
    signs = {1: (-1, 1)} if grid.is_rz else {0: (-1, 1, 1), 1: (1, -1, 1), 2: (-1, -1, 1)}
    for axis, sign in signs.items():
        # The first node lies on the mirror, or half a step from it.
        first = low[axis] / grid.step[axis]
        if min(abs(first), abs(first - 0.5)) < _ROUNDING:
            image = np.flip(np.delete(values, range(int(first < 0.25)), axis), axis) * sign
            low[axis] -= grid.step[axis] * image.shape[axis]
            values = np.concatenate([image, values], axis)
    return FieldGrid(low, grid.step, values)
