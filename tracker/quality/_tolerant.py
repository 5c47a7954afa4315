"""Comparison of two results that may differ a little: lost, gained and moved tracks and vertices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from tracker.quality._exact import place
from tracker.quality._pairing import Pairs, pair_tracks, pair_vertices
from tracker.quality._tables import (
    Floats,
    Integers,
    Mask,
    floats,
    has,
    integers,
    parameter_errors,
    parameters,
    wrap_angle,
)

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
