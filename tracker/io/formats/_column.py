"""The values of one column over some entries, and their conversion from and to awkward arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray


class Column(NamedTuple):
    """An entry is one value, or, with `offsets`, entry i is the list `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[Any]
    offsets: NDArray[np.int64] | None = None

    @property
    def n_entries(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    def entries(self, start: int, stop: int) -> Column:
        if self.offsets is None:
            return Column(self.values[start:stop])
        offsets = self.offsets[start : stop + 1]
        return Column(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def offsets_of(counts: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def join(pieces: Sequence[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    counts = [np.diff(piece.offsets) for piece in pieces if piece.offsets is not None]
    values = np.concatenate([piece.values for piece in pieces])
    return Column(values, offsets_of(np.concatenate(counts)) if counts else None)


def to_column(array: ak.Array) -> Column:
    """Raises ValueError, with the reason, unless the array holds a number or a list of numbers per entry."""
    layout = array.layout
    if isinstance(layout, ak.contents.ListOffsetArray) and layout.content.is_numpy and array.ndim == 2:
        values = layout.content.data
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
            return Column(values, np.asarray(layout.offsets, np.int64)).entries(0, len(array))
    try:
        offsets = None
        if array.ndim == 2:
            offsets = offsets_of(ak.to_numpy(ak.num(array), allow_missing=False))
        values = ak.to_numpy(array if offsets is None else ak.flatten(array), allow_missing=False)
    except (ValueError, TypeError):
        raise ValueError(f"holds {array.type.content}, not numbers or lists of numbers without gaps") from None
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError(f"holds {array.type.content}, not numbers or lists of numbers")
    return Column(values, offsets)


def to_lists(column: Column) -> ak.Array:
    offsets = ak.index.Index64(np.asarray(column.offsets))
    return ak.Array(ak.contents.ListOffsetArray(offsets, ak.contents.NumpyArray(column.values)))
