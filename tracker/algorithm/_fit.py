"""The steps that put the tracks in order, fit them, and fit vertices to them."""

from typing import Any

from tracker.algorithm import _buffers as b
from tracker.runtime import Buffer, Items, View, record

_SIGNIFICANCE = 2.0  # unlike hit triplets, fitted tracks have almost no background

HOST_TRACKS, TRACKS = b.uploaded("tracks", "Track")
HOST_HIT_ROWS, HIT_ROWS = b.uploaded("track hits", "int", "hits")
HOST_VERTICES, VERTICES = b.uploaded("vertices", "Vertex")
HOST_FRAME_COUNTS, FRAME_COUNTS = b.uploaded("frame counts", "FrameCounts", "frames")

_STARTS = Buffer("track starts", "int", "tracks")
_FIRST_TRACK = Buffer("first track", "int", "hits")
_FIRST_HIT = Buffer("first hit", "int", "tracks")
_TRACK_HITS = Buffer("sorted track hits", "int", "hits")
_LINES = Buffer("lines", "Line", "tracks")
_POINTS = Buffer("track points", "Point", "tracks")
_FIRST_POINT = Buffer("first point", "int", "tracks")
_PEAKS = Buffer("track peaks", "Peak", "tracks")
_FRAME_PEAKS = Buffer("frame peaks", "Span", "frames")
_FIRST_VERTEX = Buffer("first vertex", "int", "frames")
_UNCUT = Buffer("uncut vertices", "Vertex", "vertices")
_KEPT_AT = Buffer("kept at", "int", "vertices")


def fit_tracks(draft: b.Draft) -> list[tuple[Buffer, Buffer, View | None]]:
    """Returns the results of the plan."""
    plan, places = draft.plan, Items(b.ZERO, b.PLACE_COUNT, "hits")
    tracks = plan.expand(
        "ListTracks", "fit order", places, into=_STARTS, base=b.ZERO, offsets=_FIRST_TRACK, track_at=b.TRACK_AT
    )
    hits = plan.expand(
        "ListTrackHits",
        "fit hits",
        tracks,
        into=_TRACK_HITS,
        base=b.ZERO,
        offsets=_FIRST_HIT,
        track_starts=_STARTS,
        track_links=b.TRACK_LINKS,
    )
    plan.map(
        "FitTracks",
        "fit tracks",
        tracks,
        first_hit=_FIRST_HIT,
        track_hits=_TRACK_HITS,
        track_links=b.TRACK_LINKS,
        sorted=b.SORTED,
        layers=b.LAYERS,
        tracks=TRACKS,
        lines=_LINES,
        hit_rows=HIT_ROWS,
        physics=draft.tables.physics,
        surfaces=len(draft.tables.layers),
    )
    vertices = _fit_vertices(draft, tracks)
    return [
        (TRACKS, HOST_TRACKS, tracks.end),
        (HIT_ROWS, HOST_HIT_ROWS, hits.end),
        (VERTICES, HOST_VERTICES, vertices),
        (FRAME_COUNTS, HOST_FRAME_COUNTS, None),
    ]


def _fit_vertices(draft: b.Draft, tracks: Items) -> View:
    plan, config, label = draft.plan, draft.tables.config, "fit vertices"
    frames = {"sheets": b.SHEETS, "first_track": _FIRST_TRACK, "layer_count": len(draft.layers)}
    lines: dict[str, Any] = {"lines": _LINES, "beam_variance": config.beam.sigma_xy**2}
    peaks: dict[str, Any] = {"peaks": _PEAKS, "frame_peaks": _FRAME_PEAKS}
    finder = record("PeakFinder", window=config.vertexing.window, significance=_SIGNIFICANCE, min_points=2)
    plan.expand(
        "ListTrackPoints",
        label,
        tracks,
        into=_POINTS,
        base=b.ZERO,
        offsets=_FIRST_POINT,
        frames=frames,
        tracks=TRACKS,
        window=config.vertexing.window,
        **lines,
    )
    points = {"first_point": _FIRST_POINT, "points": _POINTS}
    plan.map("FindTrackPeaks", label, b.FRAMES, frames=frames, finder=finder, **points, **peaks)
    uncut = plan.expand("ListPeaks", label, b.FRAMES, into=_UNCUT, base=b.ZERO, offsets=_FIRST_VERTEX, **peaks)
    shared = {"vertices": _UNCUT, "tracks": TRACKS}
    plan.map("AssignTracks", label, tracks, first_vertex=_FIRST_VERTEX, **shared, **lines)
    plan.map("FitVertices", label, uncut, frames=frames, lines=_LINES, physics=draft.tables.physics, **shared)
    kept = plan.expand(
        "KeepVertices",
        label,
        uncut,
        into=VERTICES,
        base=b.ZERO,
        offsets=_KEPT_AT,
        vertices=_UNCUT,
        max_error=config.vertexing.window,
    )
    plan.map("RenumberVertices", label, tracks, kept_at=_KEPT_AT, tracks=TRACKS)
    numbers = {"first_vertex": _FIRST_VERTEX, "kept_at": _KEPT_AT}
    plan.map("CountFrames", label, b.FRAMES, frames=frames, counts=FRAME_COUNTS, **numbers)
    return kept.end
