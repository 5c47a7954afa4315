"""The trace of a run, in Chrome's format: the engine's rows, and the host's for reading and writing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_PROCESS = 1000
_ROWS = {"read": 0, "write": 1}


class Timeline:
    def __init__(self, recording: bool) -> None:
        self._recording = recording
        self.events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": _PROCESS, "tid": 0, "args": {"name": "files"}},
            *(
                {"ph": "M", "name": "thread_name", "pid": _PROCESS, "tid": row, "args": {"name": name}}
                for name, row in _ROWS.items()
            ),
        ]

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = time.perf_counter() * 1e6
        yield
        if self._recording:
            duration = time.perf_counter() * 1e6 - start
            self.events.append(
                {"ph": "X", "name": name, "pid": _PROCESS, "tid": _ROWS[name], "ts": start, "dur": duration}
            )

    def spans(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """The same items, with a span for the making of each."""
        while True:
            with self.span(name):
                item = next(items, None)
            if item is None:
                return
            yield item
