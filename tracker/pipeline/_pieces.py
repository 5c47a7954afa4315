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
from tracker.runtime import Buffer, CpuDevice, address_of, dtype_of, packer_of

_PART_BYTES = 1 << 18  # Threads share the records of a batch in parts of this size.
_FEWEST_HITS = {"tracks": 4, "vertices": 40}
"""An input is expected to have at least so many hits for each entry of these tables."""
_MARGIN = 1.4
"""Columns get room for this many times the rows expected from the frames to come. Unwritten room takes no memory."""
_RECORDS = {table: buffer for buffer, (table, column) in RESULT_BUFFERS.items() if not column}
_PLACES = {table: list(RESULT_BUFFERS).index(buffer) for table, buffer in _RECORDS.items()}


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
    """Builds the output of `frames`. It takes their pieces in order, and copies each while it is still in the cache.

    A convoy appends its batches through `groups` and `filled`, and then nothing else may be added until it has ended.
    """

    def __init__(self, frames: Frames, host: CpuDevice) -> None:
        self._frames, self._host = frames, host
        self.groups = np.zeros(len(RESULT_BUFFERS), dtype_of("ColumnGroup"))
        self.filled = np.zeros(1, dtype_of("Filled"))
        self.off_layer = np.empty(len(frames), np.int32)
        self._rows, self._status = self.filled["rows"][0], np.zeros(len(frames), np.int32)
        self._columns: list[Columns] = [{} for _ in RESULT_BUFFERS]
        self._sources = [b""] * len(RESULT_BUFFERS)
        self._skipped: list[tuple[int, str]] = []
        # For each kind of thing that a column may name: the count from which a batch numbers them, and their labels.
        counts = {table: address_of(self._rows[_PLACES[table] :]) for table in RESULT_TABLES}
        hit_labels = 0 if frames.hit_index is None else address_of(frames.hit_index)
        self._labels = {table: (count, 0, 0) for table, count in counts.items()} | {
            None: (0, 0, 0),
            "frame": (counts["frames"], address_of(frames.ids), 0),
            "hit": (address_of(self.filled["hits"]), hit_labels, frames.first_hit),
        }

    @property
    def arrays(self) -> object:
        """This is all that `groups` points to."""
        return self._frames, self.groups, self.filled, self._columns, self._sources

    def make_room_for_all(self) -> None:
        """Give new columns room for as many rows as the frames can be expected to make at the most."""
        hits = int(self._frames.offsets[-1])
        for place, (table, listed) in enumerate(RESULT_BUFFERS.values()):
            if not self._columns[place]:
                rows = len(self._frames) if table == "frames" else hits if listed else hits // _FEWEST_HITS[table]
                self._make_room(place, rows)

    def add(self, piece: Piece) -> None:
        frames, first = self._frames, int(self._rows[_PLACES["frames"]])
        end = first + len(piece.off_layer)
        self.off_layer[first:end] = piece.off_layer
        if piece.status:
            self._status[first] = piece.status
            self._skipped.append((int(frames.ids[first]), piece.reason))
        records = [piece.records[buffer] for buffer in RESULT_BUFFERS]
        after = self._rows + [len(own) for own in records]
        done = (int(frames.offsets[end]) + end) / (int(frames.offsets[-1]) + len(frames))
        for place in np.flatnonzero(after > self.groups["room"]).tolist():
            self._make_room(place, math.ceil(after[place] * (1 + _MARGIN * (1 / done - 1))))
        batch = b"".join(packer_of("BatchRecords", "records count")(address_of(own), len(own)) for own in records)
        parts = 1 + sum(own.nbytes for own in records) // _PART_BYTES
        arguments = address_of(self.groups), address_of(self.filled), address_of(batch), parts
        pack = packer_of("RecordsToColumns", "groups filled batch parts")
        self._host.run_loops(("RecordsToColumns", parts, pack(*arguments)))
        self._rows[:], self.filled["hits"] = after, frames.offsets[end]

    def output(self) -> Output:
        found: dict[str, Columns] = {table: {} for table in RESULT_TABLES}
        for place, (table, _) in enumerate(RESULT_BUFFERS.values()):
            if not self._columns[place]:
                self._make_room(place, 0)
            found[table] |= {name: column[: self._rows[place]] for name, column in self._columns[place].items()}
        found["frames"] |= {
            "frame": self._frames.ids.copy(),
            "n_hits": np.diff(self._frames.offsets).astype(np.int32),
            "n_off_layer": self.off_layer,
            "status": self._status,
        }
        tables = {table: {name: found[table][name] for name in RESULT_TABLES[table].types} for table in found}
        return Output(tables, self._skipped)

    def _make_room(self, place: int, room: int) -> None:
        buffer, columns, rows, sources = list(RESULT_BUFFERS)[place], self._columns[place], self._rows[place], []
        pack = packer_of("ColumnSource", "column base labels first_label offset bytes")
        for name, kind, offset, refers_to in _fields(buffer):
            column = np.empty(room, kind)
            if rows:
                column[:rows] = columns[name][:rows]
            columns[name] = column
            sources.append(pack(address_of(column), *self._labels[refers_to], offset, kind.itemsize))
        self._sources[place] = b"".join(sources)
        self.groups[place] = address_of(self._sources[place]), room, len(columns), buffer.row_bytes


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
