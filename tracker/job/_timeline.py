"""Records the trace of a run, which `--trace` writes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tracker.runtime import Span, span_events

T = TypeVar("T")

_PROCESS = 0  # The engine's processes count from 1 in the trace, so the rows for files stand above its streams.


class Timeline:
    """A timeline has the engine's rows, and a row for each thread that reads or writes, in Chrome's trace format."""

    def __init__(self, recording: bool) -> None:
        self._recording = recording
        self._began = time.perf_counter()
        self._engine_events: list[dict[str, Any]] = []
        self._spans: list[Span] = []
        self._rows: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

    @property
    def events(self) -> list[dict[str, Any]]:
        return span_events(self._spans) + self._engine_events

    def add(self, events: list[dict[str, Any]], began: float) -> None:
        """Take in events whose clock started when `perf_counter` read `began`."""
        shift = (began - self._began) * 1e6
        self._engine_events += [{**event, "ts": event["ts"] + shift} if "ts" in event else event for event in events]

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Record the block as work with this name, on a row of the calling thread."""
        start = time.perf_counter() - self._began
        yield
        end = time.perf_counter() - self._began
        if self._recording:
            with self._lock:
                row = self._rows.setdefault((name, threading.current_thread().name), len(self._rows))
                self._spans.append(Span(name, "files", _PROCESS, "files", row, name, start, end))

    def timed_items(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """Yield the same items, and record how long each took to make."""
        while True:
            with self.timed(name):
                item = next(items, None)
            if item is None:
                return
            yield item
