"""The stage function `vertices`, whose result is also the default for the stages that point tracks to vertices."""

import awkward as ak
import numpy as np

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.pipeline import Finished, records_of
from tracker.runtime import dtype_of
from tracker.stages._call import StageCall
from tracker.stages._download import NO_ROWS, joined


def find_vertices(call: StageCall) -> ak.Array:
    none = np.empty(0, dtype_of(a.PRELIMINARY_VERTICES.row))

    def read(batch: Finished, _: Integers) -> Columns:
        ranges = batch.tables[a.FRAME_VERTICES]
        counts = ranges["end"] - ranges["begin"]
        rows = np.arange(counts.sum()) + np.repeat(ranges["end"] - np.cumsum(counts), counts)
        ids = call.hits.frames.ids[batch.span.start : batch.span.stop]
        return {"frame": np.repeat(ids, counts), "records": batch.tables.get(a.PRELIMINARY_VERTICES, none)[rows]}

    found = joined(call.run("vertices", read), frame=NO_ROWS, records=none)
    z, variance, triplets = (found["records"][name] for name in ("z", "variance", "points"))
    # The error is a float64, so that its square gives back the float32 variance bit for bit.
    more = {"z_error": np.sqrt(variance, dtype=np.float64), "n_triplets": triplets.astype(np.int32)}
    return records_of({"frame": found["frame"], "z": z.copy(), **more})
