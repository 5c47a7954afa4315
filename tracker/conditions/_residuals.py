"""How far the hits of tracks lie from a helix, and what errors, scattering and the field would add to that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracker.arrays import Floats, Integers, Points
from tracker.conditions._track_hits import Sensors, TrackHits, curvature
from tracker.config import Layer
from tracker.detector import are_discs
from tracker.physics import pt_of

FieldShape = Callable[[Floats, Floats, Floats], tuple[Floats, Floats, Floats]]
"""It takes x, y and z, and returns the field's components as shares of its central value."""

_LEAST_INCIDENCE = 0.05  # A track that grazes a layer would meet unbounded material.
_LEAST_TURN = 0.1  # A track far outside a coil keeps a momentum if it sees at least this share of the central field.


@dataclass(frozen=True)
class _Helices:
    """Each passes through the first, the middle and the last hit of its track. Arrays are by (track, hit)."""

    xy: Points
    z: Floats
    k: Floats
    tan_lambda: Floats
    path: Floats
    heading: Points
    across: Floats
    """The hit lies so many cm to the left of the helix."""
    above: Floats

    @classmethod
    def through(cls, xy: Points, z: Floats) -> "_Helices":
        k = curvature(xy[:, [0, xy.shape[1] // 2, -1]])[:, None]
        chord = xy[:, -1:] - xy[:, :1]
        first_heading = chord / np.abs(chord) * np.exp(-1j * np.arcsin(np.clip(k * np.abs(chord) / 2, -1, 1)))
        spoke = 1 + 1j * k * (xy - xy[:, :1]) / first_heading  # It leads from the centre, and is 1 at the first hit.
        turn = np.angle(spoke)
        path = turn / k
        tan_lambda = (z[:, -1:] - z[:, :1]) / path[:, -1:]
        across, above = (1 - np.abs(spoke)) / k, z - z[:, :1] - tan_lambda * path
        return cls(xy, z, k, tan_lambda, path, first_heading * np.exp(1j * turn), across, above)

    def seen(self, xy: Points, z: Floats) -> tuple[Floats, Floats]:
        """Return what a shift of each hit adds to `across` and to `above`."""
        shift = xy / self.heading
        return shift.imag, z - self.tan_lambda * shift.real


@dataclass(frozen=True)
class Residuals:
    """These belong to tracks (first axis) of n hits each. The 2n residuals are those across the track, then in z."""

    values: Floats
    helix: Floats
    """These are their derivatives by the five parameters of the helix."""
    sources: Floats
    """These are their derivatives by six things at each hit, by (track, residual, thing, hit): its errors along u and
    v, its two scattering angles, and its displacements across the track, sideways and upwards."""
    tightening: Floats
    """These are their derivatives by the logarithm of the curvature after each hit."""
    layer: Integers
    sigma: Floats
    """These are the hits' own errors, as `Sensors` has them."""
    momentum: Floats
    incidence: Floats
    """This is the cosine of the angle between the track and the normal of each layer."""
    reference: _Helices

    @cached_property
    def blind(self) -> Floats:
        """No change of the helix can mimic these combinations of residuals, so only they tell anything."""
        return np.asarray(np.linalg.qr(self.helix, mode="complete").Q[..., self.helix.shape[2] :].mT)

    @cached_property
    def blind_sources(self) -> Floats:
        """This is what each source adds to the combinations `blind`, with the things and hits on one axis."""
        return np.asarray(self.blind @ self.sources.reshape(*self.values.shape, -1))

    def in_field(self, shape: FieldShape) -> "Residuals":
        """Take away what such a field adds, to first order in its change along the track. With b the shape,

        dphi/ds = k (b_z - t b_along),  dt/ds = -k b_left sec^2.
        """
        on = self.reference
        bx, by, bz = shape(on.xy.real, on.xy.imag, on.z)
        across, steps = (bx + 1j * by) / on.heading, np.diff(on.path, axis=1)

        def kinks(rate: Floats) -> Floats:
            """Return the angles at the hits that move them as a rate does that is linear in between."""
            early, late = steps * (2 * rate[:, :-1] + rate[:, 1:]) / 6, steps * (rate[:, :-1] + 2 * rate[:, 1:]) / 6
            return np.asarray(np.pad(early, [(0, 0), (0, 1)]) + np.pad(late, [(0, 0), (1, 0)]))

        turn = bz - on.tan_lambda * across.real
        mean = np.maximum(kinks(turn).sum(axis=1, keepdims=True) / on.path[:, -1:], _LEAST_TURN)
        in_azimuth = kinks(on.k * (turn / mean - 1)) / np.hypot(1, on.tan_lambda)
        angles = np.stack([in_azimuth, kinks(-on.k / mean * across.imag)], axis=1)
        moved = np.einsum("trah,tah->tr", self.sources[:, :, 2:4], angles)
        return replace(self, values=self.values - moved, momentum=self.momentum * mean)


def find_residuals(tracks: TrackHits, rows: Integers, layers: Sequence[Layer], bz: float) -> Residuals:
    """Linearise about a helix through the hits. `rows` lists the hits by (track, hit), from the inside out."""
    layer, sensors = tracks.layer[rows], tracks.sensors[rows]
    sigma = np.where(sensors.sigma > 0, sensors.sigma, np.array([own.resolution for own in layers])[layer])
    on, slid = _along_strips(tracks.xy[rows], tracks.z[rows], sensors, sigma)
    k, t, secant = on.k[..., None], on.tan_lambda[..., None], np.hypot(1, on.tan_lambda)
    u, v = (on.seen(sensors.xy[..., axis], sensors.z[..., axis]) for axis in (0, 1))
    values = np.concatenate([on.across - slid * v[0], on.above - slid * v[1]], axis=1)

    def seen(shift: Points, in_z: Floats | float = 0.0) -> Floats:
        """Return the residuals that a shift (along + i across the track) leaves, by (track, residual, cause)."""
        return np.concatenate([shift.imag, in_z - t * shift.real], axis=1)

    def at_own_hit(across: Floats, above: Floats) -> Floats:
        return np.concatenate([part[..., None] * np.eye(rows.shape[1]) for part in (across, above)], axis=1)

    # A lever leads from each hit (last axis) to those after it.
    lever = np.maximum(on.path[:, :, None] - on.path[:, None, :], 0)
    by_azimuth = (1 - np.exp(-1j * k * lever)) / k
    by_curvature = (lever + 1j * by_azimuth) / k
    azimuth = seen(by_azimuth * secant[..., None])
    dip = seen(by_curvature * k * t, lever * secant[..., None] ** 2)
    one = np.ones(rows.shape)
    displaced = at_own_hit(one, 0 * one), at_own_hit(0 * one, secant * one)

    sideways = seen(1j * (on.heading[:, :1] / on.heading)[..., None])
    raised = seen(np.zeros_like(on.heading)[..., None], 1.0)
    helix = [sideways, raised, azimuth[..., :1], dip[..., :1], seen(by_curvature[..., :1])]
    facing = np.where(are_discs(layers)[layer], on.tan_lambda, (on.xy / np.abs(on.xy) / on.heading).real)
    return Residuals(
        values,
        np.concatenate(helix, axis=2),
        np.stack([at_own_hit(*u), at_own_hit(*v), azimuth, dip, *displaced], axis=2),
        seen(by_curvature * k),
        layer,
        sensors.sigma,
        pt_of(1 / np.abs(on.k), bz) * secant,
        np.maximum(np.abs(facing) / secant, _LEAST_INCIDENCE),
        on,
    )


_LONG_STRIP = 0.2  # Over fewer cm, no track curves away from its tangent by as much as a sensor resolves.
_SLIDES = 3
_FARTHEST_SLIDE = 3.0  # A hit slides by up to so many of its errors.
_DIP_ERROR = 0.005  # Scattering takes a track off its line in z by about this share of its path.


def _along_strips(xy: Points, z: Floats, sensors: Sensors, sigma: Floats) -> tuple[_Helices, Floats]:
    """Slide each long strip's hit to where the track crosses it. Return the helices, and how far each hit has slid.

    The centre of a strip may lie 10 cm from the track, which curves too much over that distance to be linearised.
    """
    on, slid = _Helices.through(xy, z), np.zeros(z.shape)
    reach = _FARTHEST_SLIDE * sigma[..., 1] * (sigma[..., 1] > _LONG_STRIP)
    for _ in range(_SLIDES if reach.any() else 0):
        per_cm = on.seen(sensors.xy[..., 1], sensors.z[..., 1])[1]
        weight = 1 / (np.hypot(sigma[..., 1] * per_cm, _DIP_ERROR * on.path) ** 2 + sigma[..., 0] ** 2)
        weight /= weight.sum(axis=1, keepdims=True)
        # A straight line is fitted to z against the path, for the hits at their centres.
        path, off = (own - np.sum(weight * own, axis=1, keepdims=True) for own in (on.path, on.above - slid * per_cm))
        off -= path * (np.sum(weight * path * off, axis=1) / np.sum(weight * path**2, axis=1))[:, None]
        slid = np.clip(-off * per_cm / (per_cm**2 + _LEAST_INCIDENCE**2), -reach, reach)
        on = _Helices.through(xy + slid * sensors.xy[..., 1], z + slid * sensors.z[..., 1])
    return on, slid
