"""A config as the structs and tables that kernels read."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm._straight import searched_passes
from tracker.config import CellularPass, Config, FollowingPass, Layer, Passive
from tracker.detector import (
    PassGraph,
    accepted_box,
    magnetic_field,
    neighbours,
    occupancy_weights,
    pass_graph,
    passive_surfaces,
)
from tracker.errors import TrackerError
from tracker.physics import GEV_PER_TESLA_CM, HIGHLAND_GEV, PION_MASS, effective_thickness
from tracker.runtime import dtype_of, record

_MOST_LINKS = 4096  # One pass may have so many links.
_SPARSE = 30.0  # Below so many unused hits per rad^2, a search along the whole beam line is cheap.
_LEAST_INEFFICIENCY = 0.002  # No layer is so good that a hole rules a track out.
_LEAST_THICKNESS = 1e-6  # This x/X0 keeps the occupancy's limit finite for layers without material.
_ENDLESS = 1e9  # An endless tube reaches so many cm to either side.
_VANISHING_K = 1e-12  # Without a field, this k in 1/cm stands for 1 GeV; see kernels/model/straight.h.


class KernelTables:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.k_per_gev = GEV_PER_TESLA_CM * abs(config.field.bz) or _VANISHING_K
        beam = config.beam
        self.beam = record(
            "Beam",
            x=beam.x,
            y=beam.y,
            z=beam.z,
            xy_variance=beam.sigma_xy**2,
            z_variance=beam.sigma_z**2,
            dx_dz=beam.dx_dz,
            dy_dz=beam.dy_dz,
        )
        self.conditions = record(
            "Conditions",
            k_per_gev=self.k_per_gev,
            highland=(HIGHLAND_GEV / self.k_per_gev) ** 2,
            pion_mass2=self.mass2(PION_MASS),
            charge=0 if config.field.is_off else -math.copysign(1, config.field.bz),
            energy_loss=config.material.energy_loss,
            gas=1 / config.material.gas_length,
            beam=self.beam,
        )
        score = config.score
        self.score = record("ScoreModel", typical_k=self.k_per_gev / score.pt_scale, **msgspec.structs.asdict(score))
        self.field_nodes, self.field_axes = _field_map(config)
        self._lists = _from_centre(config)
        self._weights = occupancy_weights(config)
        self.searches = searched_passes(config)
        self.graphs = [pass_graph(config, settings) for settings in self.searches]
        if any(len(graph.links) > _MOST_LINKS for graph in self.graphs):
            raise TrackerError(
                f"config: a pass links more than {_MOST_LINKS} pairs of layers; lower its skip or eta_max"
            )
        surfaces = map(self._layer, config.layers, self._weights, *neighbours(config))
        pipes, structures = passive_surfaces(config)
        self.layers = _table("Layer", [*surfaces, *map(_passive, pipes), *map(_passive, structures)])
        """The pipes follow the layers in this table, and then the structures."""
        self.structures = record("Range", begin=len(self.layers) - len(structures), end=len(self.layers))
        """This is the range of their rows."""
        self.acceptance = _table("Acceptance", map(_acceptance, config.layers))
        self.passes = [self._pass(settings.algorithm) for settings in self.searches]
        self.links = _table("Link", [link for graph in self.graphs for link in self._links(graph)])
        self.first_links = np.cumsum([0, *(len(graph.links) for graph in self.graphs)]).tolist()
        self.layer_lists = np.array(self._lists, np.int32)
        """The first list has all layers, from the centre outwards. Layers and links name their own lists by ranges."""
        counts = (len(continued_links(graph)) for graph in self.graphs)
        self.continued_counts = _table(
            "Counter", (record("Counter", wanted=count, at=count, turn=0) for count in counts)
        )
        self.max_hits = max(graph.max_candidate_hits for graph in self.graphs)
        """No candidate of any pass has more hits."""

    def mass2(self, mass: float) -> float:
        """Returns (mass / k_per_gev)^2, the form in which kernels/model/material.h takes a mass in GeV."""
        return (mass / self.k_per_gev) ** 2

    def scattering_mass2(self, mass2: float) -> float:
        """Returns the mass term that goes with a candidate's k. That of a straight one includes its beta already."""
        return 0.0 if self.config.field.is_off else mass2

    def links_of(self, pass_number: int) -> NDArray[Any]:
        return self.links[self.first_links[pass_number] : self.first_links[pass_number + 1]]

    def _list(self, layers: Iterable[int]) -> tuple[int, int]:
        begin = len(self._lists)
        self._lists += sorted(layers)
        return begin, len(self._lists)

    def _layer(self, layer: Layer, weight: float, inside: set[int], outside: set[int]) -> np.void:
        return record(
            "Layer",
            variance=_hit_variance(layer),
            is_disc=layer.is_disc,
            position=layer.position,
            span_low=layer.span[0],
            span_high=layer.span[1],
            thickness=layer.material,
            effective_thickness=effective_thickness(layer.material),
            inefficiency=max(layer.inefficiency, _LEAST_INEFFICIENCY),
            occupancy_weight=weight,
            inside=self._list(inside),
            outside=self._list(outside),
        )

    def _pass(self, settings: CellularPass | FollowingPass) -> np.void:
        counted = [layer.material for layer, weight in zip(self.config.layers, self._weights, strict=True) if weight]
        # A seed's road is followed however much longer another chain is, so its shortfall has no limit.
        shortfall = settings.shortfall if isinstance(settings, CellularPass) else len(self.config.layers)
        return record(
            "Pass",
            k_limit=self.k_per_gev / settings.pt_min,
            occupancy=settings.occupancy,
            occupancy_material=max(effective_thickness(statistics.median(counted)), _LEAST_THICKNESS),
            t_limit=math.sinh(settings.eta_max),
            mass2=self.mass2(settings.mass),
            n_sigma=settings.n_sigma,
            slack=settings.slack,
            min_score=settings.road_score,
            max_chi2=settings.max_chi2,
            beam_below={"vertices": 0.0, "either": _SPARSE, "beam": 3e38}[settings.target],
            min_hits=settings.road_hits,
            shortfall=shortfall,
            follows=isinstance(settings, FollowingPass),
        )

    def _links(self, graph: PassGraph) -> Iterable[np.void]:
        slots: Counter[int] = Counter()
        for link in graph.links:
            yield record(
                "Link",
                **vars(link) | {"between": self._list(link.between)},
                **dict(zip(["span_low", "gap_low", "gap_high", "span_high"], link.spans, strict=True)),
                material=record("LinkMaterial", **vars(link)),
                inner_variance=_hit_variance(self.config.layers[link.inner]),
                leaves_disc=self.config.layers[link.outer].is_disc,
                slot=slots[link.outer],
            )
            slots[link.outer] += 1


@lru_cache(8)
def tables_of(config: Config) -> KernelTables:
    return KernelTables(config)


def continued_links(graph: PassGraph) -> list[int]:
    """Lists the links whose inner layer other links leave, in the order in which their cells are made."""
    order = {layer: turn for turn, layer in enumerate(dict.fromkeys(link.outer for link in graph.links))}
    numbers = [number for number, link in enumerate(graph.links) if link.inner in order]
    return sorted(numbers, key=lambda number: order[graph.links[number].inner])


def _table(struct: str, rows: Iterable[np.void]) -> NDArray[Any]:
    return np.frombuffer(b"".join(row.tobytes() for row in rows), dtype_of(struct))


def _field_map(config: Config) -> tuple[NDArray[Any], dict[str, tuple[Any, ...]]]:
    """Returns the nodes of a `FieldMap`, in units of the central field, and its axes. A uniform field has no nodes."""
    grid = magnetic_field(config).grid
    if grid is None:
        return _table("FieldNode", []), dict.fromkeys(["low", "per_cm", "counts"], (0, 0, 0)) | {"axis": (0, 0)}
    axes = [0, 2] if grid.is_rz else [0, 1, 2]
    low, per_cm, counts = np.zeros(3), np.zeros(3), np.ones(3, int)
    low[axes], per_cm[axes], counts[axes] = grid.low, 1 / grid.step, grid.values.shape[:-1]
    nodes = np.zeros((counts.prod(), 4), np.float32)
    nodes[:, axes] = grid.values.reshape(len(nodes), -1) / config.field.bz
    return nodes.view(dtype_of("FieldNode")).ravel(), {
        "low": tuple(low),
        "per_cm": tuple(per_cm),
        "counts": tuple(counts),
        "axis": grid.axis,
    }


def _from_centre(config: Config) -> list[int]:
    """Returns the layers' numbers in the order in which tracks from the centre tend to meet them."""
    distances = [np.hypot(layer.position, max(map(abs, layer.span))) for layer in config.layers]
    return sorted(range(len(distances)), key=distances.__getitem__)


def _hit_variance(layer: Layer) -> np.void:
    alignment = layer.alignment**2
    rphi, along = (sigma**2 + alignment for sigma in layer.resolution)
    r, z = (along, alignment) if layer.is_disc else (alignment, along)
    return record("HitVariance", rphi=rphi, r=r, z=z, alignment=alignment)


def _passive(surface: Passive) -> np.void:
    row: np.void = np.zeros(1, dtype_of("Layer"))[0]
    row["position"], row["is_disc"] = surface.position, surface.is_disc
    row["span_low"], row["span_high"] = np.clip(surface.span, -_ENDLESS, _ENDLESS)
    row["inefficiency"] = 1
    row["thickness"], row["effective_thickness"] = surface.material, effective_thickness(surface.material)
    return row


def _acceptance(layer: Layer) -> np.void:
    r, z = accepted_box(layer)
    return record("Acceptance", r2_low=r[0] ** 2, r2_high=r[1] ** 2, z_low=z[0], z_high=z[1])
