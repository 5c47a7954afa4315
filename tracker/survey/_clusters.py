"""The layers of hits that have no labels, from the empty bands in the r-z plane."""

from itertools import permutations

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.data import NO_LAYER
from tracker.detector import depth_and_span
from tracker.survey._measured import THICKEST, MeasuredLayer, measure_layer
from tracker.survey._strips import strip_layers

_NEIGHBOURS = 8  # hits over which a spacing is averaged; also the fewest that make a layer
_SIGNIFICANT = 25  # spacings in a gap; hits that are spread at random hardly ever leave as wide a one
_DENSE = 30  # the least density of hits on a layer, in units of that of stray hits
_THIN = 0.05  # the thickness of a staggered layer, as a share of its distance from the origin
_ISOLATED = 2.5  # the clearance around a staggered layer, in thicknesses
_FLAT = 0.2  # as THICKEST, for a group of hits that is being cut
_GAP_IN_SPAN = 0.04  # of its length; narrower gaps along a flat group lie between its sensors or strips
_GAP_IN_DEPTH = 1e-3  # of the distance from the origin; narrower gaps lie within one sensor
_SEAM = 0.2  # of the radius; a wider gap lies between two detectors, and not between the rings of one disc
_SCRAP_HITS = 4 * _NEIGHBOURS  # a piece of a disc with fewer is no ring of its own


def cluster_layers(r: Floats, z: Floats) -> Integers:
    """The layer of each hit, or NO_LAYER: cylinders from the inside out, then discs by rising z."""
    points, strips = np.stack([r, z]), strip_layers(r, z)
    others = np.delete(np.arange(len(r)), np.concatenate([np.empty(0, np.int64), *strips]))
    continuous = _without_scraps(_without_crossings(_continuous_layers(points, others), points), strips, points)
    members = strips + continuous
    layers = [measure_layer(*points[:, rows]) for rows in members]
    step = min(1.0, 0.01 * np.abs(points).max(initial=1e-9))  # rings at about one z are numbered by radius
    order = [n for *_, n in sorted((e.is_disc, round(e.position / step), e.r, n) for n, e in enumerate(layers))]
    layer = np.full(len(r), NO_LAYER)
    for number, member in enumerate(order):
        layer[members[member]] = number
    # The cuts have left a few hits in pieces too small to judge: within a layer's ranges, or at its sparse ends.
    for reach in (0.5, 1.0):
        for number, member in enumerate(order):
            if member >= len(strips):
                rest = np.flatnonzero(layer == NO_LAYER)
                layer[rest[_are_near(layers[member], points[:, rest], reach)]] = number
    return layer


def _are_near(layer: MeasuredLayer, points: Floats, reach: float) -> Mask:
    """Which points lie at the layer's depth, and within `reach` times its length from its middle."""
    depth, span = depth_and_span(layer.is_disc, points[0], points[1])
    is_level = abs(depth - layer.position) <= _margin(layer)
    return np.asarray(is_level & (abs(span - sum(layer.span) / 2) <= reach * layer.length))


def _without_crossings(members: list[Integers], points: Floats) -> list[Integers]:
    """The cuts around a disc go on through the cylinders beside it, and may leave a few hits with the wrong one."""
    layers = [measure_layer(*points[:, rows]) for rows in members]
    kept = []
    for rows, layer in zip(members, layers, strict=True):
        own, is_shared = points[:, rows], np.zeros(len(rows), bool)
        for other in (other for other in layers if other.is_disc != layer.is_disc):
            is_shared |= _are_near(other, own, 0.5)
        kept.append(rows[~is_shared] if is_shared.sum() < min(_NEIGHBOURS, len(rows) / 4) else rows)
    return kept


def _without_scraps(members: list[Integers], strips: list[Integers], points: Floats) -> list[Integers]:
    """Join the pieces that the cuts have left of one layer. One within a layer of `strips` is added to that."""
    whole = [measure_layer(*points[:, rows]) for rows in strips]
    kept = []
    for rows in members:
        holders = [n for n, layer in enumerate(whole) if _are_near(layer, points[:, rows], 0.5).mean() > 0.5]
        if holders:
            strips[holders[0]] = np.append(strips[holders[0]], rows)
        else:
            kept.append(rows)
    layers, family = [measure_layer(*points[:, rows]) for rows in kept], np.arange(len(kept))
    for (first, one), (second, other) in permutations(enumerate(layers), 2):
        is_level = one.is_disc and abs(sum(other.z) / 2 - one.position) <= _margin(one) and np.ptp(other.z) < one.length
        if is_level and max(one.r[0], other.r[0]) - min(one.r[1], other.r[1]) < _GAP_IN_SPAN * other.r[0]:
            family[family == family[second]] = family[first]
    return [np.concatenate([kept[i] for i in np.flatnonzero(family == name)]) for name in np.unique(family)]


def _continuous_layers(points: Floats, hits: Integers) -> list[Integers]:
    """Cuts the r-z plane along its empty bands into slabs, then joins those that are staggered sensors of one layer."""
    pieces, pending = [], [hits]
    while pending:
        rows = pending.pop()
        if (below := _cut(points[:, rows])) is not None:
            pending += [rows[below], rows[~below]]
        elif len(rows) >= _NEIGHBOURS:
            pieces.append(rows)
    slabs = [(rows, measured) for rows in pieces if (measured := measure_layer(*points[:, rows])).is_thin]
    stray_density = (len(hits) - sum(len(rows) for rows, _ in slabs)) / max(np.ptp(points, axis=1).prod(), 1e-9)
    slabs = [(rows, slab) for rows, slab in slabs if len(rows) > _DENSE * stray_density * slab.thickness * slab.length]
    members, rest = [], np.setdiff1d(hits, np.concatenate([hits[:0], *(rows for rows, _ in slabs)]), True)
    for rows, slab in slabs:
        is_beside = _on_sparse_sensors(slab, points[:, rest], stray_density)
        members.append(np.append(rows, rest[is_beside]))
        rest = rest[~is_beside]
    family = _join_staggered([measure_layer(*points[:, rows]) for rows in members])
    return [np.concatenate([members[i] for i in np.flatnonzero(family == name)]) for name in np.unique(family)]


def _on_sparse_sensors(slab: MeasuredLayer, points: Floats, stray_density: float) -> Mask:
    """Which of the hits on no slab lie on sensors that are staggered against this one, and had too few to make one."""
    depth, span = depth_and_span(slab.is_disc, points[0], points[1])
    is_beside = (abs(depth - slab.position) < _THIN / 2 * abs(slab.position)) & (
        abs(span - np.mean(slab.span)) < slab.length
    )
    thickness = np.ptp([*slab.depth, *depth[is_beside]])
    is_thin = thickness < THICKEST * slab.length
    is_dense = is_beside.sum() > max(1, _DENSE * stray_density * thickness * slab.length)
    return np.asarray(is_beside & (is_thin and is_dense))


def _cut(points: Floats) -> np.ndarray | None:
    """Which points lie below the widest gap in r or z between dense groups, or else beside one."""
    if points.shape[1] <= _NEIGHBOURS + 1:
        return None
    sizes, distance = np.ptp(points, axis=1), np.abs(points).max(axis=1)
    ordered = np.sort(points)
    gaps = np.diff(ordered)
    for axis in (0, 1):
        least = _GAP_IN_SPAN * sizes[axis] if _is_flat(sizes, distance, 1 - axis) else _GAP_IN_DEPTH * distance[axis]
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
    return bool(sizes[axis] < _FLAT * min(distance[axis], sizes[1 - axis]))


def _join_staggered(slabs: list[MeasuredLayer]) -> Integers:
    """One name for all slabs that together are thin, and far from any other that the same particles cross."""
    family = np.arange(len(slabs))

    def join(numbers: Integers) -> None:
        family[np.isin(family, family[numbers])] = family[numbers[0]]

    for slab in slabs:
        join(_same_surface(slab, slabs))
        nearest = sorted(
            (abs(other.position - slab.position), number)
            for number, other in enumerate(slabs)
            if other.is_disc == slab.is_disc and _spans_meet(slab, other)
        )
        numbers = np.array([number for _, number in nearest])
        lows, highs = np.array([slabs[number].depth for number in numbers]).T
        for count in range(2, len(numbers)):
            low, high = lows[:count].min(), highs[:count].max()
            clearance = np.maximum(lows[count:] - high, low - highs[count:]).min()
            if high - low < min(_THIN * abs(slab.position), clearance / _ISOLATED):
                join(numbers[:count])
    return family


def _spans_meet(slab: MeasuredLayer, other: MeasuredLayer) -> bool:
    """Whether they overlap, or are rings of a disc between which a few hits may have left a gap by chance."""
    start = max(slab.span[0], other.span[0])
    gap = start - min(slab.span[1], other.span[1])
    spacing = max(slab.length / slab.hits, other.length / other.hits)
    return gap <= (min(_NEIGHBOURS * spacing, _SEAM * start) if slab.is_disc else 0)


def _same_surface(slab: MeasuredLayer, slabs: list[MeasuredLayer]) -> Integers:
    """The pieces of one cylinder are one layer. A disc may have several rings, and a scrap joins the nearest."""
    level = [
        (abs(sum(other.span) - sum(slab.span)), number)
        for number, other in enumerate(slabs)
        if other.is_disc == slab.is_disc and abs(other.position - slab.position) <= _margin(slab) + _margin(other)
    ]
    numbers = np.array([number for _, number in sorted(level)])
    return numbers[: 2 if slab.hits < _SCRAP_HITS else 1] if slab.is_disc else numbers


def _margin(slab: MeasuredLayer) -> float:
    return slab.thickness / 2 + _GAP_IN_DEPTH / 2 * abs(slab.position)


_CELLS = 64  # The r-z plane is divided into so many rows and columns.
_CLUMP = 10  # A cell with so many times the mean number of hits, and as many at least, holds sensors and not strays.


def unexplained(r: Floats, z: Floats, layer: Integers) -> Mask:
    """Mark the hits that lie on sensors but on no whole layer: in a clump with no layer, or on a lone ring."""
    is_ring = [measure_layer(r[layer == number], z[layer == number]).is_ring for number in range(layer.max() + 1)]
    row, column = ((_CELLS * (own - own.min()) / (np.ptp(own) + 1e-6)).astype(int) for own in (r, z))
    cell, is_left = row * (_CELLS + 1) + column, layer == NO_LAYER
    counts = np.bincount(cell, is_left)[cell]
    return np.asarray(
        (is_left & (counts > _CLUMP * max(is_left.sum() / _CELLS**2, 1))) | np.array([*is_ring, False])[layer]
    )
