"""A GPU on the host: CUDA's rules for memory, streams, events and capture, with all the freedom that they leave.

Work runs late and in seeded random order, in poisoned and guarded memory.
"""

import bisect
import ctypes
import heapq
import itertools
import os
import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from stand_in.ptx import Machine

GUARD = 256
POISON = 0xCD
TO_DEVICE, TO_HOST, WITHIN_DEVICE, BY_ADDRESS = 1, 2, 3, 4
_ALIGNMENT = 256


class Status(IntEnum):
    """The runtime and the driver have the same numbers."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    OLD_DRIVER = 35
    NO_DEVICE = 100
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURED_EVENT = 907
    UNKNOWN = 999


class CudaError(RuntimeError):
    def __init__(self, status, cause=""):
        super().__init__(f"{status.name}: {cause}")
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
    is_timed: bool = False

    @property
    def is_done(self):
        return all(node.is_done for node in self.tail)


@dataclass(eq=False)
class Capture:
    origin: Queue
    tail_before: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    is_over: bool = False


class Gpu:
    def __init__(
        self,
        seed=0,
        checks=False,
        multiprocessors=2,
        block=64,
        resident=2,
        memory=2**34,
        capability=90,
        number=0,
        launches_before_fault=None,
        failing=None,
    ):
        """With `checks`, each access of a kernel is checked, which takes several times as long. `block` and `resident`
        are what an occupancy query gives. Devices with a lower `number` exist, but refuse all work. `failing` has the
        status with which some calls always fail."""
        self.machine, self.multiprocessors, self.block, self.resident = (
            Machine(checks),
            multiprocessors,
            block,
            resident,
        )
        self.memory, self.capability, self.number = memory, capability, number
        self.launches_before_fault, self.failing = launches_before_fault, failing or {}
        self.calls = Counter()
        self.environment = None
        """As it was when the driver started, which reads it only then."""
        self.alive = Counter()
        """The streams, events and graphs that have not been destroyed."""
        self.modules = []
        """The kind, the target and the entries of each that was loaded."""
        self.launched, self.shapes = Counter(), set()
        """The names of the entries, and each (grid, block)."""
        self.faults = []
        """Misuse that a real GPU would not report."""
        self.fault = None
        """The error that every call gives, once a kernel has failed."""
        self.null_stream = Queue()
        self._thread = threading.local()
        self._random = random.Random(seed)
        self._ready, self._ticks = [], itertools.count()
        self._addresses, self._blocks = [], {}

    def note_call(self, name, starts_driver):
        self.calls[name] += 1
        if starts_driver and self.environment is None:
            self.environment = dict(os.environ)
        if name in self.failing:
            raise CudaError(Status(self.failing[name]))

    @property
    def current_device(self):
        return getattr(self._thread, "device", 0)

    def set_device(self, number):
        self._thread.device, self._thread.has_context = number, True

    def check_health(self):
        if self.fault:
            raise CudaError(self.fault.status)

    def check(self, needs_context=False):
        self.check_health()
        if self.current_device != self.number:
            raise CudaError(Status.INVALID_HANDLE, "another device is current")
        if needs_context and not getattr(self._thread, "has_context", False):
            raise CudaError(Status.INVALID_CONTEXT)
        self._thread.has_context = True

    def sizes(self, is_pinned=False):
        """Of the allocations that are there now."""
        return [len(block) - 2 * GUARD for block, kind in self._blocks.values() if kind == is_pinned]

    @property
    def used(self):
        return sum(self.sizes())

    def allocate(self, size, is_pinned):
        self.check()
        if not is_pinned and self.used + size > self.memory:
            raise CudaError(Status.OUT_OF_MEMORY)
        block = np.full(size + 2 * GUARD + _ALIGNMENT, POISON, np.uint8)
        block = block[-block.ctypes.data % _ALIGNMENT :][: size + 2 * GUARD]
        address = block.ctypes.data + GUARD
        self._blocks[address] = block, is_pinned
        bisect.insort(self._addresses, address)
        if not is_pinned:
            self.machine.allocated(address, size)
        return address

    def free(self, address):
        """As on a card, it waits for all work."""
        self.run_all_that_can()
        self._addresses.remove(address)
        self.machine.freed(address)
        block, _ = self._blocks.pop(address)
        if (block[:GUARD] != POISON).any() or (block[-GUARD:] != POISON).any():
            self.faults.append("a write outside a buffer")

    def memory_at(self, address, size):
        return self._blocks[address][0][GUARD : GUARD + size]

    def finish(self):
        """Run what is left, and return all misuse, which includes whatever was never given back."""
        self.run_all_that_can()
        left = self.alive + Counter(buffer=len(self.sizes()), pinned=len(self.sizes(is_pinned=True)))
        return self.faults + [f"{count} of the kind {kind} were not given back" for kind, count in left.items()]

    def copy(self, target, source, size, kind, stream):
        """A copy from or to pageable memory makes the host wait, so it overlaps nothing."""
        places = self._place_of(target, size), self._place_of(source, size)
        on_device = {TO_DEVICE: [True, False], TO_HOST: [False, True], WITHIN_DEVICE: [True, True]}
        if kind != BY_ADDRESS and [place == "device" for place in places] != on_device[kind]:
            raise CudaError(Status.INVALID_VALUE, "the copy has another direction than it says")
        self.enqueue(stream, lambda: (ctypes.memmove(target, source, size), self.machine.written(target, size)))
        if "pageable" in places:
            self.calls["pageable copy"] += 1
            self.synchronize(stream)

    def fill(self, target, byte, size, stream):
        if self._place_of(target, size) != "device":
            raise CudaError(Status.INVALID_VALUE, "it is not device memory")
        self.enqueue(stream, lambda: ctypes.memset(target, byte, size))

    def launch(self, entry, grid, block, arguments, stream):
        if not (0 < block <= 1024 and min(grid) > 0):
            raise CudaError(Status.INVALID_VALUE, "no launch has this shape")
        self.launched[entry.name] += 1
        self.shapes.add((grid[0], block))

        def run():
            if self.launches_before_fault is not None:
                self.launches_before_fault -= 1
                if self.launches_before_fault < 0:
                    self.fault = CudaError(Status.ILLEGAL_ADDRESS)
                    self.check_health()
            self.faults += self.machine.launch(entry, arguments, grid, block, self._random.getrandbits(30))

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
            raise CudaError(Status.CAPTURED_EVENT, "the event was last recorded in a capture that has ended")
        if stream.capture and event.tail and event.capture is not stream.capture:
            raise CudaError(Status.CAPTURE_ISOLATION, "a wait for work outside the capture")
        if event.capture and not stream.capture:
            self._join(stream, event.capture)
        stream.tail += event.tail

    def synchronize(self, queue):
        self.check_health()
        if queue.capture:
            raise CudaError(Status.CAPTURE_UNSUPPORTED, "the host cannot wait for captured work")
        while not queue.is_done:
            self._run_one()

    def milliseconds_between(self, first, second):
        if not all(event.is_timed and event.tail for event in (first, second)):
            raise CudaError(Status.INVALID_HANDLE, "the event has no timing, or was never recorded")
        if not (first.is_done and second.is_done):
            raise CudaError(Status.NOT_READY)
        return (second.time - first.time) / 1000

    def hold(self, stream):
        """Nothing more runs on the stream until the returned function is called."""
        gate = Node(lambda: None, (), 0.0)
        stream.tail += (gate,)
        return lambda: self._make_ready(gate)

    def run_all_that_can(self):
        with suppress(CudaError):  # which the next call reports
            while self._ready and not self.fault:
                self._run_one()

    def begin_capture(self, stream):
        if stream.capture:
            raise CudaError(Status.ILLEGAL_STATE, "the stream is capturing already")
        self._join(stream, Capture(stream))

    def end_capture(self, stream):
        capture = stream.capture
        if not capture or capture.origin is not stream:
            raise CudaError(Status.CAPTURE_UNMATCHED)
        joined = set(stream.tail)
        for node in reversed(capture.nodes):
            joined.update(node.after if node in joined else ())
        # The strictest reading: a stream must come back even if it did nothing.
        astray = set(capture.tail_before) - {stream} - {node.stream for node in joined} or set(capture.nodes) - joined
        capture.is_over = True
        for other, tail in capture.tail_before.items():
            other.tail, other.capture = tail, None
        if astray:
            raise CudaError(Status.CAPTURE_UNJOINED)
        return capture.nodes

    def occupancy(self, _name, most_threads):
        """The blocks that are resident at once, and the block size for which that is."""
        return self.resident, min(self.block, most_threads)

    def launch_graph(self, nodes, stream):
        """A graph keeps its edges and nothing else of the streams on which it was captured."""
        self.check()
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

    def _place_of(self, address, size):
        before = bisect.bisect_right(self._addresses, address)
        start = self._addresses[before - 1] if before else None
        if start is None or address >= start + len(self._blocks[start][0]) - GUARD:
            return "pageable"
        block, is_pinned = self._blocks[start]
        if address + size > start + len(block) - 2 * GUARD:
            raise CudaError(Status.INVALID_VALUE, f"{size} bytes do not lie in one buffer")
        return "pinned" if is_pinned else "device"
