"""Writing a tracks file, a basket at a time."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import awkward as ak
import numpy as np
import uproot

from tracker._output import FRAME_TYPES, TRACK_TYPES, VERTEX_TYPES, Columns, Output
from tracker.io._tracks_file import FORMAT_VERSION, HIT_COUNTER, PROVENANCE

# Most of the bytes are floats that no codec shrinks by a tenth. LZ4 gives up on those quickly, and packs the integers.
CODEC = uproot.LZ4(1)
CLUSTER_BYTES = 3 << 20
"""How much is gathered for one basket of every branch."""
# Syncing cannot be interrupted, so the last one must not have much left to do.
_SYNC_BYTES = 128 << 20
_ARRAY_BYTES = 128  # what even an empty array holds


class TracksWriter:
    """Appends outputs to the trees of a new file. The file is complete only after `finish`."""

    def __init__(self, path: Path, cluster_bytes: int = CLUSTER_BYTES, codec: Any = CODEC) -> None:
        self._vertex_rows = 0
        self._synced_bytes = 0
        self._stream = path.open("w+b")
        try:
            self._file = file = uproot.recreate(self._stream, compression=codec)
            track_types = {**TRACK_TYPES, "hit_index": ak.types.ListType(ak.types.NumpyType("int64"))}
            # The small trees are gathered for longer: a basket has a cost in Python, whatever its size.
            self._tracks = _Tree(file.mktree("tracks", track_types, "Fitted tracks (cm, GeV)"), cluster_bytes)
            self._vertices = _Tree(file.mktree("vertices", VERTEX_TYPES, "Vertices (cm)"), cluster_bytes // 4)
            self._frames = _Tree(file.mktree("frames", FRAME_TYPES, "One row per input frame"), cluster_bytes // 4)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # after a failed write, closing fails again and would hide the first cause
            self._stream.close()

    def append(self, output: Output) -> None:
        vertex = output.tracks["vertex"]
        vertex = np.where(vertex >= 0, vertex + self._vertex_rows, vertex)
        self._vertex_rows += len(output.vertices["frame"])
        hits: Columns = {HIT_COUNTER: output.hit_counts, "hit_index": output.hit_index}
        self._tracks.append({**output.tracks, "vertex": vertex, **hits})
        self._vertices.append(output.vertices)
        self._frames.append(output.frames)
        size = os.fstat(self._stream.fileno()).st_size
        if size >= self._synced_bytes + _SYNC_BYTES:
            os.fsync(self._stream.fileno())
            self._synced_bytes = size

    def finish(self, provenance: Mapping[str, Any]) -> None:
        for tree in (self._tracks, self._vertices, self._frames):
            tree.flush()
        self._file[PROVENANCE] = json.dumps({"format_version": FORMAT_VERSION, **provenance})
        self._file.close()


class _Tree:
    """Gathers rows until they fill a cluster."""

    def __init__(self, tree: Any, cluster_bytes: int) -> None:
        self._tree, self._cluster_bytes = tree, cluster_bytes
        self._pending: list[Columns] = []
        self._pending_bytes = 0

    def append(self, columns: Columns) -> None:
        self._pending.append(columns)
        self._pending_bytes += sum(column.nbytes + _ARRAY_BYTES for column in columns.values())
        if self._pending_bytes >= self._cluster_bytes:
            self.flush()

    def flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if not pending:
            return
        columns: dict[str, Any] = {}
        for name, first in pending[0].items():
            pieces = [rows[name] for rows in pending]
            if name == "hit_index":  # awkward takes native byte order only
                offsets = np.zeros(len(columns[HIT_COUNTER]) + 1, np.int64)
                np.cumsum(columns.pop(HIT_COUNTER), out=offsets[1:])
                content = ak.contents.NumpyArray(first if len(pieces) == 1 else np.concatenate(pieces))
                columns[name] = ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), content))
            else:  # joined and swapped in one copy
                columns[name] = np.concatenate(pieces, dtype=first.dtype.newbyteorder(">"))
        self._tree.extend(columns)
