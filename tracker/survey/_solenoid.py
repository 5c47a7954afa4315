"""The shape of the field, as the solenoid under which tracks are smoothest. Hits cannot show its strength."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tracker.arrays import Floats
from tracker.conditions import Likelihood
from tracker.config import Solenoid
from tracker.physics import solenoid_field
from tracker.survey._calibrate import first_sizes

_CLEARANCE = 1.05  # a coil lies outside the hits, by this factor in radius at least
_LARGEST = 30.0  # times the detector's size; a larger coil is as good as a uniform field
_START_RADIUS, _START_LENGTHS = 1.3, (1.0, 2.0, 4.0)  # times the detector's
_STEPS, _DIFFERENCE = 6, 1e-3
_DAMPINGS = (1e-4, 1e-2, 1.0)  # tried in turn, for a long coil's radius and length mimic each other
# The mean of ln(chi2 / ndf) must fall by this much. Energy loss, which also changes the curvature, gives under 0.01.
_LEAST_GAIN = 0.03
_SIGNIFICANT = 4.0  # It must also fall by so many of its errors, since a coil can be bent to a few tracks.
_ON_AXIS, _OFF_AXIS = 3, 5  # parameters: ln radius, ln length, z, and then x and y


def measure_solenoid(likelihood: Likelihood) -> Solenoid | None:
    """None if a uniform field does as well. The coil leaves the z axis only if that is clearly better."""
    sizes = first_sizes(likelihood)
    groups = [replace(own, values=likelihood.values(sizes, own)) for own in likelihood.groups]
    radius = max(np.abs(own.reference.xy).max() for own in groups)
    half_length = max(np.abs(own.reference.z).max() for own in groups)
    low = np.array([np.log(_CLEARANCE), -1, -1, -0.5, -0.5])
    high = np.array([np.log(_LARGEST), np.log(_LARGEST), 1, 0.5, 0.5])
    whitening = []
    for own in groups:
        sources = likelihood.sources(sizes, own)[0]
        whitening.append(np.linalg.solve(np.linalg.cholesky(sources @ sources.mT), own.blind))

    def coil(at: Floats) -> Solenoid:
        lengths = [radius * np.exp(at[0]), 2 * half_length * np.exp(at[1]), half_length * at[2], *radius * at[3:]]
        return Solenoid(*map(float, lengths))

    def pulls(at: Floats | None) -> list[Floats]:
        moved = [own if at is None else own.in_field(partial(_shape, coil(at))) for own in groups]
        return [(white @ own.values[..., None])[..., 0] for white, own in zip(whitening, moved, strict=True)]

    starts = [np.array([np.log(_START_RADIUS), np.log(length), 0, 0, 0]) for length in _START_LENGTHS]
    best, to_beat = None, _logarithms(pulls(None))
    for free in (_ON_AXIS, _OFF_AXIS):
        start = min(starts, key=lambda at: _cost(pulls(at))) if best is None else best
        found, there = _descend(pulls, start, free, (low, high))
        gains = to_beat - _logarithms(there)
        if not gains.mean() > max(_LEAST_GAIN, _SIGNIFICANT * gains.std() / np.sqrt(len(gains))):
            break
        best, to_beat = found, to_beat - gains
    return None if best is None else coil(best)


def _shape(coil: Solenoid, x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
    r = np.maximum(np.hypot(x - coil.x, y - coil.y), 1e-6)
    br, bz = solenoid_field(r, z - coil.z, coil.radius, coil.length)
    return br * (x - coil.x) / r, br * (y - coil.y) / r, bz


def _variances(pulls: Sequence[Floats]) -> list[Floats]:
    """Each track's chi2 / ndf. Its floor keeps a track that lies on a helix by chance from counting too much."""
    own = [np.mean(part**2, axis=1) for part in pulls]
    floor = 0.3 * np.median(np.concatenate(own)) + 1e-12
    return [part + floor for part in own]


def _logarithms(pulls: Sequence[Floats]) -> Floats:
    """Of each track's chi2 / ndf, so that neither the scale of the errors nor a few bad tracks count."""
    return np.log(np.concatenate(_variances(pulls)))


def _cost(pulls: Sequence[Floats]) -> float:
    return float(_logarithms(pulls).mean())


def _descend(
    pulls: Callable[[Floats], list[Floats]], at: Floats, free: int, bounds: tuple[Floats, Floats]
) -> tuple[Floats, list[Floats]]:
    """Levenberg-Marquardt in the first `free` parameters, with the weights under which it minimises `_cost`."""
    now = pulls(at)
    for _ in range(_STEPS):
        pairs = zip(now, _variances(now), strict=True)
        weights = np.concatenate([np.repeat((own * part.shape[1]) ** -0.5, part.shape[1]) for part, own in pairs])
        flat = weights * np.concatenate(now, axis=None)
        nudged = [np.concatenate(pulls(at + _DIFFERENCE * axis), axis=None) for axis in np.eye(len(at))[:free]]
        slopes = (weights * np.array(nudged) - flat) / _DIFFERENCE
        normal, before = slopes @ slopes.T, _cost(now)
        for damping in _DAMPINGS:
            step = np.linalg.lstsq(normal + damping * np.diag(np.diag(normal)), -slopes @ flat)[0]
            trial = np.clip(at + np.pad(step, (0, len(at) - free)), *bounds)
            if _cost(there := pulls(trial)) < before:
                at, now = trial, there
                break
        if before - _cost(now) < 0.1 * _LEAST_GAIN:
            break
    return at, now
