"""The tables of a config, with their defaults and limits. docs/configuration.md explains each key."""

import math
import re
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from tracker.physics import PION_MASS
from tracker.units import FieldUnit, Unit

HEAVIEST = 100
"""A pass or the fit may assume a mass of up to so many GeV."""
LARGEST_CHARGE = 30
"""The fit may assume a charge of up to so many e."""
MOST_LAYERS = 255
"""With no more layers than this, a layer's number fits in a byte."""
LARGEST_ETA = 6

Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
NonNegative = Annotated[float, Meta(ge=0, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Probability = Annotated[float, Meta(ge=0, le=1)]
LayerNumber = Annotated[int, Meta(ge=0)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a config is immutable and hashable, so that what follows from it can be cached."""


LayoutName = Literal["native", "acts-hits", "acts-measurements", "acts-spacepoints", "edm4hep", "o2-its", "trackml"]
Name = Annotated[str, Meta(min_length=1)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class LabelField(NamedTuple):
    """One number of a layer's label is a column, or its bits from `bits[0]` up to but without `bits[1]`."""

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
    """This table says how a file's columns become hits. A key that is None takes its value from the file's layout."""

    layout: LayoutName | None = None
    tree: Name | None = None
    collections: Annotated[tuple[Name, ...], Meta(min_length=1)] | Name | None = None
    x: Name | None = None
    y: Name | None = None
    z: Name | None = None
    sensor_phi: str | None = None
    frame: str | None = None
    """For this key and `sensor_phi`, "" means that no column is read."""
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
    """For the five keys from `sigma_u` to here, "" means that no column is read."""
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
        """This is true if any key says how the file labels its layers."""
        return bool(self.layer or self.first_layer or self.layer_labels or self.layer_edges)

    @property
    def labels(self) -> tuple[tuple[int, ...], ...]:
        """This is `layer_labels`, with every label as a tuple."""
        return tuple((label,) if isinstance(label, int) else label for label in self.layer_labels or ())


def as_tuple(names: tuple[str, ...] | str | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


Thickness = Annotated[float, Meta(ge=0, le=1)]
Resolution = Annotated[float, Meta(ge=1e-5, le=10)]
Share = Annotated[float, Meta(ge=1e-9, le=1)]
Momentum = Annotated[float, Meta(ge=1e-3, le=1e4)]

# The default tolerance of a layer holds a misplaced stave, but not the hits of a file in another unit.
_TOLERANCE = 0.15  # It is this share of the layer's position,
_MOST_TOLERANCE = 1.0  # but at most so many cm.


class Solenoid(Section, frozen=True):
    """A thin coil without iron, along z. Its centre is at (x, y, z)."""

    radius: Annotated[float, Meta(ge=0.1, le=1e6)]
    length: Annotated[float, Meta(ge=0.1, le=1e6)]
    z: Number = 0.0
    x: Annotated[float, Meta(ge=-1e4, le=1e4)] = 0.0
    y: Annotated[float, Meta(ge=-1e4, le=1e4)] = 0.0


class Field(Section, frozen=True):
    bz: Annotated[float, Meta(ge=-100, le=100)]
    """This is the field in T at the centre of a solenoid. With a map, loading sets it to the map's at the origin."""
    solenoid: Solenoid | None = None
    map: str | None = None
    """Loading makes this path absolute. "" takes away the map of a config that is extended."""
    map_length_unit: Unit = "mm"
    map_field_unit: FieldUnit = "T"
    """The two units are those of the columns to which the map's header gives none."""
    map_scale: Number = 1.0
    map_hash: str | None = None
    """Loading sets this to the SHA-256 hash of the map's grid and values."""

    def __post_init__(self) -> None:
        if 0 < abs(self.bz) < 1e-3:
            raise ValueError("bz must be 0, which finds straight tracks, or at least 0.001 T, of either sign")

    @property
    def is_off(self) -> bool:
        """Without a field, tracks are straight, and neither their momentum nor their charge can be measured."""
        return self.bz == 0


class Alignment(Section, frozen=True):
    file: str | None = None
    """Loading makes this path absolute. "" takes away the table of a config that is extended."""
    hash: str | None = None
    """Loading sets this to the SHA-256 hash of the table's modules, frames and constants."""


class Beam(Section, frozen=True):
    x: Number = 0.0
    y: Number = 0.0
    z: Number = 0.0
    sigma_xy: Resolution = 0.003
    sigma_z: Positive = 5.0
    dx_dz: Annotated[float, Meta(ge=-0.1, le=0.1)] = 0.0
    dy_dz: Annotated[float, Meta(ge=-0.1, le=0.1)] = 0.0

    def at(self, z: Any) -> tuple[Any, Any]:
        """Returns x and y of the beam line in cm, at a z or at an array of them."""
        return self.x + self.dx_dz * z, self.y + self.dy_dz * z


class Surface(Section, frozen=True):
    """A cylinder or a disc around the z axis is described by the ranges of its hits, in cm."""

    shape: Literal["cylinder", "disc"]
    r: tuple[Positive, Positive]
    z: tuple[Number, Number]

    @property
    def is_disc(self) -> bool:
        return self.shape == "disc"

    @property
    def depth(self) -> tuple[float, float]:
        """This is the range across the layer: that of r for a cylinder, and of z for a disc."""
        return self.z if self.is_disc else self.r

    @property
    def span(self) -> tuple[float, float]:
        """This is the range along the layer: that of z for a cylinder, and of r for a disc."""
        return self.r if self.is_disc else self.z

    @property
    def position(self) -> float:
        return (self.depth[0] + self.depth[1]) / 2

    @property
    def length(self) -> float:
        return self.span[1] - self.span[0]

    def eta_range(self, z0: float) -> tuple[float, float]:
        """Returns the range of eta in which a straight line from `z0` on the axis crosses the layer."""
        slopes = ((self.position - z0) / end if self.is_disc else (end - z0) / self.position for end in self.span)
        low, high = sorted(map(math.asinh, slopes))
        return low, high


class Strips(Section, frozen=True):
    """`simulate` builds a layer from flat modules with long strips, whose sizes are in cm."""

    length: Annotated[float, Meta(ge=0.1, le=1e3)]
    width: Annotated[float, Meta(ge=0.1, le=1e3)] = 6.0
    stereo_angle: Annotated[float, Meta(ge=-0.8, le=0.8)] = 0.0
    """Unless this is 0, a module has a second face, `gap` behind the first, whose strips are turned by so many rad."""
    gap: Annotated[float, Meta(ge=0.02, le=10)] = 0.2


class Layer(Surface, frozen=True):
    resolution: tuple[Resolution, Resolution]
    """These are a hit's errors in cm: along r-phi, and then along z on a cylinder or r on a disc."""
    material: Thickness
    inefficiency: Probability = 0.02
    alignment: Annotated[float, Meta(ge=0, le=10)] = 0.0
    tolerance: NonNegative | None = None
    follows: tuple[LayerNumber, ...] | None = None
    strips: Strips | None = None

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


class Passive(Surface, frozen=True):
    """A tube or a passive disc, as a surface without depth. An endless tube has an infinite range of z."""

    material: Thickness


class Tube(Section, frozen=True, omit_defaults=True):
    """A passive cylinder, such as the beam pipe."""

    radius: Positive
    material: Thickness
    z: tuple[Number, Number] | None = None
    """Without this range the tube is endless."""

    def __post_init__(self) -> None:
        if self.z and self.z[0] >= self.z[1]:
            raise ValueError("z is a range that is not empty, and must give its lower end first")


class Disc(Section, frozen=True):
    """A passive disc, such as an end plate."""

    z: Number
    r: tuple[NonNegative, NonNegative]
    material: Thickness

    def __post_init__(self) -> None:
        if self.r[0] >= self.r[1]:
            raise ValueError("r is a range that is not empty, and must give its lower end first")


class Material(Section, frozen=True):
    tubes: tuple[Tube, ...] = ()
    discs: tuple[Disc, ...] = ()
    energy_loss: Annotated[float, Meta(ge=0, le=1)] = 0.05
    gas_length: Annotated[float, Meta(ge=1, le=1e30)] = 30400.0

    @property
    def surfaces(self) -> tuple[Passive, ...]:
        """These are the tubes, and then the discs."""
        endless = -math.inf, math.inf
        tubes = (Passive("cylinder", (t.radius, t.radius), t.z or endless, t.material) for t in self.tubes)
        return *tubes, *(Passive("disc", disc.r, (disc.z, disc.z), disc.material) for disc in self.discs)


class Vertexing(Section, frozen=True):
    layers: tuple[LayerNumber, ...] = ()
    """These three cylinders, inside out, seed the vertices. With none, all tracks point to the beam line."""
    pt_min: Momentum = 0.2
    window: Resolution = 0.02
    significance: Positive = 6.0
    eta_max: Annotated[float, Meta(gt=0, le=LARGEST_ETA)] = math.acosh(math.sqrt(8))  # Here 1 + tan^2 lambda = 8.


class Score(Section, frozen=True):
    """This table holds what the score of a road assumes about the particles."""

    pt_scale: Momentum = 1.0
    unseeded_share: Share = 0.02
    secondary_share: Share = 0.1
    secondary_angle: Annotated[float, Meta(ge=1e-5, le=3)] = 0.04
    stop_chance: Share = 0.15
    clustering: Annotated[float, Meta(ge=0.01, le=100)] = 1.4
    edge: NonNegative = 0.3

    @property
    def assumed_pt(self) -> float:
        """Straight tracks are given this pT in GeV, which is about the median of the spectrum."""
        return self.pt_scale / 2


class Overlaps(Section, frozen=True):
    """Where sensors overlap, a track crosses two on one layer."""

    crossings: Annotated[float, Meta(ge=1, le=10)] = 1.12
    min_separation: NonNegative = 0.05
    max_chi2: NonNegative = 14.0


class Fit(Section, frozen=True):
    mass: Annotated[float, Meta(ge=0, le=HEAVIEST)] = PION_MASS
    charge: Annotated[int, Meta(ge=1, le=LARGEST_CHARGE)] = 1


class Readout(Section, frozen=True):
    continuous: bool = False
    """This is true if frames are slices of time, so that a track may have hits in two consecutive ones."""


class Limits(Section, frozen=True):
    hits: Annotated[int, Meta(ge=1, le=100_000_000)] = 1_000_000
    candidates: Annotated[int, Meta(ge=1, le=1_000_000_000)] = 20_000_000
    unsliced_hits: Annotated[int, Meta(ge=1, le=100_000_000)] = 150_000

    @property
    def largest_unsliced(self) -> int:
        """Slicing a frame of under 400 hits would save no memory, and would cost more than all its work."""
        return max(self.unsliced_hits, 400)
