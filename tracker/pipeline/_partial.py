"""Runs a partial plan for a stage function: each batch takes tables from the host, and hands its own tables back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tracker.algorithm import Scope
from tracker.arrays import Integers
from tracker.data import Frames, Output
from tracker.pipeline._batches import Finished, Order, Outcome, Span, Task
from tracker.pipeline._engine import Engine
from tracker.pipeline._pieces import Assembly, Piece
from tracker.runtime import Buffer

# A partial plan has much more Python for each batch than the whole plan, and touches fewer buffers. So on a CPU its
# batches are this many times as large, unless the user has set a memory cap.
_CPU_BATCH_SCALE = 3


class Upload(NamedTuple):
    """What the host gives one batch besides its hits."""

    tables: Mapping[Buffer, NDArray[Any]]
    sizes: Mapping[str, int]
    """This has the number of rows for each size class whose tables the kernels fill from `tables`."""
    given_rows: Integers
    """The kernels number the given records from 0. This has the row of the user's array behind each number."""


class UnseenHitError(Exception):
    """A given table names a hit that the index has left out."""


def run_partial_plan(
    engine: Engine,
    frames: Frames,
    scope: Scope,
    upload_for: Callable[[Span], Upload],
    read: Callable[[Finished, Integers], Outcome],
) -> list[Outcome]:
    """Return what `read` makes of each batch, in order. `read` also gets the `given_rows` of the batch's upload."""

    def order(span: Span) -> Order[Outcome]:
        tables, sizes, given_rows = upload_for(span)

        def collect(batch: Finished) -> Outcome:
            if batch.counters["turn"][batch.chain.unknown_hits.row]:
                raise UnseenHitError
            return read(batch, given_rows)

        return Order(collect, tables, sizes)

    scale = 1 if engine.device.is_gpu or engine.settings.max_memory else _CPU_BATCH_SCALE
    return engine.run(frames, Task(scope, order, batch_scale=scale))


def run_partial_fit(engine: Engine, frames: Frames, scope: Scope, upload_for: Callable[[Span], Upload]) -> Output:
    """Run a partial plan that ends with the fit, and join the results of its batches."""
    assembly = Assembly(frames, engine.host)
    run_partial_plan(engine, frames, scope, upload_for, lambda batch, _: assembly.add(Piece.of_batch(batch)))
    return assembly.output()
