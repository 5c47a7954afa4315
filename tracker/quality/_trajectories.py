"""Fitted tracks followed through the magnetic field, with no material: the layers they cross, and their paths."""

from collections.abc import Iterator, Sequence

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Layer
from tracker.detector import MagneticField, clear_of_ends, depth_and_span, helix_crosses
from tracker.physics import Helices
from tracker.quality._results import parameters

_EDGE = 0.05
"""Within this share of a layer's ends, scattering may have taken a track past it."""
_CHORDS = 16  # of a path through the detector; they miss its crossings by far less than that edge
_POINTS_PER_TRACK = 48  # enough for half a circle to look round


def crossings(tracks: ak.Array, layers: Sequence[Layer], field: MagneticField) -> Iterator[Mask]:
    """For each layer, the tracks that pass through it in their first quarter turn, clear of its ends."""
    helices = Helices.in_field(field.bz, **parameters(tracks))
    if field.uniform:
        yield from (helix_crosses(layer, helices, _EDGE) for layer in layers)
        return
    outermost, farthest = max(layer.r[1] for layer in layers), max(np.abs(layer.z).max() for layer in layers)
    with np.errstate(divide="ignore"):
        length = np.minimum(
            np.pi / 2 / np.abs(helices.curvature), (farthest + np.abs(helices.z0)) / np.abs(helices.tan_lambda)
        )
    # In a quarter turn, the arc is at most 1.11 times the chord.
    x, y, z = _points(tracks, field, np.linspace(0, 1, _CHORDS + 1)[:, None] * np.minimum(length, 1.2 * outermost))
    r, track = np.hypot(x, y), np.arange(len(tracks))
    for layer in layers:
        depth, span = depth_and_span(layer.is_disc, r, z)
        passes = np.diff(depth > layer.position, axis=0)
        first = np.argmax(passes, axis=0)
        before, after = (first, track), (first + 1, track)
        with np.errstate(invalid="ignore", divide="ignore"):
            along = (layer.position - depth[before]) / (depth[after] - depth[before])
            yield passes[before] & clear_of_ends(layer, span[before] + along * (span[after] - span[before]), _EDGE)


def paths_to_last_hits(tracks: ak.Array, field: MagneticField, track: Integers, hits: Floats, by_z: Mask) -> Floats:
    """x, y and z of points along each track. `hits` has the position of each use of a hit by the track in `track`.

    `by_z` marks the strips on discs, whose z says where the track met them, while their radius does not.
    """
    helices = Helices.in_field(field.bz, **parameters(tracks))
    # In the frame of the track at its start, a chord makes half the angle by which the track has turned.
    chord = (hits[0] + 1j * hits[1]) * np.exp(-1j * helices.phi[track]) - 1j * helices.dca_xy[track]
    half_turn = np.abs(np.angle(chord))
    length = np.zeros(len(helices.phi))
    with np.errstate(divide="ignore", invalid="ignore"):
        to_z = np.nan_to_num((hits[2] - helices.z0[track]) / helices.tan_lambda[track], posinf=0)
    np.maximum.at(length, track, np.where(by_z, to_z, np.abs(chord) / np.sinc(np.minimum(half_turn, 3) / np.pi)))
    path = np.linspace(0, 1, _POINTS_PER_TRACK)[:, None] ** 1.5 * length  # denser inside, for the close-up
    return _points(tracks, field, path).transpose(0, 2, 1)


def paths_to_the_edge(tracks: ak.Array, field: MagneticField, layers: Sequence[Layer], longest: Floats) -> Floats:
    """x, y and z of points along each track, until it leaves the layers, turns back, or has gone its `longest` path."""
    helices = Helices.in_field(field.bz, **parameters(tracks))
    outermost, ends = max(layer.r[1] for layer in layers), [z for layer in layers for z in layer.z]
    with np.errstate(divide="ignore", invalid="ignore"):
        to_end = np.abs((np.where(helices.tan_lambda > 0, max(ends), min(ends)) - helices.z0) / helices.tan_lambda)
    limits = helices.path_to_radius(outermost), np.pi / np.abs(helices.curvature), to_end, longest
    length = np.where(np.abs(helices.dca_xy) < outermost, np.nanmin(limits, axis=0), 0)
    return _points(tracks, field, np.linspace(0, 1, _POINTS_PER_TRACK)[:, None] ** 1.5 * length).transpose(0, 2, 1)


def _points(tracks: ak.Array, field: MagneticField, path: Floats) -> Floats:
    """x, y and z after each path (row) of each track (column). A path lies in x-y, and the first is 0."""
    start = parameters(tracks)
    helices = Helices.in_field(field.bz, **start)
    if field.uniform:
        return np.array(helices.position(path))
    secant = np.hypot(1, helices.tan_lambda)
    points = [np.array(helices.position(path[0]))]
    direction = np.array([np.cos(helices.phi), np.sin(helices.phi), helices.tan_lambda]) / secant
    for step in np.diff(path, axis=0):
        point, direction = field.propagate(points[-1], direction, start["q_over_pt"] / secant, step * secant)
        points.append(point)
    return np.stack(points, axis=1)
