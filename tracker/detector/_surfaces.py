"""Cylinders and discs: which hits lie on them, and where lines and helices cross them.

"Depth" is the coordinate across a layer: r on a cylinder, z on a disc. "Span" is the other one, along it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Layer, Surface
from tracker.data import NO_LAYER
from tracker.physics import Helices

ETA_GRID = np.linspace(-6, 6, 1200)
"""A detector's coverage is probed in these directions. Their count is even, so that no line is parallel to a disc."""

_END_MARGIN = 0.25  # The edge rows of the index take hits up to this share of a layer's length beyond its ends.
_LEAST_RADIUS = 0.6  # Hits lie beyond this share of their layer's radius, and so outside the beam, which is within 0.5.
_OFF_CENTRE_WEIGHT = 1e-3  # This weight is so small that it only decides between layers whose ranges both hold a hit.


def radius(x: NDArray[Any], y: NDArray[Any]) -> Floats:
    # The last bit of hypot differs between platforms, and that of sqrt does not.
    return np.asarray(np.sqrt(np.square(x, dtype=np.float64) + np.square(y, dtype=np.float64)))


def are_discs(layers: Sequence[Surface]) -> Mask:
    return np.array([layer.is_disc for layer in layers])


def depth_and_span(is_disc: bool | Mask, r: NDArray[Any], z: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns depth and span in cm. `is_disc` is one value for all points, or one for each."""
    if isinstance(is_disc, np.ndarray):
        return np.where(is_disc, z, r), np.where(is_disc, r, z)
    return (z, r) if is_disc else (r, z)


def accepted_box(layer: Layer) -> tuple[tuple[float, float], tuple[float, float]]:
    """Returns the ranges of r and z, in cm, outside which a hit is off its layer, and is not tracked."""
    low, high = layer.span
    span = low - _END_MARGIN * layer.length, high + _END_MARGIN * layer.length
    r, z = (span, layer.accepted_depth) if layer.is_disc else (layer.accepted_depth, span)
    return (max(r[0], _LEAST_RADIUS * layer.r[0]), r[1]), z


def in_accepted_depth(r: NDArray[Any], z: NDArray[Any], layer: NDArray[Any], layers: Sequence[Layer]) -> Mask:
    """Tests only the depth of `accepted_box`, since a file also fits a config whose layers are shorter than its own."""
    known = (layer >= 0) & (layer < len(layers))
    number = np.where(known, layer, 0)
    low, high = np.array([one.accepted_depth for one in layers])[number].T
    depth, _ = depth_and_span(are_discs(layers)[number], r, z)
    return np.asarray(known & (depth >= low) & (depth <= high))


def nearest_layer(r: NDArray[Any], z: NDArray[Any], layers: Sequence[Layer]) -> NDArray[np.int16]:
    """Gives each hit the nearest of the layers whose depth and span, widened by the tolerance, hold it."""
    nearest = np.full(len(r), NO_LAYER, np.int16)
    least = np.full(len(r), np.inf)
    for number, layer in enumerate(layers):
        depth, span = depth_and_span(layer.is_disc, r, z)
        low, high = layer.accepted_depth
        rows = np.flatnonzero((depth >= low) & (depth <= high))
        depth = depth[rows].astype(np.float64)
        beyond = _outside(span[rows].astype(np.float64), layer.span)
        distance = _outside(depth, layer.depth) + beyond + _OFF_CENTRE_WEIGHT * np.abs(depth - layer.position)
        better = (beyond <= high - layer.depth[1]) & (distance < least[rows])
        nearest[rows[better]] = number
        least[rows[better]] = distance[better]
    return nearest


def _outside(values: Floats, limits: tuple[float, float]) -> Floats:
    return np.maximum(np.maximum(limits[0] - values, values - limits[1]), 0.0)


def clear_of_ends(layer: Layer, span: Floats, edge: float) -> Mask:
    """Tells whether each point is on the layer, and at least the share `edge` of its length from both ends."""
    return np.asarray(np.abs(span - sum(layer.span) / 2) <= (0.5 - edge) * layer.length)


def helix_crosses(layer: Layer, helices: Helices, edge: float) -> Mask:
    """Tells whether each track passes through the layer in its first quarter turn, clear of the ends."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if layer.is_disc:
            path = (layer.position - helices.z0) / helices.tan_lambda
            span = np.hypot(*helices.position(path)[:2])
        else:
            path = helices.path_to_radius(layer.position)
            span = helices.z0 + path * helices.tan_lambda
    return np.asarray(clear_of_ends(layer, span, edge) & (path > 0) & (path * np.abs(helices.curvature) < np.pi / 2))


def line_crossing(layer: Surface, z0: Floats | float, tan_lambda: Floats) -> tuple[Floats, Floats]:
    """Returns the radius and span at which each line z = z0 + r tan_lambda crosses the layer. A miss has r = NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        r = (layer.position - z0) / tan_lambda if layer.is_disc else layer.position
    span = np.asarray(r if layer.is_disc else z0 + r * tan_lambda)
    return np.where((span >= layer.span[0]) & (span <= layer.span[1]), r, np.nan), span


def crossing_radii(layers: Sequence[Layer], z0: float, eta: Floats) -> Floats:
    """Returns the radius at which each line from `z0` on the axis (row) crosses each layer (column), or NaN."""
    tan_lambda = np.sinh(eta)
    return np.stack([line_crossing(layer, z0, tan_lambda)[0] for layer in layers], axis=1)


def layers_crossed(layers: Sequence[Layer], z0: Floats | float, eta: Floats) -> Integers:
    """Counts the layers that each line from `z0` on the axis crosses."""
    tan_lambda = np.sinh(eta)
    return np.asarray(np.sum([np.isfinite(line_crossing(layer, z0, tan_lambda)[0]) for layer in layers], axis=0))
