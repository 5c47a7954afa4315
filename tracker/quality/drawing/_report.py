"""Evaluations as one self-contained web page."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from string import Template

from matplotlib import rc_context

from tracker.quality.drawing._plots import Canvas, caption, y_label
from tracker.quality.evaluation._curves import FEWEST_IN_BIN, Curve
from tracker.quality.evaluation._evaluation import Evaluation, TableRow, all_notes, table_rows
from tracker.quality.evaluation._statistics import FEWEST_FOR_WIDTH

_HEADLINE = (
    "trackml_score",
    "fake",
    "duplicate",
    "pt_resolution",
    "pt_bias",
    "vertex_merged",
    "vertex_fake",
    "hits_per_track",
    "hits_used",
    "holes",
)


def report_page(
    evaluations: Sequence[Evaluation], curves: Mapping[str, Mapping[int, Curve]], drawn: Callable[[], object]
) -> str:
    """`drawn` is called after each plot."""
    labels, rows = [evaluation.label for evaluation in evaluations], table_rows(evaluations)
    sections: dict[str, list[str]] = {}
    # Text stays text, which keeps the page small, and the same figures give the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tracker", "font.size": 9.5}):
        canvas = Canvas.for_report(labels)
        for same in curves.values():
            sections.setdefault(next(iter(same.values())).plot.section, []).append(_figure(canvas, same, labels))
            drawn()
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


def _figure(canvas: Canvas, curves: Mapping[int, Curve], labels: Sequence[str]) -> str:
    plot, stream = next(iter(curves.values())).plot, io.BytesIO()
    canvas.draw(curves).savefig(stream, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
    name = f"{y_label(plot)} against {plot.variable.label}".replace("\\mathrm", "")
    name = escape(name.translate(str.maketrans("", "", "$\\{}")))
    text = escape(caption(curves, labels))
    return f'<figure id="{plot.name}"><img alt="{name}" src="{source}"><figcaption>{text}</figcaption></figure>'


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
