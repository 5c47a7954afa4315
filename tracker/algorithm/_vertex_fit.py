"""Vertex fit: the steps that find vertices among the fitted tracks, and fit them."""

from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._select import FIRST_TRACK
from tracker.algorithm._tracklets import LOWEST_PT, repeat_frame_cuts
from tracker.runtime import Buffer, Items

TRACKS = Buffer("tracks", "Track", "tracks")
LINES = Buffer("lines", "TrackAtBeam", "tracks")
"""The track fit fills TRACKS and LINES, which has each track as a straight line at the beam."""
VERTICES = Buffer("vertices", "Vertex", "vertices")
FRAME_COUNTS = Buffer("frame counts", "FrameCounts", "frames")

_WINDOWS = Buffer("vertex windows", "float", "frames")
_POINTS = Buffer("track points", "TrackPoint", "tracks")
_FIRST_POINT = Buffer("first point", "int", "tracks")
_COLLISIONS = Buffer("collisions", "Collision", "tracks")
_FRAME_COLLISIONS = Buffer("frame collisions", "Range", "frames")
_FIRST_VERTEX = Buffer("first vertex", "int", "frames")
_UNCUT = Buffer("uncut vertices", "Vertex", "vertices")
_VERTEX_OF = Buffer("vertex of track", "int", "tracks")
_KEPT_AT = Buffer("kept at", "int", "vertices")


def add_vertex_fit(builder: b.PlanBuilder, tracks: Items) -> None:
    """Adds the steps that fill VERTICES and FRAME_COUNTS, and that give each track its vertex."""
    plan, config, label = builder.plan, builder.config, "fit vertices"
    frames = {"grids": b.GRIDS, "first_track": FIRST_TRACK, "layer_count": len(builder.layers)}
    lines: dict[str, Any] = {"lines": LINES, "tracks": TRACKS, "beam_variance": config.beam.sigma_xy**2}
    found: dict[str, Any] = {"collisions": _COLLISIONS, "frame_collisions": _FRAME_COLLISIONS}

    plan.map(
        "SetVertexWindows",
        label,
        b.FRAMES,
        frames=frames,
        lines=LINES,
        windows=_WINDOWS,
        beam_variance=lines["beam_variance"],
        least_window=config.vertexing.window,
    )
    plan.expand(
        "ListTrackPoints",
        label,
        tracks,
        into=_POINTS,
        base=b.ZERO,
        offsets=_FIRST_POINT,
        frames=frames,
        windows=_WINDOWS,
        **lines,
    )
    plan.map(
        "FindCollisions",
        label,
        b.FRAMES,
        frames=frames,
        windows=_WINDOWS,
        first_point=_FIRST_POINT,
        points=_POINTS,
        **found,
    )
    uncut = plan.expand("ListCollisions", label, b.FRAMES, into=_UNCUT, base=b.ZERO, offsets=_FIRST_VERTEX, **found)
    plan.map(
        "AssignTracks",
        label,
        tracks,
        vertex_of=_VERTEX_OF,
        first_vertex=_FIRST_VERTEX,
        windows=_WINDOWS,
        **found,
        **lines,
    )
    plan.map(
        "FitVertices",
        label,
        uncut,
        frames=frames,
        lines=LINES,
        vertex_of=_VERTEX_OF,
        vertices=_UNCUT,
        beam=builder.tables.beam,
    )
    kept = plan.expand("KeepVertices", label, uncut, into=VERTICES, base=b.ZERO, offsets=_KEPT_AT, vertices=_UNCUT)
    plan.map("RenumberVertices", label, tracks, kept_at=_KEPT_AT, vertex_of=_VERTEX_OF, tracks=TRACKS)
    if builder.scope.given:
        repeat_frame_cuts(builder)
    plan.map(
        "CountFrames",
        label,
        b.FRAMES,
        frames=frames,
        first_vertex=_FIRST_VERTEX,
        kept_at=_KEPT_AT,
        lowest_pt=LOWEST_PT,
        counts=FRAME_COUNTS,
    )
    builder.downloads |= {VERTICES: kept.end, FRAME_COUNTS: None}
