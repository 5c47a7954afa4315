"""Reads the arrays that a user hands to a stage, which may hold anything."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io import to_column

Integers = NDArray[np.int64]
ArrayLike: TypeAlias = ak.Array | NDArray[Any] | Sequence[Any] | dict[str, Any]

_LARGEST = 1e18  # its square is still a float32


def arrays_in(value: ArrayLike) -> Sequence[ArrayLike]:
    """The members of a list that has an array of records for each pass, or else the value alone."""
    if isinstance(value, list | tuple) and value and all(isinstance(part, ak.Array) and part.fields for part in value):
        return value
    return [value]


class Given:
    """One row for each item. Errors start with `name`."""

    def __init__(self, name: str, value: ArrayLike) -> None:
        self.name = name
        if isinstance(value, ak.Record):
            raise TrackerError(f"{name} must be an array, not one record; keep a single row with [i : i + 1]")
        if not isinstance(value, ak.Array | np.ndarray | list | tuple | dict):
            raise TrackerError(f"{name} must be an awkward array, not {type(value).__name__}")
        try:
            parts = [part if isinstance(part, ak.Array) else ak.Array(part) for part in arrays_in(value)]
            self.array = ak.concatenate(parts) if len(parts) > 1 else parts[0]
        except (TypeError, ValueError) as error:
            raise TrackerError(f"{name} cannot be made into an array: {str(error).splitlines()[0]}") from None

    def __len__(self) -> int:
        return len(self.array)

    def __contains__(self, field: str) -> bool:
        return field in self.array.fields

    def require(self, is_right: NDArray[np.bool_], cause: str, rows: Integers | None = None, of: Any = None) -> None:
        """`rows` has the row of each element, and `of` the value that goes into the braces of `cause`."""
        if not is_right.all():
            first = int(np.argmin(is_right))
            cause = cause if of is None else cause.format(of[first])
            raise TrackerError(f"{self.name}: row {first if rows is None else rows[first]}: {cause}")

    def nested(self, field: str) -> "Given":
        return Given(f"{self.name}.{field}", self._field(field))

    def numbers(self, field: str, kind: Any) -> NDArray[Any]:
        values, offsets = self._column(field, kind)
        if offsets is not None and len(self):
            raise TrackerError(f"{self.name}: field {field!r} must hold one number in each row")
        return values

    def finite(self, field: str, default: float | None = None) -> NDArray[np.float64]:
        if default is not None and field not in self:
            return np.full(len(self), default)
        values = self.numbers(field, np.float64)
        self.require(np.abs(values) < _LARGEST, f"{field} is {{}}", of=values)
        return values

    def hit_lists(self) -> tuple[Integers, Integers]:
        """The hit indices of all rows, and the count of each. The array has a `hit_index`, or is itself the lists."""
        values, offsets = self._column("hit_index" if self.array.fields else None, np.int64)
        return values, np.ones(len(self), np.int64) if offsets is None else np.diff(offsets)

    def _field(self, field: str) -> ak.Array:
        if field in self:
            return self.array[field]
        if len(self):
            raise TrackerError(
                f"{self.name}: there is no field {field!r}; it has {', '.join(self.array.fields) or 'none'}"
            )
        return ak.Array([])

    def _column(self, field: str | None, kind: Any) -> tuple[NDArray[Any], Integers | None]:
        what = self.name if field is None else f"{self.name}: field {field!r}"
        try:
            values, offsets = to_column(self.array if field is None else self._field(field))
        except ValueError as error:
            raise TrackerError(f"{what} {error}") from None
        wanted = np.dtype(kind).kind
        if len(values) and values.dtype.kind not in {"f": "iuf", "b": "biu"}.get(wanted, "iu"):
            raise TrackerError(f"{what} must hold {'' if wanted == 'f' else 'whole '}numbers, not {values.dtype}")
        with np.errstate(over="ignore"):
            return values.astype(kind), offsets
