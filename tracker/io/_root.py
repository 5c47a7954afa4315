"""The TTrees and RNTuples of a ROOT file, as tables."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from tracker.errors import TrackerError
from tracker.io._paths import cause_of, is_http, is_url, require_file
from tracker.io._root_tables import NTupleTable, ReadRecords, TreeTable, decoding
from tracker.io._table import Table

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_HEADER_BYTES = 100


class RootFile:
    """`trees` gives the class of each tree by its path, for the newest cycle."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.identity: dict[str, Any] = {}
        if not is_url(path):
            status = require_file(path)
            self.identity = {"size": status.st_size, "modified": status.st_mtime_ns}
        self._tables: dict[str, Table] = {}
        with ExitStack() as stack:
            file, self._read = _open(path, stack)
            with decoding(f"{path}: the list of trees"):
                size = file.source.num_bytes
                if size < file.fEND:
                    raise TrackerError(f"{path}: the file is truncated: it has {size} of {file.fEND} bytes")
                self.identity |= {"size": size, "uuid": str(file.uuid)}
                self._directory = file.root_directory
                classes = self._directory.classnames(cycle=False)
            self._stack = stack.pop_all()
        self.trees: dict[str, str] = {name: kind for name, kind in classes.items() if kind in _TREE_CLASSES}

    def table(self, tree: str) -> Table:
        if tree not in self._tables:
            with decoding(f"{self.path}: tree {tree!r}"), _keeping_uproots_models():
                stored = self._directory[tree]
                if isinstance(stored, uproot.TTree):
                    self._tables[tree] = TreeTable(self.path, tree, stored, self._read)
                else:
                    self._tables[tree] = NTupleTable(self.path, tree, stored)
        return self._tables[tree]

    def close(self) -> None:
        self._tables.clear()
        self._stack.close()


@contextmanager
def _keeping_uproots_models() -> Iterator[None]:
    """After a damaged tree, uproot replaces its own models for the whole process, and then fails on sound files."""
    models = [
        (kind.known_versions, dict(kind.known_versions))
        for kind in list(uproot.classes.values())
        if hasattr(kind, "known_versions")
    ]
    try:
        yield
    finally:
        for versions, before in models:
            versions.update(before)


def _open(path: str, stack: ExitStack) -> tuple[Any, ReadRecords]:
    """uproot's file, and a function that reads parts of it."""
    # uproot's own HTTP source needs no further package. No memory map: its pages would count as ours.
    try:
        opened = path
        if is_http(path):
            from tracker.io._http import request_start

            start, opened = request_start(path, _HEADER_BYTES, stack)
            _check_header(path, start)
        elif not is_url(path):
            with Path(path).open("rb") as stream:
                _check_header(path, stream.read(_HEADER_BYTES))
        remote = uproot.MultithreadedHTTPSource if is_http(opened) else None
        handler = remote if is_url(opened) else uproot.MultithreadedFileSource
        file = stack.enter_context(uproot.ReadOnlyFile(opened, object_cache=None, array_cache=None, handler=handler))
        if is_url(opened):
            return file, partial(_request, file.source)
        return file, partial(_read, stack.enter_context(Path(opened).open("rb")).fileno())
    except TrackerError:
        raise
    except FileNotFoundError:
        raise TrackerError(f"{path}: no such file") from None
    except Exception as error:  # each protocol has errors of its own
        raise TrackerError(f"{path}: cannot be opened: {cause_of(error)}") from None


def _read(descriptor: int, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    memory, edges = np.empty(sum(sizes), np.uint8).data, itertools.accumulate(sizes, initial=0)
    parts = [memory[start:stop] for start, stop in itertools.pairwise(edges)]
    return [part[: os.preadv(descriptor, [part], place)] for part, place in zip(parts, places, strict=True)]


def _request(source: Any, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    return [source.chunk(place, place + size).raw_data.data for place, size in zip(places, sizes, strict=True)]


def _check_header(path: str, start: bytes) -> None:
    if not start.startswith(b"root"):
        raise TrackerError(f"{path}: not a ROOT file (a CSV file must be named *.csv or *.csv.gz)")
    if len(start) < _HEADER_BYTES:
        raise TrackerError(f"{path}: the file is truncated within its header")
