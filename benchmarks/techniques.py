"""Each technique of the runtime, with and without it, and Python's share of a CPU run.

The two sides of a row take turns after a warm-up, and must give the same bits; if not, the exit code is 1.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import _variants as variants
import msgspec
import numpy as np
from _builds import usage_of
from _inputs import has_gpu, load, parser_for, repeated

import tracker
from tracker.algorithm import chain_of
from tracker.bench._hardware import hardware_of
from tracker.bench._intervals import stage_seconds
from tracker.bench._report import markdown_table
from tracker.bench._timing import Run, Spread, differing_columns, runs_in_turn
from tracker.bench._workload import hit_count, leading_frames
from tracker.data._hits import Frames
from tracker.pipeline._engine import Engine
from tracker.runtime import SCHEDULES

SMALL_BATCH_HITS = 50_000
MEASURES: dict[str, Callable[[Run], float]] = {
    "whole run, ms": lambda run: 1e3 * run.seconds,
    "one small batch, ms": lambda run: 1e3 * run.seconds,
    "host time per step, us": lambda run: 1e6 * run.launch_seconds,
    "tracklet steps, ms": lambda run: 1e3 * stage_seconds(run.intervals)["tracklets"],
}
WHOLE_RUN, SMALL_BATCH, HOST_TIME, TRACKLET_STEPS = MEASURES


@dataclass(frozen=True)
class Side:
    variant: variants.Variant = variants.unchanged
    options: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Technique:
    name: str
    without_name: str
    measures: list[str]
    """All measures come from the same runs. The first decides how those runs are set up."""
    without: Side
    used: Side = Side()


def techniques(backend: str) -> list[Technique]:
    # Replay would hide all other costs of a launch. On the CPU, one thread runs no step while the host launches.
    stepwise = {"graph": False, "threads": 1}
    host, tracklets = [HOST_TIME, WHOLE_RUN], [TRACKLET_STEPS]
    on_gpu = backend == "cuda"
    shape = "launch shape from occupancy" if on_gpu else "chunk size from kernel and items"
    fixed = f"blocks of {variants.FIXED_BLOCK}" if on_gpu else f"chunks of {variants.FIXED_CHUNK} or more"
    direct = Side(variants.direct_tracklets)
    plain = Side(options=stepwise)
    return [
        Technique("overlap", "serial", [WHOLE_RUN], Side(options={"schedule": "serial"})),
        Technique("overlap", "serial", [SMALL_BATCH], Side(options={"schedule": "serial"})),
        Technique(
            "arguments packed once", "at every launch", host, Side(variants.packed_at_every_launch, stepwise), plain
        ),
        Technique(shape, fixed, [WHOLE_RUN], Side(variants.fixed_shape)),
        Technique(shape, fixed, [SMALL_BATCH], Side(variants.fixed_shape)),
        Technique("pooled events", "fresh events", host, Side(variants.fresh_events, stepwise), plain),
        Technique(
            "run-time block size",
            "compile-time",
            tracklets,
            Side(variants.compile_time_block),
            Side(variants.run_time_block),
        ),
        Technique(
            "searches shared by a warp" if on_gpu else "portable kernel, one lane",
            "a thread for each hit, run twice" if on_gpu else "direct",
            tracklets,
            direct,
            Side(variants.portable_tracklets),
        ),
        *[Technique("portable kernel, all lanes", "direct", tracklets, direct)] * (not on_gpu),
        Technique(
            "graph replay" if on_gpu else "convoys",
            "step by step",
            host,
            plain,
            Side(options=stepwise | {"graph": True}),
        ),
    ]


def run_both(technique: Technique, frames: Frames, config: tracker.Config, backend: str, repeats: int) -> list:
    """Return the runs with the technique, and those without."""
    open_engine = partial(Engine, config, backend=backend)
    if technique.measures[0] == TRACKLET_STEPS:
        open_engine = partial(Engine, config, trace=True, backend=backend, schedule="serial", threads=1)
    if technique.measures[0] == SMALL_BATCH:
        frames = leading_frames(frames, SMALL_BATCH_HITS)
        open_engine, repeats = partial(open_engine, frames_per_batch=len(frames)), 3 * repeats
    with ExitStack() as stack:
        engines = []
        for side in (technique.used, technique.without):
            engines.append(stack.enter_context(open_engine(**side.options)))
            side.variant(engines[-1])
        return runs_in_turn(engines, [frames], repeats)


def technique_rows(frames: Frames, config: tracker.Config, backend: str, repeats: int) -> Iterator[list[str]]:
    for technique in techniques(backend):
        used, without = run_both(technique, frames, config, backend, repeats)
        for measure in technique.measures:
            ours, theirs = (list(map(MEASURES[measure], runs)) for runs in (used, without))
            ratio = Spread.of(other / own for own, other in zip(ours, theirs, strict=True))
            medians = (f"{statistics.median(values):,.2f}" for values in (ours, theirs))
            same = "NO" if differing_columns(used + without) else "yes"
            yield [technique.name, technique.without_name, measure, *medians, ratio.text(2), same]


def seconds_to_first_launch(frames: Frames, config: tracker.Config, backend: str, variant: variants.Variant) -> float:
    """Time a fresh workspace, whose buffers are ready, from its start until its first kernel is enqueued."""
    times = []

    def noting(action: Callable) -> Callable:
        return lambda *arguments: (times.append(time.perf_counter()), action(*arguments))[1]

    with Engine(config, backend=backend, threads=1, graph=False) as engine:
        variant(engine)
        workspace, prepare = engine.dispatcher.workspaces[0], engine.device.prepare
        workspace.start = noting(workspace.start)
        engine.device.prepare = lambda *arguments: noting(prepare(*arguments))
        list(engine.process([frames]))
    return times[1] - times[0]


def first_launch_rows(frames: Frames, config: tracker.Config, backend: str, repeats: int) -> list[list[str]]:
    rows = []
    for count in (1, 4, 16):
        passes = (msgspec.structs.replace(config.passes[0], name=f"pass {number}") for number in range(count))
        longer = msgspec.structs.replace(config, passes=tuple(passes))
        began = time.perf_counter()
        steps = len(SCHEDULES["overlap"](chain_of(longer).plan).plan.steps)
        planning = time.perf_counter() - began
        delays = (
            min(seconds_to_first_launch(frames, longer, backend, variant) for _ in range(repeats))
            for variant in (variants.unchanged, variants.prepared_up_front)
        )
        rows.append([str(count), f"{steps:,}", *(f"{1e3 * seconds:.2f}" for seconds in (*delays, planning))])
    return rows


def python_shares(frames: Frames, config: tracker.Config) -> list[float]:
    """Return the share of the CPU time that is spent outside the steps, in an engine's first two runs."""
    shares, in_steps = [], []
    with Engine(config, backend="cpu", threads=1) as engine:
        synchronize = engine.device.synchronize

        def timed(event: int) -> None:
            """A lone thread runs the steps while it waits."""
            began = time.process_time()
            synchronize(event)
            in_steps.append(time.process_time() - began)

        engine.device.synchronize = timed
        for _ in range(2):
            in_steps.clear()
            began = time.process_time()
            list(engine.process([frames]))
            shares.append(1 - sum(in_steps) / (time.process_time() - began))
    return shares


def compiler_rows(architecture: str) -> list[list[str]]:
    rows = []
    for name, source in [
        ("portable", variants.PORTABLE_SOURCE),
        ("portable, compile-time block size", variants.CONSTANT_BLOCK_SOURCE),
        ("direct", variants.DIRECT_SOURCE),
    ]:
        (usage,) = (usage for entry, usage in usage_of(architecture, source).items() if "Tracklets" in entry)
        rows.append([name, *(f"{figure:,}" for figure in usage)])
    return rows


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("hits", nargs="?", help="a file (default: simulated pp)")
    parser.add_argument("--config", default="its2")
    parser.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--size", type=int, help="hits in a run (default: 200,000 on the CPU, 8 million on CUDA)")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--architecture", default="90", help="for NVRTC's figures (default: 90, an H100; '' for none)")
    args = parser.parse_args()
    config = tracker.load_config(args.config)
    backend = args.backend if args.backend != "auto" else "cuda" if has_gpu() else "cpu"
    with Engine(config, backend=backend) as engine:
        hardware = hardware_of(engine.device)
    whole = load(args.hits, config, "pp")
    size = args.size or (8_000_000 if backend == "cuda" else 200_000)
    frames = leading_frames(repeated(whole, size), size)

    print(f"{hardware}. {args.config} on {frames.source}, {hit_count([frames]):,} hits.")
    note = " The rows on arguments, events, tracklets and replay use one thread." * (backend == "cpu")
    print(f"Medians of {args.repeats} runs; the ratio has its least and most.{note}\n", flush=True)
    # Each row is printed at once, so that a run that is cut short leaves what it has.
    header, rows = ["technique", "against", "measure", "with", "without", "without / with", "same bits"], []
    print(markdown_table(header, [], text_columns=3))
    for row in technique_rows(frames, config, backend, args.repeats):
        rows.append(row)
        print(f"| {' | '.join(row)} |", flush=True)

    print("\nLeast time from the first batch's start to its first launch. The plan is built before, per config.\n")
    header = ["passes", "steps", "prepared lazily, ms", "prepared up front, ms", "building the plan, ms"]
    print(markdown_table(header, first_launch_rows(leading_frames(frames, 5000), config, backend, args.repeats)))

    if backend == "cpu":
        whole = repeated(whole, 2 * size)
        shares = np.median([python_shares(whole, config) for _ in range(min(args.repeats, 3))], axis=0)
        fresh, warm = (f"{100 * share:.1f} %" for share in shares)
        print(f"\nOutside the steps lie {fresh} of the CPU time of a fresh engine, and {warm} of a warm one's.")
    if args.architecture:
        print(f"\nThe tracklet kernel as NVRTC compiles it for sm_{args.architecture}.\n")
        header = ["version", "registers", "stack, bytes", "spills, bytes", "instructions"]
        print(markdown_table(header, compiler_rows(args.architecture)))
    return int(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
