"""Keeps several batches in flight, in order and within a memory cap, and reruns those that overflow."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.runtime._batch import Batch, Outcome
from tracker.runtime._convoys import Convoy, ConvoyRunner
from tracker.runtime._cpu import CpuDevice
from tracker.runtime._device import CLOSED, Device
from tracker.runtime._events import EventPool
from tracker.runtime._plan import Plan
from tracker.runtime._schedule import Program, serial
from tracker.runtime._sizing import Demand
from tracker.runtime._trace import Tracer
from tracker.runtime._workspace import SlowBus, Workspace


@dataclass
class _Run(Generic[Outcome]):
    """The state of one call of `Dispatcher.run`."""

    number: int
    source: Iterator[Batch[Outcome] | Convoy[Outcome] | Outcome | Exception]
    idle: list[Workspace]
    put_back: deque[Batch[Outcome] | Convoy[Outcome] | Outcome | Exception] = field(default_factory=deque)
    """This comes before the rest of the source."""
    flying: deque[tuple[Batch[Outcome] | Convoy[Outcome] | Outcome | Exception, Workspace | None]] = field(
        default_factory=deque
    )

    def do_next(self, work: Sequence[Batch[Outcome] | Convoy[Outcome] | Outcome]) -> None:
        self.put_back.extendleft(reversed(work))

    def step_back(self) -> None:
        """Put all that is in flight back, and wait for its workspaces."""
        while self.flying:
            later, workspace = self.flying.pop()
            self.put_back.appendleft(later)
            if workspace:
                workspace.wait()
                self.idle.insert(0, workspace)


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
        self._convoys = ConvoyRunner(device, events, self.workspaces) if isinstance(device, CpuDevice) else None
        self.enqueue_seconds = 0.0
        self.steps_enqueued = 0
        self.reruns = 0
        self._device = device
        self._cap = cap
        self._with_headroom: dict[Plan, dict[str, int]] = {}
        self._runs = 0
        self._is_closed = False
        self._lock = threading.RLock()

    def run(self, work: Iterable[Batch[Outcome] | Convoy[Outcome] | Outcome]) -> Iterator[Outcome]:
        """The outcome of each batch, in order. Whatever is neither a batch nor a convoy passes through in its place.

        So does an error of `work`: which error ends a run does not depend on how far it reads ahead. A convoy starts
        only once all outcomes before it have been handed on, other than None.
        """
        self._runs += 1
        # A stack, so that a workspace is allocated only when those before it are all busy.
        run = _Run[Outcome](self._runs, _with_error_last(work), idle=self.workspaces[::-1])
        with self._in_use(run.number):
            # The run before may have been left with batches in flight.
            for abandoned in filter(None, [self._convoys, *self.workspaces]):
                abandoned.settle()
        while True:
            self._start_more(run)
            if not run.flying:
                return
            work_done, workspace = run.flying.popleft()
            if isinstance(work_done, Exception):
                raise work_done
            if isinstance(work_done, Convoy):
                yield from self._finish_convoy(run, work_done)
            elif isinstance(work_done, Batch):
                assert workspace is not None
                run.idle.append(workspace)
                yield from self._finish_batch(run, work_done, workspace)
            else:
                yield work_done

    def _start_more(self, run: _Run[Outcome]) -> None:
        while run.idle and len(run.flying) < 4 * len(self.workspaces) and not (self._convoys and self._convoys.is_full):
            try:
                work = run.put_back.popleft() if run.put_back else next(run.source)
            except StopIteration:
                return
            if not isinstance(work, Batch | Convoy):
                run.flying.append((work, None))
                continue
            with self._in_use(run.number):
                goes_on = self._offer_convoy(run, work) if isinstance(work, Convoy) else self._offer_batch(run, work)
            if not goes_on:
                return run.put_back.appendleft(work)

    def _offer_batch(self, run: _Run[Outcome], batch: Batch[Outcome]) -> bool:
        """Start the batch, or put its halves in its place. Return False if it has to wait for the work in flight."""
        if self._convoys and self._convoys.is_busy:
            return False
        if not batch.is_oversized():
            if self._fit(batch, run.idle[-1]) or (not run.flying and self._fit_alone(batch, run.idle[-1])):
                self._start(batch, run.idle[-1])
                run.flying.append((batch, run.idle.pop()))
                return True
            if run.flying:
                return False
        run.do_next(batch.halves())
        return True

    def _offer_convoy(self, run: _Run[Outcome], convoy: Convoy[Outcome]) -> bool:
        """Start the convoy, or put its batches in its place. Return False if it has to wait for the work in flight."""
        assert self._convoys is not None
        # A lone batch needs little Python, and the threads can overlap its steps.
        if (convoy.length > 1 or self._convoys.is_busy) and not convoy.is_oversized():
            if not all(earlier is None or isinstance(earlier, Convoy) for earlier, _ in run.flying):
                return False
            if self._fit_convoy(convoy, self._convoys):
                with self._enqueueing(convoy.program, convoy.length):
                    self._convoys.start(convoy)
                run.flying.append((convoy, None))
                return True
            if self._convoys.is_busy:
                return False
        run.do_next([convoy.single(number) for number in range(convoy.length)])
        return True

    def _finish_batch(self, run: _Run[Outcome], batch: Batch[Outcome], workspace: Workspace) -> list[Outcome]:
        """Return the batch's outcome, or none if it has to run again."""
        with self._in_use(run.number):
            counters = workspace.wait()
            if again := self._after_overflow(batch, counters, workspace.capacities):
                self.reruns += 1
                # Later batches step back, so that the order holds and their memory can be had.
                run.step_back()
                run.do_next(again)
                return []
            return [batch.collect(workspace.fetch(counters, batch.demand.known), counters)]

    def _finish_convoy(self, run: _Run[Outcome], convoy: Convoy[Outcome]) -> list[Outcome]:
        """If a batch has halted the convoy, finish it like any other, and put those behind it back."""
        assert self._convoys is not None
        with self._in_use(run.number):
            if not (halted := self._convoys.finish(convoy)):
                return []
            number, workspace = halted
            run.step_back()
            run.do_next(convoy.after(number))
            batch = convoy.single(number)
            batch.program = convoy.program
        return self._finish_batch(run, batch, workspace)

    def level(self) -> None:
        """Give every workspace in use the size of the largest, so that no later batch of such a size allocates."""
        with self._in_use(self._runs):
            for workspace in self.workspaces:
                program, own = workspace.program, workspace.capacities
                largest = self._with_headroom.get(program.plan, {}) if program else {}
                sizes = {name: max(rows, largest.get(name, 0)) for name, rows in own.items()}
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
        likely, program = batch.demand.likely(), batch.program
        workspace.resume(program)
        if workspace.holds(program, likely) or self._arrange_with_headroom(program, batch.demand, workspace):
            return True
        fits = program.plan.bytes_for(likely) <= self._room_for(workspace)
        return fits and self._arrange(program, workspace, likely)

    def _fit_convoy(self, convoy: Convoy[Any], runner: ConvoyRunner) -> bool:
        """A convoy's workspaces all get what any batch has needed so far, since an overflow halts them all."""
        program, demand = convoy.program, convoy.demand
        rows = demand.with_headroom(self._with_headroom.get(program.plan, {}))
        for workspace in runner.workspaces_for(convoy.length):
            if not runner.is_busy:
                workspace.resume(program)
            if not workspace.holds(program, rows) and (
                runner.is_busy or not self._arrange_with_headroom(program, demand, workspace)
            ):
                return False
        return True

    def _arrange_with_headroom(self, program: Program, demand: Demand, workspace: Workspace) -> bool:
        rows = demand.with_headroom(self._with_headroom.get(program.plan, {}))
        if self._is_fair(program.plan.bytes_for(rows), workspace) and self._arrange(program, workspace, rows):
            self._with_headroom[program.plan] = rows
            return True
        return False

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
            if self._arrange(batch.program, workspace, capacities):
                return True
        raise batch.too_large(batch.program.plan.bytes_for(batch.demand.least()), self._cap)

    def _arrange(self, program: Program, workspace: Workspace, capacities: dict[str, int]) -> bool:
        """False if the device has less memory than the cap allows, as a shared GPU may. That lowers the cap."""
        try:
            workspace.arrange(program, capacities, self._room_for(workspace))
        except MemoryError:
            workspace.release()
            asked = self.size + program.plan.bytes_for(capacities)
            self._cap = min(self._cap, asked) * 3 // 4
            return False
        return True

    def _start(self, batch: Batch[Any], workspace: Workspace) -> None:
        batch.stage(workspace)
        with self._enqueueing(batch.program):
            workspace.start(batch.demand.known, batch.on_call)

    @contextmanager
    def _enqueueing(self, program: Program, batches: int = 1) -> Iterator[None]:
        """Counts the host's time to launch the steps of so many batches."""
        began = time.perf_counter()
        yield
        self.enqueue_seconds += time.perf_counter() - began
        self.steps_enqueued += batches * len(program.plan.steps)


def _with_error_last(work: Iterable[Outcome]) -> Iterator[Outcome | Exception]:
    try:
        yield from work
    except Exception as error:
        yield error
