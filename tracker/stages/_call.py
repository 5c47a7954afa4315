"""One call of a stage function: its hits, its arguments and the engine that it has borrowed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypedDict, TypeVar

import awkward as ak
import numpy as np

from tracker import algorithm as a
from tracker.arrays import Integers
from tracker.config import Config
from tracker.data import Columns, Output
from tracker.errors import TrackerError
from tracker.pipeline import (
    Engine,
    Finished,
    Span,
    UnseenHitError,
    Upload,
    kept_engine,
    records_of,
    run_partial_fit,
    run_partial_plan,
)
from tracker.stages._context import Context
from tracker.stages._download import NO_ROWS, input_rows
from tracker.stages._input_hits import InputHits
from tracker.stages._last_hits import input_hits
from tracker.stages._upload import GivenTable
from tracker.stages._user_array import ArrayLike, UserArray

T = TypeVar("T")


class EngineOptions(TypedDict, total=False):
    """The keywords that every stage function shares with `reconstruct`."""

    backend: str
    threads: int | None
    frames_per_batch: int | None
    max_memory: int | None


@contextmanager
def stage_call(hits: ak.Array, config: Config, options: EngineOptions) -> Iterator["StageCall"]:
    """Borrow the engine that the last call with this config and these options has left, and check the hits."""
    for name in options.keys() - EngineOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    with kept_engine(config, **options) as engine:
        yield StageCall(engine, input_hits(engine, hits))


class StageCall:
    """Runs partial plans on the hits. Until `take_arguments`, it is in the first pass and no hit is used."""

    def __init__(self, engine: Engine, hits: InputHits) -> None:
        self.engine, self.config, self.hits = engine, engine.config, hits
        self.pass_number, self.context = 0, Context(hits)

    def take_arguments(self, given: UserArray | None, pass_: int | str | None, used: ArrayLike | None) -> None:
        """Set the pass and the used hits. `given` is the array of the stage before, which holds their defaults."""
        self.pass_number = _pass_number(self.config, pass_, given)
        self.context = Context(self.hits, given)
        self.context.take_used(used)

    def run(self, last: a.Stage, read: Callable[[Finished, Integers], T], given: GivenTable | None = None) -> list[T]:
        """Run the stages from the given table to `last`, and return what `read` makes of each batch.

        `read` also gets the row of the user's array behind each given record of the batch.
        """
        with self._explaining_unseen_hits(given):
            return run_partial_plan(self.engine, self.hits.frames, *self._plan(last, given), read)

    def fit(self, tracks: GivenTable) -> Output:
        with self._explaining_unseen_hits(tracks):
            return run_partial_fit(self.engine, self.hits.frames, *self._plan("fit", tracks))

    def array(self, first_rows: Integers, fields: Mapping[str, Any]) -> ak.Array:
        """Return an array that starts with `frame` and `pass_number`, and remembers this call's context.

        `first_rows` has the row of one hit of each item. The items come frame by frame.
        """
        frames = self.hits.frame_ids(first_rows)
        labels = {"frame": frames, "pass_number": np.full(len(frames), self.pass_number, np.int16)}
        return records_of({**labels, **fields}, self.context.attrs)

    def table_array(self, table: a.PublicTable, columns: Columns, more: Mapping[str, Any]) -> ak.Array:
        """Return the array of tracklets or cells. `columns` has the record's fields, and the hits' `rows`."""
        rows = columns["rows"]
        fields = {"hit_index": self.hits.indices(rows), "layer": self.hits.frames.layer.take(rows), **more}
        fields |= {name: columns[field] for name, field in table.columns.items()}
        fields["internal"] = records_of({name: columns[field] for name, field in table.internal.items()})
        return self.array(rows[:, 0], fields)

    def _plan(self, last: a.Stage, given: GivenTable | None) -> tuple[a.Scope, Callable[[Span], Upload]]:
        has_used = self.context.is_used is not None
        scope = a.Scope(last, pass_number=self.pass_number, has_used=has_used, **(given.scope if given else {}))

        def upload_for(span: Span) -> Upload:
            upload = given.upload(span) if given else Upload({}, {}, NO_ROWS)
            return upload._replace(tables={**self.context.uploads(span, scope.has_vertices), **upload.tables})

        return scope, upload_for

    @contextmanager
    def _explaining_unseen_hits(self, given: GivenTable | None) -> Iterator[None]:
        """The kernels tell only that some given hit is not in the index. A run of the index alone finds which."""
        try:
            yield
            return
        except UnseenHitError:
            assert given
        is_seen = np.zeros(len(self.hits.frames.x), np.bool_)
        for rows in self.run("index", lambda batch, _: input_rows(self.hits, batch, batch.unused_hits())):
            is_seen[rows] = True
        given.require_seen(is_seen)
        raise AssertionError("the index has every hit that was given")


def _pass_number(config: Config, wanted: int | str | None, given: UserArray | None) -> int:
    """Return the pass that is wanted, or else that of the given array, or else the first."""
    names = [settings.name for settings in config.passes]
    carried = given.numbers("pass_number", np.int64) if given and "pass_number" in given else NO_ROWS
    if wanted is None:
        wanted = int(carried[0]) if len(carried) else 0
    if isinstance(wanted, str) and wanted in names:
        number = names.index(wanted)
    elif isinstance(wanted, Integral) and not isinstance(wanted, bool) and 0 <= wanted < len(names):
        number = int(wanted)
    else:
        raise TrackerError(f"the config has no pass {wanted!r}; it has {', '.join(names)}, or 0 to {len(names) - 1}")
    if given:
        given.require(carried == number, f"it is of pass {{}}, and this is pass {number}", of=carried)
    return number
