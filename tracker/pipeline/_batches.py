"""Cuts frames into batches for the pipeline."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import (
    COUNTED,
    GROWING,
    ZERO,
    Chain,
    HitColumns,
    Staging,
    Tables,
    chain_of,
    program_of,
    slices_for,
)
from tracker.config import Config
from tracker.data import Frames, Status
from tracker.errors import TrackerError
from tracker.pipeline._pieces import Piece
from tracker.runtime import Batch, Buffer, CpuDevice, Resources, Workspace

_SHEETS_PER_HIT = 4  # so many empty sheets weigh as much in a batch as one hit
_LARGEST_BATCH = 50_000_000


class Batcher:
    def __init__(
        self, tables: Tables, host: CpuDevice, schedule: str, resources: Resources, skips: bool, table_scale: float
    ) -> None:
        self.tables = tables
        self.config: Config = tables.config
        self.host, self.schedule, self.resources = host, schedule, resources
        self.table_scale = table_scale
        self._skips = skips
        self._mark_sums: dict[Chain, NDArray[np.int64]] = {}
        self.most_hits = _LARGEST_BATCH
        """In a batch of several frames. It falls when one passes limits.candidates, and rises while there is room."""

    def cut(self, frames: Frames, hits: int, frame_count: int | None) -> "Iterator[FrameBatch | Piece]":
        """Batches of `frame_count` frames, or else of about `hits` hits. A bad or sliced frame stands alone."""
        sizes, columns = np.diff(frames.offsets), HitColumns(self.tables, frames, self.host)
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
                yield FrameBatch(self, columns, start, stop, outlook)

    def refuse(self, frames: Frames, frame: int, status: Status, reason: str) -> Piece:
        if not self._skips:
            raise TrackerError(
                f"{frames.source}: frame {frames.ids[frame]}: {reason} (--on-bad-frame skip goes on without it)"
            )
        return Piece.of_skipped_frame(status, reason)

    def count(self, chain: Chain, marks: NDArray[Any], hits: int) -> None:
        """Learn from a batch whose tables held."""
        self._mark_sums[chain] = self._mark_sums.get(chain, 0) + marks["wanted"]
        if self.most_hits < _LARGEST_BATCH:
            tables = [append.total for append in chain.plan.appends if append.extent in GROWING]
            longest = max(int(marks["wanted"][tables].max()), 1)
            self.most_hits = max(
                self.most_hits, min(hits * self.config.limits.candidates // (2 * longest), 2 * self.most_hits)
            )

    def pass_counts(self) -> list[dict[str, int | str]]:
        rows: list[dict[str, int | str]] = []
        for number, settings in enumerate(self.config.passes):
            counts = dict.fromkeys(COUNTED, 0)
            for chain, sums in self._mark_sums.items():
                for name, pieces in chain.counted[number].items():
                    counts[name] += sum(
                        int(sums[end.row] - (begin != ZERO and sums[begin.row])) for begin, end, _ in pieces
                    )
            rows.append({"name": settings.name, **counts})
        return rows


class FrameBatch(Batch[Piece]):
    def __init__(self, batcher: Batcher, columns: HitColumns, start: int, stop: int, outlook: float = 1.0) -> None:
        self._batcher, self._columns, self._start, self._stop = batcher, columns, start, stop
        self._frames = frames = columns.frames
        self._hits = int(frames.offsets[stop] - frames.offsets[start])
        self._staging = Staging(columns, start, stop)
        slices = slices_for(batcher.config, self._hits) if stop == start + 1 else 1
        self._chain = chain_of(batcher.config, slices, batcher.resources.bundles)
        self.program = program_of(self._chain, batcher.schedule, batcher.resources)
        self.demand = self._staging.demand(self._chain.plan, outlook, batcher.table_scale)

    def stage(self, workspace: Workspace) -> None:
        self._staging.fill(workspace)

    def collect(self, results: dict[Buffer, NDArray[Any]], marks: NDArray[Any]) -> Piece:
        self._batcher.count(self._chain, marks, self._hits)
        return Piece.copied_from(results, self._staging.off_layer, self._batcher.host)

    def halves(self) -> "Sequence[FrameBatch]":
        if self._stop - self._start < 2:
            return []
        middle = (self._start + self._stop) // 2
        return [
            FrameBatch(self._batcher, self._columns, *span) for span in [(self._start, middle), (middle, self._stop)]
        ]

    def halves_for_limit(self) -> "Sequence[FrameBatch]":
        if self._stop - self._start > 1:
            self._batcher.most_hits = min(self._batcher.most_hits, 2 * self._hits // 3)
        return self.halves()

    def is_oversized(self) -> bool:
        return self._stop - self._start > 1 and self._hits > self._batcher.most_hits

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
