"""A table of `[[passes]]`, and the two algorithms that it can ask for."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

from msgspec import Meta

from tracker.config._schema import HEAVIEST, LARGEST_ETA, LayerNumber, Momentum, Number, Positive, Section

Target = Literal["vertices", "beam", "either"]
MOST_SEED_LAYERS = 32


@dataclass(frozen=True)
class _AnyPass:
    """Both algorithms grow roads from tracklets and cells, and end with a selection. These keys steer that."""

    name: str
    pt_min: float
    min_hits: int
    min_score: float
    max_chi2: float
    eta_max: float
    mass: float
    n_sigma: float
    occupancy: float
    chance_cells: float
    skip: int
    """A tracklet may jump so many layers."""
    start_depth: int
    gap_hits: int
    gap_ratio: float
    slack: float
    target: Target


@dataclass(frozen=True)
class CellularPass(_AnyPass):
    """The cellular automaton runs on all layers, and its roads are whole tracks."""

    shortfall: int
    """A road may be so many hits shorter than the longest chain through its first tracklet."""

    @property
    def road_hits(self) -> int:
        """A road needs at least so many hits."""
        return self.min_hits

    @property
    def road_score(self) -> float:
        """A road needs at least this score."""
        return self.min_score


@dataclass(frozen=True)
class FollowingPass(_AnyPass):
    """Roads grow on a few layers alone, and a Kalman filter follows them through the others.

    All its roads are equally long, so none can fall short.
    """

    seed: tuple[int, ...]
    """Roads grow on these of the layers that a track crosses, counted from 0 at the beam."""
    seed_hits: int
    """A road has hits on so many of those layers, or with 0 on all."""
    seed_score: float
    """A road needs this score to be followed, and `min_score` applies to the track that it becomes."""

    @property
    def road_hits(self) -> int:
        return self.seed_hits or len(self.seed)

    @property
    def road_score(self) -> float:
        return self.seed_score


class Pass(Section, frozen=True):
    """The table as it is written and recorded, with the keys of both algorithms. `algorithm` has those that apply."""

    name: str
    pt_min: Momentum
    min_hits: Annotated[int, Meta(ge=3, le=16)]
    min_score: Number = 10.0
    max_chi2: Positive = 10.0
    eta_max: Annotated[float, Meta(gt=0, le=LARGEST_ETA)] = 2.5
    mass: Annotated[float, Meta(ge=0, le=HEAVIEST)] = 0.1396  # GeV. This is the pion's mass to four digits.
    n_sigma: Annotated[float, Meta(ge=1, le=20)] = 3.5
    occupancy: Positive = 1.0
    skip: Annotated[int, Meta(ge=0, le=2)] = 1
    start_depth: Annotated[int, Meta(ge=0)] = 0
    gap_hits: Annotated[int, Meta(ge=1, le=16)] = 1
    shortfall: Annotated[int, Meta(ge=0, le=16)] = 0
    slack: Annotated[float, Meta(ge=0, le=1)] = 0.0
    target: Target = "vertices"
    gap_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.35
    seed: Annotated[tuple[LayerNumber, ...], Meta(max_length=MOST_SEED_LAYERS)] = ()
    seed_score: Number = -2.0
    seed_hits: Annotated[int, Meta(ge=0, le=16)] = 0
    chance_cells: Annotated[float, Meta(ge=0, le=1e6)] = 0.0

    def __post_init__(self) -> None:
        if self.seed and (len(self.seed) < 3 or list(self.seed) != sorted(set(self.seed))):
            raise ValueError("seed must be at least three rising numbers, such as [0, 1, 2]")
        if self.seed and self.seed_hits and not 3 <= self.seed_hits <= len(self.seed):
            raise ValueError(f"seed_hits must be from 3 to the {len(self.seed)} layers of the seed, or 0 for all")

    @property
    def algorithm(self) -> CellularPass | FollowingPass:
        """A table with a `seed` is a following pass, and any other is a cellular pass."""
        kind = FollowingPass if self.seed else CellularPass
        return kind(**{key.name: getattr(self, key.name) for key in fields(kind)})

    @property
    def road_hits(self) -> int:
        return self.algorithm.road_hits
