"""Compare a tracks file with a reference."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tracker.io import TracksFile, read_tracks_file
from tracker.quality._exact import exact_differences
from tracker.quality._results import require_track_branches
from tracker.quality._tolerant import tolerant_differences

_TREES = ("tracks", "vertices", "frames")
_SETTINGS_SHOWN = 5


@dataclass(frozen=True)
class Comparison:
    """True if the files agree. Print it for the report."""

    agree: bool
    lines: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        return "\n".join(self.lines)


def validate(
    tracks: str | os.PathLike[str], reference: str | os.PathLike[str], tolerance: float | None = None, limit: int = 10
) -> Comparison:
    """Compare every branch bit for bit, and name up to `limit` differences in each tree.

    With a `tolerance`, in standard errors, tracks are paired by their hits and may come in any order.
    """
    ours, theirs = read_tracks_file(os.fspath(tracks)), read_tracks_file(os.fspath(reference))
    if tolerance is None:
        tables = {tree: (getattr(ours, tree), getattr(theirs, tree)) for tree in _TREES}
        lines = [line for tree, both in tables.items() for line in exact_differences(tree, *both, limit)]
        if not lines:
            counts = ", ".join(f"{len(both[0]):,} {tree}" for tree, both in tables.items() if both[0] is not None)
            return Comparison(True, (f"identical: {counts}",))
        verdict = f"{ours.name} differs from {theirs.name}"
    else:
        for file in (ours, theirs):
            require_track_branches(file)
        agree, lines = tolerant_differences(
            (ours.tracks, theirs.tracks), (ours.vertices, theirs.vertices), tolerance, limit
        )
        if agree:
            return Comparison(True, (f"equal within {tolerance:g} standard errors", *lines))
        verdict = f"{ours.name} differs from {theirs.name} by more than {tolerance:g} standard errors"
    return Comparison(False, (verdict, *lines, *_config_hint(ours, theirs)))


def _config_hint(ours: TracksFile, reference: TracksFile) -> list[str]:
    configs = [(file.provenance or {}).get("config") for file in (ours, reference)]
    if not all(configs):
        return []
    new, old = (dict(_settings(config, "")) for config in configs)
    changed = [key for key in new | old if new.get(key) != old.get(key)]
    shown = [f"{key} = {new.get(key)}, reference {old.get(key)}" for key in changed[:_SETTINGS_SHOWN]]
    if len(changed) > len(shown):
        shown.append(f"and {len(changed) - len(shown)} more")
    return [f"hint: the configs differ: {'; '.join(shown)}"] if changed else []


def _settings(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _settings(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, node
