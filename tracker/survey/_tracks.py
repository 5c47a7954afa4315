"""Tracks as the positions of their hits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tracker.physics import Floats, Integers
from tracker.survey._residuals import curvature


@dataclass(frozen=True)
class TrackHits:
    """The hits of all tracks, `counts[i]` for track `i`, inside out."""

    counts: Integers
    plane: NDArray[np.complex128]
    """x + iy"""
    z: Floats
    layer: Integers

    @cached_property
    def first(self) -> Integers:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def track(self) -> Integers:
        """The track of each hit."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def radius(self) -> Floats:
        """Of curvature."""
        rows = np.stack([self.first, self.first + self.counts // 2, self.first + self.counts - 1], axis=1)
        return 1 / np.abs(curvature(self.plane[rows]))

    def stiff(self, per_layer: int) -> NDArray[np.bool_]:
        """Mark up to `per_layer` of the stiffer half of each layer's tracks: their mass matters least."""
        chosen = np.zeros(len(self.counts), bool)
        for layer in np.unique(self.layer):
            tracks = np.unique(self.track[self.layer == layer])
            tracks = tracks[self.radius[tracks] >= np.median(self.radius[tracks])]
            chosen[tracks[:: math.ceil(len(tracks) / per_layer)]] = True
        return chosen

    def by_length(self, chosen: NDArray[np.bool_], longest: int) -> Iterator[Integers]:
        """The rows of the hits of the chosen tracks, as (track, hit) tables. Longer tracks come in pieces."""
        for count in np.unique(self.counts[chosen]):
            rows = self.first[chosen & (self.counts == count), None] + np.arange(count)
            yield from np.array_split(rows, math.ceil(count / longest), axis=1)
