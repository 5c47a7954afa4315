"""The `[input]` table: how a file's columns become hits. docs/input.md explains each key."""

import re
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from tracker.config._section import Section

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
    """A key that is None takes its value from the layout of the file."""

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
    layer_labels: Annotated[tuple[tuple[Integer, ...] | Integer, ...], Meta(min_length=1, max_length=255)] | None = None
    layer_edges: Annotated[tuple[Integer, ...], Meta(min_length=2, max_length=256)] | None = None
    layer_by_position: bool | None = None
    smear: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    check: bool = True
    particle_id: Name | None = None
    noise_id: Integer | None = None
    particles: Name | None = None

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
