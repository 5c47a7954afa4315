"""Collisions too far along the beam for the passes to look there, from the hits that they leave unused."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.config import Config
from tracker.data import Frames, Output
from tracker.physics import PION_MASS, curvature_of, scattering_angle, wrap_angle

SURELY_SEARCHED = 3.0
"""In beam.sigma_z: every pass looks at least so far."""
# Central, stiff tracks point best, and make the fewest pairs.
_MOST_TAN_LAMBDA, _PT_MIN = 2.1, 0.35
_N_SIGMA = 3.0
_FEWEST_TRIPLETS = 4  # no decay gives so many
_FALSE_ALARMS = 1e-6  # for each window of z
_BACKGROUND_WINDOWS = 20  # on either side
_MOST_PAIRS = 200_000  # of a frame, which bounds time and memory; beyond it, chance hides any one collision
_MOST_NAMED = 3


@dataclass
class LostCollisions:
    count: int = 0
    first: list[tuple[str, int, float]] = field(default_factory=list)
    """The input, the frame and z of a few."""

    def add(self, other: "LostCollisions") -> None:
        self.count += other.count
        self.first = (self.first + other.first)[:_MOST_NAMED]


class _Hits(NamedTuple):
    """Of one layer of one frame, around the beam line and by rising phi."""

    r: Floats
    phi: Floats
    z: Floats

    def take(self, rows: Integers) -> "_Hits":
        return _Hits(*(column[rows] for column in self))

    def near(self, phi: Floats, window: float) -> tuple[Integers, Integers]:
        """Each pair of a row of `phi` and a hit within the window; none if there are too many."""
        around = np.concatenate([self.phi - 2 * np.pi, self.phi, self.phi + 2 * np.pi])
        low, high = np.searchsorted(around, phi - window), np.searchsorted(around, phi + window)
        counts = (high - low) * ((high - low).sum() <= _MOST_PAIRS)
        rows = np.repeat(np.arange(len(phi)), counts)
        return rows, (np.arange(len(rows)) + (low + counts - np.cumsum(counts))[rows]) % max(len(self.phi), 1)


class FarSearch:
    """Triplets of unused hits on the three innermost cylinders, which point to one place far along the beam."""

    def __init__(self, config: Config) -> None:
        self._beam, self._reach = config.beam, SURELY_SEARCHED * config.beam.sigma_z
        cylinders = sorted((layer.position, n) for n, layer in enumerate(config.layers) if not layer.is_disc)
        self._numbers = list(config.vertexing.layers) or [number for _, number in cylinders[:3]]
        layers = [config.layers[number] for number in self._numbers]
        self._is_possible = len(layers) == 3 and max(abs(end - self._beam.z) for end in layers[0].z) > self._reach
        if not self._is_possible:
            return
        inner, middle, outer = layers
        # On a circle from the beam, phi = phi0 + asin(k r / 2), which is about linear in r.
        turn_per_cm = abs(float(curvature_of(np.array(1 / _PT_MIN), config.field.bz))) / 2
        self._pair_window = min(turn_per_cm * (middle.r[1] - inner.r[0]), np.pi)
        first_gap, second_gap = middle.position - inner.position, outer.position - middle.position
        self._is_possible = min(first_gap, second_gap) > 0
        lever = 1 + 2 * second_gap / max(first_gap, 1e-3)
        scattering = float(scattering_angle(_PT_MIN, PION_MASS, middle.material))
        errors = np.max([np.hypot(layer.resolution, layer.alignment) for layer in layers], axis=0)
        across, self._z_window = _N_SIGMA * np.hypot(scattering * second_gap, lever * errors)
        self._phi_window = min(across / outer.position + turn_per_cm * (outer.r[1] - outer.r[0]), np.pi)
        self._outer_radius = outer.position

    def lost_in(self, frames: Frames, output: Output) -> LostCollisions:
        lost = LostCollisions()
        if not self._is_possible:
            return lost
        # Lines from beyond the reach may lean back towards the centre, but half of them lean outwards.
        is_far = (np.abs(frames.z - np.float32(self._beam.z)) > self._reach) & np.isin(frames.layer, self._numbers)
        rows = np.flatnonzero(is_far)
        rows = rows[~np.isin(frames.indices(rows), output.hit_index)]
        edges = np.searchsorted(rows, frames.offsets)
        is_tried = (np.diff(edges) >= 3 * _FEWEST_TRIPLETS) & (output.frames["status"] == 0)
        for frame in np.flatnonzero(is_tried):
            own, name = rows[edges[frame] : edges[frame + 1]], int(frames.ids[frame])
            # A continuous readout leaves late hits of the frame before.
            found = output.vertices["z"][np.isin(output.vertices["frame"], (name - 1, name))]
            for z in self._peaks(self._origins(*(self._hits(frames, own, number) for number in self._numbers))):
                if not (np.abs(found - z) < 2 * self._z_window).any():
                    lost.add(LostCollisions(1, [(frames.source, name, z)]))
        return lost

    def _hits(self, frames: Frames, rows: Integers, layer: int) -> _Hits:
        rows = rows[frames.layer[rows] == layer]
        z = frames.z[rows].astype(np.float64)
        beam_x, beam_y = self._beam.at(z)
        x, y = frames.x[rows] - beam_x, frames.y[rows] - beam_y
        hits = _Hits(np.hypot(x, y), np.arctan2(y, x), z)
        return hits.take(np.argsort(hits.phi))

    def _origins(self, inner: _Hits, middle: _Hits, outer: _Hits) -> Floats:
        """Where triplets meet the beam, one for each inner hit and in rising order."""
        first, second = middle.near(inner.phi, self._pair_window)
        a, b = inner.take(first), middle.take(second)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope, turn = (b.z - a.z) / (b.r - a.r), wrap_angle(b.phi - a.phi) / (b.r - a.r)
            origin = a.z - slope * a.r
            pairs = np.flatnonzero((np.abs(slope) < _MOST_TAN_LAMBDA) & (np.abs(origin - self._beam.z) > self._reach))
        ahead = wrap_angle(b.phi[pairs] + turn[pairs] * (self._outer_radius - b.r[pairs]))
        rows, third = outer.near(ahead, self._phi_window)
        pairs = pairs[rows]
        miss = outer.z[third] - origin[pairs] - slope[pairs] * outer.r[third]
        pairs = pairs[np.abs(miss) < self._z_window * np.hypot(1, slope[pairs])]
        return np.sort(origin[pairs[np.unique(first[pairs], return_index=True)[1]]])

    def _peaks(self, origins: Floats) -> list[float]:
        """Where more lie in one window than chance gives: Poisson(n; mean of the windows around it) is tiny."""
        peaks, width = [], self._z_window
        while len(origins) >= _FEWEST_TRIPLETS:
            counts = np.searchsorted(origins, origins + width) - np.arange(len(origins))
            count, z = int(counts.max()), float(origins[counts.argmax() + counts.max() // 2])
            distance = np.abs(origins - z)
            mean = max(np.sum(distance < _BACKGROUND_WINDOWS * width) - count, 1) / (2 * _BACKGROUND_WINDOWS)
            if count < _FEWEST_TRIPLETS:
                break
            if count > mean and count * math.log(mean) - mean - math.lgamma(count + 1) < math.log(_FALSE_ALARMS):
                peaks.append(z)
            origins = origins[distance > 2 * width]
        return sorted(peaks)
