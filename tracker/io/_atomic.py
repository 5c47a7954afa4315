"""Outputs: checked before the work, never in an input's place, and under their name only when complete."""

import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracker.errors import TrackerError
from tracker.io._paths import PathName, split_tree

_SCRATCH = re.compile(r"\..*\.(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.partial(\.[^.]*)?", re.DOTALL)
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600  # longer than a batch system lets a job run
_PICTURE_SUFFIXES = (".png", ".pdf", ".svg")


def file_key(name: PathName) -> Hashable:
    """Equal for all names of one file: other spellings, symbolic links and hard links."""
    name = os.fspath(name).removeprefix("file://")
    try:
        status = Path(name).stat()
    except (OSError, ValueError):
        return os.path.realpath(name)
    return status.st_dev, status.st_ino


def refuse_clashes(inputs: Iterable[PathName], outputs: Iterable[tuple[str, str]]) -> None:
    """No output may be an input or another output. Each is a name and a role, such as "the summary"."""
    read: dict[Hashable, str] = {}
    for name in inputs:
        read.setdefault(file_key(split_tree(os.fspath(name))[0]), os.fspath(name))
    written: dict[Hashable, str] = {}
    for name, role in outputs:
        key = file_key(name)
        if key in read:
            alias = "" if read[key] == name else f" ({read[key]})"
            raise TrackerError(f"{name}: this output is also an input{alias}; choose another name")
        if key in written:
            raise TrackerError(f"{name}: would be both {written[key]} and {role}; rename one, or run them apart")
        written[key] = role


@contextmanager
def reserved(
    outputs: Mapping[str, PathName | None], inputs: Iterable[PathName | None], overwrite: bool
) -> Iterator[dict[str, Path]]:
    """Check the outputs before the work starts, and yield a scratch file for each role that has a name."""
    named = {role: os.fspath(name) for role, name in outputs.items() if name is not None}
    refuse_clashes(filter(None, inputs), ((name, f"the {role}") for role, name in named.items()))
    if "plot" in named and Path(named["plot"]).suffix.lower() not in _PICTURE_SUFFIXES:
        raise TrackerError(f"{named['plot']}: the name of a picture must end in one of {', '.join(_PICTURE_SUFFIXES)}")
    with ExitStack() as stack:
        yield {role: stack.enter_context(atomic_path(name, overwrite)) for role, name in named.items()}


@contextmanager
def atomic_path(output: PathName, overwrite: bool, *, keep_suffix: bool = True) -> Iterator[Path]:
    """Yield an empty scratch file with the suffix of `output`, which becomes `output` if the block succeeds.

    Without `keep_suffix`, a search by suffix cannot mistake what a killed process left behind for a result.
    """
    name = os.fspath(output)
    check_writable(name, overwrite)
    final = Path(os.path.realpath(name))  # a link stays a link
    # Cut, so that any name that the file system takes has a scratch name too.
    stem, suffix = final.name[:40], Path(name).suffix[:12] if keep_suffix else ""
    scratch = final.parent / f".{stem}.{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.partial{suffix}"
    try:
        _remove_abandoned(final.parent)
        try:
            scratch.touch(exist_ok=False)
            yield scratch
            with scratch.open("r+b") as stream:
                os.fsync(stream.fileno())
            _publish(name, scratch, final, overwrite)
        finally:
            with suppress(OSError):
                scratch.unlink()
    except OSError as error:
        if isinstance(error, BrokenPipeError) or str(error.filename) not in ("None", name, str(scratch), str(final)):
            raise  # the block failed on some other file
        raise TrackerError(f"{name}: cannot be written: {error.strerror or error}") from None


def check_writable(name: str, overwrite: bool) -> None:
    """Raise now what `atomic_path` would raise later, as far as that can be foreseen."""
    try:
        cause = _obstacle(name, Path(os.path.realpath(name)), overwrite)
    except OSError as error:
        cause = error.strerror
    if cause:
        raise TrackerError(f"{name}: cannot be written: {cause}")
    if not overwrite and Path(name).exists():
        raise TrackerError(f"{name}: already exists; pass --overwrite to replace it")


def _obstacle(name: str, final: Path, overwrite: bool) -> str | None:
    if "://" in name:
        return "an output must be a local path, not a URL"
    if not final.parent.is_dir():
        return f"there is no directory {final.parent}"
    if final.exists() and not final.is_file():
        return "it is a directory" if final.is_dir() else "it is not a regular file"
    if not os.access(final.parent, os.W_OK | os.X_OK):
        return f"the directory {final.parent} is read-only"
    if overwrite and final.exists() and not os.access(final, os.W_OK):
        return "it is read-only"
    return None


def _publish(name: str, scratch: Path, final: Path, overwrite: bool) -> None:
    if overwrite:
        scratch.replace(final)
    else:
        try:
            final.hardlink_to(scratch)  # unlike a rename, this fails if another process took the name meanwhile
        except OSError:
            if os.path.lexists(final):
                raise TrackerError(f"{name}: appeared during the run; pass --overwrite to replace it") from None
            scratch.replace(final)  # a file system without hard links
    with suppress(OSError):  # not every file system can sync a directory
        folder = os.open(final.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _machine() -> str:
    """A tag shared by the processes that can see each other's ids."""
    host = socket.gethostname()
    with suppress(OSError):
        host += str(Path("/proc/self/ns/pid").readlink())
    return f"{zlib.crc32(host.encode()):08x}"


def _remove_abandoned(folder: Path) -> None:
    """Delete scratch files whose process is gone. One from another machine must have lain untouched for a week."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if match := _SCRATCH.fullmatch(entry.name):
                with suppress(OSError):
                    if match["machine"] == _machine():
                        abandoned = not _is_running(int(match["pid"]))
                    else:
                        abandoned = time.time() - entry.stat().st_mtime > _ABANDONED_AFTER_SECONDS
                    if abandoned:
                        Path(entry.path).unlink()


def _is_running(pid: int) -> bool:
    import psutil

    return psutil.pid_exists(pid)
