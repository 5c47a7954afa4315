"""The task that a Dask worker runs."""

import threading
from dataclasses import replace

from distributed import get_worker

import tracker
from tracker.data import Output
from tracker.errors import TrackerError
from tracker.job._budget import Allowance
from tracker.job._gpus import claim_gpu
from tracker.job._job import Job
from tracker.job._local import LocalRunner
from tracker.job._plan import Part
from tracker.job._runner import Work
from tracker.job._sources import Sources
from tracker.job._timeline import Timeline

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
