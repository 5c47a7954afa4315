"""From what a file says about a hit to a layer of the config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import LabelField, Layer
from tracker.data import NO_LAYER


@dataclass(frozen=True)
class LayerRule:
    """With no `fields`, layers go by position. Otherwise by `labels`, by `edges`, or by number from `first`."""

    fields: tuple[LabelField, ...] = ()
    first: int = 0
    labels: tuple[tuple[int, ...], ...] = ()
    edges: tuple[int, ...] = ()

    @property
    def is_number(self) -> bool:
        return bool(self.fields) and not self.labels and not self.edges

    def describe(self) -> str:
        if not self.fields:
            return "by position"
        spelled = ", ".join(map(str, self.fields))
        return f"by ranges of {spelled}" if self.edges else f"by {spelled}"

    def label(self, columns: Sequence[NDArray[Any]]) -> list[NDArray[np.int64]]:
        """The numbers of each hit's label, from the whole numbers in the columns of `fields`."""
        return [_bits(column, field.bits) for column, field in zip(columns, self.fields, strict=True)]

    def layer(self, label: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
        """May lie outside the config. Only a label that `labels` lacks gives NO_LAYER on purpose."""
        if self.edges:
            ranges = np.searchsorted(self.edges, label[0], "right") - 1
            return np.where(ranges < len(self.edges) - 1, ranges, NO_LAYER)
        if not self.labels:
            return label[0] - self.first
        distinct, inverse = distinct_rows(label)
        numbers = {known: number for number, known in enumerate(self.labels)}
        return np.array([numbers.get(tuple(row), NO_LAYER) for row in distinct.tolist()], np.int64)[inverse]


def _bits(column: NDArray[Any], bits: tuple[int, int] | None) -> NDArray[np.int64]:
    values = column.astype(np.int64)
    if bits is None:
        return values
    low, high = bits
    return ((values.view(np.uint64) >> np.uint64(low)) & np.uint64(2 ** (high - low) - 1)).view(np.int64)


def distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`np.unique` of rows with its inverse, for columns of whole numbers; many times faster than with `axis`."""
    inverse = np.zeros(len(columns[0]), np.int64)
    first = inverse[:0]
    for column in columns:
        values, rank = np.unique(column, return_inverse=True)
        _, first, inverse = np.unique(inverse * len(values) + rank, return_index=True, return_inverse=True)
    return np.stack([column[first].astype(np.int64) for column in columns], axis=1), inverse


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
