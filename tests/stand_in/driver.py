"""The calls of the CUDA runtime and driver that CuPy makes, on whichever emulated GPU is plugged in."""

import atexit
import ctypes
import itertools
import re
import threading
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass
from functools import cache, partial

from stand_in import elf, redirect
from stand_in.gpu import CudaError, Queue, Status
from stand_in.ptx import entries_of, with_exact_arithmetic

_NON_BLOCKING, _NO_TIMING = 1, 2
_LAST_DEFAULT_STREAM = 2  # 0 is the null stream; 1 and 2 name the legacy one and a thread's own
_MOST_THREADS, _WARP_SIZE, _MULTIPROCESSORS, _MAJOR, _MINOR = 1, 10, 16, 75, 76  # attributes of a device

_SIGNATURES = {}


def call(*types):
    """Marks a method as the C function of its name. It returns a status, or None for success."""

    def register(method):
        _SIGNATURES[method.__name__] = ctypes.CFUNCTYPE(c_int, *types)
        return method

    return register


def _put(address, value, kind=c_int):
    kind.from_address(address).value = value


@cache
def installed():
    """Until a GPU is plugged in, CuPy finds no device."""
    from cupy._core import _accelerator
    from cupy.cuda import compiler

    # As CUPY_COMPILE_WITH_PTX=1 and CUPY_ACCELERATORS= do. Only PTX can be run here, and CUB comes as machine code.
    compiler._use_ptx = True
    _accelerator.set_routine_accelerators([])
    _accelerator.set_reduction_accelerators([])
    return Driver()


@dataclass
class _Made:
    """A stream, an event or a graph."""

    gpu: object
    kind: str
    thing: object


class Driver:
    def __init__(self):
        self.gpu = None
        self._lock, self._handles = threading.RLock(), itertools.count(0x1000, 16)
        self._made, self._owners = {}, {}
        # CuPy keeps its own kernels for as long as the process lives, so these outlive any one GPU.
        self._modules, self._functions = {}, {}
        self._texts = {status: ctypes.create_string_buffer(status.name.encode()) for status in Status}
        self._callbacks = {name: kind(partial(self._answer, name)) for name, kind in _SIGNATURES.items()}
        self._names = redirect.by_address(self._callbacks)
        for address, name in self._names.items():
            redirect.jump_to(address, self._callbacks[name])
        atexit.register(self._leave)

    def plug_in(self, gpu):
        """In place of the last one. None leaves the machine without a device."""
        self.gpu = gpu

    def queue(self, handle):
        """Of a stream or an event."""
        if (handle or 0) <= _LAST_DEFAULT_STREAM:
            return self.gpu.null_stream
        if handle not in self._made or self._made[handle].gpu is not self.gpu:
            raise CudaError(Status.INVALID_HANDLE, "it has been destroyed, or is another GPU's")
        return self._made[handle].thing

    def _answer(self, name, *arguments):
        with self._lock:
            gpu = self.gpu
            if not gpu and not re.search("Free|Destroy|Unload|Error|Version", name):
                return Status.NO_DEVICE
            try:
                if gpu:
                    gpu.note_call(name, starts_driver=bool(re.match(r"cuInit|cuda(?!\w+Version)", name)))
                return getattr(self, name)(*arguments) or 0
            except CudaError as error:
                return error.status
            except BaseException:
                traceback.print_exc()  # it cannot pass through CuPy's C code
                gpu.faults.append(f"the stand-in's {name} has raised")
                return Status.UNKNOWN

    def _leave(self):
        """Destructors still call when Python can no longer answer. After a fault they fail, as on a card."""
        for address, name in self._names.items():
            fails = self.gpu and self.gpu.fault and "Error" not in name
            redirect.always_return(address, self.gpu.fault.status if fails else 0)

    def _make(self, at, kind, thing):
        self.gpu.check()
        self._made[handle := next(self._handles)] = _Made(self.gpu, kind, thing)
        self.gpu.alive[kind] += 1
        _put(at, handle, c_void_p)

    def _destroy(self, handle):
        made = self._made.pop(handle)
        made.gpu.alive[made.kind] -= 1
        made.gpu.check_health()

    # Devices

    @call(c_uint)
    def cuInit(self, _flags):
        pass

    @call(c_void_p)
    def cuDeviceGetCount(self, count):
        return self.cudaGetDeviceCount(count) if self.gpu.environment is not None else Status.NOT_INITIALIZED

    @call(c_void_p)
    def cudaGetDeviceCount(self, count):
        _put(count, self.gpu.number + 1)

    @call(c_void_p)
    def cudaGetDevice(self, number):
        _put(number, self.gpu.current_device)

    @call(c_int)
    def cudaSetDevice(self, number):
        self.gpu.set_device(number)

    @call(c_void_p)
    def cudaDriverGetVersion(self, version):
        _put(version, 13000)

    @call()
    def cudaGetLastError(self):
        pass

    @call(c_int, c_void_p)
    def cuGetErrorName(self, status, text):
        _put(text, ctypes.addressof(self._texts[status]), c_void_p)

    @call(c_int, c_void_p)
    def cuGetErrorString(self, status, text):
        self.cuGetErrorName(status, text)

    @call(c_void_p, c_int)
    def cudaGetDeviceProperties(self, at, _number):
        # The offsets in cudaDeviceProp. The multiprocessors lie at 384 in CUDA 13, and at 388 in CUDA 12.
        ctypes.memset(at, 0, 1008)
        ctypes.memmove(at, b"Emulated", 8)
        major, minor = divmod(self.gpu.capability, 10)
        for offset, value in [(360, major), (364, minor), *itertools.product([384, 388], [self.gpu.multiprocessors])]:
            _put(at + offset, value)

    @call(c_void_p, c_int, c_int)
    def cudaDeviceGetAttribute(self, value, attribute, _number):
        known = dict(zip([_MAJOR, _MINOR], divmod(self.gpu.capability, 10), strict=True))
        known |= {_MOST_THREADS: 1024, _WARP_SIZE: 32, _MULTIPROCESSORS: self.gpu.multiprocessors}
        _put(value, known.get(attribute, 0))

    @call()
    def cudaDeviceSynchronize(self):
        self.gpu.run_all_that_can()
        self.gpu.check()

    # Memory

    @call(c_void_p, c_void_p)
    def cudaMemGetInfo(self, free, total):
        self.gpu.check()
        _put(free, max(self.gpu.memory - self.gpu.used, 0), c_size_t)
        _put(total, self.gpu.memory, c_size_t)

    @call(c_void_p, c_size_t)
    def cudaMalloc(self, at, size, is_pinned=False):
        address = self.gpu.allocate(size, is_pinned)
        self._owners[address] = self.gpu
        _put(at, address, c_void_p)

    @call(c_void_p, c_size_t, c_uint)
    def cudaHostAlloc(self, at, size, _flags):
        self.cudaMalloc(at, size, is_pinned=True)

    @call(c_void_p)
    def cudaFree(self, address):
        if not address:
            return self.gpu.check()
        gpu = self._owners.pop(address)
        gpu.free(address)
        gpu.check_health()

    @call(c_void_p)
    def cudaFreeHost(self, address):
        self.cudaFree(address)

    @call(c_void_p, c_void_p)
    def cudaPointerGetAttributes(self, at, _address):
        ctypes.memset(at, 0, 24)  # unregistered host memory, which is all that CuPy asks about

    @call(c_void_p, c_void_p, c_size_t, c_int, c_void_p)
    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        self.gpu.copy(target, source, size, kind, self.queue(stream))

    @call(c_void_p, c_void_p, c_size_t, c_int)
    def cudaMemcpy(self, target, source, size, kind):
        self.cudaMemcpyAsync(target, source, size, kind, 0)
        self.cudaStreamSynchronize(0)

    @call(c_void_p, c_int, c_size_t, c_void_p)
    def cudaMemsetAsync(self, target, byte, size, stream):
        self.gpu.fill(target, byte, size, self.queue(stream))

    # Streams, events and graphs

    @call(c_void_p, c_uint, c_int)
    def cudaStreamCreateWithPriority(self, at, flags, _priority):
        if flags != _NON_BLOCKING:
            self.gpu.faults.append("a stream would wait for the null stream")
        self._make(at, "stream", Queue())

    @call(c_void_p, c_uint)
    def cudaEventCreateWithFlags(self, at, flags):
        self._make(at, "event", Queue(is_timed=not flags & _NO_TIMING))

    @call(c_void_p)
    def cudaStreamDestroy(self, stream):
        self._destroy(stream)

    @call(c_void_p)
    def cudaEventDestroy(self, event):
        self._destroy(event)

    @call(c_void_p, c_void_p)
    def cudaEventRecord(self, event, stream):
        self.gpu.record(self.queue(event), self.queue(stream))

    @call(c_void_p, c_void_p, c_uint)
    def cudaStreamWaitEvent(self, stream, event, _flags):
        self.gpu.wait(self.queue(event), self.queue(stream))

    @call(c_void_p)
    def cudaStreamSynchronize(self, stream):
        self.gpu.synchronize(self.queue(stream))

    @call(c_void_p)
    def cudaEventSynchronize(self, event):
        self.gpu.synchronize(self.queue(event))

    @call(c_void_p)
    def cudaEventQuery(self, event):
        self.gpu.check_health()
        # One of a GPU that has been unplugged is long done.
        return None if self._made[event].thing.is_done else Status.NOT_READY

    @call(c_void_p, c_void_p, c_void_p)
    def cudaEventElapsedTime(self, at, first, second):
        _put(at, self.gpu.milliseconds_between(self.queue(first), self.queue(second)), c_float)

    @call(c_void_p, c_void_p)
    def cudaStreamIsCapturing(self, stream, at):
        _put(at, int(bool(self.queue(stream).capture)))

    @call(c_void_p, c_int)
    def cudaStreamBeginCapture(self, stream, _mode):
        self.gpu.begin_capture(self.queue(stream))

    @call(c_void_p, c_void_p)
    def cudaStreamEndCapture(self, stream, at):
        self._make(at, "graph", self.gpu.end_capture(self.queue(stream)))

    @call(c_void_p, c_void_p, c_size_t)
    def cudaGraphInstantiate(self, at, graph, _flags):
        self._make(at, "graph", self._made[graph].thing)

    @call(c_void_p, c_void_p)
    def cudaGraphLaunch(self, graph, stream):
        self.gpu.launch_graph(self._made[graph].thing, self.queue(stream))

    @call(c_void_p)
    def cudaGraphDestroy(self, graph):
        self._destroy(graph)

    @call(c_void_p)
    def cudaGraphExecDestroy(self, graph):
        self._destroy(graph)

    # Kernels

    @call(c_void_p, c_void_p)
    def cuModuleLoadData(self, at, image):
        self.gpu.check(needs_context=True)
        is_cubin = ctypes.string_at(image, 4) == b"\x7fELF"
        if is_cubin:
            # With line information, a cubin holds the PTX that it was made from.
            ptx = bytes(elf.sections(elf.image_at(image))[".nv_debug_ptx_txt"]).replace(b"\0", b"\n").decode()
        else:
            ptx = ctypes.string_at(image).decode()
        target = int(re.search(r"\.target sm_(\d+)", ptx)[1])
        if target > self.gpu.capability or (is_cubin and target // 10 != self.gpu.capability // 10):
            return Status.NO_BINARY_FOR_GPU
        is_cupys = ".entry cupy" in ptx
        self._modules[handle := next(self._handles)] = entries_of(with_exact_arithmetic(ptx) if is_cupys else ptx)
        self.gpu.modules.append(("cubin" if is_cubin else "ptx", target, self._modules[handle]))
        _put(at, handle, c_void_p)

    @call(c_void_p)
    def cuModuleUnload(self, module):
        del self._modules[module]

    @call(c_void_p, c_void_p, c_char_p)
    def cuModuleGetFunction(self, at, module, name):
        self.gpu.check(needs_context=True)
        if name.decode() not in self._modules[module]:
            return Status.NOT_FOUND
        self._functions[handle := next(self._handles)] = module, name.decode()
        _put(at, handle, c_void_p)

    @call(c_void_p, c_int, c_void_p)
    def cuFuncGetAttribute(self, at, attribute, _function):
        _put(at, 0 if attribute else 1024)  # the first is the most threads of a block

    @call(c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_int)
    def cuOccupancyMaxPotentialBlockSize(self, grid, block, function, _shared_for, _shared, limit):
        self.gpu.check(needs_context=True)
        resident, best = self.gpu.occupancy(self._functions[function][1], limit)
        _put(grid, resident)
        _put(block, best)

    @call(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
    def cuLaunchKernel(self, function, x, y, z, block, block_y, block_z, _shared, stream, parameters, _extra):
        assert z == block_y == block_z == 1, "the interpreter knows only these dimensions"
        module, name = self._functions[function]
        entry = self._modules[module][name]
        pointers = (c_void_p * len(entry.parameters)).from_address(parameters)
        values = [ctypes.string_at(at, size) for at, (_, _, size) in zip(pointers, entry.parameters, strict=True)]
        self.gpu.launch(entry, (x, y), block, entry.packed(values), self.queue(stream))
