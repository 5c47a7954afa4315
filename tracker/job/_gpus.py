"""Gives each Dask worker of a machine a GPU of its own, as far as there are enough."""

import functools
import getpass
import itertools
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import locket  # type: ignore[import-untyped]

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_MOST_WORKERS_PER_GPU = 64  # This many take a lock file each. Further workers choose by their process id.
# A lock ends with its process, so a worker that replaces a dead one gets that one's GPU.
_held: list[object] = []


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use. CUDA is not asked, since starting it would fix the choice."""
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
