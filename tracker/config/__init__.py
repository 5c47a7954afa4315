"""Typed, validated settings, from presets and TOML files."""

from tracker.config._alignment import alignment_table_of as alignment_table_of
from tracker.config._cellular_passes import pairing_passes as pairing_passes
from tracker.config._conditions import (
    CONDITIONS as CONDITIONS,
    SCATTER as SCATTER,
    condition as condition,
    conditions_set_by as conditions_set_by,
    with_conditions as with_conditions,
)
from tracker.config._config import Config as Config, Origin as Origin, with_origins as with_origins
from tracker.config._derived_passes import derive_passes as derive_passes
from tracker.config._field_map import field_map_of as field_map_of
from tracker.config._load import (
    config_from_builtins as config_from_builtins,
    load_config as load_config,
    load_input as load_input,
    preset_names as preset_names,
    with_new_keys as with_new_keys,
)
from tracker.config._overrides import plain as plain
from tracker.config._passes import CellularPass as CellularPass, FollowingPass as FollowingPass, Pass as Pass
from tracker.config._schema import (
    HEAVIEST as HEAVIEST,
    LARGEST_CHARGE as LARGEST_CHARGE,
    MOST_LAYERS as MOST_LAYERS,
    Alignment as Alignment,
    Beam as Beam,
    Field as Field,
    Input as Input,
    LabelField as LabelField,
    Layer as Layer,
    LayoutName as LayoutName,
    Material as Material,
    Passive as Passive,
    Solenoid as Solenoid,
    Surface as Surface,
    Tube as Tube,
    Vertexing as Vertexing,
    as_tuple as as_tuple,
)
from tracker.units import UNITS_PER_CM as UNITS_PER_CM, Unit as Unit
