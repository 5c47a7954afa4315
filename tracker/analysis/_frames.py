"""Which tracks and vertices share a frame, and pairs within frames."""

from collections.abc import Iterator

import numpy as np

from tracker.analysis._result import column
from tracker.arrays import Integers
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


def pairs_in_frames(frame: Integers, other_frame: Integers, block: int) -> Iterator[tuple[Integers, Integers]]:
    """The rows of all pairs that share a frame, in their order, in one or more blocks of at most this size."""
    order = np.argsort(other_frame, kind="stable")
    first, last = (np.searchsorted(other_frame[order], frame, side) for side in ("left", "right"))
    starts = np.append(0, np.cumsum(last - first))
    for start in range(0, max(starts[-1], 1), block):
        pair = np.arange(start, min(start + block, starts[-1]))
        row = np.searchsorted(starts, pair, "right") - 1
        yield row, order[first[row] + pair - starts[row]]
