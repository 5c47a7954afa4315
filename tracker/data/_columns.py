"""Joins and cuts tables that are held as a NumPy array for each column."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Integers, Mask
from tracker.data._results import Columns


def join_rows(tables: Sequence[Columns]) -> Columns:
    """Return the rows of one or more tables in turn, with the columns of the first."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def take_rows(table: Columns, rows: Integers | Mask) -> Columns:
    return {name: column[rows] for name, column in table.items()}
