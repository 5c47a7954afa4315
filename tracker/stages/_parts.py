"""The driver of the stage functions: runs a part of the plan with given tables copied in, and shows what it made."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypedDict

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.config import Config
from tracker.data import Columns, Output
from tracker.errors import TrackerError
from tracker.io import frames_from_array
from tracker.pipeline import (
    Assembly,
    Finished,
    Order,
    Outcome,
    Pairs,
    Piece,
    Result,
    Span,
    Task,
    field_in,
    kept_engine,
    records_of,
    result_of,
)
from tracker.runtime import dtype_of
from tracker.stages._context import Context
from tracker.stages._given import ArrayLike, Given, InputHits, Integers, Mass, PairedHits, pass_number
from tracker.stages._uploads import GivenCells, GivenRoads, GivenTable, GivenTracklets, GivenTracks, stable_order

_NO_ROWS = np.empty(0, np.int64)


class Options(TypedDict, total=False):
    backend: str
    threads: int | None
    frames_per_batch: int | None
    max_memory: int | None


class Driver:
    """For one call of a stage function. Each method returns what the function of its name does."""

    def __init__(self, hits: ak.Array, config: Config, options: Options) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {name!r}")
        with ExitStack() as stack:
            self._config, self._engine = config, stack.enter_context(kept_engine(config, **options))
            self._frames = frames_from_array(hits, config)
            self._hits = InputHits(self._frames)
            self._stack = stack.pop_all()
        self._context, self._number = Context(self._hits), 0
        self._given: Given | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def take(
        self,
        name: str = "",
        array: ArrayLike | None = None,
        *,
        pass_: int | str | None = None,
        used: ArrayLike | None = None,
        vertices: ArrayLike | None = None,
    ) -> Self:
        """The function's arguments. `array` is the table of the stage before, which errors call `name`."""
        self._given = None if array is None else Given(name, array)
        self._number = pass_number(self._config, pass_, self._given)
        context = Context(self._hits, self._given)
        context.take_used(used)
        if not context.take_vertices(vertices) and (array is None or name != "roads"):
            context.take_vertices(self.vertices(), is_default=True)
        self._context = context
        return self

    def index(self, used: ArrayLike | None) -> ak.Array:
        self._context.take_used(used)
        found = self._listed()
        rows = found.pop("row")
        labels = {"frame": self._frames.ids[self._hits.frame_of[rows]], "layer": self._frames.layer[rows]}
        return _array(labels | {"hit_index": self._frames.indices(rows)} | found)

    def vertices(self) -> ak.Array:
        def read(batch: Finished, span: Span, _: Integers) -> Columns:
            ranges = batch.tables[a.FRAME_VERTICES]
            counts = ranges["end"] - ranges["begin"]
            rows = np.arange(counts.sum()) + np.repeat(ranges["end"] - np.cumsum(counts), counts)
            found = batch.tables.get(a.SEED_VERTICES, empty)[rows]
            return {"frame": np.repeat(self._frames.ids[span.start : span.stop], counts), "records": found}

        empty = np.empty(0, dtype_of(a.SEED_VERTICES.row))
        found = _joined(self._run("vertices", read), frame=_NO_ROWS, records=empty)
        z, variance, points = (found["records"][name] for name in ("z", "variance", "points"))
        # In float64, whose square gives the variance back bit for bit.
        more = {"z_error": np.sqrt(variance, dtype=np.float64), "n_triplets": points.astype(np.int32)}
        return _array({"frame": found["frame"], "z": z.copy(), **more})

    def tracklets(self) -> ak.Array:
        def read(batch: Finished, span: Span, _: Integers) -> Columns:
            rows = self._rows(batch, span, a.TRACKLET_TABLE)
            return self._tracklet_columns(batch, span, rows, self._by_frame(rows[:, 0], span))

        return self._tracklet_array(self._run("tracklets", read))

    def cells(self) -> ak.Array:
        given = Given("tracklets", self.tracklets()) if self._given is None else self._given
        tracklets = GivenTracklets(self._hits, self._config, self._number, self._context.is_used, given)
        table = a.CELL_TABLE

        def read(batch: Finished, span: Span, chosen: Integers) -> tuple[Columns, Columns]:
            rows = self._rows(batch, span, table)
            order = self._by_frame(rows[:, 0], span)
            parents = np.stack([batch.column(table.buffer, name)[order] for name in ("inner", "outer")], axis=1)
            found = {"rows": rows.take(order, axis=0), "parents": chosen[batch.tables[a.GIVEN_NUMBER][parents]]}
            found |= _fields(table, batch.tables[table.buffer].take(order))
            if not tracklets.is_bare:
                return found, {}
            return found, self._tracklet_columns(
                batch, span, self._rows(batch, span, a.TRACKLET_TABLE), parents.ravel()
            )

        parts = self._run("cells", read, tracklets)
        found = _joined(
            [own for own, _ in parts], rows=_NO_ROWS.reshape(0, 3), parents=_NO_ROWS.reshape(0, 2), **_no_fields(table)
        )
        parents = [given.array[np.ascontiguousarray(rows)] for rows in found["parents"].T]
        if tracklets.is_bare:
            measured = self._tracklet_array([own for _, own in parts])
            parents = [_with_own_fields(measured[end::2], own) for end, own in enumerate(parents)]
        return self._shown(table, found, dict(zip(["inner", "outer"], parents, strict=True)))

    def roads(self) -> ak.Array:
        given, is_used = self._given, self._context.is_used
        cells = None if given is None else GivenCells(self._hits, self._config, self._number, is_used, given)
        return _array(self._candidates("roads", cells), self._context)

    def follow(self) -> ak.Array:
        given = Given("roads", self.roads()) if self._given is None else self._given
        roads = GivenRoads(self._hits, self._config, self._context.is_used, given)
        if "followed" in given:
            raise TrackerError("roads: they have been followed already")
        found = self._candidates("follow", roads)
        return _array(found | {"followed": np.ones(len(found["road"]), np.bool_)}, self._context)

    def _candidates(self, last: a.Stage, given: GivenTable | None) -> dict[str, Any]:
        table = a.road_table(a.tables_of(self._config).max_hits)

        def read(batch: Finished, span: Span, chosen: Integers) -> Columns:
            records = batch.tables[table.buffer]
            kept, row_of_hit = np.flatnonzero(records["hits"]), batch.tables[a.ROW_OF_HIT]
            hits, first = table.hits(batch, kept, np), self._frames.offsets[span.start]
            order = self._by_frame(row_of_hit[hits[:, 0]] + first, span)
            hits, records = hits.take(order, axis=0), records.take(kept[order])
            found = {"rows": row_of_hit[hits[hits >= 0]] + first, "counts": records["hits"], **_fields(table, records)}
            return found | {"road": chosen[kept[order]] if last == "follow" else _NO_ROWS}

        empty = dict.fromkeys(["rows", "counts", "road"], _NO_ROWS)
        found = _joined(self._run(last, read, given), **empty, **_no_fields(table))
        columns = {name: found[path] for name, path in table.columns.items()}
        return self._lists(found) | columns | ({"road": found["road"]} if last == "follow" else {})

    def select(self) -> ak.Array:
        given = Given("roads", self.roads()) if self._given is None else self._given
        roads = GivenRoads(self._hits, self._config, self._context.is_used, given)
        table = a.road_table(a.tables_of(self._config).max_hits)

        def read(batch: Finished, span: Span, chosen: Integers) -> Columns:
            first, end = self._frames.offsets[[span.start, span.stop]]
            rows, starts, winners = batch.tables[a.HIT_ROWS], batch.tables[a.FIRST_HIT], batch.tables[a.WINNERS]
            # A track has all hits of the candidate that won, and no other track has any of them.
            winner_of = np.full(end - first, -1)
            winner_of[batch.tables[a.ROW_OF_HIT][table.hits(batch, winners, np)[:, 0]]] = winners
            winners = np.maximum.reduceat(winner_of[rows], starts)
            counts = np.diff(starts, append=len(rows)).astype(np.int64)
            own = _fields(table, batch.tables[table.buffer].take(winners))
            return {"rows": rows + first, "counts": counts, "road": chosen[winners], **own}

        empty = dict.fromkeys(["rows", "counts", "road"], _NO_ROWS)
        found = _joined(self._run("select", read, roads), **empty, **_no_fields(table))
        won = {"score": found["score"], "road": found["road"], "curvature": found["k"]}
        return _array(self._lists(found) | won, self._context)

    def fit(self, tracks: ArrayLike | None, mass: Mass | None = None) -> Result:
        if tracks is None and mass is not None:
            tracks = self.fit(None).tracks
        if not self._config.readout.continuous:
            return result_of(self._fitted(tracks, mass), self._config)
        if tracks is None:
            return result_of(next(self._engine.process([self._frames])), self._config)
        pairs = Pairs.of(self._frames, None, self._config)
        self._frames, self._hits = pairs.frames, PairedHits(self._hits, pairs.frames)
        self._context = Context(self._hits)
        output = self._fitted(tracks, mass)
        pairs.count_own_hits(output.frames, a.tables_of(self._config), self._engine.host)
        return result_of(output, self._config)

    def _fitted(self, tracks: ArrayLike | None, mass: Mass | None) -> Output:
        given = None if tracks is None else GivenTracks(self._hits, self._config, Given("tracks", tracks), mass)
        assembly = Assembly(self._frames, self._engine.host)
        self._run("fit", lambda batch, *_: assembly.add(Piece.of_batch(batch)), given)
        return assembly.output()

    def _run(
        self, last: a.Stage, read: Callable[[Finished, Span, Integers], Outcome], given: GivenTable | None = None
    ) -> list[Outcome]:
        """`read` also gets the rows of the given table that the batch has, in the order of their numbers."""
        context = self._context
        scope = a.Scope(
            last,
            pass_number=self._number,
            has_used=context.is_used is not None,
            **(given.scope if given else {}),
        )

        def order(span: Span) -> Order[Outcome]:
            upload, tables = given and given.upload(span), context.uploads(span, scope.has_vertices)

            def collect(batch: Finished) -> Outcome:
                if batch.counters["turn"][batch.chain.unknown_hits.row]:
                    raise _UnseenHitError
                return read(batch, span, upload.chosen if upload else _NO_ROWS)

            return Order(collect, {**tables, **upload.tables}, upload.sizes) if upload else Order(collect, tables)

        try:
            return self._engine.run(self._frames, Task(scope, order))
        except _UnseenHitError:
            pass
        assert given
        given.require_seen(np.isin(np.arange(len(self._frames.x)), self._listed()["row"]))
        raise AssertionError("the index has every hit that was given")

    def _listed(self) -> Columns:
        """The hits that the pass sees, by frame, layer and bin."""

        def read(batch: Finished, span: Span, _: Integers) -> Columns:
            at = batch.counters["at"]
            hits = np.concatenate([np.arange(at[begin.row], at[end.row]) for begin, end, _ in batch.chain.unused])
            rows = batch.tables[a.ROW_OF_HIT][hits] + self._frames.offsets[span.start]
            order = self._by_frame(rows, span)
            return {"row": rows[order]} | {
                name: batch.column(*place)[hits[order]] for name, place in a.INDEX_COLUMNS.items()
            }

        return _joined(
            self._run("index", read), row=_NO_ROWS, **dict.fromkeys(a.INDEX_COLUMNS, np.empty(0, np.float32))
        )

    def _rows(self, batch: Finished, span: Span, table: a.PublicTable) -> Integers:
        rows = batch.tables[a.ROW_OF_HIT].take(table.hits(batch, slice(None), np))
        return np.asarray(rows + self._frames.offsets[span.start])

    def _by_frame(self, rows: Integers, span: Span) -> Integers:
        """The order that puts items by frame, from one hit of each."""
        return stable_order(self._hits.frame_of[rows] - span.start)

    def _tracklet_columns(self, batch: Finished, span: Span, rows: Integers, order: Integers) -> Columns:
        records = batch.tables[a.TRACKLET_TABLE.buffer].take(order)
        chains = {
            "opens": records["opens"] != 0,
            "chain": records["chain"],
            "slice": np.full(len(order), span.slice_number, np.int16),
        }
        return {"rows": rows.take(order, axis=0), **chains, **_fields(a.TRACKLET_TABLE, records)}

    def _tracklet_array(self, parts: Sequence[Columns]) -> ak.Array:
        chains = {"opens": np.empty(0, np.bool_), "chain": np.empty(0, np.int32), "slice": np.empty(0, np.int16)}
        found = _joined(parts, rows=_NO_ROWS.reshape(0, 2), **chains, **_no_fields(a.TRACKLET_TABLE))
        return self._shown(a.TRACKLET_TABLE, found, {name: found[name] for name in chains})

    def _shown(self, table: a.PublicTable, found: Columns, more: Mapping[str, Any]) -> ak.Array:
        """Of a table whose rows all have as many hits."""
        rows = found["rows"]
        fields = self._labels(rows[:, 0]) | {
            "hit_index": self._frames.indices(rows),
            "layer": self._frames.layer.take(rows),
        }
        fields |= {**more, **{name: found[path] for name, path in table.columns.items()}}
        return _array(
            fields | {"internal": _array({name: found[path] for name, path in table.internal.items()})}, self._context
        )

    def _lists(self, found: Columns) -> dict[str, Any]:
        rows, counts = found["rows"], found["counts"]
        return self._labels(rows[np.cumsum(counts) - counts]) | {
            "hit_index": ak.unflatten(self._frames.indices(rows), counts)
        }

    def _labels(self, rows: Integers) -> dict[str, Any]:
        """The fields with which items start, from one hit of each."""
        return {
            "frame": self._frames.ids[self._hits.frame_of[rows]],
            "pass_number": np.full(len(rows), self._number, np.int16),
        }


class _UnseenHitError(Exception):
    """A given table names a hit that the index has left out."""


def _fields(table: a.PublicTable, records: NDArray[Any]) -> Columns:
    return {path: field_in(records, path) for path in (*table.columns.values(), *table.internal.values())}


def _no_fields(table: a.PublicTable) -> Columns:
    return _fields(table, np.empty(0, dtype_of(table.buffer.row)))


def _joined(parts: Sequence[Columns], **empty: NDArray[Any]) -> Columns:
    """From no parts too."""
    return {name: np.concatenate([none, *(part[name] for part in parts)]) for name, none in empty.items()}


def _array(fields: Mapping[str, Any], context: Context | None = None) -> ak.Array:
    return records_of(fields, context.attrs if context else None)


def _with_own_fields(measured: ak.Array, given: ak.Array) -> ak.Array:
    own = {name: given[name] for name in given.fields if name not in measured.fields}
    return _array({name: measured[name] for name in measured.fields} | own)
