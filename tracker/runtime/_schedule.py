"""From a plan to operations on streams. Waits follow from what steps declare, and none is redundant."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracker.runtime._plan import Buffer, Plan, Step, View

MAIN_STREAM = 0


class Run(NamedTuple):
    stream: int
    step: Step


class Record(NamedTuple):
    stream: int
    event: int


class Wait(NamedTuple):
    stream: int
    event: int


Operation = Run | Record | Wait


@dataclass(frozen=True, eq=False)
class Program:
    """Operations in the order of enqueueing. When the main stream is done, all are."""

    plan: Plan
    operations: list[Operation]
    streams: int
    events: int


def serial(plan: Plan) -> Program:
    return Program(plan, [Run(MAIN_STREAM, step) for step in plan.steps], 1, 0)


def overlap(plan: Plan) -> Program:
    """Layer `n` has stream `n + 1`."""
    streams = [MAIN_STREAM if step.layer is None else step.layer + 1 for step in plan.steps]
    histories: defaultdict[Buffer, _History] = defaultdict(_History)
    # A clock gives, for each stream, the last step on it that is known to be done.
    clocks: defaultdict[int, dict[int, int]] = defaultdict(dict)
    clock_after: list[dict[int, int]] = []
    waits: list[list[int]] = []
    for number, (step, stream) in enumerate(zip(plan.steps, streams, strict=True)):
        accesses = [(view, False) for view in step.reads] + [(view, True) for view in step.writes]
        earlier = {other for view, writes in accesses for other in histories[view.buffer].conflicts(view, writes)}
        if number == len(streams) - 1:
            earlier |= {clock[own] for own, clock in clocks.items()}
        for view, writes in accesses:
            histories[view.buffer].add(view, writes, number, stream)
        clock = clocks[stream]
        waits.append([])
        for other in sorted(earlier, reverse=True):
            if clock.get(streams[other], -1) < other:
                waits[-1].append(other)
                clock |= {known: last for known, last in clock_after[other].items() if last > clock.get(known, -1)}
        clock[stream] = number
        clock_after.append(dict(clock))

    events = {number: event for event, number in enumerate(sorted({other for some in waits for other in some}))}
    operations: list[Operation] = []
    for number, (step, stream) in enumerate(zip(plan.steps, streams, strict=True)):
        operations += [*(Wait(stream, events[other]) for other in waits[number]), Run(stream, step)]
        if number in events:
            operations.append(Record(stream, events[number]))
    return Program(plan, operations, max(streams) + 1, len(events))


@dataclass
class _Uses:
    """The last step of each stream that wrote, and that read."""

    writers: dict[int, int] = field(default_factory=dict)
    readers: dict[int, int] = field(default_factory=dict)


class _History:
    """The uses of one buffer: of the whole, and of each part of each epoch."""

    def __init__(self) -> None:
        self._whole = _Uses()
        self._epochs: defaultdict[Hashable, _Uses] = defaultdict(_Uses)
        self._parts: defaultdict[tuple[Hashable, int], _Uses] = defaultdict(_Uses)

    def conflicts(self, view: View, writes: bool) -> Iterator[int]:
        if view.parts == ():
            return
        shared = [uses for epoch, uses in self._epochs.items() if view.parts is None or epoch != view.epoch]
        for uses in [self._whole, *shared, *(self._parts[view.epoch, part] for part in view.parts or ())]:
            yield from uses.writers.values()
            if writes:
                yield from uses.readers.values()

    def add(self, view: View, writes: bool, step: int, stream: int) -> None:
        if view.parts == ():
            return
        touched = [self._whole] if view.parts is None else [self._epochs[view.epoch]]
        for uses in [*touched, *(self._parts[view.epoch, part] for part in view.parts or ())]:
            (uses.writers if writes else uses.readers)[stream] = step
