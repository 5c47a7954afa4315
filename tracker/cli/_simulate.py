"""`tracker simulate`."""

import argparse

from tracker.cli._options import add_config, config_of

_NUMBERS = {
    "frames": (int, "frames to make (default: 100)"),
    "seed": (int, "the same seed and options give the same hits (default: 0)"),
    "multiplicity": (float, "mean charged particles per collision (default: 50)"),
    "pileup": (float, "mean collisions in a frame beyond the first (default: 0)"),
    "noise": (float, "mean noise hits per layer and frame (default: 1)"),
}
_RANGES = {
    "pt": "the range of the falling pT spectrum, in GeV (default: 0.1 20)",
    "eta": "the range of eta (default: where a line from the beam spot crosses four layers)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the ROOT file to write")
    add_config(parser)
    for name, (kind, text) in _NUMBERS.items():
        parser.add_argument(f"--{name}", type=kind, metavar="N", help=text)
    for name, text in _RANGES.items():
        parser.add_argument(f"--{name}", type=float, nargs=2, metavar=("LOW", "HIGH"), help=text)
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def execute(args: argparse.Namespace) -> int:
    from tracker.simulation import simulate

    given = {name: value for name in [*_NUMBERS, *_RANGES] if (value := getattr(args, name)) is not None}
    counts = simulate(config_of(args), **given).write(args.output, args.overwrite)
    print(f"{args.output}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    return 0
