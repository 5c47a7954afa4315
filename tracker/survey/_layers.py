"""Measured extents into the layers of a config."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Literal

from tracker.config import Layer
from tracker.survey._extent import Extent, Range

_CLEARANCE = 0.002  # cm; more than the rounding


def generous_layers(extents: Sequence[Extent]) -> tuple[Layer, ...]:
    """With errors as large as those of a coarse strip detector."""
    layers = []
    for extent in _untangled([_padded(extent) for extent in extents]):
        r, z = _outwards(extent.r), _outwards(extent.z)
        resolution = min(0.003 + 1e-4 * r[1], 1.0), min(0.003 + 2e-3 * r[1], 5.0)
        shape: Literal["cylinder", "disc"] = "disc" if extent.is_disc else "cylinder"
        layers.append(Layer(shape, (max(r[0], 0.001), r[1]), z, resolution, material=0.015, inefficiency=0.05))
    return tuple(layers)


def _padded(extent: Extent) -> Extent:
    """A sample misses a layer's ends by about the spacing of its hits."""
    (low, high), margin = extent.span, extent.length * min(2 / extent.hits, 0.1)
    return _with_span(extent, (max(low - margin, 0.9 * low) if extent.is_disc else low - margin, high + margin))


def _untangled(extents: list[Extent]) -> list[Extent]:
    """Tracks would cross a cylinder and a disc that cut through each other in no one order: trim the shortest end."""
    for pair in product(range(len(extents)), repeat=2):
        cylinder, disc = (extents[number] for number in pair)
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
            extents[number] = _with_span(extents[number], span)
    return extents


def _with_span(extent: Extent, span: Range) -> Extent:
    return replace(extent, r=span) if extent.is_disc else replace(extent, z=span)


def _outwards(limits: Range) -> Range:
    return math.floor(limits[0] * 1000) / 1000, math.ceil(limits[1] * 1000) / 1000
