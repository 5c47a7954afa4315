"""Resolution, material and inefficiency of every layer, from the hits of tracks."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats, Integers
from tracker.config import Layer
from tracker.detector import are_discs, clear_of_ends, depth_and_span
from tracker.physics import PION_MASS, scattering_angle
from tracker.survey._residuals import FieldShape, Residuals, TrackHits, find_residuals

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


def residuals_of(layers: Sequence[Layer], tracks: TrackHits, bz: float) -> list[tuple[Integers, Residuals]]:
    """Of enough stiff tracks, in groups of one length, each with the layers of its hits."""
    on_disc = are_discs(layers)
    chosen = tracks.stiff(max(_FEWEST_PER_LAYER, int(_HITS / max(len(layers), tracks.counts.mean() ** 2))))
    return [
        (tracks.layer[rows], find_residuals(tracks.xy[rows], tracks.z[rows], on_disc[tracks.layer[rows]], bz))
        for rows in tracks.by_length(chosen, _LONGEST)
    ]


def sizes_of(layers: Sequence[Layer]) -> Floats:
    """Rows: the variance around, the variance along, the thickness."""
    values = [[layer.resolution[0] ** 2, layer.resolution[1] ** 2, layer.material] for layer in layers]
    return np.asarray(np.clip(np.transpose(values), *_LIMITS))


def blind_sources(values: Floats, layer: Integers, tracks: Residuals) -> Floats:
    """What one sigma of each error and of each scattering angle adds to the combinations `tracks.blind`."""
    scattering = scattering_angle(tracks.momentum, PION_MASS, values[2, layer] / tracks.incidence)
    sizes = np.concatenate([np.sqrt(values[0, layer]), np.sqrt(values[1, layer]), scattering, scattering], axis=1)
    return np.asarray(tracks.blind @ (tracks.sources * sizes[:, None, :]))


def calibrate(
    layers: Sequence[Layer], tracks: TrackHits, bz: float, shape: FieldShape | None = None
) -> tuple[Layer, ...]:
    """The resolutions and thicknesses under which the residuals of the tracks are most likely.

    The covariance of a track's residuals is linear in the squared resolutions and the thicknesses, so Fisher scoring
    of the restricted likelihood finds them all together. Scattering falls with momentum and resolution does not, which
    tells them apart.
    """
    groups = [(layer, own.in_field(shape) if shape else own) for layer, own in residuals_of(layers, tracks, bz)]
    prior = np.kron(np.diag(_LIKENESS), _laplacian(layers))
    values = sizes_of(layers)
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
    parameter = np.concatenate([layer + row * values.shape[1] for row in (0, 1, 2, 2)], axis=1)
    sources, residuals = blind_sources(values, layer, tracks), tracks.blind @ tracks.values[..., None]
    weighted = np.linalg.solve(sources @ sources.mT, sources)
    estimates, overlap = (weighted.mT @ residuals)[..., 0] ** 2, sources.mT @ weighted
    expected = np.diagonal(overlap, axis1=1, axis2=2)

    # Wrong hits, heavy particles and hard scatters make tails that must not count.
    chi2 = estimates.sum(axis=1)
    good = chi2 <= (_OUTLIER[0] + _OUTLIER[1] / sources.shape[1]) * np.median(chi2)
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
