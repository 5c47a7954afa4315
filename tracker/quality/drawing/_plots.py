"""Drawing curves, with several results overlaid."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tracker.arrays import Floats
from tracker.errors import TrackerError
from tracker.quality.evaluation._curves import Curve, Plot, Variable
from tracker.quality.evaluation._figures import PULL_WIDTHS

# Okabe and Ito's colours, which readers with colour blindness tell apart too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_WIDEST_LINEAR = 10  # A resolution that varies by more than this factor gets a log axis.
_CAPTION_COLUMNS = 100  # that fit above a plot in a file
_LONGEST_BAR = 3  # An axis makes room for error bars of up to this many times the median length.
_LETTER_WIDTH, _LEGEND_ROW = 0.07, 0.18  # inches
_LEGEND: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "frameon": False,
    "fontsize": 9,
    "borderaxespad": 0,
    "borderpad": 0.2,
    "labelspacing": 0.3,
    "handlelength": 1,
    "handletextpad": 0.3,
    "columnspacing": 1.2,
}


def y_label(plot: Plot) -> str:
    return plot.label + (" (%)" if plot.percent else "")


def caption(curves: Mapping[int, Curve], labels: Sequence[str]) -> str:
    """What the points are of. Different layouts may have different samples."""
    own = {number: curve.plot.caption for number, curve in curves.items()}
    alike = len(set(own.values())) == 1
    text = next(iter(own.values())) if alike else " ".join(f"{labels[number]}: {text}" for number, text in own.items())
    has_backdrop = next(iter(curves.values())).plot.backdrop
    return text + (" The pale line also counts the particles with fewer hits." if has_backdrop else "")


def efficiency_figure(curves: Mapping[str, Mapping[int, Curve]], labels: Sequence[str]) -> Figure:
    if "efficiency_vs_pt" not in curves:
        raise TrackerError("the efficiency plot needs truth that has the particles' momenta, and findable particles")
    canvas = Canvas.for_files(labels)
    figure = canvas.draw(curves["efficiency_vs_pt"], curves)
    canvas.axes.set_yticks(ticks := range(0, 101, 20), map(str, ticks))
    canvas.axes.set_ylim(0, 103)
    return figure


class Canvas:
    """One figure that shows one plot after another, since making axes and their ticks takes longer than drawing."""

    def __init__(
        self, figure: Figure, box: tuple[float, float, float, float], labels: Sequence[str], titled: bool
    ) -> None:
        self._figure, self._labels, self._box, self._titled = figure, labels, box, titled
        self.axes = axes = figure.add_axes(box)
        axes.grid(color="0.9", linewidth=0.6)
        axes.spines[["top", "right"]].set_visible(False)
        # Fixed places spare matplotlib from measuring every tick's label.
        axes.yaxis.set_label_coords(-0.5 / (figure.get_figwidth() * box[2]), 0.5)
        self._title = axes.set_title("", loc="left", y=1, fontsize=8.5, color="0.25", parse_math=False)
        self._guide = axes.plot([], [], color="0.4", linewidth=1, linestyle="--")[0]
        self._backdrops, self._bars, self._points = [], [], []
        for number in range(len(labels)):
            style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "zorder": 3 - number / 100}
            self._backdrops += axes.plot([], [], linewidth=1.6, alpha=0.35, **style)
            self._bars += axes.plot([], [], linewidth=1, solid_capstyle="butt", **style)
            self._points += axes.plot([], [], _MARKERS[number % len(_MARKERS)], markersize=3.5, **style)

    @classmethod
    def for_report(cls, labels: Sequence[str]) -> "Canvas":
        return cls(Figure(figsize=(4.4, 3.1)), (0.17, 0.155, 0.795, 0.8), labels, titled=False)

    @classmethod
    def for_files(cls, labels: Sequence[str]) -> "Canvas":
        return cls(Figure(figsize=(6.8, 4.2), dpi=150), (0.115, 0.125, 0.86, 0.845), labels, titled=True)

    def draw(self, curves: Mapping[int, Curve], others: Mapping[str, Mapping[int, Curve]] | None = None) -> Figure:
        """The keys are positions in the labels, and fix the colours. A backdrop is looked up among the `others`."""
        first = next(iter(curves.values()))
        plot, scale = first.plot, 100 if first.plot.percent else 1
        # A log axis is a linear one of log10(x), so that its ticks are kept from plot to plot.
        edges = np.log10(first.edges) if plot.variable.scale == "log" else first.edges
        x, gap = (edges[1:] + edges[:-1]) / 2, np.full(len(edges) - 1, np.nan)
        numbers = np.full((len(self._labels), 4, len(x)), np.nan)
        for number, curve in curves.items():
            numbers[number, :3] = np.where(
                curve.entries > 0, scale * np.array([curve.values, curve.low, curve.high]), gap
            )
        for number, curve in (others or {}).get(plot.backdrop or "", {}).items():
            numbers[number, 3] = scale * curve.values
        lowest, highest = (
            _shown_range(numbers) if plot.statistic == "share" else (np.nanmin(numbers), np.nanmax(numbers))
        )
        is_resolution = plot.statistic in ("width", "relative_width") and plot.section != PULL_WIDTHS
        if is_log := is_resolution and 0 < _WIDEST_LINEAR * lowest < highest:
            numbers = np.log10(numbers)
        for bars, points, backdrop, own in zip(self._bars, self._points, self._backdrops, numbers, strict=True):
            y, low, high, behind = own
            points.set_data(x, y)
            bars.set_data(
                np.ravel([x, x, gap, edges[:-1], edges[1:], gap], "F"), np.ravel([low, high, gap, y, y, gap], "F")
            )
            backdrop.set_data(np.repeat(edges, 2)[1:-1], np.repeat(behind, 2))
        if plot.variable.bounds:
            # A falling spectrum ends in bins with too few entries for a point.
            first_filled, last_filled = np.flatnonzero(np.isfinite(numbers).any(axis=(0, 1)))[[0, -1]]
            edges = edges[first_filled : last_filled + 2]
        self._set_x(plot.variable, edges)
        (self._set_log_y if is_log else self._set_y)(plot, lowest, highest)
        self._guide.set_data([], [])
        if plot.statistic == "pull":
            x = np.linspace(edges[0], edges[-1], 200)
            self._guide.set_data(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))
        elif plot.section == PULL_WIDTHS:
            self._guide.set_data(edges[[0, -1]], [1, 1])
        elif plot.statistic == "bias":
            self._guide.set_data(edges[[0, -1]], [0, 0])
        self._set_heading(curves)
        return self._figure

    def _set_heading(self, curves: Mapping[int, Curve]) -> None:
        """The caption and the legend stand above the axes, where they hide no point."""
        width, height = self._figure.get_size_inches()
        legend = 0.0
        if len(self._labels) > 1:
            handles, names = [self._points[n] for n in curves], [self._labels[n] for n in curves]
            columns = max(int(width * self._box[2] / (_LETTER_WIDTH * (max(map(len, names)) + 4))), 1)
            legend = _LEGEND_ROW * math.ceil(len(names) / columns) / height
            for text in self.axes.legend(handles, names, ncols=columns, **_LEGEND).get_texts():
                text.set_parse_math(False)
        lines = textwrap.wrap(caption(curves, self._labels).rstrip("."), _CAPTION_COLUMNS) if self._titled else []
        left = max(self._box[3] - 0.034 * len(lines) - legend, self._box[3] / 3)
        self._title.set(text="\n".join(lines), y=1 + legend / left)
        self.axes.set_position((*self._box[:3], left))
        self.axes.xaxis.set_label_coords(0.5, -0.27 / (height * left))

    def _set_x(self, variable: Variable, edges: Floats) -> None:
        low, high = edges[0], edges[-1]
        if variable.scale == "log":
            values = _log_ticks(low, high)
            ticks = np.log10(values)
        else:
            locator = MaxNLocator(7, steps=(1, 2, 5, 10), integer=variable.scale == "integer", min_n_ticks=1)
            values = ticks = np.asarray(locator.tick_values(low, high))
        shown = (ticks >= low - 1e-9) & (ticks <= high + 1e-9)
        self.axes.set_xticks(ticks[shown], _tick_labels(values[shown]))
        self.axes.set(xlim=(low, high), xlabel=variable.label)

    def _set_log_y(self, plot: Plot, low: float, high: float) -> None:
        low, high = np.log10(low) - 0.1, np.log10(high) + 0.1
        values = _log_ticks(low, high)
        values = values[(values >= 10**low) & (values <= 10**high)]
        self.axes.set_yticks(np.log10(values), _tick_labels(values))
        self.axes.set(ylim=(low, high), ylabel=y_label(plot))

    def _set_y(self, plot: Plot, low: float, high: float) -> None:
        margin = 0.05 * (high - low)
        if plot.statistic == "share":
            low, high = max(low - margin, -0.03 * high), min(high + margin, 100 + 0.03 * (100 - low))
        elif plot.section == PULL_WIDTHS:
            low, high = min(low - margin, 0.7), max(high + margin, 1.3)
        elif plot.statistic == "bias":
            margin = 0.08 * (max(high, 0) - min(low, 0)) or 1
            low, high = min(low, 0) - margin, max(high, 0) + margin
        else:
            low, high = 0, 1.08 * max(high, 0.4 if plot.statistic == "pull" else 0) or 1
        ticks = np.asarray(MaxNLocator(6, steps=(1, 2, 5, 10)).tick_values(low, high))
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        power = int(np.log10(high)) if high >= 1e5 else 0
        self.axes.set_yticks(ticks, _tick_labels(ticks / 10**power))
        self.axes.set(ylim=(low, high), ylabel=y_label(plot) + (f" / $10^{{{power}}}$" if power else ""))


def _shown_range(numbers: Floats) -> tuple[float, float]:
    """Every point is shown, but the error bar of a nearly empty bin may run off the plot."""
    y, low, high, behind = numbers.swapaxes(0, 1)
    reach = _LONGEST_BAR * np.nanmedian(high - low)
    shown = [y, np.maximum(low, y - reach), np.minimum(high, y + reach), behind]
    return float(np.nanmin(shown)), float(np.nanmax(shown))


def _log_ticks(low: float, high: float) -> Floats:
    """Return round values around the range from 10^low to 10^high."""
    decades = 10.0 ** np.arange(np.floor(low), np.ceil(high) + 1)
    if high - low < 0.7:
        return np.asarray(np.maximum(MaxNLocator(5).tick_values(10**low, 10**high), decades[0] / 10))
    return np.outer(decades, (1,) if high - low > 3.2 else (1, 3) if high - low > 2.4 else (1, 2, 5)).ravel()


def _tick_labels(values: Floats) -> list[str]:
    return [f"{round(value, 9) + 0:g}".replace("-", "\N{MINUS SIGN}") for value in values.tolist()]
