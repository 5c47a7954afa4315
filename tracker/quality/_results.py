"""A result to judge, from a file or from memory: its branches as NumPy columns, its provenance, and its hits."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import awkward as ak
import msgspec
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config, load_config, preset_names
from tracker.data import RESULT_TABLES, Frames, Status
from tracker.errors import TrackerError
from tracker.io import PathName, TracksFile, open_hits, read_tracks_file
from tracker.physics import wrap_angle

PARAMETERS = ("dca_xy", "z0", "phi", "tan_lambda", "q_over_pt")
"""The track parameters, in the order of `cov`."""


def has(table: ak.Array | None, *branches: str) -> bool:
    return table is not None and set(branches) <= set(table.fields)


def floats(table: ak.Array, branch: str) -> Floats:
    return np.asarray(ak.to_numpy(table[branch]), np.float64)


def integers(table: ak.Array, branch: str) -> Integers:
    return np.asarray(ak.to_numpy(table[branch]), np.int64)


def hits_of(tracks: ak.Array) -> tuple[Integers, Integers]:
    """Each use of a hit by a track: the track's row and the hit's index, track by track."""
    sizes = ak.to_numpy(ak.num(tracks["hit_index"]))
    hit = np.asarray(ak.to_numpy(ak.flatten(tracks["hit_index"])), np.int64)
    return np.repeat(np.arange(len(sizes)), sizes), hit


def parameters(tracks: ak.Array) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        return {
            **{name: floats(tracks, name) for name in ("dca_xy", "z0", "phi")},
            "tan_lambda": np.sinh(floats(tracks, "eta")),
            "q_over_pt": floats(tracks, "charge") / floats(tracks, "pt"),
        }


def parameter_errors(tracks: ak.Array) -> dict[str, Floats] | None:
    if not has(tracks, "cov"):
        return None
    cov = ak.to_numpy(ak.flatten(tracks["cov"])).reshape(-1, 15)
    with np.errstate(invalid="ignore"):
        return {name: np.sqrt(cov[:, i * (i + 3) // 2], dtype=np.float64) for i, name in enumerate(PARAMETERS)}


def run_starts(ordered: NDArray[Any]) -> Mask:
    """Where each run of equal values begins."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def nearest_in_frame(frame: Integers, z: Floats, other_frame: Integers, other_z: Floats) -> tuple[Integers, Floats]:
    """For each point, the row of the other point of its frame that is nearest in z (or -1), and the distance."""
    row, distance = np.full(len(z), -1), np.full(len(z), np.inf)
    if not len(other_z):
        return row, distance
    # Complex numbers sort by their real part, then their imaginary one. Ranks stay exact where 64-bit ids would not.
    rank = np.unique(np.concatenate([frame, other_frame]), return_inverse=True)[1]
    key = rank + 1j * np.nan_to_num(np.concatenate([z, other_z]))
    order = np.argsort(key[len(z) :], kind="stable")
    above = np.searchsorted(key[len(z) :][order], key[: len(z)])
    for neighbour in (order[np.maximum(above - 1, 0)], order[np.minimum(above, len(order) - 1)]):
        gap = np.abs(other_z[neighbour] - z)
        closer = (other_frame[neighbour] == frame) & (gap < distance)
        row[closer], distance[closer] = neighbour[closer], gap[closer]
    return row, distance


_NEEDED = ("frame", "pt", "eta", "phi", "charge", "dca_xy", "z0", "hit_index")
_LISTS = {"hit_index": "a list of hits", "cov": "15 numbers"}


class InMemory(Protocol):
    """What `tracker.reconstruct` returns."""

    @property
    def tracks(self) -> ak.Array: ...
    @property
    def vertices(self) -> ak.Array: ...
    @property
    def frames(self) -> ak.Array: ...


def load_result(source: PathName | InMemory) -> TracksFile:
    if isinstance(source, str | os.PathLike):
        result = read_tracks_file(source)
    elif all(hasattr(source, table) for table in ("tracks", "vertices", "frames")):
        provenance = {"config": msgspec.to_builtins(getattr(source, "config", None))}
        result = TracksFile("result", source.tracks, source.vertices, source.frames, provenance)
    else:
        raise TrackerError(f"expected a tracks file or the result of tracker.reconstruct, got {type(source).__name__}")
    require_track_branches(result)
    return result


def require_track_branches(result: TracksFile) -> None:
    """Other programs' files may lack branches or trees, but those that they have must be shaped like ours."""
    if missing := [branch for branch in _NEEDED if branch not in result.tracks.fields]:
        raise TrackerError(f"{result.name}: tree tracks has no branch {', '.join(missing)}")
    for tree, declared in RESULT_TABLES.items():
        table = getattr(result, tree)
        for branch in (column.name for column in declared.columns if has(table, column.name)):
            values = table[branch]
            fits = values.ndim == (2 if branch in _LISTS else 1) and "string" not in str(values.type)
            if not fits or (branch == "cov" and ak.any(ak.num(values) != 15)):
                wanted = _LISTS.get(branch, "one number")
                raise TrackerError(f"{result.name}: branch {branch} of tree {tree} must hold {wanted} in each row")


def recorded_config(result: TracksFile) -> Config | None:
    if not (settings := (result.provenance or {}).get("config")):
        return None
    try:
        return msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise TrackerError(f"{result.name}: its recorded config is not valid here ({error}); pass --config") from None


def recorded_inputs(result: TracksFile) -> list[str]:
    return [entry["name"] for entry in (result.provenance or {}).get("inputs", [])]


def rows_from(result: TracksFile, hits: str) -> TracksFile:
    """Of a result of several inputs, the rows that came from `hits`, numbered as if it had been the only one."""
    names = recorded_inputs(result)
    if len(names) < 2 or result.provenance is None or result.frames is None:
        return result
    same = [number for number, name in enumerate(names) if os.path.realpath(name) == os.path.realpath(hits)]
    same = same or [number for number, name in enumerate(names) if Path(name).name == Path(hits).name]
    if len(same) != 1:
        shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        raise TrackerError(f"{result.name}: {hits} does not name exactly one of its {len(names)} inputs ({shown})")
    inputs, skipped = result.provenance["inputs"], result.provenance["frame_range"][0]
    entry, before = inputs[same[0]], sum(entry["n_frames"] for entry in inputs[: same[0]])
    frames = np.clip(np.array([before, before + entry["n_frames"]]) - skipped, 0, len(result.frames))

    def cut(table: ak.Array, counts: str | None) -> tuple[ak.Array, int]:
        start, stop = np.append(0, np.cumsum(integers(result.frames, counts)))[frames] if counts else frames
        return ak.with_field(table[start:stop], table.frame[start:stop] - entry["frame_offset"], "frame"), int(start)

    (tracks, _), (vertices, first_vertex) = cut(result.tracks, "n_tracks"), cut(result.vertices, "n_vertices")
    tracks["hit_index"] = tracks.hit_index - entry["hit_offset"]
    tracks["vertex"] = ak.where(tracks.vertex >= 0, tracks.vertex - first_vertex, -1)
    return replace(result, tracks=tracks, vertices=vertices, frames=cut(result.frames, None)[0])


@dataclass(frozen=True)
class Hits:
    """The hits that tracks refer to. `frame`, `layer` and `phi` are by hit index."""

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
            (chunk.ids, np.diff(chunk.offsets), chunk.indices(), chunk.layer, np.arctan2(chunk.y, chunk.x))
            for chunk in chunks
        ]
        ids, sizes, index, layer, phi = map(np.concatenate, zip(*parts, strict=True))
        row = np.empty(len(index), np.int64)
        row[index] = np.arange(len(index))
        return cls(name, ids, sizes, np.repeat(ids, sizes)[row], layer[row], phi[row])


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


# Neighbouring hits of a track are close in azimuth, and unrelated ones a right angle apart on average.
_LARGEST_STEP = 1.0  # rad
_FEWEST_STEPS = 30  # for their median to tell the two apart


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
    steps = np.abs(wrap_angle(np.diff(hits.phi[hit])))[track[1:] == track[:-1]]
    if len(steps) >= _FEWEST_STEPS and np.median(steps) > _LARGEST_STEP:
        return "the hits that its tracks name there do not line up, as if they were in another order"
    return None
