"""Which layers a straight line from the beam crosses."""

from collections.abc import Sequence

import numpy as np

from tracker.config import Layer
from tracker.physics import Floats

ETA_GRID = np.linspace(-6, 6, 1200)  # an even count, so that no line is parallel to a disc


def crossing_radii(layers: Sequence[Layer], z: float, eta: Floats = ETA_GRID) -> Floats:
    """The radius at which each line from `z` on the axis (row) crosses each layer (column), or NaN."""
    slope = np.sinh(eta)
    columns = []
    for layer in layers:
        radius = (layer.position - z) / slope if layer.is_disc else np.full_like(slope, layer.position)
        along = radius if layer.is_disc else z + radius * slope
        columns.append(np.where((along >= layer.span[0]) & (along <= layer.span[1]), radius, np.nan))
    return np.stack(columns, axis=1)


def eta_coverage(layers: Sequence[Layer], z: float, least_layers: int) -> tuple[float, float] | None:
    """The range of eta in which lines from `z` cross that many layers."""
    covered = ETA_GRID[np.isfinite(crossing_radii(layers, z)).sum(axis=1) >= least_layers]
    return (float(covered[0]), float(covered[-1])) if len(covered) else None
