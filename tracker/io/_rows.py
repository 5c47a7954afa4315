"""The file's own values for a run of frames, before they mean anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.data import hit_indices
from tracker.io._table import Column, offsets_of


@dataclass(frozen=True)
class Rows:
    """As `Frames`, with a column for each role of the mapping."""

    ids: NDArray[np.int64]
    offsets: NDArray[np.int64]
    values: dict[str, NDArray[Any]]
    first_hit: int = 0
    hit_index: NDArray[np.int64] | None = None
    faults: dict[int, str] = field(default_factory=dict)

    def index(self) -> NDArray[np.int64]:
        return hit_indices(self.first_hit, self.hit_index, np.arange(self.offsets[-1]))


Aligned = tuple[NDArray[np.int64], dict[str, NDArray[Any]]]
"""Offsets, and the values of each role."""


def align(columns: Mapping[str, Column], names: Mapping[str, str], faults: dict[int, str]) -> Aligned:
    """Give all jagged columns the lengths of `x`. A frame in which one differs is bad, and gets zeros there."""
    offsets = columns["x"].offsets
    assert offsets is not None
    counts = np.diff(offsets)
    aligned = {}
    for role, (values, own_offsets) in columns.items():
        assert own_offsets is not None
        if not np.array_equal(own_offsets, offsets):
            own_counts = np.diff(own_offsets)
            equal = own_counts == counts
            for frame in np.flatnonzero(~equal).tolist():
                lengths = f"{names[role]!r} has {own_counts[frame]} values and {names['x']!r} has {counts[frame]}"
                faults.setdefault(frame, f"branches of unequal length: {lengths}")
            padded = np.zeros(offsets[-1], values.dtype)
            padded[np.repeat(equal, counts)] = values[np.repeat(equal, own_counts)]
            values = padded
        aligned[role] = values
    return offsets, aligned


def interleave(parts: Sequence[Aligned]) -> Aligned:
    """Within each frame, the hits of the first collection, then those of the second, and so on."""
    if len(parts) == 1:
        return parts[0]
    counts = [np.diff(offsets) for offsets, _ in parts]
    order = np.argsort(np.concatenate([np.repeat(np.arange(len(n)), n) for n in counts]), kind="stable")
    values = {role: np.concatenate([part[role] for _, part in parts])[order] for role in parts[0][1]}
    return offsets_of(np.sum(counts, axis=0)), values


def not_whole(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Which values are not whole numbers that a float holds exactly, or None if all are."""
    if values.dtype.kind != "f":
        return None
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
        bad = ~((np.abs(wide) <= 2.0**53) & (wide == np.floor(wide)))
    return bad if bad.any() else None
