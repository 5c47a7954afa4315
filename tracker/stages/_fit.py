"""The public stage `fit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import _buffers as b, fit_tracks
from tracker.config import Config
from tracker.data import Frames
from tracker.physics import circle_curvature
from tracker.pipeline import Piece, Result, assemble, result_of
from tracker.runtime import dtype_of
from tracker.stages._given import ArrayLike, Given, Integers
from tracker.stages._records import TRACK_LINK
from tracker.stages._runner import Arrays, Downloads, Part, Runner, Task, Window, upload
from tracker.stages._search import Search
from tracker.stages._select import find_tracks
from tracker.stages._session import Options, Session, open_session
from tracker.stages._unused import Unused
from tracker.stages._vertices import find_vertices

_MOST_HITS = 1000


def fit(hits: ak.Array, config: Config, tracks: ArrayLike | None = None, **options: Unpack[Options]) -> Result:
    """Fit tracks with a Kalman filter, and vertices to them. Returns what `reconstruct` does.

    `tracks` is an output of `select` or `roads`, a list of them, or plain lists of at least three hit indices; by
    default the tracks of all passes. They may share hits. With a `curvature` (1/cm), the fit starts from it and takes
    the hits to run inside out. Without one, hits are sorted by radius. Rows come by frame and innermost hit.

    >>> stages.fit(hits, config, stages.select(hits, config)).vertices
    >>> stages.fit(hits, config, [[12, 40, 77, 103]]).tracks.pt
    """
    with open_session(hits, config, options) as session:
        return _fit(session, Given("tracks", _all_passes(session) if tracks is None else tracks))


def _all_passes(session: Session) -> list[ak.Array]:
    seeds, found = find_vertices(session), list[ak.Array]()
    for number in range(len(session.config.passes)):
        found.append(find_tracks(Search(session, number, found, seeds)))
    return found


def _fit(session: Session, given: Given) -> Result:
    """The kernels get frames that hold a copy of each track's hits, track by track, so that tracks can share hits."""
    rows, counts = Unused(session, None).lists_in(given, 3, _MOST_HITS)
    firsts, owner = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
    if "curvature" in given:
        links = TRACK_LINK.read(given)
    else:
        rows = rows[np.lexsort((session.sorted["r"][rows], owner))]
        links = np.zeros(len(counts), dtype_of("TrackLink"))
        links["k"] = _curvature(session.frames, rows[firsts], rows[firsts + counts // 2], rows[firsts + counts - 1])
    order = np.argsort(np.argsort(session.in_index_order(rows[firsts]))[owner], kind="stable")
    rows, owner = rows[order], owner[order]
    copies = _copies(session, rows)

    def prepare(window: Window) -> tuple[Arrays, Callable[[Arrays], Piece]]:
        span = slice(*copies.offsets[[window.start, window.stop]])
        hits, own, places = session.sorted[rows[span]], owner[span], np.arange(span.stop - span.start)
        hits["raw"]["row"], hits["raw"]["frame"] = places, session.frame_of[rows[span]] - window.start
        chained = links[own]
        chained["next"] = np.where(np.diff(own, append=-1) == 0, places + 1, -1)
        uploads = {b.SORTED: hits, b.TRACK_LINKS: chained, b.TRACK_AT: np.where(np.diff(own, prepend=-1), places, -1)}
        off_layer = session.off_layer[window.start : window.stop]
        return uploads, lambda arrays: Piece(arrays, off_layer)

    runner = Runner(session.runner.engine, session.config, copies, session.runner.frames_per_batch)
    output = assemble(copies, runner.run(Task(_build, prepare)), runner.engine.host)
    output.frames["n_hits"][:] = np.diff(session.frames.offsets)
    return result_of(output, session.config)


def _copies(session: Session, rows: Integers) -> Frames:
    frames = session.frames
    return replace(
        frames,
        offsets=np.searchsorted(session.frame_of[rows], np.arange(len(frames) + 1)),
        **{name: getattr(frames, name)[rows] for name in ("x", "y", "z", "layer")},
        optional={},
        hit_index=session.hit_index[rows],
    )


def _curvature(frames: Frames, *triplet: Integers) -> NDArray[Any]:
    """Of the circle through three hits; 0 if two coincide."""
    return circle_curvature(*(frames.x[rows].astype(np.float64) + 1j * frames.y[rows] for rows in triplet))


def _build(draft: b.Draft, _: Part) -> Downloads:
    upload(draft, b.SORTED, b.TRACK_AT, b.TRACK_LINKS)
    return {buffer: end for buffer, _, end in fit_tracks(draft)}
