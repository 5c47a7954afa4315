"""Points the C functions that CuPy calls at others, in this process's memory alone.

CuPy's wheel has the CUDA runtime linked in, so no library can take its place. But the wheel keeps its symbol table.
"""

import ctypes
import mmap
import struct
from pathlib import Path

from native_builds import built

from stand_in import elf


def by_address(names):
    """The functions of the runtime, whose names start with `cuda`, and those of the driver."""
    from cupy_backends.cuda.api import runtime

    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        # Once it is loaded, it is what that name finds.
        driver = built(Path(__file__).with_name("libcuda.cpp"), "-Wl,-soname,libcuda.so.1")
    offsets = elf.symbols(Path(runtime.__file__).read_bytes())
    base = address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets["PyInit_runtime"]
    found = {address_of(driver[name]): name for name in names if not name.startswith("cuda")}
    # CUDA 12 has second versions of some, and its headers decide which CuPy calls.
    versions = [(f"{name}{suffix}", name) for name in names if name.startswith("cuda") for suffix in ("", "_v2")]
    found |= {base + offsets[version]: name for version, name in versions if version in offsets}
    assert set(found.values()) == set(names), "this CuPy lacks some"
    return found


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def jump_to(address, function):
    _overwrite(address, b"\x48\xb8" + struct.pack("<Q", address_of(function)) + b"\xff\xe0")  # mov rax; jmp rax


def always_return(address, status):
    _overwrite(address, b"\xb8" + struct.pack("<I", status) + b"\xc3")  # mov eax; ret


def _overwrite(address, code):
    page = address - address % mmap.PAGESIZE
    rights = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(address + len(code) - page), rights):
        raise OSError("this system lets no code be changed in memory")
    ctypes.memmove(address, code, len(code))
