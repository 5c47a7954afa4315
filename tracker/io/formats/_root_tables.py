"""A TTree or an RNTuple as a table, which is read a few baskets or one cluster at a time."""

import re
from collections import Counter
from functools import partial
from typing import Any, Protocol

import awkward as ak
import uproot
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tracker.errors import TrackerError
from tracker.io.formats._array_table import ArrayTable
from tracker.io.formats._baskets import decode_baskets
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._bytes import decoding
from tracker.io.formats._column import Column, join, to_column
from tracker.io.formats._root_branches import advice_on, basket_array, lacks_offsets, reading_of, restore_offsets
from tracker.io.formats._root_source import RootSource
from tracker.io.formats._table import Table, TableFile


class _File(TableFile, Protocol):
    source: RootSource


class _RootTable(ArrayTable):
    _root: _File
    _parents: dict[str, Any]

    def sibling(self, tree: str) -> Table | None:
        return self._root.table(tree) if tree in self._root.trees else None

    def class_of(self, collection: str) -> str:
        with decoding(f"{self.place}: branch {collection!r}"):
            return str(self._parents[collection].typename) if collection in self._parents else ""


def _dotted(path: str) -> str:
    """Turns "Event/hits/hits.x[3]" into "Event.hits.x". A split class repeats its parents' names, and adds sizes."""
    parts: list[str] = []
    for branch in re.sub(r"\[\w*\]", "", path).split("/"):
        own = branch.rstrip(".").split(".")
        parts = (parts[: parts.index(own[0])] if len(own) > 1 and own[0] in parts else parts) + own
    return ".".join(parts)


_PLAIN_VECTOR = re.compile(r"(vector|ROOT::VecOps::RVec)<[a-z ]+>")
_PLAIN_STREAMER_TYPES = range(1, 60)  # These are TStreamerInfo's codes for numbers and for arrays of numbers.


def _members(branch: Any) -> list[str]:
    """Lists the paths of the members, if the branch is a leaf list or holds an unsplit object."""
    if branch.classname == "TBranch":
        may_hold_records = len(branch.member("fLeaves")) > 1
    else:
        is_number = branch.member("fStreamerType", none_if_missing=True) in _PLAIN_STREAMER_TYPES
        may_hold_records = not is_number and not _PLAIN_VECTOR.fullmatch(branch.member("fClassName"))
    try:
        if may_hold_records and isinstance(branch.interpretation, uproot.AsDtype) and branch.classname == "TBranch":
            return list(branch.interpretation.from_dtype.base.names)
        paths = branch.interpretation.awkward_form(branch.file).columns() if may_hold_records else []
    except Exception:  # uproot cannot read every class, which matters only if the branch is asked for.
        return []
    return [path for path in paths if path and "@" not in path]


def _leaf_names(branch: Any) -> list[str]:
    return [leaf.member("fName") for leaf in branch.member("fLeaves")] if isinstance(branch, uproot.TBranch) else []


def _basket_parts(branch: Any, first: int, end: int) -> tuple[list[int], list[int]]:
    """Returns the places and sizes of baskets. The last ones of a recovered file lie in the branch's own record."""
    stored = slice(first, min(end, int(branch.member("fWriteBasket"))))
    return branch.member("fBasketSeek")[stored].tolist(), branch.member("fBasketBytes")[stored].tolist()


class TreeTable(_RootTable):
    def __init__(self, file: _File, name: str, tree: Any) -> None:
        self._root = file
        branches = dict(tree.iteritems(recursive=True))
        self._parents = {path: branch for path, branch in branches.items() if branch.branches}
        leaves = {path: branch for path, branch in branches.items() if not branch.branches}
        shorts = {path: path.rpartition("/")[2] for path in leaves}
        uses = Counter(shorts.values())
        self._branches: dict[str, tuple[Any, list[str]]] = {}
        self._counters: dict[tuple[str, str], NDArray[Any]] = {}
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
            return self._arrays(branch, reading_of(branch), 0, branch.num_baskets)[tuple(member)]

    def counter(self, column: str) -> str | None:
        if column not in self._branches or self.reader(column).is_nested:
            return None
        with decoding(f"{self.place}: branch {column!r}"):
            # The leaf's name is used, since for a member of a split class uproot's count_branch may be any branch.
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
            reading = reading_of(branch)
            content = reading.content if isinstance(reading, uproot.AsJagged) else reading
            is_plain = type(content) is uproot.AsDtype and content.from_dtype.kind in "biuf"
            if is_plain and element is None and not lacks_offsets(branch):
                return self._plain_reader(column, branch, reading, edges, basket_bytes)

            def arrays(first: int, end: int) -> Any:
                return self._arrays(branch, reading, first, end)[tuple(member)]

            empty = arrays(0, min(self.n_entries, 1))[:0]
        return self._array_reader(column, edges, arrays, empty, basket_bytes)

    def _baskets(self, branch: Any, first: int, end: int) -> list[Any]:
        with self._root.source.holding(*_basket_parts(branch, first, end)):
            return [branch.basket(number) for number in range(first, end)]

    def _arrays(self, branch: Any, reading: Any, first: int, end: int) -> Any:
        """Reads the baskets `first:end`."""
        baskets = self._baskets(branch, first, end)
        if lacks_offsets(branch) and isinstance(reading, uproot.AsJagged | uproot.AsObjects):
            for number, basket in enumerate(baskets, first):
                restore_offsets(basket, partial(self._lengths, branch, number), getattr(reading, "header_bytes", 0))
        try:
            arrays = [basket_array(basket, branch, reading) for basket in baskets] or [branch.array(reading)]
        except Exception:
            # If the very first objects decompress and still make no sense, the cause is their form and not damage.
            if first == 0 and (isinstance(reading, uproot.AsObjects) or _members(branch)):
                raise NotImplementedError(advice_on(branch)) from None
            raise
        return arrays[0] if len(arrays) == 1 else ak.concatenate(arrays)

    def _lengths(self, branch: Any, basket: int) -> NDArray[Any]:
        """Returns the lengths of the lists in a basket, from the branch that counts them."""
        leaf, owner = branch.count_leaf.member("fName"), branch.parent
        # Several objects of one class have counters of one name, so the nearest is taken.
        while not (found := [own for own in (owner, *owner.itervalues()) if leaf in _leaf_names(own)]):
            owner = owner.parent
        counter = found[0]
        if (key := (counter.object_path, leaf)) not in self._counters:
            # The branch of a split list holds its lengths, where uproot would read its members.
            reading = uproot.AsDtype(">i4") if counter.branches else counter.interpretation
            counts = self._arrays(counter, reading, 0, counter.num_baskets)
            self._counters[key] = ak.to_numpy(counts[leaf] if counts.fields else counts)
        return self._counters[key][slice(*branch.basket_entry_start_stop(basket))]

    def _plain_reader(self, column: str, branch: Any, reading: Any, edges: list[int], size: int) -> ColumnReader:
        is_jagged = isinstance(reading, uproot.AsJagged)
        dtype = (reading.content if is_jagged else reading).from_dtype

        def decode(first: int, end: int) -> Column:
            places, sizes = _basket_parts(branch, first, end)
            if len(places) == end - first:
                records = self._root.source.read(places, sizes)
                if (block := decode_baskets(records, dtype, reading.header_bytes if is_jagged else None)) is not None:
                    return block
            return join([to_column(branch.basket(number).array()) for number in range(first, end)])

        def load(first: int, end: int) -> Column:
            try:
                return self._loaded(column, edges[first], edges[end], lambda: decode(first, end))
            except TrackerError:
                # The baskets are loaded again one by one, so that the error names the damaged one.
                for number in range(first, end) if end - first > 1 else ():
                    load(number, number + 1)
                raise

        return ColumnReader(edges, load, is_jagged, self.ahead, size)


_HASH_BYTES = 8
_CLUSTER_COLUMN_BYTES = 2**22  # This assumed size makes clusters load one at a time, and one or two ahead.


class NTupleTable(_RootTable):
    def __init__(self, file: _File, name: str, ntuple: Any) -> None:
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
            clusters = self._ntuple.page_link_list[first:end]
            pages = [page for lists in clusters for n in sorted(stored) if n < len(lists) for page in lists[n].pages]
            places = [int(page.locator.offset) for page in pages]
            sizes = [int(page.locator.num_bytes) + _HASH_BYTES * page.has_checksum for page in pages]
            with self._root.source.holding(places, sizes) as parts:
                for data in (part for page, part in zip(pages, parts, strict=True) if page.has_checksum):
                    _verify_page(data)
                return field.array(entry_start=edges[first], entry_stop=edges[end])

        return self._array_reader(column, edges, arrays, empty, _CLUSTER_COLUMN_BYTES)


def _verify_page(data: memoryview) -> None:
    """Checks the hash that ROOT stores after a page. uproot skips it, and zstd passes damage on silently."""
    if xxh3_64_intdigest(data[:-_HASH_BYTES]) != int.from_bytes(data[-_HASH_BYTES:], "little"):
        raise ValueError("a page fails its checksum")
