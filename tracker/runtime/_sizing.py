"""How large the buffers of a workspace are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tracker.runtime._plan import Plan

_GROWTH = 3
_HEADROOM = 1.4
_FEW_ROWS = 32
_LARGEST = 2**31 - 2**20  # rows are numbered with an int


@dataclass
class Demand:
    """What one batch asks of the buffers."""

    known: dict[str, int]
    """Rows of the extents that the host can count."""
    guesses: Mapping[str, int]
    """Rows of the tables that the device fills."""
    limits: Mapping[str, int]
    """A table is never made larger than this, so a batch that passes it always shows."""
    outlook: float = 1.0
    """How much larger the batches that follow are."""
    seen: dict[str, int] = field(default_factory=dict)
    """Rows that tables asked for, in runs that overflowed."""
    certain: dict[str, int] = field(default_factory=dict)
    """Those of them that a run without overflow needs as well."""

    def learn(self, extent: str, rows: int, is_certain: bool) -> None:
        for counts in [self.seen, self.certain] if is_certain else [self.seen]:
            counts[extent] = max(rows, counts.get(extent, 0))

    def least(self) -> dict[str, int]:
        return dict.fromkeys(self.guesses, 0) | self.certain | self.known

    def likely(self) -> dict[str, int]:
        tables = {extent: max(guess, _GROWTH * self.seen.get(extent, 0)) for extent, guess in self.guesses.items()}
        return self._bounded(tables) | self.known

    def roomy(self, so_far: Mapping[str, int]) -> dict[str, int]:
        """Enough that later batches will seldom have to allocate."""
        rows = self.likely()
        for extent, count in rows.items():
            grown = count if extent in self.seen else int(count * _HEADROOM * self.outlook)
            # A small count varies most, and room for it costs least.
            grown += _FEW_ROWS if extent in self.known else 0
            rows[extent] = so_far[extent] if so_far.get(extent, -1) >= count else grown
        return self._bounded(rows) | {"marks": self.known["marks"]}

    def squeezed(self, plan: Plan, budget: int) -> dict[str, int] | None:
        """As near to `likely` as the budget allows, or None if even `least` does not fit."""
        least, likely = self.least(), self.likely()
        smallest, largest = plan.bytes_for(least), plan.bytes_for(likely)
        if smallest > budget:
            return None
        share = min(1.0, (budget - smallest) / max(largest - smallest, 1))
        return {extent: count + int(share * (likely[extent] - count)) for extent, count in least.items()}

    def _bounded(self, rows: dict[str, int]) -> dict[str, int]:
        return {extent: min(count, self.limits.get(extent, _LARGEST)) for extent, count in rows.items()}
