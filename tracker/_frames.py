"""Hits as the reconstruction takes them: flat columns of consecutive frames."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

NO_LAYER = -1
"""The layer of a hit that belongs to no layer of the config. It is counted and not tracked."""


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
    sensor_phi: NDArray[np.float32] | None = None
    first_hit: int = 0
    """The hit index of row 0, where rows are in file order."""
    hit_index: NDArray[np.int64] | None = None
    """The hit index of each row, where they are not."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why frame `i` is bad. All other frames have finite values, and layers of the config or NO_LAYER."""

    def __len__(self) -> int:
        return len(self.ids)
