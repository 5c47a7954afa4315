"""The memory of one workspace: a block on the device and a pinned one, from which all its buffers are cut."""

from collections.abc import Callable, Mapping

import numpy as np

from tracker.runtime._device import Device, Memory
from tracker.runtime._plan import Buffer, aligned


class Blocks:
    """A GPU's driver takes long to allocate, and waits for all work to free. A CPU gets huge pages from 4 MB on."""

    def __init__(self, device: Device, before_free: Callable[[], None] = lambda: None) -> None:
        """`before_free` is called whenever a block goes, and with it all buffers that were ever cut from it."""
        self._device, self._before_free = device, before_free
        self._blocks: dict[bool, Memory] = {}
        """By whether it is on the host."""

    @property
    def size(self) -> int:
        return sum(block.size for block in self._blocks.values())

    def cut(self, sizes: Mapping[Buffer, int], room: int) -> dict[Buffer, Memory]:
        """Buffers in place of the last ones. A block that is larger than they need stays, as long as both together
        have at most `room` bytes. Raises MemoryError."""
        starts, needed = {}, {False: 0, True: 0}
        for buffer, size in sizes.items():
            starts[buffer] = needed[buffer.on_host]
            needed[buffer.on_host] += aligned(size)
        held = {on_host: block.size for on_host, block in self._blocks.items()}
        has_room = sum(max(size, held.get(on_host, 0)) for on_host, size in needed.items()) <= room
        for on_host, size in held.items():
            if size < needed[on_host] or (size > needed[on_host] and not has_room):
                self._before_free()
                self._device.free(self._blocks.pop(on_host))
        for on_host, size in needed.items():
            if size and on_host not in self._blocks:
                self._blocks[on_host] = self._device.allocate(size, on_host)
        return {buffer: _part(self._blocks[buffer.on_host], starts[buffer], size) for buffer, size in sizes.items()}

    def release(self) -> None:
        self._before_free()
        while self._blocks:
            self._device.free(self._blocks.popitem()[1])


def _part(block: Memory, start: int, size: int) -> Memory:
    owner = block.owner[start : start + size] if isinstance(block.owner, np.ndarray) else block.owner
    return Memory(block.address + start, size, owner)
