"""A plan: the copies and launches of one batch, each with the buffers that it reads and writes."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from tracker.runtime._layouts import dtype_of, has_trait, layout_of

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

    @cached_property
    def row_bytes(self) -> int:
        return dtype_of(self.row).itemsize

    def bytes_for(self, capacity: int) -> int:
        return self.planes * (capacity + PADDING) * self.row_bytes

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
    merges: list[View] = field(default_factory=list, kw_only=True)
    """Writes that need no order among themselves; see `Merged` in kernels/shapes.h."""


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
                (self.reads if declared.is_const else self.merges if declared.is_merged else self.writes).append(value)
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


def marks_of(pieces: Sequence[Items]) -> View:
    """Of pieces that were made one after another."""
    rows = [mark.row for piece in pieces for mark in (piece.begin, piece.end)]
    assert all(after == before + 1 for before, after in itertools.pairwise(rows))
    return MARKS.part(*rows, row=rows[0] if rows else 0)


@cache
def _stash_of(table: Buffer) -> Buffer:
    """With room for a `Stashed` of kernels/cuda_entries.h in each row."""
    return Buffer(f"{table.name} stash", "int", table.extent, planes=-(-(table.row_bytes + 8) // 16) * 4)


class Append(NamedTuple):
    """What an expand did to its table, as rows of the marks."""

    extent: str
    total: int
    begin: int
    end: int


class Plan:
    """Steps, in an order in which they may run one after another."""

    def __init__(self, row_limit: int = 2**31 - 1, stashes: bool = False) -> None:
        """An expand may stop counting past `row_limit`. A GPU needs `stashes`; see kernels/shapes.h."""
        self.steps: list[Step] = [Copy("copy zeros", "copy", None, HOST_MARKS, MARKS)]
        self.results: list[Copy] = []
        """Copies to the host, made once it has the marks that give their sizes."""
        self.mark_extents: list[str] = []
        """The extent of the table that each mark points into."""
        self.appends: list[Append] = []
        """In the order of the steps."""
        self._row_limit, self._stashes = row_limit, stashes
        self._overflow = self.mark("marks")

    def mark(self, extent: str) -> View:
        self.mark_extents.append(extent)
        number = len(self.mark_extents) - 1
        return MARKS.part(number, row=number)

    def piece(self, extent: str) -> Items:
        """Two marks in a row, for the rows that an expand will add."""
        return Items(self.mark(extent), self.mark(extent), extent)

    def work_counter(self, extent: str) -> View:
        """A mark in which one step counts its work, for the host to hold against a limit."""
        piece = self.piece(extent)
        self.appends.append(Append(extent, piece.end.row, piece.begin.row, piece.end.row))
        return piece.end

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
        base: View,
        offsets: Buffer | View,
        total: View | None = None,
        piece: Items | None = None,
        has_last: bool = True,
        **arguments: Any,
    ) -> Items:
        """Add a launch that appends to the table that starts at the mark `base`, and return the rows that it will add.

        Steps that share a table have the same `total`. See `Output` in kernels/shapes.h.
        """
        table = into if isinstance(into, Buffer) else into.buffer
        total, piece = total or self.mark(table.extent), piece or self.piece(table.extent)
        self.appends.append(Append(table.extent, total.row, piece.begin.row, piece.end.row))
        stash = _stash_of(table) if self._stashes and has_trait(kernel, "is_costly") else None
        out = {
            "rows": into,
            "offsets": offsets,
            "base": base,
            "total": total,
            "piece": marks_of([piece]),
            "overflow": self._overflow,
            "stash": stash,
            "block_totals": Scratch,
            "capacity": Rows(table.extent),
            "limit": self._row_limit,
            "step": len(self.steps),
            "has_last": has_last,
        }
        self.map(kernel, label, items, on, out=out, **arguments)
        return piece

    def finish(self, results: Iterable[tuple[Buffer, Buffer, View | None]]) -> None:
        """End the plan. Each result is a device buffer, its host buffer and the mark of its size, if any."""
        self.steps.append(Copy("copy marks", "copy", None, MARKS, HOST_MARKS))
        self.results = [Copy(f"copy {rows.name}", "copy", None, rows, host, end) for rows, host, end in results]

    @cached_property
    def buffers(self) -> list[Buffer]:
        steps = [*self.steps, *self.results]
        return list(dict.fromkeys(view.buffer for step in steps for view in (*step.reads, *step.writes, *step.merges)))

    def bytes_for(self, capacities: Mapping[str, int]) -> int:
        return sum(buffer.bytes_for(capacities[buffer.extent]) for buffer in self.buffers)
