"""What can be known of the kernels' speed on a GPU without one. It needs NVRTC and a C++ compiler.

It prints each kernel's registers, stack, spills and instructions, and then the spread of work over its items. For that
the kernels run on the host one lane wide and one item at a time, and count the basic blocks they pass through.

Warp efficiency is the work of 32 neighbouring items over 32 times that of the longest: an upper bound for a thread on
each item. The costly searches share their work out instead, and gpu_model.py counts the lanes that they keep busy.
The serial path adds up the longest item of each launch: no number of multiprocessors shortens it. A frame or a
vertex, which a GPU gives to a warp, counts as one item here.
"""

import ctypes
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from _builds import host_build, usage_of, use_host_kernel
from _inputs import load_all, parser_for

import tracker
from tracker.bench._report import markdown_table
from tracker.bench._workload import hit_count, leading_frames
from tracker.data._hits import Frames
from tracker.pipeline._engine import Engine
from tracker.runtime._device import EventFlags
from tracker.runtime._layouts import dtype_of, kernel_shapes

WARP = 32


@dataclass
class Tally:
    """This holds a count for each item of each launch of one kernel."""

    launches: list[np.ndarray] = field(default_factory=list)

    def total(self) -> int:
        return sum(int(counts.sum()) for counts in self.launches)

    def warp_total(self) -> int:
        """Return the total if each item counted as much as the largest of its warp."""
        longest = (np.maximum.reduceat(counts, range(0, len(counts), WARP)) for counts in self.launches)
        return WARP * sum(int(counts.sum()) for counts in longest)

    def serial_path(self) -> int:
        return sum(int(counts.max()) for counts in self.launches)

    def spread(self) -> list[str]:
        if not self.total():
            return ["", ""]
        counts = np.concatenate(self.launches)
        figures = f"{counts.mean():,.1f} / {np.quantile(counts, 0.99):,.0f} / {counts.max():,}"
        return [figures, f"{100 * self.total() / self.warp_total():.0f} %"]


def read_memory(address: int, row: str, count: int) -> np.ndarray:
    return np.frombuffer(ctypes.string_at(int(address), count * dtype_of(row).itemsize), dtype_of(row))


def counting_build(optimisation: str = "-O2") -> ctypes.CDLL:
    return host_build("count_work.cpp", optimisation, "-fsanitize-coverage=trace-pc")


def count_work(frames: Frames, config: tracker.Config, library: ctypes.CDLL) -> tuple[dict, dict]:
    """Tally the basic blocks and the emitted rows of each kernel. The frames run as one batch."""
    blocks, rows = defaultdict(Tally), defaultdict(Tally)
    options = {"backend": "cpu", "schedule": "serial", "threads": 1, "graph": False}
    with Engine(config, frames_per_batch=len(frames), **options) as engine:
        device, prepare = engine.device, engine.device.prepare
        done = device.create_event(EventFlags.BLOCKING)
        for kernel in kernel_shapes():
            use_host_kernel(device, kernel, library)

        def prepare_counted(bundle, stream):
            ((step, arguments, _),) = bundle
            launch, fields = prepare(bundle, stream), np.frombuffer(arguments, dtype_of(step.kernel))

            def finish():
                device.record(done, stream)
                device.synchronize(done)

            def launch_counted():
                finish()
                begin, end = (int(read_memory(counter, "Counter", 1)["at"][0]) for counter in fields["items"][0])
                counts = np.zeros(end - begin, np.int64)
                library.count_into(ctypes.c_void_p(counts.ctypes.data))
                launch()
                finish()
                if end > begin:
                    blocks[step.kernel].launches.append(counts)
                    if kernel_shapes()[step.kernel] == "EXPAND":
                        offsets = read_memory(int(fields["out"]["offsets"][0]) + 4 * begin, "int", end - begin)
                        piece = read_memory(fields["out"]["piece"][0], "Counter", 2)["at"]
                        rows[step.kernel].launches.append(np.diff(offsets, append=piece[1]))

            return launch_counted

        device.prepare = prepare_counted
        # A run in which tables overflow would count twice. After it they are large enough.
        while True:
            reruns = engine.dispatcher.reruns
            list(engine.process([frames]))
            if engine.dispatcher.reruns == reruns:
                return blocks, rows
            blocks.clear()
            rows.clear()


def work_table(blocks: dict[str, Tally], rows: dict[str, Tally]) -> str:
    warp_total = sum(tally.warp_total() for tally in blocks.values())
    header = ["kernel", "items", "rows: mean / 99 % / max", "warp eff.", "blocks: mean / 99 % / max", "warp eff."]
    lines = [
        [
            kernel,
            f"{sum(map(len, tally.launches)):,}",
            *rows.get(kernel, Tally()).spread(),
            *tally.spread(),
            f"{100 * tally.warp_total() / warp_total:.1f} %",
            f"{tally.serial_path():,}",
        ]
        for kernel, tally in sorted(blocks.items(), key=lambda pair: -pair[1].warp_total())
        if kernel in rows or tally.warp_total() > warp_total / 200
    ]
    return markdown_table([*header, "share of warp time", "serial path, blocks"], lines)


def usage_table(architecture: str) -> str:
    usage = usage_of(architecture)
    lines = [[kernel, *(f"{figure:,}" for figure in usage[f"{kernel}_entry"])] for kernel in kernel_shapes()]
    return markdown_table(["kernel", "registers", "stack, bytes", "spills, bytes", "instructions"], lines)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("hits", nargs="*", help="files (default: simulated pp and central Pb-Pb)")
    parser.add_argument("--config", default="its2")
    parser.add_argument("--architecture", default="90", help="the compute capability (default: 90, an H100)")
    parser.add_argument("--max-hits", type=int, default=250_000, help="of each file (default: %(default)s)")
    parser.add_argument("--only", choices=["registers", "work"])
    args = parser.parse_args()
    config = tracker.load_config(args.config)

    if args.only != "work":
        from cupy.cuda import nvrtc

        version = ".".join(map(str, nvrtc.getVersion()))
        print(f"NVRTC {version} for sm_{args.architecture}.\n")
        print(usage_table(args.architecture), end="\n\n", flush=True)
    if args.only != "registers":
        library = counting_build()
        for frames in load_all(args.hits, config):
            batch = leading_frames(frames, args.max_hits)
            print(
                f"Work per item: {args.config} on {batch.source}, {len(batch):,} frames and {hit_count([batch]):,} "
                "hits in one batch. Counted on the host; light map kernels are left out.\n"
            )
            print(work_table(*count_work(batch, config, library)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
