"""`tracker align`."""

import argparse

from tracker.cli._options import add_config, config_of, parse_count
from tracker.cli._process import imports_hidden_from_gc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="HITS", help="hits files with the column `module`")
    parser.add_argument(
        "--field-off",
        nargs="+",
        action="extend",
        default=[],
        metavar="HITS",
        help="hits of the same detector without a field, which fix what would bias q/pT",
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE.csv", help="the table of constants to write")
    add_config(parser, default=None, default_text="the one that the input records")
    parser.add_argument("--report", metavar="FILE.html", help="write the residuals and a map of the shifts")
    parser.add_argument("--mille", metavar="FILE", help="write the tracks as input for Millepede II")
    parser.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    parser.add_argument(
        "--threads", type=parse_count, metavar="N", help="threads that find tracks (default: all cores)"
    )


def execute(args: argparse.Namespace) -> int:
    with imports_hidden_from_gc():
        from tracker.alignment import aligned_detector, listed
        from tracker.io import reserved
        from tracker.runtime import tune_allocator

    tune_allocator(tight=False)
    config, on, off = None if args.config is None else config_of(args), listed(args.inputs), listed(args.field_off)
    outputs = {"table": args.output, "report": args.report, "Mille file": args.mille}
    with reserved(outputs, [*on, *off], args.overwrite) as scratch:
        found = aligned_detector(on, off, config, dict(args.overrides), scratch.get("Mille file"), args.threads, True)
        found.write(scratch)
    print(found, f"Wrote {args.output}. Apply it with --set alignment.file={args.output}", sep="\n")
    return 0
