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
from tracker.job._job import Job, Part, Sources
from tracker.job._local import LocalRunner, Timeline, Work
from tracker.job._memory import Allowance
from tracker.runtime import available_memory, thread_count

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


# Given a host, Dask does not probe a public address to learn its own, and listens nowhere else.
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_START_SECONDS = 120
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
_allowances: dict[tuple[str, int | None], Allowance] = {}
_lock = threading.Lock()


def reconstruct_piece(job: Job, piece: Part, version: str) -> tuple[list[Output], Work]:
    """It writes nothing, so it is safe to run again after a worker has died."""
    worker = get_worker()
    if tracker.__version__ != version:
        raise TrackerError(f"the worker {worker.address} has tracker {tracker.__version__}, but this is {version}")
    with _lock:
        key = job.backend, job.max_memory
        if key not in _allowances:
            if job.backend != "cpu":
                claim_gpu()
            _allowances[key] = Allowance.measure(job, worker.memory_manager.memory_limit)
    whole = _allowances[key]
    allowance = replace(whole, engines=worker.state.nthreads, set_aside=whole.set_aside + RESULTS_SHARE)
    work = Work()
    job = replace(job, threads=job.threads or 1)
    with Sources(job.config) as sources, LocalRunner(job, sources, allowance, Timeline(False)) as runner:
        return [output for _, output in runner.outputs([piece], work)], work


_VISIBLE = "CUDA_VISIBLE_DEVICES"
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
        for seat, gpu in itertools.product(range(64), gpus):
            lock = locket.lock_file(str(folder / f"{gpu.replace('/', '_')}.{seat}"), timeout=0)
            with suppress(locket.LockError):
                lock.acquire()
                _held.append(lock)
                return gpu
    return gpus[os.getpid() % len(gpus)]
