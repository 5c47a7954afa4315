"""What `tracker run` costs beyond the reconstruction, in time and memory. benchmarks/host.py has reading and writing.

    python benchmarks/file_to_file.py HITS.root [--config NAME] [--copies N]

HITS.root needs a tree `hits` with one entry per frame. Times are the best of several runs, on one CPU thread.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import uproot

import tracker

SAMPLE = Path(__file__).parents[1] / "sample_data" / "its2_sample.root"
REPEATS = 3


def row(label: str, figures: str) -> None:
    print(f"{label:44}{figures}", flush=True)


def cpu_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(REPEATS))


def command_seconds(*words: object) -> tuple[float, float]:
    """Return the CPU time and the wall time, in s, of a whole `tracker` process."""

    def once() -> tuple[float, float]:
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run([sys.executable, "-m", "tracker", *map(str, words)], check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.perf_counter() - start

    cpu, wall = zip(*(once() for _ in range(REPEATS)), strict=True)
    return min(cpu), min(wall)


def write_copies(source: Path, target: Path, copies: int) -> Path:
    """Write the frames of `source` several times over, with the same compression and baskets."""
    with uproot.open(source) as original, uproot.recreate(target, compression=original.file.compression) as file:
        tree = original["hits"]
        columns = tree.arrays(filter_name=["x", "y", "z", "layer", "sensor_phi"], how=dict)
        copy = file.mktree("hits", {name: column.type.content for name, column in columns.items()})
        edges = tree["x"].entry_offsets
        for start, stop in list(itertools.pairwise(edges)) * copies:
            copy.extend({name: column[start:stop] for name, column in columns.items()})
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("hits", type=Path)
    parser.add_argument("--config", default="its2")
    parser.add_argument("--copies", type=int, default=10)
    args = parser.parse_args()
    config = tracker.load_config(args.config)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output = ["-o", folder / "tracks.root", "--overwrite"]
        row("tracker run --help", f"{command_seconds('run', '--help')[1]:.2f} s")
        row("tracker run on the sample, all cores", f"{command_seconds('run', SAMPLE, *output)[1]:.2f} s")

        many = write_copies(args.hits, folder / "many.root", args.copies)
        hits = tracker.read_hits(str(many), config)
        alone = cpu_seconds(lambda: tracker.reconstruct(hits, config, backend="cpu", threads=1))
        row(f"reconstruction alone, {args.copies} copies", f"{alone:.2f} s CPU")
        options = ["--config", args.config, "--backend", "cpu", "--threads", 1, "--summary", folder / "summary.json"]
        runs = []
        for label, path in (("1 copy", args.hits), (f"{args.copies} copies", many)):
            cpu, wall = command_seconds("run", path, *output, *options)
            peak = json.loads((folder / "summary.json").read_text())["peak_memory_bytes"] or float("nan")
            row(f"file to file, {label}", f"{cpu:.2f} s CPU, {wall:.2f} s wall, {peak / 1e6:.0f} MB")
            runs.append((cpu, peak))
        row("file to file over reconstruction alone", f"{runs[1][0] / alone:.2f} times the CPU time")
        growth = f"{runs[1][0] / runs[0][0]:.1f} times the CPU time, {runs[1][1] / runs[0][1]:.2f} times the memory"
        row(f"{args.copies} copies over 1", growth)


if __name__ == "__main__":
    main()
