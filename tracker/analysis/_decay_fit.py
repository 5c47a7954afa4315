"""Fits tracks to a common point, and derives the momentum and mass of what decayed there.

The daughters of some decays are a list of `States`, with one for each place in the decay.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tracker.analysis._states import PHI, Q_OVER_PT, States, T, X, Y, Z, momentum_of
from tracker.arrays import Floats, Integers
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import MagneticField

SLIDE = 5.0
"""In one step a state may slide along its track by about this many cm. The bound keeps parallel tracks' fit finite."""
_MOST_STEPS = 8
_SETTLED = 0.01  # The fit ends once all slides are below this, in cm. Over so short a way a track is straight.
_LEAST_VARIANCE = 1e-12  # With this much, in cm^2, even tracks without errors can be fitted.
_HOPELESS = 10.0  # A fit is given up once chi2 > _HOPELESS * max_chi2 * (1 + sum(s^2)), for the slides s in cm.


def fit_common_point(
    field: MagneticField, daughters: Sequence[States], max_chi2: float = np.inf
) -> tuple[Integers, Columns]:
    """Make N states meet by a Kalman update with the constraints x1 - xi = 0. Each may slide along its track.

    It returns the rows that meet within `max_chi2`, in rising order. Their columns are `chi2`, the 6 N `values` of all
    states at the common point, and the `cov` of those.
    """
    rows, parts, size = np.arange(len(daughters[0])), [], 6 * len(daughters)
    difference = np.vstack([np.eye(3, size) - np.eye(3, size, first) for first in range(6, size, 6)])
    for step in range(_MOST_STEPS):
        values, cov = np.vstack([own.values for own in daughters]).T, np.zeros((len(rows), size, size))
        slopes = np.zeros((len(rows), size, len(daughters)))
        for place, own in enumerate(daughters):
            block, slope = slice(6 * place, 6 * place + 6), own.slope(field)
            cov[:, block, block] = own.cov + SLIDE**2 * slope[:, :, None] * slope[:, None]
            slopes[:, block, place] = slope
        gap, shared = (values @ difference.T)[..., None], difference @ cov
        spread = shared @ difference.T + _LEAST_VARIANCE * np.eye(len(difference))
        weighted_gap = np.linalg.solve(spread, gap)
        slide = -(SLIDE**2) * (slopes.mT @ (difference.T @ weighted_gap))[..., 0]
        chi2 = (gap * weighted_gap).sum(axis=(1, 2))

        is_settled = (np.abs(slide).max(axis=1) < _SETTLED) | (step == _MOST_STEPS - 1)
        good = is_settled & ~(chi2 > max_chi2)
        # Joseph's form of the update keeps errors of micrometres exact beside the slide's centimetres.
        gain = np.linalg.solve(spread[good], shared[good]).mT
        kept = np.eye(size) - gain @ difference
        fitted = {"values": values[good] - (gain @ gap[good])[..., 0], "cov": kept @ cov[good] @ kept.mT}
        parts.append({"row": rows[good], "chi2": chi2[good], **fitted})
        going = ~is_settled & ~(chi2 > _HOPELESS * max_chi2 * (1 + (slide**2).sum(axis=1)))
        rows, slide = rows[going], np.clip(slide[going], -2 * SLIDE, 2 * SLIDE)
        if not len(rows):
            break
        daughters = [own[going].moved(field, path) for own, path in zip(daughters, slide.T, strict=True)]
    fit = join_rows(parts)
    fit = take_rows(fit, np.argsort(fit["row"]))
    return fit.pop("row"), fit


def daughter_momenta(fit: Columns, charges: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """Return the daughters' momenta in GeV, and their derivatives by the fitted values.

    The momenta have the axes (daughter, axis, row), and the derivatives (daughter, axis, parameter, row). `charges`
    has the size of each daughter's charge.
    """
    values = fit["values"].T
    firsts = range(0, len(values), 6)
    momenta = np.stack([momentum_of(values[first : first + 6]) for first in firsts]) * np.reshape(charges, (-1, 1, 1))
    slopes = np.zeros((len(firsts), 3, *values.shape))
    for own, slope, first in zip(momenta, slopes, firsts, strict=True):
        slope[X, first + PHI], slope[Y, first + PHI], slope[Z, first + T] = -own[Y], own[X], np.hypot(own[X], own[Y])
        slope[:, first + Q_OVER_PT] = -own / values[first + Q_OVER_PT]
    return momenta, slopes


def invariant_mass(momenta: Floats, slopes: Floats, masses: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """Return the mass of the daughters and its error, in GeV. The first two arguments are from `daughter_momenta`.

    E^2 - p^2 would cancel to nothing for stiff tracks side by side. With the unit directions u, no term here does:
        m^2 = sum(mi^2) + sum over pairs of 2 (mi^2 Ej^2 + mj^2 pi^2) / (Ei Ej + pi pj) + pi pj |ui - uj|^2.
    """
    sizes = np.linalg.norm(momenta, axis=1)
    energies, directions = np.hypot(sizes, masses[:, None]), momenta / sizes[:, None]
    squared = np.full(sizes.shape[1], (masses**2).sum())
    for i, j in combinations(range(len(masses)), 2):
        lag = (masses[i] * energies[j]) ** 2 + (masses[j] * sizes[i]) ** 2
        squared += 2 * lag / (energies[i] * energies[j] + sizes[i] * sizes[j])
        squared += sizes[i] * sizes[j] * ((directions[i] - directions[j]) ** 2).sum(axis=0)
    mass = np.sqrt(squared)
    # The mass changes with the momentum of daughter i as m dm = (E p_i / E_i - p) . dp_i.
    by_momenta = energies.sum(axis=0) * momenta / energies[:, None] - momenta.sum(axis=0)
    gradient = np.einsum("dan,dapn->np", by_momenta, slopes)
    # A covariance that is stored in single precision may lose a least eigenvalue to rounding.
    of_half_square = np.sqrt(np.abs(np.vecdot(gradient, (cov @ gradient[..., None])[..., 0])))
    return mass, np.divide(of_half_square, mass, out=np.sqrt(2 * of_half_square), where=mass > 0)
