"""The files that the running command reads. Every reader notes its file here, and no writer replaces one of them."""

import os
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tracker.errors import TrackerError

PathName = str | os.PathLike[str]

# One for each command that is running. Any thread may read for a command, so they are the whole process's.
_records: dict[object, dict[Hashable, str]] = {}


def file_key(name: PathName) -> Hashable:
    """Equal for all names of one file: other spellings, URLs of local files, symbolic links and hard links."""
    name = re.sub(r"^(.*::)?(file|local)://", "", os.fspath(name))
    try:
        status = Path(name).stat()
    except OSError:
        return os.path.realpath(name)
    except ValueError:  # no file can have this name
        return name
    return status.st_dev, status.st_ino


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """The span of a command. Outside one, a program may replace a file that it has read."""
    command = object()
    _records[command] = {}
    try:
        yield
    finally:
        del _records[command]


def note_input(name: PathName) -> None:
    for record in list(_records.values()):
        record.setdefault(file_key(name), os.fspath(name))


def refuse_input(output: str) -> None:
    key = file_key(output)
    for record in list(_records.values()):
        # A file that was deleted may have passed its inode on.
        if (name := record.get(key)) is not None and file_key(name) == key:
            alias = "" if name == output else f" ({name})"
            raise TrackerError(f"{output}: this output is also an input{alias}; choose another name")


@contextmanager
def reading_output(output: str) -> Iterator[None]:
    """A look at an earlier output, to decide whether to replace it, does not make it an input."""
    refuse_input(output)
    try:
        yield
    finally:
        for record in list(_records.values()):
            record.pop(file_key(output), None)
