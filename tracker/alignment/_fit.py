"""The constants as they stand, and one step of them: what is held, and how far modules are expected to be off.

The expected sizes are measured along with the constants. In a perfect detector they shrink towards zero, and the
constants with them. So the noise of the tracks does not spoil what was right.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.alignment._bodies import Bodies
from tracker.alignment._equations import NormalEquations
from tracker.alignment._modes import FIELD_OFF, MODES, RIGID, Mode, amplitudes
from tracker.alignment._solver import Curvature, Solver
from tracker.arrays import Floats
from tracker.config import Layer

FEWEST_TRACKS = 10
"""A module with fewer tracks is listed. It follows its neighbours in all that those tracks do not measure."""
_FEWEST_TO_MOVE = 3  # With fewer still it only follows them, since one wrong hit could decide.

_FIRST_SIZE = 0.03  # Before anything is known, an innermost module is expected to be off by so many cm.
_SIZES = np.geomspace(5e-5, 0.1, 100)  # The expected size is one of these, in cm.
_OUTLIER = 4.0  # A constant that lies so many standard deviations from 0 is unlike the others, and gets its own size.
_BEAM_SIZE = np.array([1, 1, 1, 0.1, 0.1, 0.1])  # A beam may be anywhere, in cm and rad.
_HARMLESS = 2.0  # A mode that is measured to so many times the resolution of a hit counts as determined.
# What curved tracks say of a mode of the curvature rests on their energy loss, and on the modules being rigid. So it
# is never trusted to better than so many times that resolution.
_DOUBTFUL = 6.0


class WeakMode(NamedTuple):
    mode: Mode
    error: float
    """The data alone give it this rms error, in cm."""
    is_held: bool
    """If it is not held at zero, the data still know more about it than its expected size does."""
    curvature: float = 0.0
    """For a mode that biases q/pT, that error is one of so many 1/cm in a track's curvature."""


def looseness(layers: Sequence[Layer]) -> Floats:
    """Return how far the modules of each layer are expected to be off, in units of the innermost layer's.

    Larger supports are less precise. The square root of the radius serves until the sizes have been measured.
    """
    radius = np.array([sum(layer.r) / 2 for layer in layers])
    return np.asarray(np.sqrt(radius / radius.min()))


class Fit:
    def __init__(self, bodies: Bodies, layers: Sequence[Layer], has_straight_tracks: bool) -> None:
        self.bodies, self._has_straight_tracks = bodies, has_straight_tracks
        self._loose = looseness(layers)[bodies.layer]
        self._unit = bodies.unit * self._loose[:, None]
        self._resolution = min(layer.resolution[0] for layer in layers)
        self.own = np.zeros((len(bodies), 6))
        """Each body has this motion on top of its group's."""
        self._first_sizes = _FIRST_SIZE * self._unit
        self._first_sizes[bodies.beams] = _BEAM_SIZE
        self.sizes = self._first_sizes.copy()
        self.weak: list[WeakMode] = []
        self.tracks = np.zeros(bodies.n_leaves)
        self._present = self.own
        """The residuals of the last equations were taken with these own motions."""
        self._curvature: Curvature | None = None
        self._solver: Solver | None = None

    @property
    def motions(self) -> Floats:
        """Return the whole motion of each leaf."""
        return np.asarray((self.bodies.to_leaves @ self.own.ravel()).reshape(-1, 6))

    @property
    def module_weights(self) -> Floats:
        """In an average over the detector, the layers count by their precision, and not by their number of modules."""
        layer = self.bodies.layer[self.bodies.modules]
        has_tracks = self.tracks[self.bodies.modules] > 0
        return np.asarray(has_tracks / np.maximum(np.bincount(layer, has_tracks), 1)[layer] / self._loose[: len(layer)])

    def step(self, equations: NormalEquations) -> float:
        """Take the solution of the equations, and return the chi2 that this gains for each constant.

        One module that has gone far must not be lost in that mean, so a tenth of its own gain counts if that is more.
        """
        before, self.tracks = self.motions, equations.tracks
        self._present, self._curvature = self.own, Curvature(equations, self.bodies)
        self._solve(is_final=False)
        step = (self.motions - before).ravel()
        gains = (step * equations.times(step)).reshape(-1, 6).mean(axis=1)
        return float(max(gains.mean(), gains.max() / 10))

    def _solve(self, is_final: bool) -> None:
        """Solve the last equations with the sizes that the last solution has shown."""
        assert self._curvature
        self._solver = None
        self._solver = solver = Solver(self._curvature, self.sizes)
        self.weak = self._hold_modes(solver, is_final)
        self.own = solver.solve(self._present, self.own, is_rough=not is_final)
        self._measure_sizes(solver.own_variances)

    def forget_equations(self) -> None:
        self._curvature = self._solver = None

    def finish(self, earlier_errors: Floats | None = None) -> Floats:
        """Settle the constants after the last step, and return the errors of the leaves' motions.

        If the modules started from a table, the fit has only the errors of the changes, which shrink with these. What
        it has not changed keeps the earlier error. But no constant is known worse than the new data alone would tell.
        """
        self._solve(is_final=True)
        assert self._solver
        assert self._curvature
        modules = self.bodies.modules
        errors, few = self._solver.leaf_errors(), np.flatnonzero(self.tracks[modules] < _FEWEST_TO_MOVE)
        self.own[few], errors[few] = 0, np.maximum(errors[few], self.sizes[few])
        if earlier_errors is not None:
            self._solver = None
            solver = Solver(self._curvature, np.maximum(self.sizes, self._first_sizes))
            self._hold_modes(solver, is_final=False)
            alone = np.maximum(solver.leaf_errors(), errors)
            errors[modules] = np.fmin(np.hypot(errors[modules], earlier_errors), alone[modules])
        return errors

    def _hold_modes(self, solver: Solver, is_final: bool) -> list[WeakMode]:
        """Hold a mode at zero if the data know less about it than the sizes do, and so little that it could do harm."""
        rows, curvatures = amplitudes(self.bodies, self.module_weights)
        exists = np.abs(rows).max(axis=1) > 0
        solver.hold(rows[RIGID][exists[RIGID]])
        others = [number for number in np.flatnonzero(exists).tolist() if number not in RIGID]
        expected, fitted = solver.variances_of(rows[others], is_rough=not is_final)
        errors = (1 / np.maximum(1 / fitted - 1 / expected, 1e-6)) ** 0.5
        weak, held = [WeakMode(MODES[RIGID[0]], np.inf, True)], []
        for number, error, size in zip(others, errors.tolist(), np.sqrt(expected).tolist(), strict=True):
            mode = MODES[number]
            if self._has_straight_tracks:
                mode = mode._replace(remedy=mode.remedy.replace(FIELD_OFF, f"more {FIELD_OFF}"))
            elif mode.kind == "curvature":
                error = math.hypot(error, _DOUBTFUL * self._resolution)
            if error > _HARMLESS * self._resolution:
                weak.append(WeakMode(mode, error, error > size, error * float(curvatures[number])))
                held += [number] * (error > size)
        if held:
            solver.hold(rows[held])
        return weak

    def _measure_sizes(self, variances: Floats) -> None:
        """Give each kind of constant the largest size that lies within one standard deviation of the likeliest.

        The fit has shrunk each constant by the factor g = 1 - variance / size^2. So the data alone would give it the
        value y = constant / g, with the variance e^2 = variance / g. For the size s, y has the variance s^2 + e^2.
        """
        shrunk = np.clip(1 - variances / self.sizes**2, 1e-6, 1)
        square, noise = (self.own / shrunk / self._unit) ** 2, np.maximum(variances, 0) / shrunk / self._unit**2
        kinds, sizes = self.bodies.kind, self.sizes.copy()
        for kind in np.unique(kinds[kinds >= 0]):
            alike = kinds == kind
            total = _SIZES[:, None] ** 2 + noise[alike]
            chi2 = (square[alike] / total + np.log(total)).sum(axis=1)
            size = _SIZES[chi2 <= chi2.min() + 1].max()
            is_outlier = square[alike] > _OUTLIER**2 * (size**2 + noise[alike])
            sizes[alike] = np.where(is_outlier, np.sqrt(square[alike]).clip(max=_SIZES[-1]), size) * self._unit[alike]
        self.sizes = sizes
