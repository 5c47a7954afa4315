"""Continuous readout, in which a late hit lands in the next frame.

Each frame is reconstructed together with the next, as a *pair*. This module makes the pairs from chunks of frames, and
takes out of their outputs what `_duplicates.py` rejects. `_repeats.py` comes before that, and `_late_tracks.py` after.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import KernelTables, StagedInput, Staging
from tracker.arrays import Integers, Mask
from tracker.config import Config
from tracker.data import Columns, Frames, Output, Status, take_entries
from tracker.pipeline._duplicates import PAIRS_AFTER, PAIRS_BEFORE, Found, choose_tracks
from tracker.pipeline._late_tracks import KeptTracks, in_frames_of_collisions
from tracker.pipeline._repeats import repeated_hits
from tracker.runtime import CpuDevice


def halo_frames(config: Config) -> tuple[int, int]:
    """Return how many frames before and after a frame have a say in its tracks and vertices."""
    # A pair needs the frame before it to tell which hits are repeats, and holds the frame after it. In the end, a frame
    # hands late tracks to the one before, and gets some from the one after.
    return (PAIRS_BEFORE + 2, PAIRS_AFTER + 2) if config.readout.continuous else (0, 0)


class _Linked(NamedTuple):
    """A chunk of frames, once it has been compared with the frames before it."""

    own: Frames
    tracked: Frames
    """Here the hits that repeat one of the frame before are left out."""
    has_neighbour: Mask
    """This marks the frames that are joined with the one before, which may be in another chunk."""


@dataclass(frozen=True)
class Pairs:
    """A chunk of frames, each joined with the next unless one of the two is bad or a frame is missing between them."""

    own: Frames
    """Here each frame has its own hits, as the input has them."""
    frames: Frames
    """Here each frame has the hits that are to be tracked, and then those of the next frame."""
    early_hits: Integers
    """So many hits of each pair are of its first frame."""

    @classmethod
    def of(cls, own: Frames, config: Config) -> Self:
        """Pair the frames of a whole input. Repeated hits stay, since a user's tracks may name them."""
        return cls.of_chunk(_Linked(own, own, _has_neighbour(own, config)), None)

    @classmethod
    def of_chunk(cls, chunk: _Linked, following: _Linked | None) -> Self:
        """Pair the frames of a chunk. The last is joined with the first frame of the `following` chunk."""
        own = chunk.tracked
        ends = np.append(np.where(chunk.has_neighbour[1:], own.offsets[2:], own.offsets[1:-1]), own.offsets[-1])
        sizes = ends[: len(own)] - own.offsets[:-1]
        offsets = np.append(0, np.cumsum(sizes))
        rows = np.arange(offsets[-1]) + np.repeat(ends[: len(own)] - offsets[1:], sizes)
        columns = {name: column.take(rows) for name, column in own.columns.items()}
        indices = own.indices(rows)
        if own and following and following.has_neighbour[:1].any():
            late = following.tracked.first(1)
            columns = {name: np.append(column, late.columns[name]) for name, column in columns.items()}
            indices = np.append(indices, late.indices())
            offsets[-1] += len(late.x)
        return cls(chunk.own, own.with_columns(columns, offsets=offsets, hit_index=indices), np.diff(own.offsets))

    @property
    def own_hits(self) -> Integers:
        return np.diff(self.own.offsets)

    def count_own_hits(self, frames: Columns, tables: KernelTables, host: CpuDevice) -> None:
        """Make an output's table of frames count the hits of each frame, and not those of its whole pair."""
        frames["n_hits"] = self.own_hits.astype(np.int32)
        if frames["n_off_layer"].any() or self.early_hits.sum() < len(self.own.x):
            frames["n_off_layer"] = Staging(StagedInput(tables, self.own, host), [0, len(self.own)]).off_layer
            frames["n_off_layer"][frames["status"] != Status.OK] = 0

    def first_alone(self, place: int) -> Frames | None:
        """Return the first frame of this pair without the second, or None if it has no second."""
        frames, size = self.frames, self.early_hits[place]
        start, end = frames.offsets[place : place + 2]
        if start + size == end:
            return None
        return frames.with_columns(
            {name: column[start : start + size] for name, column in frames.columns.items()},
            ids=frames.ids[place : place + 1],
            offsets=np.array([0, size]),
            hit_index=frames.indices(np.arange(start, start + size)),
            faults={},
        )


def _has_neighbour(frames: Frames, config: Config) -> Mask:
    """Mark the frames that are joined with the one before. The first is not."""
    is_good = np.diff(frames.offsets) <= config.limits.hits
    is_good[list(frames.faults)] = False
    is_joined = is_good[:-1] & is_good[1:] & frames.numbering.follows(frames.ids[1:], frames.ids[:-1])
    return np.append(False, is_joined)[: len(frames)]


def _linked(own: Frames, before: Frames | None, config: Config, host: CpuDevice) -> _Linked:
    """Find the neighbours and the repeated hits of a chunk. `before` is the one frame that came before it, if any."""
    frames = own
    if before is not None:
        frames = own.with_columns(
            {name: np.append(before.columns[name], column) for name, column in own.columns.items()},
            ids=np.append(before.ids, own.ids),
            offsets=np.append(0, len(before.x) + own.offsets),
            faults=before.faults | {place + 1: cause for place, cause in own.faults.items()},
        )
    has_neighbour = _has_neighbour(frames, config)
    is_repeat = repeated_hits(frames, has_neighbour, config.layers, host)[len(frames.x) - len(own.x) :]
    return _Linked(own, own.only(~is_repeat) if is_repeat.any() else own, has_neighbour[len(frames) - len(own) :])


def paired(chunks: Iterable[Frames], config: Config, host: CpuDevice) -> Iterator[Pairs]:
    """Yield the pairs of each chunk, without repeated hits, once the frame after the chunk has been read."""
    waiting: deque[_Linked] = deque()
    last: Frames | None = None
    for frames in chunks:
        if frames.is_first or (last is not None and last.source != frames.source):
            last = None
        chunk = _linked(frames, last, config, host)
        last = frames.part(len(frames) - 1, len(frames)) if frames else last
        while waiting and (frames or frames.is_first):
            yield Pairs.of_chunk(waiting.popleft(), chunk)
        waiting.append(chunk)
    while waiting:
        yield Pairs.of_chunk(waiting.popleft(), None)


def numbered(chunks: Iterable[Pairs]) -> Iterator[tuple[Pairs, Frames]]:
    """Yield each chunk with the frames to reconstruct, whose hit indices count the rows of all pairs so far.

    A hit so gets one number in each of its two pairs, from which the removal of duplicates tells early from late.
    """
    rows = 0
    for pairs in chunks:
        yield pairs, replace(pairs.frames, hit_index=None, first_hit=rows)
        rows += len(pairs.frames.x)


class _Chunk(NamedTuple):
    """A chunk whose output still has all that its pairs have found. Its hits are numbered as in `found`."""

    output: Output
    found: Found
    hit_index: Integers
    """This has the hit index in the file for each row of the pairs."""
    is_halo: bool


def own_outputs(done: Iterable[tuple[Pairs, Output]], tables: KernelTables, host: CpuDevice) -> Iterator[Output]:
    """Yield the output of each chunk that is no halo, with the tracks and vertices that belong to its frames."""
    return in_frames_of_collisions(_without_duplicates(done, tables, host), tables.config.beam)


def _without_duplicates(
    done: Iterable[tuple[Pairs, Output]], tables: KernelTables, host: CpuDevice
) -> Iterator[KeptTracks]:
    """Yield what each chunk keeps. It has to wait until the PAIRS_AFTER pairs after it are done."""
    waiting: deque[_Chunk] = deque()
    before: list[Found] = []

    def hand_on(pairs_after: int) -> Iterator[KeptTracks]:
        while waiting and sum(len(chunk.found.n_tracks) for chunk in islice(waiting, 1, None)) >= pairs_after:
            chunk = waiting.popleft()
            after = [later.found.part(0, PAIRS_AFTER) for later in waiting]
            first = sum(len(found.n_hits) for found in before)
            own = slice(first, first + len(chunk.found.n_hits))
            is_kept, keeps_vertex, n_late = choose_tracks(Found.joined([*before, chunk.found, *after]))
            yield KeptTracks(_kept(chunk, is_kept[own], keeps_vertex[own]), n_late[own][is_kept[own]], chunk.is_halo)
            before[:] = [Found.joined([*before, chunk.found.last(PAIRS_BEFORE)]).last(PAIRS_BEFORE)]

    rows = vertices = 0
    for pairs, output in done:
        waiting.append(_found(pairs, output, rows, vertices, tables, host))
        rows, vertices = rows + len(pairs.frames.x), vertices + waiting[-1].output.entries["vertices"]
        del pairs, output  # Their memory can then be freed while the caller works on an output.
        yield from hand_on(PAIRS_AFTER)
    yield from hand_on(0)


def _found(
    pairs: Pairs, output: Output, first_row: int, first_vertex: int, tables: KernelTables, host: CpuDevice
) -> _Chunk:
    tracks, frames, edges = output.tracks, output.frames, pairs.frames.offsets + first_row
    pairs.count_own_hits(frames, tables, host)
    found = Found(
        edges[:-1],
        edges[:-1] + pairs.early_hits,
        edges[1:],
        frames["n_tracks"],
        output.hit_counts,
        tracks["chi2"],
        output.shifted({"vertices": first_vertex}).tracks["vertex"],
        output.hit_index,
    )
    assert pairs.frames.hit_index is not None
    return _Chunk(output, found, pairs.frames.hit_index, pairs.own.is_halo)


def _kept(chunk: _Chunk, is_kept: Mask, keeps_vertex: Mask) -> Output:
    """Return the chunk's output with only the kept tracks and their vertices, and with the hit indices of the file."""
    output, found, hit_index, _ = chunk
    contributors = np.bincount(output.tracks["vertex"][keeps_vertex], minlength=output.entries["vertices"])
    kept = {"tracks": is_kept, "vertices": contributors > 0}
    numbers = np.append(np.cumsum(kept["vertices"]) - 1, -1)
    tracks = output.tracks | {"vertex": numbers.take(np.where(keeps_vertex, output.tracks["vertex"], -1))}
    tracks = take_entries("tracks", tracks, np.flatnonzero(is_kept))
    tracks["hit_index"] = hit_index.take(tracks["hit_index"] - found.first_row[:1].sum())
    vertices = output.vertices | {"n_contributors": contributors.astype(np.int32)}
    vertices = take_entries("vertices", vertices, np.flatnonzero(kept["vertices"]))
    counts = {f"n_{table}": _sums(mask, output.frames[f"n_{table}"]) for table, mask in kept.items()}
    return replace(output, tables={"tracks": tracks, "vertices": vertices, "frames": output.frames | counts})


def _sums(mask: Mask, counts: Integers) -> NDArray[np.int32]:
    """Count the set flags in consecutive runs of these lengths."""
    return np.asarray(np.diff(np.append(0, np.cumsum(mask))[np.append(0, np.cumsum(counts))]), np.int32)
