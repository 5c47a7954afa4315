"""The flight of particles through the field, and through layers, tubes and gas."""

from collections.abc import Iterator

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns
from tracker.detector import MagneticField, depth_and_span, magnetic_field
from tracker.physics import scattering_angle, slow_down
from tracker.simulation._modules import Modules
from tracker.simulation._paths import Flights, deflected

_LONGEST_LEG, _LARGEST_TURN = 20.0, 0.5  # cm and rad, between two looks at the way ahead
_ARRIVED = 1e-4  # cm; over so short a path, a helix is exact in any field
_MOST_LEGS = 1000
_PASSIVE = -1  # the layer of a tube or of a passive disc
_LEAST_INCIDENCE = 0.01  # the cosine below which a particle would leave a sensor through its edge
_SURFACE = np.dtype(
    [("depth", float, 2), ("span", float, 2), ("material", float), ("layer", np.int64), ("faces", np.int64)]
)
"""A layer of strips has one or two flat `faces`, and any other surface has none."""


def cross_layers(rng: np.random.Generator, config: Config, modules: Modules, particles: Columns) -> Iterator[Columns]:
    """Yield true crossings, until each particle leaves, stops, curls back or has flown its `lifetime_path`.

    Their columns are x, y, z, the direction tx, ty, tz, the layer, the `azimuth` at which the particle met that, the
    `face` of a stereo module (or 0) and the particle_id.
    """
    cylinders, discs = (_surfaces(config, modules, of_discs) for of_discs in (False, True))
    field = magnetic_field(config)
    momentum = np.stack([particles[name] for name in ("px", "py", "pz")])
    position = np.stack([particles[name] for name in ("vx", "vy", "vz")])
    count = len(particles["px"])
    # The last axis of each column runs over the particles that are still in flight.
    state: Columns = {
        "id": np.arange(count),
        "position": position,
        "direction": momentum / np.linalg.norm(momentum, axis=0),
        "momentum": np.linalg.norm(momentum, axis=0),
        **{name: particles[name] for name in ("charge", "mass")},
        "cylinders_inside": np.searchsorted(cylinders["depth"].mean(axis=1), np.hypot(*position[:2])),
        "discs_below": np.searchsorted(discs["depth"].mean(axis=1), position[2]),
        "flown": np.zeros(count),  # cm since the particle's birth
        "lifetime_path": particles.get("lifetime_path", np.full(count, np.inf)),
        "gas": np.full(count, np.nan),  # cm since the last surface; NaN in the beam's vacuum
    }
    state["gas"][~particles["primary"] & (state["cylinders_inside"] > 0)] = 0
    lasting = list(state)  # Each step adds columns about its own surface.
    for step in range(len(cylinders) + len(discs)):
        _fly_to_next_surface(rng, field, config, state, cylinders, discs)
        _fly_to_face(field, modules, state, 0)
        if step == 0:  # a daughter may start within a layer's range of depth, beyond the sensor
            state["meets"] &= particles["primary"] | (state["flown"] >= 0)
        yield _cross(rng, config, state, 0)

        rows = np.flatnonzero((state["surface"]["faces"] == 2) & state["arrives"] & (state["momentum"] > 0))
        if len(rows):
            behind = _take(state, rows)
            _fly_to_face(field, modules, behind, 1)
            yield _cross(rng, config, behind, 1)
            for name, column in behind.items():
                state[name][..., rows] = column

        flying = np.flatnonzero(state["arrives"] & (state["momentum"] > 0))
        state = _take({name: state[name] for name in lasting}, flying)
        if not len(state["id"]):
            return


def _take(state: Columns, rows: Integers) -> Columns:
    return {name: column.take(rows, axis=-1) for name, column in state.items()}


def _fly_to_next_surface(
    rng: np.random.Generator,
    field: MagneticField,
    config: Config,
    state: Columns,
    cylinders: np.ndarray,
    discs: np.ndarray,
) -> None:
    """Move each particle to the cylinder or the plane ahead, and note that `surface` and whether it `arrives`."""
    cylinder = cylinders[state["cylinders_inside"]]
    below, above = around = discs[np.stack([state["discs_below"] - 1, state["discs_below"]])]
    radius, planes = _draw_depth(rng, cylinder), _draw_depth(rng, around)
    length, arrives = _approach(field, config, state, radius, planes)

    flights = Flights.in_field(field, state)
    forward = flights.direction[2] > 0
    path, to_apex, on_disc = flights.paths_to(radius, planes)
    arrives &= (path <= to_apex) & np.isfinite(path)
    _advance(state, flights, np.where(arrives, path, 0), length)
    state["cylinders_inside"] += ~on_disc
    state["discs_below"] += on_disc * np.where(forward, 1, -1)
    state["surface"] = np.where(on_disc, np.where(forward, above, below), cylinder)
    state["azimuth"] = np.arctan2(state["position"][1], state["position"][0])
    state["on_disc"], state["arrives"] = on_disc, arrives


def _fly_to_face(field: MagneticField, modules: Modules, state: Columns, face: int) -> None:
    """Move the particles on a strip layer to a face of their sector, and note which particle `meets` its surface."""
    state["meets"] = state["arrives"].copy()
    rows = np.flatnonzero(state["arrives"] & (state["surface"]["faces"] > face))
    if not len(rows):
        return
    own = _take(state, rows)
    points = dict(zip("xyz", own["position"], strict=True)) | {"layer": own["surface"]["layer"]}
    module, _ = modules.locate(points, own["azimuth"])
    flights, depth = Flights.in_field(field, own), modules.face_depth(module, face)
    path = np.where(
        own["on_disc"], flights.path_to_plane(depth), flights.path_to_wall(modules.places[0][module], depth)
    )
    # A particle that runs nearly along the layer would meet this plane far from the module, and stays where it is.
    reach = flights.advanced(np.where(np.isfinite(path), path, 0))
    turn = np.angle((reach.position[0] + 1j * reach.position[1]) * np.exp(-1j * modules.places[0][module]))
    meets = np.isfinite(path) & (np.abs(turn) < 2 * np.pi / modules.counts[0, points["layer"]])
    meets &= _is_within_span(own["surface"], own["on_disc"], reach.position)
    meets &= own["flown"] + np.where(meets, path, 0) / flights.sin_theta >= 0
    _advance(own, flights, np.where(meets, path, 0))
    own["meets"] = meets
    for name, column in own.items():
        state[name][..., rows] = column


def _advance(state: Columns, flights: Flights, path: Floats, length_before: Floats | float = 0.0) -> None:
    flights = flights.advanced(path)
    length = length_before + path / flights.sin_theta
    state["position"], state["direction"] = flights.position, flights.direction
    state["gas"], state["flown"] = state["gas"] + length, state["flown"] + length


def _is_within_span(surface: np.ndarray, on_disc: Mask, position: Floats) -> Mask:
    _, span = depth_and_span(on_disc, np.hypot(*position[:2]), position[2])
    return np.asarray((span >= surface["span"][:, 0]) & (span <= surface["span"][:, 1]))


def _cross(rng: np.random.Generator, config: Config, state: Columns, face: int) -> Columns:
    """Scatter and slow the particles that cross their surface, and return the crossings of layers."""
    surface, on_disc, position, direction = (state[name] for name in ("surface", "on_disc", "position", "direction"))
    state["arrives"] &= state["flown"] <= state["lifetime_path"]
    crosses = state["arrives"] & state["meets"] & _is_within_span(surface, on_disc, position)
    seen = np.flatnonzero(crosses & (surface["layer"] != _PASSIVE))
    crossings = {
        **dict(zip(("x", "y", "z", "tx", "ty", "tz"), (*position[:, seen], *direction[:, seen]), strict=True)),
        "layer": surface["layer"][seen],
        "azimuth": state["azimuth"][seen],
        "face": np.full(len(seen), face),
        "particle_id": state["id"][seen],
    }

    outward = _outward(position, direction) / np.maximum(np.hypot(*position[:2]), 1e-12)
    incidence = np.maximum(np.abs(np.where(on_disc, direction[2], outward)), _LEAST_INCIDENCE)
    gas = np.maximum(np.nan_to_num(state["gas"]), 0) / config.material.gas_length
    thickness = np.where(crosses, surface["material"] / incidence + gas, 0)
    momentum, mass, charge = state["momentum"], state["mass"], state["charge"]
    angles = rng.normal(size=(2, len(mass))) * scattering_angle(momentum, mass, thickness * charge**2)
    state["direction"] = deflected(direction, angles)
    state["momentum"] = slow_down(momentum, mass, config.material.energy_loss * thickness * charge**2)
    state["gas"][crosses] = 0
    return crossings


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


def _surfaces(config: Config, modules: Modules, of_discs: bool) -> np.ndarray:
    """Surfaces by rising depth, and last one at infinity, which index -1 also finds."""
    rows = []
    for number, (layer, strips) in enumerate(zip(config.layers, modules.strips, strict=True)):
        if layer.is_disc == of_discs:
            # A particle's sector of strips is the one in which it passes the middle of the layer.
            depth, faces = ((layer.position,) * 2, 2 if strips.stereo_angle else 1) if strips else (layer.depth, 0)
            rows.append((depth, layer.span, layer.material, number, faces))
    rows += [(s.depth, s.span, s.material, _PASSIVE, 0) for s in config.material.surfaces if s.is_disc == of_discs]
    rows.sort(key=lambda row: sum(row[0]))
    return np.array([*rows, ((np.inf, np.inf), (0, 0), 0, _PASSIVE, 0)], _SURFACE)


def _draw_depth(rng: np.random.Generator, surfaces: np.ndarray) -> Floats:
    """Anywhere in the range of each, as staggered sensors would give. The last axis runs over the particles."""
    share = rng.uniform(np.finfo(float).eps, 1, surfaces.shape[-1])
    return np.asarray(surfaces["depth"][..., 0] * share + surfaces["depth"][..., 1] * (1 - share))
