"""Names the hidden files in which outputs grow, and removes those that a killed process has left."""

import functools
import os
import re
import socket
import time
from contextlib import suppress
from pathlib import Path

import xxhash

from tracker.errors import TrackerError
from tracker.inputs import refuse_input

_NAME = re.compile(r"\..*\.(?P<machine>[0-9a-f]{16})-(?P<pid>[0-9]{1,9})-[0-9a-f]{8}\.partial(\.[^.]*)?", re.DOTALL)
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600  # A week is longer than a batch system lets a job run.


def scratch_path(final: Path, suffix: str) -> Path:
    """Return a new name beside `final`, as `.NAME.MACHINE-PID-RANDOM.partial`, followed by `suffix`."""
    # Name and suffix are cut, so that the whole fits the 255 bytes of a file name even at 4 bytes for each letter.
    owner = f"{_machine()}-{os.getpid()}-{os.urandom(4).hex()}"
    return final.with_name(f".{final.name[:40]}.{owner}.partial{suffix[:12]}")


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch files in a folder that no process writes any more. A file that resists is left."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if match := _NAME.fullmatch(entry.name):
                with suppress(OSError, TrackerError):
                    refuse_input(entry.path)  # The user may be reading it, to rescue what it holds.
                    if match["machine"] == _machine():
                        is_abandoned = _has_ended(int(match["pid"]))
                    else:
                        is_abandoned = time.time() - entry.stat().st_mtime > _ABANDONED_AFTER_SECONDS
                    if is_abandoned:
                        Path(entry.path).unlink()


@functools.cache
def _machine() -> str:
    """Return a tag that two processes share only if a process id means the same to both.

    The host name is not enough: machines that share a disk may have the same one, and so may containers, each of which
    numbers its own processes. Linux tells them apart by the id of the boot and the namespace of process ids.
    """
    identity = socket.gethostname()
    with suppress(OSError):
        identity += Path("/proc/sys/kernel/random/boot_id").read_text()
    with suppress(OSError):
        identity += str(Path("/proc/self/ns/pid").readlink())
    return xxhash.xxh64_hexdigest(identity.encode())


def _has_ended(pid: int) -> bool:
    """Signal 0 only asks whether the process exists. Another user's raises PermissionError, which keeps its file."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False
