"""The public stage `select`."""

from collections.abc import Callable
from typing import Any, Unpack

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import WINNERS, _buffers as b, select_tracks
from tracker.config import Config
from tracker.runtime import Buffer, Items, View, record
from tracker.stages._given import ArrayLike, Given, Integers
from tracker.stages._records import CANDIDATE, TRACK_LINK, joined, table
from tracker.stages._roads import find_roads
from tracker.stages._runner import Arrays, Downloads, Part, Task, Window, candidate_hits, upload
from tracker.stages._search import Search, plan_search
from tracker.stages._session import Options, open_session
from tracker.stages._unused import ByWindow

_COUNT = Buffer("candidate count", "Mark", "candidate count")
_Found = tuple[NDArray[Any], ...]


def select(
    hits: ak.Array,
    config: Config,
    roads: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[Options],
) -> ak.Array:
    """Choose among roads that share hits, and add a second hit where sensors overlap. Returns this pass's tracks.

    The best score wins, and of equal ones the earlier row. `roads` needs only `hit_index`, `curvature` and `score`.
    The fields are those of `roads`, and `road`: the row that won.

    >>> first = stages.select(hits, config)
    >>> second = stages.select(hits, config, pass_="holes", used=first)
    """
    with open_session(hits, config, options) as session:
        given = None if roads is None else Given("roads", roads)
        return find_tracks(Search(session, pass_, used, vertices, given), given)


def find_tracks(search: Search, given: Given | None = None) -> ak.Array:
    given = Given("roads", find_roads(search)) if given is None else given
    session, hit_table = search.session, candidate_hits(search.session.config)
    rows, counts = search.unused.lists_in(given, 3, hit_table.planes)
    candidates, firsts = CANDIDATE.read(given), np.cumsum(counts) - counts
    candidates["hits"] = counts
    by_window = ByWindow(session.frame_of[rows[firsts]])

    def prepare(window: Window) -> tuple[Arrays, Callable[[Arrays], _Found]]:
        numbering, uploads = search.start(window)
        chosen = by_window(window)
        padded = rows[firsts[chosen, None] + np.minimum(np.arange(hit_table.planes), counts[chosen, None] - 1)]
        uploads |= {b.CANDIDATES: candidates[chosen], hit_table: numbering.numbers(padded)}
        uploads[_COUNT] = np.array([record("Mark", wanted=len(chosen), at=len(chosen), turn=0)])

        def read(arrays: Arrays) -> _Found:
            starts = arrays[b.TRACK_AT][: window.staging.bounds["at"][b.PLACE_COUNT.row]]
            starts = starts[starts >= 0]
            ids, owner = _follow(starts, arrays[b.TRACK_LINKS]["next"])
            track_rows, winners = numbering.row_of_id[ids], chosen[arrays[WINNERS]]
            # Each winner starts with a hit of its own track.
            by_row = np.argsort(track_rows)
            tracks = owner[by_row[np.searchsorted(track_rows, rows[firsts[winners]], sorter=by_row)]]
            return arrays[b.TRACK_LINKS][starts], track_rows, np.bincount(owner), winners[np.argsort(tracks)]

        return uploads, read

    parts = session.runner.run(Task(_build, prepare, search.number))
    links, track_rows, lengths, won = (
        joined([part[n] for part in parts], row) for n, row in enumerate(["TrackLink", "i64", "i64", "i64"])
    )
    fields = {"hit_index": ak.unflatten(session.hit_index[track_rows], lengths), "score": candidates["score"][won]}
    return table(search.labels(rows[firsts[won]]) | fields | {"road": won} | TRACK_LINK.fields_of(links))


def _follow(starts: NDArray[Any], following: NDArray[Any]) -> tuple[Integers, Integers]:
    """The members of linked lists, list by list, and the list of each."""
    ids, owners = [starts.astype(np.int64)], [np.arange(len(starts))]
    while len(ids[-1]):
        after = following[ids[-1]]
        ids.append(after[after >= 0])
        owners.append(owners[-1][after >= 0])
    order = np.argsort(owner := np.concatenate(owners), kind="stable")
    return np.concatenate(ids)[order], owner[order]


def _build(draft: b.Draft, part: Part) -> Downloads:
    plan_search(draft, part)
    upload(draft, b.CANDIDATES, draft.candidate_hits(), _COUNT)
    winners = select_tracks(draft, Items(b.ZERO, View(_COUNT), "candidates"))
    return {WINNERS: winners.end, b.TRACK_AT: None, b.TRACK_LINKS: None}
