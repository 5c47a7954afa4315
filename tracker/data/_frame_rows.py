"""Finding rows by their frame: in a table that is too long to hold, and the nearest in z."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers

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


def nearest_in_frame(frame: Integers, z: Floats, other_frame: Integers, other_z: Floats) -> tuple[Integers, Floats]:
    """For each point, the row of the other point of its frame that is nearest in z (or -1), and the distance."""
    row, distance = np.full(len(z), -1), np.full(len(z), np.inf)
    if not len(other_z):
        return row, distance
    # Complex numbers sort by their real part, then their imaginary one. Ranks stay exact where 64-bit ids would not.
    rank = np.unique(np.concatenate([frame, other_frame]), return_inverse=True)[1]
    key = rank + 1j * np.nan_to_num(np.concatenate([z, other_z]))
    order = np.argsort(key[len(z) :], kind="stable")
    above = np.searchsorted(key[len(z) :][order], key[: len(z)])
    for neighbour in (order[np.maximum(above - 1, 0)], order[np.minimum(above, len(order) - 1)]):
        gap = np.abs(other_z[neighbour] - z)
        closer = (other_frame[neighbour] == frame) & (gap < distance)
        row[closer], distance[closer] = neighbour[closer], gap[closer]
    return row, distance
