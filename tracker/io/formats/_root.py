"""Opening a ROOT file, and its TTrees and RNTuples as tables that are read a few baskets or one cluster at a time."""

import re
from collections import Counter
from contextlib import ExitStack
from typing import Any

import awkward as ak
import uproot
from xxhash import xxh3_64_intdigest

from tracker.errors import TrackerError
from tracker.io.formats._baskets import decode_baskets
from tracker.io.formats._bytes import OpenFile, decoding, open_bytes
from tracker.io.formats._table import ArrayTable, Column, ColumnReader, Table, join, to_column

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_HEADER_BYTES = 100  # before the first record of every ROOT file
_RECOVERY = 'ROOT can recover what was written: root -b -q -e \'TFile f("FILE", "update"); f.Write()\''


class RootFile:
    """Of each tree, the newest cycle is read."""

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
    """uproot's file, which is whole, and its bytes. Both last as long as `stack`."""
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
    """uproot learns the versions of a class from each file, so a damaged one would spoil those that follow."""
    return {
        name: type(model.__name__, (uproot.model.DispatchByVersion,), {"known_versions": dict(model.known_versions)})
        if issubclass(model, uproot.model.DispatchByVersion)
        else model
        for name, model in uproot.classes.copy().items()
    }


class _RootTable(ArrayTable):
    _root: RootFile
    _parents: dict[str, Any]

    def sibling(self, tree: str) -> Table | None:
        return self._root.table(tree) if tree in self._root.trees else None

    def class_of(self, collection: str) -> str:
        with decoding(f"{self.place}: branch {collection!r}"):
            return str(self._parents[collection].typename) if collection in self._parents else ""


def _dotted(path: str) -> str:
    """A member of a split class may repeat its parents' names, as in "Event/hits/hits.x", and its size."""
    parts: list[str] = []
    for branch in re.sub(r"\[\w*\]", "", path).split("/"):
        own = branch.rstrip(".").split(".")
        parts = (parts[: parts.index(own[0])] if len(own) > 1 and own[0] in parts else parts) + own
    return ".".join(parts)


_PLAIN_VECTOR = re.compile(r"(vector|ROOT::VecOps::RVec)<[a-z ]+>")
_PLAIN_STREAMER_TYPES = range(1, 60)  # TStreamerInfo's numbers, and its fixed and counted arrays of them


def _members(branch: Any) -> list[str]:
    """The paths within the records that a leaf list or an unsplit object holds."""
    if branch.classname == "TBranch":
        may_hold_records = len(branch.member("fLeaves")) > 1
    else:
        is_number = branch.member("fStreamerType", none_if_missing=True) in _PLAIN_STREAMER_TYPES
        may_hold_records = not is_number and not _PLAIN_VECTOR.fullmatch(branch.member("fClassName"))
    try:
        paths = branch.interpretation.awkward_form(branch.file).columns() if may_hold_records else []
    except Exception:  # uproot cannot read every class, which matters only if the branch is asked for
        return []
    return [path for path in paths if path and "@" not in path]


class TreeTable(_RootTable):
    def __init__(self, file: RootFile, name: str, tree: Any) -> None:
        self._root = file
        branches = dict(tree.iteritems(recursive=True))
        self._parents = {path: branch for path, branch in branches.items() if branch.branches}
        leaves = {path: branch for path, branch in branches.items() if not branch.branches}
        shorts = {path: path.rpartition("/")[2] for path in leaves}
        uses = Counter(shorts.values())
        self._branches: dict[str, tuple[Any, list[str]]] = {}
        aliases: dict[str, str] = {}
        for path, branch in leaves.items():
            own = _dotted(shorts[path] if uses[shorts[path]] == 1 else path)
            for member in _members(branch) or [""]:
                tail = f".{member}" if member else ""
                self._branches[own + tail] = branch, member.split(".") if member else []
                aliases |= {_dotted(path) + tail: own + tail, path + tail: own + tail}
        super().__init__(file.path, name, self._branches, int(tree.num_entries), aliases)

    def array(self, column: str) -> Any:
        branch, member = self._branches[column]
        with decoding(f"{self.place}: branch {column!r}"):
            return branch.array()[tuple(member)]

    def counter(self, column: str) -> str | None:
        if column not in self._branches or self.reader(column).is_nested:
            return None
        with decoding(f"{self.place}: branch {column!r}"):
            # By the leaf's name: for a member of a split class, uproot's count_branch may be any branch.
            leaf = self._branches[column][0].count_leaf
            name = None if leaf is None else leaf.member("fName")
            return name if name in self._branches else None

    def _open(self, column: str) -> ColumnReader:
        whole, element = self.split_element(column)
        branch, member = self._branches[whole]
        with decoding(f"{self.place}: branch {column!r}"):
            edges = [int(edge) for edge in branch.entry_offsets]
            if edges[-1] != self.n_entries:
                raise TrackerError(
                    f"{self.place}: branches of unequal length: {column!r} has {edges[-1]} entries, "
                    f"and the tree has {self.n_entries}"
                )
            basket_bytes = int(branch.member("fTotBytes")) // max(len(edges) - 1, 1)
            reading = branch.interpretation
            content = reading.content if isinstance(reading, uproot.AsJagged) else reading
            if type(content) is uproot.AsDtype and content.from_dtype.kind in "biuf" and element is None:
                return self._plain_reader(column, branch, reading, edges, basket_bytes)

        def arrays(first: int, end: int) -> Any:
            return ak.concatenate([branch.basket(n).array(reading)[tuple(member)] for n in range(first, end)])

        try:
            empty = (arrays(0, 1)[:0] if self.n_entries else branch.array(reading)[tuple(member)])[:0]
        except Exception as error:
            raise TrackerError(
                f"{self.place}: branch {column!r} is corrupt, or stored in a way that uproot cannot read, such as an "
                "unsplit list of objects or a leaf list with arrays of varying length. Write each member to a branch "
                f"of its own, as split level 99 does ({type(error).__name__})"
            ) from None
        return self._array_reader(column, edges, arrays, empty, basket_bytes)

    def _plain_reader(self, column: str, branch: Any, reading: Any, edges: list[int], size: int) -> ColumnReader:
        is_jagged = isinstance(reading, uproot.AsJagged)
        dtype = (reading.content if is_jagged else reading).from_dtype
        # The last baskets of a file that was not closed lie in the branch's own record.
        stored = int(branch.member("fWriteBasket"))
        sizes, places = (branch.member(name)[:stored].tolist() for name in ("fBasketBytes", "fBasketSeek"))

        def decode(first: int, end: int) -> Column:
            if end <= stored:
                records = self._root.read(places[first:end], sizes[first:end])
                if (block := decode_baskets(records, dtype, reading.header_bytes if is_jagged else None)) is not None:
                    return block
            return join([to_column(branch.basket(number).array()) for number in range(first, end)])

        def load(first: int, end: int) -> Column:
            try:
                return self._loaded(column, edges[first], edges[end], lambda: decode(first, end))
            except TrackerError:
                for number in range(first, end) if end - first > 1 else ():  # to name the basket
                    load(number, number + 1)
                raise

        return ColumnReader(edges, load, is_jagged, self.ahead, size)


_CLUSTER_COLUMN_BYTES = 2**22  # a guess; with it, clusters load one at a time, and one or two ahead


class NTupleTable(_RootTable):
    def __init__(self, file: RootFile, name: str, ntuple: Any) -> None:
        self._root, self._ntuple = file, ntuple
        fields = dict(ntuple.iteritems())
        self._parents = {path: field for path, field in fields.items() if field.fields}
        self._fields = {path: field for path, field in fields.items() if not field.fields}
        self._edges = [0, *(int(part.num_first_entry + part.num_entries) for part in ntuple.cluster_summaries)]
        super().__init__(file.path, name, self._fields, self._edges[-1])

    def array(self, column: str) -> Any:
        with decoding(f"{self.place}: branch {column!r}"):
            return self._fields[column].array()

    def _open(self, column: str) -> ColumnReader:
        field, edges = self._fields[self.split_element(column)[0]], self._edges
        with decoding(f"{self.place}: branch {column!r}"):
            empty = field.array(entry_start=0, entry_stop=0)
            stored = {int(number) for number in re.findall(r'"column-(\d+)', field.to_akform()[0].to_json())}

        def arrays(first: int, end: int) -> Any:
            for cluster in range(first, end):
                self._verify_pages(cluster, stored)
            return field.array(entry_start=edges[first], entry_stop=edges[end])

        return self._array_reader(column, edges, arrays, empty, _CLUSTER_COLUMN_BYTES)

    def _verify_pages(self, cluster: int, columns: set[int]) -> None:
        """ROOT stores a checksum after each page, which uproot skips; zstd, the default, passes damage on silently."""
        lists = self._ntuple.page_link_list[cluster]
        pages = [page.locator for n in columns if n < len(lists) for page in lists[n].pages if page.has_checksum]
        for data in self._root.read([int(page.offset) for page in pages], [int(page.num_bytes) + 8 for page in pages]):
            if xxh3_64_intdigest(data[:-8]) != int.from_bytes(data[-8:], "little"):
                raise ValueError("a page fails its checksum")
