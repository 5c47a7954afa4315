"""The CPU back end: streams and events on a pool of native threads, which take the GIL only to call a filter.

One thread alone is the caller's: nothing runs until it waits.
"""

import atexit
import ctypes
import math
import os
import struct
import time
import weakref
from collections import deque
from collections.abc import Sequence
from ctypes import c_char_p, c_void_p
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.runtime._device import CLOSED, Action, Device, Event, EventFlags, Memory, Packed, Stream
from tracker.runtime._library import host_library
from tracker.runtime._memory import available_memory
from tracker.runtime._plan import ALIGNMENT, Launch

_pack_operation = struct.Struct("=iiQQqq").pack
_LAUNCH, _COPY, _RECORD, _WAIT, _LOOP, _CALL, _SERIES = range(7)
_STOPPED, _OUT_OF_MEMORY = -2, -1
_POLL_MILLISECONDS = 100  # so that Python sees Ctrl-C
_MEMORY_SECONDS = 1.0  # A reading of the free memory opens up to a dozen files, so it serves for this long.
_NO_THREAD = "no thread can be started; check `ulimit -u` and the memory limit"

Loop = tuple[str, int, bytes]
"""A host loop of kernels/cpu_entries.cpp, the number of its items, and its arguments."""


class Series(NamedTuple):
    """Operations as the executor takes them."""

    operations: bytes
    length: int
    arguments: bytes = b""
    """The operations of loops point into this."""


def address_of(memory: NDArray[Any] | bytes) -> int:
    if isinstance(memory, bytes):
        return c_void_p.from_buffer(c_char_p(memory)).value or 0
    return memory.ctypes.data


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(asked: int | None) -> int:
    """Threads that share a step wait for each other, so more of them than cores only cost."""
    return min(int(asked or core_count()), core_count())


class CpuDevice(Device):
    name = "cpu"
    replays_by_default = True
    replays_any_part = True
    array_module = np
    convoy_batch_size = 20_000
    """A batch of so many hits stays in the cache."""

    def __init__(self, threads: int) -> None:
        self.description = f"{threads} thread{'s' * (threads > 1)}"
        # Outside a convoy, one Python thread has to feed all the others.
        self.batch_size = self.convoy_batch_size if threads == 1 else 32_000 * max(1, threads // 8)
        # A second batch would only take one thread's cache from the first.
        self.parallel_batches = 1 if threads == 1 else threads + 1 + threads // 4
        self.overlaps = threads > 1
        self._process = os.getpid()
        self._library, self._executor = self._start(threads)
        if not self._executor:
            raise TrackerError(_NO_THREAD)
        self._captured: list[bytes] | None = None
        self._available, self._available_until = 0, -math.inf
        self._kernels: dict[str, int] = {}
        # Held for the native threads, and let go only once they have stopped.
        self._memories: set[Memory] = set()
        self._arguments: dict[tuple[Launch, Stream], bytes] = {}
        self.kept_alive: deque[object] = deque()
        """This keeps all else alive that enqueued operations point to."""
        held = self._memories, self._arguments, self.kept_alive
        weakref.finalize(self, _destroy, self._library, self._executor, *held).atexit = False
        _devices.add(self)
        self._loop_stream = self._library.tracker_add_stream(self._executor, 0)
        self._loops_done = _pack_operation(_RECORD, self._loop_stream, 0, 0, self.create_event(EventFlags.PLAIN), 0)

    def _start(self, threads: int) -> tuple[ctypes.CDLL, int]:
        return host_library(), host_library().tracker_start(threads)

    def run_loops(self, *loops: Loop) -> None:
        """One after another, on the native threads and ahead of their other work. It returns when they end."""
        if self.overlaps and os.getpid() != self._process:
            raise TrackerError("a Pipeline's threads do not survive a fork; make one in the child process")
        series = self.series_of_loops(loops, self._loop_stream)
        _check(self._library.tracker_run(self._executor, series.operations + self._loops_done, len(loops) + 1))

    def series_of_loops(self, loops: Sequence[Loop], stream: Stream) -> Series:
        arguments = b"".join(own for _, _, own in loops)
        operations, address = [], address_of(arguments)
        for name, items, own in loops:
            operations.append(_pack_operation(_LOOP, stream, self._kernel(name, own), address, items, 0))
            address += len(own)
        return Series(b"".join(operations), len(loops), arguments)

    def series_of(self, enqueue: Action) -> Series:
        """Note what `enqueue` does, without running it."""
        captured: list[bytes] = []
        self._captured = captured
        try:
            enqueue()
        finally:
            self._captured = None
        return Series(b"".join(captured), len(captured))

    def submit(self, series: Series) -> None:
        """Enqueue each operation on its own stream. The series must be kept until they have run."""
        self._library.tracker_submit(self._executor, series.operations, series.length)

    def submit_as_one(self, series: Series, stream: Stream, halt: int) -> None:
        """Enqueue launches and loops that one thread takes together. It drops the rest once the int at the address
        `halt` is set."""
        self._submit(_pack_operation(_SERIES, stream, halt, address_of(series.operations), series.length, 0))

    def is_current(self) -> bool:
        return self._library is host_library()

    def available_memory(self) -> int:
        if time.monotonic() >= self._available_until:
            self._available, self._available_until = available_memory(), time.monotonic() + _MEMORY_SECONDS
        return self._available

    def allocate(self, size: int, on_host: bool) -> Memory:
        array = np.empty(size + ALIGNMENT - 1, np.uint8)
        array = array[-address_of(array) % ALIGNMENT :][:size]
        memory = Memory(array.ctypes.data, size, array)
        self._memories.add(memory)
        self._available_until = -math.inf
        return memory

    def free(self, memory: Memory) -> None:
        self._memories.discard(memory)
        self._available_until = -math.inf

    def create_stream(self, group: int) -> Stream:
        return self._library.tracker_add_stream(self._executor, group + 1)

    def create_bus(self) -> Stream:
        if (stream := self._library.tracker_add_bus(self._executor)) < 0:
            raise TrackerError(_NO_THREAD)
        return stream

    def create_event(self, flags: EventFlags) -> Event:
        return self._library.tracker_add_event(self._executor)

    def prepare(self, bundle: Sequence[Packed], stream: Stream) -> Action:
        ((step, arguments, _),) = bundle
        self._arguments[step, stream] = arguments
        kernel = self._kernel(step.kernel, arguments)
        return partial(self._submit, _pack_operation(_LAUNCH, stream, kernel, address_of(arguments), 0, 0))

    def prepare_call(self, function: Action, stream: Stream) -> Action:
        _functions[id(function)] = function
        native = ctypes.cast(_NATIVE_CALL, c_void_p).value
        return lambda: self._submit(_pack_operation(_CALL, stream, native, 0, id(function), 0))

    def array(self, memory: Memory, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        return np.ndarray(shape, dtype, memory.owner, offset, strides)

    def copy(
        self, target: Memory, source: Memory, size: int, to_host: bool, stream: Stream, seconds: float = 0.0
    ) -> None:
        self._submit(_pack_operation(_COPY, stream, target.address, source.address, size, round(1e9 * seconds)))

    def record(self, event: Event, stream: Stream) -> None:
        self._submit(_pack_operation(_RECORD, stream, 0, 0, event, 0))

    def wait(self, event: Event, stream: Stream) -> None:
        self._submit(_pack_operation(_WAIT, stream, 0, 0, event, 0))

    def synchronize(self, event: Event) -> None:
        while not (state := self._library.tracker_synchronize(self._executor, event, _POLL_MILLISECONDS)):
            pass
        _check(state)

    def seconds_between(self, first: Event, second: Event) -> float:
        return float(self._library.tracker_seconds_between(self._executor, first, second))

    def capture(self, enqueue: Action, streams: Sequence[Stream]) -> Action:
        return partial(self.submit, self.series_of(enqueue))

    def cancel(self) -> None:
        self._library.tracker_stop(self._executor)

    def close(self) -> None:
        self.cancel()
        self._memories.clear()
        self._arguments.clear()
        self.kept_alive.clear()

    def _kernel(self, name: str, arguments: bytes) -> int:
        if name not in self._kernels:
            if not (kernel := host_library().tracker_find_kernel(name.encode(), len(arguments))):
                raise TrackerError(f"the built kernel {name} differs from its source; rebuild: pip install .")
            self._kernels[name] = kernel
        return self._kernels[name]

    def _submit(self, operation: bytes) -> None:
        if self._captured is None:
            self._library.tracker_submit(self._executor, operation, 1)
        else:
            self._captured.append(operation)


# By weak reference, so that a device that nobody closes can still be collected.
_functions: weakref.WeakValueDictionary[int, Action] = weakref.WeakValueDictionary()


def _call(key: int) -> None:
    if function := _functions.get(key):
        function()


_NATIVE_CALL = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_call)


def _check(state: int) -> None:
    if state == _STOPPED:
        raise TrackerError(CLOSED)
    if state == _OUT_OF_MEMORY:
        raise MemoryError


def _destroy(library: ctypes.CDLL, executor: int, *_held: object) -> None:
    library.tracker_destroy(executor)


_devices: weakref.WeakSet[CpuDevice] = weakref.WeakSet()


@atexit.register
def _stop_threads() -> None:
    """Before Python frees their memory. The executors stay, since a daemon thread may be waiting on one."""
    for device in list(_devices):
        device.cancel()
