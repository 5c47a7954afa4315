"""A whole config, and the checks that involve more than one of its tables."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from tracker.config._derived_passes import derive_passes
from tracker.config._passes import Pass
from tracker.config._schema import (
    MOST_LAYERS,
    Alignment,
    Beam,
    Field,
    Fit,
    Input,
    Layer,
    Limits,
    Material,
    Overlaps,
    Passive,
    Readout,
    Score,
    Section,
    Vertexing,
)

Origin = Literal["stated", "file", "preset", "measured"]
"""A condition was stated by the user, recorded in the hits file, taken from a preset or a default, or measured."""


class Config(Section, frozen=True, dict=True):
    """A config holds every setting that decides the result. `load_config` makes one."""

    field: Field
    layers: Annotated[tuple[Layer, ...], Meta(min_length=4, max_length=MOST_LAYERS)]
    passes: Annotated[tuple[Pass, ...], Meta(max_length=32)] = ()
    """Where no passes are given they are derived, so this is never empty."""
    beam: Beam = Beam()
    material: Material = Material()
    vertexing: Vertexing = Vertexing()
    limits: Limits = Limits()
    input: Input = Input()
    score: Score = Score()
    overlaps: Overlaps = Overlaps()
    readout: Readout = Readout()
    fit: Fit = Fit()
    alignment: Alignment = Alignment()

    @property
    def surfaces(self) -> tuple[Layer | Passive, ...]:
        """These hold all material but the gas: the layers, and then the passive tubes and discs."""
        return *self.layers, *self.material.surfaces

    @property
    def origins(self) -> Mapping[str, Origin]:
        """The origin of each condition that was not stated, by its key.

        Origins are no settings. So they are not compared, and a config that is built from values alone has none.
        """
        return dict(vars(self).get("_origins", {}))

    def origin_of(self, key: str) -> Origin:
        return self.origins.get(key, "stated")

    def is_fixed(self, key: str) -> bool:
        """Tell whether a condition keeps its value even if the hits contradict it."""
        return self.origin_of(key) in ("stated", "file")

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the origins in a copy or in another process, which must give the same tracks."""
        return _restored, (msgspec.structs.astuple(self), self.origins)

    def __copy__(self) -> Self:
        return self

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
            msgspec.structs.force_setattr(self, "passes", derive_passes(self))


def with_origins(config: Config, origins: Mapping[str, Origin]) -> Config:
    return _restored(msgspec.structs.astuple(config), origins)


def _restored(tables: tuple[Any, ...], origins: Mapping[str, Origin]) -> Config:
    config = Config(*tables)
    vars(config)["_origins"] = {key: origin for key, origin in origins.items() if origin != "stated"}
    return config
