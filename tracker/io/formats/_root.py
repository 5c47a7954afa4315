"""Opening a ROOT file, checking that it is whole, and listing its trees."""

from contextlib import ExitStack
from typing import Any

import uproot

from tracker.errors import TrackerError
from tracker.io.formats._bytes import OpenFile, decoding, open_bytes
from tracker.io.formats._root_closing import is_unfinished
from tracker.io.formats._root_source import RootSource
from tracker.io.formats._root_tables import NTupleTable, TreeTable
from tracker.io.formats._table import Table
from tracker.urls import is_url

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_HEADER_BYTES = 100  # So many bytes precede the first record of every ROOT file.
_REMOTE_RUN_BYTES = 2**21  # At 1 Gbit/s, so many bytes take about as long as a round trip across a continent.
_UNCLOSED = (
    "the file was not closed: its writer died or is still at work, so entries are missing. Write it again, or let "
    "ROOT copy what was saved into a closed file: hadd saved.root FILE"
)


class RootFile:
    """A file's trees as tables. Where a tree has several cycles, the newest is read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._tables: dict[str, Table] = {}
        with ExitStack() as stack:
            file, opened = open_root(path, stack, " (other formats are known by their names: *.csv, *.parquet)")
            self.source: RootSource = file.source
            with decoding(f"{path}: the list of trees"):
                self.identity = opened.identity | {"uuid": str(file.uuid)}
                self._directory = file.root_directory
                classes = self._directory.classnames(cycle=False)
            self._stack = stack.pop_all()
        self.trees: dict[str, str] = {name: kind for name, kind in classes.items() if kind in _TREE_CLASSES}
        self.notes: list[str] = []

    def table(self, tree: str) -> Table:
        with decoding(f"{self.path}: tree {tree!r}"):
            name, _, cycle = tree.partition(";")
            if cycle and cycle == str(self._directory.key(name).fCycle):
                tree = name
            if tree not in self._tables:
                stored = self._directory[tree]
                kind = TreeTable if isinstance(stored, uproot.TTree) else NTupleTable
                self._tables[tree] = kind(self, tree, stored)
                self._tables[tree].ahead.least_bytes = _REMOTE_RUN_BYTES if is_url(self.path) else 0
        return self._tables[tree]

    def close(self) -> None:
        self._tables.clear()
        self._stack.close()


def open_root(path: str, stack: ExitStack, if_not_root: str = "") -> tuple[Any, OpenFile]:
    """Returns uproot's file and its bytes, which stay open until `stack` closes. Only a whole file opens."""
    opened = open_bytes(path, stack)
    size = opened.identity["size"]
    with decoding(f"{path}: the header"):
        start = bytes(opened.read([0], [min(size, _HEADER_BYTES)])[0])
        if start == bytes(_HEADER_BYTES):
            raise TrackerError(f"{path}: is not a ROOT file, or its writer died before it wrote the header")
        if not start.startswith(b"root"):
            raise TrackerError(f"{path}: is not a ROOT file{if_not_root}")
        if size < _HEADER_BYTES:
            raise TrackerError(f"{path}: the file is truncated within its header")
        file = uproot.ReadOnlyFile(
            "", object_cache=None, array_cache=None, custom_classes=_own_models(), handler=RootSource, opened=opened
        )
        stack.enter_context(file)
        if size < file.fEND:
            raise TrackerError(f"{path}: the file is truncated: it has {size} of {file.fEND} bytes")
        if is_unfinished(file, size, file.source.read):
            raise TrackerError(f"{path}: {_UNCLOSED}")
    return file, opened


def _own_models() -> dict[str, Any]:
    """Copies uproot's classes. They learn versions from each file, so a damaged file would spoil the next ones."""
    return {
        name: type(model.__name__, (uproot.model.DispatchByVersion,), {"known_versions": dict(model.known_versions)})
        if issubclass(model, uproot.model.DispatchByVersion)
        else model
        for name, model in uproot.classes.copy().items()
    }
