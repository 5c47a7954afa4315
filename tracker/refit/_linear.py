"""A track as a linear model around its trajectory, in which a kink is a random number and the rest are parameters.

    residual = track p + kinks n + noise,   with n of unit variance.

So the residuals have the covariance V = diag(variance) + kinks kinks', and eliminating p leaves the weight

    W = V^-1 - V^-1 track (track' V^-1 track)^-1 track' V^-1,   for which chi2 = residual' W residual.
"""

from typing import Any, NamedTuple

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config
from tracker.detector import MagneticField
from tracker.refit._sensors import Sensors
from tracker.refit._trajectory import Starts, Trajectory, follow

_ROUNDING = 1e-12  # A diagonal is raised by this share, so that a matrix without full rank can be inverted.
_UNMEASURED = 1e-8  # The other hits do not predict a hit if its weight is below this share of its sensor's.


class LinearTracks(NamedTuple):
    """Each array has an entry for each track. A node has two rows, for u and v, and the first node is on the beam.

    There u lies to the left of the track and v along z, and the residual is that of the given point on the beam line.
    """

    residual: Floats
    """This is the hit minus the trajectory, in cm."""
    variance: Floats
    track: Floats
    """The trajectory changes so with its offset, z, phi, tan lambda and, in a field, its curvature."""
    kinks: Floats
    crossing: Floats
    """The trajectory has this x, y and z at each node."""
    sight: Floats
    """Each node has two vectors. If the sensor moves by d, its residuals grow by their products with d."""

    def take(self, rows: Any) -> "LinearTracks":
        return LinearTracks(*(own[rows] for own in self))

    def without_beam(self) -> "LinearTracks":
        rows, nodes = (own[:, 2:] for own in self[:4]), (own[:, 1:] for own in self[4:])
        return LinearTracks(*rows, *nodes)

    @property
    def is_finite(self) -> Mask:
        return np.asarray(np.isfinite(sum(own.sum(axis=tuple(range(1, own.ndim))) for own in self)))

    def weights(self) -> Floats:
        """Return W for each track."""
        covariance = self.kinks @ np.ascontiguousarray(self.kinks.mT)
        np.einsum("tii->ti", covariance)[:] += self.variance
        inverse = np.linalg.inv(covariance)
        weighted = inverse @ self.track
        information = self.track.mT @ weighted
        np.einsum("tii->ti", information)[:] *= 1 + _ROUNDING
        return np.asarray(inverse - weighted @ np.linalg.inv(information) @ np.ascontiguousarray(weighted.mT))


def linear_tracks(starts: Starts, hits: Sensors, beam: Floats, config: Config, field: MagneticField) -> LinearTracks:
    """Take tracks that have equally many hits. The variance of each one's point on the `beam` is left at 0."""
    with np.errstate(all="ignore"):  # A track that misses a plane gets NaN, and fails `is_finite`.
        path = follow(starts, hits, beam, config, field)
        count, nodes = path.z.shape
        direction = np.stack([path.heading.real, path.heading.imag, path.tan_lambda], axis=-1)
        at_beam = np.zeros((count, 1, 3, 3))
        at_beam[:, 0, 0, 0], at_beam[:, 0, 0, 1], at_beam[:, 0, 1, 2] = -direction[:, 0, 1], direction[:, 0, 0], 1
        at_beam[:, 0, 2, :2] = direction[:, 0, :2]
        axes = np.concatenate([at_beam, hits.axes], axis=1)
        # A displaced track slides along itself to the plane, so the sensor sees it along u - n (u.t) / (n.t).
        slopes = np.einsum("tnij,tnj->tni", axes, direction)
        sight = axes[:, :, :2] - axes[:, :, 2:] * (slopes[..., :2] / slopes[..., 2:])[..., None]
        crossing = np.stack([path.xy.real, path.xy.imag, path.z], axis=-1)
        residual = np.einsum("tnij,tnj->tni", sight, np.concatenate([beam[:, None], hits.position], axis=1) - crossing)
        variance = np.zeros((count, nodes, 2))
        variance[:, 1:] = hits.variance + hits.looseness[..., None] * np.square(sight[:, 1:]).sum(axis=-1)
        track, kinks = _derivatives(path, sight.reshape(count, -1, 3), not config.field.is_off)
    return LinearTracks(residual.reshape(count, -1), variance.reshape(count, -1), track, kinks, crossing, sight)


def _derivatives(path: Trajectory, sight: Floats, is_curved: bool) -> tuple[Floats, Floats]:
    """Return the derivatives of the rows by the track's parameters, and by its kinks in units of their rms.

    A change at node j moves a later node i, for the bend b and its moment D:
        phi:        dxy = i (xy_i - xy_j)
        tan lambda: dz = path_i - path_j
        curvature:  dxy = i (D_i - D_j - b_j (xy_i - xy_j))
    Each is the product of some numbers of i with some of j.
    """
    nodes = path.z.shape[1]
    node = np.arange(2 * nodes) // 2
    is_later = node[:, None] > np.arange(nodes)
    x, y, z = np.moveaxis(sight, -1, 0)
    xy, moment, one = path.xy[:, node], path.moment[:, node], np.ones_like(path.z)
    turned, bent = y * xy.real - x * xy.imag, y * moment.real - x * moment.imag

    def product(of_rows: list[Floats], of_nodes: list[Floats]) -> Floats:
        return np.asarray((np.stack(of_rows, axis=-1) @ np.stack(of_nodes, axis=1)) * is_later)

    by_phi = product([turned, x, y], [one, path.xy.imag, -path.xy.real])
    by_slope = product([z * path.path[:, node], z], [one, -path.path])
    heading = path.heading[:, :1]
    track = [y * heading.real - x * heading.imag, z, by_phi[..., 0], by_slope[..., 0]]
    secant = np.hypot(1, path.tan_lambda)[:, None]
    by_lambda, others = by_slope * secant**2, []
    if is_curved:
        rest = path.moment - path.bend * path.xy
        by_curvature = product([bent, turned, x, y], [one, -path.bend, rest.imag, -rest.real])
        track.append(by_curvature[..., 0])
        # A kink in lambda keeps p, and so changes pT.
        by_lambda += by_curvature * (path.curvature * path.tan_lambda)[:, None]
        # The energy loss depends on the unknown mass, and has a long tail. So its error is as large as itself.
        others = [by_curvature @ path.loss[..., None]]
    root = _root_of_kinks(path)
    kinks = [(by_phi * secant)[..., 1:-1] @ root, by_lambda[..., 1:-1] @ root, *others]
    return np.stack(track, axis=-1), np.concatenate(kinks, axis=-1)


def _root_of_kinks(path: Trajectory) -> Floats:
    """Return Cholesky's factor of the kinks' covariance. A kink at the first or the last node changes no residual."""
    own, shared = path.kink[:, 1:-1] + _ROUNDING**2, path.shared_kink[:, 1:-1]
    root = np.zeros((*own.shape, own.shape[1]))
    root[:, 0, 0] = np.sqrt(own[:, 0])
    for node in range(1, own.shape[1]):
        root[:, node, node - 1] = below = shared[:, node] / root[:, node - 1, node - 1]
        root[:, node, node] = np.sqrt(np.maximum(own[:, node] - below**2, _ROUNDING**2))
    return root


def unbiased(weights: Floats, residual: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return each node's two residuals from the fit to all other nodes, and their errors, or NaN if there is no fit.

    For the 2 x 2 block W_i of a node, they are W_i^-1 (W residual)_i, and have the covariance W_i^-1.
    """
    count = len(weights)
    diagonal = np.einsum("tii->ti", weights).reshape(count, -1, 2)
    mixed = np.einsum("tii->ti", weights[:, ::2, 1::2])[..., None]
    pull = (weights @ residual[..., None]).reshape(count, -1, 2)
    determinant = diagonal.prod(axis=-1, keepdims=True) - mixed**2
    is_measured = (diagonal * variance.reshape(count, -1, 2) > _UNMEASURED).all(axis=-1, keepdims=True)
    is_measured &= determinant > _UNMEASURED * diagonal.prod(axis=-1, keepdims=True)
    determinant = np.where(is_measured, determinant, np.nan)
    with np.errstate(invalid="ignore"):
        error = np.sqrt(diagonal[..., ::-1] / determinant)
    return (diagonal[..., ::-1] * pull - mixed * pull[..., ::-1]) / determinant, error
