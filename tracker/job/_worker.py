"""The task that a Dask worker runs."""

import threading
from dataclasses import replace

from distributed import get_worker

import tracker
from tracker._errors import TrackerError
from tracker._memory import available_memory, resident_memory
from tracker._output import Output
from tracker.job._budget import DEFAULT_SHARE, Allowance
from tracker.job._gpus import claim_gpu
from tracker.job._job import Job
from tracker.job._local import LocalRunner
from tracker.job._plan import Part
from tracker.job._runner import Work
from tracker.job._sources import Sources
from tracker.job._timeline import Timeline

RESULTS_SHARE = 0.2
"""The part of a cap that is kept for results, which wait on the worker until the client takes them."""

_first_task = threading.Lock()
_baseline: list[int] = []


def reconstruct_piece(job: Job, piece: Part, version: str) -> tuple[list[Output], Work]:
    """It writes nothing, so it is safe to run again after a worker has died."""
    worker = get_worker()
    if tracker.__version__ != version:
        raise TrackerError(f"the worker {worker.address} has tracker {tracker.__version__}, but this is {version}")
    with _first_task:
        if not _baseline:
            _baseline.append(resident_memory())
        if job.backend != "cpu":
            claim_gpu()
    slots, limit = worker.state.nthreads, worker.memory_manager.memory_limit
    cap = job.max_memory
    if cap is None:
        cap = int(DEFAULT_SHARE * limit) if limit else _baseline[0] + int(DEFAULT_SHARE * available_memory())
    allowance = Allowance(cap, _baseline[0], engines=slots, set_aside=RESULTS_SHARE)
    work = Work()
    job = replace(job, threads=job.threads or 1)
    with Sources(job.config) as sources, LocalRunner(job, sources, allowance, Timeline(False)) as runner:
        return [output for _, output in runner.outputs([piece], work)], work
