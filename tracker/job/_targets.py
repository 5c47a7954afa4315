"""Which inputs go into which output."""

import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracker.errors import TrackerError
from tracker.io import expand_inputs, is_url, split_tree
from tracker.job._job import Job

_INPUT_SUFFIX = re.compile(r"\.(root|csv|tsv)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    output: str
    inputs: tuple[str, ...]
    resumable: bool


def find_targets(job: Job) -> list[Target]:
    """One target per input if the output is a directory, which is made if need be. Otherwise, one for all."""
    inputs = [name for pattern in job.inputs for name in expand_inputs([pattern])]
    if not job.output:
        raise TrackerError("the name of the output is empty")
    if is_url(job.output):
        raise TrackerError(f"{job.output}: cannot be written: an output must be a local path, not a URL")
    folder = Path(job.output)
    per_input = job.output.endswith(("/", os.sep)) or os.path.isdir(folder)  # noqa: PTH112 - never raises
    if per_input:
        targets = [
            Target(str(folder / _output_name(name, job.frames)), (name,), True) for name in dict.fromkeys(inputs)
        ]
    else:
        targets = [Target(job.output, tuple(inputs), False)]
    _refuse_clashes(inputs, targets, job)
    if per_input:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
            raise TrackerError(f"{job.output}: cannot be written: {cause}") from None
    return targets


def _output_name(name: str, frames: tuple[int, int | None]) -> str:
    name = split_tree(name)[0]
    path = Path(name.partition("?")[0] if is_url(name) else name)
    start, stop = frames
    # Jobs that share an input by frame range can then share a directory.
    part = "" if frames == (0, None) else f".{start}-{'end' if stop is None else stop}"
    return f"{_INPUT_SUFFIX.sub('', path.name)}{part}.root"


def _refuse_clashes(inputs: Sequence[str], targets: Sequence[Target], job: Job) -> None:
    read: dict[Hashable, str] = {}
    for name in inputs:
        read.setdefault(_file_key(split_tree(name)[0]), name)
    planned = [(target.output, f"the output of {target.inputs[0]}") for target in targets]
    planned += [(name, role) for name, role in ((job.trace, "the trace"), (job.summary, "the summary")) if name]
    written: dict[Hashable, str] = {}
    for name, role in planned:
        key = _file_key(name)
        if key in read:
            alias = "" if read[key] == name else f" ({read[key]})"
            raise TrackerError(f"{name}: this output is also an input{alias}; choose another name")
        if key in written:
            raise TrackerError(f"{name}: would be both {written[key]} and {role}; rename one, or run them apart")
        written[key] = role


def _file_key(name: str) -> Hashable:
    """Equal for all names of one file: other spellings, symbolic links and hard links."""
    name = name.removeprefix("file://")
    try:
        status = Path(name).stat()
    except (OSError, ValueError):
        return os.path.realpath(name)
    return status.st_dev, status.st_ino
