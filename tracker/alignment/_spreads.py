"""Histograms of the unbiased residuals of each layer, before and after the alignment."""

import numpy as np

from tracker.alignment._tracks import Block
from tracker.arrays import Floats
from tracker.refit import unbiased

BEFORE, AFTER = range(2)
_FINEST, _BINS_PER_E, _HALF_BINS = 2e-4, 16, 200  # Bins are even within so many cm, and then grow with the residual.
EDGES = _FINEST * np.sinh(np.arange(-_HALF_BINS, _HALF_BINS + 1) / _BINS_PER_E)
_ONE_SIGMA = 0.1587, 0.8413
FEWEST_RESIDUALS = 20


class Spreads:
    def __init__(self, n_layers: int) -> None:
        self.counts = np.zeros((2, n_layers, 2, 2 * _HALF_BINS))
        """Its axes are before or after, the layer, u or v, and the bin."""

    def add(self, block: Block, before: Floats) -> None:
        """`before` are the residuals that the block's tracks have without the new constants."""
        if not len(used := np.flatnonzero(block.trust > 0)):
            return
        weight = block.weight[used] / block.trust[used, None, None]
        first = (2 * block.layer[used].astype(np.int64)[..., None] + np.arange(2)) * 2 * _HALF_BINS
        for counts, residual in zip(self.counts, (before, block.model.residual), strict=True):
            own = unbiased(weight, residual[used], block.model.variance[used])[0][:, 1:]
            place = np.floor(np.arcsinh(own / _FINEST) * _BINS_PER_E).clip(-_HALF_BINS, _HALF_BINS - 1) + _HALF_BINS
            bins = (first + place)[np.isfinite(place)].astype(np.int64)
            counts += np.bincount(bins, minlength=counts.size).reshape(counts.shape)

    def below(self, stage: int, layer: int, axis: int) -> Floats:
        """Return the share of the residuals that lie below each of `EDGES`."""
        counts = np.append(0, np.cumsum(self.counts[stage, layer, axis]))
        return np.asarray(counts / max(counts[-1], 1))

    def widths(self) -> Floats:
        """Return half of the central 68 % interval of each histogram in cm, or NaN if it has too few entries."""
        widths = np.full(self.counts.shape[:-1], np.nan)
        for place in map(tuple, np.argwhere(self.counts.sum(axis=-1) >= FEWEST_RESIDUALS)):
            widths[place] = np.ptp(np.interp(_ONE_SIGMA, self.below(*place), EDGES)) / 2
        return widths
