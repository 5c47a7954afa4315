"""Properties from the Monte Carlo particle numbering, for files that store only the number."""

import numpy as np
from numpy.typing import NDArray

_QUARK_THIRDS = np.array([0, -1, 2, -1, 2, -1, 2, 0, 0, 0])  # the charge of each quark number, in e / 3
_FIRST_NUCLEUS = 1_000_000_000


def is_long_lived(pdg: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Whether it is a charged particle with a c tau above 1 cm."""
    code = np.abs(pdg.astype(np.int64))
    return np.isin(code, (11, 13, 211, 321, 2212, 3112, 3222, 3312, 3334)) | (code >= _FIRST_NUCLEUS)


def charge_of(pdg: NDArray[np.int32]) -> NDArray[np.int64]:
    """Right for leptons, hadrons and nuclei; 0 for what cannot cross a sensor, such as quarks."""
    code = np.abs(pdg.astype(np.int64))
    first, second, third = (_QUARK_THIRDS[code // power % 10] for power in (1000, 100, 10))
    # A meson with a positive number holds its heavier quark if that is up-like, and the antiquark otherwise.
    meson = np.where(second < 0, third - second, second - third) // 3
    is_hadron = (code > 100) & (code // 10 % 10 > 0)
    charge = np.select(
        [code >= _FIRST_NUCLEUS, np.isin(code, (11, 13, 15)), is_hadron & (first == 0), is_hadron],
        [code // 10_000 % 1000, -1, meson, (first + second + third) // 3],
    )
    return np.asarray(np.sign(pdg) * charge, np.int64)
