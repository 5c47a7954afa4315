"""Joins the plain batches of an input into convoys, which the CPU's threads work off without Python."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracker.algorithm import RESULT_BUFFERS, StagedInput, Staging, copy_loop, on_host
from tracker.pipeline._batches import Batcher, FrameBatch, Span, Task
from tracker.pipeline._pieces import Assembly, Piece
from tracker.runtime import HOST_COUNTERS, Batch, Convoy, Demand, Loop, Workspace, address_of, packer_of

# A convoy's frames are measured before it starts, and once more after a halt. So it has at most so many batches.
_LONGEST = 48


@dataclass(frozen=True)
class Route:
    """Says where the batches of one input come from, and where their results go."""

    batcher: Batcher
    source: StagedInput
    task: Task[Piece]
    assembly: Assembly

    def work(self, hits: int, frame_count: int | None) -> Iterator[Convoy[Piece] | Batch[Piece] | Piece]:
        """Yield what `Batcher.cut` does, with consecutive plain batches as convoys."""
        batcher, frames = self.batcher, self.source.frames
        spans = batcher.spans(frames, hits, frame_count)
        for is_plain, alike in itertools.groupby(spans, lambda own: batcher.is_plain(frames, own[0])):
            while own := list(itertools.islice(alike, _LONGEST if is_plain else 1)):
                if is_plain:
                    yield FrameConvoy(self, [span for span, _ in own])
                else:
                    yield from batcher.work_for(self.source, self.task, *own[0])


class FrameConvoy(Convoy[Piece]):
    def __init__(self, route: Route, spans: Sequence[Span]) -> None:
        self._route, self._spans, self.length = route, spans, len(spans)
        scope = replace(route.task.scope, optional_columns=frozenset(route.source.frames.optional))
        self._chain, self.program = route.batcher.program_in_place(scope)
        self._counter_sums = np.zeros(len(self._chain.plan.counter_classes), np.int64)
        self._delivered = np.zeros(1, np.int64)
        self._fields: dict[Workspace, tuple[int, ...]] = {}
        """These are the fields of `DeliverBatch` that all batches of a workspace share."""

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self._route.source, [self._spans[0].start, *(span.stop for span in self._spans)])

    @cached_property
    def demand(self) -> Demand:
        return self._staging.demand(self._chain.plan, {}, 1.0)

    def is_oversized(self) -> bool:
        offsets = self._route.source.frames.offsets
        return any(offsets[stop] - offsets[start] > self._route.batcher.most_hits for start, stop, _ in self._spans)

    def prepare(self) -> object:
        self._route.assembly.make_room_for_all()
        self._fields.clear()
        return self._route.assembly.arrays, self._staging.arrays, self._counter_sums, self._delivered

    def loops(self, number: int, workspace: Workspace, halt: int) -> tuple[list[Loop], Loop]:
        staging, span, counters = self._staging, self._spans[number], workspace.host_address(HOST_COUNTERS)
        stage = staging.loops(number, workspace, is_first=workspace not in self._fields)
        stage.append(copy_loop(counters, 0, len(self._counter_sums) * HOST_COUNTERS.row_bytes))
        if workspace not in self._fields:
            staging.arrays.append(places := self._places(workspace, counters))
            assembly = self._route.assembly
            output = address_of(assembly.groups), address_of(assembly.filled), address_of(places)
            self._fields[workspace] = *output, counters, address_of(self._counter_sums), address_of(self._delivered)
        members = "groups filled places counters counter_sums delivered is_halted counter_count frames hits"
        sizes = (
            len(self._counter_sums),
            span.stop - span.start,
            staging.first_rows[number + 1] - staging.first_rows[number],
        )
        return stage, ("DeliverBatch", 1, packer_of("DeliverBatch", members)(*self._fields[workspace], halt, *sizes))

    def _places(self, workspace: Workspace, counters: int) -> bytes:
        counts = {copy.source: copy.count for copy in self._chain.plan.results}
        pack, places = packer_of("ResultPlace", "records count"), []
        for buffer in RESULT_BUFFERS:
            count = counters + own.row * HOST_COUNTERS.row_bytes if (own := counts[buffer]) else 0
            places.append(pack(workspace.host_address(on_host(buffer)), count))
        return b"".join(places)

    def finish(self) -> int:
        delivered, first_rows = int(self._delivered[0]), self._staging.first_rows
        self._route.assembly.off_layer[self._spans[0].start : self._spans[-1].stop] = self._staging.off_layer
        self._route.batcher.count(self._chain, self._counter_sums, first_rows[delivered] - first_rows[0])
        return delivered

    def single(self, number: int) -> Batch[Piece]:
        return FrameBatch(self._route.batcher, self._route.source, self._route.task, self._spans[number])

    def after(self, number: int) -> "Sequence[FrameConvoy]":
        return [FrameConvoy(self._route, self._spans[number + 1 :])] if number + 1 < self.length else []
