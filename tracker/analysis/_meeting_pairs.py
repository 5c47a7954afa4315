"""Finds where helices come near enough for a fit to a common point, and the pairs of opposite tracks that do."""

from collections.abc import Iterator

import numpy as np

from tracker.analysis._decay_fit import SLIDE
from tracker.analysis._frames import pairs_in_frames
from tracker.analysis._states import (
    PHI,
    Q_OVER_PT,
    States,
    T,
    X,
    Y,
    local_curvature,
    momentum_of,
    on_helix,
    path_to_point,
)
from tracker.arrays import Floats, Integers, Points
from tracker.detector import MagneticField

_PAIRS_PER_BLOCK = 50_000  # This many pairs are held at a time, which bounds the memory.
_WIDEST_GAP = 1.0  # No fit is tried for two helices that stay further apart than this, in cm.
_FIELD_MARGIN = 0.2  # In an uneven field, a path may differ from its helix by this share of the helix's bend.


def meeting_pairs(
    field: MagneticField, states: States, frame: Integers, reach: float
) -> Iterator[tuple[Integers, Integers, Floats]]:
    """Yield the rows of a positive and a negative track whose helices nearly meet, and the paths of both to that place.

    The place lies within the radius `reach`. It and the paths are in cm, in the x-y plane.
    """
    values, curvature = states.values, local_curvature(field, states.values)
    centre = _centres(values, curvature)
    positive, negative = np.flatnonzero(values[Q_OVER_PT] > 0), np.flatnonzero(values[Q_OVER_PT] < 0)
    for first, second in pairs_in_frames(frame[positive], frame[negative], _PAIRS_PER_BLOCK):
        pair = np.stack([positive[first], negative[second]])
        point, gap = _circle_crossings(centre[pair], 1 / np.abs(curvature[pair]))
        with np.errstate(invalid="ignore"):
            which, near = np.nonzero((np.abs(point) < reach) & (gap < _WIDEST_GAP + _FIELD_MARGIN * np.abs(point)))
        pair, point = pair[:, near], point[which, near]
        paths = path_to_point(values[:, pair], curvature[pair], point.real, point.imag)
        there = on_helix(values[:, pair], curvature[pair], paths)
        bend = np.abs(curvature[pair]) * paths**2 / 2 * (1 + there[T] ** 2)
        widest = _WIDEST_GAP + (0 if field.uniform else _FIELD_MARGIN * bend.sum(axis=0))
        meet = _distance_of_tangents(there) < widest
        yield pair[0, meet], pair[1, meet], paths[:, meet]


def likely_meetings(field: MagneticField, values: Floats) -> tuple[Integers, Floats]:
    """Return one or two places at which the daughters of each decay may meet: its number, and each daughter's path.

    `values` has the axes (parameter, daughter, decay). The places that are tried are the z axis, where the states lie,
    and the crossings of each daughter's circle with the next one's. Those count at which the tracks spread least.
    """
    curvature = local_curvature(field, values)
    centre, radius = _centres(values, curvature), 1 / np.abs(curvature)
    points, _ = _circle_crossings(np.stack([centre[:-1], centre[1:]]), np.stack([radius[:-1], radius[1:]]))
    points = np.concatenate([np.zeros_like(centre[:1]), *points])[:, None]
    paths = path_to_point(values, curvature, points.real, points.imag)
    spread = np.nan_to_num(np.sqrt(on_helix(values, curvature, paths)[:3].var(axis=2).sum(axis=0)), nan=np.inf)
    decays, best = np.arange(values.shape[2]), spread.argmin(axis=0)
    # The fit slides to the first place from any other that is near it.
    is_apart = np.abs(paths - paths[best, :, decays].T).max(axis=1) > _WIDEST_GAP
    others = np.where(is_apart & (spread < spread.min(axis=0) + _WIDEST_GAP / 2), spread, np.inf)
    twice = np.flatnonzero(np.isfinite(others.min(axis=0)))
    decays, place = np.append(decays, twice), np.append(best, others.argmin(axis=0)[twice])
    return decays, paths[place, :, decays].T


def paths_to(field: MagneticField, values: Floats, point: Floats) -> Floats:
    """Return the path of each state's helix to its closest approach to a point, in x-y."""
    return path_to_point(values, local_curvature(field, values), point[X], point[Y])


def _centres(values: Floats, curvature: Floats) -> Points:
    return np.asarray(values[X] + 1j * values[Y] + 1j * np.exp(1j * values[PHI]) / curvature)


def _circle_crossings(centre: Points, radius: Floats) -> tuple[Points, Floats]:
    """Return the two points that two circles share, and the width of the gap between the circles, in cm.

    Circles that do not cross have the middle of their gap as the first point, and NaN as the second.
    """
    axis = centre[1] - centre[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        distance = np.abs(axis)
        along = (distance**2 + radius[0] ** 2 - radius[1] ** 2) / (2 * distance)
        across = np.sqrt(radius[0] ** 2 - along**2)
        ends = np.sign(along) * radius[0], distance + np.sign(along - distance) * radius[1]
        is_apart = np.isnan(across)
        offsets = np.stack([np.where(is_apart, (ends[0] + ends[1]) / 2, along + 1j * across), along - 1j * across])
        return centre[0] + offsets * axis / distance, np.where(is_apart, np.abs(ends[0] - ends[1]), 0)


def _distance_of_tangents(there: Floats) -> Floats:
    """Return how near two straight tracks come, in cm, with a penalty for sliding along them.

    For a gap g, unit directions a and b, and slides s and t, that is the root of the least value of
    |g + s a - t b|^2 + (s^2 + t^2) (_WIDEST_GAP / SLIDE)^2.
    """
    gap, momenta = there[:3, 0] - there[:3, 1], momentum_of(there)
    a, b = np.moveaxis(momenta * np.abs(there[Q_OVER_PT]), 1, 0)
    aa, ab, bb, a_gap, b_gap = ((u * v).sum(axis=0) for u, v in ((a, a), (a, b), (b, b), (a, gap), (b, gap)))
    aa, bb = (own + (_WIDEST_GAP / SLIDE) ** 2 for own in (aa, bb))
    saved = (bb * a_gap**2 - 2 * ab * a_gap * b_gap + aa * b_gap**2) / (aa * bb - ab**2)
    return np.asarray(np.sqrt(np.maximum((gap**2).sum(axis=0) - saved, 0)))
