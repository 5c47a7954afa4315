"""Fit: the step that fits the tracks."""

from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._index import SORTED
from tracker.algorithm._select import CURVATURES, FIRST_HIT, HIT_ROWS, LISTED, TRACK_HITS, TrackList
from tracker.algorithm._vertex_fit import FRAME_COUNTS, LINES, TRACKS, VERTICES, add_vertex_fit
from tracker.runtime import Buffer

GIVEN_PARTICLES = Buffer("given particles", "GivenParticle", "given candidates")

RESULT_BUFFERS: dict[Buffer, tuple[str, str | None]] = {
    TRACKS: ("tracks", None),
    HIT_ROWS: ("tracks", "hit_index"),
    VERTICES: ("vertices", None),
    FRAME_COUNTS: ("frames", None),
}
"""Each buffer fills a table of the output with its records, or one column of lists of that table with its values."""


def add_fit(builder: b.PlanBuilder, listed: TrackList) -> None:
    is_given = builder.scope.given == "select"
    builder.upload(*[GIVEN_PARTICLES] * is_given)
    arguments: dict[str, Any] = {
        "first_hit": FIRST_HIT,
        "track_hits": TRACK_HITS,
        "curvatures": CURVATURES,
        "sorted": SORTED,
        "optional": builder.optional_columns,
        "layers": b.LAYERS,
        "given_numbers": LISTED if is_given else None,
        "given_particles": GIVEN_PARTICLES if is_given else None,
        "field": builder.field,
        "mass": builder.config.fit.mass,
        "charge": builder.config.fit.charge,
        "assumed_pt": builder.config.score.assumed_pt,
        "tracks": TRACKS,
        "lines": LINES,
        "hit_rows": HIT_ROWS,
        "conditions": builder.tables.conditions,
        "structures": builder.tables.structures,
    }
    if builder.config.field.is_off:
        _weigh_momenta(builder, listed, arguments)
    builder.plan.map("FitTracks", "fit tracks", listed.tracks, **arguments)
    builder.downloads |= {TRACKS: listed.tracks.end, HIT_ROWS: listed.hits.end}
    add_vertex_fit(builder, listed.tracks)


def _weigh_momenta(builder: b.PlanBuilder, listed: TrackList, fit: dict[str, Any]) -> None:
    """Add the step that replaces each straight track's curvature by the k with which it scatters."""
    unused = dict.fromkeys(["items", "curvatures", "given_numbers", "given_particles", "tracks", "lines", "hit_rows"])
    typical_k = builder.tables.score["typical_k"]
    builder.plan.map(
        "WeighMomenta", "fit momenta", listed.tracks, fit=fit | unused, curvatures=CURVATURES, typical_k=typical_k
    )
