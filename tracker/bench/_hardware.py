"""Names the machine, without which a timing means nothing."""

import platform
import re
from contextlib import suppress
from pathlib import Path

from tracker.runtime import Device, core_count


def processor() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if match := re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            name = " ".join(match[1].split())
    return f"{name}, {core_count()} core{'s' * (core_count() > 1)}"


def hardware_of(device: Device) -> str:
    if device.name == "cpu":
        return f"{processor()}; cpu back end, {device.description}"
    return f"{device.description}; host {processor()}"
