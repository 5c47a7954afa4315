"""Turns the tables that batches bring back into the columns of a stage function's array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.arrays import Integers, stable_order
from tracker.data import Columns
from tracker.pipeline import Finished
from tracker.runtime import dtype_of
from tracker.stages._input_hits import InputHits

NO_ROWS = np.empty(0, np.int64)


def input_rows(hits: InputHits, batch: Finished, numbers: NDArray[Any]) -> Integers:
    """Return the rows of the input behind the numbers by which this batch's kernels name its hits."""
    return np.asarray(np.add(batch.tables[a.ROW_OF_HIT].take(numbers), hits.rows_of(batch.span).start, dtype=np.int64))


def order_by_frame(hits: InputHits, batch: Finished, numbers: NDArray[Any]) -> Integers:
    """Return the stable order that sorts a batch's items by frame. `numbers` has one hit of each item."""
    first, end, _ = batch.span
    if end - first == 1:
        return np.arange(len(numbers))
    frames = hits.frame_of.take(input_rows(hits, batch, numbers)) - first
    return stable_order(frames, end - first - 1)


def record_columns(table: a.PublicTable, records: NDArray[Any] | None = None) -> Columns:
    """Return views of the public and internal columns, named by the fields of the record. The default has no rows."""
    records = np.empty(0, dtype_of(table.buffer.row)) if records is None else records
    return {field: a.field_in(records, field) for field in (*table.columns.values(), *table.internal.values())}


def joined(batches: Sequence[Columns], **empty: NDArray[Any]) -> Columns:
    """Concatenate each column of the batches, of which there may be none. `empty` gives its type and shape."""
    count = sum(len(columns[next(iter(empty))]) for columns in batches)
    whole = {name: np.empty((count, *column.shape[1:]), column.dtype) for name, column in empty.items()}
    first = 0
    # The columns of a batch are mostly views of the same records, so a batch is finished while it is in the cache.
    for columns in batches:
        end = first + len(columns[next(iter(empty))])
        for name, column in whole.items():
            column[first:end] = columns[name]
        first = end
    return whole
