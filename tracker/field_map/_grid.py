"""The rows of a field map, in any order, as a regular grid that covers both sides of each axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.physics import FieldGrid

COLUMNS = {4: ("r", "z", "Br", "Bz"), 6: ("x", "y", "z", "Bx", "By", "Bz")}
"""The columns of the two kinds of map, by their count."""

_ROUNDING = 0.02  # A printed coordinate may lie this share of a step from its node.


def grid_of(points: Floats, values: Floats) -> FieldGrid:
    """Takes a point in cm and a field in T for each row. Raises ValueError, with the cause, if they are no grid."""
    grid = _on_grid(points, values, COLUMNS[2 * points.shape[1]])
    return _mirrored(_with_sign_of_br(grid) if grid.is_rz else grid)


def _on_grid(points: Floats, values: Floats, names: Sequence[str]) -> FieldGrid:
    """A node may have several equal rows, since some versions of ACTS write an r-z map again for each bin of phi."""
    lows, steps, numbers = zip(*map(_axis, names, points.T), strict=True)
    shape = tuple(int(own.max()) + 1 for own in numbers)

    def describe(node: Any) -> str:
        places = np.array(lows) + np.array(steps) * np.unravel_index(node, shape)
        return ", ".join(f"{name} = {place:g} cm" for name, place in zip(names, places, strict=False))

    flat = np.ravel_multi_index(numbers, shape)
    filled, first, which = np.unique(flat, return_index=True, return_inverse=True)
    if len(filled) < np.prod(shape):
        missing = np.argmax(np.append(filled, -1) != np.arange(len(filled) + 1))
        raise ValueError(f"is no grid: it has no row for {describe(missing)}")
    if len(clash := np.flatnonzero((np.abs(values[first][which] - values) > 1e-3 * np.abs(values).max()).any(axis=1))):
        raise ValueError(f"is no grid: it has two different rows for {describe(flat[clash[0]])}")
    return FieldGrid(np.array(lows), np.array(steps), values[first].reshape(*shape, -1))


def _axis(name: str, column: Floats) -> tuple[float, float, Integers]:
    """Returns the axis's first node and its step in cm, and the number of each row's node."""
    nodes = np.unique(column)
    gaps = np.diff(nodes)
    count = np.count_nonzero(gaps > _ROUNDING * gaps.max(initial=0))
    if not count:
        raise ValueError(f"is no grid: all its rows have one {name}")
    step = (nodes[-1] - nodes[0]) / count
    place = (column - nodes[0]) / step
    if np.abs(place - np.rint(place)).max() > _ROUNDING:
        raise ValueError(f"is no grid: the steps in {name} are uneven, from {gaps.min():g} to {gaps.max():g} cm")
    return nodes[0], step, np.rint(place).astype(np.int64)


def _with_sign_of_br(grid: FieldGrid) -> FieldGrid:
    """ACTS's writers store |Br|. Its sign follows from div B = 0, as r Br = -(integral of r dBz/dz dr)."""
    br, bz = np.moveaxis(grid.values, -1, 0)
    if br.min() < 0:
        return grid
    r = grid.low[0] + grid.step[0] * np.arange(len(br))
    is_inward = np.cumsum(r[:, None] * np.gradient(bz, axis=1), axis=0) > 0
    return FieldGrid(grid.low, grid.step, np.stack([np.where(is_inward, -br, br), bz], axis=-1))


def _mirrored(grid: FieldGrid) -> FieldGrid:
    """Completes a one-sided map as a solenoid's field: Bz is even in every axis, and Br is radial and odd in z."""
    low, values = grid.low.copy(), grid.values
    signs = {1: (-1, 1)} if grid.is_rz else {0: (-1, 1, 1), 1: (1, -1, 1), 2: (-1, -1, 1)}
    for axis, sign in signs.items():
        # A map is one-sided if its first or its last node lies on the mirror, or half a step from it.
        count, first = values.shape[axis], low[axis] / grid.step[axis]
        last = first + count - 1
        if min(abs(first), abs(first - 0.5)) < _ROUNDING:
            image = np.flip(np.delete(values, [0] if first < 0.25 else [], axis), axis) * sign
            low[axis] -= grid.step[axis] * image.shape[axis]
            values = np.concatenate([image, values], axis)
        elif min(abs(last), abs(last + 0.5)) < _ROUNDING:
            image = np.flip(np.delete(values, [count - 1] if last > -0.25 else [], axis), axis) * sign
            values = np.concatenate([values, image], axis)
    return FieldGrid(low, grid.step, values)
