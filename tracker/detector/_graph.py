"""The layer graph of a pass: the pairs of layers whose hits it joins into tracklets."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats
from tracker.config import CellularPass, Config, FollowingPass, Layer, Pass
from tracker.detector._lines import ETA_STEP, TracedLine, layer_order, layout_of, most_in_structures, traced_lines
from tracker.detector._passive import lever_shares, passive_surfaces
from tracker.physics import effective_thickness

_MATERIAL_LINES = 16  # About so many lines give the mean material of a link, and more would only cost time.
_MOST_SKIPPED = 2  # The kernels keep a limit of curvature for 0, 1 and 2 skipped layers.
_GAS_SHARE = 0.2  # This share of the gas between two hits counts at each: 1/3 by geometry, less by Highland's log.
_SPAN_MARGIN = 0.06  # Spans are widened by this share of a layer's length, for tracks that curve or miss the beam.
_HITS_PER_LAYER = 2  # A followed track has room for so many on average, since sensors overlap in both directions.
_ROOM_FOR_CROSSINGS = 1.5  # It has room for this multiple of `overlaps.crossings` if that is more.
_UNBOUNDED = 1e9  # cm

_Pair = tuple[int, int, int]
"""These are the numbers of an outer and an inner crossing of a line, and the most hits of a road inside the inner."""


class _Fan(NamedTuple):
    """Neighbouring lines that cross the same layers, with the numbers of a link's outer and inner crossing on them."""

    lines: list[TracedLine]
    outer: int
    inner: int


def _passages(fans: list[_Fan]) -> list[tuple[TracedLine, int, int]]:
    return [(line, outer, inner) for lines, outer, inner in fans for line in lines]


@dataclass(frozen=True)
class Link:
    """A link is two layers whose hits are paired into tracklets."""

    outer: int
    inner: int
    skipped: int
    """The link jumps so many layers. Each of them raises the lowest pT in a busy frame."""
    need: int
    """A chain must have so many hits, up to and with the outer one."""
    opens: bool
    """A road may start here. With a `need` above 1 it is a part of a longer chain, without the outer hits of that."""
    inside: int
    """A track can cross at most so many layers inside the inner one."""
    spans: tuple[float, float, float, float]
    """An outer hit is paired if its span, in cm, lies between the first two of these or between the last two."""
    at_inner: float
    """This effective x/X0 scatters a track at the inner hit. It is that layer, and a share of what lies between."""
    at_outer: float
    """This effective x/X0 is the share of what lies between the layers that counts at the outer hit."""
    pointing: float
    """This takes the place of `at_inner` where the point before the inner hit is the vertex."""
    in_structures: tuple[float, float, float]
    """So much of those three is the most that passive structures add. A road is charged only for those it crosses."""
    between: tuple[int, ...]
    """A track may cross these layers between the two."""
    third_lever: float
    """This is s^2 / (2 r) in cm, for the layer at r that has a cell's third hit, a radial distance s from the link."""
    slack_share: float = 1.0
    """The link gets this share of the pass's slack, which is an angle at a road's innermost hit."""
    track_share: float = 1.0
    """Of the tracks from the beam spot that cross the outer layer within `spans`, this share takes the link."""


@dataclass(frozen=True)
class PassGraph:
    links: tuple[Link, ...]
    """They run from the outside in. All that leave a layer are together, and come after all that arrive there."""
    max_hits: int
    """A road has at most so many hits."""
    max_candidate_hits: int
    """A candidate has at most so many, which are more if roads are followed."""


def pass_graph(config: Config, settings: Pass) -> PassGraph:
    return _graph(layout_of(config), settings)


@lru_cache(64)
def _graph(config: Config, settings: Pass) -> PassGraph:
    algorithm = settings.algorithm
    if isinstance(algorithm, FollowingPass):
        return _following_graph(config, algorithm)
    return _cellular_graph(config, algorithm)


def _cellular_graph(config: Config, settings: CellularPass) -> PassGraph:
    """Links every two layers that can be neighbours on a track, with up to `skip` holes between them."""

    def pairs(layers: tuple[int, ...]) -> list[_Pair]:
        follows = tuple(config.layers[layer].follows for layer in layers)
        return _pairs_on_line(layers, follows, settings.skip, settings.min_hits)

    links, longest = _reachable(_links(config, settings, pairs))
    links = _without_dead_ends(_with_slack_shares(config, links, longest, settings.min_hits), settings.min_hits)
    most_crossed = max((len(line.crossings) for line in _lines_of(config, settings)), default=0)
    max_hits = max(min(max(longest.values(), default=0), most_crossed + 1), 3)
    return PassGraph(tuple(links), max_hits, max_hits)


def _following_graph(config: Config, settings: FollowingPass) -> PassGraph:
    """Links only the layers of the seed, with up to `skip` of them between two hits."""
    hits = settings.road_hits

    @cache
    def pairs(crossed: int) -> list[_Pair]:
        seed = tuple(number for number in settings.seed if number < crossed)
        among_seed = _pairs_on_line(seed, (None,) * len(seed), settings.skip, hits)
        return [(seed[outer], seed[inner], min(inside, hits - 2)) for outer, inner, inside in among_seed]

    links, _ = _reachable(_links(config, settings, lambda layers: pairs(len(layers))))
    most_crossed = max(len(line.crossings) for line in traced_lines(config))
    per_layer = max(_HITS_PER_LAYER, math.ceil(_ROOM_FOR_CROSSINGS * config.overlaps.crossings))
    return PassGraph(tuple(links), settings.road_hits, per_layer * max(most_crossed, settings.road_hits))


def _lines_of(config: Config, settings: CellularPass | FollowingPass) -> list[TracedLine]:
    """Returns the lines within the pass's range of eta that cross enough layers for a track."""
    reach = settings.eta_max + ETA_STEP
    return [
        line for line in traced_lines(config) if abs(line.eta) <= reach and len(line.crossings) >= settings.min_hits
    ]


def _links(
    config: Config, settings: CellularPass | FollowingPass, pairs: Callable[[tuple[int, ...]], list[_Pair]]
) -> list[Link]:
    """Returns the links from the outside in. `pairs` takes the layers of a line, and says which of them to join."""
    fans: defaultdict[tuple[int, int], list[_Fan]] = defaultdict(list)
    inside: defaultdict[tuple[int, int], int] = defaultdict(int)
    for layers, alike in itertools.groupby(_lines_of(config, settings), lambda line: line.layers):
        lines = list(alike)
        for outer, inner, hits_inside in pairs(layers):
            pair = layers[outer], layers[inner]
            fans[pair].append(_Fan(lines, outer, inner))
            inside[pair] = max(inside[pair], hits_inside)
    rank = {layer: number for number, layer in enumerate(layer_order(config))}
    ordered = sorted(fans, key=lambda pair: (rank[pair[0]], rank[pair[1]]))
    links = [_link(config, settings, fans[pair], inside[pair]) for pair in ordered]
    # Decay products do not keep to the lines from the beam spot, so those tell nothing of how many take a link.
    if not settings.chance_cells or settings.slack:
        return links
    return [replace(link, track_share=_track_share(config, link, fans[link.outer, link.inner])) for link in links]


def _track_share(config: Config, link: Link, fans: list[_Fan]) -> float:
    spans, weights = _weighted_crossings(config)[link.outer]
    low, gap_low, gap_high, high = link.spans
    searched = (spans > low) & (spans < high) & ((spans <= gap_low) | (spans >= gap_high))
    return round(
        math.fsum(_weight(config, line) for fan in fans for line in fan.lines) / math.fsum(weights[searched]), 3
    )


@lru_cache(8)
def _weighted_crossings(config: Config) -> dict[int, Floats]:
    """Returns for each layer the spans at which lines cross it, and the weights of those lines."""
    crossings = defaultdict(list)
    for line in traced_lines(config):
        weight = _weight(config, line) if line.crossings else 0.0
        for crossing in line.crossings:
            crossings[crossing.layer].append((crossing.span, weight))
    return {layer: np.array(rows).T for layer, rows in crossings.items()}


def _weight(config: Config, line: TracedLine) -> float:
    """Returns the density of collisions at the line's origin, as a share of that in the centre."""
    first = line.crossings[0]
    layer = config.layers[first.layer]
    origin = (layer.position if layer.is_disc else first.span) - first.r * math.sinh(line.eta)
    return math.exp(-0.5 * ((origin - config.beam.z) / config.beam.sigma_z) ** 2)


def _reachable(links: list[Link]) -> tuple[list[Link], defaultdict[int, int]]:
    """Returns the links that some chain is long enough to enter, and the most hits of a chain up to each layer."""
    longest: defaultdict[int, int] = defaultdict(lambda: 1)
    reached = []
    for link in links:
        if longest[link.outer] >= link.need:
            reached.append(link)
            longest[link.inner] = max(longest[link.inner], longest[link.outer] + 1)
    return reached, longest


def _without_dead_ends(links: Sequence[Link], min_hits: int) -> list[Link]:
    """Raises the `need` of each link to the hits with which a chain ends there as a road, or can go on."""
    needs: defaultdict[int, int] = defaultdict(lambda: min_hits)
    raised = []
    for link in reversed(links):
        raised.append(replace(link, need=max(link.need, needs[link.inner] - 1)))
        needs[link.outer] = min(needs[link.outer], raised[-1].need)
    return _reachable(raised[::-1])[0]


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
        """Returns the largest radius, in cm, at which a road can end that lacks so many hits at this layer."""
        if missing <= 0:
            return config.layers[layer].r[1]
        return max((last_radius(inner, missing - 1) for inner in inwards[layer]), default=0.0)

    def share(link: Link) -> float:
        last, own = last_radius(link.inner, min_hits - longest[link.outer] - 1), config.layers[link.inner].r[0]
        return last / own if last < own else 1.0

    return tuple(replace(link, slack_share=share(link)) for link in links)


@lru_cache(4096)
def _pairs_on_line(
    layers: tuple[int, ...], follows: tuple[tuple[int, ...] | None, ...], skip: int, min_hits: int
) -> list[_Pair]:
    """Lists the pairs of a line's crossings that can be neighbours on a road of `min_hits`."""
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


def _link(config: Config, settings: CellularPass | FollowingPass, fans: list[_Fan], inside: int) -> Link:
    passages, first = _passages(fans), fans[0]
    outer, inner = first.lines[0].layers[first.outer], first.lines[0].layers[first.inner]
    need = max(settings.road_hits - 1 - inside, 1 if inside >= settings.start_depth else 2)
    if all(line.crossings[i].r < settings.gap_ratio * line.crossings[o].r for line, o, i in passages):
        need = max(need, settings.gap_hits)
    some = passages[:: max(1, len(passages) // _MATERIAL_LINES)]
    pipes = [(pipe.position, effective_thickness(pipe.material)) for pipe in passive_surfaces(config).pipes]
    materials = [_material(pipes, config.material.gas_length, *one) for one in some]
    means = (math.fsum(values) / len(some) for values in zip(*materials, strict=True))
    in_structures = most_in_structures(passages if passive_surfaces(config).structures else ())
    at_inner, at_outer, pointing = map(sum, zip(means, in_structures, strict=True))
    between = {layer for lines, o, i in fans for layer in lines[0].layers[i + 1 : o]}
    median_skipped = sorted([o - i - 1 for _, o, i in passages])[len(passages) // 2]
    # The layers that preliminary vertices do not count for the occupancy, so a jump among them raises no limit.
    skipped = 0 if outer in config.vertexing.layers else min(median_skipped, _MOST_SKIPPED)
    spans = _spans([line.crossings[o].span for line, o, _ in passages], config.layers[outer])
    lever = statistics.median(_third_lever(*one, goes_on=inside > 0) for one in some)
    material = at_inner, at_outer, pointing, in_structures
    return Link(outer, inner, skipped, need, need == 1, inside, spans, *material, tuple(sorted(between)), lever)


def _third_lever(line: TracedLine, outer: int, inner: int, goes_on: bool) -> float:
    """The third hit is on the next layer inwards if a road goes on there, and else on the next one outwards."""
    is_inside = (goes_on and inner > 0) or outer + 1 == len(line.crossings)
    middle, third = (inner, inner - 1) if is_inside else (outer, outer + 1)
    r = line.crossings[third].r
    return (r - line.crossings[middle].r) ** 2 / (2 * r)


def _material(
    pipes: list[tuple[float, float]], gas_length: float, line: TracedLine, outer: int, inner: int
) -> tuple[float, float, float]:
    """Returns `at_inner`, `at_outer` and `pointing` of a link, as one line sees them without the structures."""
    crossed = pipes + [(crossing.r, crossing.material) for crossing in line.crossings]

    def shares(low: float, high: float) -> list[tuple[float, float]]:
        gas = _GAS_SHARE * (high - low) / gas_length
        return [(gas, gas), *lever_shares(low, high, crossed)]

    own = line.crossings[inner]
    at_inner, at_outer = map(math.fsum, zip(*shares(own.r, line.crossings[outer].r), strict=True))
    from_vertex = math.fsum(share for _, share in shares(0, own.r))
    return own.material + at_inner, at_outer, own.material + at_inner + from_vertex


def _spans(spans: list[float], layer: Layer) -> tuple[float, float, float, float]:
    """Returns the range of the spans without its widest gap. An end that reaches the layer's own is left open."""
    margin = _SPAN_MARGIN * layer.length
    spans = sorted(spans)
    widest = int(np.diff(spans).argmax()) if len(spans) > 1 else None
    gap_low, gap_high = (0.0, 0.0) if widest is None else spans[widest : widest + 2]
    low, high = spans[0] - margin, spans[-1] + margin
    low, high = low if low > layer.span[0] else -_UNBOUNDED, high if high < layer.span[1] else _UNBOUNDED
    return low, gap_low + margin, gap_high - margin, high
