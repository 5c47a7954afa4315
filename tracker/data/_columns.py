"""Joins and cuts tables that are held as a NumPy array for each column."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Integers, Mask
from tracker.data._results import RESULT_TABLES, Columns


def join_rows(tables: Sequence[Columns]) -> Columns:
    """Return the rows of one or more tables in turn, with the columns of the first."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def take_rows(table: Columns, rows: Integers | Mask) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def take_entries(table: str, columns: Columns, rows: Integers) -> Columns:
    """Return these entries of one of the RESULT_TABLES, each with the values of its lists."""
    places = {}
    for column in RESULT_TABLES[table].columns:
        if column.is_list:
            counts = columns[column.counter].take(rows)
            shifts = np.cumsum(columns[column.counter]).take(rows) - np.cumsum(counts)
            places[column.name] = np.repeat(shifts, counts) + np.arange(counts.sum())
    return {name: values.take(places.get(name, rows), axis=0) for name, values in columns.items()}
