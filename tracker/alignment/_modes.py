"""The motions of the whole detector that tracks see little or nothing of, which are known as weak modes."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from tracker.alignment._bodies import Bodies
from tracker.arrays import Floats, Points

FIELD_OFF = "tracks with the field off (--field-off), or cosmic rays"
_COSMICS = "cosmic rays, or more tracks through the overlaps of modules"
Motion = Callable[[Points, Floats], tuple[Any, Any]]


class Mode(NamedTuple):
    name: str
    meaning: str
    effect: str
    remedy: str
    kind: Literal["rigid", "curvature", "other"]
    """No track sees a rigid mode. A curved track takes a mode of the curvature for another momentum."""
    motion: Motion
    """A point at xy = x + iy and z moves by so much in xy and in z."""
    bias: str = ""
    """For a mode that biases q/pT, this is its effect with a place for the size."""


def _rigid(motion: Motion) -> Mode:
    return Mode("position", "the whole detector shifts or turns", "moves all tracks alike", "a survey", "rigid", motion)


def _sagitta(axis: str, part: Callable[[Points], Floats]) -> Mode:
    meaning, effect = f"a point turns in proportion to its {axis}", "biases q/pT, with a sign that depends on phi"
    bias = "biases q/pT by up to {}, with a sign that depends on phi"
    return Mode(f"sagitta in {axis}", meaning, effect, FIELD_OFF, "other", lambda xy, z: (1j * xy * part(xy), 0), bias)


def _other(name: str, meaning: str, effect: str, motion: Motion) -> Mode:
    return Mode(name, meaning, effect, _COSMICS, "other", motion)


MODES = (
    _rigid(lambda xy, z: (1, 0)),
    _rigid(lambda xy, z: (1j, 0)),
    _rigid(lambda xy, z: (0, 1)),
    _rigid(lambda xy, z: (-1j * z, xy.imag)),
    _rigid(lambda xy, z: (z + 0j, -xy.real)),
    _rigid(lambda xy, z: (1j * xy, 0)),
    Mode(
        "curl",
        "each layer turns in proportion to its radius",
        "biases q/pT",
        FIELD_OFF,
        "curvature",
        lambda xy, z: (1j * xy * np.abs(xy), 0),
        "biases q/pT by about {}",
    ),
    Mode(
        "twist",
        "a point turns in proportion to its z",
        "biases q/pT, with a sign that depends on eta",
        FIELD_OFF,
        "curvature",
        lambda xy, z: (1j * xy * z, 0),
        "biases q/pT by about {} times sinh(eta)",
    ),
    _sagitta("x", np.real),
    _sagitta("y", np.imag),
    _other("telescope", "each layer slides in proportion to its radius", "biases eta", lambda xy, z: (0 * xy, abs(xy))),
    _other("radial scale", "all radii grow by one factor", "scales pT", lambda xy, z: (xy, 0 * z)),
    _other("z scale", "all z grow by one factor", "scales pz", lambda xy, z: (0 * xy, z)),
    _other("ellipse", "the layers are squeezed along x or y", "scales pT by phi", lambda xy, z: (xy.conj(), 0 * z)),
    _other(
        "diagonal ellipse",
        "they are squeezed along a diagonal",
        "scales pT by phi",
        lambda xy, z: (1j * xy.conj(), 0 * z),
    ),
)
RIGID = [number for number, mode in enumerate(MODES) if mode.kind == "rigid"]
_STEP = 1e-3  # cm
_NEW = 0.02  # A mode is left out if the ones before it can mimic all but this share of its rms.


def amplitudes(bodies: Bodies, weight: Floats) -> tuple[Floats, Floats]:
    """Return a row for each mode, whose product with the motions of the leaves is its rms size in cm.

    Each module counts by its `weight`. A mode is taken without what the earlier ones can mimic, and its row is zero
    if that leaves nothing. For a mode with a `bias`, the second result is the curvature that 1 cm of it mimics:
    a track of curvature k turns by k r / 2 up to the radius r, so a motion of c r^2 looks like k = 2 c.
    """
    rows = bodies.modules
    centre, axes = bodies.centre[rows], bodies.axes[rows]
    metric = (weight[:, None] * np.concatenate([np.ones_like(centre), bodies.lever[rows] ** 2], axis=1)).ravel()
    metric /= weight.sum()
    shapes, curvatures = np.zeros((len(MODES), len(metric))), np.zeros(len(MODES))
    for number, mode in enumerate(MODES):
        shape = _nearest_rigid_motions(mode, centre, axes, bodies.lever[rows]).ravel()
        whole = np.sqrt(shape**2 @ metric)
        shape -= shapes.T @ (shapes @ (metric * shape))
        if (size := np.sqrt(shape**2 @ metric)) > _NEW * whole:
            shapes[number], curvatures[number] = shape / size, 2 / size
    return np.pad(shapes * metric, [(0, 0), (0, 6 * (bodies.n_leaves - bodies.n_modules))]), curvatures


def _nearest_rigid_motions(mode: Mode, centre: Floats, axes: Floats, lever: Floats) -> Floats:
    """Return the six constants with which each module follows a mode best.

    If it has the variances e along its axes, and part j of the motion has the slope g_ij along axis i, then
        r_k = (e_i g_ij - e_j g_ji) / (e_i + e_j),   for cyclic i, j and k.
    """

    def at(point: Floats) -> Floats:
        xy, z = np.broadcast_arrays(*mode.motion(point[:, 0] + 1j * point[:, 1], point[:, 2]), point[:, 2])[:2]
        return np.asarray(np.vecdot(axes, np.stack([xy.real, xy.imag, z.real], axis=1)[:, None]))

    slope = [(at(centre + _STEP * axes[:, i]) - at(centre - _STEP * axes[:, i])) / (2 * _STEP) for i in range(3)]
    extent = np.square(lever).sum(axis=1, keepdims=True) / 2 - np.square(lever) + _STEP**2
    turns = [
        (extent[:, i] * slope[i][:, j] - extent[:, j] * slope[j][:, i]) / (extent[:, i] + extent[:, j])
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return np.column_stack([at(centre), *turns])
