"""The kernels' structs as public fields, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.runtime import dtype_of
from tracker.stages._given import Given


@dataclass(frozen=True)
class Struct:
    """A field that is neither public nor derived goes into the record `internal`, so it must not be an index."""

    name: str
    public: Mapping[str, str]
    """The public name of each float field that has one."""
    derived: tuple[str, ...]
    """Fields that a stage sets itself, and never takes from its input."""

    @property
    def internal(self) -> list[str]:
        return [field for field in dtype_of(self.name).names or () if field not in {*self.public, *self.derived}]

    def fields_of(self, rows: NDArray[Any]) -> dict[str, Any]:
        fields = {public: rows[field].copy() for field, public in self.public.items()}
        if self.internal:
            fields["internal"] = table({field: rows[field].copy() for field in self.internal})
        return fields

    def read(self, given: Given, needs_internal: bool = False) -> NDArray[Any]:
        """With the derived fields at zero. Where `internal` may be and is missing, so are its fields."""
        rows = np.zeros(len(given), dtype_of(self.name))
        for field, public in self.public.items():
            rows[field] = given.finite(public).astype(np.float32) + 0  # -0 would sort apart from 0
        if needs_internal or "internal" in given:
            internal = given.nested("internal")
            for field in self.internal:
                rows[field] = internal.numbers(field, rows[field].dtype)
        return rows


TRACKLET = Struct(
    "Tracklet", {"k": "curvature", "t": "tan_lambda"}, ("outer", "inner", "link", "chain", "depth", "opens")
)
CELL = Struct("Cell", {"k": "curvature"}, ("outer", "inner"))
CANDIDATE = Struct("Candidate", {"score": "score", "k": "curvature"}, ("hits", "road"))
TRACK_LINK = Struct("TrackLink", {"k": "curvature"}, ("next",))


def table(fields: Mapping[str, Any]) -> ak.Array:
    return ak.zip(dict(fields), depth_limit=1)


def joined(parts: Sequence[NDArray[Any]], row: str) -> NDArray[Any]:
    """Rows of a kernel type, from no parts too."""
    return np.concatenate([np.empty(0, dtype_of(row)), *parts], dtype=dtype_of(row))
