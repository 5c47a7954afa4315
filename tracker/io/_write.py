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

from tracker._output import FRAME_TYPES, TRACK_TYPES, VERTEX_TYPES, Output, concatenate
from tracker.io._tracks_file import FORMAT_VERSION, PROVENANCE

# Most of the bytes are floats that no codec shrinks by a tenth. LZ4 gives up on those quickly, and packs the integers.
CODEC = uproot.LZ4(1)
CLUSTER_BYTES = 2 << 20
"""How much is gathered for one basket of every branch."""
# Syncing cannot be interrupted, so the last one must not have much left to do.
_SYNC_BYTES = 128 << 20


class TracksWriter:
    """Appends outputs to the trees of a new file. The file is complete only after `finish`."""

    def __init__(self, path: Path, cluster_bytes: int = CLUSTER_BYTES, codec: Any = CODEC) -> None:
        self._cluster_bytes = cluster_bytes
        self._pending: list[Output] = []
        self._pending_bytes = 0
        self._unsynced_bytes = 0
        self._vertex_rows = 0
        self._stream = path.open("w+b")
        try:
            self._file = uproot.recreate(self._stream, compression=codec)
            track_types = {**TRACK_TYPES, "hit_index": ak.types.ListType(ak.types.NumpyType("int64"))}
            self._tracks = self._file.mktree("tracks", track_types, "Fitted tracks (cm, GeV)")
            self._vertices = self._file.mktree("vertices", VERTEX_TYPES, "Collision vertices (cm)")
            self._frames = self._file.mktree("frames", FRAME_TYPES, "One row per input frame")
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # after a failed write, closing fails again and would hide the first cause
            self._stream.close()

    def append(self, output: Output) -> None:
        self._pending.append(output)
        tables = (output.tracks, output.vertices, output.frames)
        self._pending_bytes += output.hit_index.nbytes + sum(c.nbytes for table in tables for c in table.values())
        if self._pending_bytes >= self._cluster_bytes:
            self._write_pending()

    def finish(self, provenance: Mapping[str, Any]) -> None:
        self._write_pending()
        self._file[PROVENANCE] = json.dumps({"format_version": FORMAT_VERSION, **provenance})
        self._file.close()

    def _write_pending(self) -> None:
        if not self._pending:
            return
        output = self._pending[0] if len(self._pending) == 1 else concatenate(self._pending)
        self._unsynced_bytes += self._pending_bytes
        self._pending, self._pending_bytes = [], 0

        offsets = np.zeros(len(output.hit_counts) + 1, np.int64)
        np.cumsum(output.hit_counts, out=offsets[1:])
        hits = ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.contents.NumpyArray(output.hit_index))
        vertex = output.tracks["vertex"]
        vertex = np.where(vertex >= 0, vertex + self._vertex_rows, vertex)
        self._tracks.extend({**output.tracks, "vertex": vertex, "hit_index": ak.Array(hits)})
        self._vertices.extend(output.vertices)
        self._frames.extend(output.frames)
        self._vertex_rows += len(output.vertices["frame"])

        if self._unsynced_bytes >= _SYNC_BYTES:
            os.fsync(self._stream.fileno())
            self._unsynced_bytes = 0
