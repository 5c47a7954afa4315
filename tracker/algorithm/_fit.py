"""Fit: the steps that fit the tracks, and vertices to them."""

from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._index import SORTED
from tracker.algorithm._select import CURVATURES, FIRST_HIT, FIRST_TRACK, HIT_ROWS, TRACK_HITS, TrackList
from tracker.runtime import Buffer, Items, record

_TRACKS = Buffer("tracks", "Track", "tracks")
_VERTICES = Buffer("vertices", "Vertex", "vertices")
_FRAME_COUNTS = Buffer("frame counts", "FrameCounts", "frames")
RESULT_BUFFERS: dict[Buffer, tuple[str, str | None]] = {
    _TRACKS: ("tracks", None),
    HIT_ROWS: ("tracks", "hit_index"),
    _VERTICES: ("vertices", None),
    _FRAME_COUNTS: ("frames", None),
}
"""The table of the output that each fills: with its records, or with the values of one column of lists."""

_LINES = Buffer("lines", "TrackAtBeam", "tracks")
_POINTS = Buffer("track points", "BeamPoint", "tracks")
_FIRST_POINT = Buffer("first point", "int", "tracks")
_PEAKS = Buffer("track peaks", "SeedVertex", "tracks")
_FRAME_PEAKS = Buffer("frame peaks", "Range", "frames")
_FIRST_VERTEX = Buffer("first vertex", "int", "frames")
_UNCUT = Buffer("uncut vertices", "Vertex", "vertices")
_KEPT_AT = Buffer("kept at", "int", "vertices")
_SIGNIFICANCE = 2.0  # unlike hit triplets, fitted tracks have almost no background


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
        tracks=_TRACKS,
        lines=_LINES,
        hit_rows=HIT_ROWS,
        conditions=builder.tables.conditions,
        surfaces=len(builder.tables.layers),
    )
    vertices = _fit_vertices(builder, listed.tracks)
    builder.downloads |= {
        _TRACKS: listed.tracks.end,
        HIT_ROWS: listed.hits.end,
        _VERTICES: vertices.end,
        _FRAME_COUNTS: None,
    }


def _fit_vertices(builder: b.PlanBuilder, tracks: Items) -> Items:
    plan, window, label = builder.plan, builder.config.vertexing.window, "fit vertices"
    frames = {"grids": b.GRIDS, "first_track": FIRST_TRACK, "layer_count": len(builder.layers)}
    lines: dict[str, Any] = {"lines": _LINES, "tracks": _TRACKS, "beam_variance": builder.config.beam.sigma_xy**2}
    peaks: dict[str, Any] = {"peaks": _PEAKS, "frame_peaks": _FRAME_PEAKS}
    finder = record("PeakFinder", window=window, significance=_SIGNIFICANCE, min_points=2)

    plan.expand(
        "ListTrackPoints",
        label,
        tracks,
        into=_POINTS,
        base=b.ZERO,
        offsets=_FIRST_POINT,
        frames=frames,
        window=window,
        **lines,
    )
    plan.map(
        "FindTrackPeaks",
        label,
        b.FRAMES,
        frames=frames,
        finder=finder,
        first_point=_FIRST_POINT,
        points=_POINTS,
        **peaks,
    )
    uncut = plan.expand("ListPeaks", label, b.FRAMES, into=_UNCUT, base=b.ZERO, offsets=_FIRST_VERTEX, **peaks)
    plan.map("AssignTracks", label, tracks, first_vertex=_FIRST_VERTEX, vertices=_UNCUT, **lines)
    plan.map(
        "FitVertices",
        label,
        uncut,
        frames=frames,
        tracks=_TRACKS,
        lines=_LINES,
        vertices=_UNCUT,
        beam=builder.tables.beam,
    )
    kept = plan.expand(
        "KeepVertices", label, uncut, into=_VERTICES, base=b.ZERO, offsets=_KEPT_AT, vertices=_UNCUT, max_error=window
    )
    plan.map("RenumberVertices", label, tracks, kept_at=_KEPT_AT, tracks=_TRACKS)
    plan.map(
        "CountFrames",
        label,
        b.FRAMES,
        frames=frames,
        first_vertex=_FIRST_VERTEX,
        kept_at=_KEPT_AT,
        counts=_FRAME_COUNTS,
    )
    return kept
