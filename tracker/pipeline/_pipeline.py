"""The whole reconstruction, on arrays."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.conditions import Sample, doubts_about, settle
from tracker.config import Config
from tracker.data import RESULT_TABLES, Columns, Output
from tracker.detector import aligned, check_modules
from tracker.io import frames_from_array, offsets_of
from tracker.pipeline._engine import Engine
from tracker.pipeline._filters import Filter
from tracker.pipeline._kept import kept_engine
from tracker.pipeline._trials import track_finder


@dataclass(frozen=True)
class Result:
    """The trees of an output file, as awkward arrays with the same fields, and the config that made them."""

    tracks: ak.Array
    vertices: ak.Array
    frames: ak.Array
    config: Config
    hits: ak.Array | None = field(default=None, repr=False, compare=False)
    """This is the array that was reconstructed, and no copy. `analysis` fits the daughters of decays again from it."""


class Pipeline:
    """Reconstructs any number of inputs, and keeps its plan, buffers and threads from one to the next.

    The arguments are those of `reconstruct`, and `filters`: a function for any of "tracklets", "cells" and "roads".
    It gets some rows of that table as a mapping of columns, NumPy or CuPy as the back end has them, and returns a
    mask of those to keep. It may be called on any portion of the rows and from any thread, so it must judge each
    row by itself. The columns are lent for the call only.

    >>> def stiff(rows):
    ...     return abs(rows["curvature"]) < 0.005
    >>> with tracker.Pipeline(config, filters={"tracklets": stiff}) as pipeline:
    ...     results = [pipeline.run(part) for part in (hits[:10], hits[10:])]
    """

    def __init__(
        self,
        config: Config,
        backend: str = "auto",
        schedule: str = "overlap",
        threads: int | None = None,
        filters: Mapping[str, Filter] | None = None,
        *,
        frames_per_batch: int | None = None,
        max_memory: int | None = None,
        on_bad_frame: str = "error",
    ) -> None:
        self.config = config
        self._engine = Engine(
            config,
            backend=backend,
            schedule=schedule,
            threads=threads,
            filters=filters,
            frames_per_batch=frames_per_batch,
            max_memory=max_memory,
            on_bad_frame=on_bad_frame,
        )
        self._lock = threading.Lock()

    @property
    def backend(self) -> str:
        """Which one runs: "cpu" or "cuda"."""
        return self._engine.backend

    def run(self, hits: ak.Array) -> Result:
        """As `reconstruct`. Calls from several threads take turns."""
        self._engine.filters.refuse_from_within("run")
        with self._lock:
            result = _result_from(self._engine, hits, self.config)
            self._engine.dispatcher.level()
        return result

    def close(self) -> None:
        """Free the buffers and stop the threads. Results stay valid."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
    filters: Mapping[str, Filter] | None = None,
) -> Result:
    """Find and fit the tracks and vertices of each frame of `hits`.

    `hits` has one entry per frame, with jagged `x`, `y`, `z` (cm), `layer` and any of the optional columns, such as
    `sensor_phi` and `module`. The result depends on the hits, the config and any `filters` (see `Pipeline`) alone: no
    other argument changes a bit of it.
    If the first frames contradict a preset's beam or readout, those are measured, and `result.config` has the values.
    `max_memory` bounds the working buffers, in bytes. With `on_bad_frame="skip"`, a bad frame gets a `status` in
    `frames` and raises no error. The buffers are kept for the next call, until `release_memory`.

    >>> config = tracker.load_config("its2", overrides={"field.bz": -0.2})
    >>> result = tracker.reconstruct(tracker.read_hits("hits.root", config), config)
    >>> result.tracks[result.tracks.pt > 1].hit_index
    """
    with kept_engine(
        config,
        backend=backend,
        schedule=schedule,
        threads=threads,
        filters=filters,
        frames_per_batch=frames_per_batch,
        max_memory=max_memory,
        on_bad_frame=on_bad_frame,
    ) as engine:
        return _result_from(engine, hits, config)


def _result_from(engine: Engine, hits: ak.Array, config: Config) -> Result:
    """Reconstruct the hits. If their first frames contradict the config, measure the conditions and start again."""
    frames, sample = frames_from_array(hits, config), Sample()
    if lacking := check_modules(frames, config):
        warnings.warn(lacking, stacklevel=3)
    frames = aligned(frames, config)
    (output,) = engine.process([frames])
    sample.add(output)
    if not (doubts := doubts_about(config, sample)):
        return result_of(output, config, hits)
    settings = engine.settings
    with engine.without_buffers():
        find = track_finder(settings.threads, None if engine.device.is_gpu else settings.max_memory)
        settled = settle(config, doubts, frames.first(len(sample.hits)), find)
        if settled.config != config:
            del output
            with Engine(**vars(replace(settings, config=settled.config)), filters=engine.filters.functions) as other:
                (output,) = other.process([frames])
    for text in filter(None, (settled.scatter_warning, settled.warning)):
        warnings.warn(text, stacklevel=3)
    return result_of(output, settled.config, hits)


def result_of(output: Output, config: Config, hits: ak.Array | None = None) -> Result:
    tables = {name: _records(name, columns) for name, columns in output.tables.items()}
    return Result(**tables, config=config, hits=hits)


def _records(table: str, columns: Columns) -> ak.Array:
    fields = {
        column.name: _lists(columns[column.name], columns[column.counter]) if column.is_list else columns[column.name]
        for column in RESULT_TABLES[table].columns
    }
    return records_of(fields)


def _lists(values: NDArray[Any], counts: NDArray[Any]) -> ak.Array:
    """As `ak.unflatten`, without its checks."""
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets_of(counts)), ak.contents.NumpyArray(values)))


def records_of(fields: Mapping[str, Any], attrs: Mapping[str, Any] | None = None) -> ak.Array:
    """As `ak.zip` with a depth limit of 1, which takes milliseconds to find that nothing has to be broadcast."""
    contents = [
        ak.contents.NumpyArray(field).to_RegularArray() if isinstance(field, np.ndarray) else field.layout
        for field in fields.values()
    ]
    return ak.Array(ak.contents.RecordArray(contents, list(fields)), attrs=attrs)
