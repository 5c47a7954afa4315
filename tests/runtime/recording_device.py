"""A device that notes all that is asked of another, for `Stress.wrap_device`."""

import bisect
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracker.runtime._device import Memory
from tracker.runtime._plan import View


class Access(NamedTuple):
    memory: "Watched"
    writes: bool
    parts: tuple | None = None
    generation: object = None
    merges: bool = False


@dataclass(eq=False)
class Entry:
    kind: str
    """launch, call, copy, record or wait on a stream; any other is done by the host."""
    stream: object = None
    event: object = None
    accesses: tuple = ()
    label: str = ""
    step: object = None
    bundle: object = None
    """The launches of one bundle run side by side."""


class Watched:
    """Memory that notes when the host reaches for its bytes. That counts as a write."""

    def __init__(self, inner, on_host, note):
        self.inner, self.size, self.on_host, self._note = inner, inner.size, on_host, note

    def _touch(self):
        if self.on_host:
            self._note(Entry("touch", accesses=(Access(self, True),), label="the host"))
        return self.inner

    @property
    def owner(self):
        return self._touch().owner

    @property
    def address(self):
        return self._touch().address


class Recorder:
    def __init__(self, inner):
        self.log = []
        self._inner = inner
        self._captured = None
        self._live = []

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def kinds(self, start=0):
        return [entry.kind for entry in self.log[start:]]

    def _note(self, entry):
        (self._captured if self._captured is not None and entry.stream is not None else self.log).append(entry)

    def allocate(self, size, on_host):
        memory = Watched(self._inner.allocate(size, on_host), on_host, self._note)
        bisect.insort(self._live, memory, key=_address)
        self._note(Entry("allocate"))
        return memory

    def free(self, memory):
        self._note(Entry("free", accesses=(Access(memory, True),), label="free"))
        self._live.remove(memory)
        self._inner.free(memory.inner)

    def poison(self, memory, byte):
        self._note(Entry("poison", accesses=(Access(memory, True),), label="poison"))
        self._inner.poison(memory.inner, byte)

    def create_stream(self, group):
        self._note(Entry("create stream"))
        return self._inner.create_stream(group)

    def create_bus(self):
        self._note(Entry("create stream"))
        return self._inner.create_bus()

    def create_event(self, flags):
        event = self._inner.create_event(flags)
        self._note(Entry("create event", event=event, label=flags.name))
        return event

    def accesses_of(self, step, arguments):
        """Memory is found from the pointers that the kernel gets, and its use from what the step declares."""
        memories = {}
        for offset, value in step.patches:
            if isinstance(value, View):
                (address,) = struct.unpack_from("=Q", arguments, offset)
                memory = self._live[bisect.bisect_right(self._live, address, key=_address) - 1]
                assert 0 <= address - _address(memory) < memory.size, f"{step.label} points outside all buffers"
                assert not memory.on_host, f"{step.label} points to host memory"
                memories[value.buffer] = memory
        uses = [(view, False, False) for view in step.reads] + [(view, True, False) for view in step.writes]
        uses += [(view, True, True) for view in step.merges]
        return tuple(
            Access(memories[view.buffer], writes, view.parts, view.generation, merges) for view, writes, merges in uses
        )

    def prepare(self, bundle, stream):
        launches = []
        for step, arguments, _ in bundle:
            self._note(Entry("prepare", step=step))
            accesses = self.accesses_of(step, arguments)
            launches.append(Entry("launch", stream, accesses=accesses, label=step.label, step=step, bundle=bundle))
        action = self._inner.prepare(bundle, stream)

        def launch():
            for entry in launches:
                self._note(entry)
            action()

        return launch

    def prepare_call(self, function, stream):
        (step,), memories = function.args, function.func.__self__._memory
        uses = [(view, False) for view in step.reads] + [(view, True) for view in step.writes]
        accesses = tuple(Access(memories[view.buffer], writes, view.parts, view.generation) for view, writes in uses)
        entry = Entry("call", stream, accesses=accesses, label=step.label, step=step)
        action = self._inner.prepare_call(function, stream)
        return lambda: (self._note(entry), action())

    def array(self, memory, *layout):
        return self._inner.array(memory.inner, *layout)

    def copy(self, target, source, size, to_host, stream, seconds=0.0):
        assert (source.on_host, target.on_host) == (not to_host, to_host)
        assert size <= min(source.size, target.size)
        self._note(Entry("copy", stream, accesses=(Access(source, False), Access(target, True)), label="copy"))
        self._inner.copy(target.inner, source.inner, size, to_host, stream, seconds)

    def record(self, event, stream):
        self._note(Entry("record", stream, event))
        self._inner.record(event, stream)

    def wait(self, event, stream):
        self._note(Entry("wait", stream, event))
        self._inner.wait(event, stream)

    def synchronize(self, event):
        self._inner.synchronize(event)
        self._note(Entry("synchronize", event=event))

    def capture(self, enqueue, streams):
        captured = self._captured = []
        try:
            replay = self._inner.capture(enqueue, streams)
        finally:
            self._captured = None
        return lambda: (self.log.extend([Entry("replay"), *captured]), replay())


def _address(memory):
    return memory.inner.address


class IdleDevice:
    """Runs nothing, for plans whose kernels do not exist."""

    def __init__(self):
        self._handles = self.scratch_bytes = 0

    def __getattr__(self, _):
        return lambda *_: 0

    def allocate(self, size, _on_host):
        array = np.zeros(size, np.uint8)
        return Memory(array.ctypes.data, size, array)

    def create_stream(self, _):
        self._handles += 1
        return self._handles

    create_event = create_stream

    def create_bus(self):
        return self.create_stream(0)

    def prepare(self, *_):
        return lambda: None

    def capture(self, enqueue, _streams):
        enqueue()
        return lambda: None
