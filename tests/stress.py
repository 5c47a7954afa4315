"""Ways to make a run harder. None may change the output."""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock
from weakref import WeakSet

import numpy as np
from native_builds import built

from tracker.pipeline import _engine
from tracker.runtime import CpuDevice, CudaDevice, Dispatcher, thread_count
from tracker.runtime._library import declare_functions

_POISONS = (0xFF, 0x7F, 0x00, 0xA5)


@dataclass(frozen=True)
class Stress:
    seed: int | None = None
    """Delays streams, shuffles items and poisons buffers."""
    table_scale: float = 1.0
    """Multiplies the sizes with which tables start."""
    wrap_device: Callable = lambda device: device


class ChaoticCpu(CpuDevice):
    """It may have more threads than there are cores."""

    def __init__(self, threads, seed):
        self._seed = seed
        super().__init__(threads)

    def _start(self, threads):
        sanitizers = os.environ.get("TRACKER_SANITIZE")  # set by scripts/sanitize.sh
        flags = ["-g1", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"] if sanitizers else []
        library = declare_functions(built(Path(__file__).with_name("chaotic_executor.cpp"), "-O1", "-pthread", *flags))
        library.start_chaotic.restype = ctypes.c_void_p
        return library, library.start_chaotic(threads, self._seed)

    def poison(self, memory, byte):
        memory.owner.fill(byte)


class PoisonableGpu(CudaDevice):
    def poison(self, memory, byte):
        if isinstance(memory.owner, np.ndarray):
            memory.owner.fill(byte)
        else:
            self._runtime.memsetAsync(memory.address, byte, memory.size, self._streams[0].pointer)
            self._runtime.streamSynchronize(self._streams[0].pointer)


class SeparateBuffers:
    """In place of `Blocks`: an allocation for each buffer, so that a checker sees where each one ends."""

    def __init__(self, device, before_free):
        self._device, self._before_free, self._memory = device, before_free, {}

    @property
    def size(self):
        return sum(memory.size for memory in self._memory.values())

    def cut(self, sizes, _room):
        self.release()
        for buffer, size in sizes.items():
            self._memory[buffer] = self._device.allocate(size, buffer.on_host)
        return dict(self._memory)

    def release(self):
        self._before_free()
        while self._memory:
            self._device.free(self._memory.popitem()[1])


class StressedDispatcher(Dispatcher):
    """With `poison`, all buffers are filled with that byte before a batch or convoy. Each is its own allocation."""

    def __init__(self, *arguments, poison=None, table_scale=1.0, **settings):
        super().__init__(*arguments, **settings)
        for workspace in self.workspaces:
            workspace._blocks = SeparateBuffers(self._device, workspace._earlier.clear)
        self._poison, self._table_scale, self._scaled = poison, table_scale, WeakSet()

    def _scale(self, work):
        if work not in self._scaled:
            self._scaled.add(work)
            work.demand.guesses = {name: int(self._table_scale * rows) for name, rows in work.demand.guesses.items()}

    def _poison_buffers(self, workspace):
        for memory in workspace._memory.values() if self._poison is not None else ():
            self._device.poison(memory, self._poison)

    def _fit(self, batch, workspace):
        self._scale(batch)
        return super()._fit(batch, workspace)

    def _fit_convoy(self, convoy, runner):
        self._scale(convoy)
        fits = super()._fit_convoy(convoy, runner)
        for workspace in self.workspaces if not runner.is_busy else ():
            self._poison_buffers(workspace)
        return fits

    def _start(self, batch, workspace):
        self._poison_buffers(workspace)
        super()._start(batch, workspace)


class StressedEngine(_engine.Engine):
    """It runs on a GPU only if `backend` is "cuda"."""

    def __init__(self, config, *, stress, backend="cpu", threads=None, **settings):
        seed = stress.seed
        cpu = CpuDevice(thread_count(threads)) if seed is None else ChaoticCpu(threads or thread_count(None), seed)
        device = stress.wrap_device(PoisonableGpu() if backend == "cuda" else cpu)
        poison = None if seed is None else _POISONS[seed % len(_POISONS)]
        dispatcher = partial(StressedDispatcher, poison=poison, table_scale=stress.table_scale)
        with mock.patch.object(_engine, "Dispatcher", dispatcher):
            super().__init__(config, device=device, threads=threads, **settings)
        if self.host is not cpu:
            self.host.close()
            self.host = self._batcher.host = cpu
