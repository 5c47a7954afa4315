"""`tracker validate`."""

import argparse
import math
from functools import partial

from tracker.cli._options import parse_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tracks", metavar="TRACKS", help="the tracks file to check")
    parser.add_argument("reference", metavar="REFERENCE", help="the tracks file that it should equal")
    parser.add_argument(
        "--tolerance",
        nargs="?",
        const=0.01,
        type=_tolerance,
        metavar="SIGMAS",
        help="pair tracks by their hits, and let values move by this many standard errors (%(const)s if no value is "
        "given); without it, every branch is compared bit for bit",
    )
    parser.add_argument(
        "--show",
        type=partial(parse_count, digits=18),
        default=10,
        metavar="N",
        help="differences to name of each kind (default: %(default)s)",
    )
    parser.epilog = "Exit code: 0 if the files agree, 1 if they differ, 2 if one cannot be read."


def execute(args: argparse.Namespace) -> int:
    from tracker.quality import validate

    comparison = validate(args.tracks, args.reference, args.tolerance, args.show)
    print(comparison)
    return 0 if comparison else 1


def _tolerance(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number; with no value, put it after the files") from None
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"must be 0 or more, got {text}")
    return value
