"""Reconstructs ranges of frames in this process."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Self

from tracker.data import Frames, Output
from tracker.job._job import Job
from tracker.job._lost import FarSearch
from tracker.job._memory import MemoryBudget
from tracker.job._ranges import FrameRange, OpenInputs, hits_per_frame, read_range
from tracker.job._reconstructor import Tally
from tracker.job._thread import read_ahead
from tracker.job._timeline import Timeline
from tracker.pipeline import Engine, kept_engine


class LocalReconstructor:
    """One engine makes all outputs, and a thread reads its next chunk of hits meanwhile."""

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
        """Work like `outputs`, on chunks that another process has read."""
        engine = self._engine = self._engine or self._start_engine()
        tally.backends[engine.backend] = engine.backend_note
        # The engine counts over its whole life, so its counts so far are taken off first.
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
                engine.close()  # Batches of this output may still be in flight.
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
                graph=job.graph or None,  # None leaves the choice to the back end.
                fills_workspaces=self._is_task,
            )
        )

    def _stop_engine(self) -> None:
        engine, self._engine = self._engine, None
        with self._stack:
            if engine is not None and engine.dispatcher.tracer:
                self._timeline.add(engine.trace_events(), engine.dispatcher.tracer.began)
