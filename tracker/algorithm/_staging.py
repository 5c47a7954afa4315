"""The host's part of the index: measures a run of frames, and splits its hits by layer into staging buffers."""

from collections.abc import Mapping, Sequence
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
    Loop,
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
_COPIED_PART_BYTES = 1 << 18  # Threads share a longer copy.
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
        self.optional = {COLUMN_BUFFERS[name]: address_of(column) for name, column in frames.optional.items()}
        self.constants: dict[Buffer, NDArray[Any]] = {
            b.LAYERS: tables.layers,
            b.LINKS: tables.links,
            b.LAYER_LISTS: tables.layer_lists,
            b.CONTINUED_COUNTS: tables.continued_counts,
            **({b.FIELD_NODES: tables.field_nodes} if len(tables.field_nodes) else {}),
        }

    def offsets_from(self, start: int) -> int:
        """Return the address of the offsets from the frame `start` on."""
        return self._offsets + start * self.frames.offsets.itemsize

    def fields(self, start: int) -> tuple[int, ...]:
        """Return the fields of a `FrameColumns` that begins with the frame `start`."""
        return *self._columns, self.offsets_from(start), self._acceptance, len(self.tables.acceptance)


class Staging:
    """Stages consecutive batches. Batch i has the frames from `edges[i]` up to `edges[i + 1]`, and none may be bad."""

    def __init__(self, source: StagedInput, edges: Sequence[int]) -> None:
        tables, frames, batches = source.tables, edges[-1] - edges[0], len(edges) - 1
        layers, beam = len(tables.config.layers), tables.config.beam
        self._source, self._edges = source, edges
        self.first_rows: list[int] = source.frames.offsets[edges].tolist()
        """These are the edges of the batches among the rows of the input."""
        self.off_layer = np.empty(frames, np.int32)
        self._grids = np.empty(frames * layers, dtype_of(b.GRIDS.row))
        self._bounds = np.empty(batches, dtype_of(b.BOUNDS.row))
        self._layer_bounds = np.empty((batches, layers), dtype_of(b.LAYER_BOUNDS.row))
        self.arrays: list[object] = [
            source.frames,
            tables,
            self.off_layer,
            self._grids,
            self._bounds,
            self._layer_bounds,
        ]
        """This is all that its loops point to."""
        self._layer_buffers: dict[Workspace, int] = {}
        """For each workspace, this is the address of the table with the addresses of its layers' buffers."""
        self._addresses = [address_of(own) for own in (self.off_layer, self._grids, self._bounds, self._layer_bounds)]
        off_layer, grids, *bounds = self._addresses
        fields, own_edges = source.fields(edges[0]), np.array(edges, np.int64) - edges[0]
        measure = packer_of("MeasureFrames", f"{_SHARED_MEMBERS} layers beam_x beam_y dx_dz dy_dz")(
            *fields, grids, off_layer, address_of(tables.layers), beam.x, beam.y, beam.dx_dz, beam.dy_dz
        )
        lay_out = packer_of("LayOutGrids", "edges offsets grids batches layers layer_count padding")(
            address_of(own_edges), source.offsets_from(edges[0]), grids, *bounds, layers, PADDING
        )
        source.host.run_loops(("MeasureFrames", frames, measure), ("LayOutGrids", batches, lay_out))

    def demand(self, plan: Plan, sizes: Mapping[str, int], growth: float) -> Demand:
        """Return the rows of each size class that any batch needs. `sizes` has those of the tables that it is given."""
        layers, ends = self._layer_bounds, self._layer_bounds["end_hit"]["at"]
        most = {name: int(self._bounds[name]["at"].max()) for name in ("frames", "rows", "hits", "bins", "grids")}
        fullest = (ends - layers["first_hit"]["at"]).max(axis=0).tolist()
        known = {f"layer {number}": count for number, count in enumerate(fullest)} | most
        known |= {buffer.size_class: len(rows) for buffer, rows in self._source.constants.items()}
        known |= dict.fromkeys(["hits", "track hits"], int(ends[:, -1].max()))
        known |= {"one": 1, "layers": len(fullest), "counters": len(plan.counter_classes), **sizes}
        guesses = first_guesses(most["hits"], most["frames"])
        guesses = {size_class: rows for size_class, rows in guesses.items() if size_class not in sizes}
        limits = dict.fromkeys(guesses, self._source.tables.config.limits.candidates) | {
            "comparisons": COMPARISON_LIMIT
        }
        return Demand(known, guesses, limits, growth)

    def loops(self, number: int, workspace: Workspace, is_first: bool = True) -> list[Loop]:
        """Return the host loops that fill a workspace with a batch. Later batches there find the config's tables."""
        source, layers = self._source, self._layer_bounds.shape[1]
        first, frames = self._edges[number] - self._edges[0], self._edges[number + 1] - self._edges[number]
        first_row, end_row = self.first_rows[number : number + 2]
        off_layer, grids, bounds, layer_bounds = self._addresses

        def copy(buffer: Buffer, address: int, first: int, count: int) -> Loop:
            target, size = workspace.host_address(b.on_host(buffer)), buffer.row_bytes
            return copy_loop(target, address + first * size, count * size)

        loops = [
            copy(b.GRIDS, grids, first * layers, frames * layers),
            copy(b.BOUNDS, bounds, number, 1),
            copy(b.LAYER_BOUNDS, layer_bounds, number * layers, layers),
            *(copy(buffer, address, first_row, end_row - first_row) for buffer, address in source.optional.items()),
        ]
        if is_first:
            loops += [copy(buffer, address_of(rows), 0, len(rows)) for buffer, rows in source.constants.items()]
            addresses = [workspace.host_address(b.on_host(raw_hits(layer))) for layer in range(layers)]
            self.arrays.append(table := np.array(addresses, np.uint64))
            self._layer_buffers[workspace] = address_of(table)
        split = packer_of("SplitFrames", f"{_SHARED_MEMBERS} staged")(
            *source.fields(self._edges[number]),
            grids + first * layers * b.GRIDS.row_bytes,
            off_layer + first * self.off_layer.itemsize,
            self._layer_buffers[workspace],
        )
        return [*loops, ("SplitFrames", frames, split)]


def copy_loop(target: int, source: int, size: int) -> Loop:
    """Return the host loop that copies so many bytes between two addresses, or writes zeros if `source` is 0."""
    arguments = packer_of("CopyBytes", "to from bytes part_bytes")(target, source, size, _COPIED_PART_BYTES)
    return "CopyBytes", -(-size // _COPIED_PART_BYTES), arguments
