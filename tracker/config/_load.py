"""Presets and TOML files, with overrides, into a Config."""

import copy
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tracker.config._explain import check_keys, explain, suggestion
from tracker.config._input import Input
from tracker.config._overrides import apply_override, plain
from tracker.config._schema import Config
from tracker.errors import TrackerError

# A wheel holds the presets inside the package; a checkout has them at its top.
_PACKAGED = Path(__file__).parent / "presets"
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_config(source: str | os.PathLike[str] = "its2", overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a preset by name, or a TOML file, and change the settings in `overrides`.

    >>> load_config("its2", {"field.bz": -0.2, "passes.holes.pt_min": 0.15, "layers.*.alignment": 0.002})
    """
    if not isinstance(source, str | os.PathLike):
        raise TrackerError(f"a config is loaded from a preset's name or a path, not from {type(source).__name__}")
    table = _read(_locate(source, Path(), ""), os.fspath(source), ())
    return config_from_builtins(table, overrides, os.fspath(source))


def config_from_builtins(
    table: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, name: str = "config"
) -> Config:
    """The inverse of `msgspec.to_builtins(config)`. Errors start with `name`."""
    table = plain(copy.deepcopy(table))
    for key, value in (overrides or {}).items():
        apply_override(table, key, value)
    if overrides:
        name += f" with {', '.join(overrides)} set"
    check_keys(table, name)
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        raise TrackerError(f"{name}: {explain(error, table)}") from None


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


def _read(path: Path, name: str, readers: tuple[str, ...]) -> dict[str, Any]:
    """The file's table, over that of the file which it extends. `readers` are the files that led here."""
    table = _parse(path, name)
    base = table.pop("extends", None)
    check_keys(table, name)
    if base is None:
        return table
    if not isinstance(base, str):
        raise TrackerError(f"{name}: extends must be a preset's name or a path, in quotes")
    readers = (*readers, os.path.realpath(path))
    parent = _locate(base, path.parent, f"{name}: extends ")
    if os.path.realpath(parent) in readers:
        raise TrackerError(f"{name}: extends {base!r}, which leads back to it")
    return _merge(_read(parent, str(parent), readers), table)


def _parse(path: Path, name: str) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        # Windows PowerShell saves as UTF-16.
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise TrackerError(f"{name}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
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
