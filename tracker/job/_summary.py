"""The closing summary, for people and for scripts."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import tracker
from tracker.job._outcome import COUNTS, Outcome
from tracker.job._runner import Work
from tracker.runtime import peak_memory

_MOST_LISTED = 20


def summarise(outcomes: Sequence[Outcome], seconds: float) -> dict[str, Any]:
    """What `--summary` writes; docs/running.md lists the keys."""
    work = Work()
    for outcome in outcomes:
        work.add(outcome.work)
    statuses = Counter(outcome.status for outcome in outcomes)
    return {
        "program_version": tracker.__version__,
        **{status: statuses[status] for status in ("done", "up_to_date", "failed")},
        **{name: sum(outcome.counts[name] for outcome in outcomes) for name in COUNTS},
        "seconds": seconds,
        "cpu_seconds": time.process_time(),
        "peak_memory_bytes": peak_memory(),
        "backend": "+".join(sorted(work.backends)) or None,
        "backend_note": "; ".join(note for _, note in sorted(work.backends.items())) or None,
        "passes": [{"name": name, **counts} for name, counts in work.passes.items()],
        "outputs": [
            {
                "output": outcome.target.output,
                "inputs": outcome.target.inputs,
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


def summary_lines(summary: dict[str, Any], verbose: bool) -> Iterator[str]:
    outputs = summary["outputs"]
    if len(outputs) == summary["failed"] == 1:
        return  # its error says it all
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
