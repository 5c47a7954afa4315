"""Opening inputs, and sizing them up."""

from contextlib import ExitStack
from typing import Self

from tracker.config import Config
from tracker.io import FramePerEntry, HitSource, open_hits


class Sources:
    """Keeps the last input open, since opening may mean an index of all its rows."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._stack = ExitStack()
        self._last: tuple[str, HitSource] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, name: str) -> HitSource:
        if self._last is None or self._last[0] != name:
            self.close()
            self._last = name, self._stack.enter_context(open_hits(name, self._config))
        return self._last[1]

    def close(self) -> None:
        self._last = None
        self._stack.close()


def numbered_by_entry(source: HitSource) -> bool:
    """Whether the file has no frame ids of its own."""
    framing = source.source.framing
    return isinstance(framing, FramePerEntry) and framing.is_numbered_by_entry


def count_hits(source: HitSource) -> int:
    return sum(len(frames.x) for frames in source.frames()) if source.n_hits is None else source.n_hits


def hits_per_frame(source: HitSource) -> float:
    """The mean of a file that has frames, or that of its first frames where counting means reading it all."""
    if source.n_hits is not None:
        return source.n_hits / source.n_frames
    frames = next(source.frames())
    return len(frames.x) / len(frames)
