"""Measures the beam spot from hits, even if the config has it millimetres off, and says where the two disagree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tracker.conditions._sample import TrackFinder, first_frames
from tracker.conditions._spot import BeamSpot, fit_spot, spread
from tracker.config import Beam, Config, Layer, with_conditions
from tracker.data import Columns, Frames

_FIRST_WIDTH = 0.1  # Windows of a few times so many cm reach a beam that is 3 mm off.
_NARROWING = 5  # The width shrinks by at most this factor from one round to the next.
_MOST_ROUNDS = 6
_PT_MIN = 0.4  # Tracks above so many GeV point best, and their narrow windows leave room for a wide beam.
_LOCATING_HITS = 200_000  # A search around a wide beam is slow, so it takes only so many hits.
_STEEPEST = 0.1  # A config takes no larger slope.
_SIGMAS_TO_DISC = 3


class Length(NamedTuple):
    """The collisions along the beam, in cm."""

    mean: float
    rms: float
    collisions: int
    farthest: tuple[float, float]
    """These are the lowest and the highest z of a collision that is too large to be a decay or a fake."""


@dataclass(frozen=True)
class MeasuredBeam:
    spot: BeamSpot
    length: Length


def measure_beam(frames: Frames, config: Config, find: TrackFinder) -> MeasuredBeam | None:
    """Locate the beam roughly, and then fit it to the tracks that the config's own passes find around it."""
    beam = _located(first_frames(frames, _LOCATING_HITS), config, find)
    measured = None
    for _ in range(_MOST_ROUNDS if beam else 0):
        assert beam
        tracks = find(with_beam(config, beam), frames).tracks
        spot = fit_spot(tracks, beam, config.field.bz)
        if spot is None or not is_inside(spot.line(beam), config.layers):
            break
        measured = MeasuredBeam(spot, fit_length(tracks))
        width = spot.scatter.width if spot.scatter else config.beam.sigma_xy
        is_settled = 0.6 < width / beam.sigma_xy < 1.1 and _distance(spot.line(beam), beam) < width / 2
        beam = replace(spot.line(beam), sigma_xy=_allowed_width(1.1 * width, config.layers))
        if is_settled:
            break
    return measured


def _located(frames: Frames, config: Config, find: TrackFinder) -> Beam | None:
    """Find tracks around a wide and long beam, move it to where they meet, narrow it, and repeat."""
    beam, located = any_beam(frames, config, _FIRST_WIDTH), None
    for _ in range(_MOST_ROUNDS):
        tracks = find(_searching(with_beam(config, beam)), frames).tracks
        spot = fit_spot(tracks, beam, config.field.bz)
        if spot is None or not is_inside(moved := spot.line(beam), config.layers):
            break
        seen = 1.3 * spot.scatter.width if spot.scatter else config.beam.sigma_xy
        has_arrived = _distance(moved, beam) < beam.sigma_xy / 3
        width = _allowed_width(max(seen, beam.sigma_xy / (_NARROWING if has_arrived else 1)), config.layers)
        located = beam = replace(moved, sigma_xy=width)
        if has_arrived and seen > width / _NARROWING:
            return replace(beam, sigma_xy=_allowed_width(seen, config.layers))
    return located


def any_beam(frames: Frames, config: Config, width: float) -> Beam:
    """Return a spot that is at least so many cm wide, and long enough to hold the true one."""
    z, sigma_z = _generous_length(frames, config)
    wide = replace(config.beam, sigma_xy=max(width, config.beam.sigma_xy))
    beam = between_discs(replace(wide, z=z, sigma_z=sigma_z), config.layers)
    return beam if is_inside(beam, config.layers) else wide


def beam_doubt(layers: Sequence[Layer]) -> float:
    """Return by about how many cm modules that are out of place can seem to move the beam.

    All tracks through a module share its shift, so no number of them averages that away. They point back from the two
    innermost layers, whose shifts reach the beam about twice as large.
    """
    return 2 * max(layer.alignment for layer in sorted(layers, key=lambda layer: (layer.is_disc, layer.r[0]))[:2])


def _searching(config: Config) -> Config:
    """Return the first pass alone, without preliminary vertices, which are found only near the right beam."""
    first = config.passes[0]
    stiff = replace(first, target="beam", pt_min=max(first.pt_min, _PT_MIN))
    return replace(config, passes=(stiff,), vertexing=replace(config.vertexing, layers=()))


def with_beam(config: Config, beam: Beam) -> Config:
    return with_conditions(config, {f"beam.{name}": getattr(beam, name) for name in beam.__struct_fields__})


def _generous_length(frames: Frames, config: Config) -> tuple[float, float]:
    """Return a centre and a length in z that hold both the config's spot and the true one.

    The hits on the innermost cylinder spread further than the collisions do.
    """
    beam, cylinders = config.beam, [n for n, layer in enumerate(config.layers) if not layer.is_disc]
    inner = min(cylinders, key=lambda number: config.layers[number].position, default=None)
    if inner is None or not len(z := frames.z[frames.layer == inner].astype(np.float64)):
        return beam.z, 3 * beam.sigma_z
    return beam.z, max(spread(z - beam.z), beam.sigma_z)


def _distance(one: Beam, other: Beam) -> float:
    """Return how many cm two lines are apart, within one sigma_z of the spot's centre."""
    z = one.z + one.sigma_z * np.array([-1, 1])
    return float(np.hypot(*np.subtract(one.at(z), other.at(z))).max())


def _allowed_width(width: float, layers: Sequence[Layer]) -> float:
    return min(max(width, 1e-4), min(layer.r[0] for layer in layers) / 4)


def is_inside(beam: Beam, layers: Sequence[Layer]) -> bool:
    """Tell whether a config can have this beam."""
    narrowest = min(layer.r[0] for layer in layers)
    ends = np.hypot(*beam.at(beam.z + beam.sigma_z * np.array([-2, 2])))
    is_steep = max(abs(beam.dx_dz), abs(beam.dy_dz)) > _STEEPEST
    return math.hypot(beam.x, beam.y) < narrowest / 2 and bool(ends.max() < narrowest) and not is_steep


def between_discs(beam: Beam, layers: Sequence[Layer]) -> Beam:
    """Shorten the spot so that nearly all of it lies between the nearest discs, from where layers have an order."""
    room = min((abs(layer.position - beam.z) for layer in layers if layer.is_disc), default=np.inf)
    return replace(beam, sigma_z=min(beam.sigma_z, max(room / _SIGMAS_TO_DISC, 1e-3)))


_LARGE_COLLISION = 10  # No decay and no chance gives a vertex so many tracks.


def fit_length(tracks: Columns) -> Length:
    """Each vertex counts once, however many tracks it has. Where most tracks have none, each frame counts once."""
    is_attached = tracks["vertex"] >= 0
    rows, key = (is_attached, "vertex") if is_attached.mean() > 0.5 else (slice(None), "frame")
    _, group, sizes = np.unique(tracks[key][rows], return_inverse=True, return_counts=True)
    z = np.bincount(group, tracks["z0"][rows]) / sizes
    large = z[sizes >= _LARGE_COLLISION] if key == "vertex" else z[:0]
    low, high = np.quantile(z, [0.1, 0.9])
    z = z.clip(2 * low - high, 2 * high - low)
    farthest = (float(large.min()), float(large.max())) if len(large) else (float(z.mean()),) * 2
    return Length(float(z.mean()), float(z.std()), len(z), farthest)
