"""How often a track crosses a layer and leaves no hit."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.config import Layer
from tracker.physics import Floats
from tracker.survey._tracks import TrackHits

_EDGE = 0.03  # of a layer's length, within which a track may have passed outside it
_PRIOR_CROSSINGS = 30
_LEAST = 0.01  # a hit may also go to another track


def measure_inefficiency(layers: Sequence[Layer], tracks: TrackHits) -> tuple[Layer, ...]:
    """Only a layer between two hits can be judged; the first and last get the mean of the others."""
    r, z = np.abs(tracks.plane), tracks.z
    stiff = tracks.radius >= np.median(tracks.radius)
    step = np.flatnonzero((np.diff(tracks.track) == 0) & (np.diff(tracks.layer) != 0) & stiff[tracks.track[1:]])
    between = (step[:-1] + 1)[np.diff(tracks.track[step]) == 0]
    found, holes = np.zeros((2, len(layers)))
    for number, layer in enumerate(layers):
        across, along = (z, r) if layer.is_disc else (r, z)
        low, high = np.sort([across[step], across[step + 1]], axis=0)
        over = step[(low < layer.depth[0]) & (high > layer.depth[1])]
        over = over[~np.isin(tracks.track[over], tracks.track[tracks.layer == number])]
        share = (layer.position - across[over]) / (across[over + 1] - across[over])
        crossing = along[over] + share * (along[over + 1] - along[over])
        holes[number] = _count_inside(layer, crossing)
        found[number] = _count_inside(layer, along[between[tracks.layer[between] == number]])
    mean = holes.sum() / max(holes.sum() + found.sum(), 1)
    chances = np.maximum((holes + _PRIOR_CROSSINGS * mean) / (holes + found + _PRIOR_CROSSINGS), _LEAST)
    return tuple(replace(layer, inefficiency=float(chance)) for layer, chance in zip(layers, chances, strict=True))


def _count_inside(layer: Layer, along: Floats) -> int:
    margin = _EDGE * (layer.span[1] - layer.span[0])
    return int(np.sum((along > layer.span[0] + margin) & (along < layer.span[1] - margin)))
