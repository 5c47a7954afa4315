"""Curves: values are summed in fine bins as they come, and those are joined at the end to suit the statistics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tracker.arrays import Floats, Integers, Mask, stable_order
from tracker.quality._results import run_starts
from tracker.quality.evaluation._samples import EVERY_PARTICLE, Choice
from tracker.quality.evaluation._statistics import (
    ESTIMATORS,
    Estimate,
    Thinned,
    mean_and_error,
    pooled,
    wilson_interval,
)

if TYPE_CHECKING:
    import hist

FEWEST_IN_BIN = 5  # with fewer, an error bar would fill the plot
_MOST_IN_FINE_BIN = 4000  # values that are kept for a width; half as many give it to 2 %
_MOST_BINS = {"count": 50, "pull": 50, "share": 26, "mean": 26} | dict.fromkeys(ESTIMATORS, 16)
_MOST_MARKERS = 64  # more would be narrower than their markers
_FARTHEST_BIN = 10**9  # so that any value has a bin
_ROUND_FACTORS = [digit * 10**power for power in range(10) for digit in (1, 2, 4, 5)]


@dataclass(frozen=True)
class Variable:
    name: str
    label: str
    step: float = 1
    """The width of a fine bin, in decades on a log scale."""
    scale: Literal["linear", "log", "integer"] = "linear"
    limits: tuple[float, float] | None = None
    """Taken from the values where not given."""
    has_tails: bool = False
    """Its few far values would squeeze the rest, and are left out."""
    bounds: tuple[float, float] | None = None
    """The bins hold every value between these. Without them, the farthest twentieth of a percent is left out."""
    chosen: tuple[float, float] | None = None
    """The user chose this range. The nearest edges of the fine bins move to its ends."""

    def within(self, chosen: tuple[float, float] | None) -> "Variable":
        return replace(self, chosen=chosen) if chosen and chosen[0] < chosen[1] else self

    def fine_bin(self, x: Floats) -> Floats:
        first, stop = self._chosen_bins()
        return np.asarray(np.clip(np.floor(self._in_steps(x)), first, stop - 1))

    def edges(self, fine: Integers) -> Floats:
        at = np.round(fine * self.step, 12).astype(float)
        edges = 10**at if self.scale == "log" else at - 0.5 if self.scale == "integer" else at
        first, stop = self._chosen_bins()
        return np.select([fine <= first, fine >= stop], self.chosen, edges) if self.chosen else edges

    def _in_steps(self, x: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return (np.log10(x) if self.scale == "log" else x) / self.step

    def _chosen_bins(self) -> tuple[float, float]:
        if not self.chosen:
            return -math.inf, math.inf
        first, stop = np.round(self._in_steps(np.clip(self.chosen, 0 if self.scale == "log" else -math.inf, None)))
        return first, max(stop, first + 1)


PT = Variable("pt", "$p_\\mathrm{T}$ (GeV)", 0.05, "log")
ETA = Variable("eta", "$\\eta$", 0.05)
PHI = Variable("phi", "$\\varphi$ (rad)", np.pi / 20, limits=(-np.pi, np.pi))
KINEMATICS = {"pt": PT, "eta": ETA, "phi": PHI}


def kinematics(is_straight: bool, choice: Choice = EVERY_PARTICLE) -> dict[str, Variable]:
    """Return the variables that a track measures. With the field off, pT is none of them."""
    angles = {"eta": ETA.within(choice.eta), "phi": PHI}
    return angles if is_straight else {"pt": PT.within(choice.pt), **angles}


def true_kinematics(is_straight: bool, choice: Choice) -> dict[str, Variable]:
    """Curves against true values cover all that was simulated, but for the remnants of the beams."""
    pt = replace(PT, label=f"true {PT.label}" if is_straight else PT.label, bounds=(1e-3, 1e5))
    return {"pt": pt.within(choice.pt), "eta": replace(ETA, bounds=(-8, 8)).within(choice.eta), "phi": PHI}


@dataclass(frozen=True)
class Plot:
    """In bins of the variable: a count, share, mean, width or bias. A pull is a density, beside a unit Gaussian."""

    section: str
    statistic: Literal["count", "pull", "share", "mean"] | Estimate
    quantity: str
    label: str
    variable: Variable
    caption: str = ""
    percent: bool = False
    """Whether it is drawn in percent. Its numbers are fractions even so."""
    backdrop: str | None = None
    """The curve of this name gets the same bins, and is drawn behind this one as a line."""

    @property
    def name(self) -> str:
        return self.variable.name if self.statistic == "pull" else f"{self.quantity}_vs_{self.variable.name}"


@dataclass(frozen=True)
class PlotValues:
    """What some frames add to a plot."""

    plot: Plot
    x: Floats
    y: Floats | Mask | None = None


@dataclass(frozen=True, eq=False)
class Curve:
    """The numbers behind a plot. `values` is NaN where a bin holds too little; `low` and `high` end its error bar."""

    plot: Plot = field(repr=False)
    edges: Floats
    values: Floats
    low: Floats
    high: Floats
    entries: Integers

    @property
    def centres(self) -> Floats:
        low, high = self.edges[:-1], self.edges[1:]
        return np.sqrt(low * high) if self.plot.variable.scale == "log" else (low + high) / 2

    @property
    def errors(self) -> Floats:
        return (self.high - self.low) / 2

    def to_hist(self) -> "hist.Hist[Any]":
        """A histogram that holds the values, with the squared errors as its variances."""
        import hist

        variable = self.plot.variable
        axis = hist.axis.Variable(self.edges, name=variable.name, label=variable.label, flow=False)
        histogram = hist.Hist(axis, storage=hist.storage.Weight(), name=self.plot.name, label=self.plot.label)
        histogram[...] = np.stack([self.values, self.errors**2], axis=-1)
        return histogram

    def to_json(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name).tolist() for name in ("edges", "values", "errors", "low", "high")}
        lists = {name: [None if math.isnan(v) else float(f"{v:.6g}") for v in own] for name, own in numbers.items()}
        plot = self.plot
        return {"variable": plot.variable.name, "definition": plot.caption, **lists, "entries": self.entries.tolist()}


class Panel:
    """The sums of one plot, in the fine bins that have entries."""

    def __init__(self, plot: Plot) -> None:
        self.plot = plot
        self.bins = np.empty(0, np.int64)
        self.moments = np.empty((3, 0))
        """For each of the bins, the sums of 1, y and y^2."""
        self._kept: dict[int, Thinned] = {}

    def add(self, part: PlotValues) -> None:
        fine, y = self.plot.variable.fine_bin(part.x), np.zeros(len(part.x)) if part.y is None else part.y
        if not (usable := np.isfinite(fine) & np.isfinite(y)).all():
            fine, y = fine[usable], y[usable]
        if not len(fine):
            return
        fine, y = fine.clip(-_FARTHEST_BIN, _FARTHEST_BIN).astype(np.int64), y.astype(float)
        fine -= (lowest := fine.min())
        order = stable_order(fine, fine.max())
        fine, y = fine[order] + lowest, y[order]
        starts = np.flatnonzero(run_starts(fine))
        earlier, self.bins = self.bins, np.union1d(self.bins, fine[starts])
        place = np.searchsorted(self.bins, np.concatenate([earlier, fine[starts]]))
        sums = np.diff(starts, append=len(y)), np.add.reduceat(y, starts), np.add.reduceat(y * y, starts)
        added = zip(self.moments, sums, strict=True)
        self.moments = np.array([np.bincount(place, np.concatenate(both), len(self.bins)) for both in added])
        if self.plot.statistic in ESTIMATORS:
            values = y.astype(np.float32)
            for number, start, count in zip(fine[starts].tolist(), starts.tolist(), sums[0].tolist(), strict=True):
                if number not in self._kept:
                    self._kept[number] = Thinned(_MOST_IN_FINE_BIN, np.float32)
                self._kept[number].add(values[start : start + count])

    def curve(self, fine_edges: Integers) -> Curve:
        count, statistic = len(fine_edges) - 1, self.plot.statistic
        place = np.searchsorted(fine_edges, self.bins, "right")
        entries, total, squares = (np.bincount(place, sums, count + 2)[1:-1] for sums in self.moments)
        edges, enough = self.plot.variable.edges(fine_edges), np.where(entries < FEWEST_IN_BIN, np.nan, entries)
        if statistic == "share":
            return Curve(self.plot, edges, total / enough, *wilson_interval(total, enough), entries.astype(np.int64))
        if statistic == "mean":
            value, error = mean_and_error(enough, total, squares)
        elif statistic in ESTIMATORS:
            kept = [[self._kept[fine] for fine in self.bins[place == n + 1].tolist()] for n in range(count)]
            value, error = np.transpose([ESTIMATORS[statistic](pooled(parts)) for parts in kept])
        else:
            scale = 1 / (max(self.moments[0].sum(), 1) * np.diff(edges)) if statistic == "pull" else 1
            value, error = entries * scale, np.sqrt(entries) * scale
        return Curve(self.plot, edges, value, value - error, value + error, entries.astype(np.int64))


def overlaid(results: Sequence[Sequence[Panel]]) -> dict[str, dict[int, Curve]]:
    """By a plot's name, the curves of the results that have a point in it, by their position, in the same bins."""
    panels: dict[str, dict[int, Panel]] = {}
    for number, result in enumerate(results):
        for panel in (panel for panel in result if len(panel.bins)):
            panels.setdefault(panel.plot.name, {})[number] = panel
    edges = {}
    for name, same in panels.items():
        if (backdrop := next(iter(same.values())).plot.backdrop) in panels:
            edges[name] = edges[backdrop] = _fine_edges(list(same.values()), list(panels[backdrop].values()))
    curves = {}
    for name, same in panels.items():
        own = edges[name] if name in edges else _fine_edges(list(same.values()))
        binned = {number: panel.curve(own) for number, panel in same.items()}
        curves[name] = {n: c for n, c in binned.items() if np.any(np.isfinite(c.values) & (c.entries > 0))}
    return {name: same for name, same in curves.items() if same}


def _fine_edges(panels: Sequence[Panel], backdrops: Sequence[Panel] = ()) -> Integers:
    """Return bins of equal width with round edges. They suit the panels, and go on as far as the backdrops do."""
    plot, variable = panels[0].plot, panels[0].plot.variable
    ranges = np.array([_fine_range(panel) for panel in (*panels, *backdrops)])
    first, last, length = int(ranges.min()), int(ranges.max()), np.ptp(ranges[: len(panels)]) + 1
    entries = max(panel.moments[0].sum() for panel in panels)
    most = np.clip(np.sqrt(entries) / (1 if plot.statistic in ("count", "pull") else 3), 6, _MOST_BINS[plot.statistic])
    if variable.scale == "integer":
        most = math.inf if variable.limits else _MOST_MARKERS
    factors = _ROUND_FACTORS if variable.limits else sorted([3, *_ROUND_FACTORS])
    least = max(length / most, (last + 1 - first) / _MOST_MARKERS if backdrops else 0)
    factor = next(factor for factor in factors if factor >= least)
    return factor * np.arange(first // factor, last // factor + 2)


def _fine_range(panel: Panel) -> tuple[int, int]:
    variable = panel.plot.variable
    if variable.limits:
        return round(variable.limits[0] / variable.step), round(variable.limits[1] / variable.step) - 1
    if variable.bounds:
        low, high = np.clip(panel.bins[[0, -1]], *variable.fine_bin(np.array(variable.bounds)))
        return int(low), int(high)
    shares = np.cumsum(panel.moments[0]) / panel.moments[0].sum()
    low, lower, upper, high = panel.bins[np.searchsorted(shares, [0.0005, 0.1, 0.9, 0.9995])].tolist()
    if variable.has_tails:
        reach = 3 * (upper - lower + 1) // 2
        return max(low, lower - reach), min(high, upper + reach)
    return low, high
