"""A field map as a setting: the hash that identifies it, its central field, and whether it fits the layers."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tracker.config._field_keys import FieldKeys
from tracker.config._schema import Field, Layer
from tracker.errors import TrackerError
from tracker.field_map import FieldMap, Heading, Quantity, read_field_map
from tracker.physics import FieldGrid

_STRONGEST = 15.0  # T. No magnet of a tracker's size comes near this field.
_NO_FIELD = 1e-4  # A Bz below this share of the largest value of a map is a rounding error.
_WIDEST = 300  # No hall is so many times larger than its detector.


def measured(field: Field, keys: FieldKeys, replaced_bz: float | None) -> Field:
    """Returns the table with the absolute path, the hash and the central field of its map filled in.

    `replaced_bz` is the field in T of the config that the map changes, by which a wrong unit shows.
    """
    field = replace(field, map=os.path.abspath(os.path.expanduser(str(field.map))))  # noqa: PTH100, PTH111 - Path's may raise.
    grid, heading = _read_map(field)
    _check_unit(field, heading, keys, "length", field.map_length_unit)
    _check_unit(field, heading, keys, "field", field.map_field_unit)
    knows_unit = heading.units_of("field") or keys.settles("map_field_unit")
    bz = _central_field(grid, field, heading, None if knows_unit else replaced_bz)
    return replace(field, bz=bz, map_hash=_hash_of(grid))


def field_map_of(field: Field) -> FieldGrid:
    """Returns the map in cm and T, which must still have the values that it had when the config was loaded."""
    grid = _read_map(field).grid
    if field.map_hash not in (None, _hash_of(grid)):
        raise TrackerError(f"field.map: {field.map}: has changed, and no longer has the hash that the config holds")
    return grid


def _read_map(field: Field) -> FieldMap:
    return read_field_map(Path(str(field.map)), field.map_length_unit, field.map_field_unit, field.map_scale)


def _hash_of(grid: FieldGrid) -> str:
    return hashlib.sha256(b"".join(part.tobytes() for part in (grid.low, grid.step, grid.values))).hexdigest()


def _check_unit(field: Field, heading: Heading, keys: FieldKeys, quantity: Quantity, unit: str) -> None:
    """The header's unit counts. So the config must not state another, and must state one where that is unclear."""
    key = f"map_{quantity}_unit"
    if key in keys.stated and (others := heading.units_of(quantity) - {unit}):
        raise TrackerError(
            f"field.map: {field.map}: its header gives the {quantity} in {' and '.join(sorted(others))}, but "
            f"field.{key} is {unit}; leave out that key, or correct the header"
        )
    if quantity in heading.unclear and not keys.settles(key):
        raise TrackerError(
            f"field.map: {field.map}: its header mentions {heading.unclear[quantity]}, which leaves the unit of the "
            f"{quantity} unclear; set field.{key}"
        )


def _central_field(grid: FieldGrid, field: Field, heading: Heading, expected: float | None) -> float:
    """Returns Bz at the origin, in T."""
    bz = float(np.float32(grid.at(*np.zeros((3, 1)))[2][0]))
    found = f"field.map: {field.map}: its Bz at the origin is {bz:g} T"
    if field.map_scale == 0:
        raise TrackerError("field.map_scale is 0; to switch the field off, set field.bz = 0 instead")
    if abs(bz) <= _NO_FIELD * np.abs(grid.values).max():
        raise TrackerError(
            f"{found}, but the field must be mainly along z. Check the order of its columns, which is "
            f"{'r z Br Bz' if grid.is_rz else 'x y z Bx By Bz'} unless a header names them"
        )
    if not 1e-3 <= abs(bz) <= _STRONGEST:
        remedy = "correct its header" if heading.units_of("field") else "set field.map_field_unit"
        unit = " and ".join(sorted(heading.units_of("field"))) or field.map_field_unit
        raise TrackerError(f"{found}, so it is evidently in another unit than {unit}; {remedy} or field.map_scale")
    if expected and any(0.8 < abs(bz / expected) / factor < 1.25 for factor in (10, 1e3, 1e4)):
        raise TrackerError(
            f"{found} where the config had {expected:g} T, so it seems to be in another unit; "
            f"set field.map_field_unit, even if {field.map_field_unit} is right"
        )
    return bz


def check_coverage(field: Field, layers: Sequence[Layer]) -> None:
    (grid, heading), r = _read_map(field), max(layer.r[1] for layer in layers)
    z = min(0, *(layer.z[0] for layer in layers)), max(0, *(layer.z[1] for layer in layers))
    needed = {"r": (0, r), "z": z} if grid.is_rz else {"x": (-r, r), "y": (-r, r), "z": z}
    unit = f"is it in another unit than {field.map_length_unit}? Then set field.map_length_unit"
    if units := heading.units_of("length"):
        unit = f"its header gives lengths in {' and '.join(sorted(units))}"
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
