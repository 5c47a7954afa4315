"""The figures of one result, and tables of several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracker.quality._measures import Group
from tracker.quality._panels import Panel

_DECIMALS = 4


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
class Row:
    key: str
    meaning: str
    is_denominator: bool
    cells: list[str]


def table_rows(evaluations: Sequence[Evaluation]) -> list[Row]:
    """The figures that any of the results has, with one cell for each result."""
    blocks: dict[str, dict[str, Row]] = {}
    for number, evaluation in enumerate(evaluations):
        for group in evaluation.groups:
            block = blocks.setdefault(group.key, {})
            entries = [
                (group.key, group.meaning, f"{group.size:,}"),
                *((m.key, m.meaning, str(m)) for m in group.measures),
            ]
            for key, meaning, cell in entries:
                block.setdefault(key, Row(key, meaning, key == group.key, ["-"] * len(evaluations))).cells[number] = (
                    cell
                )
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
    rows = [Row("", "", True, [evaluation.label for evaluation in evaluations])]
    rows += [row for row in table_rows(evaluations) if not row.key.startswith("holes_layer_")]
    key_width = max(len(row.key) for row in rows) + 2
    widths = [max(len(row.cells[number]) for row in rows) for number in range(len(evaluations))]
    lines = []
    for row in rows:
        indent = "" if row.is_denominator else "  "
        cells = "  ".join(cell.rjust(width) for cell, width in zip(row.cells, widths, strict=True))
        lines.append(f"{indent + row.key:{key_width}}  {cells}  {indent}{row.meaning}".rstrip())
    return "\n".join([*lines, "", *all_notes(evaluations)]).rstrip()
