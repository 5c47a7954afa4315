"""The path of a particle in a uniform field along z. Curvature is in 1/cm, and positive for an anticlockwise turn."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tracker.arrays import Floats, Points
from tracker.physics._constants import GEV_PER_TESLA_CM

_Values = TypeVar("_Values", float, Floats)
_STRAIGHT = 1e-12  # stands for a curvature of 0, by which the formulas of a helix would divide


def curvature_of(q_over_pt: Floats, bz: float) -> Floats:
    """k = -0.003 B q / pT"""
    return -GEV_PER_TESLA_CM * bz * q_over_pt


def pt_of(radius: _Values, bz: float) -> _Values:
    """pT = 0.003 |B| R, for a unit charge on a circle of radius R. It reaches 2 R from where it starts."""
    return GEV_PER_TESLA_CM * abs(bz) * radius


def circle_curvature(first: Points, middle: Points, last: Points) -> Floats:
    """Of the circle through three points: k = 4 area / (a b c). It is 0 if two of them coincide."""
    sides = np.abs((middle - first) * (last - middle) * (last - first))
    return np.asarray(2 * (np.conj(middle - first) * (last - middle)).imag / np.maximum(sides, 1e-12))


def wrap_angle(angle: Floats) -> Floats:
    """Into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True)
class Helices:
    """Tracks by their parameters at the closest approach to the z axis. A path starts there, and lies in x-y."""

    dca_xy: Floats
    z0: Floats
    phi: Floats
    tan_lambda: Floats
    curvature: Floats

    @classmethod
    def in_field(
        cls, bz: float, *, dca_xy: Floats, z0: Floats, phi: Floats, tan_lambda: Floats, q_over_pt: Floats
    ) -> "Helices":
        curvature = curvature_of(q_over_pt, bz)
        return cls(dca_xy, z0, phi, tan_lambda, np.where(curvature == 0, _STRAIGHT, curvature))

    def position(self, path: Floats) -> tuple[Floats, Floats, Floats]:
        """x, y and z. The last axis of `path` runs over the tracks."""
        half_turn = self.curvature * path / 2
        chord = 2 * np.sin(half_turn) / self.curvature
        point = np.exp(1j * self.phi) * (1j * self.dca_xy + chord * np.exp(1j * half_turn))
        return point.real, point.imag, self.z0 + path * self.tan_lambda

    def path_to_radius(self, radius: Floats | float) -> Floats:
        """From r^2 = dca^2 + chord^2 (1 + k dca). NaN where a track never gets there."""
        with np.errstate(invalid="ignore", divide="ignore"):
            chord = np.sqrt((radius**2 - self.dca_xy**2) / (1 + self.curvature * self.dca_xy))
            return np.asarray(2 * np.arcsin(self.curvature * chord / 2) / self.curvature)
