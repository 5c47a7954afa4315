"""Deals out pieces of a job to the workers of a Dask cluster, and hands their results on in order."""

import functools
import itertools
import math
import sys
import time
import uuid
import warnings
from asyncio import CancelledError
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distributed import KilledWorker

import tracker
from tracker.data import Output
from tracker.errors import TrackerError
from tracker.io import is_url
from tracker.job._connection import connected
from tracker.job._job import Job
from tracker.job._ranges import FrameRange, OpenInputs, read_range
from tracker.job._reconstructor import Tally
from tracker.job._worker import RESULTS_SHARE, PieceResult, reconstruct_piece
from tracker.pipeline import release_memory
from tracker.runtime import thread_count

# A task has this many hits, at least and at most. A smaller one is mostly overhead, and a larger one is slow to send.
_PIECE_HITS = (10_000, 2_000_000)
_MOST_SENT_HITS = 250_000  # A task that carries its hits has at most this many, since Dask wants it under 10 MB.
# A slot is one thread of a worker. It gets at least this many pieces, so that all workers end at about the same time.
_PIECES_PER_SLOT = 4
_PIECES_IN_FLIGHT_PER_SLOT = 2  # One piece runs while the result of the other is fetched.
_RESULT_BYTES_PER_HIT = 40  # A result takes this much memory on its worker, while it waits and while it is sent.
_POLL_SECONDS = 2.0  # Workers that join the cluster get tasks within this time.


@contextmanager
def cluster_reconstructor(
    job: Job, ranges: Sequence[FrameRange], sources: OpenInputs
) -> Iterator["ClusterReconstructor"]:
    with connected(job) as client:
        yield ClusterReconstructor(job, ranges, sources, client)
        if job.scheduler != "local":
            # Its workers live on, and other jobs may want their memory. The outputs are complete whatever happens here.
            with suppress(Exception):
                client.run(release_memory, on_error="ignore")


def split(frame_range: FrameRange, piece_hits: float) -> list[FrameRange]:
    """Cut a range into pieces of equal length, each with about `piece_hits` hits."""
    frames = frame_range.n_frames
    count = min(frames, max(1, math.ceil(frames * frame_range.hits_per_frame / piece_hits)))
    edges = [frame_range.start + frames * i // count for i in range(count + 1)]
    return [replace(frame_range, start=start, stop=stop) for start, stop in itertools.pairwise(edges)]


@dataclass(eq=False)
class _Task:
    whole: FrameRange
    piece: FrameRange
    future: Any = None
    is_suspect: bool = False
    """A suspect was in flight when workers kept dying, so it runs alone."""


class ClusterReconstructor:
    """Keeps every worker busy with the pieces that come next, also those of later outputs."""

    def __init__(self, job: Job, ranges: Sequence[FrameRange], sources: OpenInputs, client: Any) -> None:
        self._job, self._sources, self._client = replace(job, inputs=()), sources, client
        self.file_threads = thread_count(None) if job.max_memory is None else 1
        self._threads: list[int] = []
        self._count_workers()
        self._task_hits = self._piece_hits(sum(own.n_frames * own.hits_per_frame for own in ranges))
        self._waiting = deque(self._tasks(ranges))
        self._running: deque[_Task] = deque()

    def give_up(self, ranges: Sequence[FrameRange]) -> None:
        """The tasks of later outputs keep their futures, and so go on."""
        given_up = set(map(id, ranges))
        later = deque(task for task in (*self._running, *self._waiting) if id(task.whole) not in given_up)
        self._waiting, self._running = later, deque()

    def take_up(self, ranges: Sequence[FrameRange]) -> None:
        self._waiting.extendleft(reversed(list(self._tasks(ranges))))

    def _tasks(self, ranges: Sequence[FrameRange]) -> Iterator[_Task]:
        for whole in ranges:
            hits = min(self._task_hits, _MOST_SENT_HITS) if whole.is_parsed_whole else self._task_hits
            yield from (_Task(whole, piece) for piece in split(whole, hits))

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        for frame_range in ranges:
            self._drop_up_to(frame_range)
            while self._submit_more() and self._running[0].whole is frame_range:
                if (result := self._result(self._running[0])) is None:
                    self._isolate_running()
                    continue
                self._running.popleft()
                tally.add(result.tally)
                for message in result.warnings:
                    warnings.warn(message, stacklevel=1)
                yield from ((frame_range, output) for output in result.outputs)

    def _piece_hits(self, total_hits: float) -> float:
        least, most = _PIECE_HITS
        hits = min(most, total_hits / (_PIECES_PER_SLOT * max(sum(self._threads), 1)))
        if self._job.max_memory is not None:
            waiting = _PIECES_IN_FLIGHT_PER_SLOT * max(self._threads, default=1)
            hits = min(hits, RESULTS_SHARE * self._job.max_memory / (waiting * _RESULT_BYTES_PER_HIT))
        return max(hits, least)

    def _count_workers(self) -> None:
        self._threads = list(self._client.nthreads().values())
        self._counted_at = time.monotonic()

    def _drop_up_to(self, frame_range: FrameRange) -> None:
        """Forget what is left of outputs that failed. Dask cancels a task when its future is dropped."""
        while self._running and self._running[0].whole is not frame_range:
            self._running.popleft()
        while not self._running and self._waiting[0].whole is not frame_range:
            self._waiting.popleft()

    def _isolate_running(self) -> None:
        """Dask blames a worker's death on every task that it held. Run apart, only the guilty one fails again."""
        while self._running:
            task = self._running.pop()
            if task.future.status != "finished":
                task.future.cancel()
                task.future, task.is_suspect = None, True
            self._waiting.appendleft(task)

    def _submit_more(self) -> bool:
        """Submit as many tasks as may be in flight, and say whether there is any."""
        if time.monotonic() - self._counted_at > _POLL_SECONDS:
            self._count_workers()
        while self._waiting and len(self._running) < _PIECES_IN_FLIGHT_PER_SLOT * max(sum(self._threads), 1):
            task = self._waiting[0]
            if self._running and (task.is_suspect or self._running[0].is_suspect):
                break
            try:
                task.future = task.future or self._submit(task)
            except Exception:
                if not self._running:
                    raise
                break  # It fails again when the turn of its own output comes.
            self._running.append(self._waiting.popleft())
        return bool(self._running)

    def _submit(self, task: _Task) -> Any:
        piece, chunks = task.piece, None
        if piece.is_parsed_whole and piece != task.whole:  # Otherwise each piece would parse the whole file.
            chunks = list(read_range(piece, self._sources, _MOST_SENT_HITS))
        elif not is_url(piece.name):  # A worker has another working directory.
            piece = replace(piece, name=str(Path(piece.name).absolute()))
        call = functools.partial(reconstruct_piece, self._job, piece, chunks, tracker.__version__)
        return self._client.submit(call, key=f"tracker-{uuid.uuid4().hex}", priority=len(self._waiting))

    def _result(self, task: _Task) -> PieceResult | None:
        """Wait for the result of a task. Return None if its workers died, which another task may have caused."""
        frame_range, future, told = task.whole, task.future, False
        try:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=_POLL_SECONDS)
                self._submit_more()
                if not self._threads and not told:
                    print(f"tracker: waiting for workers to join {self._job.scheduler}", file=sys.stderr)
                    told = True
            result: PieceResult = future.result()
        except TrackerError:
            raise
        except KilledWorker:
            if not task.is_suspect:
                return None
            raise TrackerError(
                f"{frame_range.name}: every worker that tried the frames {task.piece.start}:{task.piece.stop} died; "
                "if they ran out of memory, give them more, or lower --max-memory"
            ) from None
        except (Exception, CancelledError) as error:
            raise TrackerError(f"{frame_range.name}: failed on the cluster: {type(error).__name__}: {error}") from None
        return result
