"""A stand-in for the calls of CuPy that the CUDA back end makes, on an emulated GPU.

Where CuPy is installed and finds no device, each kind of call is first tried on it: it checks the arguments before
it asks the driver, so a bad call raises TypeError or OverflowError, and a good one RuntimeError.
"""

import ctypes
import itertools
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

from emulated_arrays import array_module
from emulated_gpu import TO_DEVICE, TO_HOST, CudaError, Queue

ARCHITECTURES = (75, 80, 90)

tried = set()
"""The name of each call that the real CuPy has seen, and the types of its arguments."""


@cache
def real_cuda():
    try:
        import cupy
    except ImportError:
        return None
    return None if cupy.cuda.is_available() else cupy.cuda


def _real_stream(cuda):
    stream = cuda.Stream.__new__(cuda.Stream)
    stream.ptr, stream._foreign_stream_ref = cuda.runtime.streamPerThread, None  # which it does not destroy
    stream._graph_host_funcargs = []
    return stream


_REAL = {
    "Stream": lambda cuda: _real_stream(cuda).__init__,
    "Stream.synchronize": lambda cuda: _real_stream(cuda).synchronize,
    "Stream.begin_capture": lambda cuda: _real_stream(cuda).begin_capture,
    "Stream.end_capture": lambda cuda: _real_stream(cuda).end_capture,
    "Graph.launch": lambda cuda: cuda.Graph.__new__(cuda.Graph).launch,
    "Module.load": lambda cuda: cuda.Module().load,
    "Module.get_function": lambda cuda: cuda.Module().get_function,
    "Function": lambda cuda: cuda.Function.__new__(cuda.Function),
}


def try_on_real(name, *args, **kwargs):
    flat = [item for arg in args for item in (arg if isinstance(arg, tuple) else [arg])]
    kind = name, *(getattr(arg, "dtype", type(arg).__name__) for arg in flat), *kwargs
    if kind in tried or not (cuda := real_cuda()):
        return
    first, _, second = name.partition(".")
    call = (
        _REAL[name](cuda)
        if name in _REAL
        else getattr(getattr(cuda, first), second)
        if second
        else getattr(cuda, first)
    )
    with suppress(RuntimeError):
        call(*args, **kwargs)
    tried.add(kind)


def _module(module_name, /, **members):
    def checked(name, call):
        return lambda *args, **kwargs: (try_on_real(f"{module_name}.{name}", *args, **kwargs), call(*args, **kwargs))[1]

    if cuda := real_cuda():
        constants = {name: value for name, value in members.items() if not callable(value)}
        assert constants == {name: getattr(getattr(cuda, module_name), name) for name in constants}
    return SimpleNamespace(**{name: checked(name, it) if callable(it) else it for name, it in members.items()})


def stand_in(gpu):
    """What takes the place of the module `cupy`."""
    queues, function_names, handles = {}, {}, itertools.count(1000)

    def new_queue():
        gpu.check()
        queues[handle := next(handles)] = Queue()
        return handle

    class Block:
        ptr = 0

        def __init__(self, size):
            try_on_real(type(self).__name__, size)
            self.ptr, self.size = gpu.allocate(size, isinstance(self, PinnedMemory)), size

        def __del__(self):
            if self.ptr:
                gpu.free(self.ptr)

    class Memory(Block):
        pass

    class PinnedMemory(Block):
        pass

    def pinned_pointer(memory, offset):
        pointer = (ctypes.c_char * (memory.size - offset)).from_address(memory.ptr + offset)
        pointer.mem, pointer.ptr = memory, memory.ptr + offset
        return pointer

    class Stream:
        def __init__(self, **flags):
            try_on_real("Stream", **flags)
            assert flags["non_blocking"], "it would wait for the null stream"
            self.ptr = new_queue()
            gpu.streams += 1

        def synchronize(self):
            try_on_real("Stream.synchronize")
            gpu.synchronize(queues[self.ptr])

        def __enter__(self):
            gpu.thread.stream = queues[self.ptr]

        def __exit__(self, *_):
            gpu.thread.stream = None

        def begin_capture(self):
            try_on_real("Stream.begin_capture")
            gpu.begin_capture(queues[self.ptr])

        def end_capture(self):
            try_on_real("Stream.end_capture")
            nodes = gpu.end_capture(queues[self.ptr])

            def launch(stream):
                try_on_real("Graph.launch", stream)
                gpu.launch_graph(nodes, queues[stream.ptr])

            return SimpleNamespace(launch=launch)

    timed = set()

    class Event:
        def __init__(self, **flags):
            try_on_real("Event", **flags)
            self.ptr = new_queue()
            timed.update([] if flags.get("disable_timing") else [self.ptr])

    def elapsed(*events):
        if not timed.issuperset(events):
            raise CudaError("cudaErrorInvalidResourceHandle: the event has no timing")
        first, second = (queues[event] for event in events)
        if not all(event.tail and event.tail[0].is_done for event in (first, second)):
            raise CudaError("cudaErrorNotReady")
        return (second.time - first.time) / 1000

    class Function:
        def __init__(self, name):
            self.name, self.ptr = name, next(handles)
            function_names[self.ptr] = name

        def __call__(self, grid, block, arguments, *, stream):
            try_on_real("Function", grid, block, arguments, stream=stream)
            (packed,) = arguments
            gpu.launch(self.name, grid, *block, packed.tobytes(), queues[stream.ptr])

    class Module:
        def load(self, image):
            try_on_real("Module.load", image)
            gpu.check(needs_context=True)
            kind, _, number = image.decode().partition("_")
            fits = int(number) <= gpu.capability if kind == "ptx" else number == f"{gpu.capability}\0"
            if not fits:
                raise CudaError("CUDA_ERROR_NO_BINARY_FOR_GPU")

        def get_function(self, name):
            try_on_real("Module.get_function", name)
            gpu.check(needs_context=True)
            if name not in gpu.kernels.argument_bytes:
                raise CudaError("CUDA_ERROR_NOT_FOUND")
            return Function(name)

    def set_device(number):
        gpu.thread.device, gpu.thread.has_context = number, True

    def properties(_):
        major, minor = divmod(gpu.capability, 10)
        return {"name": b"Emulated", "major": major, "minor": minor, "multiProcessorCount": gpu.multiprocessors}

    def occupancy(function, _shared, limit):
        gpu.check(needs_context=True)
        return gpu.occupancy(function_names[function], limit)

    gpu.thread.device = 1
    runtime = _module(
        "runtime",
        memcpyHostToDevice=TO_DEVICE,
        memcpyDeviceToHost=TO_HOST,
        getDeviceCount=lambda: 2,
        getDevice=lambda: getattr(gpu.thread, "device", 0),
        setDevice=set_device,
        getDeviceProperties=properties,
        free=lambda _: gpu.check(),
        memGetInfo=lambda: (gpu.memory - gpu.used, gpu.memory),
        memcpyAsync=lambda target, source, size, kind, stream: gpu.copy(target, source, size, kind, queues[stream]),
        memsetAsync=lambda target, byte, size, stream: gpu.fill(target, byte, size, queues[stream]),
        eventRecord=lambda event, stream: gpu.record(queues[event], queues[stream]),
        streamWaitEvent=lambda stream, event: gpu.wait(queues[event], queues[stream]),
        eventSynchronize=lambda event: gpu.synchronize(queues[event]),
        eventElapsedTime=elapsed,
    )
    ranges = []
    nvtx = _module("nvtx", RangePush=ranges.append, RangePop=lambda: ranges.append(None))
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=_module("driver", occupancyMaxPotentialBlockSize=occupancy),
        nvtx=nvtx,
        nvrtc=_compiler(),
        Memory=Memory,
        MemoryPointer=lambda memory, offset: SimpleNamespace(mem=memory, offset=offset),
        PinnedMemory=PinnedMemory,
        PinnedMemoryPointer=real_cuda().PinnedMemoryPointer if real_cuda() else pinned_pointer,
        Stream=Stream,
        Event=Event,
        Module=Module,
    )
    cupy = array_module(gpu)
    cupy.cuda, cupy.ranges, cupy.queues = cuda, ranges, queues
    return cupy


def _compiler():
    """Its images only name their target. The real NVRTC has tests of its own."""
    targets = []

    def compile_program(_, options):
        kind, _, number = options[0].removeprefix("-arch=").partition("_")
        if int(number) not in ARCHITECTURES:
            raise CudaError("NVRTC_ERROR_INVALID_OPTION")
        targets.append((kind, number))

    def cubin(_):
        if targets[-1][0] != "sm":
            raise RuntimeError("cubin is requested, but the real arch (sm_XX) is not provided")
        return f"cubin_{targets[-1][1]}".encode()

    return SimpleNamespace(
        targets=targets,
        NVRTCError=CudaError,
        getVersion=lambda: (13, 0),
        getSupportedArchs=lambda: ARCHITECTURES,
        createProgram=lambda *_: 1,
        compileProgram=compile_program,
        getProgramLog=lambda _: "",
        getPTX=lambda _: f"ptx_{targets[-1][1]}".encode(),
        getCUBIN=cubin,
        destroyProgram=lambda _: None,
    )
