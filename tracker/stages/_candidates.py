"""What roads and tracks share: each is a list of hits of any length, which the kernels call a candidate."""

from collections.abc import Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.io import offsets_of
from tracker.pipeline import Span
from tracker.runtime import Buffer
from tracker.stages._call import StageCall
from tracker.stages._download import NO_ROWS, joined, record_columns
from tracker.stages._input_hits import HitLists
from tracker.stages._packing import RecordPacker
from tracker.stages._upload import GivenTable, RowsOfBatch, given_counts
from tracker.stages._user_array import UserArray


def candidate_table(call: StageCall) -> a.PublicTable:
    return a.road_table(a.tables_of(call.config).max_hits)


def candidate_array(call: StageCall, batches: Sequence[Columns], fields: Mapping[str, str]) -> ak.Array:
    """Return an array with `hit_index` and these fields, each of which names a column of the batches.

    A batch has the fields of the record, the `rows` of all hits, their `counts`, and perhaps the columns `road` and
    `followed`.
    """
    empty = {"road": NO_ROWS, "followed": np.empty(0, np.bool_), **record_columns(candidate_table(call))}
    found = joined(batches, counts=NO_ROWS, **{column: empty[column] for column in fields.values()})
    rows, offsets = joined(batches, rows=NO_ROWS)["rows"], offsets_of(found["counts"])
    indices = ak.contents.NumpyArray(call.hits.indices(rows))
    lists = ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), indices))
    return call.array(rows.take(offsets[:-1]), {"hit_index": lists} | {name: found[fields[name]] for name in fields})


class GivenCandidates(GivenTable):
    """Each list of hits is loaded as a `Candidate` whose field `road` says where its hits start in GIVEN_HITS."""

    def __init__(self, call: StageCall, array: UserArray, lists: HitLists, columns: Columns) -> None:
        super().__init__(call.hits, array, lists)
        self._host, self._rows_of_batch = call.engine.host, RowsOfBatch(lists.frames)
        self._pack = RecordPacker(self._host, a.GIVEN_CANDIDATES, columns)
        self._first_hit = np.cumsum(lists.counts) - lists.counts

    def _tables(self, span: Span, given_rows: Integers) -> dict[Buffer, NDArray[Any]]:
        counts = self.lists.counts.take(given_rows)
        starts = np.cumsum(counts) - counts
        records = self._pack(given_rows)
        records["hits"], records["road"] = counts, starts
        places = np.repeat(self._first_hit.take(given_rows) - starts, counts)
        places += np.arange(len(places))
        hits = (self.lists.rows.take(places) - self.hits.rows_of(span).start).astype(np.int32)
        return {a.GIVEN_CANDIDATES: records, a.GIVEN_HITS: hits, a.GIVEN_COUNTS: given_counts(len(hits), len(records))}
