"""Lets reading and writing run beside the reconstruction, each in a thread of its own."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5  # A thread gets this long to end. One that hangs on a disk is then left behind.


class BackgroundThread(Generic[T]):
    """This thread makes one call at a time. Unlike an executor's, it cannot hold up Ctrl-C on a stalled disk."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[T], Callable[..., T], tuple[Any, ...]] | None] = SimpleQueue()
        self._current: Future[T] | None = None
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.put(None)
        self._thread.join(_PATIENCE_SECONDS)

    def start(self, function: Callable[..., T], *arguments: Any) -> None:
        """Wait for the last call, then begin this one."""
        self.wait()
        self._current = Future()
        self._calls.put((self._current, function, arguments))

    def wait(self) -> T | None:
        """Return the result of the last call, or raise what it raised. Once that is taken, return None."""
        current, self._current = self._current, None
        return None if current is None else current.result()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call[0].set_result(call[1](*call[2]))
            except BaseException as error:
                call[0].set_exception(error)
            del call  # Otherwise its arrays would stay in memory until the next call.


def read_ahead(items: Iterator[T]) -> Generator[T]:
    """Yield the same items. Another thread makes each while the one before it is in use."""
    with BackgroundThread[T | None]("read") as thread:
        thread.start(next, items, None)
        while (item := thread.wait()) is not None:
            thread.start(next, items, None)
            yield item
