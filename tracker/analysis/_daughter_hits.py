"""Fits the daughters of decays again from their hits, as particles of a given mass that were born at a given point."""

from collections.abc import Iterator
from itertools import groupby

import awkward as ak
import numpy as np

from tracker import stages
from tracker.analysis._result import column
from tracker.analysis._states import States
from tracker.analysis._used_hits import HitsSource, chunks_of, look_up, own_hits
from tracker.arrays import Floats, Integers
from tracker.config import Config
from tracker.data import NO_LAYER, Columns, Frames, join_rows
from tracker.errors import TrackerError
from tracker.io import misfit
from tracker.physics import curvature_of
from tracker.pipeline import Result

_Run = tuple[Frames, Config, Integers]
"""These are some frames of an input, its config, and the index of each hit."""


class DaughterHits:
    """Holds the frames in which some tracks have their hits. The tracks were all made with `config`."""

    def __init__(self, result: Result, config: Config, rows: Integers, hits: HitsSource | None) -> None:
        self._tracks, self._config = result.tracks, config
        tracks = result.tracks[np.unique(rows)]
        sizes = ak.to_numpy(ak.num(tracks.hit_index))
        index = np.asarray(ak.to_numpy(ak.flatten(tracks.hit_index)), np.int64)
        source = own_hits(result, "a refit") if hits is None else hits
        runs = list(_frames_with(np.sort(index), chunks_of(source, result)))
        used, _ = look_up(sizes, index, iter(runs), None)
        missing = (f"hit {number} is missing" for number in used.hit_index[used.layer == NO_LAYER])
        if found := next(missing, None) or (source is not result.hits and misfit(tracks, used, config)):
            raise TrackerError(f"these are not the hits that were reconstructed: {found}")
        # Inputs may differ in their optional columns, and one array cannot hold those.
        self._arrays = [_array_of(list(same)) for _, same in groupby(runs, lambda run: run[0].optional.keys())]

    def states(self, rows: Integers, mass: Floats, charge: Floats, birth: Floats) -> States:
        """Return these tracks at the z axis. Each has crossed only the material beyond its x and y in `birth`."""
        tracks = self._tracks[["hit_index", "charge", "pt"]][rows]
        first = ak.to_numpy(tracks.hit_index[:, 0])
        curvature = curvature_of(column(tracks, "charge") / column(tracks, "pt"), self._config.field.bz)
        states = States(np.empty((6, len(rows))), np.empty((len(rows), 6, 6)))
        for hits, index in self._arrays:
            own = np.flatnonzero((first >= index.min()) & (first <= index.max()))
            given = {"hit_index": tracks.hit_index[own], "curvature": curvature[own]}
            born = {"x": birth[0, own], "y": birth[1, own]}
            fitted = stages.fit(hits, self._config, given, mass=mass[own], charge=charge[own], born_at=born).tracks
            # The fit orders its tracks by their first hits, and keeps the order of those that share one.
            order = np.argsort(ak.to_numpy(fitted.hit_index[:, 0]), kind="stable")
            states[own[np.argsort(first[own], kind="stable")]] = States.of(fitted)[order]
        return states


def _frames_with(wanted: Integers, chunks: Iterator[_Run]) -> Iterator[_Run]:
    """Empty the frames that have none of these rising hit indices. The others stay whole, as the tracker saw them."""
    for frames, config, index in chunks:
        is_wanted = wanted.take(np.searchsorted(wanted, index), mode="clip") == index
        has_any = np.diff(np.append(0, np.cumsum(is_wanted))[frames.offsets]) > 0
        if has_any.any():
            keep = np.repeat(has_any, np.diff(frames.offsets))
            yield frames.only(keep), config, index[keep]


def _array_of(runs: list[_Run]) -> tuple[ak.Array, Integers]:
    """Return the frames that are not empty as an array of hits, and the index of each hit."""
    sizes = np.concatenate([np.diff(frames.offsets) for frames, _, _ in runs])
    columns: Columns = join_rows([frames.columns | {"hit_index": index} for frames, _, index in runs])
    lists = {name: ak.unflatten(values, sizes[sizes > 0]) for name, values in columns.items()}
    return ak.zip(lists, depth_limit=1), columns["hit_index"]
