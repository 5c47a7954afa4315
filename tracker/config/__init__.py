"""Typed, validated settings, from presets and TOML files."""

from tracker.config._input import (
    UNITS_PER_CM as UNITS_PER_CM,
    Input as Input,
    LabelField as LabelField,
    LayoutName as LayoutName,
    Unit as Unit,
    as_tuple as as_tuple,
)
from tracker.config._load import (
    config_from_builtins,
    load_config,
    load_input as load_input,
    preset_names as preset_names,
)
from tracker.config._overrides import plain as plain
from tracker.config._schema import (
    Beam as Beam,
    Config,
    Field as Field,
    Layer as Layer,
    Material as Material,
    Pass as Pass,
    Tube as Tube,
    Vertexing as Vertexing,
)

__all__ = ["Config", "config_from_builtins", "load_config"]
