"""Work on finished tracks. Units are cm, GeV and rad.

Each function takes a `Result` or the path of a tracks file, and returns an awkward array.

>>> result = analysis.read_result("tracks.root")
>>> analysis.momenta(result).rapidity
>>> analysis.v0s(result).mass_k0s
"""

from tracker.analysis._decays import fit_decays
from tracker.analysis._layers import layers_hit
from tracker.analysis._residuals import residuals
from tracker.analysis._result import read_result
from tracker.analysis._tracks import impact_parameters, momenta, nearest_vertex, state_at
from tracker.analysis._v0s import v0s

__all__ = [
    "fit_decays",
    "impact_parameters",
    "layers_hit",
    "momenta",
    "nearest_vertex",
    "read_result",
    "residuals",
    "state_at",
    "v0s",
]
