"""The beam spot from fitted tracks: the line on which the collisions lie, and how far they scatter around it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats, Integers
from tracker.config import Beam
from tracker.data import Columns
from tracker.physics import curvature_of

FEWEST_TRACKS = 20
"""With fewer tracks, the median residual is no measure of their scatter."""

_DCA_VARIANCE = 0  # This element of a track's `cov` is the variance of dca_xy.
_SIGMA_PER_MEDIAN = 1.4826  # This is sigma over the median of |x|, for a Gaussian.
_STUDENT = 4  # A track's residual follows a Student distribution with so many degrees of freedom.
_EFFICIENCY = 0.85  # For Gaussian residuals, the sum of such weights overstates the information by 1 / this.
_OUTLIER = 3.5  # A collision that lies more sigmas than this from the line is probably a decay, and hardly counts.
_LOOSENESS = 25  # A collision's point is held to the line by so many times the beam's variance.
_ITERATIONS = 12
_WORST_CONDITION = 1e3  # Beyond this, the tracks all run one way and fix only one coordinate.
_FEWEST_FOR_TILT = 4  # Two collisions fix a line, and the others tell its error.
_SHORTEST_LEVER = 0.3  # A tilt is fitted only if the collisions spread over so many cm in z.
_ERROR_OF_VARIANCES = 0.3  # The tracks' variances are known to about this share, since material is never exact.


class Estimate(NamedTuple):
    value: float
    error: float
    """It is infinite if the tracks do not measure the value, which is then the assumed one."""


class Scatter(NamedTuple):
    """How the collisions scatter around the line. Variances are in cm^2."""

    variance: float
    """This is sigma_xy^2. It can be 0."""
    resolution: float
    """The variance with which the tracks measure a collision has been taken off already."""
    degrees_of_freedom: float

    def error_at(self, variance: float) -> float:
        """Return the error that `variance` would be measured with, if it were the true one."""
        statistical = (variance + self.resolution) * math.sqrt(2 / self.degrees_of_freedom)
        return math.hypot(statistical, _ERROR_OF_VARIANCES * self.resolution)

    @property
    def width(self) -> float:
        """Return sigma_xy in cm. A width that the tracks cannot resolve is taken to be as large as they allow."""
        return math.sqrt(max(self.variance, self.error_at(0)))


@dataclass(frozen=True)
class BeamSpot:
    """The beam line passes `x` and `y` (cm) at z = `centre`, where its position and slopes are uncorrelated."""

    centre: float
    x: Estimate
    y: Estimate
    dx_dz: Estimate
    dy_dz: Estimate
    scatter: Scatter | None
    """It is None if there are too few collisions to tell."""
    collisions: int
    tracks: int

    @property
    def has_tilt(self) -> bool:
        return math.isfinite(self.dx_dz.error)

    def line(self, beam: Beam) -> Beam:
        """Return the beam, moved onto the measured line."""
        dx_dz, dy_dz = self.dx_dz.value, self.dy_dz.value
        x, y = self.x.value - dx_dz * self.centre, self.y.value - dy_dz * self.centre
        return replace(beam, x=x, y=y, dx_dz=dx_dz, dy_dz=dy_dz)


def misses(tracks: Columns, beam: Beam, bz: float) -> Floats:
    """Return by how many cm each track passes to the left of the beam line.

    miss = dca_xy - across + k along^2 / 2, where the beam lies `along` the track and `across` it, as seen from the
    z axis, and k is the track's curvature.
    """
    x, y = beam.at(tracks["z0"].astype(np.float64))
    cosine, sine = np.cos(tracks["phi"]), np.sin(tracks["phi"])
    k = curvature_of(tracks["charge"] / tracks["pt"], bz)
    return np.asarray(tracks["dca_xy"] - (y * cosine - x * sine) + k * (x * cosine + y * sine) ** 2 / 2)


def miss_variances(tracks: Columns) -> Floats:
    return np.maximum(tracks["cov"][:, _DCA_VARIANCE].astype(np.float64), 1e-12)


def median(values: Floats) -> float:
    """Return what np.median does. That loads numpy.ma, which takes as long as the kernels on a small file."""
    if not len(values) or np.isnan(values).any():
        return np.nan
    middle = [(len(values) - 1) // 2, len(values) // 2]
    return float(np.partition(values, middle)[middle].mean())


def spread(values: Floats) -> float:
    """Return the sigma of values around 0, in a way that outliers do not move."""
    return _SIGMA_PER_MEDIAN * median(np.abs(values))


def fit_spot(tracks: Columns, assumed: Beam, bz: float) -> BeamSpot | None:
    """Fit the line and the width, or return None if there are too few tracks.

    The tracks of a vertex share one point, which they measure without the beam's help. Those points scatter around the
    line by sigma_xy and by their own errors. Where most tracks have no vertex, each of those counts as a collision.
    """
    if np.mean(is_attached := tracks["vertex"] >= 0 if len(tracks["vertex"]) else [False]) > 0.5:
        tracks = {name: tracks[name][is_attached] for name in _USED_COLUMNS}
    if len(vertex := tracks["vertex"]) < FEWEST_TRACKS:
        return None
    _, collision, sizes = np.unique(
        np.where(vertex < 0, -1 - np.arange(len(vertex)), vertex), return_inverse=True, return_counts=True
    )
    z = np.bincount(collision, tracks["z0"]) / sizes
    clipped = z.clip(*np.quantile(z, [0.01, 0.99]))
    centre, lever = float(clipped.mean()), float(clipped.std())
    fits_tilt = len(z) >= _FEWEST_FOR_TILT and lever > _SHORTEST_LEVER
    # The line at each collision is basis @ (the shifts in x and y, and the changes of the slopes times `lever`).
    basis = np.kron(
        np.stack([np.ones(len(z)), (z - centre) / max(lever, 1e-9)][: 1 + fits_tilt], 1)[:, None], np.eye(2)
    )
    fitted = _fit(tracks, collision, misses(tracks, assumed, bz), basis, assumed.sigma_xy**2)
    if fitted is None:
        return None
    values, errors, scatter = fitted
    before = [*assumed.at(centre), assumed.dx_dz, assumed.dy_dz]
    line = [Estimate(float(value), math.inf) for value in before]
    for number, (value, error) in enumerate(zip(values, errors, strict=True)):
        scale = 1 if number < 2 else lever
        line[number] = Estimate(float(before[number] + value / scale), float(error / scale))
    return BeamSpot(centre, line[0], line[1], line[2], line[3], scatter, len(z), len(vertex))


_USED_COLUMNS = ("vertex", "pt", "charge", "phi", "dca_xy", "z0", "cov")


def _fit(
    tracks: Columns, collision: Integers, miss: Floats, basis: Floats, assumed_variance: float
) -> tuple[Floats, Floats, Scatter | None] | None:
    """Return the parameters of the line, their errors and the scatter around it, by iterated reweighting."""
    left = np.stack([-np.sin(tracks["phi"]), np.cos(tracks["phi"])], axis=1).astype(np.float64)
    if not np.linalg.cond(left.T @ left) < _WORST_CONDITION:
        return None
    own_variance, in_crowd = miss_variances(tracks), np.bincount(collision)[collision] > 4
    values, variance = np.zeros(basis.shape[2]), spread(miss) ** 2
    # At first no collision has a point of its own, so a track may miss by the whole spread.
    residual, expected, scale = miss, own_variance + variance, 1.0
    for _ in range(_ITERATIONS):
        weight = _EFFICIENCY * (_STUDENT + 1) / (_STUDENT + residual**2 / expected) / (scale * own_variance)
        direction, measured, information = _principal_measurements(collision, left, miss, weight)
        design = np.einsum("cda,cap->cdp", direction, basis)
        precision = information / (1 + variance * information)
        trust = 1 / (1 + ((measured - design @ values) ** 2 * precision / _OUTLIER**2) ** 4)
        normal = np.einsum("cd,cdp,cdq->pq", trust * precision, design, design)
        if not np.linalg.cond(normal) < _WORST_CONDITION**2:
            return None
        values = np.linalg.solve(normal, np.einsum("cd,cdp->p", trust * precision * measured, design))
        off = measured - design @ values
        scatter = _scatter(off, information, trust * precision**2, len(values))
        variance = scatter.variance if scatter else assumed_variance
        # A track is judged against the point where its collision's tracks meet. The beam only steadies a poor one.
        loose = _LOOSENESS * (variance + own_variance.min()) * information
        point = basis @ values + np.einsum("cd,cda->ca", loose / (1 + loose) * off, direction)
        residual = miss - (left * point[collision]).sum(axis=1)
        # Tracks that scatter more than their errors say, as in a misaligned detector, must not widen the beam.
        pulls = (residual / np.sqrt(own_variance))[in_crowd]
        scale = max(spread(pulls[np.abs(pulls) <= 4 * spread(pulls)]) ** 2, 1.0) if len(pulls) else 1.0
        expected = scale * own_variance
    return values, np.sqrt(np.diag(np.linalg.inv(normal))), scatter


def _principal_measurements(
    collision: Integers, left: Floats, miss: Floats, weight: Floats
) -> tuple[Floats, Floats, Floats]:
    """Fit each collision's point to its tracks, as two independent measurements.

    Each has a direction in x-y, a value in cm and an information, which is 1 / variance. With a single track, the
    information along that track is 0.
    """

    def total(values: Floats) -> Floats:
        return np.bincount(collision, weight * values).astype(np.float64)

    xx, xy, yy = total(left[:, 0] ** 2), total(left[:, 0] * left[:, 1]), total(left[:, 1] ** 2)
    angle, half_gap = np.arctan2(2 * xy, xx - yy) / 2, np.hypot((xx - yy) / 2, xy)
    information = np.stack([(xx + yy) / 2 + half_gap, (xx + yy) / 2 - half_gap], axis=1)
    information[information < 1e-6 * information[:, :1]] = 0
    cosine, sine = np.cos(angle), np.sin(angle)
    direction = np.stack([np.stack([cosine, sine], axis=1), np.stack([-sine, cosine], axis=1)], axis=1)
    moment = np.einsum("cda,ac->cd", direction, [total(left[:, 0] * miss), total(left[:, 1] * miss)])
    return direction, np.divide(moment, information, out=np.zeros_like(moment), where=information > 0), information


def _scatter(off: Floats, information: Floats, weights: Floats, fitted: int) -> Scatter | None:
    """Take one step towards the likeliest sigma_xy^2, which is the weighted mean of off^2 - 1 / information.

    The `fitted` parameters of the line have each taken one measurement's worth of the scatter away.
    """
    is_known = information > 0
    weights = weights[is_known]
    count = float(weights.sum() ** 2 / (weights**2).sum())
    if count < fitted + 1:
        return None
    resolution = float(np.average(1 / information[is_known], weights=weights))
    seen = float(np.average(off[is_known] ** 2, weights=weights)) * count / (count - fitted)
    return Scatter(max(seen - resolution, 0.0), resolution, count - fitted)
