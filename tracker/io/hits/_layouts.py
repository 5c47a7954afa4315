"""Which columns of a table are read and what they mean: its layout, amended by the `[input]` table.

To add a layout, add it to LAYOUTS and to LayoutName.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tracker.config import Input, LabelField, LayoutName, Unit, as_tuple
from tracker.data import NO_LAYER, OPTIONAL_HIT_COLUMNS
from tracker.errors import TrackerError
from tracker.io.formats._names import listing
from tracker.io.formats._podio import is_simulated, tracker_hit_collections
from tracker.io.formats._table import Table
from tracker.io.hits._hit_errors import ACTS_ERRORS, EDM4HEP_ERRORS, ErrorColumns

Names = tuple[str, ...]


def _no_collections(table: Table) -> Names:
    return ()


def _native_collections(table: Table) -> Names:
    """A list of records is stored as `hits.x`, `hits.y` and so on."""
    if table.has("x"):
        return ()
    prefixes = [name for name in table.collections_with("x") if table.has(f"{name}.y", f"{name}.z")]
    return tuple([name for name in prefixes if table.has(f"{name}.layer")] or prefixes[: len(prefixes) == 1])


_FRAME_NAMES = (
    *("frame", "event", "event_id", "event_nr", "frame_id", "eventID", "eventNumber", "event_number", "event_no"),
    *("eventNo", "eventNum", "evt", "evtID", "evt_id", "evtNo", "evtNum", "evtNumber", "ievt", "iEvent", "ev"),
    *("event.id", "event.number", "event_index", "event_idx", "evt_nr", "frame_number", "frame_nr", "frame_no"),
)
_RUN_NAMES = ("run", "run_id", "run_nr", "runID", "runNumber", "run_number", "run_no", "runNo", "runNum")


@dataclass(frozen=True)
class FileLayout:
    """How some program names the columns of its hits."""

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
    frames: Names = _FRAME_NAMES
    errors: tuple[ErrorColumns, ...] = ()
    """Ways to store the errors of a hit, of which the first that a collection has is taken."""
    collections: Callable[[Table], Names] = _no_collections
    marks: Names = ()
    """Columns that are not read, but tell this layout from a later one with the same names."""
    is_acts_arrow: bool = False
    """In ACTS's Arrow tables a crossing that was not digitised has NaN for its position, and particles count from 0."""


_PAIR = ("volume_id", "layer_id")
_GEOMETRY_ID = ("geometry_id[56:64]", "geometry_id[36:48]")
_FIRST_ID = ("geometry_id_1[56:64]", "geometry_id_1[36:48]")  # of the two measurements of a space point

NATIVE = FileLayout(
    "native", "plain hits", ("x", "y", "z"), (("layer",),), "cm", by_position=False, collections=_native_collections
)
LAYOUTS = (
    NATIVE,
    FileLayout("acts-hits", "ACTS simulated hits", ("tx", "ty", "tz"), (_PAIR, _GEOMETRY_ID), true_positions=True),
    FileLayout(
        "acts-measurements",
        "ACTS measurements",
        ("rec_gx", "rec_gy", "rec_gz"),
        (_PAIR, _GEOMETRY_ID),
        errors=ACTS_ERRORS,
    ),
    FileLayout(
        "acts-measurements",
        "ACTS measurements",
        ("global_x", "global_y", "global_z"),
        (_GEOMETRY_ID,),
        errors=ACTS_ERRORS,
    ),
    FileLayout("acts-spacepoints", "ACTS space points", ("x", "y", "z"), (_GEOMETRY_ID, _FIRST_ID), errors=ACTS_ERRORS),
    FileLayout(
        "acts-hits", "ACTS digitised hits", ("x", "y", "z"), (_PAIR,), marks=("surface_id",), is_acts_arrow=True
    ),
    FileLayout("trackml", "TrackML hits", ("x", "y", "z"), (_PAIR,)),
    FileLayout(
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
    FileLayout(
        "edm4hep",
        "EDM4hep tracker hits",
        ("position.x", "position.y", "position.z"),
        ((),),
        frames=("EventHeader.eventNumber",),
        errors=EDM4HEP_ERRORS,
        collections=tracker_hit_collections,
    ),
)


def prefixes_of(layout: FileLayout, table: Table, settings: Input) -> Names:
    """What stands before a column's name, for each collection of hits."""
    if layout is NATIVE and not settings.collections and settings.x and table.has(settings.x):
        return ("",)
    return tuple(f"{name}." for name in as_tuple(settings.collections) or layout.collections(table)) or ("",)


def position_of(layout: FileLayout, settings: Input) -> Names:
    chosen = (settings.x, settings.y, settings.z)
    return tuple(name or default for name, default in zip(chosen, layout.position, strict=True))


def label_of(layout: FileLayout, table: Table, prefix: str) -> tuple[LabelField, ...]:
    """The layout's label, as this table spells it or else as it should."""
    spellings = [tuple(map(LabelField.parse, names)) for names in layout.labels]
    complete = (fields for fields in spellings if table.has(*(prefix + field.column for field in fields)))
    return next(complete, spellings[0])


def recognise(table: Table, settings: Input) -> FileLayout | None:
    """The first layout of which the table has all columns; or else the native one, if the settings complete it."""

    def fits(layout: FileLayout, position: Names, label: tuple[LabelField, ...] | None) -> bool:
        prefix = prefixes_of(layout, table, settings)[0]
        fields = label_of(layout, table, prefix) if label is None else label
        return table.has(*(prefix + name for name in (*position, *(field.column for field in fields))))

    layouts = [layout for layout in LAYOUTS if settings.layout in (None, layout.name)]
    for layout in layouts:
        if fits(layout, layout.position, None) and (settings.layout or table.has(*layout.marks)):
            return layout
    label = () if settings.layer_by_position else tuple(map(LabelField.parse, as_tuple(settings.layer))) or None
    return layouts[0] if fits(layouts[0], position_of(layouts[0], settings), label) else None


def nearest_layout(table: Table, settings: Input) -> FileLayout:
    """The layout that lacks the fewest coordinates, to say what is missing."""

    def count(layout: FileLayout) -> int:
        prefix = prefixes_of(layout, table, settings)[0]
        return sum(table.has(prefix + name) for name in position_of(layout, settings))

    return max((layout for layout in LAYOUTS if settings.layout in (None, layout.name)), key=count)


@dataclass(frozen=True)
class LayerRule:
    """With no `fields`, layers go by position. Otherwise by `labels`, by `edges`, or by number from `first`."""

    fields: tuple[LabelField, ...] = ()
    first: int = 0
    labels: tuple[tuple[int, ...], ...] = ()
    edges: tuple[int, ...] = ()

    @property
    def is_number(self) -> bool:
        return bool(self.fields) and not self.labels and not self.edges

    def describe(self) -> str:
        if not self.fields:
            return "by position"
        spelled = ", ".join(map(str, self.fields))
        return f"by ranges of {spelled}" if self.edges else f"by {spelled}"

    def label(self, columns: Sequence[NDArray[Any]]) -> list[NDArray[np.int64]]:
        """The numbers of each hit's label, from the whole numbers in the columns of `fields`."""
        return [_bits(column, field.bits) for column, field in zip(columns, self.fields, strict=True)]

    def layer(self, label: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
        """May lie outside the config. Only a label that `labels` lacks gives NO_LAYER on purpose."""
        if self.edges:
            ranges = np.searchsorted(self.edges, label[0], "right") - 1
            return np.where(ranges < len(self.edges) - 1, ranges, NO_LAYER)
        if not self.labels:
            return label[0] - self.first
        distinct, inverse = distinct_rows(label)
        numbers = {known: number for number, known in enumerate(self.labels)}
        return np.array([numbers.get(tuple(row), NO_LAYER) for row in distinct.tolist()], np.int64)[inverse]


def _bits(column: NDArray[Any], bits: tuple[int, int] | None) -> NDArray[np.int64]:
    values = column.astype(np.int64)
    if bits is None:
        return values
    low, high = bits
    return ((values.view(np.uint64) >> np.uint64(low)) & np.uint64(2 ** (high - low) - 1)).view(np.int64)


def distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`np.unique` of rows with its inverse, for columns of whole numbers; many times faster than with `axis`."""
    inverse = _ranks(columns[0])
    for rank in map(_ranks, columns[1:]):
        inverse = _ranks(inverse * (rank.max(initial=0) + 1) + rank)
    one_of_each = np.empty(inverse.max(initial=-1) + 1, np.int64)
    one_of_each[inverse] = np.arange(len(inverse))
    return np.stack([column[one_of_each].astype(np.int64) for column in columns], axis=1), inverse


def _ranks(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return the number of distinct values below each one. Small ones, such as layers, need no sort for that."""
    if len(values) and values.min() >= 0 and values.max() < len(values):
        small = values.astype(np.intp)
        return np.asarray((np.cumsum(np.bincount(small) > 0) - 1)[small])
    return np.unique(values, return_inverse=True)[1]


ColumnsByRole = dict[str, str]
"""The column of each role, for one collection of hits. The roles are x, y, z, entry_x, entry_y, entry_z,
the optional columns of a hit, label0, label1 and so on, and DIGITISED."""
DIGITISED = "digitised"
"""The column in this role is NaN in the rows that are no hits, since the crossing left no measurement."""
_MADE_FROM = {
    "sigma_u": ("var_u", "cov_xx", "cov_yy"),
    "sigma_v": ("var_v", "var_r", "var_z", "cov_zz"),
    "strip_angle": ("u_theta", "u_phi", "cov_zx", "cov_zy"),
}
_TRUE_POSITION = ("true_x", "true_y", "true_z")


@dataclass(frozen=True)
class ColumnMap:
    """The columns that are read from one table."""

    layout: FileLayout
    collections: tuple[str, ...]
    by_collection: tuple[ColumnsByRole, ...]
    frame: str | None
    run: str | None
    unit: Unit
    layers: LayerRule
    true_positions: bool
    unread: tuple[str, ...] = ()
    """The columns that have the name of an optional one, but hold something else."""

    def column(self, role: str) -> str:
        """The name of a role's column, for messages."""
        name = self.by_collection[0].get(role, role)
        return name if len(self.by_collection) == 1 or name == role else "*" + name[len(self.collections[0]) :]

    def origin(self, role: str) -> str:
        """Names the columns from which hits get an optional value. It may be derived from another program's errors."""
        roles = (role, *_MADE_FROM.get(role, ()))
        columns = [own[part] for own in self.by_collection for part in roles if part in own]
        return listing(columns, 4)

    def without(self, roles: Sequence[str]) -> Self:
        kept = tuple({role: own[role] for role in own if role not in roles} for own in self.by_collection)
        return replace(self, by_collection=kept, unread=tuple(map(self.column, roles)))

    def describe(self) -> str:
        source = f" from {listing(self.collections, 8)}" if self.collections else ""
        return f"{self.layout.title}{source} in {self.unit}, with layers {self.layers.describe()}"


def map_columns(table: Table, settings: Input) -> ColumnMap:
    recognised = recognise(table, settings)
    layout = recognised or nearest_layout(table, settings)
    prefixes = prefixes_of(layout, table, settings)
    if layout is NATIVE and len(prefixes) > 1 and not settings.collections:
        names = [prefix[:-1] for prefix in prefixes]
        raise TrackerError(
            f"{table.place}: {' and '.join(map(repr, names))} could each hold the hits. "
            f"Choose with --set input.collections={names[-1]}"
        )
    if recognised is None and layout is not NATIVE and settings.layout is None:
        for field in label_of(layout, table, prefixes[0]):
            advice = f"If it holds {layout.title} all the same, pass --set input.layout={layout.name}"
            table.require(prefixes[0] + field.column, advice)
    layers = _layer_rule(layout, table, prefixes[0], settings)
    wanted = {
        axis: (name, f"Name the right one with --set input.{axis}=NAME, or with NAME[{number}] for an array")
        for number, (axis, name) in enumerate(zip("xyz", position_of(layout, settings), strict=True))
    }
    if layout.entry_point and position_of(layout, settings) == layout.position:
        for axis, name in zip("xyz", layout.entry_point, strict=True):
            wanted[f"entry_{axis}"] = (name, f"Name one {table.noun} for each coordinate with input.x, .y and .z")
    if layout.is_acts_arrow and position_of(layout, settings) == layout.position:
        wanted[DIGITISED] = wanted["x"]
    for number, field in enumerate(layers.fields):
        advice = "Name the right one with --set input.layer=NAME, or do without: --set input.layer_by_position=true"
        wanted[f"label{number}"] = (field.column, advice)
    for role, *_ in OPTIONAL_HIT_COLUMNS:
        named = getattr(settings, role, None)
        if named or (named is None and table.has(*(prefix + role for prefix in prefixes))):
            wanted[role] = (named or role, f"Check input.{role}")
    by_collection = tuple(
        {role: table.require(prefix + name, advice) for role, (name, advice) in wanted.items()} for prefix in prefixes
    )
    # Errors that the settings name, or switch off, take the place of the layout's.
    if not settings.smear and (settings.sigma_u, settings.sigma_v, settings.strip_angle) == (None, None, None):
        for prefix, columns in zip(prefixes, by_collection, strict=True):
            ways = (way for way in layout.errors if table.has(*(prefix + name for name in way.values())))
            own = {} if "sigma_u" in columns or "sigma_v" in columns else next(ways, {})
            columns |= {role: table.require(prefix + name, "") for role, name in own.items()}
    frame = _id_column(table, prefixes[0], layout.frames, settings.frame, "frame")
    run = _id_column(table, prefixes[0], _RUN_NAMES, settings.run, "run")
    collections = tuple(prefix[:-1] for prefix in prefixes if prefix)
    simulated = layout is not NATIVE and any(is_simulated(table, name) for name in collections)
    simulated |= layout.name.startswith("acts") and position_of(layout, settings) == _TRUE_POSITION
    unit = settings.unit or layout.unit
    return ColumnMap(layout, collections, by_collection, frame, run, unit, layers, layout.true_positions or simulated)


def _id_column(table: Table, prefix: str, names: Names, named: str | None, key: str) -> str | None:
    """At the top of the table, among the members of the hits, or in the only other object that has one."""
    if named is not None:
        return table.require(named, f"Check input.{key}") if named else None
    if column := table.find(*names) or table.find(*(prefix + name for name in names)) or table.find_loosely(*names):
        return column
    members = (table.find(f"{owner}.{name}") for name in names for owner in table.collections_with(name))
    scalars = {column for column in members if column and not table.reader(column).is_jagged}
    return scalars.pop() if len(scalars) == 1 else None


def _layer_rule(layout: FileLayout, table: Table, prefix: str, settings: Input) -> LayerRule:
    by_position = settings.layer_by_position
    if by_position or (by_position is None and layout.by_position and not settings.names_labels):
        return LayerRule()
    fields = tuple(map(LabelField.parse, as_tuple(settings.layer))) or label_of(layout, table, prefix)
    if not fields:
        raise TrackerError(f'{table.place}: set input.layer to the bits of a layer, as in "cellID[8:12]"')
    spelled = ", ".join(map(str, fields))
    if settings.labels:
        if any(len(label) != len(fields) for label in settings.labels):
            raise TrackerError(f"{table.place}: each of input.layer_labels needs one number for each of: {spelled}")
        return LayerRule(fields, labels=settings.labels)
    if len(fields) > 1:
        raise TrackerError(
            f"{table.place}: a layer is given by {spelled}, so input.layer_labels must list those numbers for each "
            "layer of the config; or set input.layer_by_position=true"
        )
    edges = settings.layer_edges or (None if settings.layer else layout.layer_edges)
    return LayerRule(fields, first=settings.first_layer, edges=edges or ())
