"""The config that a hits file records of itself, as JSON in a TObjString.

`hadd` keeps the record of each file that it joins, as one cycle of that key. Each record counts its frames, so that
the frames of a file without one show too.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import msgspec
import uproot

from tracker import __version__
from tracker.config import (
    CONDITIONS,
    SCATTER,
    Config,
    Origin,
    conditions_set_by,
    config_from_builtins,
    derive_passes,
    field_map_of,
    plain,
    with_origins,
)
from tracker.errors import TrackerError
from tracker.io.formats._bytes import decoding
from tracker.io.formats._names import listing
from tracker.io.formats._paths import PathName, base_name, expand_inputs, split_tree
from tracker.io.formats._root import open_root
from tracker.io.hits._source import DEFAULT_TREE, PARQUET_SUFFIXES, TEXT_SUFFIXES

RECORD = "tracker_config"
_FORMAT_VERSION = 1  # It rises only when an older reader would misread a record.
_NOT_ROOT = (*TEXT_SUFFIXES, ".gz", *PARQUET_SUFFIXES)
_REMEDY = "name a config with --config (for `init`, a field with --set field.bz)"


class _Heading(msgspec.Struct):
    """Every version of the record has these keys."""

    format_version: int
    program_version: str


class _Record(_Heading):
    frames: Annotated[int, msgspec.Meta(ge=0)]
    config: dict[str, Any]


def record_config(path: Path, config: Config, frames: int) -> None:
    """Add the record to a ROOT file that holds so many frames."""
    # Derived passes are left out, so that they follow a user's overrides as they do in a TOML file.
    table = plain(config) | ({"passes": []} if config.passes == derive_passes(config) else {})
    with path.open("r+b") as stream, uproot.update(stream) as file:
        file[RECORD] = json.dumps(plain(_Record(_FORMAT_VERSION, __version__, frames, table)))


def recorded_config(path: PathName, overrides: Mapping[str, Any] | None = None) -> Config | None:
    """Return the config that a hits file records, with the settings in `overrides` changed, or None if it has none."""
    names, overrides = expand_inputs([path]), overrides or {}
    if len(names) > 1:
        raise TrackerError(f"{path}: matches {len(names)} files ({listing(names, 3)}), where one is needed")
    name = split_tree(names[0])[0]
    if (table := _recorded_table(name)) is None:
        return None
    field = config_from_builtins(table).field
    if field.map and not {"field", "field.map"} & set(overrides):
        try:
            field_map_of(field)
        except TrackerError as error:
            raise TrackerError(
                f"{name}: needs the field map that it records. {error}. "
                "Restore the map, or give its new place with --set field.map=PATH"
            ) from None
    config = config_from_builtins(table, overrides, f"{name}: its config")
    origins: dict[str, Origin] = dict.fromkeys(set(CONDITIONS) - conditions_set_by(overrides), "file")
    # An `alignment` of 0 is only the default, and does not say that the modules are in their places.
    if SCATTER in origins and not any(layer.alignment for layer in config.layers):
        origins[SCATTER] = "preset"
    return with_origins(config, origins)


def _recorded_table(name: str) -> dict[str, Any] | None:
    """Return the one valid config that holds for all frames. Only a ROOT file is opened, and none of its baskets."""
    if base_name(name).lower().endswith(_NOT_ROOT):
        return None
    with ExitStack() as stack:
        file = open_root(name, stack, " (other formats are known by their names: *.csv, *.parquet)")[0]
        with decoding(f"{name}: the list of trees"):
            directory = file.root_directory
            keys = directory.keys(recursive=False, filter_name=RECORD)
        if not keys:
            return None
        try:
            with decoding(f"{name}: the config that it records"):
                texts = [str(directory[key]) for key in keys]
        except TrackerError as error:
            raise TrackerError(f"{error}; {_REMEDY}") from None
        with decoding(f"{name}: tree {DEFAULT_TREE!r}"):
            frames = int(directory[DEFAULT_TREE].num_entries) if DEFAULT_TREE in directory else 0
    records = {text: _parse(name, text) for text in dict.fromkeys(texts)}
    _require_one_config(name, [config for _, config in records.values()])
    if frames > (covered := sum(records[text][0].frames for text in texts)):
        raise TrackerError(
            f"{name}: records the config of only {covered:,} of its {frames:,} frames, as when files with and without "
            f"one are joined. The field of the others is unknown, so {_REMEDY}"
        )
    return records[texts[0]][0].config


def _parse(name: str, text: str) -> tuple[_Record, Config]:
    try:
        heading = msgspec.json.decode(text, type=_Heading)
        if heading.format_version > _FORMAT_VERSION:
            raise TrackerError(
                f"{name}: records its config in format {heading.format_version}, from tracker "
                f"{heading.program_version}. This tracker reads format {_FORMAT_VERSION}, so upgrade it, or {_REMEDY}"
            )
        record = msgspec.json.decode(text, type=_Record)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise TrackerError(f"{name}: the config that it records is damaged ({error}); {_REMEDY}") from None
    try:
        return record, config_from_builtins(record.config, name=f"{name}: the config that it records")
    except TrackerError as error:
        upgrade = "" if record.program_version == __version__ else f"use tracker {record.program_version}, or "
        raise TrackerError(f"{error}. To read the file, {upgrade}{_REMEDY}") from None


def _require_one_config(name: str, configs: list[Config]) -> None:
    first, *others = map(plain, configs)
    for table in (first, *others):
        table["field"]["map"] = table["alignment"]["file"] = None  # Each is known by its hash, wherever it lies.
    if differing := [key for key in first if any(other[key] != first[key] for other in others)]:
        raise TrackerError(
            f"{name}: was joined from files whose configs differ in {', '.join(differing)}. "
            f"Use those files one by one, or, if one is right for all, {_REMEDY}"
        )
