"""Opens the inputs of a job, and reads ranges of their frames."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

from tracker.conditions import Settled
from tracker.config import Config
from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.io import (
    FramePerEntry,
    HitSource,
    open_hits,
)
from tracker.pipeline import halo_frames


class OpenInputs:
    """Keeps the last input open, since opening may mean an index of all its rows."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._last: tuple[object, HitSource] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, name: str, config: Config) -> HitSource:
        key = name, config.input, config.layers  # Nothing else of a config changes how its hits are read.
        if self._last is None or self._last[0] != key:
            self.close()
            self._last = key, self._stack.enter_context(open_hits(name, config))
        return self._last[1]

    def close(self) -> None:
        self._last = None
        self._stack.close()


def numbered_by_entry(source: HitSource) -> bool:
    """Say whether the frame ids are entry numbers, because the file has no ids of its own."""
    framing = source.source.framing
    return isinstance(framing, FramePerEntry) and framing.is_numbered_by_entry


def count_hits(source: HitSource) -> int:
    return sum(len(frames.x) for frames in source.frames()) if source.n_hits is None else source.n_hits


def hits_per_frame(source: HitSource) -> float:
    """Return the mean number of hits in a frame. Where counting means reading it all, the first frames serve."""
    if source.n_hits is not None:
        return source.n_hits / source.n_frames
    frames = next(source.frames())
    return len(frames.x) / len(frames)


@dataclass(frozen=True)
class FrameRange:
    """A range holds the frames at positions `start:stop` of one input."""

    name: str
    identity: Any
    start: int
    stop: int
    hits_per_frame: float
    """This estimate sizes the tasks of a cluster. It is 0 without one."""
    frame_offset: int
    hit_offset: int
    """The inputs before this one add these offsets to its frame ids and hit indices."""
    conditions: Settled
    is_parsed_whole: bool = False
    """This is true if opening the input costs as much as reading all of it."""
    is_whole: bool = False
    """This is true if the range has all frames of its input."""

    @property
    def config(self) -> Config:
        return self.conditions.config

    @property
    def n_frames(self) -> int:
        return self.stop - self.start

    def renumber(self, output: Output) -> Output:
        """Continue frame numbers and hit indices from the inputs before this one."""
        return output.shifted({"frame": self.frame_offset, "hit": self.hit_offset})


def read_range(frame_range: FrameRange, sources: OpenInputs, chunk_hits: int, threads: int = 1) -> Iterator[Frames]:
    """Yield the range in chunks, between the neighbouring frames (the halo) that a continuous readout needs."""
    source, start, stop = sources.open(frame_range.name, frame_range.config), frame_range.start, frame_range.stop
    if source.identity != frame_range.identity:
        raise TrackerError(f"{frame_range.name}: changed during the run")
    before, after = halo_frames(frame_range.config)
    parts = [(max(start - before, 0), start), (start, stop), (stop, min(stop + after, source.n_frames))]
    is_first = True
    for (first, last), is_halo in zip(parts, (True, False, True), strict=True):
        for frames in source.frames(first, last, chunk_hits, threads) if first < last else ():
            yield replace(frames, is_halo=is_halo, is_first=is_first)
            is_first = False
