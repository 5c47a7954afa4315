"""The stage function `select`."""

import awkward as ak
import numpy as np

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.pipeline import Finished
from tracker.stages._call import StageCall
from tracker.stages._candidates import candidate_array, candidate_table
from tracker.stages._download import record_columns
from tracker.stages._roads import GivenRoads
from tracker.stages._user_array import UserArray


def select_tracks(call: StageCall, roads: UserArray | None) -> ak.Array:
    table, candidate_hits = candidate_table(call), a.candidate_hits(a.tables_of(call.config).max_hits)

    def read(batch: Finished, given_rows: Integers) -> Columns:
        hit_rows = call.hits.rows_of(batch.span)
        rows, starts, winners = batch.tables[a.HIT_ROWS], batch.tables[a.FIRST_HIT], batch.tables[a.WINNERS]
        # The kernels list the tracks in another order than the winning candidates. A track has all hits of its
        # candidate and shares none, so the candidate's first hit tells which track is whose. It may also have the
        # first hit of a twin, which has a lower score, or else a higher number.
        winners = winners[np.lexsort((-winners, batch.tables[table.buffer]["score"].take(winners)))]
        winner_at = np.full(len(hit_rows), -1, np.int32)
        winner_at[batch.tables[a.ROW_OF_HIT].take(batch.tables[candidate_hits][winners, 0])] = np.arange(len(winners))
        winners = winners.take(np.maximum.reduceat(winner_at.take(rows), starts))
        hits = {"rows": np.add(rows, hit_rows.start, dtype=np.int64), "counts": np.diff(starts, append=len(rows))}
        records = batch.tables[table.buffer].take(winners)
        return hits | {"road": given_rows.take(winners)} | record_columns(table, records)

    fields = {"score": table.columns["score"], "road": "road", "curvature": table.columns["curvature"]}
    return candidate_array(call, call.run("select", read, GivenRoads(call, roads)), fields)
