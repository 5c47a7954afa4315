"""The beam spot, from where tracks pass the axis."""

from collections.abc import Sequence

import numpy as np

from tracker._frames import Frames
from tracker._output import Columns
from tracker.config._schema import Beam, Layer
from tracker.simulation._physics import Floats

_SIGMA_PER_MEDIAN = 1.4826  # of the absolute value of a Gaussian
FEWEST_FRAMES = 3
"""To measure the length of the beam spot from."""


def guess_beam(layers: Sequence[Layer], frames: Frames) -> Beam:
    """A wide beam spot, which holds the true one: hits on the innermost cylinder spread further than collisions do."""
    inner = min(range(len(layers)), key=lambda number: (layers[number].is_disc, layers[number].r[0]))
    sigma_xy = 0.02 * layers[inner].r[0]
    if layers[inner].is_disc:
        return Beam(sigma_xy=sigma_xy, sigma_z=0.15 * min(abs(layer.position) for layer in layers))
    z = frames.z[frames.layer == inner].astype(np.float64)
    return Beam(sigma_xy=sigma_xy, sigma_z=max(_spread(z), layers[inner].r[0]))


def measure_beam(guess: Beam, tracks: Columns) -> Beam:
    """A centre that is compatible with zero is zero, and a size errs on the large side."""
    variance = tracks["cov"][:, 0].astype(np.float64)
    best = variance <= np.median(variance)
    (x, y), sigma_xy = _across(tracks["dca_xy"][best].astype(np.float64), tracks["phi"][best], variance[best])

    # The tracks of a frame may all have one vertex, so each frame counts once.
    _, frame, sizes = np.unique(tracks["frame"][best], return_inverse=True, return_counts=True)
    z0, weights, count = tracks["z0"][best].astype(np.float64), 1 / sizes[frame], len(sizes)
    if count < FEWEST_FRAMES:
        return Beam(x, y, guess.z, sigma_xy, guess.sigma_z)
    low, centre, high = np.quantile(z0, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
    if abs(centre) < 4 * (high - low) / 2.563 / np.sqrt(count):
        centre = 0.0
    sigma_z = np.sqrt(np.average((np.clip(z0, 2 * low - high, 2 * high - low) - centre) ** 2, weights=weights))
    return Beam(x, y, float(centre), sigma_xy, max(float(sigma_z * (1 + 1.5 / np.sqrt(count))), 1e-3))


def _across(dca: Floats, phi: Floats, variance: Floats) -> tuple[list[float], float]:
    """Fit dca = y cos(phi) - x sin(phi), giving little weight to the tracks of decays."""
    design = np.stack([-np.sin(phi), np.cos(phi)], axis=1).astype(np.float64)
    miss = dca
    for _ in range(10):
        weights = 1 / np.hypot(2 * _spread(miss) + 1e-6, miss)
        centre = np.linalg.lstsq(design * weights[:, None], dca * weights)[0]
        miss = dca - design @ centre
    centre[np.abs(centre) < 0.3 * _spread(miss) + 5 * _spread(miss) / np.sqrt(len(miss))] = 0
    # A beam much thinner than the tracks' error looks like any other such beam.
    error = float(np.median(variance))
    return centre.tolist(), float(np.sqrt(max(_spread(miss) ** 2 - error, error / 4)))


def _spread(values: Floats) -> float:
    return _SIGMA_PER_MEDIAN * float(np.median(np.abs(values)))
