"""The CPU back end: streams and events on a pool of native threads, which never take the GIL."""

import atexit
import ctypes
import os
import struct
import weakref
from collections.abc import Sequence

import numpy as np

from tracker._errors import TrackerError
from tracker._memory import available_memory
from tracker.runtime._device import CLOSED, Action, Device, Event, EventFlags, Memory, Stream
from tracker.runtime._library import host_library
from tracker.runtime._plan import Launch

_pack_operation = struct.Struct("=iiQQq").pack
_LAUNCH, _COPY, _RECORD, _WAIT = range(4)
_STOPPED, _OUT_OF_MEMORY = -2, -1
_POLL_MILLISECONDS = 100  # so that Python sees Ctrl-C


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuDevice(Device):
    name = "cpu"
    replays_by_default = True

    def __init__(self, threads: int, row_limit: int, chaos_seed: int | None = None) -> None:
        """A step stops counting past `row_limit`. With a seed, order and timing are shuffled, as a test."""
        self.description = f"{threads} thread{'s' * (threads > 1)}"
        # Small batches stay in the cache, but one Python thread has to feed all the others.
        self.batch_hits = 32_000 * max(1, threads // 8)
        # A second batch would only take one thread's cache from the first.
        self.parallel_batches = 1 if threads == 1 else threads + 1 + threads // 4
        self._row_limit = row_limit
        self._library = host_library()
        self._executor = self._library.tracker_start(threads, -1 if chaos_seed is None else chaos_seed)
        if not self._executor:
            raise TrackerError("no thread can be started; check `ulimit -u` and the memory limit")
        self._captured: list[bytes] | None = None
        self._kernels: dict[str, int] = {}
        # Held for the native threads, and let go only once they have stopped.
        self._memories: set[Memory] = set()
        self._arguments: dict[tuple[Launch, Stream], ctypes.Array[ctypes.c_char]] = {}
        weakref.finalize(self, _destroy, self._library, self._executor, self._memories, self._arguments).atexit = False
        _devices.add(self)

    def available_memory(self) -> int:
        return available_memory()

    def allocate(self, size: int, on_host: bool) -> Memory:
        array = np.empty(size, np.uint8)
        memory = Memory(array.ctypes.data, size, array)
        self._memories.add(memory)
        return memory

    def free(self, memory: Memory) -> None:
        self._memories.discard(memory)

    def poison(self, memory: Memory, byte: int) -> None:
        memory.owner.fill(byte)

    def create_stream(self, group: int) -> Stream:
        return self._library.tracker_add_stream(self._executor, group)

    def create_event(self, flags: EventFlags) -> Event:
        return self._library.tracker_add_event(self._executor)

    def prepare(self, step: Launch, arguments: bytes, capacity: int, stream: Stream) -> Action:
        if step.kernel not in self._kernels:
            kernel = self._library.tracker_find_kernel(step.kernel.encode(), len(arguments))
            if not kernel:
                raise TrackerError(f"the built kernel {step.kernel} differs from its source; rebuild: pip install .")
            self._kernels[step.kernel] = kernel
        held = self._arguments[step, stream] = ctypes.create_string_buffer(arguments)
        operation = _pack_operation(
            _LAUNCH, stream, self._kernels[step.kernel], ctypes.addressof(held), self._row_limit
        )
        return lambda: self._submit(operation)

    def copy(self, target: Memory, source: Memory, size: int, to_host: bool, stream: Stream) -> None:
        self._submit(_pack_operation(_COPY, stream, target.address, source.address, size))

    def record(self, event: Event, stream: Stream) -> None:
        self._submit(_pack_operation(_RECORD, stream, 0, 0, event))

    def wait(self, event: Event, stream: Stream) -> None:
        self._submit(_pack_operation(_WAIT, stream, 0, 0, event))

    def synchronize(self, event: Event) -> None:
        while not (state := self._library.tracker_synchronize(self._executor, event, _POLL_MILLISECONDS)):
            pass
        if state == _STOPPED:
            raise TrackerError(CLOSED)
        if state == _OUT_OF_MEMORY:
            raise MemoryError

    def seconds_between(self, first: Event, second: Event) -> float:
        return float(self._library.tracker_seconds_between(self._executor, first, second))

    def capture(self, enqueue: Action, streams: Sequence[Stream]) -> Action:
        captured: list[bytes] = []
        self._captured = captured
        try:
            enqueue()
        finally:
            self._captured = None
        operations, count = b"".join(captured), len(captured)
        return lambda: self._library.tracker_submit(self._executor, operations, count)

    def cancel(self) -> None:
        self._library.tracker_stop(self._executor)

    def close(self) -> None:
        self.cancel()
        self._memories.clear()
        self._arguments.clear()

    def _submit(self, operation: bytes) -> None:
        if self._captured is None:
            self._library.tracker_submit(self._executor, operation, 1)
        else:
            self._captured.append(operation)


def _destroy(library: ctypes.CDLL, executor: int, *_held: object) -> None:
    library.tracker_destroy(executor)


_devices: weakref.WeakSet[CpuDevice] = weakref.WeakSet()


@atexit.register
def _stop_threads() -> None:
    """Before Python frees their memory. The executors stay, since a daemon thread may be waiting on one."""
    for device in list(_devices):
        device.cancel()
