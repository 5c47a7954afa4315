"""Branches of a tracks file as NumPy columns."""

from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

PARAMETERS = ("dca_xy", "z0", "phi", "tan_lambda", "q_over_pt")
"""The track parameters, in the order of `cov`."""


def has(table: ak.Array | None, *branches: str) -> bool:
    return table is not None and set(branches) <= set(table.fields)


def floats(table: ak.Array, branch: str) -> Floats:
    return np.asarray(ak.to_numpy(table[branch]), np.float64)


def integers(table: ak.Array, branch: str) -> Integers:
    return np.asarray(ak.to_numpy(table[branch]), np.int64)


def hits_of(tracks: ak.Array) -> tuple[Integers, Integers]:
    """Each use of a hit by a track: the track's row and the hit's index, track by track."""
    sizes = ak.to_numpy(ak.num(tracks["hit_index"]))
    hit = np.asarray(ak.to_numpy(ak.flatten(tracks["hit_index"])), np.int64)
    return np.repeat(np.arange(len(sizes)), sizes), hit


def parameters(tracks: ak.Array) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        return {
            **{name: floats(tracks, name) for name in ("dca_xy", "z0", "phi")},
            "tan_lambda": np.sinh(floats(tracks, "eta")),
            "q_over_pt": floats(tracks, "charge") / floats(tracks, "pt"),
        }


def parameter_errors(tracks: ak.Array) -> dict[str, Floats] | None:
    if not has(tracks, "cov"):
        return None
    cov = ak.to_numpy(ak.flatten(tracks["cov"])).reshape(-1, 15)
    with np.errstate(invalid="ignore"):
        return {name: np.sqrt(cov[:, i * (i + 3) // 2], dtype=np.float64) for i, name in enumerate(PARAMETERS)}


def wrap_angle(angle: Floats) -> Floats:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def run_starts(ordered: NDArray[Any]) -> Mask:
    """Where each run of equal values begins."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def nearest_in_frame(frame: Integers, z: Floats, other_frame: Integers, other_z: Floats) -> tuple[Integers, Floats]:
    """For each point, the row of the other point of its frame that is nearest in z (or -1), and the distance."""
    row, distance = np.full(len(z), -1), np.full(len(z), np.inf)
    if not len(other_z):
        return row, distance
    # Complex numbers sort by their real part, then their imaginary one. Ranks stay exact where 64-bit ids would not.
    rank = np.unique(np.concatenate([frame, other_frame]), return_inverse=True)[1]
    key = rank + 1j * np.nan_to_num(np.concatenate([z, other_z]))
    order = np.argsort(key[len(z) :], kind="stable")
    above = np.searchsorted(key[len(z) :][order], key[: len(z)])
    for neighbour in (order[np.maximum(above - 1, 0)], order[np.minimum(above, len(order) - 1)]):
        gap = np.abs(other_z[neighbour] - z)
        closer = (other_frame[neighbour] == frame) & (gap < distance)
        row[closer], distance[closer] = neighbour[closer], gap[closer]
    return row, distance
