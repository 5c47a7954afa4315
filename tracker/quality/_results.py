"""Opens a result from a file or from memory, and offers its rows by frame and its branches as NumPy columns."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import awkward as ak
import msgspec
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config, Input
from tracker.data import RESULT_TABLES, FrameRows, nearby_rows
from tracker.errors import TrackerError
from tracker.io import OpenTracks, PathName, StoredTree, is_url, open_input, open_tracks_file
from tracker.urls import hide_secrets

PARAMETERS = ("dca_xy", "z0", "phi", "tan_lambda", "q_over_pt")
"""`cov` has the track parameters in this order."""


def has(table: "ak.Array | Tree | None", *branches: str) -> bool:
    return table is not None and set(branches) <= set(table.fields)


def place(tree: str, entry: ak.Record, row: int) -> str:
    """Name a row for a message, as in "frame 3, track 120". The last number is the row in the whole tree."""
    noun = {"tracks": "track", "vertices": "vertex"}.get(tree, "row")
    return f"frame {entry['frame']}, {noun} {row}" if "frame" in entry.fields else f"{noun} {row}"


def floats(table: ak.Array, branch: str) -> Floats:
    return np.asarray(ak.to_numpy(table[branch]), np.float64)


def integers(table: ak.Array, branch: str) -> Integers:
    return np.asarray(ak.to_numpy(table[branch]), np.int64)


def hits_of(tracks: ak.Array) -> tuple[Integers, Integers]:
    """Return the track's row and the hit's index for each use of a hit by a track, track by track."""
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
    """Mark the first element of each run of equal values."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


_NEEDED = ("frame", "pt", "eta", "phi", "charge", "dca_xy", "z0", "hit_index")
ROWS_AT_A_TIME = 20_000


class InMemory(Protocol):
    """A result in memory has these tables, as that of `tracker.reconstruct` does."""

    @property
    def tracks(self) -> ak.Array: ...
    @property
    def vertices(self) -> ak.Array: ...
    @property
    def frames(self) -> ak.Array: ...


class Tree:
    """A view shows the tracks or vertices of a result among `rows`, with `offsets` subtracted from some branches."""

    def __init__(
        self,
        result: OpenTracks,
        name: str,
        rows: range | None = None,
        offsets: Mapping[str, int] | None = None,
    ) -> None:
        self._result, self._name, self._offsets = result, name, offsets or {}
        self._table: StoredTree | ak.Array = getattr(result, name)
        self.fields: list[str] = self._table.fields
        self.rows = range(len(self._table)) if rows is None else rows
        self.take(np.empty(0, np.int64))

    @cached_property
    def by_frame(self) -> FrameRows:
        frames, offset = self._table[["frame"]], self._offsets.get("frame", 0)
        return FrameRows(lambda start, stop: integers(frames[start:stop], "frame") - offset, self.rows)

    def take(self, rows: Integers) -> ak.Array:
        """Read some rows. They must be in rising order, and count within the whole tree."""
        pieces = []
        for near in nearby_rows(rows):
            piece = self._table[int(near[0]) : int(near[-1]) + 1]
            pieces.append(piece if len(piece) == len(near) else ak.to_packed(piece[near - near[0]]))
        table = ak.concatenate(pieces) if len(pieces) > 1 else pieces[0] if pieces else self._table[0:0]
        _require_shapes(self._result.name, self._name, table)
        for branch, offset in self._offsets.items():
            table = ak.with_field(table, table[branch] - offset, branch)
        return table

    def of_frame(self, frame: int) -> ak.Array:
        return self.take(self.by_frame.of(np.array([frame])))

    def blocks(self) -> Iterator[ak.Array]:
        """Yield all rows, a block at a time. An empty tree yields one empty block."""
        for start in self.rows[::ROWS_AT_A_TIME] or [self.rows.start]:
            yield self.take(np.arange(start, min(start + ROWS_AT_A_TIME, self.rows.stop)))


def _require_shapes(file: str, tree: str, table: ak.Array) -> None:
    """Other programs' files may lack branches or trees, but those that they have must be shaped like ours."""
    for column in (column for column in RESULT_TABLES[tree].columns if has(table, column.name)):
        values, shape = table[column.name], column.dtype.shape
        fits = values.ndim == (2 if column.is_list or shape else 1) and "string" not in str(values.type)
        if not fits or (shape and ak.any(ak.num(values) != shape[0])):
            wanted = "a list of hits" if column.is_list else f"{shape[0]} numbers" if shape else "one number"
            raise TrackerError(f"{file}: branch {column.name} of tree {tree} must hold {wanted} in each row")


@dataclass(frozen=True)
class OpenResult:
    """An open result has the branches that judging needs. Its tracks and vertices are read when they are asked for."""

    source: OpenTracks
    tracks: Tree
    vertices: Tree | None
    frames: ak.Array | None

    @classmethod
    def of(cls, source: OpenTracks) -> "OpenResult":
        if missing := [branch for branch in _NEEDED if branch not in source.tracks.fields]:
            raise TrackerError(f"{source.name}: tree tracks has no branch {', '.join(missing)}")
        frames = None if source.frames is None else source.frames[:]
        if frames is not None:
            _require_shapes(source.name, "frames", frames)
        return cls(
            source, Tree(source, "tracks"), None if source.vertices is None else Tree(source, "vertices"), frames
        )

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def config(self) -> Config | None:
        """This is the config that the result records, if it records one."""
        if not (settings := (self.source.provenance or {}).get("config")):
            return None
        try:
            return msgspec.convert(settings, Config)
        except msgspec.ValidationError as error:
            raise TrackerError(f"{self.name}: its recorded config is not valid here ({error}); pass --config") from None

    @property
    def inputs(self) -> list[str]:
        return self.source.inputs

    def part_from(self, hits: str) -> "OpenResult":
        """Return the rows that came from the input `hits`, with that file's own frame ids and hit indices."""
        names, provenance, table = self.inputs, self.source.provenance, self.frames
        if len(names) < 2 or provenance is None or table is None:
            return self
        hits = hide_secrets(hits)
        same = [number for number, name in enumerate(names) if os.path.realpath(name) == os.path.realpath(hits)]
        same = same or [number for number, name in enumerate(names) if file_name(name) == file_name(hits)]
        if len(same) > 1 and is_url(hits):  # The query that tells them apart is not recorded.
            with open_input(hits, Input()) as (_, file, _):
                same = [number for number in same if provenance["inputs"][number]["identity"] == file.identity]
        if len(same) != 1:
            shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
            raise TrackerError(f"{self.name}: {hits} does not name exactly one of its {len(names)} inputs ({shown})")
        inputs, skipped = provenance["inputs"], provenance["frame_range"][0]
        entry, before = inputs[same[0]], sum(entry["n_frames"] for entry in inputs[: same[0]])
        ends = np.clip(np.array([before, before + entry["n_frames"]]) - skipped, 0, len(table))

        def cut(tree: str, **offsets: int) -> Tree:
            rows = range(*np.append(0, np.cumsum(integers(table, f"n_{tree}")))[ends])
            return Tree(self.source, tree, rows, {"frame": entry["frame_offset"], **offsets})

        frames = table[ends[0] : ends[1]]
        frames = ak.with_field(frames, frames.frame - entry["frame_offset"], "frame")
        tracks = cut("tracks", hit_index=entry["hit_offset"])
        return replace(self, tracks=tracks, vertices=cut("vertices"), frames=frames)


def file_name(name: str) -> str:
    """Return a name without its folder, and without the query of a URL, which may hold a signature."""
    return Path(name.partition("?")[0] if is_url(name) else name).name


@contextmanager
def open_result(source: PathName | InMemory) -> Iterator[OpenResult]:
    if isinstance(source, str | os.PathLike):
        with open_tracks_file(source) as file:
            yield OpenResult.of(file)
    elif all(hasattr(source, table) for table in ("tracks", "vertices", "frames")):
        provenance = {"config": msgspec.to_builtins(getattr(source, "config", None))}
        yield OpenResult.of(OpenTracks("result", source.tracks, source.vertices, source.frames, provenance))
    else:
        raise TrackerError(f"expected a tracks file or the result of tracker.reconstruct, got {type(source).__name__}")


def rows_among(wanted: Integers, ordered: Integers) -> Integers:
    """Return the position of each wanted value in a rising array, or -1 where it is absent."""
    place = np.searchsorted(ordered, wanted)
    return np.where((place < len(ordered)) & (np.append(ordered, 0)[place] == wanted), place, -1)
