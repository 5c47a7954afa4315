"""The runtime without one or another of its techniques. Each variant changes an engine that has not yet run."""

import copy
import ctypes
from collections.abc import Callable
from functools import cache, partial

from _builds import HERE, host_build, use_host_kernel

from tracker.pipeline._engine import Engine
from tracker.runtime._card import Card, Entry
from tracker.runtime._device import EventFlags
from tracker.runtime._layouts import dtype_of, kernel_shapes
from tracker.runtime._library import host_library
from tracker.runtime._nvrtc import compile_kernels
from tracker.runtime._schedule import Record, Wait
from tracker.runtime._workspace import Workspace

Variant = Callable[[Engine], None]

FIXED_BLOCK = 128
FIXED_CHUNK = 4096
TRACKLETS = "FindTracklets"
PORTABLE_SOURCE = f'#include "cuda_entries.h"\nEXPAND({TRACKLETS})\n'
CONSTANT_BLOCK_SOURCE = f"#define BLOCK_SIZE {FIXED_BLOCK}\n{PORTABLE_SOURCE}"
DIRECT_SOURCE = (HERE / "direct_tracklets.cu").read_text("utf-8")


class PacksAtEveryLaunch(Workspace):
    def _enqueue(self, first=0, end=None):
        self._pack()
        for operation in self._program.operations[first:end]:
            self._prepare(operation)()


class PreparesUpFront(Workspace):
    def _enqueue(self, first=0, end=None):
        pairs = zip(self._actions, self._program.operations, strict=True)
        self._actions = [action or self._prepare(operation) for action, operation in pairs]
        super()._enqueue(first, end)


class MakesFreshEvents(Workspace):
    def _prepare(self, operation):
        if not isinstance(operation, Record | Wait):
            return super()._prepare(operation)
        device, events, number, stream = self._device, self._events, operation.event, self._streams[operation.stream]

        def record():
            events[number] = device.create_event(EventFlags.PLAIN)
            device.record(events[number], stream)

        return record if isinstance(operation, Record) else lambda: device.wait(events[number], stream)


def unchanged(engine: Engine) -> None:
    """Leave the runtime as it is."""


def with_workspaces(kind: type[Workspace], engine: Engine) -> None:
    for workspace in engine.dispatcher.workspaces:
        workspace.__class__ = kind


packed_at_every_launch = partial(with_workspaces, PacksAtEveryLaunch)
prepared_up_front = partial(with_workspaces, PreparesUpFront)
fresh_events = partial(with_workspaces, MakesFreshEvents)


def fixed_shape(engine: Engine) -> None:
    """On CUDA, launch a thread for each row of a table, in blocks of one size. On the CPU, use one chunk size."""
    device = engine.device
    if device.name == "cuda":
        card = _own_card(engine)
        card.multiprocessors = 0  # The launch then never shrinks its blocks to fill the card.
        for kernel in kernel_shapes():
            card._entries[kernel] = Entry(card.entry(kernel).function, FIXED_BLOCK, 2**30)
        return
    with_grain = _host_variants(scalar=False).with_grain
    with_grain.restype = ctypes.c_void_p
    for kernel in kernel_shapes():
        found = host_library().tracker_find_kernel(kernel.encode(), dtype_of(kernel).itemsize)
        device._kernels[kernel] = with_grain(ctypes.c_void_p(found), FIXED_CHUNK)


def run_time_block(engine: Engine) -> None:
    if engine.backend == "cuda":
        fixed_shape(engine)
    else:
        use_host_kernel(engine.device, TRACKLETS, _host_variants(scalar=False), "RunTimeBlocks")


def compile_time_block(engine: Engine) -> None:
    if engine.backend == "cuda":
        _use_cuda_tracklets(engine, CONSTANT_BLOCK_SOURCE, TRACKLETS)
        fixed_shape(engine)
    else:
        use_host_kernel(engine.device, TRACKLETS, _host_variants(scalar=False), "CompileTimeBlocks")


def portable_tracklets(engine: Engine) -> None:
    """Make the CPU search for tracklets one lane wide, as a GPU thread does."""
    if engine.backend == "cpu":
        use_host_kernel(engine.device, TRACKLETS, _host_variants(scalar=True), "OneLaneTracklets")


def direct_tracklets(engine: Engine) -> None:
    if engine.backend == "cuda":
        _use_cuda_tracklets(engine, DIRECT_SOURCE, "DirectTracklets")
    else:
        use_host_kernel(engine.device, TRACKLETS, _host_variants(scalar=True), "DirectTracklets")


@cache
def _host_variants(scalar: bool) -> ctypes.CDLL:
    return host_build("tracklet_variants.cpp", "-O3", *["-DTRACKER_SCALAR"] * scalar)


def _own_card(engine: Engine) -> Card:
    """Give the engine a copy of its card that a variant may change, since all engines of a process share the card."""
    card = engine.device._card = copy.copy(engine.device._card)
    card._entries = dict(card._entries)
    return card


@cache
def _cubin(capability: int, source: str) -> bytes:
    return compile_kernels(str(capability), source).cubin


def _use_cuda_tracklets(engine: Engine, source: str, name: str) -> None:
    card = _own_card(engine)
    driver = card.cupy.cuda.driver
    function = driver.moduleGetFunction(driver.moduleLoadData(_cubin(card.capability, source)), f"{name}_entry")
    resident, block = driver.occupancyMaxPotentialBlockSize(function, 0, FIXED_BLOCK)
    card._entries[TRACKLETS] = Entry(function, block, resident)
