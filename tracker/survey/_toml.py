"""Lays out the config that `init` writes, as a TOML document."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Array, Item, Table

from tracker.config import Config, Field, Layer, Pass, Vertexing
from tracker.urls import record_without_secrets

# The keys of these tables, and these single keys, are left out while they have their defaults.
_TABLES_IF_SET = ("field", "input", "limits", "score", "overlaps", "readout", "alignment")
_KEYS_IF_SET: dict[type, str] = {Vertexing: "eta_max", Pass: "gap_ratio"}
_COMMENT_COLUMNS = 116


def render(config: Config, header: Iterable[str], hit_counts: Sequence[int]) -> str:
    """Return the text of the file. `header` becomes comments at its top, and each layer's line counts its hits."""
    document = tomlkit.document()
    for text in [*header, "", "docs/configuration.md in tracker's manual explains each key."]:
        for line in _comment_lines(text):
            document.add(tomlkit.comment(line) if line else tomlkit.nl())
    document.add(tomlkit.nl())
    document["layers"] = _layers(config.layers, hit_counts)
    for name, section in msgspec.structs.asdict(config).items():
        if name not in ("layers", "passes") and (keys := _keys(name, section)):
            document[name] = _table(keys)
    document["passes"] = tomlkit.item([_table(_shown(settings)) for settings in config.passes])
    return document.as_string()


def _comment_lines(text: str) -> list[str]:
    """Wrap a text, with the later lines of a list's item indented. A file's name may hold unprintable letters."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    indent = "  " if text.startswith("- ") else ""
    return textwrap.wrap(printable, _COMMENT_COLUMNS, subsequent_indent=indent, break_long_words=False) or [""]


def _layers(layers: Sequence[Layer], hit_counts: Sequence[int]) -> Array:
    """Give each layer a line. The counts of hits are left out if the user has replaced the measured layers."""
    array = tomlkit.array()
    for number, layer in enumerate(layers):
        hits = f", {hit_counts[number]} hits" if len(hit_counts) == len(layers) else ""
        array.add_line(_inline(_given(layer)), indent="  ", comment=f"layer {number}{hits}")
    array.add_line(indent="")
    return array


def _keys(name: str, section: msgspec.Struct) -> dict[str, Any]:
    if isinstance(section, Field) and section.map:
        return {key: value for key, value in _shown(section).items() if key != "bz"}  # The map gives that.
    return _given(section) if name in _TABLES_IF_SET else _shown(section)


def _given(section: msgspec.Struct) -> dict[str, Any]:
    """Return the keys that differ from their defaults."""
    values = msgspec.to_builtins(section)
    keys = (key.name for key in msgspec.structs.fields(section) if values[key.name] != key.default)
    return {key: record_without_secrets(values[key]) for key in keys}


def _shown(section: msgspec.Struct) -> dict[str, Any]:
    """Return all keys but the one that is written only if it is set."""
    given, hidden = _given(section), _KEYS_IF_SET.get(type(section))
    return {key: value for key, value in msgspec.to_builtins(section).items() if key != hidden or key in given}


def _table(keys: dict[str, Any]) -> Table:
    table = tomlkit.table()
    table.update({key: _inline(value) for key, value in keys.items() if value is not None})
    return table


def _inline(value: Any) -> Item:
    """Convert a value so that it stays on one line. tomlkit would give a nested table a heading of its own."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    item: Item = tomlkit.item(value)
    return item
