"""What a user asks for, which frames make which output, and which outputs are made already."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

import tracker
from tracker.config import Config, with_new_keys
from tracker.data import Frames, Output
from tracker.errors import TrackerError
from tracker.inputs import reading_output
from tracker.io import (
    DEFAULT_SUFFIX,
    FORMAT_VERSION,
    FramePerEntry,
    HitSource,
    check_writable,
    expand_inputs,
    is_url,
    open_hits,
    read_provenance,
    refuse_clashes,
    refuse_url,
    split_tree,
    tracks_writer_for,
)
from tracker.job._filters import NamedFilter, by_table
from tracker.pipeline import halo_frames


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
    filters: Sequence[NamedFilter] = ()


_INPUT_SUFFIX = re.compile(r"\.(root|csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Destination:
    """An output file, and the inputs that go into it."""

    output: str
    inputs: tuple[str, ...]
    resumable: bool


def find_destinations(job: Job) -> list[Destination]:
    """One destination per input if the output is a directory, which is made if need be. Otherwise, one for all."""
    inputs = [name for pattern in job.inputs for name in expand_inputs([pattern])]
    if not job.output:
        raise TrackerError("the name of the output is empty")
    refuse_url(job.output)
    folder = Path(job.output)
    per_input = job.output.endswith(("/", os.sep)) or os.path.isdir(folder)  # noqa: PTH112 - never raises
    if per_input:
        destinations = [
            Destination(str(folder / _output_name(name, job.frames)), (name,), True) for name in dict.fromkeys(inputs)
        ]
    else:
        destinations = [Destination(job.output, tuple(inputs), False)]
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


def _output_name(name: str, frames: tuple[int, int | None]) -> str:
    name = split_tree(name)[0]
    path = Path(name.partition("?")[0] if is_url(name) else name)
    start, stop = frames
    # Jobs that share an input by frame range can then share a directory.
    part = "" if frames == (0, None) else f".{start}-{'end' if stop is None else stop}"
    return f"{_INPUT_SUFFIX.sub('', path.name)}{part}{DEFAULT_SUFFIX}"


class OpenInputs:
    """Keeps the last input open, since opening may mean an index of all its rows."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._stack = ExitStack()
        self._last: tuple[str, HitSource] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, name: str) -> HitSource:
        if self._last is None or self._last[0] != name:
            self.close()
            self._last = name, self._stack.enter_context(open_hits(name, self.config))
        return self._last[1]

    def close(self) -> None:
        self._last = None
        self._stack.close()


def numbered_by_entry(source: HitSource) -> bool:
    """Whether the file has no frame ids of its own."""
    framing = source.source.framing
    return isinstance(framing, FramePerEntry) and framing.is_numbered_by_entry


def count_hits(source: HitSource) -> int:
    return sum(len(frames.x) for frames in source.frames()) if source.n_hits is None else source.n_hits


def hits_per_frame(source: HitSource) -> float:
    """The mean of a file that has frames, or that of its first frames where counting means reading it all."""
    if source.n_hits is not None:
        return source.n_hits / source.n_frames
    frames = next(source.frames())
    return len(frames.x) / len(frames)


@dataclass(frozen=True)
class FrameRange:
    """The frames at positions `start:stop` of one input."""

    name: str
    identity: Any
    start: int
    stop: int
    hits_per_frame: float
    """An estimate, made only for a cluster."""
    frame_offset: int
    hit_offset: int
    is_parsed_whole: bool = False
    """Whether opening its input costs as much as reading all of it."""

    @property
    def n_frames(self) -> int:
        return self.stop - self.start

    def renumber(self, output: Output) -> Output:
        """Continue frame numbers and hit indices from the inputs before this one."""
        return output.shifted({"frame": self.frame_offset, "hit": self.hit_offset})


def read_range(frame_range: FrameRange, sources: OpenInputs, chunk_hits: int, threads: int = 1) -> Iterator[Frames]:
    """Its chunks, between the halos that a continuous readout needs. Those end where the input does."""
    source, start, stop = sources.open(frame_range.name), frame_range.start, frame_range.stop
    if source.identity != frame_range.identity:
        raise TrackerError(f"{frame_range.name}: changed during the run")
    before, after = halo_frames(sources.config)
    parts = [(max(start - before, 0), start), (start, stop), (stop, min(stop + after, source.n_frames))]
    is_first = True
    for (first, last), is_halo in zip(parts, (True, False, True), strict=True):
        for frames in source.frames(first, last, chunk_hits, threads) if first < last else ():
            yield replace(frames, is_halo=is_halo, is_first=is_first)
            is_first = False


@dataclass(frozen=True)
class Assignment:
    """The frames that go into one output file."""

    destination: Destination
    ranges: list[FrameRange]
    provenance: dict[str, Any]
    """All that is known before the work."""
    notes: list[str]
    finished: dict[str, Any] | None
    """The provenance of the output, if it is there and up to date."""

    @property
    def n_frames(self) -> int:
        return sum(frame_range.n_frames for frame_range in self.ranges)


def assign_frames(destination: Destination, job: Job, sources: OpenInputs) -> Assignment:
    """Open each input, so that whatever can be found wrong before the work is found now."""
    resuming = destination.resumable and Path(destination.output).is_file()
    if not resuming:
        check_writable(destination.output, job.overwrite)
    start, stop = job.frames
    ranges, records, notes = [], [], []
    frames_before = hits_before = 0
    for position, name in enumerate(destination.inputs, 1):
        source = sources.open(name)
        count = source.n_frames
        first = min(max(start - frames_before, 0), count)
        last = count if stop is None else min(max(stop - frames_before, 0), count)
        frame_offset = frames_before if numbered_by_entry(source) else 0
        if first < last:
            density = hits_per_frame(source) if job.scheduler else 0.0
            whole = source.source.file.trees.get("") == "CSV"
            ranges.append(FrameRange(name, source.identity, first, last, density, frame_offset, hits_before, whole))
        records.append(
            {
                "name": name,
                "identity": source.identity,
                "n_frames": count,
                "frame_offset": frame_offset,
                "hit_offset": hits_before,
            }
        )
        notes += source.notes
        frames_before += count
        hits_before += count_hits(source) if position < len(destination.inputs) else 0
    if len(set(destination.inputs)) < len(destination.inputs):
        notes.append("an input is named more than once, so its frames are in the output more than once")
    if start and start >= frames_before:
        notes.append(f"--frames starts at {start}, but there are only {frames_before} frames")
    provenance: dict[str, Any] = {
        "program_version": tracker.__version__,
        "config": msgspec.to_builtins(job.config),
        "inputs": records,
        "frame_range": [min(start, frames_before), frames_before if stop is None else min(stop, frames_before)],
    }
    if job.filters:
        provenance["filters"] = {table: named.provenance for table, named in by_table(job.filters).items()}
    provenance = json.loads(json.dumps(provenance))  # as it will read back, so that the two can be compared
    finished = _finished(destination.output, provenance, job) if resuming else None
    return Assignment(destination, ranges, provenance, notes, finished)


def _finished(output: str, wanted: dict[str, Any], job: Job) -> dict[str, Any] | None:
    try:
        with reading_output(output):
            found = read_provenance(output)
        difference = _difference(found, wanted, job) if found else "was not written by tracker"
    except TrackerError as error:
        difference = str(error).removeprefix(f"{output}: ")
    except (KeyError, TypeError):
        difference = "has an incomplete provenance"
    if difference is None:
        return found
    if not job.overwrite:
        raise TrackerError(f"{output}: already exists, but {difference}; pass --overwrite to replace it")
    check_writable(output, overwrite=True)
    return None


def _difference(found: dict[str, Any], wanted: dict[str, Any], job: Job) -> str | None:
    if (found["format_version"], found["program_version"]) != (FORMAT_VERSION, wanted["program_version"]):
        return f"comes from tracker {found['program_version']}"
    if [entry["identity"] for entry in found["inputs"]] != [entry["identity"] for entry in wanted["inputs"]]:
        return "comes from another input, or the input has changed"
    for old, new in zip(found["inputs"], wanted["inputs"], strict=True):
        if split_tree(old["name"])[1] != split_tree(new["name"])[1]:
            return f"comes from {old['name']}, which names another tree"
    stored = with_new_keys(found["config"], "its config")
    field = wanted["config"]["field"]
    if stored["field"]["map"] and field["map"]:
        if stored["field"]["map_hash"] != field["map_hash"]:
            return "comes from another field map, or the map has changed"
        stored["field"]["map"] = field["map"]  # a map is known by its values, wherever it lies
    if changed := [key for key, value in wanted["config"].items() if stored[key] != value]:
        return f"comes from another config (it differs in {', '.join(changed)})"
    old, new = found.get("filters", {}), wanted.get("filters", {})
    if changed := [table for table in old | new if old.get(table) != new.get(table)]:
        return f"comes from other filters, or their source has changed (it differs in {', '.join(changed)})"
    if found["frame_range"] != wanted["frame_range"]:
        return "covers another range of frames"
    if found["skipped"] and job.on_bad_frame != "skip":
        return "lacks frames that were skipped with --on-bad-frame skip"
    return None
