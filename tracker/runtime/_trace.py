"""When each step ran, by the device's own clock."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

from tracker.runtime._device import Action, Device, Event, EventFlags, Stream
from tracker.runtime._events import EventPool
from tracker.runtime._plan import Step


class Interval(NamedTuple):
    step: Step
    workspace: int
    stream: int
    start: float
    """Seconds since the trace began."""
    end: float


class Tracer:
    def __init__(self, device: Device, events: EventPool) -> None:
        self.intervals: list[Interval] = []
        self._device = device
        self._events = events
        self._open: defaultdict[int, list[tuple[Step, int, Event, Event]]] = defaultdict(list)
        self._origin = events.take(EventFlags.TIMING)
        self._stream = device.create_stream(0)
        device.record(self._origin, self._stream)
        device.synchronize(self._origin)
        self.began = time.perf_counter()

    def enqueue(self, action: Action, step: Step, workspace: int, number: int, stream: Stream) -> None:
        start, end = self._events.take(EventFlags.TIMING), self._events.take(EventFlags.TIMING)
        with self._device.annotate(step.label):
            self._device.record(start, stream)
            action()
            self._device.record(end, stream)
        self._open[workspace].append((step, number, start, end))

    def collect(self, workspace: int) -> None:
        """Read the times of a workspace whose steps are all done."""
        steps, between = self._open.pop(workspace, []), self._device.seconds_between
        if not steps:
            return
        # CUDA gives a float32, which far from the origin is coarser than a step is long.
        first = steps[0][2]
        offset = between(self._origin, first)
        for step, stream, *ends in steps:
            start, end = (offset + between(first, event) for event in ends)
            self.intervals.append(Interval(step, workspace, stream, start, end))
            self._events.give_back(ends, EventFlags.TIMING)

    def chrome_events(self) -> list[dict[str, Any]]:
        """In the Chrome trace format: a process for each workspace, from 1 on, and a row for each stream."""
        rows = sorted({(interval.workspace + 1, interval.stream) for interval in self.intervals})
        names = [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{self._device.name} workspace {pid}"}}
            for pid in sorted({pid for pid, _ in rows})
        ] + [
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": stream_name(tid)}}
            for pid, tid in rows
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
            for interval in self.intervals
        ]


def stream_name(stream: int) -> str:
    return f"stream L{stream - 1}" if stream else "main stream"
