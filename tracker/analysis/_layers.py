"""Finds the layers on which a track has hits. A tracks file holds only hit indices, so the hits are read too."""

import os
from collections.abc import Iterator, Sequence

import awkward as ak
import numpy as np

from tracker.analysis._frames import frame_keys
from tracker.analysis._result import Source, as_result, branch, column
from tracker.arrays import Integers, Mask
from tracker.config import Config
from tracker.data import NO_LAYER, Frames
from tracker.errors import TrackerError
from tracker.io import PathName, frames_from_array, open_hits, open_tracks_file
from tracker.pipeline import Result


def layers_hit(result: Source, hits: ak.Array | PathName | Sequence[PathName] | None = None) -> ak.Array:
    """Return for each track a boolean for each layer of the config, which says whether the track has a hit there.

    `hits` is the array, the file or the files that were reconstructed. A tracks file names them itself.

    >>> hit = analysis.layers_hit(result, hits)
    >>> result.tracks[hit[:, 0] & (ak.sum(hit, axis=1) >= 6)]
    """
    if hits is None and isinstance(result, str | os.PathLike):
        with open_tracks_file(result) as file:
            hits = file.inputs or None
    result = as_result(result)
    if hits is None:
        raise TrackerError("layers_hit needs the hits that were reconstructed, or a tracks file that names them")
    lists = branch(result.tracks, "hit_index")
    track = np.repeat(np.arange(len(lists)), ak.to_numpy(ak.num(lists)))
    index = np.asarray(ak.to_numpy(ak.flatten(lists)), np.int64)
    order = np.argsort(index, kind="stable")
    track, index = track[order], index[order]

    layer, frame_size = np.full(len(index), NO_LAYER), np.zeros(len(index), np.int64)
    for frames, own in _chunks(hits, result.config):
        by_index = np.argsort(own, kind="stable")
        uses = np.arange(*np.searchsorted(index, [own.min(), own.max() + 1]))
        row = by_index[np.searchsorted(own[by_index], index[uses])]
        uses, row = uses[own[row] == index[uses]], row[own[row] == index[uses]]
        layer[uses] = frames.layer[row]
        frame_size[uses] = np.diff(frames.offsets)[np.searchsorted(frames.offsets, row, "right") - 1]

    for use in np.flatnonzero((layer == NO_LAYER) | ~_fits_frame(result, track, frame_size))[:1]:
        raise TrackerError(
            f"these are not the hits that were reconstructed: hit {index[use]} of track {track[use]} is missing, "
            "on no layer, or in a frame of another size"
        )
    hit = np.zeros((len(lists), len(result.config.layers)), bool)
    hit[track, layer] = True
    return ak.Array(hit)


def _chunks(hits: ak.Array | PathName | Sequence[PathName], config: Config) -> Iterator[tuple[Frames, Integers]]:
    """Yield the chunks that have hits, with the index of each hit. Indices run on from one file to the next."""
    if isinstance(hits, ak.Array):
        if len((frames := frames_from_array(hits, config)).x):
            yield frames, frames.indices()
        return
    first = end = 0
    for path in [hits] if isinstance(hits, str | os.PathLike) else hits:
        with open_hits(path, config) as source:
            for frames in source.frames():
                end += len(frames.x)
                if len(frames.x):
                    yield frames, first + frames.indices()
        first = end


def _fits_frame(result: Result, track: Integers, frame_size: Integers) -> Mask:
    """Say whether each hit's frame is as large as its track's. A continuous readout may make them differ."""
    if "n_hits" not in result.frames.fields or not len(result.frames) or result.config.readout.continuous:
        return np.ones(len(track), bool)
    keys = frame_keys(result, "frames")
    order = np.argsort(keys)
    row = order[np.searchsorted(keys[order], frame_keys(result, "tracks")).clip(max=len(keys) - 1)]
    return np.asarray(column(result.frames, "n_hits", np.int64)[row[track]] == frame_size)
