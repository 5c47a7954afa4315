"""The shape, ranges and strips that the hits of one layer have, and a first config's layers that hold them."""

import math
from collections.abc import Sequence
from itertools import product

import msgspec
import numpy as np

from tracker.arrays import Floats
from tracker.config import Layer, Surface
from tracker.survey._strips import strip_length

Range = tuple[float, float]

THICKEST = 0.3  # of its length, and of its distance from the origin; thicker clouds of hits are no layer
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
    def has_long_strips(self) -> bool:
        return self.known_errors[1] > _LONG_STRIP

    @property
    def thickness(self) -> float:
        return self.depth[1] - self.depth[0]

    @property
    def is_ring(self) -> bool:
        """This is true if the hits spread too little to show a surface, as the strip centres of one ring do."""
        return self.length < _RING_WIDTH * self.r[0]

    @property
    def is_thin(self) -> bool:
        return self.thickness < THICKEST * min(abs(self.position), self.length)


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


_MOST_HITS = 0.9  # A layer's windows are as wide as this share of its hits need.
_LONG_STRIP = 1.0  # A hit with a larger error along v, in cm, lies at the centre of a strip.


def with_strips(r: Floats, z: Floats, errors: Floats) -> MeasuredLayer:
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


def with_lone_rings(layers: list[MeasuredLayer]) -> list[MeasuredLayer]:
    """The hits of one ring do not show how long its strips are, so they are taken to be like the nearest others."""
    known = [layer for layer in layers if layer.strip_length]

    def completed(layer: MeasuredLayer) -> MeasuredLayer:
        if not known or any(layer.known_errors) or not (layer.is_disc and layer.is_ring):
            return layer
        nearest = min(known, key=lambda other: (not other.is_disc, abs(other.position - layer.position)))
        return msgspec.structs.replace(layer, strip_length=nearest.strip_length)

    return list(map(completed, layers))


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
