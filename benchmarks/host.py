"""How many hits a second the host could feed to a GPU: its launching thread, its readers and writers, and the GIL.

The CPU back end stands in for the GPU, with batches of a GPU's size. HITS.root needs a tree `hits` with one entry per
frame. Each figure is the best of several runs. The GIL is timed by native/gil_time.cpp, which needs Linux. The time
that does not grow with the input, such as that for building the plan, is given apart.
"""

import contextlib
import ctypes
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import awkward as ak
from _builds import compile_native
from _inputs import parser_for
from file_to_file import write_copies

import tracker
from tracker.bench._hardware import processor
from tracker.bench._report import markdown_table
from tracker.cli import main as run_command
from tracker.data._results import Output
from tracker.io import TracksWriter, open_hits
from tracker.pipeline._engine import Engine
from tracker.runtime._cpu import core_count
from tracker.runtime._cuda import CudaDevice
from tracker.runtime._memory import tune_allocator

BATCH_HITS = CudaDevice.batch_size
REPEATS = 3


def least_seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    def once() -> float:
        began = clock()
        work()
        return clock() - began

    return min(once() for _ in range(REPEATS))


def read_all(path: Path, config: tracker.Config, threads: int) -> None:
    with open_hits(path, config) as source:
        for _ in source.frames(chunk_hits=BATCH_HITS, threads=threads):
            pass


def write_all(folder: Path, outputs: list[Output], threads: int) -> None:
    with TracksWriter(folder / f"{time.perf_counter_ns()}.root", threads=threads) as writer:
        for output in outputs:
            writer.append(output)
        writer.finish({})


def file_rows(many: Path, config: tracker.Config, hits: int, folder: Path) -> list[list[str]]:
    with open_hits(many, config) as source, Engine(config, backend="cpu") as engine:
        outputs = list(engine.process(source.frames(chunk_hits=BATCH_HITS)))
    rows = []
    for name, work in [("reading", partial(read_all, many, config)), ("writing", partial(write_all, folder, outputs))]:
        seconds = {2**n: least_seconds(partial(work, 2**n)) for n in range(core_count().bit_length())}
        for threads, taken in seconds.items():
            rows.append(
                [f"{name}, {threads} thread{'s' * (threads > 1)}", hits / taken, f"{seconds[1] / taken:.2f} times one"]
            )
    return rows


def gil_seconds(*words: object) -> float:
    """Run `tracker run` in this process, and return for how many seconds it held the GIL."""
    nanoseconds = ctypes.CDLL(None).gil_nanoseconds
    nanoseconds.restype = ctypes.c_longlong
    with contextlib.redirect_stdout(io.StringIO()):
        return least_seconds(lambda: run_command(["run", *map(str, words)]), lambda: nanoseconds() / 1e9)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("hits", type=Path)
    parser.add_argument("--config", default="its2")
    parser.add_argument("--copies", type=int, default=15, help="of the file (default: %(default)s)")
    parser.add_argument("--folder", help="where files are written (default: the temporary folder)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder = Path(name)
        if not hasattr(ctypes.CDLL(None), "gil_nanoseconds"):
            with tempfile.TemporaryDirectory() as builds:
                timer = compile_native("gil_time.cpp", Path(builds) / "gil_time.so", "-O2")
                return subprocess.run(
                    [sys.executable, *sys.argv], env=os.environ | {"LD_PRELOAD": str(timer)}
                ).returncode

        config = tracker.load_config(args.config)
        once = tracker.read_hits(args.hits, config)
        copies, hits = ak.concatenate([once] * args.copies), args.copies * int(ak.count(once.x))
        frames_per_batch = round(BATCH_HITS * len(copies) / hits)
        reconstruct = partial(tracker.reconstruct, copies, config, "cpu", threads=2, frames_per_batch=frames_per_batch)
        rows = [["the launching thread, per CPU second", hits / least_seconds(reconstruct, time.thread_time), ""]]

        tune_allocator(tight=False)
        many, more = (write_copies(args.hits, folder / f"{n}.root", n * args.copies) for n in (1, 3))
        rows += file_rows(more, config, 3 * hits, folder)
        options = ["-o", folder / "tracks.root", "--overwrite", "--config", args.config, "--backend", "cpu"]
        for batches, size in [
            ("a GPU's batches", ["--frames-per-batch", frames_per_batch]),
            ("the CPU's own batches", []),
        ]:
            short, long = (gil_seconds(path, *options, *size) for path in (many, more))
            fixed = f"and {1e3 * (3 * short - long) / 2:.0f} ms a run"
            rows.append([f"file to file in {batches}, per second of the GIL", 2 * hits / (long - short), fixed])

    print(f"{processor()}. {args.config} on {args.copies} copies of {args.hits.name}, {hits:,} hits.\n")
    print(markdown_table(["", "M hits/s", ""], [[name, f"{rate / 1e6:.1f}", note] for name, rate, note in rows]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
