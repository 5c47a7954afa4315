"""The errors and the material under which the residuals of tracks are most likely.

The covariance of a track's residuals is linear in the squared errors and the thicknesses, so Fisher scoring of the
restricted likelihood finds them all together. Scattering falls with momentum and errors do not, which tells them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.conditions._residuals import Residuals, find_residuals
from tracker.conditions._track_hits import TrackHits
from tracker.config import Config, Layer
from tracker.detector import magnetic_field
from tracker.physics import PION_MASS, scattering_angle, slow_down

AROUND, ALONG, MATERIAL, ALIGNMENT = range(4)
"""A table of sizes has these rows, and a column for each layer. It holds x/X0, and the errors squared in cm^2."""
_ROW_OF_SOURCE = np.array([AROUND, ALONG, MATERIAL, MATERIAL, ALIGNMENT, ALIGNMENT])
# No real sensor has a size below the first of these, or above the second.
_LIMITS = np.array([[2e-4**2, 2e-4**2, 2e-4, 1e-4**2], [5.0**2, 10.0**2, 1.0, 1.0]])[..., None]

_HITS = 30_000  # About so many are used. More would add time, and no precision that matters.
_FEWEST_PER_LAYER = 100  # So many tracks are taken, however long they are.
_LONGEST = 24  # So many hits of a track are taken together, since the cost goes as the cube.
_TRIES = 6


def sizes_of(layers: Sequence[Layer]) -> Floats:
    values = [[own.resolution[0] ** 2, own.resolution[1] ** 2, own.material, own.alignment**2] for own in layers]
    return np.asarray(np.transpose(values))


class _Pulls(NamedTuple):
    """These say how large each source (last axis) was on some tracks, in units of its sigma."""

    parameter: Integers
    """This is the source's place in the flattened table of sizes."""
    sources: Floats
    weighted: Floats
    share: Floats
    """So much of the source's variance measures its size. The rest is known, or is not trusted."""
    squared: Floats
    expected: Floats
    chance: Floats
    """This is the probability that the track has the momentum that is tried."""

    @property
    def chi2(self) -> Floats:
        """This is divided by ndf."""
        return np.asarray(self.squared.sum(axis=1) / self.sources.shape[1])


@dataclass(frozen=True)
class Likelihood:
    layers: Sequence[Layer]
    groups: Sequence[Residuals]
    known: Floats
    """Layers (last axis) have these errors along u and v for sure, or 0. A size then adds to its hits' errors."""
    energy_loss: float
    tries: int = 1
    """Without a field, each track is in the groups so many times in a row, with equally likely momenta."""

    @classmethod
    def of(cls, config: Config, tracks: TrackHits, known: Floats | None = None) -> Self:
        """Return that of enough tracks, in a uniform field."""
        layers, tries = config.layers, _TRIES if config.field.is_off else 1
        count = max(_FEWEST_PER_LAYER, int(_HITS / max(len(layers), tracks.counts.mean() ** 2) / tries**0.5))
        chosen = tracks.some(count, are_stiff=not (config.field.is_off or any(layer.alignment for layer in layers)))
        groups = [
            find_residuals(tracks, rows.repeat(tries, axis=0), layers, config.field.bz)
            for rows in tracks.by_length(chosen, _LONGEST)
        ]
        if config.field.is_off:
            groups = [replace(own, momentum=_tried_momenta(own, config.score.pt_scale)) for own in groups]
        known = np.zeros((2, len(layers))) if known is None else known
        return cls(layers, groups, known, config.material.energy_loss * (tries == 1), tries)

    @property
    def tracks(self) -> int:
        return sum(len(own.values) for own in self.groups) // self.tries

    def in_field(self, config: Config) -> Self:
        """Take the shape of the config's field into account."""
        field = magnetic_field(config)

        def shape(x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
            bx, by, bz = field.at(x, y, z)
            return bx / field.bz, by / field.bz, bz / field.bz

        return self if field.uniform else replace(self, groups=[own.in_field(shape) for own in self.groups])

    def sources(self, sizes: Floats, tracks: Residuals) -> tuple[Floats, Floats]:
        """Return what one sigma of each source adds to `tracks.blind`, and the share of it that measures a size."""
        own, known = tracks.sigma.transpose(2, 0, 1), self.known[:, tracks.layer]
        thickness, shift = sizes[MATERIAL:, tracks.layer]
        added = sizes[:MATERIAL, tracks.layer] * ((own == 0) | (known > 0))
        errors = np.where(own > 0, own, known) ** 2 + added
        angle, one = scattering_angle(tracks.momentum, PION_MASS, thickness / tracks.incidence), np.ones(shift.shape)
        # Most detectors have no `alignment`, whose sources would double the cost.
        shifts = [np.sqrt(shift)] * (2 if sizes[ALIGNMENT].any() else 0)
        sigmas = np.concatenate([*np.sqrt(errors), angle, angle, *shifts], axis=1)
        # A kink in the first or last layer shows only between overlapping sensors, where the least flaw outweighs it.
        is_between = (tracks.layer != tracks.layer[:, :1]) & (tracks.layer != tracks.layer[:, -1:])
        share = np.concatenate([*added / errors, is_between, is_between, *[one] * len(shifts)], axis=1)
        return tracks.blind_sources[..., : sigmas.shape[1]] * sigmas[:, None, :], share

    def values(self, sizes: Floats, tracks: Residuals) -> Floats:
        """Return the residuals without what the mean loss of energy adds."""
        loss = self.energy_loss * sizes[MATERIAL, tracks.layer] / tracks.incidence
        change = 1 - slow_down(tracks.momentum, np.array(PION_MASS), loss) / tracks.momentum
        return np.asarray(tracks.values - (tracks.tightening @ change[..., None])[..., 0])

    def fit(self, start: Floats, is_free: Mask) -> Floats:
        """Return the most likely sizes. Those that are not free stay."""
        sizes, free = np.where(is_free, np.clip(start, *_LIMITS), start), np.flatnonzero(is_free)
        links = np.concatenate([row * len(self.layers) + _tree(self.layers, own) for row, own in enumerate(is_free)])
        for _ in range(_STEPS):
            gradient, information = _prior(sizes, links)
            self._add_tracks(sizes, gradient, information)
            covariance, step = np.linalg.inv(information[np.ix_(free, free)]), np.zeros(sizes.shape)
            step[is_free] = covariance @ gradient[free]
            moved = np.clip(sizes * np.clip(1 + step, *_STEP_RANGE), *_LIMITS)
            change, sizes = np.log(moved[is_free] / sizes[is_free]), np.where(is_free, moved, start)
            if (np.abs(change) < np.maximum(_CONVERGED, _WITHIN_ERROR * np.sqrt(np.diag(covariance)))).all():
                break
        return sizes

    def chi2_ratio(self, other: Floats, sizes: Floats) -> float:
        """Return how many times as large the median chi2 is with other sizes."""
        own = [self._pulls(sizes, tracks) for tracks in self.groups]
        others = [self._pulls(other, tracks) for tracks in self.groups]
        return _median_chi2(
            [new._replace(chance=old.chance) for new, old in zip(others, own, strict=True)]
        ) / _median_chi2(own)

    def _pulls(self, sizes: Floats, tracks: Residuals) -> _Pulls:
        sources, share = self.sources(sizes, tracks)
        parameter = (tracks.layer[:, None, :] + _ROW_OF_SOURCE[:, None] * sizes.shape[1]).reshape(len(sources), -1)
        weighted = np.linalg.inv(covariance := sources @ sources.mT) @ sources
        squared = (weighted.mT @ (tracks.blind @ self.values(sizes, tracks)[..., None]))[..., 0] ** 2
        expected, chance = np.einsum("trs,trs->ts", sources, weighted), np.ones((len(sources), 1))
        if self.tries > 1:
            cost = (squared.sum(axis=1) + np.linalg.slogdet(covariance).logabsdet).reshape(-1, self.tries)
            chance = np.exp((cost.min(axis=1, keepdims=True) - cost) / 2)
            chance /= chance.sum(axis=1, keepdims=True)
        return _Pulls(parameter[:, : share.shape[1]], sources, weighted, share, squared, expected, chance.ravel())

    def _add_tracks(self, sizes: Floats, gradient: Floats, information: Floats) -> None:
        """Add the derivatives by the logarithms of the sizes."""
        groups = [self._pulls(sizes, tracks) for tracks in self.groups]
        usual = _median_chi2(groups)
        for pulls in groups:
            # Wrong hits, heavy particles and hard scatters make tails that must not count.
            good = pulls.chi2 <= (_OUTLIER[0] + _OUTLIER[1] / pulls.sources.shape[1]) * usual
            good &= (pulls.squared <= _STRAY_PULL**2 * max(usual, 1) * pulls.expected + 1e-9).all(axis=1)
            parameter, weight = pulls.parameter, pulls.share * (pulls.chance * good)[:, None]
            excess = weight * (np.minimum(pulls.squared, _LARGEST_PULL**2 * pulls.expected) - pulls.expected)
            gradient += np.bincount(parameter.ravel(), excess.ravel(), sizes.size) / 2
            # The information of two sources is the square of this overlap. A few tracks at a time fit in the cache.
            left, right = pulls.sources * np.sqrt(weight)[:, None], pulls.weighted * np.sqrt(pulls.share)[:, None]
            for rows in np.array_split(np.flatnonzero(good), 1 + good.sum() * parameter.shape[1] ** 2 // _CACHED):
                overlap = np.square(left[rows].mT @ right[rows]).ravel()
                pair = (parameter[rows, :, None] * sizes.size + parameter[rows, None, :]).ravel()
                information += np.bincount(pair, overlap / 2, sizes.size**2).reshape(sizes.size, -1)


def _median_chi2(groups: Sequence[_Pulls]) -> float:
    chi2, chance = np.concatenate([[pulls.chi2, pulls.chance] for pulls in groups], axis=1)
    return float(np.quantile(chi2, 0.5, weights=chance, method="inverted_cdf"))


def _tried_momenta(tracks: Residuals, pt_scale: float) -> Floats:
    """Return the momenta of pions at even quantiles of the score's spectrum, for each track in turn.

    With u = beta pT / pt_scale and w = u / (1 + u), the share of the tracks above w is (1 - w)^4 (1 + 4 w).
    """
    grid = np.linspace(0, 1, 200)
    w = np.interp((np.arange(len(tracks.values)) % _TRIES + 0.5) / _TRIES, 1 - (1 - grid) ** 4 * (1 + 4 * grid), grid)
    beta_p = pt_scale * (w / (1 - w))[:, None] * np.hypot(1, tracks.reference.tan_lambda)
    return np.asarray(np.sqrt(beta_p * (beta_p + np.hypot(beta_p, 2 * PION_MASS)) / 2))


_CACHED = 200_000
_STEPS = 12
_STEP_RANGE = (0.15, 4)  # A step may change a size by a factor within this range, so that a poor start is soon left.
# The fit ends when no logarithm changes by more than the first, or than this share of its error.
_CONVERGED, _WITHIN_ERROR = 0.1, 0.3
_LARGEST_PULL = 3.0  # Larger ones count as this.
_STRAY_PULL = 4.0  # A track with a larger one is left out.
_OUTLIER = (2, 12)  # So is one above (a + b / ndf) times the median chi2 / ndf. The tail is longer at a small ndf.

# Where tracks say little, as of the outermost layer's material, a layer is taken to be like its neighbours.
_LIKENESS = np.array([1.0, 0.5, 3.0, 1.0])  # This is 1 / the variance of the logarithm of their ratio, for each row.
_UNLIKE = 2.0  # Beyond so many sigmas the bond weakens, since pixels and strips are neighbours too.
_USUAL_MATERIAL, _DOUBT = 0.03, 3.0  # Few layers have more x/X0. The second is as _LIKENESS, for what lies above.
_DAMPING = 0.1  # It keeps a size still where nothing measures it.


def _prior(sizes: Floats, links: Integers) -> tuple[Floats, Floats]:
    """Return the gradient and the information of what is expected of any detector, by the logarithms of the sizes."""
    logarithms = np.log(np.maximum(sizes, _LIMITS[0])).ravel()
    differences = np.eye(sizes.size)[links[:, 0]] - np.eye(sizes.size)[links[:, 1]]
    likeness = _LIKENESS[links[:, 0] // sizes.shape[1]]
    bonds = differences.T * likeness / (1 + likeness * (differences @ logarithms / _UNLIKE) ** 2) @ differences
    excess = np.zeros(sizes.shape)
    excess[MATERIAL] = np.log(np.maximum(sizes[MATERIAL] / _USUAL_MATERIAL, 1))
    return -bonds @ logarithms - _DOUBT * excess.ravel(), bonds + np.diag(_DAMPING + _DOUBT * (excess.ravel() > 0))


def _tree(layers: Sequence[Layer], chosen: Mask) -> Integers:
    """Return the pairs of layers in the shortest tree that joins the centres of the chosen ones in the r-z plane."""
    # z counts a quarter, since layers at one radius tend to have the same sensors, however far apart they are.
    centres = np.array([complex(sum(layer.r), sum(layer.z) / 4) for layer in layers])[chosen]
    distance = np.abs(centres[:, None] - centres)
    links, joined = [], np.arange(len(centres)) == 0
    while not joined.all():
        links.append(divmod(int(np.where(joined[:, None] & ~joined, distance, np.inf).argmin()), len(centres)))
        joined[links[-1][1]] = True
    return np.flatnonzero(chosen)[np.array(links, np.int64).reshape(-1, 2)]
