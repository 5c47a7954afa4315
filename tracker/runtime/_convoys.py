"""Convoys: runs of batches that the CPU's threads stage, reconstruct and deliver with no Python between them.

Each thread takes a whole batch, and runs its steps in order. The batches go round the workspaces, and deliver their
results in order. One that needs Python, such as for larger tables, halts all that follow it.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from tracker.runtime._batch import Batch, Outcome
from tracker.runtime._cpu import CpuDevice, Loop, address_of
from tracker.runtime._device import Event, EventFlags
from tracker.runtime._events import EventPool
from tracker.runtime._schedule import Program
from tracker.runtime._sizing import Demand
from tracker.runtime._workspace import Workspace


class Convoy(ABC, Generic[Outcome]):
    """Consecutive batches of one program. They put their results in place themselves, and so have no outcome."""

    program: Program
    """It works in place, and calls no Python."""
    length: int

    @property
    @abstractmethod
    def demand(self) -> Demand:
        """It covers each of the batches."""

    @abstractmethod
    def is_oversized(self) -> bool:
        """Whether any of its batches is; see `Batch`."""

    @abstractmethod
    def prepare(self) -> object:
        """Get ready to start, and return what the loops will point to. That must not refer to the device."""

    @abstractmethod
    def loops(self, number: int, workspace: Workspace, halt: int) -> tuple[list[Loop], Loop]:
        """Return the loops that stage a batch, and the loop that delivers it or sets the int at the address `halt`."""

    @abstractmethod
    def finish(self) -> int:
        """Take note of the batches that were delivered, and return their number."""

    @abstractmethod
    def single(self, number: int) -> Batch[Outcome]:
        """Return a batch for the dispatcher to run by itself."""

    @abstractmethod
    def after(self, number: int) -> "Sequence[Convoy[Outcome]]":
        """Return a convoy of the batches behind this one, if there are any."""


class _Started(NamedTuple):
    length: int
    first_turn: int
    done: Event


class ConvoyRunner:
    """Enqueues convoys behind each other, and waits for them in that order."""

    def __init__(self, device: CpuDevice, events: EventPool, workspaces: Sequence[Workspace]) -> None:
        self._device, self._events, self._workspaces = device, events, workspaces
        self._delivered = events.take(EventFlags.PLAIN)
        self._halt = np.zeros(1, np.int32)
        self._started: deque[_Started] = deque()
        self._turn = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._started)

    @property
    def is_full(self) -> bool:
        """Whether the threads will have work while the host turns from the first convoy to a further one."""
        waiting = sum(convoy.length for convoy in self._started) - self._started[0].length if self._started else -1
        return waiting >= len(self._workspaces) - 1

    def workspaces_for(self, length: int) -> list[Workspace]:
        """Return the workspaces that the next convoy will use."""
        return [self._workspace(self._turn + number) for number in range(min(length, len(self._workspaces)))]

    def start(self, convoy: Convoy[Outcome]) -> None:
        """Its workspaces must be arranged for it, and have no other work than convoys."""
        device, halt, done = self._device, address_of(self._halt), self._events.take(EventFlags.BLOCKING)
        held = [self._halt, convoy.prepare()]
        device.kept_alive.append(held)
        self._started.append(_Started(convoy.length, self._turn, done))
        for number in range(convoy.length):
            workspace = self._workspace(self._turn)
            stream, (stage, deliver) = workspace.main_stream, convoy.loops(number, workspace, halt)
            staging, delivery = device.series_of_loops(stage, stream), device.series_of_loops([deliver], stream)
            steps = workspace.series(device)
            held += [staging, steps, delivery]
            device.submit_as_one(staging, stream, halt)
            device.submit_as_one(steps, stream, halt)
            device.wait(self._delivered, stream)
            device.submit(delivery)
            device.record(self._delivered, stream)
            self._turn += 1
        device.record(done, stream)

    def finish(self, convoy: Convoy[Outcome]) -> tuple[int, Workspace] | None:
        """Wait for the oldest convoy. If it has halted, drop all others, and return the number of the batch that has
        halted it, with the workspace in which that batch lies finished."""
        oldest = self._started[0]
        self._device.synchronize(oldest.done)
        if (delivered := convoy.finish()) < convoy.length:
            self.settle()
            return delivered, self._workspace(oldest.first_turn + delivered)
        self._forget_oldest()
        return None

    def settle(self) -> None:
        """Drop the convoys that are left, even one that was only partly enqueued, and wait until the threads have."""
        if self._started:
            self._halt[0] = 1
            for workspace in self._workspaces:
                self._device.record(self._started[0].done, workspace.main_stream)
                self._device.synchronize(self._started[0].done)
        while self._started:
            self._forget_oldest()
        self._halt[0] = 0

    def _forget_oldest(self) -> None:
        self._events.give_back([self._started.popleft().done], EventFlags.BLOCKING)
        self._device.kept_alive.popleft()
        if not self._started:
            self._turn = 0  # A small input then never allocates more than the first workspaces.

    def _workspace(self, turn: int) -> Workspace:
        return self._workspaces[turn % len(self._workspaces)]
