"""The trace of a run, in Chrome's format: the engine's rows, and the host's for reading and writing."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_PROCESS = 0


class Timeline:
    def __init__(self, recording: bool) -> None:
        self._recording = recording
        self._began = time.perf_counter()
        self.events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": _PROCESS, "tid": 0, "args": {"name": "files"}},
        ]
        self._rows: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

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
                {"ph": "X", "name": name, "pid": _PROCESS, "tid": self._row(name), "ts": start, "dur": duration}
            )

    def spans(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """The same items, with a span for the making of each."""
        while True:
            with self.span(name):
                item = next(items, None)
            if item is None:
                return
            yield item

    def _row(self, name: str) -> int:
        """One for each thread that does this work."""
        key = name, threading.current_thread().name
        with self._lock:
            if key not in self._rows:
                row = self._rows[key] = len(self._rows)
                self.events.append(
                    {"ph": "M", "name": "thread_name", "pid": _PROCESS, "tid": row, "args": {"name": name}}
                )
        return self._rows[key]

    def _microseconds(self) -> float:
        return (time.perf_counter() - self._began) * 1e6
