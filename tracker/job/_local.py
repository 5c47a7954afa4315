"""Reconstruction in this process."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Self

from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.job._budget import Allowance
from tracker.job._job import Job
from tracker.job._plan import Part
from tracker.job._runner import Work
from tracker.job._sources import Sources, hits_per_frame
from tracker.job._threads import read_ahead
from tracker.job._timeline import Timeline
from tracker.pipeline import Engine


class LocalRunner:
    """One engine for all outputs, fed by a reading thread."""

    def __init__(self, job: Job, sources: Sources, allowance: Allowance, timeline: Timeline) -> None:
        self._job, self._sources, self._allowance, self._timeline = job, sources, allowance, timeline
        self._stack = ExitStack()
        self._engine: Engine | None = self._start_engine()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_engine()

    def outputs(self, parts: Sequence[Part], work: Work) -> Generator[tuple[Part, Output]]:
        engine = self._engine = self._engine or self._start_engine()
        work.backends[engine.backend] = engine.backend_note
        work.add_passes(engine.pass_counts, sign=-1)
        owners: deque[Part] = deque()
        chunks = self._timeline.spans("read", self._chunks(parts, owners, engine.chunk_hits))
        with closing(read_ahead(chunks)) as ahead:
            try:
                for output in engine.process(ahead):
                    yield owners.popleft(), output
            except BaseException:
                self._stop_engine()  # batches of this output may still be in flight
                raise
        work.add_passes(engine.pass_counts)

    def _chunks(self, parts: Sequence[Part], owners: deque[Part], usual_hits: int) -> Iterator[Frames]:
        for part in parts:
            source = self._sources.open(part.name)
            if source.identity != part.identity:
                raise TrackerError(f"{part.name}: changed during the run")
            # A batch never spans two chunks, so one must hold as many frames as were asked for.
            asked = self._job.frames_per_batch
            wanted = max(usual_hits, int(asked * hits_per_frame(source)) if asked and part.stop > part.start else 0)
            for frames in source.frames(part.start, part.stop, min(wanted, self._chunk_hits), self.file_threads):
                owners.append(part)
                yield frames

    def _start_engine(self) -> Engine:
        job, budget = self._job, self._allowance.split(self._job.threads, bool(self._job.frames_per_batch))
        self._chunk_hits, self.file_threads = budget.chunk_hits, budget.file_threads
        return self._stack.enter_context(
            Engine(
                job.config,
                backend=job.backend,
                schedule=job.schedule,
                threads=job.threads,
                frames_per_batch=job.frames_per_batch,
                max_memory=budget.engine_bytes,
                on_bad_frame=job.on_bad_frame,
                trace=job.trace is not None,
                graph=job.graph or None,  # None leaves it to the back end
            )
        )

    def _stop_engine(self) -> None:
        engine, self._engine = self._engine, None
        with self._stack:
            if engine is not None and engine.dispatcher.tracer:
                self._timeline.add(engine.trace_events(), engine.dispatcher.tracer.began)
