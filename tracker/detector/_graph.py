"""The layer graph: which layers a track can cross in turn, found by tracing straight lines from the beam spot."""

import graphlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracker.config import Config, Pass
from tracker.errors import TrackerError
from tracker.physics import effective_thickness

_ETA_STEP = 0.02
_ORIGINS = (-2.5, -1.25, 0.0, 1.25, 2.5)  # in units of the beam spot's length


class Crossing(NamedTuple):
    layer: int
    r: float
    span: float
    material: float
    """As that of a cylinder with the same effect."""


class Line(NamedTuple):
    eta: float
    crossings: list[Crossing]
    """Inside out."""


@dataclass(frozen=True)
class Link:
    """See `Link` in kernels/detector.h."""

    outer: int
    inner: int
    skipped: int
    need: int
    inside: int
    spans: tuple[float, float, float, float]
    at_inner: float
    at_outer: float
    pointing: float
    between: tuple[int, ...]


@dataclass(frozen=True)
class PassGraph:
    links: tuple[Link, ...]
    """From the outside in: all that leave a layer are together, and come after all that arrive there."""
    max_hits: int


@lru_cache(8)
def traced_lines(config: Config) -> list[Line]:
    steps = math.ceil(max(settings.eta_max for settings in config.passes) / _ETA_STEP)
    etas = [(step + 0.5) * _ETA_STEP for step in range(-steps, steps)]
    slopes = np.array([math.sinh(eta) for eta in etas], np.float32).astype(float)[:, None]
    position, low, high, material = np.array(
        [
            (layer.position, *layer.span, config.overlaps.crossings * effective_thickness(layer.material))
            for layer in config.layers
        ]
    ).T
    is_disc = np.array([layer.is_disc for layer in config.layers])
    materials = np.where(is_disc, material / np.maximum(np.abs(slopes), 0.05), material).tolist()
    lines = []
    # Tracks cross discs away from the centre, so a long beam spot counts only up to the nearest ones.
    ahead = position[is_disc] - config.beam.z
    reach = 0.8 * ahead[ahead < 0].max(initial=-np.inf), 0.8 * ahead[ahead > 0].min(initial=np.inf)
    for origin in config.beam.z + np.clip(config.beam.sigma_z * np.array(_ORIGINS), *reach):
        r = np.where(is_disc, (position - origin) / slopes, position)
        span = np.where(is_disc, r, origin + slopes * r)
        crossed = (span >= low) & (span <= high)
        for eta, which, radii, spans, amounts in zip(etas, crossed, r.tolist(), span.tolist(), materials, strict=True):
            crossings = [Crossing(n, radii[n], spans[n], amounts[n]) for n in np.flatnonzero(which).tolist()]
            lines.append(Line(eta, sorted(crossings, key=lambda crossing: crossing.r)))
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
        for place, layer in enumerate(layers):
            inside[layer].update(layers[:place])
            outside[layer].update(layers[place + 1 :])
    return inside, outside


def occupancy_weights(config: Config) -> list[float]:
    """What turns each layer's hit count into hits per unit of phi and eta, or 0 if it says little about that."""
    weights = []
    for number, layer in enumerate(config.layers):
        offset = layer.position - config.beam.z
        low, high = (offset / end if layer.is_disc else (end - config.beam.z) / layer.position for end in layer.span)
        weight = 1 / (2 * math.pi * max(abs(math.asinh(high) - math.asinh(low)), 0.2))
        # Loopers and secondaries crowd the layers that seed vertices, where windows are small anyway.
        weights.append(0.0 if number in config.vertexing.layers else weight)
    return weights


def pass_graph(config: Config, settings: Pass) -> PassGraph:
    lines = [line for line in traced_lines(config) if abs(line.eta) <= settings.eta_max + _ETA_STEP]
    # A line that is too short for a road makes no link.
    lines = [line for line in lines if len(line.crossings) >= settings.min_hits]
    uses: defaultdict[tuple[int, int], list[tuple[Line, int, int]]] = defaultdict(list)
    inside: defaultdict[tuple[int, int], int] = defaultdict(int)
    for line in lines:
        layers = tuple(crossing.layer for crossing in line.crossings)
        follows = tuple(config.layers[layer].follows for layer in layers)
        for outer, inner, depth in _steps(layers, follows, settings.skip, settings.min_hits):
            pair = layers[outer], layers[inner]
            uses[pair].append((line, outer, inner))
            inside[pair] = max(inside[pair], depth)
    place = {layer: number for number, layer in enumerate(layer_order(config))}
    pairs = sorted(uses, key=lambda pair: (place[pair[0]], place[pair[1]]))
    links = [_link(config, settings, uses[pair], inside[pair]) for pair in pairs]

    # Drops the links that no chain is long enough to reach.
    longest: defaultdict[int, int] = defaultdict(lambda: 1)
    reached = []
    for link in links:
        if longest[link.outer] >= link.need:
            reached.append(link)
            longest[link.inner] = max(longest[link.inner], longest[link.outer] + 1)
    most_crossed = max((len(line.crossings) for line in lines), default=0)
    return PassGraph(tuple(reached), max(min(max(longest.values(), default=0), most_crossed + 1), 3))


@lru_cache(4096)
def _steps(
    layers: tuple[int, ...], follows: tuple[tuple[int, ...] | None, ...], skip: int, min_hits: int
) -> list[tuple[int, int, int]]:
    """The outer and inner place of each pair on a line that a long enough road can join, and the hits inside it."""
    places = range(len(layers))
    before = [
        list(places[:place][-1:]) if named is None else [other for other in places[:place] if layers[other] in named]
        for place, named in enumerate(follows)
    ]
    inside, outside = [0] * len(layers), [0] * len(layers)
    for place in places:
        inside[place] = max((inside[other] + 1 for other in before[place]), default=0)
    for place in reversed(places):
        for other in before[place]:
            outside[other] = max(outside[other], outside[place] + 1)
    steps = []
    for outer in places:
        reached = set(before[outer])
        for _ in range(skip):
            reached |= {further for inner in reached for further in before[inner]}
        steps += [
            (outer, inner, inside[inner]) for inner in sorted(reached) if inside[inner] + 2 + outside[outer] >= min_hits
        ]
    return steps


def _link(config: Config, settings: Pass, uses: list[tuple[Line, int, int]], inside: int) -> Link:
    """`uses` are the lines that cross both layers, with the places of the two crossings."""
    first_line, first_outer, first_inner = uses[0]
    outer, inner = first_line.crossings[first_outer].layer, first_line.crossings[first_inner].layer
    need = max(settings.min_hits - 1 - inside, 1 if inside >= settings.start_depth else 2)
    if all(line.crossings[a].r < settings.gap_ratio * line.crossings[b].r for line, b, a in uses):
        need = max(need, settings.gap_hits)
    sample = uses[:: max(1, len(uses) // 16)]
    at_inner, at_outer, pointing = (
        math.fsum(values) / len(sample) for values in zip(*(_material(config, *use) for use in sample), strict=True)
    )
    between = {crossing.layer for line, b, a in uses for crossing in line.crossings[a + 1 : b]}
    # A jump counts against the lowest pT only on the layers whose occupancy sets it.
    skipped = 0 if outer in config.vertexing.layers else min(sorted(b - a - 1 for _, b, a in uses)[len(uses) // 2], 2)
    spans = _spans([line.crossings[b].span for line, b, _ in uses], config.layers[outer].span)
    return Link(outer, inner, skipped, need, inside, spans, at_inner, at_outer, pointing, tuple(sorted(between)))


def _material(config: Config, line: Line, outer: int, inner: int) -> tuple[float, float, float]:
    """Material between two points feeds the kink at each by the square of its nearness."""

    def shares(low: float, high: float) -> Iterator[tuple[float, float]]:
        gas = 0.2 * (high - low) / config.material.gas_length
        yield gas, gas
        tubes = [(tube.radius, effective_thickness(tube.material)) for tube in config.material.tubes]
        for r, material in [*tubes, *((crossing.r, crossing.material) for crossing in line.crossings)]:
            if low < r < high:
                yield material * ((high - r) / (high - low)) ** 2, material * ((r - low) / (high - low)) ** 2

    own = line.crossings[inner]
    at_inner, at_outer = map(math.fsum, zip(*shares(own.r, line.crossings[outer].r), strict=True))
    from_vertex = math.fsum(share for _, share in shares(0, own.r))
    return own.material + at_inner, at_outer, own.material + at_inner + from_vertex


def _spans(spans: list[float], whole: tuple[float, float]) -> tuple[float, float, float, float]:
    """The range that holds the spans, and the widest gap in it, with room for tracks that curve or miss the beam."""
    room = 0.06 * (whole[1] - whole[0])
    spans = sorted(spans)
    gap_low, gap_high = max(itertools.pairwise(spans), key=lambda gap: gap[1] - gap[0], default=(0.0, 0.0))
    low, high = spans[0] - room, spans[-1] + room
    return (low if low > whole[0] else -1e9, gap_low + room, gap_high - room, high if high < whole[1] else 1e9)
