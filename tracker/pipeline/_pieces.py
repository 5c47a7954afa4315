"""The results of batches, and the output that they make together. Native threads move all their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import FRAME_COUNTS, HIT_ROWS, TRACKS, VERTICES
from tracker.data import RESULT_TABLES, Columns, Frames, Output, Status
from tracker.runtime import Buffer, CpuDevice, Loop, address_of, dtype_of, packer_of

_BLOCK_BYTES = 1 << 17
_FRAMES, _HITS, _VERTICES = range(3)  # the bases of a `RecordBlock`


@dataclass(frozen=True)
class Piece:
    """What became of consecutive frames, in the kernels' own records and numbering."""

    records: Mapping[Buffer, NDArray[Any]]
    off_layer: NDArray[np.int32]
    """For each frame."""
    status: Status = Status.OK
    reason: str = ""

    @classmethod
    def copied_from(cls, results: Mapping[Buffer, NDArray[Any]], off_layer: NDArray[np.int32], host: CpuDevice) -> Self:
        records, loops = {}, []
        for buffer, rows in results.items():
            own = records[buffer] = np.empty_like(rows)
            arguments = packer_of("CopyBytes")(address_of(own), address_of(rows), rows.nbytes, _BLOCK_BYTES)
            loops.append(("CopyBytes", -(-rows.nbytes // _BLOCK_BYTES), arguments))
        host.run_loops(*loops)
        return cls(records, off_layer)

    @classmethod
    def of_skipped_frame(cls, status: Status, reason: str) -> Self:
        counts = {TRACKS: 0, HIT_ROWS: 0, VERTICES: 0, FRAME_COUNTS: 1}
        records = {buffer: np.zeros(count, dtype_of(buffer.row)) for buffer, count in counts.items()}
        return cls(records, np.zeros(1, np.int32), status, reason)


def assemble(frames: Frames, pieces: Sequence[Piece], host: CpuDevice) -> Output:
    """The output of all of `frames`, from the pieces that cover them in order."""
    bases, skipped, frame, vertex = [], [], 0, 0
    status = np.zeros(len(frames), np.int32)
    for piece in pieces:
        bases.append((frame, int(frames.offsets[frame]), vertex))
        if piece.status:
            status[frame] = piece.status
            skipped.append((int(frames.ids[frame]), piece.reason))
        frame, vertex = frame + len(piece.off_layer), vertex + len(piece.records[VERTICES])
    labels = {
        "frame": (address_of(frames.ids), 0, _FRAMES),
        "vertex": (0, 0, _VERTICES),
        "hit_index": (0 if frames.hit_index is None else address_of(frames.hit_index), frames.first_hit, _HITS),
    }
    jobs = [
        _Transposition([piece.records[buffer] for piece in pieces], buffer, bases, labels)
        for buffer in (TRACKS, HIT_ROWS, VERTICES, FRAME_COUNTS)
    ]
    host.run_loops(*(job.loop for job in jobs))
    tracks, hits, vertices, counts = (job.columns for job in jobs)
    per_frame: Columns = {
        "frame": frames.ids.copy(),
        "n_hits": np.diff(frames.offsets).astype(np.int32),
        "n_off_layer": np.concatenate([np.empty(0, np.int32), *(piece.off_layer for piece in pieces)]),
        **counts,
        "status": status,
    }
    tracks["nhit_index"] = tracks.pop("hits")
    return Output({"tracks": tracks | hits, "vertices": vertices, "frames": per_frame}, skipped)


@cache
def _fields(buffer: Buffer) -> list[tuple[str, np.dtype[Any], int]]:
    """The name and type of each column, and the offset of its field in the records."""
    if buffer is HIT_ROWS:
        return [("hit_index", np.dtype(np.int64), 0)]
    count = np.dtype(np.int32)
    types = {
        TRACKS: dict(list(RESULT_TABLES["tracks"].types.items())[:-2]) | {"hits": count},
        VERTICES: RESULT_TABLES["vertices"].types,
        FRAME_COUNTS: {"n_vertices": count, "n_tracks": count},
    }
    fields: Mapping[str, Any] = dtype_of(buffer.row).fields or {}
    return [(name, kind, fields[name][1]) for name, kind in types[buffer].items()]


class _Transposition:
    """The columns of one table, the loop that fills them, and what that loop reads."""

    def __init__(
        self,
        parts: Sequence[NDArray[Any]],
        buffer: Buffer,
        bases: Sequence[tuple[int, int, int]],
        labels: Mapping[str, tuple[int, int, int]],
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
        for name, kind, offset in _fields(buffer):
            column = self.columns[name] = np.empty(rows, kind)
            table, first, which = labels.get(name, (0, 0, -1))
            sources.append(packer_of("ColumnSource")(address_of(column), table, first, offset, kind.itemsize, which))
        self._read = b"".join(blocks), b"".join(sources)
        arguments = packer_of("RecordsToColumns")(*map(address_of, self._read), len(sources), size)
        self.loop: Loop = "RecordsToColumns", len(blocks), arguments
