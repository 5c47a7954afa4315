"""The path of a particle in a uniform field along z. Curvature is positive for an anticlockwise turn."""

import numpy as np
from numpy.typing import NDArray


def circle_curvature(
    first: NDArray[np.complex128], middle: NDArray[np.complex128], last: NDArray[np.complex128]
) -> NDArray[np.float64]:
    """Of the circle through three points x + iy: k = 4 area / (a b c). It is 0 if two of them coincide."""
    sides = np.abs((middle - first) * (last - middle) * (last - first))
    return np.asarray(2 * (np.conj(middle - first) * (last - middle)).imag / np.maximum(sides, 1e-12))
