"""Cuts frames into batches, each of which runs the whole plan or a part of it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import (
    COUNTED,
    GROWING,
    ZERO,
    Chain,
    KernelTables,
    Scope,
    StagedInput,
    Staging,
    chain_of,
    field_in,
    forget_chains,
    on_host,
    slices_for,
)
from tracker.data import Frames, Status
from tracker.errors import TrackerError
from tracker.runtime import SCHEDULES, Batch, Buffer, CpuDevice, OnCall, Program, Resources, Workspace, arguments_of

Outcome = TypeVar("Outcome")

_GRIDS_PER_HIT = 4  # Each layer of each frame has a grid, and so many grids take as much memory as one hit.
_LARGEST_BATCH = 50_000_000  # A batch of several frames has at most so many hits.
_MOST_GROWTH = 8.0  # A small batch gets buffers for the largest one to come, but at most this many times its own.


class Span(NamedTuple):
    """A batch has the frames `start` to `stop - 1`, counted by their places in the input."""

    start: int
    stop: int
    slice_number: int | None = None
    """The batch works on this slice of phi alone, or on all slices if it is None."""


@dataclass(frozen=True)
class Finished:
    """Holds what a batch has brought back. Its arrays are valid only until the next batch starts."""

    span: Span
    tables: Mapping[Buffer, NDArray[Any]]
    counters: NDArray[Any]
    chain: Chain
    off_layer: NDArray[np.int32]
    """This counts the hits of each frame that lie off their layer, and so were left out of the index."""

    def column(self, buffer: Buffer, field: str = "") -> NDArray[Any]:
        return field_in(self.tables[buffer], field)

    def unused_hits(self) -> NDArray[np.int64]:
        """Return the numbers by which the kernels name the hits that the pass sees, layer by layer."""
        at = self.counters["at"]
        return np.concatenate([np.arange(at[begin.row], at[end.row]) for begin, end, _ in self.chain.unused])


@dataclass(frozen=True)
class Order(Generic[Outcome]):
    """Says what one batch takes besides its hits, and how its tables are collected."""

    collect: Callable[[Finished], Outcome]
    uploads: Mapping[Buffer, NDArray[Any]] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    """This has the rows of each size class that is filled from uploads. They are exact, so no limit applies."""
    on_call: OnCall | None = None


@dataclass(frozen=True)
class Task(Generic[Outcome]):
    """Says which plan the batches of an input run, and gives each batch its `Order`."""

    scope: Scope
    order: Callable[[Span], Order[Outcome]]
    skip: Callable[[Status, str], Outcome] | None = None
    """This makes the outcome of a frame that is bad or passes a limit. Without it, such a frame is an error."""
    own_hits: NDArray[np.int64] | None = None
    """Where each frame also holds the hits of the next, limits.hits applies to these counts of its own hits."""
    instead: Callable[[int], Batch[Outcome] | Outcome | None] | None = None
    """For a frame that passes limits.candidates, this returns smaller work to try in its place, or None."""
    batch_scale: int = 1
    """Batches have this many times the hits that the engine asks for."""


class Batcher:
    """Makes the batches of one engine, and adds up their counters."""

    def __init__(self, tables: KernelTables, host: CpuDevice, schedule: str, resources: Resources) -> None:
        self.tables, self.config, self.host = tables, tables.config, host
        self.most_hits = _LARGEST_BATCH
        """A batch of several frames is halved if it has more hits than this.

        The bound falls when a batch passes limits.candidates, and rises again while the tables have room.
        """
        self._schedule, self._resources, self.is_for_gpu = schedule, resources, resources.bundles
        self._programs: dict[tuple[Scope, int], tuple[Chain, Program]] = {}
        self._counter_sums: dict[Chain, NDArray[np.int64]] = {}

    def cut(
        self, frames: Frames, task: Task[Outcome], hits: int, frame_count: int | None
    ) -> Iterator[Batch[Outcome] | Outcome]:
        """Yield batches of `frame_count` frames, or else of about `hits` hits. A bad or sliced frame stands alone."""
        source = StagedInput(self.tables, frames, self.host)
        for span, growth in self.spans(frames, hits * task.batch_scale, frame_count):
            yield from self.work_for(source, task, span, growth)

    def spans(self, frames: Frames, hits: int, frame_count: int | None) -> list[tuple[Span, float]]:
        """Return the span of each batch, and how much larger the largest of them is."""
        sizes, limits = np.diff(frames.offsets), self.config.limits
        alone = np.flatnonzero(sizes > min(limits.hits, limits.largest_unsliced)).tolist()
        cuts = {0, len(frames), *(edge for frame in (*alone, *frames.faults) for edge in (frame, frame + 1))}
        # The weight is the memory of all frames before each one, in units of one hit's.
        weight = frames.offsets + np.arange(len(frames) + 1) * -(-len(self.config.layers) // _GRIDS_PER_HIT)
        weights = {}
        for start, end in itertools.pairwise(sorted(cuts)):
            while start < end:
                # The batches get equal sizes, since a tiny last one would have as many steps as a full one.
                left = int(weight[end] - weight[start])
                most = _LARGEST_BATCH if frame_count else left // max(round(left / hits), 1)
                stop = min(end, int(weight.searchsorted(weight[start] + most, "right")) - 1)
                stop = max(min(stop, start + frame_count) if frame_count else stop, start + 1)
                weights[Span(start, stop)] = int(weight[stop] - weight[start])
                start = stop
        apart = set(alone)
        largest = max((own for span, own in weights.items() if span.start not in apart), default=0)
        return [(span, min(max(largest / own, 1.0), _MOST_GROWTH)) for span, own in weights.items()]

    def work_for(
        self, source: StagedInput, task: Task[Outcome], span: Span, growth: float
    ) -> Iterator[Batch[Outcome] | Outcome]:
        """Yield the span's batch, one for each slice, or what becomes of a frame that cannot be reconstructed."""
        frames, start, limit = source.frames, span.start, self.config.limits.hits
        size = int(frames.offsets[start + 1] - frames.offsets[start])
        own_hits = size if task.own_hits is None else task.own_hits[start]
        if start in frames.faults:
            yield _refuse(frames, start, task, Status.BAD_HITS, frames.faults[start])
        elif own_hits > limit:
            yield _refuse(frames, start, task, Status.PAST_LIMIT, f"it has {own_hits} hits, and limits.hits is {limit}")
        else:
            for number in range(slices_for(self.config, size)) if task.scope.takes_slices_apart else [None]:
                yield FrameBatch(self, source, task, span._replace(slice_number=number), growth)

    def is_plain(self, frames: Frames, span: Span) -> bool:
        """Tell whether a span is sure to be one batch of one slice."""
        limits, size = self.config.limits, frames.offsets[span.start + 1] - frames.offsets[span.start]
        return bool(size <= min(limits.hits, limits.largest_unsliced)) and span.start not in frames.faults

    def program(self, scope: Scope, slices: int) -> tuple[Chain, Program]:
        """Return the plan of this scope, and its steps laid out on streams."""
        if (scope, slices) not in self._programs:
            # A stage function shows rows in the order in which links append them, which only one stream fixes.
            schedule = self._schedule if scope.is_whole else "serial"
            chain = chain_of(self.config, slices, self._resources.bundles, scope)
            self._programs[scope, slices] = chain, _scheduled(chain, schedule, self._resources)
        return self._programs[scope, slices]

    def program_in_place(self, scope: Scope) -> tuple[Chain, Program]:
        """Return the plan of one slice, and its steps in order and without copies."""
        chain = chain_of(self.config, 1, False, scope)
        return chain, _scheduled(chain, "serial", Resources(in_place=True))

    def count(self, chain: Chain, counts: NDArray[np.int64], hits: int) -> None:
        """Add the counters of batches in which no table overflowed, and raise `most_hits` if they left room."""
        self._counter_sums[chain] = self._counter_sums.get(chain, 0) + counts
        if self.most_hits < _LARGEST_BATCH:
            tables = [append.total for append in chain.plan.appends if append.size_class in GROWING]
            longest = max(int(counts[tables].max(initial=0)), 1)
            room = hits * self.config.limits.candidates // (2 * longest)
            self.most_hits = max(self.most_hits, min(room, 2 * self.most_hits))

    def pass_counts(self) -> list[dict[str, int | str]]:
        """Return the name of each pass and its COUNTED, summed over all batches so far."""
        rows: list[dict[str, int | str]] = []
        for number, settings in enumerate(self.config.passes):
            counts = dict.fromkeys(COUNTED, 0)
            for chain, sums in self._counter_sums.items():
                for name, pieces in chain.counted.get(number, {}).items():
                    counts[name] += sum(
                        int(sums[end.row] - (begin != ZERO and sums[begin.row])) for begin, end, _ in pieces
                    )
            rows.append({"name": settings.name, **counts})
        return rows


@lru_cache(32)
def _scheduled(chain: Chain, schedule: str, resources: Resources) -> Program:
    return SCHEDULES[schedule](chain.plan, resources)


def forget_plans() -> None:
    """Empty the caches of plans. They hold up to 128 plans, of a few MB each."""
    forget_chains()
    _scheduled.cache_clear()
    arguments_of.cache_clear()


def _refuse(frames: Frames, frame: int, task: Task[Outcome], status: Status, reason: str) -> Outcome:
    if task.skip:
        return task.skip(status, reason)
    advice = " (--on-bad-frame skip goes on without it)" * task.scope.is_whole
    raise TrackerError(f"{frames.source}: frame {frames.ids[frame]}: {reason}{advice}")


class FrameBatch(Batch[Outcome]):
    """The work on one span of frames, as the dispatcher runs it."""

    def __init__(
        self, batcher: Batcher, source: StagedInput, task: Task[Outcome], span: Span, growth: float = 1.0
    ) -> None:
        self._batcher, self._source, self._task, self._span = batcher, source, task, span
        self._staging, self._order = Staging(source, [span.start, span.stop]), task.order(span)
        self._rows = self._staging.first_rows[1] - self._staging.first_rows[0]
        self._is_single = span.stop == span.start + 1
        slices = slices_for(batcher.config, self._rows) if self._is_single and task.scope.searches else 1
        scope = task.scope if span.slice_number is None else replace(task.scope, slice_number=span.slice_number)
        scope = replace(scope, optional_columns=frozenset(source.frames.optional))
        self._chain, self.program = batcher.program(scope, slices)
        sizes = {buffer.size_class: len(rows) for buffer, rows in self._order.uploads.items()} | dict(self._order.sizes)
        self.demand = self._staging.demand(self._chain.plan, sizes, growth)
        self.on_call = self._order.on_call

    def stage(self, workspace: Workspace) -> None:
        self._source.host.run_loops(*self._staging.loops(0, workspace))
        for buffer, rows in self._order.uploads.items():
            workspace.write(on_host(buffer), rows)

    def collect(self, results: dict[Buffer, NDArray[Any]], counters: NDArray[Any]) -> Outcome:
        self._batcher.count(self._chain, counters["wanted"], self._rows)
        return self._order.collect(Finished(self._span, results, counters, self._chain, self._staging.off_layer))

    def halves(self) -> "Sequence[FrameBatch[Outcome]]":
        middle = (self._span.start + self._span.stop) // 2
        spans = [] if self._is_single else [self._span._replace(stop=middle), self._span._replace(start=middle)]
        return [FrameBatch(self._batcher, self._source, self._task, span) for span in spans]

    def halves_for_limit(self) -> "Sequence[FrameBatch[Outcome]]":
        if not self._is_single:
            self._batcher.most_hits = min(self._batcher.most_hits, 2 * self._rows // 3)
        return self.halves()

    def is_oversized(self) -> bool:
        return not self._is_single and self._rows > self._batcher.most_hits

    def past_limit(self, size_class: str) -> Batch[Outcome] | Outcome:
        if self._task.instead and (smaller := self._task.instead(self._span.start)):
            return smaller
        reason = f"it makes more than {self._batcher.config.limits.candidates} {size_class}, which is limits.candidates"
        if size_class == "comparisons":
            reason = "it has tens of thousands of hits at nearly one place"
        return _refuse(self._source.frames, self._span.start, self._task, Status.PAST_LIMIT, reason)

    def too_large(self, size: int, cap: int) -> Exception:
        frames, left = self._source.frames, f"{cap // 10**6} MB for them"
        # The tables that have not been filled yet may be larger too, and the engine gets only a part of a higher cap.
        more = 2 * (max(self.program.plan.bytes_for(self.demand.likely()), size) - cap) // 10**7 * 10 + 10
        cause = f"the memory cap leaves {left}; raise --max-memory by up to {more}MB"
        if self._batcher.is_for_gpu:
            cause = f"the GPU's free memory and the cap leave {left}; raise --max-memory, or use --backend cpu"
        need = f"its buffers need at least {-(-size // 10**6)} MB"
        return TrackerError(f"{frames.source}: frame {frames.ids[self._span.start]}: {need}, and {cause}")
