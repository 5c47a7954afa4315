"""What the dispatcher needs to know of a batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from tracker.runtime._plan import Buffer
from tracker.runtime._schedule import Program
from tracker.runtime._sizing import Demand
from tracker.runtime._workspace import OnCall, Workspace

Outcome = TypeVar("Outcome")


class Batch(ABC, Generic[Outcome]):
    program: Program
    demand: Demand
    on_call: OnCall | None = None

    @abstractmethod
    def stage(self, workspace: Workspace) -> None:
        """Fill the host buffers that the plan uploads."""

    @abstractmethod
    def collect(self, results: dict[Buffer, NDArray[Any]], counters: NDArray[Any]) -> Outcome:
        """The arrays are lent, until the outcome after this one is asked for."""

    @abstractmethod
    def halves(self) -> "Sequence[Batch[Outcome]]":
        """Smaller batches that do the same work, or none if it cannot be split."""

    def halves_for_limit(self) -> "Sequence[Batch[Outcome]]":
        """As `halves`, after a table passed its limit."""
        return self.halves()

    def is_oversized(self) -> bool:
        """Whether it had better be halved before it runs, by what was learnt since it was made."""
        return False

    @abstractmethod
    def past_limit(self, size_class: str) -> "Batch[Outcome] | Outcome":
        """Give up, raise or do less, because a table passed its limit and the batch cannot be split."""

    @abstractmethod
    def too_large(self, size: int, cap: int) -> Exception:
        """The error for a batch that cannot be split and needs at least `size` bytes."""
