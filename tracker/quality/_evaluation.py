"""The form of an evaluation: figures with their errors and denominators, the values behind plots, and tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tracker.arrays import Floats, Mask

FEWEST_FOR_WIDTH = 20  # values, which give a width to about 20 %
_ONE_SIGMA = (0.1587, 0.8413)  # quantiles
_WIDTH_ERROR = 0.96  # error = this x width / sqrt(n), from the variance of those quantiles of a Gaussian


@dataclass(frozen=True)
class Measure:
    """`value` is None where there is too little to measure."""

    key: str
    meaning: str
    value: float | None
    error: float = 0.0
    percent: bool = False

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        scale, unit = (100, " %") if self.percent else (1, "")
        value, error = self.value * scale, self.error * scale
        digits = 2 if self.percent or not error else min(max(1 - math.floor(math.log10(error)), 0), 3)
        return f"{value:.{digits}f} +- {error:.{digits}f}{unit}" if error else f"{value:.{digits}f}{unit}"


@dataclass(frozen=True)
class Group:
    """Measures over the same `size` things, which `meaning` describes."""

    key: str
    meaning: str
    size: int
    measures: list[Measure]


def share(key: str, meaning: str, passed: Mask) -> Measure:
    if not len(passed):
        return Measure(key, meaning, None)
    low, high = wilson_interval(np.array(passed.sum(), float), np.array(len(passed), float))
    return Measure(key, meaning, float(passed.mean()), float(high - low) / 2, percent=True)


def mean(key: str, meaning: str, values: Floats, percent: bool = False) -> Measure:
    values = values[np.isfinite(values)]
    if not len(values):
        return Measure(key, meaning, None)
    return Measure(key, meaning, float(values.mean()), float(values.std()) / math.sqrt(len(values)), percent)


def median(key: str, meaning: str, values: Floats) -> Measure:
    values = values[np.isfinite(values)]
    return Measure(key, meaning, float(np.median(values)) if len(values) else None)


def width(key: str, meaning: str, values: Floats, percent: bool = False) -> Measure:
    value, error = half_width(values)
    return Measure(key, meaning, None) if math.isnan(value) else Measure(key, meaning, value, error, percent)


def half_width(values: Floats) -> tuple[float, float]:
    """Half of the central 68 % interval, which tails do not inflate, and its error. NaN for too few values."""
    values = values[np.isfinite(values)]
    if len(values) < FEWEST_FOR_WIDTH:
        return math.nan, math.nan
    result = float(np.diff(np.quantile(values, _ONE_SIGMA))[0]) / 2
    return result, _WIDTH_ERROR * result / math.sqrt(len(values))


def wilson_interval(passed: Floats, total: Floats) -> tuple[Floats, Floats]:
    """The 68 % interval of a share. Unlike the binomial error, it stays open at 0 and at 100 %."""
    centre = (passed + 0.5) / (total + 1)
    spread = np.sqrt(passed * (total - passed) / total + 0.25) / (total + 1)
    return centre - spread, centre + spread


@dataclass(frozen=True)
class Variable:
    label: str
    scale: Literal["linear", "log", "integer"] = "linear"
    limits: tuple[float, float] | None = None
    """Taken from the values where not given."""


PT = Variable("$p_\\mathrm{T}$ (GeV)", "log")
ETA = Variable("$\\eta$")
PHI = Variable("$\\varphi$ (rad)", limits=(-np.pi, np.pi))
KINEMATICS = {"pt": PT, "eta": ETA, "phi": PHI}


@dataclass(frozen=True)
class Panel:
    """In bins of `x`: the count, or the share, mean or width of `y`. A pull is a density, beside a unit Gaussian."""

    section: str
    statistic: Literal["count", "pull", "share", "mean", "width"]
    variable: Variable
    quantity: str
    caption: str
    x: Floats
    y: Floats | Mask | None = None

    @property
    def identity(self) -> tuple[str, str, Variable]:
        """Panels of different results are overlaid when this is the same."""
        return self.section, self.quantity, self.variable


def pull_panel(section: str, name: str, caption: str, pulls: Floats) -> Panel:
    return Panel(section, "pull", Variable(f"pull of {name}", limits=(-5, 5)), "density", caption, pulls)


_DECIMALS = 4  # a hundredth of a percent


class Evaluation(Mapping[str, float | None]):
    """Figures by name, with None for those that had too little data. Print it for a table with their meanings."""

    def __init__(self, label: str, groups: list[Group], panels: list[Panel], notes: list[str]) -> None:
        self.label, self.groups, self.panels, self.notes = label, groups, panels, notes
        self._figures: dict[str, float | None] = {}
        for group in groups:
            self._figures[group.key] = group.size
            self._figures |= {m.key: None if m.value is None else round(m.value, _DECIMALS) for m in group.measures}

    def __getitem__(self, key: str) -> float | None:
        if key not in self._figures:
            raise KeyError(f"{key!r} was not measured; there are {', '.join(self._figures)}")
        return self._figures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return text_table([self])

    def to_json(self) -> dict[str, Any]:
        measures = [(group, measure) for group in self.groups for measure in group.measures]
        return {
            "label": self.label,
            **self,
            "errors": {m.key: float(f"{m.error:.2g}") for _, m in measures if m.error},
            "denominators": {m.key: group.key for group, m in measures},
            "definitions": {row.key: row.meaning for row in table_rows([self])},
            "notes": self.notes,
        }


@dataclass
class TableRow:
    key: str
    meaning: str
    is_denominator: bool
    cells: list[str]


def table_rows(evaluations: Sequence[Evaluation]) -> list[TableRow]:
    """The figures that any of the results has, with one cell for each result."""
    blocks: dict[str, dict[str, TableRow]] = {}
    for number, evaluation in enumerate(evaluations):
        for group in evaluation.groups:
            block = blocks.setdefault(group.key, {})
            entries = [
                (group.key, group.meaning, f"{group.size:,}"),
                *((m.key, m.meaning, str(m)) for m in group.measures),
            ]
            for key, meaning, cell in entries:
                row = block.setdefault(key, TableRow(key, meaning, key == group.key, ["-"] * len(evaluations)))
                row.cells[number] = cell
    return [row for block in blocks.values() for row in block.values()]


def all_notes(evaluations: Sequence[Evaluation]) -> list[str]:
    notes = (
        note if all(note in other.notes for other in evaluations) else f"{evaluation.label}: {note}"
        for evaluation in evaluations
        for note in evaluation.notes
    )
    return list(dict.fromkeys(notes))


def text_table(evaluations: Sequence[Evaluation]) -> str:
    """Each figure is indented under its denominator. The figures of single layers are left to JSON and the report."""
    rows = [TableRow("", "", True, [evaluation.label for evaluation in evaluations])]
    rows += [row for row in table_rows(evaluations) if not row.key.startswith("holes_layer_")]
    key_width = max(len(row.key) for row in rows) + 2
    widths = [max(len(row.cells[number]) for row in rows) for number in range(len(evaluations))]
    lines = []
    for row in rows:
        indent = "" if row.is_denominator else "  "
        cells = "  ".join(cell.rjust(width) for cell, width in zip(row.cells, widths, strict=True))
        lines.append(f"{indent + row.key:{key_width}}  {cells}  {indent}{row.meaning}".rstrip())
    return "\n".join([*lines, "", *all_notes(evaluations)]).rstrip()
