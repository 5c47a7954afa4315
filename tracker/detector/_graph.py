"""The layer graph: which layers a track can cross in turn, found by tracing straight lines from the beam spot."""

import graphlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tracker.config import Config, Layer, Pass
from tracker.detector._surfaces import are_discs, line_crossing
from tracker.errors import TrackerError
from tracker.physics import effective_thickness

_ETA_STEP = 0.02  # between lines, so that even a narrow ring of a disc is crossed by several
_ORIGINS = (-2.5, -1.25, 0.0, 1.25, 2.5)  # of the lines, in beam.sigma_z: 99 % of the collisions lie between them
_TOWARDS_DISC = 0.8  # origins go only this part of the way to the nearest disc; beyond it, layers have no one order
_LEAST_TAN_LAMBDA = 0.05  # a line that grazes a disc would meet unbounded material
_LEAST_ETA_RANGE = 0.2  # a short layer's few hits would otherwise claim a huge density
_MATERIAL_LINES = 16  # about so many lines give the mean material of a link; more would only cost time
_MOST_SKIPPED = 2  # kernels keep a limit of curvature for 0, 1 and 2 skipped layers
_GAS_SHARE = 0.2  # of the gas between two hits counts at each: 1/3 by geometry, less by Highland's logarithm
_SPAN_MARGIN = 0.06  # of a layer's length, for tracks that curve or miss the beam and so leave the lines
_HITS_PER_LAYER = 2  # room on a followed track, on average; sensors overlap in both directions
_UNBOUNDED = 1e9


class Crossing(NamedTuple):
    layer: int
    r: float
    span: float
    material: float
    """Effective x/X0. That of a disc is divided by |tan lambda|, so that the formula for a cylinder holds for it."""


class TracedLine(NamedTuple):
    eta: float
    crossings: list[Crossing]
    """Inside out."""


_Passage = tuple[TracedLine, int, int]
"""A line that crosses both layers of a link, with the numbers of the outer and the inner one among its crossings."""


@dataclass(frozen=True)
class Link:
    """Two layers whose hits are paired into tracklets."""

    outer: int
    inner: int
    skipped: int
    """The layers that it jumps. Each raises the lowest pT in a busy frame."""
    need: int
    """The hits that a chain must have, up to the outer hit; 1 if a road may start here."""
    inside: int
    """The most layers that a track can cross inside the inner one."""
    spans: tuple[float, float, float, float]
    """Outer hits count whose span is between the first two of these, or between the last two."""
    at_inner: float
    """The effective x/X0 that scatters a track at the inner hit: that layer, and a share of what lies between."""
    at_outer: float
    """The share at the outer hit."""
    pointing: float
    """As `at_inner`, where the point before the inner hit is the vertex."""
    between: tuple[int, ...]
    """The layers that a track may cross between the two."""
    slack_share: float = 1.0
    """Of the pass's slack, which is an angle at a road's innermost hit."""


@dataclass(frozen=True)
class PassGraph:
    links: tuple[Link, ...]
    """From the outside in: all that leave a layer are together, and come after all that arrive there."""
    max_hits: int
    """Of a road."""
    max_candidate_hits: int


@lru_cache(8)
def traced_lines(config: Config) -> list[TracedLine]:
    steps = math.ceil(max(settings.eta_max for settings in config.passes) / _ETA_STEP)
    etas = [(step + 0.5) * _ETA_STEP for step in range(-steps, steps)]
    # Rounded to float32, since the last bit of sinh differs between platforms.
    tan_lambda = np.array([math.sinh(eta) for eta in etas], np.float32).astype(float)
    is_disc = are_discs(config.layers)
    normal = np.array([config.overlaps.crossings * effective_thickness(layer.material) for layer in config.layers])
    materials = np.where(is_disc, normal / np.maximum(np.abs(tan_lambda[:, None]), _LEAST_TAN_LAMBDA), normal).tolist()
    to_discs = np.array([layer.position for layer in config.layers])[is_disc] - config.beam.z
    nearest = np.array([to_discs[to_discs < 0].max(initial=-np.inf), to_discs[to_discs > 0].min(initial=np.inf)])
    origins = config.beam.z + np.clip(config.beam.sigma_z * np.array(_ORIGINS), *(_TOWARDS_DISC * nearest))
    by_layer = [line_crossing(layer, origins[:, None], tan_lambda) for layer in config.layers]
    r, span = np.stack(by_layer, axis=-1).reshape(2, -1, len(config.layers))
    lines = []
    directions = itertools.cycle(zip(etas, materials, strict=True))
    for crossed, radii, spans in zip(np.isfinite(r), r.tolist(), span.tolist(), strict=True):
        eta, material = next(directions)
        crossings = [Crossing(n, radii[n], spans[n], material[n]) for n in np.flatnonzero(crossed).tolist()]
        lines.append(TracedLine(eta, sorted(crossings, key=lambda crossing: crossing.r)))
    return lines


@lru_cache(8)
def layer_order(config: Config) -> tuple[int, ...]:
    """From the outside in."""
    outside: dict[int, set[int]] = {number: set() for number in reversed(range(len(config.layers)))}
    for line in traced_lines(config):
        for inner, outer in itertools.pairwise(line.crossings):
            outside[inner.layer].add(outer.layer)
    try:
        return tuple(graphlib.TopologicalSorter({n: sorted(after) for n, after in outside.items()}).static_order())
    except graphlib.CycleError as error:
        names = " and ".join(f"layers.{number}" for number in sorted(set(error.args[1])))
        raise TrackerError(
            f"config: {names} cut through each other, so tracks cross them in no one order; shorten their r or z"
        ) from None


def neighbours(config: Config) -> tuple[list[set[int]], list[set[int]]]:
    """For each layer, those that a track can cross before it, and after it."""
    inside: list[set[int]] = [set() for _ in config.layers]
    outside: list[set[int]] = [set() for _ in config.layers]
    for layers in {tuple(crossing.layer for crossing in line.crossings) for line in traced_lines(config)}:
        for number, layer in enumerate(layers):
            inside[layer].update(layers[:number])
            outside[layer].update(layers[number + 1 :])
    return inside, outside


def occupancy_weights(config: Config) -> list[float]:
    """1 / (2 pi x range of eta) of each layer, which turns its hit count into a density; 0 if it is not to count."""
    weights = []
    for number, layer in enumerate(config.layers):
        low, high = layer.eta_range(config.beam.z)
        weight = 1 / (2 * math.pi * max(high - low, _LEAST_ETA_RANGE))
        # Loopers and secondaries crowd the layers that seed vertices, where windows are small anyway.
        weights.append(0.0 if number in config.vertexing.layers else weight)
    return weights


def pass_graph(config: Config, settings: Pass) -> PassGraph:
    lines = [line for line in traced_lines(config) if abs(line.eta) <= settings.eta_max + _ETA_STEP]
    # A line that is too short for a road makes no link.
    lines = [line for line in lines if len(line.crossings) >= settings.min_hits]
    passages: defaultdict[tuple[int, int], list[_Passage]] = defaultdict(list)
    inside: defaultdict[tuple[int, int], int] = defaultdict(int)
    for line in lines:
        layers = tuple(crossing.layer for crossing in line.crossings)
        follows = tuple(config.layers[layer].follows for layer in layers)
        for outer, inner, hits_inside in (
            _pairs_of_seed(settings.seed, len(layers))
            if settings.seed
            else _pairs_on_line(layers, follows, settings.skip, settings.min_hits)
        ):
            pair = layers[outer], layers[inner]
            passages[pair].append((line, outer, inner))
            inside[pair] = max(inside[pair], hits_inside)
    rank = {layer: number for number, layer in enumerate(layer_order(config))}
    pairs = sorted(passages, key=lambda pair: (rank[pair[0]], rank[pair[1]]))
    links = [_link(config, settings, passages[pair], inside[pair]) for pair in pairs]

    # Drops the links that no chain is long enough to reach.
    longest: defaultdict[int, int] = defaultdict(lambda: 1)
    reached = []
    for link in links:
        if longest[link.outer] >= link.need:
            reached.append(link)
            longest[link.inner] = max(longest[link.inner], longest[link.outer] + 1)
    if settings.seed:
        most_crossed = max(len(line.crossings) for line in traced_lines(config))
        return PassGraph(tuple(reached), len(settings.seed), _HITS_PER_LAYER * max(most_crossed, len(settings.seed)))
    most_crossed = max((len(line.crossings) for line in lines), default=0)
    max_hits = max(min(max(longest.values(), default=0), most_crossed + 1), 3)
    return PassGraph(_with_slack_shares(config, reached, longest, settings.min_hits), max_hits, max_hits)


def _with_slack_shares(
    config: Config, links: list[Link], longest: defaultdict[int, int], min_hits: int
) -> tuple[Link, ...]:
    """A track misses the beam by r sin(angle) at any r, so the angle is less where a road must still go on inwards.

    `longest` has the most hits of a chain that ends on each layer.
    """
    inwards: defaultdict[int, list[int]] = defaultdict(list)
    for link in links:
        inwards[link.outer].append(link.inner)

    @cache
    def last_radius(layer: int, missing: int) -> float:
        """The largest at which a road can end that still lacks so many hits."""
        if missing <= 0:
            return config.layers[layer].r[1]
        return max((last_radius(inner, missing - 1) for inner in inwards[layer]), default=0.0)

    def share(link: Link) -> float:
        last, own = last_radius(link.inner, min_hits - longest[link.outer] - 1), config.layers[link.inner].r[0]
        return last / own if last < own else 1.0

    return tuple(replace(link, slack_share=share(link)) for link in links)


def _pairs_of_seed(seed: tuple[int, ...], crossings: int) -> list[tuple[int, int, int]]:
    """As `_pairs_on_line`."""
    pairs = enumerate(itertools.pairwise(seed)) if seed[-1] < crossings else []
    return [(outer, inner, inside) for inside, (inner, outer) in pairs]


@lru_cache(4096)
def _pairs_on_line(
    layers: tuple[int, ...], follows: tuple[tuple[int, ...] | None, ...], skip: int, min_hits: int
) -> list[tuple[int, int, int]]:
    """The crossings (outer, inner) that a road of `min_hits` can join, and the most hits inside the inner one."""
    crossings = range(len(layers))
    before = [
        list(crossings[:own][-1:]) if named is None else [other for other in crossings[:own] if layers[other] in named]
        for own, named in enumerate(follows)
    ]
    inside, outside = [0] * len(layers), [0] * len(layers)
    for own in crossings:
        inside[own] = max((inside[other] + 1 for other in before[own]), default=0)
    for own in reversed(crossings):
        for other in before[own]:
            outside[other] = max(outside[other], outside[own] + 1)
    pairs = []
    for outer in crossings:
        reached = set(before[outer])
        for _ in range(skip):
            reached |= {further for inner in reached for further in before[inner]}
        pairs += [
            (outer, inner, inside[inner]) for inner in sorted(reached) if inside[inner] + 2 + outside[outer] >= min_hits
        ]
    return pairs


def _link(config: Config, settings: Pass, passages: list[_Passage], inside: int) -> Link:
    first_line, first_outer, first_inner = passages[0]
    outer, inner = first_line.crossings[first_outer].layer, first_line.crossings[first_inner].layer
    need = max(settings.road_hits - 1 - inside, 1 if inside >= settings.start_depth else 2)
    if all(line.crossings[i].r < settings.gap_ratio * line.crossings[o].r for line, o, i in passages):
        need = max(need, settings.gap_hits)
    some = passages[:: max(1, len(passages) // _MATERIAL_LINES)]
    at_inner, at_outer, pointing = (
        math.fsum(values) / len(some) for values in zip(*(_material(config, *one) for one in some), strict=True)
    )
    between = {crossing.layer for line, o, i in passages for crossing in line.crossings[i + 1 : o]}
    median_skipped = sorted(o - i - 1 for _, o, i in passages)[len(passages) // 2]
    # The layers that seed vertices do not count for the occupancy, so a jump among them raises no limit.
    skipped = 0 if outer in config.vertexing.layers else min(median_skipped, _MOST_SKIPPED)
    spans = _spans([line.crossings[o].span for line, o, _ in passages], config.layers[outer])
    return Link(outer, inner, skipped, need, inside, spans, at_inner, at_outer, pointing, tuple(sorted(between)))


def _material(config: Config, line: TracedLine, outer: int, inner: int) -> tuple[float, float, float]:
    """`at_inner`, `at_outer` and `pointing` of a link, on one line.

    Scattering by an angle a at the fraction f of the way between two hits turns the chord between them by (1 - f) a
    as seen from the first, and by f a from the second. So material there counts (1 - f)^2 and f^2 times.
    """

    def shares(low: float, high: float) -> Iterator[tuple[float, float]]:
        gas = _GAS_SHARE * (high - low) / config.material.gas_length
        yield gas, gas
        tubes = [(tube.radius, effective_thickness(tube.material)) for tube in config.material.tubes]
        for r, material in [*tubes, *((crossing.r, crossing.material) for crossing in line.crossings)]:
            if low < r < high:
                yield material * ((high - r) / (high - low)) ** 2, material * ((r - low) / (high - low)) ** 2

    own = line.crossings[inner]
    at_inner, at_outer = map(math.fsum, zip(*shares(own.r, line.crossings[outer].r), strict=True))
    from_vertex = math.fsum(share for _, share in shares(0, own.r))
    return own.material + at_inner, at_outer, own.material + at_inner + from_vertex


def _spans(spans: list[float], layer: Layer) -> tuple[float, float, float, float]:
    """The range that holds the spans, without the widest gap in it. An end that reaches the layer's own is open."""
    margin = _SPAN_MARGIN * layer.length
    spans = sorted(spans)
    gap_low, gap_high = max(itertools.pairwise(spans), key=lambda gap: gap[1] - gap[0], default=(0.0, 0.0))
    low, high = spans[0] - margin, spans[-1] + margin
    low, high = low if low > layer.span[0] else -_UNBOUNDED, high if high < layer.span[1] else _UNBOUNDED
    return low, gap_low + margin, gap_high - margin, high
