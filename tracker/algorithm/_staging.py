"""The host's part of the index: measures a run of frames, and splits its hits by layer into staging buffers."""

import numpy as np

from tracker.algorithm import _buffers as b
from tracker.algorithm._index import COMPARISON_LIMIT, raw_hits
from tracker.algorithm._tables import Tables
from tracker.data import Frames
from tracker.runtime import PADDING, CpuDevice, Demand, Plan, Workspace, address_of, dtype_of, packer_of

# Rows for each hit with which tables start. A batch that needs more is run again.
_ROWS_PER_HIT = {"points": 0.4, "tracklets": 5.0, "cells": 2.0, "roads": 2.0, "candidates": 1.0, "tracks": 0.17}
_ROWS_PER_FRAME = {"targets": 8, "vertices": 16}
_FEWEST_ROWS = 1000
GROWING = {*_ROWS_PER_HIT, *_ROWS_PER_FRAME}
"""The extents of the tables that limits.candidates bounds."""


class HitColumns:
    """Frames as the host's loops read them. Addresses are taken once, for all batches."""

    def __init__(self, tables: Tables, frames: Frames, host: CpuDevice) -> None:
        self.tables, self.frames, self.host = tables, frames, host
        columns = frames.x, frames.y, frames.z, frames.optional.get("sensor_phi"), frames.layer
        self._columns = [0 if column is None else address_of(column) for column in columns]
        self._offsets, self._acceptance = address_of(frames.offsets), address_of(tables.acceptance)

    def fields(self, start: int) -> tuple[int, ...]:
        """Of a `FrameColumns` from this frame on."""
        return *self._columns, self._offsets + 8 * start, self._acceptance, len(self.tables.acceptance)


class Staging:
    """Frames `start` to `stop`, none of which may be bad."""

    def __init__(self, columns: HitColumns, start: int, stop: int) -> None:
        self.tables = tables = columns.tables
        self.layer_count = layers = len(tables.config.layers)
        self.sheets = np.empty((stop - start) * layers, dtype_of("Sheet"))
        self.bounds = np.empty(4 + 4 * layers, dtype_of("Mark"))
        self.off_layer = np.empty(stop - start, np.int32)
        self._columns, self._fields = columns, columns.fields(start)
        self._measured = sheets, _ = address_of(self.sheets), address_of(self.off_layer)
        beam = tables.config.beam
        measure = packer_of("MeasureFrames")(*self._fields, address_of(tables.layers), *self._measured, beam.x, beam.y)
        lay_out = packer_of("LayOutSheets")(sheets, address_of(self.bounds), stop - start, layers, PADDING)
        columns.host.run_loops(("MeasureFrames", stop - start, measure), ("LayOutSheets", 1, lay_out))

    def demand(self, plan: Plan, outlook: float = 1.0, scale: float = 1.0) -> Demand:
        """`scale` multiplies the sizes with which tables start."""
        tables, marks, frames = self.tables, self.bounds["at"].tolist(), len(self.off_layer)
        known = {f"layer {n}": marks[5 + 4 * n] - marks[4 + 4 * n] for n in range(self.layer_count)}
        known |= {"hits": marks[-3], "bins": marks[-1], "frames": frames, "sheets": len(self.sheets)}
        known |= {"bounds": len(marks), "marks": len(plan.mark_extents), "layers": len(tables.layers)}
        known |= {
            "links": len(tables.links),
            "layer lists": len(tables.layer_lists),
            "constants": len(tables.constants),
        }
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
            (b.HOST_CONSTANTS, self.tables.constants),
            (b.HOST_LAYER_LISTS, self.tables.layer_lists),
        ]:
            workspace.write(buffer, rows)
        staged = np.array([workspace.host_address(raw_hits(layer)[0]) for layer in range(self.layer_count)], np.uint64)
        split = packer_of("SplitFrames")(*self._fields, *self._measured, address_of(staged))
        self._columns.host.run_loops(("SplitFrames", len(self.off_layer), split))
