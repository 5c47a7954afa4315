"""Seeds: the steps that keep one particle from being followed from each of its seeds."""

from typing import Any

from tracker.algorithm import _builder as b, _index as index
from tracker.algorithm._roads import CANDIDATES, candidate_hits
from tracker.runtime import Buffer, Items

_IS_CLONE = Buffer("seed clones", "u8", "candidates")


def drop_clones(builder: b.PlanBuilder, candidates: Items) -> None:
    """Add the steps that drop each seed which lies on the track of a better one."""
    plan, label, hits = builder.plan, "follow clones", candidate_hits(builder.tables.max_hits)
    seeds = {"rows": CANDIDATES, "hits": hits, "max_hits": hits.slots}
    geometry: dict[str, Any] = {"hits": index.hits_of(builder, *builder.layers), "layers": b.LAYERS}
    geometry["min_separation"] = builder.config.overlaps.min_separation
    plan.map("ClaimHits", label, candidates, candidates=seeds, claims=index.CLAIMS, rounds_left=0)
    plan.map("FindSeedClones", label, candidates, seeds=seeds, claims=index.CLAIMS, is_clone=_IS_CLONE, **geometry)
    plan.map("DropSeedClones", label, candidates, seeds=seeds, rows=CANDIDATES, claims=index.CLAIMS, is_clone=_IS_CLONE)
