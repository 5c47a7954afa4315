"""Cylinders and discs. "Depth" is the coordinate across a layer and "span" the one along it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import Layer
from tracker.data import NO_LAYER


def accepted_box(layer: Layer) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ranges of r and z outside which a hit is off its layer.

    Along a layer there is much room: the edge rows of the index take what lies a little beyond its ends.
    """
    low, high = layer.span
    span = low - 0.25 * (high - low), high + 0.25 * (high - low)
    r, z = (span, layer.accepted_depth) if layer.is_disc else (layer.accepted_depth, span)
    return (max(r[0], 0.6 * layer.r[0]), r[1]), z


def radius(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    # Not hypot, whose last bit differs between platforms.
    return np.asarray(np.sqrt(np.square(x, dtype=np.float64) + np.square(y, dtype=np.float64)))


def nearest_layer(r: NDArray[Any], z: NDArray[Any], layers: Sequence[Layer]) -> NDArray[np.int16]:
    """The nearest layer among those that accept the hit, across them and with the same margin along them."""
    nearest = np.full(len(r), NO_LAYER, np.int16)
    least = np.full(len(r), np.inf)
    for number, layer in enumerate(layers):
        across, along = (z, r) if layer.is_disc else (r, z)
        low, high = layer.accepted_depth
        rows = np.flatnonzero((across >= low) & (across <= high))
        depth = across[rows].astype(np.float64)
        beyond = _outside(along[rows].astype(np.float64), layer.span)
        # The last term decides between layers whose ranges overlap.
        distance = _outside(depth, layer.depth) + beyond + 1e-3 * np.abs(depth - layer.position)
        better = (beyond <= high - layer.depth[1]) & (distance < least[rows])
        nearest[rows[better]] = number
        least[rows[better]] = distance[better]
    return nearest


def _outside(values: NDArray[np.float64], limits: tuple[float, float]) -> NDArray[np.float64]:
    return np.maximum(np.maximum(limits[0] - values, values - limits[1]), 0.0)


def on_layer(r: NDArray[Any], z: NDArray[Any], layer: NDArray[Any], layers: Sequence[Layer]) -> NDArray[np.bool_]:
    """Whether each hit lies within the accepted depth of its layer."""
    known = (layer >= 0) & (layer < len(layers))
    number = np.where(known, layer, 0)
    low, high = np.array([one.accepted_depth for one in layers])[number].T
    across = np.where(np.array([one.is_disc for one in layers])[number], z, r)
    return np.asarray(known & (across >= low) & (across <= high))
