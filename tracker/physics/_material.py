"""What matter does to a particle of unit charge."""

import math

import numpy as np

from tracker.arrays import Floats

HIGHLAND_GEV = 0.0136
_HIGHLAND_LOGARITHM = 0.038


def scattering_angle(momentum: Floats | float, mass: Floats | float, thickness: Floats | float) -> Floats:
    """Highland's rms angle in one plane: 13.6 MeV / (beta p) sqrt(t) (1 + 0.038 ln(t / beta^2)), for t = x/X0."""
    beta = momentum / np.hypot(momentum, mass)
    logarithm = 1 + _HIGHLAND_LOGARITHM * np.log(np.maximum(thickness, 1e-9) / beta**2)
    return np.asarray(HIGHLAND_GEV / (beta * momentum) * np.sqrt(thickness) * logarithm)


def effective_thickness(thickness: float) -> float:
    """t (1 + 0.038 ln t)^2, so that a fast particle's angle is 13.6 MeV / p times its square root."""
    return thickness * (1 + _HIGHLAND_LOGARITHM * math.log(max(thickness, 1e-5))) ** 2


def slow_down(momentum: Floats, mass: Floats, fast_loss: Floats) -> Floats:
    """The momentum left after losing the energy fast_loss / beta^2; zero if the particle stops."""
    energy = np.hypot(momentum, mass)
    energy = np.maximum(energy - fast_loss * (energy / momentum) ** 2, mass)
    return np.sqrt((energy - mass) * (energy + mass))
