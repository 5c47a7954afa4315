"""Finds tracks for a measurement, which tries several configs on the same frames."""

from tracker.conditions import TrackFinder
from tracker.config import Config
from tracker.data import Frames, Output, concatenate
from tracker.pipeline._engine import Engine


def track_finder(threads: int | None = None, max_memory: int | None = None) -> TrackFinder:
    """Every back end gives the same bits. So trials run on the CPU, which has the least to set up for a new config."""

    def find(config: Config, frames: Frames) -> Output:
        with Engine(config, backend="cpu", threads=threads, max_memory=max_memory, on_bad_frame="skip") as engine:
            return concatenate(list(engine.process([frames] if len(frames) else [])))

    return find
