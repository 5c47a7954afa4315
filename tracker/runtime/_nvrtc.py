"""Compiles the kernels with NVRTC, which needs no driver, and keeps the result on disk."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracker._atomic import atomic_path
from tracker._errors import TrackerError
from tracker.runtime._layouts import layout_assertions, sources

# CuPy's own RawKernel is of no use: it adds -ftz=true, and its cache does not look into headers.
_EXACT_ARITHMETIC = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    log: str


def entry_source() -> str:
    return f'#include "cuda_entries.h"\nKERNELS\n{layout_assertions()}\n'


def compile_kernels(architecture: str, source: str | None = None, options: Sequence[str] = ()) -> Compiled:
    """Compile `source`, by default all entry points, for a compute capability such as "90"."""
    from cupy.cuda import nvrtc

    headers = sources()
    program = nvrtc.createProgram(
        source or entry_source(),
        "tracker.cu",
        [text.encode() for text in headers.values()],
        [name.encode() for name in headers],
    )
    try:
        try:
            nvrtc.compileProgram(program, [*_options(architecture), *options])
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program)
            raise TrackerError(f"NVRTC cannot compile the kernels for sm_{architecture}: {log}") from None
        ptx = nvrtc.getPTX(program)
        # CuPy cuts the last byte off a cubin.
        cubin = nvrtc.getCUBIN(program) + b"\0"
        return Compiled(ptx.decode() if isinstance(ptx, bytes) else ptx, cubin, nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def cached_cubin(architecture: str) -> bytes:
    from cupy.cuda import nvrtc

    key = repr((sources(), entry_source(), _options(architecture), nvrtc.getVersion()))
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.cubin"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    cubin = compile_kernels(architecture).cubin
    # A cache that cannot be written only costs time.
    with suppress(OSError, TrackerError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path, overwrite=True) as scratch:
            scratch.write_bytes(hashlib.sha256(cubin).digest() + cubin)
    return cubin


def cache_folder() -> Path:
    if folder := os.environ.get("TRACKER_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracker"


def _options(architecture: str) -> list[str]:
    return [f"-arch=sm_{architecture}", "--std=c++17", *_EXACT_ARITHMETIC]
