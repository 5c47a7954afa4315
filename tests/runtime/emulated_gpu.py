"""A GPU on the host: CUDA's rules for memory, streams, events and capture, with all the freedom that they leave.

Work runs late and in seeded random order, in poisoned and guarded memory. This shows nothing of speed or of the
memory model. Its kernels are either `HostKernels` or NVRTC's own PTX, as `ptx_module.PtxKernels`.
"""

import bisect
import ctypes
import heapq
import itertools
import random
import threading
from dataclasses import dataclass, field

import numpy as np

GUARD = 256
POISON = 0xCD
TO_DEVICE, TO_HOST = 1, 2


class CudaError(RuntimeError):
    def __init__(self, message, status=1):
        super().__init__(message)
        self.status = status


@dataclass(eq=False)
class Node:
    action: object
    after: tuple
    urgency: float
    stream: object = None
    is_done: bool = False
    blockers: int = 0
    followers: list = field(default_factory=list)


@dataclass(eq=False)
class Queue:
    """The state of a stream or an event: the work that it stands for, and the capture that this belongs to."""

    tail: tuple = ()
    capture: "Capture | None" = None
    urgency: float = 0.0
    time: int | None = None
    host_waits: int = 0


@dataclass(eq=False)
class Capture:
    origin: Queue
    tail_before: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    is_over: bool = False


class HostKernels:
    """The CUDA entry points as the host compiler builds them, from emulated_entries.cpp."""

    def __init__(self, library):
        self._library = library
        library.entry_names.restype = ctypes.c_char_p
        names = library.entry_names().decode().split()
        self.argument_bytes = {name: library[f"bytes_of_{name}"]() for name in names}

    def allocated(self, *_):
        """It keeps no account of memory."""

    freed = written = allocated

    def launch(self, name, arguments, grid, block, seed):
        """Returns its faults."""
        if self._library.launch(self._library[f"call_{name}"], arguments, *grid, block, seed) & 1:
            return []
        return [f"the threads of {name} did not all reach the same barrier"]


class Gpu:
    def __init__(self, kernels, seed=0, multiprocessors=2, block=32, resident=1, memory=2**32, capability=90):
        """`block` and `resident` are what an occupancy query gives."""
        self.kernels, self.multiprocessors, self.block, self.resident = kernels, multiprocessors, block, resident
        self.memory, self.capability = memory, capability
        self.shapes = set()
        """The (grid, block) of each launch."""
        self.streams = 0
        self.graph_launches = 0
        self.launches_before_fault = None
        self.faults = []
        """Misuse that a real GPU would not report."""
        self.thread = threading.local()
        self._random = random.Random(seed)
        self._ready, self._ticks = [], itertools.count()
        self._addresses, self._blocks, self._freed = [], {}, []
        self._sticky = None

    def check(self, needs_context=False):
        """This is device 1 of two, so that a thread which has not chosen it shows."""
        if self._sticky:
            raise self._sticky
        if getattr(self.thread, "device", 0) != 1:
            raise CudaError("cudaErrorInvalidResourceHandle: another device is current")
        if needs_context and not getattr(self.thread, "has_context", False):
            raise CudaError("CUDA_ERROR_INVALID_CONTEXT")
        self.thread.has_context = True

    @property
    def device_blocks(self):
        return [block[GUARD:-GUARD] for block, is_pinned in self._blocks.values() if not is_pinned]

    @property
    def used(self):
        return sum(map(len, self.device_blocks))

    def allocate(self, size, is_pinned):
        self.check()
        if not is_pinned and self.used + size > self.memory:
            raise CudaError("cudaErrorMemoryAllocation: out of memory", status=2)
        block = np.full(size + 2 * GUARD, POISON, np.uint8)
        address = block.ctypes.data + GUARD
        self._blocks[address] = block, is_pinned
        bisect.insort(self._addresses, address)
        if not is_pinned:
            self.kernels.allocated(address, size)
        return address

    def free(self, address):
        self._addresses.remove(address)
        self.kernels.freed(address)
        block, _ = self._blocks.pop(address)
        block[GUARD:-GUARD] = POISON
        self._freed.append(block)

    def memory_at(self, address, size):
        return self._blocks[address][0][GUARD : GUARD + size]

    def finish(self):
        """Run what is left, and return all misuse, which includes memory that was never freed."""
        self.run_all_that_can()
        if any((block != POISON).any() for block in self._freed):
            self.faults.append("a write outside a buffer, or after it was freed")
        return self.faults + [f"{len(self._blocks)} buffers were not freed"] * bool(self._blocks)

    def copy(self, target, source, size, kind, stream):
        def check():
            self._check_range(target, size, is_pinned=kind == TO_HOST)
            self._check_range(source, size, is_pinned=kind == TO_DEVICE)

        check()
        self.enqueue(
            stream, lambda: (check(), ctypes.memmove(target, source, size), self.kernels.written(target, size))
        )

    def fill(self, target, byte, size, stream):
        self._check_range(target, size, is_pinned=False)
        self.enqueue(stream, lambda: ctypes.memset(target, byte, size))

    def launch(self, name, grid, block, arguments, stream):
        if not (0 < block <= 256 and min(grid) > 0):
            raise CudaError("CUDA_ERROR_INVALID_VALUE")
        if len(arguments) != self.kernels.argument_bytes[name]:
            self.faults.append(f"{name} got arguments of another size")
        self.shapes.add((grid[0], block))

        def run():
            if self.launches_before_fault is not None:
                self.launches_before_fault -= 1
                if self.launches_before_fault < 0:
                    self._sticky = CudaError("cudaErrorIllegalAddress: an illegal memory access", status=700)
                    raise self._sticky
            self.faults += self.kernels.launch(name, arguments, grid, block, self._random.getrandbits(30))

        self.enqueue(stream, run)

    def enqueue(self, stream, action):
        self.check()
        if self._random.random() < 0.05:  # a stream runs ahead or lags for a while
            stream.urgency = self._random.uniform(0, 10)
        node = Node(action, stream.tail, stream.urgency, stream)
        stream.tail = (node,)
        if stream.capture:
            stream.capture.nodes.append(node)
        else:
            self._submit(node)
            while self._ready and self._random.random() < 0.2:
                self._run_one()

    def record(self, event, stream):
        self.enqueue(stream, lambda: setattr(event, "time", next(self._ticks)))
        event.tail, event.capture = stream.tail, stream.capture

    def wait(self, event, stream):
        self.check()
        if event.capture and event.capture.is_over:
            raise CudaError("cudaErrorCapturedEvent: the event was last recorded in a capture that has ended")
        if stream.capture and event.tail and event.capture is not stream.capture:
            raise CudaError("cudaErrorStreamCaptureIsolation: a wait for work outside the capture")
        if event.capture and not stream.capture:
            self._join(stream, event.capture)
        stream.tail += event.tail

    def synchronize(self, queue):
        self.check()
        if queue.capture:
            raise CudaError("cudaErrorStreamCaptureUnsupported: the host cannot wait for captured work")
        while not all(node.is_done for node in queue.tail):
            self._run_one()
        queue.host_waits += 1

    def hold(self, stream):
        """Nothing more runs on the stream until the returned function is called."""
        gate = Node(lambda: None, (), 0.0)
        stream.tail += (gate,)
        return lambda: self._make_ready(gate)

    def run_all_that_can(self):
        while self._ready and not self._sticky:
            self._run_one()

    def begin_capture(self, stream):
        if stream.capture:
            raise CudaError("cudaErrorIllegalState: the stream is capturing already")
        self._join(stream, Capture(stream))

    def end_capture(self, stream):
        capture = stream.capture
        if not capture or capture.origin is not stream:
            raise CudaError("cudaErrorStreamCaptureUnmatched")
        joined = set(stream.tail)
        for node in reversed(capture.nodes):
            joined.update(node.after if node in joined else ())
        # The strictest reading: a stream must come back even if it did nothing.
        astray = set(capture.tail_before) - {stream} - {node.stream for node in joined} or set(capture.nodes) - joined
        capture.is_over = True
        for other, tail in capture.tail_before.items():
            other.tail, other.capture = tail, None
        if astray:
            raise CudaError("cudaErrorStreamCaptureUnjoined")
        return capture.nodes

    def occupancy(self, _name, most_threads):
        """The blocks that are resident at once, and the block size for which that is."""
        return self.resident, min(self.block, most_threads)

    def launch_graph(self, nodes, stream):
        """A graph keeps its edges and nothing else of the streams on which it was captured."""
        self.check()
        self.graph_launches += 1
        twins = {}
        for node in nodes:
            after = tuple(twins[other] for other in node.after) or stream.tail
            twins[node] = self._submit(Node(node.action, after, self._random.uniform(0, 10)))
        stream.tail = tuple(twin for twin in twins.values() if not twin.followers) or stream.tail

    def _join(self, stream, capture):
        capture.tail_before[stream] = stream.tail
        stream.tail, stream.capture = (), capture

    def _submit(self, node):
        for other in node.after:
            if not other.is_done:
                node.blockers += 1
                other.followers.append(node)
        node.after = ()
        if not node.blockers:
            self._make_ready(node)
        return node

    def _make_ready(self, node):
        heapq.heappush(self._ready, (node.urgency + self._random.random(), next(self._ticks), node))

    def _run_one(self):
        *_, node = heapq.heappop(self._ready)
        node.action()
        node.is_done = True
        for follower in node.followers:
            follower.blockers -= 1
            if not follower.blockers:
                self._make_ready(follower)
        node.followers = []

    def _check_range(self, address, size, is_pinned):
        place = bisect.bisect_right(self._addresses, address) - 1
        start = self._addresses[max(place, 0)]
        block, kind = self._blocks[start]
        if kind != is_pinned or not start <= address <= start + len(block) - 2 * GUARD - size:
            raise AssertionError(f"{size} bytes do not lie in one {'pinned' if is_pinned else 'device'} buffer")
