"""Runs both schedules in turn on the hits of a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tracker.bench._hardware import hardware_of
from tracker.bench._intervals import from_zero, hidden_copy_share, stage_seconds, until_first_roads
from tracker.bench._timing import Spread, differing_columns, runs_in_turn
from tracker.bench._workload import first_chunks, fullest_batch, hit_count
from tracker.config import Config
from tracker.errors import TrackerError
from tracker.io import open_hits
from tracker.pipeline import Engine
from tracker.runtime import Interval

_SCHEDULES = ("serial", "overlap")
# By default at least this many hits and batches are timed, so that the start and end of a run count little.
_ENOUGH_HITS = 2_000_000
_ENOUGH_BATCHES = 6
_TIMELINES = 15  # One batch is traced this many times, and the fastest run is drawn.


@dataclass(frozen=True)
class Measured:
    """These are the times of one schedule."""

    seconds: list[float]
    launch_seconds: Spread
    stage_seconds: dict[str, float]
    hidden_copy_share: float
    timeline: list[Interval]
    """These are the first steps of one batch that runs alone, from the fastest of several runs."""
    trace: Sequence[Interval] = ()
    """These are the steps of a whole run, which starts at time 0."""


@dataclass(frozen=True)
class Benchmark:
    """A benchmark has the times of both schedules, and says on which hits and hardware they were taken."""

    input: str
    hardware: str
    backend: str
    frames: int
    frames_in_file: int
    hits: int
    timeline_hits: int
    schedules: dict[str, Measured]
    differing_columns: list[str]
    copy_rate: float | None = None
    """The copies of layers were slowed to this many bytes a second, unless it is None."""

    @property
    def speed_up(self) -> Spread:
        """The speed-up is the serial time over the overlapped time, taken for the two runs of each turn."""
        turns = zip(self.schedules["serial"].seconds, self.schedules["overlap"].seconds, strict=True)
        return Spread.of(serial / overlap for serial, overlap in turns)

    @property
    def conditions(self) -> str:
        slowed = f"; the bus is SLOWED to {self.copy_rate / 1e6:g} MB/s" if self.copy_rate else ""
        return self.hardware + slowed

    def hits_per_second(self, schedule: str) -> Spread:
        return Spread.of(self.hits / seconds for seconds in self.schedules[schedule].seconds)


def compare_schedules(
    path: str, config: Config, repeats: int = 5, max_hits: int | None = None, **options: Any
) -> Benchmark:
    """Time `repeats` untraced runs of each schedule, then trace one more. `options` are those of `Engine`."""
    options = {"on_bad_frame": "skip"} | options
    open_engine = partial(Engine, config, **options)
    with open_engine(schedule="serial") as serial, open_engine(schedule="overlap") as overlap:
        device = overlap.device
        with open_hits(path, config) as source:
            source.check_modules(config)
            wanted = max_hits or max(_ENOUGH_HITS, _ENOUGH_BATCHES * device.batch_size)
            chunks = first_chunks(source.frames(chunk_hits=overlap.chunk_hits), wanted)
        if not hit_count(chunks):
            raise TrackerError(f"{source.name}: there are no hits to time")
        timed = runs_in_turn([serial, overlap], chunks, repeats)

    batch = fullest_batch(chunks, device.batch_size, options.get("frames_per_batch"))
    as_one_batch: dict[str, Any] = options | {"frames_per_batch": len(batch)}
    schedules, whole_runs, batch_runs = {}, [], []
    for name, runs in zip(_SCHEDULES, timed, strict=True):
        with Engine(config, trace=True, schedule=name, **options) as engine:
            [[traced]] = runs_in_turn([engine], chunks, 1)
        with Engine(config, trace=True, schedule=name, **as_one_batch) as engine:
            [alone] = runs_in_turn([engine], [batch], _TIMELINES)
        schedules[name] = Measured(
            [run.seconds for run in runs],
            Spread.of(run.launch_seconds for run in runs),
            stage_seconds(traced.intervals),
            hidden_copy_share(traced.intervals),
            min((until_first_roads(run.intervals) for run in alone), key=_last_end),
            from_zero(traced.intervals),
        )
        whole_runs += [*runs, traced]
        batch_runs += alone
    return Benchmark(
        input=source.name,
        hardware=hardware_of(device),
        backend=device.name,
        copy_rate=options.get("copy_rate"),
        frames=sum(map(len, chunks)),
        frames_in_file=source.n_frames,
        hits=hit_count(chunks),
        timeline_hits=hit_count([batch]),
        schedules=schedules,
        differing_columns=differing_columns(whole_runs) or differing_columns(batch_runs),
    )


def _last_end(intervals: list[Interval]) -> float:
    return max(interval.end for interval in intervals)
