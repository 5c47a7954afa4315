"""Tracklets: the steps that set what a pass looks for in each frame, and that pair the hits of one link.

kernels/model/records.h defines the words "chain", "opens", "reach" and "arrivals".
"""

import math
from typing import Any

from tracker.algorithm import _builder as b
from tracker.algorithm._index import ARRIVALS, ROW_OF_HIT, described_hits, hits_of, index_of, list_unused
from tracker.algorithm._vertices import FRAME_VERTICES, add_vertices, preliminary_vertices
from tracker.config import Pass
from tracker.runtime import Buffer, Items, record

FRAME_CUTS = Buffer("frame cuts", "FrameCuts", "frames")
LOWEST_PT = Buffer("lowest pt", "float", "frames")
"""It holds, for each frame, the lowest pT in GeV that any pass has searched for."""
TRACKLETS = Buffer("tracklets", "Tracklet", "tracklets")

GIVEN_TRACKLETS = Buffer("given tracklets", "Tracklet", "given tracklets")
GIVEN_LINKS = Buffer("given links", "short", "given tracklets")
FIRST_GIVEN = Buffer("first given", "int", "given owners")
"""It holds, for each row of the input, the first given tracklet or track that starts there."""
GIVEN_NUMBER = Buffer("given tracklet numbers", "int", "tracklets")
ROW_OF_GIVEN = Buffer("rows of given tracklets", "int", "given tracklets")
GIVEN_TAKEN = Buffer("given taken", "int", "given taken")
"""It counts, for each frame, pass and layer, the hits that the given tracks of earlier passes have."""

# A search along the beam line covers so many sigma of the beam spot to either side. A pass that follows displaced
# seeds meets few hits, and so can afford the second, which takes in the collisions far out.
_BEAM_SIGMAS, _WHOLE_BEAM_SIGMAS = 3.5, 6.0
_LEAST_SHARE = 0.05  # Every link gets this share of `chance_cells`, since tracks that curve stray from the lines.
_REGIONS = Buffer("z regions", "ZRegion", "z regions")
_FIRST_REGION = Buffer("first z region", "int", "frames")
_BEYOND_PI = 4.0  # The first and the last slice end at this |phi|, in rad, so that rounding leaves no hit out.


def _hits(buffers: b.BufferColumns, rows: Any, xp: Any) -> Any:
    return xp.stack([buffers.column(TRACKLETS, end)[rows] for end in ("inner", "outer")], axis=1)


TRACKLET_TABLE = b.PublicTable(
    "tracklets",
    TRACKLETS,
    {"curvature": "shape.k", "tan_lambda": "shape.t"},
    _hits,
    internal={
        "k_variance": "shape.k_variance",
        "t_hit_variance": "shape.t_hit_variance",
        "t_scattering": "t_scattering",
        "path": "path",
        "regions": "regions",
    },
    more={"opens": lambda buffers, rows: buffers.column(TRACKLETS, "opens")[rows] != 0},
)


def set_frame_cuts(builder: b.PlanBuilder, pass_number: int) -> None:
    """Add the steps that set a pass's limits and z regions in each frame."""
    _set_limits(builder, pass_number)
    shared = _frame_arguments(builder)
    table: dict[str, Any] = {"into": _REGIONS, "base": b.ZERO, "offsets": _FIRST_REGION}
    shared["beam_sigmas"] = _beam_sigmas(builder.config.passes[pass_number])
    builder.plan.expand(
        "GroupVertices", "vertices regions", b.FRAMES, vertices=preliminary_vertices(builder), **table, **shared
    )


def _beam_sigmas(settings: Pass) -> float:
    return _WHOLE_BEAM_SIGMAS if settings.seed and settings.slack else _BEAM_SIGMAS


def repeat_frame_cuts(builder: b.PlanBuilder) -> None:
    """Add the steps that fill LOWEST_PT in a plan that has no search, since it only fits given tracks.

    A pass's limits follow from the preliminary vertices and from the number of hits that earlier passes have left.
    """
    builder.upload(GIVEN_TAKEN)
    add_vertices(builder)
    for pass_number in range(len(builder.config.passes)):
        _set_limits(builder, pass_number, GIVEN_TAKEN)


def _set_limits(builder: b.PlanBuilder, pass_number: int, taken: Buffer | None = None) -> None:
    counted = builder.layers if pass_number else ()
    for layer in counted:
        list_unused(builder, layer)
    builder.plan.map(
        "SetFrameCuts",
        "vertices cuts",
        b.FRAMES,
        index=index_of(builder, *counted),
        layers=b.LAYERS,
        taken=taken,
        lowest_pt=LOWEST_PT if builder.scope.last == "fit" else None,
        pt_min=math.inf if builder.config.field.is_off else builder.config.passes[pass_number].pt_min,
        pass_number=pass_number,
        passes=len(builder.config.passes),
        **_frame_arguments(builder) | {"pass": builder.tables.passes[pass_number]},
    )


def _frame_arguments(builder: b.PlanBuilder) -> dict[str, Any]:
    return {"cuts": FRAME_CUTS, "frame_vertices": FRAME_VERTICES, "conditions": builder.tables.conditions}


def first_tracklet(sweep: b.Sweep) -> Buffer:
    """The buffer with each hit's first tracklet, in a slot for each link that leaves the hit's layer."""
    return b.shared_buffer("first tracklet", "int", "hits", int(sweep.tables.links["slot"].max(initial=0)) + 1)


def forget_arrivals(sweep: b.Sweep) -> None:
    """Clear the record of the chains that end at each hit, so that a slice sees none of the slice before."""
    for layer, hits in sweep.builder.unused.items():
        sweep.plan.map("Clear", f"index L{layer}", hits, values=ARRIVALS.part(layer))


def add_tracklets(sweep: b.Sweep, number: int) -> None:
    builder, link = sweep.builder, sweep.links[number]
    settings = builder.config.passes[sweep.pass_number]
    label, own = f"tracklets L{link.inner}-L{link.outer}", sweep.part(TRACKLETS, number)
    outer_hits, _ = (list_unused(builder, layer) for layer in (link.outer, link.inner))
    offsets = sweep.part(first_tracklet(sweep), number, slot=int(sweep.link_records[number]["slot"]))
    table: dict[str, Any] = {"base": b.ZERO, "total": sweep.tracklet_count, "offsets": offsets}
    shared: dict[str, Any] = {
        "hits": hits_of(builder, link.outer, link.inner),
        "cuts": FRAME_CUTS,
        "field": builder.field,
        "model": _model(sweep, number),
        "chance": {
            "most": settings.chance_cells * max(link.track_share, _LEAST_SHARE),
            "third_lever": link.third_lever,
            "beam_length": 2 * _beam_sigmas(settings) * builder.config.beam.sigma_z,
        },
    }
    if builder.scope.given:
        sweep.tracklets[number] = _load(sweep, number, label, outer_hits, table, shared)
        return
    rows = sweep.tracklets[number] = sweep.plan.expand(
        "FindTracklets",
        label,
        outer_hits,
        into=own,
        index=index_of(builder, link.outer, link.inner),
        regions=_REGIONS,
        first_region=_FIRST_REGION,
        vertices=preliminary_vertices(builder),
        outer_arrivals=ARRIVALS.part(link.outer) if link.need > 1 or sweep.slices > 1 else None,
        inner_arrivals=ARRIVALS.part(link.inner),
        **table,
        **shared,
    )
    if keep := sweep.ask_filter(TRACKLET_TABLE, label, rows, [own, *described_hits(link.outer, link.inner)], number):
        sweep.plan.map("DropTracklets", label, rows, keep=keep, rows=own)


def _model(sweep: b.Sweep, number: int) -> Any:
    link, layers = sweep.links[number], sweep.tables.layers
    edges = [-_BEYOND_PI, *(math.pi * (2 * edge / sweep.slices - 1) for edge in range(1, sweep.slices)), _BEYOND_PI]
    return record(
        "TrackletModel",
        link=sweep.link_records[number],
        outer=layers[link.outer],
        inner=layers[link.inner],
        link_number=number,
        slice_low=edges[sweep.slice_number],
        slice_high=edges[sweep.slice_number + 1],
        **sweep.settings,
    )


def _load(
    sweep: b.Sweep, number: int, label: str, outer_hits: Items, table: dict[str, Any], shared: dict[str, Any]
) -> Items:
    builder, numbers = sweep.builder, sweep.part(GIVEN_NUMBER, number)
    rows = sweep.plan.expand(
        "ListGiven",
        label,
        outer_hits,
        into=numbers,
        owners=ROW_OF_HIT.part(sweep.links[number].outer),
        first_given=FIRST_GIVEN,
        links=GIVEN_LINKS,
        unknown=builder.unknown_hits,
        link=number,
        **table,
    )
    sweep.plan.map(
        "LoadTracklets",
        label,
        rows,
        given_numbers=numbers,
        given_hits=b.GIVEN_HITS,
        given=None if builder.scope.has_bare_pairs else GIVEN_TRACKLETS,
        tracklets=sweep.part(TRACKLETS, number),
        row_of_given=sweep.part(ROW_OF_GIVEN, number),
        **shared,
    )
    return rows
