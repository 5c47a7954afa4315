"""The host's part of the index: measures a run of frames, and splits its hits by layer into staging buffers."""

import numpy as np

from tracker._frames import Frames
from tracker.runtime._layouts import dtype_of, record
from tracker.runtime._library import host_library
from tracker.runtime._plan import PADDING, Plan
from tracker.runtime._sizing import Demand
from tracker.runtime._workspace import Workspace
from tracker.stages import _buffers as b
from tracker.stages._index import COMPARISON_LIMIT, raw_hits
from tracker.stages._tables import Tables

# Rows for each hit with which tables start. A batch that needs more is run again.
_ROWS_PER_HIT = {"points": 0.4, "tracklets": 5.0, "cells": 2.0, "roads": 2.0, "candidates": 1.0, "tracks": 0.17}
_ROWS_PER_FRAME = {"targets": 8, "vertices": 16}
_FEWEST_ROWS = 1000


class Staging:
    """Frames `start` to `stop` of `frames`, none of which may be bad."""

    def __init__(self, tables: Tables, frames: Frames, start: int, stop: int) -> None:
        self.tables = tables
        self.layer_count = layers = len(tables.config.layers)
        self.offsets = frames.offsets[start : stop + 1]
        self.sheets = np.empty((stop - start) * layers, dtype_of("Sheet"))
        self.bounds = np.empty(4 + 4 * layers, dtype_of("Mark"))
        self.off_layer = np.empty(stop - start, np.int32)
        self._frames = frames
        self._staged = np.empty(layers, np.uint64)
        columns = {name: getattr(frames, name) for name in ("x", "y", "z", "sensor_phi", "layer")}
        arrays = columns | {"offsets": self.offsets, "acceptance": tables.acceptance, "layers": tables.layers}
        arrays |= {"sheets": self.sheets, "bounds": self.bounds, "off_layer": self.off_layer, "staged": self._staged}
        self._batch = record(
            "Batch",
            **{name: 0 if array is None else array.ctypes.data for name, array in arrays.items()},
            physics=tables.physics,
            frame_count=stop - start,
            layer_count=layers,
            padding=PADDING,
        ).tobytes()
        host_library().tracker_measure_batch(self._batch)

    def demand(self, plan: Plan, outlook: float = 1.0, scale: float = 1.0) -> Demand:
        """`scale` multiplies the sizes with which tables start."""
        tables, marks, frames = self.tables, self.bounds["at"].tolist(), len(self.off_layer)
        known = {f"layer {n}": marks[5 + 4 * n] - marks[4 + 4 * n] for n in range(self.layer_count)}
        known |= {"hits": marks[-3], "bins": marks[-1], "frames": frames, "sheets": len(self.sheets)}
        known |= {"bounds": len(marks), "marks": len(plan.mark_extents), "layers": len(tables.layers)}
        known |= {"links": len(tables.links), "layer lists": len(tables.layer_lists)}
        rows = {extent: share * marks[3] for extent, share in _ROWS_PER_HIT.items()}
        rows |= {extent: count * frames for extent, count in _ROWS_PER_FRAME.items()}
        guesses = {extent: int(scale * (count + _FEWEST_ROWS)) for extent, count in rows.items()}
        limits = dict.fromkeys(guesses, tables.config.limits.candidates) | {"comparisons": COMPARISON_LIMIT}
        return Demand(known, guesses, limits, outlook)

    def fill(self, workspace: Workspace) -> None:
        for buffer, rows in [
            (b.HOST_BOUNDS, self.bounds),
            (b.HOST_SHEETS, self.sheets),
            (b.HOST_LAYERS, self.tables.layers),
            (b.HOST_LINKS, self.tables.links),
            (b.HOST_LAYER_LISTS, self.tables.layer_lists),
        ]:
            workspace.write(buffer, rows)
        self._staged[:] = [workspace.host_address(raw_hits(layer)[0]) for layer in range(self.layer_count)]
        host_library().tracker_split_batch(self._batch)
