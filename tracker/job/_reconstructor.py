"""Says what a job needs from whatever reconstructs its frames, and what that reports besides the rows."""

from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tracker.data import Output
from tracker.job._ranges import FrameRange


@dataclass
class Tally:
    """A tally records where one output was computed, and what each pass found."""

    backends: dict[str, str] = field(default_factory=dict)
    """Each back end that took part has a note here, which says why it was taken."""
    passes: dict[str, Counter[str]] = field(default_factory=dict)

    def add_passes(self, rows: Iterable[Mapping[str, int | str]], sign: int = 1) -> None:
        for row in rows:
            counts = {stage: sign * int(count) for stage, count in row.items() if stage != "name"}
            self.passes.setdefault(str(row["name"]), Counter()).update(counts)

    def add(self, other: "Tally") -> None:
        self.backends |= other.backends
        for name, counts in other.passes.items():
            self.passes.setdefault(name, Counter()).update(counts)


class Reconstructor(Protocol):
    """A reconstructor works either in this process or on a cluster."""

    file_threads: int
    """So many threads may write the output."""

    def give_up(self, ranges: Sequence[FrameRange]) -> None:
        """Drop all work on the ranges of one output, and free the memory that it takes."""

    def take_up(self, ranges: Sequence[FrameRange]) -> None:
        """Learn of the ranges that the next call of `outputs` will ask for, in place of those that were given up."""

    def outputs(self, ranges: Sequence[FrameRange], tally: Tally) -> Generator[tuple[FrameRange, Output]]:
        """Yield the rows of `ranges` in order, numbered as in their own input, and fill in `tally` on the way."""
