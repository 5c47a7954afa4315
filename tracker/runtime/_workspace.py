"""The buffers and streams of one batch in flight. They serve batch after batch."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.runtime._arguments import Arguments, arguments_of
from tracker.runtime._blocks import Blocks
from tracker.runtime._cpu import CpuDevice, Series
from tracker.runtime._device import Action, Device, Event, EventFlags, Memory, Packed, Stream
from tracker.runtime._events import EventPool
from tracker.runtime._layouts import LARGEST_BUNDLE, dtype_of, field_of
from tracker.runtime._plan import COUNTERS, HOST_COUNTERS, Buffer, Call, Copy, Launch
from tracker.runtime._schedule import BUS, MAIN_STREAM, Operation, Program, Record, Run, Wait, feed_of
from tracker.runtime._trace import Tracer

_pack_pointer = struct.Struct("=Q").pack
_SCRATCH = Buffer("scratch", "u8", "scratch")
"""On a GPU, each member of a bundle has a part of it on each stream."""


OnCall = Callable[[Any, slice, "Workspace"], None]
"""Takes the subject of a `Call`, and its rows."""


class SlowBus(NamedTuple):
    """Feeds are copied at this rate, and one at a time."""

    bytes_per_second: float
    stream: Stream


class _Arrangement(NamedTuple):
    """What a workspace has prepared in order to run one program."""

    program: Program
    capacities: dict[str, int]
    memory: dict[Buffer, Memory]
    stand_ins: Mapping[Buffer, Buffer]
    arguments: Arguments
    packed: bytes
    actions: list[Action | None]
    graph: Action | None
    series: Series | None


class Workspace:
    def __init__(
        self, number: int, device: Device, events: EventPool, replays: bool, bus: SlowBus | None = None
    ) -> None:
        self.number = number
        self.tracer: Tracer | None = None
        self.capacities: dict[str, int] = {}
        self._device = device
        self._pool = events
        self._replays = replays
        self._bus = bus
        self._earlier: dict[Program, _Arrangement] = {}
        """The arrangements that `resume` can go back to. They overlap in the blocks, and are dropped with a block."""
        self._blocks = Blocks(device, self._earlier.clear)
        self._memory: dict[Buffer, Memory] = {}
        self._stand_ins: Mapping[Buffer, Buffer] = {}
        self._streams = [device.create_stream(number)]
        self._done = events.take(EventFlags.BLOCKING)
        self._program: Program | None = None
        self._events: list[Event] = []
        """All its programs use these, since it runs one at a time."""
        self._actions: list[Action | None] = []
        self._has_run = False
        self._columns: dict[tuple[Buffer, str], Any] = {}
        self._on_call: OnCall | None = None
        self._failure: BaseException | None = None
        self._packed = b""
        self._graph: Action | None = None
        self._series: Series | None = None
        self._rows: Mapping[str, int] = {}
        self._is_busy = False

    @property
    def program(self) -> Program | None:
        return self._program

    @property
    def main_stream(self) -> Stream:
        return self._streams[MAIN_STREAM]

    @property
    def size(self) -> int:
        """What counts against the memory cap, which scratch does not."""
        return self._blocks.size - (self._memory[_SCRATCH].size if _SCRATCH in self._memory else 0)

    def holds(self, program: Program, rows: Mapping[str, int]) -> bool:
        return program is self._program and all(
            self.capacities[size_class] >= count for size_class, count in rows.items()
        )

    def resume(self, program: Program) -> bool:
        """Go back to the last arrangement of another program, and tell whether it had one. It must be idle.

        Preparing a program costs as much as a small batch. The stage functions take turns with some twenty, and dense
        frames have one for each number of slices.
        """
        if program is self._program or not (earlier := self._earlier.get(program)):
            return False
        self._set_aside()
        self._forget_buffers()
        self._program, self.capacities, self._memory, self._stand_ins = earlier[:4]
        self._arguments, self._packed, self._actions, self._graph, self._series = earlier[4:]
        self._has_run = True
        return True

    def _set_aside(self) -> None:
        """Keep the present arrangement for `resume`."""
        if self._program and self._has_run:
            buffers = self._program, self.capacities, self._memory, self._stand_ins
            launches = self._arguments, self._packed, self._actions, self._graph
            self._earlier[self._program] = _Arrangement(*buffers, *launches, self._series)

    def arrange(self, program: Program, capacities: Mapping[str, int], room: int) -> None:
        """Have the buffers of a program, with these capacities. It keeps more memory than they need only within
        `room` bytes. The workspace must be idle."""
        stand_ins = program.plan.counterparts if program.in_place else {}
        buffers = [buffer for buffer in program.plan.buffers if buffer not in stand_ins]
        sizes = {buffer: buffer.bytes_for(capacities[buffer.size_class]) for buffer in buffers}
        if scratch := program.streams * LARGEST_BUNDLE * self._device.scratch_bytes:
            sizes[_SCRATCH] = scratch
        # The actions for records and waits, which are most, do not depend on the buffers.
        is_same = program is self._program
        self._set_aside()
        # A device holds the arguments of only one arrangement of each step.
        for other in [other for other in self._earlier if other.plan is program.plan]:
            del self._earlier[other]
        self._forget_buffers()
        self._memory = self._blocks.cut(sizes, room + scratch)
        self._streams += [self._device.create_stream(self.number) for _ in range(len(self._streams), program.streams)]
        self._events += [self._pool.take(EventFlags.PLAIN) for _ in range(len(self._events), program.events)]
        if not is_same:
            self._actions, self._has_run = [None] * len(program.operations), False
        for number in program.runs:
            self._actions[number] = None
        self._program, self.capacities, self._stand_ins = program, dict(capacities), stand_ins
        self._pack()

    def release(self) -> None:
        """Free the buffers. The workspace must be idle."""
        self._forget_buffers()
        self._blocks.release()

    def _forget_buffers(self) -> None:
        self._program, self._graph, self.capacities, self._memory, self._columns = None, None, {}, {}, {}
        self._series = None

    def _on_host(self, buffer: Buffer) -> Memory:
        return self._memory[self._stand_ins.get(buffer, buffer)]

    def write(self, buffer: Buffer, rows: NDArray[Any]) -> None:
        """Fill the start of a host buffer. The host may touch its buffers only while the workspace is idle."""
        self._on_host(buffer).owner[: rows.nbytes] = rows.view(np.uint8)

    def host_address(self, buffer: Buffer) -> int:
        """Of a host buffer, for native code to fill."""
        return self._on_host(buffer).address

    def read(self, buffer: Buffer, count: int) -> NDArray[Any]:
        """The first rows of a host buffer, which hold until the workspace is used again."""
        values = np.frombuffer(self._on_host(buffer).owner, dtype_of(buffer.row), count * buffer.slots)
        return values if buffer.slots == 1 else values.reshape(count, buffer.slots)

    def column(self, buffer: Buffer, field: str = "") -> Any:
        """A field of all rows of a device buffer, as an array of the back end, for a call to work on."""
        if (buffer, field) not in self._columns:
            kind, offset = field_of(buffer.row, field)
            shape, strides = [self.capacities[buffer.size_class]], [buffer.row_bytes * buffer.slots]
            if buffer.slots > 1:
                shape, strides = [*shape, buffer.slots], [*strides, buffer.row_bytes]
            view = self._device.array(self._memory[buffer], dtype_of(kind), tuple(shape), tuple(strides), offset)
            self._columns[buffer, field] = view
        return self._columns[buffer, field]

    def start(self, rows: Mapping[str, int], on_call: OnCall | None = None) -> None:
        """Enqueue the program, without waiting. `rows` gives the sizes of its copies."""
        self._on_call, self._failure = on_call, None
        # A graph copies whole buffers, since its sizes are frozen. That suits only batches that come near to them.
        is_steady = self._has_run and 4 * sum(rows.values()) >= sum(self.capacities[size_class] for size_class in rows)
        self._is_busy = True
        assert self._program is not None
        # Steps are prepared while those before them run, unless one thread does both.
        may_capture = self._has_run or self._program.in_place
        self._on_host(HOST_COUNTERS).owner.fill(0)
        if self.tracer and self._replays and self._device.replays_by_default:
            # Fed step by step, CPU threads would outrun Python, and the trace would show them waiting.
            self._rows = rows
            self._device.capture(self._enqueue, self._streams[: self._program.streams])()
        elif self._replays and may_capture and not self._bus and not self.tracer and self._device.replays_any_part:
            self._rows, first = rows, self._program.after_uploads
            self._graph = self._graph or self._device.capture(partial(self._enqueue, first), [])
            self._enqueue(0, first)
            self._graph()
        elif self._replays and is_steady and not self.tracer and not self._bus and self._can_capture:
            if self._graph is None:
                self._rows = self.capacities
                self._graph = self._device.capture(self._enqueue, self._streams[: self._program.streams])
            self._graph()
        else:
            self._rows = rows
            self._enqueue()
        self._device.record(self._done, self._streams[MAIN_STREAM])

    def series(self, device: CpuDevice) -> Series:
        """Return the steps of a program that works in place, for a convoy."""
        self._series = self._series or device.series_of(self._enqueue)
        return self._series

    def wait(self) -> NDArray[Any]:
        """Wait until the workspace is idle, and return the counters."""
        self._device.synchronize(self._done)
        self._is_busy, self._on_call = False, None
        if self.tracer:
            self.tracer.collect(self.number)
        if failure := self._failure:
            self._failure = None
            raise failure
        assert self._program is not None
        return self.read(HOST_COUNTERS, len(self._program.plan.counter_classes))

    def settle(self) -> None:
        """Wait for a batch that nobody will collect, even one that was only partly enqueued."""
        if self._is_busy:
            for stream in [*self._streams, *(self._bus or ())[1:]]:
                self._device.record(self._done, stream)
                self._device.synchronize(self._done)
            self._is_busy = False

    def fetch(self, counters: NDArray[Any], known: Mapping[str, int]) -> dict[Buffer, NDArray[Any]]:
        """Copy the plan's results to the host."""
        assert self._program is not None
        counts = {
            copy: int(counters["at"][copy.count.row]) if copy.count else known[copy.source.size_class]
            for copy in self._program.plan.results
        }
        if not self._program.in_place:
            self._is_busy = True
            for copy, count in counts.items():
                self._traced(Run(MAIN_STREAM, (copy,)), partial(self._copy, copy, self.main_stream, count))()
            self._device.record(self._done, self._streams[MAIN_STREAM])
            self.wait()
        return {copy.source: self.read(copy.target, count) for copy, count in counts.items()}

    def _enqueue(self, first: int = 0, end: int | None = None) -> None:
        # The first time, each step is prepared while those before it already run.
        assert self._program is not None
        for number, action in enumerate(self._actions[first:end], first):
            if not action:
                action = self._actions[number] = self._prepare(self._program.operations[number])
            action()
        self._has_run = True

    @property
    def _can_capture(self) -> bool:
        assert self._program is not None
        return not (self._device.is_gpu and self._program.plan.has_calls)

    def _call(self, step: Call) -> None:
        """What it raises, `wait` does. Later calls of the batch are left out, and their rows count as not written."""
        try:
            begin, end = (int(self.column(COUNTERS, "at")[counter.row]) for counter in (step.rows.begin, step.rows.end))
            if self._on_call and begin < end and not self._failure:
                self._on_call(step.subject, slice(begin, end), self)
        except BaseException as error:
            self._failure = error

    def _stream(self, number: int) -> Stream:
        return self._bus.stream if self._bus and number == BUS else self._streams[number]

    def _prepare(self, operation: Operation) -> Action:
        stream = self._stream(operation.stream)
        if isinstance(operation, Record):
            return partial(self._device.record, self._events[operation.event], stream)
        if isinstance(operation, Wait):
            return partial(self._device.wait, self._events[operation.event], stream)
        if isinstance(operation.steps[0], Copy):
            copies = [step for step in operation.steps if isinstance(step, Copy)]
            # Each has its own times in a trace.
            actions = [
                self._traced(Run(operation.stream, (copy,)), partial(self._copy, copy, stream)) for copy in copies
            ]
            return actions[0] if len(actions) == 1 else partial(_in_turn, actions)
        if isinstance(call := operation.steps[0], Call):
            return self._traced(operation, self._device.prepare_call(partial(self._call, call), stream))
        bundle = []
        for member, step in enumerate(operation.steps):
            assert isinstance(step, Launch)
            own = self._packed[self._arguments.spans[step]]
            if (place := self._arguments.scratch_at.get(step)) and _SCRATCH in self._memory:
                start = (operation.stream * LARGEST_BUNDLE + member) * self._device.scratch_bytes
                own = own[:place] + _pack_pointer(self._memory[_SCRATCH].address + start) + own[place + 8 :]
            bundle.append(Packed(step, own, self.capacities[step.size_class]))
        return self._traced(operation, self._device.prepare(bundle, stream))

    def _traced(self, run: Run, action: Action) -> Action:
        if not self.tracer:
            return action
        assert self._program is not None
        row = self._program.feed_streams[feed_of(run.steps[0]) or ""] if run.stream == BUS else run.stream
        name = self._program.stream_names[row]
        return partial(self.tracer.enqueue, action, run.steps, self.number, row, name, self._stream(run.stream))

    def _copy(self, step: Copy, stream: Stream, count: int | None = None) -> None:
        rows = self._rows[step.source.size_class] if count is None else count
        if size := rows * step.source.slots * step.source.row_bytes:
            seconds = size / self._bus.bytes_per_second if self._bus and step.feed else 0.0
            target, source = self._memory[step.target], self._memory[step.source]
            self._device.copy(target, source, size, step.target.on_host, stream, seconds)

    def _pack(self) -> None:
        assert self._program is not None
        self._arguments = arguments_of(self._program.plan)
        addresses = {buffer: memory.address for buffer, memory in self._memory.items() if not buffer.on_host}
        self._packed = self._arguments.packed(addresses, self.capacities)


def _in_turn(actions: list[Action]) -> None:
    for action in actions:
        action()
