"""Layers from the positions of hits alone: cut the r-z plane along its empty bands, then join staggered sensors."""

import numpy as np

from tracker.data import NO_LAYER
from tracker.physics import Floats, Integers
from tracker.survey._extent import Extent, measure_extent

_NEIGHBOURS = 8  # hits over which a spacing is averaged; also the fewest that make a layer
_SIGNIFICANT = 40  # spacings in a gap; hits that are spread at random hardly ever leave as wide a one
_DENSE = 30  # the least density of hits on a layer, in units of that of stray hits
_THIN = 0.05  # the thickness of a staggered layer, as a share of its distance from the origin
_ISOLATED = 2.5  # the clearance around a staggered layer, in thicknesses


def cluster_layers(r: Floats, z: Floats) -> Integers:
    """The layer of each hit, or NO_LAYER: cylinders from the inside out, then discs by rising z."""
    points = np.stack([r, z])
    pieces, pending = [], [np.arange(len(r))]
    while pending:
        rows = pending.pop()
        if (below := _cut(points[:, rows])) is not None:
            pending += [rows[below], rows[~below]]
        elif len(rows) >= _NEIGHBOURS:
            pieces.append(rows)
    slabs = [(rows, extent) for rows in pieces if (extent := measure_extent(*points[:, rows])).is_thin]
    stray_density = (len(r) - sum(len(rows) for rows, _ in slabs)) / max(np.ptp(r) * np.ptp(z), 1e-9)
    slabs = [(rows, slab) for rows, slab in slabs if len(rows) > _DENSE * stray_density * slab.thickness * slab.length]
    family = _join_staggered([extent for _, extent in slabs])
    members = [np.concatenate([slabs[i][0] for i in np.flatnonzero(family == name)]) for name in np.unique(family)]
    extents = [measure_extent(*points[:, rows]) for rows in members]
    order = sorted((e.is_disc, round(e.position), e.r, n) for n, e in enumerate(extents))
    layer = np.full(len(r), NO_LAYER)
    for number, (*_, member) in enumerate(order):
        extent = extents[member]
        across, along = (z, r) if extent.is_disc else (r, z)
        # The cuts have left a few hits of the sparse ends in pieces too small to judge.
        near = (abs(across - extent.position) <= _margin(extent)) & (abs(along - np.mean(extent.span)) < extent.length)
        layer[near & (layer == NO_LAYER)] = layer[members[member]] = number
    return layer


def _cut(points: Floats) -> np.ndarray | None:
    """Which points lie below the widest gap in r or z between dense groups, or else beside one."""
    if points.shape[1] <= _NEIGHBOURS + 1:
        return None
    sizes, distance = np.ptp(points, axis=1), np.abs(points).max(axis=1)
    ordered = np.sort(points)
    gaps = np.diff(ordered)
    for axis in (0, 1):
        # Along a layer, the gaps between its sensors or strips do not count.
        least = 0.04 * sizes[axis] if _is_flat(sizes, distance, 1 - axis) else 1e-3 * distance[axis]
        gaps[axis, gaps[axis] <= least] = 0
    spacing = (ordered[:, _NEIGHBOURS:] - ordered[:, :-_NEIGHBOURS]) / _NEIGHBOURS
    none = np.full((2, _NEIGHBOURS), np.inf)
    sides = np.hstack([none, spacing[:, :-1]]), np.hstack([spacing[:, 1:], none])
    for side in (np.maximum(*sides), np.minimum(*sides)):
        if (significant := np.where(gaps > _SIGNIFICANT * side, gaps, 0)).any():
            axis, row = divmod(int(significant.argmax()), gaps.shape[1])
            return np.asarray(points[axis] <= ordered[axis, row])
    return None


def _is_flat(sizes: Floats, distance: Floats, axis: int) -> bool:
    return bool(sizes[axis] < 0.2 * min(distance[axis], sizes[1 - axis]))


def _join_staggered(slabs: list[Extent]) -> Integers:
    """One name for all slabs that together are thin, and far from any other that the same particles cross."""
    family = np.arange(len(slabs))

    def join(numbers: Integers) -> None:
        family[np.isin(family, family[numbers])] = family[numbers[0]]

    for slab in slabs:
        join(_same_surface(slab, slabs))
        nearest = sorted(
            (abs(other.position - slab.position), number)
            for number, other in enumerate(slabs)
            if other.is_disc == slab.is_disc and other.span[0] <= slab.span[1] and slab.span[0] <= other.span[1]
        )
        numbers = np.array([number for _, number in nearest])
        lows, highs = np.array([slabs[number].depth for number in numbers]).T
        for count in range(2, len(numbers)):
            low, high = lows[:count].min(), highs[:count].max()
            clearance = np.maximum(lows[count:] - high, low - highs[count:]).min()
            if high - low < min(_THIN * abs(slab.position), clearance / _ISOLATED):
                join(numbers[:count])
    return family


def _same_surface(slab: Extent, slabs: list[Extent]) -> Integers:
    """The pieces of one cylinder are one layer. A disc may have several rings, and a scrap joins the nearest."""
    level = [
        (abs(sum(other.span) - sum(slab.span)), number)
        for number, other in enumerate(slabs)
        if other.is_disc == slab.is_disc and abs(other.position - slab.position) <= _margin(slab) + _margin(other)
    ]
    numbers = np.array([number for _, number in sorted(level)])
    return numbers[: 2 if slab.hits < 4 * _NEIGHBOURS else 1] if slab.is_disc else numbers


def _margin(slab: Extent) -> float:
    return slab.thickness / 2 + 5e-4 * abs(slab.position)
