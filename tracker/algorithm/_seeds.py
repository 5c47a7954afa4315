"""Seeds: the steps that keep one particle from being followed from each of its seeds."""

from tracker.algorithm import _builder as b, _index as index
from tracker.algorithm._roads import CANDIDATES, candidate_hits
from tracker.runtime import Buffer, Items

_IS_PIECE = Buffer("seed pieces", "u8", "candidates")


def drop_pieces(builder: b.PlanBuilder, candidates: Items) -> None:
    """Add the steps that drop each seed which shares two hits with a better one, and does not contradict it."""
    plan, label, hits = builder.plan, "follow pieces", candidate_hits(builder.tables.max_hits)
    seeds = {"rows": CANDIDATES, "hits": hits, "max_hits": hits.slots}
    layer = index.hits_of(builder, *builder.layers)["layer"]
    plan.map("ClaimHits", label, candidates, candidates=seeds, claims=index.CLAIMS, rounds_left=0)
    plan.map("FindSeedPieces", label, candidates, seeds=seeds, layer=layer, claims=index.CLAIMS, is_piece=_IS_PIECE)
    plan.map("DropSeedPieces", label, candidates, seeds=seeds, rows=CANDIDATES, claims=index.CLAIMS, is_piece=_IS_PIECE)
