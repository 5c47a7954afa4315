"""Continuous readout, in which a late hit lands in the next frame.

Each frame is reconstructed together with the next, as a *pair*. This module makes the pairs from chunks of frames, and
takes out of their outputs what `_duplicates.py` rejects.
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
from tracker.data import RESULT_TABLES, Columns, Frames, Output, Status
from tracker.pipeline._duplicates import PAIRS_AFTER, PAIRS_BEFORE, Found, choose_tracks
from tracker.runtime import CpuDevice


def halo_frames(config: Config) -> tuple[int, int]:
    """Return how many frames before and after a frame have a say in its tracks and vertices."""
    return (PAIRS_BEFORE, PAIRS_AFTER + 1) if config.readout.continuous else (0, 0)


@dataclass(frozen=True)
class Pairs:
    """A chunk of frames, each joined with the next unless one of the two is bad or a frame is missing between them."""

    own: Frames
    """Here each frame has only its own hits."""
    frames: Frames
    """Here each frame also has the hits of the next."""

    @classmethod
    def of(cls, own: Frames, following: Frames | None, config: Config) -> Self:
        """Pair the frames of a chunk. The last is joined with the first frame of the `following` chunk."""
        is_good = _are_good(own, config)
        is_joined = is_good[:-1] & is_good[1:] & own.numbering.follows(own.ids[1:], own.ids[:-1])
        ends = np.append(np.where(is_joined, own.offsets[2:], own.offsets[1:-1]), own.offsets[-1])[: len(own)]
        sizes = ends - own.offsets[:-1]
        offsets = np.append(0, np.cumsum(sizes))
        rows = np.arange(offsets[-1]) + np.repeat(ends - offsets[1:], sizes)
        columns = {name: column.take(rows) for name, column in own.columns.items()}
        indices = own.indices(rows)
        if following and own and is_good[-1] and _follows(following, own) and _are_good(following, config)[0]:
            start, stop = following.offsets[:2]
            columns = {name: np.append(column, following.columns[name][start:stop]) for name, column in columns.items()}
            indices = np.append(indices, following.indices(np.arange(start, stop)))
            offsets[-1] += stop - start
        return cls(own, own.with_columns(columns, offsets=offsets, hit_index=indices))

    @property
    def own_hits(self) -> Integers:
        return np.diff(self.own.offsets)

    def count_own_hits(self, frames: Columns, tables: KernelTables, host: CpuDevice) -> None:
        """Make an output's table of frames count the hits of each frame, and not those of its whole pair."""
        frames["n_hits"] = self.own_hits.astype(np.int32)
        if frames["n_off_layer"].any():
            frames["n_off_layer"] = Staging(StagedInput(tables, self.own, host), 0, len(self.own)).off_layer
            frames["n_off_layer"][frames["status"] != Status.OK] = 0

    def first_alone(self, place: int) -> Frames | None:
        """Return the first frame of this pair without the second, or None if it has no second."""
        frames, size = self.frames, self.own_hits[place]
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


def _are_good(frames: Frames, config: Config) -> Mask:
    is_good = np.diff(frames.offsets) <= config.limits.hits
    is_good[list(frames.faults)] = False
    return is_good


def _follows(later: Frames, frames: Frames) -> bool:
    is_same_range = not later.is_first and later.source == frames.source
    return is_same_range and frames.numbering.follows(later.ids[:1], frames.ids[-1:]).item()


def paired(chunks: Iterable[Frames], config: Config) -> Iterator[Pairs]:
    """Yield the pairs of each chunk, once the frame after the chunk has been read."""
    waiting: deque[Frames] = deque()
    for frames in chunks:
        while waiting and (frames or frames.is_first):
            yield Pairs.of(waiting.popleft(), frames, config)
        waiting.append(frames)
    while waiting:
        yield Pairs.of(waiting.popleft(), None, config)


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
    hit_index: Integers | None
    """This has the hit index in the file for each row of the pairs. It is None for a halo, which gets no output."""


def settled(done: Iterable[tuple[Pairs, Output]], tables: KernelTables, host: CpuDevice) -> Iterator[Output]:
    """Yield the output of each chunk that is no halo, without the tracks and vertices that belong to other frames.

    A chunk has to wait until the PAIRS_AFTER pairs after it are done.
    """
    waiting: deque[_Chunk] = deque()
    before: list[Found] = []

    def hand_on(pairs_after: int) -> Iterator[Output]:
        while waiting and sum(len(chunk.found.n_tracks) for chunk in islice(waiting, 1, None)) >= pairs_after:
            chunk = waiting.popleft()
            if chunk.hit_index is not None:
                after = [later.found.part(0, PAIRS_AFTER) for later in waiting]
                first = sum(len(found.n_hits) for found in before)
                verdicts = choose_tracks(Found.joined([*before, chunk.found, *after]))
                yield _kept(chunk, *(verdict[first : first + len(chunk.found.n_hits)] for verdict in verdicts))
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
        edges[:-1] + pairs.own_hits,
        edges[1:],
        frames["n_tracks"],
        output.hit_counts,
        tracks["chi2"],
        output.shifted({"vertices": first_vertex}).tracks["vertex"],
        output.hit_index,
    )
    return _Chunk(output, found, None if pairs.own.is_halo else pairs.frames.hit_index)


def _kept(chunk: _Chunk, is_kept: Mask, keeps_vertex: Mask) -> Output:
    """Return the chunk's output with only the kept tracks and their vertices, and with the hit indices of the file."""
    output, found, hit_index = chunk
    assert hit_index is not None
    contributors = np.bincount(output.tracks["vertex"][keeps_vertex], minlength=output.entries["vertices"])
    kept = {"tracks": is_kept, "vertices": contributors > 0}
    numbers = np.append(np.cumsum(kept["vertices"]) - 1, -1)
    tracks = _rows("tracks", output.tracks | {"vertex": np.where(keeps_vertex, output.tracks["vertex"], -1)}, is_kept)
    tracks["vertex"] = numbers.take(tracks["vertex"])
    tracks["hit_index"] = hit_index.take(tracks["hit_index"] - found.first_row[:1].sum())
    vertices = _rows("vertices", output.vertices | {"n_contributors": contributors.astype(np.int32)}, kept["vertices"])
    counts = {f"n_{table}": _sums(mask, output.frames[f"n_{table}"]) for table, mask in kept.items()}
    return replace(output, tables={"tracks": tracks, "vertices": vertices, "frames": output.frames | counts})


def _rows(table: str, columns: Columns, mask: Mask) -> Columns:
    rows = np.flatnonzero(mask)
    lists = {column.name: column.counter for column in RESULT_TABLES[table].columns if column.is_list}
    return {
        name: column[np.repeat(mask, columns[lists[name]])] if name in lists else column.take(rows, axis=0)
        for name, column in columns.items()
    }


def _sums(mask: Mask, counts: Integers) -> NDArray[np.int32]:
    """Count the set flags in consecutive runs of these lengths."""
    return np.asarray(np.diff(np.append(0, np.cumsum(mask))[np.append(0, np.cumsum(counts))]), np.int32)
