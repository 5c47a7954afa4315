"""The trace of a run, in Chrome's format: the engine's rows, and the host's for reading and writing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_PROCESS = 0
_ROWS = {"read": 0, "write": 1}


class Timeline:
    def __init__(self, recording: bool) -> None:
        self._recording = recording
        self._began = time.perf_counter()
        self.events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": _PROCESS, "tid": 0, "args": {"name": "files"}},
            *(
                {"ph": "M", "name": "thread_name", "pid": _PROCESS, "tid": row, "args": {"name": name}}
                for name, row in _ROWS.items()
            ),
        ]

    def add(self, events: list[dict[str, Any]], began: float) -> None:
        """Take in events whose clock started when `perf_counter` read `began`."""
        shift = (began - self._began) * 1e6
        self.events += [{**event, "ts": event["ts"] + shift} if "ts" in event else event for event in events]

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = self._microseconds()
        yield
        if self._recording:
            duration = self._microseconds() - start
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

    def _microseconds(self) -> float:
        return (time.perf_counter() - self._began) * 1e6
