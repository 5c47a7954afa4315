"""Follows tracks through the planes of their hits, with the mean energy loss and without scattering.

A node is the place where a track meets such a plane. Node 0 is its closest approach to the beam. A point in x-y is a
complex number, and a path is measured in that plane.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Points
from tracker.config import Config, Layer, Passive
from tracker.detector import MagneticField
from tracker.physics import curvature_of, scattering_angle, slow_down
from tracker.refit._sensors import Sensors

_STRAIGHT = 1e-12  # This stands for a curvature of 0, by which the formulas would divide.
_NEWTON_STEPS, _ARRIVED = 3, 1e-3  # A track is on its plane if the last step is below so many cm.
_LEAST_INCIDENCE = 0.1  # A surface that is met edge-on would have endless material.
_LEAST_KEPT = 0.7  # A particle that would keep a smaller share of its momentum is lighter than assumed.


class Starts(NamedTuple):
    """These are tracks at their closest approach to the z axis. Each field has a value for each track."""

    dca_xy: Floats
    z0: Floats
    phi: Floats
    tan_lambda: Floats
    q_over_pt: Floats
    scattered_pt: Floats
    """Scattering and energy loss are computed for this pT, in GeV."""

    @classmethod
    def of(cls, tracks: Mapping[str, NDArray[Any]]) -> Self:
        dca, z0, phi, eta, pt = (tracks[name].astype(np.float64) for name in ("dca_xy", "z0", "phi", "eta", "pt"))
        return cls(dca, z0, phi, np.sinh(eta), tracks["charge"] / pt, pt)

    def take(self, rows: Integers) -> "Starts":
        return Starts(*(own[rows] for own in self))


class Trajectory(NamedTuple):
    """Each field has a row for each track, and a column for each node."""

    xy: Points
    z: Floats
    heading: Points
    tan_lambda: Floats
    curvature: Floats
    """It is that in the central field, in 1/cm."""
    path: Floats
    bend: Floats
    """This is the path, weighted by the field's share of the central one."""
    moment: Points
    """This is the integral of `bend` over xy."""
    kink: Floats
    """This is the variance of the scattering angle at the node, in rad^2."""
    shared_kink: Floats
    """This is its covariance with the angle at the node before, from the matter between the two."""
    loss: Floats
    """The energy loss at the node changes the curvature by so much."""


class _State(NamedTuple):
    xy: Points
    z: Floats
    heading: Points
    tan_lambda: Floats
    curvature: Floats


def follow(starts: Starts, hits: Sensors, beam: Floats, config: Config, field: MagneticField) -> Trajectory:
    """A track that never reaches one of its planes gets NaN. `beam` has a point on the beam line for each track."""
    heading = np.exp(1j * starts.phi)
    k = curvature_of(starts.q_over_pt, field.bz)
    state = _State(1j * starts.dca_xy * heading, starts.z0, heading, starts.tan_lambda, _not_zero(k))
    local = _local_curvature(state, field)
    state = _on_helix(state, local, _path_to(state, local, beam[:, 0] + 1j * beam[:, 1]))
    matter, mass = _Matter(config), np.array(config.fit.mass)
    momentum = starts.scattered_pt * np.hypot(1, starts.tan_lambda)
    zero = np.zeros(len(k))
    nodes = [Trajectory(*state, zero, zero, 0 * state.xy, zero, zero, zero)]
    for place in range(hits.layer.shape[1]):
        hit, last, last_layer = hits.take(np.s_[:, place]), nodes[-1], hits.layer[:, max(place - 1, 0)]
        reached, path = _to_plane(state, hit, field)
        turn = np.angle(reached.heading / state.heading)
        bend = path if field.uniform else turn / state.curvature
        # The integral over an arc is that over its chord, plus a term for the sagitta.
        moment = (reached.xy - state.xy) * (last.bend + bend / 2 + 1j * bend * turn / 12)

        secant = np.hypot(1, reached.tan_lambda)
        direction = np.stack([reached.heading.real, reached.heading.imag, reached.tan_lambda], axis=1)
        incidence = np.maximum(np.abs(np.vecdot(direction, hit.axes[:, 2])) / secant, _LEAST_INCIDENCE)
        sensor = matter.thickness[hit.layer] / incidence
        early, shared, late = matter.between(state, reached, last_layer, hit.layer, has_gas=place > 0)
        total = np.maximum(sensor + early + 2 * shared + late, 1e-9)
        per_thickness = scattering_angle(momentum, mass, total) ** 2 / total
        nodes[-1] = last._replace(kink=last.kink + per_thickness * early)
        kept = np.maximum(slow_down(momentum, mass, config.material.energy_loss * total) / momentum, _LEAST_KEPT)
        state = reached._replace(curvature=reached.curvature / kept)
        momentum = momentum * (1 if config.field.is_off else kept)
        sums = last.path + path, last.bend + bend, last.moment + moment
        kinks = per_thickness * (sensor + late), per_thickness * shared
        nodes.append(Trajectory(*state, *sums, *kinks, state.curvature - reached.curvature))
    return Trajectory(*(np.stack(column, axis=1) for column in zip(*nodes, strict=True)))


def _not_zero(curvature: Floats) -> Floats:
    return np.where(np.abs(curvature) < _STRAIGHT, _STRAIGHT, curvature)


def _local_curvature(state: _State, field: MagneticField) -> Floats:
    if field.uniform:
        return state.curvature
    return _not_zero(state.curvature * field.at(state.xy.real, state.xy.imag, state.z)[2] / field.bz)


def _path_to(state: _State, curvature: Floats, point: Points) -> Floats:
    """Return the path to the closest approach to a point, within half a turn either way."""
    seen = (point - state.xy) / state.heading
    return np.asarray(np.arctan2(curvature * seen.real, 1 - curvature * seen.imag) / curvature)


def _on_helix(state: _State, curvature: Floats, path: Floats) -> _State:
    half_turn = np.exp(0.5j * curvature * path)
    halfway = state.heading * half_turn
    xy, z = state.xy + 2 * half_turn.imag / curvature * halfway, state.z + path * state.tan_lambda
    return state._replace(xy=xy, z=z, heading=halfway * half_turn)


def _to_plane(state: _State, hit: Sensors, field: MagneticField) -> tuple[_State, Floats]:
    """Return the state on the plane of a hit, and the path there."""
    xy, z, normal = hit.position[:, 0] + 1j * hit.position[:, 1], hit.position[:, 2], hit.axes[:, 2]
    local, across = _local_curvature(state, field), normal[:, 0] - 1j * normal[:, 1]
    path = np.where(hit.is_disc, (z - state.z) / state.tan_lambda, _path_to(state, local, xy))
    state = _on_helix(state, local, path) if field.uniform else _through_map(state, path, field)
    local = _local_curvature(state, field)
    for _ in range(_NEWTON_STEPS):
        distance = ((xy - state.xy) * across).real + (z - state.z) * normal[:, 2]
        step = distance / ((state.heading * across).real + state.tan_lambda * normal[:, 2])
        state, path = _on_helix(state, local, step), path + step
    return state, np.where(np.abs(step) < _ARRIVED, path, np.nan)


def _through_map(state: _State, path: Floats, field: MagneticField) -> _State:
    secant = np.hypot(1, state.tan_lambda)
    position = np.stack([state.xy.real, state.xy.imag, state.z])
    direction = np.stack([state.heading.real, state.heading.imag, state.tan_lambda]) / secant
    q_over_p = state.curvature / curvature_of(np.ones(1), field.bz) / secant
    (x, y, z), (dx, dy, dz) = field.propagate(position, direction, q_over_p, path * secant)
    cosine = np.hypot(dx, dy)
    return _State(x + 1j * y, z, (dx + 1j * dy) / cosine, dz / cosine, state.curvature / secant / cosine)


class _Matter:
    """The layers and the passive surfaces of a config, and its gas."""

    def __init__(self, config: Config) -> None:
        surfaces: tuple[Layer | Passive, ...] = (*config.layers, *config.material.surfaces)
        self.thickness = np.array([own.material for own in surfaces])
        self._is_disc = np.array([own.is_disc for own in surfaces])
        self._depth = np.array([own.position for own in surfaces])
        self._span = np.array([own.span for own in surfaces]).T
        self._gas_length = config.material.gas_length

    def between(
        self, start: _State, end: _State, first: Integers, last: Integers, has_gas: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Return the sums of x (1 - f)^2, x f (1 - f) and x f^2 over the matter between two nodes on these layers.

        To all later hits, a kink at the share f of the way looks like 1 - f of it at the start and f at the end.
        """
        r, dr, dz = np.abs(start.xy), np.abs(end.xy) - np.abs(start.xy), end.z - start.z
        length = np.hypot(np.abs(end.xy - start.xy), dz)
        through = np.where(self._is_disc, dz[:, None], dr[:, None])
        share = (self._depth - np.where(self._is_disc, start.z[:, None], r[:, None])) / through
        track, surface = np.nonzero((share > 0) & (share < 1))
        f, is_disc = share[track, surface], self._is_disc[surface]
        span = np.where(is_disc, r[track] + f * dr[track], start.z[track] + f * dz[track])
        low, high = self._span[:, surface]
        is_crossed = (span > low) & (span < high) & (surface != first[track]) & (surface != last[track])
        incidence = np.maximum(np.abs(through[track, surface]) / length[track], _LEAST_INCIDENCE)
        x, gas = is_crossed * self.thickness[surface] / incidence, has_gas * length / self._gas_length
        early, shared, late = (np.bincount(track, x * own, len(r)) for own in ((1 - f) ** 2, f * (1 - f), f * f))
        return early + gas / 3, shared + gas / 6, late + gas / 3
