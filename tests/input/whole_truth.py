"""The truth of a whole file, through the reader that `evaluate` uses."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np

from tracker.io import TruthReader, open_hits


def read_truth(path, config):
    """`owner` and `layer` are indexed by the hit index."""
    with open_hits(path, config) as hits, ExitStack() as stack:
        (frames,) = hits.frames(chunk_hits=2**40)
        truth = TruthReader(hits.source, stack).read(0, frames.ids, np.diff(frames.offsets), frames.indices())
    order = np.argsort(frames.indices())
    return SimpleNamespace(**vars(truth) | {"owner": truth.owner[order], "layer": frames.layer[order]})
