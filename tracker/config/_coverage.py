"""How many layers a detector offers in each direction, and which tracks can cross them."""

import math
import statistics
from dataclasses import dataclass
from typing import Protocol

from tracker.config._schema import LARGEST_ETA, Beam, Field, Layer, Vertexing
from tracker.physics import pt_of

SHORTEST = 4  # A track has at least so many hits, which is one more than any helix passes through.
_ETA_STEP = 0.02  # Lines are this close in eta, so that even a narrow ring of a disc is crossed by several.
_ETA_MARGIN = 0.1  # eta_max lies this far beyond the last long line, for tracks that curve or start off centre.
_LEAST_ETA_MAX = 0.5  # This applies to a detector that no line crosses, whose tracks reach its layers by curving.
_PASSAGE = 1.5  # pt_min is this multiple of the pT that just reaches a layer; softer tracks cross it too flatly.
_COARSE = 0.5  # In cm. Scattering and a stereo pair both place a track better than a hit with such an error.
RARE = 0.05  # This share of the lines may cross more layers than the passes are made for.


class Setup(Protocol):
    """The passes follow from these tables of a config."""

    @property
    def layers(self) -> tuple[Layer, ...]: ...
    @property
    def beam(self) -> Beam: ...
    @property
    def field(self) -> Field: ...
    @property
    def vertexing(self) -> Vertexing: ...


@dataclass(frozen=True)
class Coverage:
    """The layers that straight lines cross, from the centre of the beam spot and from one sigma to either side."""

    lines: list[tuple[float, list[float]]]
    """Each line that is long enough for a track has its eta here, and the rising radii of its crossings in cm."""
    pixels: int
    """Most of those lines cross at least so many layers before their first long strip."""
    strips: int
    """Most of them cross at least so many layers of long strips, which measure only one coordinate."""
    bz: float

    @classmethod
    def of(cls, config: Setup) -> "Coverage":
        steps, lines, pixels, strips = round(LARGEST_ETA / _ETA_STEP), [], [], []
        for side in (-1, 0, 1):
            origin = config.beam.z + side * config.beam.sigma_z
            ranges = [
                (*layer.eta_range(origin), layer.is_disc, layer.position, max(layer.resolution) > _COARSE)
                for layer in config.layers
            ]
            for eta in ((step + 0.5) * _ETA_STEP for step in range(-steps, steps)):
                crossings = sorted(
                    ((position - origin) / math.sinh(eta) if is_disc else position, is_strip)
                    for low, high, is_disc, position, is_strip in ranges
                    if low <= eta <= high
                )
                if len(crossings) >= SHORTEST:
                    are_strips = [is_strip for _, is_strip in crossings]
                    lines.append((eta, [radius for radius, _ in crossings]))
                    pixels.append([*are_strips, True].index(True))
                    strips.append(sum(are_strips))
        return cls(lines, statistics.median_low(pixels or [0]), statistics.median_low(strips or [0]), config.field.bz)

    def layers(self, share: float) -> int:
        """Returns the number of layers that at least this share of the lines cross."""
        counts = sorted((len(radii) for _, radii in self.lines), reverse=True)
        return counts[int(share * len(counts))] if counts else SHORTEST

    def eta_max(self, hits: int) -> float:
        reach = max((abs(eta) for eta, radii in self.lines if len(radii) >= hits), default=_LEAST_ETA_MAX)
        return min(reach + _ETA_MARGIN, LARGEST_ETA)

    def pt_to_cross(self, hits: int) -> float:
        """Returns the pT in GeV that takes a track through so many layers in most directions."""
        radius = statistics.median([radii[hits - 1] for _, radii in self.lines if len(radii) >= hits] or [0.0])
        return _PASSAGE * pt_of(radius / 2, self.bz)

    def least_pt(self) -> float:
        """Returns the pT in GeV that just takes a track through the fewest layers, in the easiest direction."""
        return pt_of(min((radii[SHORTEST - 1] for _, radii in self.lines), default=0.0) / 2, self.bz)


def rounded(value: float) -> float:
    """Rounds to three digits, which also hides the last bits of sinh. They differ between platforms."""
    return float(f"{value:.3g}")
