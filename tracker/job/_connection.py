"""Connects to a Dask scheduler, or starts a cluster on this machine."""

import asyncio
import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from tracker.errors import TrackerError
from tracker.job._gpus import visible_gpus
from tracker.job._job import Job
from tracker.runtime import available_memory

# Given a host, Dask does not probe a public address to learn its own, and listens nowhere else.
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10  # A wrong address should fail soon.
_START_SECONDS = 120  # Workers import their libraries, perhaps from a slow shared disk.
# This many tasks read and reconstruct side by side for one GPU, which one reader cannot keep busy.
_SLOTS_PER_GPU = 4


@contextmanager
def connected(job: Job) -> Iterator[Any]:
    """Yield a client of the job's scheduler. For `--scheduler local`, start that scheduler and its workers first."""
    with ExitStack() as stack:
        # Failures reach the user as errors of the files that they hit, not as Dask's logged tracebacks.
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # A task of one frame cannot be cut smaller.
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
    resource_tracker.ensure_running()  # If it started later, it would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


async def _stop_workers(cluster: Any) -> None:
    """Workers hold nothing of value, so those that are amid a task are killed, not waited for."""
    await asyncio.gather(*(nanny.close(timeout=0.5) for nanny in cluster.workers.values()), return_exceptions=True)
