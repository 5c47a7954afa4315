"""The CUDA back end, on CuPy's low-level calls alone: its arrays and memory pools know only one stream."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tracker.errors import TrackerError
from tracker.runtime._card import MOST_QUEUES, QUEUES_VARIABLE, current_card
from tracker.runtime._device import Action, Device, Event, EventFlags, Memory, Packed, Stream
from tracker.runtime._handles import Handle, PinnedHandle, StreamHandle, give_back
from tracker.runtime._layouts import bundle_size, has_trait, packer_of

_WARP = 32
_MAX_GRID = 4096
_WAVES = 4  # blocks for each that is resident, so that a slow one does not hold up the rest
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Owner = TypeVar("_Owner", bound=Handle)


def launch_shape(capacity: int, multiprocessors: int, best_block: int, resident_blocks: int) -> tuple[int, int]:
    """The grid and the block size for up to `capacity` threads. Few get small blocks, to spread them out."""
    block = best_block
    while block > _WARP and capacity < block * multiprocessors:
        block = max(block // (2 * _WARP), 1) * _WARP
    return max(1, min(-(-capacity // block), _WAVES * resident_blocks, _MAX_GRID)), block


def _explained(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Once a kernel has faulted, whichever call comes next reports it. CuPy's errors are all RuntimeErrors."""

    @wraps(call)
    def explained(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return call(*args, **kwargs)
        except RuntimeError as error:
            raise TrackerError(f"the GPU failed ({error}); --backend cpu gives the same result") from None

    return explained


class CudaDevice(Device):
    name = "cuda"
    batch_size = 2_000_000
    parallel_batches = 3
    replays_by_default = False
    most_streams = MOST_QUEUES
    scratch_bytes = 4 * _MAX_GRID
    is_gpu = True

    def __init__(self) -> None:
        self._card = card = current_card()
        self.array_module, self.description = card.cupy, card.name
        self._cuda, self._runtime = card.cupy.cuda, card.cupy.cuda.runtime
        if card.queues < MOST_QUEUES:
            self.caveat = (
                f"its streams share {card.queues} of {MOST_QUEUES} hardware queues; "
                f"set {QUEUES_VARIABLE}={MOST_QUEUES} before CUDA starts to have all"
            )
        self._streams: list[Stream] = []
        self._handles: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._memories: set[Memory] = set()

    @_explained
    def is_current(self) -> bool:
        return bool(self._runtime.getDevice() == self._card.number)

    @_explained
    def bind_thread(self) -> None:
        # Each thread has a current device of its own, and no context until it sets one.
        self._runtime.setDevice(self._card.number)

    @_explained
    def available_memory(self) -> int:
        return int(self._runtime.memGetInfo()[0])

    def pooled_bytes(self) -> int:
        return int(self._card.pool.free_bytes())

    @_explained
    def allocate(self, size: int, on_host: bool) -> Memory:
        try:
            if on_host:
                pinned = PinnedHandle(self._runtime.hostAlloc(size, 0), size, self._runtime.freeHost)
                memory = Memory(pinned.pointer, size, np.asarray(pinned))
            else:
                block = Handle(self._runtime.malloc(size), self._runtime.free)
                memory = Memory(block.pointer, size, block)
        except RuntimeError as error:
            if getattr(error, "status", None) != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"the GPU driver has no {size} bytes to give ({error})") from None
        self._memories.add(memory)
        return memory

    def free(self, memory: Memory) -> None:
        self._memories.discard(memory)
        # Pinned memory goes with its last view, since the host may still be reading a result.
        if isinstance(memory.owner, Handle):
            memory.owner.close()

    @_explained
    def create_stream(self, group: int) -> Stream:
        pointer = self._runtime.streamCreateWithPriority(self._runtime.streamNonBlocking, 0)
        self._streams.append(self._own(StreamHandle(pointer, self._runtime.streamDestroy)))
        return self._streams[-1]

    @_explained
    def create_event(self, flags: EventFlags) -> Event:
        runtime = self._runtime
        bits = runtime.eventBlockingSync if EventFlags.BLOCKING in flags else 0
        bits |= 0 if EventFlags.TIMING in flags else runtime.eventDisableTiming
        return self._own(Handle(runtime.eventCreateWithFlags(bits), runtime.eventDestroy))

    @_explained
    def prepare(self, bundle: Sequence[Packed], stream: Stream) -> Action:
        kernel = bundle[0].step.kernel
        threads = max(member.capacity for member in bundle) * (_WARP if has_trait(kernel, "is_teamwork") else 1)
        function, best_block, resident_blocks = self._card.entry(kernel)
        grid, block = launch_shape(threads, self._card.multiprocessors, best_block, resident_blocks)
        size = bundle_size(kernel) * len(bundle[0].arguments)
        arguments = b"".join(member.arguments for member in bundle).ljust(size, b"\0")
        return self._launcher(function, (grid, len(bundle)), block, arguments, stream)

    @_explained
    def prepare_call(self, function: Action, stream: Stream) -> Action:
        """A function that CUDA calls may not use the GPU, so the launching thread waits, and calls it itself."""
        own, pool = self._call_stream, self._card.pool

        @_explained
        def call() -> None:
            self._runtime.streamSynchronize(stream.pointer)
            with own, self._cuda.using_allocator(pool.malloc):
                function()
            self._runtime.streamSynchronize(own.ptr)

        return call

    def array(self, memory: Memory, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        whole = self._cuda.UnownedMemory(memory.address, memory.size, memory.owner, self._card.number)
        return self.array_module.ndarray(shape, dtype, self._cuda.MemoryPointer(whole, offset), strides)

    @_explained
    def copy(
        self, target: Memory, source: Memory, size: int, to_host: bool, stream: Stream, seconds: float = 0.0
    ) -> None:
        direction = self._runtime.memcpyDeviceToHost if to_host else self._runtime.memcpyHostToDevice
        if seconds:
            self._pace(0, stream)
        self._runtime.memcpyAsync(target.address, source.address, size, direction, stream.pointer)
        if seconds:
            self._pace(max(round(1e9 * seconds), 1), stream)

    @_explained
    def record(self, event: Event, stream: Stream) -> None:
        self._runtime.eventRecord(event.pointer, stream.pointer)

    @_explained
    def wait(self, event: Event, stream: Stream) -> None:
        self._runtime.streamWaitEvent(stream.pointer, event.pointer)

    @_explained
    def synchronize(self, event: Event) -> None:
        self._runtime.eventSynchronize(event.pointer)

    @_explained
    def seconds_between(self, first: Event, second: Event) -> float:
        return float(self._runtime.eventElapsedTime(first.pointer, second.pointer)) / 1000

    @_explained
    def capture(self, enqueue: Action, streams: Sequence[Stream]) -> Action:
        runtime, (origin, *others) = self._runtime, streams
        fork = self._fork
        runtime.streamBeginCapture(origin.pointer)
        try:
            self.record(fork, origin)
            for stream in others:
                self.wait(fork, stream)
            enqueue()
            # A capture fails unless every stream has come back, even one that had nothing to do.
            for stream in others:
                self.record(fork, stream)
                self.wait(fork, origin)
        except BaseException:
            with suppress(RuntimeError):
                runtime.graphDestroy(runtime.streamEndCapture(origin.pointer))
            raise
        captured = Handle(runtime.streamEndCapture(origin.pointer), runtime.graphDestroy)
        graph = self._own(Handle(runtime.graphInstantiate(captured.pointer), runtime.graphExecDestroy))
        return _explained(lambda: runtime.graphLaunch(graph.pointer, origin.pointer))

    @contextmanager
    def annotate(self, label: str) -> Iterator[None]:
        nvtx = self._cuda.nvtx
        if not hasattr(nvtx, "RangePush"):  # CuPy can be built without it
            yield
            return
        nvtx.RangePush(label)
        try:
            yield
        finally:
            nvtx.RangePop()

    def close(self) -> None:
        while self._streams:
            give_back(self._runtime.streamSynchronize, self._streams.pop().pointer)
        if "_call_stream" in vars(self):
            self._card.empty_pool()
        for handle in list(self._handles):
            handle.close()
        for memory in list(self._memories):
            self.free(memory)

    def _own(self, handle: _Owner) -> _Owner:
        self._handles.add(handle)
        return handle

    @cached_property
    def _fork(self) -> Event:
        return self.create_event(EventFlags.PLAIN)

    @cached_property
    def _call_stream(self) -> Any:
        """One for all calls, since a pool keeps the memory of each stream apart."""
        return self._cuda.Stream.from_external(self.create_stream(0))

    @cached_property
    def _clock(self) -> Memory:
        """Slowed copies take turns, so one serves all."""
        return self.allocate(8, on_host=False)

    def _pace(self, nanoseconds: int, stream: Stream) -> None:
        arguments = packer_of("Pace", "began nanoseconds")(self._clock.address, nanoseconds)
        self._launcher(self._card.entry("Pace").function, (1, 1), _WARP, arguments, stream)()

    def _launcher(self, function: int, grid: tuple[int, int], block: int, arguments: bytes, stream: Stream) -> Action:
        """For a function that takes one struct."""
        parameters, launch = ctypes.c_char_p(arguments), self._cuda.driver.launchKernel
        fixed = function, *grid, 1, block, 1, 1, 0, stream.pointer
        return _explained(lambda: launch(*fixed, ctypes.addressof(parameters), 0))
