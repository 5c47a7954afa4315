"""Reading a tracks file: ours, or another program's with the same branch names."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import uproot

from tracker.errors import TrackerError

FORMAT_VERSION = 1
PROVENANCE = "provenance"
HIT_COUNTER = "nhit_index"


@dataclass(frozen=True)
class TracksFile:
    """The trees of a tracks file, with every branch but the length of `hit_index`. What it lacks is None."""

    name: str
    tracks: ak.Array
    vertices: ak.Array | None
    frames: ak.Array | None
    provenance: dict[str, Any] | None


def read_tracks_file(path: str | os.PathLike[str]) -> TracksFile:
    """Read a whole tracks file into memory."""
    name = os.fspath(path)
    with _opened(name) as file:
        provenance = _provenance(name, file)
        tracks = _table(name, file, "tracks")
        if tracks is None:
            held = ", ".join(file.keys(cycle=False, recursive=False)) or "nothing"
            raise TrackerError(f"{name}: is not a tracks file: it has no tree 'tracks' (it holds {held})")
        return TracksFile(name, tracks, _table(name, file, "vertices"), _table(name, file, "frames"), provenance)


def read_provenance(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Read only the record of how a tracks file was made."""
    name = os.fspath(path)
    with _opened(name) as file:
        return _provenance(name, file)


@contextmanager
def _opened(name: str) -> Iterator[Any]:
    try:
        if "://" in name:
            with uproot.open({name: None}, array_cache=None) as file:
                yield file
            return
        # An open stream keeps uproot from reading colons and stars in the name as its own syntax.
        with Path(name).open("rb") as stream:
            magic = stream.read(4)
            if magic != b"root":
                raise TrackerError(f"{name}: {'is not a ROOT file' if magic else 'is empty'}")
            with uproot.open(stream, array_cache=None, use_threads=False) as file:
                size = os.fstat(stream.fileno()).st_size
                if size < file.file.fEND:
                    raise TrackerError(f"{name}: is truncated: it has {size} of its {file.file.fEND} bytes")
                yield file
    except (TrackerError, MemoryError):
        raise
    except Exception as error:  # uproot and its codecs report damage with errors of every class
        if isinstance(error, OSError) and error.strerror:
            raise TrackerError(f"{name}: cannot be read: {error.strerror}") from None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TrackerError(f"{name}: is truncated or corrupt: {cause}") from None


def _provenance(name: str, file: Any) -> dict[str, Any] | None:
    if PROVENANCE not in file:
        return None
    try:
        record = json.loads(str(file[PROVENANCE]))
    except json.JSONDecodeError:
        return None  # another program's object of that name
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise TrackerError(
            f"{name}: has format version {record['format_version']}, from tracker {record.get('program_version')}; "
            f"this tracker reads versions up to {FORMAT_VERSION}, so upgrade it"
        )
    return record


def _table(name: str, file: Any, key: str) -> ak.Array | None:
    if key not in file:
        return None
    tree = file[key]
    if not hasattr(tree, "arrays"):
        raise TrackerError(f"{name}: '{key}' is a {file.classname_of(key)}, not a tree")
    table = tree.arrays()
    return table[[field for field in table.fields if field != HIT_COUNTER]] if table.fields else table
