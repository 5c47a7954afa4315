"""What turns plans into rows: this process, or a cluster."""

from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tracker.data import Output
from tracker.job._plan import Part


@dataclass
class Work:
    """Where one output was computed, and what each pass found."""

    backends: dict[str, str] = field(default_factory=dict)
    """Each back end that took part, and why it was taken."""
    passes: dict[str, Counter[str]] = field(default_factory=dict)

    def add_passes(self, rows: Iterable[Mapping[str, int | str]], sign: int = 1) -> None:
        for row in rows:
            counts = {stage: sign * int(count) for stage, count in row.items() if stage != "name"}
            self.passes.setdefault(str(row["name"]), Counter()).update(counts)

    def add(self, other: "Work") -> None:
        self.backends |= other.backends
        for name, counts in other.passes.items():
            self.passes.setdefault(name, Counter()).update(counts)


class Runner(Protocol):
    file_threads: int
    """How many threads may write."""

    def outputs(self, parts: Sequence[Part], work: Work) -> Generator[tuple[Part, Output]]:
        """The rows of `parts` in order, numbered as in their own input. `work` is filled in on the way."""
