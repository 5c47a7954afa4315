"""The passes of a config that gives none, derived from its layers, beam spot and field."""

from dataclasses import dataclass, replace

from tracker.config._cellular_passes import DECAY_ANGLE, LONGEST, pairing_passes
from tracker.config._coverage import SHORTEST, Coverage, Setup, rounded
from tracker.config._passes import MOST_SEED_LAYERS, Pass, Target
from tracker.physics import PION_MASS, PROTON_MASS

_SEED_HITS = 3
_MOST_HITS = 16  # No pass may ask for more.
_SEED_OCCUPANCY = 10.0  # This leaves the limits of a busy frame to `chance_cells`.
_ANY_ANGLE = 1.0  # In rad. Far from the beam, a soft daughter may start in nearly any direction.
_RANGE_OUT_PT = 0.04  # In GeV. A softer pion stops within a few layers.
_MANY_STRIPS = 2  # Only the follower takes a long strip for what it is, so with so many on a track all passes follow.


@dataclass(frozen=True)
class _Following:
    """These settings of a following pass do not depend on the detector."""

    name: str
    layers: range
    """Seeds lie on any three of these layers that are neighbours, or that have up to `skip` layers between them."""
    pt_floor: float
    min_score: float
    chance_cells: float
    """A pass may make more of these on each link if it has few links, and if it finds many tracks."""
    seed_score: float = -4.0
    max_chi2: float = 10.0
    skip: int = 0
    mass: float = PION_MASS
    slack: float = 0.0
    target: Target = "beam"
    min_hits: int | None = None
    """By default a track needs most of its layers. With fewer, its first hits alone could pass for a whole track."""


# The first passes take most tracks, each from other layers than the one before, so that a hole or a hard scatter hides
# no track from all. The innermost layer is the fullest, and comes second.
_STIFF = _Following("stiff", range(1, 4), pt_floor=0.5, min_score=20.0, chance_cells=40.0, seed_score=-2.0)
_INNER = _Following("inner", range(3), pt_floor=0.25, min_score=15.0, chance_cells=40.0, seed_score=-2.0)
_SOFT = _Following("soft", range(1, 4), _RANGE_OUT_PT, min_score=8.0, chance_cells=20.0)
# This takes the tracks that miss a layer, are heavy or have one bad hit. Their windows are wide, so in a busy frame it
# searches only where the collisions are, as does the next pass.
_HOLES = _Following(
    "holes", range(4), 0.14, min_score=6.0, chance_cells=40.0, max_chi2=30.0, skip=1, mass=PROTON_MASS, target="either"
)
_DISPLACED = _Following(
    "displaced", range(2, 7), 0.14, min_score=8.0, chance_cells=8.0, seed_score=-6.0, slack=DECAY_ANGLE, target="either"
)
_DECAYS = _Following(
    "decays",
    range(MOST_SEED_LAYERS),
    pt_floor=0.05,
    min_score=5.0,
    chance_cells=2.0,
    skip=1,
    mass=PROTON_MASS,
    slack=_ANY_ANGLE,
    min_hits=SHORTEST,
)
_SHORT = _Following("short", range(4), _RANGE_OUT_PT, 4.0, chance_cells=20.0, mass=PROTON_MASS, min_hits=SHORTEST)
# Decay products with many hits go before the cellular passes for short tracks, which would take them in pieces. Most
# hits are still unused then, so they need a high score.
_LONG_DECAYS = replace(_DISPLACED, layers=range(4), min_score=20.0, min_hits=SHORTEST + 2)
# Cellular passes leave only short decay products, with no room for a hole, and the softest tracks.
_LAST_DECAYS = replace(_DECAYS, pt_floor=_RANGE_OUT_PT, min_score=7.0, chance_cells=1.0, skip=0)


def derive_passes(config: Setup) -> tuple[Pass, ...]:
    """Ignores any passes that the config has. The cleanest tracks go first, and values are rounded to three digits."""
    coverage = Coverage.of(config)
    if coverage.strips >= _MANY_STRIPS:
        searches = _searches_with_strips(coverage.pixels)
    elif coverage.layers(0.5) > LONGEST:  # Pairing so many layers would cost too much, and would leave clones.
        searches = _STIFF, _INNER, _SOFT, _HOLES, _DISPLACED, _DECAYS, _SHORT
    else:
        first, *later = pairing_passes(config)
        long_decays = [_following_pass(_LONG_DECAYS, coverage)] if coverage.layers(0.5) > SHORTEST + 1 else []
        return (first, *long_decays, *later, _following_pass(_LAST_DECAYS, coverage))
    return tuple(_following_pass(search, coverage) for search in searches)


def _searches_with_strips(pixels: int) -> tuple[_Following, ...]:
    """A seed with a long strip has wide windows. So seeds keep to the `pixels` layers inside the strips if they can."""
    stiff, inner, soft, displaced = _STIFF, _INNER, _SOFT, _DISPLACED
    # Four strips would only just give the circle of a track that has no vertex. A longer one has a seed without a hole.
    decays = replace(_DECAYS, min_hits=SHORTEST + 2, skip=0)
    if pixels == _SEED_HITS:
        stiff, soft = (replace(search, layers=_INNER.layers) for search in (_STIFF, _SOFT))
        inner = replace(_INNER, name="outer", layers=_STIFF.layers)
    if pixels >= _SEED_HITS:
        # Strips add little to a score. But chance makes few seeds of three pixels, so those need less of one.
        displaced = replace(
            _DISPLACED, layers=range(pixels), min_score=2.0, chance_cells=30.0, min_hits=decays.min_hits
        )
    return stiff, inner, soft, _HOLES, displaced, decays, _SHORT


def _following_pass(search: _Following, coverage: Coverage) -> Pass:
    most, typical = coverage.layers(0.0), coverage.layers(0.5)
    seed = tuple(range(min(search.layers.start, most - _SEED_HITS), min(search.layers.stop, most)))
    hits = max(min(search.min_hits or max(typical // 2 + 1, SHORTEST + 1), typical - 1, _MOST_HITS), SHORTEST)
    # A pass with one set of layers serves most directions, and leaves the others to those that come later.
    reach = coverage.pt_to_cross(seed[-1] + 1) if len(seed) == _SEED_HITS else coverage.least_pt()
    return Pass(
        search.name,
        pt_min=rounded(max(search.pt_floor, reach)),
        min_hits=hits,
        min_score=search.min_score,
        max_chi2=search.max_chi2,
        eta_max=rounded(coverage.eta_max(hits)),
        mass=round(search.mass, 4),
        occupancy=_SEED_OCCUPANCY,
        skip=search.skip,
        slack=search.slack,
        target=search.target,
        seed=seed,
        seed_score=search.seed_score,
        seed_hits=_SEED_HITS,
        chance_cells=search.chance_cells,
    )
