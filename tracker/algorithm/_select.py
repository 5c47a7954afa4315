"""Select: the steps that choose among the candidates of a pass, keep the winners, and list the tracks."""

from typing import Any, NamedTuple

from tracker.algorithm import _builder as b, _index as index
from tracker.algorithm._overlaps import NO_OVERLAPS, find_overlap_hits
from tracker.algorithm._roads import CANDIDATES, GIVEN_CANDIDATES, ROUNDS, candidate_hits
from tracker.algorithm._tracklets import FIRST_GIVEN
from tracker.runtime import Buffer, Items

FIRST_TRACK = Buffer("first track", "int", "hits")
"""At each hit's place in the output, this holds the number of tracks that start before it."""
FIRST_HIT = Buffer("first hit", "int", "tracks")
TRACK_HITS = Buffer("sorted track hits", "int", "track hits")
HIT_ROWS = Buffer("track hits", "int", "track hits")
CURVATURES = Buffer("curvatures", "float", "tracks")

_UNDECIDED = [Buffer(f"undecided {number}", "int", "candidates") for number in range(2)]
WINNERS = _UNDECIDED[0]
_OFFSETS = Buffer("candidate offsets", "int", "candidates")
_WON = Buffer("won", "u8", "candidates")
_NEXT_HITS = Buffer("next hits", "TrackHit", "hits")
LISTED = Buffer("listed tracks", "int", "tracks")


class TrackList(NamedTuple):
    """The listed tracks are rows of FIRST_HIT, and their hits are rows of TRACK_HITS."""

    tracks: Items
    hits: Items


def select_tracks(builder: b.PlanBuilder, pass_number: int, everyone: Items) -> tuple[Items, Items]:
    """Adds the steps that turn the best of a pass's candidates into tracks.

    Returns the rows of WINNERS, and a range as long as the tracks are many. A twin wins, but makes no track.
    """
    for layer in builder.layers:
        index.list_unused(builder, layer)
    hits = candidate_hits(builder.tables.max_hits)
    candidates = {"rows": CANDIDATES, "hits": hits, "max_hits": hits.slots}
    winners = _choose_winners(builder, pass_number, everyone, candidates)
    # Following has already picked up the overlap hits of its candidates.
    is_followed = bool(builder.config.passes[pass_number].seed)
    overlaps = NO_OVERLAPS if is_followed else find_overlap_hits(builder, winners, WINNERS, candidates)
    kept = builder.plan.counter("candidates")
    builder.plan.map(
        "KeepTracks",
        "overlaps keep",
        winners,
        candidates=candidates,
        winners=WINNERS,
        sorted_number=index.SORTED_NUMBER,
        hits=index.hits_of(builder, *builder.layers),
        grids=b.GRIDS,
        layers=b.LAYERS,
        **overlaps,
        claims=index.CLAIMS,
        overlap_claims=index.OVERLAP_CLAIMS,
        used=index.USED,
        track_hits=_NEXT_HITS,
        track_starts=index.TRACK_STARTS,
        kept=kept,
        layer_count=len(builder.layers),
    )
    return winners, Items(b.ZERO, kept, "candidates")


def _choose_winners(builder: b.PlanBuilder, pass_number: int, everyone: Items, candidates: dict[str, Any]) -> Items:
    plan, own = builder.plan, builder.config.passes[pass_number]
    shared: dict[str, Any] = {"candidates": candidates}
    claims: dict[str, Any] = shared | {"claims": index.CLAIMS, "undecided": None}
    losers = {
        "rows": CANDIDATES if own.seed else None,
        "hits": candidates["hits"] if own.seed else None,
        "layer": index.hits_of(builder, *builder.layers)["layer"] if own.seed else None,
        "min_score": own.min_score,
        "min_layers": own.min_hits,
    }
    after: dict[str, Any] = {"taken": index.TAKEN, "losers": losers}
    items = everyone
    if not builder.claims_with_roads(pass_number):
        plan.map("ClaimHits", "select round 0", items, claims=index.CLAIMS, rounds_left=ROUNDS, **shared)
    for number in range(ROUNDS):
        label, left = f"select round {number}", _UNDECIDED[number % 2]
        plan.map("TakeHits", label, items, taken=index.TAKEN, won=_WON, **claims)
        table: dict[str, Any] = {"into": left, "base": b.ZERO, "offsets": _OFFSETS}
        items = plan.expand("ListUndecided", label, items, rounds_left=ROUNDS - 1 - number, **table, **after, **claims)
        claims["undecided"] = left
    plan.map("FinishRounds", "select rest", b.ONE_ITEM, count=items.end, won=_WON, **after, **claims)
    return plan.expand("ListWinners", "select winners", everyone, into=WINNERS, base=b.ZERO, offsets=_OFFSETS, won=_WON)


def list_tracks(builder: b.PlanBuilder) -> TrackList:
    """Adds the steps that list the tracks of all passes so far, or the user's, by frame and innermost hit."""
    plan, starts = builder.plan, index.TRACK_STARTS
    listed: dict[str, Any] = {"into": LISTED, "base": b.ZERO, "offsets": FIRST_TRACK}
    hits: dict[str, Any] = {"into": TRACK_HITS, "base": b.ZERO, "offsets": FIRST_HIT, "curvatures": CURVATURES}
    if builder.scope.given != "select":
        tracks = plan.expand("ListTracks", "fit order", b.OUTPUT_ORDER, track_starts=starts, **listed)
        return TrackList(
            tracks, plan.expand("ListTrackHits", "fit hits", tracks, first_hits=LISTED, track_hits=_NEXT_HITS, **hits)
        )

    builder.upload(GIVEN_CANDIDATES, FIRST_GIVEN)
    for own in builder.unused.values():
        numbers = {"sorted_number": index.SORTED_NUMBER, "sorted": index.SORTED, "layer_count": len(builder.layers)}
        plan.map("PlaceRows", "fit given", own, grids=b.GRIDS, rows=starts, **numbers)
    listed |= {"owners": starts, "first_given": FIRST_GIVEN, "links": None, "link": 0, "unknown": builder.unknown_hits}
    tracks = plan.expand("ListGiven", "fit given", b.OUTPUT_ORDER, **listed)
    hits |= {"given_numbers": LISTED, "given": GIVEN_CANDIDATES, "given_hits": b.GIVEN_HITS}
    return TrackList(
        tracks, plan.expand("LoadTrackHits", "fit given", tracks, sorted_number=index.SORTED_NUMBER, **hits)
    )


def list_rows(builder: b.PlanBuilder, listed: TrackList) -> None:
    """Adds the step that fills HIT_ROWS in a plan that ends before the fit, which otherwise does so."""
    builder.plan.map(
        "ListRows", "select rows", listed.hits, sorted_numbers=TRACK_HITS, sorted=index.SORTED, rows=HIT_ROWS
    )
