"""Frames in, outputs out: joins the stages' plan to a back end and a schedule."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Self, TypeVar

from tracker.algorithm import Scope, tables_of
from tracker.config import Config
from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.pipeline._batches import Batcher, Order, Outcome, Span, Task
from tracker.pipeline._filters import Filter, Filters
from tracker.pipeline._pieces import Assembly, Piece
from tracker.pipeline._readout import Pairs, numbered, paired, settled
from tracker.runtime import (
    SCHEDULES,
    Batch,
    CpuDevice,
    CudaDevice,
    Device,
    Dispatcher,
    NoGpuError,
    Resources,
    chrome_events,
    thread_count,
)

T = TypeVar("T")

_DEFAULT_MEMORY_SHARE = 0.7
_LARGEST_GPU_SHARE = 0.9
_BYTES_PER_HIT = 1200  # about what the buffers of a batch take
_SMALLEST_BATCH = 4000
_CHUNK_HITS = 128_000


class Engine:
    def __init__(
        self,
        config: Config,
        *,
        backend: str = "auto",
        schedule: str = "overlap",
        threads: int | None = None,
        frames_per_batch: int | None = None,
        max_memory: int | None = None,
        on_bad_frame: str = "error",
        trace: bool = False,
        graph: bool | None = None,
        copy_rate: float | None = None,
        filters: Mapping[str, Filter] | None = None,
        device: Device | None = None,
    ) -> None:
        """`max_memory` bounds the engine's buffers, in bytes. `graph` replays steady batches in one call.
        `copy_rate` slows the copies of layers to so many bytes a second, for benchmarks. A `device` takes the place of
        the one that `backend` names, and is closed with the engine."""
        if not isinstance(config, Config):
            raise TrackerError(f"config must come from load_config, and {config!r} does not")
        _check_choice("backend", backend, ["auto", "cpu", "cuda"])
        _check_choice("schedule", schedule, SCHEDULES)
        _check_choice("on_bad_frame", on_bad_frame, ["error", "skip"])
        for name, count in [("threads", threads), ("frames_per_batch", frames_per_batch), ("max_memory", max_memory)]:
            if count is not None and not (hasattr(count, "__index__") and count > 0):
                raise TrackerError(f"{name} must be a whole number above 0, not {count!r}")

        tables, self.filters = tables_of(config), Filters(filters)
        device, self.backend_note = (device, device.description) if device else open_device(backend, threads)
        self.host = device if isinstance(device, CpuDevice) else CpuDevice(thread_count(threads))
        """The threads that stage hits and put results together."""
        self.device, self.backend = device, device.name
        cap = int(max_memory or _DEFAULT_MEMORY_SHARE * device.available_memory())
        if device.name == "cuda":  # a cap that suits the host may be more than the card has
            cap = min(cap, int(_LARGEST_GPU_SHARE * device.available_memory()))
        is_lone_thread = not (device.overlaps or trace or copy_rate)
        if is_lone_thread:
            schedule = "serial"  # the same kernels in the same order, without the events and the copies
        in_flight = 1 if schedule == "serial" else device.parallel_batches
        in_flight = max(1, min(in_flight, cap // (_BYTES_PER_HIT * _SMALLEST_BATCH)))
        streams = None
        if device.queues:
            queues = max(device.queues - bool(copy_rate), 1)
            in_flight = min(in_flight, queues)
            streams = queues // in_flight
        resources = Resources(streams, device.is_gpu, bool(copy_rate), in_place=is_lone_thread)
        self._batcher = Batcher(tables, self.host, schedule, resources)
        self._batch_hits = max(1, min(device.batch_size, cap // (_BYTES_PER_HIT * in_flight)))
        self._frames_per_batch = frames_per_batch
        self._scope = Scope(filtered=frozenset(self.filters.functions))
        self.config, self._skips = config, on_bad_frame == "skip"
        self.chunk_hits = max(_CHUNK_HITS, self._batch_hits)
        replays = bool(graph) or (device.replays_by_default and graph is not False)
        self.dispatcher = Dispatcher(device, in_flight, cap, replays=replays, trace=trace, copy_rate=copy_rate)

    def process(self, chunks: Iterable[Frames]) -> Iterator[Output]:
        """One output for each chunk that is no halo, in order. Later chunks are started before it is handed over."""
        if self.config.readout.continuous:
            pairs = ((own, frames, self._cut_pairs(own)) for own, frames in numbered(paired(chunks, self.config)))
            return settled(self._outputs(pairs), self._batcher.tables, self.host)
        work = ((None, frames, self._cut(frames, self._task(frames))) for frames in chunks if not frames.is_halo)
        return map(itemgetter(1), self._outputs(work))

    def _outputs(self, work: Iterable[tuple[T, Frames, Iterable[Batch[Piece] | Piece]]]) -> Iterator[tuple[T, Output]]:
        """Each subject, with the output of the batches of its frames."""
        subjects: deque[T] = deque()
        assemblies: deque[Assembly] = deque()

        def batches() -> Iterator[Batch[Piece] | Piece | None]:
            for subject, frames, own in work:
                subjects.append(subject)
                assemblies.append(Assembly(frames, self.host))
                yield from own
                yield None

        outcomes: Iterator[Any] = self.dispatcher.run(batches())
        for piece in outcomes:
            if piece is None:
                yield subjects.popleft(), assemblies.popleft().output()
            else:
                assemblies[0].add(piece)

    def _task(self, frames: Frames) -> Task[Piece]:
        skip = Piece.of_skipped_frame if self._skips or frames.is_halo else None
        return Task(self._scope, partial(self._order, frames), skip)

    def _cut_pairs(self, pairs: Pairs) -> Iterator[Batch[Piece] | Piece]:
        def alone(place: int) -> Batch[Piece] | Piece | None:
            frame = pairs.first_alone(place)
            return None if frame is None else next(self._cut(frame, self._task(frame)))

        return self._cut(pairs.frames, replace(self._task(pairs.frames), own_hits=pairs.own_hits, instead=alone))

    def run(self, frames: Frames, task: Task[Outcome]) -> list[Outcome]:
        """The outcome of each batch of a part of the plan."""
        return list(self.dispatcher.run(self._cut(frames, task)))

    def _cut(self, frames: Frames, task: Task[Outcome]) -> Iterator[Batch[Outcome] | Outcome]:
        return self._batcher.cut(frames, task, self._batch_hits, self._frames_per_batch)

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


def open_device(backend: str, threads: int | None) -> tuple[Device, str]:
    """The device, and a note on which it is and why."""
    why = ""
    if backend != "cpu":
        try:
            gpu = CudaDevice()
            return gpu, f"cuda ({gpu.description})" + (", since a GPU is there" if backend == "auto" else "")
        except NoGpuError as error:
            if backend == "cuda":
                raise TrackerError(f"the cuda back end cannot run: {error}. --backend cpu needs no GPU") from None
            why = f", since cuda cannot run: {error}"
    cpu = CpuDevice(thread_count(threads))
    return cpu, f"cpu ({cpu.description}){why}"


def _check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise TrackerError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
