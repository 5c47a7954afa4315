"""Stereo modules, as the strips beside those of tracks show them. `rows` are those of the tracks' hits."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from tracker.arrays import Floats, Integers, Mask
from tracker.conditions import Sensors, TrackHits
from tracker.config import Config, Layer
from tracker.data import Frames
from tracker.detector import crossing_radii

LEAST_ANGLE = 0.01
"""Strips that differ by less, in rad, are taken as parallel."""
_LONG_STRIP = 0.2  # A layer with a larger error along v, in cm, has strips that the search pairs.
_BESIDE = 1.0  # The middles of the two strips that a track fires on a stereo module are within so many cm.
_NEIGHBOURS = 8  # Among so many strips around one, nearly always one is on the other face.


def layers_of_strips(layers: Sequence[Layer]) -> list[int]:
    return [number for number, layer in enumerate(layers) if layer.resolution[1] > _LONG_STRIP]


def angles_of(frames: Frames) -> Floats:
    return np.asarray(frames.optional.get("strip_angle", np.zeros_like(frames.x)))


def measure_crossings(config: Config, frames: Frames, rows: Integers, tracks: TrackHits, eta: Floats) -> float:
    """Return the mean number of sensors that a track crosses on a layer.

    In much noise the search takes a second hit only if it expects one, so the hits alone would confirm the number that
    it has started from. The geometry gives a lower bound: a strip with one of another face beside it stands for two
    sensors, and a layer counts for each track that points at it.
    """
    count = len(config.layers)
    visited, visit = np.unique(tracks.track * count + tracks.layer, return_inverse=True)
    seen = len(visit) / len(visited)
    if not (is_stereo := _have_other_face(config.layers, frames, rows)).any():
        return seen
    visits, hits = np.bincount(visited % count, minlength=count), np.bincount(tracks.layer, minlength=count)
    faces = visits + np.bincount(visited % count, np.bincount(visit, is_stereo) > 0, count)
    lines = np.isfinite(crossing_radii(config.layers, config.beam.z, eta)).sum(axis=0) * (visits > 0)
    return max(seen, float(lines @ (np.maximum(hits, faces) / np.maximum(visits, 1)) / max(lines.sum(), 1)))


def _have_other_face(layers: Sequence[Layer], frames: Frames, rows: Integers) -> Mask:
    """Noise does no harm, since a strip of another direction shows a second face, whatever has fired it."""
    found, angles = np.zeros(len(rows), bool), angles_of(frames)
    for number in layers_of_strips(layers):
        strips, is_own = np.flatnonzero(frames.layer == number), frames.layer[rows] == number
        if not (is_own.any() and angles[strips].any()):
            continue
        places, own = _places(frames, strips), np.searchsorted(strips, rows[is_own])
        near = KDTree(places).query(places[own], _NEIGHBOURS, distance_upper_bound=_BESIDE)[1]
        near = np.where(near < len(strips), near, own[:, None])
        sensors = Sensors.of(frames, strips, np.full(len(strips), layers[number].is_disc))
        v = np.c_[sensors.xy[:, 1].real, sensors.xy[:, 1].imag, sensors.z[:, 1]]
        # On one face of a disc, parallel strips differ in their angle, and those of a fan in their direction.
        is_turned = np.abs(np.sin(angles[strips[near]] - angles[strips[own, None]])) > LEAST_ANGLE
        is_oblique = np.linalg.norm(np.cross(v[near], v[own, None]), axis=-1) > LEAST_ANGLE
        found[is_own] = (is_turned & is_oblique).any(axis=1)
    return found


def _places(frames: Frames, rows: Integers) -> Floats:
    """Return x, y, z and a fourth coordinate that keeps the frames apart."""
    frame = np.searchsorted(frames.offsets, rows, "right")
    return np.asarray(np.c_[frames.x[rows], frames.y[rows], frames.z[rows], 2 * _BESIDE * frame])


_OFTEN = 0.4  # Modules with one face overlap on a far smaller share of their layer.
_FEWEST_STRIPS = 20
_SIGNIFICANT = 3.5  # An excess counts from so many standard deviations on.


def layers_without_angles(layers: Sequence[Layer], frames: Frames, rows: Integers) -> tuple[int, ...]:
    """Return the layers of long strips that have no angle, although a track's strip often has another beside it.

    The tracks themselves lack that other strip, since it does not fit them without its direction.
    """

    def looks_stereo(number: int) -> bool:
        strips, own = np.flatnonzero(frames.layer == number), _places(frames, rows[frames.layer[rows] == number])
        if angles_of(frames)[strips].any() or len(own) < _FEWEST_STRIPS:
            return False
        # Chance puts as many strips around a place a little further round the beam.
        xy = own[:, 0] + 1j * own[:, 1]
        xy *= np.exp(3j * _BESIDE / np.abs(xy))
        tree = KDTree(_places(frames, strips))
        chance = np.mean(tree.query_ball_point(np.c_[xy.real, xy.imag, own[:, 2:]], _BESIDE, return_length=True) > 0)
        excess = np.mean(tree.query_ball_point(own, _BESIDE, return_length=True) > 1) - chance
        return bool(excess > max(_OFTEN * (1 - chance), _SIGNIFICANT * math.sqrt(2 * chance * (1 - chance) / len(own))))

    return tuple(filter(looks_stereo, layers_of_strips(layers)))
