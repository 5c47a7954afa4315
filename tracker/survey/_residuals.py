"""How far the hits of tracks lie from a helix, and how each error and kink would move them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracker.physics import GEV_PER_TESLA_CM, Floats


@dataclass(frozen=True)
class Residuals:
    """For tracks (first axis) of n hits each. The 2n residuals are those across the track, then those in z."""

    values: Floats
    helix: Floats
    """Their derivatives by the five parameters of the helix."""
    sources: Floats
    """Their derivatives by 4n angles and shifts: at each hit its two errors, and its two kinks."""
    momentum: Floats
    incidence: Floats
    """The cosine of the angle between the track and the normal of each layer."""


def curvature(plane: NDArray[np.complex128]) -> Floats:
    """Of the circle through three points (last axis) x + iy; positive if anticlockwise, and never quite zero."""
    a, b, c = np.moveaxis(plane, -1, 0)
    value = 2 * np.sin(np.angle((c - b) * np.conj(b - a))) / np.maximum(np.abs(c - a), 1e-9)
    return np.where(np.abs(value) < 1e-6, 1e-6, value)


def find_residuals(plane: NDArray[np.complex128], z: Floats, on_disc: NDArray[np.bool_], bz: float) -> Residuals:
    """Linearise about the helix through the first, middle and last hit. Arguments are by (track, hit), inside out."""
    k = curvature(plane[:, [0, plane.shape[1] // 2, -1]])[:, None]
    chord = plane[:, -1:] - plane[:, :1]
    first_heading = chord / np.abs(chord) * np.exp(-1j * np.arcsin(np.clip(k * np.abs(chord) / 2, -1, 1)))
    spoke = 1 + 1j * k * (plane - plane[:, :1]) / first_heading  # from the centre, in units of the first hit's spoke
    turn = np.angle(spoke)
    path = turn / k
    slope = (z[:, -1:] - z[:, :1]) / path[:, -1:]
    secant = np.hypot(1, slope)
    values = np.concatenate([(1 - np.abs(spoke)) / k, z - z[:, :1] - slope * path], axis=1)

    def seen(shift: NDArray[np.complex128], in_z: Floats | float = 0.0) -> Floats:
        """The residuals that a shift (along + i across the track) leaves, by (track, residual, cause)."""
        return np.concatenate([shift.imag, in_z - slope[..., None] * shift.real], axis=1)

    # From each hit (last axis) to those after it.
    lever, bend = np.maximum(path[:, :, None] - path[:, None, :], 0), k[..., None]
    by_azimuth = (1 - np.exp(-1j * bend * lever)) / bend
    by_curvature = (lever + 1j * by_azimuth) / bend
    azimuth = seen(by_azimuth * secant[..., None])
    dip = seen(by_curvature * bend * slope[..., None], lever * secant[..., None] ** 2)

    outward = plane / np.abs(plane) / (first_heading * np.exp(1j * turn))
    own = np.eye(plane.shape[1])
    around = seen(1j * outward[..., None] * own)
    along = seen((outward * on_disc)[..., None] * own, ~on_disc[..., None] * own)

    sideways = seen(1j * np.exp(-1j * turn)[..., None])
    raised = seen(np.zeros_like(turn, complex)[..., None], 1.0)
    helix = [sideways, raised, azimuth[..., :1], dip[..., :1], seen(by_curvature[..., :1])]
    return Residuals(
        values,
        np.concatenate(helix, axis=2),
        np.concatenate([around, along, azimuth, dip], axis=2),
        GEV_PER_TESLA_CM * np.abs(bz / k) * secant,
        np.maximum(np.abs(np.where(on_disc, slope, outward.real)) / secant, 0.05),
    )
