"""The shape and size of one layer, from its hits."""

from dataclasses import dataclass

import numpy as np

from tracker.physics import Floats

Range = tuple[float, float]


@dataclass(frozen=True)
class Extent:
    r: Range
    z: Range
    is_disc: bool
    hits: int

    @property
    def depth(self) -> Range:
        return self.z if self.is_disc else self.r

    @property
    def span(self) -> Range:
        return self.r if self.is_disc else self.z

    @property
    def position(self) -> float:
        return sum(self.depth) / 2

    @property
    def thickness(self) -> float:
        return self.depth[1] - self.depth[0]

    @property
    def length(self) -> float:
        return self.span[1] - self.span[0]

    @property
    def is_thin(self) -> bool:
        return self.thickness < 0.3 * min(abs(self.position), self.length)


def measure_extent(r: Floats, z: Floats) -> Extent:
    """A layer is a disc if its hits spread less in z than in r."""
    r_range, z_range = robust_range(r), robust_range(z)
    return Extent(r_range, z_range, z_range[1] - z_range[0] < r_range[1] - r_range[0], len(r))


def robust_range(values: Floats) -> Range:
    """The range of the central 94 % of the values, and of the rest as far as they follow without a break."""
    ordered = np.sort(values)
    first = int(0.03 * len(ordered))
    last = len(ordered) - 1 - first
    width = ordered[last] - ordered[first]
    # A tail thins out, so a break is a step that is long for the size of the sample.
    breaks = np.flatnonzero(np.diff(ordered) > width * min(0.5, 0.05 + 100 / len(ordered)))
    low, high = breaks[breaks < first].max(initial=-1) + 1, breaks[breaks >= last].min(initial=len(ordered) - 1)
    return float(max(ordered[low], ordered[first] - width / 2)), float(min(ordered[high], ordered[last] + width / 2))
