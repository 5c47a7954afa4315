"""Opening a ROOT file, and its TTrees and RNTuples as tables that are read a few baskets or one cluster at a time."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from tracker.errors import TrackerError
from tracker.io._baskets import decode_baskets
from tracker.io._paths import HTTP_TIMEOUT_SECONDS, cause_of, is_http, is_url, require_file
from tracker.io._table import Column, ColumnReader, Table, join, to_column

ReadRecords = Callable[[Sequence[int], Sequence[int]], list[memoryview]]
"""Takes positions in the file, and the sizes to read there."""

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_HEADER_BYTES = 100  # before the first record of every ROOT file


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
            file, self._read = open_root(path, stack, " (a CSV file must be named *.csv or *.csv.gz)")
            with decoding(f"{path}: the list of trees"):
                self.identity |= {"size": file.source.num_bytes, "uuid": str(file.uuid)}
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


def open_root(path: str, stack: ExitStack, if_not_root: str = "") -> tuple[Any, ReadRecords]:
    """uproot's file, which is whole, and a function that reads parts of it. Both last as long as `stack`."""
    file, read = _open(path, stack, if_not_root)
    with decoding(f"{path}: the header"):
        if (size := file.source.num_bytes) < file.fEND:
            raise TrackerError(f"{path}: the file is truncated: it has {size} of {file.fEND} bytes")
    return file, read


def _open(path: str, stack: ExitStack, if_not_root: str) -> tuple[Any, ReadRecords]:
    # uproot's own HTTP source needs no further package. No memory map: its pages would count as ours.
    try:
        opened = path
        if is_http(path):
            start, opened = _request_start(path, _HEADER_BYTES, stack)
            _check_header(path, start, if_not_root)
        elif not is_url(path):
            require_file(path)
            with Path(path).open("rb") as stream:
                _check_header(path, stream.read(_HEADER_BYTES), if_not_root)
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


def _check_header(path: str, start: bytes, if_not_root: str) -> None:
    if not start.startswith(b"root"):
        raise TrackerError(f"{path}: is not a ROOT file{if_not_root}")
    if len(start) < _HEADER_BYTES:
        raise TrackerError(f"{path}: the file is truncated within its header")


def _request_start(url: str, size: int, stack: ExitStack) -> tuple[bytes, str]:
    """The file's first bytes, and where to read it: the URL, or a temporary copy if the server cannot send parts."""
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    try:
        with urlopen(Request(url, headers={"Range": f"bytes=0-{size - 1}"}), timeout=HTTP_TIMEOUT_SECONDS) as response:
            start = response.read(size)
            if response.status == 206 or not start.startswith(b"root"):
                return start, url
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracker-"))) / "download.root"
            with copy.open("wb") as stream:
                stream.write(start)
                shutil.copyfileobj(response, stream)
            return start, str(copy)
    except HTTPError as error:
        error.close()
        if error.code == 404:
            raise FileNotFoundError from None
        raise


_CLUSTER_COLUMN_BYTES = 2**22  # a guess; with it, clusters load one at a time, and one or two ahead


@contextmanager
def decoding(place: str) -> Iterator[None]:
    try:
        yield
    except TrackerError:
        raise
    except Exception as error:  # damaged bytes can raise anything, from uproot or from a codec
        raise TrackerError(f"{place} is corrupt or cannot be read: {cause_of(error)}") from None


class _RootTable(Table):
    def _loaded(self, column: str, start: int, stop: int, load: Callable[[], Column]) -> Column:
        """The entries `start:stop`. Some damage gets past the codecs, and shows only in their shape."""
        place = f"{self.place}: branch {column!r}, in entries {start} to {stop - 1},"
        with decoding(place):
            values, offsets = block = load()
        if block.n_entries != stop - start or (
            offsets is not None and (offsets[0] < 0 or offsets[-1] > len(values) or (offsets[1:] < offsets[:-1]).any())
        ):
            raise TrackerError(f"{place} is corrupt: its entries do not add up")
        return block

    def _numbers(self, column: str, array: Any) -> Column:
        try:
            return to_column(array)
        except ValueError as error:
            raise TrackerError(f"{self.place}: branch {column!r} {error}") from None


class TreeTable(_RootTable):
    def __init__(self, file: str, name: str, tree: Any, read: ReadRecords) -> None:
        self._read = read
        self._branches: dict[str, Any] = {}
        for path, branch in tree.iteritems(recursive=True):
            if not branch.branches:
                # A split class repeats its name, as in "Hits/Hits.x"; the last part is what an RNTuple has.
                short = path.rpartition("/")[2]
                self._branches[path if short in self._branches else short] = branch
        super().__init__(file, name, self._branches, int(tree.num_entries))

    def array(self, column: str) -> Any:
        with decoding(f"{self.place}: branch {column!r}"):
            return self._branches[column].array()

    def counter(self, column: str) -> str | None:
        with decoding(f"{self.place}: branch {column!r}"):
            # By the leaf's name: for a member of a split class, uproot's count_branch may be any branch.
            leaf = self._branches[column].count_leaf
            name = None if leaf is None else leaf.member("fName")
            return name if name in self._branches else None

    def _open(self, column: str) -> ColumnReader:
        branch = self._branches[column]
        with decoding(f"{self.place}: branch {column!r}"):
            edges = [int(edge) for edge in branch.entry_offsets]
            reading = branch.interpretation
            if edges[-1] != self.n_entries:
                raise TrackerError(
                    f"{self.place}: branches of unequal length: {column!r} has {edges[-1]} entries, "
                    f"and the tree has {self.n_entries}"
                )
            content = reading.content if isinstance(reading, uproot.AsJagged) else reading
            is_plain = type(content) is uproot.AsDtype and content.from_dtype.kind in "biuf"
            is_jagged = content is not reading
            if not is_plain:
                is_jagged = self._numbers(column, branch.array(entry_stop=0)).offsets is not None
            # The last baskets of a file that was not closed lie in the branch's own record.
            stored = int(branch.member("fWriteBasket")) if is_plain else 0
            sizes, places = (branch.member(name)[:stored].tolist() for name in ("fBasketBytes", "fBasketSeek"))
            basket_bytes = int(branch.member("fTotBytes")) // max(len(edges) - 1, 1)

        def decode(first: int, end: int) -> Column:
            if end <= stored:
                records = self._read(places[first:end], sizes[first:end])
                header_bytes = reading.header_bytes if is_jagged else None
                if (block := decode_baskets(records, content.from_dtype, header_bytes)) is not None:
                    return block
            return join([self._numbers(column, branch.basket(number).array()) for number in range(first, end)])

        def load(first: int, end: int) -> Column:
            try:
                return self._loaded(column, edges[first], edges[end], lambda: decode(first, end))
            except TrackerError:
                for number in range(first, end) if end - first > 1 else ():  # to name the basket
                    load(number, number + 1)
                raise

        return ColumnReader(edges, load, is_jagged, self.ahead, basket_bytes)


class NTupleTable(_RootTable):
    def __init__(self, file: str, name: str, ntuple: Any) -> None:
        _verify_pages(ntuple)
        self._fields = {path: field for path, field in ntuple.iteritems() if not field.fields}
        self._edges = [0, *(int(part.num_first_entry + part.num_entries) for part in ntuple.cluster_summaries)]
        super().__init__(file, name, self._fields, self._edges[-1])

    def array(self, column: str) -> Any:
        with decoding(f"{self.place}: branch {column!r}"):
            return self._fields[column].array()

    def _open(self, column: str) -> ColumnReader:
        field, edges = self._fields[column], self._edges

        def load(first: int, end: int) -> Column:
            start, stop = edges[first], edges[end]
            return self._loaded(
                column, start, stop, lambda: self._numbers(column, field.array(entry_start=start, entry_stop=stop))
            )

        with decoding(f"{self.place}: branch {column!r}"):
            is_jagged = self._numbers(column, field.array(entry_start=0, entry_stop=0)).offsets is not None
        return ColumnReader(edges, load, is_jagged, self.ahead, _CLUSTER_COLUMN_BYTES)


def _verify_pages(ntuple: Any) -> None:
    """ROOT stores a checksum after each page, which uproot skips; zstd, the default, would pass damage on silently."""
    from xxhash import xxh3_64_intdigest

    read_page = ntuple.read_page

    def verified(destination: Any, cluster: int, column: int, page: int, metadata: Any) -> None:
        description = ntuple.page_link_list[cluster][column].pages[page]
        if description.has_checksum:
            start, size = int(description.locator.offset), int(description.locator.num_bytes)
            data = ntuple.file.source.chunk(start, start + size + 8).raw_data
            if xxh3_64_intdigest(data[:size]) != int.from_bytes(data[size : size + 8], "little"):
                raise ValueError("a page fails its checksum")
        read_page(destination, cluster, column, page, metadata)

    ntuple.read_page = verified
