"""Hits as the reconstruction takes them: flat columns of consecutive frames."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

NO_LAYER = -1
"""The layer of a hit that belongs to no layer of the config. It is counted and not tracked."""


class HitColumn(NamedTuple):
    """A float32 for each hit. Kernels find it in the field of `RawHit` or `GivenErrors` that has its name."""

    name: str
    unit: Literal["cm", "rad"]
    """A length is converted from the file's unit."""
    missing: float | None = None
    """What kernels see if the input has no such column; None for one that it must have."""


HIT_COLUMNS = (
    HitColumn("x", "cm"),
    HitColumn("y", "cm"),
    HitColumn("z", "cm"),
    HitColumn("sensor_phi", "rad", missing=1e9),
    # Along r*phi, and along z on a cylinder or r on a disc. 0 stands for the layer's resolution.
    HitColumn("sigma_u", "cm", missing=0.0),
    HitColumn("sigma_v", "cm", missing=0.0),
    # By which u is turned from r*phi towards v, within the layer's surface.
    HitColumn("strip_angle", "rad", missing=0.0),
)
OPTIONAL_HIT_COLUMNS = tuple(column for column in HIT_COLUMNS if column.missing is not None)


@dataclass(frozen=True)
class Frames:
    """Frame `i` has the id `ids[i]` and the rows `offsets[i]:offsets[i + 1]`. Columns are contiguous."""

    source: str
    """The file, for messages."""
    ids: NDArray[np.int64]
    offsets: NDArray[np.int64]
    x: NDArray[np.float32]
    y: NDArray[np.float32]
    z: NDArray[np.float32]
    layer: NDArray[np.int16]
    optional: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    """Those of OPTIONAL_HIT_COLUMNS that the input has."""
    first_hit: int = 0
    """The hit index of row 0, where rows are in file order."""
    hit_index: NDArray[np.int64] | None = None
    """The hit index of each row, where they are not."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why frame `i` is bad. All other frames have finite values, and layers of the config or NO_LAYER."""
    is_halo: bool = False
    """They lie beside the frames that are wanted from a continuous readout, and get no output of their own."""
    is_first: bool = False
    """They start a range of an input, so the frames that came before are not their neighbours."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        return {"x": self.x, "y": self.y, "z": self.z, "layer": self.layer, **self.optional}

    def with_columns(self, columns: Mapping[str, NDArray[Any]], **changes: Any) -> Self:
        """With these in place of its own columns of the same names."""
        optional = {name: columns.get(name, own) for name, own in self.optional.items()}
        others: dict[str, Any] = {name: column for name, column in columns.items() if name not in optional}
        return replace(self, optional=optional, **others, **changes)

    def indices(self, rows: NDArray[np.integer[Any]] | None = None) -> NDArray[np.int64]:
        """The hit index of these rows, or of all."""
        return hit_indices(self.first_hit, self.hit_index, np.arange(len(self.x)) if rows is None else rows)


def hit_indices(first_hit: int, table: NDArray[np.int64] | None, rows: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """Where in their file some rows lie: as the table says, or else one after another from `first_hit` on."""
    return np.asarray(np.add(rows, first_hit, dtype=np.int64) if table is None else table[rows])
