"""Setting one key of a config's tables, as `--set` and `overrides` do."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from tracker.config._messages import suggestion
from tracker.errors import TrackerError


def plain(value: Any) -> Any:
    """Returns the value in the types of TOML, whether it came as NumPy values, tuples, paths or parts of a Config."""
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


def with_passes_to_set(
    table: Mapping[str, Any], overrides: Mapping[str, Any], derive: Callable[[Mapping[str, Any]], Any]
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Returns the table and the overrides, with derived passes written out if an override sets a key of one.

    `derive` takes the other overrides, since those may change the layers or the field, and returns the passes.
    """
    others = {key: value for key, value in overrides.items() if not str(key).startswith(("passes.", "passes["))}
    if len(others) == len(overrides) or plain(others.get("passes", table.get("passes"))):
        return table, overrides
    return {**table, "passes": derive(others)}, {key: value for key, value in overrides.items() if key != "passes"}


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
