"""Gathers the hits, tracks and vertices of one frame for the event display."""

import os
from dataclasses import dataclass
from functools import reduce

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config, load_config
from tracker.errors import TrackerError
from tracker.io import HitSource, PathName, fitting_preset, open_hits
from tracker.quality._results import InMemory, floats, has, hits_of, integers, open_result
from tracker.quality._trajectories import field_of, paths_to_last_hits
from tracker.quality._windows import Hits


@dataclass(frozen=True)
class DrawnFrame:
    """A drawn frame holds all that the display shows. Positions are in cm, with x, y and z as their first axis."""

    title: str
    config: Config
    hits: Floats
    used: Mask
    side: Floats
    """The sign puts a hit into one half of the r-z view. It is that of y, at the last hit if the hit is on a track."""
    curves: Floats
    """Each track has points from its closest approach to the z axis out to its last hit."""
    pt: Floats
    vertices: Floats


def gather_frame(
    hits: PathName, tracks: PathName | InMemory, frame: int | None, config: Config | PathName | None, pt_min: float
) -> DrawnFrame:
    name = os.fspath(hits)
    given = config if isinstance(config, Config | None) else load_config(config)
    with open_result(tracks) as whole:
        result = whole.part_from(name)
        config = given or result.config or fitting_preset(hits)[1]
        if frame is None and result.tracks.rows:
            frame = int(result.tracks.take(np.array(result.tracks.rows[:1])).frame[0])
        with open_hits(name, config) as source:
            position = _position_of(source, frame)
            held = reduce(Hits.extended, source.frames(position, position + 2), Hits.none())
            before = source.source.framing.id_at(position - 1) if position else int(held.ids[0]) - 1
        frame = int(held.ids[0])
        # In a continuous readout, a track may have late hits in the next frame.
        ours, earlier = (result.tracks.of_frame(number) for number in (frame, before))
        found = result.vertices.of_frame(frame) if result.vertices and has(result.vertices, "frame", *"xyz") else None

    track, index = hits_of(ours)
    hit, own = held.rows_of(index), held.frame == frame
    has_next = held.numbering.follows(held.ids[1:], held.ids[:1]).any()
    may_span = (given is not None or result.config is None or config.readout.continuous) and has_next
    if (hit < 0).any() or not (may_span or own[hit].all()):
        raise TrackerError(f"{result.name}: was not reconstructed from {name}: frame {frame} has other hits there")
    (field, notes), points, pt = field_of(config), held.position.T.astype(float), floats(ours, "pt")
    curves = paths_to_last_hits(ours, field, track, points[:, hit])
    side, used = points[1].copy(), np.isin(held.index, hits_of(earlier)[1])
    side[hit], used[hit] = curves[1, track, -1], True
    shown = own | np.isin(held.index, index)

    title = f"Frame {frame}: {own.sum():,} hits"
    title += f" (and {late:,} late ones of its tracks)" if (late := shown.sum() - own.sum()) else ""
    title += f", {len(ours):,} tracks"
    title += f" ({np.sum(pt >= pt_min):,} above {pt_min:g} GeV are drawn)" if pt_min > 0 else ""
    vertices = np.empty((3, 0))
    if found is not None:
        vertices = np.array([floats(found, axis) for axis in "xyz"])
        title += f", {len(found):,} {'vertex' if len(found) == 1 else 'vertices'}"
    title += _frame_state(result.frames, frame) + ("\nThe field map is gone, so tracks are helices" if notes else "")
    drawn = pt >= pt_min
    return DrawnFrame(title, config, points[:, shown], used[shown], side[shown], curves[:, drawn], pt[drawn], vertices)


def _position_of(source: HitSource, frame: int | None) -> int:
    # Most files number their frames by position, which spares reading the others.
    guess = frame or 0
    if 0 <= guess < source.n_frames and frame in (None, next(source.frames(guess, guess + 1)).ids[0]):
        return guess
    seen: list[int] = []
    for chunk in source.frames():
        seen += chunk.ids.tolist()
        if frame in chunk.ids:
            return seen.index(guess)
    if not seen:
        raise TrackerError(f"{source.name}: has no frames")
    ids = f"its {len(seen):,} frames have ids {min(seen)} to {max(seen)}"
    raise TrackerError(f"{source.name}: has no frame {frame}; {ids}")


def _frame_state(frames: ak.Array | None, frame: int) -> str:
    if not has(frames, "frame", "status"):
        return ""
    status = integers(frames, "status")[integers(frames, "frame") == frame]
    return " (not in the tracks file)" if not len(status) else " (skipped as bad)" if status[0] else ""
