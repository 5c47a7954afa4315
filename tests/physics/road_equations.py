"""The sections "The road fit" and "The score" of docs/algorithm.md, in float64 and by another route than the kernels'.

The kernels run a Kalman filter, hit by hit. Here each road is fitted at once, from the full covariance matrix of its
kinks. Curvatures, slopes, paths and kinks are worked out anew from the coordinates of the hits. Of the product this
takes the config, the layer graph, which tracklets and cells there are, each tracklet's variance of k and each hit's
density. all_pairs.py checks the tracklets and cells.

Each result comes with a bound on what float32 may change in it, from its derivatives by these roundings:
- A kink is a difference of directions, so it is wrong by ROUNDING (1 + |t|), however small it is.
- The filter's first update subtracts from the wide prior, which leaves the variance of k wrong by ROUNDING times the
  prior's. That acts like one more step of the curvature, after the first cell.
- Each later update leaves the variance of the next kink wrong by ROUNDING times what hits and scattering put into it.
- Each cell adds a relative error of ROUNDING to the results.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np

from tracker.detector import neighbours, occupancy_weights, pass_graph

# float32 rounds each operation by up to 2^-24, and each quantity comes from a few operations.
ROUNDING = 4 * 2.0**-24
PRIOR_WIDTH = 200
PION = 0.13957


@dataclass(frozen=True)
class Kink:
    """What a cell measures at its middle hit, and the energy loss since the cell before."""

    kappa: float
    lever: float
    tau: float
    scattering: float
    q: float
    loss: float = 0.0
    loss_variance: float = 0.0


@dataclass(frozen=True)
class Measurements:
    """A road from the outside in. It has W and V for each hit, a path for each tracklet and a kink for each cell."""

    across: tuple
    along: tuple
    paths: tuple
    kinks: tuple
    first_variance: float

    def extended(self, across, along, path, kink):
        return Measurements(
            (*self.across, across), (*self.along, along), (*self.paths, path), (*self.kinks, kink), self.first_variance
        )


def kinks_per_hit_error(paths):
    """Returns the matrix that turns the errors of the hits into kinks: a difference of the slopes between them."""
    return np.diff(np.diff(np.eye(len(paths) + 1), axis=0) / np.array(paths)[:, None], axis=0)


def fit(road):
    """Conditions the joint Gaussian of all curvatures and kinks on the measured kinks."""
    kappa, lever, tau, scattering, q, loss, step_variance = np.array([list(vars(k).values()) for k in road.kinks]).T
    # Each curvature is a sum of independent steps, of which the prior is the first.
    shrink = np.cumprod(1 / (1 + loss))
    from_steps = np.tril(np.outer(shrink, 1 / shrink))
    step_variance[0] = PRIOR_WIDTH * road.first_variance
    curvatures = from_steps * step_variance @ from_steps.T

    from_hits, count = kinks_per_hit_error(road.paths), len(kappa)
    noise = np.diag(np.concatenate([scattering, q * scattering]))
    noise[:count, :count] += from_hits * road.across @ from_hits.T
    noise[count:, count:] += from_hits * road.along @ from_hits.T
    sigma = noise.copy()
    sigma[:count, :count] += np.outer(lever, lever) * curvatures
    y = np.concatenate([lever * (kappa - shrink * kappa[0]), tau])
    with_k = np.concatenate([lever * curvatures[-1], np.zeros(count)])
    weights = np.linalg.inv(sigma)
    pulls, gains = np.linalg.solve(sigma, np.stack([y, with_k], axis=1)).T
    chi2, k, k_variance = y @ pulls, shrink[-1] * kappa[0] + gains @ y, curvatures[-1, -1] - gains @ with_k
    log_peak = -0.5 * np.linalg.slogdet(2 * np.pi * sigma)[1]

    # Each row of `moves` is how one wrong variance enters the kinks: the late step of k, and then each kink's own.
    moves = np.vstack([np.concatenate([[0], (lever * shrink)[1:], np.zeros(count)]), np.eye(2 * count)])
    wrong = ROUNDING * np.append(step_variance[0], np.diag(noise))
    in_chi2, in_k = np.abs(moves @ pulls), np.abs(np.append(shrink[-1], np.zeros(2 * count)) - moves @ gains)
    y_error, relative = ROUNDING * np.tile(1 + np.sqrt(q - 1), 2), ROUNDING * count
    return SimpleNamespace(
        chi2=chi2,
        chi2_error=2 * np.abs(pulls) @ y_error + wrong @ in_chi2**2 + relative * chi2,
        k=k,
        k_error=np.abs(gains) @ y_error + wrong @ (in_chi2 * in_k) + relative * abs(k),
        k_variance=k_variance,
        k_variance_error=wrong @ in_k**2 + relative * k_variance,
        log_peak=log_peak,
        log_peak_error=wrong @ np.diag(moves @ weights @ moves.T) / 2 + relative * (1 + abs(log_peak)),
    )


def arc(chord, k):
    h = min((k * chord / 2) ** 2, 1)
    return chord * (1 + h / 6 + 0.06 * h**2 + 0.1 * h**3)


def circle(a, b, c):
    """Returns the curvature through three points of the complex plane, by the law of sines."""
    return 2 * math.sin(np.angle((c - b) / (b - a))) / abs(c - a)


def interpolated_log(x):
    mantissa, exponent = math.frexp(x)
    return math.log(2) * (exponent + 2 * mantissa - 2) + 0.0298


def log_shape(chi2, ndf):
    return ndf * (ndf - 2) / (4 * (30 + ndf / 3)) - (30 + ndf) / 2 * math.log1p(chi2 / 30)


class Roads:
    """Grows and scores every road of one pass in one frame, in which no hit is used."""

    def __init__(self, config, number, frame, index, vertices, tracklets, cells):
        self.config, self.settings = config, config.passes[number]
        self.bend = 0.00299792458 * abs(config.field.bz)
        self.xy = (np.asarray(frame.x, float) + 1j * np.asarray(frame.y, float)).tolist()
        self.z, self.layer = frame.z.tolist(), frame.layer.tolist()
        self.density = dict(zip(index.hit_index.tolist(), index.density.tolist(), strict=True))
        self.vertices = list(zip(vertices.z.tolist(), vertices.z_error.tolist(), strict=True))
        self.inside, self.outside = neighbours(config)
        self.counts = np.bincount(self.layer, minlength=len(config.layers))
        occupancy = max((self.counts + 1) * occupancy_weights(config))
        self.max_chi2 = self.settings.max_chi2 * min(1 + occupancy / 100, 2)
        self.to_beam = {"vertices": False, "either": occupancy < 30, "beam": True}[self.settings.target]
        self.to_beam |= not self.vertices

        graph = pass_graph(config, self.settings)
        self.links, self.max_hits = {(link.inner, link.outer): link for link in graph.links}, graph.max_hits
        columns = tracklets.hit_index, tracklets.internal.k_variance, tracklets.opens, tracklets.chain
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self.tracklets = {tuple(hits): self._tracklet(*hits, *rest) for hits, *rest in rows}
        self.inwards = defaultdict(list)
        for a, b, c in cells.hit_index.tolist():
            self.inwards[b, c].append(a)

    def scored(self):
        """Returns each road that is long enough, by its hits from the inside out."""

        @cache
        def longest_from(inner, outer):
            return max((1 + longest_from(hit, inner) for hit in self.inwards[inner, outer]), default=2)

        def grow(hits, before, needed):
            for hit in self.inwards[hits[:2]] if len(hits) < self.max_hits else ():
                if len(hits) - 1 + longest_from(hit, hits[0]) < needed:
                    continue
                road = self._extend((hit, *hits), before)
                if self._may_go_on(road):
                    if len(road.hits) >= needed:
                        yield road.hits, self._score(road)
                    yield from grow(road.hits, road, needed)

        found = {}
        for hits, first in self.tracklets.items():
            longest = first.chain + longest_from(*hits) - 2
            needed = len(self.settings.seed) or max(self.settings.min_hits, longest - self.settings.shortfall)
            found.update(grow(hits, None, needed) if first.opens else ())
        return found

    def _tracklet(self, a, b, k_variance, opens, chain):
        k = circle(0, self.xy[a], self.xy[b])
        path = arc(abs(self.xy[b] - self.xy[a]), k)
        t, link = (self.z[b] - self.z[a]) / path, self.links[self.layer[a], self.layer[b]]
        return SimpleNamespace(
            a=a, b=b, k=k, t=t, path=path, link=link, k_variance=k_variance, opens=opens, chain=chain
        )

    def _motion(self, k, t, mass=PION):
        """Returns pT, p and beta."""
        pt = self.bend / abs(k)
        p = pt * math.hypot(1, t)
        return pt, p, p / math.hypot(p, mass)

    def _theta(self, k, t):
        pt, _, beta = self._motion(k, t)
        return (0.0136 / (beta * pt)) ** 2 * math.hypot(1, t)

    def _loss(self, k, t, material):
        pt, p, beta = self._motion(k, t)
        bracket = min(max(8.68 - interpolated_log((PION / p) ** 2) - beta**2, 1), 11)
        loss = min(1.3 * material * self.config.material.energy_loss / (beta**3 * pt) * bracket / 11, 0.3)
        c = 1.75 * loss * (1 - beta**2)
        return loss * (1 - c + c**2)

    def _variances(self, hit, sine, t):
        """Returns W and V."""
        layer = self.config.layers[self.layer[hit]]
        rphi, span = layer.resolution
        rphi, r, z = np.hypot([rphi, span, 0] if layer.is_disc else [rphi, 0, span], layer.alignment)
        return rphi**2 + (r * sine) ** 2, z**2 + (r * t) ** 2

    def _holes(self, layers, hit, k, t):
        if self.settings.seed:
            return 1.0
        chance, z0 = 1.0, self.z[hit] - t * arc(abs(self.xy[hit]), k)
        for number in layers:
            layer = self.config.layers[number]
            if layer.is_disc:
                path = (layer.position - z0) / t
                h = (k * path / 2) ** 2
                gets_there, span = h < 1.2, path * (1 - h / 6 + h**2 / 120)
            else:
                gets_there, span = abs(k) * layer.position < 1.8, z0 + t * arc(layer.position, k)
            is_within = min(span - layer.span[0], layer.span[1] - span) > self.config.score.edge
            if gets_there and is_within and self.counts[number]:
                chance *= max(layer.inefficiency, 0.002)
        return max(chance, 1e-12)

    def _odds(self, tracklet, k):
        facing = max(abs(tracklet.t), 0.05) if self.config.layers[tracklet.link.outer].is_disc else 1
        holes = self._holes(tracklet.link.between, tracklet.a, k, tracklet.t)
        return holes * facing / (self.config.score.clustering * self.density[tracklet.b] * tracklet.path**2)

    def _extend(self, hits, before):
        """Adds the cell of the three innermost hits to the road `before`, or starts a road with it."""
        a, b, c = hits[:3]
        inner, outer = self.tracklets[a, b], self.tracklets[b, c]
        kappa, chords = circle(self.xy[a], self.xy[b], self.xy[c]), np.abs(np.diff([self.xy[hit] for hit in (a, b, c)]))
        paths = np.array([arc(chord, kappa) for chord in chords])
        tau = np.diff(np.diff([self.z[hit] for hit in (a, b, c)]) / paths).item()
        lever = 1.5 * paths.sum() - chords.sum()
        material = (outer.link.at_inner + inner.link.at_outer) * (1 + min(abs(kappa * self.xy[b] / 2) ** 2, 1))
        t, sine = outer.t, min(abs(kappa * self.xy[a]) / 2, 1)

        if before:
            loss = self._loss(before.fit.k, t, material)
            k = before.fit.k / (1 + loss)
            loss_variance = (0.3 * loss * k) ** 2
            variance = before.fit.k_variance / (1 + loss) ** 2 + loss_variance
            measured, log_odds = before.measured, before.log_odds
        else:
            across, along = zip(*(self._variances(hit, sine, t) for hit in (c, b, a)), strict=True)
            from_hits = kinks_per_hit_error([outer.path, inner.path])[0] ** 2 @ across
            k, variance = kappa, (self._theta(kappa, t) * material + from_hits) / lever**2
            measured, loss, loss_variance = Measurements(across[:2], along[:2], (outer.path,), (), variance), 0, 0

        mean_variance = 1 / (1 / variance + 1 / outer.k_variance)
        mean = mean_variance * (k / variance + outer.k / outer.k_variance)
        scattering = self._theta(math.sqrt(mean**2 + mean_variance), t) * material
        kink = Kink(kappa, lever, tau, scattering, 1 + t * t, loss, loss_variance)
        measured = measured.extended(*self._variances(a, sine, t), inner.path, kink)
        if not before:
            stop = min(self.config.score.stop_chance * (1 + 0.0005 / self._motion(mean, t)[1] ** 4), 1)
            end = max(self._holes(self.outside[self.layer[c]], c, mean, t), stop)
            log_odds = math.log(math.sqrt(2 * math.pi * PRIOR_WIDTH * variance) * end * self._odds(outer, mean))
        log_odds += math.log(self._odds(inner, mean))
        whole = fit(measured)
        chi2s = (*(before.chi2s if before else [0]), whole.chi2)
        return SimpleNamespace(hits=hits, measured=measured, fit=whole, log_odds=log_odds, mean=mean, t=t, chi2s=chi2s)

    def _may_go_on(self, road):
        heavy, pion = (self._motion(road.mean, road.t, mass)[2] for mass in (self.settings.mass, PION))
        return road.fit.chi2 * (heavy / pion) ** 2 < 1.3 * (self.settings.n_sigma**2 + 4.5 * (len(road.hits) - 3))

    def _score(self, road):
        beam, model, own = self.config.beam, self.config.score, road.fit
        last, ndf = self.tracklets[road.hits[:2]], 2 * len(road.hits) - 5
        r, t, q = abs(self.xy[last.a]), last.t, 1 + last.t**2
        path = arc(r, own.k)
        z0, lever = self.z[last.a] - t * path, (3 * path - 2 * r + last.path) / 2
        u = min(self._motion(own.k, t)[0] / model.pt_scale, 20)
        spectrum = 9.5 * u**3 / (self.bend / model.pt_scale * (1 + u) ** 6)
        scattering = self._theta(math.sqrt(own.k**2 + own.k_variance), t) * last.link.pointing
        holes = self._holes(self.inside[self.layer[last.a]], last.a, own.k, t)

        def primary(z, z_error, share):
            kink = Kink(last.k, lever, (z - z0) / path, scattering, q)
            longer = road.measured.extended(beam.sigma_xy**2, z_error**2 + (beam.sigma_xy * t) ** 2, path, kink)
            return share * spectrum * holes, fit(longer), ndf + 2

        origins, miss = {}, beam.sigma_z
        if self.vertices:
            nearest = min(self.vertices, key=lambda vertex: abs(vertex[0] - z0))
            origins["vertex"], miss = primary(*nearest, 1), nearest[0] - z0
        if self.to_beam:
            origins["beam"] = primary(beam.z, beam.sigma_z, model.unseeded_share if self.vertices else 1)
        if self.settings.slack or not last.link.inside:
            angle2, scale2 = (lever * (last.k - own.k)) ** 2 + (miss / path) ** 2 / q, model.secondary_angle**2
            cauchy = 1 / (2 * math.pi * scale2 * math.sqrt(q) * (1 + angle2 / scale2) ** 1.5)
            origins["decay"] = model.secondary_share * spectrum * cauchy, own, ndf

        best = SimpleNamespace(score=-math.inf, error=0.0, origin=None)
        for name, (density, whole, freedom) in origins.items():
            score = road.log_odds + whole.log_peak + math.log(density) + log_shape(whole.chi2, freedom)
            if whole.chi2 < self.max_chi2 * (freedom + 2) and score > best.score:
                error = (30 + freedom) / (2 * (30 + whole.chi2)) * whole.chi2_error + whole.log_peak_error
                best = SimpleNamespace(score=score, error=error, origin=name)
        if self.vertices and len(road.hits) >= 5:
            best = max(best, self._as_heavy(road, t, *origins["vertex"]), key=lambda one: one.score)
        return SimpleNamespace(**vars(best), k=own.k, k_error=own.k_error)

    def _as_heavy(self, road, t, density, whole, freedom):
        (_, p, heavy), (_, _, pion) = (self._motion(road.fit.k, t, mass) for mass in (self.settings.mass, PION))
        scale, chi2s = (pion / heavy) ** 2, np.array([*road.chi2s, whole.chi2])
        worst, chi2 = np.max(chi2s[2:] - chi2s[:-2]), whole.chi2 / scale
        rest = (whole.chi2 - worst) / (freedom - 4)
        is_heavy = scale > 2 and p > self.settings.mass / 4 and rest > math.log(scale) * scale / (scale - 1)
        if not (is_heavy and worst / 4 < 5 * rest and chi2 < self.max_chi2 * (freedom + 2)):
            return SimpleNamespace(score=-math.inf)
        score = road.log_odds + whole.log_peak + math.log(0.1 * density) + log_shape(chi2, freedom)
        error = (30 + freedom) / (2 * (30 + chi2)) * whole.chi2_error / scale + whole.log_peak_error
        error += (freedom + 2) * road.fit.k_error / abs(road.fit.k)
        return SimpleNamespace(score=score - (freedom / 2 + 1) * math.log(scale), error=error, origin="heavy")
