"""Points the C functions that CuPy calls at others, in this process's memory alone.

The CUDA runtime is linked into a wheel, so no library can take its place. Up to 14.2 that wheel is CuPy's own, which
keeps its symbol table. From 14.3 on CuPy calls cuda.bindings, which hands out the addresses of its functions.
"""

import ctypes
import mmap
import struct
from pathlib import Path

from native_builds import built

from stand_in import elf

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def by_address(names):
    """The functions of the runtime, whose names start with `cuda`, and those of the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        # Once it is loaded, it is what that name finds.
        driver = built(Path(__file__).with_name("libcuda.cpp"), "-Wl,-soname,libcuda.so.1")
    found = {address_of(driver[name]): name for name in names if not name.startswith("cuda")}
    found |= _in_cupy([name for name in names if name.startswith("cuda")]) or _in_bindings(names)
    missing = set(names) - set(found.values())
    assert not missing, f"this CuPy lacks {sorted(missing)}"
    return found


def _in_cupy(names):
    from cupy_backends.cuda.api import runtime

    offsets = elf.symbols(Path(runtime.__file__).read_bytes())
    base = address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets["PyInit_runtime"]
    # CUDA 12 has second versions of some, and its headers decide which CuPy calls.
    versions = [(f"{name}{suffix}", name) for name in names for suffix in ("", "_v2")]
    return {base + offsets[version]: name for version, name in versions if version in offsets}


def _in_bindings(names):
    from cuda.bindings import cydriver, cyruntime

    capsules = cydriver.__pyx_capi__ | cyruntime.__pyx_capi__
    return {_capsule_pointer(capsules[name], _capsule_name(capsules[name])): name for name in names if name in capsules}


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
