"""The passes of a config that gives none, derived from its layers, beam spot and field."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from tracker.config._schema import LARGEST_ETA, Config, Pass
from tracker.physics import KAON_MASS, PION_MASS, PROTON_MASS, pt_of

_SHORTEST = 4  # hits of a track: one more than any helix passes through
_ETA_STEP = 0.02  # between lines, so that even a narrow ring of a disc is crossed by several
_ETA_MARGIN = 0.1  # beyond the last line that crosses enough layers, for tracks that curve or start off centre
_LEAST_ETA_MAX = 0.5  # for a detector that no line crosses, whose tracks get there by curving
_PASSAGE = 1.5  # times the pT that just reaches a layer; a softer track crosses it at too flat an angle
_RARE = 0.05  # of the lines; so few may cross more layers than the passes are made for


@dataclass(frozen=True)
class Coverage:
    """What straight lines from the centre of the beam spot, and from a sigma to either side, meet."""

    lines: list[tuple[float, list[float]]]
    """The eta and the rising radii of the crossings, for each line that can be a track."""
    bz: float

    @classmethod
    def of(cls, config: Config) -> "Coverage":
        steps, lines = round(LARGEST_ETA / _ETA_STEP), []
        for side in (-1, 0, 1):
            origin = config.beam.z + side * config.beam.sigma_z
            ranges = [(*layer.eta_range(origin), layer.is_disc, layer.position) for layer in config.layers]
            for eta in ((step + 0.5) * _ETA_STEP for step in range(-steps, steps)):
                radii = [
                    (position - origin) / math.sinh(eta) if is_disc else position
                    for low, high, is_disc, position in ranges
                    if low <= eta <= high
                ]
                lines += [(eta, sorted(radii))] if len(radii) >= _SHORTEST else []
        return cls(lines, config.field.bz)

    def layers(self, share: float) -> int:
        """How many layers this share of the lines cross, at least."""
        counts = sorted((len(radii) for _, radii in self.lines), reverse=True)
        return counts[int(share * len(counts))] if counts else _SHORTEST

    def eta_max(self, hits: int) -> float:
        reach = max((abs(eta) for eta, radii in self.lines if len(radii) >= hits), default=_LEAST_ETA_MAX)
        return min(reach + _ETA_MARGIN, LARGEST_ETA)

    def pt_to_cross(self, hits: int) -> float:
        """The pT that takes a track through so many layers in most directions."""
        radius = statistics.median([radii[hits - 1] for _, radii in self.lines if len(radii) >= hits] or [0.0])
        return _PASSAGE * pt_of(radius / 2, self.bz)


@dataclass(frozen=True)
class _Search:
    """What a pass looks for, whatever the detector."""

    pt_floor: float
    mass: float
    n_sigma: float
    occupancy: float
    shortfall: int = 0
    max_chi2: float = 10.0
    slack: float = 0.0


# GeV. The first passes leave soft tracks to later ones, so that their wide windows meet few hits.
_BULK_PT = 0.2  # below it pions are slow, and scatter as 1 / p^2
_SLOW_PT = 0.14  # a pion's mass: its beta is 0.7
_LOW_PT = 0.1  # few tracks are softer, and those cross few layers
_LAST_PT = 0.06  # a pion loses much of its energy in a few layers
_STOPPING_PT = 0.045  # and here it ranges out
# A cell lies outside a window of n sigma with the chance exp(-n^2 / 2).
_WHOLE_TRACK_SIGMAS = 4.5  # 4e-5: a track of 20 hits is cut once in a thousand times
_FIRST_SIGMAS = 3.5  # 0.2 %, which later passes make up for
_HEAVY_SIGMAS = 3.0  # 1 % for a particle of the pass's mass; most are lighter, and far inside
_SLACK_SIGMAS = 2.5  # the slack has widened the window already
# Chance hits within a scattering angle of a track's own hit. The less evidence a pass asks for, the fewer it bears.
_LONG_OCCUPANCY = 0.3  # each further hit of a long track rejects most wrong turns
_SHORT_OCCUPANCY = 0.05  # four hits check each other only three times
_LOOSE_OCCUPANCY = 0.015  # and a secondary has no vertex to check them against
_DECAY_ANGLE = 0.25  # rad, by which most daughters of strange particles miss the vertex
_DECAY_CHI2 = 4.0  # with so little else to go by, a kink of two sigma on average is too much

_COMPLETE = _Search(_BULK_PT, PION_MASS, _FIRST_SIGMAS, _LONG_OCCUPANCY)
# Where a piece of a track can pass for a whole one, the first pass that sees the track must see all of it.
_WHOLE = _Search(_LOW_PT, PROTON_MASS, _WHOLE_TRACK_SIGMAS, _LONG_OCCUPANCY)
_HOLES = _Search(_SLOW_PT, KAON_MASS, _FIRST_SIGMAS, _LONG_OCCUPANCY)
# A short track's chain may run on into chance hits, as many as a cell has; a soft one's into one.
_SHORT = _Search(_LAST_PT, PROTON_MASS, _HEAVY_SIGMAS, _SHORT_OCCUPANCY, shortfall=3)
_SOFT = _Search(_STOPPING_PT, PION_MASS, _HEAVY_SIGMAS, _LONG_OCCUPANCY, shortfall=1)
# A secondary's chain may run on into chance hits inside its decay point, a tracklet's worth.
_SECONDARY = _Search(_LOW_PT, PROTON_MASS, _SLACK_SIGMAS, _LOOSE_OCCUPANCY, 2, _DECAY_CHI2, _DECAY_ANGLE)

_LONGEST = 8  # hits: more make a track no more certain, and shut out those that leave the detector early
_MOST_HOLES = 2  # three are rare at any usual inefficiency
_LAYERS_BEFORE_DECAY = 3  # that most daughters of strange particles may have missed
_CELL = 3  # hits, the fewest that confirm each other
_WORTH_A_SOFT_PASS = 0.8  # its pt_min over that of `holes`; in a strong field no softer track gets through

_LEAST_SCORE = 4.0  # odds of 50 to 1 against chance
_SCORE_PER_HIT = 4.0  # asked of each hit beyond the two that any helix from the beam passes through
_BEAM_LINE_SHARE = 0.5  # of that; a track gains much by pointing to a vertex, and little by pointing to the beam line
_DOUBT_PER_LAYER = 1.5  # beyond a cell's: more layers give leftover hits more ways to line up
_MOST_DOUBTED = 11  # layers; further ones add no doubt
# The prior of the score holds these tracks to be rarer than they are among the hits that are left.
_SOFT_ALLOWANCE, _SECONDARY_ALLOWANCE = 2.0, 4.0
_LEAST_SECONDARY_SCORE = 2.0

# Each pass seeds on other layers than the one before, so that a hole or a hard scatter hides no track from all. It
# halves pt_min or lowers the score once the hits are few enough. The innermost layer is fullest, and comes second.
_FOLLOWING = (
    Pass("stiff", 0.5, _SHORTEST, 20.0, seed=(1, 2, 3)),
    Pass("inner", 0.25, _SHORTEST, 15.0, seed=(0, 1, 2)),
    Pass("soft", _SLOW_PT, _SHORTEST, 8.0, seed=(1, 2, 3), seed_score=-4.0),
    Pass("outer", _SLOW_PT, _SHORTEST, 8.0, mass=PROTON_MASS, seed=(2, 3, 4), seed_score=-5.0),
    Pass("displaced", _SLOW_PT, _SHORTEST + 1, 8.0, slack=_DECAY_ANGLE, seed=(3, 4, 5), seed_score=-8.0),
    Pass("far", _SLOW_PT, _SHORTEST + 1, 8.0, slack=_DECAY_ANGLE, seed=(4, 5, 6), seed_score=-8.0),
    Pass("short", _LOW_PT, _SHORTEST, _LEAST_SCORE, mass=PROTON_MASS, seed=(0, 1, 2), seed_score=-5.0),
)
_SEED_OCCUPANCY = 10.0  # a wrong seed costs only a few steps of following, and then ends


def derive_passes(config: Config) -> tuple[Pass, ...]:
    """Whatever passes the config has. The cleanest tracks go first, and values are rounded to three digits."""
    coverage = Coverage.of(config)
    return _following_passes(coverage) if coverage.layers(0.5) > _LONGEST else pairing_passes(config)


def _following_passes(coverage: Coverage) -> tuple[Pass, ...]:
    """Pairing every link of a large detector would cost too much, and would leave clones."""
    return tuple(
        replace(
            one,
            pt_min=_rounded(max(one.pt_min, coverage.pt_to_cross(one.seed[-1] + 1))),
            eta_max=_rounded(coverage.eta_max(one.seed[-1] + 1)),
            mass=round(one.mass, 4),
            target="beam",
            occupancy=_SEED_OCCUPANCY,
        )
        for one in _FOLLOWING
    )


def pairing_passes(config: Config) -> tuple[Pass, ...]:
    """Those whose roads are whole tracks."""
    coverage = Coverage.of(config)
    has_seeds, typical = bool(config.vertexing.layers), coverage.layers(0.5)
    all_hits = min(typical, _LONGEST)
    most_hits = max(all_hits - _MOST_HOLES, _SHORTEST)
    per_hit = _SCORE_PER_HIT * (1 if has_seeds else _BEAM_LINE_SHARE)
    doubt = _DOUBT_PER_LAYER * (min(typical, _MOST_DOUBTED) - _CELL)
    # Roads of the passes that follow the first start in the outer layers, where hits are sparse.
    outer_start = all_hits - _CELL
    target: Literal["vertices", "beam"] = "vertices" if has_seeds else "beam"

    def make(name: str, search: _Search, hits: int, min_score: float) -> Pass:
        return Pass(
            name,
            pt_min=_rounded(max(search.pt_floor, coverage.pt_to_cross(hits))),
            min_hits=hits,
            min_score=min_score,
            max_chi2=search.max_chi2,
            eta_max=_rounded(coverage.eta_max(hits)),
            mass=round(search.mass, 4),
            n_sigma=search.n_sigma,
            occupancy=search.occupancy,
            # A window across a long gap is wide, so it opens only for a chain that is likely to be a track.
            gap_hits=min(_CELL, most_hits - 2),
            shortfall=search.shortfall,
            slack=search.slack,
            target=target,
        )

    skip = _skip(spare_layers=coverage.layers(_RARE) - all_hits)
    complete = make("complete", _WHOLE if skip else _COMPLETE, all_hits, per_hit * (all_hits - 2))
    holes = make("holes", _HOLES, most_hits, per_hit * (most_hits - 2))
    short = make("short", _SHORT, _SHORTEST, max(doubt, _LEAST_SCORE))
    soft = make("soft", _SOFT, most_hits, max(doubt - _SOFT_ALLOWANCE, _LEAST_SCORE))
    secondary = make(
        "secondary",
        _SECONDARY,
        max(all_hits - _LAYERS_BEFORE_DECAY, _SHORTEST),
        max(doubt - _SECONDARY_ALLOWANCE, _LEAST_SECONDARY_SCORE),
    )
    return (
        replace(complete, skip=skip),
        replace(holes, start_depth=outer_start),
        replace(short, gap_hits=1),
        *([soft] if soft.pt_min < _WORTH_A_SOFT_PASS * holes.pt_min else []),
        # It also takes the tracks of collisions that are too small to seed a vertex.
        replace(secondary, start_depth=outer_start, target="either" if has_seeds else "beam"),
    )


def _skip(spare_layers: int) -> int:
    """The holes in a row that the first pass must jump, where tracks cross so many more layers than it asks for."""
    if spare_layers >= _MOST_HOLES + _SHORTEST:
        return _MOST_HOLES  # the hits beyond them would make a second track
    return int(spare_layers > 1)  # the hits beyond one would be lost


def _rounded(value: float) -> float:
    """Also hides the last bits of sinh, which differ between platforms."""
    return float(f"{value:.3g}")
