"""Measures whether a readout is continuous: tracks then begin in one frame and go on in the next."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from tracker.conditions._sample import TrackFinder
from tracker.config import Config
from tracker.data import Frames

FEWEST_FRAMES = 3
"""A frame is compared with the next one, and with the one after that."""

_HITS_IN_EACH = 2  # One hit of the other frame may be chance that fills a hole.
_LEAST_SHARE = 0.005  # If a smaller share of the tracks or hits goes on, joining frames would gain nothing.
_TIMES_CHANCE, _SIGMAS = 3, 5


def continuous_share(frames: Frames, config: Config, find: TrackFinder) -> float | None:
    """Return the share of the tracks or hits that go on in the next frame, or None if chance explains them."""
    if len(frames) < FEWEST_FRAMES:
        return None
    if _is_no_chance(repeated := _repeats(frames, 1), _repeats(frames, 2), len(frames.x)):
        return repeated / len(frames.x)
    trial = replace(config, passes=config.passes[:1], readout=replace(config.readout, continuous=True))
    spanning, tracks = _spanning(dataclasses.replace(frames, hit_index=None, first_hit=0), trial, find)
    if not _is_no_chance(spanning, 0, tracks):
        return None
    by_chance = _spanning(_with_other_neighbours(frames), trial, find)[0]
    return spanning / tracks if _is_no_chance(spanning, by_chance, tracks) else None


def _is_no_chance(count: int, by_chance: int, total: int) -> bool:
    return bool(count > max(_LEAST_SHARE * total, _TIMES_CHANCE * by_chance + _SIGMAS * np.sqrt(by_chance + 1)))


def _repeats(frames: Frames, distance: int) -> int:
    """Count the hits that come again at the very same place so many frames later. A hot pixel does at any distance."""
    x, y, z = (column.view(np.uint32).astype(np.uint64) for column in (frames.x, frames.y, frames.z))
    # The odd factor spreads the bits of z over the key, so that different places hardly ever share one.
    keys = (x << np.uint64(32) | y) + z * np.uint64(0x9E3779B97F4A7C15)
    keys += np.repeat(np.arange(len(frames), dtype=np.uint64), np.diff(frames.offsets))
    keys.sort()
    distinct = keys[np.diff(keys, prepend=keys[:1] - np.uint64(1)) != 0]  # np.unique takes twenty times as long.
    return len(np.intersect1d(distinct + np.uint64(distance), distinct, assume_unique=True))


def _spanning(frames: Frames, config: Config, find: TrackFinder) -> tuple[int, int]:
    """Count the tracks that have several hits in each of two frames, and all tracks. Hit indices must be rows."""
    found = find(config, frames)
    track = np.repeat(np.arange(len(found.hit_counts)), found.hit_counts)
    is_late = frames.ids[np.searchsorted(frames.offsets, found.hit_index, "right") - 1] != found.tracks["frame"][track]
    late = np.bincount(track[is_late], minlength=len(found.hit_counts))
    return int((np.minimum(late, found.hit_counts - late) >= _HITS_IN_EACH).sum()), len(late)


def _with_other_neighbours(frames: Frames) -> Frames:
    """Return every other frame, and then the rest. No hit is late by two frames."""
    order = np.r_[0 : len(frames) : 2, 1 : len(frames) : 2]
    rows = np.concatenate([np.arange(frames.offsets[own], frames.offsets[own + 1]) for own in order])
    return frames.with_columns(
        {name: column[rows] for name, column in frames.columns.items()},
        offsets=np.append(0, np.cumsum(np.diff(frames.offsets)[order])),
        faults={place: frames.faults[own] for place, own in enumerate(order.tolist()) if own in frames.faults},
        hit_index=None,
        first_hit=0,
    )
