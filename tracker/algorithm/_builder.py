"""What the stages share while a plan is built, and how each declares the table that users see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Protocol

from tracker.algorithm._tables import KernelTables
from tracker.runtime import Buffer, Items, Plan, View, layout_of

Stage = Literal["index", "vertices", "tracklets", "cells", "roads", "follow", "select", "fit"]


@dataclass(frozen=True)
class Scope:
    """Which part of the whole reconstruction a plan does."""

    last: Stage = "fit"
    given: Stage | None = None
    """The stage whose table comes from the host, in place of it and all before it."""
    pass_number: int | None = None
    """None for all passes."""
    slice_number: int | None = None
    """None for all slices."""
    has_used: bool = False
    """Whether the host names hits to leave out."""
    has_bare_pairs: bool = False
    """Whether given tracklets are no more than their hits."""
    error_columns: frozenset[str] = frozenset()
    """Those of ERROR_COLUMNS that the hits have."""
    filtered: frozenset[str] = frozenset()
    """The public tables whose rows pass a filter."""

    @property
    def is_whole(self) -> bool:
        return self.last == "fit" and not self.given

    @property
    def searches(self) -> bool:
        """Whether it has the tracklets of a pass, and so needs vertices and knows slices."""
        return self.last not in ("index", "vertices") and self.given in (None, "tracklets", "cells")

    @property
    def has_vertices(self) -> bool:
        """Whether they come from the host."""
        return self.searches and not self.is_whole

    @property
    def takes_slices_apart(self) -> bool:
        """The tables of tracklets and cells hold one slice at a time, so a batch that moves them can do only one."""
        return bool({self.last, self.given} & {"tracklets", "cells"})


class BufferColumns(Protocol):
    def column(self, buffer: Buffer, field: str = "") -> Any:
        """A field of all its rows, as a NumPy or CuPy array."""


@dataclass(frozen=True)
class PublicTable:
    """A stage's table as a filter and a stage function show it."""

    name: str
    buffer: Buffer
    columns: Mapping[str, str]
    """The field of the kernels' record behind each public name."""
    hits: Callable[[BufferColumns, Any, Any], Any]
    """From the buffers, some rows and the array module: the hits of each row, inside out, and -1 after its last."""
    internal: Mapping[str, str] = field(default_factory=dict)
    """As `columns`, for what only the next stage needs. Nothing here may index a buffer: users can change it."""
    more: Mapping[str, Callable[[BufferColumns, Any], Any]] = field(default_factory=dict)
    """Columns that a filter gets besides, from the buffers and its rows."""


@dataclass(frozen=True)
class FilterPlace:
    """The subject of a call in a plan: the filter of this table is to fill `keep` for the call's rows."""

    table: PublicTable
    keep: Buffer
    pass_number: int
    slice_number: int


@cache
def on_host(buffer: Buffer) -> Buffer:
    """The buffer that is copied to or from this one."""
    return Buffer(f"host {buffer.name}", buffer.row, buffer.size_class, buffer.slots, on_host=True)


@cache
def shared_buffer(name: str, row: str, size_class: str, slots: int = 1) -> Buffer:
    """One whose name or number of slots depends on the config."""
    return Buffer(name, row, size_class, slots)


BOUNDS = Buffer("bounds", "BatchBounds", "one")
LAYER_BOUNDS = Buffer("layer bounds", "LayerBounds", "layers")
GRIDS = Buffer("grids", "LayerGrid", "grids")
LAYERS = Buffer("layers", "Layer", "surfaces")
LINKS = Buffer("links", "Link", "links")
LAYER_LISTS = Buffer("layer lists", "int", "layer lists")
FIELD_NODES = Buffer("field nodes", "FieldNode", "field nodes")
ERROR_COLUMNS = {field.name: Buffer(field.name, "float", "rows") for field in layout_of("GivenErrors").fields}
CONTINUED_COUNTS = Buffer("continued counts", "Counter", "passes")

ZERO = BOUNDS.at("zero")
ONE_ITEM = Items(ZERO, BOUNDS.at("one"), "one")
FRAMES = Items(ZERO, BOUNDS.at("frames"), "frames")
INPUT_ROWS = Items(ZERO, BOUNDS.at("rows"), "rows")
OUTPUT_ORDER = Items(ZERO, BOUNDS.at("hits"), "hits")
ALL_BINS = Items(ZERO, BOUNDS.at("bins"), "bins")

GIVEN_COUNTS = Buffer("given counts", "Counter", "two")
"""Of the hits that given tables name, and of given candidates."""
GIVEN_HITS = Buffer("given hits", "int", "given hits")
"""The rows of all hits that given tables name, which the index turns into hits."""


class PlanBuilder:
    def __init__(self, tables: KernelTables, scope: Scope, stashes: bool) -> None:
        self.plan = Plan(tables.config.limits.candidates, stashes)
        self.tables, self.config, self.scope = tables, tables.config, scope
        self.layers = tuple(range(len(tables.config.layers)))
        self.field = {"nodes": FIELD_NODES if len(tables.field_nodes) else None, **tables.field_axes}
        """A `FieldMap`."""
        self.errors = {name: own if name in scope.error_columns else None for name, own in ERROR_COLUMNS.items()}
        """A `GivenErrors`."""
        self.sorted_layers: set[int] = set()
        self.unused: dict[int, Items] = {}
        """For each layer whose unused hits the current pass has listed."""
        self.unknown_hits = self.plan.counter("counters")
        """Its `turn` is set if a given table names a hit that the pass does not see."""
        self.downloads: dict[Buffer, View | None] = {}
        """With the counter of their rows, or None if the host knows that."""

    def upload(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self.plan.upload(f"copy {buffer.name}", on_host(buffer), buffer)


class Sweep:
    """One slice of one pass. The tables of tracklets and cells have a part for each of its links."""

    def __init__(self, builder: PlanBuilder, pass_number: int, slice_number: int, slices: int) -> None:
        self.builder, self.plan, self.tables = builder, builder.plan, builder.tables
        self.pass_number, self.slice_number, self.slices = pass_number, slice_number, slices
        self.graph = builder.tables.graphs[pass_number]
        self.links, self.link_records = self.graph.links, builder.tables.links_of(pass_number)
        self.link_table = View(LINKS, row=builder.tables.first_links[pass_number])
        self.settings: dict[str, Any] = {"conditions": self.tables.conditions, "pass": self.tables.passes[pass_number]}
        self.tracklets: dict[int, Items] = {}
        self.cells: dict[int, Items] = {}
        self.tracklet_count, self.cell_count = self.plan.counter("tracklets"), self.plan.counter("cells")

    def leaving(self, layer: int) -> list[int]:
        return [number for number, link in enumerate(self.links) if link.outer == layer]

    def part(self, buffer: Buffer, *links: int, slot: int = 0) -> View:
        return buffer.part(*links, generation=(self.pass_number, self.slice_number), slot=slot)

    def ask_filter(self, table: PublicTable, label: str, rows: Items, reads: list[View], *links: int) -> View | None:
        """Add a call of the table's filter, if it has one, and return the verdicts on these rows."""
        if table.name not in self.builder.scope.filtered:
            return None
        keep = shared_buffer(f"kept {table.name}", "u8", table.buffer.size_class)
        verdicts = self.part(keep, *links) if links else View(keep)
        self.plan.call(
            f"filter {label}", rows, FilterPlace(table, keep, self.pass_number, self.slice_number), reads, [verdicts]
        )
        return verdicts
