"""Events are made once and used again."""

from collections import defaultdict
from collections.abc import Iterable

from tracker.runtime._device import Device, Event, EventFlags


class EventPool:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: defaultdict[EventFlags, list[Event]] = defaultdict(list)

    def take(self, flags: EventFlags) -> Event:
        idle = self._idle[flags]
        return idle.pop() if idle else self._device.create_event(flags)

    def give_back(self, events: Iterable[Event], flags: EventFlags) -> None:
        """Only once every wait for them is over, on the device and on the host."""
        self._idle[flags].extend(events)
