"""Comparison of two trees, bit for bit."""

from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.quality._tables import Mask, has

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
