"""Decides where the detector as a whole lies, which no track can tell.

The fit holds the mean of the modules in its place, and finds the beam. But the beam is the better reference: tracks
are sought from the config's beam line, and measured against it. So the whole detector is then moved to meet it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.alignment._finding import BEAM_LINE, with_beam_motion
from tracker.alignment._fit import Fit
from tracker.alignment._inputs import Input
from tracker.arrays import Floats
from tracker.conditions import options_for
from tracker.config import condition

_SIGNIFICANT = 3.0
_LINE = [0, 1, 3, 4]  # These constants move a line along z.
_FAR = np.array([0.05, 0.05, 2e-3, 2e-3])  # A user should hear of a move by so many cm or rad.


class BeamFrame(NamedTuple):
    motions: Floats
    """These are the motions of the leaves."""
    note: str | None


def in_beam_frame(fit: Fit, inputs: Sequence[Input], beam_errors: Floats) -> BeamFrame:
    """The detector stays if the beam is a preset's, and lies further off than its modules. It has then moved itself."""
    bodies, motions = fit.bodies, fit.motions
    # With the field off, the beam takes another way.
    chosen = [number for number, own in enumerate(inputs) if not own.config.field.is_off] or list(range(len(inputs)))
    weight = 1 / beam_errors[chosen][:, _LINE] ** 2
    offset = np.average(motions[bodies.beams][chosen][:, _LINE], axis=0, weights=weight)
    noise, config = 1 / weight.sum(axis=0), inputs[chosen[0]].config
    shift = np.average(np.square(motions[bodies.modules, :3]).mean(axis=1), weights=fit.module_weights)
    reach = np.average(
        bodies.centre[bodies.modules, 2] ** 2 + bodies.lever[bodies.modules, 0] ** 2, weights=fit.module_weights
    )
    expected = shift * np.array([1, 1, 1 / max(reach, 1), 1 / max(reach, 1)])
    is_stated = np.array([config.is_fixed(key) for key in ("beam.x", "beam.y", "beam.dy_dz", "beam.dx_dz")])
    moves = is_stated | (offset**2 < _SIGNIFICANT**2 * (expected + noise))
    # An offset that is only the noise of its measurement moves nothing.
    signal = np.maximum(expected, offset**2 - _SIGNIFICANT**2 * noise)
    step = np.zeros(6)
    step[_LINE] = -offset * moves * signal / (signal + noise)
    leaves = np.arange(bodies.n_leaves)
    motions = motions + bodies.carried(leaves, np.full_like(leaves, bodies.n_modules + chosen[0])) @ step

    note = None
    if not moves.all():
        found = with_beam_motion(config, np.insert(offset * ~moves, [2, 4], 0))
        values = {
            key: round(condition(found, key), 5) for key in BEAM_LINE if condition(found, key) != condition(config, key)
        }
        note = f"The beam is not where the preset has it. `run` measures that too, or takes it as {options_for(values)}"
    elif np.any(np.abs(offset) > _FAR):
        whose = "that the config states" if is_stated.any() else "of the preset"
        note = (
            f"The whole detector was moved by x = {step[0]:.4f} cm and y = {step[1]:.4f} cm, and tilted by "
            f"{np.hypot(*step[3:5]):.5f} rad, to meet the beam {whose}. If it is the beam that has moved, state its "
            "place in the config and align again"
        )
    return BeamFrame(motions, note)
