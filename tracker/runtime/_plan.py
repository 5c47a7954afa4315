"""A plan: the copies and launches of one batch, each with the buffers that it reads and writes."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from tracker.runtime._layouts import dtype_of, field_of, has_trait, layout_of
from tracker.runtime._library import BUILDS

PADDING = 2 * max(BUILDS.values())
"""Spare rows after each slot of a buffer: a set of lanes may be loaded from just past an end offset."""
ALIGNMENT = 128
"""Of the start of a buffer, in bytes: a GPU's cache line, and two of a CPU's."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(frozen=True, eq=False)
class Buffer:
    """Rows of a kernel type. All buffers of one `size_class` have the same capacity, and a row has `slots` values."""

    name: str
    row: str
    size_class: str
    slots: int = 1
    on_host: bool = False

    @cached_property
    def row_bytes(self) -> int:
        return dtype_of(self.row).itemsize

    def bytes_for(self, capacity: int) -> int:
        return self.slots * (capacity + PADDING) * self.row_bytes

    def part(self, *parts: int, generation: Hashable = None, row: int = 0, slot: int = 0) -> "View":
        return View(self, parts, generation, row, slot)

    def at(self, field: str, row: int = 0) -> "View":
        return View(self, row=row, field=field)


class View(NamedTuple):
    """A pointer into a buffer, for a step that touches only some of its parts.

    Different parts of one generation never share a row. Parts of different generations may.
    """

    buffer: Buffer
    parts: tuple[int, ...] | None = None
    """None for the whole buffer."""
    generation: Hashable = None
    row: int = 0
    slot: int = 0
    field: str = ""
    """Of that row, if it points to one."""


class Items(NamedTuple):
    """The counters between which a kernel's items lie, and the size class that bounds their number."""

    begin: View
    end: View
    size_class: str


class Capacity(NamedTuple):
    """An argument that follows the capacity of a size class."""

    size_class: str
    extra: int = 0


class Scratch:
    """An argument that the workspace fills with memory of the step's stream."""


@dataclass(eq=False)
class Step:
    label: str
    stage: str
    reads: list[View] = field(default_factory=list, kw_only=True)
    writes: list[View] = field(default_factory=list, kw_only=True)
    merges: list[View] = field(default_factory=list, kw_only=True)
    """Writes that need no order among themselves; see `Merged` in kernels/core/shapes.h."""


@dataclass(eq=False)
class Copy(Step):
    source: Buffer
    target: Buffer
    feed: str | None = None
    """Names a large upload, which gets a stream of its own."""
    count: View | None = None
    """The counter that holds its number of rows. Without one, the host knows the number for the size class."""

    def __post_init__(self) -> None:
        self.reads.append(View(self.source))
        self.writes.append(View(self.target))


@dataclass(eq=False)
class Call(Step):
    """Has the batch look at some rows where they lie, and change what it has declared."""

    rows: Items
    subject: Any
    """For the batch."""


@dataclass(eq=False)
class Launch(Step):
    kernel: str
    size_class: str
    template: bytearray
    """The arguments, with all that is constant."""
    patches: list[tuple[int, View | Capacity | type[Scratch]]] = field(default_factory=list)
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
                if not declared.is_pointer or declared.type not in (field_of(value.buffer.row, value.field)[0], "Row"):
                    raise TypeError(f"{struct}.{declared.name} cannot point to {value.buffer.name}")
                (self.reads if declared.is_const else self.merges if declared.is_merged else self.writes).append(value)
                self.patches.append((offset, value))
            elif isinstance(value, Capacity) or value is Scratch:
                self.patches.append((offset, value))
            elif isinstance(value, dict):
                self.set_arguments(declared.type, value, offset)
            elif declared.packer:
                declared.packer.pack_into(self.template, offset, *(value if isinstance(value, tuple) else [value]))
            elif value is not None:
                if value.dtype != dtype_of(declared.type):
                    raise TypeError(f"{struct}.{declared.name} is a {declared.type}")
                self.template[offset : offset + value.itemsize] = value.tobytes()


COUNTERS = Buffer("counters", "Counter", "counters")
HOST_COUNTERS = Buffer("host counters", "Counter", "counters", on_host=True)


def counters_of(pieces: Sequence[Items]) -> View:
    """Of pieces that were made one after another."""
    rows = [counter.row for piece in pieces for counter in (piece.begin, piece.end)]
    assert all(after == before + 1 for before, after in itertools.pairwise(rows))
    return COUNTERS.part(*rows, row=rows[0] if rows else 0)


@cache
def _stash_of(table: Buffer) -> Buffer:
    """With room for a `Stashed` of kernels/cuda/expand.h in each row."""
    return Buffer(f"{table.name} stash", "int", table.size_class, slots=4 + -(-table.row_bytes // 16) * 4)


class Append(NamedTuple):
    """What an expand did to its table, as rows of the counters."""

    size_class: str
    total: int
    begin: int
    end: int


class Plan:
    """Steps, in an order in which they may run one after another."""

    def __init__(self, row_limit: int = 2**31 - 1, stashes: bool = False) -> None:
        """An expand may stop counting past `row_limit`. A GPU needs `stashes`; see kernels/core/shapes.h."""
        self.steps: list[Step] = [Copy("copy zeros", "copy", HOST_COUNTERS, COUNTERS)]
        self.results: list[Copy] = []
        """Copies to the host, made once it has the counters that give their sizes."""
        self.counter_classes: list[str] = []
        """The size_class of the table that each counter points into."""
        self.appends: list[Append] = []
        """In the order of the steps."""
        self._row_limit, self._stashes = row_limit, stashes
        self._overflow = self.counter("counters")

    def counter(self, size_class: str) -> View:
        self.counter_classes.append(size_class)
        number = len(self.counter_classes) - 1
        return COUNTERS.part(number, row=number)

    def piece(self, size_class: str) -> Items:
        """Two counters in a row, for the rows that an expand will add."""
        return Items(self.counter(size_class), self.counter(size_class), size_class)

    def work_counter(self, size_class: str) -> View:
        """A counter in which one step counts its work, for the host to hold against a limit."""
        piece = self.piece(size_class)
        self.appends.append(Append(size_class, piece.end.row, piece.begin.row, piece.end.row))
        return piece.end

    def upload(self, label: str, source: Buffer, target: Buffer, feed: str | None = None) -> None:
        self.steps.append(Copy(label, "copy", source, target, feed))

    def call(self, label: str, rows: Items, subject: Any, reads: Iterable[View], writes: Iterable[View]) -> None:
        step = Call(label, label.split()[0], rows, subject, reads=[rows.begin, rows.end, *reads], writes=list(writes))
        self.steps.append(step)

    def map(self, kernel: str, label: str, items: Items, /, **arguments: Any) -> None:
        """Add a launch. The first word of the label names its stage."""
        template = bytearray(dtype_of(kernel).itemsize)
        launch = Launch(label, label.split()[0], kernel, items.size_class, template)
        launch.set_arguments(kernel, {"items": {"begin": items.begin, "end": items.end}, **arguments})
        self.steps.append(launch)

    def expand(
        self,
        kernel: str,
        label: str,
        items: Items,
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
        """Add a launch that appends to the table which starts at the counter `base`, and return the new rows.

        Steps that share a table have the same `total`. See `Output` in kernels/core/shapes.h.
        """
        table = into if isinstance(into, Buffer) else into.buffer
        total, piece = total or self.counter(table.size_class), piece or self.piece(table.size_class)
        self.appends.append(Append(table.size_class, total.row, piece.begin.row, piece.end.row))
        stash = _stash_of(table) if self._stashes and has_trait(kernel, "is_costly") else None
        out = {
            "rows": into,
            "offsets": offsets,
            "base": base,
            "total": total,
            "piece": counters_of([piece]),
            "overflow": self._overflow,
            "stash": stash,
            "share_totals": Scratch,
            "capacity": Capacity(table.size_class),
            "limit": self._row_limit,
            "step": len(self.steps),
            "has_last": has_last,
        }
        self.map(kernel, label, items, out=out, **arguments)
        return piece

    def finish(self, results: Iterable[tuple[Buffer, Buffer, View | None]]) -> None:
        """End the plan. Each result is a device buffer, its host buffer and the counter of its size, if any."""
        self.steps.append(Copy("copy counters", "copy", COUNTERS, HOST_COUNTERS))
        self.results = [Copy(f"copy {rows.name}", "copy", rows, host, count=end) for rows, host, end in results]

    @cached_property
    def has_calls(self) -> bool:
        return any(isinstance(step, Call) for step in self.steps)

    @cached_property
    def buffers(self) -> list[Buffer]:
        steps = [*self.steps, *self.results]
        return list(dict.fromkeys(view.buffer for step in steps for view in (*step.reads, *step.writes, *step.merges)))

    @cached_property
    def counterparts(self) -> dict[Buffer, Buffer]:
        """For each host buffer, the one on the device that it is copied to or from."""
        ends = [(step.source, step.target) for step in (*self.steps, *self.results) if isinstance(step, Copy)]
        return dict(pair if pair[0].on_host else pair[::-1] for pair in ends)

    def bytes_for(self, capacities: Mapping[str, int]) -> int:
        return sum(aligned(buffer.bytes_for(capacities[buffer.size_class])) for buffer in self.buffers)
