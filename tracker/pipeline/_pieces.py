"""The results of batches, and the output that they make together. Native threads move all their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import RESULT_BUFFERS
from tracker.data import RESULT_TABLES, Columns, Frames, Output, Status
from tracker.pipeline._batches import Finished
from tracker.runtime import Buffer, CpuDevice, Loop, address_of, dtype_of, packer_of

_BLOCK_BYTES = 1 << 17
_BASES = ("frame", "hit", *RESULT_TABLES)
"""What a column may refer to, in the order of the `bases` of a `RecordBlock`."""
_RECORDS = {table: buffer for buffer, (table, column) in RESULT_BUFFERS.items() if not column}


@dataclass(frozen=True)
class Piece:
    """What became of consecutive frames, in the kernels' own records and numbering."""

    records: Mapping[Buffer, NDArray[Any]]
    off_layer: NDArray[np.int32]
    """For each frame."""
    status: Status = Status.OK
    reason: str = ""

    @classmethod
    def copied_from(cls, batch: Finished, host: CpuDevice) -> Self:
        records, loops = {}, []
        for buffer, rows in batch.tables.items():
            own = records[buffer] = np.empty_like(rows)
            arguments = packer_of("CopyBytes")(address_of(own), address_of(rows), rows.nbytes, _BLOCK_BYTES)
            loops.append(("CopyBytes", -(-rows.nbytes // _BLOCK_BYTES), arguments))
        host.run_loops(*loops)
        return cls(records, batch.off_layer)

    @classmethod
    def of_skipped_frame(cls, status: Status, reason: str) -> Self:
        records = {
            buffer: np.zeros(int(buffer is _RECORDS["frames"]), dtype_of(buffer.row)) for buffer in RESULT_BUFFERS
        }
        return cls(records, np.zeros(1, np.int32), status, reason)


def assemble(frames: Frames, pieces: Sequence[Piece], host: CpuDevice) -> Output:
    """The output of all of `frames`, from the pieces that cover them in order."""
    bases, skipped, status = [], [], np.zeros(len(frames), np.int32)
    entries, spare = dict.fromkeys(RESULT_TABLES, 0), [0] * (dtype_of("RecordBlock")["bases"].shape[0] - len(_BASES))
    for piece in pieces:
        frame = entries["frames"]
        bases.append((frame, int(frames.offsets[frame]), *entries.values(), *spare))
        if piece.status:
            status[frame] = piece.status
            skipped.append((int(frames.ids[frame]), piece.reason))
        entries = {table: count + len(piece.records[_RECORDS[table]]) for table, count in entries.items()}
    labels = {
        "frame": (address_of(frames.ids), 0),
        "hit": (0 if frames.hit_index is None else address_of(frames.hit_index), frames.first_hit),
    }
    jobs = {
        buffer: _Transposition([piece.records[buffer] for piece in pieces], buffer, bases, labels)
        for buffer in RESULT_BUFFERS
    }
    host.run_loops(*(job.loop for job in jobs.values()))
    found: dict[str, Columns] = {table: {} for table in RESULT_TABLES}
    for buffer, (table, _) in RESULT_BUFFERS.items():
        found[table] |= jobs[buffer].columns
    found["frames"] |= {
        "frame": frames.ids.copy(),
        "n_hits": np.diff(frames.offsets).astype(np.int32),
        "n_off_layer": np.concatenate([np.empty(0, np.int32), *(piece.off_layer for piece in pieces)]),
        "status": status,
    }
    return Output(
        {table: {name: found[table][name] for name in RESULT_TABLES[table].types} for table in found}, skipped
    )


class _Field(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    offset: int
    refers_to: str | None


@cache
def _fields(buffer: Buffer) -> list[_Field]:
    """The columns that its rows hold."""
    table, listed = RESULT_BUFFERS[buffer]
    offsets = {listed: 0} if listed else {name: place[1] for name, place in (dtype_of(buffer.row).fields or {}).items()}
    references = {column.name: column.refers_to for column in RESULT_TABLES[table].columns}
    types = RESULT_TABLES[table].types
    return [_Field(name, types[name], offset, references.get(name)) for name, offset in offsets.items()]


class _Transposition:
    """The columns of one buffer, the loop that fills them, and what that loop reads."""

    def __init__(
        self,
        parts: Sequence[NDArray[Any]],
        buffer: Buffer,
        bases: Sequence[tuple[int, ...]],
        labels: Mapping[str, tuple[int, int]],
    ) -> None:
        size, block = buffer.row_bytes, packer_of("RecordBlock")
        step, blocks, rows = _BLOCK_BYTES // size, [], 0
        for part, base in zip(parts, bases, strict=True):
            address, count = address_of(part), len(part)
            blocks += [
                block(address + at * size, rows + at, *base, min(step, count - at)) for at in range(0, count, step)
            ]
            rows += count
        self.columns: Columns = {}
        sources = []
        for name, kind, offset, refers_to in _fields(buffer):
            column = self.columns[name] = np.empty(rows, kind)
            which, label = _BASES.index(refers_to) if refers_to else -1, labels.get(refers_to or "", (0, 0))
            sources.append(packer_of("ColumnSource")(address_of(column), *label, offset, kind.itemsize, which))
        self._read = b"".join(blocks), b"".join(sources)
        arguments = packer_of("RecordsToColumns")(*map(address_of, self._read), len(sources), size)
        self.loop: Loop = "RecordsToColumns", len(blocks), arguments
