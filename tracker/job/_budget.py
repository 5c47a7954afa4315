"""Sharing a memory cap between the interpreter, the queues of reader and writer, and the engine."""

from dataclasses import dataclass
from typing import Self

from tracker._errors import TrackerError
from tracker._memory import available_memory, resident_memory

MB = 1_000_000
DEFAULT_SHARE = 0.7
# What a hit of a chunk costs on its way: file buffers, the chunks in flight, their tracks and the writer's copies.
_QUEUE_BYTES_PER_HIT = 200
_LEAST_CHUNK_HITS = 10_000
# Libraries that load later, thread stacks, gathered baskets and the allocator's slack.
_RESERVE = 25 * MB
_LEAST_ENGINE = 20 * MB


@dataclass(frozen=True)
class Budget:
    chunk_hits: int
    """The most hits that a chunk should have."""
    engine_bytes: int


@dataclass(frozen=True)
class Allowance:
    """The memory of a process, in bytes."""

    cap: int
    baseline: int
    """What it holds before it reads a hit."""
    engines: int = 1
    """How many engines it runs side by side."""
    set_aside: float = 0.0
    """The part of the cap that is needed for something else."""

    @classmethod
    def of_process(cls, cap: int | None) -> Self:
        baseline = resident_memory()
        return cls(baseline + int(DEFAULT_SHARE * available_memory()) if cap is None else cap, baseline)

    def split(self) -> Budget:
        """The share of one engine and its queues."""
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
        more_hits = spare // 5 // _QUEUE_BYTES_PER_HIT
        return Budget(_LEAST_CHUNK_HITS + more_hits, _LEAST_ENGINE + spare - more_hits * _QUEUE_BYTES_PER_HIT)
