"""Given tracklets, cells, roads and tracks: checked as a whole, then packed batch by batch for the kernels to load."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.config import HEAVIEST, Config
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.physics import circle_curvature
from tracker.pipeline import Span, field_in
from tracker.runtime import Buffer, dtype_of
from tracker.stages._given import UNSEEN, Given, HitLists, InputHits, Integers, Mass

_EVERY_SLICE = -1
_MOST_HITS = 1000  # of a given track


@dataclass(frozen=True)
class Upload:
    chosen: Integers
    """The given row behind each record that the kernels number."""
    tables: Mapping[Buffer, NDArray[Any]]
    sizes: Mapping[str, int]
    """Of the tables that are filled from these."""


class GivenTable(ABC):
    scope: Mapping[str, Any]
    """What it changes in the scope of a plan."""

    def __init__(self, hits: InputHits, given: Given, lists: HitLists) -> None:
        self._hits, self._given, self.lists = hits, given, lists

    @abstractmethod
    def upload(self, span: Span) -> Upload: ...

    def require_seen(self, is_seen: NDArray[np.bool_]) -> None:
        """`is_seen` has a value for each row of the input."""
        self._hits.require(self._given, self.lists, is_seen[self.lists.rows], UNSEEN)

    def _rows_of(self, span: Span) -> tuple[int, int]:
        """The first row of its hits, and their number."""
        first, end = self._hits.frames.offsets[[span.start, span.stop]].tolist()
        return first, end - first


def stable_order(keys: NDArray[Any]) -> Integers:
    """Of keys from 0 to 2^31. NumPy sorts values several times faster than it sorts indices."""
    return np.asarray(np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF)


def _starts(owners: Integers, count: int) -> NDArray[np.int32]:
    """Where the records of each owner start, once they are sorted by owner, and where the last ones end."""
    return np.asarray(np.cumsum(np.bincount(owners + 1, minlength=count + 1), dtype=np.int32))


def _counters(*counts: int) -> NDArray[Any]:
    rows = np.zeros(len(counts), dtype_of("Counter"))
    rows["wanted"] = rows["at"] = counts
    return rows


class _ByFrame:
    """Finds the rows of a given table that belong to a batch, in the order that they have within each frame."""

    def __init__(self, frames: Integers, slices: Integers | None = None) -> None:
        self._order = np.argsort(frames, kind="stable")
        self._frames, self._slices = frames[self._order], slices

    def __call__(self, span: Span) -> Integers:
        chosen = self._order[slice(*np.searchsorted(self._frames, [span.start, span.stop]))]
        if self._slices is None:
            return chosen
        slices = self._slices[chosen]
        return np.asarray(chosen[(slices == span.slice_number) | (slices == _EVERY_SLICE)])


def _columns(table: a.PublicTable, given: Given) -> dict[str, NDArray[Any]]:
    """By the fields of the kernels' record."""
    columns = {path: given.finite(name) for name, path in table.columns.items()}
    if table.internal:
        internal, kinds = given.nested("internal"), np.empty(0, dtype_of(table.buffer.row))
        columns |= {path: internal.numbers(name, field_in(kinds, path).dtype) for name, path in table.internal.items()}
    return columns


def _records(buffer: Buffer, columns: Mapping[str, NDArray[Any]], chosen: Integers) -> NDArray[Any]:
    records = np.zeros(len(chosen), dtype_of(buffer.row))
    for path, column in columns.items():
        field_in(records, path)[:] = column.take(chosen)
    return records


class GivenTracklets(GivenTable):
    """Without `internal` they are bare pairs of hits, in either order, which the kernels measure."""

    def __init__(
        self,
        hits: InputHits,
        config: Config,
        number: int,
        is_used: NDArray[np.bool_] | None,
        given: Given,
        may_be_bare: bool = True,
    ) -> None:
        lists = hits.lists_in(given, 2, 2, is_used)
        super().__init__(hits, given, lists)
        self.is_bare = may_be_bare and "internal" not in given
        self.scope = {"given": "tracklets", "has_bare_pairs": self.is_bare}
        self.rows, self.frames = lists.rows.reshape(-1, 2), lists.frames

        links, count = a.tables_of(config).links_of(number), len(config.layers)
        link_of = np.full((count, count), -1, np.int16)
        link_of[links["inner"], links["outer"]] = np.arange(len(links))
        layers = hits.frames.layer.take(self.rows)
        hits.require(given, lists, layers.ravel() >= 0, UNSEEN)
        self.links = link_of.take(layers[:, 0].astype(np.int64) * count + layers[:, 1])
        if self.is_bare:
            is_reversed = self.links < 0
            self.rows = np.where(is_reversed[:, None], self.rows[:, ::-1], self.rows)
            self.links = np.where(is_reversed, link_of[layers[:, 1], layers[:, 0]], self.links)
        given.require(self.links >= 0, f"pass {number} does not link the layers {{}}, taken inside out", of=layers)

        self.slices = np.full(len(given), _EVERY_SLICE)
        if "slice" in given or not self.is_bare:
            self.slices = given.numbers("slice", np.int64)
            sizes, which = np.unique(np.diff(hits.frames.offsets), return_inverse=True)
            counts = np.array([a.slices_for(config, size) for size in sizes.tolist()], np.int64)[which]
            given.require(
                (self.slices >= 0) & (self.slices < counts[self.frames]), "its frame has no slice {}", of=self.slices
            )
        self.columns = (
            {} if self.is_bare else _columns(a.TRACKLET_TABLE, given) | {"opens": given.numbers("opens", np.bool_)}
        )
        self.by_frame = _ByFrame(self.frames, self.slices)

    def upload(self, span: Span) -> Upload:
        chosen, (first, rows) = self.by_frame(span), self._rows_of(span)
        pairs = self.rows.take(chosen, axis=0) - first
        order = _distinct(pairs)[0] if self.is_bare else stable_order(pairs[:, 1])
        return _tracklet_upload(chosen[order], pairs.take(order, axis=0), rows, self.links, self.columns)


def _distinct(pairs: Integers) -> tuple[Integers, Integers]:
    """The first mention of each pair of rows, by outer hit and then as they come; and each mention's place in those."""
    keys = pairs[:, 0] << 32 | pairs[:, 1]
    by_key = np.argsort(keys)
    is_new = np.diff(keys[by_key], prepend=-1) != 0
    firsts = np.minimum.reduceat(by_key, np.flatnonzero(is_new))
    ordered = np.sort(pairs[:, 1][firsts] << 32 | firsts) & 0xFFFFFFFF
    places = np.empty_like(by_key)
    places[ordered] = np.arange(len(ordered))
    places[by_key] = places[firsts][np.cumsum(is_new) - 1]
    return ordered, places


def _tracklet_upload(chosen: Integers, pairs: Integers, rows: int, links: NDArray[Any], columns: Columns) -> Upload:
    """Of tracklets that are sorted by their outer hits. Bare pairs have no columns."""
    tables = {
        a.GIVEN_HITS: pairs.astype(np.int32).ravel(),
        a.GIVEN_COUNTS: _counters(pairs.size, 0),
        a.FIRST_GIVEN: _starts(pairs[:, 1], rows),
        a.GIVEN_LINKS: links[chosen],
    }
    if columns:
        tables[a.GIVEN_TRACKLETS] = _records(a.GIVEN_TRACKLETS, columns, chosen)
    return Upload(chosen, tables, {"tracklets": len(pairs)})


class GivenCells(GivenTable):
    """Of n cells, number i has the tracklets i (outer) and n + i (inner)."""

    def __init__(
        self, hits: InputHits, config: Config, number: int, is_used: NDArray[np.bool_] | None, given: Given
    ) -> None:
        outer, inner = (
            GivenTracklets(hits, config, number, is_used, given.nested(name), False) for name in ("outer", "inner")
        )
        is_joined = (outer.rows[:, 0] == inner.rows[:, 1]) & (outer.slices == inner.slices)
        given.require(is_joined, "its tracklets do not share a hit")
        rows, counts = hits.rows_in(given)
        given.require(counts == 3, "it must have 3 hits, and has {}", of=counts)
        is_same = (rows[::3] == inner.rows[:, 0]) & (rows[1::3] == inner.rows[:, 1]) & (rows[2::3] == outer.rows[:, 1])
        given.require(is_same, "its tracklets have other hits")
        hits.require_frames(given, outer.frames)
        super().__init__(hits, given, HitLists(rows, counts, np.arange(0, len(rows), 3), outer.frames))
        self.scope, self._by_frame, self._columns = {"given": "cells"}, outer.by_frame, _columns(a.CELL_TABLE, given)
        self._pairs, self._links = np.concatenate([outer.rows, inner.rows]), np.concatenate([outer.links, inner.links])
        self._tracklets = {path: np.concatenate([own, inner.columns[path]]) for path, own in outer.columns.items()}

    def upload(self, span: Span) -> Upload:
        (first, rows), chosen = self._rows_of(span), self._by_frame(span)
        mentions = np.concatenate([chosen, len(self.lists.counts) + chosen])
        pairs = self._pairs.take(mentions, axis=0) - first
        # The order of the cells decides between roads of equal score, so that of their outer tracklets must survive.
        distinct, places = _distinct(pairs)
        tracklets = _tracklet_upload(
            mentions[distinct], pairs.take(distinct, axis=0), rows, self._links, self._tracklets
        )

        outer, inner = np.split(places, 2)
        order = stable_order(outer)
        cells = _records(a.GIVEN_CELLS, self._columns, chosen[order])
        cells["outer"], cells["inner"] = outer[order], inner[order]
        tables = {a.GIVEN_CELLS: cells, a.FIRST_GIVEN_CELL: _starts(outer, len(distinct))}
        return Upload(chosen[order], {**tracklets.tables, **tables}, {**tracklets.sizes, "cells": len(cells)})


class _GivenLists(GivenTable):
    """Each is loaded as a `Candidate` whose `road` says where its hits start."""

    def __init__(self, hits: InputHits, given: Given, lists: HitLists, columns: dict[str, NDArray[Any]]) -> None:
        super().__init__(hits, given, lists)
        self.columns, self._by_frame = columns, _ByFrame(lists.frames)

    def _tables(self, span: Span, chosen: Integers) -> dict[Buffer, NDArray[Any]]:
        counts, records = self.lists.counts[chosen], _records(a.GIVEN_CANDIDATES, self.columns, chosen)
        starts = np.cumsum(counts) - counts
        records["hits"], records["road"] = counts, starts
        rows = self.lists.rows[np.repeat(self.lists.firsts[chosen] - starts, counts) + np.arange(counts.sum())]
        hits = (rows - self._rows_of(span)[0]).astype(np.int32)
        return {a.GIVEN_CANDIDATES: records, a.GIVEN_HITS: hits, a.GIVEN_COUNTS: _counters(len(hits), len(chosen))}


class GivenRoads(_GivenLists):
    def __init__(self, hits: InputHits, config: Config, is_used: NDArray[np.bool_] | None, given: Given) -> None:
        most = a.tables_of(config).max_hits
        super().__init__(hits, given, hits.lists_in(given, 3, most, is_used), _columns(a.road_table(most), given))
        self.scope = {"given": "follow" if "followed" in given else "roads"}

    def upload(self, span: Span) -> Upload:
        chosen = self._by_frame(span)
        return Upload(chosen, self._tables(span, chosen), dict.fromkeys(["candidates", "tracks"], len(chosen)))


def _masses(mass: Mass, tracks: int) -> NDArray[np.float32]:
    is_one = isinstance(mass, Real) or getattr(mass, "ndim", 1) == 0
    given = Given("mass", {"mass": [mass] if is_one else mass})
    masses = given.finite("mass")
    given.require((masses >= 0) & (masses <= HEAVIEST), f"it must be from 0 to {HEAVIEST} GeV, and is {{}}", of=masses)
    if not is_one and len(masses) != tracks:
        raise TrackerError(f"mass has {len(masses)} values for {tracks} tracks; give one for all, or one for each")
    return np.broadcast_to(masses, tracks)


class GivenTracks(_GivenLists):
    def __init__(self, hits: InputHits, config: Config, given: Given, mass: Mass | None) -> None:
        lists, frames = hits.lists_in(given, 3, _MOST_HITS), hits.frames
        self._masses = _masses(config.fit.mass if mass is None else mass, len(given))
        if "curvature" in given:
            curvature = given.finite("curvature")
        else:
            rows, counts, firsts, _ = lists
            x, y = frames.x[rows] - np.float32(config.beam.x), frames.y[rows] - np.float32(config.beam.y)
            lists = lists._replace(rows=rows[np.lexsort((np.sqrt(x * x + y * y), np.repeat(firsts, counts)))])
            ends = (lists.rows[firsts + step] for step in (0, counts // 2, counts - 1))
            curvature = circle_curvature(*(frames.x[end].astype(np.float64) + 1j * frames.y[end] for end in ends))
        super().__init__(hits, given, lists, {"k": curvature})
        self.scope = {"given": "select"}

    def upload(self, span: Span) -> Upload:
        (first, rows), chosen = self._rows_of(span), self._by_frame(span)
        innermost = self.lists.rows[self.lists.firsts[chosen]] - first
        tables = self._tables(span, chosen := chosen[stable_order(innermost)]) | {
            a.FIRST_GIVEN: _starts(innermost, rows),
            a.GIVEN_MASSES: self._masses[chosen],
        }
        return Upload(chosen, tables, {"tracks": len(chosen), "track hits": len(tables[a.GIVEN_HITS])})
