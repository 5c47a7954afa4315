"""Reads the hits of tracks, of which a tracks file holds only the indices, and checks that they are the right ones."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import awkward as ak
import numpy as np

from tracker.analysis._frames import frame_rows
from tracker.analysis._result import StoredResult, branch, column, stored_parts
from tracker.analysis._tracks import blocks_of
from tracker.arrays import Integers, Mask
from tracker.config import Config
from tracker.data import NO_LAYER, Frames
from tracker.detector import in_accepted_depth
from tracker.errors import TrackerError
from tracker.io import (
    PathName,
    UsedHits,
    as_aligned,
    frames_from_array,
    misfit,
    module_ids,
    offsets_of,
    open_hits,
    stated_errors,
)
from tracker.pipeline import Result

HitsSource: TypeAlias = ak.Array | PathName | Sequence[PathName]
Visitor = Callable[[Frames, Config, Integers, Integers], None]
"""It gets some hits with their config, the rows of those that tracks use, and the places of these among all uses."""


def own_hits(result: Result, function: str) -> HitsSource:
    """Return the hits that a result holds, or the files that it names. `function` is the caller's name."""
    if result.hits is not None:
        return result.hits
    if isinstance(result, StoredResult) and result.inputs:
        return [entry["name"] for entry in result.inputs]
    raise TrackerError(
        f"{function} needs the hits that were reconstructed, but the result neither holds nor names them"
    )


def used_hits(result: Result, hits: HitsSource | None, function: str, visit: Visitor | None = None) -> UsedHits:
    """Return the hits of all tracks, as the input has them. `function` is the caller's name."""
    hits = own_hits(result, function) if hits is None else hits
    blocks, n_layers = blocks_of(result), len(result.config.layers)
    if any(len(config.layers) != n_layers for config, _ in blocks):
        raise TrackerError("hadd has joined tracks of detectors with different layers; use each tracks file by itself")
    lists = branch(result.tracks, "hit_index")
    sizes = ak.to_numpy(ak.num(lists))
    index = np.asarray(ak.to_numpy(ak.flatten(lists)), np.int64)
    used, frame_size = look_up(sizes, index, chunks_of(hits, result), visit)
    has_sizes = "n_hits" in result.frames.fields and len(result.frames)
    own_size = column(result.frames, "n_hits", np.int64)[frame_rows(result)] if has_sizes else None

    first_use = offsets_of(sizes)
    for config, rows in blocks:
        track = np.repeat(np.arange(len(rows)), sizes[rows])
        uses = np.arange(len(track)) + (first_use[rows] - offsets_of(sizes[rows])[:-1])[track]
        own = used.take(uses)._replace(track=track)
        is_wrong = ~_is_on_layer(*as_aligned(own, config), config)
        # In a continuous readout, a hit may lie in the frame after its track's.
        if own_size is not None and not config.readout.continuous:
            is_wrong |= frame_size[uses] != own_size[rows[track]]
        cause = "is missing, off its layer, or in a frame of another size"
        wrong = (f"hit {own.hit_index[use]} of track {rows[track[use]]} {cause}" for use in np.flatnonzero(is_wrong))
        if found := next(wrong, None) or misfit(result.tracks[rows], own, config):
            raise TrackerError(
                f"these are not the hits that were reconstructed: {found}. Give those, or a copy of them"
            )
    return used


def look_up(
    sizes: Integers, index: Integers, chunks: Iterator[tuple[Frames, Config, Integers]], visit: Visitor | None
) -> tuple[UsedHits, Integers]:
    """Find the hits of tracks of these `sizes`, and the size of each hit's frame. A missing hit has no layer."""
    count, order = len(index), np.argsort(index, kind="stable")
    position, error = np.zeros((count, 3), np.float32), np.zeros(count, np.float32)
    layer, frame_size, rising = np.full(count, NO_LAYER, np.int16), np.zeros(count, np.int64), index[order]
    module = np.full(count, -1)
    for frames, config, own in chunks:
        by_index = np.argsort(own, kind="stable")
        uses = order[slice(*np.searchsorted(rising, [own.min(), own.max() + 1]))]
        row = by_index[np.searchsorted(own[by_index], index[uses])]
        uses, row = uses[own[row] == index[uses]], row[own[row] == index[uses]]
        position[uses] = np.stack([frames.x[row], frames.y[row], frames.z[row]], axis=1)
        layer[uses], error[uses] = frames.layer[row], stated_errors(frames)[row]
        frame_size[uses] = np.diff(frames.offsets)[np.searchsorted(frames.offsets, row, "right") - 1]
        module[uses] = module_ids(frames)[row]
        if visit:
            visit(frames, config, row, uses)
    return UsedHits(np.repeat(np.arange(len(sizes)), sizes), index, position, layer, error, module), frame_size


def _is_on_layer(used: UsedHits, slack: float, config: Config) -> Mask:
    """A hit that was just on its layer stays there, although a copy has rounded its position."""
    if slack:  # The hits could not be aligned, so it is not known where they were.
        return np.asarray(used.layer != NO_LAYER)
    x, y, z = used.position.T
    on_layer = [in_accepted_depth(np.hypot(x, y) + off, z + off, used.layer, config.layers) for off in (0, -0.01, 0.01)]
    return np.asarray(np.any(on_layer, axis=0))


def chunks_of(hits: HitsSource, result: Result) -> Iterator[tuple[Frames, Config, Integers]]:
    """Yield the chunks that have hits, with the index of each hit. Indices run on from one file to the next."""
    if isinstance(hits, ak.Array):
        if len((frames := frames_from_array(hits, result.config)).x):
            yield frames, result.config, frames.indices()
        return
    paths = [hits] if isinstance(hits, str | os.PathLike) else hits
    inputs = result.inputs if isinstance(result, StoredResult) and len(result.inputs) == len(paths) else None
    configs = {part.input: part.config for part in stored_parts(result)} if inputs else {}
    end = 0
    for number, path in enumerate(paths):
        first = end = inputs[number].get("hit_offset", end) if inputs else end
        with open_hits(path, config := configs.get(number, result.config)) as source:
            for frames in source.frames():
                end += len(frames.x)
                if len(frames.x):
                    yield frames, config, first + frames.indices()
