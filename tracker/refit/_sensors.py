"""The plane, the directions and the errors with which each hit was measured, as the kernels take them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Layer
from tracker.detector import are_discs

_SMALLEST_ERROR, _LARGEST_ERROR = 1e-5, 10.0  # cm
_MODULE_ANGLE = 0.045  # Without a `strip_angle`, the strips of a disc are taken as radial within so many rad.
_BLOCK_ENTRIES = 160_000  # The matrices of one block of tracks have about so many pairs of hits, and so stay small.


class Sensors(NamedTuple):
    """Each array starts with the axes that run over the hits."""

    position: Floats
    axes: Floats
    """The rows are the unit vectors u and v, along which the sensor measures, and its normal."""
    variance: Floats
    """It is along u and v, in cm^2."""
    looseness: Floats
    """This variance, in cm^2, is that of the sensor's place in any direction."""
    layer: Integers
    is_disc: Mask

    def take(self, rows: Any) -> "Sensors":
        return Sensors(*(own[rows] for own in self))


def sensors_of(columns: Mapping[str, NDArray[Any]], layers: Sequence[Layer]) -> Sensors:
    """`columns` are those of `Frames`, for hits that lie on layers. docs/input.md defines the angles."""
    layer = columns["layer"].astype(np.int64)
    position = np.stack([columns[name] for name in "xyz"], axis=1, dtype=np.float64)
    is_disc, zero = are_discs(layers)[layer], np.zeros(len(layer))
    phi = np.arctan2(position[:, 1], position[:, 0])
    phi = np.where(is_disc, phi, columns.get("sensor_phi", phi))
    cos, sin = np.cos(phi), np.sin(phi)
    radial, axial = np.stack([cos, sin, zero], axis=1), np.array([0.0, 0.0, 1.0])
    on_disc = is_disc[:, None]
    axes = [np.stack([-sin, cos, zero], axis=1), np.where(on_disc, radial, axial), np.where(on_disc, axial, radial)]
    for name, first, second in (("strip_angle", 0, 1), ("tilt_u", 0, 2), ("tilt_v", 1, 2)):
        if name in columns:
            angle, a, b = columns[name].astype(np.float64)[:, None], axes[first], axes[second]
            axes[first], axes[second] = a * np.cos(angle) + b * np.sin(angle), b * np.cos(angle) - a * np.sin(angle)

    usual = np.array([own.resolution for own in layers])[layer]
    stated = np.stack([columns.get(name, zero) for name in ("sigma_u", "sigma_v")], axis=1)
    sigma = np.where(stated > 0, np.clip(stated, _SMALLEST_ERROR, _LARGEST_ERROR), usual)
    leak = sigma[:, 1] * np.minimum(usual[:, 0] / usual[:, 1], _MODULE_ANGLE)
    sigma[:, 0] = np.where(
        is_disc & (columns.get("strip_angle", zero) == 0), np.maximum(sigma[:, 0], leak), sigma[:, 0]
    )
    looseness = np.array([own.alignment**2 for own in layers])[layer]
    return Sensors(position, np.stack(axes, axis=1), sigma**2, looseness, layer, is_disc)


def by_length(counts: NDArray[Any], tracks: Integers) -> Iterator[tuple[Integers, Integers]]:
    """Yield blocks of the chosen tracks that have equally many hits, and the places of those among all hits."""
    first = np.cumsum(counts, dtype=np.int64) - counts
    for count in np.unique(counts[tracks]).tolist():
        alike = tracks[counts[tracks] == count]
        for block in np.array_split(alike, min(len(alike), 1 + len(alike) * count**2 // _BLOCK_ENTRIES)):
            yield block, first[block, None] + np.arange(count)
