"""Opening a local file or a URL, to read any parts of it."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tracker.errors import TrackerError
from tracker.io.formats._paths import HTTP_TIMEOUT_SECONDS, cause_of, is_http, is_url, require_file

ReadParts = Callable[[Sequence[int], Sequence[int]], list[memoryview]]
"""This function takes positions in the file, and the number of bytes to read at each. Any thread may call it."""


class OpenFile(NamedTuple):
    stream: BinaryIO
    read: ReadParts
    identity: dict[str, Any]
    """This holds the size in bytes and, for a local file, the time of the last change."""


def open_bytes(path: str, stack: ExitStack, is_read_whole: bool = False) -> OpenFile:
    """Opens a file until `stack` closes. A URL is downloaded if it `is_read_whole`, or its server sends no parts."""
    try:
        if is_url(path):
            return _open_url(path, stack, is_read_whole)
        status = require_file(path)
        # The file is not mapped into memory, since its pages would count towards the size of the process.
        stream = stack.enter_context(Path(path).open("rb"))  # noqa: SIM115 - The caller's stack closes it.
        identity = {"size": status.st_size, "modified": status.st_mtime_ns}
        return OpenFile(stream, partial(_read, stream.fileno()), identity)
    except TrackerError:
        raise
    except Exception as error:  # Each protocol has errors of its own.
        # fsspec reports any failed request as a missing file, and keeps the real cause behind it.
        cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
        status_code = getattr(cause, "status", None)
        if isinstance(cause, FileNotFoundError) or status_code == 404:
            raise TrackerError(f"{path}: no such file{' (404 Not Found)' if is_http(path) else ''}") from None
        reason = f"the server answers {status_code} {getattr(cause, 'message', '')}" if status_code else None
        raise TrackerError(f"{path}: cannot be opened: {reason or cause_of(cause)}") from None


def _open_url(url: str, stack: ExitStack, is_read_whole: bool) -> OpenFile:
    import fsspec

    if is_http(url):
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=HTTP_TIMEOUT_SECONDS, sock_read=HTTP_TIMEOUT_SECONDS)
        # A signed URL must reach the server as it is spelled.
        is_encoded = url.isascii() and " " not in url
        session = {"timeout": timeout, "trust_env": True}
        system, name = fsspec.filesystem("http", encoded=is_encoded, client_kwargs=session), url
    else:
        system, name = fsspec.core.url_to_fs(url)
    if not is_read_whole:
        remote = stack.enter_context(system.open(name, cache_type="none"))
        if _sends_parts(remote):
            return OpenFile(remote, partial(_request, system, name), {"size": remote.seek(0, os.SEEK_END)})
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracker-"))) / "download"
    system.get_file(name, str(copy))
    if not (size := copy.stat().st_size):
        raise TrackerError(f"{url}: the file is empty")
    stream = stack.enter_context(copy.open("rb"))
    return OpenFile(stream, partial(_read, stream.fileno()), {"size": size})


def _sends_parts(remote: BinaryIO) -> bool:
    try:
        remote.seek(1)
        return len(remote.read(1)) == 1
    except ValueError:
        return False


def _read(descriptor: int, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    memory, edges = np.empty(sum(sizes), np.uint8).data, itertools.accumulate(sizes, initial=0)
    parts = [memory[start:stop] for start, stop in itertools.pairwise(edges)]
    return [part[: os.preadv(descriptor, [part], place)] for part, place in zip(parts, places, strict=True)]


def _request(system: Any, name: str, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    return [memoryview(system.cat_file(name, at, at + size)) for at, size in zip(places, sizes, strict=True)]


@contextmanager
def decoding(place: str) -> Iterator[None]:
    """Reports any error within as damage to `place`."""
    try:
        yield
    except TrackerError:
        raise
    except Exception as error:  # Damaged bytes can make a reader or a codec raise anything.
        raise TrackerError(f"{place} is corrupt or cannot be read: {cause_of(error)}") from None
