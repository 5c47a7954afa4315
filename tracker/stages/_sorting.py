"""Stable sorts of whole numbers, which put the rows of a table in the order of their frames or hits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers


def stable_order(keys: NDArray[Any], limit: int) -> Integers:
    """Return `np.argsort(keys, kind="stable")` for keys in `range(limit)`, several times as fast.

    NumPy has a radix sort for keys of up to 16 bits. Wider keys get their position as their lowest bits, because NumPy
    sorts values much faster than it sorts indices.
    """
    position_bits = len(keys).bit_length()
    if limit <= 1 << 16 or limit.bit_length() + position_bits > 63:
        return np.argsort(keys.astype(np.min_scalar_type(max(limit - 1, 0))), kind="stable")
    packed = np.left_shift(keys, position_bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << position_bits) - 1
    return np.asarray(packed)


def group_starts(keys: Integers, limit: int) -> NDArray[np.int32]:
    """Return where the rows with each key in `range(limit)` start once they are sorted, and where the last end."""
    starts = np.zeros(limit + 1, np.int32)
    np.cumsum(np.bincount(keys, minlength=limit), dtype=np.int32, out=starts[1:])
    return starts
