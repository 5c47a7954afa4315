"""Gathers the hits, tracks and vertices of one frame for the event display."""

import os
from dataclasses import dataclass
from functools import reduce

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config, load_config
from tracker.detector import stored_field
from tracker.errors import TrackerError
from tracker.io import PathName, as_aligned, fitting_preset, misfit
from tracker.quality._results import InMemory, floats, has, hits_of, integers, open_result
from tracker.quality._trajectories import paths_to_last_hits
from tracker.quality._windows import FrameTable, Hits, ReadFrames, name_of, not_its_hits, open_frames, part_from
from tracker.quality.drawing._drawn_reference import DrawnReference, drawn_reference, paired_frame
from tracker.quality.evaluation.reference._track_sets import Reference
from tracker.simulation import Simulation

_SHORTEST_STRIP = 1.0  # cm. A shorter one is hardly larger than the dot of a hit.


@dataclass(frozen=True)
class DrawnFrame:
    """A drawn frame holds all that the display shows. Positions are in cm, with x, y and z as their first axis."""

    title: str
    config: Config
    hits: Floats
    used: Mask
    """This marks the hits of the tracks above the least pT."""
    side: Floats
    """The sign puts a hit into one half of the r-z view. It is that of y, at the last hit if the hit is on a track."""
    half_strips: Floats
    """This leads from a hit to the end of its strip, but for a stereo angle. It is 0 for a pixel."""
    curves: Floats
    """Each track has points from its closest approach to the z axis out to its last hit."""
    pt: Floats | None
    """It is None if the field was off."""
    vertices: Floats
    reference: DrawnReference | None = None
    hides_tracks: bool = False


def gather_frame(
    hits: PathName | ak.Array | Simulation,
    tracks: PathName | InMemory,
    frame: int | None,
    config: Config | PathName | None,
    pt_min: float,
    field_map: PathName | None = None,
    reference: Reference | None = None,
) -> DrawnFrame:
    name, given = name_of(hits), config if isinstance(config, Config | None) else load_config(config)
    with open_result(tracks, field_map, given) as whole:
        result = part_from(whole, hits, given)
        recorded = result.config if given is None else result.valid_config
        config = given or recorded or _config_for(hits)
        if (is_straight := result.is_straight) and pt_min > 0:
            raise TrackerError(f"{result.name}: has no measured pT to choose by, since the field was off")
        if frame is None and result.tracks.rows:
            frame = int(result.tracks.take(np.array(result.tracks.rows[0][:1])).frame[0])
        with open_frames(hits.hits if isinstance(hits, Simulation) else hits, config) as (n_frames, read):
            position = _position_of(name, n_frames, read, frame)
            held = reduce(Hits.extended, read(max(position - 1, 0), position + 2), Hits.none())
        frame = int(held.ids[min(position, 1)])
        before, held = int(held.ids[0]), held.since(min(position, 1))
        # In a continuous readout, a track may have late hits in the next frame.
        ours, earlier = (result.tracks.of_frame(number) for number in (frame, before))
        found = result.vertices.of_frame(frame) if result.vertices and has(result.vertices, "frame", *"xyz") else None
        paired = None if reference is None else paired_frame(result, reference, config, frame)

    track, index = hits_of(ours)
    hit, own = held.rows_of(index), held.frame == frame
    may_span = recorded is None or recorded.readout.continuous or config.readout.continuous
    is_elsewhere = (hit < 0).any() or not (may_span or own[hit].all())
    cause = f"frame {frame} has other hits there" if is_elsewhere else None
    cause = cause or FrameTable(result).mismatch(held.ids[:1], held.sizes[:1])
    if cause := cause or misfit(ours, held.used(track, hit), recorded):
        raise not_its_hits(result, name, cause)
    every = np.arange(len(held.index))
    points = as_aligned(held.used(every, every), recorded or config)[0].position.T.astype(float)
    field, pt = stored_field(config), floats(ours, "pt")
    half_strips = _half_strips(held, config)
    curves = paths_to_last_hits(ours, field, track, points[:, hit], np.hypot(*half_strips[:2, hit]) > 0)
    drawn = pt >= pt_min
    side, used = points[1].copy(), np.isin(held.index, hits_of(earlier[floats(earlier, "pt") >= pt_min])[1])
    side[hit[drawn[track]]], used[hit[drawn[track]]] = curves[1, track[drawn[track]], -1], True
    shown = own | np.isin(held.index, index)

    title = f"Frame {frame}: {own.sum():,} hits"
    title += f" (and {late:,} late ones of its tracks)" if (late := shown.sum() - own.sum()) else ""
    title += f", {len(ours):,} tracks"
    title += f" ({np.sum(pt >= pt_min):,} above {pt_min:g} GeV are drawn)" if pt_min > 0 else ""
    vertices = np.empty((3, 0))
    if found is not None:
        vertices = np.array([floats(found, axis) for axis in "xyz"])
        title += f", {len(found):,} {'vertex' if len(found) == 1 else 'vertices'}"
    title += _frame_state(result.frames, frame)
    other = None if paired is None else drawn_reference(paired, curves, config, pt_min)
    measured = None if is_straight else pt[drawn]
    return DrawnFrame(
        title,
        config,
        points[:, shown],
        used[shown],
        side[shown],
        half_strips[:, shown],
        curves[:, drawn],
        measured,
        vertices,
        other,
        not drawn.all(),
    )


def _half_strips(hits: Hits, config: Config) -> Floats:
    """A strip of the length L has the error L / sqrt(12). It runs along z on a cylinder, and along r on a disc."""
    is_disc, usual = np.array([*((own.is_disc, own.resolution[1]) for own in config.layers), (0, 0)])[hits.layer].T
    length = np.sqrt(12) * np.where(hits.error > 0, hits.error, usual)
    phi = np.arctan2(hits.position[:, 1], hits.position[:, 0])
    along = np.array([is_disc * np.cos(phi), is_disc * np.sin(phi), 1 - is_disc])
    return np.asarray(along * np.where(length > _SHORTEST_STRIP, length / 2, 0))


def _config_for(hits: PathName | ak.Array | Simulation) -> Config:
    if isinstance(hits, str | os.PathLike):
        return fitting_preset(hits)[1]
    if not isinstance(hits, Simulation):
        raise TrackerError("the tracks record no config; give one to display")
    return hits.config


def _position_of(name: str, n_frames: int, read: ReadFrames, frame: int | None) -> int:
    # Most files number their frames by position, which spares reading the others.
    guess = frame or 0
    if 0 <= guess < n_frames and frame in (None, next(iter(read(guess, guess + 1))).ids[0]):
        return guess
    seen: list[int] = []
    for chunk in read(0, None):
        seen += chunk.ids.tolist()
        if frame in chunk.ids:
            return seen.index(guess)
    if not seen:
        raise TrackerError(f"{name}: has no frames")
    raise TrackerError(f"{name}: has no frame {frame}; its {len(seen):,} frames have ids {min(seen)} to {max(seen)}")


def _frame_state(frames: ak.Array | None, frame: int) -> str:
    if not has(frames, "frame", "status"):
        return ""
    status = integers(frames, "status")[integers(frames, "frame") == frame]
    return " (not in the tracks file)" if not len(status) else " (skipped as bad)" if status[0] else ""
