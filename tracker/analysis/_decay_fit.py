"""Fits two tracks to a common point, and derives the momentum and mass of what decayed there."""

import numpy as np

from tracker.analysis._result import lower_triangle
from tracker.analysis._states import (
    PHI,
    Q_OVER_PT,
    States,
    T,
    X,
    Y,
    Z,
    momentum_of,
)
from tracker.arrays import Floats, Integers
from tracker.data import Columns, join_rows
from tracker.detector import MagneticField
from tracker.physics import K0S, LAMBDA, V0_DECAYS, species_of

SLIDE = 5.0
"""In one step a state may slide along its track by about this many cm. The bound keeps parallel tracks' fit finite."""
_MOST_STEPS = 8
_SETTLED = 0.01  # The fit ends once both slides are below this, in cm. Over so short a way a track is straight.
_HOPELESS = 10.0  # A fit is given up once chi2 > _HOPELESS * max_chi2 * (1 + s1^2 + s2^2), for the slides s in cm.
_HYPOTHESES = {"mass_k0s": K0S, "mass_lambda": LAMBDA, "mass_antilambda": -LAMBDA}


def fit_common_point(field: MagneticField, first: States, second: States, max_chi2: float) -> tuple[Integers, Columns]:
    """Make two states meet by a Kalman update with the constraint x1 - x2 = 0. Each may slide along its track.

    It returns the rows that meet within `max_chi2`. Their columns are `chi2`, the 12 `values` of both states at the
    common point, and the `cov` of those.
    """
    rows, parts = np.arange(len(first)), []
    difference = np.eye(3, 12) - np.eye(3, 12, 6)
    for step in range(_MOST_STEPS):
        values, cov = np.vstack([first.values, second.values]).T, np.zeros((len(rows), 12, 12))
        slopes = np.zeros((len(rows), 12, 2))
        cov[:, :6, :6], cov[:, 6:, 6:] = first.cov, second.cov
        slopes[:, :6, 0], slopes[:, 6:, 1] = first.slope(field), second.slope(field)
        cov += SLIDE**2 * slopes @ slopes.mT
        gap, weight = (values @ difference.T)[..., None], np.linalg.inv(difference @ cov @ difference.T)
        pull = difference.T @ weight @ gap
        slide = -(SLIDE**2) * (slopes.mT @ pull)[..., 0]
        chi2 = (gap.mT @ weight @ gap)[:, 0, 0]

        is_settled = (np.abs(slide).max(axis=1) < _SETTLED) | (step == _MOST_STEPS - 1)
        good = is_settled & (chi2 <= max_chi2)
        shared = cov[good] @ difference.T
        fitted = {"values": (values - (cov @ pull)[..., 0])[good], "cov": cov[good] - shared @ weight[good] @ shared.mT}
        parts.append({"row": rows[good], "chi2": chi2[good], **fitted})
        going = ~is_settled & (chi2 <= _HOPELESS * max_chi2 * (1 + (slide**2).sum(axis=1)))
        rows, slide = rows[going], np.clip(slide[going], -2 * SLIDE, 2 * SLIDE)
        if not len(rows):
            break
        first, second = first[going].moved(field, slide[:, 0]), second[going].moved(field, slide[:, 1])
    fit = join_rows(parts)
    return fit.pop("row"), fit


def daughter_momenta(values: Floats) -> tuple[Floats, Floats]:
    """Return the momenta of both daughters in GeV, and their derivatives by the 12 fitted values.

    The momenta have the axes (daughter, axis, row), and the derivatives (daughter, axis, parameter, row).
    """
    momenta, slopes = np.stack([momentum_of(values[:6]), momentum_of(values[6:])]), np.zeros((2, 3, *values.shape))
    for own, slope, first in zip(momenta, slopes, (0, 6), strict=True):
        slope[X, first + PHI], slope[Y, first + PHI], slope[Z, first + T] = -own[Y], own[X], np.hypot(own[X], own[Y])
        slope[:, first + Q_OVER_PT] = -own / values[first + Q_OVER_PT]
    return momenta, slopes


def decay_columns(fit: Columns) -> Columns:
    """Return the decay point, the momenta, and the mass under each hypothesis, by the names of `v0s`."""
    (x, y, z), cov, (daughters, slopes) = fit["values"].T[:3], fit["cov"], daughter_momenta(fit["values"].T)
    total = daughters.sum(axis=0)
    table = {"x": x, "y": y, "z": z, "r": np.hypot(x, y), "cov": lower_triangle(cov[:, :3, :3]), "chi2": fit["chi2"]}
    for name, code in _HYPOTHESES.items():
        masses = np.array([[species.mass] for species in map(species_of, V0_DECAYS[code]) if species])
        table[name], by_momenta = _invariant_mass(daughters, masses)
        table[f"{name}_error"] = _error_along(np.einsum("dan,dapn->pn", by_momenta, slopes), cov)
    pt, size = np.hypot(*total[:2]), np.linalg.norm(total, axis=0)
    return table | {
        "pt": pt,
        "eta": np.arcsinh(total[Z] / pt),
        "phi": np.arctan2(total[Y], total[X]),
        "alpha": ((daughters[0] - daughters[1]) * total).sum(axis=0) / size**2,
        "qt": np.linalg.norm(np.cross(daughters[0], total, axis=0), axis=0) / size,
        "momentum": total.T,
        "positive_momentum": daughters[0].T,
        "negative_momentum": daughters[1].T,
    }


def _invariant_mass(daughters: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """Return the mass of two daughters, and its derivatives by their momenta.

    E^2 - p^2 would cancel to nothing for two stiff tracks side by side. With the unit directions u, no term here does:
        m^2 = m1^2 + m2^2 + 2 (m1^2 E2^2 + m2^2 p1^2) / (E1 E2 + p1 p2) + p1 p2 |u1 - u2|^2.
    """
    sizes = np.linalg.norm(daughters, axis=1)
    energies, directions = np.hypot(sizes, masses), daughters / sizes[:, None]
    lag = ((masses[0] * energies[1]) ** 2 + (masses[1] * sizes[0]) ** 2) / (energies.prod(axis=0) + sizes.prod(axis=0))
    opening = sizes.prod(axis=0) * ((directions[0] - directions[1]) ** 2).sum(axis=0)
    mass = np.sqrt((masses**2).sum() + 2 * lag + opening)
    # The mass changes with the momentum of daughter i as dm = (E p_i / E_i - p) . dp_i / m.
    return mass, (energies.sum(axis=0) * daughters / energies[:, None] - daughters.sum(axis=0)) / mass


def _error_along(gradient: Floats, cov: Floats) -> Floats:
    # A covariance that is stored in single precision may lose a least eigenvalue to rounding.
    return np.asarray(np.sqrt(np.abs(np.einsum("in,nij,jn->n", gradient, cov, gradient))))
