"""The buffers and streams of one batch in flight. They serve batch after batch."""

import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.runtime._device import Action, Device, Event, EventFlags, Memory, Stream
from tracker.runtime._events import EventPool
from tracker.runtime._layouts import dtype_of
from tracker.runtime._plan import HOST_MARKS, PADDING, Buffer, Copy, Launch, Rows, View
from tracker.runtime._schedule import MAIN_STREAM, Operation, Program, Record, Run, Wait
from tracker.runtime._trace import Tracer

_pack_pointer = struct.Struct("=Q").pack_into
_pack_int = struct.Struct("=i").pack_into


class Workspace:
    def __init__(self, number: int, device: Device, events: EventPool, replays: bool, tracer: Tracer | None) -> None:
        self.number = number
        self.capacities: dict[str, int] = {}
        self._device = device
        self._pool = events
        self._replays = replays
        self._tracer = tracer
        self._memory: dict[Buffer, Memory] = {}
        self._streams: list[Stream] = []
        self._done = events.take(EventFlags.BLOCKING)
        self._program: Program | None = None
        self._events: list[Event] = []
        self._actions: list[Action] = []
        self._graph: Action | None = None
        self._rows: Mapping[str, int] = {}
        self._is_busy = False

    @property
    def size(self) -> int:
        return sum(memory.size for memory in self._memory.values())

    def holds(self, program: Program, rows: Mapping[str, int]) -> bool:
        return program is self._program and all(self.capacities[extent] >= count for extent, count in rows.items())

    def arrange(self, program: Program, capacities: Mapping[str, int]) -> None:
        """Have exactly the buffers of a program, with these capacities. The workspace must be idle."""
        sizes = {buffer: buffer.bytes_for(capacities[buffer.extent]) for buffer in program.plan.buffers}
        self.release(keep=sizes)
        for buffer, size in sizes.items():
            if buffer not in self._memory:
                self._memory[buffer] = self._device.allocate(size, buffer.on_host)
        self._streams += [self._device.create_stream(self.number) for _ in range(len(self._streams), program.streams)]
        self._events = [self._pool.take(EventFlags.PLAIN) for _ in range(program.events)]
        self._program, self.capacities = program, dict(capacities)

    def release(self, keep: Mapping[Buffer, int] = {}) -> None:
        """Free the buffers, but for those that have the size given in `keep`. The workspace must be idle."""
        for buffer in [buffer for buffer, memory in self._memory.items() if keep.get(buffer) != memory.size]:
            self._device.free(self._memory.pop(buffer))
        self._pool.give_back(self._events, EventFlags.PLAIN)
        self._program, self._graph, self._events, self._actions, self.capacities = None, None, [], [], {}

    def poison(self, byte: int) -> None:
        for memory in self._memory.values():
            self._device.poison(memory, byte)

    def write(self, buffer: Buffer, rows: NDArray[Any]) -> None:
        """Fill the start of a host buffer. The host may touch its buffers only while the workspace is idle."""
        self._memory[buffer].owner[: rows.nbytes] = rows.view(np.uint8)

    def host_address(self, buffer: Buffer) -> int:
        """Of a host buffer, for native code to fill."""
        return self._memory[buffer].address

    def read(self, buffer: Buffer, count: int) -> NDArray[Any]:
        """The first rows of a host buffer, which hold until the workspace is used again."""
        return np.frombuffer(self._memory[buffer].owner, dtype_of(buffer.row), count)

    def start(self, rows: Mapping[str, int]) -> None:
        """Enqueue the program, without waiting. `rows` gives the sizes of its copies."""
        # A graph copies whole buffers, since its sizes are frozen. That suits only batches that come near to them.
        is_steady = self._actions and 4 * sum(rows.values()) >= sum(self.capacities[extent] for extent in rows)
        self._is_busy = True
        assert self._program is not None
        if self._tracer and self._replays and self._device.replays_by_default:
            # Fed step by step, CPU threads would outrun Python, and the trace would show them waiting.
            self._rows = rows
            self._device.capture(self._enqueue, self._streams[: self._program.streams])()
        elif self._replays and is_steady and not self._tracer:
            if self._graph is None:
                self._rows = self.capacities
                self._graph = self._device.capture(self._enqueue, self._streams[: self._program.streams])
            self._graph()
        else:
            self._rows = rows
            self._enqueue()
        self._device.record(self._done, self._streams[MAIN_STREAM])

    def wait(self) -> NDArray[Any]:
        """Wait until the workspace is idle, and return the marks."""
        self._device.synchronize(self._done)
        self._is_busy = False
        if self._tracer:
            self._tracer.collect(self.number)
        assert self._program is not None
        return self.read(HOST_MARKS, len(self._program.plan.mark_extents))

    def settle(self) -> None:
        """Wait for a batch that nobody will collect, even one that was only partly enqueued."""
        if self._is_busy:
            for stream in self._streams:
                self._device.record(self._done, stream)
                self._device.synchronize(self._done)
            self._is_busy = False

    def fetch(self, marks: NDArray[Any]) -> dict[Buffer, NDArray[Any]]:
        """Copy the plan's results to the host."""
        assert self._program is not None
        counts = {copy: int(marks["at"][copy.count.row]) for copy in self._program.plan.results if copy.count}
        self._is_busy = True
        for copy, count in counts.items():
            self._traced(Run(MAIN_STREAM, copy), partial(self._copy, copy, self._streams[MAIN_STREAM], count))()
        self._device.record(self._done, self._streams[MAIN_STREAM])
        self.wait()
        return {copy.source: self.read(copy.target, count) for copy, count in counts.items()}

    def _enqueue(self) -> None:
        for action in self._actions:
            action()
        # The first time, each step is prepared while those before it already run.
        assert self._program is not None
        for operation in self._program.operations[len(self._actions) :]:
            self._actions.append(self._prepare(operation))
            self._actions[-1]()

    def _prepare(self, operation: Operation) -> Action:
        stream = self._streams[operation.stream]
        if isinstance(operation, Record):
            return partial(self._device.record, self._events[operation.event], stream)
        if isinstance(operation, Wait):
            return partial(self._device.wait, self._events[operation.event], stream)
        step = operation.step
        if isinstance(step, Copy):
            return self._traced(operation, partial(self._copy, step, stream))
        assert isinstance(step, Launch)
        launch = self._device.prepare(step, self._pack(step, stream), self.capacities[step.extent], stream)
        return self._traced(operation, launch)

    def _traced(self, run: Run, action: Action) -> Action:
        if not self._tracer:
            return action
        return partial(self._tracer.enqueue, action, run.step, self.number, run.stream, self._streams[run.stream])

    def _copy(self, step: Copy, stream: Stream, count: int | None = None) -> None:
        size = (self._rows[step.source.extent] if count is None else count) * step.source.row_bytes
        if size:
            self._device.copy(self._memory[step.target], self._memory[step.source], size, step.target.on_host, stream)

    def _pack(self, step: Launch, stream: Stream) -> bytes:
        arguments = step.template.copy()
        for offset, value in step.patches:
            if isinstance(value, View):
                buffer, _, _, row, plane = value
                if plane:
                    row += plane * (self.capacities[buffer.extent] + PADDING)
                _pack_pointer(arguments, offset, self._memory[buffer].address + row * buffer.row_bytes)
            elif isinstance(value, Rows):
                _pack_int(arguments, offset, self.capacities[value.extent] + value.extra)
            else:
                _pack_pointer(arguments, offset, self._device.scratch_of(stream))
        return bytes(arguments)
