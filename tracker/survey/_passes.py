"""Passes and seed vertices that suit a detector."""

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
_LEAST_SCORE = 4.0  # odds of 50 to 1 against chance
_DOUBT_PER_LAYER = 1.5  # added to the score of a short track: more layers give leftover hits more ways to line up
_MOST_DOUBTED = 11  # layers; further ones add no doubt
_ETA_MARGIN = 0.1  # beyond the last line that crosses enough layers, for tracks that curve or start off centre
# While errors are wide, only stiff tracks have narrow windows: so many times the least pT, and above so many GeV.
_FIRST_LOOK_PT, _FIRST_LOOK_FLOOR = 4, 0.2
_WORTH_A_SOFT_PASS = 0.8  # its pt_min over that of the pass before; in a strong field no softer track gets through
_DECAY_ANGLE = 0.25  # rad, by which most daughters of strange particles miss the vertex
# GeV. Each pass goes as low as its tracks are still clean; pions slow down below 0.2 and stop near 0.045.
_PT_FLOOR = {"complete": 0.2, "holes": 0.14, "short": 0.06, "soft": 0.045, "secondary": 0.1}
_LONG_PT_FLOOR = 0.1  # of the first pass, where tracks are so long that soft ones are clean too
# Later passes have wider windows and weaker evidence, so they bear fewer chance hits.
_OCCUPANCY = {"complete": 0.3, "holes": 0.3, "short": 0.05, "soft": 0.25, "secondary": 0.015}
_PASSAGE = 1.5  # times the pT that just reaches a layer; a softer track crosses it at too flat an angle


@dataclass(frozen=True)
class Coverage:
    """What straight lines from the beam spot meet."""

    radii: Floats
    """Of each line's crossings, rising, then NaN."""
    eta: Floats
    full: int
    """The layers that most lines cross."""
    bz: float

    @classmethod
    def of(cls, config: Config) -> "Coverage":
        beam = config.beam
        radii = [np.sort(crossing_radii(config.layers, beam.z + side * beam.sigma_z, ETA_GRID)) for side in (0, -1, 1)]
        counts = np.isfinite(radii[0]).sum(axis=1)
        full = int(np.median(counts[counts >= 4])) if counts.max() >= 4 else 4
        return cls(np.concatenate(radii), np.tile(ETA_GRID, 3), full, config.field.bz)

    def eta_max(self, hits: int) -> float:
        return min(float(np.abs(self.eta[np.isfinite(self.radii[:, hits - 1])]).max(initial=0.5)) + _ETA_MARGIN, 6.0)

    def pt_min(self, hits: int, floor: float) -> float:
        """The pT that takes a track through that many layers in most directions, and at least `floor`."""
        radii = self.radii[:, hits - 1]
        radius = float(np.nanmedian(radii)) if np.isfinite(radii).any() else 0.0
        return max(floor, _PASSAGE * pt_of(radius / 2, self.bz))


def first_look(config: Config) -> tuple[Pass, ...]:
    """For long and stiff tracks, which stand out even when errors and beam spot are taken far too wide."""
    coverage = Coverage.of(config)
    hits = min(coverage.full, _LONGEST)
    pt_min = max(_FIRST_LOOK_PT * coverage.pt_min(coverage.full, 0.0), _FIRST_LOOK_FLOOR)
    return (Pass("first", pt_min, hits, 0.0, eta_max=coverage.eta_max(hits), n_sigma=3.0, skip=0, target="beam"),)


def closer_look(config: Config) -> tuple[Pass, ...]:
    """The two cleanest passes. A high score would keep only the tracks that scatter least."""
    return tuple(replace(settings, min_score=min(settings.min_score, _LEAST_SCORE)) for settings in config.passes[:2])


def derive_passes(config: Config) -> tuple[Pass, ...]:
    """Passes like those of the its2 preset, scaled to the layers that tracks cross. The cleanest tracks go first."""
    coverage = Coverage.of(config)
    full = min(coverage.full, _LONGEST)
    most, inside = max(full - 2, 4), full - 3
    # A window across a long gap is wide, so it opens only for a chain that is likely to be a track.
    common: dict[str, Any] = {"gap_hits": min(3, most - 2), "target": "vertices" if config.vertexing.layers else "beam"}
    # A track gains much of its score by pointing to a vertex, and little by pointing to the beam line.
    per_hit = _SCORE_PER_HIT if config.vertexing.layers else _SCORE_PER_HIT / 2

    def make(name: str, hits: int, min_score: float, pt_floor: float | None = None, **settings: Any) -> Pass:
        derived: dict[str, Any] = {"eta_max": coverage.eta_max(hits), "n_sigma": 3.0, "occupancy": _OCCUPANCY[name]}
        pt_min = coverage.pt_min(hits, pt_floor or _PT_FLOOR[name])
        return Pass(name, pt_min, hits, min_score, **derived | common | settings)

    if coverage.full <= _LONGEST + 4:
        complete = make("complete", full, per_hit * (full - 2), n_sigma=3.5, skip=0)
    else:
        # A hole or a hard scatter would cut so long a track into pieces that each pass for a whole one.
        skip = 1 if coverage.full <= 2 * _LONGEST else 2
        complete = make(
            "complete", full, per_hit * (full - 2), _LONG_PT_FLOOR, n_sigma=4.0, skip=skip, mass=PROTON_MASS
        )
    holes = make("holes", most, per_hit * (most - 2), n_sigma=3.2, mass=KAON_MASS, start_depth=inside)
    doubt = _DOUBT_PER_LAYER * (min(coverage.full, _MOST_DOUBTED) - 3)
    short = make("short", 4, max(doubt, _LEAST_SCORE), mass=PROTON_MASS, gap_hits=1, shortfall=3)
    soft = make("soft", most, max(doubt - 2, _LEAST_SCORE), shortfall=1)
    # It also takes the tracks of collisions that are too small to seed a vertex.
    loose: dict[str, Any] = {
        "mass": PROTON_MASS,
        "n_sigma": 2.5,
        "max_chi2": 4.0,
        "target": "either" if config.vertexing.layers else "beam",
    }
    secondary = make("secondary", max(full - 3, 4), max(doubt - 4, 2.0), start_depth=inside, shortfall=2, **loose)
    has_soft = soft.pt_min < _WORTH_A_SOFT_PASS * holes.pt_min
    return (complete, holes, short, *([soft] if has_soft else []), replace(secondary, slack=_DECAY_ANGLE))


def derive_vertexing(layers: Sequence[Layer]) -> Vertexing:
    """The three innermost cylinders, where there are as many."""
    cylinders = sorted((layer.position, n) for n, layer in enumerate(layers) if not layer.is_disc)
    return Vertexing(tuple(n for _, n in cylinders[:3]) if len(cylinders) >= 3 else ())
