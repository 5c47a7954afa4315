"""Index: the steps that bring each layer to the device, sort it, and list its unused hits.

A buffer with a row for each hit has a part for each layer.
"""

from collections.abc import Iterable
from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._hit_columns import has_errors
from tracker.algorithm._sensor_steps import step_cuts
from tracker.runtime import Buffer, Items, View

COMPARISON_LIMIT = 500_000_000
"""Sorting may compare so many pairs of hits in the crowded bins of a layer. Some 20,000 hits in one bin reach it."""

SORTED = Buffer("sorted hits", "SortedHit", "hits")
USED = Buffer("used", "u8", "hits")
SORTED_NUMBER = Buffer("sorted numbers", "int", "hits")
_COLUMN_ROWS = {"at": "Position", "span": "float", "phi": "float", "density": "float", "frame": "int", "layer": "u8"}
HIT_COLUMNS = {name: Buffer(name, row, "hits") for name, row in _COLUMN_ROWS.items()}
# Later stages keep these for each hit, and the index resets them for each pass.
ARRIVALS = Buffer("arrivals", "int", "hits")
CLAIMS = Buffer("claims", "u64", "hits")
OVERLAP_CLAIMS = Buffer("overlap claims", "u32", "hits")
TAKEN = Buffer("taken", "u8", "hits")
TRACK_STARTS = Buffer("track starts", "int", "hits")

IS_ROW_USED = Buffer("given used", "u8", "rows")
ROW_OF_HIT = Buffer("row of hit", "int", "hits")
INDEX_COLUMNS = {"r": (HIT_COLUMNS["at"], "r"), "phi": (HIT_COLUMNS["phi"], ""), "z": (HIT_COLUMNS["at"], "z")}
INDEX_COLUMNS["density"] = HIT_COLUMNS["density"], ""

_VARIANCE = Buffer("hit variances", "HitVariance", "hits")
_BINNED = Buffer("binned hits", "Binned", "hits")
_COUNTS = Buffer("bin counts", "int", "bins")
_BIN_START = Buffer("bin starts", "int", "bins")
_MEMBER_ROWS = {f"member_{name}": "float" for name in ("z", "r", "phi")} | {"member_first": "int", "member_end": "int"}
_MEMBER_COLUMNS = {name: Buffer(name, row, "hits") for name, row in _MEMBER_ROWS.items()}
_MEMBERS = Buffer("bin members", "int", "hits")
_RANK = Buffer("ranks", "int", "hits")
_HIT_OF_ROW = Buffer("hit of row", "int", "rows")


def raw_hits(layer: int) -> Buffer:
    return b.shared_buffer(f"layer {layer}", "RawHit", f"layer {layer}")


def hits_of(builder: b.PlanBuilder, *layers: int) -> dict[str, View | None]:
    """Return the arguments of a kernel's `Hits`, for these layers."""
    variance = _VARIANCE.part(*layers) if has_errors(builder.scope.optional_columns) else None
    return {name: column.part(*layers) for name, column in HIT_COLUMNS.items()} | {"variance": variance}


def index_of(builder: b.PlanBuilder, *layers: int) -> dict[str, Any]:
    """Return the arguments of a kernel's `HitIndex`, for these layers."""
    bins, rank = _BIN_START.part(*layers), _RANK.part(*layers)
    return {"grids": b.GRIDS, "bin_start": bins, "rank": rank, "layers": len(builder.layers)}


def described_hits(*layers: int) -> list[View]:
    """Return the parts of buffers that `hit_field` reads for hits of these layers."""
    return [SORTED.part(*layers), SORTED_NUMBER.part(*layers)]


def hit_field(buffers: b.BufferColumns, hits: Any, name: str) -> Any:
    """Return the `layer` of some hits, or a field of their `RawHit`."""
    return buffers.column(SORTED, name if name == "layer" else f"raw.{name}")[buffers.column(SORTED_NUMBER)[hits]]


def copy_in(builder: b.PlanBuilder, first_needed: Iterable[int]) -> None:
    builder.upload(b.BOUNDS, b.LAYER_BOUNDS, b.GRIDS, b.LAYERS, b.LINKS, b.LAYER_LISTS, b.CONTINUED_COUNTS)
    builder.upload(*filter(None, builder.optional_columns.values()), *[b.FIELD_NODES] * bool(builder.field["nodes"]))
    builder.plan.map("Clear", "index clear", b.ALL_BINS, values=_COUNTS)
    for layer in dict.fromkeys([*first_needed, *builder.layers]):
        builder.plan.upload(f"copy L{layer}", b.on_host(raw_hits(layer)), raw_hits(layer), feed=f"L{layer}")


def list_unused(builder: b.PlanBuilder, layer: int) -> Items:
    """Return the unused hits of a layer. The first call in a pass adds the steps that list them."""
    if layer not in builder.unused:
        _sort(builder, layer)
        label, hits, numbers = f"index L{layer}", _sorted_hits(layer), SORTED_NUMBER.part(layer)
        listed = builder.plan.expand(
            "ListUnused", label, hits, into=numbers, base=hits.begin, offsets=_RANK.part(layer), used=USED.part(layer)
        )
        builder.unused[layer] = listed._replace(size_class=hits.size_class)
        builder.plan.map(
            "GatherUnused",
            label,
            builder.unused[layer],
            sorted_number=numbers,
            sorted=SORTED.part(layer),
            index=index_of(builder, layer),
            **hits_of(builder, layer),
            optional=builder.optional_columns,
            arrivals=ARRIVALS.part(layer),
            claims=CLAIMS.part(layer),
            overlap_claims=OVERLAP_CLAIMS.part(layer),
            taken=TAKEN.part(layer),
            surface=builder.tables.layers[layer],
            layer_number=layer,
            beam=builder.tables.beam,
        )
    return builder.unused[layer]


def leave_out_used(builder: b.PlanBuilder) -> None:
    builder.upload(IS_ROW_USED)
    for layer in builder.layers:
        _sort(builder, layer)
        own: dict[str, Any] = {"sorted": SORTED.part(layer), "used": USED.part(layer)}
        builder.plan.map("MarkUsed", f"index L{layer}", _sorted_hits(layer), is_row_used=IS_ROW_USED, **own)
    builder.unused = {}


def pair_with_rows(builder: b.PlanBuilder) -> None:
    """Add the steps that turn hits into rows of the input and back, for tables that go to or come from the host."""
    plan = builder.plan
    plan.map("Clear", "index rows", b.INPUT_ROWS, values=_HIT_OF_ROW)
    for layer in builder.layers:
        own: dict[str, Any] = {"sorted_number": SORTED_NUMBER.part(layer), "sorted": SORTED.part(layer)}
        hits = list_unused(builder, layer)
        plan.map("PairWithRows", "index rows", hits, row_of_hit=ROW_OF_HIT.part(layer), hit_of_row=_HIT_OF_ROW, **own)
    if builder.scope.given:
        builder.upload(b.GIVEN_COUNTS, b.GIVEN_HITS)
        given = Items(b.ZERO, View(b.GIVEN_COUNTS), "given hits")
        unknown = builder.unknown_hits
        plan.map(
            "NumberGivenHits", "index given", given, hit_of_row=_HIT_OF_ROW, given_hits=b.GIVEN_HITS, unknown=unknown
        )


def _sorted_hits(layer: int) -> Items:
    return Items(b.LAYER_BOUNDS.at("first_hit", layer), b.LAYER_BOUNDS.at("end_hit", layer), f"layer {layer}")


def _sort(builder: b.PlanBuilder, layer: int) -> None:
    if layer in builder.sorted_layers:
        return
    builder.sorted_layers.add(layer)
    plan, tables, label, hits = builder.plan, builder.tables, f"index L{layer}", _sorted_hits(layer)
    bins = Items(b.LAYER_BOUNDS.at("first_bin", layer), b.LAYER_BOUNDS.at("end_bin", layer), "bins")
    counts, members, bin_start, used = (buffer.part(layer) for buffer in (_COUNTS, _MEMBERS, _BIN_START, USED))
    own: dict[str, Any] = {"raw": raw_hits(layer), "binned": _BINNED.part(layer)}
    grids: dict[str, Any] = {"grids": b.GRIDS, "layers": len(builder.layers), "layer_number": layer}
    surface: dict[str, Any] = {"layer": tables.layers[layer], "beam": tables.beam}

    plan.map("BinHits", label, hits, counts=counts, track_starts=TRACK_STARTS.part(layer), **own, **grids, **surface)
    plan.expand("ScanBins", label, bins, into=members, base=hits.begin, offsets=bin_start, counts=counts)
    own |= {"members": members, "used": used} | {name: column.part(layer) for name, column in _MEMBER_COLUMNS.items()}
    plan.map("FillBins", label, hits, bin_start=bin_start, **own)
    limit = {"comparisons": plan.work_counter("comparisons"), "comparison_limit": COMPARISON_LIMIT}
    own |= {"sorted": SORTED.part(layer), "optional": builder.optional_columns}
    # Tracks that the user gives to the fit may have any hits, so there no step is left out.
    steps = step_cuts(builder.config, layer, is_off=builder.scope.given == "select")
    plan.map("SortBins", label, hits, steps=steps, **own, **grids, **limit)
