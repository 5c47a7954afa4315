"""A comparison as Markdown, as JSON and as files."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tracker.bench._compare import Comparison
from tracker.bench._timing import Spread
from tracker.runtime import chrome_events


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Padded, so that it also reads well in a terminal. The columns after the first `text_columns` hold numbers."""
    cells = [list(map(str, row)) for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + "-:"[n >= text_columns] for n, width in enumerate(widths)])
    line = " | ".join(f"{{:{'<>'[n >= text_columns]}{width}}}" for n, width in enumerate(widths))
    return "\n".join(f"| {line.format(*row)} |" for row in cells)


def report_text(comparison: Comparison) -> str:
    names, schedules = list(comparison.schedules), list(comparison.schedules.values())
    rows = [
        ["time, ms", *(Spread.of(one.seconds).text(1, 1e3) for one in schedules)],
        ["M hits/s", *(comparison.hits_per_second(name).text(2, 1e-6) for name in names)],
        ["host time to launch a step, us", *(one.launch_seconds.text(2, 1e6) for one in schedules)],
        ["copy time hidden behind kernels", *(f"{100 * one.hidden_copy_share:.0f} %" for one in schedules)],
        *(
            [f"{stage} steps, summed ms", *(f"{1e3 * one.stage_seconds[stage]:,.2f}" for one in schedules)]
            for stage in schedules[0].stage_seconds
        ),
    ]
    part = "" if comparison.frames == comparison.frames_in_file else f" of {comparison.frames_in_file:,}"
    repeats = len(schedules[0].seconds)
    verdict = "All runs agree bit for bit."
    if comparison.differing_columns:
        verdict = f"The runs DIFFER, in {', '.join(comparison.differing_columns)}."
    return "\n".join(
        [
            f"{comparison.input}: {comparison.frames:,}{part} frames, {comparison.hits:,} hits, held in memory.",
            f"{comparison.conditions}.",
            f"Median (least to most) of {repeats} run{'s' * (repeats > 1)}. Hidden time and stages: one traced run.",
            "",
            markdown_table(["", *names], rows),
            "",
            f"Speed-up of overlap over serial: {comparison.speed_up.text(2)}.",
            verdict,
        ]
    )


def report_json(comparison: Comparison) -> dict[str, Any]:
    facts = ["input", "hardware", "backend", "copy_rate", "frames", "hits", "differing_columns"]
    return {name: getattr(comparison, name) for name in facts} | {
        "identical": not comparison.differing_columns,
        "speed_up": comparison.speed_up._asdict(),
        "schedules": {
            name: {
                "seconds": one.seconds,
                "hits_per_second": comparison.hits_per_second(name)._asdict(),
                "launch_seconds_per_step": one.launch_seconds._asdict(),
                "hidden_copy_share": one.hidden_copy_share,
                "stage_seconds": one.stage_seconds,
            }
            for name, one in comparison.schedules.items()
        },
    }


def write_outputs(comparison: Comparison, paths: dict[str, Path]) -> None:
    if "json" in paths:
        paths["json"].write_text(json.dumps(report_json(comparison), indent=1) + "\n", "utf-8")
    if "trace" in paths:
        events = chrome_events(comparison.schedules["overlap"].trace, comparison.backend)
        paths["trace"].write_text(
            json.dumps({"traceEvents": events, "otherData": {"conditions": comparison.conditions}}), "utf-8"
        )
    if "plot" in paths:
        from tracker.bench._plot import timelines_figure  # matplotlib is slow to import

        timelines_figure(comparison).savefig(paths["plot"])
