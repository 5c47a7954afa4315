"""The flight of particles through the field, and through layers, tubes and gas."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config
from tracker.data import Columns
from tracker.detector import MagneticField, depth_and_span, magnetic_field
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

    def deflected(self, angles: Floats) -> Floats:
        """The direction after turning by two angles, across and within the plane that holds the z axis."""
        x, y, _ = self.direction
        across = np.stack([-y, x, np.zeros_like(x)]) / self.sin_theta
        direction = self.direction + angles[0] * across + angles[1] * np.cross(self.direction, across, axis=0)
        return np.asarray(direction / np.linalg.norm(direction, axis=0))


class _Lines(Flights):
    """Particles without a field. Their radius is infinite."""

    def path_to_radius(self, r: Floats) -> tuple[Floats, Floats]:
        (x, y, _), (cos, sin) = self.position, self.direction[:2] / self.sin_theta
        along, across = x * cos + y * sin, y * cos - x * sin
        return np.sqrt(np.maximum(r**2 - across**2, 0)) - along, self.radius

    def advanced(self, path: Floats) -> "Flights":
        return _Lines(self.position + self.direction * path / self.sin_theta, self.direction, self.radius)


_WEAKEST_FIELD = 1e-4  # T; keeps a radius finite where a map's Bz changes sign
_LONGEST_LEG, _LARGEST_TURN = 20.0, 0.5  # cm and rad, between two looks at the way ahead
_ARRIVED = 1e-4  # cm; over so short a path, a helix is exact in any field
_MOST_LEGS = 1000
_PASSIVE = -1  # the layer of a tube
_LEAST_INCIDENCE = 0.01  # the cosine below which a particle would leave a sensor through its edge
_SURFACE = np.dtype([("depth", float, 2), ("span", float, 2), ("material", float), ("layer", np.int64)])


def cross_layers(rng: np.random.Generator, config: Config, particles: Columns) -> Iterator[Columns]:
    """Yield true crossings until each particle leaves, stops or curls back.

    Their columns are x, y, z, the direction tx, ty, tz, the layer and the particle_id.
    """
    cylinders, discs = _surfaces(config, of_discs=False), _surfaces(config, of_discs=True)
    field = magnetic_field(config)
    momentum = np.stack([particles[name] for name in ("px", "py", "pz")])
    position = np.stack([particles[name] for name in ("vx", "vy", "vz")])
    # The last axis of each column runs over the particles that are still in flight.
    state: Columns = {
        "id": np.arange(len(particles["px"])),
        "position": position,
        "direction": momentum / np.linalg.norm(momentum, axis=0),
        "momentum": np.linalg.norm(momentum, axis=0),
        "charge": particles["charge"],
        "cylinders_inside": np.searchsorted(cylinders["depth"].mean(axis=1), np.hypot(*position[:2])),
        "discs_below": np.searchsorted(discs["depth"].mean(axis=1), position[2]),
        "gas": np.full(len(particles["px"]), np.nan),  # cm since the last surface; NaN in the beam's vacuum
    }
    state["gas"][~particles["primary"] & (state["cylinders_inside"] > 0)] = 0
    for step in range(len(cylinders) + len(discs)):
        cylinder = cylinders[state["cylinders_inside"]]
        below, above = around = discs[np.stack([state["discs_below"] - 1, state["discs_below"]])]
        radius, planes = _draw_depth(rng, cylinder), _draw_depth(rng, around)
        length, arrives = _approach(field, config, state, radius, planes)

        flights, charge = Flights.in_field(field, state), state["charge"]
        forward = flights.direction[2] > 0
        path, to_apex, on_disc = flights.paths_to(radius, planes)
        arrives &= (path <= to_apex) & np.isfinite(path)
        path = np.where(arrives, path, 0)
        flights = flights.advanced(path)
        length += path / flights.sin_theta
        state["position"], state["gas"] = flights.position, state["gas"] + length
        state["cylinders_inside"] += ~on_disc
        state["discs_below"] += on_disc * np.where(forward, 1, -1)

        surface = np.where(on_disc, np.where(forward, above, below), cylinder)
        x, y, z = flights.position
        r = np.hypot(x, y)
        _, span = depth_and_span(on_disc, r, z)
        crosses = arrives & (span >= surface["span"][:, 0]) & (span <= surface["span"][:, 1])
        if step == 0:  # a daughter may start within a layer's range of depth, beyond the sensor
            crosses &= particles["primary"] | (length >= 0)
        seen = crosses & (surface["layer"] != _PASSIVE)
        yield {
            "x": x[seen],
            "y": y[seen],
            "z": z[seen],
            **dict(zip(("tx", "ty", "tz"), flights.direction[:, seen], strict=True)),
            "layer": surface["layer"][seen],
            "particle_id": state["id"][seen],
        }

        outward = _outward(flights.position, flights.direction) / np.maximum(r, 1e-12)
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


def _approach(
    field: MagneticField, config: Config, state: Columns, radius: Floats, planes: Floats
) -> tuple[Floats, Mask]:
    """Integrate `state` through an uneven field, up to the next surface. Local helices tell how far that is.

    Returns the length flown, and whether a helix may take the particle on. In a uniform field it does from the start.
    """
    count = len(radius)
    length, arrives = np.zeros(count), np.full(count, field.uniform)
    r_high = max(layer.r[1] for layer in config.layers)
    z_low, z_high = min(layer.z[0] for layer in config.layers), max(layer.z[1] for layer in config.layers)
    rows = np.flatnonzero(~arrives)
    for _ in range(_MOST_LEGS):
        if not len(rows):
            break
        own = {name: state[name][..., rows] for name in ("position", "direction", "momentum", "charge")}
        flights = Flights.in_field(field, own)
        path, to_apex, _ = flights.paths_to(radius[rows], planes[:, rows])
        longest = np.minimum(_LONGEST_LEG * flights.sin_theta, _LARGEST_TURN * np.abs(flights.radius))
        # Short of the apex, where a flight ends, since a layer may be grazed just before it.
        leg = np.clip(path, -longest, np.minimum(longest, 0.9 * to_apex)) / flights.sin_theta

        arrives[rows] = np.abs(path) < _ARRIVED * flights.sin_theta
        x, y, z = flights.position
        beyond = np.maximum(np.hypot(x, y) - r_high, np.where(flights.direction[2] > 0, z - z_high, z_low - z))
        is_lost = (to_apex < np.minimum(path, 0.1 * longest)) | (beyond > _LONGEST_LEG)
        going = ~arrives[rows] & ~is_lost
        rows, q_over_p = rows[going], own["charge"] / own["momentum"]
        state["position"][:, rows], state["direction"][:, rows] = field.propagate(
            flights.position[:, going], flights.direction[:, going], q_over_p[going], leg[going]
        )
        length[rows] += leg[going]
        was_outward = _outward(flights.position, flights.direction)[going] > _ARRIVED
        rows = rows[~(was_outward & (leg[going] > 0) & (_outward(state["position"], state["direction"])[rows] < 0))]
    return length, arrives


def _outward(position: Floats, direction: Floats) -> Floats:
    """r dr/ds"""
    return np.asarray((position[:2] * direction[:2]).sum(axis=0))


def _surfaces(config: Config, of_discs: bool) -> np.ndarray:
    """Surfaces by rising depth, and last one at infinity, which index -1 also finds."""
    rows = [(s.depth, s.span, s.material, n) for n, s in enumerate(config.layers) if s.is_disc == of_discs]
    if not of_discs:
        rows += [((t.radius, t.radius), (-np.inf, np.inf), t.material, _PASSIVE) for t in config.material.tubes]
    rows.sort(key=lambda row: sum(row[0]))
    return np.array([*rows, ((np.inf, np.inf), (0, 0), 0, _PASSIVE)], _SURFACE)


def _draw_depth(rng: np.random.Generator, surfaces: np.ndarray) -> Floats:
    """Anywhere in the range of each, as staggered sensors would give. The last axis runs over the particles."""
    share = rng.uniform(np.finfo(float).eps, 1, surfaces.shape[-1])
    return np.asarray(surfaces["depth"][..., 0] * share + surfaces["depth"][..., 1] * (1 - share))
