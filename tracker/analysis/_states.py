"""Track states and their covariances, and how they move through the field.

A state is (x, y, z, phi, tan lambda, q/pT), a column of an array. Its covariance may hold any error along the track,
until `on_plane` takes that out. A path is measured in the x-y plane.
"""

from collections.abc import Callable
from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.analysis._result import column, rows_of, symmetric
from tracker.arrays import Floats, Integers, Mask
from tracker.detector import MagneticField
from tracker.physics import Helices, curvature_of, wrap_angle

X, Y, Z, PHI, T, Q_OVER_PT = range(6)
_NUDGE = 1e-6  # of each parameter, for derivatives; in double precision they are then good to five digits or more
_STRAIGHT = 1e-8  # the least curvature, in 1/cm; a circle's centre is then still known to 0.1 nm
_NO_FIELD = 1e-14  # Without a field this curvature, in 1/cm, stands for 0, by which the formulas would divide.


@dataclass(frozen=True)
class States:
    values: Floats
    cov: Floats
    """A 6 x 6 matrix for each, or one of 0 x 0 where no errors are wanted."""

    @classmethod
    def of(cls, tracks: ak.Array, with_cov: bool = True) -> "States":
        """At the closest approach to the z axis."""
        dca, phi = column(tracks, "dca_xy"), column(tracks, "phi")
        t, q_over_pt = np.sinh(column(tracks, "eta")), column(tracks, "charge") / column(tracks, "pt")
        values = np.stack([-dca * np.sin(phi), dca * np.cos(phi), column(tracks, "z0"), phi, t, q_over_pt])
        if not with_cov:
            return cls(values, np.empty((len(tracks), 0, 0)))
        jacobian = plane_axes(left_of(phi), np.array([[0], [0], [1]])).mT
        return cls(values, jacobian @ symmetric(rows_of(tracks, "cov", 15), 5) @ jacobian.mT)

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, rows: Integers | Mask | slice) -> "States":
        return States(self.values[:, rows].copy(), self.cov[rows].copy())

    def __setitem__(self, rows: Integers, others: "States") -> None:
        self.values[:, rows], self.cov[rows] = others.values, others.cov

    def changed(self, change: Callable[[Floats], Floats]) -> "States":
        """With the covariance carried along. `change` must take states with one more axis before that of the rows."""
        if not self.cov.shape[1]:
            return States(change(self.values), self.cov)
        nudged = change(self.values[:, None] + _NUDGE * np.eye(6, 7, 1)[..., None])
        jacobian = np.moveaxis(nudged[:, 1:] - nudged[:, :1], -1, 0) / _NUDGE
        return States(nudged[:, 0], jacobian @ self.cov @ jacobian.mT)

    def moved(self, field: MagneticField, path: Floats) -> "States":
        return self.changed(lambda values: _advanced(field, values, path))

    def slope(self, field: MagneticField) -> Floats:
        """The derivative of each state along its path, as a row."""
        return ((_advanced(field, self.values, np.full(len(self), _NUDGE)) - self.values) / _NUDGE).T

    def on_plane(self, field: MagneticField, u: Floats, v: Floats) -> Floats:
        """The covariance of (u, v, phi, tan lambda, q/pT) where the track meets the plane of these two unit vectors."""
        normal, slope = np.cross(u, v, axis=0).T, self.slope(field)
        slide = np.tile(np.eye(6), (len(self), 1, 1))
        slide[:, :, :3] -= slope[:, :, None] * (normal / np.vecdot(normal, slope[:, :3])[:, None])[:, None]
        jacobian = plane_axes(u, v) @ slide
        return np.asarray(jacobian @ self.cov @ jacobian.mT)


def left_of(phi: Floats) -> Floats:
    return np.stack([-np.sin(phi), np.cos(phi), np.zeros_like(phi)])


def plane_axes(u: Floats, v: Floats) -> Floats:
    """The derivatives of (u, v, phi, tan lambda, q/pT) by a state."""
    axes = np.tile(np.eye(5, 6, 1), (u.shape[1], 1, 1))
    axes[:, 0, :3], axes[:, 1, :3] = u.T, v.T
    return axes


def momentum_of(values: Floats) -> Floats:
    return np.asarray(np.stack([np.cos(values[PHI]), np.sin(values[PHI]), values[T]]) / np.abs(values[Q_OVER_PT]))


def local_curvature(field: MagneticField, values: Floats) -> Floats:
    curvature = curvature_of(values[Q_OVER_PT], 1.0) * field.at(*values[:3])[2]
    return np.asarray(np.copysign(np.maximum(np.abs(curvature), _STRAIGHT if field.bz else _NO_FIELD), curvature))


def on_helix(values: Floats, curvature: Floats, path: Floats) -> Floats:
    x, y, z, phi, t, q_over_pt = values
    dx, dy, z = Helices(np.zeros(1), z, phi, t, curvature).position(path)
    return np.stack(np.broadcast_arrays(x + dx, y + dy, z, phi + curvature * path, t, q_over_pt))


def _advanced(field: MagneticField, values: Floats, path: Floats) -> Floats:
    if field.uniform:
        return on_helix(values, local_curvature(field, values), path)
    path = np.broadcast_to(path, values.shape[1:]).ravel()
    _, _, _, phi, t, q_over_pt = flat = values.reshape(6, -1)
    secant = np.hypot(1, t)
    direction = np.stack([np.cos(phi), np.sin(phi), t]) / secant
    position, (dx, dy, dz) = field.propagate(flat[:3], direction, q_over_pt / secant, path * secant)
    cosine, phi = np.hypot(dx, dy), phi + wrap_angle(np.arctan2(dy, dx) - phi)
    return np.stack([*position, phi, dz / cosine, q_over_pt / secant / cosine]).reshape(values.shape)


def path_to_point(values: Floats, curvature: Floats, x: Floats | float, y: Floats | float) -> Floats:
    """To the closest approach in x-y, within half a turn either way."""
    seen = ((x - values[X]) + 1j * (y - values[Y])) * np.exp(-1j * values[PHI])
    return np.asarray(np.arctan2(curvature * seen.real, 1 - curvature * seen.imag) / curvature)


def path_to_radius(values: Floats, curvature: Floats, radius: Floats) -> Floats:
    """To the outward crossing in this turn around the axis; without one, to where the circle comes nearest to it."""
    turn = path_to_point(values, curvature, 0, 0) * np.abs(curvature)
    # Just past the apex, the closest approach is still the one behind.
    back = np.where(turn > np.pi / 2, turn - 2 * np.pi, turn) / np.abs(curvature)
    x, y, _, phi, t, _ = on_helix(values, curvature, back)
    dca = y * np.cos(phi) - x * np.sin(phi)
    onward = Helices(dca, np.zeros(1), phi, t, curvature).path_to_radius(np.maximum(radius, np.abs(dca)))
    return np.asarray(back + np.where(np.isnan(onward), np.pi / np.abs(curvature), onward))


def path_to_plane(values: Floats, z: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray((z - values[Z]) / values[T])
