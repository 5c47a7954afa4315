"""Reading a preset or a TOML file, with the files that it extends and any overrides, into a Config."""

import copy
import os
import tomllib
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import webencodings

from tracker.config._alignment import identified
from tracker.config._conditions import CONDITIONS, conditions_in, conditions_set_by
from tracker.config._config import Config, with_origins
from tracker.config._field_keys import FieldKeys
from tracker.config._field_map import check_coverage, measured
from tracker.config._messages import check_keys, explain, explain_syntax, suggestion
from tracker.config._overrides import apply_override, plain, with_passes_to_set
from tracker.config._schema import Alignment, Field, Input
from tracker.errors import TrackerError
from tracker.inputs import note_input

# A wheel holds the presets inside the package; a checkout has them at its top.
_PACKAGED = Path(__file__).parent / "presets"
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"
_LARGEST_FILE = 1 << 22  # bytes. A config with the most layers has a hundredth of this size.


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_config(source: str | os.PathLike[str] = "its2", overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a preset by name, or a TOML file, and change the settings in `overrides`.

    >>> load_config("its2", {"field.bz": -0.2, "passes.holes.pt_min": 0.15, "layers.*.alignment": 0.002})
    """
    if not isinstance(source, str | os.PathLike):
        raise TrackerError(f"a config is loaded from a preset's name or a path, not from {type(source).__name__}")
    tables = _read(_locate(source, Path(), ""), os.fspath(source))
    table = reduce(_merge, reversed(tables.values()))
    config = _config_of(table, overrides or {}, os.fspath(source), [_field_of(own) for own in tables.values()][::-1])
    own_tables = (own for path, own in tables.items() if Path(path).parent != PRESETS.resolve())
    stated = conditions_set_by(overrides or {}).union(*map(conditions_in, own_tables))
    return with_origins(config, {key: "preset" for key in CONDITIONS if key not in stated})


def config_from_builtins(
    table: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, name: str = "config"
) -> Config:
    """Undoes `msgspec.to_builtins(config)`, and applies the overrides. Errors start with `name`.

    A field map is not read if the table has its hash and no override touches the field or the layers. So the
    config that a tracks file records opens even where its map has gone. So it is with an alignment table.
    """
    return _config_of(table, overrides or {}, name, [])


def _config_of(
    base: Mapping[str, Any], overrides: Mapping[str, Any], name: str, fields: Sequence[Mapping[str, Any]]
) -> Config:
    """`fields` are the `[field]` tables of the files that were merged into `base`. A stored config has none."""
    base, overrides = with_passes_to_set(base, overrides, lambda others: _config_of(base, others, name, fields).passes)
    table = plain(copy.deepcopy(base))
    changes: dict[str, Any] = {}
    for key, value in overrides.items():
        apply_override(table, key, value)
        if key.startswith("field"):
            apply_override(changes, key, value)
    if overrides:
        name += f" with {', '.join(overrides)} set"
    check_keys(table, name)
    if (alignment := _convert({"alignment": table.get("alignment", {})}, _OnlyAlignment, name).alignment).file:
        is_stored = alignment.hash and not (fields or any(key.startswith("alignment") for key in overrides))
        table["alignment"] = plain(alignment if is_stored else identified(alignment))
    else:
        table.pop("alignment", None)
    field = _field_of(table)
    keys = FieldKeys.of([*fields, _field_of(changes)], {} if fields else _field_of(base))
    if keys.switch_off:
        field |= {"map": None, "map_scale": 1.0}
    if not field.get("map"):
        keys.check_without_map(name)
        field |= {"map": None, "map_hash": None}
        return _convert(table, Config, name)
    if field.get("map_hash") and not (fields or any(key.startswith(("field", "layers")) for key in overrides)):
        return _convert(table, Config, name)
    keys.check_beside_map(name)
    unmeasured = _convert({"field": {"bz": 1.0} | field}, _OnlyField, name).field
    with_map = measured(unmeasured, keys, unmeasured.bz if "bz" in field else None)
    keys.check_written(with_map, name)
    config = _convert(table | {"field": plain(with_map)}, Config, name)
    check_coverage(config.field, config.layers)
    return config


def _field_of(table: Mapping[str, Any]) -> dict[str, Any]:
    return field if isinstance(field := table.get("field"), dict) else {}


class _OnlyField(msgspec.Struct):
    field: Field


class _OnlyAlignment(msgspec.Struct):
    alignment: Alignment


_Table = TypeVar("_Table")


def _convert(table: dict[str, Any], kind: type[_Table], name: str) -> _Table:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise TrackerError(f"{name}: {explain(error, table)}") from None


def with_new_keys(stored: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Completes the config that a tracks file records with the defaults of the keys that its version lacked."""
    filled: dict[str, Any] = plain(config_from_builtins(stored, name=name))
    return filled


def load_input(overrides: Mapping[str, Any]) -> Input:
    """Makes an `[input]` table from `input.*` keys alone, to read a file for which there is no config."""
    if others := [key for key in overrides if key.partition(".")[0] != "input"]:
        raise TrackerError(f"cannot set {others[0]} without --config; only keys of the input table work without one")
    return load_config("its2", overrides).input


def _locate(source: str | os.PathLike[str], folder: Path, context: str) -> Path:
    """A preset's name means the preset wherever it is used; "./its2" is a file."""
    if source in preset_names():
        return PRESETS / f"{source}.toml"
    path = folder / os.path.expanduser(source)  # noqa: PTH111 - Path.expanduser raises for an unknown user.
    if not os.path.lexists(path):
        near = suggestion(Path(source).stem, preset_names())
        raise TrackerError(f"{context}{source}: no such file or preset{near}; presets are {', '.join(preset_names())}")
    return path


def _read(path: Path, name: str) -> dict[str, dict[str, Any]]:
    """Returns the file's table, and then those of the files that it extends, each by its real path."""
    tables: dict[str, dict[str, Any]] = {}
    while True:
        table = tables[os.path.realpath(path)] = _parse(path, name)
        base = table.pop("extends", None)
        check_keys(table, name)
        for section, key in (("field", "map"), ("alignment", "file")):
            if isinstance(own := table.get(section), dict) and isinstance(own.get(key), str) and own[key]:
                own[key] = str(path.parent / os.path.expanduser(own[key]))  # noqa: PTH111 - See `_locate`.
        if base is None:
            return tables
        if not isinstance(base, str):
            raise TrackerError(f"{name}: extends must be a preset's name or a path, in quotes")
        path = _locate(base, path.parent, f"{name}: extends ")
        if os.path.realpath(path) in tables:
            raise TrackerError(f"{name}: extends {base!r}, which leads back to it")
        name = str(path)


def _parse(path: Path, name: str) -> dict[str, Any]:
    note_input(path)
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if data.startswith(b"root\0"):
            raise TrackerError(
                f"{name}: is a ROOT file, and no config. To use the config that a hits file records, "
                "leave out --config, or call tracker.config_for"
            )
        if len(data) > _LARGEST_FILE:
            raise TrackerError(f"{name}: is larger than {_LARGEST_FILE >> 20} MB, which no config is")
        text = webencodings.decode(data, "utf-8", errors="strict")[0]
    except OSError as error:
        raise TrackerError(f"{name}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TrackerError(f"{name}: line {line} is not UTF-8 text; a config is a TOML file saved as UTF-8") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise TrackerError(f"{name}: not valid TOML: {explain_syntax(error, text)}") from None


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key. Any other value, even an array, replaces that of the base."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged
