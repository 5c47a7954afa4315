"""Decides which frames make each output, and whether an output that exists is up to date."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

import tracker
from tracker.conditions import Settled
from tracker.config import Config, with_conditions, with_new_keys
from tracker.errors import TrackerError
from tracker.inputs import reading_output
from tracker.io import (
    FORMAT_VERSION,
    check_writable,
    config_for,
    read_provenance,
    recorded_config,
    split_tree,
)
from tracker.job._filters import by_table, filter_difference
from tracker.job._job import Destination, Job
from tracker.job._ranges import FrameRange, OpenInputs, count_hits, hits_per_frame, numbered_by_entry
from tracker.urls import record_without_secrets

_SAME_FIELD = 0.002  # Fields that differ by less than this share give the same pT, within its resolution.


@dataclass(frozen=True)
class Assignment:
    """An assignment says which frames go into one output file."""

    destination: Destination
    ranges: list[FrameRange]
    config: Config
    """This is the config of the first input, before anything was measured."""
    provenance: dict[str, Any]
    """This part of the output's provenance is known before the work."""
    notes: list[str]
    warnings: list[str]
    finished: dict[str, Any] | None
    """If the output exists and is up to date, this is its provenance."""

    @property
    def n_frames(self) -> int:
        return sum(frame_range.n_frames for frame_range in self.ranges)

    def settled_provenance(self, ranges: Sequence[FrameRange]) -> dict[str, Any]:
        """Return the provenance, with the conditions that these ranges were reconstructed with.

        Its `config` and `conditions` are those of the first range. Any input with a continuous readout makes the
        file one of a continuous readout, so that its readers accept tracks that span two frames.
        """
        first = ranges[0].conditions if ranges else Settled(self.config)
        config = first.config
        if any(frame_range.config.readout != config.readout for frame_range in ranges):
            config = with_conditions(config, {"readout.continuous": True})
        records = {frame_range.name: frame_range.conditions.record for frame_range in ranges}
        own = zip(self.destination.inputs, self.provenance["inputs"], strict=True)
        inputs = [entry | ({"conditions": records[name]} if name in records else {}) for name, entry in own]
        settled = {"config": msgspec.to_builtins(config), "conditions": first.record, "inputs": inputs}
        provenance: dict[str, Any] = record_without_secrets(
            self.provenance | settled | ({} if config == self.config else {"given_config": self.provenance["config"]})
        )
        return provenance


def assign_frames(destination: Destination, job: Job, sources: OpenInputs) -> Assignment:
    """Open each input, so that whatever can be found wrong before the work is found now."""
    resuming = destination.resumable and Path(destination.output).is_file()
    if not resuming:
        check_writable(destination.output, job.overwrite)
    start, stop = job.frames
    ranges, records, notes, warnings = [], [], [], []
    frames_before = hits_before = 0
    first_config: Config | None = None
    for position, name in enumerate(destination.inputs, 1):
        config = job.config or config_for(name, dict(job.overrides))
        _require_same_detector(first_config := first_config or config, config, destination, name)
        source = sources.open(name, config)
        count = source.n_frames
        first = min(max(start - frames_before, 0), count)
        last = count if stop is None else min(max(stop - frames_before, 0), count)
        frame_offset = frames_before if numbered_by_entry(source) else 0
        if first < last:
            density = hits_per_frame(source) if job.scheduler else 0.0
            whole = source.source.file.trees.get("") == "CSV"
            place = first, last, density, frame_offset, hits_before
            ranges.append(FrameRange(name, source.identity, *place, Settled(config), whole, last - first == count))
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
        warnings += [*_other_field(name, config), *filter(None, [source.check_modules(config)])]
        frames_before += count
        hits_before += count_hits(source) if position < len(destination.inputs) else 0
    notes += destination.notes
    if start and start >= frames_before:
        notes.append(f"--frames starts at {start}, but there are only {frames_before} frames")
    assert first_config
    provenance: dict[str, Any] = {
        "program_version": tracker.__version__,
        "config": msgspec.to_builtins(first_config),
        "inputs": records,
        "frame_range": [min(start, frames_before), frames_before if stop is None else min(stop, frames_before)],
    }
    if job.filters:
        provenance["filters"] = {table: named.provenance for table, named in by_table(job.filters).items()}
    # The record takes the types in which it will read back, so that it can be compared with a stored one.
    provenance = record_without_secrets(json.loads(json.dumps(provenance)))
    finished = _finished(destination.output, provenance, first_config, job) if resuming else None
    return Assignment(destination, ranges, first_config, provenance, notes, warnings, finished)


def _other_field(name: str, config: Config) -> list[str]:
    """A named config wins over the one that the file records. Its field is then most likely a mistake."""
    recorded = None
    if config.origin_of("field.bz") != "file":
        with suppress(TrackerError):  # Naming a config is the remedy for a record that cannot be used.
            recorded = recorded_config(name)
    if recorded is None or math.isclose(recorded.field.bz, config.field.bz, rel_tol=_SAME_FIELD):
        return []
    return [
        f"{name}: records a field of {recorded.field.bz:+g} T, but is reconstructed with {config.field.bz:+g} T, so "
        "momenta or charges are wrong. Leave out --config and the field to use the file's own"
    ]


def _require_same_detector(first: Config, config: Config, destination: Destination, name: str) -> None:
    """An output records one config. Only the beam and the readout are recorded for each input."""
    own = ("beam", "readout", "input", "passes")
    if other := [
        key for key in first.__struct_fields__ if key not in own and getattr(first, key) != getattr(config, key)
    ]:
        raise TrackerError(
            f"{name}: records another config than {destination.inputs[0]} (it differs in {', '.join(other)}), so one "
            "output cannot hold both. Give a directory as the output, or name one config with --config"
        )


def _finished(output: str, wanted: dict[str, Any], config: Config, job: Job) -> dict[str, Any] | None:
    """Return the provenance of an existing output if it is up to date, and None if it may be replaced."""
    try:
        with reading_output(output):
            found = read_provenance(output)
        difference = _difference(found, wanted, config, job) if found else "was not written by tracker"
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


def _difference(found: dict[str, Any], wanted: dict[str, Any], config: Config, job: Job) -> str | None:
    """Say how a stored provenance differs from the wanted one, as the end of a sentence about the output."""
    if (found["format_version"], found["program_version"]) != (FORMAT_VERSION, wanted["program_version"]):
        return f"comes from tracker {found['program_version']}"
    if [entry["identity"] for entry in found["inputs"]] != [entry["identity"] for entry in wanted["inputs"]]:
        return "comes from another input, or the input has changed"
    for old, new in zip(found["inputs"], wanted["inputs"], strict=True):
        if split_tree(old["name"])[1] != split_tree(new["name"])[1]:
            return f"comes from {old['name']}, which names another tree"
    stored = with_new_keys(found.get("given_config", found["config"]), "its config")
    field = wanted["config"]["field"]
    if stored["field"]["map"] and field["map"]:
        if stored["field"]["map_hash"] != field["map_hash"]:
            return "comes from another field map, or the map has changed"
        stored["field"]["map"] = field["map"]  # A map is known by its values, wherever it lies.
    if stored["alignment"]["hash"] != (alignment := wanted["config"]["alignment"])["hash"]:
        return "comes from another alignment, or its table has changed"
    stored["alignment"] = alignment  # So is a table.
    if changed := [key for key, value in wanted["config"].items() if stored[key] != value]:
        return f"comes from another config (it differs in {', '.join(changed)})"
    for key, record in found["conditions"].items():
        # A measured value is used only if none was stated. So stating one matters, even if it is the preset's.
        is_stated = config.is_fixed(key)
        if (record["origin"] == "measured" and is_stated) or ("measured" in record and not is_stated):
            return f"comes from another config (it differs in whether {key} is stated)"
    if difference := filter_difference(found.get("filters", {}), job.filters):
        return difference
    if found["frame_range"] != wanted["frame_range"]:
        return "covers another range of frames"
    if found["skipped"] and job.on_bad_frame != "skip":
        return "lacks frames that were skipped with --on-bad-frame skip"
    return None
