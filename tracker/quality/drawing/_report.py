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
from tracker.quality.evaluation._evaluation import (
    Evaluation,
    TableRow,
    all_notes,
    all_warnings,
    all_weak_spots,
    leading_rows,
    table_rows,
)
from tracker.quality.evaluation._statistics import FEWEST_FOR_WIDTH


def report_page(
    evaluations: Sequence[Evaluation],
    curves: Mapping[str, Mapping[int, Curve]],
    names: tuple[Sequence[str], Sequence[str]],
    drawn: Callable[[], object],
) -> str:
    """`names` has the plots that lead the page, and those behind its fold. `drawn` is called after each plot."""
    labels, rows = [evaluation.label for evaluation in evaluations], table_rows(evaluations, with_empty=False)
    figures = {}
    # Text stays text, which keeps the page small, and the same figures give the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tracker", "font.size": 9.5}):
        canvas = Canvas.for_report(labels)
        for name in (*names[0], *names[1]):
            figures[name] = _figure(canvas, curves, name, labels)
            drawn()
    leading, further = ("\n".join(figures[name] for name in own) for own in names)
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(", ".join(labels)),
        warnings="".join(f'<p class="weak">{escape(warning)}</p>' for warning in all_warnings(evaluations)),
        weak_spots="".join(f'<li class="weak">{escape(spot)}</li>' for spot in all_weak_spots(evaluations)),
        notes="".join(f"<li>{escape(note)}</li>" for note in all_notes(evaluations)),
        headline=_html_table(labels, [replace(row, is_denominator=False) for row in leading_rows(rows)]),
        table=_html_table(labels, rows),
        leading=leading,
        further=further,
        fewest=FEWEST_IN_BIN,
        fewest_for_width=FEWEST_FOR_WIDTH,
    )


def _figure(canvas: Canvas, curves: Mapping[str, Mapping[int, Curve]], name: str, labels: Sequence[str]) -> str:
    plot, stream = next(iter(curves[name].values())).plot, io.BytesIO()
    canvas.draw(curves[name], curves).savefig(stream, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
    words = f"{y_label(plot)} against {plot.variable.label}".replace("\\mathrm", "")
    words = escape(words.translate(str.maketrans("", "", "$\\{}")))
    text = escape(caption(curves[name], labels))
    return f'<figure id="{name}"><img alt="{words}" src="{source}"><figcaption>{text}</figcaption></figure>'


def _html_table(labels: Sequence[str], rows: list[TableRow]) -> str:
    head = "".join(f"<th>{escape(label)}</th>" for label in labels)
    lines = [f"<tr><th></th>{head}<th></th></tr>"]
    for row in rows:
        cells = "".join(f"<td>{escape(cell.replace('+-', '±'))}</td>" for cell in row.cells)
        kind = "denominator" if row.is_denominator else "measure"
        lines.append(f'<tr class="{kind}"><td>{row.key}</td>{cells}<td>{escape(row.meaning)}</td></tr>')
    return "\n".join(lines)
