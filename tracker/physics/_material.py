"""What a field and matter do to a particle of unit charge."""

import math

import numpy as np

from tracker.arrays import Floats

HIGHLAND_GEV = 0.0136
_HIGHLAND_LOGARITHM = 0.038


def scattering_angle(momentum: Floats | float, mass: Floats | float, thickness: Floats | float) -> Floats:
    """Highland's rms angle in one plane, after `thickness` radiation lengths."""
    beta = momentum / np.hypot(momentum, mass)
    logarithm = 1 + _HIGHLAND_LOGARITHM * np.log(np.maximum(thickness, 1e-9) / beta**2)
    return np.asarray(HIGHLAND_GEV / (beta * momentum) * np.sqrt(thickness) * logarithm)


def effective_thickness(thickness: float) -> float:
    """x/X0 with the square of the logarithmic term of Highland's formula, for a fast particle."""
    return thickness * (1 + _HIGHLAND_LOGARITHM * math.log(max(thickness, 1e-5))) ** 2


def slow_down(momentum: Floats, mass: Floats, fast_loss: Floats) -> Floats:
    """The momentum left where a fast particle would lose the energy `fast_loss`; zero if it stops."""
    energy = np.hypot(momentum, mass)
    energy = np.maximum(energy - fast_loss * (energy / momentum) ** 2, mass)
    return np.sqrt((energy - mass) * (energy + mass))
