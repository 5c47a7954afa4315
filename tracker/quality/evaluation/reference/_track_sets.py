"""Offers the tracks of a result and those of a reference in one form, some frames at a time."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.io import PathName, is_own_tracks_file, open_other_tracks
from tracker.quality._results import InMemory, OpenResult, floats, has, integers, open_result, parameter_errors
from tracker.quality._windows import FrameTable

Reference: TypeAlias = PathName | InMemory | ak.Array | Mapping[str, Any]
PARAMETERS = ("pt", "dca_xy", "z0", "phi", "eta")


@dataclass(frozen=True)
class TrackSet:
    frame: Integers
    values: dict[str, Floats]
    """There are always `eta` and `phi`, and perhaps the other PARAMETERS, `charge` and `n_hits`."""
    hits: ak.Array | None = None
    errors: dict[str, Floats] = field(default_factory=dict)
    """The error under `pt` is that of q/pT."""

    @classmethod
    def of(cls, tracks: ak.Array, is_straight: bool) -> "TrackSet":
        names = (*PARAMETERS, "charge", "n_hits")
        kept = (name for name in names if has(tracks, name) and not (is_straight and name in ("pt", "charge")))
        values = {name: floats(tracks, name) for name in kept}
        if "charge" in values and "pt" in values:
            # A tracker measures pT / |charge|.
            values["pt"] = values["pt"] / np.maximum(np.abs(values["charge"]), 1)
        if "charge" in values:
            values["charge"] = np.sign(values["charge"])
        hits = tracks["hit_index"] if has(tracks, "hit_index") else None
        if hits is not None:
            values["n_hits"] = np.asarray(ak.num(hits), float)
        if errors := parameter_errors(tracks) or {}:
            errors |= {"pt": errors.pop("q_over_pt"), "eta": errors.pop("tan_lambda") / np.cosh(values["eta"])}
        return cls(integers(tracks, "frame"), values, hits, errors)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: Integers | Mask) -> "TrackSet":
        values, errors = ({name: own[rows] for name, own in table.items()} for table in (self.values, self.errors))
        return TrackSet(self.frame[rows], values, None if self.hits is None else self.hits[rows], errors)

    def changed(self, **values: Floats) -> "TrackSet":
        return replace(self, values=self.values | values)

    @property
    def is_fitted(self) -> Mask:
        """Some programs store a track whose fit failed, with NaN."""
        return np.isfinite(self.values["eta"] + self.values["phi"])


@dataclass(frozen=True)
class TrackSource:
    name: str
    frames: Integers
    """These are the ids of the frames that were reconstructed, in the order of the file."""
    tracks: Callable[[Integers], TrackSet]
    vertices: Callable[[Integers], Columns | None]
    """Those of some frames have `frame` and `z`, and perhaps `z_error`."""
    stated: frozenset[str] = frozenset({*PARAMETERS, "vertex"})
    """These quantities are known to be in our units."""
    is_ours: bool = True
    has_ids: bool = True
    lists_empty_frames: bool = True
    note: str | None = None
    hit_counts: Integers | None = None
    """Each of the frames had so many hits."""


def source_of(result: OpenResult) -> TrackSource:
    def vertices(ids: Integers) -> Columns | None:
        if result.vertices is None or not has(result.vertices, "frame", "z"):
            return None
        table = result.vertices.take(result.vertices.rows_in(ids))
        return {"frame": integers(table, "frame")} | {n: floats(table, n) for n in ("z", "z_error") if has(table, n)}

    def tracks(ids: Integers) -> TrackSet:
        return TrackSet.of(result.tracks.take(result.tracks.rows_in(ids)), result.is_straight)

    table, is_listed = FrameTable(result), has(result.frames, "frame")
    listed = table.reconstructed(table.ids)
    ids = listed if is_listed else np.concatenate([listed, *map(np.unique, result.tracks.frame_ids())])
    frames = ids[np.sort(np.unique(ids, return_index=True)[1])]
    counts = table.hit_counts(frames)
    return TrackSource(result.name, frames, tracks, vertices, lists_empty_frames=is_listed, hit_counts=counts)


@contextmanager
def open_reference(reference: Reference) -> Iterator[TrackSource]:
    is_path = isinstance(reference, str | os.PathLike)
    if not is_path and not isinstance(reference, ak.Array | Mapping):
        if not hasattr(reference, "tracks"):
            kind = type(reference).__name__
            raise TrackerError(f"the reference must be a file, a result, an awkward array or a dict; got {kind}")
        with open_result(reference) as result:
            yield replace(source_of(result), name="the reference")
        return
    if isinstance(reference, str | os.PathLike) and is_own_tracks_file(reference):
        with open_result(reference) as result:
            yield source_of(result)
        return
    with open_other_tracks(reference) as other:

        def vertices(ids: Integers) -> Columns | None:
            if other.vertices is None:
                return None
            wanted = np.isin(other.vertices["frame"], ids)
            return {name: column[wanted] for name, column in other.vertices.items()}

        columns = ", ".join(filter(None, [other.columns.frame, *other.columns.by_role.values()]))
        yield TrackSource(
            other.name,
            other.frames,
            lambda ids: TrackSet.of(other.of_frames(ids), is_straight=False),
            vertices,
            other.columns.stated | ({"vertex"} if other.z_is_stated else set()),
            is_ours=False,
            has_ids=other.has_ids,
            lists_empty_frames=other.lists_empty_frames,
            note=f"The reference is {other.place}, with {columns}.",
        )
