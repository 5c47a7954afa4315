"""Sharing a memory cap between the interpreter, the queues of reader and writer, and the engine."""

from contextlib import closing
from dataclasses import dataclass
from typing import Self

from tracker.errors import TrackerError
from tracker.job._job import Job
from tracker.pipeline import open_device
from tracker.runtime import available_memory, resident_memory, thread_count, tune_allocator

MB = 1_000_000
_DEFAULT_SHARE = 0.7  # of the free memory; the rest is for other processes and the page cache
# What a hit of a chunk costs on its way: file buffers, the chunks in flight, their tracks and the writer's copies.
_QUEUE_BYTES_PER_HIT = 200
_LEAST_CHUNK_HITS = 10_000  # below this, Python's cost per chunk dominates
_MOST_CPU_CHUNK_HITS = 250_000  # larger chunks help only the larger batches of a GPU
_BYTES_PER_FILE_THREAD = 30 * MB  # a cluster that is being written, and its copies
# Libraries that load later, thread stacks, gathered baskets and the allocator's slack.
_RESERVE = 25 * MB
_LEAST_ENGINE = 20 * MB  # the buffers of a small batch
# With this much to spare, the allocator may keep freed memory, which is faster, and a share is set aside for that.
_AMPLE_MEMORY = 1500 * MB
_KEPT_BY_ALLOCATOR = 0.25
# Of what is spare, a quarter may go to file threads, and a fifth of the rest to chunks. The engine needs it most.
_FILE_THREADS_DIVISOR, _CHUNKS_DIVISOR = 4, 5


@dataclass(frozen=True)
class MemoryShare:
    """What one engine and its queues may take."""

    chunk_hits: int
    """The most hits that a chunk should have."""
    engine_bytes: int
    file_threads: int
    """How many threads read, and how many write."""


@dataclass(frozen=True)
class MemoryBudget:
    """The memory of a process, in bytes."""

    cap: int
    baseline: int
    """What it holds before it reads a hit."""
    engines: int = 1
    """How many engines it runs side by side."""
    set_aside: float = 0.0
    """The part of the cap that is needed for something else."""
    device_cap: int | None = None
    """Where the engines run on a GPU, what they may take of it."""

    @classmethod
    def measure(cls, job: Job, limit: int | None = None) -> Self:
        """Size up this process, and set its allocator to suit. `limit` is one that others enforce on it."""
        device_cap = None
        if job.backend != "cpu":  # before the baseline, since even looking for a GPU loads libraries
            with closing(open_device(job.backend, threads=1)[0]) as device:
                if device.name == "cuda":
                    free = int(_DEFAULT_SHARE * device.available_memory())
                    device_cap = free if job.max_memory is None else job.max_memory
        baseline = resident_memory()
        if job.max_memory is not None and device_cap is None:
            cap = job.max_memory
        else:
            room = min(available_memory(), limit - baseline) if limit else available_memory()
            cap = baseline + int(_DEFAULT_SHARE * room)
        tight = cap - baseline < _AMPLE_MEMORY
        tune_allocator(tight)
        return cls(cap, baseline, set_aside=0.0 if tight else _KEPT_BY_ALLOCATOR, device_cap=device_cap)

    def split(self, threads: int | None = None, has_set_batches: bool = False) -> MemoryShare:
        """The share of one engine and its queues. Batches of a set size may need larger chunks than the CPU's own."""
        least_each = _LEAST_CHUNK_HITS * _QUEUE_BYTES_PER_HIT + _LEAST_ENGINE
        least = self.baseline + _RESERVE + self.engines * least_each
        usable = int(self.cap * (1 - self.set_aside))
        if usable < least:
            raise TrackerError(
                f"a memory cap of {self.cap / MB:.4g} MB is too small: Python and its libraries hold "
                f"{self.baseline / MB:.0f} MB before the work starts, "
                f"so --max-memory must be at least {(int(least / (1 - self.set_aside)) // (10 * MB) + 2) * 10}MB"
            )
        spare = (usable - least) // self.engines
        more_threads = min(thread_count(threads) - 1, spare // _FILE_THREADS_DIVISOR // _BYTES_PER_FILE_THREAD)
        spare -= more_threads * _BYTES_PER_FILE_THREAD
        more_hits = spare // _CHUNKS_DIVISOR // _QUEUE_BYTES_PER_HIT
        if self.device_cap is None and not has_set_batches:
            more_hits = min(more_hits, _MOST_CPU_CHUNK_HITS - _LEAST_CHUNK_HITS)
        rest = _LEAST_ENGINE + spare - more_hits * _QUEUE_BYTES_PER_HIT
        engine_bytes = rest if self.device_cap is None else self.device_cap // self.engines
        return MemoryShare(_LEAST_CHUNK_HITS + more_hits, engine_bytes, 1 + more_threads)
