"""Reads the columns of an array that a user hands to a stage function. The array may hold anything."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers, Mask
from tracker.errors import TrackerError
from tracker.io import to_column

ArrayLike: TypeAlias = ak.Array | NDArray[Any] | Sequence[Any] | dict[str, Any]

_LARGEST = 1e18  # Larger values are refused, because the kernels square them in float32.
_ACCEPTED_KINDS = {"f": "iuf", "b": "biu", "i": "iu", "u": "iu"}
"""For each kind of NumPy type that is asked for, a column may have these kinds."""


def arrays_in(value: ArrayLike) -> Sequence[ArrayLike]:
    """Return the members of a list that has an array of records for each pass, or else the value alone."""
    if isinstance(value, list | tuple) and value and all(isinstance(part, ak.Array) and part.fields for part in value):
        return value
    return [value]


class UserArray:
    """An array with one row for each vertex, tracklet, cell, road or track. Its errors start with `name`.

    The columns that it returns may share memory with the user's array, so they must not be changed or kept.
    """

    def __init__(self, name: str, value: ArrayLike) -> None:
        self.name = name
        if isinstance(value, ak.Record):
            raise TrackerError(f"{name} must be an array, not one record; keep a single row with [i : i + 1]")
        if not isinstance(value, ak.Array | np.ndarray | list | tuple | dict):
            raise TrackerError(f"{name} must be an awkward array, not {type(value).__name__}")
        try:
            self.parts = [part if isinstance(part, ak.Array) else ak.Array(part) for part in arrays_in(value)]
            # An operation on an `ak.Array` costs ten times as much as one on its layout, and a call makes dozens.
            self._layout = (ak.concatenate(self.parts) if len(self.parts) > 1 else self.parts[0]).layout
        except (TypeError, ValueError) as error:
            raise TrackerError(f"{name} cannot be made into an array: {str(error).splitlines()[0]}") from None
        self._fields: list[str] = self._layout.fields

    def __len__(self) -> int:
        return len(self._layout)

    def __contains__(self, field: str) -> bool:
        return field in self._fields

    def require(self, is_right: Mask, cause: str, of: Any = None, counts: Integers | None = None) -> None:
        """Raise an error that names the first row that is not right.

        `of` has the value that goes into the braces of `cause`. With `counts`, each row has so many elements in
        `is_right` and `of`, and otherwise one.
        """
        if not is_right.all():
            first = int(np.argmin(is_right))
            row = first if counts is None else np.searchsorted(np.cumsum(counts), first, "right")
            raise TrackerError(f"{self.name}: row {row}: {cause if of is None else cause.format(of[first])}")

    def at_rows(self, rows: Integers) -> ak.Array:
        """Return these rows of the array, without copying its columns."""
        return ak.Array(ak.contents.IndexedArray.simplified(ak.index.Index64(rows), self._layout))

    def nested(self, field: str) -> "UserArray":
        return UserArray(f"{self.name}.{field}", ak.Array(self._field(field)))

    def numbers(self, field: str, kind: Any) -> NDArray[Any]:
        """Return a field that has one number in each row, converted to the NumPy type `kind`."""
        values, counts = self._column(field, kind)
        if counts is not None and len(self):
            raise TrackerError(f"{self.name}: field {field!r} must hold one number in each row")
        return values

    def finite(self, field: str, default: float | None = None, kind: Any = np.float32) -> NDArray[Any]:
        """Return a field of finite floats. With a `default`, the array need not have the field."""
        if default is not None and field not in self:
            return np.full(len(self), default, kind)
        values = self.numbers(field, kind)
        self.require(np.abs(values) < _LARGEST, f"{field} is {{}}", of=values)
        return np.asarray(values + 0)  # This turns -0 into 0, since the kernels would sort the two apart.

    def hit_lists(self) -> tuple[Integers, Integers]:
        """Return the hit indices of all rows, one row after another, and the number of hits in each row.

        The array either has the field `hit_index`, or is itself the lists of hit indices.
        """
        values, counts = self._column("hit_index" if self._fields else None, np.int64)
        return values, np.ones(len(self), np.int64) if counts is None else counts

    def _field(self, field: str) -> ak.contents.Content:
        if field in self:
            return self._layout[field]
        if len(self):
            raise TrackerError(f"{self.name}: there is no field {field!r}; it has {', '.join(self._fields) or 'none'}")
        return ak.contents.EmptyArray()

    def _column(self, field: str | None, kind: Any) -> tuple[NDArray[Any], Integers | None]:
        what = self.name if field is None else f"{self.name}: field {field!r}"
        try:
            values, counts = _values_and_counts(self._layout if field is None else self._field(field))
        except ValueError as error:
            raise TrackerError(f"{what} {error}") from None
        wanted = np.dtype(kind)
        if values.dtype == wanted:
            return values, counts
        if len(values) and values.dtype.kind not in _ACCEPTED_KINDS[wanted.kind]:
            raise TrackerError(f"{what} must hold {'' if wanted.kind == 'f' else 'whole '}numbers, not {values.dtype}")
        with np.errstate(over="ignore"):
            return values.astype(wanted), counts


def _values_and_counts(layout: ak.contents.Content) -> tuple[NDArray[Any], Integers | None]:
    """Return the numbers of a column, and the length of each list if it holds lists. Raise as `to_column` does.

    The stage functions return plain numbers and lists of one length, and a selection of rows puts an index on top.
    Those layouts are read directly, since the general way takes five times as long for each row.
    """
    rows = layout.index.data if isinstance(layout, ak.contents.IndexedArray) else None
    lists = layout if rows is None else layout.content
    size = lists.size if isinstance(lists, ak.contents.RegularArray) else None
    numbers = lists if size is None else lists.content
    values = numbers.data if isinstance(numbers, ak.contents.NumpyArray) and not numbers.parameters else None
    if not (isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"):
        values, offsets = to_column(ak.Array(layout))
        return values, None if offsets is None else np.diff(offsets)
    if size is None:
        return values if rows is None else values.take(rows), None
    table = values[: len(lists) * size].reshape(len(lists), size)
    return (table if rows is None else table.take(rows, axis=0)).ravel(), np.full(len(layout), size)
