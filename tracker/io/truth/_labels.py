"""The form in which every layout hands on which particles made its hits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers
from tracker.errors import TrackerError
from tracker.io.formats._column import Column
from tracker.io.formats._table import Table
from tracker.io.hits._frame_ids import not_whole

Keys = dict[str, Integers]
"""The numbers that identify a particle: `id`, the parts of an ACTS barcode, or podio's `collection` and `id`."""


@dataclass(frozen=True)
class HitLabels:
    """Label `i` names a particle of the hit `hit[i]`. A cluster has a label for each of its particles, or none."""

    hit: Integers
    keys: Keys

    def take(self, rows: NDArray[Any]) -> "HitLabels":
        return HitLabels(self.hit[rows], {name: key[rows] for name, key in self.keys.items()})


def whole_numbers(table: Table, column: str, values: NDArray[Any]) -> Integers:
    if (bad := not_whole(values)) is not None:
        raise TrackerError(f"{table.place}: {table.noun} {column!r} holds {values[bad][0]}, which is no exact id")
    return values.astype(np.int64)


def read_ids(table: Table, column: str) -> Column:
    values, offsets = table.read_all(column)
    return Column(whole_numbers(table, column, values), offsets)


def entries_of(column: Column) -> Integers:
    """Return the entry to which each value belongs."""
    entries = np.arange(column.n_entries)
    return entries if column.offsets is None else np.repeat(entries, np.diff(column.offsets))


def runs(starts: Integers, lengths: Integers) -> tuple[Integers, Integers]:
    """List the rows of all runs `starts[i]:starts[i] + lengths[i]`. Return `i` for each of them, and the row."""
    run = np.repeat(np.arange(len(starts)), lengths)
    return run, np.arange(len(run)) + (starts - np.cumsum(lengths) + lengths)[run]


def equal_pairs(ours: Integers, theirs: Integers) -> tuple[Integers, Integers]:
    """Return all `i` and `j` for which `ours[i] == theirs[j]`, by rising `i`."""
    order = np.argsort(theirs, kind="stable")
    first, end = (np.searchsorted(theirs[order], ours, side) for side in ("left", "right"))
    row, place = runs(first, end - first)
    return row, order[place]
