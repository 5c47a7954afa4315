"""Finds the tracks and vertices that share a frame, the tracks that share a config, and pairs within frames."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracker.analysis._result import StoredResult, column, stored_parts
from tracker.arrays import Integers
from tracker.config import Config
from tracker.errors import TrackerError
from tracker.pipeline import Result


def frame_keys(result: Result, table: str) -> Integers:
    """For each row of "tracks", "vertices" or "frames", a number that only the rows of its frame have."""
    ids, own = column(result.frames, "frame", np.int64), column(getattr(result, table), "frame", np.int64)
    if len(np.unique(ids)) == len(ids):
        return own
    # Several inputs with event ids of their own may repeat them.
    keys = np.repeat(np.arange(len(ids)), 1 if table == "frames" else column(result.frames, f"n_{table}", np.int64))
    if not np.array_equal(ids[keys], own):
        raise TrackerError(f"frame ids repeat, so all {table} are needed to tell their frames; choose rows afterwards")
    return keys


def frame_rows(result: Result) -> Integers:
    """Return the row of `frames` in which each track lies."""
    keys = frame_keys(result, "frames")
    order = np.argsort(keys)
    return order.take(np.searchsorted(keys[order], frame_keys(result, "tracks")), mode="clip")


def tracks_by_config(result: Result) -> list[tuple[Config, Integers]]:
    """Return each config that has made tracks, with their rows. Without tracks there is one config, with no rows."""
    parts, numbers = stored_parts(result), dict[Config, int]()
    of_part = [numbers.setdefault(part.config, len(numbers)) for part in parts]
    if len(numbers) < 2 or not len(result.tracks):
        return [(result.config, np.arange(len(result.tracks)))]
    assert isinstance(result, StoredResult)
    of_track = np.repeat(of_part, [part.n_frames for part in parts])[
        frame_rows(replace(result, frames=result.all_frames))
    ]
    groups = np.split(np.argsort(of_track, kind="stable"), np.cumsum(np.bincount(of_track)))
    return [(config, rows) for config, rows in zip(numbers, groups, strict=False) if len(rows)]


def pairs_in_frames(frame: Integers, other_frame: Integers, block: int) -> Iterator[tuple[Integers, Integers]]:
    """The rows of all pairs that share a frame, in their order, in one or more blocks of at most this size."""
    order = np.argsort(other_frame, kind="stable")
    first, last = (np.searchsorted(other_frame[order], frame, side) for side in ("left", "right"))
    starts = np.append(0, np.cumsum(last - first))
    for start in range(0, max(starts[-1], 1), block):
        pair = np.arange(start, min(start + block, starts[-1]))
        row = np.searchsorted(starts, pair, "right") - 1
        yield row, order[first[row] + pair - starts[row]]
