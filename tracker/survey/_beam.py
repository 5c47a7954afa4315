"""The beam, from tracks: its position and tilt even when the config has it millimetres off, and its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats, Integers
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
_REWEIGHTINGS, _SETTLED = 30, 1e-3  # they end once the line moves by less than this share of the residuals' scale
_WORST_CONDITION = 1e3  # beyond it, the tracks all run one way and fix only one coordinate
_DCA_VARIANCE, _Z0_VARIANCE = 0, 2  # elements of `cov`
_COLLISION_LENGTH = 50  # errors of z0; tracks of one frame that are so close in z may share a collision
_FEWEST_COLLISIONS = 4  # for a tilt: two fix the line, and the others tell its error
_SIGNIFICANT = 3  # errors
_STEEPEST = 0.1  # slope that a config takes


@dataclass(frozen=True)
class BeamPosition:
    """The line that passes x and y at z = 0. The errors of the slopes are infinite if they were assumed."""

    x: float
    y: float
    dx_dz: float
    dy_dz: float
    x_error: float
    y_error: float
    """Both at `z`."""
    dx_dz_error: float
    dy_dz_error: float
    z: float
    z_spread: float
    """With `z`, the mean and the rms of the tracks."""
    n_tracks: int

    @property
    def has_tilt(self) -> bool:
        return math.isfinite(self.dx_dz_error)

    def moved(self, beam: Beam) -> Beam:
        return replace(beam, x=self.x, y=self.y, dx_dz=self.dx_dz, dy_dz=self.dy_dz)

    def corrections(self, beam: Beam) -> dict[str, float]:
        """The settings that put a beam where the tracks are; none if it is within its width and the errors."""
        point, slopes = np.array(self.moved(beam).at(self.z)), np.array([beam.dx_dz, beam.dy_dz])
        shift = np.abs(point - beam.at(self.z)) - _SIGNIFICANT * np.array([self.x_error, self.y_error])
        turn = np.abs((self.dx_dz, self.dy_dz) - slopes) - _SIGNIFICANT * np.array([self.dx_dz_error, self.dy_dz_error])
        if turn.max() > 0 and turn.max() * self.z_spread > beam.sigma_xy:
            settings = {"x": self.x, "y": self.y, "dx_dz": self.dx_dz, "dy_dz": self.dy_dz}
        elif shift.max() > beam.sigma_xy:
            settings = dict(zip("xy", (point - slopes * self.z).tolist(), strict=True))
        else:
            settings = {}
        return {f"beam.{key}": round(value, 4 if key in "xy" else 5) + 0.0 for key, value in settings.items()}


def locate_beam(frames: Frames, config: Config) -> BeamPosition | None:
    """Find tracks around a wide beam, move the beam to where they meet, narrow it, and repeat."""
    beam, width, measured = config.beam, max(_FIRST_WIDTH, config.beam.sigma_xy), None
    for _ in range(_MOST_ROUNDS):
        trial = _searching(replace(config, beam=replace(beam, sigma_xy=width)))
        found = fit_beam(find_tracks(trial, frames).tracks, config.beam)
        if found is None or not is_inside(found.moved(beam), config.layers):
            break
        z = found.z + found.z_spread * np.array([-1, 1])
        step = np.hypot(*np.subtract(found.moved(beam).at(z), beam.at(z))).max()
        measured, beam = found, found.moved(beam)
        if step < width / 3:
            if width < _FIRST_WIDTH:
                break
            width = max(width / _NARROWING, config.beam.sigma_xy)
    return measured


def is_inside(beam: Beam, layers: Sequence[Layer]) -> bool:
    """Whether a config can have this beam."""
    narrowest = min(layer.r[0] for layer in layers)
    ends = np.hypot(*beam.at(beam.z + beam.sigma_z * np.array([-2, 2])))
    is_steep = max(abs(beam.dx_dz), abs(beam.dy_dz)) > _STEEPEST
    return math.hypot(beam.x, beam.y) < narrowest / 2 and bool(ends.max() < narrowest) and not is_steep


def _searching(config: Config) -> Config:
    """The first pass alone, with no preliminary vertices: those are found only near the right beam position."""
    first = config.passes[0]
    stiff = replace(first, target="beam", pt_min=max(first.pt_min, _PT_MIN))
    return replace(config, passes=(stiff,), vertexing=replace(config.vertexing, layers=()))


def find_tracks(config: Config, frames: Frames, schedule: Literal["overlap", "serial"] = "overlap") -> Output:
    from tracker.pipeline import Engine  # the kernels load only where tracks are needed

    with Engine(config, backend="cpu", schedule=schedule, on_bad_frame="skip") as engine:
        return concatenate(list(engine.process([frames] if len(frames) else [])))


def fit_beam(tracks: Columns, assumed: Beam | None = None) -> BeamPosition | None:
    """Fit dca_xy = y(z0) cos(phi) - x(z0) sin(phi), with Cauchy weights against decays and fakes.

    Where the tracks come from too few places along the beam, the slopes are those of `assumed`.
    """
    phi, dca, z = (tracks[name].astype(np.float64) for name in ("phi", "dca_xy", "z0"))
    if len(phi) < _FEWEST_TRACKS:
        return None
    low, high = np.quantile(z, [0.01, 0.99])
    centre, z_spread = float(z.clip(low, high).mean()), float(z.clip(low, high).std())
    # The tracks of a collision pull together, so errors come from whole collisions.
    length = max(_COLLISION_LENGTH * math.sqrt(abs(np.median(tracks["cov"][:, _Z0_VARIANCE]))), 1e-3)
    frame = np.unique(tracks["frame"], return_inverse=True)[1]
    place = np.rint((z.clip(low, high) - np.median(z)) / length)
    _, collision, sizes = np.unique(frame + place * len(z), return_inverse=True, return_counts=True)
    collisions = len(z) ** 2 / np.sum(sizes**2)

    slopes = np.array([assumed.dx_dz, assumed.dy_dz] if assumed else [0.0, 0.0])
    design = np.stack([-np.sin(phi), np.cos(phi)])
    dca -= (z - centre) * (slopes @ design)
    if has_tilt := collisions >= _FEWEST_COLLISIONS and z_spread > length:
        design = np.concatenate([design, design * (z - centre) / z_spread])
    if (fitted := _robust_fit(design, dca, collision)) is None:
        return None
    values, errors = fitted
    slope_errors = np.full(2, np.inf)
    if has_tilt:
        errors *= math.sqrt(collisions / (collisions - 2))
        slopes, slope_errors = slopes + values[2:] / z_spread, errors[2:] / z_spread
    x, y, dx_dz, dy_dz = map(float, (*(values[:2] - slopes * centre), *slopes))
    x_error, y_error, dx_dz_error, dy_dz_error = map(float, (*errors[:2], *slope_errors))
    return BeamPosition(x, y, dx_dz, dy_dz, x_error, y_error, dx_dz_error, dy_dz_error, centre, z_spread, len(z))


def _robust_fit(design: Floats, measured: Floats, group: Integers) -> tuple[Floats, Floats] | None:
    """The values for which values @ design = measured, and their errors if the points of a group err together."""
    weight, values = np.ones(len(measured)), np.full(len(design), np.inf)
    for _ in range(_REWEIGHTINGS):
        normal = (design * weight) @ design.T
        if not np.linalg.cond(normal) < _WORST_CONDITION:
            return None
        before, values = values, np.linalg.solve(normal, design @ (weight * measured))
        residual = measured - values @ design
        scale = max(_spread(residual), 1e-6)
        weight = 1 / (1 + (residual / (_CAUCHY_SCALE * scale)) ** 2)
        if np.abs(values - before).max() < _SETTLED * scale:
            break
    pulls = design * (weight * residual)
    by_group = np.stack([np.bincount(group, pull) for pull in pulls])
    inverse = np.linalg.pinv((design * (weight * (2 * weight - 1))) @ design.T)
    return values, np.sqrt(np.maximum(*(np.sum((inverse @ terms) ** 2, axis=1) for terms in (pulls, by_group))))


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
_SPOT_SIGMAS = 2  # along the beam, within which a tilt must show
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


def measure_beam_spot(guess: Beam, tracks: Columns, layers: Sequence[Layer]) -> Beam:
    """A centre or a slope that is compatible with zero is zero, and a size errs on the large side."""
    z, sigma_z = _along(guess, _most_precise(tracks, _Z0_VARIANCE, _SHARE_ALONG))
    return _across(replace(guess, z=z, sigma_z=sigma_z), _most_precise(tracks, _DCA_VARIANCE, _SHARE_ACROSS), layers)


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


def _across(guess: Beam, tracks: Columns, layers: Sequence[Layer]) -> Beam:
    """With the line and the width that the tracks show."""
    if (found := fit_beam(tracks)) is None:
        return guess
    # A few large collisions can pull the line by as much as the spot is wide.
    least = _spread(_miss(tracks, found.moved(guess)))

    def unless_zero(value: float, error: float, lever: float = 1.0) -> float:
        return value if abs(value) > _ZERO_ACROSS * error and abs(value) * lever > least else 0.0

    dx_dz = unless_zero(found.dx_dz, found.dx_dz_error, _SPOT_SIGMAS * found.z_spread)
    dy_dz = unless_zero(found.dy_dz, found.dy_dz_error, _SPOT_SIGMAS * found.z_spread)
    x, y = found.moved(guess).at(found.z)
    x, y = unless_zero(x - dx_dz * found.z, found.x_error), unless_zero(y - dy_dz * found.z, found.y_error)
    if not is_inside(beam := replace(guess, x=x, y=y, dx_dz=dx_dz, dy_dz=dy_dz), layers):
        return guess
    # width^2 = spread^2 - error^2. A width below half the tracks' error cannot be resolved.
    variance = float(np.median(tracks["cov"][:, _DCA_VARIANCE]))
    return replace(beam, sigma_xy=math.sqrt(max(_spread(_miss(tracks, beam)) ** 2 - variance, variance / 4)))


def _miss(tracks: Columns, beam: Beam) -> Floats:
    x, y = beam.at(tracks["z0"])
    return np.asarray(tracks["dca_xy"] - y * np.cos(tracks["phi"]) + x * np.sin(tracks["phi"]))


def _spread(values: Floats) -> float:
    return _SIGMA_PER_MEDIAN * float(np.median(np.abs(values)))
