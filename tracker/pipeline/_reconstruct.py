"""The whole reconstruction as one call on arrays."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.config import Config
from tracker.data import Columns, Output
from tracker.io import frames_from_array
from tracker.pipeline._engine import Engine


@dataclass(frozen=True)
class Result:
    """The trees of an output file, as awkward arrays with the same fields, and the config that made them."""

    tracks: ak.Array
    vertices: ak.Array
    frames: ak.Array
    config: Config


def reconstruct(
    hits: ak.Array,
    config: Config,
    backend: str = "auto",
    schedule: str = "overlap",
    threads: int | None = None,
    *,
    frames_per_batch: int | None = None,
    max_memory: int | None = None,
    on_bad_frame: str = "error",
) -> Result:
    """Find and fit the tracks and vertices of each frame of `hits`.

    `hits` has one entry per frame, with jagged `x`, `y`, `z` (cm), `layer` and optionally `sensor_phi`. The result
    depends on the hits and the config alone: no other argument changes a bit of it. `max_memory` bounds the working
    buffers, in bytes. With `on_bad_frame="skip"`, a bad frame gets a `status` in `frames` and raises no error.

    >>> config = tracker.load_config("its2", overrides={"field.bz": -0.2})
    >>> result = tracker.reconstruct(tracker.read_hits("hits.root", config), config)
    >>> result.tracks[result.tracks.pt > 1].hit_index
    """
    with Engine(
        config,
        backend=backend,
        schedule=schedule,
        threads=threads,
        frames_per_batch=frames_per_batch,
        max_memory=max_memory,
        on_bad_frame=on_bad_frame,
    ) as engine:
        (output,) = engine.process([frames_from_array(hits, config)])
    return result_of(output, config)


def result_of(output: Output, config: Config) -> Result:
    offsets = np.concatenate([[0], np.cumsum(output.hit_counts, dtype=np.int64)])
    hit_index = ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.contents.NumpyArray(output.hit_index))
    return Result(
        _records({name: column for name, column in output.tracks.items() if name != "nhit_index"}, hit_index=hit_index),
        _records(output.vertices),
        _records(output.frames),
        config,
    )


def _records(columns: Columns, **more: ak.contents.Content) -> ak.Array:
    contents = {name: ak.contents.NumpyArray(column).to_RegularArray() for name, column in columns.items()} | more
    return ak.Array(ak.contents.RecordArray(list(contents.values()), list(contents)))
