"""Compiles the kernels with NVRTC, which needs no driver, and keeps the result on disk."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tracker.errors import TrackerError
from tracker.runtime._layouts import layout_assertions, sources

# CuPy's own RawKernel is of no use: it adds -ftz=true, and its cache does not look into headers.
_EXACT_ARITHMETIC = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    """Empty for a virtual architecture."""
    log: str


def entry_source() -> str:
    return f'#include "cuda_entries.h"\nKERNELS\n{layout_assertions()}\n'


def compile_kernels(architecture: str, source: str | None = None, options: Sequence[str] = ()) -> Compiled:
    """Compile `source`, by default all entry points, for a compute capability such as "90" or "compute_90".
    An option takes the place of ours with the same name."""
    nvrtc = _nvrtc()
    headers = sources()
    program = nvrtc.createProgram(
        source or entry_source(),
        "tracker.cu",
        [text.encode() for text in headers.values()],
        [name.encode() for name in headers],
    )
    try:
        try:
            nvrtc.compileProgram(program, _options(architecture, options))
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program)
            raise TrackerError(f"NVRTC cannot compile the kernels for {_target(architecture)}: {log}") from None
        ptx = nvrtc.getPTX(program)
        # CuPy cuts the last byte off a cubin.
        cubin = b"" if architecture.startswith("compute_") else nvrtc.getCUBIN(program) + b"\0"
        return Compiled(ptx.decode() if isinstance(ptx, bytes) else ptx, cubin, nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def cached_image(capability: int) -> bytes:
    """A module for a GPU: machine code, or PTX for the driver to finish if the GPU is newer than NVRTC."""
    nvrtc = _nvrtc()
    known = [number for number in nvrtc.getSupportedArchs() if number <= capability]
    if not known:
        raise TrackerError(
            f"NVRTC {nvrtc.getVersion()[0]} does not know a GPU as old as compute capability {capability / 10}; "
            "the extra cuda12 goes back to 5.0"
        )
    architecture = str(capability) if capability in known else f"compute_{max(known)}"
    key = repr((sources(), entry_source(), _options(architecture), nvrtc.getVersion()))
    name = f"{hashlib.sha256(key.encode()).hexdigest()}.module"
    # Without a home folder, there is a RuntimeError.
    with suppress(OSError, RuntimeError):
        stored = (cache_folder() / name).read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    print(f"tracker: compiling the kernels for {_target(architecture)}, once; this takes a while", file=sys.stderr)
    compiled = compile_kernels(architecture)
    image = compiled.cubin or compiled.ptx.encode()
    # A cache that cannot be written only costs time.
    with suppress(OSError, RuntimeError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            (scratch := Path(folder, name)).write_bytes(hashlib.sha256(image).digest() + image)
            scratch.replace(cache_folder() / name)
    return image


def cache_folder() -> Path:
    if folder := os.environ.get("TRACKER_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracker"


def _nvrtc() -> Any:
    from cupy.cuda import nvrtc

    try:
        nvrtc.getVersion()  # the first call loads the library
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:120]
        raise TrackerError(f"NVRTC cannot be loaded, which the extras cuda12 and cuda13 add: {cause}") from None
    return nvrtc


def _target(architecture: str) -> str:
    return architecture if architecture.startswith("compute_") else f"sm_{architecture}"


def _options(architecture: str, more: Sequence[str] = ()) -> list[str]:
    # NVRTC up to 13.0 takes a generic lambda for a host function, unless it is told that all is device code. Line
    # information changes no instruction, and lets the sanitizers and the profiler name the source.
    own = [f"-arch={_target(architecture)}", "--std=c++17", "-default-device", "-lineinfo", *_EXACT_ARITHMETIC]
    return list({option.partition("=")[0]: option for option in [*own, *more]}.values())
