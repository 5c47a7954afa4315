"""An alignment as one self-contained web page."""

import base64
import io
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from matplotlib import rc_context
from matplotlib.figure import Figure

from tracker.alignment._plots import arrow_figure, map_figure, residual_figure
from tracker.io import readable

if TYPE_CHECKING:
    from tracker.alignment._result import Alignment

_MOST_LISTED = 2000


def report_page(found: "Alignment") -> str:
    heading, *rows = found.layer_rows()
    lines = [_tagged("th", heading), *(_tagged("td", [cell.replace("->", "→") for cell in row]) for row in rows)]
    with rc_context({"font.size": 9}):
        return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
            inputs=_tagged("li", [*found.inputs, *found.notes]),
            table="\n".join(f"<tr>{line}</tr>" for line in lines),
            held=_tagged("li", found.mode_lines(True)),
            rough=_tagged("li", found.mode_lines(False) or ["There are none."]),
            few=escape(found.few_tracks_line(_MOST_LISTED)),
            residuals=_as_url(residual_figure(found.spreads)),
            arrows=_as_url(arrow_figure(found.constants)),
            maps=_as_url(map_figure(found.constants, found.layers)),
        )


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(readable(text))}</{tag}>" for text in texts)


def _as_url(figure: Figure) -> str:
    # A picture of 20,000 modules would take megabytes as SVG.
    figure.savefig(stream := io.BytesIO(), format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
