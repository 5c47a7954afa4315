"""Runs a part of the plan over frames, batch by batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import HitColumns, Staging, _buffers as b, copy_layer, copy_tables, slices_for, tables_of
from tracker.config import Config
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.pipeline import Engine
from tracker.runtime import PADDING, Batch, Buffer, Copy, Demand, Program, View, Workspace, dtype_of, serial

Outcome = TypeVar("Outcome")
Arrays = dict[Buffer, NDArray[Any]]
Downloads = Mapping[Buffer, View | None]
"""Each buffer with the mark of its size, or with None if the host knows that."""


class Part(NamedTuple):
    """One slice of one pass."""

    number: int = 0
    slice_number: int = 0
    slices: int = 1


class Window(NamedTuple):
    """The frames of one batch."""

    start: int
    stop: int
    part: Part
    staging: Staging


@dataclass(frozen=True)
class Task(Generic[Outcome]):
    build: Callable[[b.Draft, Part], Downloads]
    """Adds the steps. Plans are cached by this function."""
    prepare: Callable[[Window], tuple[Arrays, Callable[[Arrays], Outcome]]]
    """Returns the rows of each buffer that the plan uploads, and what reads its downloads."""
    number: int = 0
    is_sliced: bool = False


class _Lists(Buffer):
    """Rows of `planes` values each, which a copy moves together."""

    @cached_property
    def row_bytes(self) -> int:
        return self.planes * dtype_of(self.row).itemsize

    def bytes_for(self, capacity: int) -> int:
        return (capacity + PADDING) * self.row_bytes


class _Draft(b.Draft):
    def candidate_hits(self) -> Buffer:
        return _as_lists(super().candidate_hits())


def candidate_hits(config: Config) -> Buffer:
    """Uploads and downloads have it as a two-dimensional array."""
    return _Draft(tables_of(config)).candidate_hits()


def upload(draft: b.Draft, *buffers: Buffer) -> None:
    for buffer in buffers:
        draft.plan.upload(f"copy {buffer.name}", _source(buffer), buffer)


class Runner:
    def __init__(self, engine: Engine, config: Config, frames: Frames, frames_per_batch: int | None) -> None:
        self.engine, self.config, self.frames, self.frames_per_batch = engine, config, frames, frames_per_batch
        self.columns = HitColumns(tables_of(config), frames, engine.host)
        self.slices = np.array([slices_for(config, size) for size in np.diff(frames.offsets).tolist()], np.int64)

    def run(self, task: Task[Outcome]) -> list[Outcome]:
        batches: Iterator[Batch[Outcome] | Outcome] = (
            _TaskBatch(self, task, start, stop, Part(task.number, number, slices))
            for start, stop in self._spans()
            for slices in [int(self.slices[start]) if task.is_sliced else 1]
            for number in range(slices)
        )
        return list(self.engine.dispatcher.run(batches))

    def refusal(self, frame: int, reason: str) -> TrackerError:
        return TrackerError(f"{self.frames.source}: frame {self.frames.ids[frame]}: {reason}")

    def _spans(self) -> Iterator[tuple[int, int]]:
        """A sliced frame stands alone."""
        count, start = len(self.frames), 0
        weight = self.frames.offsets + np.arange(count + 1) * len(self.config.layers)
        alone = np.append(np.flatnonzero(self.slices > 1), count)
        while start < count:
            stop = int(np.searchsorted(weight, weight[start] + self.engine.device.batch_hits, "right")) - 1
            stop = start + self.frames_per_batch if self.frames_per_batch else stop
            stop = max(min(stop, int(alone[np.searchsorted(alone, start)])), start + 1)
            yield start, stop
            start = stop


@cache
def _as_lists(buffer: Buffer) -> Buffer:
    return _Lists(buffer.name, buffer.row, buffer.extent, buffer.planes)


@cache
def _source(buffer: Buffer) -> Buffer:
    return replace(buffer, name=f"given {buffer.name}", extent=f"given {buffer.name}", on_host=True)


@cache
def _target(buffer: Buffer) -> Buffer:
    return replace(buffer, name=f"fetched {buffer.name}", on_host=True)


@lru_cache(64)
def _program(
    build: Callable[[b.Draft, Part], Downloads], config: Config, part: Part, stashes: bool
) -> tuple[Program, Downloads]:
    draft = _Draft(tables_of(config), stashes)
    copy_tables(draft)
    for layer in draft.layers:
        copy_layer(draft, layer)
    downloads = build(draft, part)
    whole = [buffer for buffer, end in downloads.items() if end is None]
    draft.plan.steps += [Copy(f"copy {buffer.name}", "copy", None, buffer, _target(buffer)) for buffer in whole]
    draft.plan.finish((buffer, _target(buffer), end) for buffer, end in downloads.items() if end and end != b.ZERO)
    return serial(draft.plan), downloads


class _TaskBatch(Batch[Outcome]):
    def __init__(self, runner: Runner, task: Task[Outcome], start: int, stop: int, part: Part) -> None:
        self._runner, self._task = runner, task
        self._window = Window(start, stop, part, Staging(runner.columns, start, stop))
        self.program, self._downloads = _program(task.build, runner.config, part, runner.engine.device.is_gpu)
        uploads, self._read = task.prepare(self._window)
        # A plan leaves out what its config has no use for.
        self._uploads = {buffer: rows for buffer, rows in uploads.items() if buffer in self.program.plan.buffers}
        self.demand = self._with_uploads(self._window.staging.demand(self.program.plan))

    def _with_uploads(self, demand: Demand) -> Demand:
        """The size of a table that is uploaded is no guess, and has no limit."""
        known = dict(demand.known)
        for buffer, rows in self._uploads.items():
            known[_source(buffer).extent] = len(rows)
            known[buffer.extent] = max(known.get(buffer.extent, 0), len(rows))
        guesses = {extent: rows for extent, rows in demand.guesses.items() if extent not in known}
        limits = {extent: rows for extent, rows in demand.limits.items() if extent not in known}
        return replace(demand, known=known, guesses=guesses, limits=limits)

    def stage(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._window.staging.fill(workspace)
        for buffer, rows in self._uploads.items():
            workspace.write(_source(buffer), np.ascontiguousarray(rows, dtype_of(buffer.row)).ravel())

    def collect(self, results: Arrays, marks: NDArray[Any]) -> Outcome:
        arrays = {}
        for buffer, end in self._downloads.items():
            count = self.demand.known[buffer.extent] if end is None else len(results.get(buffer, ()))
            rows = (
                self._workspace.read(_target(buffer), count * buffer.planes)
                if count
                else np.empty(0, dtype_of(buffer.row))
            )
            arrays[buffer] = rows.reshape(count, buffer.planes).copy() if isinstance(buffer, _Lists) else rows.copy()
        return self._read(arrays)

    def halves(self) -> "Sequence[_TaskBatch[Outcome]]":
        start, stop, part, _ = self._window
        middle = (start + stop) // 2
        spans = [(start, middle), (middle, stop)] if middle > start else []
        return [_TaskBatch(self._runner, self._task, *span, part) for span in spans]

    def past_limit(self, extent: str) -> Outcome:
        reason = f"it makes more than {self._runner.config.limits.candidates} {extent}, which is limits.candidates"
        if extent == "comparisons":
            reason = "it has tens of thousands of hits at nearly one place"
        raise self._runner.refusal(self._window.start, reason)

    def too_large(self, size: int, cap: int) -> Exception:
        reason = f"its buffers need at least {size / 1e6:.0f} MB, and max_memory allows {cap / 1e6:.0f} MB"
        return self._runner.refusal(self._window.start, reason)
