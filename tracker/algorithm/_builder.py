"""What the stages share while a plan is built, and how each declares the table that users see."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from tracker.algorithm._hit_columns import column_arguments
from tracker.algorithm._tables import KernelTables
from tracker.runtime import Buffer, Items, Plan, View

Stage = Literal["index", "vertices", "tracklets", "cells", "roads", "follow", "select", "fit"]

COUNTED = ("hits", "tracklets", "cells", "roads", "candidates", "tracks")
"""A run's summary gives these counts for each pass."""


@dataclass(frozen=True)
class Scope:
    """Says which part of the reconstruction a plan does. The default is all of it."""

    last: Stage = "fit"
    """The plan ends with this stage."""
    given: Stage | None = None
    """The host gives the table of this stage, so the plan leaves out that stage and those before it."""
    pass_number: int = 0
    """A partial plan runs this pass alone."""
    slice_number: int | None = None
    """A partial plan runs this slice of phi alone, or all slices if it is None."""
    has_used: bool = False
    """The host names hits that the pass must not see."""
    has_bare_pairs: bool = False
    """The given tracklets are only pairs of hits, so the kernels have to measure them."""
    optional_columns: frozenset[str] = frozenset()
    """The hits have these of the optional columns."""
    filtered: frozenset[str] = frozenset()
    """The rows of the public tables with these names go through a user's filter."""

    @property
    def is_whole(self) -> bool:
        return self.last == "fit" and not self.given

    @property
    def searches(self) -> bool:
        """Tell whether the plan has the tracklets of a pass. It then needs vertices, and works in slices."""
        return self.last not in ("index", "vertices") and self.given in (None, "tracklets", "cells")

    @property
    def has_vertices(self) -> bool:
        """Tell whether the host gives the preliminary vertices."""
        return self.searches and not self.is_whole

    @property
    def takes_slices_apart(self) -> bool:
        """Tell whether each slice needs a batch of its own.

        The tables of tracklets and cells hold one slice at a time, so a batch can copy only one to or from the host.
        """
        return bool({self.last, self.given} & {"tracklets", "cells"})


class BufferColumns(Protocol):
    def column(self, buffer: Buffer, field: str = "") -> Any:
        """Return a field of all rows of the buffer, as a NumPy or CuPy array."""


def field_in(records: NDArray[Any], path: str) -> NDArray[Any]:
    """Return a view of a field such as "shape.k". For the path "", return the records themselves."""
    for name in filter(None, path.split(".")):
        records = records[name]
    return records


@dataclass(frozen=True)
class PublicTable:
    """Describes how a filter and a stage function show a stage's table to the user."""

    name: str
    buffer: Buffer
    columns: Mapping[str, str]
    """This maps each public name to a field of the kernels' record."""
    hits: Callable[[BufferColumns, Any, Any], Any]
    """This takes the buffers, some rows and the array module. It returns each row's hits inside out, padded with -1."""
    internal: Mapping[str, str] = field(default_factory=dict)
    """These further columns are only for the next stage. None may index a buffer, because users can change them."""
    more: Mapping[str, Callable[[BufferColumns, Any], Any]] = field(default_factory=dict)
    """A filter also gets these columns. Each is computed from the buffers and the filter's rows."""


@dataclass(frozen=True)
class FilterPlace:
    """Tells a call in a plan which table's filter to run. The filter's verdicts on the call's rows go to `keep`."""

    table: PublicTable
    keep: Buffer
    pass_number: int
    slice_number: int


@cache
def on_host(buffer: Buffer) -> Buffer:
    """Return the host buffer that is copied to or from this device buffer."""
    return Buffer(f"host {buffer.name}", buffer.row, buffer.size_class, buffer.slots, on_host=True)


@cache
def shared_buffer(name: str, row: str, size_class: str, slots: int = 1) -> Buffer:
    """Return a buffer whose name or number of slots depends on the config. Equal arguments give the same buffer."""
    return Buffer(name, row, size_class, slots)


BOUNDS = Buffer("bounds", "BatchBounds", "one")
LAYER_BOUNDS = Buffer("layer bounds", "LayerBounds", "layers")
GRIDS = Buffer("grids", "LayerGrid", "grids")
LAYERS = Buffer("layers", "Layer", "surfaces")
LINKS = Buffer("links", "Link", "links")
LAYER_LISTS = Buffer("layer lists", "int", "layer lists")
FIELD_NODES = Buffer("field nodes", "FieldNode", "field nodes")
CONTINUED_COUNTS = Buffer("continued counts", "Counter", "passes")

ZERO = BOUNDS.at("zero")
ONE_ITEM = Items(ZERO, BOUNDS.at("one"), "one")
FRAMES = Items(ZERO, BOUNDS.at("frames"), "frames")
INPUT_ROWS = Items(ZERO, BOUNDS.at("rows"), "rows")
OUTPUT_ORDER = Items(ZERO, BOUNDS.at("hits"), "hits")
ALL_GRIDS = Items(ZERO, BOUNDS.at("grids"), "grids")
ALL_BINS = Items(ZERO, BOUNDS.at("bins"), "bins")

GIVEN_COUNTS = Buffer("given counts", "Counter", "two")
"""The first counter has the number of hits that the given table names, and the second that of given candidates."""
GIVEN_HITS = Buffer("given hits", "int", "given hits")
"""The host fills this with the input row of each hit that the given table names. The index turns rows into hits."""


class PlanBuilder:
    """Holds a plan while the stages add their steps, and what one stage has to know of those before it."""

    def __init__(self, tables: KernelTables, scope: Scope, stashes: bool) -> None:
        self.plan = Plan(tables.config.limits.candidates, stashes)
        self.tables, self.config, self.scope = tables, tables.config, scope
        self.layers = tuple(range(len(tables.config.layers)))
        self.field = {"nodes": FIELD_NODES if len(tables.field_nodes) else None, **tables.field_axes}
        """These are the arguments of a kernel's `FieldMap`."""
        self.optional_columns = column_arguments(scope.optional_columns)
        """These are the arguments of a kernel's `OptionalColumns`."""
        self.sorted_layers: set[int] = set()
        self.unused: dict[int, Items] = {}
        """This has the unused hits of each layer for which the current pass has listed them."""
        self.unknown_hits = self.plan.counter("counters")
        """The `turn` of this counter is set if a given table names a hit that the pass does not see."""
        self.downloads: dict[Buffer, View | None] = {}
        """These buffers are copied to the host. Each has the counter of its rows, or None if the host knows them."""
        self.counted: dict[int, dict[str, list[Items]]] = {}

    def follows(self, pass_number: int) -> bool:
        """Tell whether the roads of this pass are short seeds, which are then followed through the other layers."""
        return bool(self.config.passes[pass_number].seed)

    def claims_with_roads(self, pass_number: int) -> bool:
        """Tell whether the candidates reach the selection as they are listed, and so can claim their hits at once."""
        return self.scope.is_whole and not self.follows(pass_number) and "roads" not in self.scope.filtered

    def count(self, pass_number: int, **rows: Iterable[Items]) -> None:
        """Add these ranges of rows to the pass's counts. The keywords are names in COUNTED."""
        counted = self.counted.setdefault(pass_number, {name: [] for name in COUNTED})
        for name, ranges in rows.items():
            counted[name] += ranges

    def upload(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self.plan.upload(f"copy {buffer.name}", on_host(buffer), buffer)


class Sweep:
    """The search of one slice of phi in one pass, from the outermost layer inwards.

    The tables of tracklets and cells have a part for each of the pass's links, which are named by their numbers.
    """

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
        """Return the links that lead inwards from this layer."""
        return [number for number, link in enumerate(self.links) if link.outer == layer]

    def part(self, buffer: Buffer, *links: int, slot: int = 0) -> View:
        """Return the part of a buffer that these links own in this sweep. The next sweep reuses its rows."""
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
