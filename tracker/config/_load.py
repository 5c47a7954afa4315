"""Presets and TOML files, with overrides, into a Config. Errors are worded in the notation of TOML and `--set`."""

import copy
import difflib
import math
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import webencodings
from msgspec import inspect

from tracker.config._field_map import check_coverage, measured
from tracker.config._schema import Config, Field, Input
from tracker.errors import TrackerError
from tracker.inputs import note_input

# A wheel holds the presets inside the package; a checkout has them at its top.
_PACKAGED = Path(__file__).parent / "presets"
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"
_LARGEST_FILE = 1 << 22  # bytes; a config of the most layers has a hundredth of it


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_config(source: str | os.PathLike[str] = "its2", overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a preset by name, or a TOML file, and change the settings in `overrides`.

    >>> load_config("its2", {"field.bz": -0.2, "passes.holes.pt_min": 0.15, "layers.*.alignment": 0.002})
    """
    if not isinstance(source, str | os.PathLike):
        raise TrackerError(f"a config is loaded from a preset's name or a path, not from {type(source).__name__}")
    table = _read(_locate(source, Path(), ""), os.fspath(source))
    if isinstance(field := table.get("field"), dict):
        field.pop("map_hash", None)
    return config_from_builtins(table, overrides, os.fspath(source))


def config_from_builtins(
    table: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, name: str = "config"
) -> Config:
    """The inverse of `msgspec.to_builtins(config)`. Errors start with `name`.

    A field map is read unless the table has its hash and no override touches the field, so stored configs open without.
    """
    table = plain(copy.deepcopy(table))
    for key, value in (overrides or {}).items():
        apply_override(table, key, value)
    if overrides:
        name += f" with {', '.join(overrides)} set"
    check_keys(table, name)
    field = table.get("field") if isinstance(table.get("field"), dict) else {}
    is_new = not field.get("map_hash") or any(key.startswith("field") for key in overrides or ())
    if not (field.get("map") and is_new):
        field |= {} if field.get("map") else {"map": None, "map_hash": None}
        return _convert(table, Config, name)
    stated = _convert({"field": {"bz": 1.0} | field}, _OnlyField, name).field
    config = _convert(table | {"field": plain(measured(stated, "bz" in field))}, Config, name)
    check_coverage(config.field, config.layers)
    return config


class _OnlyField(msgspec.Struct):
    field: Field


_Table = TypeVar("_Table")


def _convert(table: dict[str, Any], kind: type[_Table], name: str) -> _Table:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise TrackerError(f"{name}: {explain(error, table)}") from None


def with_new_keys(stored: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A config as a tracks file records it, with the defaults of the keys that its version did not have."""
    filled: dict[str, Any] = plain(config_from_builtins(stored, name=name))
    return filled


def load_input(overrides: Mapping[str, Any]) -> Input:
    """An `[input]` table from `input.*` keys alone, to read a file that has no config."""
    if others := [key for key in overrides if key.partition(".")[0] != "input"]:
        raise TrackerError(f"cannot set {others[0]} without --config; only keys of the input table work without one")
    return load_config("its2", overrides).input


def _locate(source: str | os.PathLike[str], folder: Path, context: str) -> Path:
    """A preset's name means the preset wherever it is used; "./its2" is a file."""
    if source in preset_names():
        return PRESETS / f"{source}.toml"
    path = folder / os.path.expanduser(source)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    if not os.path.lexists(path):
        near = suggestion(Path(source).stem, preset_names())
        raise TrackerError(f"{context}{source}: no such file or preset{near}; presets are {', '.join(preset_names())}")
    return path


def _read(path: Path, name: str) -> dict[str, Any]:
    """The file's table, over those of the files which it extends."""
    tables: dict[str, dict[str, Any]] = {}
    while True:
        table = tables[os.path.realpath(path)] = _parse(path, name)
        base = table.pop("extends", None)
        check_keys(table, name)
        if isinstance(field := table.get("field"), dict) and isinstance(field.get("map"), str) and field["map"]:
            field["map"] = str(path.parent / os.path.expanduser(field["map"]))  # noqa: PTH111 - as above
        if base is None:
            return reduce(_merge, reversed(tables.values()))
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
        if len(data) > _LARGEST_FILE:
            raise TrackerError(f"{name}: is larger than {_LARGEST_FILE >> 20} MB, which no config is")
        return tomllib.loads(webencodings.decode(data, "utf-8", errors="strict")[0])
    except OSError as error:
        raise TrackerError(f"{name}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TrackerError(f"{name}: line {line} is not UTF-8 text; a config is a TOML file saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise TrackerError(f"{name}: not valid TOML: {error}") from None


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. Anything else, arrays too, replaces."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def plain(value: Any) -> Any:
    """The value in the types of TOML, whether it came as NumPy values, tuples, paths or parts of a Config."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def apply_override(table: Any, key: str, value: Any) -> None:
    """An element of an array is picked by its number, by its `name`, or with all others by `*`."""
    if not isinstance(key, str):
        raise TrackerError(f"the key of an override is text such as 'field.bz', not {key!r}")
    steps = re.sub(r"\[([^\]]*)\]", r".\1", key).split(".")
    nodes = [table]
    for level, step in enumerate(steps):
        above = ".".join(steps[:level])
        places = [(node, place) for node in nodes for place in _places(node, step, above, key)]
        if level == len(steps) - 1:
            for node, place in places:
                node[place] = plain(value)
        else:
            nodes = [node.setdefault(place, {}) if isinstance(node, dict) else node[place] for node, place in places]


def _places(node: Any, step: str, above: str, key: str) -> list[Any]:
    if isinstance(node, dict):
        return [step]
    if not isinstance(node, list):
        raise TrackerError(f"cannot set {key}: {above} is a single value")
    if step == "*":
        return list(range(len(node)))
    names = [str(item.get("name", "")) if isinstance(item, dict) else "" for item in node]
    if re.fullmatch(r"[0-9]{1,9}", step) and int(step) < len(node):
        return [int(step)]
    if step and step in names:
        return [names.index(step)]
    named = [name for name in names if name]
    choices = [*([f"0 to {len(node) - 1}"] if node else []), *named, "* for all"]
    raise TrackerError(f"cannot set {key}: {above} has no {step!r}{suggestion(step, named)}; use {', '.join(choices)}")


# How alike a word must be to a known one, to be suggested at all, and to win over a key of another table.
_ALIKE, _VERY_ALIKE = 0.5, 0.8
_TYPE_NAMES = {
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "an array",
    "object": "a table",
}


def suggestion(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(known), 1, _ALIKE)
    return f" (did you mean {near[0]}?)" if near else ""


@cache
def _schema() -> inspect.Type:
    return inspect.type_info(Config)


def check_keys(table: Any, name: str) -> None:
    """Refuse unknown keys, words that a key does not take, and numbers that are not finite."""
    if (problem := next(_problems(table, _schema(), ()), None)) is not None:
        raise TrackerError(f"{name}: {problem}")


def _problems(value: Any, kind: inspect.Type, path: tuple[str, ...]) -> Iterator[str]:
    key = ".".join(path)
    if isinstance(kind, inspect.UnionType):
        for option in kind.types:
            yield from _problems(value, option, path)
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{key} is {value}, but must be a finite number"
    elif isinstance(kind, inspect.LiteralType) and value is not None and value not in kind.values:
        words = list(map(str, kind.values))
        yield f"{key} is {value!r}{suggestion(str(value), words)}, but must be one of {', '.join(words)}"
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in kind.fields}
        for name, item in value.items():
            if name in fields:
                yield from _problems(item, fields[name], (*path, name))
            else:
                yield _unknown(path, name, item, list(fields))
    elif isinstance(kind, inspect.VarTupleType | inspect.TupleType) and isinstance(value, list):
        element = kind.item_type if isinstance(kind, inspect.VarTupleType) else kind.item_types[0]
        for number, item in enumerate(value):
            yield from _problems(item, element, (*path, str(number)))


def _unknown(path: tuple[str, ...], name: str, value: Any, known: list[str]) -> str:
    prefix = "".join(f"{step}." for step in path)
    if name == "extends":
        return f"unknown key {prefix}extends: it belongs at the top of a file, before any table"
    # `--set feild.bz=1` has made a table of one key, and the user knows it by its whole name.
    rest = f".{next(iter(value))}" if isinstance(value, dict) and len(value) == 1 else ""
    near = [prefix + key + rest for key in difflib.get_close_matches(name.lower(), known, 1, _ALIKE)]
    elsewhere = [key for key in _all_keys(_schema(), "") if key.rpartition(".")[2] == name.lower()]
    if elsewhere and not difflib.get_close_matches(name.lower(), known, 1, _VERY_ALIKE):
        near = elsewhere
    guess = f" (did you mean {' or '.join(near)}?)" if near else ""
    return f"unknown key {prefix}{name}{rest}{guess}; {prefix[:-1] or 'the top level'} has {', '.join(known)}"


def _all_keys(kind: inspect.Type, key: str) -> Iterator[str]:
    if isinstance(kind, inspect.VarTupleType):
        yield from _all_keys(kind.item_type, f"{key}*.")
    elif isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield key + field.name
            yield from _all_keys(field.type, f"{key}{field.name}.")


def explain(error: msgspec.ValidationError, table: Any) -> str:
    """Reword, for example, "Expected `float` > 0.0 - at `$.passes[0].pt_min`"."""
    message, _, place = str(error).partition(" - at `$")
    steps = re.findall(r"\w+", place)
    key = ".".join(steps)
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        advice = "" if steps else '; to change only some settings of a preset, start the file with extends = "its2"'
        return f"{'.'.join([*steps, missing[1]])} is missing{advice}"
    if not (expected := re.fullmatch(r"Expected `([^`]+)`(.*?)(, got .*)?", message)):
        return f"{key}: {message}" if key else message
    value = table
    for step in steps:
        value = value[int(step) if isinstance(value, list) else step]
    wanted = " or ".join(_TYPE_NAMES.get(name, name) for name in expected[1].split(" | ") if name != "null")
    return f"{key or 'the config'} is {_shown(value)}, but must be {wanted}{expected[2]}"


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "a table"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return f"an array of {len(value)}" if isinstance(value, list) and len(text) > 60 else text[:60]
