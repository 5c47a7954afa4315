"""What a field and matter do to a particle of unit charge."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

GEV_PER_TESLA_CM = 0.00299792458
"""pT = this x field x radius of curvature."""
PION_MASS = 0.13957
KAON_MASS = 0.49368
PROTON_MASS = 0.93827


def scattering_angle(momentum: Floats | float, mass: Floats | float, thickness: Floats | float) -> Floats:
    """Highland's rms angle in one plane, after `thickness` radiation lengths."""
    beta = momentum / np.hypot(momentum, mass)
    logarithm = 1 + 0.038 * np.log(np.maximum(thickness, 1e-9) / beta**2)
    return np.asarray(0.0136 / (beta * momentum) * np.sqrt(thickness) * logarithm)


def slow_down(momentum: Floats, mass: Floats, fast_loss: Floats) -> Floats:
    """The momentum left where a fast particle would lose the energy `fast_loss`; zero if it stops."""
    energy = np.hypot(momentum, mass)
    energy = np.maximum(energy - fast_loss * (energy / momentum) ** 2, mass)
    return np.sqrt((energy - mass) * (energy + mass))
