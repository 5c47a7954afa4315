"""The event display: find one frame's hits, tracks and vertices."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask, Points
from tracker.config import Config, load_config
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.io import PathName, open_hits
from tracker.physics import Helices
from tracker.quality._results import (
    InMemory,
    fitting_preset,
    floats,
    has,
    hits_of,
    integers,
    load_result,
    parameters,
    recorded_config,
    rows_from,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS_PER_TRACK = 48  # enough for half a circle to look round


@dataclass(frozen=True)
class DrawnFrame:
    """Positions have x, y and z as their first axis."""

    title: str
    config: Config
    hits: Floats
    used: Mask
    side: Floats
    """The sign puts a hit into one half of the r-z view. It is that of y, at the last hit if the hit is on a track."""
    curves: Floats
    """For each track, points from its closest approach to the z axis out to its last hit."""
    pt: Floats
    vertices: Floats


def display(
    hits: PathName,
    tracks: PathName | InMemory,
    frame: int | None = None,
    config: Config | PathName | None = None,
    *,
    pt_min: float = 0.0,
) -> "Figure":
    """Draw x-y and r-z views of the frame with the id `frame`, by default the first that has tracks.

    >>> display("hits.root", "tracks.root", frame=3).savefig("frame.png")
    """
    from tracker.quality._views import draw_frame  # matplotlib is slow to import

    return draw_frame(gather_frame(hits, tracks, frame, config, pt_min))


def gather_frame(
    hits: PathName, tracks: PathName | InMemory, frame: int | None, config: Config | PathName | None, pt_min: float
) -> DrawnFrame:
    name = os.fspath(hits)
    result = rows_from(load_result(tracks), name)
    config = config if isinstance(config, Config | None) else load_config(config)
    config = config or recorded_config(result) or fitting_preset(hits)[1]
    track_frames = integers(result.tracks, "frame")
    if frame is None and len(track_frames):
        frame = int(track_frames[0])
    chunk, place = _find_frame(name, config, frame)
    frame, rows = int(chunk.ids[place]), slice(*chunk.offsets[place : place + 2])
    points, index = np.array([chunk.x[rows], chunk.y[rows], chunk.z[rows]], float), chunk.indices()[rows]

    ours = result.tracks[track_frames == frame]
    track, hit = hits_of(ours)
    if not np.isin(hit, index).all():
        raise TrackerError(f"{result.name}: was not reconstructed from {name}: frame {frame} has other hits there")
    order = np.argsort(index)
    hit_rows = order[np.searchsorted(index[order], hit)]
    x, y, _ = points[:, hit_rows]
    curves, pt = _curves(Helices.in_field(config.field.bz, **parameters(ours)), track, x + 1j * y), floats(ours, "pt")
    side = points[1].copy()
    side[hit_rows] = curves[1, track, -1]

    title = f"Frame {frame}: {len(index):,} hits, {len(ours):,} tracks"
    title += f" ({np.sum(pt >= pt_min):,} above {pt_min:g} GeV are drawn)" if pt_min > 0 else ""
    vertices = np.empty((3, 0))
    if has(result.vertices, "frame", "x", "y", "z"):
        vertices = np.array([floats(result.vertices, axis) for axis in "xyz"])
        vertices = vertices[:, integers(result.vertices, "frame") == frame]
        title += f", {vertices.shape[1]:,} {'vertex' if vertices.shape[1] == 1 else 'vertices'}"
    title += _frame_state(result.frames, frame)
    return DrawnFrame(
        title, config, points, np.isin(index, hit), side, curves[:, pt >= pt_min], pt[pt >= pt_min], vertices
    )


def _find_frame(name: str, config: Config, frame: int | None) -> tuple[Frames, int]:
    seen = []
    with open_hits(name, config) as source:
        # Most files number their frames by position, which spares reading the others.
        if frame is not None and 0 <= frame < source.n_frames:
            for chunk in source.frames(frame, frame + 1):
                if chunk.ids[0] == frame:
                    return chunk, 0
        for chunk in source.frames():
            if frame is None or frame in chunk.ids:
                return chunk, 0 if frame is None else int(np.argmax(chunk.ids == frame))
            seen += chunk.ids.tolist()
    if not seen:
        raise TrackerError(f"{name}: has no frames")
    raise TrackerError(f"{name}: has no frame {frame}; its {len(seen):,} frames have ids {min(seen)} to {max(seen)}")


def _curves(helices: Helices, track: Integers, hits: Points) -> Floats:
    """`hits` holds x + iy for each use of a hit by the track in `track`."""
    # In the frame of the track at its start, a chord makes half the angle by which the track has turned.
    chord = hits * np.exp(-1j * helices.phi[track]) - 1j * helices.dca_xy[track]
    half_turn = np.abs(np.angle(chord))
    length = np.zeros(len(helices.phi))
    np.maximum.at(length, track, np.abs(chord) / np.sinc(np.minimum(half_turn, 3) / np.pi))
    path = np.linspace(0, 1, _POINTS_PER_TRACK)[:, None] ** 1.5 * length  # denser inside, for the close-up
    return np.array(helices.position(path)).transpose(0, 2, 1)


def _frame_state(frames: ak.Array | None, frame: int) -> str:
    if not has(frames, "frame", "status"):
        return ""
    status = integers(frames, "status")[integers(frames, "frame") == frame]
    return " (not in the tracks file)" if not len(status) else " (skipped as bad)" if status[0] else ""
