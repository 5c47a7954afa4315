"""Follow: the steps that take the roads of a pass with a `seed` through the other layers."""

from typing import Any

from tracker.algorithm import _builder as b, _index as index
from tracker.algorithm._roads import CANDIDATES, candidate_hits
from tracker.algorithm._seeds import drop_clones
from tracker.runtime import Buffer, Items

_AXES = Buffer("hit axes", "HitAxes", "hits")
_WIDEST = Buffer("widest hits", "HitVariance", "grids")
_STATES = Buffer("states at the turn", "KeptState", "candidates")
_TURN_HITS = Buffer("hits of a later turn", "int", "candidates", 8)
# A looper's circle is at most this many times as wide as the outermost radius. A wider one ends in whatever surrounds
# the detector.
_LOOP_ROOM = 2.5
# A looper advances at most this many `beam.sigma_z` on a turn. After more, it is too far out to be found again.
_LOOP_ADVANCE = 16


def add_follow(builder: b.PlanBuilder, pass_number: int, candidates: Items) -> None:
    """Add the steps that extend the candidates in place, and that drop those which fail the pass's cuts."""
    config, tables, settings = builder.config, builder.tables, builder.config.passes[pass_number]
    for layer in builder.layers:
        index.list_unused(builder, layer)
    drop_clones(builder, candidates)
    unused, grids = index.hits_of(builder, *builder.layers), index.index_of(builder, *builder.layers)
    errors: dict[str, Any] = {"axes": None, "widest": None}
    if unused["variance"]:
        errors = {"axes": _AXES, "widest": _WIDEST}
        builder.plan.map(
            "ListHitAxes",
            "follow axes",
            b.ALL_GRIDS,
            index=grids,
            sorted_number=index.SORTED_NUMBER,
            sorted=index.SORTED,
            optional=builder.optional_columns,
            variance=unused["variance"],
            layers=b.LAYERS,
            **errors,
        )
    hits = candidate_hits(tables.max_hits)
    model = {
        "conditions": tables.conditions,
        "score": tables.score,
        "mass2": tables.scattering_mass2(tables.conditions["pion_mass2"]),
        "crossings": config.overlaps.crossings,
        "min_separation": config.overlaps.min_separation,
        "min_score": settings.min_score,
        "max_chi2": settings.max_chi2,
        "min_layers": settings.min_hits,
        "layers_inside": settings.seed[-1] + 1 - settings.road_hits,
        "from_beam": not settings.slack,
    }
    inputs = {
        "hits": unused,
        "index": grids,
        **errors,
        "layers": b.LAYERS,
        "from_centre": b.LAYER_LISTS,
        "field": builder.field,
        "model": model,
        "structure_rows": tables.structures,
        "max_hits": hits.slots,
    }
    changed = {"candidates": {"rows": CANDIDATES, "hits": hits, "states": _STATES}, "best_ranks": index.OVERLAP_CLAIMS}
    for kernel, label in [("FollowOutwards", "follow outwards"), ("FollowInwards", "follow inwards")]:
        builder.plan.map(kernel, label, candidates, **{"in": inputs}, **changed)
    builder.plan.map(
        "DropLaterTurns",
        "follow loopers",
        candidates,
        **{"in": inputs | {"model": model | {"from_beam": False}, "max_hits": _TURN_HITS.slots}},
        candidates=CANDIDATES,
        candidate_hits=hits,
        scratch=_TURN_HITS,
        max_hits=hits.slots,
        looper={
            "least_k": 2 / (_LOOP_ROOM * max(layer.r[1] for layer in config.layers)),
            "longest_turn": _LOOP_ADVANCE * config.beam.sigma_z,
        },
    )
