"""The stage function `index`."""

import awkward as ak
import numpy as np

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.data import Columns
from tracker.pipeline import Finished, records_of
from tracker.stages._call import StageCall
from tracker.stages._download import NO_ROWS, input_rows, joined, order_by_frame


def list_hits(call: StageCall) -> ak.Array:
    """Return the hits that are not used, by frame, layer and bin."""
    hits = call.hits

    def read(batch: Finished, _: Integers) -> Columns:
        numbers = batch.unused_hits()
        numbers = numbers.take(order_by_frame(hits, batch, numbers))
        columns = {name: batch.column(*place).take(numbers) for name, place in a.INDEX_COLUMNS.items()}
        return {"rows": input_rows(hits, batch, numbers), **columns}

    found = joined(call.run("index", read), rows=NO_ROWS, **dict.fromkeys(a.INDEX_COLUMNS, np.empty(0, np.float32)))
    rows = found.pop("rows")
    labels = {"frame": hits.frame_ids(rows), "layer": hits.frames.layer.take(rows), "hit_index": hits.indices(rows)}
    return records_of(labels | found)
