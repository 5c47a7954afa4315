"""Reads the hits of a file as runs of `Frames`, once they are known to fit the config's detector."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

import numpy as np

from tracker.config import Config
from tracker.data import Frames
from tracker.detector import check_modules, smear
from tracker.errors import TrackerError
from tracker.io.hits._conversion import Conversion
from tracker.io.hits._framing import RawHits
from tracker.io.hits._missed_layers import missed_layers
from tracker.io.hits._plausibility import (
    CHECKED_HITS,
    CheckedHits,
    best_preset,
    input_options,
    misreading,
    other_detector,
)
from tracker.io.hits._source import open_input, source_of

CHUNK_HITS = 250_000
"""A run of so many hits hides Python's cost for each run, and takes only a few MB."""


class HitSource:
    """An open file. Use it as a context manager, or call `close`."""

    def __init__(self, path: str | os.PathLike[str], config: Config) -> None:
        self._config = config
        with ExitStack() as stack:
            self.source = source = source_of(*stack.enter_context(open_input(path, config.input)))
            self.name = source.name
            self.n_frames = source.framing.n_frames
            self.identity = source.file.identity
            """A value that changes whenever the file does."""
            self.notes = source.notes()
            """Sentences that tell the user what was recognised or assumed."""
            self._check_geometry()
            self._stack = stack.pop_all()

    @property
    def n_hits(self) -> int | None:
        """The number of hits, or None if only reading them all would tell."""
        return self.source.framing.n_hits

    def frames(
        self, start: int = 0, stop: int | None = None, chunk_hits: int = CHUNK_HITS, threads: int = 1
    ) -> Iterator[Frames]:
        """The frames at positions `start:stop`, in runs of at most `chunk_hits` hits or else of one frame.

        A pool of `threads` decompresses the next run while the caller's thread converts this one.
        """
        start, stop, _ = slice(start, stop).indices(self.n_frames)
        chunk_hits, ahead = max(1, min(chunk_hits, 2**40)), self.source.table.ahead
        ahead.chunk_bytes = 4 * chunk_hits  # A float32 column has 4 bytes a hit.
        if threads > 1 and not ahead.pool:
            ahead.pool = pool = ThreadPoolExecutor(threads, "tracker-read")
            self._stack.callback(pool.shutdown, cancel_futures=True)
        return map(self.convert, self.source.framing.rows(start, stop, chunk_hits))

    def convert(self, rows: RawHits) -> Frames:
        mapping, layers, settings = self.source.mapping, self._config.layers, self._config.input
        frames = Conversion(rows, mapping.column).frames(self.name, mapping.unit, mapping.layers, layers)
        return smear(frames, layers, settings.seed) if settings.smear else frames

    def check_modules(self, config: Config) -> str | None:
        """Refuse the config's alignment table if it is for other modules, or warn if it lacks a few."""
        if not config.alignment.file:
            return None
        return check_modules(self.convert(self.source.first_rows(CHECKED_HITS)), config)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_geometry(self) -> None:
        """Refuse hits that miss the layers. Every range of frames gets the verdict on the start of the file."""
        mapping, layers = self.source.mapping, self._config.layers
        if len(mapping.layers.labels) > len(layers):
            raise TrackerError(
                f"{self.name}: input.layer_labels lists {len(mapping.layers.labels)} layers, "
                f"and the config has {len(layers)}"
            )
        if not self._config.input.check:
            return
        rows = self.source.first_rows(CHECKED_HITS)
        unfilled = mapping.column("x") == "rec_gx" and len(rows.values["x"]) and np.isnan(rows.values["x"]).all()
        if unfilled:
            raise TrackerError(
                f"{self.name}: 'rec_gx' is nan, as ACTS leaves it in a job without clusters. For the true positions, "
                "pass --set input.x=true_x --set input.y=true_y --set input.z=true_z --set input.smear=true"
            )
        checked = CheckedHits.of(rows, mapping.unit, mapping.layers)
        if found := misreading(checked, layers):
            cause, keys = found
            raise TrackerError(f"{self.name}: {cause}. If so, pass {input_options(keys)}")
        foreign, missed = other_detector(checked, layers), missed_layers(checked, layers)
        if foreign or missed:
            preset = best_preset(checked, mapping.layout.name) if foreign else None
            causes = foreign if preset else "; ".join(filter(None, [foreign, missed]))
            advice = f"The hits fit {preset.options}" if preset else "`tracker init` writes a config from the hits"
            raise TrackerError(
                f"{self.name}: {causes}. {advice}; --set input.check=false reads them as they are, and leaves those "
                "off their layers untracked"
            )


def open_hits(path: str | os.PathLike[str], config: Config) -> HitSource:
    """Open a file or URL, find its hits, and check that they fit the config's detector."""
    return HitSource(path, config)
