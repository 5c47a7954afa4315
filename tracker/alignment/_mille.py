"""Writes tracks in the binary format that Millepede II's `pede` reads, as its own writer `Mille` does in C++.

A track is a record: the count 2 n as an int32, n floats, and n int32. So it is a list of n pairs, of which the first is
(0, 0). Each measurement follows as (residual, 0), the pairs (local derivative, index), (sigma, 0), and the pairs
(global derivative, label). Indices and labels count from 1, and a derivative of 0 is left out.
"""

from typing import BinaryIO

import numpy as np

from tracker.alignment._tracks import Block
from tracker.arrays import Floats, Integers

_TRACKS_AT_A_TIME = 500
_LOOSE = 1.0  # A point on the beam with a larger error than this, in cm, says nothing.


def write_tracks(file: BinaryIO, block: Block, residual: Floats, row_of_body: Integers, beam_width: float) -> None:
    """Constant k of the module in row i of the table gets the label 10 i + k, where both count from 1.

    The kinks are local parameters, each with a measurement of 0. A record cannot share a vertex with another, so the
    beam takes its place. `row_of_body` counts from 0, and ends with -1 for what is no module.
    """
    used = np.flatnonzero(block.trust > 0)
    for start in range(0, len(used), _TRACKS_AT_A_TIME):
        rows = used[start : start + _TRACKS_AT_A_TIME]
        model, row = block.model.take(rows), np.repeat(row_of_body[block.body[rows]], 2, axis=1)[..., None]
        count, measured, kinks = model.kinks.shape
        sigma = np.sqrt(model.variance)
        sigma[:, 0], sigma[:, 1] = np.where(sigma[:, 0] < _LOOSE, beam_width, 0), 0
        local = np.concatenate([model.track, model.kinks], axis=-1)
        width = local.shape[-1]
        values = np.zeros((count, measured + kinks, width + 8), np.float32)
        values[:, :measured, 0], values[:, :measured, 1 : width + 1] = residual[rows], local
        values[:, measured:, 1 + width - kinks : width + 1] = np.eye(kinks)
        values[..., width + 1] = np.pad(sigma, [(0, 0), (0, kinks)], constant_values=1) / block.trust[rows, None] ** 0.5
        # A derivative is that of the prediction, and so the opposite of the residual's.
        values[:, :measured, width + 2 :] = -block.slopes[rows].reshape(count, measured, 6) * (row >= 0)
        labels = np.zeros(values.shape, np.int32)
        labels[..., 1 : width + 1] = np.arange(1, width + 1)
        labels[:, :measured, width + 2 :] = 10 * (row + 1) + np.arange(1, 7)
        is_kept = values != 0
        is_kept[..., 0] = True
        is_kept &= values[..., width + 1, None] > 0
        file.write(_records(values[is_kept], labels[is_kept], is_kept.sum(axis=(1, 2))).tobytes())


def _records(values: np.ndarray, labels: np.ndarray, sizes: Integers) -> np.ndarray:
    """Return the words of records that have so many of these pairs each, beside their first."""
    lengths = 2 * (sizes + 1) + 1
    starts, words = np.cumsum(lengths) - lengths, np.zeros(lengths.sum(), np.int32)
    words[starts] = lengths - 1
    place = np.arange(len(values)) + np.repeat(starts + 2 - (np.cumsum(sizes) - sizes), sizes)
    words[place], words[place + np.repeat(sizes + 1, sizes)] = values.view(np.int32), labels
    return words
