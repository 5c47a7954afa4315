"""Fit: the step that fits the tracks."""

from tracker.algorithm import _builder as b
from tracker.algorithm._index import SORTED
from tracker.algorithm._select import CURVATURES, FIRST_HIT, HIT_ROWS, TRACK_HITS, TrackList
from tracker.algorithm._vertex_fit import FRAME_COUNTS, LINES, TRACKS, VERTICES, add_vertex_fit
from tracker.runtime import Buffer

RESULT_BUFFERS: dict[Buffer, tuple[str, str | None]] = {
    TRACKS: ("tracks", None),
    HIT_ROWS: ("tracks", "hit_index"),
    VERTICES: ("vertices", None),
    FRAME_COUNTS: ("frames", None),
}
"""The table of the output that each fills: with its records, or with the values of one column of lists."""


def add_fit(builder: b.PlanBuilder, listed: TrackList) -> None:
    builder.plan.map(
        "FitTracks",
        "fit tracks",
        listed.tracks,
        first_hit=FIRST_HIT,
        track_hits=TRACK_HITS,
        curvatures=CURVATURES,
        sorted=SORTED,
        layers=b.LAYERS,
        tracks=TRACKS,
        lines=LINES,
        hit_rows=HIT_ROWS,
        conditions=builder.tables.conditions,
        surfaces=len(builder.tables.layers),
    )
    builder.downloads |= {TRACKS: listed.tracks.end, HIT_ROWS: listed.hits.end}
    add_vertex_fit(builder, listed.tracks)
