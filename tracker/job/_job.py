"""Holds what a user asks of `tracker run`, and names the output files that follow from it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tracker.config import Config, load_input
from tracker.errors import TrackerError
from tracker.io import (
    DEFAULT_SUFFIX,
    base_name,
    expand_inputs,
    refuse_clashes,
    refuse_url,
    split_tree,
    tracks_writer_for,
)
from tracker.job._filters import NamedFilter
from tracker.job._repeats import without_repeats


@dataclass(frozen=True)
class Job:
    """A job holds the arguments of `tracker run`, which docs/running.md explains."""

    inputs: Sequence[str]
    output: str
    config: Config | None
    """Without one, each input has the config that it records."""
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
    filters: Sequence[NamedFilter] = ()
    overrides: Sequence[tuple[str, Any]] = ()
    """These apply to the recorded configs. A config that was named has them already."""


_INPUT_SUFFIX = re.compile(r"\.(root|csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Destination:
    """A destination is an output file with the inputs that go into it. Only one in a directory is `resumable`."""

    output: str
    inputs: tuple[str, ...]
    resumable: bool
    notes: tuple[str, ...] = ()
    """These say which other names of its inputs were left out."""


def find_destinations(job: Job) -> list[Destination]:
    """Return one destination for all inputs, or one for each if the output is a directory, which is made if need be."""
    inputs = [name for pattern in job.inputs for name in expand_inputs([pattern])]
    if not job.output:
        raise TrackerError("the name of the output is empty")
    refuse_url(job.output)
    folder = Path(job.output)
    per_input = job.output.endswith(("/", os.sep)) or os.path.isdir(folder)  # noqa: PTH112 - Path.is_dir may raise
    reading = {key: value for key, value in job.overrides if key.partition(".")[0] == "input"}
    distinct = without_repeats(inputs, job.config.input if job.config else load_input(reading))
    if per_input:
        trees = Counter(split_tree(name)[0] for name in distinct)
        destinations = [
            Destination(str(folder / _output_name(name, job.frames, trees)), (name,), True, tuple(notes))
            for name, notes in distinct.items()
        ]
    else:
        notes = tuple(note for own in distinct.values() for note in own)
        destinations = [Destination(job.output, tuple(distinct), False, notes)]
    roles = [(destination.output, f"the output of {destination.inputs[0]}") for destination in destinations]
    roles += [(name, role) for name, role in ((job.trace, "the trace"), (job.summary, "the summary")) if name]
    refuse_clashes(inputs, roles)
    if per_input:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
            raise TrackerError(f"{job.output}: cannot be written: {cause}") from None
    else:
        tracks_writer_for(job.output)  # This refuses the suffix of a format that has no writer.
    return destinations


def _output_name(name: str, frames: tuple[int, int | None], trees: Counter[str]) -> str:
    """`trees` counts the inputs that each file holds. Where there are several, the tree is part of the name."""
    path, tree = split_tree(name)
    stem = _INPUT_SUFFIX.sub("", base_name(path))
    if tree is not None and trees[path] > 1:
        stem += "." + tree.strip("/").replace("/", ".")
    start, stop = frames
    # The range is part of the name, so that jobs which split an input by frames can share a directory.
    part = "" if frames == (0, None) else f".{start}-{'end' if stop is None else stop}"
    return f"{stem}{part}{DEFAULT_SUFFIX}"
