"""The keys of a config that describe the conditions of one day, and where each of their values has come from."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tracker.config._config import Config, Origin, with_origins
from tracker.config._derived_passes import derive_passes
from tracker.config._overrides import plain

SCATTER = "layers.alignment"
"""This condition is the list of every layer's `alignment`, which says how well the sensors' places are known."""
CONDITIONS = (
    "field.bz",
    *(f"beam.{key}" for key in ("x", "y", "dx_dz", "dy_dz", "sigma_xy", "z", "sigma_z")),
    "readout.continuous",
    SCATTER,
)


def condition(config: Config, key: str) -> Any:
    table, name = key.split(".")
    return [layer.alignment for layer in config.layers] if key == SCATTER else getattr(getattr(config, table), name)


def conditions_in(table: Mapping[str, Any]) -> set[str]:
    """Return the conditions to which a config's TOML table gives a value. A map or its scale gives the field."""
    keys = {f"{name}.{key}" for name, own in table.items() if isinstance(own, Mapping) for key in own}
    field = table["field"] if keys & {"field.map", "field.map_scale"} else {}
    if field.get("map") or field.get("map_scale", 1) != 1:
        keys.add("field.bz")
    if _names_alignment(plain(table.get("layers"))):
        keys.add(SCATTER)
    return keys & set(CONDITIONS)


def _names_alignment(layers: Any) -> bool:
    """`layers` is an array of layers, a layer, or overrides of either. Layers that list a 0 only list the default."""
    if isinstance(layers, list):
        return any(isinstance(own, Mapping) and own.get("alignment") for own in layers)
    return isinstance(layers, Mapping) and any(
        key.endswith("alignment") or _names_alignment([value]) for key, value in layers.items()
    )


def conditions_set_by(overrides: Mapping[str, Any]) -> set[str]:
    """Return the conditions to which overrides give a value, by their own key or with their whole table."""
    parts = ((*key.replace("[", ".").replace("]", "").partition(".")[::2], value) for key, value in overrides.items())
    return {key for table, name, value in parts for key in conditions_in({table: {name: value} if name else value})}


def with_conditions(config: Config, values: Mapping[str, Any], origin: Origin = "measured") -> Config:
    """Return the config as it would be had it been loaded with these values. So derived passes are derived anew."""
    changes: dict[str, Any] = {"passes": ()} if config.passes == derive_passes(config) else {}
    for key, value in values.items():
        table, name = key.split(".")
        if key == SCATTER:
            changes[table] = tuple(replace(one, alignment=own) for one, own in zip(config.layers, value, strict=True))
        else:
            changes[table] = replace(changes.get(table, getattr(config, table)), **{name: value})
    return with_origins(replace(config, **changes), {**config.origins, **dict.fromkeys(values, origin)})
