"""The `used` and `vertices` of a call of a stage function, and how the array that it returns remembers them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import FRAME_VERTICES, GIVEN_VERTICES, IS_ROW_USED
from tracker.errors import TrackerError
from tracker.pipeline import Span
from tracker.runtime import Buffer, dtype_of
from tracker.stages._given import ArrayLike, Given, InputHits, Integers, arrays_in

# Awkward saves and pickles no attribute whose name starts with @. The other one says what is then lost.
_REMEMBERED, _NAMED = "@tracker context", "tracker arguments"


@dataclass(frozen=True)
class _Argument:
    """A copy, in the user's own labels."""

    frames: Integers
    """The ids of those that it is for."""
    labels: Integers
    """Hit indices, or the frame of each vertex."""
    records: NDArray[Any] | None = None
    is_default: bool = False

    def is_for(self, ids: Integers) -> bool:
        return np.array_equal(ids, self.frames) or bool(np.isin(ids, self.frames).all())


class Context:
    """What a call names, or else what its given array remembers. That may be of more frames than the call has."""

    def __init__(self, hits: InputHits, given: Given | None = None) -> None:
        self._hits, self._given = hits, given
        self._arguments: dict[str, _Argument] = {}
        self.is_used: NDArray[np.bool_] | None = None
        """For each row."""
        self._vertices: NDArray[Any] | None = None

    def take_used(self, used: ArrayLike | None) -> None:
        hits, argument = self._hits, self._remembered("used") if used is None else None
        if used is not None:
            rows = np.concatenate([hits.rows_in(Given("used", part))[0] for part in arrays_in(used)])
            argument = _Argument(hits.frames.ids.copy(), hits.frames.indices(rows)) if len(rows) else None
        elif argument:
            rows = hits.find_rows(argument.labels)
        if argument:
            flags = np.zeros(len(hits.frames.x) + 1, np.bool_)  # the last for hits that are not there
            flags[rows] = True
            self._arguments["used"], self.is_used = argument, flags[:-1]

    def take_vertices(self, vertices: ArrayLike | None, is_default: bool = False) -> bool:
        """False if there are none, and none are remembered."""
        argument = self._remembered("vertices") if vertices is None else self._read(vertices, is_default)
        if not argument or argument.records is None:
            return False
        frames, records = self._hits.find_frames(argument.labels), argument.records
        order = np.lexsort((records["variance"], records["z"], frames))
        self._arguments["vertices"], self._vertices = argument, records.take(order)
        self._first_vertex = np.searchsorted(frames[order], np.arange(len(self._hits.frames) + 1))
        return True

    def uploads(self, span: Span, has_vertices: bool) -> dict[Buffer, NDArray[Any]]:
        tables: dict[Buffer, NDArray[Any]] = {}
        if self.is_used is not None:
            tables[IS_ROW_USED] = self.is_used[slice(*self._hits.frames.offsets[[span.start, span.stop]])]
        if has_vertices:
            assert self._vertices is not None
            edges = self._first_vertex[span.start : span.stop + 1]
            ranges = tables[FRAME_VERTICES] = np.empty(len(edges) - 1, dtype_of(FRAME_VERTICES.row))
            ranges["begin"], ranges["end"] = edges[:-1] - edges[0], edges[1:] - edges[0]
            tables[GIVEN_VERTICES] = self._vertices[edges[0] : edges[-1]]
        return tables

    @property
    def attrs(self) -> dict[str, Any]:
        """For an array that is to remember it."""
        named = [name for name, argument in self._arguments.items() if not argument.is_default]
        return {_REMEMBERED: dict(self._arguments), _NAMED: named}

    def _remembered(self, name: str) -> _Argument | None:
        if not (given := self._given):
            return None
        first: _Argument | None
        first, *others = (part.attrs.get(_REMEMBERED, {}).get(name) for part in given.parts)
        if not any(name in part.attrs.get(_NAMED, ()) for part in given.parts):
            return first if first and first.is_for(self._hits.frames.ids) else None
        if not first and not others:
            raise TrackerError(f"{given.name} were made with `{name}`, which was not saved with them; give it again")
        frames = given.numbers("frame", np.int64) if "frame" in given else self._hits.frames.ids
        if not first or not all(_are_equal(first, other) for other in others) or not self._covers(first, frames):
            raise TrackerError(f"{given.name} were not all made with the same `{name}`; give the one that is meant")
        return first

    def _covers(self, argument: _Argument, frames: Integers) -> bool:
        return argument.is_for(self._hits.frames.ids) or argument.is_for(frames)

    def _read(self, vertices: ArrayLike, is_default: bool) -> _Argument:
        given = Given("vertices", vertices)
        ids, error = given.numbers("frame", np.int64).copy(), given.finite("z_error", 0.0, np.float64)
        given.require(self._hits.find_frames(ids) >= 0, "there is no frame {}", of=ids)
        given.require(error >= 0, "z_error is {}", of=error)
        records = np.empty(len(given), dtype_of(GIVEN_VERTICES.row))
        records["z"], records["variance"] = given.finite("z"), error**2
        records["points"] = given.finite("n_triplets", 1.0)
        return _Argument(self._hits.frames.ids.copy(), ids, records, is_default)


def _are_equal(first: _Argument, other: _Argument | None) -> bool:
    return other is not None and all(map(np.array_equal, vars(first).values(), vars(other).values()))
