"""Keeps several batches in flight, in order and within a memory cap, and reruns those that overflow."""

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.runtime._device import CLOSED, Device
from tracker.runtime._events import EventPool
from tracker.runtime._plan import Buffer
from tracker.runtime._schedule import Program, serial
from tracker.runtime._sizing import Demand
from tracker.runtime._trace import Tracer
from tracker.runtime._workspace import OnCall, SlowBus, Workspace

Outcome = TypeVar("Outcome")


class Batch(ABC, Generic[Outcome]):
    program: Program
    demand: Demand
    on_call: OnCall | None = None

    @abstractmethod
    def stage(self, workspace: Workspace) -> None:
        """Fill the host buffers that the plan uploads."""

    @abstractmethod
    def collect(self, results: dict[Buffer, NDArray[Any]], counters: NDArray[Any]) -> Outcome:
        """The arrays are lent, until the outcome after this one is asked for."""

    @abstractmethod
    def halves(self) -> "Sequence[Batch[Outcome]]":
        """Smaller batches that do the same work, or none if it cannot be split."""

    def halves_for_limit(self) -> "Sequence[Batch[Outcome]]":
        """As `halves`, after a table passed its limit."""
        return self.halves()

    def is_oversized(self) -> bool:
        """Whether it had better be halved before it runs, by what was learnt since it was made."""
        return False

    @abstractmethod
    def past_limit(self, size_class: str) -> "Batch[Outcome] | Outcome":
        """Give up, raise or do less, because a table passed its limit and the batch cannot be split."""

    @abstractmethod
    def too_large(self, size: int, cap: int) -> Exception:
        """The error for a batch that cannot be split and needs at least `size` bytes."""


class Dispatcher:
    def __init__(
        self,
        device: Device,
        in_flight: int,
        cap: int,
        *,
        replays: bool,
        trace: bool,
        copy_rate: float | None = None,
    ) -> None:
        """So many batches are in flight at most. With `copy_rate`, feeds are copied at so many bytes a second."""
        events = EventPool(device)
        bus = SlowBus(copy_rate, device.create_bus()) if copy_rate else None
        self.workspaces = [Workspace(number, device, events, replays, bus) for number in range(in_flight)]
        self.tracer = Tracer(device, events, self.workspaces[0].main_stream) if trace else None
        for workspace in self.workspaces:
            workspace.tracer = self.tracer
        self.enqueue_seconds = 0.0
        self.steps_enqueued = 0
        self.reruns = 0
        self._device = device
        self._cap = cap
        self._with_headroom: dict[str, int] = {}
        self._runs = 0
        self._is_closed = False
        self._lock = threading.RLock()

    def run(self, work: Iterable[Batch[Outcome] | Outcome]) -> Iterator[Outcome]:
        """The outcome of each batch, in order. Whatever is not a batch passes through in its place.

        So does an error of `work`: which error ends a run does not depend on how far it reads ahead.
        """
        self._runs += 1
        run = self._runs
        with self._in_use(run):
            # The run before may have been left with batches in flight.
            for abandoned in self.workspaces:
                abandoned.settle()
        source = _with_error_last(work)
        put_back: deque[Batch[Outcome] | Outcome | Exception] = deque()
        flying: deque[tuple[Batch[Outcome] | Outcome | Exception, Workspace | None]] = deque()
        # A stack, so that a workspace is allocated only when those before it are all busy.
        idle = self.workspaces[::-1]
        while True:
            while idle and len(flying) < 4 * len(self.workspaces):
                try:
                    batch = put_back.popleft() if put_back else next(source)
                except StopIteration:
                    break
                if not isinstance(batch, Batch):
                    flying.append((batch, None))
                    continue
                if batch.is_oversized():
                    put_back.extendleft(reversed(batch.halves()))
                    continue
                with self._in_use(run):
                    if self._fit(batch, idle[-1]) or (not flying and self._fit_alone(batch, idle[-1])):
                        self._start(batch, idle[-1])
                        flying.append((batch, idle.pop()))
                        continue
                put_back.extendleft([batch] if flying else reversed(batch.halves()))
                if flying:
                    break
            if not flying:
                return
            batch, workspace = flying.popleft()
            if isinstance(batch, Exception):
                raise batch
            if not isinstance(batch, Batch):
                yield batch
                continue
            assert workspace is not None
            idle.append(workspace)
            with self._in_use(run):
                counters = workspace.wait()
                if again := self._after_overflow(batch, counters, workspace.capacities):
                    self.reruns += 1
                    # Later batches step back, so that the order holds and their memory can be had.
                    while flying:
                        later, theirs = flying.pop()
                        put_back.appendleft(later)
                        if theirs:
                            theirs.wait()
                            idle.insert(0, theirs)
                    put_back.extendleft(reversed(again))
                    continue
                outcome = batch.collect(workspace.fetch(counters, batch.demand.known), counters)
            yield outcome

    def level(self) -> None:
        """Give every workspace in use the size of the largest, so that no later batch of such a size allocates."""
        with self._in_use(self._runs):
            for workspace in self.workspaces:
                program, own = workspace.program, workspace.capacities
                sizes = {name: max(rows, self._with_headroom.get(name, 0)) for name, rows in own.items()}
                if program and sizes != own and self._is_fair(program.plan.bytes_for(sizes), workspace):
                    with suppress(MemoryError):
                        workspace.arrange(program, sizes, self._room_for(workspace))

    @property
    def size(self) -> int:
        return sum(workspace.size for workspace in self.workspaces)

    def set_cap(self, cap: int) -> None:
        """Between runs, when all workspaces are idle."""
        self._cap = cap
        with self._in_use(self._runs):
            for workspace in reversed(self.workspaces):
                if self.size > cap:
                    workspace.release()

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        """Stop the device and free all buffers. Any thread may call it, also during a run, which then raises."""
        self._is_closed = True
        self._device.cancel()
        with self._lock:
            self._device.close()
            for workspace in self.workspaces:
                workspace.release()

    @contextmanager
    def _in_use(self, run: int) -> Iterator[None]:
        """Keeps `close` from freeing memory that the host is working on."""
        with self._lock:
            if self._is_closed:
                raise TrackerError(CLOSED)
            if run != self._runs:
                raise TrackerError("the engine has started on other frames since; it runs one input at a time")
            self._device.bind_thread()
            yield

    def _after_overflow(
        self, batch: Batch[Outcome], counters: NDArray[Any], capacities: Mapping[str, int]
    ) -> Sequence[Batch[Outcome] | Outcome]:
        """What is to be done in place of the batch; nothing if all its tables held."""
        if not np.count_nonzero(counters["wanted"] != counters["at"]):
            return []
        wanted, at = counters["wanted"].tolist(), counters["at"].tolist()
        demand, plan = batch.demand, batch.program.plan
        lengths: Counter[int] = Counter()
        has_overflowed = False
        for size_class, total, begin, end in plan.appends:
            lengths[total] += wanted[end] - at[begin]
            if wanted[end] == at[end]:
                continue
            # Up to the first overflow, counts are exact. After it they may be too large as well as too small, since
            # steps then work on what is left of their input. They help to size a table, but refuse no batch.
            if not has_overflowed and lengths[total] > demand.limits[size_class]:
                return batch.halves_for_limit() or [batch.past_limit(size_class)]
            # A counter of any other size class only counts work, against its limit.
            if size_class not in demand.guesses:
                continue
            if not has_overflowed and capacities[size_class] >= demand.limits[size_class]:
                # Later steps took the room. Which limit comes first must not depend on that, so one stream decides.
                batch.program = serial(plan)
                return batch.halves_for_limit() or [batch]
            demand.learn(size_class, wanted[total], is_certain=not has_overflowed)
            has_overflowed = True
        return [batch] if has_overflowed else []

    def _fit(self, batch: Batch[Any], workspace: Workspace) -> bool:
        likely, plan = batch.demand.likely(), batch.program.plan
        if workspace.resume(batch.program):
            self._with_headroom = dict(workspace.capacities)  # Otherwise `level` would fit it to another program.
        if workspace.holds(batch.program, likely):
            return True
        with_headroom = batch.demand.with_headroom(self._with_headroom)
        if self._is_fair(plan.bytes_for(with_headroom), workspace) and self._arrange(batch, workspace, with_headroom):
            self._with_headroom = with_headroom
            return True
        return plan.bytes_for(likely) <= self._room_for(workspace) and self._arrange(batch, workspace, likely)

    def _room_for(self, workspace: Workspace) -> int:
        return self._cap - self.size + workspace.size

    def _is_fair(self, size: int, workspace: Workspace) -> bool:
        """Whether it leaves the other workspaces as much."""
        return size <= min(self._room_for(workspace), self._cap // len(self.workspaces))

    def _fit_alone(self, batch: Batch[Any], workspace: Workspace) -> bool:
        """Take the memory of all other workspaces. False if the batch had better be split."""
        for other in self.workspaces:
            if other is not workspace:
                other.release()
        if self._fit(batch, workspace):
            return True
        if batch.halves():
            return False
        while (capacities := batch.demand.within(batch.program.plan, self._cap)) is not None:
            if self._arrange(batch, workspace, capacities):
                return True
        raise batch.too_large(batch.program.plan.bytes_for(batch.demand.least()), self._cap)

    def _arrange(self, batch: Batch[Any], workspace: Workspace, capacities: dict[str, int]) -> bool:
        """False if the device has less memory than the cap allows, as a shared GPU may. That lowers the cap."""
        try:
            workspace.arrange(batch.program, capacities, self._room_for(workspace))
        except MemoryError:
            workspace.release()
            asked = self.size + batch.program.plan.bytes_for(capacities)
            self._cap = min(self._cap, asked) * 3 // 4
            return False
        return True

    def _start(self, batch: Batch[Any], workspace: Workspace) -> None:
        batch.stage(workspace)
        began = time.perf_counter()
        workspace.start(batch.demand.known, batch.on_call)
        self.enqueue_seconds += time.perf_counter() - began
        self.steps_enqueued += len(batch.program.plan.steps)


def _with_error_last(work: Iterable[Outcome]) -> Iterator[Outcome | Exception]:
    try:
        yield from work
    except Exception as error:
        yield error
