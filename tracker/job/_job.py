"""What a user asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tracker.config import Config


@dataclass(frozen=True)
class Job:
    """The arguments of `tracker run`; docs/running.md explains each."""

    inputs: Sequence[str]
    output: str
    config: Config
    backend: Literal["auto", "cpu", "cuda"] = "auto"
    schedule: Literal["overlap", "serial"] = "overlap"
    threads: int | None = None
    frames_per_batch: int | None = None
    max_memory: int | None = None
    graph: bool = False
    on_bad_frame: Literal["error", "skip"] = "error"
    frames: tuple[int, int | None] = (0, None)
    overwrite: bool = False
    scheduler: str | None = None
    trace: str | None = None
    summary: str | None = None
    verbose: bool = False
