"""What matter does to a particle of unit charge. One of charge z fares as that does in z^2 times the thickness."""

import math

import numpy as np

from tracker.arrays import Floats

HIGHLAND_GEV = 0.0136
_HIGHLAND_LOGARITHM = 0.038
_TWO_ELECTRONS_PER_I = 5900.0  # 2 m_e / I, with I = 173 eV in silicon
_FAST_BRACKET = 11.0


def scattering_angle(momentum: Floats | float, mass: Floats | float, thickness: Floats | float) -> Floats:
    """Highland's rms angle in one plane: 13.6 MeV / (beta p) sqrt(t) (1 + 0.038 ln(t / beta^2)), for t = x/X0."""
    beta = momentum / np.hypot(momentum, mass)
    logarithm = 1 + _HIGHLAND_LOGARITHM * np.log(np.maximum(thickness, 1e-9) / beta**2)
    return np.asarray(HIGHLAND_GEV / (beta * momentum) * np.sqrt(thickness) * logarithm)


def effective_thickness(thickness: float) -> float:
    """t (1 + 0.038 ln t)^2, so that a fast particle's angle is 13.6 MeV / p times its square root."""
    return thickness * (1 + _HIGHLAND_LOGARITHM * math.log(max(thickness, 1e-5))) ** 2


def ionisation(momentum: Floats, mass: Floats) -> Floats:
    """Bethe's loss as a share of a fast particle's: (ln(2 m_e beta^2 gamma^2 / I) - beta^2) / (11 beta^2).

    The bracket reaches 11 at beta gamma = 7. Its further rise is in rare hard collisions, and is left out.
    """
    over_beta2 = 1 + (mass / momentum) ** 2
    with np.errstate(divide="ignore"):
        bracket = np.log(_TWO_ELECTRONS_PER_I / (over_beta2 - 1)) - 1 / over_beta2
    return np.asarray(np.clip(bracket, 1, _FAST_BRACKET) / _FAST_BRACKET * over_beta2)


def slow_down(momentum: Floats, mass: Floats, fast_loss: Floats) -> Floats:
    """The momentum left after losing a fast particle's energy times `ionisation`; zero if the particle stops."""
    energy = np.hypot(momentum, mass)
    energy = np.maximum(energy - fast_loss * ionisation(momentum, mass), mass)
    return np.sqrt((energy - mass) * (energy + mass))
