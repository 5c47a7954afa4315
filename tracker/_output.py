"""Reconstructed frames as flat columns, with the names and types that they have in the file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]

TRACK_TYPES: dict[str, np.dtype[Any]] = {
    "frame": np.dtype(np.int64),
    **dict.fromkeys(["pt", "eta", "phi"], np.dtype(np.float32)),
    "charge": np.dtype(np.int32),
    **dict.fromkeys(["dca_xy", "z0", "chi2"], np.dtype(np.float32)),
    "ndf": np.dtype(np.int32),
    "vertex": np.dtype(np.int64),
    "cov": np.dtype((np.float32, (15,))),
}
VERTEX_TYPES: dict[str, np.dtype[Any]] = {
    "frame": np.dtype(np.int64),
    **dict.fromkeys(["x", "y", "z", "x_error", "y_error", "z_error"], np.dtype(np.float32)),
    "n_contributors": np.dtype(np.int32),
}
FRAME_TYPES: dict[str, np.dtype[Any]] = {
    "frame": np.dtype(np.int64),
    **dict.fromkeys(["n_hits", "n_off_layer", "n_vertices", "n_tracks", "status"], np.dtype(np.int32)),
}


class Status(IntEnum):
    """The `status` of a frame. Any but OK means that it was skipped."""

    OK = 0
    BAD_HITS = 1
    PAST_LIMIT = 2


@dataclass(frozen=True)
class Output:
    """`tracks["vertex"]` is a row of this output's own `vertices`, or -1."""

    tracks: Columns
    hit_counts: NDArray[np.int32]
    hit_index: NDArray[np.int64]
    """The hits of all tracks, `hit_counts[i]` for track `i`, inside out."""
    vertices: Columns
    frames: Columns
    skipped: list[tuple[int, str]] = field(default_factory=list)
    """The id of each skipped frame, and the reason."""


def concatenate(outputs: Sequence[Output]) -> Output:
    """One output with the rows of all, which may be none."""

    def join(tables: list[Columns], types: dict[str, np.dtype[Any]]) -> Columns:
        return {
            name: np.concatenate([np.empty(0, dtype), *(table[name] for table in tables)], dtype=dtype.base)
            for name, dtype in types.items()
        }

    tracks = join([output.tracks for output in outputs], TRACK_TYPES)
    vertex_counts = np.array([len(output.vertices["frame"]) for output in outputs], np.int64)
    shift = np.repeat(np.cumsum(vertex_counts) - vertex_counts, [len(output.hit_counts) for output in outputs])
    tracks["vertex"] += np.where(tracks["vertex"] >= 0, shift, 0)
    return Output(
        tracks,
        np.concatenate([np.empty(0, np.int32), *(output.hit_counts for output in outputs)]),
        np.concatenate([np.empty(0, np.int64), *(output.hit_index for output in outputs)]),
        join([output.vertices for output in outputs], VERTEX_TYPES),
        join([output.frames for output in outputs], FRAME_TYPES),
        [entry for output in outputs for entry in output.skipped],
    )
