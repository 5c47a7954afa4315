"""How much memory this process holds, and how much more it may take."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# The files with a group's limit and its usage, and the key of its page cache that can be dropped.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")


def available_memory() -> int:
    """The bytes that this process can still take: the least of what the machine and its cgroups have left."""
    return min([int(psutil.virtual_memory().available), *cgroup_headroom()])


def resident_memory() -> int:
    """The bytes that this process holds now."""
    return int(psutil.Process().memory_info().rss)


def peak_memory() -> int | None:
    """The most bytes that this process has held, where the system tells."""
    # Unlike ru_maxrss, this does not inherit the size of the process that started us.
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    return None


def tune_allocator(tight: bool) -> None:
    """Have glibc hand freed buffers back at once if memory is tight, and otherwise keep them for the next chunk.

    Left alone, it keeps so much in fragments that a cap is passed, yet faults in fresh pages for most chunks, and
    maps and unmaps them while Python holds the GIL.
    """
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(mmap_threshold, 64 << 10 if tight else 32 << 20)
        mallopt(trim_threshold, 1 << 20 if tight else 256 << 20)
        mallopt(top_pad, 128 << 10 if tight else 64 << 20)


def cgroup_headroom(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """The bytes left under each limit of this process's cgroup and of the groups above it."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        root, (limit, usage, cache) = (mount / "memory", _V1) if controllers else (mount, _V2)
        # A container may see its own group at the top of the mount, so missing folders are normal.
        own = Path(group.lstrip("/"))
        for folder in (root / part for part in (own, *own.parents)):
            try:
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
            except (OSError, ValueError):  # version 2 says "max" for no limit
                continue
            yield max(0, left + _statistic(folder, cache))


def _statistic(folder: Path, key: str) -> int:
    try:
        return int(dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())[key])
    except (OSError, ValueError, KeyError):
        return 0
