"""Resolution, material and inefficiency of every layer, from the hits of tracks."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats
from tracker.conditions import ALIGNMENT, AROUND, MATERIAL, Likelihood, TrackHits, sizes_of
from tracker.config import Layer
from tracker.detector import clear_of_ends, depth_and_span

_FIRST_SHARE = 0.1  # The fit of `alignment` starts from this share of the variance along u.
_WORTH_ALIGNMENT = 1.1  # It is kept if the median chi2 is so many times as large without it.


def first_sizes(likelihood: Likelihood) -> Floats:
    """Return the layers' own. Hits may scatter along v by a tenth more than is known, and so along u by `alignment`."""
    sizes = sizes_of(likelihood.layers)
    sizes[:MATERIAL] *= np.where(likelihood.known > 0, [[0.0], [0.01]], 1.0)
    return sizes


def calibrate(likelihood: Likelihood, tries_alignment: bool = False) -> tuple[Layer, ...]:
    """Return the layers with the most likely errors and thicknesses.

    A resolution that is known stays. If the hits scatter more than it allows, `alignment` takes the rest along u. The
    rest along v is fitted only so that it does not pass for material. Where no resolution is known, modules that are
    out of place show by an error through the layer. If the tracks do as well without it, no layer gets an `alignment`.
    """
    start, known = first_sizes(likelihood), likelihood.known
    is_tried = tries_alignment or known[AROUND].any() or start[ALIGNMENT].any()
    first = _FIRST_SHARE * (start[AROUND] + known[AROUND] ** 2) * is_tried
    start[ALIGNMENT] = np.where(start[ALIGNMENT] > 0, start[ALIGNMENT], first)
    is_free = np.ones(start.shape, bool)
    is_free[AROUND], is_free[ALIGNMENT] = known[AROUND] == 0, is_tried
    sizes = likelihood.fit(start, is_free)
    without = sizes.copy()
    without[:MATERIAL] += sizes[ALIGNMENT] * (known == 0)
    without[ALIGNMENT] = 0
    if is_tried and likelihood.chi2_ratio(without, sizes) < _WORTH_ALIGNMENT:
        sizes = without
    errors = np.where(known > 0, known, np.sqrt(sizes[:MATERIAL]))
    return tuple(
        replace(layer, resolution=(u, v), material=thickness, alignment=alignment**0.5)
        for layer, (u, v, thickness, alignment) in zip(
            likelihood.layers, np.concatenate([errors, sizes[MATERIAL:]]).T.tolist(), strict=True
        )
    )


_EDGE = 0.03  # of a layer's length, within which a track may have passed outside it
_PRIOR_CROSSINGS = 30  # at the mean of all layers, which steady a layer that few tracks cross
_LEAST_INEFFICIENCY = 0.01  # even on a perfect layer, a hit may go to another track


def measure_inefficiency(layers: Sequence[Layer], tracks: TrackHits) -> tuple[Layer, ...]:
    """Only a layer between two hits can be judged; the first and last get the mean of the others."""
    r, z = np.abs(tracks.xy), tracks.z
    stiff = tracks.radius >= np.median(tracks.radius)
    step = np.flatnonzero((np.diff(tracks.track) == 0) & (np.diff(tracks.layer) != 0) & stiff[tracks.track[1:]])
    between = (step[:-1] + 1)[np.diff(tracks.track[step]) == 0]
    found, holes = np.zeros((2, len(layers)))
    for number, layer in enumerate(layers):
        depth, span = depth_and_span(layer.is_disc, r, z)
        low, high = np.sort([depth[step], depth[step + 1]], axis=0)
        over = step[(low < layer.depth[0]) & (high > layer.depth[1])]
        over = over[~np.isin(tracks.track[over], tracks.track[tracks.layer == number])]
        share = (layer.position - depth[over]) / (depth[over + 1] - depth[over])
        crossing = span[over] + share * (span[over + 1] - span[over])
        holes[number] = clear_of_ends(layer, crossing, _EDGE).sum()
        found[number] = clear_of_ends(layer, span[between[tracks.layer[between] == number]], _EDGE).sum()
    mean = holes.sum() / max(holes.sum() + found.sum(), 1)
    chances = np.maximum((holes + _PRIOR_CROSSINGS * mean) / (holes + found + _PRIOR_CROSSINGS), _LEAST_INEFFICIENCY)
    return tuple(replace(layer, inefficiency=float(chance)) for layer, chance in zip(layers, chances, strict=True))
