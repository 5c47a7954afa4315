"""Awkward arrays as columns, and back."""

import awkward as ak
import numpy as np

from tracker.io._table import Column, offsets_of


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
