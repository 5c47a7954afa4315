"""Typed, validated settings, from presets and TOML files."""

from tracker.config._field_map import field_map_of as field_map_of
from tracker.config._load import (
    config_from_builtins,
    load_config,
    load_input as load_input,
    plain as plain,
    preset_names as preset_names,
    with_new_keys as with_new_keys,
)
from tracker.config._passes import derive_passes as derive_passes, pairing_passes as pairing_passes
from tracker.config._schema import (
    HEAVIEST as HEAVIEST,
    MOST_LAYERS as MOST_LAYERS,
    UNITS_PER_CM as UNITS_PER_CM,
    Beam as Beam,
    Config,
    Field as Field,
    Input as Input,
    LabelField as LabelField,
    Layer as Layer,
    LayoutName as LayoutName,
    Material as Material,
    Pass as Pass,
    Solenoid as Solenoid,
    Surface as Surface,
    Tube as Tube,
    Unit as Unit,
    Vertexing as Vertexing,
    as_tuple as as_tuple,
)

__all__ = ["Config", "config_from_builtins", "load_config"]
