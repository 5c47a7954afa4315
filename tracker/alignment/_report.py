"""An alignment as one self-contained web page."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

from matplotlib import rc_context
from matplotlib.figure import Figure

from tracker.alignment._plots import arrow_figure, map_figure, residual_figure
from tracker.alignment._spreads import Spreads
from tracker.alignment_table import AlignmentTable
from tracker.config import Layer
from tracker.io import readable


def report_page(
    table: AlignmentTable,
    spreads: Spreads,
    layers: Sequence[Layer],
    figures: Sequence[Sequence[str]],
    lists: Mapping[str, Sequence[str]],
    held_title: str,
) -> str:
    """`figures` are a heading and a row for each layer. `lists` has the items of each list that the page names."""
    heading, *rows = figures
    lines = [_tagged("th", heading), *(_tagged("td", [cell.replace("->", "→") for cell in row]) for row in rows)]
    with rc_context({"font.size": 9}):
        return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
            {name: _tagged("li", items) for name, items in lists.items()},
            held_title=held_title,
            table="\n".join(f"<tr>{line}</tr>" for line in lines),
            residuals=_as_url(residual_figure(spreads)),
            arrows=_as_url(arrow_figure(table)),
            maps=_as_url(map_figure(table, layers)),
        )


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(readable(text))}</{tag}>" for text in texts)


def _as_url(figure: Figure) -> str:
    # A picture of 20,000 modules would take megabytes as SVG.
    figure.savefig(stream := io.BytesIO(), format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
