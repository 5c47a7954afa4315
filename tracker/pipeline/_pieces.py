"""Joins the results of batches into one output. Native threads turn the kernels' records into its columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import RESULT_BUFFERS
from tracker.data import RESULT_TABLES, Columns, Frames, Output, Status
from tracker.pipeline._batches import Finished
from tracker.runtime import Buffer, CpuDevice, Loop, address_of, dtype_of, packer_of

_BLOCK_BYTES = 1 << 17  # So many bytes of records stay in the cache while one column after another is taken from them.
_BASES = ("frame", "hit", *RESULT_TABLES)
"""A column may hold the numbers of these things. The `bases` of a `RecordBlock` come in this order."""
_SPARE_BASES = [0] * (dtype_of("RecordBlock")["bases"].shape[0] - len(_BASES))
_MARGIN = 1.4
"""Columns get room for this many times the rows expected from the frames to come. Unwritten room takes no memory."""
_RECORDS = {table: buffer for buffer, (table, column) in RESULT_BUFFERS.items() if not column}


@dataclass(frozen=True)
class Piece:
    """The result of consecutive frames, in the kernels' own records and numbering."""

    records: Mapping[Buffer, NDArray[Any]]
    off_layer: NDArray[np.int32]
    """This counts the hits of each frame that lie off their layer."""
    status: Status = Status.OK
    reason: str = ""

    @classmethod
    def of_batch(cls, batch: Finished) -> Self:
        """The piece shares the batch's arrays, so it is valid only until the next batch starts."""
        return cls(batch.tables, batch.off_layer)

    @classmethod
    def of_skipped_frame(cls, status: Status, reason: str) -> Self:
        records = {
            buffer: np.zeros(int(buffer is _RECORDS["frames"]), dtype_of(buffer.row)) for buffer in RESULT_BUFFERS
        }
        records[_RECORDS["frames"]]["pt_min"] = np.inf  # No pT was searched for.
        return cls(records, np.zeros(1, np.int32), status, reason)


class Assembly:
    """Builds the output of `frames`. It takes their pieces in order, and copies each while it is still in the cache."""

    def __init__(self, frames: Frames, host: CpuDevice) -> None:
        self._frames, self._host = frames, host
        labels = {
            "frame": (address_of(frames.ids), 0),
            "hit": (0 if frames.hit_index is None else address_of(frames.hit_index), frames.first_hit),
        }
        self._columns = {buffer: _GrowingColumns(buffer, labels) for buffer in RESULT_BUFFERS}
        self._off_layer, self._status = np.empty(len(frames), np.int32), np.zeros(len(frames), np.int32)
        self._skipped: list[tuple[int, str]] = []

    def add(self, piece: Piece) -> None:
        frames, first = self._frames, self._columns[_RECORDS["frames"]].rows
        end = first + len(piece.off_layer)
        self._off_layer[first:end] = piece.off_layer
        if piece.status:
            self._status[first] = piece.status
            self._skipped.append((int(frames.ids[first]), piece.reason))
        entries = [self._columns[_RECORDS[table]].rows for table in RESULT_TABLES]
        bases = (first, int(frames.offsets[first]), *entries, *_SPARE_BASES)
        done = (int(frames.offsets[end]) + end) / (int(frames.offsets[-1]) + len(frames))
        self._host.run_loops(*(own.append(piece.records[buffer], bases, done) for buffer, own in self._columns.items()))

    def output(self) -> Output:
        found: dict[str, Columns] = {table: {} for table in RESULT_TABLES}
        for buffer, (table, _) in RESULT_BUFFERS.items():
            found[table] |= self._columns[buffer].filled()
        found["frames"] |= {
            "frame": self._frames.ids.copy(),
            "n_hits": np.diff(self._frames.offsets).astype(np.int32),
            "n_off_layer": self._off_layer,
            "status": self._status,
        }
        tables = {table: {name: found[table][name] for name in RESULT_TABLES[table].types} for table in found}
        return Output(tables, self._skipped)


class _Field(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    offset: int
    refers_to: str | None


@cache
def _fields(buffer: Buffer) -> list[_Field]:
    """Return the columns of the output that the buffer's records hold."""
    table, listed = RESULT_BUFFERS[buffer]
    offsets = {listed: 0} if listed else {name: place[1] for name, place in (dtype_of(buffer.row).fields or {}).items()}
    references = {column.name: column.refers_to for column in RESULT_TABLES[table].columns}
    types = RESULT_TABLES[table].types
    return [_Field(name, types[name], offset, references.get(name)) for name, offset in offsets.items()]


class _GrowingColumns:
    """The columns of the output that one buffer fills.

    `labels` says how numbers of frames and of hits become ids and hit indices. For each it has the address of a table
    of them, or else 0 and the label of number 0.
    """

    def __init__(self, buffer: Buffer, labels: Mapping[str, tuple[int, int]]) -> None:
        self._buffer, self._labels, self.rows = buffer, labels, 0
        self._columns: Columns = {}
        self._make_room(0)

    def filled(self) -> Columns:
        return {name: column[: self.rows] for name, column in self._columns.items()}

    def append(self, records: NDArray[Any], bases: tuple[int, ...], done: float) -> Loop:
        """Return the host loop that appends the records. With them, the share `done` of the input is finished."""
        first, count, size = self.rows, len(records), self._buffer.row_bytes
        if first + count > self._capacity:
            self._make_room(math.ceil((first + count) * (1 + _MARGIN * (1 / done - 1))))
        self.rows += count
        address, step = address_of(records), _BLOCK_BYTES // size
        block = packer_of("RecordBlock", "records first_row bases count")
        blocks = [block(address + at * size, first + at, *bases, min(step, count - at)) for at in range(0, count, step)]
        self._blocks = b"".join(blocks)
        tables = address_of(self._blocks), address_of(self._sources)
        pack = packer_of("RecordsToColumns", "blocks sources columns record_bytes")
        return "RecordsToColumns", len(blocks), pack(*tables, len(self._columns), size)

    def _make_room(self, capacity: int) -> None:
        so_far, sources, self._capacity = self.filled(), [], capacity
        pack = packer_of("ColumnSource", "column labels first_label offset bytes base")
        for name, kind, offset, refers_to in _fields(self._buffer):
            column = self._columns[name] = np.empty(capacity, kind)
            if self.rows:
                column[: self.rows] = so_far[name]
            which, label = _BASES.index(refers_to) if refers_to else -1, self._labels.get(refers_to or "", (0, 0))
            sources.append(pack(address_of(column), *label, offset, kind.itemsize, which))
        self._sources = b"".join(sources)
