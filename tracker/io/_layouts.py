"""The layouts that are recognised by their columns. To add one, add it to LAYOUTS and to LayoutName."""

from collections.abc import Callable
from dataclasses import dataclass

from tracker.config import Input, LabelField, LayoutName, Unit, as_tuple
from tracker.io._table import Table

Names = tuple[str, ...]


def _no_collections(table: Table) -> Names:
    return ()


def _native_collections(table: Table) -> Names:
    """A list of records is stored as `hits.x`, `hits.y` and so on."""
    if table.has("x"):
        return ()
    prefixes = table.collections_with("x")
    complete = [name for name in prefixes if table.has(f"{name}.y", f"{name}.z", f"{name}.layer")]
    return tuple(complete) if len(complete) == 1 else ()


def _edm4hep_collections(table: Table) -> Names:
    """All measured tracker hits, or else all simulated ones. Those of calorimeters and drift chambers are left out."""
    prefixes = table.collections_with("position.x")
    others = ("energy", "distanceToWire")
    hits = [
        name for name in prefixes if table.has(f"{name}.cellID") and not any(table.has(f"{name}.{f}") for f in others)
    ]
    return tuple([name for name in hits if not is_simulated(table, name)] or hits)


def is_simulated(table: Table, collection: str) -> bool:
    return table.has(f"{collection}.pathLength") or table.has(f"{collection}.momentum.x")


@dataclass(frozen=True)
class Layout:
    name: LayoutName
    title: str
    position: Names
    labels: tuple[Names, ...]
    """Ways to spell a layer's label, of which the first that the file has is taken."""
    unit: Unit = "mm"
    by_position: bool = True
    """The labels mean nothing to a config, unless it lists them."""
    entry_point: Names = ()
    """With these, `position` is where the particle left the sensor, and the hit is halfway."""
    layer_edges: tuple[int, ...] | None = None
    true_positions: bool = False
    frames: Names = ("frame", "event", "event_id", "event_nr", "frame_id", "eventID", "eventNumber")
    collections: Callable[[Table], Names] = _no_collections


_PAIR = ("volume_id", "layer_id")
_GEOMETRY_ID = ("geometry_id[56:64]", "geometry_id[36:48]")

NATIVE = Layout(
    "native", "plain hits", ("x", "y", "z"), (("layer",),), "cm", by_position=False, collections=_native_collections
)
LAYOUTS = (
    NATIVE,
    Layout("acts-hits", "ACTS simulated hits", ("tx", "ty", "tz"), (_PAIR, _GEOMETRY_ID), true_positions=True),
    Layout("acts-measurements", "ACTS measurements", ("rec_gx", "rec_gy", "rec_gz"), (_PAIR, _GEOMETRY_ID)),
    Layout("acts-measurements", "ACTS measurements", ("global_x", "global_y", "global_z"), (_GEOMETRY_ID,)),
    Layout("acts-spacepoints", "ACTS space points", ("x", "y", "z"), (_GEOMETRY_ID,)),
    Layout("trackml", "TrackML hits", ("x", "y", "z"), (_PAIR,)),
    Layout(
        "o2-its",
        "ALICE O2 ITS hits",
        tuple(f"ITSHit.mPos.fCoordinates.f{axis}" for axis in "XYZ"),
        (("ITSHit.mDetectorID",),),
        "cm",
        by_position=False,
        entry_point=tuple(f"ITSHit.mPosStart.fCoordinates.f{axis}" for axis in "XYZ"),
        layer_edges=(0, 108, 252, 432, 3120, 6480, 14712, 24120),
        true_positions=True,
    ),
    Layout(
        "edm4hep",
        "EDM4hep tracker hits",
        ("position.x", "position.y", "position.z"),
        ((),),
        frames=("EventHeader.eventNumber",),
        collections=_edm4hep_collections,
    ),
)


def prefixes_of(layout: Layout, table: Table, settings: Input) -> Names:
    """What stands before a column's name, for each collection of hits."""
    return tuple(f"{name}." for name in as_tuple(settings.collections) or layout.collections(table)) or ("",)


def position_of(layout: Layout, settings: Input) -> Names:
    chosen = (settings.x, settings.y, settings.z)
    return tuple(name or default for name, default in zip(chosen, layout.position, strict=True))


def label_of(layout: Layout, table: Table, prefix: str) -> tuple[LabelField, ...]:
    """The layout's label, as this table spells it or else as it should."""
    spellings = [tuple(map(LabelField.parse, names)) for names in layout.labels]
    complete = (fields for fields in spellings if table.has(*(prefix + field.column for field in fields)))
    return next(complete, spellings[0])


def recognise(table: Table, settings: Input) -> Layout | None:
    """The first layout of which the table has all columns; or else the native one, if the settings complete it."""

    def fits(layout: Layout, position: Names, label: tuple[LabelField, ...] | None) -> bool:
        prefix = prefixes_of(layout, table, settings)[0]
        fields = label_of(layout, table, prefix) if label is None else label
        return table.has(*(prefix + name for name in (*position, *(field.column for field in fields))))

    layouts = [layout for layout in LAYOUTS if settings.layout in (None, layout.name)]
    for layout in layouts:
        if fits(layout, layout.position, None):
            return layout
    label = () if settings.layer_by_position else tuple(map(LabelField.parse, as_tuple(settings.layer))) or None
    return layouts[0] if fits(layouts[0], position_of(layouts[0], settings), label) else None


def nearest_layout(table: Table, settings: Input) -> Layout:
    """The layout that lacks the fewest coordinates, to say what is missing."""

    def count(layout: Layout) -> int:
        prefix = prefixes_of(layout, table, settings)[0]
        return sum(table.has(prefix + name) for name in position_of(layout, settings))

    return max((layout for layout in LAYOUTS if settings.layout in (None, layout.name)), key=count)
