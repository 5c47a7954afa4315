"""Reading and writing beside the reconstruction."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5


class Helper(Generic[T]):
    """A thread that makes one call at a time. Unlike an executor's, it cannot hold up Ctrl-C from a stalled disk."""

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
        """The result of the last call, if it was not taken yet. Raises what that call raised."""
        current, self._current = self._current, None
        return None if current is None else current.result()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call[0].set_result(call[1](*call[2]))
            except BaseException as error:
                call[0].set_exception(error)
            del call  # or its arrays would stay until the next one


def read_ahead(items: Iterator[T]) -> Generator[T]:
    """The same items, each made in another thread while the one before it is in use."""
    with Helper[T | None]("read") as helper:
        helper.start(next, items, None)
        while (item := helper.wait()) is not None:
            helper.start(next, items, None)
            yield item
