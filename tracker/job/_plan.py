"""Which frames of which inputs make an output, and whether it has been made already."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

import tracker
from tracker.config import config_from_builtins
from tracker.data import Output
from tracker.errors import TrackerError
from tracker.io import FORMAT_VERSION, check_writable, read_provenance
from tracker.job._job import Job
from tracker.job._sources import Sources, count_hits, hits_per_frame, numbered_by_entry
from tracker.job._targets import Target


@dataclass(frozen=True)
class Part:
    """The frames at positions `start:stop` of one input."""

    name: str
    identity: Any
    start: int
    stop: int
    hits_per_frame: float
    """An estimate, made only for a cluster."""
    frame_offset: int
    hit_offset: int

    def renumber(self, output: Output) -> Output:
        """Continue frame numbers and hit indices from the inputs before this one."""
        return output.shifted({"frame": self.frame_offset, "hit": self.hit_offset})


@dataclass(frozen=True)
class Plan:
    target: Target
    parts: list[Part]
    provenance: dict[str, Any]
    """All that is known before the work."""
    notes: list[str]
    finished: dict[str, Any] | None
    """The provenance of the output, if it is there and up to date."""

    @property
    def n_frames(self) -> int:
        return sum(part.stop - part.start for part in self.parts)


def make_plan(target: Target, job: Job, sources: Sources) -> Plan:
    """Open each input, so that whatever can be found wrong before the work is found now."""
    resuming = target.resumable and Path(target.output).is_file()
    if not resuming:
        check_writable(target.output, job.overwrite)
    start, stop = job.frames
    parts, records, notes = [], [], []
    frames_before = hits_before = 0
    for position, name in enumerate(target.inputs, 1):
        source = sources.open(name)
        count = source.n_frames
        first = min(max(start - frames_before, 0), count)
        last = count if stop is None else min(max(stop - frames_before, 0), count)
        frame_offset = frames_before if numbered_by_entry(source) else 0
        if first < last:
            density = hits_per_frame(source) if job.scheduler else 0.0
            parts.append(Part(name, source.identity, first, last, density, frame_offset, hits_before))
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
        hits_before += count_hits(source) if position < len(target.inputs) else 0
    if len(set(target.inputs)) < len(target.inputs):
        notes.append("an input is named more than once, so its frames are in the output more than once")
    if start and start >= frames_before:
        notes.append(f"--frames starts at {start}, but there are only {frames_before} frames")
    provenance = {
        "program_version": tracker.__version__,
        "config": msgspec.to_builtins(job.config),
        "inputs": records,
        "frame_range": [min(start, frames_before), frames_before if stop is None else min(stop, frames_before)],
    }
    provenance = json.loads(json.dumps(provenance))  # as it will read back, so that the two can be compared
    return Plan(target, parts, provenance, notes, _finished(target.output, provenance, job) if resuming else None)


def _finished(output: str, wanted: dict[str, Any], job: Job) -> dict[str, Any] | None:
    try:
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


def _as_of_today(config: dict[str, Any]) -> dict[str, Any]:
    """With the defaults of the keys that were added since it was stored."""
    filled: dict[str, Any] = json.loads(msgspec.json.encode(config_from_builtins(config, name="its config")))
    return filled


def _difference(found: dict[str, Any], wanted: dict[str, Any], job: Job) -> str | None:
    if (found["format_version"], found["program_version"]) != (FORMAT_VERSION, wanted["program_version"]):
        return f"comes from tracker {found['program_version']}"
    if [entry["identity"] for entry in found["inputs"]] != [entry["identity"] for entry in wanted["inputs"]]:
        return "comes from another input, or the input has changed"
    if changed := [key for key, value in wanted["config"].items() if _as_of_today(found["config"]).get(key) != value]:
        return f"comes from another config (it differs in {', '.join(changed)})"
    if found["frame_range"] != wanted["frame_range"]:
        return "covers another range of frames"
    if found["skipped"] and job.on_bad_frame != "skip":
        return "lacks frames that were skipped with --on-bad-frame skip"
    return None
