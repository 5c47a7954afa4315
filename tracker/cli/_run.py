"""`tracker run`."""

import argparse
import re
from contextlib import suppress

from tracker.cli._deferred import awkward_deferred
from tracker.cli._options import add_config, config_of, parse_count, parse_size
from tracker.cli._process import imports_hidden_from_gc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="hits files: paths, globs or URLs")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        help="one file for all inputs, or a directory (end it with /) for one file per input",
    )
    add_config(parser, default=None, default_text="the one that the input records")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")
    parser.add_argument(
        "--frames",
        type=_frame_range,
        default=(0, None),
        metavar="A:B",
        help="only the frames from position A up to, not including, B; either may be left out",
    )
    parser.add_argument(
        "--on-bad-frame",
        choices=["error", "skip"],
        default="error",
        help="stop at a frame with bad hits or past a limit, or list it and go on (default: %(default)s)",
    )
    parser.add_argument(
        "--filter",
        action="append",
        default=[],
        dest="filters",
        metavar="TABLE=MODULE:FUNCTION",
        help="keep only the tracklets, cells or roads that your function accepts; may be repeated",
    )

    speed = parser.add_argument_group("speed and memory (none of these changes the result)")
    speed.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto", help="(default: %(default)s)")
    speed.add_argument("--schedule", choices=["overlap", "serial"], default="overlap", help="(default: %(default)s)")
    speed.add_argument(
        "--threads", type=parse_count, metavar="N", help="threads that reconstruct, read and write (default: all cores)"
    )
    speed.add_argument(
        "--frames-per-batch", type=parse_count, metavar="N", help="(default: batches sized by hit count)"
    )
    speed.add_argument(
        "--max-memory",
        type=parse_size,
        metavar="SIZE",
        help="such as 400MB or 2GiB: caps the whole process on the CPU, and device memory on CUDA "
        "(default: a share of what is available)",
    )
    speed.add_argument("--graph", action="store_true", help="on CUDA, replay steady-state batches as a graph")
    speed.add_argument("--scheduler", metavar="ADDRESS|local", help="run on a Dask cluster, or start one here")

    reports = parser.add_argument_group("reports")
    reports.add_argument("-v", "--verbose", action="store_true", help="print what each pass found")
    reports.add_argument("--summary", metavar="FILE.json", help="write counts, timings and failures")
    reports.add_argument("--trace", metavar="FILE.json", help="write a timeline for Perfetto or Chrome")


def execute(args: argparse.Namespace) -> int:
    with imports_hidden_from_gc(runs_users_code=bool(args.filters)), awkward_deferred():
        from tracker.job import Job, NamedFilter, run_job, summary_of_failure

    options = {name: value for name, value in vars(args).items() if name in Job.__dataclass_fields__}
    with summary_of_failure(args.summary, [*args.inputs, *filter(None, [args.config])], [args.output, args.trace]):
        options |= {
            "config": None if args.config is None else config_of(args),
            "filters": [NamedFilter.parse(text) for text in args.filters],
        }
    return 0 if run_job(Job(**options)) else 2


def after_usage_error(words: list[str]) -> None:
    """Not even a run that never began leaves an earlier summary to speak for it."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--summary")
    with suppress(argparse.ArgumentError):
        found, others = parser.parse_known_args(words)
        if found.summary:
            from tracker.job import remove_earlier_summary

            remove_earlier_summary(found.summary, others)


def _frame_range(text: str) -> tuple[int, int | None]:
    match = re.fullmatch(r"([0-9]*):([0-9]*)", text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"expected A:B, such as 0:100 or 100:, got {text!r}")
    start, stop = int(match[1] or 0), int(match[2]) if match[2] else None
    if stop is not None and stop < start:
        raise argparse.ArgumentTypeError(f"the range {text} ends before it starts")
    return start, stop
