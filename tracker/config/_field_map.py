"""A field map as a setting: the hash that identifies it, its central field, and whether it fits the layers."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tracker.config._schema import Field, Layer
from tracker.errors import TrackerError
from tracker.field_map import read_field_map
from tracker.physics import FieldGrid

_STRONGEST = 15.0  # T. No magnet of a tracker's size comes near this field.
_WIDEST = 300  # No hall is so many times larger than its detector.


def measured(field: Field, has_bz: bool) -> Field:
    """Returns the table with the absolute path, the hash and the central field of its map filled in."""
    field = replace(field, map=os.path.abspath(os.path.expanduser(str(field.map))))  # noqa: PTH100, PTH111 - Path's may raise.
    grid = _read_map(field)
    return replace(field, bz=_central_field(grid, field, field.bz if has_bz else None), map_hash=_hash_of(grid))


def field_map_of(field: Field) -> FieldGrid:
    """Returns the map in cm and T, which must still have the values that it had when the config was loaded."""
    grid = _read_map(field)
    if field.map_hash not in (None, _hash_of(grid)):
        raise TrackerError(f"field.map: {field.map}: has changed since the config was loaded")
    return grid


def _read_map(field: Field) -> FieldGrid:
    return read_field_map(Path(str(field.map)), field.map_length_unit, field.map_field_unit, field.map_scale)


def _hash_of(grid: FieldGrid) -> str:
    return hashlib.sha256(b"".join(part.tobytes() for part in (grid.low, grid.step, grid.values))).hexdigest()


def _central_field(grid: FieldGrid, field: Field, stated: float | None) -> float:
    """Returns Bz at the origin, in T. `stated` is the config's own `field.bz`, by which a wrong unit shows."""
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
