"""Resolution, material and inefficiency of every layer, from the hits of tracks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats, Integers, Mask, Points
from tracker.config import Layer
from tracker.detector import are_discs, clear_of_ends, depth_and_span
from tracker.physics import PION_MASS, circle_curvature, pt_of, scattering_angle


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
    )


_HITS = 30_000  # about as many are used; more would add time, and no precision that matters
_LONGEST = 24  # hits of a track that are taken together; the cost goes as the cube
_FEWEST_PER_LAYER = 100  # tracks, however long they are
_STEPS = 12  # at most; a step may change a value by a factor within _STEP_RANGE, so that a poor start is soon left
_STEP_RANGE = (0.15, 4)
_CONVERGED = 0.1  # the largest change of a logarithm; windows need no better
_LARGEST_PULL = 3.0  # larger ones count as this, being tails
_OUTLIER = (2, 12)  # a track is left out above (a + b / ndf) times the median chi2; the tail is longer at a small ndf
# The least and the most, of the two variances in cm^2 and of x/X0. No real sensor lies outside.
_LIMITS = np.array([[2e-4**2, 2e-4**2, 2e-4], [5.0**2, 5.0**2, 1.0]])[..., None]
# Where tracks say little, as of the outermost layer's material, a layer is taken to be like its neighbours.
_LIKENESS = np.array([1.0, 0.5, 3.0])  # 1 / variance of the logarithm of their ratio
_DAMPING = 0.1  # keeps a value still where nothing measures it


def calibrate(layers: Sequence[Layer], tracks: TrackHits, bz: float) -> tuple[Layer, ...]:
    """The resolutions and thicknesses under which the residuals of the tracks are most likely.

    The covariance of a track's residuals is linear in the squared resolutions and the thicknesses, so Fisher scoring
    of the restricted likelihood finds them all together. Scattering falls with momentum and resolution does not, which
    tells them apart.
    """
    on_disc = are_discs(layers)
    chosen = tracks.stiff(max(_FEWEST_PER_LAYER, int(_HITS / max(len(layers), tracks.counts.mean() ** 2))))
    groups = [
        (tracks.layer[rows], find_residuals(tracks.xy[rows], tracks.z[rows], on_disc[tracks.layer[rows]], bz))
        for rows in tracks.by_length(chosen, _LONGEST)
    ]
    prior = np.kron(np.diag(_LIKENESS), _laplacian(layers))
    # Rows: the variance around, the variance along, the thickness.
    values = np.array([[layer.resolution[0] ** 2, layer.resolution[1] ** 2, layer.material] for layer in layers]).T
    values = np.clip(values, *_LIMITS)
    for _ in range(_STEPS):
        gradient, information = -prior @ np.log(values.ravel()), prior + _DAMPING * np.eye(values.size)
        for layer, residuals in groups:
            _add_likelihood(values, layer, residuals, gradient, information)
        step = np.linalg.solve(information, gradient).reshape(values.shape)
        before, values = values, np.clip(values * np.clip(1 + step, *_STEP_RANGE), *_LIMITS)
        if np.abs(np.log(values / before)).max() < _CONVERGED:
            break
    return tuple(
        replace(layer, resolution=(float(np.sqrt(around)), float(np.sqrt(along))), material=float(thickness))
        for layer, (around, along, thickness) in zip(layers, values.T, strict=True)
    )


def _add_likelihood(values: Floats, layer: Integers, tracks: Residuals, gradient: Floats, information: Floats) -> None:
    """Add the derivatives by the logarithms of `values`, for tracks of one length."""
    scattering = scattering_angle(tracks.momentum, PION_MASS, values[2, layer] / tracks.incidence)
    sizes = np.concatenate([np.sqrt(values[0, layer]), np.sqrt(values[1, layer]), scattering, scattering], axis=1)
    parameter = np.concatenate([layer + row * values.shape[1] for row in (0, 1, 2, 2)], axis=1)
    # Only combinations of residuals that no change of the helix can mimic tell anything.
    blind = np.linalg.qr(tracks.helix, mode="complete").Q[..., tracks.helix.shape[2] :].mT
    sources, residuals = blind @ (tracks.sources * sizes[:, None, :]), blind @ tracks.values[..., None]
    weighted = np.linalg.solve(sources @ sources.mT, sources)
    estimates, overlap = (weighted.mT @ residuals)[..., 0] ** 2, sources.mT @ weighted
    expected = np.diagonal(overlap, axis1=1, axis2=2)

    # Wrong hits, heavy particles and hard scatters make tails that must not count.
    chi2 = estimates.sum(axis=1)
    good = chi2 <= (_OUTLIER[0] + _OUTLIER[1] / blind.shape[1]) * np.median(chi2)
    excess = (np.minimum(estimates, _LARGEST_PULL**2 * expected) - expected)[good]
    parameter = parameter[good]
    pair = parameter[:, :, None] * values.size + parameter[:, None, :]
    gradient += np.bincount(parameter.ravel(), excess.ravel(), values.size) / 2
    information += np.bincount(pair.ravel(), overlap[good].ravel() ** 2, values.size**2).reshape(values.size, -1) / 2


def _laplacian(layers: Sequence[Layer]) -> Floats:
    """Of the shortest tree that joins the centres of all layers in the r-z plane."""
    # z counts a quarter: layers at one radius tend to have the same sensors, however far apart they are.
    centres = np.array([complex(sum(layer.r), sum(layer.z) / 4) for layer in layers])
    distance = np.abs(centres[:, None] - centres)
    links, joined = np.zeros_like(distance), np.arange(len(layers)) == 0
    while not joined.all():
        inside, outside = divmod(int(np.where(joined[:, None] & ~joined, distance, np.inf).argmin()), len(layers))
        links[inside, outside] = links[outside, inside] = joined[outside] = True
    return np.asarray(np.diag(links.sum(axis=1)) - links)


_EDGE = 0.03  # of a layer's length, within which a track may have passed outside it
_PRIOR_CROSSINGS = 30  # at the mean of all layers, which steady a layer that few tracks cross
_LEAST_INEFFICIENCY = 0.01  # even on a perfect layer, a hit may go to another track


def measure_inefficiency(layers: Sequence[Layer], tracks: TrackHits) -> tuple[Layer, ...]:
    """Only a layer between two hits can be judged; the first and last get the mean of the others."""
    r, z = np.abs(tracks.xy), tracks.z
    stiff = tracks.radius >= np.median(tracks.radius)
    step = np.flatnonzero((np.diff(tracks.track) == 0) & (np.diff(tracks.layer) != 0) & stiff[tracks.track[1:]])
    between = (step[:-1] + 1)[np.diff(tracks.track[step]) == 0]
    found, holes = np.zeros((2, len(layers)))
    for number, layer in enumerate(layers):
        depth, span = depth_and_span(layer.is_disc, r, z)
        low, high = np.sort([depth[step], depth[step + 1]], axis=0)
        over = step[(low < layer.depth[0]) & (high > layer.depth[1])]
        over = over[~np.isin(tracks.track[over], tracks.track[tracks.layer == number])]
        share = (layer.position - depth[over]) / (depth[over + 1] - depth[over])
        crossing = span[over] + share * (span[over + 1] - span[over])
        holes[number] = clear_of_ends(layer, crossing, _EDGE).sum()
        found[number] = clear_of_ends(layer, span[between[tracks.layer[between] == number]], _EDGE).sum()
    mean = holes.sum() / max(holes.sum() + found.sum(), 1)
    chances = np.maximum((holes + _PRIOR_CROSSINGS * mean) / (holes + found + _PRIOR_CROSSINGS), _LEAST_INEFFICIENCY)
    return tuple(replace(layer, inefficiency=float(chance)) for layer, chance in zip(layers, chances, strict=True))
