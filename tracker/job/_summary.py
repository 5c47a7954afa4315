"""Counts what a job has made, for `--summary` and for the closing lines on the screen."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

import tracker
from tracker.config import Field
from tracker.data import Output, Status
from tracker.job._job import Destination, Job
from tracker.job._reconstructor import Tally
from tracker.runtime import peak_memory

COUNTS = ("frames", "skipped_frames", "hits", "skipped_hits", "hits_off_layer", "hits_on_tracks", "vertices", "tracks")


@dataclass
class Outcome:
    """An outcome records what became of one output file."""

    destination: Destination
    status: Literal["done", "up_to_date", "failed"]
    error: str | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warning: str | None = None
    tally: Tally = field(default_factory=Tally)
    seconds: float = 0.0

    def count(self, input_name: str, output: Output) -> None:
        frames = output.frames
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
                "warning": outcome.warning,
            }
            for outcome in outcomes
        ],
    }


def summary_lines(summary: dict[str, Any], job: Job) -> Iterator[str]:
    outputs = summary["outputs"]
    if len(outputs) == summary["failed"] == 1:
        return  # The error of the only output has been printed, and there is nothing to count.
    if job.verbose and summary["passes"]:
        yield from _pass_table(summary["passes"])
        yield ""
    for label, text in _rows(summary, job.config.field):
        yield f"{label:10}{text}"


def _rows(summary: dict[str, Any], magnet: Field) -> Iterator[tuple[str, str]]:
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
    # The hits cannot show the sign of the field, and the sign of every charge depends on it.
    setting = "field.map" if magnet.map else "field.bz"
    yield "field", f"Bz = {magnet.bz:+g} T is assumed ({setting}); the other sign would flip every charge"
    yield "time", f"{summary['seconds']:.2f} s"
    if summary["backend"]:
        yield "back end", summary["backend_note"]
    notes = dict.fromkeys(note for output in outputs for note in output["notes"])
    yield from _listed("note", list(notes))
    skipped = [f"{e['input']}: frame {e['frame']}: {e['reason']}" for output in outputs for e in output["skipped"]]
    yield from (("skipped", text) for text in skipped)
    yield from (("failed", ", ".join(output["inputs"])) for output in outputs if output["error"])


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
