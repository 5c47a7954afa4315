"""Compares two results within a tolerance, some frames at a time, and counts lost, gained and moved rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.data import Numbering
from tracker.physics import wrap_angle
from tracker.quality._matching import Pairs, pair_tracks, pair_vertices
from tracker.quality._results import (
    ROWS_AT_A_TIME,
    OpenResult,
    Tree,
    floats,
    has,
    integers,
    parameter_errors,
    parameters,
    place,
    rows_among,
)

# A file that stores no errors gets those of a typical silicon tracker: in cm, in rad, and as a share of q/pT.
_NOMINAL_LENGTH, _NOMINAL_ANGLE, _NOMINAL_MOMENTUM = 0.005, 0.001, 0.01


@dataclass(frozen=True)
class _Change:
    """A change marks the pairs in which one field moved, and has that field's values for every row of both trees."""

    moved: Mask
    ours: Any
    reference: Any


@dataclass(frozen=True)
class _Part:
    """A part has the `rows` of a tree that lie in some frames, which are its `own`, or in the frames around them."""

    rows: Integers
    table: ak.Array
    own: Mask

    @classmethod
    def of(cls, tree: Tree, ids: Integers, around: Integers) -> Self:
        rows = tree.rows_in(around)
        table = tree.take(rows)
        return cls(rows, table, np.isin(integers(table, "frame"), ids))

    def unpaired(self, paired: Integers) -> Integers:
        return np.flatnonzero(self.own & (np.bincount(paired, minlength=len(self.rows)) == 0))


def tolerant_differences(
    ours: OpenResult, reference: OpenResult, tolerance: float, limit: int
) -> tuple[bool, list[str]]:
    """Return whether the results agree within `tolerance` standard errors, and the lines of the report."""
    track_trees = [ours.tracks, reference.tracks]
    vertex_trees = [tree for tree in (ours.vertices, reference.vertices) if tree and has(tree, "frame", "z")]
    with_vertices = len(vertex_trees) == 2
    tracks, vertices = _Tally("tracks", limit), _Tally("vertices", limit)
    numbering = Numbering.of(integers(ours.frames, "frame")) if has(ours.frames, "frame") else Numbering()
    for ids, around in _runs_of_frames(track_trees + vertex_trees):
        new, old = (_Part.of(tree, ids, around) for tree in track_trees)
        pairs, same_hits = pair_tracks(new.table, old.table)
        one, other = integers(new.table, "frame")[pairs.ours], integers(old.table, "frame")[pairs.reference]
        near = (one == other) | numbering.follows(one, other) | numbering.follows(other, one)
        pairs = Pairs(pairs.ours[near], pairs.reference[near])
        changes = {"hit_index": _Change(~same_hits[near], new.table.hit_index, old.table.hit_index)}
        changes |= _track_changes(new.table, old.table, pairs, tolerance)
        if with_vertices:
            new_vertices, old_vertices = (_Part.of(tree, ids, around) for tree in vertex_trees)
            vertex_pairs = pair_vertices(new_vertices.table, old_vertices.table)
            moves = _vertex_changes(new_vertices.table, old_vertices.table, vertex_pairs, tolerance)
            vertices.add(new_vertices, old_vertices, vertex_pairs, moves)
            if has(new.table, "vertex") and has(old.table, "vertex"):
                in_trees = Pairs(new_vertices.rows[vertex_pairs.ours], old_vertices.rows[vertex_pairs.reference])
                changes["vertex"] = _vertex_reference_change(new.table, old.table, pairs, in_trees)
        tracks.add(new, old, pairs, changes)
    vertex_lines = vertices.lines() if with_vertices else ["vertices: not compared, since a file has none"]
    return tracks.agrees and vertices.agrees, tracks.lines() + vertex_lines


def _runs_of_frames(trees: list[Tree]) -> Iterator[tuple[Integers, Integers]]:
    """Yield the frame ids in rising order, in runs that have about ROWS_AT_A_TIME rows in all trees together.

    Each run comes again with two more frames on each side. A continuous readout may put a track into the next frame,
    where it has rivals from the one after.
    """
    counted = [np.unique(ids, return_counts=True) for tree in trees for ids in tree.frame_ids()]
    if counted:
        ids, position = np.unique(np.concatenate([ids for ids, _ in counted]), return_inverse=True)
        rows = np.cumsum(np.bincount(position, np.concatenate([counts for _, counts in counted])))
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(rows // ROWS_AT_A_TIME)) + 1, len(ids)]):
            yield ids[start:stop], ids[max(start - 2, 0) : stop + 2]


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
    paired = np.append(vertex_pairs.reference, -1)[rows_among(new, vertex_pairs.ours)] == old
    return _Change(np.where((new < 0) | (old < 0), new != old, ~paired), *named)


def _vertex_changes(ours: ak.Array, reference: ak.Array, pairs: Pairs, tolerance: float) -> dict[str, _Change]:
    changes = {}
    for axis in (axis for axis in "xyz" if has(ours, axis) and has(reference, axis)):
        stored = has(reference, f"{axis}_error")
        error = floats(reference, f"{axis}_error") if stored else np.full(len(reference), _NOMINAL_LENGTH)
        changes[axis] = _change(floats(ours, axis), floats(reference, axis), pairs, tolerance * error)
    return changes


class _Tally:
    """Counts the fates of one tree's rows, and keeps a line for the first `limit` rows of each fate."""

    def __init__(self, tree: str, limit: int) -> None:
        self._tree, self._limit = tree, limit
        self._counts = dict.fromkeys(("unchanged", "lost", "gained", "moved"), 0)
        self._causes: Counter[str] = Counter()
        self._named: dict[str, list[tuple[int, str]]] = {"lost": [], "gained": [], "moved": []}

    def add(self, new: _Part, old: _Part, pairs: Pairs, changes: dict[str, _Change]) -> None:
        own = new.own[pairs.ours]
        moved = np.flatnonzero(own & np.any([change.moved for change in changes.values()], axis=0))
        self._counts["unchanged"] += int(own.sum()) - len(moved)
        self._causes.update({name: int(np.sum(change.moved & own)) for name, change in changes.items()})

        def name(fate: str, part: _Part, rows: Integers, details: list[str]) -> None:
            self._counts[fate] += len(rows)
            named = self._named[fate]
            for row, detail in zip(rows.tolist(), details, strict=False):
                named.append(
                    (part.rows[row], f"  {fate}: {place(self._tree, part.table[row], part.rows[row])} {detail}")
                )
            self._named[fate] = sorted(named)[: self._limit]

        def move(pair: int) -> str:
            field, change = next(item for item in changes.items() if item[1].moved[pair])
            row, other = pairs.ours[pair], pairs.reference[pair]
            values = f"{_show(change.ours[row])}, reference {_show(change.reference[other])}"
            return f"(reference {old.rows[other]}), {field}: {values}"

        lost, gained = old.unpaired(pairs.reference), new.unpaired(pairs.ours)
        name("lost", old, lost, [f"{self._introduce(old.table[r])}, of the reference" for r in lost[: self._limit]])
        name("gained", new, gained, [self._introduce(new.table[row]) for row in gained[: self._limit]])
        name("moved", new, pairs.ours[moved], [move(pair) for pair in moved[: self._limit]])

    @property
    def agrees(self) -> bool:
        return not any(self._counts[fate] for fate in self._named)

    def lines(self) -> list[str]:
        counts = ", ".join(f"{count:,} {fate}" for fate, count in self._counts.items())
        causes = ", ".join(f"{name} {count:,}" for name, count in self._causes.items() if count)
        named = (line for lines in self._named.values() for _, line in lines)
        return [f"{self._tree}: {counts}" + (f" ({causes})" if causes else ""), *named]

    def _introduce(self, entry: ak.Record) -> str:
        if self._tree == "vertices":
            return f"(z {entry.z:.4f})"
        pt = f"pt {entry.pt:.3f}, " if entry.charge else ""  # The charge 0 marks a pT that was only assumed.
        return f"({pt}eta {entry.eta:.2f}, {len(entry.hit_index)} hits)"


def _show(value: Any) -> str:
    if isinstance(value, ak.Array):
        return str(value.tolist())
    return f"{value:.8g}" if isinstance(value, float) else str(value)
