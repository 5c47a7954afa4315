"""A MODEL of the kernels on an H100. Nothing that it prints is a measurement: trust it to a factor of two.

The CUDA back end runs one real batch on the tests' stand-in, whose interpreter executes every block of NVRTC's PTX
and counts its issue slots, cache lines and cycles. A launch then takes the longest of: its share of the issue slots,
of the L1 and L2 bandwidth, of the atomics on one address and of the resident blocks, and its slowest block. The
batch's real streams, waits and launches are played through with these times, with kernels sharing the card.

It needs NVRTC and a C++ compiler, and takes minutes for each file.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from _builds import Usage, usage_of
from _inputs import load_all, parser_for, repeated, turned

import tracker
from tracker.bench._report import markdown_table
from tracker.bench._timing import differing_columns, timed_run
from tracker.bench._workload import hit_count, leading_frames
from tracker.data._hits import Frames
from tracker.pipeline._engine import Engine
from tracker.runtime._card import _cards
from tracker.runtime._layouts import has_trait, kernel_shapes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from stand_in.driver import installed
from stand_in.gpu import TO_DEVICE, Gpu

# These describe the card. The cycles of instructions and of memory are in tests/stand_in/ptx.py and ptx_machine.cpp.
HERTZ = 1.755e9
MULTIPROCESSORS = 132
SLOTS_PER_CYCLE = 4 * 0.8
L2_BYTES_PER_SECOND = 2.5e12
BUS_BYTES_PER_SECOND = 50e9
SHORTEST_BLOCK_CYCLES = 1000
# The device takes so many seconds between two operations of a stream, and the host so many to enqueue one.
GAP = {"kernel": 2.5e-6, "up": 2.5e-6, "down": 2.5e-6, "wait": 1.5e-6}
HOST = {"kernel": 5e-6, "up": 5e-6, "down": 5e-6, "wait": 2e-6, "record": 2e-6}
IN_FLIGHT = 3
BATCHES = 9


@dataclass
class Operation:
    kind: str
    stream: object
    event: object = None
    name: str = ""
    work: float = 0.0
    """A kernel needs the whole card for so many seconds."""
    seconds: float = 0.0
    """The operation takes this long when nothing else runs."""
    bound: str = ""
    slots: int = 0
    lane_slots: int = 0


def resident_blocks(registers: int, block: int) -> int:
    """Count the blocks that fit a multiprocessor. Each of its four parts has 512 registers a lane, and 16 warps."""
    warps = 4 * min(16, 512 // (-(-registers // 8) * 8))
    return min(32, warps // (block // 32))


def block_cycles(blocks: np.ndarray, most_writers: int) -> tuple[float, float]:
    """Return the summed cycles for which a step's blocks are resident, and the cycles from its start to its end.

    The interpreter runs one block after another, so the last writes all rows of an expand. A card shares that out.
    """
    counted = blocks["cycles_to_fence"][blocks["cycles_to_fence"] > 0]
    resident = np.maximum(blocks["cycles"], SHORTEST_BLOCK_CYCLES).sum()
    if not len(counted):
        return resident, blocks["cycles"].max()
    writing = (blocks["cycles"] - blocks["cycles_to_fence"])[blocks["cycles_to_fence"] > 0].max()
    writers = np.sort(counted)[-most_writers:]
    return resident + (writers[-1] - writers).sum(), writers[-1] + writing / len(writers)


class ModelledGpu(Gpu):
    """This stand-in notes every operation that is enqueued, with its cost."""

    def __init__(self, usage: dict[str, Usage]) -> None:
        super().__init__(multiprocessors=MULTIPROCESSORS, memory=80 * 10**9)
        self._registers = {name: own.registers for name, own in usage.items()}
        self.operations: list[Operation] = []

    def occupancy(self, name, most_threads):
        blocks = {block: resident_blocks(self._registers[name], block) for block in range(32, most_threads + 1, 32)}
        best = max(blocks, key=lambda block: (blocks[block] * block, block))
        return MULTIPROCESSORS * blocks[best], best

    def launch(self, entry, grid, block, arguments, stream):
        super().launch(entry, grid, block, arguments, stream)
        self.run_all_that_can()
        counts, resident = self.machine.counts, resident_blocks(self._registers[entry.name], block)
        name = entry.name.removesuffix("_entry")
        most_writers = 256 // len(counts) if has_trait(name, "is_costly") else 512  # See kernels/cuda/expand.h.
        summed, longest = np.transpose([block_cycles(blocks, most_writers) for blocks in counts])
        cycles = {
            "issue slots": counts["slots"].sum() / (MULTIPROCESSORS * SLOTS_PER_CYCLE),
            "L1": counts["lines"].sum() / MULTIPROCESSORS,
            "L2": counts["misses"].sum() * 32 / L2_BYTES_PER_SECOND * HERTZ,
            "atomics": counts["atomics"].sum() * (kernel_shapes()[name] == "EXPAND"),
            "latency": summed.sum() / (MULTIPROCESSORS * resident),
        }
        bound = max(cycles, key=cycles.get)
        times = cycles[bound] / HERTZ, max(cycles[bound], longest.max()) / HERTZ
        slots = int(counts["slots"].sum()), int(counts["lane_slots"].sum())
        self.operations.append(Operation("kernel", stream, None, name, *times, bound, *slots))

    def copy(self, target, source, size, kind, stream):
        super().copy(target, source, size, kind, stream)
        way = "up" if kind == TO_DEVICE else "down"
        self.operations.append(Operation(way, stream, seconds=size / BUS_BYTES_PER_SECOND))

    def record(self, event, stream):
        super().record(event, stream)
        self.operations.append(Operation("record", stream, event))

    def wait(self, event, stream):
        super().wait(event, stream)
        self.operations.append(Operation("wait", stream, event))


def operations_of(batch: Frames, config: tracker.Config, usage: dict[str, Usage]) -> list[Operation]:
    """Return the operations of the last attempt at the batch, in which no table overflowed."""
    installed().plug_in(gpu := ModelledGpu(usage))
    _cards.clear()
    with (
        Engine(config, backend="cuda", frames_per_batch=len(batch), graph=False) as engine,
        Engine(config, backend="cpu") as reference,
    ):
        for workspace in engine.dispatcher.workspaces:
            workspace.start = lambda *arguments, start=workspace.start: (gpu.operations.clear(), start(*arguments))
        if differing := differing_columns([timed_run(engine, [batch]), timed_run(reference, [batch])]):
            raise RuntimeError(f"the PTX does not give the CPU's bytes, in {differing}")
    return gpu.operations


@dataclass(eq=False)
class Task:
    kind: str
    left: float
    load: float
    needs: list["Task"] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return self.left < 1e-12


@dataclass(frozen=True)
class Played:
    seconds_per_batch: float
    hidden_copy_share: float


def play(
    operations: list[Operation], batches: int = BATCHES, with_copies: bool = False, serial: bool = False
) -> Played:
    """Play the batches through. Each stream has a hardware queue, and each direction has one engine for copies."""
    queues: defaultdict[object, deque[Task]] = defaultdict(deque)

    def host() -> Iterator[float | Task]:
        """Yield what the host does next: it works for so many seconds, or waits for a task."""
        flying, last = deque(), {}
        for batch in range(batches):
            if len(flying) == (1 if serial else IN_FLIGHT):
                yield flying.popleft()
            events = {}
            for one in operations:
                stream = 0 if serial else (batch % IN_FLIGHT, one.stream)
                if (one.kind in ("up", "down") and not with_copies) or (one.kind in ("record", "wait") and serial):
                    continue
                if one.kind == "record":
                    events[one.event] = last.get(stream)
                else:
                    seconds = one.seconds + GAP[one.kind]
                    needs = [task for task in (last.get(stream), events.get(one.event)) if task]
                    last[stream] = task = Task(one.kind, seconds, one.work / seconds, needs)
                    queues[stream].append(task)
                yield HOST[one.kind]
            flying.append(task)
        yield from flying

    now = copying = hidden = 0.0
    running: list[Task] = []
    for step in host():
        awaited = step if isinstance(step, Task) else Task("host", step, 0.0)
        running += [awaited] * (awaited is not step)
        while not awaited.is_done:
            for queue in queues.values():
                if queue and all(task.is_done for task in queue[0].needs):
                    running.append(queue.popleft())
            load, engines = max(1.0, sum(task.load for task in running)), {}
            for task in running:
                if task.kind in ("up", "down"):
                    engines.setdefault(task.kind, task)
            # A kernel that needs next to none of the card is not slowed by the others.
            rates = [
                float(engines.get(task.kind, task) is task) / (load if task.load > 0.05 else 1) for task in running
            ]
            passed = min(task.left / rate for task, rate in zip(running, rates, strict=True) if rate)
            now, copying = now + passed, copying + passed * len(engines)
            hidden += passed * len(engines) * any(task.kind == "kernel" for task in running)
            for task, rate in zip(running, rates, strict=True):
                task.left -= rate * passed
            running = [task for task in running if not task.is_done]
    return Played(now / batches, hidden / copying if copying else 0.0)


def turned_copies(frames: Frames, hits: int) -> Frames:
    """Repeat the frames, each copy turned about the axis. Threads that work on equal frames would never diverge."""
    many = repeated(frames, hits)
    return leading_frames(turned(many, np.arange(len(many.x)) // hit_count([frames]) * 0.61), hits)


def kernel_table(operations: list[Operation], rows: int = 16) -> str:
    launches = defaultdict(list)
    for one in operations:
        if one.kind == "kernel":
            launches["all"].append(one)
            launches[one.name].append(one)
    lines = [
        [
            name,
            max(own, key=lambda one: one.work).bound,
            len(own),
            f"{1e3 * sum(one.work for one in own):.2f}",
            f"{1e3 * sum(one.seconds for one in own):.2f}",
            f"{100 * sum(one.lane_slots for one in own) / (32 * sum(one.slots for one in own)):.0f} %",
        ]
        for name, own in sorted(launches.items(), key=lambda pair: -sum(one.seconds for one in pair[1]))[:rows]
    ]
    header = ["kernel", "bound by", "launches", "modelled ms of the whole card", "modelled ms alone", "lanes active"]
    return markdown_table(header, lines, text_columns=2)


def rate_table(operations: list[Operation], hits: int) -> str:
    cases = {
        "resident, one batch": play(operations, batches=1),
        "resident, three in flight": play(operations),
        "with copies, three in flight": play(operations, with_copies=True),
        "with copies, on one stream": play(operations, batches=1, with_copies=True, serial=True),
    }
    lines = [
        [name, f"{hits / played.seconds_per_batch / 1e6:.0f}", f"{100 * played.hidden_copy_share:.0f} %"]
        for name, played in cases.items()
    ]
    return markdown_table(["", "modelled M hits/s", "modelled copy time hidden"], lines)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("hits", nargs="*", help="files (default: simulated pp and central Pb-Pb)")
    parser.add_argument("--config", default="its2")
    parser.add_argument("--size", type=int, default=2_000_000, help="hits in the batch (default: %(default)s)")
    args = parser.parse_args()
    config = tracker.load_config(args.config)
    usage = usage_of("90")
    for frames in load_all(args.hits, config):
        batch = turned_copies(frames, args.size)
        operations = operations_of(batch, config, usage)
        print(
            f"A MODEL of an H100, not a measurement: {args.config} on {frames.source}, {hit_count([batch]):,} hits.\n"
        )
        print(kernel_table(operations), rate_table(operations, hit_count([batch])), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
