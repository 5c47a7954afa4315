"""One CPU thread's speed for each file and preset, by stage, pass and kernel; and a GPU's, if there is one.

Hits are in memory, and the engine is warm. Each step counts with its least time in several traced serial runs, so the
tables hold on a busy machine. benchmarks/file_to_file.py measures the rest of `tracker run`.
"""

import statistics
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from _inputs import has_gpu, load_all, parser_for, repeated

import tracker
from tracker.bench._hardware import hardware_of, processor
from tracker.bench._intervals import stage_seconds
from tracker.bench._report import markdown_table
from tracker.bench._timing import WARM_UPS, Run, Spread, runs_in_turn
from tracker.bench._workload import hit_count, leading_frames
from tracker.config._load import preset_names
from tracker.data._hits import Frames
from tracker.pipeline._engine import Engine
from tracker.runtime._plan import COUNTERS
from tracker.runtime._trace import Interval

ONE_THREAD = {"backend": "cpu", "threads": 1}
_TURNS = 3
_LAST_STAGES = ("select", "overlaps")


def pass_seconds(intervals: Sequence[Interval], names: Sequence[str]) -> dict[str, float]:
    """Sum a serial trace by pass. The first pass has the sorting and the vertices; copies and the fit are in none."""
    seconds, number, stage = Counter(), 0, ""
    for interval in intervals:
        before, stage = stage, interval.step.stage
        number = 0 if stage == "fit" else number + (before in _LAST_STAGES and stage not in _LAST_STAGES)
        if stage not in ("copy", "fit"):
            seconds[names[min(number, len(names) - 1)]] += interval.end - interval.start
    return dict(seconds)


def fastest_steps(runs: Sequence[Run]) -> list[Interval]:
    """Return the fastest run of each step. The runs are serial traces of one warm engine, so their steps agree."""
    turns = zip(*(run.intervals for run in runs), strict=True)
    return [min(same, key=lambda one: one.end - one.start) for same in turns]


def kernel_seconds(intervals: Sequence[Interval]) -> dict[str, float]:
    """Sum a trace by kernel, with the slowest kernel first."""
    seconds = Counter()
    for interval in intervals:
        seconds[getattr(interval.step, "kernel", interval.step.stage)] += interval.end - interval.start
    return dict(seconds.most_common())


def resident_seconds(engine: Engine, batch: Frames, repeats: int) -> list[float]:
    """Return the seconds per batch when every workspace is busy, and neither hits nor tracks are copied."""
    workspaces = engine.dispatcher.workspaces
    list(engine.process([batch] * len(workspaces)))
    workspaces = [workspace for workspace in workspaces if workspace.size]
    copy = engine.device.copy

    def copy_counters_only(target, source, size, *rest):
        if source.size == counters_bytes:
            copy(target, source, size, *rest)

    counts, seconds = row_counts(workspaces[0].wait()), []
    counters_bytes = COUNTERS.bytes_for(workspaces[0].capacities["counters"])
    engine.device.copy = copy_counters_only
    for _ in range(WARM_UPS + repeats):
        began = time.perf_counter()
        for workspace in workspaces:
            workspace.start(workspace.capacities)
        for turn in reversed(range(_TURNS)):
            for workspace in workspaces:
                if row_counts(workspace.wait()) != counts:
                    raise RuntimeError("the resident batch gives other counts")
                if turn:
                    workspace.start(workspace.capacities)
        seconds.append((time.perf_counter() - began) / (_TURNS * len(workspaces)))
    return seconds[WARM_UPS:]


def row_counts(counters: np.ndarray) -> tuple[bool, int]:
    """Return whether no table overflowed, and the length of the longest. Other counters vary from run to run."""
    return bool((counters["wanted"] == counters["at"]).all()), int(counters["at"].max())


def gpu_cells(frames: Frames, config: tracker.Config, cpu_rate: float, size: int, repeats: int) -> list[str]:
    many = leading_frames(repeated(frames, size), size)
    with Engine(config, backend="cuda") as engine:
        [runs] = runs_in_turn([engine], [many], repeats)
        batch = leading_frames(many, engine.device.batch_size)
    with Engine(config, backend="cuda", frames_per_batch=len(batch)) as engine:
        resident = hit_count([batch]) / statistics.median(resident_seconds(engine, batch, repeats))
    from_host = hit_count([many]) / statistics.median(run.seconds for run in runs)
    return [text for rate in (resident, from_host) for text in (f"{rate / 1e6:.1f}", f"{rate / cpu_rate:.0f}")]


def breakdown_table(title: str, seconds: dict[tuple[str, str], dict[str, float]]) -> str:
    """Return a table with a column for each file and config. Parts under 0.5 % in every column are left out."""
    columns = [column | {"all": sum(column.values())} for column in seconds.values()]
    parts = [*dict.fromkeys(part for column in seconds.values() for part in column), "all"]
    rows = [
        [part, *(f"{1e3 * column[part]:,.1f}" if part in column else "" for column in columns)]
        for part in parts
        if any(column.get(part, 0) > column["all"] / 200 for column in columns)
    ]
    return f"\n{title}\n\n{markdown_table(['', *map(', '.join, seconds)], rows)}"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("hits", nargs="*", help="files (default: simulated pp and central Pb-Pb)")
    parser.add_argument("--config", action="append", help="may be repeated (default: its2 and its2-fast)")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--max-hits", type=int, default=1_000_000, help="of each file (default: %(default)s)")
    parser.add_argument("--gpu-size", type=int, default=12_000_000, help="hits in a GPU's run (default: %(default)s)")
    args = parser.parse_args()
    names = args.config or [name for name in ("its2", "its2-fast") if name in preset_names()]

    totals, gpu_rows, stages, gpu_stages, passes, kernels = [], [], {}, {}, {}, {}
    for name in names:
        config = tracker.load_config(name)
        for whole in load_all(args.hits, config):
            frames = leading_frames(whole, args.max_hits)
            case, hits = (frames.source, name), hit_count([frames])
            with Engine(config, **ONE_THREAD) as engine:
                [runs] = runs_in_turn([engine], [frames], args.repeats)
            seconds = Spread.of(run.seconds for run in runs)
            totals.append([*case, f"{hits:,}", seconds.text(0, 1e3), f"{hits / seconds.median / 1e6:.2f}"])
            with Engine(config, trace=True, schedule="serial", **ONE_THREAD) as engine:
                steps = fastest_steps(*runs_in_turn([engine], [frames], args.repeats))
            stages[case], kernels[case] = stage_seconds(steps), kernel_seconds(steps)
            passes[case] = pass_seconds(steps, [settings.name for settings in config.passes])
            if has_gpu():
                gpu_rows.append([*case, *gpu_cells(frames, config, hits / seconds.median, args.gpu_size, args.repeats)])
                with Engine(config, trace=True, schedule="serial", backend="cuda") as engine:
                    gpu_stages[case] = stage_seconds(runs_in_turn([engine], [frames], 1)[0][0].intervals)
                    gpu = hardware_of(engine.device)

    print(f"{processor()}; one thread. Median (least to most) of {args.repeats} runs.\n")
    print(markdown_table(["hits", "config", "count", "ms", "M hits/s"], totals, text_columns=2))
    print(breakdown_table("Time per stage in ms.", stages))
    print(breakdown_table("Time per pass in ms. The first has the sorting and the seeds; the fit is in none.", passes))
    print(breakdown_table("Time per kernel in ms.", kernels))
    if gpu_rows:
        print(f"\n{gpu}. Resident: batches in flight, without copies. From the host: {args.gpu_size:,} hits.\n")
        header = ["hits", "config", "resident, M hits/s", "times one core", "from the host, M hits/s", "times one core"]
        print(markdown_table(header, gpu_rows, text_columns=2))
        print(breakdown_table("The GPU's time per stage in ms, from one traced serial run of the file.", gpu_stages))


if __name__ == "__main__":
    main()
