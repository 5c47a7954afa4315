"""Owners of what the CUDA driver hands out.

After a fault on the card every call fails, those that give things back too. CuPy's own classes then print a traceback
from each destructor, and they cannot be closed at a time of one's choosing.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def give_back(destroy: Callable[[int], None], pointer: int) -> None:
    """A fault is reported where work meets it, and not again here."""
    with suppress(RuntimeError):
        destroy(pointer)


class Handle:
    """`close` gives it back, and so does dropping the last reference."""

    def __init__(self, pointer: int, destroy: Callable[[int], None]) -> None:
        self.pointer = pointer
        self.close = weakref.finalize(self, give_back, destroy, pointer)
        # At the exit, another thread or the card may still be using it.
        self.close.atexit = False


class StreamHandle(Handle):
    def __cuda_stream__(self) -> tuple[int, int]:
        """The version of the protocol by which CuPy takes a stream of others, and the stream."""
        return 0, self.pointer


class PinnedHandle(Handle):
    """NumPy takes it as an array of bytes, and keeps it for as long as any view of that lives."""

    def __init__(self, pointer: int, size: int, destroy: Callable[[int], None]) -> None:
        super().__init__(pointer, destroy)
        self.__array_interface__: dict[str, Any] = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (pointer, False),
            "version": 3,
        }
