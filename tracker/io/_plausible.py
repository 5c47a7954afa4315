"""Whether a sample of hits lies on the config's layers, and if not, which misreading would explain it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import UNITS_PER_CM, Layer, Unit
from tracker.io._convert import Conversion
from tracker.io._layers import LayerRule, nearest_layer, on_layer, radius
from tracker.io._rows import Rows

SAMPLE_HITS = 10_000
_FEWEST_TO_EXPLAIN = 4
_FEWEST_TO_REFUSE = 100


@dataclass(frozen=True)
class Sample:
    """Distinct hits, in cm if `unit` is right."""

    r: NDArray[np.float64]
    z: NDArray[np.float64]
    layer: NDArray[Any] | None
    """None where layers go by position."""
    unit: Unit
    rule: LayerRule

    @classmethod
    def of(cls, rows: Rows, unit: Unit, rule: LayerRule) -> "Sample":
        step = 1 + int(rows.offsets[-1]) // SAMPLE_HITS
        values = {role: column[::step] for role, column in rows.values.items()}
        conversion = Conversion(Rows(rows.ids[:1], np.array([0, len(values["x"])]), values), str)
        x, y, z = conversion.position(unit)
        r = radius(x, y)
        # Copies of one hit say no more than the hit, and bad values have become 0.
        _, keep = np.unique(r + z, return_index=True)
        keep = keep[r[keep] > 0]
        layer = rule.layer(conversion.label(rule))[keep] if rule.fields else None
        return cls(r[keep], z[keep].astype(np.float64), layer, unit, rule)

    def placed(self, layers: Sequence[Layer], unit: Unit, shift: int = 0) -> NDArray[Any]:
        """The layer of each hit that lies on one, had the file this unit and its layers begun `shift` later."""
        scale = UNITS_PER_CM[self.unit] / UNITS_PER_CM[unit]
        r, z = self.r * scale, self.z * scale
        layer = nearest_layer(r, z, layers) if self.layer is None else self.layer - shift
        return layer[on_layer(r, z, layer, layers)]

    def share(self, layers: Sequence[Layer], unit: Unit, shift: int = 0) -> float:
        return len(self.placed(layers, unit, shift)) / max(1, len(self.r))


def misreading(sample: Sample, layers: Sequence[Layer]) -> tuple[str, dict[str, Any]] | None:
    """The cause, and the `[input]` keys that mend it, where another unit or numbering fits far better."""
    share = sample.share(layers, sample.unit)
    if share >= 0.5 or len(sample.r) < _FEWEST_TO_EXPLAIN:
        return None
    readings = product(UNITS_PER_CM, (0, 1, -1) if sample.rule.is_number else (0,))
    best, unit, shift = max(((sample.share(layers, *pair), *pair) for pair in readings), key=lambda entry: entry[0])
    if best < 0.8:
        return None
    causes: list[str] = []
    keys: dict[str, Any] = {}
    if unit != sample.unit:
        ratio = UNITS_PER_CM[unit] / UNITS_PER_CM[sample.unit]
        distance = f"{ratio:g} times too far out" if ratio > 1 else f"{1 / ratio:g} times too far in"
        causes.append(f"the hits lie {distance}, so they look like {unit} and not {sample.unit}")
        keys["unit"] = unit
    if shift:
        keys["first_layer"] = sample.rule.first + shift
        causes.append(f"the layers look counted from {keys['first_layer']} and not from {sample.rule.first}")
    return "; and ".join(causes), keys


def other_detector(sample: Sample, layers: Sequence[Layer]) -> str | None:
    """What is wrong, where the hits plainly belong to another detector. A config may cover a part of one."""
    placed = sample.placed(layers, sample.unit)
    considered = len(sample.r)
    if sample.layer is None:
        fits = len(placed) >= considered / 2 or len(np.unique(placed)) >= 0.75 * len(layers)
    else:
        if not sample.rule.is_number:
            considered = int((sample.layer >= 0).sum()) or considered
        fits = len(placed) >= considered / 4
    if fits or considered < _FEWEST_TO_REFUSE:
        return None
    inner, outer = min(layer.r[0] for layer in layers), max(layer.r[1] for layer in layers)
    return (
        f"only {len(placed) / considered:.0%} of the first hits lie on the config's layers, so the file seems to be "
        f"from another detector: its hits span r = {sample.r.min():.4g} to {sample.r.max():.4g} cm, "
        f"and the config's {len(layers)} layers {inner:.4g} to {outer:.4g} cm"
    )
