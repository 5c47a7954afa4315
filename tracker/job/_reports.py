"""What a job tells its user: progress, warnings, the closing summary, and the JSON files beside the output."""

import json
import mmap
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np

import tracker
from tracker.config import Field
from tracker.data import Output, Status
from tracker.errors import TrackerError
from tracker.io import atomic_path, check_writable, refuse_clashes
from tracker.job._job import Destination, Job
from tracker.job._local import Tally
from tracker.runtime import peak_memory

COUNTS = ("frames", "skipped_frames", "hits", "skipped_hits", "hits_off_layer", "hits_on_tracks", "vertices", "tracks")


@dataclass
class Outcome:
    """What became of one output file."""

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


_MOST_LISTED = 20  # notes, so that the summary fits a screen


def summarise(outcomes: Sequence[Outcome], seconds: float) -> dict[str, Any]:
    """What `--summary` writes; docs/running.md lists the keys."""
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
        return  # its error says it all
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
    # Hits cannot tell the sign of the field, and every charge has it.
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


@dataclass(frozen=True)
class JsonReport:
    """A kind of report. It replaces one of its kind without --overwrite, so that the same command can resume a job."""

    keys: frozenset[str]
    indent: int | None

    def check(self, name: str | None, overwrite: bool) -> None:
        if name is not None:
            check_writable(name, overwrite or self.is_replaceable(Path(name)))

    def write(self, name: str | None, content: dict[str, Any]) -> None:
        if name is not None:
            with atomic_path(name, overwrite=True) as scratch:
                scratch.write_text(json.dumps(content, indent=self.indent) + "\n")

    def is_replaceable(self, path: Path) -> bool:
        try:
            if not path.is_file() or not path.stat().st_size:
                return path.is_file()
            with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return self.keys <= set(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
            return False


SUMMARY = JsonReport(frozenset({"program_version", "up_to_date", "outputs"}), indent=1)
TRACE = JsonReport(frozenset({"traceEvents"}), indent=None)


def remove_earlier_summary(name: str, inputs: Sequence[str]) -> None:
    """It would speak for this run if that were killed."""
    with suppress(TrackerError, OSError):
        refuse_clashes(inputs, [(name, "the summary")])
        if SUMMARY.is_replaceable(Path(name)) and Path(name).stat().st_size:
            Path(name).resolve().unlink()


@contextmanager
def summary_of_failure(name: str | None, inputs: Sequence[str], outputs: Sequence[str | None]) -> Iterator[None]:
    """If the block fails, the summary says why, unless its name is that of some other file."""
    started = time.perf_counter()
    if name:
        remove_earlier_summary(name, inputs)
    try:
        yield
    except BaseException as error:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
        with suppress(TrackerError):
            SUMMARY.check(name, overwrite=False)
            refuse_clashes([*inputs, *filter(None, outputs)], [(name, "the summary")] if name else [])
            SUMMARY.write(name, summarise([], time.perf_counter() - started) | {"error": cause, "failed": 1})
        raise


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, TrackerError) else f"{type(error).__name__}: {error}"


class Progress:
    """A progress bar on a terminal, and nothing in a log."""

    def __init__(self, total: int, unit: str, delay: float = 0.0) -> None:
        self.count = 0
        self._bar: Any = None
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit=unit, delay=delay, leave=False, dynamic_ncols=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int) -> None:
        self.count += steps
        if self._bar is not None:
            self._bar.update(steps)

    def say(self, message: str) -> None:
        """Print a line to standard error, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        print(message, file=sys.stderr)
