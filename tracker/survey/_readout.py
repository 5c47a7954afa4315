"""The sign of a continuous readout: tracks that begin in one frame and go on in the next."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from tracker.config import Config
from tracker.data import Frames
from tracker.survey._beam import find_tracks

_HITS_IN_EACH = 2  # one hit of the other frame may be chance that fills a hole
_LEAST_SHARE = 0.005  # of the tracks
_TIMES_CHANCE, _SIGMAS = 3, 5


def spanning_share(frames: Frames, config: Config) -> float | None:
    """The share of the tracks that span two consecutive frames, or None if chance explains them."""
    if len(frames) < 3:
        return None
    trial = replace(config, passes=config.passes[:1], readout=replace(config.readout, continuous=True))
    spanning, tracks = _spanning(dataclasses.replace(frames, hit_index=None, first_hit=0), trial)
    if spanning <= _LEAST_SHARE * tracks:
        return None
    by_chance = _spanning(_with_other_neighbours(frames), trial)[0]
    return spanning / tracks if spanning > _TIMES_CHANCE * by_chance + _SIGMAS * np.sqrt(by_chance + 1) else None


def _spanning(frames: Frames, config: Config) -> tuple[int, int]:
    """How many tracks have several hits in each of two frames, and how many there are. Hit indices must be rows."""
    found = find_tracks(config, frames)
    track = np.repeat(np.arange(len(found.hit_counts)), found.hit_counts)
    is_late = frames.ids[np.searchsorted(frames.offsets, found.hit_index, "right") - 1] != found.tracks["frame"][track]
    late = np.bincount(track[is_late], minlength=len(found.hit_counts))
    return int((np.minimum(late, found.hit_counts - late) >= _HITS_IN_EACH).sum()), len(late)


def _with_other_neighbours(frames: Frames) -> Frames:
    """Every other frame, and then the rest. No hit is late by two frames."""
    order = np.r_[0 : len(frames) : 2, 1 : len(frames) : 2]
    rows = np.concatenate([np.arange(frames.offsets[own], frames.offsets[own + 1]) for own in order])
    return frames.with_columns(
        {name: column[rows] for name, column in frames.columns.items()},
        ids=np.arange(len(frames)),
        offsets=np.append(0, np.cumsum(np.diff(frames.offsets)[order])),
        faults={place: frames.faults[own] for place, own in enumerate(order.tolist()) if own in frames.faults},
        hit_index=None,
        first_hit=0,
    )
