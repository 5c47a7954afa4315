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


class Span(NamedTuple):
    """A span is one bar of a trace. It lies on a row of a process, and its times are in seconds."""

    name: str
    category: str
    process: int
    process_name: str
    row: int
    row_name: str
    start: float
    end: float


def chrome_events(intervals: Sequence[Interval], backend: str) -> list[dict[str, Any]]:
    """Return the trace of steps, with a process for each workspace, from 1 on, and a row for each stream."""
    return span_events(
        [
            Span(
                step.label, step.stage, workspace + 1, f"{backend} workspace {workspace + 1}", stream, name, start, end
            )
            for step, workspace, stream, name, start, end in intervals
        ]
    )


def span_events(spans: Sequence[Span]) -> list[dict[str, Any]]:
    """Return the spans in Chrome's trace format, after the names of their processes and rows."""
    processes = {span.process: span.process_name for span in spans}
    rows = {(span.process, span.row): span.row_name for span in spans}
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in sorted(processes.items())
    ] + [
        {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
        for (pid, tid), name in sorted(rows.items())
    ]
    return names + [
        {
            "ph": "X",
            "name": span.name,
            "cat": span.category,
            "pid": span.process,
            "tid": span.row,
            "ts": round(span.start * 1e6, 3),
            "dur": round((span.end - span.start) * 1e6, 3),
        }
        for span in spans
    ]
