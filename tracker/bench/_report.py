"""Reports a benchmark as Markdown, as JSON, as a trace and as a plot."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tracker.bench._compare import Benchmark
from tracker.bench._timing import Spread
from tracker.runtime import chrome_events


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Return a table, padded to read well in a terminal. Columns after the first `text_columns` hold numbers."""
    cells = [list(map(str, row)) for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + "-:"[n >= text_columns] for n, width in enumerate(widths)])
    line = " | ".join(f"{{:{'<>'[n >= text_columns]}{width}}}" for n, width in enumerate(widths))
    return "\n".join(f"| {line.format(*row)} |" for row in cells)


def report_text(benchmark: Benchmark) -> str:
    names, schedules = list(benchmark.schedules), list(benchmark.schedules.values())
    rows = [
        ["time, ms", *(Spread.of(one.seconds).text(1, 1e3) for one in schedules)],
        ["M hits/s", *(benchmark.hits_per_second(name).text(2, 1e-6) for name in names)],
        ["host time to launch a step, us", *(one.launch_seconds.text(2, 1e6) for one in schedules)],
        ["copy time hidden behind kernels", *(f"{100 * one.hidden_copy_share:.0f} %" for one in schedules)],
        *(
            [f"{stage} steps, summed ms", *(f"{1e3 * one.stage_seconds[stage]:,.2f}" for one in schedules)]
            for stage in schedules[0].stage_seconds
        ),
    ]
    part = "" if benchmark.frames == benchmark.frames_in_file else f" of {benchmark.frames_in_file:,}"
    repeats = len(schedules[0].seconds)
    frames = f"{benchmark.frames:,}{part} frame{'s' * (benchmark.frames_in_file != 1)}"
    verdict = "All runs agree bit for bit."
    if benchmark.differing_columns:
        verdict = f"The runs DIFFER, in {', '.join(benchmark.differing_columns)}."
    return "\n".join(
        [
            f"{benchmark.input}: {frames}, {benchmark.hits:,} hits, held in memory.",
            "The config is taken as it is: its beam and readout are not checked against the hits.",
            f"{benchmark.conditions}.",
            f"Median (least to most) of {repeats} run{'s' * (repeats > 1)}. Hidden time and stages: one traced run.",
            "",
            markdown_table(["", *names], rows),
            "",
            f"Speed-up of overlap over serial: {benchmark.speed_up.text(2)}.",
            verdict,
        ]
    )


def report_json(benchmark: Benchmark) -> dict[str, Any]:
    facts = ["input", "hardware", "backend", "copy_rate", "frames", "hits", "differing_columns"]
    return {name: getattr(benchmark, name) for name in facts} | {
        "identical": not benchmark.differing_columns,
        "speed_up": benchmark.speed_up._asdict(),
        "schedules": {
            name: {
                "seconds": one.seconds,
                "hits_per_second": benchmark.hits_per_second(name)._asdict(),
                "launch_seconds_per_step": one.launch_seconds._asdict(),
                "hidden_copy_share": one.hidden_copy_share,
                "stage_seconds": one.stage_seconds,
            }
            for name, one in benchmark.schedules.items()
        },
    }


def write_outputs(benchmark: Benchmark, paths: dict[str, Path]) -> None:
    if "json" in paths:
        paths["json"].write_text(json.dumps(report_json(benchmark), indent=1) + "\n", "utf-8")
    if "trace" in paths:
        events = chrome_events(benchmark.schedules["overlap"].trace, benchmark.backend)
        paths["trace"].write_text(
            json.dumps({"traceEvents": events, "otherData": {"conditions": benchmark.conditions}}), "utf-8"
        )
    if "plot" in paths:
        from tracker.bench._plot import timelines_figure  # matplotlib is slow to import.

        timelines_figure(benchmark).savefig(paths["plot"])
