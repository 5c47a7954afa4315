"""Hits held in memory, so that no reading is timed."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tracker.data import Frames


def hit_count(chunks: Iterable[Frames]) -> int:
    return sum(int(frames.offsets[-1] - frames.offsets[0]) for frames in chunks)


def some_frames(frames: Frames, start: int, stop: int) -> Frames:
    """A view of the frames at positions `start:stop`."""
    faults = {number - start: cause for number, cause in frames.faults.items() if start <= number < stop}
    return replace(frames, ids=frames.ids[start:stop], offsets=frames.offsets[start : stop + 1], faults=faults)


def leading_frames(frames: Frames, hits: int) -> Frames:
    """As many frames as have at most `hits` hits, and at least one."""
    fitting = int(np.searchsorted(frames.offsets - frames.offsets[0], hits, "right")) - 1
    return some_frames(frames, 0, max(fitting, 1))


def first_chunks(chunks: Iterable[Frames], hits: int) -> list[Frames]:
    """The first frames of a stream, up to about `hits` hits."""
    held = []
    for frames in chunks:
        held.append(leading_frames(frames, hits))
        if (hits := hits - hit_count([frames])) <= 0:
            break
    return held


def fullest_batch(chunks: Iterable[Frames], hits: int, frame_count: int | None) -> Frames:
    """The batch of `frame_count` frames, or else of about `hits` hits, that has the most hits."""
    batches = []
    for rest in chunks:
        while len(rest):
            batches.append(some_frames(rest, 0, frame_count) if frame_count else leading_frames(rest, hits))
            rest = some_frames(rest, len(batches[-1]), len(rest))
    return max(batches, key=lambda batch: hit_count([batch]))
