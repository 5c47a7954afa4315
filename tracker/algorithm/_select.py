"""The steps that choose among candidates, add the second hits where sensors overlap, and keep the tracks."""

from typing import Any

from tracker.algorithm import _buffers as b
from tracker.runtime import Buffer, Items

_ROUNDS = 3
_UNDECIDED = [Buffer(f"undecided {number}", "int", "candidates") for number in range(2)]
WINNERS = _UNDECIDED[0]
_OFFSETS = Buffer("candidate offsets", "int", "candidates")
_WON = Buffer("won", "u8", "candidates")
_TWINS = Buffer("twins", "int", "hits")


def select_tracks(draft: b.Draft, everyone: Items) -> Items:
    """Returns the winners."""
    plan, hits = draft.plan, draft.candidate_hits()
    candidates = {"rows": b.CANDIDATES, "hits": hits, "max_hits": hits.planes}
    items, undecided = everyone, None
    shared: dict[str, Any]
    for number in range(_ROUNDS):
        label, shared = f"select round {number}", {"candidates": candidates, "undecided": undecided, "claims": b.CLAIMS}
        plan.map("ClaimHits", label, items, **shared)
        plan.map("TakeHits", label, items, taken=b.TAKEN, won=_WON, **shared)
        undecided = _UNDECIDED[number % 2]
        items = plan.expand(
            "ListUndecided", label, items, into=undecided, base=b.ZERO, offsets=_OFFSETS, taken=b.TAKEN, **shared
        )
    plan.map(
        "FinishRounds",
        "select rest",
        Items(b.ZERO, b.ONE, "bounds"),
        candidates=candidates,
        undecided=undecided,
        count=items.end,
        claims=b.CLAIMS,
        taken=b.TAKEN,
        won=_WON,
    )
    listed = WINNERS
    winners = plan.expand(
        "ListWinners", "select winners", everyone, into=listed, base=b.ZERO, offsets=_OFFSETS, won=_WON
    )

    shared = {"candidates": candidates, "winners": listed, "layers": b.LAYERS}
    shared |= {"twins": _TWINS, "twin_claims": b.TWIN_CLAIMS}
    plan.map(
        "FindTwins",
        "overlaps find",
        winners,
        hits=draft.hits(*draft.unused),
        grid=draft.grid(*draft.unused),
        taken=b.TAKEN,
        physics=draft.tables.physics,
        **shared,
    )
    plan.map(
        "KeepTracks",
        "overlaps keep",
        winners,
        ids=b.IDS,
        sorted=b.SORTED,
        sheets=b.SHEETS,
        used=b.USED,
        track_links=b.TRACK_LINKS,
        track_at=b.TRACK_AT,
        layer_count=len(draft.layers),
        **shared,
    )
    return winners
