"""Walks through a result, its hits and their truth, some frames at a time, and checks that they belong together."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers, Mask
from tracker.config import Config
from tracker.data import Frames, Numbering, Status
from tracker.errors import TrackerError
from tracker.io import (
    PathName,
    RangeTruth,
    TruthReader,
    UsedHits,
    frames_from_array,
    misfit,
    module_ids,
    open_hits,
    stated_errors,
)
from tracker.quality._matching import Particles, count_layers
from tracker.quality._results import OpenResult, has, hits_of, integers, rows_among, run_starts
from tracker.simulation import Simulation

WINDOW_HITS = 100_000  # A window has about this many hits, which is enough to hide Python's cost for each.
_TELLING_FRAMES = 4  # So many frames tell one input of a file from the others.
HALO = 3
"""In a continuous readout, a window also holds this many frames on each side.

A track's frame is within one of its particle's. So another track of that particle can lie two frames on, and can have
hits in the third.
"""


ReadFrames = Callable[[int, int | None], Iterable[Frames]]


class NeedsHaloError(Exception):
    """Tracks or particles reach beyond a window. The walk must start again, with this many frames on each side."""

    def __init__(self, frames: int) -> None:
        self.frames = frames


@dataclass(frozen=True)
class Hits:
    """These are the hits of the frames from position `first` on. Frame `i` has the id `ids[i]` and `sizes[i]` hits."""

    first: int
    ids: Integers
    sizes: Integers
    index: Integers
    layer: NDArray[np.int16]
    position: NDArray[np.float32]
    """Each hit has a row of x, y and z, in cm."""
    error: NDArray[np.float32]
    module: Integers
    numbering: Numbering = field(default_factory=Numbering)

    @classmethod
    def none(cls) -> "Hits":
        nothing = np.empty(0, np.int64)
        position, error = np.empty((0, 3), np.float32), np.empty(0, np.float32)
        return cls(0, nothing, nothing, nothing, np.empty(0, np.int16), position, error, nothing)

    def extended(self, chunk: Frames) -> "Hits":
        position = np.stack([chunk.x, chunk.y, chunk.z], 1)
        ours: tuple[NDArray[Any], ...] = self.ids, self.sizes, *self._columns
        new = chunk.ids, np.diff(chunk.offsets), chunk.indices(), chunk.layer, position, stated_errors(chunk)
        joined: list[NDArray[Any]] = [
            np.concatenate([*both]) for both in zip(ours, (*new, module_ids(chunk)), strict=True)
        ]
        ids, sizes, index, layer, position, error, module = joined
        return Hits(self.first, ids, sizes, index, layer, position, error, module, chunk.numbering)

    def since(self, position: int) -> "Hits":
        frames = max(position - self.first, 0)
        index, layer, points, error, module = (column[self.sizes[:frames].sum() :] for column in self._columns)
        ids, sizes = self.ids[frames:], self.sizes[frames:]
        return Hits(self.first + frames, ids, sizes, index, layer, points, error, module, self.numbering)

    @property
    def _columns(self) -> tuple[NDArray[Any], ...]:
        return self.index, self.layer, self.position, self.error, self.module

    @cached_property
    def frame(self) -> Integers:
        return np.repeat(self.ids, self.sizes)

    def delays(self, rows: Integers, frames: Integers) -> Integers:
        """Return 0 for each of these hits that lies in the frame with that id, 1 if it lies in the next, or else -1."""
        own = np.append(self.frame, 0)[rows]
        return np.where(own == frames, 0, np.where(self.numbering.follows(own, frames), 1, -1))

    def used(self, track: Integers, rows: Integers) -> UsedHits:
        return UsedHits(
            track, self.index[rows], self.position[rows], self.layer[rows], self.error[rows], self.module[rows]
        )

    def rows_of(self, index: Integers) -> Integers:
        """Return the row of each hit index, or -1 for a hit that is not here."""
        order = np.argsort(self.index, kind="stable")
        return np.append(order, -1)[rows_among(index, self.index[order])]


@dataclass(frozen=True)
class OpenOrigin:
    """The origin of a result is the hits file or the simulation that its tracks were made from."""

    name: str
    n_frames: int
    chunks: Callable[[int], Iterable[Frames]]
    """This yields all frames, in chunks of about the given number of hits."""
    truth: Callable[[Hits], RangeTruth] | None


@contextmanager
def open_origin(origin: PathName | Simulation, config: Config, with_truth: bool) -> Iterator[OpenOrigin]:
    if isinstance(origin, Simulation):
        frames = frames_from_array(origin.hits, config)
        owner = np.asarray(ak.flatten(origin.hits.particle_id), np.int64)
        tables = [{name: np.asarray(t[name]) for name in t.fields} for t in (origin.particles, origin.collisions)]
        truth = RangeTruth(owner, tables[0], tables[1], owner >= 0)
        yield OpenOrigin(name_of(origin), len(frames), lambda _: [frames], (lambda _: truth) if with_truth else None)
        return
    if not isinstance(origin, str | os.PathLike):
        raise TrackerError(f"expected a hits file or the result of tracker.simulate, got {type(origin).__name__}")
    with ExitStack() as stack:
        source = stack.enter_context(open_hits(origin, config))
        reader = TruthReader(source.source, stack, config.readout.continuous) if with_truth else None
        read = None if reader is None else lambda hits: reader.read(hits.first, hits.ids, hits.sizes, hits.index)
        yield OpenOrigin(source.name, source.n_frames, lambda hits: source.frames(chunk_hits=hits), read)


@contextmanager
def open_frames(hits: PathName | ak.Array, config: Config) -> Iterator[tuple[int, ReadFrames]]:
    """Yield the number of frames, and a function that reads those at a range of positions."""
    if not isinstance(hits, str | os.PathLike):
        frames = frames_from_array(hits, config)
        yield len(frames), lambda start, stop: [_frames_between(frames, start, stop)]
        return
    with open_hits(hits, config) as source:
        yield source.n_frames, source.frames


def _frames_between(frames: Frames, start: int, stop: int | None) -> Frames:
    ids, offsets = frames.ids[start:stop], frames.offsets[start : None if stop is None else stop + 1]
    rows = np.arange(offsets[0], offsets[-1])
    columns = {name: column[rows] for name, column in frames.columns.items()}
    return frames.with_columns(columns, ids=ids, offsets=offsets - offsets[0], hit_index=frames.indices(rows))


def name_of(hits: PathName | ak.Array | Simulation) -> str:
    if isinstance(hits, str | os.PathLike):
        return os.fspath(hits)
    return "the simulation" if isinstance(hits, Simulation) else "the hits array"


def part_from(result: OpenResult, origin: PathName | ak.Array | Simulation, given: Config | None) -> OpenResult:
    """Return the rows of a result that came from these hits. A copy under another name is known by its frames."""
    hits = origin.hits if isinstance(origin, Simulation) else origin

    def is_input(part: OpenResult, n_frames: int) -> bool:
        config, positions = given or part.config, part.source.parts[0].positions[:_TELLING_FRAMES]
        if config is None:
            return True
        try:
            with open_frames(hits, config) as (count, read):
                chunks = read(positions.start, positions.stop) if count == n_frames else ()
                held = reduce(Hits.extended, chunks, Hits.none())
        except TrackerError:
            return False  # Another input may have had a config that reads these hits.
        if not len(held.ids) or FrameTable(part).mismatch(held.ids, held.sizes):
            return False
        tracks = part.tracks.take(part.tracks.rows_in(held.ids[: max(len(held.ids) - 1, 1)]))
        track, index = hits_of(tracks)
        rows = held.rows_of(index)
        return not misfit(tracks, held.used(track[rows >= 0], rows[rows >= 0]), part.valid_config)

    return result.part_from(name_of(origin), is_input)


@dataclass(frozen=True)
class Window:
    """Each frame is one window's own. Those around them, the halo, are there for what reaches across frames."""

    hits: Hits
    own_ids: Integers
    counted_ids: Integers
    """These are the ids of its own frames that were reconstructed."""
    rows: Integers
    """Each of `tracks` has this row in the whole result."""
    tracks: ak.Array
    own: Mask
    """This marks the tracks that lie in the window's own frames."""
    track: Integers
    hit: Integers
    """Use `i` of a hit by a track joins row `hit[i]` of `hits` to row `track[i]` of `tracks`."""
    vertex_rows: Integers
    vertices: ak.Array | None
    truth: RangeTruth | None

    @cached_property
    def own_tracks(self) -> ak.Array:
        return self.tracks if self.own.all() else self.tracks[self.own]

    @property
    def own_vertices(self) -> ak.Array:
        assert self.vertices is not None
        return self.vertices[np.isin(integers(self.vertices, "frame"), self.own_ids)]


def windows(result: OpenResult, recorded: Config | None, source: OpenOrigin, halo: int) -> Iterator[Window]:
    """Yield at least one window. Raise if the result, made with the config `recorded`, is not from these hits."""
    frames, seen = FrameTable(result), [np.empty(0, np.int64)]

    def refuse(cause: str | None) -> None:
        if cause:
            raise not_its_hits(result, source.name, cause)

    for hits, own in _hits_with_halo(source, halo):
        own_ids, is_last = hits.ids[own], hits.first + len(hits.ids) == source.n_frames
        is_whole = is_last and hits.first == 0
        seen.append(own_ids)
        refuse(frames.mismatch(own_ids, hits.sizes[own]))
        # The tracks of a halo's last frame may have hits beyond it.
        ids = hits.ids if is_last or not halo else hits.ids[:-1]
        rows = result.tracks.rows_in(ids)
        tracks = result.tracks.take(rows)
        track, index = hits_of(tracks)
        hit = hits.rows_of(index)
        if (hit < 0).any() and not (halo or is_whole):
            raise NeedsHaloError(HALO)
        may_span = recorded is None or recorded.readout.continuous
        delay = hits.delays(hit, integers(tracks, "frame")[track])
        for use in np.flatnonzero((hit < 0) | (delay < 0) | (delay > may_span))[:1]:
            where = f"of frame {hits.frame[hit[use]]} there" if hit[use] >= 0 else "which that frame lacks there"
            refuse(f"track {rows[track[use]]} of frame {tracks.frame[track[use]]} has hit {index[use]}, {where}")
        key = np.sort(track * len(hits.index) + hit)
        for repeated in key[~run_starts(key)][:1]:
            row, twice = divmod(repeated, len(hits.index))
            raise TrackerError(f"{result.name}: track {rows[row]} lists hit {hits.index[twice]} twice")
        refuse(misfit(tracks, hits.used(track, hit), recorded))

        truth = source.truth(hits) if source.truth else None
        needed = max(HALO * bool(delay.any()), _halo_for(truth, hits, source.n_frames))
        if needed > halo and not is_whole:
            raise NeedsHaloError(needed)
        vertex_rows, vertices = np.empty(0, np.int64), None
        if result.vertices is not None and has(result.vertices, "frame"):
            vertices = result.vertices.take(vertex_rows := result.vertices.rows_in(ids))
        is_own, counted = np.isin(integers(tracks, "frame"), own_ids), frames.reconstructed(own_ids)
        yield Window(hits, own_ids, counted, rows, tracks, is_own, track, hit, vertex_rows, vertices, truth)

    known = np.concatenate(seen)
    for ids in itertools.chain([frames.ids], result.tracks.frame_ids()):
        for absent in ids[~np.isin(ids, known)][:1]:
            refuse(f"that file has no frame {absent}")


def is_made_from(result: OpenResult, origin: PathName | Simulation, given: Config | None) -> bool:
    """Say whether the first window of these hits fits the result."""
    try:
        recorded = result.config if given is None else result.valid_config
        if (config := given or recorded) is None:
            return False
        with open_origin(origin, config, False) as source:
            next(windows(result, recorded, source, HALO if config.readout.continuous else 0))
    except TrackerError:
        return False
    except NeedsHaloError:
        pass  # Its tracks reach further, but the frames fit.
    return True


def not_its_hits(result: OpenResult, hits: str, cause: str) -> TrackerError:
    return TrackerError(
        f"{result.name}: was not reconstructed from {hits}: {cause}. "
        "Each tracks file needs the hits that it was made from"
    )


def _hits_with_halo(source: OpenOrigin, halo: int) -> Iterator[tuple[Hits, slice]]:
    """Yield the hits of each window, and the slice of their frames that are its own."""
    held, done = Hits.none(), 0
    for chunk in source.chunks(WINDOW_HITS if halo < source.n_frames else 2**40):
        held = held.extended(chunk)
        stop = held.first + len(held.ids)
        if (ready := stop if stop == source.n_frames else stop - halo) > done:
            yield held, slice(done - held.first, ready - held.first)
            held, done = held.since(ready - halo), ready
    if not done:
        yield held, slice(0)


class FrameTable:
    """Looks frames up in the tree `frames`. If the result has no such tree, every frame counts as reconstructed."""

    def __init__(self, result: OpenResult) -> None:
        table = result.frames
        self._is_known = has(table, "frame")
        self.ids = integers(table, "frame") if self._is_known else np.empty(0, np.int64)
        good = np.flatnonzero(integers(table, "status") == Status.OK) if has(table, "frame", "status") else None
        rows = np.arange(len(self.ids)) if good is None else good
        rows = rows[np.argsort(self.ids[rows], kind="stable")]
        self._good = self.ids[rows]
        self._sizes = integers(table, "n_hits")[rows] if has(table, "frame", "n_hits") else None

    def reconstructed(self, ids: Integers) -> Integers:
        return ids[rows_among(ids, self._good) >= 0] if self._is_known else ids

    def hit_counts(self, ids: Integers) -> Integers | None:
        """Return the number of hits in some reconstructed frames, if the result records it."""
        return None if self._sizes is None else self._sizes[rows_among(ids, self._good)]

    def mismatch(self, ids: Integers, sizes: Integers) -> str | None:
        if self._sizes is not None:
            row = rows_among(ids, self._good)
            for n in np.flatnonzero((row >= 0) & (np.append(self._sizes, 0)[row] != sizes))[:1]:
                return f"frame {ids[n]} had {self._sizes[row[n]]:,} hits, and has {sizes[n]:,} in that file"
        return None


def _halo_for(truth: RangeTruth | None, hits: Hits, n_frames: int) -> int:
    """Return the halo, in frames, that the truth needs.

    Particles are looked up by their frame. If their hits lie in other frames than that or the next, the halo is the
    whole file.
    """
    if truth is None or truth.particles is None:
        return 0
    known = truth.owner >= 0
    delay = hits.delays(np.flatnonzero(known), truth.particles["frame"][truth.owner[known]])
    if np.any(delay < 0) or (truth.named.any() and not known.any()):
        return n_frames
    return HALO * bool(delay.any())


def particles_of(window: Window, truth: RangeTruth, is_whole: bool) -> Particles:
    """Return the true particles of a window. `is_whole` says that the window holds all frames."""
    (hit, owner), table, hits = truth.owners(), truth.particles, window.hits
    count = int(owner.max(initial=-1)) + 1 if table is None else len(table["px"])
    # `place` is the position in the window of each particle's frame, or else that of its first hit's frame.
    place = np.full(count + 1, len(hits.ids))
    if table is None or is_whole:
        np.minimum.at(place, owner, np.repeat(np.arange(len(hits.ids)), hits.sizes)[hit])
    place = place[:-1]
    if table is not None:
        order = np.argsort(hits.ids)
        row = rows_among(table["frame"], hits.ids[order])
        place[row >= 0] = order[row[row >= 0]]
        place[(row < 0) & (place == len(hits.ids))] = -1
    own, counted = (np.append(np.isin(hits.ids, ids), False)[place] for ids in (window.own_ids, window.counted_ids))
    number = np.empty(count, np.int64)
    number[np.argsort(place, kind="stable")] = np.arange(count)
    number -= np.sum(place < np.argmax(np.append(np.isin(hits.ids, window.own_ids), True)))
    known = np.append(hits.ids, -1)[place], count_layers(owner, hits.layer[hit], count), own, counted, number
    if table is None:
        return Particles(*known, None, None)

    columns = {name: table[name].astype(float) for name in ("charge", "vx", "vy", "vz")}
    px, py, pz = (table[name].astype(float) for name in ("px", "py", "pz"))
    pt = np.maximum(np.hypot(px, py), 1e-9)
    columns |= {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px), "collision": np.full(count, -1)}
    columns |= {"primary": table["primary"].astype(bool), "pdg": table["pdg"], "particle_id": table["particle_id"]}
    if truth.collisions is None:
        return Particles(*known, columns, None)
    is_counted = np.isin(truth.collisions["frame"], window.counted_ids)
    columns["collision"] = np.where(table["collision"] < len(is_counted), table["collision"], -1)
    return Particles(*known, columns, ak.Array(truth.collisions | {"counted": is_counted}))
