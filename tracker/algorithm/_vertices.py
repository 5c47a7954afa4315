"""Vertices: the steps that find the preliminary vertices, to which tracklets point, from triplets of hits."""

import math

from tracker.algorithm import _builder as b
from tracker.algorithm._index import hits_of, index_of, list_unused
from tracker.config import Config
from tracker.runtime import Buffer, View, record

PRELIMINARY_VERTICES = Buffer("preliminary vertices", "PreliminaryVertex", "points")
GIVEN_VERTICES = Buffer("given vertices", "PreliminaryVertex", "given vertices")
FRAME_VERTICES = Buffer("frame vertices", "Range", "frames")
"""The range of rows that holds each frame's vertices."""

_POINTS = Buffer("points", "BeamPoint", "points")
_FIRST_TRIPLET = Buffer("first triplet", "int", "hits")
_SPENT = Buffer("spent", "u8", "hits")
# The middle layer's material is taken this many times, since sensors overlap and are met obliquely.
_MATERIAL_ALLOWANCE = 1.25
_BLUR = 4.0  # Shifts of the inner layers reach the beam twice as large, and a window holds two sigmas of that.


def _window(config: Config) -> float:
    """Returns `vertexing.window` in cm, or more where modules that are out of place blur a collision more than that."""
    return max([config.vertexing.window, *(_BLUR * config.layers[n].alignment for n in config.vertexing.layers)])


def preliminary_vertices(builder: b.PlanBuilder) -> Buffer:
    """Returns the buffer that holds the preliminary vertices, which are either found or given by the user."""
    return GIVEN_VERTICES if builder.scope.has_vertices else PRELIMINARY_VERTICES


def add_vertices(builder: b.PlanBuilder) -> View:
    """Adds the steps that fill FRAME_VERTICES, and returns the counter that bounds the rows of PRELIMINARY_VERTICES."""
    tables, plan, settings = builder.tables, builder.plan, builder.config.vertexing
    layers, total = settings.layers, plan.counter("points")
    if builder.scope.has_vertices:
        builder.upload(GIVEN_VERTICES, FRAME_VERTICES)
        return total
    if not layers:
        plan.map("NoPreliminaryVertices", "vertices peaks", b.FRAMES, frame_vertices=FRAME_VERTICES)
        return total
    unused, middle = [list_unused(builder, layer) for layer in layers], tables.layers[layers[1]]
    model = record(
        "VertexTripletModel",
        variance=middle["variance"],
        conditions=tables.conditions,
        material=_MATERIAL_ALLOWANCE * middle["effective_thickness"],
        k_limit=tables.k_per_gev / settings.pt_min,
        max_sec2=math.cosh(settings.eta_max) ** 2,
    )
    # The search starts from the middle layer's hits, and from the outer layer's in frames whose middle layer is empty.
    for driver in (1, 2):
        plan.expand(
            "FindTriplets",
            "vertices triplets",
            unused[driver],
            into=_POINTS,
            base=b.ZERO,
            total=total,
            offsets=_FIRST_TRIPLET.part(layers[driver]),
            hits=hits_of(builder, *layers),
            index=index_of(builder, *layers),
            model=model,
            layers=layers,
            is_stand_in=driver == 2,
        )
    plan.map(
        "FindPreliminaryVertices",
        "vertices peaks",
        b.FRAMES,
        index=index_of(builder, *layers),
        first_triplet=_FIRST_TRIPLET,
        points=_POINTS,
        spent=_SPENT,
        vertices=PRELIMINARY_VERTICES,
        frame_vertices=FRAME_VERTICES,
        finder=record("PeakFinder", window=_window(builder.config), significance=settings.significance),
        layers=layers,
    )
    return total
