"""Reconstructed tracks, from a file or from memory, and what their provenance tells."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import awkward as ak
import msgspec
import numpy as np

from tracker.config import Config
from tracker.data import RESULT_TABLES
from tracker.errors import TrackerError
from tracker.io import TracksFile, read_tracks_file
from tracker.quality._tables import has, integers

_NEEDED = ("frame", "pt", "eta", "phi", "charge", "dca_xy", "z0", "hit_index")
_LISTS = {"hit_index": "a list of hits", "cov": "15 numbers"}

PathName = str | os.PathLike[str]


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
    for tree, known in {
        name: [column.name for column in table.columns] for name, table in RESULT_TABLES.items()
    }.items():
        table = getattr(result, tree)
        for branch in (branch for branch in known if has(table, branch)):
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


def part_from(result: TracksFile, hits: str) -> TracksFile:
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
