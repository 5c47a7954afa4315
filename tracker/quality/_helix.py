"""Fitted tracks as helices. A path is measured in the x-y plane, from the closest approach to the z axis."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.config import Layer
from tracker.quality._results import Floats, Mask, parameters

CURVATURE_PER_TESLA = 0.00299792458
"""In 1/cm, for a unit charge with a pT of 1 GeV."""


@dataclass(frozen=True)
class Helices:
    dca_xy: Floats
    z0: Floats
    phi: Floats
    tan_lambda: Floats
    curvature: Floats
    """The change of phi per cm."""

    @classmethod
    def of(cls, tracks: ak.Array, bz: float) -> "Helices":
        fit = parameters(tracks)
        curvature = -CURVATURE_PER_TESLA * bz * fit["q_over_pt"]
        return cls(fit["dca_xy"], fit["z0"], fit["phi"], fit["tan_lambda"], np.where(curvature == 0, 1e-12, curvature))

    def position(self, path: Floats) -> tuple[Floats, Floats, Floats]:
        """x, y and z. The last axis of `path` runs over the tracks."""
        half_turn = self.curvature * path / 2
        chord = 2 * np.sin(half_turn) / self.curvature
        point = np.exp(1j * self.phi) * (1j * self.dca_xy + chord * np.exp(1j * half_turn))
        return point.real, point.imag, self.z0 + path * self.tan_lambda

    def path_to_radius(self, radius: Floats | float) -> Floats:
        """NaN where a track never gets there."""
        with np.errstate(invalid="ignore", divide="ignore"):
            chord = np.sqrt((radius**2 - self.dca_xy**2) / (1 + self.curvature * self.dca_xy))
            return np.asarray(2 * np.arcsin(self.curvature * chord / 2) / self.curvature)

    def crosses(self, layer: Layer, edge: float = 0.0) -> Mask:
        """Whether each track passes through the layer in its first quarter turn, `edge` of the span from both ends."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if layer.is_disc:
                path = (layer.position - self.z0) / self.tan_lambda
                along = np.hypot(*self.position(path)[:2])
            else:
                path = self.path_to_radius(layer.position)
                along = self.z0 + path * self.tan_lambda
        low, high = layer.span
        inside = np.abs(along - (low + high) / 2) <= (0.5 - edge) * (high - low)
        return np.asarray(inside & (path > 0) & (path * np.abs(self.curvature) < np.pi / 2))
