"""When each step ran, by the device's own clock."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracker.runtime._device import Action, Device, Event, EventFlags, Stream
from tracker.runtime._events import EventPool
from tracker.runtime._plan import Step


class Interval(NamedTuple):
    step: Step
    workspace: int
    stream: int
    stream_name: str
    start: float
    """Seconds since the trace began."""
    end: float


class Tracer:
    def __init__(self, device: Device, events: EventPool, stream: Stream) -> None:
        self.intervals: list[Interval] = []
        self._device = device
        self._events = events
        self._open: defaultdict[int, list[tuple[Sequence[Step], int, str, Event, Event]]] = defaultdict(list)
        self._origin = events.take(EventFlags.TIMING)
        device.record(self._origin, stream)
        device.synchronize(self._origin)
        self.began = time.perf_counter()

    def enqueue(
        self, action: Action, steps: Sequence[Step], workspace: int, number: int, name: str, stream: Stream
    ) -> None:
        """The action runs the steps on `stream`. They are shown on the row with this number and name."""
        start, end = self._events.take(EventFlags.TIMING), self._events.take(EventFlags.TIMING)
        with self._device.annotate(steps[0].label):
            self._device.record(start, stream)
            action()
            self._device.record(end, stream)
        self._open[workspace].append((steps, number, name, start, end))

    def collect(self, workspace: int) -> None:
        """Read the times of a workspace whose steps are all done."""
        steps, between = self._open.pop(workspace, []), self._device.seconds_between
        if not steps:
            return
        # CUDA gives a float32, which far from the origin is coarser than a step is long.
        first = steps[0][3]
        offset = between(self._origin, first)
        for bundle, stream, name, *ends in steps:
            start, end = (offset + between(first, event) for event in ends)
            self.intervals += [Interval(step, workspace, stream, name, start, end) for step in bundle]
            self._events.give_back(ends, EventFlags.TIMING)


def chrome_events(intervals: Sequence[Interval], backend: str) -> list[dict[str, Any]]:
    """In the Chrome trace format: a process for each workspace, from 1 on, and a row for each stream."""
    rows = {(interval.workspace + 1, interval.stream): interval.stream_name for interval in intervals}
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{backend} workspace {pid}"}}
        for pid in sorted({pid for pid, _ in rows})
    ] + [
        {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
        for (pid, tid), name in sorted(rows.items())
    ]
    return names + [
        {
            "ph": "X",
            "name": interval.step.label,
            "cat": interval.step.stage,
            "pid": interval.workspace + 1,
            "tid": interval.stream,
            "ts": round(interval.start * 1e6, 3),
            "dur": round((interval.end - interval.start) * 1e6, 3),
        }
        for interval in intervals
    ]
