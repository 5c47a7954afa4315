"""Reconstruction on a Dask cluster. Workers read and reconstruct ranges of frames; the client writes, in order."""

import asyncio
import functools
import getpass
import itertools
import logging
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from asyncio import CancelledError
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import locket  # type: ignore[import-untyped]
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, get_worker

import tracker
from tracker.data import Output
from tracker.errors import TrackerError
from tracker.io import is_url
from tracker.job._job import FrameRange, Job, OpenInputs
from tracker.job._local import LocalReconstructor, Tally, Timeline
from tracker.job._memory import MemoryBudget
from tracker.runtime import available_memory, thread_count

_PIECE_HITS = (10_000, 2_000_000)  # a smaller task is mostly overhead, and a larger one's result is slow to send
_PIECES_PER_SLOT = 4  # at least, so that all workers end at about the same time
_PIECES_IN_FLIGHT_PER_SLOT = 2  # one runs while the result of the other is fetched
# A result, while it waits and while it is sent.
_RESULT_BYTES_PER_HIT = 40
_POLL_SECONDS = 2.0  # how soon workers that join get tasks


@contextmanager
def cluster_reconstructor(job: Job, ranges: Sequence[FrameRange]) -> Iterator["ClusterReconstructor"]:
    with connected(job) as client:
        yield ClusterReconstructor(job, ranges, client)


def split(frame_range: FrameRange, piece_hits: float) -> list[FrameRange]:
    """Equal ranges of frames, each with about `piece_hits` hits."""
    frames = frame_range.n_frames
    count = min(frames, max(1, math.ceil(frames * frame_range.hits_per_frame / piece_hits)))
    edges = [frame_range.start + frames * i // count for i in range(count + 1)]
    return [replace(frame_range, start=start, stop=stop) for start, stop in itertools.pairwise(edges)]


class ClusterReconstructor:
    """Keeps every worker busy with the pieces that come next, also those of later outputs."""

    def __init__(self, job: Job, ranges: Sequence[FrameRange], client: Any) -> None:
        self._job, self._client = replace(job, inputs=()), client
        self.file_threads = thread_count(None) if job.max_memory is None else 1
        self._threads: list[int] = []
        self._count_workers()
        piece_hits = self._piece_hits(sum(frame_range.n_frames * frame_range.hits_per_frame for frame_range in ranges))
        self._waiting = deque(
            (frame_range, piece) for frame_range in ranges for piece in split(frame_range, piece_hits)
        )
        self._running: deque[tuple[FrameRange, Any]] = deque()

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        for frame_range in ranges:
            self._drop_up_to(frame_range)
            while self._submit_more() and self._running[0][0] is frame_range:
                outputs, done = self._result(frame_range, self._running[0][1])
                self._running.popleft()
                tally.add(done)
                yield from ((frame_range, output) for output in outputs)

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
        while self._running and self._running[0][0] is not frame_range:
            self._running.popleft()
        while not self._running and self._waiting[0][0] is not frame_range:
            self._waiting.popleft()

    def _submit_more(self) -> bool:
        """Submit as many tasks as may be in flight, and say whether there is any."""
        if time.monotonic() - self._counted_at > _POLL_SECONDS:
            self._count_workers()
        while self._waiting and len(self._running) < _PIECES_IN_FLIGHT_PER_SLOT * max(sum(self._threads), 1):
            frame_range, piece = self._waiting.popleft()
            # A worker has another working directory.
            piece = replace(piece, name=piece.name if is_url(piece.name) else str(Path(piece.name).absolute()))
            task = functools.partial(reconstruct_piece, self._job, piece, tracker.__version__)
            order = len(self._waiting)
            self._running.append(
                (frame_range, self._client.submit(task, key=f"tracker-{uuid.uuid4().hex}", priority=order))
            )
        return bool(self._running)

    def _result(self, frame_range: FrameRange, future: Any) -> tuple[list[Output], Tally]:
        told = False
        try:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=_POLL_SECONDS)
                self._submit_more()
                if not self._threads and not told:
                    print(f"tracker: waiting for workers to join {self._job.scheduler}", file=sys.stderr)
                    told = True
            outputs, tally = future.result()
        except TrackerError:
            raise
        except KilledWorker:
            raise TrackerError(
                f"{frame_range.name}: every worker that tried it died; if they ran out of memory, lower --max-memory"
            ) from None
        except (Exception, CancelledError) as error:
            raise TrackerError(f"{frame_range.name}: failed on the cluster: {type(error).__name__}: {error}") from None
        return outputs, tally


# Given a host, Dask does not probe a public address to learn its own, and listens nowhere else.
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10  # a wrong address should fail soon
_START_SECONDS = 120  # workers import their libraries, perhaps from a slow shared disk
# Tasks that read and reconstruct side by side for one GPU, which one reader cannot keep busy.
_SLOTS_PER_GPU = 4


@contextmanager
def connected(job: Job) -> Iterator[Any]:
    """A client of the job's scheduler."""
    with ExitStack() as stack:
        # Failures reach the user as errors of the files that they hit, not as Dask's logged tracebacks.
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        try:
            address = stack.enter_context(_local_cluster(job)) if job.scheduler == "local" else job.scheduler
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise TrackerError(f"--scheduler {job.scheduler}: cannot connect: {error}") from None
        stack.callback(client.close)
        yield client


@contextmanager
def _local_cluster(job: Job) -> Iterator[str]:
    gpus = [] if job.backend == "cpu" else visible_gpus()
    workers = len(gpus) or max(1, CPU_COUNT // (job.threads or 1))
    with ExitStack() as stack:
        with _ctrl_c_blocked():
            cluster = LocalCluster(
                n_workers=0,
                threads_per_worker=max(1, min(_SLOTS_PER_GPU, CPU_COUNT // workers)) if gpus else 1,
                memory_limit=0 if job.max_memory else available_memory() // workers,
                processes=True,
                protocol="tcp://",
                host=_LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
                silence_logs=logging.CRITICAL,
            )
            stack.callback(cluster.close)
            stack.callback(cluster.sync, _stop_workers, cluster)
        cluster.scale(workers)
        cluster.wait_for_workers(workers, timeout=_START_SECONDS)
        yield cluster.scheduler_address


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Threads started here, and the workers that they spawn, inherit the mask: Ctrl-C is for this thread to handle."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting later, it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


async def _stop_workers(cluster: Any) -> None:
    """Workers hold nothing of value, so those that are amid a task are killed, not waited for."""
    await asyncio.gather(*(nanny.close(timeout=0.5) for nanny in cluster.workers.values()), return_exceptions=True)


RESULTS_SHARE = 0.2
"""The part of a cap that is kept for results, which wait on the worker until the client takes them."""

# Measured before a job's first task, since later ones would count each other's memory as the baseline.
_budgets: dict[tuple[str, int | None], MemoryBudget] = {}
_lock = threading.Lock()


def reconstruct_piece(job: Job, piece: FrameRange, version: str) -> tuple[list[Output], Tally]:
    """It writes nothing, so it is safe to run again after a worker has died."""
    worker = get_worker()
    if tracker.__version__ != version:
        raise TrackerError(f"the worker {worker.address} has tracker {tracker.__version__}, but this is {version}")
    try:
        for named in job.filters:
            named.load()  # before the memory is measured, since it may hold a model
    except TrackerError as error:
        raise TrackerError(f"the worker {worker.address}: {error}") from None
    with _lock:
        key = job.backend, job.max_memory
        if key not in _budgets:
            if job.backend != "cpu":
                claim_gpu()
            _budgets[key] = MemoryBudget.measure(job, worker.memory_manager.memory_limit)
    whole = _budgets[key]
    budget = replace(whole, engines=worker.state.nthreads, set_aside=whole.set_aside + RESULTS_SHARE)
    tally = Tally()
    job = replace(job, threads=job.threads or 1)
    with OpenInputs(job.config) as sources, LocalReconstructor(job, sources, budget, Timeline(False)) as reconstructor:
        return [output for _, output in reconstructor.outputs([piece], tally)], tally


_VISIBLE = "CUDA_VISIBLE_DEVICES"
_MOST_WORKERS_PER_GPU = 64  # that are counted; further ones choose by their process id
# A lock ends with its process, so a worker that replaces a dead one gets that one's GPU.
_held: list[object] = []


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, found without starting CUDA, which would fix the choice."""
    if _VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[_VISIBLE].split(",")]
        return list(itertools.takewhile(lambda name: name and not name.startswith("-"), names))
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


@functools.cache
def claim_gpu() -> None:
    """Limit this process to the GPU with the fewest workers. A batch system's choice of one GPU is left alone."""
    gpus = visible_gpus()
    if len(gpus) > 1:
        os.environ[_VISIBLE] = _least_taken(gpus)


def _least_taken(gpus: Sequence[str]) -> str:
    with suppress(OSError, KeyError):
        folder = Path(tempfile.gettempdir()) / f"tracker-gpus-{getpass.getuser()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        for seat, gpu in itertools.product(range(_MOST_WORKERS_PER_GPU), gpus):
            lock = locket.lock_file(str(folder / f"{gpu.replace('/', '_')}.{seat}"), timeout=0)
            with suppress(locket.LockError):
                lock.acquire()
                _held.append(lock)
                return gpu
    return gpus[os.getpid() % len(gpus)]
