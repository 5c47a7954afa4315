"""Keeps several batches in flight, in order and within a memory cap, and reruns those that overflow."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker.runtime._device import Device
from tracker.runtime._events import EventPool
from tracker.runtime._plan import Buffer
from tracker.runtime._schedule import Program
from tracker.runtime._sizing import Demand
from tracker.runtime._trace import Tracer
from tracker.runtime._workspace import Workspace

Outcome = TypeVar("Outcome")


class Batch(ABC, Generic[Outcome]):
    program: Program
    demand: Demand

    @abstractmethod
    def stage(self, workspace: Workspace) -> None:
        """Fill the host buffers that the plan uploads."""

    @abstractmethod
    def collect(self, results: dict[Buffer, NDArray[Any]], marks: NDArray[Any]) -> Outcome:
        """Copy out all that is to be kept."""

    @abstractmethod
    def halves(self) -> "Sequence[Batch[Outcome]]":
        """Smaller batches that do the same work, or none if it cannot be split."""

    @abstractmethod
    def past_limit(self, extent: str) -> Outcome:
        """Give up, or raise, because a table passed its limit and the batch cannot be split."""

    @abstractmethod
    def too_large(self, size: int, cap: int) -> Exception:
        """The error for a batch that cannot be split and needs at least `size` bytes."""


class Pipeline:
    def __init__(
        self, device: Device, depth: int, cap: int, *, replays: bool, trace: bool, poison: int | None = None
    ) -> None:
        """Up to `depth` batches are in flight. With `poison`, buffers are filled with that byte before each."""
        events = EventPool(device)
        self.tracer = Tracer(device, events) if trace else None
        self.workspaces = [Workspace(number, device, events, replays, self.tracer) for number in range(depth)]
        self.enqueue_seconds = 0.0
        self.steps_enqueued = 0
        self.reruns = 0
        self._cap = cap
        self._poison = poison
        self._roomy: dict[str, int] = {}

    def run(self, work: Iterable[Batch[Outcome] | Outcome]) -> Iterator[Outcome]:
        """The outcome of each batch, in order. Whatever is not a batch passes through in its place."""
        source = iter(work)
        put_back: deque[Batch[Outcome] | Outcome] = deque()
        flying: deque[tuple[Batch[Outcome] | Outcome, Workspace | None]] = deque()
        # A stack, so that a workspace is allocated only when those before it are all busy.
        idle = self.workspaces[::-1]
        try:
            while True:
                while idle and len(flying) < 4 * len(self.workspaces):
                    try:
                        batch = put_back.popleft() if put_back else next(source)
                    except StopIteration:
                        break
                    if not isinstance(batch, Batch):
                        flying.append((batch, None))
                    elif self._fit(batch, idle[-1]) or (not flying and self._fit_alone(batch, idle[-1])):
                        self._start(batch, idle[-1])
                        flying.append((batch, idle.pop()))
                    else:
                        put_back.extendleft([batch] if flying else reversed(batch.halves()))
                        if flying:
                            break
                if not flying:
                    return
                batch, workspace = flying.popleft()
                if not isinstance(batch, Batch):
                    yield batch
                    continue
                assert workspace is not None
                marks = workspace.wait()
                idle.append(workspace)
                again = self._after_overflow(batch, marks)
                if not again:
                    yield batch.collect(workspace.fetch(marks), marks)
                    continue
                self.reruns += 1
                # Later batches step back, so that the order holds and their memory can be had.
                while flying:
                    later, theirs = flying.pop()
                    put_back.appendleft(later)
                    if theirs:
                        theirs.wait()
                        idle.insert(0, theirs)
                put_back.extendleft(reversed(again))
        except Exception:
            # Leaves every workspace idle, for whoever runs the pipeline next.
            for _, workspace in flying:
                if workspace:
                    workspace.wait()
            raise

    def _after_overflow(self, batch: Batch[Outcome], marks: NDArray[Any]) -> Sequence[Batch[Outcome] | Outcome]:
        """What is to be done in place of the batch; nothing if all its tables held."""
        demand, extents = batch.demand, batch.program.plan.mark_extents
        again = []
        for mark in np.flatnonzero(marks["wanted"] != marks["at"]):
            extent, wanted = extents[mark], int(marks["wanted"][mark])
            if wanted > demand.limits[extent]:
                return batch.halves() or [batch.past_limit(extent)]
            # A mark of any other extent only counts work, against its limit.
            if extent in demand.guesses:
                demand.seen[extent] = max(wanted, demand.seen.get(extent, 0))
                again = [batch]
        return again

    def _fit(self, batch: Batch[Any], workspace: Workspace) -> bool:
        likely, plan = batch.demand.likely(), batch.program.plan
        if workspace.holds(batch.program, likely):
            return True
        budget = self._cap - sum(other.size for other in self.workspaces if other is not workspace)
        roomy = batch.demand.roomy(self._roomy)
        if plan.bytes_for(roomy) <= min(budget, self._cap // len(self.workspaces)):
            self._roomy = roomy
            workspace.arrange(batch.program, roomy)
        elif plan.bytes_for(likely) <= budget:
            workspace.arrange(batch.program, likely)
        else:
            return False
        return True

    def _fit_alone(self, batch: Batch[Any], workspace: Workspace) -> bool:
        """Take the memory of all other workspaces. False if the batch had better be split."""
        for other in self.workspaces:
            if other is not workspace:
                other.release()
        if self._fit(batch, workspace):
            return True
        if batch.halves():
            return False
        capacities = batch.demand.squeezed(batch.program.plan, self._cap)
        if capacities is None:
            raise batch.too_large(batch.program.plan.bytes_for(batch.demand.least()), self._cap)
        workspace.arrange(batch.program, capacities)
        return True

    def _start(self, batch: Batch[Any], workspace: Workspace) -> None:
        if self._poison is not None:
            workspace.poison(self._poison)
        batch.stage(workspace)
        began = time.perf_counter()
        workspace.start(batch.demand.known)
        self.enqueue_seconds += time.perf_counter() - began
        self.steps_enqueued += len(batch.program.plan.steps)
