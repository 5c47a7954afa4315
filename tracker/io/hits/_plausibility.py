"""Compares a sample of hits with the config's layers, to catch a wrong unit, numbering or detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import UNITS_PER_CM, Layer, Unit, load_config, preset_names
from tracker.detector import in_accepted_depth, nearest_layer, radius
from tracker.io.hits._conversion import Conversion
from tracker.io.hits._framing import RawHits
from tracker.io.hits._layouts import LayerRule

CHECKED_HITS = 10_000
"""So many hits at the start of a file are enough to judge it, and are quick to read."""
_FEWEST_TO_EXPLAIN = 4  # Fewer hits fit some other unit by chance.
_FEWEST_TO_REFUSE = 100  # Fewer hits may all be noise.
# These are shares of the checked hits that lie on the config's layers.
_READ_RIGHT = 0.5  # Above it, no other unit or numbering is tried.
_BETTER_READING = 0.8  # Another unit or numbering that reaches it is blamed.
_PRESET_FITS = 0.9  # A preset that reaches it is advised.
_FITS_BY_POSITION = 0.5  # Above it the detector is the config's, since chance puts few hits on thin layers.
_FITS_BY_LABEL = 0.25  # The same holds here, where a hit must also be on the very layer that it names.
_LAYERS_WITH_HITS = 0.75  # If this share of the config's layers has hits, it describes a part of the file's detector.


@dataclass(frozen=True)
class CheckedHits:
    """Some distinct hits, to compare with a config's layers. They are in cm if `unit` is right."""

    r: NDArray[np.float64]
    z: NDArray[np.float64]
    layer: NDArray[Any] | None
    """The layer that each hit names, or None if layers go by position."""
    unit: Unit
    rule: LayerRule

    @classmethod
    def of(cls, rows: RawHits, unit: Unit, rule: LayerRule) -> "CheckedHits":
        step = 1 + int(rows.offsets[-1]) // CHECKED_HITS
        values = {role: column[::step] for role, column in rows.values.items()}
        conversion = Conversion(RawHits(rows.ids[:1], np.array([0, len(values["x"])]), values), str)
        x, y, z = conversion.position(unit)
        r = radius(x, y)
        # Copies of one hit say no more than the hit, and bad values have become 0.
        keep = np.argsort(r + z)  # np.unique would sort stably, which takes ten times as long.
        keep = keep[(np.diff((r + z)[keep], prepend=-np.inf) > 0) & (r[keep] > 0)]
        layer = rule.layer(conversion.label(rule))[keep] if rule.fields else None
        return cls(r[keep], z[keep].astype(np.float64), layer, unit, rule)

    def placed(self, layers: Sequence[Layer], unit: Unit, shift: int = 0) -> NDArray[Any]:
        """The layer of each hit that lies on one, had the file this unit and its layers begun `shift` later."""
        scale = UNITS_PER_CM[self.unit] / UNITS_PER_CM[unit]
        r, z = self.r * scale, self.z * scale
        layer = nearest_layer(r, z, layers) if self.layer is None else self.layer - shift
        return layer[in_accepted_depth(r, z, layer, layers)]

    def share(self, layers: Sequence[Layer], unit: Unit, shift: int = 0) -> float:
        return len(self.placed(layers, unit, shift)) / max(1, len(self.r))


def misreading(checked: CheckedHits, layers: Sequence[Layer]) -> tuple[str, dict[str, Any]] | None:
    """The cause, and the `[input]` keys that mend it, where another unit or numbering fits far better."""
    share = checked.share(layers, checked.unit)
    if share >= _READ_RIGHT or len(checked.r) < _FEWEST_TO_EXPLAIN:
        return None
    readings = product(UNITS_PER_CM, (0, 1, -1) if checked.rule.is_number else (0,))
    best, unit, shift = max(((checked.share(layers, *pair), *pair) for pair in readings), key=lambda entry: entry[0])
    if best < _BETTER_READING:
        return None
    causes: list[str] = []
    keys: dict[str, Any] = {}
    if unit != checked.unit:
        ratio = UNITS_PER_CM[unit] / UNITS_PER_CM[checked.unit]
        distance = f"{ratio:g} times too far out" if ratio > 1 else f"{1 / ratio:g} times too far in"
        causes.append(f"the hits lie {distance}, so they look like {unit} and not {checked.unit}")
        keys["unit"] = unit
    if shift:
        keys["first_layer"] = checked.rule.first + shift
        causes.append(f"the layers look counted from {keys['first_layer']} and not from {checked.rule.first}")
    return "; and ".join(causes), keys


def other_detector(checked: CheckedHits, layers: Sequence[Layer]) -> str | None:
    """What is wrong, where the hits plainly belong to another detector. A config may cover a part of one."""
    placed = checked.placed(layers, checked.unit)
    considered = len(checked.r)
    if checked.layer is None:
        fits = len(placed) >= _FITS_BY_POSITION * considered or len(np.unique(placed)) >= _LAYERS_WITH_HITS * len(
            layers
        )
    else:
        if not checked.rule.is_number:
            considered = int((checked.layer >= 0).sum()) or considered
        fits = len(placed) >= _FITS_BY_LABEL * considered
    if fits or considered < _FEWEST_TO_REFUSE:
        return None
    inner, outer = min(layer.r[0] for layer in layers), max(layer.r[1] for layer in layers)
    return (
        f"only {len(placed) / considered:.0%} of the first hits lie on the config's layers, so the file seems to be "
        f"from another detector: its hits span r = {checked.r.min():.4g} to {checked.r.max():.4g} cm, "
        f"and the config's {len(layers)} layers {inner:.4g} to {outer:.4g} cm"
    )


@dataclass(frozen=True)
class PresetFit:
    name: str
    bz: float
    keys: dict[str, Any]
    """The preset reads the file with these keys of `[input]`."""

    @property
    def options(self) -> str:
        return f"--config {self.name} {input_options(self.keys)}".rstrip()


def input_options(keys: Mapping[str, Any]) -> str:
    return " ".join(f"--set input.{key}={str(value).lower()}" for key, value in keys.items())


def best_preset(checked: CheckedHits, layout: str) -> PresetFit | None:
    """Return the preset on whose layers the hits lie, if there is one. `layout` names that of their file.

    A preset that lists the labels of its layers is made for the layout of its own name, and for no other. Of presets
    with the same layers, the plain one comes first by its name.
    """
    by_position = replace(checked, layer=None)
    fits = []
    for name in preset_names():
        preset = load_config(name)
        if preset.input.layer_labels and name != layout:
            continue
        for unit in UNITS_PER_CM if len(checked.r) >= _FEWEST_TO_EXPLAIN else [checked.unit]:
            if (share := by_position.share(preset.layers, unit)) > _PRESET_FITS:
                keys = ({} if unit == checked.unit else {"unit": unit}) | _numbering(checked, preset.layers, unit)
                fits.append(((name == layout, -len(keys), share), PresetFit(name, preset.field.bz, keys)))
    return max(fits, key=lambda fit: fit[0])[1] if fits else None


def _numbering(checked: CheckedHits, layers: Sequence[Layer], unit: Unit) -> dict[str, Any]:
    """Return the `[input]` keys that give each hit its layer, where the hits are known to lie on these layers."""
    if not checked.rule.is_number or len(checked.rule.fields) > 1:
        return {}
    for shift in (0, 1, -1):
        if checked.share(layers, unit, shift) >= _BETTER_READING:
            return {"first_layer": checked.rule.first + shift} if shift else {}
    return {"layer_by_position": True}
