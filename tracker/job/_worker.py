"""Runs on a Dask worker, where it reconstructs one piece of a job."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from distributed import get_worker

import tracker
from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.job._gpus import claim_gpu
from tracker.job._job import Job
from tracker.job._local import LocalReconstructor
from tracker.job._memory import MemoryBudget
from tracker.job._ranges import FrameRange, OpenInputs
from tracker.job._reconstructor import Tally
from tracker.job._timeline import Timeline

RESULTS_SHARE = 0.2
"""This share of a memory cap is kept for results, which wait on the worker until the client takes them."""

# A budget is measured before a job's first task, since later tasks would count each other's memory as the baseline.
_budgets: dict[tuple[str, int | None], MemoryBudget] = {}
_lock = threading.Lock()


class PieceResult(NamedTuple):
    outputs: list[Output]
    tally: Tally
    warnings: list[str]


def reconstruct_piece(job: Job, piece: FrameRange, chunks: list[Frames] | None, version: str) -> PieceResult:
    """Reconstruct `chunks`, or read the piece if there are none.

    The task writes nothing, so it is safe to run again after a worker has died.
    """
    worker = get_worker()
    if tracker.__version__ != version:
        raise TrackerError(f"the worker {worker.address} has tracker {tracker.__version__}, but this is {version}")
    if job.backend != "cpu":
        with _lock:
            claim_gpu()  # This must come before a filter's module can start CUDA.
    try:
        for named in job.filters:
            named.load()  # A filter may hold a model, so it is loaded before the memory is measured.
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
        OpenInputs() as sources,
        LocalReconstructor(job, sources, budget, Timeline(False), is_task=True) as reconstructor,
    ):
        if chunks is None:
            made = reconstructor.outputs([piece], tally)
        else:
            made = reconstructor.outputs_of(piece.config, ((piece, frames) for frames in chunks), tally)
        return PieceResult([output for _, output in made], tally, warned)


_collectors: dict[object, list[str]] = {}
_catching = ExitStack()


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Collect warnings for the client to show. Python has one handler for all threads, so concurrent tasks share it."""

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
