"""Tracklets and cells of one frame, the slow way: every pair of hits is tried, in float64, with no bins or windows.

It shares no code with the kernels. Of the product it takes the config and the layer graph (which layers are linked,
and their material). Float32 and float64 may disagree about a pair that lies on a cut, so `find` can move every cut
in or out by ROUNDING. Passing a cut only ever adds tracklets and cells, so the kernels' sets must hold all that the
tight cuts give, and nothing that the loose ones do not.
"""

from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tracker.algorithm._tables import tables_of

ROUNDING = 3e-4  # This is a share of a cut's value.
Z_ROUNDING = 1e-4  # This is in cm, at the border between two z regions.
BEAM_SIGMAS = 3.5  # The plan hands this to GroupVertices as `beam_sigmas`.

# The constants of the cuts have the names that they have in kernels/model/, where each is explained.

# helix.h
MAX_K_TIMES_R = 1.7
# records.h
CHAIN_BITS = 7
REGION_BITS = 12
# frame_cuts.h
FULL_SLACK_DENSITY = 160.0
COST_OF_SKIP = 3.0
FREE_VERTICES = 2.0
MOST_WINDOWS = 3.0
JOINING_LENGTH = 100.0
Z0_HIT_ERROR = 0.1
Z0_SLACK_LEVER = 20.0
Z0_SCATTERING = 0.003
# tracklet_cuts.h
TILT = 1.3
TYPICAL_SEC2 = 1.4
TYPICAL_SINE = 0.25
LEAST_GAP = 0.05
K_MARGIN_SIGMAS = 2.0
K_VARIANCE_FACTOR = 6.0
T_VARIANCE_FACTOR = 2.0
# cell_cuts.h
CHI2_ALLOWANCE = 0.5
FIRST_LOOK_MATERIAL = 1.3
K_SAFETY = 1.05
K_LIMIT_SIGMAS = 2.0


@dataclass
class ZRegion:
    vertices: np.ndarray | None
    """It holds the z of its vertices, or is None for the whole beam line."""
    variance: float
    owned: tuple[float, float]
    neighbours: int
    """It has a bit for each region that other tracklets of the same track may point to."""


def arc(chord, k):
    """The path over a chord. The series of kernels/model/helix.h is part of the definition of the cuts."""
    return chord * np.polynomial.polynomial.polyval(np.minimum((chord * k / 2) ** 2, 1), (1, 1 / 6, 0.06, 0.1))


def curvature(a, b, c):
    """The curvature of the circle through three points of the complex plane."""
    return 2 * (np.conj(b - a) * (c - b)).imag / np.abs((b - a) * (c - b) * (c - a))


def _plain(row):
    fields = {name: _plain(row[name]) if row[name].dtype.names else row[name].tolist() for name in row.dtype.names}
    return SimpleNamespace(**fields)


class AllPairs:
    def __init__(self, frame, config, number, seed_z, seed_error, used):
        """`frame` has the hits of one frame, and `used` lists those that earlier passes took."""
        tables = tables_of(config)
        self.beam, self.settings = config.beam, config.passes[number]
        self.layers = [_plain(row) for row in tables.layers[: len(config.layers)]]
        self.links = [_plain(row) for row in tables.links_of(number)]
        for link in self.links:
            vars(link).update(vars(link.material))
        self.bend = 0.00299792458 * abs(config.field.bz)
        x, y = (np.asarray(frame[axis]) - np.float32(getattr(config.beam, axis)) for axis in "xy")
        self.xy, self.z = x.astype(float) + 1j * y, np.asarray(frame.z, float)
        layer = np.asarray(frame.layer)
        is_unused = np.ones(len(layer), bool)
        is_unused[used] = False
        self.on = [np.flatnonzero(is_unused & (layer == n)) for n in range(len(self.layers))]

        counts = np.bincount(layer, minlength=len(self.layers))
        seen = [len(hits) for hits in self.on] if number else counts
        density = max((count + 1) * layer.occupancy_weight for count, layer in zip(seen, self.layers, strict=True))
        crowding = density * np.clip(np.sqrt(len(seed_z) / FREE_VERTICES), 1, MOST_WINDOWS)
        self.slack = self.settings.slack * min(1, np.sqrt(FULL_SLACK_DENSITY / crowding))
        rules = _plain(tables.passes[number])
        self.k_limits = [self._k_limit(crowding * COST_OF_SKIP**n * rules.occupancy_material) for n in range(3)]
        if density < rules.beam_below or not len(seed_z):
            self.regions = [ZRegion(None, 0.0, (-np.inf, np.inf), 1)]
        else:
            self.regions = self._group(np.asarray(seed_z, float), np.asarray(seed_error) ** 2, counts.max())

    def scattering(self, k, sec2, mass=0.13957):
        """The Highland variance in phi for one radiation length of a cylinder."""
        momentum = self.bend / np.maximum(np.abs(k), 1e-30) * np.sqrt(sec2)
        beta = momentum / np.hypot(momentum, mass)
        return (0.0136 / (beta * momentum)) ** 2 * sec2**1.5

    def widest_scattering(self, k, sec2, k_limit):
        return np.minimum(self.scattering(k, sec2, self.settings.mass), self.scattering(k_limit, sec2))

    def find(self, widening):
        """Sets of hit tuples, inside out, with the cuts moved by `widening` times the rounding."""
        self.widening = widening
        longest, aims, confirmed = (np.zeros(len(self.z), np.int64) for _ in range(3))
        arriving, tracklets, cells = defaultdict(list), set(), set()
        for layer in dict.fromkeys(link.outer for link in self.links):
            leaving = [self._tracklets(link, longest, aims, confirmed) for link in self.links if link.outer == layer]
            for inner in leaving:
                tracklets |= set(zip(inner.a.tolist(), inner.b.tolist(), strict=True))
                inner.chain[:] = 2 * inner.link.opens
                for outer in arriving[layer]:
                    o, i = self._cells(outer, inner)
                    cells |= set(zip(inner.a[i].tolist(), inner.b[i].tolist(), outer.b[o].tolist(), strict=True))
                    np.maximum.at(inner.chain, i, outer.chain[o] + 1)
                np.maximum.at(longest, inner.a, inner.chain)
                np.bitwise_or.at(aims, inner.a, inner.neighbours * (inner.chain >= 2))
                np.bitwise_or.at(confirmed, inner.a, inner.neighbours * (inner.chain >= 3))
                arriving[inner.link.inner].append(inner)
        return tracklets, cells

    def _below(self, value, cut):
        return value < cut * (1 + self.widening * ROUNDING)

    def _k_limit(self, crowding):
        """Bisects for the curvature at which scattering fills the pass's occupancy."""
        low, high = 0.0, self.bend / self.settings.pt_min
        for _ in range(60):
            middle = (low + high) / 2
            has_room = crowding * self.scattering(middle, 1.0) < self.settings.occupancy
            low, high = (middle, high) if has_room else (low, middle)
        return high

    def _group(self, z, variance, fullest):
        runs = np.split(np.arange(len(z)), 1 + np.flatnonzero(np.diff(z) > JOINING_LENGTH / np.sqrt(fullest + 1)))
        ends = [(z[run[0]], z[run[-1]]) for run in runs]
        borders = [-np.inf, *((z[run[0] - 1] + z[run[0]]) / 2 for run in runs[1:]), np.inf]
        spread = 2 * (Z0_HIT_ERROR + Z0_SLACK_LEVER * self.slack + Z0_SCATTERING * (self.k_limits[0] / self.bend) ** 2)
        regions = []
        for number, (run, (low, high)) in enumerate(zip(runs, ends, strict=True)):
            near = {n % REGION_BITS for n, (first, last) in enumerate(ends) if max(first - high, low - last) < spread}
            regions.append(
                ZRegion(z[run], variance[run].max(), borders[number : number + 2], sum(1 << n for n in near))
            )
        return regions

    def _tracklets(self, link, longest, aims, confirmed):
        outer, inner, beam = self.layers[link.outer], self.layers[link.inner], self.beam
        b = self.on[link.outer]
        span = np.abs(self.xy[b]) if outer.is_disc else self.z[b]
        b = b[(span > link.span_low) & (span < link.span_high) & ~((span > link.gap_low) & (span < link.gap_high))]
        a, b = (
            grid.ravel()
            for grid in np.meshgrid(
                self.on[link.inner], b[(link.need == 1) | (longest[b] >= min(link.need, CHAIN_BITS + 1))]
            )
        )
        # The inner hit lies on the way from the beam to the outer one, and not on the far side of their circle.
        on_the_way = (np.conj(self.xy[a]) * (self.xy[b] - self.xy[a])).real > 0
        a, b = a[on_the_way], b[on_the_way]
        r, k_limit, n_sigma = np.abs(self.xy[b]), self.k_limits[link.skipped], self.settings.n_sigma

        typical = inner.position
        if inner.is_disc:
            typical = np.clip(r * (typical - beam.z) / (self.z[b] - beam.z), inner.span_low, inner.span_high)
        gap = np.maximum(r - typical, LEAST_GAP * r)
        across = [own.rphi + own.r * (TYPICAL_SINE * k_limit * r) ** 2 for own in (inner.variance, outer.variance)]
        noise = TILT * (across[0] * (1 / typical + 1 / gap) ** 2 + across[1] / gap**2) + (beam.sigma_xy / typical) ** 2
        slack = self.slack * link.slack_share
        softest = self.scattering(k_limit, TYPICAL_SEC2) * link.pointing
        k_margin = (K_MARGIN_SIGMAS * np.sqrt(softest + noise) + slack) * 2 / r

        k = curvature(0, self.xy[a], self.xy[b])
        inner_path, path = arc(np.abs(self.xy[a]), k), arc(np.abs(self.xy[b] - self.xy[a]), k)
        t = (self.z[b] - self.z[a]) / path
        z0, sec2 = self.z[a] - t * inner_path, 1 + t * t
        scattering = self.widest_scattering(np.abs(k) + k_margin, sec2, k_limit)
        along = [layer.variance.z + layer.variance.r * t * t for layer in (inner, outer)]
        lever = inner_path / path
        z0_variance = (link.pointing * scattering + (slack / n_sigma) ** 2) * sec2 * inner_path**2
        z0_variance += (beam.sigma_xy * t) ** 2
        z0_variance += TILT * (along[0] * (1 + lever) ** 2 + along[1] * lever**2)
        is_helix = self._below(np.abs(k), np.minimum(k_limit + k_margin, MAX_K_TIMES_R / r))
        is_helix &= self._below(np.abs(t), np.sinh(self.settings.eta_max))

        neighbours, room = np.zeros(len(a), np.int64), self.widening * Z_ROUNDING
        for number, region in enumerate(self.regions):
            if region.vertices is None:
                miss = np.maximum(np.abs(z0 - beam.z) - BEAM_SIGMAS * beam.sigma_z, 0)
            else:
                miss = np.abs(z0[:, None] - region.vertices).min(axis=1)
            points = self._below(miss**2, n_sigma**2 * (z0_variance + region.variance))
            points &= (z0 >= region.owned[0] - room) & (z0 < region.owned[1] + room)
            is_searched = (link.need == 1) | ((confirmed if link.need > 2 else aims)[b] >> number % REGION_BITS & 1 > 0)
            neighbours |= region.neighbours * (is_helix & points & is_searched)

        columns = {"a": a, "b": b, "k": k, "t": t, "neighbours": neighbours, "chain": np.zeros_like(a)}
        columns["k_variance"] = K_VARIANCE_FACTOR * (scattering * link.pointing + noise + (slack / n_sigma) ** 2) / r**2
        columns |= {"t_hit_variance": T_VARIANCE_FACTOR * sum(along) / path**2, "t_scattering": scattering * sec2}
        return SimpleNamespace(link=link, **{name: column[neighbours > 0] for name, column in columns.items()})

    def _cells(self, outer, inner):
        o, i = np.nonzero((outer.a[:, None] == inner.b) & (outer.chain >= max(inner.link.need, 2))[:, None])
        cut, k_limit = self.settings.n_sigma**2 + CHI2_ALLOWANCE, self.k_limits[0]
        material = outer.link.at_inner + inner.link.at_outer
        t_variance = inner.t_scattering[i] * FIRST_LOOK_MATERIAL * material
        t_variance += outer.t_hit_variance[o] + inner.t_hit_variance[i]
        agree = self._below((outer.t[o] - inner.t[i]) ** 2, cut * t_variance)
        agree &= self._below((outer.k[o] - inner.k[i]) ** 2, cut * (outer.k_variance[o] + inner.k_variance[i]))

        hits = np.stack([inner.a[i], inner.b[i], outer.b[o]])
        k, chords = curvature(*self.xy[hits]), np.abs(np.diff(self.xy[hits], axis=0))
        paths = arc(chords, k)
        inner_t, t = np.diff(self.z[hits], axis=0) / paths
        sec2, r = 1 + t * t, np.abs(self.xy[hits])
        variances = [self.layers[layer].variance for layer in (inner.link.inner, inner.link.outer, outer.link.outer)]
        weights = [1 / paths[0], 1 / paths[0] + 1 / paths[1], 1 / paths[1]]
        sine2 = np.minimum((k * r[1] / 2) ** 2, 1)
        phi_from_hits = sum((noise.rphi + noise.r * sine2) * w**2 for noise, w in zip(variances, weights, strict=True))
        t_from_hits = sum((noise.z + noise.r * t * t) * w**2 for noise, w in zip(variances, weights, strict=True))

        scattering = self.widest_scattering(K_SAFETY * np.maximum(np.abs(k), np.abs(outer.k[o])), sec2, k_limit)
        k_variance = (scattering * material + phi_from_hits) / (1.5 * paths.sum(axis=0) - chords.sum(axis=0)) ** 2
        pointing = scattering * inner.link.pointing + phi_from_hits + (self.beam.sigma_xy / r[0]) ** 2
        pointing += (self.slack * inner.link.slack_share) ** 2 / cut
        chi2 = (t - inner_t) ** 2 / (scattering * sec2 * material + t_from_hits)
        chi2 += (k - inner.k[i]) ** 2 / (k_variance + (2 / r[1]) ** 2 * pointing)
        fits = self._below(chi2, cut) & self._below(np.abs(k), k_limit + K_LIMIT_SIGMAS * np.sqrt(k_variance))
        return o[agree & fits], i[agree & fits]
