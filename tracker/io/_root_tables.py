"""A TTree or an RNTuple as a table, read one basket or cluster at a time."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import numpy as np
import uproot

from tracker._errors import TrackerError
from tracker.io._awkward import to_column
from tracker.io._paths import cause_of
from tracker.io._table import Column, ColumnReader, Table


@contextmanager
def decoding(place: str) -> Iterator[None]:
    try:
        yield
    except TrackerError:
        raise
    except Exception as error:  # damaged bytes can raise anything, from uproot or from a codec
        raise TrackerError(f"{place} is corrupt or cannot be read: {cause_of(error)}") from None


class _RootTable(Table):
    def _checked(self, column: str, edges: list[int], number: int, block: Column) -> Column:
        """Some damage gets past the codecs, and shows only in the block's shape."""
        offsets = block.offsets
        if block.n_entries != edges[number + 1] - edges[number] or (
            offsets is not None and (offsets[0] < 0 or offsets[-1] > len(block.values) or (np.diff(offsets) < 0).any())
        ):
            raise TrackerError(f"{self._where(column, edges, number)} is corrupt: its entries do not add up")
        return block

    def _where(self, column: str, edges: list[int], number: int) -> str:
        return f"{self.place}: branch {column!r}, in entries {edges[number]} to {edges[number + 1] - 1},"

    def _numbers(self, column: str, array: Any) -> Column:
        try:
            return to_column(array)
        except ValueError as error:
            raise TrackerError(f"{self.place}: branch {column!r} {error}") from None


class TreeTable(_RootTable):
    def __init__(self, file: str, name: str, tree: Any, pool: Executor) -> None:
        self._pool = pool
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

        def load(number: int) -> Column:
            with decoding(self._where(column, edges, number)):
                basket = branch.basket(number)
                if not is_plain:
                    return self._checked(column, edges, number, self._numbers(column, basket.array()))
                # A view of the basket's big-endian bytes, so that the one copy is the one that converts them.
                view = reading.basket_array(basket.data, basket.byte_offsets, basket, branch, {}, 0, None, {})
                block = Column(view.content, view.offsets.astype(np.int64)) if is_jagged else Column(view)
                return self._checked(column, edges, number, block)

        return ColumnReader(edges, load, is_jagged, self._pool)


class NTupleTable(_RootTable):
    def __init__(self, file: str, name: str, ntuple: Any, pool: Executor) -> None:
        self._pool = pool
        _verify_pages(ntuple)
        self._fields = {path: field for path, field in ntuple.iteritems() if not field.fields}
        self._edges = [0, *(int(part.num_first_entry + part.num_entries) for part in ntuple.cluster_summaries)]
        super().__init__(file, name, self._fields, self._edges[-1])

    def array(self, column: str) -> Any:
        with decoding(f"{self.place}: branch {column!r}"):
            return self._fields[column].array()

    def _open(self, column: str) -> ColumnReader:
        field, edges = self._fields[column], self._edges

        def load(number: int) -> Column:
            with decoding(self._where(column, edges, number)):
                array = field.array(entry_start=edges[number], entry_stop=edges[number + 1])
                return self._checked(column, edges, number, self._numbers(column, array))

        with decoding(f"{self.place}: branch {column!r}"):
            is_jagged = self._numbers(column, field.array(entry_start=0, entry_stop=0)).offsets is not None
        return ColumnReader(edges, load, is_jagged, self._pool)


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
