"""The hits of an awkward array as `Frames`, and the hits of a file as such an array."""

from __future__ import annotations

import os
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.config import Config, LabelField
from tracker.data import OPTIONAL_HIT_COLUMNS, Frames, Numbering
from tracker.errors import TrackerError
from tracker.io.formats._column import Column, to_column, to_lists
from tracker.io.hits._conversion import Conversion
from tracker.io.hits._frame_ids import not_whole
from tracker.io.hits._framing import RawHits, align
from tracker.io.hits._hits import open_hits
from tracker.io.hits._layouts import LayerRule
from tracker.io.hits._missed_layers import missed_layers
from tracker.io.hits._plausibility import CheckedHits, misreading

_SOURCE = "the hits array"
_OPTIONAL = [*(column.name for column in OPTIONAL_HIT_COLUMNS), "hit_index"]
_FIELDS = {"x": "x", "y": "y", "z": "z", "label0": "layer"} | {name: name for name in _OPTIONAL}
_BY_NUMBER = LayerRule((LabelField("layer"),))


def read_hits(path: str | os.PathLike[str], config: Config) -> ak.Array:
    """Read all hits of a file or URL: one entry per frame, with the lists `x`, `y`, `z` (cm) and `layer`.

    `layer` is -1 for a hit on no layer of the config. The optional columns, such as `sensor_phi` and `module`, are
    there if the file has them. `frame` and `hit_index` are there if they differ from the position in the array.
    If a frame is bad, `fault` gives the reason.

    >>> hits = read_hits("hits.root", load_config("its2"))
    >>> hits[0].x
    """
    with open_hits(path, config) as source:
        frames = source.convert(source.source.first_rows(None))
    lists = frames.columns
    if frames.hit_index is not None:
        lists["hit_index"] = frames.hit_index
    fields = {name: to_lists(Column(values, frames.offsets)) for name, values in lists.items()}
    if not np.array_equal(frames.ids, np.arange(len(frames))):
        fields["frame"] = ak.Array(frames.ids)
    if frames.faults:
        fields["fault"] = ak.Array([frames.faults.get(number, "") for number in range(len(frames))])
    return ak.zip(fields, depth_limit=1)


def frames_from_array(hits: ak.Array, config: Config) -> Frames:
    """Take an array like that of `read_hits`, or lists of records. The `[input]` table's mapping is for files only."""
    if not isinstance(hits, ak.Array):
        advice = "; read_hits reads a file" if isinstance(hits, str | os.PathLike) else ""
        advice = "; keep one frame with hits[i : i + 1]" if isinstance(hits, ak.Record) else advice
        raise TrackerError(f"hits must be an awkward array with one entry per frame, not {type(hits).__name__}{advice}")
    columns = {}
    for role, name in _FIELDS.items():
        if name in hits.fields:
            columns[role] = _column(hits, name)
            if columns[role].offsets is None:
                raise TrackerError(f"{_SOURCE}: field {name!r} must hold a list for each frame")
        elif role not in _OPTIONAL:
            raise TrackerError(f"{_SOURCE}: there is no field {name!r}; it has {', '.join(hits.fields) or 'none'}")
    faults = {}
    if "fault" in hits.fields:
        faults = {number: str(cause) for number, cause in enumerate(hits["fault"].tolist()) if cause}
    offsets, values = align(columns, _FIELDS, faults)
    index = _whole(values.pop("hit_index"), "hit_index") if "hit_index" in values else None
    ids, numbering = _ids(hits)
    rows = RawHits(ids, offsets, values, hit_index=index, faults=faults, numbering=numbering)
    if config.input.check:
        _check_geometry(CheckedHits.of(rows, "cm", _BY_NUMBER), config)
    return Conversion(rows, _FIELDS.__getitem__).frames(_SOURCE, "cm", _BY_NUMBER, config.layers, allow_no_layer=True)


def _check_geometry(checked: CheckedHits, config: Config) -> None:
    if found := misreading(checked, config.layers):
        raise TrackerError(f"{_SOURCE}: {found[0]}. An array must be in cm, with layers counted from 0")
    if cause := missed_layers(checked, config.layers):
        raise TrackerError(
            f"{_SOURCE}: {cause}. Correct those layers, or set input.check to False to leave their hits untracked"
        )


def _column(hits: ak.Array, name: str) -> Column:
    try:
        return to_column(hits[name])
    except ValueError as error:
        raise TrackerError(f"{_SOURCE}: field {name!r} {error}") from None


def _whole(values: NDArray[Any], name: str) -> NDArray[np.int64]:
    if not_whole(values) is not None:
        raise TrackerError(f"{_SOURCE}: field {name!r} must hold whole numbers")
    return np.ascontiguousarray(values, np.int64)


def _ids(hits: ak.Array) -> tuple[NDArray[np.int64], Numbering]:
    ids = np.arange(len(hits), dtype=np.int64)
    if "frame" not in hits.fields:
        return ids, Numbering()
    values, offsets = _column(hits, "frame")
    if offsets is None:
        ids = _whole(values, "frame")
        return ids, Numbering.of(ids)
    # Zipping has given each hit the id, and an empty frame none.
    filled = np.diff(offsets) > 0
    ids[filled] = _whole(values[offsets[:-1][filled]], "frame")
    return ids, Numbering.of(ids[filled])
