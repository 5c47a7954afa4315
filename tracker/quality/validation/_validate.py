"""Compares a tracks file with a reference, either bit for bit or as lost, gained and moved tracks and vertices."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Mask
from tracker.config import with_new_keys
from tracker.data import RESULT_TABLES
from tracker.errors import TrackerError
from tracker.io import OpenTracks, Rows, branches_added_after, open_tracks_file, recorded_release
from tracker.quality._results import ROWS_AT_A_TIME, OpenResult, place
from tracker.quality.validation._tolerance import tolerant_differences

_SETTINGS_SHOWN = 5  # The hint names at most this many settings, so that it stays one line.


@dataclass(frozen=True)
class Comparison:
    """A comparison is true if the files agree, and prints as the report of `tracker validate`."""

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

    Each may be a file or a URL. With a `tolerance`, in standard errors, tracks are paired by their hits and may come
    in any order. The parts of a file that `hadd` has joined may always come in any order.
    """
    with open_tracks_file(tracks) as stored, open_tracks_file(reference) as stored_reference:
        theirs = stored_reference.ordered_like(stored_reference if stored.is_joined else stored)
        ours = stored.ordered_like(theirs)
        if tolerance is None:
            trees = {tree: (getattr(ours, tree), getattr(theirs, tree)) for tree in RESULT_TABLES}
            excused = {tree: _too_new(tree, ours, theirs) + _too_new(tree, theirs, ours) for tree in trees}
            lines = [
                line
                for tree, both in trees.items()
                for line in exact_differences(tree, both[0], both[1], limit, excused[tree])
            ]
            agree, verdict = not lines, f"{ours.name} differs from {theirs.name}"
            if agree:
                counts = (f"{len(both[0]):,} {tree}" for tree, both in trees.items() if both[0] is not None)
                verdict = f"identical: {', '.join(counts)}"
            lines += [
                f"{tree}: not compared, since the older file lacks them: {', '.join(names)}"
                for tree, names in excused.items()
                if names
            ]
        else:
            agree, lines = tolerant_differences(OpenResult.of(ours), OpenResult.of(theirs), tolerance, limit)
            lost = [*_losses(ours, theirs, "is missing"), *_losses(theirs, ours, "is not in the reference")]
            agree, lines = agree and not lost, lost + lines
            verdict = "equal within" if agree else f"{ours.name} differs from {theirs.name} by more than"
            verdict += f" {tolerance:g} standard errors"
        for before, after in ((stored, ours), (stored_reference, theirs)):
            if [part.rows for part in before.parts] != [part.rows for part in after.parts]:
                lines.append(
                    f"{before.name}: its parts were put in the order of their frames, and so are its rows here"
                )
        return Comparison(agree, (verdict, *lines, *([] if agree else _config_hint(ours, theirs))))


def _lacking(tree: str, file: OpenTracks, other: OpenTracks) -> list[str]:
    """Return the branches of a tree that `other` has and `file` lacks, if both have the tree."""
    own, others = getattr(file, tree), getattr(other, tree)
    return [] if own is None or others is None else [name for name in others.fields if name not in own.fields]


def _too_new(tree: str, file: OpenTracks, other: OpenTracks) -> list[str]:
    """Return the branches that `file` lacks because it records a release that did not write them yet."""
    release = recorded_release(file.provenance)
    later = [] if release is None else branches_added_after(release, tree)
    return [name for name in _lacking(tree, file, other) if name in later]


def _losses(file: OpenTracks, other: OpenTracks, state: str) -> Iterator[str]:
    """Name the trees and branches of `other` that `file` lacks although its release wrote them.

    A file that records no release may be another program's, which needs only the branches that pair its tracks.
    """
    if (release := recorded_release(file.provenance)) is None:
        return
    for tree, declared in RESULT_TABLES.items():
        if getattr(file, tree) is None and getattr(other, tree) is not None:
            yield f"{tree}: the tree {state}"
        written = declared.types.keys() - branches_added_after(release, tree)
        yield from (f"{tree}: branch {name} {state}" for name in _lacking(tree, file, other) if name in written)


def _config_hint(ours: OpenTracks, reference: OpenTracks) -> list[str]:
    configs = [(file.provenance or {}).get("config") for file in (ours, reference)]
    if not all(configs):
        return []
    new, old = (dict(_settings(_comparable(config), "")) for config in configs)
    changed = [key for key in new | old if new.get(key) != old.get(key)]
    shown = [f"{key} = {new.get(key)}, reference {old.get(key)}" for key in changed[:_SETTINGS_SHOWN]]
    if len(changed) > len(shown):
        shown.append(f"and {len(changed) - len(shown)} more")
    return [f"hint: the configs differ: {'; '.join(shown)}"] if changed else []


def _comparable(config: Any) -> Any:
    """A key that an older version did not have is no difference, if the newer file has its default."""
    try:
        return with_new_keys(config, "config")
    except TrackerError:
        return config


def _settings(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _settings(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, node


def exact_differences(
    tree: str, ours: Rows | None, reference: Rows | None, limit: int, excused: Sequence[str] = ()
) -> list[str]:
    """Return lines that say how the trees differ, with up to `limit` values. Either may lack the `excused` branches."""
    if ours is None or reference is None:
        if ours is reference:
            return []
        return [f"{tree}: the tree is {'missing' if ours is None else 'not in the reference'}"]
    shared = [name for name in reference.fields if name in ours.fields]
    fine = [*shared, *excused]
    lines = [f"{tree}: branch {name} is missing" for name in reference.fields if name not in fine]
    lines += [f"{tree}: branch {name} is not in the reference" for name in ours.fields if name not in fine]
    if len(ours) != len(reference):
        lines.append(f"{tree}: {len(ours):,} rows, reference {len(reference):,}")
    for name in shared:
        kinds = [str(table[:0][name].type.content) for table in (ours, reference)]
        if kinds[0] != kinds[1]:
            lines.append(f"{tree}: branch {name} has type {kinds[0]}, reference {kinds[1]}")

    rows, counts, named = min(len(ours), len(reference)), dict.fromkeys(shared, 0), list[str]()
    for start in range(0, rows, ROWS_AT_A_TIME):
        new, old = (table[start : min(start + ROWS_AT_A_TIME, rows)] for table in (ours, reference))
        unequal = {name: np.flatnonzero(_unequal_rows(new[name], old[name])) for name in shared}
        counts = {name: counts[name] + len(found) for name, found in unequal.items()}
        room = limit - len(named)
        first = sorted(((int(row), name) for name in shared for row in unequal[name][:room]), key=lambda x: x[0])
        for row, name in first[:room]:
            values = _both_values(name, new[name][row], old[name][row])
            named.append(f"  {place(tree, new[row], start + row)}, {values}")
    if any(counts.values()):
        lines.append(f"{tree}: rows differ in {', '.join(f'{name} ({n:,})' for name, n in counts.items() if n)}")
    elif len(ours) != len(reference):
        longer, state = (ours, "not in the reference") if len(ours) > rows else (reference, "missing")
        named.append(f"  {place(tree, longer[rows : rows + 1][0], rows)}: the first that is {state}")
    return lines + named


def _unequal_rows(ours: ak.Array, reference: ak.Array) -> Mask:
    if ours.ndim != reference.ndim:
        return np.ones(len(ours), bool)
    if ours.ndim == 1:
        return _unequal_values(ak.to_numpy(ours), ak.to_numpy(reference))
    sizes = ak.to_numpy(ak.num(ours))
    unequal: Mask = sizes != ak.to_numpy(ak.num(reference))
    rows = np.flatnonzero(~unequal)
    if unequal.any():
        ours, reference = ours[rows], reference[rows]
    items = np.flatnonzero(_unequal_rows(ak.flatten(ours), ak.flatten(reference)))
    unequal[rows[np.searchsorted(np.cumsum(sizes[rows]), items, side="right")]] = True
    return unequal


def _unequal_values(ours: NDArray[Any], reference: NDArray[Any]) -> Mask:
    if ours.dtype == reference.dtype and ours.dtype.kind == "f":
        # Floats are compared as integers, so that -0 differs from 0 and a NaN equals itself.
        ours, reference = (values.view(f"u{values.itemsize}") for values in (ours, reference))
    if (ours.dtype.kind in "SU") != (reference.dtype.kind in "SU"):
        return np.ones(len(ours), bool)
    return np.asarray(ours != reference)


def _both_values(name: str, ours: Any, reference: Any) -> str:
    lists = isinstance(ours, ak.Array) and isinstance(reference, ak.Array)
    if lists and len(ours) == len(reference) and name != "hit_index":
        item = int(np.argmax(_unequal_rows(ours, reference)))
        return _both_values(f"{name}[{item}]", ours[item], reference[item])
    # str() gives the shortest digits that tell a float32 from its neighbours.
    shown = [str(value.tolist() if isinstance(value, ak.Array) else value) for value in (ours, reference)]
    if shown[0] == shown[1] and isinstance(ours, np.floating) and isinstance(reference, np.floating):
        shown = [f"{value!s} (0x{value.view(f'u{value.itemsize}'):x})" for value in (ours, reference)]
    return f"{name}: {shown[0]}, reference {shown[1]}"
