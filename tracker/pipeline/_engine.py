"""Frames in, outputs out: joins the stages' plan to a back end and a schedule."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Self, TypeVar

from tracker.algorithm import Scope, StagedInput, tables_of
from tracker.config import Config
from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.pipeline._batches import Batcher, Order, Outcome, Span, Task
from tracker.pipeline._convoys import Route
from tracker.pipeline._filters import Filter, Filters
from tracker.pipeline._pieces import Assembly, Piece
from tracker.pipeline._preparation import steps_before_index
from tracker.pipeline._readout import Pairs, numbered, own_outputs, paired
from tracker.runtime import (
    SCHEDULES,
    Batch,
    Convoy,
    CpuDevice,
    CudaDevice,
    Device,
    Dispatcher,
    NoGpuError,
    Resources,
    UnusableGpuError,
    chrome_events,
    thread_count,
)

T = TypeVar("T")

_DEFAULT_MEMORY_SHARE = 0.7  # The buffers may take this share of the free memory, unless the user gives a cap.
_LARGEST_GPU_SHARE = 0.9  # No cap lets them take more than this share of a GPU's free memory.
_LEAST_GPU_MEMORY = 200_000_000  # One busy frame takes about so many bytes.
_BYTES_PER_HIT = 1200  # The buffers of a batch take about so much.
_SMALLEST_BATCH = 4000  # Batches are not cut below so many hits in order to have more of them in flight.
_CHUNK_HITS = 128_000  # A reader should hand over at least so many hits at a time.


@dataclass(frozen=True)
class Settings:
    """How an engine runs. `reconstruct` has the meaning of those that users can give."""

    config: Config
    backend: str = "auto"
    schedule: str = "overlap"
    threads: int | None = None
    frames_per_batch: int | None = None
    max_memory: int | None = None
    on_bad_frame: str = "error"
    trace: bool = False
    graph: bool | None = None
    """Whether steady batches are replayed in one call. None leaves it to the back end."""
    copy_rate: float | None = None
    """The bytes a second to which the copies of layers are slowed, for benchmarks."""
    fills_workspaces: bool = False
    """Whether each chunk is cut so that all workspaces get a batch, since no other chunk may follow."""

    def __post_init__(self) -> None:
        if not isinstance(self.config, Config):
            raise TrackerError(f"config must come from load_config, and {self.config!r} does not")
        _check_choice("backend", self.backend, ["auto", "cpu", "cuda"])
        _check_choice("schedule", self.schedule, SCHEDULES)
        _check_choice("on_bad_frame", self.on_bad_frame, ["error", "skip"])
        for name in ("threads", "frames_per_batch", "max_memory"):
            if (count := getattr(self, name)) is not None and not (hasattr(count, "__index__") and count > 0):
                raise TrackerError(f"{name} must be a whole number above 0, not {count!r}")


class Engine:
    def __init__(
        self,
        config: Config,
        *,
        filters: Mapping[str, Filter] | None = None,
        device: Device | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `Settings`. A `device` takes the place of the one that `backend` names, and is closed
        with the engine."""
        self.config, self.settings = config, Settings(config, **options)
        settings, tables = self.settings, tables_of(config)
        self.set_filters(filters)
        self._threads = thread_count(settings.threads)
        device, self.backend_note = (device, device.description) if device else _announced(settings)
        self.host = device if isinstance(device, CpuDevice) else CpuDevice(self._threads)
        """The threads that stage hits and put results together."""
        self.device, self.backend = device, device.name
        is_lone_thread = not (device.overlaps or settings.trace or settings.copy_rate)
        # A lone thread runs the same kernels in the same order, without the events and the copies.
        schedule = "serial" if is_lone_thread else settings.schedule
        cap, in_flight = self._cap(held=0), 1 if schedule == "serial" else device.parallel_batches
        in_flight = max(1, min(in_flight, cap // (_BYTES_PER_HIT * _SMALLEST_BATCH)))
        streams = device.most_streams and (device.most_streams - bool(settings.copy_rate)) // in_flight
        resources = Resources(streams, device.is_gpu, bool(settings.copy_rate), in_place=is_lone_thread)
        self._batcher = Batcher(tables, self.host, schedule, resources)
        replays = device.replays_by_default if settings.graph is None else settings.graph
        self._has_convoys = device is self.host and replays and not (settings.trace or settings.copy_rate)
        self.dispatcher = Dispatcher(
            device, in_flight, cap, replays=replays, trace=settings.trace, copy_rate=settings.copy_rate
        )
        self._size_batches(cap)

    def set_filters(self, filters: Mapping[str, Filter] | None) -> None:
        self.filters = Filters(filters)
        self._scope = Scope(filtered=frozenset(self.filters.functions))

    def suits(self, settings: Settings) -> bool:
        """Whether it is the engine that this thread would make now."""
        is_same = settings == self.settings and thread_count(settings.threads) == self._threads
        return is_same and self.device.is_current() and self.host.is_current()

    def measure_memory(self) -> None:
        """Set the memory cap anew between two runs, since others may have taken or freed memory."""
        cap = self._cap(self.dispatcher.size)
        self.dispatcher.set_cap(cap)
        self._size_batches(cap)

    @contextmanager
    def without_buffers(self) -> Iterator[None]:
        """Between runs, leave all of a `max_memory` to another engine."""
        if self.settings.max_memory:
            self.dispatcher.set_cap(0)
        try:
            yield
        finally:
            if not self.dispatcher.is_closed:
                self.measure_memory()

    def _cap(self, held: int) -> int:
        room = self.device.available_memory() + held
        cap = int(self.settings.max_memory or _DEFAULT_MEMORY_SHARE * room)
        # A cap that suits the host may be more than the card has.
        return min(cap, int(_LARGEST_GPU_SHARE * room)) if self.device.is_gpu else cap

    def _size_batches(self, cap: int) -> None:
        fitting = cap // (_BYTES_PER_HIT * len(self.dispatcher.workspaces))
        self._batch_hits = max(1, min(self.device.batch_size, fitting))
        self.chunk_hits = max(_CHUNK_HITS, self._batch_hits)

    def process(self, chunks: Iterable[Frames]) -> Iterator[Output]:
        """One output for each chunk that is no halo, in order. Later chunks are started before it is handed over."""
        return self.process_prepared(map(self.prepare, chunks))

    def prepare(self, frames: Frames) -> Frames:
        """The hits as the index is to see them."""
        for step in steps_before_index(self._batcher.tables, self.host, has_filters=bool(self.filters.functions)):
            frames = step(frames)
        return frames

    def process_prepared(self, chunks: Iterable[Frames]) -> Iterator[Output]:
        """As `process`, for chunks that `prepare` has returned."""
        if self.config.readout.continuous:
            joined = numbered(paired(chunks, self.config, self.host))
            pairs = ((own, frames, self._task_of_pairs(own)) for own, frames in joined)
            return own_outputs(self._outputs(pairs), self._batcher.tables, self.host)
        work = ((None, frames, self._task(frames)) for frames in chunks if not frames.is_halo)
        return map(itemgetter(1), self._outputs(work))

    def _outputs(self, work: Iterable[tuple[T, Frames, Task[Piece]]]) -> Iterator[tuple[T, Output]]:
        """Run the batches of each chunk, and give its output beside the subject with which the chunk came."""
        subjects: deque[T] = deque()
        assemblies: deque[Assembly] = deque()

        def batches() -> Iterator[Convoy[Piece] | Batch[Piece] | Piece | None]:
            for subject, frames, task in work:
                subjects.append(subject)
                assemblies.append(Assembly(frames, self.host))
                yield from self._work_of(frames, task, assemblies[-1])
                yield None

        outcomes: Iterator[Any] = self.dispatcher.run(batches())
        for piece in outcomes:
            if piece is None:
                yield subjects.popleft(), assemblies.popleft().output()
            else:
                assemblies[0].add(piece)

    def _work_of(
        self, frames: Frames, task: Task[Piece], assembly: Assembly
    ) -> Iterator[Convoy[Piece] | Batch[Piece] | Piece]:
        # A filter needs Python in every batch.
        if not self._has_convoys or self.filters.functions:
            return self._cut(frames, task)
        route = Route(self._batcher, StagedInput(self._batcher.tables, frames, self.host), task, assembly)
        hits = min(self._batch_hits_for(frames), self.host.convoy_batch_size)
        return route.work(hits, self.settings.frames_per_batch)

    def _task(self, frames: Frames) -> Task[Piece]:
        skip = Piece.of_skipped_frame if self.settings.on_bad_frame == "skip" or frames.is_halo else None
        return Task(self._scope, partial(self._order, frames), skip)

    def _task_of_pairs(self, pairs: Pairs) -> Task[Piece]:
        def alone(place: int) -> Batch[Piece] | Piece | None:
            frame = pairs.first_alone(place)
            return None if frame is None else next(self._cut(frame, self._task(frame)))

        return replace(self._task(pairs.frames), own_hits=pairs.own_hits, instead=alone)

    def run(self, frames: Frames, task: Task[Outcome]) -> list[Outcome]:
        """Run a part of the plan on frames that `prepare` has returned, and give the outcome of each batch."""
        return list(self.dispatcher.run(self._cut(frames, task)))

    def _cut(self, frames: Frames, task: Task[Outcome]) -> Iterator[Batch[Outcome] | Outcome]:
        return self._batcher.cut(frames, task, self._batch_hits_for(frames), self.settings.frames_per_batch)

    def _batch_hits_for(self, frames: Frames) -> int:
        if not self.settings.fills_workspaces:
            return self._batch_hits
        share = int(frames.offsets[-1] - frames.offsets[0]) // len(self.dispatcher.workspaces)
        return min(self._batch_hits, max(share, _SMALLEST_BATCH))

    def _order(self, frames: Frames, span: Span) -> Order[Piece]:
        on_call = self.filters.for_batch(frames, span, self.device.array_module)
        return Order(Piece.of_batch, on_call=on_call)

    @property
    def pass_counts(self) -> list[dict[str, int | str]]:
        return self._batcher.pass_counts()

    def trace_events(self) -> list[dict[str, Any]]:
        return chrome_events(self.dispatcher.tracer.intervals, self.backend) if self.dispatcher.tracer else []

    def close(self) -> None:
        """Drops the work in flight. Any thread may call it, but no filter."""
        self.filters.refuse_from_within("close")
        self.dispatcher.close()
        self.host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_device(backend: str, threads: int | None) -> tuple[Device, str | None]:
    """The device, and if `auto` had to pass over a GPU, the reason."""
    obstacle = None
    if backend != "cpu":
        try:
            gpu = CudaDevice()
            if backend == "cuda" or (free := gpu.available_memory()) >= _LEAST_GPU_MEMORY:
                return gpu, None
            obstacle = f"only {free // 10**6} MB of its memory are free"
        except NoGpuError as error:
            if backend == "cuda":
                raise TrackerError(f"the cuda back end cannot run: {error}. --backend cpu needs no GPU") from None
            obstacle = str(error) if isinstance(error, UnusableGpuError) else None
    return CpuDevice(thread_count(threads)), obstacle


def _announced(settings: Settings) -> tuple[Device, str]:
    """The device, and a note on which it is and why."""
    device, obstacle = open_device(settings.backend, settings.threads)
    note = f"{device.name} ({device.description})"
    if obstacle:
        warnings.warn(f"the GPU cannot be used, so this runs on the CPU: {obstacle}", stacklevel=1)
        note += f", since the GPU cannot be used: {obstacle.splitlines()[0]}"
    elif device.is_gpu and settings.backend == "auto":
        note += ", since a GPU is there"
    return device, f"{note}; {device.caveat}" if device.caveat else note


def _check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise TrackerError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
