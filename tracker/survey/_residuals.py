"""How far the hits of tracks lie from a helix, and what errors, scattering and the field would add to that."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracker.arrays import Floats, Integers, Mask, Points
from tracker.physics import circle_curvature, pt_of

FieldShape = Callable[[Floats, Floats, Floats], tuple[Floats, Floats, Floats]]
"""From x, y and z to the field's components, as shares of its central value."""


@dataclass(frozen=True)
class TrackHits:
    """The hits of all tracks, `counts[i]` for track `i`, inside out."""

    counts: Integers
    xy: Points
    z: Floats
    layer: Integers

    @cached_property
    def first(self) -> Integers:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def track(self) -> Integers:
        """The track of each hit."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def radius(self) -> Floats:
        """Of curvature."""
        rows = np.stack([self.first, self.first + self.counts // 2, self.first + self.counts - 1], axis=1)
        return 1 / np.abs(curvature(self.xy[rows]))

    def stiff(self, per_layer: int) -> Mask:
        """Mark up to `per_layer` of the stiffer half of each layer's tracks: their mass matters least."""
        chosen = np.zeros(len(self.counts), bool)
        for layer in np.unique(self.layer):
            tracks = np.unique(self.track[self.layer == layer])
            tracks = tracks[self.radius[tracks] >= np.median(self.radius[tracks])]
            chosen[tracks[:: math.ceil(len(tracks) / per_layer)]] = True
        return chosen

    def by_length(self, chosen: Mask, longest: int) -> Iterator[Integers]:
        """The rows of the hits of the chosen tracks, as (track, hit) tables. Longer tracks come in pieces."""
        for count in np.unique(self.counts[chosen]):
            rows = self.first[chosen & (self.counts == count), None] + np.arange(count)
            yield from np.array_split(rows, math.ceil(count / longest), axis=1)


_LEAST_INCIDENCE = 0.05  # a track that grazes a layer would meet unbounded material
_LEAST_TURN = 0.1  # of the central field's, so that a track far outside a coil keeps a momentum
_LEAST_CURVATURE = 1e-6  # 1/cm; paths are angles divided by it


@dataclass(frozen=True)
class Residuals:
    """For tracks (first axis) of n hits each. The 2n residuals are those across the track, then those in z."""

    values: Floats
    helix: Floats
    """Their derivatives by the five parameters of the helix."""
    sources: Floats
    """Their derivatives by 4n angles and shifts: at each hit its two errors, and its two scattering angles."""
    momentum: Floats
    incidence: Floats
    """The cosine of the angle between the track and the normal of each layer."""
    xy: Points
    z: Floats
    heading: Points
    path: Floats
    k: Floats
    tan_lambda: Floats

    @cached_property
    def blind(self) -> Floats:
        """The combinations of residuals that no change of the helix can mimic. Only they tell anything."""
        return np.asarray(np.linalg.qr(self.helix, mode="complete").Q[..., self.helix.shape[2] :].mT)

    def in_field(self, shape: FieldShape) -> "Residuals":
        """Without what such a field adds, to first order in its change along the track. With b the shape,

        dphi/ds = k (b_z - t b_along),  dt/ds = -k b_left sec^2.
        """
        bx, by, bz = shape(self.xy.real, self.xy.imag, self.z)
        across, steps = (bx + 1j * by) / self.heading, np.diff(self.path, axis=1)

        def kinks(rate: Floats) -> Floats:
            """At the hits, which move them as a rate does that is linear in between."""
            early, late = steps * (2 * rate[:, :-1] + rate[:, 1:]) / 6, steps * (rate[:, :-1] + 2 * rate[:, 1:]) / 6
            return np.asarray(np.pad(early, [(0, 0), (0, 1)]) + np.pad(late, [(0, 0), (1, 0)]))

        turn = bz - self.tan_lambda * across.real
        mean = np.maximum(kinks(turn).sum(axis=1, keepdims=True) / self.path[:, -1:], _LEAST_TURN)
        in_azimuth = kinks(self.k * (turn / mean - 1)) / np.hypot(1, self.tan_lambda)
        angles = np.concatenate([in_azimuth, kinks(-self.k / mean * across.imag)], axis=1)
        moved = (self.sources[..., angles.shape[1] :] @ angles[..., None])[..., 0]
        return replace(self, values=self.values - moved, momentum=self.momentum * mean)


def curvature(xy: Points) -> Floats:
    """Of the circle through three points (last axis) x + iy; positive if anticlockwise, and never quite zero."""
    value = circle_curvature(*np.moveaxis(xy, -1, 0))
    return np.where(np.abs(value) < _LEAST_CURVATURE, _LEAST_CURVATURE, value)


def find_residuals(xy: Points, z: Floats, on_disc: Mask, bz: float) -> Residuals:
    """Linearise about the helix through the first, middle and last hit. Arguments are by (track, hit), inside out."""
    k = curvature(xy[:, [0, xy.shape[1] // 2, -1]])[:, None]
    chord = xy[:, -1:] - xy[:, :1]
    first_heading = chord / np.abs(chord) * np.exp(-1j * np.arcsin(np.clip(k * np.abs(chord) / 2, -1, 1)))
    spoke = 1 + 1j * k * (xy - xy[:, :1]) / first_heading  # from the centre, in units of the first hit's spoke
    turn = np.angle(spoke)
    path = turn / k
    tan_lambda = (z[:, -1:] - z[:, :1]) / path[:, -1:]
    secant = np.hypot(1, tan_lambda)
    values = np.concatenate([(1 - np.abs(spoke)) / k, z - z[:, :1] - tan_lambda * path], axis=1)

    def seen(shift: Points, in_z: Floats | float = 0.0) -> Floats:
        """The residuals that a shift (along + i across the track) leaves, by (track, residual, cause)."""
        return np.concatenate([shift.imag, in_z - tan_lambda[..., None] * shift.real], axis=1)

    # From each hit (last axis) to those after it.
    lever, k_by_hit = np.maximum(path[:, :, None] - path[:, None, :], 0), k[..., None]
    by_azimuth = (1 - np.exp(-1j * k_by_hit * lever)) / k_by_hit
    by_curvature = (lever + 1j * by_azimuth) / k_by_hit
    azimuth = seen(by_azimuth * secant[..., None])
    dip = seen(by_curvature * k_by_hit * tan_lambda[..., None], lever * secant[..., None] ** 2)

    outward = xy / np.abs(xy) / (first_heading * np.exp(1j * turn))
    own = np.eye(xy.shape[1])
    around = seen(1j * outward[..., None] * own)
    along = seen((outward * on_disc)[..., None] * own, ~on_disc[..., None] * own)

    sideways = seen(1j * np.exp(-1j * turn)[..., None])
    raised = seen(np.zeros_like(turn, complex)[..., None], 1.0)
    helix = [sideways, raised, azimuth[..., :1], dip[..., :1], seen(by_curvature[..., :1])]
    return Residuals(
        values,
        np.concatenate(helix, axis=2),
        np.concatenate([around, along, azimuth, dip], axis=2),
        pt_of(1 / np.abs(k), bz) * secant,
        np.maximum(np.abs(np.where(on_disc, tan_lambda, outward.real)) / secant, _LEAST_INCIDENCE),
        xy,
        z,
        first_heading * np.exp(1j * turn),
        path,
        k,
        tan_lambda,
    )
