"""Opening a local file or a URL, to read any parts of it."""

import itertools
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from tracker.downloads import downloaded
from tracker.errors import TrackerError
from tracker.io.formats._paths import cause_of, require_file
from tracker.io.formats._remote import RemoteFile
from tracker.urls import address_of, hide_secrets, is_url

# So many bytes at each end of a remote file are fetched at once. They hold the header and the index of most files, and
# tell two files of one size apart, which their URLs cannot: a token changes, and a query may pick the file.
_END_BYTES = 2**16

ReadParts = Callable[[Sequence[int], Sequence[int]], list[memoryview]]
"""This function takes positions in the file, and the number of bytes to read at each. Any thread may call it."""


class OpenFile(NamedTuple):
    stream: BinaryIO
    read: ReadParts
    identity: dict[str, Any]
    """This holds the size in bytes, and a local file's time of last change or a checksum of a remote file's ends."""


def open_bytes(path: str, stack: ExitStack, is_read_whole: bool = False) -> OpenFile:
    """Opens a file until `stack` closes. A URL is downloaded if it `is_read_whole`, or its server sends no parts."""
    try:
        if is_url(path):
            return _open_url(hide_secrets(path), stack, is_read_whole)
        status = require_file(path)
        # The file is not mapped into memory, since its pages would count towards the size of the process.
        stream = stack.enter_context(Path(path).open("rb"))  # noqa: SIM115 - The caller's stack closes it.
    except OSError as error:
        raise TrackerError(f"{path}: cannot be opened: {cause_of(error)}") from None
    return OpenFile(stream, partial(_read, stream.fileno()), {"size": status.st_size, "modified": status.st_mtime_ns})


def _open_url(url: str, stack: ExitStack, is_read_whole: bool) -> OpenFile:
    remote = RemoteFile(url)
    read: ReadParts = remote.read
    stream: Any = None if is_read_whole else remote.open(stack)
    if stream is None:
        stream = stack.enter_context(downloaded(address_of(url), remote.download))
        read = partial(_read, stream.fileno())
    if not (size := stream.seek(0, os.SEEK_END)):
        raise TrackerError(f"{url}: the file is empty")
    stream.seek(0)
    head_size = min(size, _END_BYTES)
    tail_place = max(size - _END_BYTES, head_size)
    ends = {place: end - place for place, end in ((0, head_size), (tail_place, size)) if end > place}
    held = HeldParts(read, list(ends), list(ends.values()))
    checksum = xxh3_64_hexdigest(b"".join(held.parts))
    return OpenFile(stream, held.read, {"size": size, "checksum": checksum})


class HeldParts:
    """Fetches some parts of a file together, and answers later reads that lie within one of them from memory."""

    def __init__(self, read: ReadParts, places: Sequence[int], sizes: Sequence[int]) -> None:
        self._read = read
        self.parts = read(places, sizes)
        self._at = dict(zip(places, self.parts, strict=True))
        self._places = sorted(self._at)

    def read(self, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        found = list(map(self._find, places, sizes))
        missing = [number for number, part in enumerate(found) if part is None]
        fetched = iter(self._read([places[n] for n in missing], [sizes[n] for n in missing]) if missing else [])
        return [next(fetched) if part is None else part for part in found]

    def _find(self, place: int, size: int) -> memoryview | None:
        if not (after := bisect_right(self._places, place)):
            return None
        start = self._places[after - 1]
        part = self._at[start][place - start : place - start + size]
        return part if len(part) == size else None


def _read(descriptor: int, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    memory, edges = np.empty(sum(sizes), np.uint8).data, itertools.accumulate(sizes, initial=0)
    parts = [memory[start:stop] for start, stop in itertools.pairwise(edges)]
    return [part[: os.preadv(descriptor, [part], place)] for part, place in zip(parts, places, strict=True)]


@contextmanager
def decoding(place: str) -> Iterator[None]:
    """Reports any error within as damage to `place`."""
    try:
        yield
    except TrackerError:
        raise
    except NotImplementedError as error:
        raise TrackerError(f"{place} is stored in a way that cannot be read: {cause_of(error)}") from None
    except Exception as error:  # Damaged bytes can make a reader or a codec raise anything.
        raise TrackerError(f"{place} is corrupt or cannot be read: {cause_of(error)}") from None
