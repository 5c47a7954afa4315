"""The derived passes of a detector with few layers, in which a road is a whole track."""

from dataclasses import dataclass

from msgspec.structs import replace

from tracker.config._coverage import RARE, SHORTEST, Coverage, Setup, rounded
from tracker.config._passes import Pass, Target
from tracker.physics import KAON_MASS, PION_MASS, PROTON_MASS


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
DECAY_ANGLE = 0.25  # Most daughters of strange particles miss the vertex by less than this angle, in rad.
_DECAY_CHI2 = 4.0  # A secondary offers so little other evidence that kinks of two sigma on average rule it out.

_COMPLETE = _Search(_BULK_PT, PION_MASS, _FIRST_SIGMAS, _LONG_OCCUPANCY)
# Where a piece of a track can pass for a whole one, the first pass that sees the track must see all of it.
_WHOLE = _Search(_LOW_PT, PROTON_MASS, _WHOLE_TRACK_SIGMAS, _LONG_OCCUPANCY)
_HOLES = _Search(_SLOW_PT, KAON_MASS, _FIRST_SIGMAS, _LONG_OCCUPANCY)
# A short track's chain may run on into a whole cell of chance hits, and a soft track's into one such hit.
_SHORT = _Search(_LAST_PT, PROTON_MASS, _HEAVY_SIGMAS, _SHORT_OCCUPANCY, shortfall=3)
_SOFT = _Search(_STOPPING_PT, PION_MASS, _HEAVY_SIGMAS, _LONG_OCCUPANCY, shortfall=1)
# A secondary's chain may run on into a tracklet of chance hits inside its decay point.
_SECONDARY = _Search(_LOW_PT, PROTON_MASS, _SLACK_SIGMAS, _LOOSE_OCCUPANCY, 2, _DECAY_CHI2, DECAY_ANGLE)

LONGEST = 8  # Asking for more hits makes a track no more certain, and shuts out those that leave the detector early.
_MOST_HOLES = 2  # Three holes are rare at any usual inefficiency.
_LAYERS_BEFORE_DECAY = 3  # Most daughters of strange particles have missed no more layers than this.
_CELL = 3  # A cell has three hits, the fewest that confirm each other.
_WORTH_A_SOFT_PASS = 0.8  # `soft` needs a pt_min below this share of that of `holes`, which a strong field prevents.

_CHANCE_CELLS = (
    30.0  # This lies above what `occupancy` leaves, unless hits are coarse or tracks point to the beam line.
)

_LEAST_SCORE = 4.0  # A score is the logarithm of the odds against chance, so this stands for 50 to 1.
_SCORE_PER_HIT = 4.0  # This is asked of each hit beyond the two that any helix from the beam passes through.
_BEAM_LINE_SHARE = 0.5  # Without vertices only this share is asked, as pointing to the beam line gains a track little.
_DOUBT_PER_LAYER = 1.5  # Each layer beyond three adds this score, as it gives leftover hits more ways to line up.
_MOST_DOUBTED = 11  # Layers beyond so many add no doubt.
# The prior of the score holds these tracks to be rarer than they are among the hits that are left.
_SOFT_ALLOWANCE, _SECONDARY_ALLOWANCE = 2.0, 4.0
_LEAST_SECONDARY_SCORE = 2.0


def pairing_passes(config: Setup) -> tuple[Pass, ...]:
    """Derives cellular passes, whose roads are whole tracks, however many layers the detector has."""
    coverage = Coverage.of(config)
    has_seeds, typical = bool(config.vertexing.layers), coverage.layers(0.5)
    all_hits = min(typical, LONGEST)
    most_hits = max(all_hits - _MOST_HOLES, SHORTEST)
    per_hit = _SCORE_PER_HIT * (1 if has_seeds else _BEAM_LINE_SHARE)
    doubt = _DOUBT_PER_LAYER * (min(typical, _MOST_DOUBTED) - _CELL)
    # Roads of the passes that follow the first start in the outer layers, where hits are sparse.
    outer_start = all_hits - _CELL
    target: Target = "vertices" if has_seeds else "beam"

    def make(name: str, search: _Search, hits: int, min_score: float) -> Pass:
        return Pass(
            name,
            pt_min=rounded(max(search.pt_floor, coverage.pt_to_cross(hits))),
            min_hits=hits,
            min_score=min_score,
            max_chi2=search.max_chi2,
            eta_max=rounded(coverage.eta_max(hits)),
            mass=round(search.mass, 4),
            n_sigma=search.n_sigma,
            occupancy=search.occupancy,
            # A window across a long gap is wide, so it opens only for a chain that is likely to be a track.
            gap_hits=min(_CELL, most_hits - 2),
            shortfall=search.shortfall,
            slack=search.slack,
            target=target,
            chance_cells=_CHANCE_CELLS,
        )

    skip = _skip(spare_layers=coverage.layers(RARE) - all_hits)
    complete = make("complete", _WHOLE if skip else _COMPLETE, all_hits, per_hit * (all_hits - 2))
    holes = make("holes", _HOLES, most_hits, per_hit * (most_hits - 2))
    short = make("short", _SHORT, SHORTEST, max(doubt, _LEAST_SCORE))
    soft = make("soft", _SOFT, most_hits, max(doubt - _SOFT_ALLOWANCE, _LEAST_SCORE))
    secondary = make(
        "secondary",
        _SECONDARY,
        max(all_hits - _LAYERS_BEFORE_DECAY, SHORTEST),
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
    if spare_layers >= _MOST_HOLES + SHORTEST:
        return _MOST_HOLES  # The hits beyond these holes would make a second track.
    return int(spare_layers > 1)  # The hits beyond a hole would be lost.
