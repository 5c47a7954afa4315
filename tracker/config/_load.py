"""Presets and TOML files, with overrides, into a Config."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from tracker._errors import TrackerError
from tracker.config._schema import Config

# A wheel holds the presets inside the package; a checkout has them at its top.
_PACKAGED = Path(__file__).parent / "presets"
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"


def load_config(source: str | PathLike[str] = "its2", overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a preset by name, or a TOML file."""
    table = _read(source)
    for key, value in (overrides or {}).items():
        _assign(table, key.split("."), value)
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        raise TrackerError(f"{source}: {error}") from None


def _read(source: str | PathLike[str]) -> dict[str, Any]:
    preset = PRESETS / f"{source}.toml"
    table = tomllib.loads((preset if preset.is_file() else Path(source)).read_text("utf-8-sig"))
    return _read(table.pop("extends")) | table if "extends" in table else table


def _assign(node: Any, path: list[str], value: Any) -> None:
    head, *rest = path
    keys = [head] if isinstance(node, dict) else range(len(node)) if head == "*" else [int(head)]
    for key in keys:
        if rest:
            _assign(node.setdefault(key, {}) if isinstance(node, dict) else node[key], rest, value)
        else:
            node[key] = value
