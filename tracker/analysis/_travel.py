"""Tracks on their way to a goal, through the field and through matter."""

from collections.abc import Callable

import awkward as ak
import numpy as np

from tracker.analysis._result import column, rows_of, sizes_of_charge
from tracker.analysis._states import PHI, Q_OVER_PT, States, T, local_curvature, on_helix, path_to_plane, path_to_radius
from tracker.arrays import Floats, Integers
from tracker.config import Config
from tracker.detector import MagneticField, are_discs, depth_and_span
from tracker.physics import scattering_angle, slow_down

ON_SURFACE = 1e-4  # cm
_ARRIVED = 1e-6  # cm
_LONGEST_LEG, _LARGEST_TURN = 30.0, 0.5  # cm and rad, over which a local helix tells the way in an uneven field
_MOST_LEGS = 1000

Goal = Callable[[Floats, Floats, Integers], Floats]
"""The path still to go, from some states, their curvatures and their rows."""


class Matter:
    """The layers, passive surfaces and gas that some tracks meet on their way out."""

    _LEAST_INCIDENCE = 0.1  # a cosine; a sensor that is met edge-on would have endless material
    _ROUNDING = 2e-6  # of a momentum in single precision
    _CLEAR = 1e-3  # cm; a state on a layer is that before its material

    def __init__(self, config: Config, tracks: ak.Array, mass: Floats) -> None:
        surfaces, self._config, self._mass = config.surfaces, config, mass
        self._is_disc = are_discs(surfaces)
        self._depth = np.array([surface.position for surface in surfaces])
        self._span = np.array([surface.span for surface in surfaces]).T
        self._thickness = np.array([surface.material for surface in surfaces])
        self._charge = sizes_of_charge(tracks)
        self._crossed = np.zeros((len(mass), len(self._depth)), bool)
        self._gas = np.zeros(len(mass))  # cm since the last surface
        self._assumed_pt = column(tracks, "pt") if config.field.is_off else None
        if "first_state" in tracks.fields:
            self._skip_before_birth(tracks)

    def _skip_before_birth(self, tracks: ak.Array) -> None:
        """A track that lost no momentum on the way to its first hit was fitted as born there."""
        x, y, z, *momentum = rows_of(tracks, "first_state", 6).T
        at_axis = column(tracks, "pt") * np.cosh(column(tracks, "eta"))
        is_displaced = np.abs(np.linalg.norm(momentum, axis=0) / at_axis - 1) < self._ROUNDING
        ends = [max(map(abs, layer.accepted_depth)) for layer in self._config.layers]
        depth, _ = depth_and_span(self._is_disc, np.hypot(x, y)[:, None], np.abs(z)[:, None])
        self._crossed |= is_displaced[:, None] & (depth > np.append(ends, np.abs(self._depth[len(ends) :])))

    def next_surface(self, values: Floats, curvature: Floats, path: Floats, rows: Integers) -> tuple[Floats, Integers]:
        """`path`, cut short at the first surface on it, and that surface or -1."""
        values, curvature, is_disc = values[..., None], curvature[:, None], self._is_disc
        paths = np.empty((len(rows), len(is_disc)))
        paths[:, is_disc] = path_to_plane(values, self._depth[is_disc])
        paths[:, ~is_disc] = path_to_radius(values, curvature, self._depth[~is_disc])
        row, surface = np.nonzero((paths > 0) & (paths < path[:, None] - self._CLEAR) & ~self._crossed[rows])
        x, y, z, *_ = on_helix(values[:, row, 0], curvature[row, 0], paths[row, surface])
        depth, span = depth_and_span(is_disc[surface], np.hypot(x, y), z)
        low, high = self._span[:, surface]
        meets = (np.abs(depth - self._depth[surface]) < ON_SURFACE) & (span >= low) & (span <= high)
        ahead = np.full_like(paths, np.inf)
        ahead[row[meets], surface[meets]] = paths[row[meets], surface[meets]]
        nearest = ahead.min(axis=1)
        return np.minimum(path, nearest), np.where(nearest < np.inf, ahead.argmin(axis=1), -1)

    def cross(self, states: States, surface: Integers, length: Floats, rows: Integers) -> States:
        """Lose the mean energy, and widen the covariance by Highland's angle. A state that stops becomes NaN.

        As in the simulation, the gas counts at the surface that ends it, and there is none before the first.
        A straight track scatters with its assumed momentum, and loses none.
        """
        self._gas[rows] += np.maximum(length, 0) * self._crossed[rows].any(axis=1)
        on = np.flatnonzero(surface >= 0)
        own, surface, rows = states[on], surface[on], rows[on]
        x, y, _, phi, t, q_over_pt = own.values
        secant, mass, material = np.hypot(1, t), self._mass[rows], self._config.material
        facing = np.where(self._is_disc[surface], t, np.cos(phi - np.arctan2(y, x))) / secant
        thickness = self._thickness[surface] / np.maximum(np.abs(facing), self._LEAST_INCIDENCE)
        charge = self._charge[rows]
        # Both Highland's formula and Bethe's go by charge^2 x/X0.
        thickness = (thickness + self._gas[rows] / material.gas_length) * charge**2
        self._crossed[rows, surface], self._gas[rows] = True, 0

        def slowed(values: Floats) -> Floats:
            before = charge * np.hypot(1, values[T]) / np.abs(values[Q_OVER_PT])
            after = slow_down(before, mass, material.energy_loss * thickness)
            return np.stack([*values[:Q_OVER_PT], values[Q_OVER_PT] * before / np.where(after > 0, after, np.nan)])

        # A kink in lambda keeps p, and so changes pT.
        kinks = np.zeros((len(on), 6, 2))
        kinks[:, PHI, 0], kinks[:, T, 1], kinks[:, Q_OVER_PT, 1] = secant, secant**2, q_over_pt * t
        momentum = secant / np.abs(q_over_pt) if self._assumed_pt is None else secant * self._assumed_pt[rows]
        kinks *= scattering_angle(charge * momentum, mass, thickness)[:, None, None]
        scattered = States(own.values, own.cov + kinks @ kinks.mT)
        states[on] = scattered.changed(slowed) if self._assumed_pt is None else scattered
        return states


def travel(field: MagneticField, start: States, goal: Goal, matter: Matter | None = None) -> tuple[States, Floats]:
    """Move each state to its goal, by Newton's method. Returns the length flown too, or NaN if it never got there."""
    states, length, rows = start[:], np.zeros(len(start)), np.arange(len(start))
    for _ in range(_MOST_LEGS):
        curvature = local_curvature(field, states.values[:, rows])
        path = goal(states.values[:, rows], curvature, rows)
        length[rows[~np.isfinite(path)]] = np.nan
        going = np.isfinite(path) & (np.abs(path) > _ARRIVED)
        rows, curvature, path = rows[going], curvature[going], path[going]
        if not len(rows):
            break
        own = states[rows]
        secant = np.hypot(1, own.values[T])
        if not field.uniform:
            longest = np.minimum(_LONGEST_LEG / secant, _LARGEST_TURN / np.abs(curvature))
            path = np.clip(path, -longest, longest)
        if matter is None:
            states[rows] = own.moved(field, path)
        else:
            path, surface = matter.next_surface(own.values, curvature, path, rows)
            states[rows] = matter.cross(own.moved(field, path), surface, path * secant, rows)
        length[rows] += path * secant
    length[rows] = np.nan
    return states, length
