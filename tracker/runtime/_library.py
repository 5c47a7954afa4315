"""Loads the kernels that were compiled for the host."""

import ctypes
import hashlib
import importlib.resources
import os
from ctypes import c_char_p, c_double, c_int, c_void_p
from functools import cache
from pathlib import Path

from tracker.errors import TrackerError

BUILDS = {"portable": 4, "avx2": 8, "avx512": 16}
"""With their lanes."""

_SIGNATURES = {
    "tracker_source_hash": (c_char_p, []),
    "tracker_most_lanes": (c_int, []),
    "tracker_find_kernel": (c_void_p, [c_char_p, c_int]),
    "tracker_start": (c_void_p, [c_int]),
    "tracker_stop": (None, [c_void_p]),
    "tracker_destroy": (None, [c_void_p]),
    "tracker_add_stream": (c_int, [c_void_p, c_int]),
    "tracker_add_bus": (c_int, [c_void_p]),
    "tracker_run": (c_int, [c_void_p, c_char_p, c_int]),
    "tracker_add_event": (c_int, [c_void_p]),
    "tracker_submit": (None, [c_void_p, c_char_p, c_int]),
    "tracker_synchronize": (c_int, [c_void_p, c_int, c_int]),
    "tracker_seconds_between": (c_double, [c_void_p, c_int, c_int]),
}


def library_path(variant: str) -> Path:
    """One of the BUILDS, whether or not it exists."""
    name = f"kernels_{variant}.so"
    # An editable install keeps sources and builds in different folders.
    found = Path(str(importlib.resources.files("tracker") / "runtime" / "native" / name))
    if found.exists():
        return found
    # Python started in a checkout imports the sources there, which hold no build.
    from importlib import metadata

    try:
        return Path(str(metadata.distribution("tracker").locate_file(f"tracker/runtime/native/{name}")))
    except metadata.PackageNotFoundError:
        return found


@cache
def source_hash(package: Path = Path(__file__).parents[1]) -> str:
    """Of the C++ beside this module, as CMakeLists.txt computes it."""
    paths = (path for folder in ("kernels", "runtime/native") for path in (package / folder).rglob("*"))
    names = sorted(path.relative_to(package).as_posix() for path in paths if path.suffix in (".h", ".cpp"))
    hashes = "".join(hashlib.sha256((package / name).read_bytes()).hexdigest() for name in names)
    return hashlib.sha256(hashes.encode()).hexdigest()


def declare_functions(library: ctypes.CDLL) -> ctypes.CDLL:
    for name, (returns, takes) in _SIGNATURES.items():
        if hasattr(library, name):
            getattr(library, name).restype, getattr(library, name).argtypes = returns, takes
    return library


@cache
def load_library(path: Path) -> ctypes.CDLL:
    try:
        library = declare_functions(ctypes.CDLL(str(path)))
    except OSError as error:
        raise TrackerError(f"the CPU kernels cannot be loaded ({error}); build them with: pip install .") from None
    # Arguments are laid out by the headers, so any other build would read them wrongly, and without a word.
    if not hasattr(library, "tracker_source_hash") or library.tracker_source_hash().decode() != source_hash():
        raise TrackerError(
            f"{path} was built from other sources than those in {Path(__file__).parents[1]}; rebuild it: pip install ."
        )
    return library


def host_library() -> ctypes.CDLL:
    """The fastest build that this CPU can run, or the one that TRACKER_KERNELS gives by name or path."""
    return _choose(os.environ.get("TRACKER_KERNELS", ""))


@cache
def _choose(wanted: str) -> ctypes.CDLL:
    if wanted.endswith(".so"):
        return load_library(Path(wanted))
    builds = runnable_builds()
    if wanted and wanted not in builds:
        raise TrackerError(f"TRACKER_KERNELS is {wanted!r}, but this machine can run only {', '.join(builds)}")
    return load_library(library_path(wanted or builds[-1]))


def runnable_builds() -> list[str]:
    """Those that are installed and that this CPU can run, the widest last."""
    most = load_library(library_path("portable")).tracker_most_lanes()
    return [name for name, lanes in BUILDS.items() if lanes <= most and library_path(name).exists()]
