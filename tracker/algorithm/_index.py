"""The steps that bring a layer to the device, sort it, and list its unused hits."""

from functools import cache

from tracker.algorithm import _buffers as b
from tracker.runtime import Buffer, Items

COMPARISON_LIMIT = 500_000_000
"""Of pairs of hits in crowded bins of one layer; some 20,000 hits in one bin reach it."""

_BINNED = Buffer("binned hits", "Binned", "hits")
_COUNTS = Buffer("bin counts", "int", "bins")
_MEMBER_Z = Buffer("bin member z", "float", "hits")
_MEMBERS = Buffer("bin members", "int", "hits")


@cache
def raw_hits(layer: int) -> tuple[Buffer, Buffer]:
    return b.uploaded(f"layer {layer}", "RawHit")


def copy_tables(draft: b.Draft) -> None:
    draft.plan.upload("copy bounds", b.HOST_BOUNDS, b.BOUNDS)
    draft.plan.upload("copy sheets", b.HOST_SHEETS, b.SHEETS)
    draft.plan.upload("copy layers", b.HOST_LAYERS, b.LAYERS)
    draft.plan.upload("copy links", b.HOST_LINKS, b.LINKS)
    draft.plan.upload("copy constants", b.HOST_CONSTANTS, b.CONSTANTS)
    draft.plan.upload("copy lists", b.HOST_LAYER_LISTS, b.LAYER_LISTS)


def copy_layer(draft: b.Draft, layer: int) -> None:
    """Like the functions below, it adds nothing if its work has been planned already."""
    if layer not in draft.copied:
        draft.copied.add(layer)
        draft.plan.upload(f"copy L{layer}", *raw_hits(layer), layer)


def sort_layer(draft: b.Draft, layer: int) -> None:
    if layer in draft.indexed:
        return
    draft.indexed.add(layer)
    copy_layer(draft, layer)
    plan, label, hits, bins = draft.plan, f"index L{layer}", b.layer_hits(layer), b.layer_bins(layer)
    counts, members, bin_start, used = (buffer.part(layer) for buffer in (_COUNTS, _MEMBERS, b.BIN_START, b.USED))
    own = {"raw": raw_hits(layer)[1], "binned": _BINNED.part(layer), "layer_number": layer}
    sheets = {"sheets": b.SHEETS, "layers": len(draft.layers)}
    comparisons = plan.work_counter("comparisons")

    plan.map("ClearBins", label, bins, layer, counts=counts)
    constants = {"physics": draft.tables.physics, "layer": draft.tables.layers[layer]}
    plan.map("BinHits", label, hits, layer, counts=counts, **own, **sheets, **constants)
    plan.expand("ScanBins", label, bins, layer, into=members, base=hits.begin, offsets=bin_start, counts=counts)
    filled = {"bin_start": bin_start, "members": members, "member_z": _MEMBER_Z.part(layer), "used": used}
    plan.map("FillBins", label, hits, layer, track_at=b.TRACK_AT.part(layer), **own, **sheets, **filled)
    limit = {"comparisons": comparisons, "comparison_limit": COMPARISON_LIMIT}
    plan.map("SortBins", label, hits, layer, sorted=b.SORTED.part(layer), **own, **filled, **limit)


def list_unused(draft: b.Draft, layer: int) -> Items:
    if layer not in draft.unused:
        sort_layer(draft, layer)
        label, hits, ids = f"index L{layer}", b.layer_hits(layer), b.IDS.part(layer)
        listed = draft.plan.expand(
            "ListUnused",
            label,
            hits,
            layer,
            into=ids,
            base=hits.begin,
            offsets=b.RANK.part(layer),
            used=b.USED.part(layer),
        )
        draft.unused[layer] = listed._replace(extent=hits.extent)
        draft.plan.map(
            "GatherUnused",
            label,
            draft.unused[layer],
            layer,
            ids=ids,
            sorted=b.SORTED.part(layer),
            grid=draft.grid(layer),
            **draft.hits(layer),
            arrivals=b.ARRIVALS.part(layer),
            claims=b.CLAIMS.part(layer),
            twin_claims=b.TWIN_CLAIMS.part(layer),
            taken=b.TAKEN.part(layer),
            physics=draft.tables.physics,
            surface=draft.tables.layers[layer],
        )
    return draft.unused[layer]
