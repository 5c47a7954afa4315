"""The passes and preliminary vertices with which a detector is looked at, before its errors are known."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.config import Config, Layer, Pass, Vertexing, pairing_passes
from tracker.detector import ETA_GRID, crossing_radii
from tracker.physics import pt_of

# While errors are wide, only stiff tracks have narrow windows.
_STIFF_RADII = 1.0, 3.0  # of curvature, for few hits and for many, in units of the radius at which most tracks leave
_MANY_HITS = 100_000
_STIFF_PT = 0.2  # GeV; however weak the field, a softer track scatters too much
_FIRST_SIGMAS = 3.0  # of errors that are too wide already
_UNBIASED_SCORE = 4.0  # odds of 50 to 1; a higher score would keep only the tracks that scatter least


def first_look(config: Config, hits: int) -> tuple[Pass, ...]:
    """For long and stiff tracks, which stand out even when errors and beam spot are taken far too wide.

    A few events have too few of the stiffest, so the limit falls with the number of `hits`.
    """
    if config.passes[0].seed:
        return closer_look(config)[:1]
    complete = pairing_passes(config)[0]
    radii = crossing_radii(config.layers, config.beam.z, ETA_GRID)
    long_lines = radii[np.isfinite(radii).sum(axis=1) >= complete.min_hits]
    exit_radius = float(np.median(np.nanmax(long_lines, axis=1))) if len(long_lines) else 0.0
    radius = exit_radius * np.interp(hits, [0, _MANY_HITS], _STIFF_RADII)
    pt_min = max(pt_of(float(radius), config.field.bz), _STIFF_PT)
    least, eta_max = complete.min_hits, complete.eta_max
    return (Pass("first", pt_min, least, min_score=0.0, eta_max=eta_max, n_sigma=_FIRST_SIGMAS, skip=0, target="beam"),)


def closer_look(config: Config) -> tuple[Pass, ...]:
    """The two cleanest passes."""
    return tuple(replace(one, min_score=min(one.min_score, _UNBIASED_SCORE)) for one in config.passes[:2])


def derive_vertexing(layers: Sequence[Layer]) -> Vertexing:
    """The three innermost cylinders, where there are as many."""
    cylinders = sorted((layer.position, n) for n, layer in enumerate(layers) if not layer.is_disc)
    return Vertexing(tuple(n for _, n in cylinders[:3]) if len(cylinders) >= 3 else ())
