"""The layers of a file: by its labels where they name layers, and else from the positions of the hits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import msgspec
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import MOST_LAYERS, Input, Layer, Surface
from tracker.data import NO_LAYER, Frames
from tracker.detector import depth_and_span
from tracker.errors import TrackerError
from tracker.io import Survey
from tracker.survey._strips import strip_layers, strip_length

Range = tuple[float, float]

_THICKEST = 0.3  # of its length, and of its distance from the origin; thicker clouds of hits are no layer
_RING_DEPTH, _RING_WIDTH = 0.1, 0.05  # The strip centres of one ring spread by less than these shares of z and of r.
_TAIL = 0.03  # of the hits at each end of a range, which may be strays
# A tail thins out, so a break in it is a share of the range plus so many mean spacings of the hits.
_LEAST_BREAK, _BREAK_SPACINGS = 0.05, 100


class MeasuredLayer(Surface, frozen=True):
    """The shape and ranges that some hits have."""

    hits: int
    strip_length: float = 0.0
    """This is not 0 if the hits lie at the centres of long strips, in cm."""
    own_errors: Range = (0.0, 0.0)
    """If most hits have their own error along u or v, this is one that few of them exceed. Otherwise it is 0."""

    @property
    def known_errors(self) -> Range:
        """These errors along u and v need no tracks to measure them. The others are 0."""
        return self.own_errors[0], self.own_errors[1] or self.strip_length / math.sqrt(12)

    @property
    def thickness(self) -> float:
        return self.depth[1] - self.depth[0]

    @property
    def is_thin(self) -> bool:
        return self.thickness < _THICKEST * min(abs(self.position), self.length)


def measure_layer(r: Floats, z: Floats) -> MeasuredLayer:
    """A layer is a disc if its hits spread less in z than in r, or if they form one staggered ring of an end cap."""
    r_range, z_range = robust_range(r), robust_range(z)
    depth, distance = z_range[1] - z_range[0], abs(sum(z_range)) / 2
    is_disc = depth < r_range[1] - r_range[0] or (depth < _RING_DEPTH * distance and distance > r_range[1])
    return MeasuredLayer("disc" if is_disc else "cylinder", r_range, z_range, len(r))


def robust_range(values: Floats) -> Range:
    """The range of the central 94 % of the values, and of the rest as far as they follow without a break."""
    ordered = np.sort(values)
    first = int(_TAIL * len(ordered))
    last = len(ordered) - 1 - first
    width = ordered[last] - ordered[first]
    longest_step = width * min(0.5, _LEAST_BREAK + _BREAK_SPACINGS / len(ordered))
    breaks = np.flatnonzero(np.diff(ordered) > longest_step)
    low, high = breaks[breaks < first].max(initial=-1) + 1, breaks[breaks >= last].min(initial=len(ordered) - 1)
    return float(max(ordered[low], ordered[first] - width / 2)), float(min(ordered[high], ordered[last] + width / 2))


_FEWEST_HITS = 3  # with one label; any two lie on a thin layer
# The sensors of a real layer are staggered and tilted. The innermost cylinder is then up to a third of its radius deep,
# and a disc up to a seventh of its distance from the origin. Two neighbouring layers are deeper than these shares.
_DEEPEST_CYLINDER, _DEEPEST_DISC = 0.45, 0.2
_MOST_LEFT_OUT = 0.05  # of the hits; if more have labels that name no layer, the labels mean something else


@dataclass(frozen=True)
class Geometry:
    layers: list[MeasuredLayer]
    frames: Frames
    """With `layer` numbered as `layers` is."""
    input: Input
    notes: list[str]


def find_geometry(name: str, survey: Survey) -> Geometry:
    frames, settings, notes = survey.frames, survey.input, []
    r, z = np.hypot(frames.x, frames.y, dtype=np.float64), frames.z.astype(np.float64)
    if not len(r):
        raise TrackerError(f"{name}: has no hits to measure a detector from")
    layer: Integers | None = None
    if survey.labels:
        layer = frames.layer.astype(np.int64)
        good = np.array([_is_layer(r[layer == n], z[layer == n]) for n in range(len(survey.labels))])
        labels = [label[0] if len(label) == 1 else label for label in survey.labels]
        bad = ", ".join(str(label) for label, is_good in zip(labels, good, strict=True) if not is_good)
        if bad and (settings.layer_edges or np.mean(~good[layer[layer != NO_LAYER]]) > _MOST_LEFT_OUT):
            notes.append(f"the file's layer labels are not used: the hits of {bad} form no single cylinder or disc")
            unlabelled = {"layer": None, "first_layer": 0, "layer_labels": None, "layer_edges": None}
            layer, settings = None, msgspec.structs.replace(settings, layer_by_position=True, **unlabelled)
        elif bad:
            notes.append(f"left out the layer labels {bad}: their hits are too few, or form no cylinder or disc")
            kept = tuple(label for label, is_good in zip(labels, good, strict=True) if is_good)
            settings = msgspec.structs.replace(settings, first_layer=0, layer_labels=kept)
            layer = np.append(np.where(good, np.cumsum(good) - 1, NO_LAYER), NO_LAYER)[layer]
    if layer is None:
        layer = cluster_layers(r, z)
        notes.append(f"layers are found from the positions of the hits; {np.mean(layer == NO_LAYER):.1%} lie on none")
    count = int(layer.max()) + 1
    if not 4 <= count <= MOST_LAYERS:
        raise TrackerError(
            f"{name}: its first {len(r):,} hits form {count} cylinders or discs around the z axis, but tracking needs "
            f"4 to {MOST_LAYERS}; `tracker inspect` shows how the file is read"
        )
    errors = np.array([frames.optional.get(name, np.zeros(len(r))) for name in ("sigma_u", "sigma_v")], np.float64)
    layers = _with_lone_rings([_with_strips(r[layer == n], z[layer == n], errors[:, layer == n]) for n in range(count)])
    if survey.unit_is_assumed:
        _require_usual_size(name, layers)
    return Geometry(layers, replace(frames, layer=layer.astype(np.int16)), settings, notes)


# A tracker starts close to the beam pipe, whose radius is 1 to 6 cm, and ends within its magnet. These are in cm.
_INNERMOST_RADII, _LARGEST_RADIUS = (0.2, 12.0), 300.0


def _require_usual_size(name: str, layers: Sequence[MeasuredLayer]) -> None:
    """Hits do not show their unit, and pT is proportional to it. So cm is assumed only where it is likely."""
    inner, outer = min(layer.r[0] for layer in layers), max(layer.r[1] for layer in layers)
    if not (_INNERMOST_RADII[0] <= inner <= _INNERMOST_RADII[1] and outer <= _LARGEST_RADIUS):
        likely = "m" if inner < _INNERMOST_RADII[0] else "mm" if inner < _LARGEST_RADIUS * 10 else "um"
        raise TrackerError(
            f"{name}: does not give its unit of length, and its layers span r = {inner:.4g} to {outer:.4g}, which is "
            f"unusual in cm. Pass --set input.unit={likely} if that is the unit, or else --set input.unit=cm"
        )


_MOST_HITS = 0.9  # A layer's windows are as wide as this share of its hits need.
_LONG_STRIP = 1.0  # A hit with a larger error along v, in cm, lies at the centre of a strip.


def _with_strips(r: Floats, z: Floats, errors: Floats) -> MeasuredLayer:
    """`errors` has the hits' own, along u and along v."""
    measured = measure_layer(r, z)
    u, v = (float(np.quantile(own, _MOST_HITS)) if np.median(own) > 0 else 0.0 for own in errors)
    span = r if measured.is_disc else z
    if not v:
        return msgspec.structs.replace(measured, strip_length=strip_length(span), own_errors=(u, v))
    # A strip of length L has the error L / sqrt(12), and reaches L / 2 to either side of its hit.
    is_inside = (span >= measured.span[0]) & (span <= measured.span[1])
    reach = (math.sqrt(3) * errors[1] * (errors[1] > _LONG_STRIP))[is_inside]
    ends = float((span[is_inside] - reach).min()), float((span[is_inside] + reach).max())
    return msgspec.structs.replace(_with_span(measured, ends), own_errors=(u, v))


def _with_lone_rings(layers: list[MeasuredLayer]) -> list[MeasuredLayer]:
    """The hits of one ring do not show how long its strips are, so they are taken to be like the nearest others."""
    known = [layer for layer in layers if layer.strip_length]

    def completed(layer: MeasuredLayer) -> MeasuredLayer:
        if not known or any(layer.known_errors) or not layer.is_disc or layer.length > _RING_WIDTH * layer.r[0]:
            return layer
        nearest = min(known, key=lambda other: (not other.is_disc, abs(other.position - layer.position)))
        return msgspec.structs.replace(layer, strip_length=nearest.strip_length)

    return list(map(completed, layers))


def _is_layer(r: Floats, z: Floats) -> bool:
    """A label is believed unless its hits are too deep for one layer, as those of a whole barrel or end cap are."""
    if len(r) < _FEWEST_HITS:
        return False
    measured = measure_layer(r, z)
    if measured.is_disc:
        return measured.thickness < _DEEPEST_DISC * max(abs(measured.position), measured.length)
    return measured.thickness < _DEEPEST_CYLINDER * measured.position


_NEIGHBOURS = 8  # hits over which a spacing is averaged; also the fewest that make a layer
_SIGNIFICANT = 25  # spacings in a gap; hits that are spread at random hardly ever leave as wide a one
_DENSE = 30  # the least density of hits on a layer, in units of that of stray hits
_THIN = 0.05  # the thickness of a staggered layer, as a share of its distance from the origin
_ISOLATED = 2.5  # the clearance around a staggered layer, in thicknesses
_FLAT = 0.2  # as _THICKEST, for a group of hits that is being cut
_GAP_IN_SPAN = 0.04  # of its length; narrower gaps along a flat group lie between its sensors or strips
_GAP_IN_DEPTH = 1e-3  # of the distance from the origin; narrower gaps lie within one sensor
_SEAM = 0.2  # of the radius; a wider gap lies between two detectors, and not between the rings of one disc
_SCRAP_HITS = 4 * _NEIGHBOURS  # a piece of a disc with fewer is no ring of its own


def cluster_layers(r: Floats, z: Floats) -> Integers:
    """The layer of each hit, or NO_LAYER: cylinders from the inside out, then discs by rising z."""
    points, strips = np.stack([r, z]), strip_layers(r, z)
    others = np.delete(np.arange(len(r)), np.concatenate([np.empty(0, np.int64), *strips]))
    members = strips + _without_crossings(_continuous_layers(points, others), points)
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
    is_thin = thickness < _THICKEST * slab.length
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


_CLEARANCE = 0.002  # cm; more than the rounding
# Errors as large as those of a coarse strip detector, so that the first search misses no track. A resolution, along
# r-phi and then along the span, is min(least + slope x r, most).
_COARSE_RESOLUTIONS = ((0.003, 1e-4, 1.0), (0.003, 2e-3, 5.0))
_COARSE_MATERIAL, _COARSE_INEFFICIENCY = 0.015, 0.05
_MOST_PADDING = 0.1  # of a layer's length, and of a disc's inner radius


def generous_layers(layers: Sequence[MeasuredLayer]) -> tuple[Layer, ...]:
    """The layers of a first config: a little longer than their hits show, and with wide errors."""
    generous = []
    for measured in _untangled([_padded(measured) for measured in layers]):
        r, z = _outwards(measured.r), _outwards(measured.z)
        u, v = (min(least + slope * r[1], most) for least, slope, most in _COARSE_RESOLUTIONS)
        own_u, own_v = measured.known_errors
        # Only `alignment` widens the errors that hits bring with them.
        errors = (own_u or u, own_v or v), _COARSE_MATERIAL, _COARSE_INEFFICIENCY, u if own_u else 0.0
        generous.append(Layer(measured.shape, (max(r[0], 0.001), r[1]), z, *errors))
    return tuple(generous)


def _padded(measured: MeasuredLayer) -> MeasuredLayer:
    """The outermost hits fall short of a layer's ends by about their spacing, or by half a strip."""
    (low, high), margin = measured.span, measured.length * min(2 / measured.hits, _MOST_PADDING)
    half_strip = measured.strip_length / 2
    inwards = min(margin, _MOST_PADDING * low) if measured.is_disc else margin
    return _with_span(measured, (low - max(inwards, half_strip), high + max(margin, half_strip)))


def _untangled(layers: list[MeasuredLayer]) -> list[MeasuredLayer]:
    """Tracks would cross a cylinder and a disc that cut through each other in no one order: trim the shortest end."""
    for pair in product(range(len(layers)), repeat=2):
        cylinder, disc = (layers[number] for number in pair)
        if cylinder.is_disc or not disc.is_disc:
            continue
        # How far each end of either sticks out beyond the other, and the span that is left without it.
        ends = [
            (overhang, number, span)
            for number, (low, high), cut in zip(
                pair, (cylinder.span, disc.span), (disc.position, cylinder.position), strict=True
            )
            for overhang, span in ((cut - low, (cut + _CLEARANCE, high)), (high - cut, (low, cut - _CLEARANCE)))
        ]
        overhang, number, span = min(ends)
        if overhang > -_CLEARANCE:
            layers[number] = _with_span(layers[number], span)
    return layers


def _with_span(measured: MeasuredLayer, span: Range) -> MeasuredLayer:
    return msgspec.structs.replace(measured, **{"r" if measured.is_disc else "z": span})


def _outwards(limits: Range) -> Range:
    return math.floor(limits[0] * 1000) / 1000, math.ceil(limits[1] * 1000) / 1000
