"""From a plan to operations on streams. Waits follow from what steps declare, and none is redundant.

A set of steps is an integer, with a bit for each.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tracker.runtime._layouts import bundle_size
from tracker.runtime._plan import Buffer, Copy, Launch, Plan, Step, View

MAIN_STREAM = 0
_ENOUGH_EXTRA_STREAMS = 2  # more are opened only to keep a step from waiting for a feed that it does not need
BUS = -1
"""The stream that all batches share for the copies of their feeds, when these are slowed."""


class Run(NamedTuple):
    stream: int
    steps: tuple[Step, ...]
    """Several are a bundle: copies, or launches of one kernel, none of which depends on another."""


class Record(NamedTuple):
    stream: int
    event: int


class Wait(NamedTuple):
    stream: int
    event: int


Operation = Run | Record | Wait


@dataclass(frozen=True)
class Resources:
    """What one batch may use."""

    streams: int | None = None
    """None for any number."""
    bundles: bool = False
    bus: bool = False
    in_place: bool = False
    """Whether the host may work in the device's own buffers. Only the serial schedule makes use of that."""


UNLIMITED = Resources()


@dataclass(frozen=True, eq=False)
class Program:
    """Operations in the order of enqueueing. When the main stream is done, all are."""

    plan: Plan
    operations: list[Operation]
    stream_names: list[str]
    events: int
    feed_streams: Mapping[str, int]
    in_place: bool = False
    """It has no copies: each host buffer is the very one that the plan copies it to or from."""

    @property
    def streams(self) -> int:
        return len(self.stream_names)

    @cached_property
    def runs(self) -> list[int]:
        """Which of the operations."""
        return [number for number, operation in enumerate(self.operations) if isinstance(operation, Run)]

    @cached_property
    def after_uploads(self) -> int:
        """The number of the first operation that no copy to the device follows."""
        steps = {number: run.steps[0] for number, run in enumerate(self.operations) if isinstance(run, Run)}
        return max((n + 1 for n, step in steps.items() if isinstance(step, Copy) and step.source.on_host), default=0)


def serial(plan: Plan, resources: Resources = UNLIMITED) -> Program:
    steps = [step for step in plan.steps if not (resources.in_place and isinstance(step, Copy))]
    return Program(plan, [Run(MAIN_STREAM, (step,)) for step in steps], ["main stream"], 0, {}, resources.in_place)


def overlap(plan: Plan, resources: Resources = UNLIMITED) -> Program:
    """Each feed has a stream, as far as there are enough. No step stands behind one that it does not need, if
    another stream can take it."""
    steps = plan.steps
    needs, direct = _needs(steps)
    homes = _feed_streams(steps, resources.streams)
    groups = _bundled(steps, needs, homes) if resources.bundles else [[number] for number in range(len(steps))]
    streams = _Streams(steps, homes, resources)
    group_of: dict[int, int] = {}
    done_after: list[int] = []
    placed: list[tuple[int, list[int]]] = []
    for number, group in enumerate(groups):
        earlier = sorted({group_of[step] for member in group for step in direct[member]}, reverse=True)
        # With what stands before those on their streams, which it waits for in any case.
        stream = streams.choose(
            steps[group[0]], _union(done_after[other] for other in earlier), [placed[other][0] for other in earlier]
        )
        waits: list[int] = []
        for other in earlier:
            if not streams.done[stream] >> groups[other][0] & 1:
                waits.append(other)
                streams.done[stream] |= done_after[other]
        streams.done[stream] |= _union(1 << member for member in group)
        group_of |= dict.fromkeys(group, number)
        done_after.append(streams.done[stream])
        placed.append((stream, waits))

    events = {group: event for event, group in enumerate(sorted({other for _, waits in placed for other in waits}))}
    operations: list[Operation] = []
    for number, (group, (stream, waits)) in enumerate(zip(groups, placed, strict=True)):
        operations += [Wait(stream, events[other]) for other in waits]
        operations.append(Run(stream, tuple(steps[member] for member in group)))
        if number in events:
            operations.append(Record(stream, events[number]))
    return Program(plan, operations, streams.names, len(events), homes)


def feed_of(step: Step) -> str | None:
    return step.feed if isinstance(step, Copy) else None


def _union(sets: Iterable[int]) -> int:
    union = 0
    for members in sets:
        union |= members
    return union


_READ, _WRITE, _MERGE = range(3)
_CONFLICTS = {_READ: (_WRITE, _MERGE), _WRITE: (_READ, _WRITE, _MERGE), _MERGE: (_READ, _WRITE)}


class _History:
    """The steps that have used one buffer in one way: as a whole, in each generation, and in each part of it."""

    def __init__(self) -> None:
        self._whole = 0
        self._generations: defaultdict[Hashable, int] = defaultdict(int)
        self._parts: defaultdict[tuple[Hashable, int], int] = defaultdict(int)

    def sharing_rows(self, view: View) -> int:
        users = self._whole
        for generation, steps in self._generations.items():
            if view.parts is None or generation != view.generation:
                users |= steps
        for part in view.parts or ():
            users |= self._parts[view.generation, part]
        return users

    def add(self, view: View, step: int) -> None:
        if view.parts is None:
            self._whole |= step
            return
        self._generations[view.generation] |= step
        for part in view.parts:
            self._parts[view.generation, part] |= step


SCHEDULES = {"serial": serial, "overlap": overlap}


def _needs(steps: Sequence[Step]) -> tuple[list[int], list[list[int]]]:
    """For each step, all that must be done before it, and those of them that no other of them needs. The last step
    needs all others."""
    histories: dict[tuple[Buffer, int], _History] = {}
    needs: list[int] = []
    direct: list[list[int]] = []
    for number, step in enumerate(steps):
        ways = {_READ: step.reads, _WRITE: step.writes, _MERGE: step.merges}
        uses = [(view, way) for way, views in ways.items() for view in views if view.parts != ()]
        rivals, needed = 0 if number < len(steps) - 1 else (1 << number) - 1, 0
        direct.append([])
        for view, way in uses:
            for other in _CONFLICTS[way]:
                if history := histories.get((view.buffer, other)):
                    rivals |= history.sharing_rows(view)
        while left := rivals & ~needed:
            direct[-1].append(latest := left.bit_length() - 1)
            needed |= needs[latest] | 1 << latest
        needs.append(needed)
        for view, way in uses:
            if (view.buffer, way) not in histories:
                histories[view.buffer, way] = _History()
            histories[view.buffer, way].add(view, 1 << number)
    return needs, direct


def _feed_streams(steps: Sequence[Step], most: int | None) -> dict[str, int]:
    """Where there are too few streams, feeds that arrive one after another share one."""
    feeds = list(dict.fromkeys(filter(None, map(feed_of, steps))))
    if most is None or len(feeds) < most:
        return {feed: stream for stream, feed in enumerate(sorted(feeds, key=lambda name: (len(name), name)), 1)}
    return {feed: -(-place * (most - 1) // len(feeds)) for place, feed in enumerate(feeds, 1)}


def _bundled(steps: Sequence[Step], needs: Sequence[int], homes: dict[str, int]) -> list[list[int]]:
    """The steps in groups, in an order in which they may run. A step takes along later ones of its kernel that are
    ready, and that wait for copies on the same streams, so that no bundle holds a step back for another feed."""
    copies: defaultdict[int, int] = defaultdict(int)
    for number, step in enumerate(steps):
        if feed := feed_of(step):
            copies[homes[feed]] |= 1 << number
    kinds: list[Hashable] = []
    alike: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        awaited = tuple(bool((needs[number] | 1 << number) & members) for members in copies.values())
        name = step.kernel if isinstance(step, Launch) else "copy" if feed_of(step) else number
        kinds.append((name, awaited))
        alike[name, awaited].append(number)

    groups, left = [], (1 << len(steps)) - 1
    for number, step in enumerate(steps):
        if left >> number & 1:
            ready = [other for other in alike[kinds[number]] if not needs[other] & left]
            groups.append(ready[: bundle_size(step.kernel)] if isinstance(step, Launch) else ready)
            for member in groups[-1]:
                alike[kinds[number]].remove(member)
                left ^= 1 << member
    return groups


class _Streams:
    def __init__(self, steps: Sequence[Step], homes: dict[str, int], resources: Resources) -> None:
        self.done: defaultdict[int, int] = defaultdict(int)
        """The steps that are done when all that is on a stream so far is."""
        self.names = ["main stream"]
        for stream in range(1, max(homes.values(), default=0) + 1):
            self.names.append("stream " + ", ".join(feed for feed, own in homes.items() if own == stream))
        self._homes, self._resources, self._first_extra = homes, resources, len(self.names)
        self._feeds = {1 << number: homes[feed] for number, step in enumerate(steps) if (feed := feed_of(step))}
        self._all_feeds = _union(self._feeds)
        # These come first, and take no time worth the name.
        self._small_copies = _union(1 << n for n, step in enumerate(steps) if isinstance(step, Copy)) & ~self._all_feeds
        # The stream of a feed must stay free for it, and for the steps that need it.
        self._reserved = {stream: feed for feed, stream in self._feeds.items()} if resources.bus else {}

    def choose(self, step: Step, needed: int, earlier_streams: Sequence[int]) -> int:
        """Best is the stream of the last feed that it needs, and then that of a step that it needs."""
        if isinstance(step, Copy):
            return MAIN_STREAM if not step.feed else BUS if self._resources.bus else self._homes[step.feed]
        needed |= self._small_copies

        def delay(stream: int) -> tuple[int, int]:
            """By the last feed that it would wait for in vain, since they arrive in turn; then by other steps."""
            needless = (self.done[stream] | self._reserved.get(stream, 0)) & ~needed
            return (needless & self._all_feeds).bit_length(), needless.bit_count()

        last_feed = self._feeds.get(1 << (needed & self._all_feeds).bit_length() >> 1, MAIN_STREAM)
        for stream in (last_feed, *earlier_streams):
            if stream != BUS and delay(stream) == (0, 0):
                return stream
        best, extra = min(range(len(self.names)), key=delay), len(self.names) - self._first_extra
        is_enough = len(self.names) == self._resources.streams or (
            extra >= _ENOUGH_EXTRA_STREAMS and not delay(best)[0]
        )
        if is_enough or delay(best) == (0, 0):
            return best
        self.names.append(f"extra stream {extra + 1}")
        return len(self.names) - 1
