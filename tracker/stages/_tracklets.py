"""The stage function `tracklets`, and the tracklets that users give to `cells`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.pipeline import Finished, Span, Upload
from tracker.runtime import Buffer
from tracker.stages._call import StageCall
from tracker.stages._download import NO_ROWS, input_rows, joined, order_by_frame, record_columns
from tracker.stages._input_hits import UNSEEN
from tracker.stages._packing import Groups, RecordPacker, group_by_key, merge_pairs
from tracker.stages._upload import GivenTable, RowsOfBatch, checked_columns, given_counts
from tracker.stages._user_array import UserArray

_TABLE = a.TRACKLET_TABLE
_CHAIN_COLUMNS = {"opens": np.empty(0, np.bool_), "chain": np.empty(0, np.int32), "slice": np.empty(0, np.int16)}


def find_tracklets(call: StageCall) -> ak.Array:
    def read(batch: Finished, _: Integers) -> Columns:
        return tracklet_columns(call, batch, order_by_frame(call.hits, batch, batch.column(_TABLE.buffer, "outer")))

    return tracklet_array(call, call.run("tracklets", read))


def tracklet_columns(call: StageCall, batch: Finished, numbers: Integers) -> Columns:
    """Return the columns of the batch's tracklets with these numbers."""
    records = batch.tables[_TABLE.buffer].take(numbers)
    rows = input_rows(call.hits, batch, np.stack([records["inner"], records["outer"]], axis=1))
    slices = np.full(len(records), batch.span.slice_number, np.int16)
    chains = {"opens": records["opens"], "chain": records["chain"], "slice": slices}
    return {"rows": rows, **chains, **record_columns(_TABLE, records)}


def tracklet_array(call: StageCall, batches: Sequence[Columns]) -> ak.Array:
    found = joined(batches, rows=NO_ROWS.reshape(0, 2), **_CHAIN_COLUMNS, **record_columns(_TABLE))
    return call.table_array(_TABLE, found, {name: found[name] for name in _CHAIN_COLUMNS})


class GivenTracklets(GivenTable):
    """Tracklets without the field `internal` are *bare*: pairs of hits in either order, which the kernels measure."""

    def __init__(self, call: StageCall, array: UserArray, may_be_bare: bool = True) -> None:
        super().__init__(call.hits, array, call.hits.lists_in(array, 2, 2, call.context.is_used))
        self._host = call.engine.host
        self.is_bare = may_be_bare and "internal" not in array
        self.scope = {"given": "tracklets", "has_bare_pairs": self.is_bare}
        self.pairs, self.links = self._linked_pairs(call)
        """These have the rows of each tracklet's inner and outer hit, and the number of its link."""
        self.slices = self._checked_slices(call)
        self.columns: Columns = {}
        if not self.is_bare:
            self.columns = checked_columns(_TABLE, array) | {"opens": array.numbers("opens", np.bool_)}

    def _linked_pairs(self, call: StageCall) -> tuple[Integers, NDArray[np.int16]]:
        links, count = a.tables_of(call.config).links_of(call.pass_number), len(call.config.layers)
        link_of = np.full((count, count), -1, np.int16)
        link_of[links["inner"], links["outer"]] = np.arange(len(links))
        pairs = self.lists.rows.reshape(-1, 2)
        layers = self.hits.frames.layer.take(pairs)
        self.hits.require(self.array, self.lists, layers.ravel() >= 0, UNSEEN)
        numbers = link_of.take(layers[:, 0] * np.int32(count) + layers[:, 1])
        if self.is_bare:
            is_reversed = numbers < 0
            pairs = np.where(is_reversed[:, None], pairs[:, ::-1], pairs)
            numbers = np.where(is_reversed, link_of[layers[:, 1], layers[:, 0]], numbers)
        cause = f"pass {call.pass_number} does not link the layers {{}}, taken inside out"
        self.array.require(numbers >= 0, cause, of=layers)
        return pairs, numbers

    def _checked_slices(self, call: StageCall) -> Integers | None:
        """Return the slice of phi of each tracklet, or None if each belongs to all slices of its frame."""
        if self.is_bare and "slice" not in self.array:
            return None
        slices, sizes = self.array.numbers("slice", np.int64), np.diff(self.hits.frames.offsets)
        if a.slices_for(call.config, int(sizes.max(initial=0))) == 1 and not slices.any():
            return None
        counts = np.array([a.slices_for(call.config, size) for size in sizes.tolist()], np.int64)
        self.array.require((slices >= 0) & (slices < counts[self.lists.frames]), "its frame has no slice {}", of=slices)
        return slices

    @cached_property
    def rows_of_batch(self) -> RowsOfBatch:
        return RowsOfBatch(self.lists.frames, self.slices)

    @cached_property
    def _packer(self) -> RecordPacker:
        return RecordPacker(self._host, a.GIVEN_TRACKLETS, self.columns)

    def upload(self, span: Span) -> Upload:
        given_rows, hit_rows = self.rows_of_batch(span), self.hits.rows_of(span)
        pairs = self.pairs.take(given_rows, axis=0)
        pairs -= hit_rows.start
        if self.is_bare:
            groups, _ = merge_pairs(self._host, pairs, len(hit_rows))
        else:
            groups = group_by_key(self._host, pairs[:, 1], len(hit_rows))
        given_rows = given_rows.take(groups.order)
        tables = pair_tables(pairs, groups, self.links.take(given_rows))
        if not self.is_bare:
            tables[a.GIVEN_TRACKLETS] = self._packer(given_rows)
        return Upload(tables, {"tracklets": len(given_rows)}, given_rows)


def pair_tables(pairs: Integers, by_outer: Groups, links: NDArray[np.int16]) -> dict[Buffer, NDArray[Any]]:
    """Return the tables from which a batch loads the hits and links of tracklets.

    `pairs` counts rows from the batch's first hit. `links` is already in the order of `by_outer`.
    """
    hits = pairs.astype(np.int32).take(by_outer.order, axis=0).ravel()
    return {
        a.GIVEN_HITS: hits,
        a.GIVEN_COUNTS: given_counts(len(hits)),
        a.FIRST_GIVEN: by_outer.starts,
        a.GIVEN_LINKS: links,
    }
