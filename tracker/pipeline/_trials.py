"""Finds tracks for a measurement, which tries several configs on the same frames."""

from dataclasses import dataclass

from tracker.conditions import TrackFinder
from tracker.config import Config
from tracker.data import Frames, Output, concatenate
from tracker.pipeline._engine import Engine
from tracker.pipeline._preparation import steps_before_index


@dataclass(frozen=True)
class _CpuFinder:
    threads: int | None
    max_memory: int | None

    def __call__(self, config: Config, frames: Frames) -> Output:
        with Engine(config, backend="cpu", on_bad_frame="skip", **vars(self)) as engine:
            return concatenate(list(engine.process([frames] if len(frames) else [])))

    def prepared(self, config: Config, frames: Frames) -> Frames:
        for step in steps_before_index(config, has_filters=False):
            frames = step(frames)
        return frames


def track_finder(threads: int | None = None, max_memory: int | None = None) -> TrackFinder:
    """Every back end gives the same bits. So trials run on the CPU, which has the least to set up for a new config."""
    return _CpuFinder(threads, max_memory)
