"""Lets uproot read through an open file of ours, so that it fetches parts together and never sees a URL."""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from uproot.source.chunk import Chunk, Source
from uproot.source.futures import TrivialFuture

from tracker.io.formats._bytes import HeldParts, OpenFile


class RootSource(Source):  # type: ignore[misc]
    """uproot's source of bytes. Any thread may use it."""

    def __init__(self, _name: str, opened: OpenFile, **_options: object) -> None:
        super().__init__()
        self._opened, self._num_bytes = opened, opened.identity["size"]
        self._thread = threading.local()
        self._is_closed = False

    def read(self, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        # A damaged file may point anywhere, and ask for any size.
        sizes = [max(min(size, self._num_bytes - place), 0) for place, size in zip(places, sizes, strict=True)]
        parts: list[memoryview] = getattr(self._thread, "read", self._opened.read)(places, sizes)
        return parts

    @contextmanager
    def holding(self, places: Sequence[int], sizes: Sequence[int]) -> Iterator[list[memoryview]]:
        """Fetches these parts together, for code of uproot's that asks for them one by one on this thread."""
        held = HeldParts(self.read, places, sizes)
        self._thread.read = held.read
        try:
            yield held.parts
        finally:
            del self._thread.read

    def chunk(self, start: int, stop: int) -> Any:
        return self.chunks([(start, stop)], queue.Queue())[0]

    def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Any]) -> list[Any]:
        parts = self.read([int(start) for start, _ in ranges], [int(stop - start) for start, stop in ranges])
        chunks = [Chunk(self, *own, TrivialFuture(part)) for own, part in zip(ranges, parts, strict=True)]
        for chunk in chunks:
            notifications.put(chunk)
        return chunks

    @property
    def closed(self) -> bool:
        return self._is_closed

    def __enter__(self) -> "RootSource":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
