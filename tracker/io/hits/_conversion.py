"""Turns the input's own values into `Frames`: lengths in cm, the config's layers, and a reason for each bad frame."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import UNITS_PER_CM, Layer, Unit
from tracker.data import NO_LAYER, OPTIONAL_HIT_COLUMNS, Frames, HitColumn
from tracker.detector import are_discs, nearest_layer, radius
from tracker.io.hits._frame_ids import not_whole
from tracker.io.hits._framing import RawHits
from tracker.io.hits._hit_errors import ERROR_ROLES, has_foreign_errors, own_errors
from tracker.io.hits._layouts import DIGITISED, LayerRule

_WIDEST_ANGLE = 4 * np.pi  # rad; a larger one must be in degrees


class Conversion:
    """Converts one run of frames. A value that makes a frame bad becomes 0, or NO_LAYER."""

    def __init__(self, rows: RawHits, name_of: Callable[[str], str]) -> None:
        self._undigitised = np.isnan(rows.values[DIGITISED]) if DIGITISED in rows.values else None
        if self._undigitised is not None:
            # Such a row keeps its place, and so every hit its index. It lies at the origin, on no layer.
            rows = replace(
                rows, values=rows.values | {a: np.where(self._undigitised, 0, rows.values[a]) for a in "xyz"}
            )
        self._rows = rows
        self._name_of = name_of
        self.faults = dict(rows.faults)

    def frames(
        self, source: str, unit: Unit, rule: LayerRule, layers: Sequence[Layer], allow_no_layer: bool = False
    ) -> Frames:
        rows = self._rows
        x, y, z = self.position(unit)
        if rule.fields:
            layer = self._layer(rule, len(layers), allow_no_layer)
        else:
            layer = nearest_layer(radius(x, y), z, layers)
        if self._undigitised is not None:
            layer[self._undigitised] = NO_LAYER
        if has_foreign_errors(rows.values) and not layers:
            # Their meaning depends on a layer's shape, which `inspect` and `init` do not know yet.
            rows = replace(rows, values={role: own for role, own in rows.values.items() if role not in ERROR_ROLES})
        elif has_foreign_errors(rows.values):
            sigma_u = np.array([own.resolution[0] * UNITS_PER_CM[unit] for own in layers])
            with np.errstate(all="ignore"):
                errors = own_errors(rows.values, are_discs(layers)[layer], sigma_u[layer])
            self._rows = rows = replace(rows, values=rows.values | errors)
        optional = {own.name: self._optional(own, unit) for own in OPTIONAL_HIT_COLUMNS if own.name in rows.values}
        faults = dict(sorted(self.faults.items()))
        frames = Frames(
            source, rows.ids, rows.offsets, x, y, z, layer, optional, rows.first_hit, rows.hit_index, faults
        )
        return replace(frames, numbering=rows.numbering)

    def position(self, unit: Unit) -> list[NDArray[np.float32]]:
        """The columns x, y and z, in cm."""
        return [self._finite(axis, self._floats(axis, UNITS_PER_CM[unit])) for axis in "xyz"]

    def label(self, rule: LayerRule) -> list[NDArray[np.int64]]:
        """The numbers by which the file names each hit's layer."""
        roles = (f"label{number}" for number in range(len(rule.fields)))
        return rule.label([self._whole(role, self._rows.values[role]) for role in roles])

    def ids(self, column: HitColumn) -> NDArray[np.int64]:
        values = self._rows.values[column.name]
        if column.unknown is not None and values.dtype.kind == "f":
            values = np.where(np.isnan(values), column.unknown, values)
        return np.ascontiguousarray(self._whole(column.name, values), np.int64)

    def _optional(self, column: HitColumn, unit: Unit) -> NDArray[Any]:
        if column.kind == "id":
            return self.ids(column)
        values = self._floats(column.name, 1.0 if column.kind == "angle" else UNITS_PER_CM[unit])
        if column.unknown is not None:
            # Adding 0 turns -0 into 0.
            values = np.where(np.isnan(values), np.float32(column.unknown), values) + np.float32(0)
        if column.kind == "error" and (negative := values < 0).any():
            self._blame(negative, column.name, "negative")
            values = np.where(negative, np.float32(0), values)
        if column.kind == "angle":
            if _are_within(values, _WIDEST_ANGLE):
                return values
            if (wide := np.isfinite(values) & (np.abs(values) > _WIDEST_ANGLE)).any():
                self._blame(
                    wide, column.name, "over two turns, so it must be in degrees or mrad; angles are in radians"
                )
        return self._finite(column.name, values)

    def _floats(self, role: str, divisor: float) -> NDArray[np.float32]:
        """The role's values over `divisor`. A hit that has an entry point lies halfway between that and its exit."""
        values, entry = self._rows.values[role], self._rows.values.get(f"entry_{role}")
        with np.errstate(all="ignore"):
            if entry is not None:
                values = (values.astype(np.float64) + entry) / 2
            if divisor != 1:
                values = values.astype(np.float64) / divisor
            return np.require(values, np.float32, ["C", "A"])

    def _finite(self, role: str, values: NDArray[np.float32]) -> NDArray[np.float32]:
        if _are_within(values, np.inf):
            return values
        if (entry := self._rows.values.get(f"entry_{role}")) is not None:
            self._blame(~np.isfinite(entry), f"entry_{role}", "not a finite 32-bit number")
        finite = np.isfinite(values)
        self._blame(~finite, role, "not a finite 32-bit number")
        return np.where(finite, values, np.float32(0))

    def _whole(self, role: str, values: NDArray[Any]) -> NDArray[Any]:
        if (bad := not_whole(values)) is None:
            return values
        self._blame(bad, role, "not a whole number")
        return np.where(bad, 0, values)

    def _layer(self, rule: LayerRule, count: int, allow_no_layer: bool) -> NDArray[np.int16]:
        layer = self._rows.values["label0"]
        is_ready = rule.is_number and not rule.first and not rule.fields[0].bits and layer.dtype.kind in "iu"
        if not is_ready:
            layer = rule.layer(self.label(rule))
        lowest = NO_LAYER if allow_no_layer or rule.labels else 0
        if len(layer) == 0 or (int(layer.min()) >= lowest and int(layer.max()) < count):
            return layer.astype(np.int16)
        bad = (layer < lowest) | (layer >= count)
        first = f", counted from {rule.first} in the file" if rule.first else ""
        self._blame(bad, "label0", f"outside the config's layers 0 to {count - 1}{first}")
        return np.where(bad, np.int16(NO_LAYER), layer.astype(np.int16))

    def _blame(self, bad: NDArray[np.bool_], role: str, cause: str) -> None:
        """Record the first bad hit of each frame as its fault, unless it already has one."""
        rows = np.flatnonzero(bad)
        frames, first = np.unique(np.searchsorted(self._rows.offsets, rows, "right") - 1, return_index=True)
        index, values = self._rows.index(), self._rows.values[role]
        for frame, row in zip(frames.tolist(), rows[first].tolist(), strict=True):
            self.faults.setdefault(frame, f"{self._name_of(role)!r} of hit {index[row]} is {values[row]!s}: {cause}")


def _are_within(values: NDArray[np.float32], limit: float) -> bool:
    """Whether |value| < limit for all. A NaN fails, since it spoils both the minimum and the maximum."""
    return bool(max(-values.min(initial=0), values.max(initial=0)) < limit)
