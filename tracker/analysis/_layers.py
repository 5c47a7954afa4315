"""Finds the layers on which a track has hits. A tracks file holds only hit indices, so the hits are read too."""

import awkward as ak
import numpy as np

from tracker.analysis._result import Source, as_result
from tracker.analysis._used_hits import HitsSource, used_hits


def layers_hit(result: Source, hits: HitsSource | None = None) -> ak.Array:
    """Return for each track a boolean for each layer of the config, which says whether the track has a hit there.

    `hits` is the array, the file or the files that were reconstructed. By default the result has or names them.

    >>> hit = analysis.layers_hit(result)
    >>> result.tracks[hit[:, 0] & (ak.sum(hit, axis=1) >= 6)]
    """
    result = as_result(result)
    used, hit = used_hits(result, hits, "layers_hit"), np.zeros((len(result.tracks), len(result.config.layers)), bool)
    hit[used.track, used.layer] = True
    return ak.Array(hit)
