"""Local copies of the remote files that must be read whole."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# One for each command that is running: the folder of its last download, under that file's address.
_kept: dict[object, dict[str, tempfile.TemporaryDirectory[str]]] = {}


@contextmanager
def keeping_last_download() -> Iterator[None]:
    """The span of a command, which may open a file for the config that it records and then again for its hits."""
    command = object()
    _kept[command] = {}
    try:
        yield
    finally:
        _remove(_kept.pop(command))


@contextmanager
def downloaded(address: str, fetch: Callable[[Path], None]) -> Iterator[BinaryIO]:
    """Yield the open copy of a remote file. `fetch` writes it, unless the running command still has it."""
    kept = next(iter(list(_kept.values())), None)
    # The folder is taken out while it is in use, so that no other thread removes it.
    folder = (kept or {}).pop(address, None)
    is_whole = folder is not None
    if folder is None:
        _remove(kept or {})
        folder = tempfile.TemporaryDirectory(prefix="tracker-")
    try:
        copy = Path(folder.name) / "download"
        if not is_whole:
            fetch(copy)
            is_whole = True
        with copy.open("rb") as stream:
            yield stream
    finally:
        if kept is not None and is_whole and any(own is kept for own in list(_kept.values())):
            _remove(kept)
            kept[address] = folder
        else:
            folder.cleanup()


def _remove(kept: dict[str, tempfile.TemporaryDirectory[str]]) -> None:
    for address in list(kept):
        if folder := kept.pop(address, None):
            folder.cleanup()
