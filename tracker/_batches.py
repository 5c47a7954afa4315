"""Cuts frames into batches for the pipeline, and turns its results into outputs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._errors import TrackerError
from tracker._frames import Frames
from tracker._output import FRAME_TYPES, TRACK_TYPES, VERTEX_TYPES, Columns, Output, Status
from tracker.config import Config
from tracker.runtime._layouts import dtype_of
from tracker.runtime._pipeline import Batch
from tracker.runtime._plan import Buffer
from tracker.runtime._workspace import Workspace
from tracker.stages._chain import COUNTED, Chain, chain_of, program_of, slices_for
from tracker.stages._fit import HIT_ROWS, TRACKS, VERTICES
from tracker.stages._staging import Staging
from tracker.stages._tables import Tables

_SHEETS_PER_HIT = 4  # so many empty sheets weigh as much in a batch as one hit
_LARGEST_BATCH = 50_000_000


@dataclass(frozen=True)
class Piece:
    """What became of consecutive frames, in the kernels' own rows and numbering."""

    tracks: NDArray[Any]
    hit_rows: NDArray[np.int32]
    vertices: NDArray[Any]
    off_layer: NDArray[np.int32]
    """For each frame."""
    status: Status = Status.OK
    reason: str = ""


class Batcher:
    def __init__(self, tables: Tables, schedule: str, skips: bool, table_scale: float) -> None:
        self.tables = tables
        self.config: Config = tables.config
        self.schedule = schedule
        self.table_scale = table_scale
        self._skips = skips
        self._mark_sums: dict[Chain, NDArray[np.int64]] = {}
        self._layer_starts = 0

    def cut(self, frames: Frames, hits: int, frame_count: int | None) -> "Iterator[FrameBatch | Piece]":
        """Batches of `frame_count` frames, or else of about `hits` hits. A bad or sliced frame stands alone."""
        sizes = np.diff(frames.offsets)
        alone = np.flatnonzero(sizes > min(self.config.limits.hits, self.config.limits.unsliced_hits))
        cuts = {0, len(frames), *(edge for frame in (*alone.tolist(), *frames.faults) for edge in (frame, frame + 1))}
        weight = frames.offsets + np.arange(len(frames) + 1) * -(-len(self.config.layers) // _SHEETS_PER_HIT)
        spans = []
        for start, end in itertools.pairwise(sorted(cuts)):
            while start < end:
                # Batches of equal size, so that the last is not a scrap.
                left = int(weight[end] - weight[start])
                most = _LARGEST_BATCH if frame_count else left // max(round(left / hits), 1)
                stop = min(end, int(np.searchsorted(weight, weight[start] + most, "right")) - 1)
                stop = max(min(stop, start + frame_count) if frame_count else stop, start + 1)
                spans.append((start, stop))
                start = stop
        largest = max((weight[stop] - weight[start] for start, stop in spans if start not in alone), default=0)
        for start, stop in spans:
            if start in frames.faults:
                yield self.refuse(frames, start, Status.BAD_HITS, frames.faults[start])
            elif sizes[start] > self.config.limits.hits:
                reason = f"it has {sizes[start]} hits, and limits.hits is {self.config.limits.hits}"
                yield self.refuse(frames, start, Status.PAST_LIMIT, reason)
            else:
                outlook = min(max(largest / (weight[stop] - weight[start]), 1.0), 8.0)
                yield FrameBatch(self, frames, start, stop, outlook)

    def refuse(self, frames: Frames, frame: int, status: Status, reason: str) -> Piece:
        if not self._skips:
            raise TrackerError(
                f"{frames.source}: frame {frames.ids[frame]}: {reason} (--on-bad-frame skip goes on without it)"
            )
        tracks, vertices = np.empty(0, dtype_of("Track")), np.empty(0, dtype_of("Vertex"))
        return Piece(tracks, np.empty(0, np.int32), vertices, np.zeros(1, np.int32), status, reason)

    def count(self, chain: Chain, marks: NDArray[Any], staging: Staging) -> None:
        self._mark_sums[chain] = self._mark_sums.get(chain, 0) + marks["wanted"]
        self._layer_starts += int(staging.bounds["at"][4::4].sum())

    def pass_counts(self) -> list[dict[str, int | str]]:
        rows: list[dict[str, int | str]] = []
        for number, settings in enumerate(self.config.passes):
            counts = dict.fromkeys(COUNTED, 0) | {"hits": -self._layer_starts}
            for chain, sums in self._mark_sums.items():
                for name, marks in chain.counted[number].items():
                    counts[name] += sum(int(sums[mark.row]) for mark in marks)
            rows.append({"name": settings.name, **counts})
        return rows


class FrameBatch(Batch[Piece]):
    def __init__(self, batcher: Batcher, frames: Frames, start: int, stop: int, outlook: float = 1.0) -> None:
        self._batcher, self._frames, self._start, self._stop = batcher, frames, start, stop
        self._staging = Staging(batcher.tables, frames, start, stop)
        self._chain = chain_of(
            batcher.config, slices_for(batcher.config, int(np.diff(frames.offsets[start : start + 2])[0]))
        )
        self.program = program_of(self._chain, batcher.schedule)
        self.demand = self._staging.demand(self._chain.plan, outlook, batcher.table_scale)

    def stage(self, workspace: Workspace) -> None:
        self._staging.fill(workspace)

    def collect(self, results: dict[Buffer, NDArray[Any]], marks: NDArray[Any]) -> Piece:
        self._batcher.count(self._chain, marks, self._staging)
        tracks, hit_rows, vertices = (_copy(results[buffer]) for buffer in (TRACKS, HIT_ROWS, VERTICES))
        return Piece(tracks, hit_rows, vertices, self._staging.off_layer)

    def halves(self) -> "Sequence[FrameBatch]":
        if self._stop - self._start < 2:
            return []
        middle = (self._start + self._stop) // 2
        return [
            FrameBatch(self._batcher, self._frames, *span) for span in [(self._start, middle), (middle, self._stop)]
        ]

    def past_limit(self, extent: str) -> Piece:
        limit = self._batcher.config.limits.candidates
        reason = f"it makes more than {limit} {extent}, which is limits.candidates"
        if extent == "comparisons":
            reason = "it has tens of thousands of hits at nearly one place"
        return self._batcher.refuse(self._frames, self._start, Status.PAST_LIMIT, reason)

    def too_large(self, size: int, cap: int) -> Exception:
        return TrackerError(
            f"{self._frames.source}: frame {self._frames.ids[self._start]}: its buffers need at least "
            f"{-(-size // 10**6)} MB, and the memory cap leaves {cap // 10**6} MB for them; raise --max-memory"
        )


def _copy(rows: NDArray[Any]) -> NDArray[Any]:
    # NumPy would copy a structured array field by field.
    return rows.view(np.uint8).copy().view(rows.dtype)


def assemble(frames: Frames, pieces: Sequence[Piece]) -> Output:
    """The output of all of `frames`, from the pieces that cover them in order."""
    tracks = _allocate(TRACK_TYPES, sum(len(piece.tracks) for piece in pieces))
    vertices = _allocate(VERTEX_TYPES, sum(len(piece.vertices) for piece in pieces))
    counts = _allocate(FRAME_TYPES, len(frames))
    hit_counts = np.empty(len(tracks["frame"]), np.int32)
    hit_index = np.empty(sum(len(piece.hit_rows) for piece in pieces), np.int64)
    skipped = []
    own_tracks = own_vertices = own_hits = own_frames = slice(0, 0)
    # Piece by piece, each column is written once, from rows that stay in the cache.
    for piece in pieces:
        own_tracks, own_vertices = _after(own_tracks, piece.tracks), _after(own_vertices, piece.vertices)
        own_hits, own_frames = _after(own_hits, piece.hit_rows), _after(own_frames, piece.off_layer)
        for name, columns, own, rows in [
            ("n_tracks", tracks, own_tracks, piece.tracks),
            ("n_vertices", vertices, own_vertices, piece.vertices),
        ]:
            for field in columns.keys() - {"frame", "ndf"}:
                columns[field][own] = rows[field]
            columns["frame"][own] = frames.ids[own_frames][rows["frame"]]
            counts[name][own_frames] = np.bincount(rows["frame"], minlength=len(piece.off_layer))
        vertex = tracks["vertex"][own_tracks]
        vertex += (vertex >= 0) * own_vertices.start
        hit_counts[own_tracks] = piece.tracks["hits"]
        first_row = frames.offsets[own_frames.start]
        if frames.hit_index is None:
            np.add(piece.hit_rows, first_row + frames.first_hit, out=hit_index[own_hits])
        else:
            hit_index[own_hits] = frames.hit_index[first_row:][piece.hit_rows]
        counts["n_off_layer"][own_frames], counts["status"][own_frames] = piece.off_layer, piece.status
        if piece.status:
            skipped.append((int(frames.ids[own_frames.start]), piece.reason))
    tracks["ndf"][:] = 2 * hit_counts - 5
    counts["frame"][:], counts["n_hits"][:] = frames.ids, np.diff(frames.offsets)
    return Output(tracks, hit_counts, hit_index, vertices, counts, skipped)


def _allocate(types: dict[str, np.dtype[Any]], rows: int) -> Columns:
    return {name: np.empty(rows, kind) for name, kind in types.items()}


def _after(earlier: slice, rows: NDArray[Any]) -> slice:
    return slice(earlier.stop, earlier.stop + len(rows))
