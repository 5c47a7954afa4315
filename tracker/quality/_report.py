"""Evaluations as one self-contained web page, and as the efficiency plot."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from string import Template

from matplotlib import rc_context
from matplotlib.figure import Figure

from tracker.errors import TrackerError
from tracker.quality._curves import FEWEST_IN_BIN, draw_panels
from tracker.quality._evaluation import Evaluation, Row, all_notes, table_rows
from tracker.quality._finding import EFFICIENCY
from tracker.quality._measures import FEWEST_FOR_WIDTH
from tracker.quality._panels import PT, Panel, Variable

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
        headline=_table(labels, _headline(rows)),
        table=_table(labels, rows),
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


def _headline(rows: list[Row]) -> list[Row]:
    """The main figures, each with its denominator spelled out."""
    chosen, denominator = [], ""
    for row in rows:
        if row.is_denominator:
            denominator = row.meaning
        elif row.key in _HEADLINE or row.key.endswith("_efficiency"):
            chosen.append(replace(row, meaning=f"of {denominator}"))
    return chosen


def _table(labels: Sequence[str], rows: list[Row]) -> str:
    head = "".join(f"<th>{escape(label)}</th>" for label in labels)
    lines = [f"<tr><th></th>{head}<th></th></tr>"]
    for row in rows:
        cells = "".join(f"<td>{escape(cell.replace('+-', '±'))}</td>" for cell in row.cells)
        kind = "denominator" if row.is_denominator else "measure"
        lines.append(f'<tr class="{kind}"><td>{row.key}</td>{cells}<td>{escape(row.meaning)}</td></tr>')
    return "\n".join(lines)
