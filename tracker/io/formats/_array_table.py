"""What ROOT and Parquet have in common: a library gives each block as an awkward array, of any shape."""

from collections.abc import Callable, Sequence
from typing import Any

import awkward as ak
import numpy as np

from tracker.errors import TrackerError
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._bytes import decoding
from tracker.io.formats._column import Column, to_column
from tracker.io.formats._table import Table


class ArrayTable(Table):
    """A table that turns awkward arrays into columns of numbers, and explains those that are none."""

    def _array_reader(
        self, column: str, edges: Sequence[int], arrays: Callable[[int, int], Any], empty: Any, block_bytes: int
    ) -> ColumnReader:
        """`arrays` reads a range of blocks, and `empty` is an array of their type without entries."""
        element = self.split_element(column)[1]

        def picked(array: Any) -> Any:
            try:
                if element is not None and array.ndim < 2:
                    raise IndexError
                return array if element is None else array[(*[slice(None)] * (array.ndim - 1), element)]
            except IndexError:
                raise TrackerError(f"{self.place}: {column!r} names an element that its arrays do not have") from None

        def numbers(array: Any) -> Column:
            while array.ndim > 2:  # An entry may hold a list of hits for each layer.
                array = ak.flatten(array, axis=2)
            try:
                return to_column(ak.fill_none(array, np.nan) if column in self.may_have_gaps else array)
            except ValueError as error:
                raise TrackerError(f"{self.place}: {self.noun} {column!r} {error}") from None

        def load(first: int, end: int) -> Column:
            return self._loaded(column, edges[first], edges[end], lambda: numbers(picked(arrays(first, end))))

        empty = picked(empty)
        reader = ColumnReader(edges, load, numbers(empty).offsets is not None, self.ahead, block_bytes)
        entry = empty.type.content
        entry = entry.content if isinstance(entry, ak.types.OptionType) else entry
        reader.width = entry.size if isinstance(entry, ak.types.RegularType) else None
        reader.is_nested = empty.ndim > 2
        if reader.is_nested:

            def read_nested() -> Any:
                with decoding(f"{self.place}: {self.noun} {column!r}"):
                    return picked(arrays(0, len(edges) - 1))

            reader.read_nested = read_nested
        return reader

    def _loaded(self, column: str, start: int, stop: int, load: Callable[[], Column]) -> Column:
        """Loads the entries `start:stop` and checks their shape, since some damage gets past the codecs."""
        place = f"{self.place}: {self.noun} {column!r}, in entries {start} to {stop - 1},"
        with decoding(place):
            values, offsets = block = load()
        if block.n_entries != stop - start or (
            offsets is not None and (offsets[0] < 0 or offsets[-1] > len(values) or (offsets[1:] < offsets[:-1]).any())
        ):
            raise TrackerError(f"{place} is corrupt: its entries do not add up")
        return block
