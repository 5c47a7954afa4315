"""The steps that find seed vertices, and that set what each pass looks for in each frame."""

from typing import Any

from tracker.algorithm import _buffers as b
from tracker.algorithm._index import list_unused
from tracker.runtime import Buffer, Items, record

TARGETS = Buffer("targets", "Target", "targets")
FIRST_TARGET = Buffer("first target", "int", "frames")
_POINTS = Buffer("points", "Point", "points")
_FIRST_TRIPLET = Buffer("first triplet", "int", "hits")
_SPENT = Buffer("spent", "u8", "hits")


def find_seeds(draft: b.Draft) -> Items | None:
    """Returns the rows of SEEDS, of which FRAME_SEEDS tells the ones that are filled."""
    tables, plan, settings = draft.tables, draft.plan, draft.tables.config.vertexing
    layers = settings.layers
    if not layers:
        plan.map("NoSeeds", "vertices seeds", b.FRAMES, frame_seeds=b.FRAME_SEEDS)
        return None
    unused = [list_unused(draft, layer) for layer in layers]
    end = plan.mark("points")
    for driver in (1, 2):
        plan.expand(
            "FindTriplets",
            "vertices triplets",
            unused[driver],
            into=_POINTS,
            base=b.ZERO,
            total=end,
            offsets=_FIRST_TRIPLET.part(layers[driver]),
            hits=draft.hits(*layers),
            grid=draft.grid(*layers),
            physics=tables.physics,
            noise=tables.layers[layers[1]]["noise"],
            material=1.25 * tables.layers[layers[1]]["scatterer"],
            k_limit=tables.bend / settings.pt_min,
            layers=layers,
            is_stand_in=driver == 2,
        )
    plan.map(
        "FindSeeds",
        "vertices seeds",
        b.FRAMES,
        grid=draft.grid(*layers),
        first_triplet=_FIRST_TRIPLET,
        points=_POINTS,
        spent=_SPENT,
        seeds=b.SEEDS,
        frame_seeds=b.FRAME_SEEDS,
        finder=record("PeakFinder", window=settings.window, significance=settings.significance, min_points=1),
        layers=layers,
    )
    return Items(b.ZERO, end, "points")


def set_targets(draft: b.Draft, number: int) -> None:
    counted = draft.layers if number else ()
    for layer in counted:
        list_unused(draft, layer)
    shared: dict[str, Any] = {"outlooks": b.OUTLOOKS, "frame_seeds": b.FRAME_SEEDS, "physics": draft.tables.physics}
    draft.plan.map(
        "SurveyFrames",
        "vertices survey",
        b.FRAMES,
        grid=draft.grid(*counted),
        layers=b.LAYERS,
        is_first=not number,
        **shared | {"pass": draft.tables.passes[number]},
    )
    targets: dict[str, Any] = {"into": TARGETS, "base": b.ZERO, "offsets": FIRST_TARGET}
    draft.plan.expand("GroupSeeds", "vertices targets", b.FRAMES, seeds=b.SEEDS, **targets, **shared)
