"""`tracker bench` times the serial and the overlapped schedule."""

import argparse

from tracker.cli._options import add_config, config_of, parse_count, parse_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a hits file or URL")
    add_config(parser, default=None)
    parser.epilog = "Without --config, the config that the hits file records is used."
    parser.add_argument("--json", metavar="FILE", help="write the figures, with the time of every run")
    parser.add_argument("--plot", metavar="FILE.png", help="draw the two timelines (also .pdf or .svg)")
    parser.add_argument(
        "--trace", metavar="FILE.json", help="write the overlapped run's timeline for Perfetto or Chrome"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")
    parser.add_argument("--repeats", type=parse_count, default=5, metavar="N", help="timed runs of each (default: 5)")
    parser.add_argument(
        "--max-hits",
        type=parse_count,
        metavar="N",
        help="time only the first frames, with this many hits (default: 2 million on the CPU, 12 million on CUDA)",
    )
    parser.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto", help="(default: %(default)s)")
    parser.add_argument(
        "--threads", type=parse_count, metavar="N", help="threads that reconstruct (default: all cores)"
    )
    parser.add_argument(
        "--frames-per-batch", type=parse_count, metavar="N", help="(default: batches sized by hit count)"
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--graph", action="store_true", default=None, help="on CUDA, replay steady batches as a graph")
    either.add_argument(
        "--copy-rate",
        type=_rate,
        metavar="SIZE",
        help="such as 50MB: copy the layers one at a time, at so much a second, as a slower bus would",
    )


def _rate(text: str) -> int:
    if (rate := parse_size(text.strip().removesuffix("/s"))) < 1000:
        raise argparse.ArgumentTypeError(f"expected at least 1kB a second, such as 50MB, got {text!r}")
    return rate


def execute(args: argparse.Namespace) -> int:
    from tracker.bench import compare_schedules, report_text, write_outputs
    from tracker.io import config_for, reserved
    from tracker.runtime import tune_allocator

    tune_allocator(tight=False)
    names = ["repeats", "max_hits", "backend", "threads", "frames_per_batch", "graph", "copy_rate"]
    with reserved(
        {"json": args.json, "plot": args.plot, "trace": args.trace}, [args.input, args.config], args.overwrite
    ) as scratch:
        config = config_for(args.input, dict(args.overrides)) if args.config is None else config_of(args)
        benchmark = compare_schedules(args.input, config, **{name: getattr(args, name) for name in names})
        write_outputs(benchmark, scratch)
    print(report_text(benchmark))
    return 1 if benchmark.differing_columns else 0
