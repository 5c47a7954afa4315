"""Smearing turns true positions into measured ones, by each hit's own errors or else its layer's resolution.

A hit's shift depends on the seed and its index alone. It takes only integer arithmetic, + - * / and sqrt,
so it is the same on every machine and with every version of NumPy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats
from tracker.config import Layer
from tracker.data import Frames
from tracker.detector._surfaces import are_discs, radius

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # This is the step of the generator SplitMix64.
_WORDS = 6  # A deviate takes so many words of 64 bits, and can then reach 8 sigma.
_TERMS = 4 * _WORDS


def _mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """This is the output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def normal_deviates(seed: int, counter: NDArray[np.int64]) -> NDArray[np.float64]:
    """Sums 24 uniform 16-bit numbers, scaled to mean 0 and width 1. That is nearly Gaussian, and needs no logarithm."""
    state = _mix(np.array([seed], np.uint64)) + counter.astype(np.uint64) * np.uint64(_WORDS) * _GOLDEN
    total = np.zeros(len(counter), np.int64)
    for _ in range(_WORDS):
        state += _GOLDEN
        for quarter in _mix(state).view(np.uint16).reshape(-1, 4).T:
            total += quarter
    return np.asarray((total - _TERMS * 65535 / 2) / np.sqrt(_TERMS * (65536**2 - 1) / 12))


def _turned(a: Floats, b: Floats, angle: NDArray[np.float32] | None) -> tuple[Floats, Floats]:
    """Turns the vectors (a, b) from the first axis towards the second."""
    if angle is None or not angle.any():
        return a, b
    # Sine and cosine are rounded to float32, since their last bits differ between platforms.
    sine, cosine = (function(angle, dtype=np.float64).astype(np.float32) for function in (np.sin, np.cos))
    return a * cosine - b * sine, a * sine + b * cosine


def smear(frames: Frames, layers: Sequence[Layer], seed: int) -> Frames:
    """Shifts each hit along its sensor's directions u and v. Hits with no layer stay."""
    index = frames.indices()
    # NO_LAYER picks the last row.
    sigma_u, sigma_v = np.array([*(layer.resolution for layer in layers), (0.0, 0.0)])[frames.layer].T
    own_u, own_v = (frames.optional.get(name, np.zeros(1)) for name in ("sigma_u", "sigma_v"))
    sigma_u, sigma_v = np.where(own_u > 0, own_u, sigma_u), np.where(own_v > 0, own_v, sigma_v)
    is_disc = np.append(are_discs(layers), False)[frames.layer]
    u, v = sigma_u * normal_deviates(seed, 2 * index), sigma_v * normal_deviates(seed, 2 * index + 1)
    # The turns that take the layer's axes to the sensor's act on a shift in the opposite order.
    through: Floats = np.zeros(1)
    v, through = _turned(v, through, frames.optional.get("tilt_v"))
    u, through = _turned(u, through, frames.optional.get("tilt_u"))
    u, v = _turned(u, v, frames.optional.get("strip_angle"))
    r = np.maximum(radius(frames.x, frames.y), 1e-30)
    cos, sin = frames.x / r, frames.y / r
    outward = np.where(is_disc, v, through)
    return replace(
        frames,
        x=(frames.x + (outward * cos - u * sin)).astype(np.float32),
        y=(frames.y + (outward * sin + u * cos)).astype(np.float32),
        z=(frames.z + np.where(is_disc, through, v)).astype(np.float32),
    )
