"""Helices and straight lines, and the paths along them to cylinders and planes."""

from dataclasses import dataclass

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.data import Columns
from tracker.detector import MagneticField
from tracker.physics import GEV_PER_TESLA_CM

_WEAKEST_FIELD = 1e-4  # T; keeps a radius finite where a map's Bz changes sign
_LARGEST_SINE = 0.99  # A particle whose angle to a wall's normal has a larger sine runs along that wall, and misses it.


@dataclass(frozen=True)
class Flights:
    """Particles in a uniform field along z. Paths are measured in the x-y plane.

    These helices share no code with those of the reconstruction or the evaluation, and so are a check on both.
    """

    position: Floats
    """Rows x, y and z."""
    direction: Floats
    """Rows x, y and z of a unit vector."""
    radius: Floats
    """Positive for a particle that turns anticlockwise."""

    @classmethod
    def in_field(cls, field: MagneticField, state: Columns) -> "Flights":
        """In the Bz at each particle's place."""
        if field.uniform and not field.bz:
            return _Lines(state["position"], state["direction"], np.full(len(state["charge"]), np.inf))
        bz = field.at(*state["position"])[2]
        bz = np.copysign(np.maximum(np.abs(bz), _WEAKEST_FIELD), bz)
        pt = state["momentum"] * np.hypot(*state["direction"][:2])
        return cls(state["position"], state["direction"], -pt / state["charge"] / (GEV_PER_TESLA_CM * bz))

    @property
    def sin_theta(self) -> Floats:
        return np.asarray(np.hypot(self.direction[0], self.direction[1]))

    def path_to_plane(self, z: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            path = (z - self.position[2]) * self.sin_theta / self.direction[2]
        return np.where(np.isfinite(path), path, np.inf)

    def path_to_radius(self, r: Floats) -> tuple[Floats, Floats]:
        """The paths to the outward crossing of `r` (infinite if there is none), and to the largest radius."""
        (x, y, _), size = self.position, np.abs(self.radius)
        cos, sin = self.direction[:2] / self.sin_theta
        along, across = x * cos + y * sin, size + np.sign(self.radius) * (y * cos - x * sin)
        centre, phase = np.hypot(along, across), np.arctan2(along, across)
        # r^2 = (centre - size)^2 + 4 centre size sin^2(phase / 2), with the phase counted from the closest approach.
        sine_squared = (r**2 - (centre - size) ** 2) / (4 * centre * size)
        target = 2 * np.arcsin(np.sqrt(np.clip(sine_squared, 0, 1)))
        return np.where(sine_squared <= 1, size * (target - phase), np.inf), size * (np.pi - phase)

    def path_to_wall(self, phi: Floats, distance: Floats) -> Floats:
        """The path, which may be negative, to a nearby plane along z. It is infinite if the plane is not crossed.

        The plane lies at `distance` from the axis, with its normal at the azimuth `phi`. Over a step d along that
        normal, the angle a between it and the particle changes by sin(a') = sin(a) + d / radius.
        """
        turn_back = np.exp(-1j * phi)
        step = distance - ((self.position[0] + 1j * self.position[1]) * turn_back).real
        before = np.angle((self.direction[0] + 1j * self.direction[1]) * turn_back)
        sine = np.sin(before) + step / self.radius
        after = np.arcsin(np.clip(sine, -1, 1))
        path = step / np.cos((before + after) / 2) / np.sinc((after - before) / (2 * np.pi))
        return np.where((np.abs(sine) < _LARGEST_SINE) & (np.cos(before) > 0), path, np.inf)

    def paths_to(self, radius: Floats, planes: Floats) -> tuple[Floats, Floats, Mask]:
        """The path to the nearer of `radius` and the plane ahead, that to the apex, and whether the plane is nearer."""
        to_cylinder, to_apex = self.path_to_radius(radius)
        to_disc = self.path_to_plane(np.where(self.direction[2] > 0, planes[1], planes[0]))
        return np.minimum(to_disc, to_cylinder), to_apex, to_disc < to_cylinder

    def advanced(self, path: Floats) -> "Flights":
        turn, sin_theta = path / self.radius, self.sin_theta
        heading = self.direction[0] + 1j * self.direction[1]
        chord = 2 * self.radius * np.sin(turn / 2) * heading / sin_theta * np.exp(0.5j * turn)
        heading = heading * np.exp(1j * turn)
        step = np.stack([chord.real, chord.imag, path * self.direction[2] / sin_theta])
        return Flights(self.position + step, np.stack([heading.real, heading.imag, self.direction[2]]), self.radius)


class _Lines(Flights):
    """Particles without a field. Their radius is infinite."""

    def path_to_radius(self, r: Floats) -> tuple[Floats, Floats]:
        (x, y, _), (cos, sin) = self.position, self.direction[:2] / self.sin_theta
        along, across = x * cos + y * sin, y * cos - x * sin
        return np.sqrt(np.maximum(r**2 - across**2, 0)) - along, self.radius

    def advanced(self, path: Floats) -> "Flights":
        return _Lines(self.position + self.direction * path / self.sin_theta, self.direction, self.radius)


def deflected(direction: Floats, angles: Floats) -> Floats:
    """The direction after turning by two angles, across and within the plane that holds the z axis."""
    x, y, _ = direction
    across = np.stack([-y, x, np.zeros_like(x)]) / np.hypot(x, y)
    turned = direction + angles[0] * across + angles[1] * np.cross(direction, across, axis=0)
    return np.asarray(turned / np.linalg.norm(turned, axis=0))
