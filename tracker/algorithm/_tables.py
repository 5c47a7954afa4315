"""A config as the structs and tables that kernels read."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import Config, Layer, Pass, Tube
from tracker.detector import PassGraph, accepted_box, neighbours, occupancy_weights, pass_graph
from tracker.errors import TrackerError
from tracker.physics import GEV_PER_TESLA_CM, HIGHLAND_GEV, PION_MASS, effective_thickness
from tracker.runtime import dtype_of, record

MAX_LINKS = 4096
"""Of one pass."""

_SPARSE = 30.0  # unused hits per rad^2 below which a search along the whole beam line is cheap


class Tables:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.bend = GEV_PER_TESLA_CM * abs(config.field.bz)
        self.physics = record(
            "Physics",
            bend=self.bend,
            scattering=(HIGHLAND_GEV / self.bend) ** 2,
            pion=(PION_MASS / self.bend) ** 2,
            charge=-math.copysign(1, config.field.bz),
            energy_loss=config.material.energy_loss,
            gas=1 / config.material.gas_length,
            beam_x=config.beam.x,
            beam_y=config.beam.y,
            beam_z=config.beam.z,
            beam_xy_variance=config.beam.sigma_xy**2,
            beam_z_variance=config.beam.sigma_z**2,
        )
        self._lists: list[int] = []
        self._weights = occupancy_weights(config)
        self.graphs = [pass_graph(config, settings) for settings in config.passes]
        if any(len(graph.links) > MAX_LINKS for graph in self.graphs):
            raise TrackerError(f"config: a pass links more than {MAX_LINKS} pairs of layers; lower its skip or eta_max")
        surfaces = map(self._layer, config.layers, self._weights, *neighbours(config))
        self.layers = _table("Layer", [*surfaces, *map(_tube, config.material.tubes)])
        self.acceptance = _table("Acceptance", map(_acceptance, config.layers))
        self.passes = list(map(self._pass, config.passes))
        self.links = _table("Link", [link for graph in self.graphs for link in self._links(graph)])
        self.first_links = np.cumsum([0, *(len(graph.links) for graph in self.graphs)]).tolist()
        continued = [
            sum(any(link.inner == other.outer for other in graph.links) for link in graph.links)
            for graph in self.graphs
        ]
        self.constants = _table("Mark", (record("Mark", wanted=count, at=count, turn=0) for count in continued))
        """For each pass, the number of its links that have cells."""
        self.layer_lists = np.array(self._lists, np.int32)

    def _list(self, layers: Iterable[int]) -> tuple[int, int]:
        begin = len(self._lists)
        self._lists += sorted(layers)
        return begin, len(self._lists)

    def _layer(self, layer: Layer, weight: float, inside: set[int], outside: set[int]) -> np.void:
        return record(
            "Layer",
            is_disc=layer.is_disc,
            position=layer.position,
            span_low=layer.span[0],
            span_high=layer.span[1],
            noise=_noise(layer),
            alignment=layer.alignment**2,
            thickness=layer.material,
            scatterer=effective_thickness(layer.material),
            # No layer is so good that a hole rules a track out.
            inefficiency=max(layer.inefficiency, 0.002),
            occupancy_weight=weight,
            inside=self._list(inside),
            outside=self._list(outside),
        )

    def _pass(self, settings: Pass) -> np.void:
        counted = [layer for layer, weight in zip(self.config.layers, self._weights, strict=True) if weight]
        return record(
            "Pass",
            k_limit=self.bend / settings.pt_min,
            occupancy=settings.occupancy,
            occupancy_material=max(effective_thickness(statistics.median(layer.material for layer in counted)), 1e-6),
            t_limit=math.sinh(settings.eta_max),
            mass=(settings.mass / self.bend) ** 2,
            n_sigma=settings.n_sigma,
            slack=settings.slack,
            min_score=settings.min_score,
            max_chi2=settings.max_chi2,
            beam_below={"vertices": 0.0, "either": _SPARSE, "beam": 3e38}[settings.target],
            min_hits=settings.min_hits,
            shortfall=settings.shortfall,
        )

    def _links(self, graph: PassGraph) -> Iterable[np.void]:
        planes: Counter[int] = Counter()
        for link in graph.links:
            spans = dict(zip(["span_low", "gap_low", "gap_high", "span_high"], link.spans, strict=True))
            changed = {"between": self._list(link.between), "inner_noise": _noise(self.config.layers[link.inner])}
            yield record("Link", plane=planes[link.outer], **vars(link) | spans | changed)
            planes[link.outer] += 1


@lru_cache(8)
def tables_of(config: Config) -> Tables:
    return Tables(config)


def _table(struct: str, rows: Iterable[np.void]) -> NDArray[Any]:
    return np.array(list(rows), dtype_of(struct))


def _noise(layer: Layer) -> tuple[float, float, float]:
    rphi, along = (sigma**2 + layer.alignment**2 for sigma in layer.resolution)
    return (rphi, along, layer.alignment**2) if layer.is_disc else (rphi, layer.alignment**2, along)


def _tube(tube: Tube) -> np.void:
    row: np.void = np.zeros(1, dtype_of("Layer"))[0]
    row["position"], row["span_low"], row["span_high"] = tube.radius, -1e9, 1e9
    row["thickness"], row["scatterer"] = tube.material, effective_thickness(tube.material)
    return row


def _acceptance(layer: Layer) -> np.void:
    r, z = accepted_box(layer)
    return record("Acceptance", r2_low=r[0] ** 2, r2_high=r[1] ** 2, z_low=z[0], z_high=z[1])
