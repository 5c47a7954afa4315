"""Reconstruction in this process, with threads that read and write beside it, and the trace of all three."""

import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Generic, Protocol, Self, TypeVar

from tracker.data import Frames, Output
from tracker.job._job import FrameRange, Job, OpenInputs, hits_per_frame, read_range
from tracker.job._lost import FarSearch, LostCollisions
from tracker.job._memory import MemoryBudget
from tracker.pipeline import Engine, kept_engine


@dataclass
class Tally:
    """Where one output was computed, what each pass found, and what none did."""

    backends: dict[str, str] = field(default_factory=dict)
    """Each back end that took part, and why it was taken."""
    passes: dict[str, Counter[str]] = field(default_factory=dict)
    lost: LostCollisions = field(default_factory=LostCollisions)

    def add_passes(self, rows: Iterable[Mapping[str, int | str]], sign: int = 1) -> None:
        for row in rows:
            counts = {stage: sign * int(count) for stage, count in row.items() if stage != "name"}
            self.passes.setdefault(str(row["name"]), Counter()).update(counts)

    def add(self, other: "Tally") -> None:
        self.backends |= other.backends
        self.lost.add(other.lost)
        for name, counts in other.passes.items():
            self.passes.setdefault(name, Counter()).update(counts)


class Reconstructor(Protocol):
    """This process, or a cluster."""

    file_threads: int
    """How many threads may write."""

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        """The rows of `ranges` in order, numbered as in their own input. `tally` is filled in on the way."""


T = TypeVar("T")

_PATIENCE_SECONDS = 0.5  # for a thread to end; one that hangs on a disk is then left behind


class BackgroundThread(Generic[T]):
    """A thread that makes one call at a time. Unlike an executor's, it cannot hold up Ctrl-C from a stalled disk."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[T], Callable[..., T], tuple[Any, ...]] | None] = SimpleQueue()
        self._current: Future[T] | None = None
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.put(None)
        self._thread.join(_PATIENCE_SECONDS)

    def start(self, function: Callable[..., T], *arguments: Any) -> None:
        """Wait for the last call, then begin this one."""
        self.wait()
        self._current = Future()
        self._calls.put((self._current, function, arguments))

    def wait(self) -> T | None:
        """The result of the last call, if it was not taken yet. Raises what that call raised."""
        current, self._current = self._current, None
        return None if current is None else current.result()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call[0].set_result(call[1](*call[2]))
            except BaseException as error:
                call[0].set_exception(error)
            del call  # or its arrays would stay until the next one


def read_ahead(items: Iterator[T]) -> Generator[T]:
    """The same items, each made in another thread while the one before it is in use."""
    with BackgroundThread[T | None]("read") as thread:
        thread.start(next, items, None)
        while (item := thread.wait()) is not None:
            thread.start(next, items, None)
            yield item


_PROCESS = 0  # in the trace, so that files stand above the engine's streams


class Timeline:
    """The trace of a run, in Chrome's format: the engine's rows, and the host's for reading and writing."""

    def __init__(self, recording: bool) -> None:
        self._recording = recording
        self._began = time.perf_counter()
        self.events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": _PROCESS, "tid": 0, "args": {"name": "files"}},
        ]
        self._rows: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

    def add(self, events: list[dict[str, Any]], began: float) -> None:
        """Take in events whose clock started when `perf_counter` read `began`."""
        shift = (began - self._began) * 1e6
        self.events += [{**event, "ts": event["ts"] + shift} if "ts" in event else event for event in events]

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = self._microseconds()
        yield
        if self._recording:
            duration = self._microseconds() - start
            self.events.append(
                {"ph": "X", "name": name, "pid": _PROCESS, "tid": self._row(name), "ts": start, "dur": duration}
            )

    def timed_items(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """The same items, with an event for the making of each."""
        while True:
            with self.timed(name):
                item = next(items, None)
            if item is None:
                return
            yield item

    def _row(self, name: str) -> int:
        """One for each thread that does this work."""
        key = name, threading.current_thread().name
        with self._lock:
            if key not in self._rows:
                row = self._rows[key] = len(self._rows)
                self.events.append(
                    {"ph": "M", "name": "thread_name", "pid": _PROCESS, "tid": row, "args": {"name": name}}
                )
        return self._rows[key]

    def _microseconds(self) -> float:
        return (time.perf_counter() - self._began) * 1e6


class LocalReconstructor:
    """One engine for all outputs, fed by a reading thread."""

    def __init__(
        self, job: Job, sources: OpenInputs, budget: MemoryBudget, timeline: Timeline, is_task: bool = False
    ) -> None:
        """A task of a cluster is short. It takes the engine of an earlier one, and leaves it for the next."""
        self._is_task = is_task
        self._job, self._sources, self._budget, self._timeline = job, sources, budget, timeline
        self._stack = ExitStack()
        self._search = FarSearch(job.config)
        self._engine: Engine | None = self._start_engine()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_engine()

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        engine = self._engine = self._engine or self._start_engine()
        return self.outputs_of(self._chunks(ranges, engine.chunk_hits), tally)

    def outputs_of(
        self, chunks: Iterator[tuple[FrameRange, Frames]], tally: Tally
    ) -> Generator[tuple[FrameRange, Output]]:
        """As `outputs`, for chunks that come from elsewhere."""
        engine = self._engine = self._engine or self._start_engine()
        tally.backends[engine.backend] = engine.backend_note
        tally.add_passes(engine.pass_counts, sign=-1)
        started: deque[tuple[FrameRange, Frames]] = deque()

        def start(frame_range: FrameRange, frames: Frames) -> Frames:
            if not frames.is_halo:
                started.append((frame_range, frames))
            return frames

        with closing(read_ahead(self._timeline.timed_items("read", chunks))) as ahead:
            try:
                for output in engine.process(itertools.starmap(start, ahead)):
                    tally.lost.add(self._search.lost_in(started[0][1], output))
                    yield started.popleft()[0], output
            except BaseException:
                engine.close()  # batches of this output may still be in flight
                self._stop_engine()
                raise
        tally.add_passes(engine.pass_counts)

    def _chunks(self, ranges: Sequence[FrameRange], usual_hits: int) -> Iterator[tuple[FrameRange, Frames]]:
        for frame_range in ranges:
            source = self._sources.open(frame_range.name)
            # A batch never takes frames of two chunks, so one must hold as many frames as were asked for.
            asked = self._job.frames_per_batch
            wanted = max(usual_hits, int(asked * hits_per_frame(source)) if asked and frame_range.n_frames else 0)
            chunk_hits = min(wanted, self._chunk_hits)
            for frames in read_range(frame_range, self._sources, chunk_hits, self.file_threads):
                yield frame_range, frames

    def _start_engine(self) -> Engine:
        job, share = self._job, self._budget.split(self._job.threads, bool(self._job.frames_per_batch))
        self._chunk_hits, self.file_threads = share.chunk_hits, share.file_threads
        return self._stack.enter_context(
            (kept_engine if self._is_task else Engine)(
                job.config,
                backend=job.backend,
                schedule=job.schedule,
                threads=job.threads,
                frames_per_batch=job.frames_per_batch,
                max_memory=share.engine_bytes,
                on_bad_frame=job.on_bad_frame,
                trace=job.trace is not None,
                filters={named.table: named.load() for named in job.filters},
                graph=job.graph or None,  # None leaves it to the back end
                fills_workspaces=self._is_task,
            )
        )

    def _stop_engine(self) -> None:
        engine, self._engine = self._engine, None
        with self._stack:
            if engine is not None and engine.dispatcher.tracer:
                self._timeline.add(engine.trace_events(), engine.dispatcher.tracer.began)
