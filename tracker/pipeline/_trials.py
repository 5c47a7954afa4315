"""Finds tracks for a measurement, which tries several configs on the same frames."""

from dataclasses import dataclass

from tracker.conditions import TrackFinder
from tracker.config import Config
from tracker.data import Frames, Output, concatenate
from tracker.pipeline._engine import Engine


@dataclass(frozen=True)
class _CpuFinder:
    threads: int | None
    max_memory: int | None

    def __call__(self, config: Config, frames: Frames) -> Output:
        with Engine(config, backend="cpu", on_bad_frame="skip", **vars(self)) as engine:
            return concatenate(list(engine.process([frames] if len(frames) else [])))

    def prepared(self, config: Config, frames: Frames) -> Frames:
        with Engine(config, backend="cpu", **vars(self)) as engine:
            return engine.prepare(frames)


def track_finder(threads: int | None = None, max_memory: int | None = None) -> TrackFinder:
    """Every back end gives the same bits. So trials run on the CPU, which has the least to set up for a new config."""
    return _CpuFinder(threads, max_memory)
