"""The first frames of an input, on which its conditions are judged.

The sample depends on the input alone. So no range of frames, batch size or scheduler changes what is measured.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tracker.config import Config
from tracker.data import Columns, Frames, Output, Status


class TrackFinder(Protocol):
    def __call__(self, config: Config, frames: Frames) -> Output:
        """Reconstruct frames with a trial config, and skip those that are bad or pass a limit."""

    def prepared(self, config: Config, frames: Frames) -> Frames:
        """Return the hits as the search sees them."""


# So many hits of pp collisions measure the beam's position to 2 um and its width to 3 %.
_ENOUGH_HITS = 150_000
# A frame of Pb-Pb has as many hits, but only one collision. Width and readout show only in several frames.
_ENOUGH_FRAMES = 16
_MOST_HITS = 1_000_000  # This bounds the time and the memory of a measurement.
_KEPT_TRACKS = 1000  # They measure a median to 4 %, in a tenth of a millisecond.
TRACK_COLUMNS = ("frame", "pt", "eta", "phi", "charge", "dca_xy", "z0", "chi2", "ndf", "nhit_index", "vertex", "cov")


class EveryNth:
    """Keeps every n-th row of a table of any length. n doubles as the table grows, so its chunks do not show."""

    def __init__(self, names: Sequence[str], most: int) -> None:
        self._names, self._most, self._step, self._seen = names, most, 1, 0
        self.columns: Columns = {}

    def add(self, table: Columns, count: int) -> None:
        """Take in the first `count` rows of the table."""
        step, start, self._seen = self._step, self._seen, self._seen + count
        while self._seen > self._most * self._step:
            self._step *= 2
        new = {name: table[name][-start % self._step : count : self._step] for name in self._names}
        old = {name: self.columns.get(name, own[:0])[:: self._step // step] for name, own in new.items()}
        self.columns = {name: np.concatenate([old[name], own]) for name, own in new.items()}


class Sample:
    """Collects what the check needs of the sample's ordinary result, from the outputs of an input in their order."""

    def __init__(self) -> None:
        self.is_complete = False
        self.hits = self.searched = self.used = np.empty(0, np.int64)
        """Each frame has so many hits in the input, in the search and on its tracks."""
        self.vertices: Columns = {}
        self._tracks = EveryNth(TRACK_COLUMNS, _KEPT_TRACKS)

    @property
    def tracks(self) -> Columns:
        """These are some of the tracks. Their `vertex` says only whether they have one."""
        return self._tracks.columns

    def add(self, output: Output) -> None:
        if self.is_complete:
            return
        frames, before = output.frames, len(self.hits)
        hits = np.concatenate([self.hits, frames["n_hits"]])
        enough, most = np.searchsorted(np.cumsum(hits), (_ENOUGH_HITS, _MOST_HITS)) + 1
        length = int(min(max(enough, _ENOUGH_FRAMES), most))
        self.is_complete, self.hits, count = length <= len(hits), hits[:length], length - before
        self.searched = np.concatenate([self.searched, searched_hits(frames)[:count]])
        self.used = np.concatenate([self.used, hits_on_tracks(output, count)])
        self._tracks.add(output.tracks, int(frames["n_tracks"][:count].sum()))
        rows = slice(frames["n_vertices"][:count].sum())
        own = {name: column[rows] for name, column in output.vertices.items() if name != "cov"}
        # Ids may come in steps, so a vertex gets the position of its frame.
        own["frame"] = before + np.repeat(np.arange(len(self.hits) - before), frames["n_vertices"][:count])
        self.vertices = {name: np.concatenate([self.vertices.get(name, new[:0]), new]) for name, new in own.items()}


def joined_frames(runs: Sequence[Frames]) -> Frames:
    """Return consecutive runs of one input as one."""
    if len(runs) == 1:
        return runs[0]
    firsts = np.cumsum([0, *map(len, runs)]).tolist()
    return runs[0].with_columns(
        {name: np.concatenate([run.columns[name] for run in runs]) for name in runs[0].columns},
        ids=np.concatenate([run.ids for run in runs]),
        offsets=np.cumsum(np.concatenate([[0], *(np.diff(run.offsets) for run in runs)])),
        hit_index=np.concatenate([run.indices() for run in runs]),
        faults={
            first + at: cause for first, run in zip(firsts, runs, strict=False) for at, cause in run.faults.items()
        },
    )


def first_frames(frames: Frames, hits: int) -> Frames:
    """Return the first frames that hold up to so many hits together, and at least one."""
    return frames.first(max(1, int(np.searchsorted(frames.offsets, hits, "right")) - 1))


def hits_on_tracks(output: Output, count: int | None = None) -> NDArray[np.int64]:
    """Return the hits that the tracks of each frame have, for all frames or the first `count`."""
    tracks = output.frames["n_tracks"][:count]
    hits, has_tracks = np.zeros(len(tracks), np.int64), tracks > 0
    firsts = (np.cumsum(tracks) - tracks)[has_tracks]
    hits[has_tracks] = np.add.reduceat(output.hit_counts[: tracks.sum()], firsts, dtype=output.hit_counts.dtype)
    return hits


def searched_hits(frames: Columns) -> NDArray[np.int64]:
    """Return the hits of each frame that the search has seen."""
    return np.where(frames["status"] == Status.OK, frames["n_hits"] - frames["n_off_layer"], 0).astype(np.int64)
