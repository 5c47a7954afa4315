"""Layers of long strips: how their flat modules are laid out, and the hit that a struck strip gives."""

import math
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Layer
from tracker.data import Columns
from tracker.errors import TrackerError

_FEWEST_SECTORS = 8
_ROUNDING = 1e-9  # A range that is too thin or too long by this much, in cm or in rows, still counts as exact.


class StripLayout(NamedTuple):
    """Sectors lie at two depths in turn, and fill their layer's range of depth. Lengths are in cm."""

    sectors: int
    rows: int
    even_depth: float
    odd_depth: float
    """These are the depths midway between a module's faces: the distance of its plane from the axis, or its z."""
    gap: float
    """The depth of the stereo face less that of the first one. It is 0 for a module with one face."""
    stereo_angle: float


def strip_layout(number: int, layer: Layer) -> StripLayout | None:
    if not (strips := layer.strips):
        return None
    radius = sum(layer.r) / 2
    sectors = max(_FEWEST_SECTORS, 2 * math.ceil(math.pi * radius / strips.width))
    gap = strips.gap if strips.stereo_angle else 0.0
    # The edges of a flat module on a cylinder lie further out than its middle.
    middle_over_edge = 1.0 if layer.is_disc else math.cos(math.pi / sectors)
    low, high = layer.depth[0] + gap / 2, layer.depth[1] * middle_over_edge - gap / 2
    if high < low - _ROUNDING:
        needed = math.ceil(100 * (layer.depth[0] + gap) / middle_over_edge) / 100
        raise TrackerError(
            f"layers.{number}.{'z' if layer.is_disc else 'r'} is too thin for the flat modules of its strips; "
            f"let it reach from {layer.depth[0]:g} to at least {needed:g}"
        )
    rows = max(1, math.ceil(layer.length / strips.length - _ROUNDING))
    return StripLayout(sectors, rows, low, high, math.copysign(gap, layer.position), strips.stereo_angle)


def strip_centres(points: Columns, on_disc: Mask, depth: Floats, span: Floats) -> Columns:
    """Return x, y, z and `sensor_phi` of the middle of the strip through each point, which has a `strip_angle` a.

    The middles of a module's strips lie at one `span`, in the plane at `depth`. On a cylinder, a strip moves by
    -tan(a) around the layer for each cm in z. On a disc it has the angle a to the radius through its middle C, so
    its point P lies at the distance t from C:

    P = C (1 + t exp(-ia) / |C|),  t = sqrt(|P|^2 - |C|^2 sin^2 a) - |C| cos a
    """
    point, angle, normal = points["x"] + 1j * points["y"], points["strip_angle"], np.exp(1j * points["sensor_phi"])
    around = (point / normal).imag + (points["z"] - span) * np.tan(angle)
    middle = (depth + 1j * around) * normal

    point, angle, r = point[on_disc], angle[on_disc], span[on_disc]
    along = np.sqrt(np.maximum(np.abs(point) ** 2 - (r * np.sin(angle)) ** 2, 0)) - r * np.cos(angle)
    middle[on_disc] = r * np.exp(1j * np.angle(point / (r + along * np.exp(-1j * angle))))
    return {
        "x": middle.real,
        "y": middle.imag,
        "z": np.where(on_disc, depth, span),
        "sensor_phi": np.where(on_disc, np.angle(middle), points["sensor_phi"]),
    }
