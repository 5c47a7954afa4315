"""What the tables that users give have in common: they are checked as a whole, and then packed batch by batch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.arrays import Integers, Mask
from tracker.data import Columns
from tracker.pipeline import Span, Upload
from tracker.runtime import dtype_of
from tracker.stages._input_hits import UNSEEN, HitLists, InputHits
from tracker.stages._user_array import UserArray


class GivenTable(ABC):
    """A user's table that has passed all checks, and takes the place of the stages that would have made it."""

    scope: Mapping[str, Any]
    """These fields of `Scope` make a plan load the table."""

    def __init__(self, hits: InputHits, array: UserArray, lists: HitLists) -> None:
        self.hits, self.array, self.lists = hits, array, lists

    @abstractmethod
    def upload(self, span: Span) -> Upload:
        """Return the rows that belong to one batch, in the form that the kernels load."""

    def require_seen(self, is_seen: Mask) -> None:
        """Refuse the first hit that the index leaves out. `is_seen` has a flag for each row of the input."""
        self.hits.require(self.array, self.lists, is_seen[self.lists.rows], UNSEEN)


class RowsOfBatch:
    """Finds the rows of a given table that belong to a batch. Within a frame they keep the user's order."""

    def __init__(self, frames: NDArray[np.int32], slices: Integers | None = None) -> None:
        """Both have a value for each row. `slices` is None if every row belongs to every slice of its frame."""
        self._order = None if (frames[1:] >= frames[:-1]).all() else np.argsort(frames, kind="stable")
        self._frames, self._slices = frames if self._order is None else frames[self._order], slices

    def __call__(self, span: Span) -> Integers:
        first, end = self._frames.searchsorted(np.array([span.start, span.stop], np.int32))
        rows = np.arange(first, end) if self._order is None else self._order[first:end]
        if self._slices is None:
            return rows
        return rows.compress(self._slices.take(rows) == span.slice_number)


def checked_columns(table: a.PublicTable, array: UserArray) -> Columns:
    """Return the table's public and internal columns from the array, named by the fields of the kernels' record."""
    columns = {field: array.finite(name) for name, field in table.columns.items()}
    if table.internal:
        internal, kinds = array.nested("internal"), np.empty(0, dtype_of(table.buffer.row))
        for name, field in table.internal.items():
            columns[field] = internal.numbers(name, a.field_in(kinds, field).dtype)
    return columns


def given_counts(hits: int, candidates: int = 0) -> NDArray[Any]:
    """Return the rows of GIVEN_COUNTS."""
    counters = np.zeros(2, dtype_of(a.GIVEN_COUNTS.row))
    counters["wanted"] = counters["at"] = hits, candidates
    return counters
