"""The passes of a config that gives none, derived from its layers, beam spot and field."""

import math
import statistics
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from tracker.config._passes import Pass, Target
from tracker.config._schema import LARGEST_ETA, Beam, Field, Layer, Vertexing
from tracker.physics import KAON_MASS, PION_MASS, PROTON_MASS, pt_of

_SHORTEST = 4  # A track has at least so many hits, which is one more than any helix passes through.
_ETA_STEP = 0.02  # Lines are this close in eta, so that even a narrow ring of a disc is crossed by several.
_ETA_MARGIN = 0.1  # eta_max lies this far beyond the last long line, for tracks that curve or start off centre.
_LEAST_ETA_MAX = 0.5  # This applies to a detector that no line crosses, whose tracks reach its layers by curving.
_PASSAGE = 1.5  # pt_min is this multiple of the pT that just reaches a layer; softer tracks cross it too flatly.
_RARE = 0.05  # This share of the lines may cross more layers than the passes are made for.


class Setup(Protocol):
    """The passes follow from these tables of a config."""

    @property
    def layers(self) -> tuple[Layer, ...]: ...
    @property
    def beam(self) -> Beam: ...
    @property
    def field(self) -> Field: ...
    @property
    def vertexing(self) -> Vertexing: ...


@dataclass(frozen=True)
class Coverage:
    """The layers that straight lines cross, from the centre of the beam spot and from one sigma to either side."""

    lines: list[tuple[float, list[float]]]
    """Each line that is long enough for a track has its eta here, and the rising radii of its crossings in cm."""
    bz: float

    @classmethod
    def of(cls, config: Setup) -> "Coverage":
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
        """Returns the number of layers that at least this share of the lines cross."""
        counts = sorted((len(radii) for _, radii in self.lines), reverse=True)
        return counts[int(share * len(counts))] if counts else _SHORTEST

    def eta_max(self, hits: int) -> float:
        reach = max((abs(eta) for eta, radii in self.lines if len(radii) >= hits), default=_LEAST_ETA_MAX)
        return min(reach + _ETA_MARGIN, LARGEST_ETA)

    def pt_to_cross(self, hits: int) -> float:
        """Returns the pT in GeV that takes a track through so many layers in most directions."""
        radius = statistics.median([radii[hits - 1] for _, radii in self.lines if len(radii) >= hits] or [0.0])
        return _PASSAGE * pt_of(radius / 2, self.bz)


@dataclass(frozen=True)
class _Search:
    """These settings of a cellular pass do not depend on the detector."""

    pt_floor: float
    mass: float
    n_sigma: float
    occupancy: float
    shortfall: int = 0
    max_chi2: float = 10.0
    slack: float = 0.0


# These are the lowest pT of the passes, in GeV. Soft tracks come late, when their wide windows meet few unused hits.
_BULK_PT = 0.2  # Below this, pions are slow and scatter as 1 / p^2.
_SLOW_PT = 0.14  # This equals the pion's mass, so its beta is 0.7.
_LOW_PT = 0.1  # Few tracks are softer, and those cross few layers.
_LAST_PT = 0.06  # Here a pion loses much of its energy in a few layers.
_STOPPING_PT = 0.045  # Here a pion ranges out.
# These are half widths of windows. A true cell lies outside a window of n sigma with the chance exp(-n^2 / 2).
_WHOLE_TRACK_SIGMAS = 4.5  # The chance is 4e-5, so one track of 20 hits in a thousand is cut.
_FIRST_SIGMAS = 3.5  # The chance is 0.2 %, which later passes make up for.
_HEAVY_SIGMAS = 3.0  # The chance is 1 % for a particle of the pass's mass, and most particles are lighter.
_SLACK_SIGMAS = 2.5  # The slack has widened the window already.
# An occupancy is the number of chance hits within one scattering angle of a track's own hit. The less evidence a pass
# asks for, the fewer it can bear.
_LONG_OCCUPANCY = 0.3  # Each further hit of a long track rejects most wrong turns.
_SHORT_OCCUPANCY = 0.05  # Four hits check each other only three times.
_LOOSE_OCCUPANCY = 0.015  # A secondary has no vertex against which to check its hits either.
_DECAY_ANGLE = 0.25  # Most daughters of strange particles miss the vertex by less than this angle, in rad.
_DECAY_CHI2 = 4.0  # A secondary offers so little other evidence that kinks of two sigma on average rule it out.

_COMPLETE = _Search(_BULK_PT, PION_MASS, _FIRST_SIGMAS, _LONG_OCCUPANCY)
# Where a piece of a track can pass for a whole one, the first pass that sees the track must see all of it.
_WHOLE = _Search(_LOW_PT, PROTON_MASS, _WHOLE_TRACK_SIGMAS, _LONG_OCCUPANCY)
_HOLES = _Search(_SLOW_PT, KAON_MASS, _FIRST_SIGMAS, _LONG_OCCUPANCY)
# A short track's chain may run on into a whole cell of chance hits, and a soft track's into one such hit.
_SHORT = _Search(_LAST_PT, PROTON_MASS, _HEAVY_SIGMAS, _SHORT_OCCUPANCY, shortfall=3)
_SOFT = _Search(_STOPPING_PT, PION_MASS, _HEAVY_SIGMAS, _LONG_OCCUPANCY, shortfall=1)
# A secondary's chain may run on into a tracklet of chance hits inside its decay point.
_SECONDARY = _Search(_LOW_PT, PROTON_MASS, _SLACK_SIGMAS, _LOOSE_OCCUPANCY, 2, _DECAY_CHI2, _DECAY_ANGLE)

_LONGEST = 8  # Asking for more hits makes a track no more certain, and shuts out those that leave the detector early.
_MOST_HOLES = 2  # Three holes are rare at any usual inefficiency.
_LAYERS_BEFORE_DECAY = 3  # Most daughters of strange particles have missed no more layers than this.
_CELL = 3  # A cell has three hits, the fewest that confirm each other.
_WORTH_A_SOFT_PASS = 0.8  # `soft` needs a pt_min below this share of that of `holes`, which a strong field prevents.

_LEAST_SCORE = 4.0  # A score is the logarithm of the odds against chance, so this stands for 50 to 1.
_SCORE_PER_HIT = 4.0  # This is asked of each hit beyond the two that any helix from the beam passes through.
_BEAM_LINE_SHARE = 0.5  # Without vertices only this share is asked, as pointing to the beam line gains a track little.
_DOUBT_PER_LAYER = 1.5  # Each layer beyond three adds this score, as it gives leftover hits more ways to line up.
_MOST_DOUBTED = 11  # Layers beyond so many add no doubt.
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
_SEED_OCCUPANCY = 10.0  # A wrong seed ends after a few steps of following, so many can be borne.


def derive_passes(config: Setup) -> tuple[Pass, ...]:
    """Ignores any passes that the config has. The cleanest tracks go first, and values are rounded to three digits."""
    coverage = Coverage.of(config)
    return _following_passes(coverage) if coverage.layers(0.5) > _LONGEST else pairing_passes(config)


def _following_passes(coverage: Coverage) -> tuple[Pass, ...]:
    """A large detector gets these, since pairing all its links would cost too much, and would leave clones."""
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


def pairing_passes(config: Setup) -> tuple[Pass, ...]:
    """Derives cellular passes, whose roads are whole tracks, however many layers the detector has."""
    coverage = Coverage.of(config)
    has_seeds, typical = bool(config.vertexing.layers), coverage.layers(0.5)
    all_hits = min(typical, _LONGEST)
    most_hits = max(all_hits - _MOST_HOLES, _SHORTEST)
    per_hit = _SCORE_PER_HIT * (1 if has_seeds else _BEAM_LINE_SHARE)
    doubt = _DOUBT_PER_LAYER * (min(typical, _MOST_DOUBTED) - _CELL)
    # Roads of the passes that follow the first start in the outer layers, where hits are sparse.
    outer_start = all_hits - _CELL
    target: Target = "vertices" if has_seeds else "beam"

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
        # The last pass also takes the tracks of collisions that are too small to seed a vertex.
        replace(secondary, start_depth=outer_start, target="either" if has_seeds else "beam"),
    )


def _skip(spare_layers: int) -> int:
    """Returns the holes in a row that the first pass must jump, if tracks cross so many layers more than it needs."""
    if spare_layers >= _MOST_HOLES + _SHORTEST:
        return _MOST_HOLES  # The hits beyond these holes would make a second track.
    return int(spare_layers > 1)  # The hits beyond a hole would be lost.


def _rounded(value: float) -> float:
    """Rounds to three digits, which also hides the last bits of sinh. They differ between platforms."""
    return float(f"{value:.3g}")
