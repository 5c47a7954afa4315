"""A plan: the copies and launches of one batch, each with the buffers that it reads and writes."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tracker.runtime._layouts import dtype_of, layout_of

PADDING = 16
"""Spare rows after each plane of a buffer, for wide loads and end offsets."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Rows of a kernel type. All buffers of one `extent` have the same capacity."""

    name: str
    row: str
    extent: str
    planes: int = 1
    on_host: bool = False
    extra_rows: int = 0

    @cached_property
    def row_bytes(self) -> int:
        return dtype_of(self.row).itemsize

    def bytes_for(self, capacity: int) -> int:
        return (self.planes * (capacity + PADDING) + self.extra_rows) * self.row_bytes

    def part(self, *parts: int, epoch: Hashable = None, row: int = 0, plane: int = 0) -> "View":
        return View(self, parts, epoch, row, plane)


class View(NamedTuple):
    """A pointer into a buffer, for a step that touches only some of its parts.

    Different parts of one epoch never share a row. Parts of different epochs may.
    """

    buffer: Buffer
    parts: tuple[int, ...] | None = None
    """None for the whole buffer."""
    epoch: Hashable = None
    row: int = 0
    plane: int = 0


class Items(NamedTuple):
    """The marks between which a kernel's items lie, and the extent that bounds their number."""

    begin: View
    end: View
    extent: str


class Rows(NamedTuple):
    """An argument that follows the capacity of an extent."""

    extent: str
    extra: int = 0


class Scratch:
    """An argument that the back end fills with memory of the step's stream."""


@dataclass(eq=False)
class Step:
    label: str
    stage: str
    layer: int | None
    """The layer on whose stream it belongs."""
    reads: list[View] = field(default_factory=list, kw_only=True)
    writes: list[View] = field(default_factory=list, kw_only=True)


@dataclass(eq=False)
class Copy(Step):
    source: Buffer
    target: Buffer
    count: View | None = None
    """The mark that holds its number of rows. Without one, the host knows the number for the extent."""

    def __post_init__(self) -> None:
        self.reads.append(View(self.source))
        self.writes.append(View(self.target))


@dataclass(eq=False)
class Launch(Step):
    kernel: str
    extent: str
    template: bytearray
    """The arguments, with all that is constant."""
    patches: list[tuple[int, View | Rows | type[Scratch]]] = field(default_factory=list)
    """The others, by byte offset."""

    def set_arguments(self, struct: str, values: Mapping[str, Any], base: int = 0) -> None:
        fields = layout_of(struct).fields
        if len(values) != len(fields):
            raise TypeError(f"{struct} takes {[field.name for field in fields]}, not {list(values)}")
        for declared in fields:
            value, offset = values[declared.name], base + declared.offset
            if isinstance(value, Buffer):
                value = View(value)
            if isinstance(value, View):
                if not declared.is_pointer or declared.type not in (value.buffer.row, "Row"):
                    raise TypeError(f"{struct}.{declared.name} cannot point to {value.buffer.name}")
                (self.reads if declared.is_const else self.writes).append(value)
                self.patches.append((offset, value))
            elif isinstance(value, Rows) or value is Scratch:
                self.patches.append((offset, value))
            elif isinstance(value, dict):
                self.set_arguments(declared.type, value, offset)
            elif declared.packer:
                declared.packer.pack_into(self.template, offset, *(value if isinstance(value, tuple) else [value]))
            elif value is not None:
                if value.dtype != dtype_of(declared.type):
                    raise TypeError(f"{struct}.{declared.name} is a {declared.type}")
                self.template[offset : offset + value.itemsize] = value.tobytes()


MARKS = Buffer("marks", "Mark", "marks")
HOST_MARKS = Buffer("host marks", "Mark", "marks", on_host=True)


class Plan:
    """Steps, in an order in which they may run one after another."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.results: list[Copy] = []
        """Copies to the host, made once it has the marks that give their sizes."""
        self.mark_extents: list[str] = []
        """The extent of the table that each mark points into."""

    def mark(self, extent: str) -> View:
        self.mark_extents.append(extent)
        number = len(self.mark_extents) - 1
        return MARKS.part(number, row=number)

    def upload(self, label: str, source: Buffer, target: Buffer, layer: int | None = None) -> None:
        self.steps.append(Copy(label, "copy", layer, source, target))

    def map(self, kernel: str, label: str, items: Items, on: int | None = None, /, **arguments: Any) -> None:
        """Add a launch, on the stream of layer `on`. The first word of the label names its stage."""
        template = bytearray(dtype_of(kernel).itemsize)
        launch = Launch(label, label.split()[0], on, kernel, items.extent, template)
        launch.set_arguments(kernel, {"items": {"begin": items.begin, "end": items.end}, **arguments})
        self.steps.append(launch)

    def expand(
        self,
        kernel: str,
        label: str,
        items: Items,
        on: int | None = None,
        /,
        *,
        into: Buffer | View,
        after: View,
        offsets: Buffer | View,
        **arguments: Any,
    ) -> Items:
        """Add a launch that appends to a table at the mark `after`, and return the rows that it will add."""
        extent = (into if isinstance(into, Buffer) else into.buffer).extent
        end = self.mark(extent)
        out = {"rows": into, "offsets": offsets, "start": after, "end": end}
        self.map(kernel, label, items, on, out=out | {"block_totals": Scratch, "capacity": Rows(extent)}, **arguments)
        return Items(after, end, extent)

    def finish(self, results: Iterable[tuple[Buffer, Buffer, View]]) -> None:
        """End the plan. Each result is a device buffer, its host buffer and the mark of its size."""
        self.steps.append(Copy("copy marks", "copy", None, MARKS, HOST_MARKS))
        self.results = [Copy(f"copy {rows.name}", "copy", None, rows, host, end) for rows, host, end in results]

    @cached_property
    def buffers(self) -> list[Buffer]:
        steps = [*self.steps, *self.results]
        return list(dict.fromkeys(view.buffer for step in steps for view in (*step.reads, *step.writes)))

    def bytes_for(self, capacities: Mapping[str, int]) -> int:
        return sum(buffer.bytes_for(capacities[buffer.extent]) for buffer in self.buffers)
