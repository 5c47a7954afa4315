"""The errors and the material under which the residuals of tracks are most likely.

The covariance of a track's residuals is linear in the squared errors and the thicknesses, so Fisher scoring of the
restricted likelihood finds them all together. Scattering falls with momentum and errors do not, which tells them apart.
"""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.conditions._residuals import Residuals, find_residuals
from tracker.conditions._track_hits import TrackHits
from tracker.config import Layer
from tracker.physics import PION_MASS, scattering_angle

AROUND, ALONG, MATERIAL, ALIGNMENT = range(4)
"""A table of sizes has these rows, and a column for each layer. It holds x/X0, and the errors squared in cm^2."""
_ROW_OF_SOURCE = np.array([AROUND, ALONG, MATERIAL, MATERIAL, ALIGNMENT, ALIGNMENT])
# No real sensor has a size below the first of these, or above the second.
_LIMITS = np.array([[2e-4**2, 2e-4**2, 2e-4, 1e-4**2], [5.0**2, 10.0**2, 1.0, 1.0]])[..., None]

_HITS = 30_000  # About so many are used. More would add time, and no precision that matters.
_LONGEST = 24  # So many hits of a track are taken together, since the cost goes as the cube.
_FEWEST_PER_LAYER = 100  # So many tracks are taken, however long they are.


def residuals_of(layers: Sequence[Layer], tracks: TrackHits, bz: float) -> list[Residuals]:
    """Return those of enough stiff tracks, in groups of one length."""
    chosen = tracks.stiff(max(_FEWEST_PER_LAYER, int(_HITS / max(len(layers), tracks.counts.mean() ** 2))))
    return [find_residuals(tracks, rows, layers, bz) for rows in tracks.by_length(chosen, _LONGEST)]


def sizes_of(layers: Sequence[Layer]) -> Floats:
    values = [[own.resolution[0] ** 2, own.resolution[1] ** 2, own.material, own.alignment**2] for own in layers]
    return np.asarray(np.clip(np.transpose(values), *_LIMITS))


def scaled_sources(sizes: Floats, tracks: Residuals) -> Floats:
    """Return what one sigma of each error and of each scattering angle adds to the combinations `tracks.blind`."""
    u, v, thickness, alignment = sizes[:, tracks.layer]
    u, v = np.where(tracks.sigma > 0, tracks.sigma, np.sqrt(np.stack([u, v], axis=-1))).transpose(2, 0, 1)
    scattering, shift = scattering_angle(tracks.momentum, PION_MASS, thickness / tracks.incidence), np.sqrt(alignment)
    return tracks.blind_sources * np.concatenate([u, v, scattering, scattering, shift, shift], axis=1)[:, None, :]


_STEPS = 12
_STEP_RANGE = (0.15, 4)  # A step may change a size by a factor within this range, so that a poor start is soon left.
_CONVERGED = 0.1  # No logarithm changes by more in the last step. Windows need no better.
# Where tracks say little, as of the outermost layer's material, a layer is taken to be like its neighbours.
_LIKENESS = np.array([1.0, 0.5, 3.0, 1.0])  # This is 1 / the variance of the logarithm of their ratio, for each row.
_DAMPING = 0.1  # It keeps a size still where nothing measures it.


def fit_sizes(layers: Sequence[Layer], groups: Sequence[Residuals], start: Floats, is_free: Mask) -> Floats:
    """Return the most likely table of sizes. Those that are not free stay as they are in `start`."""
    sizes, free = start, is_free.ravel()
    prior = np.zeros((*sizes.shape, *sizes.shape))
    for row, own in enumerate(map(np.flatnonzero, is_free)):
        prior[row, own[:, None], row, own] = _LIKENESS[row] * _laplacian([layers[number] for number in own])
    prior = prior.reshape(sizes.size, sizes.size)
    for _ in range(_STEPS):
        gradient, information = -prior @ np.log(sizes.ravel()), prior + _DAMPING * np.eye(sizes.size)
        for tracks in groups:
            _add_likelihood(sizes, tracks, gradient, information)
        step = np.zeros(sizes.shape)
        step[is_free] = np.linalg.solve(information[np.ix_(free, free)], gradient[free])
        before, sizes = sizes, np.clip(sizes * np.clip(1 + step, *_STEP_RANGE), *_LIMITS)
        if np.abs(np.log(sizes / before)).max() < _CONVERGED:
            break
    return sizes


_LARGEST_PULL = 3.0  # Larger ones are tails, and count as this.
_OUTLIER = (2, 12)  # A track is left out above (a + b / ndf) times the median chi2. The tail is longer at a small ndf.


def _add_likelihood(sizes: Floats, tracks: Residuals, gradient: Floats, information: Floats) -> None:
    """Add the derivatives by the logarithms of `sizes`, for tracks of one length."""
    parameter = (tracks.layer[:, None, :] + _ROW_OF_SOURCE[:, None] * sizes.shape[1]).reshape(len(tracks.layer), -1)
    sources, residuals = scaled_sources(sizes, tracks), tracks.blind @ tracks.values[..., None]
    weighted = np.linalg.solve(sources @ sources.mT, sources)
    estimates = (weighted.mT @ residuals)[..., 0] ** 2
    # Wrong hits, heavy particles and hard scatters make tails that must not count.
    chi2 = estimates.sum(axis=1)
    good = chi2 <= (_OUTLIER[0] + _OUTLIER[1] / sources.shape[1]) * np.median(chi2)
    # A hit's own error tells nothing about its layer's.
    counts = np.ones(parameter.shape, bool)
    counts[:, : tracks.sigma[0].size] = (tracks.sigma == 0).mT.reshape(len(counts), -1)
    counts, parameter = counts[good], parameter[good]
    overlap = (sources[good] * counts[:, None, :]).mT @ (weighted[good] * counts[:, None, :])
    expected = np.diagonal(overlap, axis1=1, axis2=2)
    excess = np.minimum(estimates[good], _LARGEST_PULL**2 * expected) - expected
    pair = parameter[:, :, None] * sizes.size + parameter[:, None, :]
    gradient += np.bincount(parameter.ravel(), excess.ravel(), sizes.size) / 2
    information += np.bincount(pair.ravel(), overlap.ravel() ** 2, sizes.size**2).reshape(sizes.size, -1) / 2


def _laplacian(layers: Sequence[Layer]) -> Floats:
    """Return that of the shortest tree that joins the centres of the layers in the r-z plane."""
    # z counts a quarter, since layers at one radius tend to have the same sensors, however far apart they are.
    centres = np.array([complex(sum(layer.r), sum(layer.z) / 4) for layer in layers])
    distance = np.abs(centres[:, None] - centres)
    links, joined = np.zeros_like(distance), np.arange(len(layers)) == 0
    while not joined.all():
        inside, outside = divmod(int(np.where(joined[:, None] & ~joined, distance, np.inf).argmin()), len(layers))
        links[inside, outside] = links[outside, inside] = joined[outside] = True
    return np.asarray(np.diag(links.sum(axis=1)) - links)
