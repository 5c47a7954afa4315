"""The hits that tracks refer to, by hit index, and whether a result came from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import Config, load_config, preset_names
from tracker.data import Frames, Status
from tracker.errors import TrackerError
from tracker.io import TracksFile, open_hits
from tracker.quality._results import PathName
from tracker.quality._tables import Floats, Integers, has, hits_of, integers, run_starts, wrap_angle


@dataclass(frozen=True)
class Hits:
    name: str
    frame_ids: Integers
    frame_sizes: Integers
    frame: Integers
    layer: Integers
    phi: Floats

    @classmethod
    def read(cls, path: PathName, config: Config) -> "Hits":
        with open_hits(path, config) as source:
            return cls.of(source.name, source.frames())

    @classmethod
    def of(cls, name: str, chunks: Iterable[Frames]) -> "Hits":
        parts: list[tuple[NDArray[Any], ...]] = [(np.empty(0, np.int64),) * 5]
        parts += [
            (chunk.ids, np.diff(chunk.offsets), hit_indices(chunk), chunk.layer, np.arctan2(chunk.y, chunk.x))
            for chunk in chunks
        ]
        ids, sizes, index, layer, phi = map(np.concatenate, zip(*parts, strict=True))
        row = np.empty(len(index), np.int64)
        row[index] = np.arange(len(index))
        return cls(name, ids, sizes, np.repeat(ids, sizes)[row], layer[row], phi[row])


def hit_indices(frames: Frames) -> Integers:
    return frames.first_hit + np.arange(len(frames.x)) if frames.hit_index is None else frames.hit_index


def fitting_preset(path: PathName) -> tuple[str, Config]:
    """The first preset on whose layers the hits lie, for tracks that do not say which config made them."""
    failures = []
    for name in sorted(preset_names(), key=lambda name: name != "its2"):
        config = load_config(name)
        try:
            with open_hits(path, config):
                return name, config
        except TrackerError as error:
            failures.append(str(error))
    advice = "" if len(set(failures)) == 1 else ". The tracks record no config and no preset fits, so pass --config"
    raise TrackerError(failures[0] + advice)


def reconstructed_frames(result: TracksFile, hits: Hits) -> Integers:
    """The ids of the frames that a result covers. Raises if it does not come from these hits."""
    if cause := _frames_mismatch(result, hits) or _tracks_mismatch(result, hits):
        raise TrackerError(f"{result.name}: was not reconstructed from {hits.name}: {cause}")
    if not has(result.frames, "frame"):
        return hits.frame_ids
    ids = integers(result.frames, "frame")
    return ids[integers(result.frames, "status") == Status.OK] if has(result.frames, "status") else ids


def _frames_mismatch(result: TracksFile, hits: Hits) -> str | None:
    if not has(result.frames, "frame"):
        return None
    ids = integers(result.frames, "frame")
    if len(absent := ids[~np.isin(ids, hits.frame_ids)]):
        return f"that file has no frame {absent[0]}"
    if has(result.frames, "n_hits", "status"):
        order = np.argsort(hits.frame_ids, kind="stable")
        theirs = hits.frame_sizes[order[np.searchsorted(hits.frame_ids[order], ids)]]
        ours = integers(result.frames, "n_hits")
        for row in np.flatnonzero((ours != theirs) & (integers(result.frames, "status") == Status.OK))[:1]:
            return f"frame {ids[row]} had {ours[row]:,} hits, and has {theirs[row]:,} in that file"
    return None


def _tracks_mismatch(result: TracksFile, hits: Hits) -> str | None:
    track, hit = hits_of(result.tracks)
    for use in np.flatnonzero((hit < 0) | (hit >= len(hits.frame)))[:1]:
        return f"track {track[use]} has hit {hit[use]}, and that file has {len(hits.frame):,} hits"
    frame = integers(result.tracks, "frame")[track]
    for use in np.flatnonzero(frame != hits.frame[hit])[:1]:
        return f"track {track[use]} of frame {frame[use]} has hit {hit[use]}, of frame {hits.frame[hit[use]]} there"
    key = np.sort(track * len(hits.frame) + hit)
    for repeated in key[~run_starts(key)][:1]:
        row, index = divmod(repeated, len(hits.frame))
        raise TrackerError(f"{result.name}: track {row} lists hit {index} twice")
    # Neighbouring hits of a track are close in azimuth, and unrelated ones a right angle apart on average.
    steps = np.abs(wrap_angle(np.diff(hits.phi[hit])))[track[1:] == track[:-1]]
    if len(steps) >= 30 and np.median(steps) > 1:
        return "the hits that its tracks name there do not line up, as if they were in another order"
    return None
