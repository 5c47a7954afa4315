"""Says what a job needs from whatever reconstructs its frames, and what that reports besides the rows."""

from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tracker.data import Output
from tracker.job._lost import LostCollisions
from tracker.job._ranges import FrameRange


@dataclass
class Tally:
    """A tally records where one output was computed, what each pass found, and which collisions none found."""

    backends: dict[str, str] = field(default_factory=dict)
    """Each back end that took part has a note here, which says why it was taken."""
    passes: dict[str, Counter[str]] = field(default_factory=dict)
    lost: LostCollisions = field(default_factory=LostCollisions)

    def add_passes(self, rows: Iterable[Mapping[str, int | str]], sign: int = 1) -> None:
        for row in rows:
            counts = {stage: sign * int(count) for stage, count in row.items() if stage != "name"}
            self.passes.setdefault(str(row["name"]), Counter()).update(counts)

    def add(self, other: "Tally") -> None:
        self.backends |= other.backends
        self.lost.add(other.lost)
        for name, counts in other.passes.items():
            self.passes.setdefault(name, Counter()).update(counts)


class Reconstructor(Protocol):
    """A reconstructor works either in this process or on a cluster."""

    file_threads: int
    """So many threads may write the output."""

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        """Yield the rows of `ranges` in order, numbered as in their own input, and fill in `tally` on the way."""
