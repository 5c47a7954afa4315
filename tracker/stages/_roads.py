"""The stage functions `roads` and `follow`, and the roads that users give to `follow` and `select`."""

import awkward as ak
import numpy as np

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.pipeline import Finished, Span, Upload
from tracker.stages._call import StageCall
from tracker.stages._candidates import GivenCandidates, candidate_array, candidate_table
from tracker.stages._cells import GivenCells
from tracker.stages._download import input_rows, order_by_frame, record_columns
from tracker.stages._upload import checked_columns
from tracker.stages._user_array import UserArray


def find_roads(call: StageCall, cells: UserArray | None = None) -> ak.Array:
    given = None if cells is None else GivenCells(call, cells)
    batches = call.run("roads", lambda batch, _: _kept_candidates(call, batch)[0], given)
    return candidate_array(call, batches, candidate_table(call).columns)


def follow_roads(call: StageCall, array: UserArray | None) -> ak.Array:
    roads = GivenRoads(call, array)
    if "followed" in roads.array:
        raise TrackerError("roads: they have been followed already")

    def read(batch: Finished, given_rows: Integers) -> Columns:
        columns, numbers = _kept_candidates(call, batch)
        return columns | {"road": given_rows.take(numbers), "followed": np.ones(len(numbers), np.bool_)}

    fields = {**candidate_table(call).columns, "road": "road", "followed": "followed"}
    return candidate_array(call, call.run("follow", read, roads), fields)


def _kept_candidates(call: StageCall, batch: Finished) -> tuple[Columns, Integers]:
    """Return the columns of the candidates that were not dropped, sorted by frame, and their numbers in the batch."""
    table = candidate_table(call)
    records, hits = batch.tables[table.buffer], batch.tables[a.candidate_hits(a.tables_of(call.config).max_hits)]
    numbers = np.flatnonzero(records["hits"])
    numbers = numbers.take(order_by_frame(call.hits, batch, hits[numbers, 0]))
    records, slots = records.take(numbers), hits.shape[1]
    # Row n of this triangle has the flags of the slots that a candidate with n hits fills.
    is_filled = np.tri(slots + 1, slots, -1, np.bool_).take(records["hits"], axis=0)
    rows = input_rows(call.hits, batch, hits.take(numbers, axis=0).compress(is_filled.ravel()))
    return {"rows": rows, "counts": records["hits"], **record_columns(table, records)}, numbers


class GivenRoads(GivenCandidates):
    """Without an array, these are the roads that the pass finds."""

    def __init__(self, call: StageCall, array: UserArray | None) -> None:
        array = UserArray("roads", find_roads(call)) if array is None else array
        lists = call.hits.lists_in(array, 3, a.tables_of(call.config).max_hits, call.context.is_used)
        super().__init__(call, array, lists, checked_columns(candidate_table(call), array))
        self.scope = {"given": "follow" if "followed" in array else "roads"}

    def upload(self, span: Span) -> Upload:
        given_rows = self._rows_of_batch(span)
        sizes = dict.fromkeys(["candidates", "tracks"], len(given_rows))
        return Upload(self._tables(span, given_rows), sizes, given_rows)
