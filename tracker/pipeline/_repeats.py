"""Continuous readout: finds the hits that are only a hit of the frame before, seen again.

A pixel whose signal outlasts its frame fires in the next one too. Often only some pixels of its cluster do, and the
centre then moves by a part of a pixel. docs/readout.md has the rule.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Layer
from tracker.data import NO_LAYER, Frames

# The window's half axes are so many times the layer's resolution. Two measurements of one point differ by sqrt(2)
# resolutions, so one repeat in 8,000 lies outside. For pixels, that is one or two pitches.
_WINDOW = 6.0
# Hits that are near but not equal count only if a layer has this many times the number that chance gives. That number
# is for hits that are spread evenly, and real ones are up to three times as dense.
_TIMES_CHANCE = 6.0
# A hit with more hits of the frame before at nearly its azimuth is only compared for equality, which bounds the work.
_MOST_CANDIDATES = 256
_ANGLE_BITS = 24
_PER_RAD = 2.0 ** (_ANGLE_BITS - 3)


class _Windows(NamedTuple):
    """Each field has a value for each layer. A window is an ellipsoid, with its half axes in cm."""

    across: Floats
    along: Floats
    """This half axis lies along z on a cylinder, and along r on a disc."""
    is_disc: Mask
    share: Floats
    """A window covers this share of its layer."""
    reach: Integers
    """The keys of two hits in one window differ by at most so much."""

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "_Windows":
        across, along = _WINDOW * np.array([layer.resolution for layer in layers]).T
        area = np.array([math.pi * sum(layer.r) * layer.length for layer in layers])
        angle = np.minimum(1.1 * across / [layer.r[0] for layer in layers], 2)
        reach = (_PER_RAD * angle).astype(np.int64) + 2
        return cls(across, along, np.array([layer.is_disc for layer in layers]), math.pi * across * along / area, reach)


def repeated_hits(frames: Frames, has_neighbour: Mask, layers: Sequence[Layer]) -> Mask:
    """Mark the hits that repeat one of the frame before. `has_neighbour` marks the frames to compare with theirs.

    The earlier hit may itself be a repeat. So a pixel that fires in many frames in a row keeps only its first hit, and
    the verdict on a frame depends on no frame but the one before.
    """
    windows, count = _Windows.of(layers), len(layers)
    frame = np.repeat(np.arange(len(frames)), np.diff(frames.offsets))
    # A group is one layer of one frame. The hits without a layer are in none.
    group = np.where(frames.layer == NO_LAYER, -2 * count, frame * count + frames.layer)
    keys = (group << _ANGLE_BITS) + _angle_keys(frames)
    order = np.argsort(keys)
    keys = keys.take(order)
    places = np.flatnonzero(has_neighbour.take(frame.take(order)) & (keys >= 0))
    rows = order.take(places)
    wanted, reach = keys.take(places) - (count << _ANGLE_BITS), windows.reach.take(frames.layer.take(rows))
    first = np.searchsorted(keys, wanted - reach)
    # Most hits have no candidate, and are spared the second search.
    some = np.flatnonzero(keys.take(first) <= wanted + reach)
    rows, first = rows.take(some), first.take(some)
    candidates = np.searchsorted(keys, (wanted + reach).take(some), "right") - first

    is_near, is_equal = np.zeros((2, len(keys)), np.bool_)
    if (is_crowded := candidates > _MOST_CANDIDATES).any():
        is_equal[rows[is_crowded]] = _has_equal(frames, group, rows[is_crowded], count)
    for later, place in _pairs(rows[~is_crowded], first[~is_crowded], candidates[~is_crowded]):
        later, distance2 = _in_window(frames, windows, later, order.take(place))
        is_near[later], is_equal[later[distance2 == 0]] = True, True

    near = np.flatnonzero(is_near)
    own, sizes = group.take(near), np.diff(np.searchsorted(keys, np.arange(len(frames) * count + 1) << _ANGLE_BITS))
    chance = sizes.take(own) * sizes.take(own - count) * windows.share.take(own % count)
    is_equal[near[np.bincount(own).take(own) > _TIMES_CHANCE * chance]] = True
    return is_equal


def _angle_keys(frames: Frames) -> Integers:
    """Return a number that falls as |phi| rises, by at most _PER_RAD in one rad. It has no jump at phi = pi."""
    x, y = frames.x.astype(np.float64), frames.y
    return np.asarray(_PER_RAD * (4 + x / np.maximum(np.abs(x) + np.abs(y), 1e-30)), np.int64)


def _pairs(rows: Integers, first: Integers, counts: Integers) -> Iterator[tuple[Integers, Integers]]:
    """Yield each row with the `counts` places from its `first` on, with one place for each row at a time."""
    order = np.argsort(-counts.astype(np.int16), kind="stable")
    rows, first = rows.take(order), first.take(order)
    for turn, done in enumerate(np.cumsum(np.bincount(counts))[:-1].tolist()):
        yield rows[: len(rows) - done], first[: len(rows) - done] + turn


def _in_window(frames: Frames, windows: _Windows, later: Integers, earlier: Integers) -> tuple[Integers, Floats]:
    """Return the later hits that lie in the window of their earlier one, and their squared distances in cm^2."""
    with np.errstate(over="ignore"):
        dz = frames.z.take(later) - frames.z.take(earlier)
    close = np.flatnonzero(np.abs(dz) <= np.maximum(windows.along, windows.across).take(frames.layer.take(later)))
    later, earlier, layer = later.take(close), earlier.take(close), frames.layer.take(later.take(close))
    (x, x0), (y, y0) = (axis.take([later, earlier]).astype(np.float64) for axis in (frames.x, frames.y))
    dz2 = dz.take(close).astype(np.float64) ** 2
    distance2 = (x - x0) ** 2 + (y - y0) ** 2 + dz2
    along2 = np.where(windows.is_disc[layer], (np.sqrt(x * x + y * y) - np.sqrt(x0 * x0 + y0 * y0)) ** 2, dz2)
    is_inside = along2 / windows.along[layer] ** 2 + (distance2 - along2) / windows.across[layer] ** 2 <= 1
    return later[is_inside], distance2[is_inside]


def _has_equal(frames: Frames, group: Integers, rows: Integers, layer_count: int) -> Mask:
    """Tell for each of these hits whether the frame before has one on its layer at exactly its position."""
    wanted = group[rows] - layer_count
    earlier = np.flatnonzero(np.isin(group, wanted))
    both = np.append(rows, earlier)
    # Adding 0 turns -0 into 0.
    table = np.stack([np.append(wanted, group[earlier]), *(axis[both] + 0 for axis in (frames.x, frames.y, frames.z))])
    kinds = np.unique(table, axis=1, return_inverse=True)[1].ravel()
    return np.isin(kinds[: len(rows)], kinds[len(rows) :])
