"""How time grows with threads, with the occupancy of a frame, and with the number of frames. On the CPU.

Peak memory is that of a fresh process: the interpreter, the hits that it is given, and the reconstruction.
"""

import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from _inputs import KINDS, load, parser_for, repeated, turned

import tracker
from tracker.bench._hardware import processor
from tracker.bench._report import markdown_table
from tracker.bench._timing import Spread, differing_columns, runs_in_turn
from tracker.bench._workload import hit_count, leading_frames, some_frames
from tracker.data._hits import Frames
from tracker.pipeline._engine import Engine
from tracker.runtime._cpu import core_count
from tracker.runtime._memory import peak_memory

_GOLDEN_ANGLE = 2.399963


def overlaid(frames: Frames, count: int) -> Frames:
    """Return one frame with the hits of `count` frames. A frame that is used again is turned about the z axis."""
    rounds = -(-count // len(frames))
    many = some_frames(repeated(frames, rounds * hit_count([frames])), 0, count)
    angle = _GOLDEN_ANGLE * (np.arange(len(many.x)) // hit_count([frames]))
    one = replace(turned(many, angle), ids=many.ids[:1], offsets=many.offsets[[0, -1]])
    return repeated(one, 1)  # This drops the rows past the frame's end.


def thread_rows(name: str, frames: Frames, config: tracker.Config, threads: list[int], repeats: int) -> list[list]:
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine(config, backend="cpu", threads=count)) for count in threads]
        runs = runs_in_turn(engines, [frames], repeats)
    if columns := differing_columns(list(itertools.chain(*runs))):
        raise SystemExit(f"the number of threads changes {', '.join(columns)}")
    return [
        [
            name,
            f"{hit_count([frames]):,}",
            count,
            Spread.of(run.seconds for run in own).text(0, 1e3),
            Spread.of(first.seconds / run.seconds for first, run in zip(runs[0], own, strict=True)).text(2),
        ]
        for count, own in zip(threads, runs, strict=True)
    ]


def stream(frames: Frames, config_name: str, copies: int) -> tuple[float, int, int | None]:
    """Return the least seconds of up to three fresh engines on one thread, the tracks, and the peak memory in bytes."""
    config, seconds = tracker.load_config(config_name), []
    while len(seconds) < 3 and sum(seconds) < 3:
        began = time.perf_counter()
        with Engine(config, backend="cpu", threads=1) as engine:
            tracks = sum(len(output.hit_counts) for output in engine.process(itertools.repeat(frames, copies)))
        seconds.append(time.perf_counter() - began)
    return min(seconds), tracks, peak_memory()


def growth_table(title: str, cases: dict[int, tuple[Frames, int]], config_name: str) -> str:
    rows, first = [], None
    for label, (frames, copies) in cases.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, tracks, peak = pool.submit(stream, frames, config_name, copies).result()
        hits = copies * hit_count([frames])
        first = first or seconds / hits
        memory = f"{peak / 1e6:,.0f}" if peak else "unknown"
        rows.append(
            [f"{label:,}", f"{hits:,}", f"{tracks:,}", f"{seconds:.3f}", f"{seconds / hits / first:.2f}", memory]
        )
    header = [title, "hits", "tracks", "s", "time per hit, relative", "peak memory, MB"]
    return markdown_table(header, rows, text_columns=0)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("small", nargs="?", help="a file of many small frames (default: simulated pp)")
    parser.add_argument("central", nargs="?", help="a file with one central collision a frame (default: simulated)")
    parser.add_argument("--config", default="its2")
    parser.add_argument("--threads", type=int, nargs="+", help="(default: 1, 2, 4 and so on, up to all cores)")
    parser.add_argument("--collisions", type=int, nargs="+", default=[1, 2, 3, 5, 10], help="overlaid in one frame")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    config = tracker.load_config(args.config)
    small, central = (load(path, config, kind) for path, kind in zip((args.small, args.central), KINDS, strict=True))
    threads = args.threads or sorted({core_count(), *(2**n for n in range(core_count().bit_length()))})

    print(f"{processor()}. {args.config} on {small.source} and {central.source}.")
    print(f"Threads: median (least to most) of {args.repeats} runs of a warm engine.\n")
    rows = thread_rows("many small frames", repeated(small, 500_000), config, threads, args.repeats)
    rows += thread_rows("one frame of 4 central collisions", overlaid(central, 4), config, threads, args.repeats)
    print(markdown_table(["work", "hits", "threads", "ms", "speed-up"], rows), flush=True)

    print("\nOccupancy: central collisions in one frame, on one thread of a fresh engine.\n")
    cases = {count: (overlaid(central, count), 1) for count in args.collisions}
    print(growth_table("collisions", cases, args.config), flush=True)

    print("\nTen times the frames, streamed, on one thread of a fresh engine.\n")
    chunk = repeated(leading_frames(small, 250_000), 1)
    print(growth_table("frames", {copies * len(chunk): (chunk, copies) for copies in (1, 10)}, args.config))


if __name__ == "__main__":
    main()
