"""The beam spot of a config that `init` writes: a first guess from the hits, and then what the tracks show."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.conditions import BeamSpot, fit_length, fit_spot, is_inside, miss_variances, misses, spread
from tracker.config import Beam, Layer
from tracker.data import Columns, Frames

_FEWEST_FRAMES = 3
_FEWEST_PLACES = 6  # Vertices in so many different centimetres of z are not the pieces of one collision.

# The first guess is to be wider than any true spot.
_WIDTH_GUESS = 0.02  # The width is this share of the innermost radius.
_LENGTH_GUESS = 0.15  # Where there is no cylinder, the length is this share of the distance to the nearest disc.
_ZERO_ERRORS = 4  # A centre or a slope counts as zero within so many of its errors.
_HARMLESS_SHIFT = 0.2  # But x and y must also be within this share of the width, since few collisions give wide errors.
_NARROWEST = 1e-4  # No spot is taken to be narrower, in cm.
_FEWEST_BEST = 20  # So many tracks measure a width to a quarter.
_LENGTH_MARGIN = 1.5  # Over sqrt(collisions), this is two errors of the length. Too short a spot would lose tracks.


def guess_beam_spot(layers: Sequence[Layer], frames: Frames) -> Beam:
    """Return a spot that holds the true one. Hits on the innermost cylinder spread further than collisions do."""
    inner = min(range(len(layers)), key=lambda number: (layers[number].is_disc, layers[number].r[0]))
    sigma_xy = _WIDTH_GUESS * layers[inner].r[0]
    if layers[inner].is_disc:
        return Beam(sigma_xy=sigma_xy, sigma_z=_LENGTH_GUESS * min(abs(layer.position) for layer in layers))
    z = frames.z[frames.layer == inner].astype(np.float64)
    return Beam(sigma_xy=sigma_xy, sigma_z=max(spread(z), layers[inner].r[0]))


def shows_length(tracks: Columns) -> bool:
    """Tell whether the tracks come from enough collisions to measure the length of the spot."""
    is_attached = tracks["vertex"] >= 0
    first = np.unique(tracks["vertex"][is_attached], return_index=True)[1]
    places = len(np.unique(np.round(tracks["z0"][is_attached][first]))) * (is_attached.mean() > 0.5)
    return len(np.unique(tracks["frame"])) >= _FEWEST_FRAMES or bool(places >= _FEWEST_PLACES)


def measure_beam_spot(guess: Beam, tracks: Columns, layers: Sequence[Layer], bz: float) -> Beam:
    """A size errs on the large side. Across the beam, the guess stays if the tracks show no possible spot."""
    if shows_length(tracks):
        mean, rms, count, _ = fit_length(tracks)
        z = mean if abs(mean) > _ZERO_ERRORS * rms / np.sqrt(count) else 0.0
        length = np.hypot(rms, mean - z) * (1 + _LENGTH_MARGIN / np.sqrt(count))
        guess = replace(guess, z=z, sigma_z=max(float(length), 1e-3))
    if (first := _spot(tracks, guess, bz)) is None:
        return guess
    # Where the collisions are too few to show a width, the fit takes the assumed one, and its errors grow with that.
    spot = _spot(tracks, replace(first.line(guess), sigma_xy=_width(first, tracks, guess, bz)), bz) or first
    width = _width(spot, tracks, guess, bz)
    dx_dz, dy_dz = (value * (abs(value) > _ZERO_ERRORS * error) for value, error in (spot.dx_dz, spot.dy_dz))
    at_zero = (spot.x.value - dx_dz * spot.centre, spot.x.error), (spot.y.value - dy_dz * spot.centre, spot.y.error)
    x, y = (value * (abs(value) > min(_ZERO_ERRORS * error, _HARMLESS_SHIFT * width)) for value, error in at_zero)
    beam = replace(guess, x=x + 0.0, y=y + 0.0, dx_dz=dx_dz + 0.0, dy_dz=dy_dz + 0.0, sigma_xy=width)
    return beam if is_inside(beam, layers) else guess


def _spot(tracks: Columns, assumed: Beam, bz: float) -> BeamSpot | None:
    """If too few of the tracks have a vertex, each track counts by itself."""
    return fit_spot(tracks, assumed, bz) or fit_spot(tracks | {"vertex": np.full(len(tracks["pt"]), -1)}, assumed, bz)


def _width(spot: BeamSpot, tracks: Columns, guess: Beam, bz: float) -> float:
    """With a collision or two, the spot is at least as wide as the distance of their best tracks from it."""
    if spot.scatter:
        return max(spot.scatter.width, _NARROWEST)
    best = np.argsort(miss_variances(tracks), kind="stable")[: max(len(tracks["pt"]) // 4, _FEWEST_BEST)]
    return max(spread(misses(tracks, spot.line(guess), bz)[best]), _NARROWEST)
