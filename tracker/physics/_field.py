"""A static magnetic field on a grid, and that of a solenoid. All is from + - * / and sqrt, so it is one everywhere."""

import itertools
from dataclasses import dataclass

import numpy as np

from tracker.arrays import Floats

_ELLIPTIC_ROUNDS = 12  # the arithmetic-geometric mean doubles its digits in each


@dataclass(frozen=True, eq=False)
class FieldGrid:
    """Evenly spaced nodes in (r, z) that hold (Br, Bz), or in (x, y, z) that hold (Bx, By, Bz). Units are cm and T."""

    low: Floats
    step: Floats
    values: Floats
    axis: tuple[float, float] = (0.0, 0.0)
    """The x and y from which r counts."""

    @property
    def is_rz(self) -> bool:
        return len(self.low) == 2

    @property
    def high(self) -> Floats:
        return np.asarray(self.low + self.step * (np.array(self.values.shape[:-1]) - 1))

    def interpolate(self, *coordinates: Floats) -> Floats:
        """Linear along each of its own axes, with the components last. Beyond an edge, the field is that at it."""
        nodes, shares = [], []
        for value, low, step, count in zip(coordinates, self.low, self.step, self.values.shape, strict=False):
            place = np.clip(np.nan_to_num((value - low) / step), 0, count - 1)
            nodes.append(np.minimum(place.astype(np.int64), count - 2))
            shares.append((place - nodes[-1])[..., None])
        total = np.zeros(1)
        for corner in itertools.product((0, 1), repeat=len(nodes)):
            term = self.values[tuple(node + side for node, side in zip(nodes, corner, strict=True))]
            for share, side in zip(shares, corner, strict=True):
                term = term * (share if side else 1 - share)
            total = total + term
        return total

    def at(self, x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Bx, By and Bz."""
        if not self.is_rz:
            bx, by, bz = np.moveaxis(self.interpolate(x, y, z), -1, 0)
            return bx, by, bz
        x, y = x - self.axis[0], y - self.axis[1]
        r = np.sqrt(x * x + y * y)
        br, bz = np.moveaxis(self.interpolate(r, z), -1, 0)
        per_radius = br / np.maximum(r, 1e-9)
        return per_radius * x, per_radius * y, bz


def solenoid_field(r: Floats, z: Floats, radius: float, length: float) -> tuple[Floats, Floats]:
    """Br and Bz of a thin coil without iron around the origin, as shares of the field there.

    Derby and Olbert, Am. J. Phys. 78 (2010) 229: each end adds a complete elliptic integral.
    """
    r = np.where(np.abs(r - radius) < 1e-6 * radius, (1 - 1e-6) * radius, r)  # the field jumps at the winding
    gamma = (radius - r) / (radius + r)
    br, bz = np.zeros(1), np.zeros(1)
    for side in (1, -1):
        to_end = z + side * length / 2
        far = np.sqrt(to_end * to_end + (radius + r) ** 2)
        modulus = np.sqrt(to_end * to_end + (radius - r) ** 2) / far
        br = br + side * radius / far * _elliptic(modulus, np.ones(1), -np.ones(1))
        bz = bz + side * radius / (radius + r) * to_end / far * _elliptic(modulus, np.abs(gamma), gamma)
    central = length / np.sqrt(length * length / 4 + radius * radius) * np.pi / 2
    return br / central, bz / central


def _elliptic(modulus: Floats, root_p: Floats, s: Floats) -> Floats:
    """Bulirsch's cel(k, p, 1, s)

    = integral from 0 to pi/2 of (cos^2 + s sin^2) / ((cos^2 + p sin^2) sqrt(cos^2 + k^2 sin^2))
    """
    c, s, p, mean, product = np.ones(1), s / root_p, root_p, np.ones(1), modulus
    for _ in range(_ELLIPTIC_ROUNDS):
        ratio = product / p
        c, s, p, mean = c + s / p, 2 * (s + c * ratio), p + ratio, mean + modulus
        modulus = 2 * np.sqrt(product)
        product = modulus * mean
    return np.pi / 2 * (s + c * mean) / (mean * (mean + p))
