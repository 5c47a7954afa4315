"""Opening a ROOT file, checking that it is whole, and listing its trees."""

from contextlib import ExitStack
from typing import Any

import uproot

from tracker.errors import TrackerError
from tracker.io.formats._bytes import OpenFile, decoding, open_bytes
from tracker.io.formats._root_tables import NTupleTable, TreeTable
from tracker.io.formats._table import Table

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_HEADER_BYTES = 100  # So many bytes precede the first record of every ROOT file.
_RECOVERY = 'ROOT can recover what was written: root -b -q -e \'TFile f("FILE", "update"); f.Write()\''


class RootFile:
    """A file's trees as tables. Where a tree has several cycles, the newest is read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._tables: dict[str, Table] = {}
        with ExitStack() as stack:
            file, opened = open_root(path, stack, " (other formats are known by their names: *.csv, *.parquet)")
            self.read = opened.read
            with decoding(f"{path}: the list of trees"):
                self.identity = opened.identity | {"uuid": str(file.uuid)}
                self._directory = file.root_directory
                classes = self._directory.classnames(cycle=False)
            self._stack = stack.pop_all()
        self.trees: dict[str, str] = {name: kind for name, kind in classes.items() if kind in _TREE_CLASSES}
        self.notes = []
        if self.identity["size"] > file.fEND:
            self.notes.append(
                "the file goes on past its recorded end: if it was not closed, its last frames are missing"
            )

    def table(self, tree: str) -> Table:
        if tree not in self._tables:
            with decoding(f"{self.path}: tree {tree!r}"):
                stored = self._directory[tree]
                self._tables[tree] = (TreeTable if isinstance(stored, uproot.TTree) else NTupleTable)(
                    self, tree, stored
                )
        return self._tables[tree]

    def close(self) -> None:
        self._tables.clear()
        self._stack.close()


def open_root(path: str, stack: ExitStack, if_not_root: str = "") -> tuple[Any, OpenFile]:
    """Returns uproot's file and its bytes, which stay open until `stack` closes. A truncated file is refused."""
    opened = open_bytes(path, stack)
    size = opened.identity["size"]
    with decoding(f"{path}: the header"):
        if bytes(opened.read([0], [min(size, 4)])[0]) != b"root":
            raise TrackerError(f"{path}: is not a ROOT file{if_not_root}")
        if size < _HEADER_BYTES:
            raise TrackerError(f"{path}: the file is truncated within its header")
        file = uproot.ReadOnlyFile(opened.stream, object_cache=None, array_cache=None, custom_classes=_own_models())
        stack.enter_context(file)
        if size < file.fEND:
            raise TrackerError(f"{path}: the file is truncated: it has {size} of {file.fEND} bytes")
        if not file.fSeekInfo and not file.root_directory.keys(recursive=False) and size > file.fEND:
            raise TrackerError(f"{path}: the file was not closed: its writer died, or is still at work. {_RECOVERY}")
    return file, opened


def _own_models() -> dict[str, Any]:
    """Copies uproot's classes. They learn versions from each file, so a damaged file would spoil the next ones."""
    return {
        name: type(model.__name__, (uproot.model.DispatchByVersion,), {"known_versions": dict(model.known_versions)})
        if issubclass(model, uproot.model.DispatchByVersion)
        else model
        for name, model in uproot.classes.copy().items()
    }
