"""The beam: its position even when the config has it millimetres off, and the size of its spot, from tracks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats
from tracker.config import Beam, Config, Layer
from tracker.data import Columns, Frames, Output, concatenate

_FEWEST_TRACKS = 20  # with fewer, the median residual is no measure of the scale
_FIRST_WIDTH = 0.1  # cm; windows of a few such widths reach a beam that is 3 mm off
_NARROWING = 5  # of the width, once a round moves the beam by less than a third of it
_MOST_ROUNDS = 6
# Stiff tracks point best, and their narrow windows leave room for a wide beam.
_PT_MIN = 0.4
_SIGMA_PER_MEDIAN = 1.4826  # of the absolute value of a Gaussian
_CAUCHY_SCALE = 2.385  # sigmas; such weights keep 95 % of the efficiency of least squares
_REWEIGHTINGS = 30  # far more than the weights need to settle
_WORST_CONDITION = 1e3  # beyond it, the tracks all run one way and fix only one coordinate


@dataclass(frozen=True)
class BeamPosition:
    x: float
    y: float
    x_error: float
    y_error: float
    n_tracks: int


def locate_beam(frames: Frames, config: Config) -> BeamPosition | None:
    """Find tracks around a wide beam, move the beam to where they meet, narrow it, and repeat."""
    beam, width, measured = config.beam, max(_FIRST_WIDTH, config.beam.sigma_xy), None
    largest_offset = min(layer.r[0] for layer in config.layers) / 2
    for _ in range(_MOST_ROUNDS):
        trial = _searching(replace(config, beam=replace(beam, sigma_xy=width)))
        found = fit_beam(find_tracks(trial, frames).tracks)
        if found is None or np.hypot(found.x, found.y) >= largest_offset:
            break
        step = np.hypot(found.x - beam.x, found.y - beam.y)
        measured, beam = found, replace(beam, x=found.x, y=found.y)
        if step < width / 3:
            if width < _FIRST_WIDTH:
                break
            width = max(width / _NARROWING, config.beam.sigma_xy)
    return measured


def _searching(config: Config) -> Config:
    """The first pass alone, with no seed vertices: those are found only near the right beam position."""
    first = config.passes[0]
    stiff = replace(first, target="beam", pt_min=max(first.pt_min, _PT_MIN))
    return replace(config, passes=(stiff,), vertexing=replace(config.vertexing, layers=()))


def find_tracks(config: Config, frames: Frames, schedule: Literal["overlap", "serial"] = "overlap") -> Output:
    from tracker.pipeline import Engine  # `inspect` without a config loads no kernels

    with Engine(config, backend="cpu", schedule=schedule, on_bad_frame="skip") as engine:
        return concatenate(list(engine.process([frames] if len(frames) else [])))


def fit_beam(tracks: Columns) -> BeamPosition | None:
    """Fit dca_xy = y cos(phi) - x sin(phi), with Cauchy weights against decays and fakes."""
    phi, dca = tracks["phi"].astype(np.float64), tracks["dca_xy"].astype(np.float64)
    if len(phi) < _FEWEST_TRACKS:
        return None
    design = np.stack([-np.sin(phi), np.cos(phi)], axis=1)
    weight = np.ones(len(phi))
    for _ in range(_REWEIGHTINGS):
        normal = design.T @ (design * weight[:, None])
        if np.linalg.cond(normal) > _WORST_CONDITION:
            return None
        position = np.linalg.solve(normal, design.T @ (weight * dca))
        residual = dca - design @ position
        scale = max(_spread(residual), 1e-6)
        weight = 1 / (1 + (residual / (_CAUCHY_SCALE * scale)) ** 2)
    # The tracks of a frame share their collisions, so they pull together and the error comes from whole frames.
    _, frame = np.unique(tracks["frame"], return_inverse=True)
    pulls = design * (weight * residual)[:, None]
    by_frame = np.stack([np.bincount(frame, pull) for pull in pulls.T], axis=1)
    inverse = np.linalg.inv(design.T @ (design * (weight * (2 * weight - 1))[:, None]))
    x_error, y_error = np.sqrt(np.maximum(*(np.sum((terms @ inverse) ** 2, axis=0) for terms in (pulls, by_frame))))
    return BeamPosition(float(position[0]), float(position[1]), float(x_error), float(y_error), len(phi))


_DCA_VARIANCE, _Z0_VARIANCE = 0, 2  # elements of `cov`
# The shares of the tracks that measure the spot. It is far thinner than it is long, so its width needs the best ones.
_SHARE_ACROSS, _SHARE_ALONG = 0.1, 0.5
_FEWEST_PRECISE = 200  # tracks, whatever their share
# A centre counts as zero within about three or four of its errors, which are in these units:
_ZERO_ACROSS = 4  # the fit's error
_ZERO_ALONG = 1.5  # (the range from the first decile to the last) / sqrt(frames)
_LENGTH_MARGIN = 1.5  # / sqrt(frames) is two errors of the length; too short a spot would lose tracks
# The first guess is to be wider than any true spot.
_WIDTH_GUESS = 0.02  # of the innermost radius
_LENGTH_GUESS = 0.15  # of the distance to the nearest disc, where there is no cylinder
_SIGMAS_TO_DISC = 3
FEWEST_FRAMES = 3
"""To measure the length of the beam spot from."""


def guess_beam_spot(layers: Sequence[Layer], frames: Frames) -> Beam:
    """A wide beam spot, which holds the true one: hits on the innermost cylinder spread further than collisions do."""
    inner = min(range(len(layers)), key=lambda number: (layers[number].is_disc, layers[number].r[0]))
    sigma_xy = _WIDTH_GUESS * layers[inner].r[0]
    if layers[inner].is_disc:
        return Beam(sigma_xy=sigma_xy, sigma_z=_LENGTH_GUESS * min(abs(layer.position) for layer in layers))
    z = frames.z[frames.layer == inner].astype(np.float64)
    return Beam(sigma_xy=sigma_xy, sigma_z=max(_spread(z), layers[inner].r[0]))


def measure_beam_spot(guess: Beam, tracks: Columns) -> Beam:
    """A centre that is compatible with zero is zero, and a size errs on the large side."""
    x, y, sigma_xy = _across(guess, _most_precise(tracks, _DCA_VARIANCE, _SHARE_ACROSS))
    z, sigma_z = _along(guess, _most_precise(tracks, _Z0_VARIANCE, _SHARE_ALONG))
    return Beam(x, y, z, sigma_xy, sigma_z)


def between_discs(beam: Beam, layers: Sequence[Layer]) -> Beam:
    """Layers have an order only as seen from between the nearest discs, so nearly all of the spot must lie there."""
    room = min((abs(layer.position - beam.z) for layer in layers if layer.is_disc), default=np.inf)
    return replace(beam, sigma_z=min(beam.sigma_z, max(room / _SIGMAS_TO_DISC, 1e-3)))


def _most_precise(tracks: Columns, variance: int, share: float) -> Columns:
    order = np.argsort(tracks["cov"][:, variance], kind="stable")
    return {name: column[order[: max(int(share * len(order)), _FEWEST_PRECISE)]] for name, column in tracks.items()}


def _along(guess: Beam, tracks: Columns) -> tuple[float, float]:
    """The centre and the size. The tracks of a frame may all have one vertex, so each frame counts once."""
    _, frame, sizes = np.unique(tracks["frame"], return_inverse=True, return_counts=True)
    z0, weights, count = tracks["z0"].astype(np.float64), 1 / sizes[frame], len(sizes)
    if count < FEWEST_FRAMES:
        return guess.z, guess.sigma_z
    low, centre, high = np.quantile(z0, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
    if abs(centre) < _ZERO_ALONG * (high - low) / np.sqrt(count):
        centre = 0.0
    size = np.sqrt(np.average((np.clip(z0, 2 * low - high, 2 * high - low) - centre) ** 2, weights=weights))
    return float(centre), max(float(size * (1 + _LENGTH_MARGIN / np.sqrt(count))), 1e-3)


def _across(guess: Beam, tracks: Columns) -> tuple[float, float, float]:
    """The centre and the size."""
    if (found := fit_beam(tracks)) is None:
        return guess.x, guess.y, guess.sigma_xy
    # A few large collisions can pull the centre by as much as the spot is wide.
    least = _spread(_miss(tracks, found.x, found.y))
    x = found.x if abs(found.x) > max(_ZERO_ACROSS * found.x_error, least) else 0.0
    y = found.y if abs(found.y) > max(_ZERO_ACROSS * found.y_error, least) else 0.0
    # width^2 = spread^2 - error^2. A width below half the tracks' error cannot be resolved.
    variance = float(np.median(tracks["cov"][:, _DCA_VARIANCE]))
    return x, y, float(np.sqrt(max(_spread(_miss(tracks, x, y)) ** 2 - variance, variance / 4)))


def _miss(tracks: Columns, x: float, y: float) -> Floats:
    return np.asarray(tracks["dca_xy"] - y * np.cos(tracks["phi"]) + x * np.sin(tracks["phi"]))


def _spread(values: Floats) -> float:
    return _SIGMA_PER_MEDIAN * float(np.median(np.abs(values)))
