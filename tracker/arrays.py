"""Short names for the types of NumPy arrays, and a quick sort for small keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Points = NDArray[np.complex128]
"""In the x-y plane, as x + iy."""


def stable_order(keys: NDArray[Any], largest: int) -> Integers:
    """Return the order that sorts keys from 0 to `largest`. NumPy has a radix sort for types of up to 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(largest)), kind="stable")
