"""Spares a chain of stage functions converting and checking the same hits in every call.

Each engine remembers the hits of its last call, for as long as the user's array exists. NumPy lets users change an
array in place, so a copy of its bytes is kept too, and the hits are used again only if every byte is still the same.
"""

import warnings
import weakref
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.detector import check_modules
from tracker.io import frames_from_array
from tracker.pipeline import Engine
from tracker.stages._input_hits import InputHits


class _LastHits(NamedTuple):
    layout: weakref.ref[ak.contents.Content]
    buffers: list[NDArray[Any]]
    """These are views of the user's memory."""
    copies: list[bytearray]
    hits: InputHits


_last: weakref.WeakKeyDictionary[Engine, _LastHits] = weakref.WeakKeyDictionary()


def input_hits(engine: Engine, array: ak.Array) -> InputHits:
    """Return the array's hits, converted, checked and prepared for the engine's index."""
    last = _last.get(engine)
    is_same_array = last and isinstance(array, ak.Array) and last.layout() is array.layout
    # A bytearray is compared with any contiguous memory byte by byte, and without a temporary array.
    if last and is_same_array and last.copies == [buffer.data for buffer in last.buffers]:
        return last.hits
    _last.pop(engine, None)
    frames = frames_from_array(array, engine.config)
    if lacking := check_modules(frames, engine.config):
        warnings.warn(lacking, stacklevel=1)
    hits = InputHits(engine.prepare(frames))
    buffers: list[NDArray[Any]] = []
    if _collect_buffers(array.layout, buffers):
        layout = weakref.ref(array.layout, partial(_forget, weakref.ref(engine)))
        _last[engine] = _LastHits(layout, buffers, [bytearray(buffer.data) for buffer in buffers], hits)
    return hits


def _collect_buffers(layout: ak.contents.Content, buffers: list[NDArray[Any]]) -> bool:
    """Append all the memory that the layout's values depend on.

    Return False unless it has only records, lists and contiguous numbers, as `read_hits` and slices of its frames do.
    """
    if isinstance(layout, ak.contents.RecordArray):
        return all(_collect_buffers(layout.content(field), buffers) for field in layout.fields)
    is_lists = isinstance(layout, ak.contents.ListOffsetArray)
    own = layout.offsets.data if is_lists else layout.data if isinstance(layout, ak.contents.NumpyArray) else None
    if not (isinstance(own, np.ndarray) and own.flags.c_contiguous and own.dtype.kind in "biuf"):
        return False
    buffers.append(own)
    return not is_lists or _collect_buffers(layout.content[own[0] : own[-1]], buffers)


def _forget(engine: weakref.ref[Engine], _layout: object) -> None:
    if own := engine():
        _last.pop(own, None)
