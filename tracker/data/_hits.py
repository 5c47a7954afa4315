"""Hits as the reconstruction takes them: flat columns of consecutive frames."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.data._numbering import Numbering

NO_LAYER = -1
"""The layer of a hit that belongs to no layer of the config. It is counted and not tracked."""


class HitColumn(NamedTuple):
    """A column that hits may have beside their position and layer.

    The reader, `read_hits`, the copy to the device and the filters all go by this declaration. Kernels find the column
    in the field of `OptionalColumns` (kernels/model/hit_columns.h) that has its name.
    """

    name: str
    kind: Literal["error", "angle", "id"]
    """An error is a length of 0 or more, converted to cm. An angle is in rad. An id is a whole number."""
    unknown: float | None
    """The value of a hit for which the input has a gap or a NaN. With None, such a hit makes its frame bad."""
    shapes_tracks: bool = True
    """Whether a kernel reads it. If none does, it is copied to the device only for users' filters."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64 if self.kind == "id" else np.float32)


OPTIONAL_HIT_COLUMNS = (
    # The azimuth of the sensor's outward normal.
    HitColumn("sensor_phi", "angle", unknown=None),
    # The errors along r*phi, and along z on a cylinder or r on a disc. 0 stands for the layer's resolution.
    HitColumn("sigma_u", "error", unknown=0),
    HitColumn("sigma_v", "error", unknown=0),
    # The angle by which u is turned from r*phi towards v, within the layer's surface.
    HitColumn("strip_angle", "angle", unknown=0),
    # The angles by which u, and then v, are turned out of that surface: towards +r on a cylinder, and +z on a disc.
    HitColumn("tilt_u", "angle", unknown=0),
    HitColumn("tilt_v", "angle", unknown=0),
    # The rigid piece of the detector on which the hit lies.
    HitColumn("module", "id", unknown=-1, shapes_tracks=False),
)


@dataclass(frozen=True)
class Frames:
    """Frame `i` has the id `ids[i]` and the rows `offsets[i]:offsets[i + 1]`. Columns are contiguous."""

    source: str
    """The name of the file, for messages."""
    ids: NDArray[np.int64]
    offsets: NDArray[np.int64]
    x: NDArray[np.float32]
    y: NDArray[np.float32]
    z: NDArray[np.float32]
    layer: NDArray[np.int16]
    optional: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The columns of OPTIONAL_HIT_COLUMNS that the input has, each with its declared dtype."""
    first_hit: int = 0
    """The hit index of row 0, if the rows are in the file's order. A hit's index is its number in the file."""
    hit_index: NDArray[np.int64] | None = None
    """The hit index of each row, if the rows are in another order or some are left out."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why frame `i` is bad. All other frames have finite values, and layers of the config or NO_LAYER."""
    is_halo: bool = False
    """Whether the frames are only the neighbours of a range of a continuous readout, and so get no output."""
    is_first: bool = False
    """Whether the frames start a range of an input, so that those that came before are not their neighbours."""
    numbering: Numbering = field(default_factory=Numbering)
    """How the ids of the whole input rise from a frame to the next."""
    is_aligned: bool = False
    """Whether an alignment table has moved the hits."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        return {"x": self.x, "y": self.y, "z": self.z, "layer": self.layer, **self.optional}

    def with_columns(self, columns: Mapping[str, NDArray[Any]], **changes: Any) -> Self:
        """A copy in which `columns` replace those of the same names, and `changes` replace other fields."""
        optional = {name: columns.get(name, own) for name, own in self.optional.items()}
        others: dict[str, Any] = {name: column for name, column in columns.items() if name not in optional}
        return replace(self, optional=optional, **others, **changes)

    def first(self, count: int) -> Self:
        """A view of the first `count` frames."""
        return self.part(0, min(count, len(self)))

    def part(self, start: int, stop: int) -> Self:
        """A view of the frames at the places `start` to `stop - 1`."""
        rows = slice(*self.offsets[[start, stop]].tolist())
        faults = {at - start: cause for at, cause in self.faults.items() if start <= at < stop}
        return self.with_columns(
            {name: column[rows] for name, column in self.columns.items()},
            ids=self.ids[start:stop],
            offsets=self.offsets[start : stop + 1] - rows.start,
            first_hit=self.first_hit + rows.start,
            hit_index=None if self.hit_index is None else self.hit_index[rows],
            faults=faults,
        )

    def only(self, keep: NDArray[np.bool_]) -> Self:
        """A copy with the hits for which `keep` is true. Each has the hit index that it had."""
        rows = np.flatnonzero(keep)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return self.with_columns(columns, offsets=np.searchsorted(rows, self.offsets), hit_index=self.indices(rows))

    def indices(self, rows: NDArray[np.integer[Any]] | None = None) -> NDArray[np.int64]:
        """The hit index of these rows, or of all."""
        return hit_indices(self.first_hit, self.hit_index, np.arange(len(self.x)) if rows is None else rows)


def hit_indices(first_hit: int, table: NDArray[np.int64] | None, rows: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """The hit index of some rows: from the table, or without one counted on from `first_hit`."""
    return np.asarray(np.add(rows, first_hit, dtype=np.int64) if table is None else table[rows])
