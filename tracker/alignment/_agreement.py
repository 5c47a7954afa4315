"""Judges how well each input's tracks fit the constants. In a sum over all inputs, a good one would hide a bad one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.alignment._tracks import Block
from tracker.arrays import Floats, Integers

_CHI2_EDGES = np.geomspace(1e-3, 1e3, 601)
# Constants halfway between two states that are d residual widths apart widen the residuals of both by d^2 / 8. For
# this d that is 3 %.
_APART = 0.5
_SIGNIFICANT = 6.0
_FEWEST_PULLS = 3


class Agreement:
    """Sums up the tracks that one input gives in one round."""

    def __init__(self, n_modules: int) -> None:
        self.chi2_counts = np.zeros(len(_CHI2_EDGES) - 1)
        self.sums = np.zeros((3, 2 * n_modules))
        """The u and the v of each module have their number of pulls, the sum of these, and that of their squares."""

    @property
    def hits(self) -> float:
        return float(self.sums[0].sum() / 2)

    def add(self, block: Block) -> None:
        self.chi2_counts += np.histogram(block.chi2.clip(*_CHI2_EDGES[[0, -1]]), _CHI2_EDGES)[0]
        is_used = (block.body[:, 1:] >= 0) & (block.trust > 0)[:, None]
        place, pulls = (2 * block.body[:, 1:][is_used, None] + np.arange(2)).ravel(), block.pulls[is_used].ravel()
        for power, sums in enumerate(self.sums):
            sums += np.bincount(place, pulls**power, len(sums))


class Disagreement(NamedTuple):
    distance: float
    """The modules lie so far apart in one input and in the others, as an rms in widths of their residuals."""
    input: int
    layer: int


def median_chi2(agreements: Sequence[Agreement]) -> float:
    counts = np.sum([own.chi2_counts for own in agreements], axis=0)
    return float(_CHI2_EDGES[1 + np.searchsorted(np.cumsum(counts), counts.sum() / 2)])


def worst_disagreement(agreements: Sequence[Agreement], layer: Integers) -> Disagreement | None:
    """Find an input that has the modules of some layer elsewhere than the others. `layer` is that of each module.

    A wrong field, material or resolution raises chi2, but hardly moves the mean pull on a module.
    """
    total, found = np.sum([own.sums for own in agreements], axis=0), []
    for number, own in enumerate(agreements):
        distances = _distances(own.sums, total - own.sums, np.repeat(layer, 2))
        found.append(Disagreement(float(distances.max(initial=0)), number, int(np.append(distances, 0).argmax())))
    return max((own for own in found if own.distance > _APART), default=None)


def _distances(first: Floats, second: Floats, layer: Integers) -> Floats:
    """Return each layer's distance between two sets of pulls, or 0 if it could be noise.

    For n pulls with the mean m and the variance v, and for w = 1 / (1 / n1 + 1 / n2), it is the root of
        sum of w ((m1 - m2)^2 - v1 / n1 - v2 / n2) / sum of w (v1 + v2) / 2.
    """
    is_shared = np.minimum(first[0], second[0]) >= _FEWEST_PULLS
    count, total, squares = np.stack([first, second], axis=1)[..., is_shared]
    mean, variance = total / count, (squares - total**2 / count) / (count - 1)
    weight, noise = 1 / (1 / count).sum(axis=0), (variance / count).sum(axis=0)
    terms = weight * ((mean[0] - mean[1]) ** 2 - noise), 2 * (weight * noise) ** 2, weight * variance.mean(axis=0)
    excess, its_variance, scale = (np.bincount(layer[is_shared], own) for own in terms)
    is_real = excess > _SIGNIFICANT * np.sqrt(its_variance)
    return np.asarray(np.sqrt(np.divide(excess, scale, out=np.zeros(len(scale)), where=is_real)))
