"""The tables of a config, with their defaults and limits. docs/configuration.md explains each key."""

import math
import re
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from tracker.physics import PION_MASS

HEAVIEST = 100
"""GeV; of a particle that a pass or the fit assumes."""
MOST_LAYERS = 255
"""So that a layer's number fits in a byte."""
LARGEST_ETA = 6

Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
NonNegative = Annotated[float, Meta(ge=0, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Probability = Annotated[float, Meta(ge=0, le=1)]
LayerNumber = Annotated[int, Meta(ge=0)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable, hashable table."""


LayoutName = Literal["native", "acts-hits", "acts-measurements", "acts-spacepoints", "edm4hep", "o2-its", "trackml"]
Unit = Literal["cm", "mm", "um", "m"]
Name = Annotated[str, Meta(min_length=1)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]

UNITS_PER_CM: dict[Unit, float] = {"cm": 1.0, "mm": 10.0, "um": 1e4, "m": 0.01}


class LabelField(NamedTuple):
    """One number of a layer's label: a column, or its bits from `bits[0]` up to but without `bits[1]`."""

    column: str
    bits: tuple[int, int] | None = None

    @classmethod
    def parse(cls, text: str) -> "LabelField":
        match = re.fullmatch(r"(.+)\[\s*(\d{1,9})\s*:\s*(\d{1,9})\s*\]", text)
        if not match:
            return cls(text)
        low, high = int(match[2]), int(match[3])
        if not low < high <= 64:
            raise ValueError(f"layer: the bits of {text!r} must be a range within [0:64], such as [8:12]")
        return cls(match[1], (low, high))

    def __str__(self) -> str:
        return f"{self.column}[{self.bits[0]}:{self.bits[1]}]" if self.bits else self.column


class Input(Section, frozen=True):
    """How a file's columns become hits (docs/input.md). A key that is None takes its value from the file's layout."""

    layout: LayoutName | None = None
    tree: Name | None = None
    collections: Annotated[tuple[Name, ...], Meta(min_length=1)] | Name | None = None
    x: Name | None = None
    y: Name | None = None
    z: Name | None = None
    sensor_phi: str | None = None
    frame: str | None = None
    """This and `sensor_phi` are "" to do without the column."""
    unit: Unit | None = None
    layer: Annotated[tuple[Name, ...], Meta(min_length=1)] | Name | None = None
    first_layer: Annotated[int, Meta(ge=-(2**31), le=2**31)] = 0
    layer_labels: (
        Annotated[tuple[tuple[Integer, ...] | Integer, ...], Meta(min_length=1, max_length=MOST_LAYERS)] | None
    ) = None
    layer_edges: Annotated[tuple[Integer, ...], Meta(min_length=2, max_length=MOST_LAYERS + 1)] | None = None
    layer_by_position: bool | None = None
    smear: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    check: bool = True
    particle_id: Name | None = None
    noise_id: Integer | None = None
    particles: Name | None = None
    sigma_u: str | None = None
    sigma_v: str | None = None
    strip_angle: str | None = None
    run: str | None = None
    count: str | None = None
    """These five are "" to do without the column."""
    repeated_ids: Literal["merge", "split"] | None = None
    module: str | None = None

    def __post_init__(self) -> None:
        for text in as_tuple(self.layer):
            LabelField.parse(text)
        rules = {
            "first_layer": self.first_layer,
            "layer_labels": self.layer_labels,
            "layer_edges": self.layer_edges,
            "layer_by_position": self.layer_by_position,
        }
        if len(chosen := [name for name, value in rules.items() if value]) > 1:
            raise ValueError(f"{' and '.join(chosen)} each say how to find a hit's layer; keep one")
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("layer_labels holds one label twice")
        if any(low >= high for low, high in pairwise(self.layer_edges or ())):
            raise ValueError("layer_edges must rise")
        if len(set(as_tuple(self.collections))) < len(as_tuple(self.collections)):
            raise ValueError("collections holds one name twice")

    @property
    def names_labels(self) -> bool:
        """Whether any key says how the file labels its layers."""
        return bool(self.layer or self.first_layer or self.layer_labels or self.layer_edges)

    @property
    def labels(self) -> tuple[tuple[int, ...], ...]:
        """`layer_labels`, each as a tuple."""
        return tuple((label,) if isinstance(label, int) else label for label in self.layer_labels or ())


def as_tuple(names: tuple[str, ...] | str | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


Thickness = Annotated[float, Meta(ge=0, le=1)]
Resolution = Annotated[float, Meta(ge=1e-5, le=10)]
Share = Annotated[float, Meta(ge=1e-9, le=1)]
Momentum = Annotated[float, Meta(ge=1e-3, le=1e4)]

# The default tolerance of a layer holds a misplaced stave, but not the hits of a file in another unit.
_TOLERANCE = 0.15  # of the layer's position
_MOST_TOLERANCE = 1.0  # cm


FieldUnit = Literal["T", "kG", "mT", "G"]
TESLA_PER_UNIT: dict[FieldUnit, float] = {"T": 1.0, "kG": 0.1, "mT": 1e-3, "G": 1e-4}


class Solenoid(Section, frozen=True):
    """A thin coil without iron, along z. Its centre is at (x, y, z)."""

    radius: Annotated[float, Meta(ge=0.1, le=1e6)]
    length: Annotated[float, Meta(ge=0.1, le=1e6)]
    z: Number = 0.0
    x: Annotated[float, Meta(ge=-1e4, le=1e4)] = 0.0
    y: Annotated[float, Meta(ge=-1e4, le=1e4)] = 0.0


class Field(Section, frozen=True):
    bz: Annotated[float, Meta(ge=-100, le=100)]
    """At the centre of a solenoid. Loading a config sets it to that of a map at the origin."""
    solenoid: Solenoid | None = None
    map: str | None = None
    """A path, which loading makes absolute; "" to do without the map of a config that is extended."""
    map_length_unit: Unit = "mm"
    map_field_unit: FieldUnit = "T"
    map_scale: Number = 1.0
    map_hash: str | None = None
    """Of the map's values. Loading sets it."""

    def __post_init__(self) -> None:
        if abs(self.bz) < 1e-3:
            raise ValueError("zero field is unsupported: bz must be at least 0.001 T, of either sign")


class Beam(Section, frozen=True):
    x: Number = 0.0
    y: Number = 0.0
    z: Number = 0.0
    sigma_xy: Resolution = 0.003
    sigma_z: Positive = 5.0
    dx_dz: Annotated[float, Meta(ge=-0.1, le=0.1)] = 0.0
    dy_dz: Annotated[float, Meta(ge=-0.1, le=0.1)] = 0.0

    def at(self, z: Any) -> tuple[Any, Any]:
        """x and y of the beam line, for a number or an array."""
        return self.x + self.dx_dz * z, self.y + self.dy_dz * z


class Surface(Section, frozen=True):
    """A cylinder or a disc around the z axis, by the ranges of its hits."""

    shape: Literal["cylinder", "disc"]
    r: tuple[Positive, Positive]
    z: tuple[Number, Number]

    @property
    def is_disc(self) -> bool:
        return self.shape == "disc"

    @property
    def depth(self) -> tuple[float, float]:
        """The range across the layer: r of a cylinder, z of a disc."""
        return self.z if self.is_disc else self.r

    @property
    def span(self) -> tuple[float, float]:
        """The range along the layer: z of a cylinder, r of a disc."""
        return self.r if self.is_disc else self.z

    @property
    def position(self) -> float:
        return (self.depth[0] + self.depth[1]) / 2

    @property
    def length(self) -> float:
        return self.span[1] - self.span[0]

    def eta_range(self, z0: float) -> tuple[float, float]:
        """Of the straight lines from `z0` on the axis that cross it."""
        slopes = ((self.position - z0) / end if self.is_disc else (end - z0) / self.position for end in self.span)
        low, high = sorted(map(math.asinh, slopes))
        return low, high


class Layer(Surface, frozen=True):
    resolution: tuple[Resolution, Resolution]
    """Along r-phi, then along z on a cylinder or r on a disc."""
    material: Thickness
    inefficiency: Probability = 0.02
    alignment: Annotated[float, Meta(ge=0, le=10)] = 0.0
    tolerance: NonNegative | None = None
    follows: tuple[LayerNumber, ...] | None = None

    def __post_init__(self) -> None:
        if self.r[0] > self.r[1] or self.z[0] > self.z[1]:
            raise ValueError("r and z are ranges, and must give their lower end first")
        if self.span[0] == self.span[1]:
            raise ValueError(f"a {self.shape} needs a range of {'r' if self.is_disc else 'z'} that is not empty")

    @property
    def accepted_depth(self) -> tuple[float, float]:
        """A hit outside this range of `depth` is off its layer."""
        margin = min(_MOST_TOLERANCE, _TOLERANCE * abs(self.position)) if self.tolerance is None else self.tolerance
        return self.depth[0] - margin, self.depth[1] + margin


class Tube(Section, frozen=True):
    """A passive cylinder, such as the beam pipe."""

    radius: Positive
    material: Thickness


class Material(Section, frozen=True):
    tubes: tuple[Tube, ...] = ()
    energy_loss: Annotated[float, Meta(ge=0, le=1)] = 0.05
    gas_length: Annotated[float, Meta(ge=1, le=1e30)] = 30400.0


class Vertexing(Section, frozen=True):
    layers: tuple[LayerNumber, ...] = ()
    """Three cylinders, inside out, that seed vertices. With none, all tracks point to the beam line."""
    pt_min: Momentum = 0.2
    window: Resolution = 0.02
    significance: Positive = 6.0
    eta_max: Annotated[float, Meta(gt=0, le=LARGEST_ETA)] = math.acosh(math.sqrt(8))  # 1 + tan^2 lambda = 8


class Score(Section, frozen=True):
    """What the score of a road assumes of the particles."""

    pt_scale: Momentum = 1.0
    unseeded_share: Share = 0.02
    secondary_share: Share = 0.1
    secondary_angle: Annotated[float, Meta(ge=1e-5, le=3)] = 0.04
    stop_chance: Share = 0.15
    clustering: Annotated[float, Meta(ge=0.01, le=100)] = 1.4
    edge: NonNegative = 0.3


class Overlaps(Section, frozen=True):
    """Where sensors overlap, a track crosses two on one layer."""

    crossings: Annotated[float, Meta(ge=1, le=10)] = 1.12
    min_separation: NonNegative = 0.05
    max_chi2: NonNegative = 14.0


class Pass(Section, frozen=True):
    name: str
    pt_min: Momentum
    min_hits: Annotated[int, Meta(ge=3, le=16)]
    min_score: Number = 10.0
    max_chi2: Positive = 10.0
    eta_max: Annotated[float, Meta(gt=0, le=LARGEST_ETA)] = 2.5
    mass: Annotated[float, Meta(ge=0, le=HEAVIEST)] = 0.1396  # a pion's
    n_sigma: Annotated[float, Meta(ge=1, le=20)] = 3.5
    occupancy: Positive = 1.0
    skip: Annotated[int, Meta(ge=0, le=2)] = 1
    start_depth: Annotated[int, Meta(ge=0)] = 0
    gap_hits: Annotated[int, Meta(ge=1, le=16)] = 1
    shortfall: Annotated[int, Meta(ge=0, le=16)] = 0
    slack: Annotated[float, Meta(ge=0, le=1)] = 0.0
    target: Literal["vertices", "beam", "either"] = "vertices"
    gap_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.35
    seed: Annotated[tuple[LayerNumber, ...], Meta(max_length=16)] = ()
    """Roads grow only on these of the layers that a track crosses, counted from the beam, and are then followed."""
    seed_score: Number = -2.0

    def __post_init__(self) -> None:
        if self.seed and (len(self.seed) < 3 or list(self.seed) != sorted(set(self.seed))):
            raise ValueError("seed must be at least three rising numbers, such as [0, 1, 2]")

    @property
    def road_hits(self) -> int:
        """The fewest that a road must have."""
        return len(self.seed) or self.min_hits


class Fit(Section, frozen=True):
    mass: Annotated[float, Meta(ge=0, le=HEAVIEST)] = PION_MASS


class Readout(Section, frozen=True):
    continuous: bool = False
    """Whether frames are slices of time, so that a track may have hits in two consecutive ones."""


class Limits(Section, frozen=True):
    hits: Annotated[int, Meta(ge=1, le=100_000_000)] = 1_000_000
    candidates: Annotated[int, Meta(ge=1, le=1_000_000_000)] = 20_000_000
    unsliced_hits: Annotated[int, Meta(ge=1, le=100_000_000)] = 150_000

    @property
    def largest_unsliced(self) -> int:
        """Slicing a smaller frame than the floor would save no memory, and cost more than all its work."""
        return max(self.unsliced_hits, 400)


class Config(Section, frozen=True):
    """All that decides the result. Make one with `load_config`."""

    field: Field
    layers: Annotated[tuple[Layer, ...], Meta(min_length=4, max_length=MOST_LAYERS)]
    passes: Annotated[tuple[Pass, ...], Meta(max_length=32)] = ()
    """Never empty: where none are given, they are derived."""
    beam: Beam = Beam()
    material: Material = Material()
    vertexing: Vertexing = Vertexing()
    limits: Limits = Limits()
    input: Input = Input()
    score: Score = Score()
    overlaps: Overlaps = Overlaps()
    readout: Readout = Readout()
    fit: Fit = Fit()

    def __post_init__(self) -> None:
        count = len(self.layers)
        for number, layer in enumerate(self.layers):
            if any(other >= count or other == number for other in layer.follows or ()):
                raise ValueError(f"layers.{number}.follows must name other layers, from 0 to {count - 1}")
        for number, settings in enumerate(self.passes):
            if settings.min_hits > count:
                raise ValueError(f"passes.{number}.min_hits is {settings.min_hits}, but there are {count} layers")
        if len({settings.name for settings in self.passes}) < len(self.passes):
            raise ValueError("passes must have different names")
        if self.vertexing.layers:
            seeding = [self.layers[n] for n in self.vertexing.layers if n < count and not self.layers[n].is_disc]
            radii = [layer.position for layer in seeding]
            if not (len(self.vertexing.layers) == len(radii) == 3 and radii[0] < radii[1] < radii[2]):
                raise ValueError("vertexing.layers must be empty, or name three cylinders from the inside out")
        narrowest = min(layer.r[0] for layer in self.layers)
        if self.beam.x**2 + self.beam.y**2 >= (narrowest / 2) ** 2:
            raise ValueError(f"beam.x and beam.y (cm) must lie within {narrowest / 2:g} cm of the axis")
        ends = (self.beam.at(self.beam.z + side * self.beam.sigma_z) for side in (-2, 2))
        if max(math.hypot(*end) for end in ends) >= narrowest:
            raise ValueError("beam.dx_dz and beam.dy_dz (rad) lead the beam into a layer within two beam.sigma_z")
        if not self.passes:
            from tracker.config._passes import derive_passes  # it builds on these tables

            msgspec.structs.force_setattr(self, "passes", derive_passes(self))
