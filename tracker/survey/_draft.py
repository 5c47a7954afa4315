"""The config as it stands between two measurements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tracker.config import Config, Field, Input, Layer, Material, Pass, Tube, config_from_builtins, plain
from tracker.survey._beam import between_discs, guess_beam
from tracker.survey._geometry import Geometry
from tracker.survey._layers import generous_layers
from tracker.survey._passes import derive_passes, derive_vertexing

_BEAM_PIPE = 0.0023  # x/X0 of 0.8 mm of beryllium
# A weak field makes a track of some curvature soft, and so gives it wide windows.
_WEAK_FIELD = 0.5
_NO_PASSES = (Pass("none", 1.0, 4),)


def first_draft(geometry: Geometry) -> Config:
    """The measured extents, with errors as large as those of a coarse strip detector."""
    layers = generous_layers(geometry.extents)
    pipe = Tube(0.8 * min(layer.r[0] for layer in layers), _BEAM_PIPE)
    beam = guess_beam(layers, geometry.frames)
    vertexing = derive_vertexing(layers)
    return Config(Field(_WEAK_FIELD), layers, _NO_PASSES, beam, Material((pipe,)), vertexing, input=geometry.input)


@dataclass(frozen=True)
class Wishes:
    """The user's settings, which win over all that is measured or derived."""

    overrides: Mapping[str, Any]

    def sets(self, key: str) -> bool:
        """Whether a key such as "field.bz" is set, by itself or with its table."""
        table, _, name = key.partition(".")
        return key in self.overrides or (isinstance(whole := self.overrides.get(table), Mapping) and name in whole)

    def input(self) -> Input:
        """The `[input]` table, which is needed before any layer is known. Checks all keys that can be by then."""
        layers = tuple(Layer("cylinder", (r, r), (-r, r), (1.0, 1.0), 0.0) for r in (1e3, 2e3, 3e3, 4e3))
        blank = Config(Field(_WEAK_FIELD), layers, _NO_PASSES)
        return self._apply(plain(blank), "layers", "passes", "vertexing", "material").input

    def settle(self, draft: Config) -> Config:
        """Round what was measured, and derive from it what the user left open."""
        table = plain(replace(draft, beam=between_discs(draft.beam, draft.layers)))
        table["layers"] = [_rounded(layer) | {"r": layer["r"], "z": layer["z"]} for layer in table["layers"]]
        table |= {name: _rounded(table[name]) for name in ("beam", "material")}
        config = self._apply(table, "input", "passes")
        return self._apply(plain(config) | {"passes": _rounded(plain(derive_passes(config)))}, "input")

    def _apply(self, table: dict[str, Any], *later: str) -> Config:
        overrides = {key: value for key, value in self.overrides.items() if not key.startswith(later)}
        return config_from_builtins(table, overrides, "the measured config")


def with_field(draft: Config, bz: float) -> Config:
    """Another field that explains the same kinks: at one curvature they go as sqrt(material) / field."""
    scale = (bz / draft.field.bz) ** 2
    layers = tuple(replace(layer, material=min(layer.material * scale, 1.0)) for layer in draft.layers)
    return replace(draft, field=Field(bz), layers=layers)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.3g}") if isinstance(value, float) else value
