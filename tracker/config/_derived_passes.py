"""The passes of a config that gives none, derived from its layers, beam spot and field."""

from dataclasses import dataclass

from tracker.config._cellular_passes import DECAY_ANGLE, LONGEST, pairing_passes
from tracker.config._coverage import SHORTEST, Coverage, Setup, rounded
from tracker.config._passes import MOST_SEED_LAYERS, Pass, Target
from tracker.physics import PION_MASS, PROTON_MASS

_SEED_HITS = 3
_SEED_OCCUPANCY = 10.0  # This leaves the limits of a busy frame to `chance_cells`.
_ANY_ANGLE = 1.0  # In rad. Far from the beam, a soft daughter may start in nearly any direction.


@dataclass(frozen=True)
class _Following:
    """These settings of a following pass do not depend on the detector."""

    name: str
    layers: range
    """Seeds lie on any three of these layers that are neighbours, or that have up to `skip` layers between them."""
    pt_floor: float
    min_score: float
    seed_score: float
    chance_cells: float
    skip: int = 0
    mass: float = PION_MASS
    slack: float = 0.0
    target: Target = "beam"
    is_long: bool = True


# The first passes take most tracks, each from other layers than the one before, so that a hole or a hard scatter hides
# no track from all. The innermost layer is the fullest, and comes second. The later passes seek rarer tracks on many
# more links, and so may make fewer chance cells on each.
_MANY_LAYERS = (
    _Following("stiff", range(1, 4), 0.5, 20.0, -2.0, 40.0),
    _Following("inner", range(3), 0.25, 15.0, -2.0, 40.0),
    _Following("soft", range(1, 4), 0.04, 8.0, -4.0, 20.0),
    _Following("holes", range(4), 0.14, 6.0, -4.0, 20.0, skip=1, mass=PROTON_MASS, target="either"),
    _Following("displaced", range(7), 0.14, 8.0, -5.0, 5.0, slack=DECAY_ANGLE, target="either"),
    _Following("decays", range(MOST_SEED_LAYERS), 0.05, 5.0, -4.0, 2.0, 1, PROTON_MASS, _ANY_ANGLE, is_long=False),
    _Following("short", range(4), 0.04, 4.0, -4.0, 20.0, mass=PROTON_MASS, is_long=False),
)
_AFTER_CELLULAR = _Following(
    "decays", range(LONGEST), 0.04, 7.0, -4.0, 1.0, mass=PROTON_MASS, slack=_ANY_ANGLE, is_long=False
)


def derive_passes(config: Setup) -> tuple[Pass, ...]:
    """Ignores any passes that the config has. The cleanest tracks go first, and values are rounded to three digits."""
    coverage = Coverage.of(config)
    # Pairing all links of a large detector would cost too much, and would leave clones.
    if coverage.layers(0.5) > LONGEST or coverage.strips >= 2:
        return tuple(_following_pass(one, coverage) for one in _MANY_LAYERS)
    return (*pairing_passes(config), _following_pass(_AFTER_CELLULAR, coverage))


def _following_pass(search: _Following, coverage: Coverage) -> Pass:
    seed = tuple(number for number in search.layers if number < coverage.layers(0.0))
    typical = coverage.layers(0.5)
    hits = (
        max(typical // 2, SHORTEST + 1)
        if search.is_long
        else SHORTEST + (min(coverage.strips // 2, 2) if search.slack else 0)
    )
    hits = max(min(hits, typical - 1), SHORTEST)
    # A pass with one set of layers serves most directions, and leaves the others to those that come later.
    reach = coverage.pt_to_cross(seed[-1] + 1) if len(seed) == _SEED_HITS else coverage.least_pt()
    return Pass(
        search.name,
        pt_min=rounded(max(search.pt_floor, reach)),
        min_hits=hits,
        min_score=search.min_score,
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
