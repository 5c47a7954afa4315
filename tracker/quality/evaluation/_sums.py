"""Adds up the figures and plots of all windows."""

from collections.abc import Iterable, Iterator

from tracker.quality.evaluation._curves import Panel
from tracker.quality.evaluation._evaluation import Evaluation
from tracker.quality.evaluation._figures import Alternatives, Figures
from tracker.quality.evaluation._match_tables import MatchTables
from tracker.quality.evaluation._statistics import FEWEST_FOR_WIDTH, Group, GroupSum


class Sums:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._parts: dict[str, GroupSum | _FirstFilled] = {}
        self._panels: dict[str, Panel] = {}

    def add(self, parts: Iterable[Figures | Alternatives]) -> None:
        for part in parts:
            if isinstance(part, Alternatives):
                first_filled = self._parts.setdefault(part.name, _FirstFilled())
                assert isinstance(first_filled, _FirstFilled)
                first_filled.add(part)
                continue
            groups, plots = part
            for group in groups:
                total = self._parts.setdefault(group.key, GroupSum(group))
                assert isinstance(total, GroupSum)
                total.add(group)
            for values in plots:
                self._panels.setdefault(values.plot.name, Panel(values.plot)).add(values)

    def groups(self) -> Iterator[Group]:
        for part in self._parts.values():
            yield from [part.group()] if isinstance(part, GroupSum) else part.chosen.groups()

    def panels(self) -> Iterator[Panel]:
        for part in self._parts.values():
            if isinstance(part, _FirstFilled):
                yield from part.chosen.panels()
        yield from self._panels.values()

    def evaluation(self, label: str, matches: MatchTables | None = None) -> Evaluation:
        return Evaluation(label, list(self.groups()), list(self.panels()), list(dict.fromkeys(self.notes)), matches)


class _FirstFilled:
    """Sums up each alternative until an earlier one has enough entries, so the choice does not depend on windows."""

    def __init__(self) -> None:
        self._sums: list[Sums] = []
        self._entries: list[int] = []

    def add(self, alternatives: Alternatives) -> None:
        for number, (entries, figures) in enumerate(alternatives.measured):
            if number == len(self._sums):
                self._sums.append(Sums())
                self._entries.append(0)
            self._sums[number].add([figures])
            self._entries[number] += entries
            if self._entries[number] >= FEWEST_FOR_WIDTH:
                return

    @property
    def chosen(self) -> Sums:
        """If none has enough entries, this is the first that has any."""
        filled = (n for least in (FEWEST_FOR_WIDTH, 1) for n, entries in enumerate(self._entries) if entries >= least)
        return self._sums[next(filled, 0)]
