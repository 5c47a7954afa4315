"""Reconstruction on a Dask cluster. Workers read and reconstruct ranges of frames; the client writes, in order."""

import functools
import itertools
import math
import sys
import time
import uuid
from asyncio import CancelledError
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import KilledWorker

import tracker
from tracker.data import Output
from tracker.errors import TrackerError
from tracker.io import is_url
from tracker.job._connect import connected
from tracker.job._job import Job
from tracker.job._plan import Part
from tracker.job._runner import Work
from tracker.job._worker import RESULTS_SHARE, reconstruct_piece
from tracker.runtime import thread_count

_PIECE_HITS = (10_000, 2_000_000)
_PIECES_IN_FLIGHT_PER_SLOT = 2
# A result, while it waits and while it is sent.
_RESULT_BYTES_PER_HIT = 40
_POLL_SECONDS = 2.0


@contextmanager
def cluster_runner(job: Job, parts: Sequence[Part]) -> Iterator["ClusterRunner"]:
    with connected(job) as client:
        yield ClusterRunner(job, parts, client)


def split(part: Part, piece_hits: float) -> list[Part]:
    """Equal ranges of frames, each with about `piece_hits` hits."""
    frames = part.stop - part.start
    count = min(frames, max(1, math.ceil(frames * part.hits_per_frame / piece_hits)))
    edges = [part.start + frames * i // count for i in range(count + 1)]
    return [replace(part, start=start, stop=stop) for start, stop in itertools.pairwise(edges)]


class ClusterRunner:
    """Keeps every worker busy with the pieces that come next, also those of later outputs."""

    def __init__(self, job: Job, parts: Sequence[Part], client: Any) -> None:
        self._job, self._client = replace(job, inputs=()), client
        self.file_threads = thread_count(None) if job.max_memory is None else 1
        self._threads: list[int] = []
        self._count_workers()
        piece_hits = self._piece_hits(sum((part.stop - part.start) * part.hits_per_frame for part in parts))
        self._waiting = deque((part, piece) for part in parts for piece in split(part, piece_hits))
        self._running: deque[tuple[Part, Any]] = deque()

    def outputs(self, parts: Sequence[Part], work: Work) -> Generator[tuple[Part, Output]]:
        for part in parts:
            self._drop_up_to(part)
            while self._submit_more() and self._running[0][0] is part:
                outputs, done = self._result(part, self._running[0][1])
                self._running.popleft()
                work.add(done)
                yield from ((part, output) for output in outputs)

    def _piece_hits(self, total_hits: float) -> float:
        least, most = _PIECE_HITS
        hits = min(most, total_hits / (4 * max(sum(self._threads), 1)))
        if self._job.max_memory is not None:
            waiting = _PIECES_IN_FLIGHT_PER_SLOT * max(self._threads, default=1)
            hits = min(hits, RESULTS_SHARE * self._job.max_memory / (waiting * _RESULT_BYTES_PER_HIT))
        return max(hits, least)

    def _count_workers(self) -> None:
        self._threads = list(self._client.nthreads().values())
        self._counted_at = time.monotonic()

    def _drop_up_to(self, part: Part) -> None:
        """Forget what is left of outputs that failed. Dask cancels a task when its future is dropped."""
        while self._running and self._running[0][0] is not part:
            self._running.popleft()
        while not self._running and self._waiting[0][0] is not part:
            self._waiting.popleft()

    def _submit_more(self) -> bool:
        """Fill the window of tasks in flight, and say whether there is any."""
        if time.monotonic() - self._counted_at > _POLL_SECONDS:
            self._count_workers()
        while self._waiting and len(self._running) < _PIECES_IN_FLIGHT_PER_SLOT * max(sum(self._threads), 1):
            part, piece = self._waiting.popleft()
            # A worker has another working directory.
            piece = replace(piece, name=piece.name if is_url(piece.name) else str(Path(piece.name).absolute()))
            task = functools.partial(reconstruct_piece, self._job, piece, tracker.__version__)
            order = len(self._waiting)
            self._running.append((part, self._client.submit(task, key=f"tracker-{uuid.uuid4().hex}", priority=order)))
        return bool(self._running)

    def _result(self, part: Part, future: Any) -> tuple[list[Output], Work]:
        told = False
        try:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=_POLL_SECONDS)
                self._submit_more()
                if not self._threads and not told:
                    print(f"tracker: waiting for workers to join {self._job.scheduler}", file=sys.stderr)
                    told = True
            outputs, work = future.result()
        except TrackerError:
            raise
        except KilledWorker:
            raise TrackerError(
                f"{part.name}: every worker that tried it died; if they ran out of memory, lower --max-memory"
            ) from None
        except (Exception, CancelledError) as error:
            raise TrackerError(f"{part.name}: failed on the cluster: {type(error).__name__}: {error}") from None
        return outputs, work
