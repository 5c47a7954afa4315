"""The hits of found tracks, with the directions and errors of their sensors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tracker.arrays import Floats, Integers, Mask, Points
from tracker.config import Layer
from tracker.data import Frames, Output
from tracker.detector import are_discs
from tracker.physics import circle_curvature

_LEAST_CURVATURE = 1e-6  # Paths are angles divided by the curvature, which is in 1/cm.


@dataclass(frozen=True)
class Sensors:
    """The last axis has a sensor's two directions, u and v."""

    xy: Points
    z: Floats
    """With `xy`, these are the components of the unit vectors."""
    sigma: Floats
    """These are the hit's own errors in cm, or 0 where it has its layer's."""

    @classmethod
    def of(cls, frames: Frames, rows: Integers, on_disc: Mask) -> Self:
        """docs/input.md defines the angles."""

        def column(name: str) -> Floats:
            return frames.optional[name][rows].astype(np.float64) if name in frames.optional else np.zeros(len(rows))

        # The parts of u, v and the normal are those around the beam, along the layer and through it.
        axes = list(np.eye(3)[:, :, None] * np.ones(len(rows)))
        for name, a, b in (("strip_angle", 0, 1), ("tilt_u", 0, 2), ("tilt_v", 1, 2)):
            cos, sin = np.cos(angle := column(name)), np.sin(angle)
            axes[a], axes[b] = axes[a] * cos + axes[b] * sin, axes[b] * cos - axes[a] * sin
        around, along, through = np.stack(axes[:2], axis=-1)
        phi = np.arctan2(frames.y[rows], frames.x[rows], dtype=np.float64)
        phi = np.where(on_disc, phi, column("sensor_phi")) if "sensor_phi" in frames.optional else phi
        outwards, z = np.where(on_disc[:, None], [along, through], [through, along])
        sigma = np.stack([column("sigma_u"), column("sigma_v")], axis=-1)
        return cls((outwards + 1j * around) * np.exp(1j * phi)[:, None], z, sigma)

    def __getitem__(self, rows: Integers) -> Self:
        return type(self)(self.xy[rows], self.z[rows], self.sigma[rows])


@dataclass(frozen=True)
class TrackHits:
    """Track `i` has `counts[i]` hits, which are listed from the inside out."""

    counts: Integers
    xy: Points
    z: Floats
    layer: Integers
    sensors: Sensors

    @classmethod
    def of(cls, frames: Frames, rows: Integers, counts: Integers, layers: Sequence[Layer]) -> Self:
        """Take the hits of all tracks from these rows of the frames."""
        xy, layer = frames.x[rows].astype(np.float64) + 1j * frames.y[rows], frames.layer[rows].astype(np.int64)
        sensors = Sensors.of(frames, rows, are_discs(layers)[layer])
        return cls(counts, xy, frames.z[rows].astype(np.float64), layer, sensors)

    @classmethod
    def found(cls, output: Output, prepared: Frames, layers: Sequence[Layer]) -> Self:
        """Take the hits of the output's tracks as the search saw them: aligned, and with their strips paired."""
        return cls.of(prepared, rows_of(prepared, output.hit_index), output.hit_counts.astype(np.int64), layers)

    @cached_property
    def first(self) -> Integers:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def track(self) -> Integers:
        """This is the track of each hit."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def radius(self) -> Floats:
        """This is each track's radius of curvature, in cm."""
        rows = np.stack([self.first, self.first + self.counts // 2, self.first + self.counts - 1], axis=1)
        return 1 / np.abs(curvature(self.xy[rows]))

    def some(self, per_layer: int, are_stiff: bool) -> Mask:
        """Mark up to so many tracks of each layer. The mass of those in the stiffer half matters least."""
        chosen = np.zeros(len(self.counts), bool)
        for layer in np.unique(self.layer):
            tracks = np.unique(self.track[self.layer == layer])
            tracks = tracks[self.radius[tracks] >= np.median(self.radius[tracks]) * are_stiff]
            chosen[tracks[:: math.ceil(len(tracks) / per_layer)]] = True
        return chosen

    def by_length(self, chosen: Mask, longest: int) -> Iterator[Integers]:
        """Yield the rows of the hits of the chosen tracks, as (track, hit) tables. Longer tracks come in pieces."""
        for count in np.unique(self.counts[chosen]):
            rows = self.first[chosen & (self.counts == count), None] + np.arange(count)
            yield from np.array_split(rows, math.ceil(count / longest), axis=1)


def rows_of(frames: Frames, hit_index: Integers) -> Integers:
    order = np.argsort(index := frames.indices())
    return np.asarray(order[np.searchsorted(index, hit_index, sorter=order)])


def curvature(xy: Points) -> Floats:
    """Return that of the circle through three points (last axis). It is positive if anticlockwise, and never zero."""
    value = circle_curvature(*np.moveaxis(xy, -1, 0))
    return np.where(np.abs(value) < _LEAST_CURVATURE, _LEAST_CURVATURE, value)
