"""The flight of particles through the field, and through layers, tubes and gas."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.config import Config
from tracker.data import Columns
from tracker.detector import depth_and_span
from tracker.physics import GEV_PER_TESLA_CM, scattering_angle, slow_down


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

    def advanced(self, path: Floats) -> "Flights":
        turn, sin_theta = path / self.radius, self.sin_theta
        heading = self.direction[0] + 1j * self.direction[1]
        chord = 2 * self.radius * np.sin(turn / 2) * heading / sin_theta * np.exp(0.5j * turn)
        heading = heading * np.exp(1j * turn)
        step = np.stack([chord.real, chord.imag, path * self.direction[2] / sin_theta])
        return Flights(self.position + step, np.stack([heading.real, heading.imag, self.direction[2]]), self.radius)

    def deflected(self, angles: Floats) -> Floats:
        """The direction after turning by two angles, across and within the plane that holds the z axis."""
        x, y, _ = self.direction
        across = np.stack([-y, x, np.zeros_like(x)]) / self.sin_theta
        direction = self.direction + angles[0] * across + angles[1] * np.cross(self.direction, across, axis=0)
        return np.asarray(direction / np.linalg.norm(direction, axis=0))


_PASSIVE = -1  # the layer of a tube
_LEAST_INCIDENCE = 0.01  # the cosine below which a particle would leave a sensor through its edge
_SURFACE = np.dtype([("depth", float, 2), ("span", float, 2), ("material", float), ("layer", np.int64)])


def cross_layers(rng: np.random.Generator, config: Config, particles: Columns) -> Iterator[Columns]:
    """Yield true crossings (x, y, z, layer, particle_id), until each particle leaves, stops or curls back."""
    cylinders, discs = _surfaces(config, of_discs=False), _surfaces(config, of_discs=True)
    momentum = np.stack([particles[name] for name in ("px", "py", "pz")])
    position = np.stack([particles[name] for name in ("vx", "vy", "vz")])
    # The last axis of each column runs over the particles that are still in flight.
    state: Columns = {
        "id": np.arange(len(particles["px"])),
        "position": position,
        "direction": momentum / np.linalg.norm(momentum, axis=0),
        "momentum": np.linalg.norm(momentum, axis=0),
        "cylinders_inside": np.searchsorted(cylinders["depth"].mean(axis=1), np.hypot(*position[:2])),
        "discs_below": np.searchsorted(discs["depth"].mean(axis=1), position[2]),
        "gas": np.full(len(particles["px"]), np.nan),  # cm since the last surface; NaN in the beam's vacuum
    }
    state["gas"][~particles["primary"] & (state["cylinders_inside"] > 0)] = 0
    for step in range(len(cylinders) + len(discs)):
        pt, charge = state["momentum"] * np.hypot(*state["direction"][:2]), particles["charge"][state["id"]]
        radius = -pt / charge / (GEV_PER_TESLA_CM * config.field.bz)
        flights = Flights(state["position"], state["direction"], radius)

        forward = state["direction"][2] > 0
        cylinder, to_radius = _aim(rng, cylinders, state["cylinders_inside"])
        disc, to_z = _aim(rng, discs, np.where(forward, state["discs_below"], state["discs_below"] - 1))
        (to_cylinder, to_apex), to_disc = flights.path_to_radius(to_radius), flights.path_to_plane(to_z)
        on_disc, path = to_disc < to_cylinder, np.minimum(to_disc, to_cylinder)
        arrives = path <= to_apex
        path = np.where(arrives, path, 0)
        flights = flights.advanced(path)
        state["position"], state["gas"] = flights.position, state["gas"] + path / flights.sin_theta
        state["cylinders_inside"] += ~on_disc
        state["discs_below"] += on_disc * np.where(forward, 1, -1)

        surface = np.where(on_disc, disc, cylinder)
        x, y, z = flights.position
        r = np.hypot(x, y)
        _, span = depth_and_span(on_disc, r, z)
        crosses = arrives & (span >= surface["span"][:, 0]) & (span <= surface["span"][:, 1])
        if step == 0:  # a daughter may start within a layer's range of depth, beyond the sensor
            crosses &= particles["primary"] | (path >= 0)
        seen = crosses & (surface["layer"] != _PASSIVE)
        yield {
            "x": x[seen],
            "y": y[seen],
            "z": z[seen],
            "layer": surface["layer"][seen],
            "particle_id": state["id"][seen],
        }

        outward = (x * flights.direction[0] + y * flights.direction[1]) / np.maximum(r, 1e-12)
        incidence = np.maximum(np.abs(np.where(on_disc, flights.direction[2], outward)), _LEAST_INCIDENCE)
        gas = np.maximum(np.nan_to_num(state["gas"]), 0) / config.material.gas_length
        thickness = np.where(crosses, surface["material"] / incidence + gas, 0)
        mass = particles["mass"][state["id"]]
        angles = rng.normal(size=(2, len(r))) * scattering_angle(state["momentum"], mass, thickness) * np.abs(charge)
        state["direction"] = flights.deflected(angles)
        state["momentum"] = slow_down(state["momentum"], mass, config.material.energy_loss * thickness * charge**2)
        state["gas"][crosses] = 0

        flying = arrives & (state["momentum"] > 0)
        state = {name: column[..., flying] for name, column in state.items()}
        if not flying.any():
            return


def _surfaces(config: Config, of_discs: bool) -> np.ndarray:
    """Surfaces by rising depth, and last one at infinity, which index -1 also finds."""
    rows = [(s.depth, s.span, s.material, n) for n, s in enumerate(config.layers) if s.is_disc == of_discs]
    if not of_discs:
        rows += [((t.radius, t.radius), (-np.inf, np.inf), t.material, _PASSIVE) for t in config.material.tubes]
    rows.sort(key=lambda row: sum(row[0]))
    return np.array([*rows, ((np.inf, np.inf), (0, 0), 0, _PASSIVE)], _SURFACE)


def _aim(rng: np.random.Generator, surfaces: np.ndarray, index: Integers) -> tuple[np.ndarray, Floats]:
    """The next surface, and a depth anywhere in its range, as staggered sensors would give."""
    surface = surfaces[index]
    share = rng.uniform(np.finfo(float).eps, 1, len(index))
    return surface, surface["depth"][:, 0] * share + surface["depth"][:, 1] * (1 - share)
