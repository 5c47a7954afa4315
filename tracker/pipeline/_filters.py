"""Users' filters: the columns that they are shown, and the check of what they return."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from tracker.algorithm import COLUMN_BUFFERS, FilterPlace, hit_field
from tracker.data import OPTIONAL_HIT_COLUMNS, Frames
from tracker.errors import TrackerError
from tracker.pipeline._batches import Span
from tracker.runtime import OnCall, Workspace

Filter = Callable[[Mapping[str, Any]], Any]
FILTERED_TABLES = ("tracklets", "cells", "roads")
_PADDING = {column.name: -1 if column.kind == "id" else np.nan for column in OPTIONAL_HIT_COLUMNS}


class Filters:
    def __init__(self, functions: Mapping[str, Filter] | None) -> None:
        if not isinstance(functions, Mapping | None):
            raise TrackerError(f"filters must be a mapping such as {{'tracklets': keep}}, not {functions!r}")
        self.functions = dict(functions or {})
        for table, function in self.functions.items():
            if table not in FILTERED_TABLES:
                raise TrackerError(f"filters: there is no table {table!r}; there are {', '.join(FILTERED_TABLES)}")
            if not callable(function):
                raise TrackerError(f"filters: that of {table} must be a function, not {function!r}")
        self._callers: set[int] = set()

    def refuse_from_within(self, what: str) -> None:
        """Raise if a filter calls its own pipeline, which would wait for ever for that filter to return."""
        if threading.get_ident() in self._callers:
            raise TrackerError(f"a filter cannot {what} its own pipeline; to end the run, raise an exception")

    def for_batch(self, frames: Frames, span: Span, xp: Any) -> OnCall | None:
        return partial(self._call, _Labels(frames, span, xp)) if self.functions else None

    def _call(self, labels: "_Labels", place: FilterPlace, rows: slice, workspace: Workspace) -> None:
        name, count = place.table.name, rows.stop - rows.start
        self._callers.add(threading.get_ident())
        try:
            mask = self.functions[name](Rows(labels, place, rows, workspace))
        except Exception as error:
            error.add_note(f"raised by the filter of {name}, in pass {place.pass_number}")
            raise
        finally:
            self._callers.discard(threading.get_ident())
        if not isinstance(mask, labels.xp.ndarray | np.ndarray) or mask.dtype != np.bool_:
            kind = f"an array of {mask.dtype}" if hasattr(mask, "dtype") and mask.ndim else type(mask).__name__
            raise TrackerError(f"the filter of {name} must return a {labels.xp.__name__} array of bool, not {kind}")
        if mask.shape != (count,):
            raise TrackerError(
                f"the filter of {name} must return one value for each of its {count} rows, not {mask.shape}"
            )
        workspace.column(place.keep)[rows] = labels.xp.asarray(mask)


class _Labels:
    """What the input calls the frames and hits of one batch, on the device."""

    def __init__(self, frames: Frames, span: Span, xp: Any) -> None:
        self._frames, self._span, self.xp = frames, span, xp
        self.optional_columns = list(frames.optional)

    @cached_property
    def frames(self) -> Any:
        return self.xp.asarray(self._frames.ids[self._span.start : self._span.stop])

    @cached_property
    def hits(self) -> Any:
        offsets = self._frames.offsets
        return self.xp.asarray(self._frames.indices(np.arange(offsets[self._span.start], offsets[self._span.stop])))


class Rows(Mapping[str, Any]):
    """Some rows of a table. A column is taken from the buffers when it is asked for.

    Each row has several hits, so their columns have two dimensions. Roads differ in length, and are padded.
    """

    def __init__(self, labels: _Labels, place: FilterPlace, rows: slice, workspace: Workspace) -> None:
        self._labels, self._place, self._rows, self._buffers = labels, place, rows, workspace
        self._columns: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        table = self._place.table
        of_hits = ["hit_index", "layer", "x", "y", "z", *self._labels.optional_columns]
        return iter(["frame", "pass_number", "slice", *of_hits, *table.columns, *table.more])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            column = self._column(name)
            if isinstance(column, np.ndarray):
                column.flags.writeable = False
            elif column.base is not None:
                # CuPy has no read-only arrays, and what a filter wrote to a view would change the tracks.
                column = column.copy()
            self._columns[name] = column
        return self._columns[name]

    def _column(self, name: str) -> Any:
        table, xp, count = self._place.table, self._labels.xp, self._rows.stop - self._rows.start
        if name in table.columns:
            return self._buffers.column(table.buffer, table.columns[name])[self._rows]
        if name in table.more:
            return table.more[name](self._buffers, self._rows)
        if name in self._labels.optional_columns:
            return self._padded(self._buffers.column(COLUMN_BUFFERS[name])[self._of_hits("row")], _PADDING[name])
        match name:
            case "frame":
                return self._labels.frames[hit_field(self._buffers, self._hits[:, 0], "frame")]
            case "pass_number":
                return xp.full(count, self._place.pass_number, np.int16)
            case "slice":
                return xp.full(count, self._place.slice_number, np.int16)
            case "hit_index":
                return self._padded(self._labels.hits[self._of_hits("row")], -1)
            case "layer":
                return self._padded(self._of_hits(name).astype(np.int16), -1)
            case "x" | "y" | "z":
                return self._padded(self._of_hits(name), np.nan)
        raise KeyError(f"{table.name} have no column {name!r}; they have {', '.join(self)}")

    @cached_property
    def _hits(self) -> Any:
        return self._place.table.hits(self._buffers, self._rows, self._labels.xp)

    def _of_hits(self, name: str) -> Any:
        return hit_field(self._buffers, self._labels.xp.where(self._hits < 0, self._hits[:, :1], self._hits), name)

    def _padded(self, values: Any, padding: float) -> Any:
        return self._labels.xp.where(self._hits < 0, values.dtype.type(padding), values)
