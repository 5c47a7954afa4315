"""Straight lines from the beam spot, traced through the layers. They tell in which order tracks cross them."""

import graphlib
import itertools
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats
from tracker.config import Alignment, Config
from tracker.detector._passive import LEAST_TAN_LAMBDA, equivalent_thickness, lever_shares, passive_surfaces
from tracker.detector._surfaces import are_discs, line_crossing
from tracker.errors import TrackerError
from tracker.physics import effective_thickness

ETA_STEP = 0.02  # Lines are this close in eta, so that even a narrow ring of a disc is crossed by several.
_ORIGINS = (-2.5, -1.25, 0.0, 1.25, 2.5)  # Lines start here, in beam.sigma_z. That range holds 99 % of the collisions.
_TOWARDS_DISC = 0.8  # Origins go only this share of the way to the nearest disc, beyond which layers have no one order.
_TOUCHING = 1e-6  # Two radii that differ by this share are one.
_LEAST_ETA_RANGE = 0.2  # Without this floor, the few hits of a short layer would claim a huge density.


class Crossing(NamedTuple):
    layer: int
    r: float
    span: float
    material: float
    """This is the effective x/X0. A disc's is divided by |tan lambda|, so that the formula for a cylinder holds."""


class TracedLine(NamedTuple):
    eta: float
    crossings: list[Crossing]
    """They are ordered from the inside out."""
    layers: tuple[int, ...]
    """These are the layers of the crossings."""
    structures: list[tuple[float, float]]
    """These are the radius and the effective x/X0 of each passive structure that it crosses."""


def layout_of(config: Config) -> Config:
    """Drops what neither lines nor graphs depend on, so that the trials of an alignment share them in the caches."""
    layers = tuple(replace(layer, alignment=0.0) for layer in config.layers)
    beam = replace(config.beam, x=0.0, y=0.0, dx_dz=0.0, dy_dz=0.0)
    return replace(config, layers=layers, beam=beam, alignment=Alignment())


@lru_cache(8)
def traced_lines(config: Config) -> list[TracedLine]:
    steps = math.ceil(max(settings.eta_max for settings in config.passes) / ETA_STEP)
    etas = [(step + 0.5) * ETA_STEP for step in range(-steps, steps)]
    # The slopes are rounded to float32, since the last bit of sinh differs between platforms.
    tan_lambda = np.array([math.sinh(eta) for eta in etas], np.float32).astype(float)
    is_disc = are_discs(config.layers)
    normal = np.array([config.overlaps.crossings * effective_thickness(layer.material) for layer in config.layers])
    materials = np.where(is_disc, normal / np.maximum(np.abs(tan_lambda[:, None]), LEAST_TAN_LAMBDA), normal).tolist()
    to_discs = np.array([layer.position for layer in config.layers])[is_disc] - config.beam.z
    nearest = np.array([to_discs[to_discs < 0].max(initial=-np.inf), to_discs[to_discs > 0].min(initial=np.inf)])
    origins = config.beam.z + np.clip(config.beam.sigma_z * np.array(_ORIGINS), *(_TOWARDS_DISC * nearest))
    by_layer = [line_crossing(layer, origins[:, None], tan_lambda) for layer in config.layers]
    r, span = np.stack(by_layer, axis=-1).reshape(2, -1, len(config.layers))
    lines: list[TracedLine] = []
    structures = _structures_crossed(config, origins, tan_lambda)
    directions = itertools.cycle(zip(etas, materials, strict=True))
    # The radius on a layer that a line misses is not finite, and so is sorted last.
    orders, counts = np.argsort(r, axis=1, kind="stable").tolist(), np.isfinite(r).sum(axis=1).tolist()
    for order, count, radii, spans in zip(orders, counts, r.tolist(), span.tolist(), strict=True):
        (eta, material), layers = next(directions), tuple(order[:count])
        crossings = [Crossing(n, radii[n], spans[n], material[n]) for n in layers]
        lines.append(TracedLine(eta, crossings, layers, structures[len(lines)]))
    return lines


def _structures_crossed(config: Config, origins: Floats, tan_lambda: Floats) -> list[list[tuple[float, float]]]:
    crossed: list[list[tuple[float, float]]] = [[] for _ in range(len(origins) * len(tan_lambda))]
    for surface in passive_surfaces(config).structures:
        r = line_crossing(surface, origins[:, None], tan_lambda)[0].ravel()
        material = np.tile(equivalent_thickness(surface, surface.material, tan_lambda), len(origins))
        for line in np.flatnonzero(np.isfinite(r)).tolist():
            crossed[line].append((float(r[line]), effective_thickness(float(material[line]))))
    return crossed


def most_in_structures(passages: Iterable[tuple[TracedLine, int, int]]) -> tuple[float, float, float]:
    """Returns the most that structures add to `at_inner`, `at_outer` and `pointing` of a link, on any of these lines.

    Each line comes with the numbers of its outer and its inner crossing. A structure may cover only a few of a link's
    lines, and their mean would leave the windows too narrow for the tracks that cross it.
    """
    most = 0.0, 0.0, 0.0
    for line, outer, inner in passages:
        if line.structures:
            low, high = line.crossings[inner].r, line.crossings[outer].r
            # A structure that touches a layer belongs to it.
            between = lever_shares(low * (1 - _TOUCHING), high * (1 - _TOUCHING), line.structures)
            at_inner, at_outer = (sum(shares[end] for shares in between) for end in (0, 1))
            before = sum(share for _, share in lever_shares(0, low * (1 - _TOUCHING), line.structures))
            most = max(most[0], at_inner), max(most[1], at_outer), max(most[2], at_inner + before)
    return most


@lru_cache(8)
def layer_order(config: Config) -> tuple[int, ...]:
    """Orders the layers from the outside in, as all lines cross them."""
    outside: dict[int, set[int]] = {number: set() for number in reversed(range(len(config.layers)))}
    for layers in {line.layers for line in traced_lines(config)}:
        for inner, outer in itertools.pairwise(layers):
            outside[inner].add(outer)
    try:
        return tuple(graphlib.TopologicalSorter({n: sorted(after) for n, after in outside.items()}).static_order())
    except graphlib.CycleError as error:
        names = " and ".join(f"layers.{number}" for number in sorted(set(error.args[1])))
        raise TrackerError(
            f"config: {names} cut through each other, so tracks cross them in no one order; shorten their r or z"
        ) from None


def neighbours(config: Config) -> tuple[list[set[int]], list[set[int]]]:
    """Returns for each layer the layers that a track can cross before it, and those that it can cross after it."""
    inside: list[set[int]] = [set() for _ in config.layers]
    outside: list[set[int]] = [set() for _ in config.layers]
    for layers in {line.layers for line in traced_lines(layout_of(config))}:
        for number, layer in enumerate(layers):
            inside[layer].update(layers[:number])
            outside[layer].update(layers[number + 1 :])
    return inside, outside


def occupancy_weights(config: Config) -> list[float]:
    """A layer's weight, 1 / (2 pi x range of eta), turns its count of hits into a density. A weight of 0 omits it."""
    weights = []
    for number, layer in enumerate(config.layers):
        low, high = layer.eta_range(config.beam.z)
        weight = 1 / (2 * math.pi * max(high - low, _LEAST_ETA_RANGE))
        # Loopers and secondaries crowd the layers that preliminary vertices, where windows are small anyway.
        weights.append(0.0 if number in config.vertexing.layers else weight)
    return weights
