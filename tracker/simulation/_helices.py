"""Particles in flight through a uniform field along z. Paths are measured in the x-y plane."""

from dataclasses import dataclass

import numpy as np

from tracker.physics import Floats


@dataclass(frozen=True)
class Helices:
    position: Floats
    """Rows x, y and z."""
    direction: Floats
    """Rows x, y and z of a unit vector."""
    radius: Floats
    """Positive for a particle that turns anticlockwise."""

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

    def advanced(self, path: Floats) -> "Helices":
        turn, sin_theta = path / self.radius, self.sin_theta
        heading = self.direction[0] + 1j * self.direction[1]
        chord = 2 * self.radius * np.sin(turn / 2) * heading / sin_theta * np.exp(0.5j * turn)
        heading = heading * np.exp(1j * turn)
        step = np.stack([chord.real, chord.imag, path * self.direction[2] / sin_theta])
        return Helices(self.position + step, np.stack([heading.real, heading.imag, self.direction[2]]), self.radius)

    def deflected(self, angles: Floats) -> Floats:
        """The direction after turning by two angles, across and within the plane that holds the z axis."""
        x, y, _ = self.direction
        across = np.stack([-y, x, np.zeros_like(x)]) / self.sin_theta
        direction = self.direction + angles[0] * across + angles[1] * np.cross(self.direction, across, axis=0)
        return np.asarray(direction / np.linalg.norm(direction, axis=0))
