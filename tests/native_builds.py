"""Compiles the C++ that tests need. A library is kept under build/ for as long as its sources stay the same."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tracker.runtime._layouts import KERNEL_SOURCES

_KEPT = Path(__file__).parents[1] / "build" / "test_libraries"


def compiler_command():
    """The start of a command that compiles C++ with the package's headers."""
    found = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("needs a C++ compiler")
    return [found, "-std=c++17", f"-I{KERNEL_SOURCES}", f"-I{KERNEL_SOURCES.parent / 'runtime'}"]


@cache
def built(source, *flags):
    command = [*compiler_command(), "-ffp-contract=off", "-fno-math-errno", "-fPIC", *flags, str(source)]
    text = subprocess.run([*command, "-E"], stdout=subprocess.PIPE, check=True).stdout
    library = _KEPT / f"{source.stem}_{hashlib.sha256(repr(command).encode() + text).hexdigest()[:16]}.so"
    if not library.exists():
        _KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_KEPT) as folder:
            scratch = Path(folder, library.name)
            subprocess.run([*command, "-shared", "-Wl,-Bsymbolic", "-o", scratch], check=True)
            scratch.replace(library)
    return ctypes.CDLL(str(library))
