"""The host's part of the index: measures a run of frames, and splits its hits by layer into staging buffers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import _builder as b
from tracker.algorithm._hit_columns import COLUMN_BUFFERS
from tracker.algorithm._index import COMPARISON_LIMIT, raw_hits
from tracker.algorithm._tables import KernelTables
from tracker.data import Frames
from tracker.runtime import (
    PADDING,
    Buffer,
    CpuDevice,
    Demand,
    Plan,
    Workspace,
    address_of,
    dtype_of,
    packer_of,
)

# Tables start with so many rows for each hit and for each frame. A batch that needs more is run again.
ROWS_PER_HIT = {"points": 0.4, "tracklets": 5.0, "cells": 2.0, "roads": 2.0, "candidates": 1.0, "tracks": 0.17}
ROWS_PER_FRAME = {"z regions": 8, "vertices": 16}
GROWING = {*ROWS_PER_HIT, *ROWS_PER_FRAME}
"""The size classes of the tables that limits.candidates bounds."""
_FEWEST_ROWS = 1000
_SHARED_MEMBERS = "x y z layer offsets acceptance layer_count grids off_layer"
"""MeasureFrames and SplitFrames both start with these."""


def first_guesses(hits: int, frames: int) -> dict[str, int]:
    rows = {name: share * hits for name, share in ROWS_PER_HIT.items()}
    rows |= {name: count * frames for name, count in ROWS_PER_FRAME.items()}
    return {name: int(count + _FEWEST_ROWS) for name, count in rows.items()}


class StagedInput:
    """Frames as the host's loops read them. Addresses are taken once, for all batches."""

    def __init__(self, tables: KernelTables, frames: Frames, host: CpuDevice) -> None:
        self.tables, self.frames, self.host = tables, frames, host
        self._columns = [address_of(column) for column in (frames.x, frames.y, frames.z, frames.layer)]
        self._offsets, self._acceptance = address_of(frames.offsets), address_of(tables.acceptance)

    def fields(self, start: int) -> tuple[int, ...]:
        """Return the fields of a `FrameColumns` that begins with the frame `start`."""
        return *self._columns, self._offsets + 8 * start, self._acceptance, len(self.tables.acceptance)


class Staging:
    """Stages the frames from `start` up to `stop` as one batch. None of them may be bad."""

    def __init__(self, source: StagedInput, start: int, stop: int) -> None:
        tables, frames = source.tables, stop - start
        layers, beam = len(tables.config.layers), tables.config.beam
        self.rows = int(source.frames.offsets[stop] - source.frames.offsets[start])
        self.off_layer = np.empty(frames, np.int32)
        counts = {b.GRIDS: frames * layers, b.BOUNDS: 1, b.LAYER_BOUNDS: layers}
        self._tables: dict[Buffer, NDArray[Any]] = {
            own: np.empty(count, dtype_of(own.row)) for own, count in counts.items()
        }
        grids, *bounds = map(address_of, self._tables.values())
        self._source, self._arguments = source, (*source.fields(start), grids, address_of(self.off_layer))
        measure = packer_of("MeasureFrames", f"{_SHARED_MEMBERS} layers beam_x beam_y dx_dz dy_dz")(
            *self._arguments, address_of(tables.layers), beam.x, beam.y, beam.dx_dz, beam.dy_dz
        )
        lay_out = packer_of("LayOutGrids", "grids batch layers frame_count row_count layer_count padding")(
            grids, *bounds, frames, self.rows, layers, PADDING
        )
        source.host.run_loops(("MeasureFrames", frames, measure), ("LayOutGrids", 1, lay_out))
        self._tables |= {b.LAYERS: tables.layers, b.LINKS: tables.links, b.LAYER_LISTS: tables.layer_lists}
        self._tables[b.CONTINUED_COUNTS] = tables.continued_counts
        if len(tables.field_nodes):
            self._tables[b.FIELD_NODES] = tables.field_nodes
        rows = slice(*source.frames.offsets[[start, stop]])
        self._tables |= {COLUMN_BUFFERS[name]: column[rows] for name, column in source.frames.optional.items()}

    def demand(self, plan: Plan, sizes: Mapping[str, int], growth: float) -> Demand:
        """Return the rows that each size class needs. `sizes` has those of the tables that the batch was given."""
        layers, whole = self._tables[b.LAYER_BOUNDS], self._tables[b.BOUNDS]
        ends = layers["end_hit"]["at"]
        known = {f"layer {n}": count for n, count in enumerate((ends - layers["first_hit"]["at"]).tolist())}
        known |= {buffer.size_class: len(rows) for buffer, rows in self._tables.items()}
        known |= {"hits": int(ends[-1]), "track hits": int(ends[-1]), "bins": int(whole["bins"]["at"][0])}
        known |= {"rows": self.rows, "frames": len(self.off_layer), "counters": len(plan.counter_classes), **sizes}
        guesses = first_guesses(int(whole["hits"]["at"][0]), len(self.off_layer))
        guesses = {size_class: rows for size_class, rows in guesses.items() if size_class not in sizes}
        limits = dict.fromkeys(guesses, self._source.tables.config.limits.candidates) | {
            "comparisons": COMPARISON_LIMIT
        }
        return Demand(known, guesses, limits, growth)

    def fill(self, workspace: Workspace) -> None:
        for buffer, rows in self._tables.items():
            workspace.write(b.on_host(buffer), rows)
        layers = range(len(self._tables[b.LAYER_BOUNDS]))
        staged = np.array([workspace.host_address(b.on_host(raw_hits(layer))) for layer in layers], np.uint64)
        split = packer_of("SplitFrames", f"{_SHARED_MEMBERS} staged")(*self._arguments, address_of(staged))
        self._source.host.run_loops(("SplitFrames", len(self.off_layer), split))
