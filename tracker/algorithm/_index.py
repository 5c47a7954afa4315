"""Index: the steps that bring each layer to the device, sort it, and list its unused hits.

A buffer with a row for each hit has a part for each layer.
"""

from collections.abc import Iterable
from typing import Any

from tracker.algorithm import _builder as b
from tracker.runtime import Buffer, Items, View

COMPARISON_LIMIT = 500_000_000
"""Of pairs of hits in crowded bins of one layer; some 20,000 hits in one bin reach it."""

SORTED = Buffer("sorted hits", "SortedHit", "hits")
USED = Buffer("used", "u8", "hits")
SORTED_NUMBER = Buffer("sorted numbers", "int", "hits")
_COLUMN_ROWS = {"at": "Position", "span": "float", "phi": "float", "density": "float", "frame": "int", "layer": "u8"}
HIT_COLUMNS = {name: Buffer(name, row, "hits") for name, row in _COLUMN_ROWS.items()}
# What later stages keep for each hit, and the index resets.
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
_MEMBER_ROWS = {"member_z": "float", "member_first": "int", "member_end": "int"}
_MEMBER_COLUMNS = {name: Buffer(name, row, "hits") for name, row in _MEMBER_ROWS.items()}
_MEMBERS = Buffer("bin members", "int", "hits")
_RANK = Buffer("ranks", "int", "hits")
_HIT_OF_ROW = Buffer("hit of row", "int", "rows")


def raw_hits(layer: int) -> Buffer:
    return b.shared_buffer(f"layer {layer}", "RawHit", f"layer {layer}")


def hits_of(builder: b.PlanBuilder, *layers: int) -> dict[str, View | None]:
    """A `Hits`."""
    variance = _VARIANCE.part(*layers) if builder.scope.error_columns else None
    return {name: column.part(*layers) for name, column in HIT_COLUMNS.items()} | {"variance": variance}


def index_of(builder: b.PlanBuilder, *layers: int) -> dict[str, Any]:
    """A `HitIndex`."""
    bins, rank = _BIN_START.part(*layers), _RANK.part(*layers)
    return {"grids": b.GRIDS, "bin_start": bins, "rank": rank, "layers": len(builder.layers)}


def described_hits(*layers: int) -> list[View]:
    """What `hit_field` reads for hits of these layers."""
    return [SORTED.part(*layers), SORTED_NUMBER.part(*layers)]


def hit_field(buffers: b.BufferColumns, hits: Any, name: str) -> Any:
    """The `layer` of some hits, or a field of their `RawHit`."""
    return buffers.column(SORTED, name if name == "layer" else f"raw.{name}")[buffers.column(SORTED_NUMBER)[hits]]


def copy_in(builder: b.PlanBuilder, first_needed: Iterable[int]) -> None:
    builder.upload(b.BOUNDS, b.LAYER_BOUNDS, b.GRIDS, b.LAYERS, b.LINKS, b.LAYER_LISTS, b.CONTINUED_COUNTS)
    builder.upload(*filter(None, builder.errors.values()), *[b.FIELD_NODES] * bool(builder.field["nodes"]))
    builder.plan.map("Clear", "index clear", b.ALL_BINS, values=_COUNTS)
    for layer in dict.fromkeys([*first_needed, *builder.layers]):
        builder.plan.upload(f"copy L{layer}", b.on_host(raw_hits(layer)), raw_hits(layer), feed=f"L{layer}")


def list_unused(builder: b.PlanBuilder, layer: int) -> Items:
    """Adds nothing if the current pass has listed them already."""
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
            errors=builder.errors,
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
    """For a plan whose tables come from the host or go there."""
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
    grids |= {"layer": tables.layers[layer], "beam": tables.beam}

    plan.map("BinHits", label, hits, counts=counts, track_starts=TRACK_STARTS.part(layer), **own, **grids)
    plan.expand("ScanBins", label, bins, into=members, base=hits.begin, offsets=bin_start, counts=counts)
    own |= {"members": members, "used": used} | {name: column.part(layer) for name, column in _MEMBER_COLUMNS.items()}
    plan.map("FillBins", label, hits, bin_start=bin_start, **own)
    limit = {"comparisons": plan.work_counter("comparisons"), "comparison_limit": COMPARISON_LIMIT}
    plan.map(
        "SortBins", label, hits, sorted=SORTED.part(layer), errors=builder.errors, layer_number=layer, **own, **limit
    )
