"""The `used` hits and the `vertices` of a call of a stage function, and how the returned array remembers them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import FRAME_VERTICES, GIVEN_VERTICES, IS_ROW_USED
from tracker.arrays import Integers, Mask
from tracker.errors import TrackerError
from tracker.pipeline import Span
from tracker.runtime import Buffer, dtype_of
from tracker.stages._input_hits import InputHits
from tracker.stages._user_array import ArrayLike, UserArray, arrays_in

# These are keys of an array's `attrs`. The first holds the arguments, and awkward neither saves nor pickles it, because
# it starts with @. The second lists the arguments that the user gave, so that an array knows what it has lost.
_REMEMBERED, _NAMED = "@tracker context", "tracker arguments"


@dataclass(frozen=True)
class _Argument:
    """A copy of `used` or of `vertices`. It has hit indices and frame ids, so it also suits a part of the hits."""

    frames: Integers
    """The call that it was given to had the frames with these ids."""
    labels: Integers
    """These are the indices of the used hits, or the frame id of each vertex."""
    vertices: NDArray[Any] | None = None
    """These records of the kernels are sorted by frame id, z and variance."""
    is_default: bool = False

    def is_for(self, ids: Integers) -> bool:
        return np.array_equal(ids, self.frames) or bool(np.isin(ids, self.frames).all())


class Context:
    """Takes `used` and `vertices` from the call, or else from what the array of the stage before remembers."""

    def __init__(self, hits: InputHits, given: UserArray | None = None) -> None:
        self._hits, self._given = hits, given
        self._arguments: dict[str, _Argument] = {}
        self.is_used: Mask | None = None
        """This has a flag for each row of the input, or is None if no hit is used."""
        self._vertices: NDArray[Any] | None = None

    def take_used(self, used: ArrayLike | None) -> None:
        hits, argument = self._hits, self._remembered("used") if used is None else None
        if used is not None:
            rows = np.concatenate([hits.rows_in(UserArray("used", part))[0] for part in arrays_in(used)])
            argument = _Argument(hits.frames.ids.copy(), hits.frames.indices(rows)) if len(rows) else None
        elif argument:
            rows = hits.find_rows(argument.labels)
        if argument:
            flags = np.zeros(len(hits.frames.x) + 1, np.bool_)  # The last flag takes hits of frames that are not here.
            flags[rows] = True
            self._arguments["used"], self.is_used = argument, flags[:-1]

    def take_vertices(self, vertices: ArrayLike | None, is_default: bool = False) -> bool:
        """Return False if no vertices are given and none are remembered."""
        argument = self._remembered("vertices") if vertices is None else self._read_vertices(vertices, is_default)
        if not argument or argument.vertices is None:
            return False
        frames = self._hits.find_frames(argument.labels)
        order = np.argsort(frames, kind="stable")
        self._arguments["vertices"], self._vertices = argument, argument.vertices.take(order)
        self._first_vertex = np.searchsorted(frames[order], np.arange(len(self._hits.frames) + 1))
        return True

    def uploads(self, span: Span, has_vertices: bool) -> dict[Buffer, NDArray[Any]]:
        """Return the tables that tell one batch its used hits and its vertices."""
        tables: dict[Buffer, NDArray[Any]] = {}
        if self.is_used is not None:
            rows = self._hits.rows_of(span)
            tables[IS_ROW_USED] = self.is_used[rows.start : rows.stop]
        if has_vertices:
            assert self._vertices is not None
            edges = self._first_vertex[span.start : span.stop + 1]
            ranges = tables[FRAME_VERTICES] = np.empty(len(edges) - 1, dtype_of(FRAME_VERTICES.row))
            ranges["begin"], ranges["end"] = edges[:-1] - edges[0], edges[1:] - edges[0]
            tables[GIVEN_VERTICES] = self._vertices[edges[0] : edges[-1]]
        return tables

    @property
    def attrs(self) -> dict[str, Any]:
        """Return the `attrs` with which an awkward array remembers this context."""
        named = [name for name, argument in self._arguments.items() if not argument.is_default]
        return {_REMEMBERED: dict(self._arguments), _NAMED: named}

    def _remembered(self, name: str) -> _Argument | None:
        """Return the argument with which the given array was made. One that the user named must not be lost."""
        if not (given := self._given):
            return None
        first: _Argument | None
        first, *others = (part.attrs.get(_REMEMBERED, {}).get(name) for part in given.parts)
        ids = self._hits.frames.ids
        if not any(name in part.attrs.get(_NAMED, ()) for part in given.parts):
            return first if first and first.is_for(ids) else None
        if not first and not others:
            raise TrackerError(f"{given.name} were made with `{name}`, which was not saved with them; give it again")
        frames = given.numbers("frame", np.int64) if "frame" in given else ids
        is_same = first is not None and all(_are_equal(first, other) for other in others)
        if not (first and is_same and (first.is_for(ids) or first.is_for(frames))):
            raise TrackerError(f"{given.name} were not all made with the same `{name}`; give the one that is meant")
        return first

    def _read_vertices(self, vertices: ArrayLike, is_default: bool) -> _Argument:
        given = UserArray("vertices", vertices)
        ids, error = given.numbers("frame", np.int64), given.finite("z_error", 0.0, np.float64)
        given.require(self._hits.find_frames(ids) >= 0, "there is no frame {}", of=ids)
        given.require(error >= 0, "z_error is {}", of=error)
        records = np.empty(len(given), dtype_of(GIVEN_VERTICES.row))
        records["z"], records["variance"] = given.finite("z"), error**2
        records["points"] = given.finite("n_triplets", 1.0)
        order = np.lexsort((records["variance"], records["z"], ids))
        return _Argument(self._hits.frames.ids.copy(), ids.take(order), records.take(order), is_default)


def _are_equal(first: _Argument, other: _Argument | None) -> bool:
    return other is not None and all(map(np.array_equal, vars(first).values(), vars(other).values()))
