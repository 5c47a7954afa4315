"""Finding the rows of some frames in a table that is too long to hold."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers

_STRETCH = 16_384  # rows, of which only the lowest and the highest frame id are kept


class FrameRows:
    """Rows may come in any order. If they come frame by frame, each search reads only its own."""

    def __init__(self, read_ids: Callable[[int, int], NDArray[Any]], rows: range) -> None:
        self._read_ids = read_ids
        self._stretches = [(start, min(start + _STRETCH, rows.stop)) for start in rows[::_STRETCH]]
        ranges = [(ids.min(), ids.max()) for ids in self.all_ids()]
        self._lowest, self._highest = np.array(ranges, np.int64).reshape(-1, 2).T

    def all_ids(self) -> Iterator[NDArray[Any]]:
        return (self._read_ids(*stretch) for stretch in self._stretches)

    def of(self, ids: Integers) -> Integers:
        """The rows with one of these frame ids, in rising order."""
        ids = np.sort(ids)
        holds_some = np.searchsorted(ids, self._highest, "right") > np.searchsorted(ids, self._lowest)
        found = [np.empty(0, np.int64)]
        for start, stop in (self._stretches[number] for number in np.flatnonzero(holds_some)):
            found.append(start + np.flatnonzero(np.isin(self._read_ids(start, stop), ids)))
        return np.concatenate(found)


def nearby_rows(rows: Integers) -> list[Integers]:
    """Rising rows, in groups that are near enough to be read as one range."""
    return np.split(rows, np.flatnonzero(np.diff(rows // (8 * _STRETCH))) + 1) if len(rows) else []
