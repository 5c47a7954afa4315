"""Resolution and material of every layer, as the most likely ones for the residuals of tracks.

The covariance of a track's residuals is linear in the squared resolutions and the thicknesses, so Fisher scoring of
the restricted likelihood finds them all together. Errors stay as momentum rises and kinks shrink: that parts them.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.config import Layer
from tracker.physics import PION_MASS, Floats, Integers, scattering_angle
from tracker.survey._residuals import Residuals, find_residuals
from tracker.survey._tracks import TrackHits

_HITS = 30_000  # about as many are used; more would add time, and no precision that matters
_LONGEST = 24  # hits of a track that are taken together; the cost goes as the cube
_STEPS = 12
_LARGEST_PULL = 3.0
_LIMITS = np.array([[2e-4**2, 2e-4**2, 2e-4], [5.0**2, 5.0**2, 1.0]])[..., None]
# Where tracks say little, as of the outermost layer's material, a layer is taken to be like its neighbours.
_LIKENESS = np.array([1.0, 0.5, 3.0])  # 1 / variance of the logarithm of their ratio
_DAMPING = 0.1


def calibrate(layers: Sequence[Layer], tracks: TrackHits, bz: float) -> tuple[Layer, ...]:
    on_disc = np.array([layer.is_disc for layer in layers])
    chosen = tracks.stiff(max(100, int(_HITS / max(len(layers), tracks.counts.mean() ** 2))))
    groups = [
        (tracks.layer[rows], find_residuals(tracks.plane[rows], tracks.z[rows], on_disc[tracks.layer[rows]], bz))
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
        before, values = values, np.clip(values * np.clip(1 + step, 0.15, 4), *_LIMITS)
        if np.abs(np.log(values / before)).max() < 0.1:
            break
    return tuple(
        replace(layer, resolution=(float(np.sqrt(around)), float(np.sqrt(along))), material=float(thickness))
        for layer, (around, along, thickness) in zip(layers, values.T, strict=True)
    )


def _add_likelihood(values: Floats, layer: Integers, tracks: Residuals, gradient: Floats, information: Floats) -> None:
    """Add the derivatives by the logarithms of `values`, for tracks of one length."""
    kink = scattering_angle(tracks.momentum, PION_MASS, values[2, layer] / tracks.incidence)
    sizes = np.concatenate([np.sqrt(values[0, layer]), np.sqrt(values[1, layer]), kink, kink], axis=1)
    parameter = np.concatenate([layer + row * values.shape[1] for row in (0, 1, 2, 2)], axis=1)
    # Only combinations of residuals that no change of the helix can mimic tell anything.
    blind = np.linalg.qr(tracks.helix, mode="complete").Q[..., tracks.helix.shape[2] :].mT
    sources, residuals = blind @ (tracks.sources * sizes[:, None, :]), blind @ tracks.values[..., None]
    weighted = np.linalg.solve(sources @ sources.mT, sources)
    estimates, overlap = (weighted.mT @ residuals)[..., 0] ** 2, sources.mT @ weighted
    expected = np.diagonal(overlap, axis1=1, axis2=2)

    # Wrong hits, heavy particles and hard scatters make tails that must not count.
    chi2 = estimates.sum(axis=1)
    good = chi2 <= (2 + 12 / blind.shape[1]) * np.median(chi2)
    excess = (np.minimum(estimates, _LARGEST_PULL**2 * expected) - expected)[good]
    parameter = parameter[good]
    pair = parameter[:, :, None] * values.size + parameter[:, None, :]
    gradient += np.bincount(parameter.ravel(), excess.ravel(), values.size) / 2
    information += np.bincount(pair.ravel(), overlap[good].ravel() ** 2, values.size**2).reshape(values.size, -1) / 2


def _laplacian(layers: Sequence[Layer]) -> Floats:
    """Of the shortest tree that joins the centres of all layers in the r-z plane."""
    centres = np.array([complex(sum(layer.r), sum(layer.z) / 4) for layer in layers])
    distance = np.abs(centres[:, None] - centres)
    links, joined = np.zeros_like(distance), np.arange(len(layers)) == 0
    while not joined.all():
        inside, outside = divmod(int(np.where(joined[:, None] & ~joined, distance, np.inf).argmin()), len(layers))
        links[inside, outside] = links[outside, inside] = joined[outside] = True
    return np.asarray(np.diag(links.sum(axis=1)) - links)
