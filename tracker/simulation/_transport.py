"""Particles through layers, tubes and gas, all at once, one surface each per step."""

from collections.abc import Iterator

import numpy as np

from tracker.config import Config
from tracker.data import Columns
from tracker.physics import GEV_PER_TESLA_CM, Floats, Integers, scattering_angle, slow_down
from tracker.simulation._helices import Helices

_PASSIVE = -1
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
    for _ in range(len(cylinders) + len(discs)):
        pt = state["momentum"] * np.hypot(*state["direction"][:2])
        radius = -particles["charge"][state["id"]] * pt / (GEV_PER_TESLA_CM * config.field.bz)
        helices = Helices(state["position"], state["direction"], radius)

        forward = state["direction"][2] > 0
        cylinder, to_radius = _aim(rng, cylinders, state["cylinders_inside"])
        disc, to_z = _aim(rng, discs, np.where(forward, state["discs_below"], state["discs_below"] - 1))
        (to_cylinder, to_apex), to_disc = helices.path_to_radius(to_radius), helices.path_to_plane(to_z)
        on_disc, path = to_disc < to_cylinder, np.minimum(to_disc, to_cylinder)
        arrives = path <= to_apex
        path = np.where(arrives, path, 0)
        helices = helices.advanced(path)
        state["position"], state["gas"] = helices.position, state["gas"] + path / helices.sin_theta
        state["cylinders_inside"] += ~on_disc
        state["discs_below"] += on_disc * np.where(forward, 1, -1)

        surface = np.where(on_disc, disc, cylinder)
        x, y, z = helices.position
        r = np.hypot(x, y)
        along = np.where(on_disc, r, z)
        crosses = arrives & (along >= surface["span"][:, 0]) & (along <= surface["span"][:, 1])
        seen = crosses & (surface["layer"] != _PASSIVE)
        yield {
            "x": x[seen],
            "y": y[seen],
            "z": z[seen],
            "layer": surface["layer"][seen],
            "particle_id": state["id"][seen],
        }

        outward = (x * helices.direction[0] + y * helices.direction[1]) / np.maximum(r, 1e-12)
        incidence = np.maximum(np.abs(np.where(on_disc, helices.direction[2], outward)), _LEAST_INCIDENCE)
        gas = np.maximum(np.nan_to_num(state["gas"]), 0) / config.material.gas_length
        thickness = np.where(crosses, surface["material"] / incidence + gas, 0)
        mass = particles["mass"][state["id"]]
        angles = rng.normal(size=(2, len(r))) * scattering_angle(state["momentum"], mass, thickness)
        state["direction"] = helices.deflected(angles)
        state["momentum"] = slow_down(state["momentum"], mass, config.material.energy_loss * thickness)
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
