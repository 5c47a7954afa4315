"""Records the trace of a run, which `--trace` writes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_PROCESS = 0  # The engine's processes count from 1 in the trace, so the rows for files stand above its streams.


class Timeline:
    """A timeline has the engine's rows, and a row for each thread that reads or writes, in Chrome's trace format."""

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
    def timed(self, name: str) -> Iterator[None]:
        start = self._microseconds()
        yield
        if self._recording:
            duration = self._microseconds() - start
            self.events.append(
                {"ph": "X", "name": name, "pid": _PROCESS, "tid": self._row(name), "ts": start, "dur": duration}
            )

    def timed_items(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """Yield the same items, and record how long each took to make."""
        while True:
            with self.timed(name):
                item = next(items, None)
            if item is None:
                return
            yield item

    def _row(self, name: str) -> int:
        """Return the row of the calling thread for the work with this name."""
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
