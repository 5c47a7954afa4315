"""Evaluations as one self-contained web page, and as the efficiency plot."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from string import Template

import hist
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tracker.arrays import Floats
from tracker.errors import TrackerError
from tracker.quality._evaluation import (
    FEWEST_FOR_WIDTH,
    PT,
    Evaluation,
    Panel,
    TableRow,
    Variable,
    all_notes,
    half_width,
    table_rows,
    wilson_interval,
)
from tracker.quality._figures import EFFICIENCY

_HEADLINE = ("fake", "duplicate", "pt_resolution", "vertex_fake", "hits_per_track", "hits_used", "holes")


def report_page(evaluations: Sequence[Evaluation]) -> str:
    labels, rows = [evaluation.label for evaluation in evaluations], table_rows(evaluations)
    sections: dict[str, list[str]] = {}
    for (section, _, _), panels in _overlaid(evaluations).items():
        sections.setdefault(section, []).append(_figure(panels, labels))
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(", ".join(labels)),
        notes="".join(f"<li>{escape(note)}</li>" for note in all_notes(evaluations)),
        links="".join(f'<a href="#s{number}">{section}</a>' for number, section in enumerate(sections)),
        headline=_html_table(labels, _headline(rows)),
        table=_html_table(labels, rows),
        sections="\n".join(
            f'<h2 id="s{number}">{section}</h2>\n<div class="plots">{"".join(figures)}</div>'
            for number, (section, figures) in enumerate(sections.items())
        ),
        fewest=FEWEST_IN_BIN,
        fewest_for_width=FEWEST_FOR_WIDTH,
    )


def efficiency_figure(evaluations: Sequence[Evaluation]) -> Figure:
    panels = _overlaid(evaluations).get((EFFICIENCY, "efficiency", PT))
    if not panels:
        raise TrackerError("the efficiency plot needs truth that has the particles' momenta, and findable particles")
    figure = Figure(figsize=(6.8, 4.2), dpi=150, layout="constrained")
    axes = figure.add_subplot()
    draw_panels(axes, panels, [evaluation.label for evaluation in evaluations])
    axes.set_ylim(0, 103)
    axes.set_title(next(iter(panels.values())).caption.rstrip("."), loc="left", fontsize=9.5, color="0.25")
    return figure


def _overlaid(evaluations: Sequence[Evaluation]) -> dict[tuple[str, str, Variable], dict[int, Panel]]:
    overlaid: dict[tuple[str, str, Variable], dict[int, Panel]] = {}
    for number, evaluation in enumerate(evaluations):
        for panel in evaluation.panels:
            if len(panel.x):
                overlaid.setdefault(panel.identity, {})[number] = panel
    return overlaid


def _figure(panels: dict[int, Panel], labels: Sequence[str]) -> str:
    panel, stream = next(iter(panels.values())), io.BytesIO()
    # Text stays text, which keeps the page small, and the same figures give the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tracker", "font.size": 9.5}):
        figure = Figure(figsize=(4.4, 3.1))
        draw_panels(figure.add_axes((0.165, 0.155, 0.8, 0.775)), panels, labels)
        figure.savefig(stream, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
    name = f"{panel.quantity} against {panel.variable.label}".replace("\\mathrm", "")
    name = name.translate(str.maketrans("", "", "$\\{}"))
    return f'<figure><img alt="{escape(name)}" src="{source}"><figcaption>{escape(panel.caption)}</figcaption></figure>'


def _headline(rows: list[TableRow]) -> list[TableRow]:
    """The main figures, each with its denominator spelled out."""
    chosen, denominator = [], ""
    for row in rows:
        if row.is_denominator:
            denominator = row.meaning
        elif row.key in _HEADLINE or row.key.endswith("_efficiency"):
            chosen.append(replace(row, meaning=f"of {denominator}"))
    return chosen


def _html_table(labels: Sequence[str], rows: list[TableRow]) -> str:
    head = "".join(f"<th>{escape(label)}</th>" for label in labels)
    lines = [f"<tr><th></th>{head}<th></th></tr>"]
    for row in rows:
        cells = "".join(f"<td>{escape(cell.replace('+-', '±'))}</td>" for cell in row.cells)
        kind = "denominator" if row.is_denominator else "measure"
        lines.append(f'<tr class="{kind}"><td>{row.key}</td>{cells}<td>{escape(row.meaning)}</td></tr>')
    return "\n".join(lines)


# Okabe and Ito's colours, which readers with colour blindness tell apart too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
FEWEST_IN_BIN = 5  # with fewer, an error bar would fill the plot
_MOST_INTEGER_BINS = 64  # more would be narrower than their markers


def draw_panels(axes: Axes, panels: dict[int, Panel], labels: Sequence[str]) -> None:
    """Overlay the same panel of several results. The keys are positions in `labels`, and fix the colours."""
    first = next(iter(panels.values()))
    binning = _binning(first, np.concatenate([panel.x for panel in panels.values()]))
    edges = np.asarray(binning.edges)
    centres = np.sqrt(edges[1:] * edges[:-1]) if first.variable.scale == "log" else np.asarray(binning.centers)
    handles = []
    for number, panel in panels.items():
        value, low, high = bin_values(panel, binning)
        handles.append(
            axes.errorbar(
                centres,
                value,
                np.maximum([value - low, high - value], 0),
                [centres - edges[:-1], edges[1:] - centres],
                fmt=_MARKERS[number % len(_MARKERS)],
                color=COLOURS[number % len(COLOURS)],
                markersize=3.5,
                elinewidth=1,
                zorder=3 - number / 100,
            )
        )
    _decorate(axes, first, edges)
    if len(labels) > 1:
        legend = axes.legend(handles, [labels[number] for number in panels], framealpha=0.8, edgecolor="none")
        for text in legend.get_texts():
            text.set_parse_math(False)


def bin_values(panel: Panel, binning: hist.axis.Regular) -> tuple[Floats, Floats, Floats]:
    """The value in each bin, and the ends of its error bar. They are NaN where a bin holds too little."""
    total = np.asarray(hist.Hist(binning).fill(panel.x).values(), float)
    if panel.y is None:
        scale = 1 / (max(len(panel.x), 1) * np.asarray(binning.widths)) if panel.statistic == "pull" else 1
        value, error = np.where(total > 0, total, np.nan) * scale, np.sqrt(total) * scale
        return value, value - error, value + error
    total[total < FEWEST_IN_BIN] = np.nan
    if panel.statistic == "share":
        passed = np.asarray(hist.Hist(binning).fill(panel.x[panel.y.astype(bool)]).values(), float)
        low, high = wilson_interval(passed, total)
        return 100 * passed / total, 100 * low, 100 * high
    if panel.statistic == "mean":
        profile = hist.Hist(binning, storage=hist.storage.Mean()).fill(panel.x, sample=panel.y)
        value, error = np.where(np.isnan(total), np.nan, profile.values()), np.sqrt(np.asarray(profile.variances()))
    else:
        place, y = np.digitize(panel.x, binning.edges) - 1, panel.y.astype(float)
        value, error = np.transpose([half_width(y[place == number]) for number in range(len(total))])
    return value, value - error, value + error


def _binning(panel: Panel, values: Floats) -> hist.axis.Regular:
    variable = panel.variable
    low, high = variable.limits or _range(variable, values)
    if variable.scale == "integer":
        step = 1 if variable.limits else int(high - low) // _MOST_INTEGER_BINS + 1
        bins = int(high - low) // step + 1
        return hist.axis.Regular(bins, low - 0.5, low - 0.5 + bins * step)
    most = {"count": 50, "pull": 50, "share": 26, "mean": 26, "width": 16}[panel.statistic]
    bins = int(np.clip(np.sqrt(len(values)) / (1 if panel.y is None else 3), 6, most))
    return hist.axis.Regular(bins, low, high, transform=hist.axis.transform.log if variable.scale == "log" else None)


def _range(variable: Variable, values: Floats) -> tuple[float, float]:
    """Where the values are, without the few far ones that would squeeze the rest."""
    values = values[np.isfinite(values) & ((values > 0) | (variable.scale != "log"))]
    if not len(values):
        return 1, 10
    low, lower, upper, high = np.quantile(values, [0, 0.1, 0.9, 1])
    if variable.scale == "log":
        lower, upper = np.quantile(values, [0.005, 0.9995])
        low = max(low, lower / 1.5)
        return 0.999 * low, max(1.001 * upper, 1.5 * low)
    if variable.scale == "integer":
        return low, high if high - low < _MOST_INTEGER_BINS else float(np.ceil(np.quantile(values, 0.99)))
    low, high = np.quantile(values, [0.0005, 0.9995], method="nearest")
    low, high = max(low, lower - 1.5 * (upper - lower)), min(high, upper + 1.5 * (upper - lower))
    margin = 1e-3 * (high - low) or max(0.5, abs(low))
    return low - margin, high + margin


def _decorate(axes: Axes, panel: Panel, edges: Floats) -> None:
    axes.set_xlabel(panel.variable.label)
    axes.set_ylabel(panel.quantity + (" (%)" if panel.statistic == "share" else ""))
    if panel.variable.scale == "log":
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if edges[-1] < 500 * edges[0] else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif panel.variable.scale == "integer":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(edges[0], edges[-1])
    if panel.statistic == "pull":
        x = np.linspace(edges[0], edges[-1], 200)
        axes.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), color="0.4", linewidth=1, linestyle="--")
    bottom, top = axes.get_ylim()
    if panel.statistic == "share":
        top = min(top, 100 + 0.03 * (100 - max(bottom, 0)))
        axes.set_ylim(max(bottom, -0.03 * top), top)
    elif panel.section == "Pull widths":
        axes.axhline(1, color="0.4", linewidth=1, linestyle="--")
        axes.set_ylim(min(bottom, 0.7), max(top, 1.3))
    else:
        axes.set_ylim(0, 1.05 * top)
    axes.ticklabel_format(axis="y", scilimits=(-3, 4), useMathText=True, useOffset=False)
    axes.grid(color="0.9", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
