"""Passes and seed vertices that suit a layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats
from tracker.config import Config, Layer, Pass, Vertexing
from tracker.detector import ETA_GRID, crossing_radii
from tracker.physics import KAON_MASS, PROTON_MASS, pt_of

_LONGEST = 8  # hits: more make a track no more certain, and shut out those that leave the detector early
_SCORE_PER_HIT = 4.0  # asked of each hit beyond the two that any helix from the beam passes through
_LEAST_SCORE = 4.0
_DECAY_ANGLE = 0.25  # rad, by which most daughters of strange particles miss the vertex
# Later passes have wider windows and weaker evidence, so they bear fewer chance hits.
_OCCUPANCY = {"complete": 0.3, "holes": 0.3, "short": 0.05, "soft": 0.25, "secondary": 0.015}
_PASSAGE = 1.5  # times the pT that just reaches a layer; a softer track crosses it at too flat an angle


@dataclass(frozen=True)
class Reach:
    """What straight lines from the beam spot meet."""

    radii: Floats
    """Of each line's crossings, rising, then NaN."""
    eta: Floats
    full: int
    """The layers that most lines cross."""
    bz: float

    @classmethod
    def of(cls, config: Config) -> "Reach":
        beam = config.beam
        radii = [np.sort(crossing_radii(config.layers, beam.z + side * beam.sigma_z, ETA_GRID)) for side in (0, -1, 1)]
        counts = np.isfinite(radii[0]).sum(axis=1)
        full = int(np.median(counts[counts >= 4])) if counts.max() >= 4 else 4
        return cls(np.concatenate(radii), np.tile(ETA_GRID, 3), full, config.field.bz)

    def eta_max(self, hits: int) -> float:
        return min(float(np.abs(self.eta[np.isfinite(self.radii[:, hits - 1])]).max(initial=0.5)) + 0.1, 6.0)

    def pt_min(self, hits: int, floor: float) -> float:
        """The pT that takes a track through that many layers in most directions, and at least `floor`."""
        radii = self.radii[:, hits - 1]
        radius = float(np.nanmedian(radii)) if np.isfinite(radii).any() else 0.0
        return max(floor, _PASSAGE * pt_of(radius / 2, self.bz))


def first_look(config: Config) -> tuple[Pass, ...]:
    """For long and stiff tracks, which stand out even when errors and beam spot are taken far too wide."""
    reach = Reach.of(config)
    hits = min(reach.full, _LONGEST)
    pt_min = 4 * reach.pt_min(reach.full, 0.05)
    return (Pass("first", pt_min, hits, 0.0, eta_max=reach.eta_max(hits), n_sigma=3.0, skip=0, target="beam"),)


def closer_look(config: Config) -> tuple[Pass, ...]:
    """The two cleanest passes. A high score would keep only the tracks that scatter least."""
    return tuple(replace(settings, min_score=min(settings.min_score, _LEAST_SCORE)) for settings in config.passes[:2])


def derive_passes(config: Config) -> tuple[Pass, ...]:
    """The cleanest tracks go first. The floors of pT are where pions slow down, and in the end stop."""
    reach = Reach.of(config)
    full = min(reach.full, _LONGEST)
    most, depth = max(full - 2, 4), full - 3
    # A window across a long gap is wide, so it opens only for a chain that is likely to be a track.
    common: dict[str, Any] = {"gap_hits": min(3, most - 2), "target": "vertices" if config.vertexing.layers else "beam"}
    # A track gains much of its score by pointing to a vertex, and little by pointing to the beam line.
    per_hit = _SCORE_PER_HIT if config.vertexing.layers else _SCORE_PER_HIT / 2

    def make(name: str, hits: int, pt_floor: float, min_score: float, **settings: Any) -> Pass:
        derived: dict[str, Any] = {"eta_max": reach.eta_max(hits), "n_sigma": 3.0, "occupancy": _OCCUPANCY[name]}
        return Pass(name, reach.pt_min(hits, pt_floor), hits, min_score, **derived | common | settings)

    if reach.full <= _LONGEST + 4:
        complete = make("complete", full, 0.2, per_hit * (full - 2), n_sigma=3.5, skip=0)
    else:
        # A hole or a hard scatter would cut so long a track into pieces that each pass for a whole one.
        skip = 1 if reach.full <= 2 * _LONGEST else 2
        complete = make("complete", full, 0.1, per_hit * (full - 2), n_sigma=4.0, skip=skip, mass=PROTON_MASS)
    holes = make("holes", most, 0.14, per_hit * (most - 2), n_sigma=3.2, mass=KAON_MASS, start_depth=depth)
    # The more layers there are, the more ways for four leftover hits to line up.
    doubt = 1.5 * (min(reach.full, 11) - 3)
    short = make("short", 4, 0.06, max(doubt, _LEAST_SCORE), mass=PROTON_MASS, gap_hits=1, shortfall=3)
    soft = make("soft", most, 0.045, max(doubt - 2, _LEAST_SCORE), shortfall=1)
    # It also takes the tracks of collisions that are too small to seed a vertex.
    loose = {
        "mass": PROTON_MASS,
        "n_sigma": 2.5,
        "max_chi2": 4.0,
        "target": "either" if config.vertexing.layers else "beam",
    }
    secondary = make("secondary", max(full - 3, 4), 0.1, max(doubt - 4, 2.0), start_depth=depth, shortfall=2, **loose)
    # In a strong field no softer track gets through that many layers.
    has_soft = soft.pt_min < 0.8 * holes.pt_min
    return (complete, holes, short, *([soft] if has_soft else []), replace(secondary, slack=_DECAY_ANGLE))


def derive_vertexing(layers: Sequence[Layer]) -> Vertexing:
    """The three innermost cylinders, where there are as many."""
    cylinders = sorted((layer.position, n) for n, layer in enumerate(layers) if not layer.is_disc)
    return Vertexing(tuple(n for _, n in cylinders[:3]) if len(cylinders) >= 3 else ())
