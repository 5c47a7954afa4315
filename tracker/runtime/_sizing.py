"""How large the buffers of a workspace are made."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field

from tracker.runtime._plan import Plan

_GROWTH = 3
_HEADROOM = 1.4
_FEW_ROWS = 32
_STEPS = 2**16  # between the least tables and the likely ones
_LARGEST = 2**31 - 2**20  # rows are numbered with an int


@dataclass
class Demand:
    """What one batch asks of the buffers."""

    known: dict[str, int]
    """Rows of the size classes that the host can count."""
    guesses: Mapping[str, int]
    """Rows of the tables that the device fills."""
    limits: Mapping[str, int]
    """A table is never made larger than this, so a batch that passes it always shows."""
    growth: float = 1.0
    """How much larger the batches that follow are."""
    seen: dict[str, int] = field(default_factory=dict)
    """Rows that tables asked for, in runs that overflowed."""
    certain: dict[str, int] = field(default_factory=dict)
    """Rows that the batch is sure to need: those asked for at a first overflow, when all counts were still exact."""

    def learn(self, size_class: str, rows: int, is_certain: bool) -> None:
        for counts in [self.seen, self.certain] if is_certain else [self.seen]:
            counts[size_class] = max(rows, counts.get(size_class, 0))

    def least(self) -> dict[str, int]:
        return dict.fromkeys(self.guesses, 0) | self.certain | self.known

    def likely(self) -> dict[str, int]:
        tables = {
            size_class: max(guess, _GROWTH * self.seen.get(size_class, 0)) for size_class, guess in self.guesses.items()
        }
        return self._bounded(tables) | self.known

    def with_headroom(self, so_far: Mapping[str, int]) -> dict[str, int]:
        """Enough that later batches will seldom have to allocate."""
        rows = self.likely()
        for size_class, count in rows.items():
            grown = count if size_class in self.seen else int(count * _HEADROOM * self.growth)
            # A small count varies most, and room for it costs least.
            grown += _FEW_ROWS if size_class in self.known else 0
            rows[size_class] = so_far[size_class] if so_far.get(size_class, -1) >= count else grown
        return self._bounded(rows)

    def within(self, plan: Plan, budget: int) -> dict[str, int] | None:
        """As near to `likely` as the budget allows, or None if even `least` does not fit."""
        least, likely = self.least(), self.likely()

        def at(step: int) -> dict[str, int]:
            return {name: count + step * (likely[name] - count) // _STEPS for name, count in least.items()}

        fitting = bisect.bisect_right(range(_STEPS + 1), budget, key=lambda step: plan.bytes_for(at(step)))
        return at(fitting - 1) if fitting else None

    def _bounded(self, rows: dict[str, int]) -> dict[str, int]:
        return {size_class: min(count, self.limits.get(size_class, _LARGEST)) for size_class, count in rows.items()}
