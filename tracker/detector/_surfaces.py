"""Cylinders and discs. "Depth" is the coordinate across a layer and "span" the one along it."""

from tracker.config import Layer


def accepted_box(layer: Layer) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ranges of r and z outside which a hit is off its layer.

    Along a layer there is much room: the edge rows of the index take what lies a little beyond its ends.
    """
    low, high = layer.span
    span = low - 0.25 * (high - low), high + 0.25 * (high - low)
    r, z = (span, layer.accepted_depth) if layer.is_disc else (layer.accepted_depth, span)
    return (max(r[0], 0.6 * layer.r[0]), r[1]), z
