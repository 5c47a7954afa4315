"""What the chain of stage functions costs, as a multiple of `tracker.reconstruct` on the same hits.

"Every stage" calls `vertices`, then `tracklets`, `cells`, `roads` and `select` for each pass, and then `fit`.
"Select only" calls `index` and `select` for each pass, and then `fit`. Both must give the tracks of `reconstruct`.
The three take turns on the CPU back end, and each counts with its least CPU time, summed over all threads.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import awkward as ak
from _inputs import KINDS, parser_for

import tracker
from tracker import stages
from tracker.bench._hardware import processor
from tracker.bench._report import markdown_table


def every_stage(hits: ak.Array, config: tracker.Config, **options: Any) -> tracker.Result:
    vertices, found = stages.vertices(hits, config, **options), []
    for settings in config.passes:
        table = stages.tracklets(hits, config, vertices, pass_=settings.name, used=found, **options)
        for stage in (stages.cells, stages.roads, stages.select):
            table = stage(hits, config, table, **options)
        found.append(table)
    return stages.fit(hits, config, found, **options)


def select_only(hits: ak.Array, config: tracker.Config, **options: Any) -> tracker.Result:
    found = []
    for settings in config.passes:
        stages.index(hits, config, used=found, **options)
        found.append(stages.select(hits, config, pass_=settings.name, used=found, **options))
    return stages.fit(hits, config, found, **options)


def cells_of_table(hits: ak.Array, config: tracker.Config, args: argparse.Namespace) -> list[str]:
    """Return the time of `reconstruct` in ms, and that of each chain as a multiple of it."""
    ways: list[Callable[..., tracker.Result]] = [tracker.reconstruct, every_stage, select_only]
    options = {"backend": "cpu", "threads": args.threads or None}
    wanted, *others = (way(hits, config, **options).tracks for way in ways)  # This also builds the plans.
    if not all(ak.array_equal(tracks, wanted) for tracks in others):
        raise RuntimeError("a chain of stage functions gives other tracks than reconstruct")
    seconds: list[list[float]] = [[] for _ in ways]
    for _ in range(args.repeats):
        for way, own in zip(ways, seconds, strict=True):
            # Each is timed on its second run in a row, when the engine has the buffers that suit it.
            way(hits, config, **options)
            began = time.process_time()
            way(hits, config, **options)
            own.append(time.process_time() - began)
    whole, *chains = map(min, seconds)
    return [f"{1e3 * whole:,.0f}", *(f"{chain / whole:.1f}" for chain in chains)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("hits", nargs="*", type=Path, help="files (default: simulated pp and central Pb-Pb)")
    parser.add_argument("--config", default="its2")
    parser.add_argument("--threads", type=int, default=1, help="0 for all cores (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    config = tracker.load_config(args.config)

    inputs = {path.name: tracker.read_hits(path, config) for path in args.hits}
    inputs = inputs or {f"simulated {kind}": tracker.simulate(config, **own).hits for kind, own in KINDS.items()}
    rows = [[name, f"{ak.count(hits.x):,}", *cells_of_table(hits, config, args)] for name, hits in inputs.items()]
    print(f"{processor()}; threads: {args.threads or 'all'}. {args.config}, least of {args.repeats} runs.\n")
    print(markdown_table(["hits", "count", "reconstruct, CPU ms", "every stage", "select only"], rows))


if __name__ == "__main__":
    main()
