"""Comparing a tracks file with a reference: bit for bit, or as lost, gained and moved tracks and vertices."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.config import with_new_keys
from tracker.errors import TrackerError
from tracker.io import TracksFile, read_tracks_file
from tracker.physics import wrap_angle
from tracker.quality._matching import Pairs, pair_tracks, pair_vertices
from tracker.quality._results import floats, has, integers, parameter_errors, parameters, require_track_branches

_TREES = ("tracks", "vertices", "frames")
_SETTINGS_SHOWN = 5  # so that the hint stays one line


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


_ROW_NAMES = {"tracks": "track", "vertices": "vertex", "frames": "row"}


def exact_differences(tree: str, ours: ak.Array | None, reference: ak.Array | None, limit: int) -> list[str]:
    """Lines that describe how the trees differ, with up to `limit` values. None are returned for equal trees."""
    if ours is None or reference is None:
        if ours is reference:
            return []
        return [f"{tree}: the tree is {'missing' if ours is None else 'not in the reference'}"]
    lines = [f"{tree}: branch {name} is missing" for name in reference.fields if name not in ours.fields]
    lines += [f"{tree}: branch {name} is not in the reference" for name in ours.fields if name not in reference.fields]
    if len(ours) != len(reference):
        lines.append(f"{tree}: {len(ours):,} rows, reference {len(reference):,}")

    rows = min(len(ours), len(reference))
    unequal = {}
    for name in (name for name in reference.fields if name in ours.fields):
        kinds = [str(table[name].type.content) for table in (ours, reference)]
        if kinds[0] != kinds[1]:
            lines.append(f"{tree}: branch {name} has type {kinds[0]}, reference {kinds[1]}")
        unequal[name] = np.flatnonzero(_unequal_rows(ours[name][:rows], reference[name][:rows]))
    if counts := [f"{name} ({len(found):,})" for name, found in unequal.items() if len(found)]:
        lines.append(f"{tree}: rows differ in {', '.join(counts)}")

    first = sorted(((int(row), name) for name, found in unequal.items() for row in found[:limit]), key=lambda x: x[0])
    for row, name in first[:limit]:
        lines.append(f"  {place(tree, ours, row)}, {_both_values(name, ours[name][row], reference[name][row])}")
    if not first and len(ours) != len(reference):
        longer, state = (ours, "not in the reference") if len(ours) > rows else (reference, "missing")
        lines.append(f"  {place(tree, longer, rows)}: the first that is {state}")
    return lines


def place(tree: str, table: ak.Array, row: int) -> str:
    """Such as "frame 3, track 120", where the number is the row of the tree."""
    frame = f"frame {table['frame'][row]}, " if has(table, "frame") else ""
    return f"{frame}{_ROW_NAMES[tree]} {row}"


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
        # As integers, so that -0 differs from 0 and a NaN equals itself.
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


# Errors typical of a silicon tracker, for files that store none: cm, rad, and a share of q/pT.
_NOMINAL_LENGTH, _NOMINAL_ANGLE, _NOMINAL_MOMENTUM = 0.005, 0.001, 0.01


@dataclass(frozen=True)
class _Change:
    """The pairs in which one field moved, and its values for every row of both trees."""

    moved: Mask
    ours: Any
    reference: Any


def tolerant_differences(
    tracks: tuple[ak.Array, ak.Array], vertices: tuple[ak.Array | None, ak.Array | None], tolerance: float, limit: int
) -> tuple[bool, list[str]]:
    """Whether the results (ours, then the reference) agree within `tolerance` standard errors, and the report."""
    pairs, same_hits = pair_tracks(*tracks)
    changes = {"hit_index": _Change(~same_hits, tracks[0].hit_index, tracks[1].hit_index)}
    changes |= _track_changes(*tracks, pairs, tolerance)
    if not all(has(table, "frame", "z") for table in vertices):
        agree, lines = _describe("tracks", *tracks, pairs, changes, limit)
        return agree, [*lines, "vertices: not compared, since a file has none"]

    vertex_pairs = pair_vertices(*vertices)
    if all(has(table, "vertex") for table in tracks):
        changes["vertex"] = _vertex_reference_change(*tracks, pairs, vertex_pairs)
    tracks_agree, lines = _describe("tracks", *tracks, pairs, changes, limit)
    vertex_changes = _vertex_changes(*vertices, vertex_pairs, tolerance)
    vertices_agree, vertex_lines = _describe("vertices", *vertices, vertex_pairs, vertex_changes, limit)
    return tracks_agree and vertices_agree, lines + vertex_lines


def _change(
    ours: Floats, reference: Floats, pairs: Pairs, allowed: Floats, fold: Callable[[Floats], Floats] = np.asarray
) -> _Change:
    new, old = ours[pairs.ours], reference[pairs.reference]
    with np.errstate(invalid="ignore"):
        close = np.abs(fold(new - old)) <= allowed[pairs.reference]
    return _Change(~(close | (new == old) | (np.isnan(new) & np.isnan(old))), ours, reference)


def _track_changes(ours: ak.Array, reference: ak.Array, pairs: Pairs, tolerance: float) -> dict[str, _Change]:
    new, old = parameters(ours), parameters(reference)
    new_errors, old_errors = parameter_errors(ours), parameter_errors(reference)
    errors = old_errors or {
        **dict.fromkeys(["dca_xy", "z0"], np.full(len(reference), _NOMINAL_LENGTH)),
        **dict.fromkeys(["phi", "tan_lambda"], np.full(len(reference), _NOMINAL_ANGLE)),
        "q_over_pt": _NOMINAL_MOMENTUM * np.abs(old["q_over_pt"]),
    }
    changes = {
        name: _change(new[name], old[name], pairs, tolerance * error, wrap_angle if name == "phi" else np.asarray)
        for name, error in errors.items()
    }
    if new_errors and old_errors:
        for name, error in old_errors.items():
            changes[f"{name} error"] = _change(new_errors[name], error, pairs, tolerance * error)
    if has(ours, "chi2") and has(reference, "chi2"):
        chi2 = floats(reference, "chi2")
        # A chi2 near its ndf has a standard deviation of sqrt(2 ndf).
        changes["chi2"] = _change(floats(ours, "chi2"), chi2, pairs, tolerance * np.sqrt(2 * np.maximum(chi2, 1)))
    for name in ("frame", "ndf"):
        if has(ours, name) and has(reference, name):
            values = integers(ours, name), integers(reference, name)
            changes[name] = _Change(values[0][pairs.ours] != values[1][pairs.reference], *values)
    return changes


def _vertex_reference_change(ours: ak.Array, reference: ak.Array, pairs: Pairs, vertex_pairs: Pairs) -> _Change:
    """Row numbers shift when a vertex comes or goes, so they are compared through the pairing of the vertices."""
    named = integers(ours, "vertex"), integers(reference, "vertex")
    new, old = named[0][pairs.ours], named[1][pairs.reference]
    stride = 1 + max(old.max(initial=0), vertex_pairs.reference.max(initial=0))
    paired = np.isin(new * stride + old, vertex_pairs.ours * stride + vertex_pairs.reference)
    return _Change(np.where((new < 0) | (old < 0), new != old, ~paired), *named)


def _vertex_changes(ours: ak.Array, reference: ak.Array, pairs: Pairs, tolerance: float) -> dict[str, _Change]:
    changes = {}
    for axis in (axis for axis in "xyz" if has(ours, axis) and has(reference, axis)):
        stored = has(reference, f"{axis}_error")
        error = floats(reference, f"{axis}_error") if stored else np.full(len(reference), _NOMINAL_LENGTH)
        changes[axis] = _change(floats(ours, axis), floats(reference, axis), pairs, tolerance * error)
    return changes


def _describe(
    tree: str, ours: ak.Array, reference: ak.Array, pairs: Pairs, changes: dict[str, _Change], limit: int
) -> tuple[bool, list[str]]:
    lost, gained = _unpaired(len(reference), pairs.reference), _unpaired(len(ours), pairs.ours)
    moved = np.flatnonzero(np.any([change.moved for change in changes.values()], axis=0))
    counts = ", ".join(f"{name} {change.moved.sum():,}" for name, change in changes.items() if change.moved.any())
    lines = [
        f"{tree}: {len(pairs.ours) - len(moved):,} unchanged, {len(lost):,} lost, {len(gained):,} gained, "
        f"{len(moved):,} moved" + (f" ({counts})" if counts else "")
    ]
    lines += [f"  lost: {_introduce(tree, reference, row)}, of the reference" for row in lost[:limit]]
    lines += [f"  gained: {_introduce(tree, ours, row)}" for row in gained[:limit]]
    for pair in moved[:limit]:
        name, change = next(item for item in changes.items() if item[1].moved[pair])
        row, other = pairs.ours[pair], pairs.reference[pair]
        values = f"{_show(change.ours[row])}, reference {_show(change.reference[other])}"
        lines.append(f"  moved: {place(tree, ours, row)} (reference {other}), {name}: {values}")
    return not (len(lost) or len(gained) or len(moved)), lines


def _unpaired(rows: int, paired: Integers) -> Integers:
    return np.flatnonzero(np.bincount(paired, minlength=rows) == 0)


def _introduce(tree: str, table: ak.Array, row: int) -> str:
    entry = table[row]
    if tree == "vertices":
        return f"{place(tree, table, row)} (z {entry.z:.4f})"
    return f"{place(tree, table, row)} (pt {entry.pt:.3f}, eta {entry.eta:.2f}, {len(entry.hit_index)} hits)"


def _show(value: Any) -> str:
    if isinstance(value, ak.Array):
        return str(value.tolist())
    return f"{value:.8g}" if isinstance(value, float) else str(value)
