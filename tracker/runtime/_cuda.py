"""The CUDA back end, on CuPy's low-level calls alone: its arrays and memory pools know only one stream."""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tracker.errors import TrackerError
from tracker.runtime._device import Action, Device, Event, EventFlags, Memory, Packed, Stream
from tracker.runtime._layouts import LARGEST_BUNDLE, bundle_size, has_trait, kernel_shapes, packer_of
from tracker.runtime._nvrtc import cached_image

_WARP = 32
_MAX_BLOCK = 256  # as in cuda_entries.h
_MAX_GRID = 4096
_WAVES = 4  # blocks for each that is resident, so that a slow one does not hold up the rest
_SCRATCH_BYTES = 4 * _MAX_GRID  # for one member of a bundle
_QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"
_DEFAULT_QUEUES, _MOST_QUEUES = 8, 32
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class NoGpuError(TrackerError):
    """The message says why CUDA cannot be used."""


def launch_shape(capacity: int, multiprocessors: int, best_block: int, resident_blocks: int) -> tuple[int, int]:
    """The grid and the block size for up to `capacity` threads. Few get small blocks, to spread them out."""
    block = best_block
    while block > _WARP and capacity < block * multiprocessors:
        block = max(block // (2 * _WARP), 1) * _WARP
    return max(1, min(-(-capacity // block), _WAVES * resident_blocks, _MAX_GRID)), block


def _as_argument(struct: bytes) -> tuple[np.void]:
    # CuPy converts a plain void scalar in a microsecond, and a structured one in many.
    return (np.frombuffer(struct, f"V{len(struct)}").copy()[0],)


def _explained(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Once a kernel has faulted, whichever call comes next reports it. CuPy's errors are all RuntimeErrors."""

    @wraps(call)
    def explained(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return call(*args, **kwargs)
        except RuntimeError as error:
            raise TrackerError(f"the GPU failed ({error}); --backend cpu gives the same result") from None

    return explained


def _ask_for_queues() -> int:
    """How many hardware queues the driver will have. It reads the variable when it starts."""
    if _QUEUES not in os.environ:
        if _has_driver_started():
            return _DEFAULT_QUEUES
        os.environ[_QUEUES] = str(_MOST_QUEUES)
    wanted = os.environ[_QUEUES].strip()
    return min(int(wanted), _MOST_QUEUES) if wanted.isdecimal() and int(wanted) else _DEFAULT_QUEUES


def _has_driver_started() -> bool:
    """Until it has, this call fails with CUDA_ERROR_NOT_INITIALIZED."""
    try:
        return not ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    except OSError:
        return False


def _import_cupy() -> Any:
    """The import is slow, so what plainly rules out a GPU is looked at first."""
    if "cupy" not in sys.modules:
        if not importlib.util.find_spec("cupy"):
            raise NoGpuError("CuPy is not installed; the extras cuda12 and cuda13 add it")
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise NoGpuError("no usable GPU (no NVIDIA driver: libcuda.so.1 cannot be loaded)") from None
    try:
        import cupy
    except Exception as error:  # a broken installation raises more than ImportError
        cause = " ".join(str(error.__cause__ or error).split())
        raise NoGpuError(f"CuPy cannot be imported ({cause}); the extras cuda12 and cuda13 add it") from None
    return cupy


class CudaDevice(Device):
    name = "cuda"
    batch_size = 2_000_000
    parallel_batches = 3
    replays_by_default = False
    is_gpu = True

    def __init__(self) -> None:
        self.array_module = _import_cupy()
        self._cuda = cuda = self.array_module.cuda
        self._runtime = cuda.runtime
        self.queues = _ask_for_queues()
        try:
            # First of all calls, since it alone says why there is no device.
            if not cuda.runtime.getDeviceCount():
                raise RuntimeError("no device is visible")
            self._number = cuda.runtime.getDevice()
            properties = cuda.runtime.getDeviceProperties(self._number)
            cuda.runtime.free(0)  # makes the context, which loading a module needs
            self._module = cuda.Module()
            self._module.load(cached_image(10 * properties["major"] + properties["minor"]))
        except (RuntimeError, OSError, TrackerError) as error:
            raise NoGpuError(f"no usable GPU ({error})") from None
        self.description = properties["name"].decode(errors="replace")
        self._multiprocessors = properties["multiProcessorCount"]
        self._entries: dict[str, tuple[list[Any], int, int]] = {}
        self._scratch: dict[Stream, Memory] = {}
        self._memories: set[Memory] = set()
        self._fork = self.create_event(EventFlags.PLAIN)

    @_explained
    def bind_thread(self) -> None:
        # Each thread has a current device of its own, and no context until it sets one.
        self._runtime.setDevice(self._number)

    @_explained
    def available_memory(self) -> int:
        return int(self._runtime.memGetInfo()[0])

    @_explained
    def allocate(self, size: int, on_host: bool) -> Memory:
        try:
            if on_host:
                pinned = self._cuda.PinnedMemoryPointer(self._cuda.PinnedMemory(size), 0)
                memory = Memory(int(pinned.ptr), size, np.frombuffer(pinned, np.uint8, size))
            else:
                block = self._cuda.Memory(size)
                memory = Memory(int(block.ptr), size, block)
        except RuntimeError as error:
            if getattr(error, "status", None) != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"the GPU driver has no {size} bytes to give ({error})") from None
        self._memories.add(memory)
        return memory

    def free(self, memory: Memory) -> None:
        self._memories.discard(memory)

    @_explained
    def create_stream(self, group: int) -> Stream:
        stream = self._cuda.Stream(non_blocking=True)
        self._scratch[stream] = self.allocate(LARGEST_BUNDLE * _SCRATCH_BYTES, on_host=False)
        return stream

    @_explained
    def create_event(self, flags: EventFlags) -> Event:
        return self._cuda.Event(block=EventFlags.BLOCKING in flags, disable_timing=EventFlags.TIMING not in flags)

    def scratch_of(self, stream: Stream, member: int) -> int:
        return self._scratch[stream].address + member * _SCRATCH_BYTES

    @_explained
    def prepare(self, bundle: Sequence[Packed], stream: Stream) -> Action:
        kernel = bundle[0].step.kernel
        threads = max(member.capacity for member in bundle) * (_WARP if has_trait(kernel, "is_teamwork") else 1)
        functions, best_block, resident_blocks = self._entries_of(kernel)
        grid, block = launch_shape(threads, self._multiprocessors, best_block, resident_blocks)
        size = bundle_size(kernel) * len(bundle[0].arguments)
        packed = _as_argument(b"".join(member.arguments for member in bundle).ljust(size, b"\0"))
        launches = [partial(function, (grid, len(bundle)), (block,), packed, stream=stream) for function in functions]

        @_explained
        def launch() -> None:
            for enqueue in launches:
                enqueue()

        return launch

    def prepare_call(self, function: Action, stream: Stream) -> Action:
        """A function that CUDA calls may not use the GPU, so the launching thread waits, and calls it itself."""

        @_explained
        def call() -> None:
            stream.synchronize()
            with stream:
                function()
            # What it has made and kept, such as a model's weights, the next call may use on another stream.
            stream.synchronize()

        return call

    def array(self, memory: Memory, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        return self.array_module.ndarray(shape, dtype, self._cuda.MemoryPointer(memory.owner, offset), strides)

    @_explained
    def copy(
        self, target: Memory, source: Memory, size: int, to_host: bool, stream: Stream, seconds: float = 0.0
    ) -> None:
        direction = self._runtime.memcpyDeviceToHost if to_host else self._runtime.memcpyHostToDevice
        if seconds:
            self._pace(0, stream)
        self._runtime.memcpyAsync(target.address, source.address, size, direction, stream.ptr)
        if seconds:
            self._pace(max(round(1e9 * seconds), 1), stream)

    @_explained
    def record(self, event: Event, stream: Stream) -> None:
        self._runtime.eventRecord(event.ptr, stream.ptr)

    @_explained
    def wait(self, event: Event, stream: Stream) -> None:
        self._runtime.streamWaitEvent(stream.ptr, event.ptr)

    @_explained
    def synchronize(self, event: Event) -> None:
        self._runtime.eventSynchronize(event.ptr)

    @_explained
    def seconds_between(self, first: Event, second: Event) -> float:
        return float(self._runtime.eventElapsedTime(first.ptr, second.ptr)) / 1000

    @_explained
    def capture(self, enqueue: Action, streams: Sequence[Stream]) -> Action:
        origin, *others = streams
        origin.begin_capture()
        try:
            self.record(self._fork, origin)
            for stream in others:
                self.wait(self._fork, stream)
            enqueue()
            # A capture fails unless every stream has come back, even one that had nothing to do.
            for stream in others:
                self.record(self._fork, stream)
                self.wait(self._fork, origin)
        except BaseException:
            with suppress(RuntimeError):
                origin.end_capture()
            raise
        return partial(_explained(origin.end_capture().launch), origin)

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
        for stream in self._scratch:
            # A fault has been reported where it was met.
            with suppress(RuntimeError):
                stream.synchronize()
        self._scratch.clear()
        self._memories.clear()

    def _pace(self, nanoseconds: int, stream: Stream) -> None:
        packed = _as_argument(packer_of("Pace")(self.scratch_of(stream, 0), nanoseconds))
        self._module.get_function("Pace_map")((1, 1), (_WARP,), packed, stream=stream)

    def _entries_of(self, kernel: str) -> tuple[list[Any], int, int]:
        """Its functions, the best block size for the first, which does the work, and how many such are resident."""
        if kernel not in self._entries:
            suffixes = ["map"] if kernel_shapes()[kernel] == "MAP" else ["count", "fill"]
            functions = [self._module.get_function(f"{kernel}_{suffix}") for suffix in suffixes]
            resident, block = self._cuda.driver.occupancyMaxPotentialBlockSize(functions[0].ptr, 0, _MAX_BLOCK)
            self._entries[kernel] = functions, block, resident
        return self._entries[kernel]
