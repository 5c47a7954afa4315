"""Reconstructs ranges of frames in this process."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Self

from tracker.config import Config
from tracker.data import Frames, Output
from tracker.job._job import Job
from tracker.job._memory import MemoryBudget
from tracker.job._ranges import FrameRange, OpenInputs, hits_per_frame, read_range
from tracker.job._reconstructor import Tally
from tracker.job._thread import read_ahead
from tracker.job._timeline import Timeline
from tracker.pipeline import Engine, kept_engine


class LocalReconstructor:
    """One engine makes all outputs that share a config, and a thread reads its next chunk of hits meanwhile."""

    def __init__(
        self, job: Job, sources: OpenInputs, budget: MemoryBudget, timeline: Timeline, is_task: bool = False
    ) -> None:
        """A task of a cluster is short. It takes the engine of an earlier one, and leaves it for the next."""
        self._is_task = is_task
        self._job, self._sources, self._budget, self._timeline = job, sources, budget, timeline
        self._stack = ExitStack()
        self._engine: Engine | None = None
        share = budget.split(job.threads, bool(job.frames_per_batch))
        self._chunk_hits, self._engine_bytes, self.file_threads = (
            share.chunk_hits,
            share.engine_bytes,
            share.file_threads,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_engine()

    def give_up(self, ranges: Sequence[FrameRange]) -> None:
        self._stop_engine()

    def take_up(self, ranges: Sequence[FrameRange]) -> None:
        """Nothing starts here before it is asked for."""

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        for config, alike in itertools.groupby(ranges, lambda frame_range: frame_range.config):
            yield from self.outputs_of(config, self._chunks(list(alike), self.engine_for(config).chunk_hits), tally)

    def outputs_of(
        self, config: Config, chunks: Iterator[tuple[FrameRange, Frames]], tally: Tally
    ) -> Generator[tuple[FrameRange, Output]]:
        """Work like `outputs`, on chunks that another process has read."""
        engine = self.engine_for(config)
        tally.backends[engine.backend] = engine.backend_note
        # The engine counts over its whole life, so its counts so far are taken off first.
        tally.add_passes(engine.pass_counts, sign=-1)
        started: deque[FrameRange] = deque()

        def start(frame_range: FrameRange, frames: Frames) -> Frames:
            if not frames.is_halo:
                started.append(frame_range)
            return frames

        with closing(read_ahead(self._timeline.timed_items("read", chunks))) as ahead:
            try:
                for output in engine.process(itertools.starmap(start, ahead)):
                    yield started.popleft(), output
            except BaseException:
                engine.close()  # Batches of this output may still be in flight.
                self._stop_engine()
                raise
        tally.add_passes(engine.pass_counts)

    def _chunks(self, ranges: Sequence[FrameRange], usual_hits: int) -> Iterator[tuple[FrameRange, Frames]]:
        for frame_range in ranges:
            source = self._sources.open(frame_range.name, frame_range.config)
            # A batch never takes frames of two chunks, so one must hold as many frames as were asked for.
            asked = self._job.frames_per_batch
            wanted = max(usual_hits, int(asked * hits_per_frame(source)) if asked and frame_range.n_frames else 0)
            chunk_hits = min(wanted, self._chunk_hits)
            for frames in read_range(frame_range, self._sources, chunk_hits, self.file_threads):
                yield frame_range, frames

    def engine_for(self, config: Config) -> Engine:
        if self._engine is None or self._engine.config != config:
            self._stop_engine()
            self._engine = self._start_engine(config)
        return self._engine

    def _start_engine(self, config: Config) -> Engine:
        job = self._job
        return self._stack.enter_context(
            (kept_engine if self._is_task else Engine)(
                config,
                backend=job.backend,
                schedule=job.schedule,
                threads=job.threads,
                frames_per_batch=job.frames_per_batch,
                max_memory=self._engine_bytes,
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
