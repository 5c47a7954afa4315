"""Counts what a job has made, for `--summary` and for the closing lines on the screen."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

import tracker
from tracker.conditions import range_of
from tracker.config import SCATTER
from tracker.data import Output, Status
from tracker.job._job import Destination
from tracker.job._ranges import FrameRange
from tracker.job._reconstructor import Tally
from tracker.runtime import peak_memory

COUNTS = ("frames", "skipped_frames", "hits", "skipped_hits", "hits_off_layer", "hits_on_tracks", "vertices", "tracks")
_STORED = ("counts", "skipped", "warnings", "busy")

Conditions = dict[str, dict[str, Any]]
"""Each condition of an input has its `value` and its `origin` here, by its key."""


@dataclass
class Outcome:
    """An outcome records what became of one output file."""

    destination: Destination
    status: Literal["done", "up_to_date", "failed"]
    error: str | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    conditions: list[Conditions] = field(default_factory=list)
    """These are the distinct conditions of its inputs."""
    busy: dict[str, Any] | None = None
    """If the search stopped above the config's pT in some frames, this says in how many, and where at the most."""
    tally: Tally = field(default_factory=Tally)
    seconds: float = 0.0

    @classmethod
    def of_finished(cls, destination: Destination, provenance: Mapping[str, Any]) -> Self:
        """Return the outcome of an output that is up to date. It says all that it said when it was made."""
        stored = {name: provenance[name] for name in _STORED}
        return cls(destination, "up_to_date", conditions=conditions_in(provenance), **stored)

    @property
    def record(self) -> dict[str, Any]:
        """Return what the provenance stores of the outcome."""
        return {name: getattr(self, name) for name in _STORED}

    def count(self, frame_range: FrameRange, output: Output) -> None:
        frames, input_name = output.frames, frame_range.name
        found = {
            "frames": len(frames["frame"]),
            "skipped_frames": len(output.skipped),
            "hits": frames["n_hits"].sum(dtype=np.int64),
            "skipped_hits": frames["n_hits"].sum(dtype=np.int64, where=frames["status"] != Status.OK),
            "hits_off_layer": frames["n_off_layer"].sum(dtype=np.int64),
            "hits_on_tracks": len(output.hit_index),
            "vertices": len(output.vertices["frame"]),
            "tracks": len(output.hit_counts),
        }
        for name, count in found.items():
            self.counts[name] += int(count)
        self.skipped += [{"input": input_name, "frame": int(frame), "reason": why} for frame, why in output.skipped]
        if frame_range.config.field.is_off:
            return  # No pT was searched for.
        lowest = min(settings.pt_min for settings in frame_range.config.passes)
        if len(raised := frames["pt_min"][(frames["pt_min"] > np.float32(lowest)) & (frames["status"] == Status.OK)]):
            own = {"frames": len(raised), "pt_min": round(float(raised.max()), 4), "config_pt_min": lowest}
            self.busy = _joined_busy([self.busy, own])


def conditions_in(provenance: Mapping[str, Any]) -> list[Conditions]:
    """Return the distinct conditions of an output's inputs."""
    return _distinct(
        [provenance["conditions"], *(own["conditions"] for own in provenance["inputs"] if "conditions" in own)]
    )


def _distinct(values: Iterable[Conditions]) -> list[Conditions]:
    return list({repr(value): value for value in values}.values())


def _joined_busy(parts: Iterable[Mapping[str, Any] | None]) -> dict[str, Any] | None:
    if not (busy := [part for part in parts if part]):
        return None
    return {**max(busy, key=lambda part: part["pt_min"]), "frames": sum(part["frames"] for part in busy)}


_MOST_LISTED = 20  # At most this many notes are printed, so that the summary fits a screen.


def summarise(outcomes: Sequence[Outcome], seconds: float) -> dict[str, Any]:
    """Return what `--summary` writes. docs/running.md lists the keys."""
    tally = Tally()
    for outcome in outcomes:
        tally.add(outcome.tally)
    statuses = Counter(outcome.status for outcome in outcomes)
    return {
        "program_version": tracker.__version__,
        "error": None,
        **{status: statuses[status] for status in ("done", "up_to_date", "failed")},
        **{name: sum(outcome.counts[name] for outcome in outcomes) for name in COUNTS},
        "seconds": seconds,
        "cpu_seconds": time.process_time(),
        "peak_memory_bytes": peak_memory(),
        "backend": "+".join(sorted(tally.backends)) or None,
        "backend_note": "; ".join(note for _, note in sorted(tally.backends.items())) or None,
        "passes": [{"name": name, **counts} for name, counts in tally.passes.items()],
        "outputs": [
            {
                "output": outcome.destination.output,
                "inputs": outcome.destination.inputs,
                "status": outcome.status,
                "error": outcome.error,
                **outcome.counts,
                "seconds": outcome.seconds,
                "skipped": outcome.skipped,
                "notes": outcome.notes,
                "warning": "\n".join(outcome.warnings) or None,
                "conditions": outcome.conditions,
                "busy": outcome.busy,
            }
            for outcome in outcomes
        ],
    }


def summary_lines(summary: dict[str, Any], verbose: bool) -> Iterator[str]:
    outputs = summary["outputs"]
    if len(outputs) == summary["failed"] == 1:
        return  # The error of the only output has been printed, and there is nothing to count.
    if verbose and summary["passes"]:
        yield from _pass_table(summary["passes"])
        yield ""
    for label, text in _rows(summary):
        yield f"{label:10}{text}"


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    outputs = summary["outputs"]
    if len(outputs) == 1:
        yield "output", outputs[0]["output"] + (" (up to date, skipped)" if summary["up_to_date"] else "")
    else:
        tally = f"{summary['done']} written, {summary['up_to_date']} skipped as up to date, {summary['failed']} failed"
        yield "outputs", tally
    bad = f" ({summary['skipped_frames']:,} skipped)" if summary["skipped_frames"] else ""
    yield "frames", f"{summary['frames']}{bad}"
    used = summary["hits_on_tracks"] / max(summary["hits"], 1)
    yield "hits", f"{summary['hits']} ({used:.1%} on tracks, {summary['hits_off_layer']} off their layer)"
    yield "vertices", f"{summary['vertices']}"
    yield "tracks", f"{summary['tracks']}"
    conditions = _distinct(own for output in outputs for own in output["conditions"])
    for label, describe in (("field", _field), ("beam", _beam), ("readout", _readout)):
        yield from _listed(label, list(dict.fromkeys(map(describe, conditions))))
    yield from _listed("scatter", list(dict.fromkeys(filter(None, map(_scatter, conditions)))))
    if busy := _joined_busy(output["busy"] for output in outputs):
        limits = f"as high as {busy['pt_min']:.3g} GeV, above the config's {busy['config_pt_min']:g} GeV"
        yield "pt_min", f"in {busy['frames']:,} busy frame{'s' * (busy['frames'] > 1)} the search stopped {limits}"
    yield "time", f"{summary['seconds']:.2f} s"
    if summary["backend"]:
        yield "back end", summary["backend_note"]
    notes = dict.fromkeys(note for output in outputs for note in output["notes"])
    yield from _listed("note", list(notes))
    skipped = [f"{e['input']}: frame {e['frame']}: {e['reason']}" for output in outputs for e in output["skipped"]]
    yield from (("skipped", text) for text in skipped)
    yield from (("failed", ", ".join(output["inputs"])) for output in outputs if output["error"])


def _field(conditions: Conditions) -> str:
    bz = conditions["field.bz"]
    if bz["value"] == 0:
        return f"off ({bz['origin']}), so tracks are straight, and their pT and charge are not measured"
    # The hits cannot show the sign of the field, so a preset's is the likeliest thing to be wrong.
    doubt = "; the other sign would flip every charge" * (bz["origin"] == "preset")
    return f"Bz = {bz['value']:+g} T ({bz['origin']}){doubt}"


def _beam(conditions: Conditions) -> str:
    """List the beam's keys by their origin. Slopes and z are left out where they are the usual 0."""
    by_origin: dict[str, list[str]] = {}
    for key, record in conditions.items():
        table, name = key.split(".")
        if table == "beam" and (record["value"] or name in ("x", "y")):
            unit = "" if "_dz" in name else " cm"
            by_origin.setdefault(record["origin"], []).append(f"{name} = {record['value']:g}{unit}")
    return "; ".join(f"{', '.join(values)} ({origin})" for origin, values in by_origin.items())


def _readout(conditions: Conditions) -> str:
    record = conditions["readout.continuous"]
    return f"{'continuous' if record['value'] else 'separate frames'} ({record['origin']})"


def _scatter(conditions: Conditions) -> str | None:
    record = conditions.get(SCATTER)
    if not (record and any(record["value"])):
        return None
    return f"alignment = {range_of(record['value'])} cm ({record['origin']}) is added to the hits' errors"


def _listed(label: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((label, text) for text in texts[:_MOST_LISTED])
    if len(texts) > _MOST_LISTED:
        yield label, f"and {len(texts) - _MOST_LISTED} more, which --summary lists"


def _pass_table(passes: list[dict[str, Any]]) -> Iterator[str]:
    stages = [key for key in passes[0] if key != "name"]
    width = max(len("pass"), *(len(row["name"]) for row in passes))
    yield f"{'pass':{width}}" + "".join(f"{stage:>13}" for stage in stages)
    for row in passes:
        yield f"{row['name']:{width}}" + "".join(f" {row[stage]:12}" for stage in stages)
