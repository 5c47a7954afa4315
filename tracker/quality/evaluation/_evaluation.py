"""The form of an evaluation: figures with their errors and denominators, curves, matches and tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tracker.errors import TrackerError
from tracker.io import readable
from tracker.quality.evaluation._curves import Curve, Panel, overlaid
from tracker.quality.evaluation._headline import leading_figures
from tracker.quality.evaluation._match_tables import MatchTables
from tracker.quality.evaluation._statistics import Group
from tracker.quality.evaluation._weak_spots import weak_spots

_DECIMALS = 4  # a hundredth of a percent
_WARNING = "Warning: "  # A note that starts so puts the figures in doubt, and is shown before them.


class Evaluation(Mapping[str, float | None]):
    """Figures by name, with None for those that had too little data. Print it for a table with their meanings."""

    def __init__(
        self, label: str, groups: list[Group], panels: list[Panel], notes: list[str], matches: MatchTables | None = None
    ) -> None:
        self.label, self.notes = readable(label), [readable(note) for note in notes]
        self.groups, self.panels, self._matches = groups, panels, matches
        self._figures: dict[str, float | None] = {}
        for group in groups:
            self._figures[group.key] = group.size
            self._figures |= {m.key: None if m.value is None else round(m.value, _DECIMALS) for m in group.measures}

    def after(self, other: "Evaluation") -> "Evaluation":
        """Return one evaluation with the figures of `other`, and then its own."""
        groups, panels, notes = other.groups + self.groups, other.panels + self.panels, other.notes + self.notes
        return Evaluation(self.label, groups, panels, notes, self._matches)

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

    @property
    def errors(self) -> dict[str, float]:
        """The statistical error of each figure that has one."""
        return {m.key: m.error for group in self.groups for m in group.measures if m.error}

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """By names such as "efficiency_vs_pt". A curve that would have no point is left out."""
        return {name: same[0] for name, same in overlaid([self.panels]).items()}

    @cached_property
    def weak_spots(self) -> list[str]:
        """These sentences name the ranges in which the efficiency is clearly lower than elsewhere."""
        return list(weak_spots(self.panels))

    @property
    def matches(self) -> MatchTables:
        """The arrays `tracks` and `particles`, which name each other's rows."""
        if self._matches is None:
            raise TrackerError("the matches were not kept; call evaluate with truth and matches=True")
        return self._matches

    def to_json(self, curves: Mapping[str, Curve] | None = None) -> dict[str, Any]:
        """`curves` stand in for its own, as when they share their bins with those of other results."""
        measures = [(group, measure) for group in self.groups for measure in group.measures]
        return {
            "label": self.label,
            **self,
            "errors": {key: float(f"{error:.2g}") for key, error in self.errors.items()},
            "denominators": {m.key: group.key for group, m in measures},
            "definitions": {row.key: row.meaning for row in table_rows([self])},
            "notes": self.notes,
            "weak_spots": self.weak_spots,
            "curves": {name: curve.to_json() for name, curve in (self.curves if curves is None else curves).items()},
        }


@dataclass
class TableRow:
    key: str
    meaning: str
    is_denominator: bool
    cells: list[str]


def table_rows(evaluations: Sequence[Evaluation], with_empty: bool = True) -> list[TableRow]:
    """The figures that any of the results has, with one cell for each result."""
    blocks: dict[str, dict[str, TableRow]] = {}
    meanings: dict[str, dict[str, str]] = {}
    for number, evaluation in enumerate(evaluations):
        for group in evaluation.groups:
            block = blocks.setdefault(group.key, {})
            meanings.setdefault(group.key, {})[evaluation.label] = group.meaning
            entries = [
                (group.key, group.meaning, f"{group.size:,}"),
                *((m.key, m.meaning, str(m)) for m in group.measures),
            ]
            for key, meaning, cell in entries:
                row = block.setdefault(key, TableRow(key, meaning, key == group.key, ["-"] * len(evaluations)))
                row.cells[number] = cell
    # Different layouts may have different samples.
    for key, own in meanings.items():
        if len(set(own.values())) > 1:
            blocks[key][key].meaning = "; ".join(f"{label}: {meaning}" for label, meaning in own.items())
    shown = (
        block
        for key, block in blocks.items()
        if with_empty or not key.endswith("_particles") or any(evaluation.get(key) for evaluation in evaluations)
    )
    return [row for block in shown for row in block.values()]


def leading_rows(rows: Sequence[TableRow]) -> list[TableRow]:
    """Return the main figures, each with its denominator spelled out."""
    measures, denominator = {}, ""
    for row in rows:
        if row.is_denominator:
            denominator = row.meaning
        else:
            measures[row.key] = replace(row, meaning=f"of {denominator}", is_denominator=True)
    return [measures[key] for key in leading_figures(measures) if set(measures[key].cells) != {"-"}]


def all_notes(evaluations: Sequence[Evaluation]) -> list[str]:
    return _labelled({one.label: [n for n in one.notes if not n.startswith(_WARNING)] for one in evaluations})


def all_warnings(evaluations: Sequence[Evaluation]) -> list[str]:
    return _labelled({one.label: [n for n in one.notes if n.startswith(_WARNING)] for one in evaluations})


def all_weak_spots(evaluations: Sequence[Evaluation]) -> list[str]:
    return _labelled({evaluation.label: evaluation.weak_spots for evaluation in evaluations})


def _labelled(sentences: Mapping[str, list[str]]) -> list[str]:
    """A sentence that does not hold for all results gets the label of its own."""
    lines = (
        line if all(line in other for other in sentences.values()) else f"{label}: {line}"
        for label, own in sentences.items()
        for line in own
    )
    return list(dict.fromkeys(lines))


def text_table(evaluations: Sequence[Evaluation]) -> str:
    """Warnings and the main figures come first. Then each figure is indented under its denominator.

    Empty samples and the figures of single layers are left to JSON.
    """
    head = TableRow("", "", True, [evaluation.label for evaluation in evaluations])
    rows = [row for row in table_rows(evaluations, with_empty=False) if not row.key.startswith("holes_layer_")]
    key_width = max(len(row.key) for row in rows) + 2
    widths = [max(len(row.cells[number]) for row in (head, *rows)) for number in range(len(evaluations))]

    def line(row: TableRow) -> str:
        indent = "" if row.is_denominator else "  "
        cells = "  ".join(cell.rjust(width) for cell, width in zip(row.cells, widths, strict=True))
        return f"{indent + row.key:{key_width}}  {cells}  {indent}{row.meaning}".rstrip()

    warnings = [f"{warning}\n" for warning in all_warnings(evaluations)]
    leading = [*warnings, *map(line, [head, *leading_rows(rows)]), *all_weak_spots(evaluations)]
    return "\n".join([*leading, "", "All figures:", *map(line, rows), "", *all_notes(evaluations)]).rstrip()
