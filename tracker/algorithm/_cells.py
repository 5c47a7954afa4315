"""Cells: the steps that join the tracklets of one link to those that go on from it, and measure the chains."""

from collections.abc import Callable
from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._index import ARRIVALS, described_hits, hits_of
from tracker.algorithm._tracklets import FRAME_CUTS, GIVEN_NUMBER, ROW_OF_GIVEN, TRACKLETS, first_tracklet
from tracker.runtime import PADDING, Buffer, Capacity, record

CELLS = Buffer("cells", "Cell", "cells")
FIRST_CELL = Buffer("first cell", "int", "tracklets")
GIVEN_CELLS = Buffer("given cells", "Cell", "given cells")
FIRST_GIVEN_CELL = Buffer("first given cell", "int", "given cell owners")
"""It holds, for each given tracklet, the first given cell whose outer tracklet it is."""

_GIVEN_NUMBER = Buffer("given cell numbers", "int", "cells")
_SLOPES = Buffer("tracklet slopes", "float", "tracklets")
_SLOPE_VARIANCES = Buffer("tracklet slope variances", "float", "tracklets")


def _of_tracklet(which: str, field: str) -> Callable[[b.BufferColumns, Any], Any]:
    return lambda buffers, rows: buffers.column(TRACKLETS, field)[buffers.column(CELLS, which)[rows]]


def _hits(buffers: b.BufferColumns, rows: Any, xp: Any) -> Any:
    ends = [("inner", "inner"), ("inner", "outer"), ("outer", "outer")]
    return xp.stack([_of_tracklet(*end)(buffers, rows) for end in ends], axis=1)


CELL_TABLE = b.PublicTable(
    "cells",
    CELLS,
    {"curvature": "shape.k"},
    _hits,
    internal={name: f"shape.{name}" for name in ("lever", "t_kink", "material")},
    more={
        f"{which}_{name}": _of_tracklet(which, field)
        for which in ("inner", "outer")
        for name, field in [("curvature", "shape.k"), ("tan_lambda", "shape.t")]
    },
)


def _sifts(sweep: b.Sweep) -> bool:
    """Tell whether a hit has so many tracklets that their slopes are worth a column. They do along the beam line."""
    return sweep.builder.config.passes[sweep.pass_number].target == "beam" and not sweep.builder.scope.given


def list_slopes(sweep: b.Sweep, number: int) -> None:
    """Add the step that copies the slopes of a link's tracklets into columns, if any cell will need them."""
    link = sweep.links[number]
    arriving = [other.at_inner for other in sweep.links if other.inner == link.outer]
    if arriving and _sifts(sweep):
        sweep.plan.map(
            "ListSlopes",
            f"cells slopes L{link.inner}-L{link.outer}",
            sweep.tracklets[number],
            tracklets=sweep.part(TRACKLETS, number),
            slopes=sweep.part(_SLOPES, number),
            slope_variances=sweep.part(_SLOPE_VARIANCES, number),
            material=max(arriving) + link.at_outer,
        )


def add_cells(sweep: b.Sweep, number: int) -> None:
    plan, link = sweep.plan, sweep.links[number]
    leaving = sweep.leaving(link.inner)
    inner_layers = [sweep.links[other].inner for other in leaving]
    label, own, rows = f"cells L{inner_layers[0]}-L{link.outer}", sweep.part(CELLS, number), sweep.cells[number]
    table: dict[str, Any] = {"base": b.ZERO, "total": sweep.cell_count, "piece": rows}
    table |= {"offsets": sweep.part(FIRST_CELL, number), "has_last": False}
    chains: dict[str, Any] = {"arriving": sweep.part(TRACKLETS, number), "leaving": sweep.part(TRACKLETS, *leaving)}
    arrivals, layers = ARRIVALS.part(*inner_layers), (link.outer, link.inner, *inner_layers)

    if sweep.builder.scope.given == "cells":
        numbers = sweep.part(_GIVEN_NUMBER, number)
        owners: dict[str, Any] = {"owners": sweep.part(GIVEN_NUMBER, number), "first_given": FIRST_GIVEN_CELL}
        owners |= {"links": None, "link": 0, "unknown": sweep.builder.unknown_hits}
        plan.expand("ListGiven", label, sweep.tracklets[number], into=numbers, **owners, **table)
        placed = sweep.part(ROW_OF_GIVEN, number, *leaving)
        plan.map("LoadCells", label, rows, given_numbers=numbers, given=GIVEN_CELLS, row_of_tracklet=placed, cells=own)
        plan.map("ExtendChains", label, rows, keep=None, cells=own, arrivals=arrivals, **chains)
        return
    plan.expand(
        "FindCells",
        label,
        sweep.tracklets[number],
        into=own,
        hits=hits_of(sweep.builder, *layers),
        cuts=FRAME_CUTS,
        links=sweep.link_table,
        first_tracklet=sweep.part(first_tracklet(sweep), *leaving),
        arrivals=None if CELL_TABLE.name in sweep.builder.scope.filtered else arrivals,
        slopes=sweep.part(_SLOPES, *leaving) if _sifts(sweep) else None,
        slope_variances=sweep.part(_SLOPE_VARIANCES, *leaving) if _sifts(sweep) else None,
        field=sweep.builder.field,
        model=record(
            "CellModel",
            link=sweep.link_records[number],
            outer_variance=sweep.tables.layers[link.outer]["variance"],
            **sweep.settings,
        ),
        next_links=record("Range", begin=leaving[0], end=leaving[-1] + 1),
        slot_size=Capacity("hits", PADDING),
        **chains,
        **table,
    )
    if keep := sweep.ask_filter(CELL_TABLE, label, rows, [own, *chains.values(), *described_hits(*layers)], number):
        plan.map("ExtendChains", label, rows, keep=keep, cells=own, arrivals=arrivals, **chains)


def measure_reach(sweep: b.Sweep) -> None:
    """Give each tracklet its reach: the number of hits of the longest chain that starts with it and runs inwards.

    All cells must be there. The links take their turn from the inside out.
    """
    for number, rows in reversed(sweep.cells.items()):
        link = sweep.links[number]
        sweep.plan.map(
            "MeasureReach",
            f"cells reach L{link.inner}-L{link.outer}",
            rows,
            cells=sweep.part(CELLS, number),
            leaving=sweep.part(TRACKLETS, *sweep.leaving(link.inner)),
            arriving=sweep.part(TRACKLETS, number),
        )
