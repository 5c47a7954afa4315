"""The stage function `cells`, and the cells that users give to `roads`."""

import awkward as ak
import numpy as np

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.pipeline import Finished, Span, Upload, records_of
from tracker.stages._call import StageCall
from tracker.stages._download import NO_ROWS, joined, order_by_frame, record_columns
from tracker.stages._input_hits import HitLists
from tracker.stages._packing import RecordPacker, group_by_key, merge_pairs
from tracker.stages._tracklets import GivenTracklets, find_tracklets, pair_tables, tracklet_array, tracklet_columns
from tracker.stages._upload import GivenTable, checked_columns
from tracker.stages._user_array import UserArray

_TABLE = a.CELL_TABLE
_ENDS = ("inner", "outer")


def find_cells(call: StageCall, array: UserArray | None) -> ak.Array:
    array = UserArray("tracklets", find_tracklets(call)) if array is None else array
    tracklets = GivenTracklets(call, array)

    def read(batch: Finished, given_rows: Integers) -> tuple[Columns, dict[str, Columns]]:
        """Return the batch's cells, and the columns that the kernels have measured for their bare tracklets."""
        cells, given_row_of = batch.tables[_TABLE.buffer], given_rows.take(batch.tables[a.GIVEN_NUMBER])
        outer_hits = batch.column(a.TRACKLET_TABLE.buffer, "outer")[cells["outer"]]
        cells = cells.take(order_by_frame(call.hits, batch, outer_hits))
        found = record_columns(_TABLE, cells) | {end: given_row_of.take(cells[end]) for end in _ENDS}
        return found, {end: tracklet_columns(call, batch, cells[end]) for end in _ENDS if tracklets.is_bare}

    batches = call.run("cells", read, tracklets)
    found = joined([cells for cells, _ in batches], inner=NO_ROWS, outer=NO_ROWS, **record_columns(_TABLE))
    inner, outer = (tracklets.pairs.take(found[end], axis=0) for end in _ENDS)
    found["rows"] = np.stack([inner[:, 0], inner[:, 1], outer[:, 1]], axis=1)
    ends = {end: array.at_rows(found[end]) for end in _ENDS}
    if tracklets.is_bare:
        for end, given in ends.items():
            ends[end] = _with_own_fields(tracklet_array(call, [measured[end] for _, measured in batches]), given)
    return call.table_array(_TABLE, found, ends)


def _with_own_fields(measured: ak.Array, given: ak.Array) -> ak.Array:
    """Return the measured tracklets, with any further fields that the user's array has."""
    own = {name: given[name] for name in given.fields if name not in measured.fields}
    return records_of({name: measured[name] for name in measured.fields} | own)


class GivenCells(GivenTable):
    """Each cell brings its two tracklets along. Of n cells, cell i has the tracklets i (outer) and n + i (inner)."""

    def __init__(self, call: StageCall, array: UserArray) -> None:
        outer, inner = (GivenTracklets(call, array.nested(end), may_be_bare=False) for end in ("outer", "inner"))
        is_joined = outer.pairs[:, 0] == inner.pairs[:, 1]
        if outer.slices is not None:  # Then a frame is sliced, so the inner tracklets have slices too.
            is_joined &= outer.slices == inner.slices
        array.require(is_joined, "its tracklets do not share a hit")
        rows, counts = call.hits.rows_in(array)
        array.require(counts == 3, "it must have 3 hits, and has {}", of=counts)
        first, middle, last = rows.reshape(-1, 3).T
        is_same = (first == inner.pairs[:, 0]) & (middle == inner.pairs[:, 1]) & (last == outer.pairs[:, 1])
        array.require(is_same, "its tracklets have other hits")
        call.hits.require_frames(array, outer.lists.frames)

        super().__init__(call.hits, array, HitLists(rows, counts, outer.lists.frames))
        self.scope, self._host, self._rows_of_batch = {"given": "cells"}, call.engine.host, outer.rows_of_batch
        self._pack_cells = RecordPacker(self._host, a.GIVEN_CELLS, checked_columns(_TABLE, array))
        self._pairs = np.concatenate([outer.pairs, inner.pairs])
        self._links = np.concatenate([outer.links, inner.links])
        columns = {field: np.concatenate([own, inner.columns[field]]) for field, own in outer.columns.items()}
        self._pack_tracklets = RecordPacker(self._host, a.GIVEN_TRACKLETS, columns)

    def upload(self, span: Span) -> Upload:
        given_rows, hit_rows = self._rows_of_batch(span), self.hits.rows_of(span)
        mentions = np.concatenate([given_rows, len(self.array) + given_rows])
        pairs = self._pairs.take(mentions, axis=0)
        pairs -= hit_rows.start
        # The order of the cells decides between roads of equal score, so their outer tracklets must keep theirs.
        by_outer_hit, places = merge_pairs(self._host, pairs, len(hit_rows))
        tracklets = mentions.take(by_outer_hit.order)
        tables = pair_tables(pairs, by_outer_hit, self._links.take(tracklets))
        tables[a.GIVEN_TRACKLETS] = self._pack_tracklets(tracklets)

        outer, inner = places[: len(given_rows)], places[len(given_rows) :]
        order, tables[a.FIRST_GIVEN_CELL] = group_by_key(self._host, outer, len(tracklets))
        given_rows = given_rows.take(order)
        cells = tables[a.GIVEN_CELLS] = self._pack_cells(given_rows)
        cells["outer"], cells["inner"] = outer.take(order), inner.take(order)
        return Upload(tables, {"tracklets": len(tracklets), "cells": len(cells)}, given_rows)
