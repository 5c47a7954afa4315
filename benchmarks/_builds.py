"""Builds of the kernels that only benchmarks use, and what the compiler says of them."""

import ctypes
import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tracker.runtime._cpu import CpuDevice
from tracker.runtime._layouts import KERNEL_SOURCES, dtype_of
from tracker.runtime._library import runnable_builds, source_hash
from tracker.runtime._nvrtc import compile_kernels

HERE = Path(__file__).parent

_HOST_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"]
_EXACT_FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
_AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
_VECTOR_FLAGS = {
    "portable": ["-fno-tree-vectorize"],
    "avx2": _AVX2,
    "avx512": [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-fno-tree-vectorize"],
}
_INSTRUCTION_BYTES = 16  # An instruction has this size from compute capability 7.0 on.
_NOP = 0x918  # These are the low 12 bits of a NOP, which pads the end of a function.
_USAGE = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) registers"
)


def compile_native(source: str, target: Path, *flags: str) -> Path:
    """Compile a file of native/ into a shared library."""
    includes = [f"-I{KERNEL_SOURCES}", f"-I{KERNEL_SOURCES.parent / 'runtime'}"]
    command = [os.environ.get("CXX", "c++"), *_HOST_FLAGS, *includes, *flags]
    subprocess.run([*command, HERE / "native" / source, "-o", target], check=True)
    return target


def host_build(source: str, *flags: str) -> ctypes.CDLL:
    """Compile and load kernels, with the instructions and the arithmetic of the product's build."""
    flags = (*_EXACT_FLAGS, *_VECTOR_FLAGS[runnable_builds()[-1]], f'-DTRACKER_SOURCE_HASH="{source_hash()}"', *flags)
    with tempfile.TemporaryDirectory() as folder:
        library = ctypes.CDLL(str(compile_native(source, Path(folder) / "kernels.so", *flags)))
    library.tracker_find_kernel.restype = ctypes.c_void_p
    return library


def use_host_kernel(device: CpuDevice, kernel: str, library: ctypes.CDLL, stand_in: str | None = None) -> None:
    """Have the device run the kernel `stand_in` of a library, which takes the same arguments, in place of `kernel`."""
    found = library.tracker_find_kernel((stand_in or kernel).encode(), dtype_of(kernel).itemsize)
    if not found:
        raise LookupError(f"no kernel {stand_in or kernel} takes the arguments of {kernel}")
    device._kernels[kernel] = found


class Usage(NamedTuple):
    registers: int
    stack_bytes: int
    spill_bytes: int
    instructions: int


def usage_of(architecture: str, source: str | None = None) -> dict[str, Usage]:
    """Return what each entry point of `source` uses. The default is the product's. It needs NVRTC, and no GPU."""
    compiled = compile_kernels(architecture, source, ["--ptxas-options=-v"])
    instructions = instruction_counts(compiled.cubin)
    return {
        name: Usage(int(registers), int(stack), int(spills), instructions[name])
        for name, stack, spills, registers in _USAGE.findall(compiled.log)
    }


def instruction_counts(cubin: bytes) -> dict[str, int]:
    """Count the instructions of each function. A cubin is an ELF file with a section `.text.NAME` for each."""
    table, entry_bytes, count, names_section = struct.unpack_from("<Q10xHHH", cubin, 0x28)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + number * entry_bytes) for number in range(count)]
    names = cubin[sections[names_section][1] :]
    counts = {}
    for name_at, start, size in sections:
        name = names[name_at : names.index(0, name_at)].decode()
        if name.startswith(".text."):
            words = struct.iter_unpack(f"<H{_INSTRUCTION_BYTES - 2}x", cubin[start : start + size])
            counts[name.removeprefix(".text.")] = sum(word & 0xFFF != _NOP for (word,) in words)
    return counts
