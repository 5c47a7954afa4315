"""`tracker init`."""

import argparse

from tracker.cli._options import add_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="FILE", help="a hits file; its first frames are measured")
    parser.epilog = "Give the field with --set field.bz=TESLA or --set field.map=FILE, unless the hits file records it."
    parser.add_argument("-o", "--output", required=True, metavar="CONFIG", help="the TOML file to write")
    add_overrides(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def execute(args: argparse.Namespace) -> int:
    from tracker.survey import write_config

    description = write_config(args.input, args.output, dict(args.overrides), args.overwrite)
    print(*description.report, f"Wrote {args.output}", sep="\n")
    return 0
