"""Draws the timelines of both schedules, one above the other."""

from pathlib import PurePath

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracker.bench._compare import Benchmark
from tracker.io import readable
from tracker.runtime import Interval

# The colours are from Okabe and Ito's palette, which stays distinct to the colour-blind.
_COLOURS = {"copy": "#D55E00", "index": "#E69F00", "vertices": "#CC79A7", "tracklets": "#0072B2", "cells": "#009E73"}
_OTHER_COLOUR = "#888888"
_ROW_INCHES = 0.33
_WIDTH_INCHES = 11
_LETTERS_ACROSS = 175


def timelines_figure(benchmark: Benchmark) -> Figure:
    timelines = {name: schedule.timeline for name, schedule in benchmark.schedules.items()}
    heights = [len({one.stream for one in timeline}) + 0.4 for timeline in timelines.values()]
    figure = Figure((_WIDTH_INCHES, 2.1 + _ROW_INCHES * sum(heights)), dpi=130, layout="constrained")
    panels = figure.subplots(len(timelines), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    ends = {name: 1e3 * max(one.end for one in timeline) for name, timeline in timelines.items()}
    span = 1.01 * max(ends.values())
    for panel, (name, timeline) in zip(panels, timelines.items(), strict=True):
        _draw(panel, timeline, span)
        panel.axvline(ends[name], color="0.3", linewidth=0.8, linestyle=":")
        panel.set_title(f"{name}: {ends[name]:.2f} ms", loc="left", fontsize=10, fontweight="bold")
    panels[-1].set(xlim=(-0.01 * span, span), xlabel="ms (the fastest of several traced runs)")

    stages = dict.fromkeys(one.step.stage for one in timelines["serial"] if one.step.stage != "copy")
    copies = Line2D([], [], color=_COLOURS["copy"], marker="v", linestyle="", label="copy")
    patches = [Patch(color=_COLOURS.get(stage, _OTHER_COLOUR), label=stage) for stage in stages]
    figure.legend(handles=[copies, *patches], loc="outside lower center", ncols=len(stages) + 1, frameon=False)
    figure.suptitle(
        f"One batch of {benchmark.timeline_hits:,} hits from {readable(PurePath(benchmark.input).name)}, "
        f"up to the cells of its first pass\n{benchmark.conditions}",
        fontsize=11,
        parse_math=False,
    )
    return figure


def _draw(panel: Axes, timeline: list[Interval], span: float) -> None:
    names = dict(sorted((one.stream, one.stream_name) for one in timeline))
    streams = list(names)
    for step, _, stream, _, start, end in timeline:
        row, left, width = streams.index(stream), 1e3 * start, 1e3 * (end - start)
        colour = _COLOURS.get(step.stage, _OTHER_COLOUR)
        panel.barh(row, width, 0.7, left, color=colour, edgecolor="white", linewidth=0.4 * (width > span / 200))
        if step.stage == "copy" and width < span / 200:  # Its bar is too short to see, so it gets a mark.
            panel.plot(left + width / 2, row - 0.4, "v", color=colour, markersize=5)
        layers = step.label.partition(" ")[2]
        if len(layers) + 1 < _LETTERS_ACROSS * width / span:
            panel.text(left + width / 2, row, layers, ha="center", va="center", color="white", fontsize=7)
    panel.set_yticks(range(len(streams)), names.values(), fontsize=9)
    panel.set_ylim(len(streams) - 0.4, -0.8)
    panel.spines[["top", "right"]].set_visible(False)
