"""Displaces the simulated modules as an alignment table says."""

import numpy as np

from tracker.arrays import Floats
from tracker.config import Config, alignment_table_of
from tracker.errors import TrackerError
from tracker.simulation._modules import Modules

_MOST_STRAYS = 0.2  # So large a share of the table's modules may lie nearer to a neighbour's centre than to their own.


def table_constants(config: Config, modules: Modules) -> Floats:
    """Return the six constants of each module, which are 0 without a row in the table of `alignment.file`."""
    constants = np.zeros((len(modules), 6))
    if (table := alignment_table_of(config.alignment)) is None:
        return constants
    known = np.flatnonzero((rows := table.rows_of(np.arange(len(modules)), modules.layer)) >= 0)
    own = table.take(rows[known])
    places = {"layer": modules.layer[known], **dict(zip("xyz", own.centre.T, strict=True))}
    found, _ = modules.locate(places, np.arctan2(places["y"], places["x"]))
    if np.sum((found == known) & (own.layer == places["layer"])) < (1 - _MOST_STRAYS) * len(table):
        raise TrackerError(
            f"alignment.file: {config.alignment.file}: is for other modules than the simulated ones. Give the "
            "--modules that it was made with, or simulate the nominal detector with --set alignment.file="
        )
    shift = own.shift + own.turned(modules.centres.T[known] - own.centre)
    axes = modules.axes[..., known]
    constants[known] = np.hstack([np.einsum("ijm,mj->mi", axes, vector) for vector in (shift, own.turn)])
    return constants
