"""A file's values into Frames: cm in float32, layers of the config, and the reason why a frame is bad."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tracker.config import UNITS_PER_CM, Layer, Unit
from tracker.data import NO_LAYER, OPTIONAL_HIT_COLUMNS, Frames
from tracker.io._layers import LayerRule, nearest_layer, radius
from tracker.io._rows import Rows, not_whole


class Conversion:
    """Converts one run of frames. A value that makes a frame bad becomes 0, or NO_LAYER."""

    def __init__(self, rows: Rows, name_of: Callable[[str], str]) -> None:
        self._rows = rows
        self._name_of = name_of
        self.faults = dict(rows.faults)

    def frames(
        self, source: str, unit: Unit, rule: LayerRule, layers: Sequence[Layer], allow_no_layer: bool = False
    ) -> Frames:
        rows = self._rows
        x, y, z = self.position(unit)
        optional = {
            column.name: self._finite(column.name, UNITS_PER_CM[unit] if column.unit == "cm" else 1.0)
            for column in OPTIONAL_HIT_COLUMNS
            if column.name in rows.values
        }
        if rule.fields:
            layer = self._layer(rule, len(layers), allow_no_layer)
        else:
            layer = nearest_layer(radius(x, y), z, layers)
        faults = dict(sorted(self.faults.items()))
        return Frames(source, rows.ids, rows.offsets, x, y, z, layer, optional, rows.first_hit, rows.hit_index, faults)

    def position(self, unit: Unit) -> list[NDArray[np.float32]]:
        return [self._finite(axis, UNITS_PER_CM[unit]) for axis in "xyz"]

    def label(self, rule: LayerRule) -> list[NDArray[np.int64]]:
        columns = []
        for role in (f"label{number}" for number in range(len(rule.fields))):
            values = self._rows.values[role]
            if (bad := not_whole(values)) is not None:
                self._blame(bad, role, "not a whole number")
                values = np.where(bad, 0, values)
            columns.append(values)
        return rule.label(columns)

    def _finite(self, role: str, divisor: float) -> NDArray[np.float32]:
        values, entry = self._rows.values[role], self._rows.values.get(f"entry_{role}")
        with np.errstate(all="ignore"):
            if entry is not None:
                values = (values.astype(np.float64) + entry) / 2
            if divisor != 1:
                values = values.astype(np.float64) / divisor
            converted = np.require(values, np.float32, ["C", "A"])
        finite = np.isfinite(converted)
        if finite.all():
            return converted
        if entry is not None:
            self._blame(~np.isfinite(entry), f"entry_{role}", "not a finite 32-bit number")
        self._blame(~finite, role, "not a finite 32-bit number")
        return np.where(finite, converted, np.float32(0))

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
        """Name the first bad hit of each frame."""
        rows = np.flatnonzero(bad)
        frames, first = np.unique(np.searchsorted(self._rows.offsets, rows, "right") - 1, return_index=True)
        index, values = self._rows.index(), self._rows.values[role]
        for frame, row in zip(frames.tolist(), rows[first].tolist(), strict=True):
            self.faults.setdefault(frame, f"{self._name_of(role)!r} of hit {index[row]} is {values[row]!s}: {cause}")
