"""Opens a result from a file or from memory, and offers its rows by frame and its branches as NumPy columns."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import awkward as ak
import msgspec
import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import RESULT_TABLES, FrameRows, nearby_rows
from tracker.errors import TrackerError
from tracker.io import OpenTracks, Part, PathName, Rows, file_name as file_name, open_tracks_file, overlap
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
    """A view shows some rising ranges of a result's tracks or vertices, with `offsets` taken off some branches."""

    def __init__(
        self,
        result: OpenTracks,
        name: str,
        rows: Sequence[range] | None = None,
        offsets: Mapping[str, int] | None = None,
    ) -> None:
        self._result, self._name, self._offsets = result, name, offsets or {}
        self._table: Rows = getattr(result, name)
        self.fields: list[str] = self._table.fields
        self.rows = [own for own in ([range(len(self._table))] if rows is None else rows) if own]
        self.take(np.empty(0, np.int64))

    @cached_property
    def _by_frame(self) -> list[FrameRows]:
        frames, offset = self._table[["frame"]], self._offsets.get("frame", 0)
        return [FrameRows(lambda start, stop: integers(frames[start:stop], "frame") - offset, own) for own in self.rows]

    def rows_in(self, ids: Integers) -> Integers:
        """Return the rows that have one of these frame ids, in rising order."""
        return np.concatenate([np.empty(0, np.int64), *(own.of(ids) for own in self._by_frame)])

    def frame_ids(self) -> Iterator[Integers]:
        """Yield the frame id of every row, a block at a time."""
        return (ids for own in self._by_frame for ids in own.all_ids())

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
        return self.take(self.rows_in(np.array([frame])))

    def blocks(self) -> Iterator[ak.Array]:
        """Yield all rows, a block at a time. An empty tree yields one empty block."""
        for own in self.rows or [range(0)]:
            for start in own[::ROWS_AT_A_TIME] or [0]:
                yield self.take(np.arange(start, min(start + ROWS_AT_A_TIME, own.stop)))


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
        """This is the config that the result records for its first part, if it records one."""
        return next(map(self._loaded, self.source.configs), None)

    @property
    def valid_config(self) -> Config | None:
        """This is `config`, or None if that is not valid. It serves where the user has given another."""
        try:
            return self.config
        except TrackerError:
            return None

    @cached_property
    def is_straight(self) -> bool:
        """Say whether the field was off. The tracks then have the charge 0, and a pT that was only assumed."""
        if self.tracks.rows:
            return not self.tracks.take(np.array(self.tracks.rows[0][:1])).charge[0]
        return (config := self.valid_config) is not None and config.field.bz == 0

    def _loaded(self, settings: Mapping[str, Any]) -> Config:
        try:
            return msgspec.convert(settings, Config)
        except msgspec.ValidationError as error:
            raise TrackerError(f"{self.name}: its recorded config is not valid here ({error}); pass --config") from None

    @property
    def inputs(self) -> list[str]:
        return self.source.inputs

    def each_part(self) -> Iterator["OpenResult"]:
        """Yield each part as a result of its own, or else the whole result."""
        yield from (self._only([part]) for part in self.source.parts) if self.source.parts else [self]

    def part_from(self, name: str, is_input: Callable[["OpenResult", int], bool]) -> "OpenResult":
        """Return the rows that came from the hits `name`, with their own frame ids and hit indices.

        Where the name does not tell, `is_input` says whether a part can have come from those hits. It gets the part and
        the number of frames that its input had.
        """
        names, parts, provenance = self.inputs, self.source.parts, self.source.provenance
        if not parts or provenance is None:
            return self
        name = hide_secrets(name)
        firsts = {part.input: part for part in reversed(parts)}
        same = [n for n in firsts if len(names) == 1 or os.path.realpath(names[n]) == os.path.realpath(name)]
        if len(same) != 1:
            inputs = provenance["inputs"]
            same = [n for n in same or firsts if is_input(self._only([firsts[n]]), inputs[n]["n_frames"])]
            same = [n for n in same if file_name(names[n]) == file_name(name)] or same
        if len(same) != 1:
            shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
            raise TrackerError(f"{self.name}: {name} is not exactly one of its {len(names)} inputs ({shown})")
        own = [part for part in parts if part.input == same[0]]
        self._require_one_run(own, name)
        return self._only(own)

    def _require_one_run(self, parts: list[Part], name: str) -> None:
        """Refuse the parts of one input unless they could have come from one run, but for settings of the search."""
        configs = [self._loaded(part.config) for part in parts] if len(parts) > 1 else []
        for key in ("field", "layers", "material", "input", "fit"):
            values = {getattr(config, key) for config in configs}
            if len({structs.replace(field, map=None) for field in values} if key == "field" else values) > 1:
                raise TrackerError(
                    f"{self.name}: hadd has joined tracks of {name} whose configs differ in {key}; "
                    "use each tracks file by itself"
                )
        for one, other in pairwise(sorted((part.positions for part in parts), key=lambda own: own.start)):
            if twice := overlap(one, other):
                raise TrackerError(
                    f"{self.name}: hadd has joined the frames {twice.start}:{twice.stop} of {name} more than once; "
                    "join ranges that do not overlap"
                )

    def _only(self, parts: list[Part]) -> "OpenResult":
        """Return some parts of one input, with that input's own frame ids and hit indices."""
        assert self.source.provenance is not None
        assert self.frames is not None
        entry = self.source.provenance["inputs"][parts[0].input]

        def cut(tree: str, **offsets: int) -> Tree:
            rows = [part.rows[tree] for part in parts]
            return Tree(self.source, tree, rows, {"frame": entry["frame_offset"], **offsets})

        frames = self.frames[np.concatenate([np.array(part.rows["frames"], np.int64) for part in parts])]
        frames = ak.with_field(frames, frames.frame - entry["frame_offset"], "frame")
        # The readout that lets tracks reach into the next frame is right for all parts.
        first = max(parts, key=lambda part: bool(part.config.get("readout", {}).get("continuous")))
        source = replace(self.source, parts=[first, *(part for part in parts if part is not first)])
        vertices = None if self.vertices is None else cut("vertices")
        return OpenResult(source, cut("tracks", hit_index=entry["hit_offset"]), vertices, frames)


@contextmanager
def open_result(
    source: PathName | InMemory, field_map: PathName | None = None, given: Config | None = None
) -> Iterator[OpenResult]:
    """`field_map` says where the recorded map is now. A `given` config may not have another map."""
    if isinstance(source, str | os.PathLike):
        with open_tracks_file(source) as file:
            yield OpenResult.of(file.with_field_map(field_map, given))
    elif all(hasattr(source, table) for table in ("tracks", "vertices", "frames")):
        provenance = {"config": msgspec.to_builtins(getattr(source, "config", None))}
        held = OpenTracks("result", source.tracks, source.vertices, source.frames, provenance)
        yield OpenResult.of(held.with_field_map(field_map, given))
    else:
        raise TrackerError(f"expected a tracks file or the result of tracker.reconstruct, got {type(source).__name__}")


def rows_among(wanted: Integers, ordered: Integers) -> Integers:
    """Return the position of each wanted value in a rising array, or -1 where it is absent."""
    place = np.searchsorted(ordered, wanted)
    return np.where((place < len(ordered)) & (np.append(ordered, 0)[place] == wanted), place, -1)
