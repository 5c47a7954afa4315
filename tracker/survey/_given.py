"""The settings that the user gives to `init`, or that the hits file records."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tracker.conditions import between_discs
from tracker.config import Config, Field, Input, Layer, conditions_set_by, config_from_builtins, plain
from tracker.io import preset_for, recorded_config, unknown_field

NO_FIELD_YET = Field(0.5)  # A draft must have a field, which the user's or the file's then replaces.


@dataclass(frozen=True)
class Overrides:
    """The user's settings, which win over all that is measured or derived."""

    by_key: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    """These sentences name the settings that were taken from the hits file."""

    @property
    def states_field(self) -> bool:
        return "field.bz" in conditions_set_by(self.by_key) and (self.sets("field.bz") or self.sets("field.map"))

    def sets(self, key: str) -> bool:
        """Whether a key such as "field.bz" is set, by itself or with its table."""
        table, _, name = key.partition(".")
        return key in self.by_key or (isinstance(whole := self.by_key.get(table), Mapping) and name in whole)

    def input(self) -> Input:
        """The `[input]` table, which is needed before any layer is known. Checks all keys that can be by then."""
        layers = tuple(Layer("cylinder", (r, r), (-r, r), (1.0, 1.0), 0.0) for r in (1e3, 2e3, 3e3, 4e3))
        blank = Config(NO_FIELD_YET, layers)
        # A map would not cover these layers.
        later = ("layers", "passes", "vertexing", "material", "field" if self.sets("field.map") else "field.map")
        return self._apply(plain(blank), *later).input

    def settle(self, draft: Config) -> Config:
        """Round what was measured, and derive from it what the user left open."""
        table = plain(replace(draft, beam=between_discs(draft.beam, draft.layers))) | {"passes": []}
        table["layers"] = [_rounded(layer) | {"r": layer["r"], "z": layer["z"]} for layer in table["layers"]]
        table |= {name: _rounded(table[name]) for name in ("beam", "material", "overlaps")}
        table["field"] |= {"solenoid": _rounded(table["field"].get("solenoid"))} if draft.field.solenoid else {}
        return self._apply(plain(self._apply(table, "input", "passes")), "input")

    def _apply(self, table: dict[str, Any], *later: str) -> Config:
        overrides = {key: value for key, value in self.by_key.items() if not key.startswith(later)}
        return config_from_builtins(table, overrides, "the measured config")


def with_recorded_field(path: str | os.PathLike[str], given: Overrides) -> Overrides:
    """Add the field and the readout that the file records. A file that records none is refused."""
    of_field = {key: value for key, value in given.by_key.items() if key.startswith("field")}
    if (recorded := recorded_config(path, of_field)) is None:
        advice = "Add --set field.bz=TESLA, with the sign of the field along z, or --set field.map=FILE"
        if preset := preset_for(path, given.input()):
            advice += f". The hits also fit the preset {preset.name}, whose field is {preset.bz:+g} T"
        raise unknown_field(path, advice)
    taken: dict[str, Any] = {"field": plain(recorded.field)}
    notes = [f"the field that the file records, which is {recorded.field.bz:+g} T at its centre"]
    if recorded.readout.continuous and not given.sets("readout.continuous"):
        taken["readout.continuous"] = True
        notes.append("the readout that the file records, which is continuous")
    return Overrides(taken | {key: value for key, value in given.by_key.items() if key not in of_field}, tuple(notes))


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.3g}") if isinstance(value, float) else value
