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
import warnings
from asyncio import CancelledError
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple

import locket  # type: ignore[import-untyped]
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, get_worker

import tracker
from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.io import is_url
from tracker.job._job import FrameRange, Job, OpenInputs, read_range
from tracker.job._local import LocalReconstructor, Tally, Timeline
from tracker.job._memory import MemoryBudget
from tracker.pipeline import release_memory
from tracker.runtime import available_memory, thread_count

_PIECE_HITS = (10_000, 2_000_000)  # a smaller task is mostly overhead, and a larger one's result is slow to send
_MOST_SENT_HITS = 250_000  # in a task that carries its hits; Dask wants those under 10 MB
_PIECES_PER_SLOT = 4  # at least, so that all workers end at about the same time
_PIECES_IN_FLIGHT_PER_SLOT = 2  # one runs while the result of the other is fetched
# A result, while it waits and while it is sent.
_RESULT_BYTES_PER_HIT = 40
_POLL_SECONDS = 2.0  # how soon workers that join get tasks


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
    """Equal ranges of frames, each with about `piece_hits` hits."""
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
    """It was in flight when workers kept dying, and now runs alone."""


class ClusterReconstructor:
    """Keeps every worker busy with the pieces that come next, also those of later outputs."""

    def __init__(self, job: Job, ranges: Sequence[FrameRange], sources: OpenInputs, client: Any) -> None:
        self._job, self._sources, self._client = replace(job, inputs=()), sources, client
        self.file_threads = thread_count(None) if job.max_memory is None else 1
        self._threads: list[int] = []
        self._count_workers()
        piece_hits = self._piece_hits(sum(frame_range.n_frames * frame_range.hits_per_frame for frame_range in ranges))
        self._waiting = deque(
            _Task(whole, piece)
            for whole in ranges
            for piece in split(whole, min(piece_hits, _MOST_SENT_HITS) if whole.is_parsed_whole else piece_hits)
        )
        self._running: deque[_Task] = deque()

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
                break  # it fails again when its own output's turn comes
            self._running.append(self._waiting.popleft())
        return bool(self._running)

    def _submit(self, task: _Task) -> Any:
        piece, chunks = task.piece, None
        if piece.is_parsed_whole and piece != task.whole:  # or each piece would parse all of it
            chunks = list(read_range(piece, self._sources, _MOST_SENT_HITS))
        elif not is_url(piece.name):  # a worker has another working directory
            piece = replace(piece, name=str(Path(piece.name).absolute()))
        call = functools.partial(reconstruct_piece, self._job, piece, chunks, tracker.__version__)
        return self._client.submit(call, key=f"tracker-{uuid.uuid4().hex}", priority=len(self._waiting))

    def _result(self, task: _Task) -> "PieceResult | None":
        """None if its workers died, perhaps of another task."""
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
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # one frame cannot be cut smaller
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


class PieceResult(NamedTuple):
    outputs: list[Output]
    tally: Tally
    warnings: list[str]


def reconstruct_piece(job: Job, piece: FrameRange, chunks: list[Frames] | None, version: str) -> PieceResult:
    """Without `chunks` it reads its own. It writes nothing, so it is safe to run again after a worker has died."""
    worker = get_worker()
    if tracker.__version__ != version:
        raise TrackerError(f"the worker {worker.address} has tracker {tracker.__version__}, but this is {version}")
    if job.backend != "cpu":
        with _lock:
            claim_gpu()  # before a filter's module can start CUDA
    try:
        for named in job.filters:
            named.load()  # before the memory is measured, since it may hold a model
    except TrackerError as error:
        raise TrackerError(f"the worker {worker.address}: {error}") from None
    with _lock:
        key = job.backend, job.max_memory
        if key not in _budgets:
            _budgets[key] = MemoryBudget.measure(job, worker.memory_manager.memory_limit)
    whole = _budgets[key]
    budget = replace(whole, engines=worker.state.nthreads, set_aside=whole.set_aside + RESULTS_SHARE)
    tally = Tally()
    job = replace(job, threads=job.threads or 1)
    with (
        _collected_warnings() as warned,
        OpenInputs(job.config) as sources,
        LocalReconstructor(job, sources, budget, Timeline(False), is_task=True) as reconstructor,
    ):
        if chunks is None:
            made = reconstructor.outputs([piece], tally)
        else:
            made = reconstructor.outputs_of(((piece, frames) for frames in chunks), tally)
        return PieceResult([output for _, output in made], tally, warned)


_collectors: dict[object, list[str]] = {}
_catching = ExitStack()


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """For the client to show. Python has one handler for all threads, so tasks that run side by side share it."""

    def collect(message: Warning | str, *_: object, **__: object) -> None:
        for messages in list(_collectors.values()):
            messages.append(str(message))

    with _lock:
        if not _collectors:
            _catching.enter_context(warnings.catch_warnings())
            warnings.showwarning = collect
        _collectors[collect] = []
    try:
        yield _collectors[collect]
    finally:
        with _lock:
            del _collectors[collect]
            if not _collectors:
                _catching.close()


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
