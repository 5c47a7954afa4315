"""Sorts and packs the rows of a given table, with the native loops of kernels/host/given.h.

NumPy has no counting sort, and takes several times as long to write records field by field. The loops check nothing,
so every key and row must have been checked before.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import field_in
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.runtime import Buffer, CpuDevice, address_of, dtype_of, packer_of

_BLOCK_ROWS = 512  # So many records fit the L1 cache.


class Groups(NamedTuple):
    """The items with the key k are `order[starts[k] : starts[k + 1]]`, in the order that they had."""

    order: Integers
    starts: NDArray[np.int32]


def group_by_key(host: CpuDevice, keys: Integers, limit: int) -> Groups:
    """Sort items by their keys, which must be in `range(limit)`."""
    keys = np.ascontiguousarray(keys, np.int64)
    order, starts = np.empty(len(keys), np.int64), np.zeros(limit + 2, np.int32)
    _run(host, "GroupByKey", 1, keys=keys, order=order, starts=starts, count=len(keys), limit=limit)
    return Groups(order, starts[:-1])


def merge_pairs(host: CpuDevice, pairs: Integers, hits: int) -> tuple[Groups, Integers]:
    """Group pairs of rows (inner, outer) by their outer row, and keep only the first mention of each pair.

    The rows must be in `range(hits)`. Also return, for every mention, the place of its pair in the groups' order.
    """
    pairs = np.ascontiguousarray(pairs, np.int64)
    order, starts = group_by_key(host, pairs[:, 1], hits)
    places, latest = np.empty(len(pairs), np.int64), np.full(hits, -1, np.int32)
    _run(host, "MergePairs", 1, pairs=pairs, order=order, starts=starts, places=places, latest=latest, hits=hits)
    return Groups(order[: starts[-1]], starts), places


class RecordPacker:
    """Makes the records of a buffer from columns that are named by its fields. Fields without a column are 0."""

    def __init__(self, host: CpuDevice, buffer: Buffer, columns: Columns) -> None:
        self._host, self._dtype = host, dtype_of(buffer.row)
        self._columns, self._sources, record = [], b"", np.empty(1, self._dtype)
        pack = packer_of("FieldSource", "column offset bytes")
        for name, column in columns.items():
            field = field_in(record, name)
            assert field.itemsize in (2, 4)
            self._columns.append(np.ascontiguousarray(column, field.dtype))
            offset = address_of(field) - address_of(record)
            self._sources += pack(address_of(self._columns[-1]), offset, field.itemsize)

    def __call__(self, rows: Integers) -> NDArray[Any]:
        """Return a record for each of these rows of the columns."""
        rows, records = np.ascontiguousarray(rows, np.int64), np.empty(len(rows), self._dtype)
        sizes = {"columns": len(self._columns), "record_bytes": records.itemsize, "count": len(rows)}
        sizes["block"] = _BLOCK_ROWS
        blocks = -(-len(rows) // _BLOCK_ROWS)
        _run(self._host, "ColumnsToRecords", blocks, sources=self._sources, rows=rows, records=records, **sizes)
        return records


def _run(host: CpuDevice, loop: str, items: int, **members: NDArray[Any] | bytes | int) -> None:
    """Run a loop whose struct has these members. An array stands for a pointer to it."""
    values = (value if isinstance(value, int) else address_of(value) for value in members.values())
    host.run_loops((loop, items, packer_of(loop, " ".join(members))(*values)))
