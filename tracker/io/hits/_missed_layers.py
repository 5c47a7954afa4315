"""Finds the layers of a config that the hits miss as a whole, since the config has them in another place."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Layer
from tracker.data import NO_LAYER
from tracker.detector import depth_and_span, in_accepted_depth, nearest_layer
from tracker.io.hits._plausibility import CheckedHits

# Noise is spread out, whereas the hits of a layer lie in a shell that is no thicker than the layer's accepted depth.
_FEWEST_IN_SHELL = 10  # Fewer hits may share a shell by chance.
_FEWEST_SCATTERED = 100  # So many hits of one label are no noise, even if they form no shell.
_NEARLY_NONE = 0.1  # A layer that holds under this share of the hits that are meant for it has only strays.
# Where layers go by position, a layer's hits are sought within this share of its r or z on either side.
_REACH = 0.5
_SHELL_SHARE = 0.2  # A shell holds this share of the unplaced hits within reach, which may be those of several layers.
_MOST_NAMED = 6


def missed_layers(checked: CheckedHits, layers: Sequence[Layer]) -> str | None:
    """Name each layer that its hits miss, and say where they lie. A layer without hits is not missed."""
    placed = nearest_layer(checked.r, checked.z, layers) if checked.layer is None else checked.layer
    if np.count_nonzero(~in_accepted_depth(checked.r, checked.z, placed, layers)) < _FEWEST_IN_SHELL:
        return None
    causes = []
    for number, layer in enumerate(layers):
        depth, span = depth_and_span(layer.is_disc, checked.r, checked.z)
        own = depth[placed == number]
        if checked.layer is None:
            found = _unplaced_shell(layer, own, depth[(placed == NO_LAYER) & _within(span, layer.span)])
        else:
            found = _labelled_shell(layer, own)
        if found is not None:
            axis, (low, high) = "z" if layer.is_disc else "r", layer.depth
            causes.append(f"layer {number} is at {axis} = {low:g} to {high:g} cm, but its hits at {found:.4g} cm")
    if not causes:
        return None
    more = f"; and so for {len(causes) - _MOST_NAMED} more layers" if len(causes) > _MOST_NAMED else ""
    return f"the hits miss whole layers of the config: {'; '.join(causes[:_MOST_NAMED])}{more}"


def _within(values: Floats, limits: tuple[float, float]) -> Mask:
    return (values >= limits[0]) & (values <= limits[1])


def _labelled_shell(layer: Layer, depth: Floats) -> float | None:
    """Return the depth in cm of the hits that name this layer, if most of them lie together outside it."""
    low, high = layer.accepted_depth
    off = depth[~_within(depth, (low, high))]
    if len(off) < _FEWEST_IN_SHELL or 2 * len(off) <= len(depth):
        return None
    middle = float(np.quantile(off, 0.5, method="lower"))
    in_shell = np.count_nonzero(np.abs(off - middle) <= (high - low) / 2)
    is_shell = in_shell >= _FEWEST_IN_SHELL and 2 * in_shell > len(depth)
    is_bare = len(off) >= _FEWEST_SCATTERED and len(depth) - len(off) < _NEARLY_NONE * len(depth)
    return middle if is_shell or is_bare else None


def _unplaced_shell(layer: Layer, own: Floats, unplaced: Floats) -> float | None:
    """Return the depth in cm of the nearest shell of hits on no layer, if this layer has next to none of its own.

    A config may leave out layers of a detector. Their hits form shells too, but its own layers then have hits.
    """
    (low, high), (inner, outer) = layer.accepted_depth, layer.depth
    near = np.sort(unplaced[np.abs(unplaced - layer.position) <= _REACH * abs(layer.position)])
    if len(near) < _FEWEST_IN_SHELL:
        return None
    # The outer half of the tolerance may hold the fringe of a shell that lies just beyond it.
    held = np.count_nonzero(_within(own, ((low + inner) / 2, (high + outer) / 2)))
    starts, stops = (np.searchsorted(near, near + side * (high - low) / 2, "right") for side in (-1, 1))
    least = max(_FEWEST_IN_SHELL, _SHELL_SHARE * len(near), (held + 1) / _NEARLY_NONE, len(own))
    if not len(shells := np.flatnonzero(stops - starts >= least)):
        return None
    nearest = shells[np.abs(near[shells] - layer.position).argmin()]
    return float(np.median(near[starts[nearest] : stops[nearest]]))
