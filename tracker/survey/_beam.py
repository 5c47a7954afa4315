"""The beam spot, from where tracks pass the axis."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.config import Beam, Layer
from tracker.data import Columns, Frames
from tracker.physics import Floats
from tracker.survey._beam_position import fit_beam

_SIGMA_PER_MEDIAN = 1.4826  # of the absolute value of a Gaussian
_DCA_VARIANCE, _Z0_VARIANCE = 0, 2  # places in `cov`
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
    x, y, sigma_xy = _across(guess, _most_precise(tracks, _DCA_VARIANCE, 0.1))
    z, sigma_z = _along(guess, _most_precise(tracks, _Z0_VARIANCE, 0.5))
    return Beam(x, y, z, sigma_xy, sigma_z)


def between_discs(beam: Beam, layers: Sequence[Layer]) -> Beam:
    """Layers have an order only as seen from between the nearest discs, so nearly all of the spot must lie there."""
    room = min((abs(layer.position - beam.z) for layer in layers if layer.is_disc), default=np.inf)
    return replace(beam, sigma_z=min(beam.sigma_z, max(room / 3, 1e-3)))


def _most_precise(tracks: Columns, variance: int, share: float) -> Columns:
    order = np.argsort(tracks["cov"][:, variance], kind="stable")
    return {name: column[order[: max(int(share * len(order)), 200)]] for name, column in tracks.items()}


def _along(guess: Beam, tracks: Columns) -> tuple[float, float]:
    """The centre and the size. The tracks of a frame may all have one vertex, so each frame counts once."""
    _, frame, sizes = np.unique(tracks["frame"], return_inverse=True, return_counts=True)
    z0, weights, count = tracks["z0"].astype(np.float64), 1 / sizes[frame], len(sizes)
    if count < FEWEST_FRAMES:
        return guess.z, guess.sigma_z
    low, centre, high = np.quantile(z0, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
    if abs(centre) < 1.5 * (high - low) / np.sqrt(count):
        centre = 0.0
    size = np.sqrt(np.average((np.clip(z0, 2 * low - high, 2 * high - low) - centre) ** 2, weights=weights))
    return float(centre), max(float(size * (1 + 1.5 / np.sqrt(count))), 1e-3)


def _across(guess: Beam, tracks: Columns) -> tuple[float, float, float]:
    """The centre and the size."""
    if (found := fit_beam(tracks)) is None:
        return guess.x, guess.y, guess.sigma_xy
    # A few large collisions can pull the centre by as much as the spot is wide.
    least = _spread(_miss(tracks, found.x, found.y))
    x = found.x if abs(found.x) > max(4 * found.x_error, least) else 0.0
    y = found.y if abs(found.y) > max(4 * found.y_error, least) else 0.0
    # A beam much thinner than the tracks' error looks like any other such beam.
    variance = float(np.median(tracks["cov"][:, _DCA_VARIANCE]))
    return x, y, float(np.sqrt(max(_spread(_miss(tracks, x, y)) ** 2 - variance, variance / 4)))


def _miss(tracks: Columns, x: float, y: float) -> Floats:
    return np.asarray(tracks["dca_xy"] - y * np.cos(tracks["phi"]) + x * np.sin(tracks["phi"]))


def _spread(values: Floats) -> float:
    return _SIGMA_PER_MEDIAN * float(np.median(np.abs(values)))
