"""Timed and traced runs of an engine, and whether they give the same bits."""

import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import xxhash

from tracker.data import Frames, Output, concatenate
from tracker.pipeline import Engine
from tracker.runtime import Interval

WARM_UPS = 2
"""The first sizes the buffers and prepares the steps, and the second captures any graph."""


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def text(self, digits: int, scale: float = 1.0) -> str:
        median, low, high = (f"{value * scale:,.{digits}f}" for value in self)
        return f"{median} ({low} to {high})"


@dataclass(frozen=True)
class Run:
    seconds: float
    launch_seconds: float
    """The host's time to enqueue one step, with its share of the records and waits."""
    digests: dict[str, bytes]
    """Of each column of the output."""
    intervals: list[Interval]
    """Empty unless the engine traces."""


def timed_run(engine: Engine, chunks: Sequence[Frames]) -> Run:
    """From hits in host memory to output columns in host memory."""
    dispatcher = engine.dispatcher
    enqueue_seconds, steps = dispatcher.enqueue_seconds, dispatcher.steps_enqueued
    traced = dispatcher.tracer.intervals if dispatcher.tracer else []
    earlier = len(traced)
    began = time.perf_counter()
    outputs = list(engine.process(chunks))
    seconds = time.perf_counter() - began
    launch_seconds = (dispatcher.enqueue_seconds - enqueue_seconds) / max(dispatcher.steps_enqueued - steps, 1)
    return Run(seconds, launch_seconds, digests_of(concatenate(outputs)), traced[earlier:])


def runs_in_turn(engines: Sequence[Engine], chunks: Sequence[Frames], repeats: int) -> list[list[Run]]:
    """The runs of each engine, after a warm-up. They take turns, so that a change in the machine's load hits all."""
    runs: list[list[Run]] = [[] for _ in engines]
    for turn in range(WARM_UPS + repeats):
        pairs = list(zip(engines, runs, strict=True))
        for engine, own in reversed(pairs) if turn % 2 else pairs:
            own.append(timed_run(engine, chunks))
    return [own[WARM_UPS:] for own in runs]


def digests_of(output: Output) -> dict[str, bytes]:
    columns = {f"{tree}.{name}": column for tree, table in output.tables.items() for name, column in table.items()}
    return {name: xxhash.xxh3_128_digest(column.tobytes()) for name, column in columns.items()}


def differing_columns(runs: Sequence[Run]) -> list[str]:
    """The columns that are not the same in all runs."""
    return [name for name, digest in runs[0].digests.items() if any(run.digests[name] != digest for run in runs)]
