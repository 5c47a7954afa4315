"""`tracker simulate`."""

import argparse
from typing import Any

from tracker.cli._options import add_config, config_of

_WHOLE, _NUMBER = {"type": int, "metavar": "N"}, {"type": float, "metavar": "N"}
_RANGE = {"type": float, "nargs": "+", "metavar": ("LOW", "HIGH")}
_SHARES = {"type": float, "nargs": "+", "metavar": "SHARE"}
# The arguments of `simulate`, which has their defaults.
_OPTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "frames": (_WHOLE, "frames to make (default: 100, or all that --input fills)"),
    "seed": (_WHOLE, "the same seed and options give the same hits (default: 0)"),
    "multiplicity": (_NUMBER, "mean particles per collision (default: 50)"),
    "pileup": (_NUMBER, "mean collisions in a frame beyond the first (default: 0)"),
    "pdg": (
        _WHOLE | {"nargs": "+"},
        "the particles to shoot, such as 13 for muons or 310 for K0S (default: pions, kaons and protons)",
    ),
    "antiparticles": ({"action": argparse.BooleanOptionalAction}, "whether --pdg takes both signs (default: it does)"),
    "spectrum": ({"choices": ["falling", "flat", "log"]}, "the shape of the pT spectrum (default: falling)"),
    "pt": (_RANGE, "the range of pT in GeV, or one fixed value (default: 0.1 20)"),
    "eta": (_RANGE, "the range of eta, or one fixed value (default: where a line from the beam crosses four layers)"),
    "v0s": (_NUMBER, "mean K0S and Lambda decays per collision, besides the other particles (default: 0)"),
    "noise": (_NUMBER, "mean noise hits per layer and frame (default: 1)"),
    "inefficiency": (_SHARES, "the share of hits lost at random, for all layers or for each (default: the config's)"),
    "dead_area": (_SHARES, "the share of the area that is dead, for all layers or for each (default: 0)"),
    "error_spread": (
        _NUMBER,
        "give each hit errors of its own, up to N times above or below its layer's resolution (default: 1)",
    ),
    "modules": (
        {"type": int, "nargs": 2, "metavar": ("AROUND", "ALONG")},
        "the number of modules around and along each layer (default: 24 12)",
    ),
    "misalignment": (
        {"type": float, "nargs": "+", "metavar": "CM"},
        "shift and turn each module, by this rms in cm for all layers or for each (default: 0)",
    ),
    "misalignment_seed": (_WHOLE, "files with the same one share their displacements, whatever --seed is (default: 0)"),
    "continuous": (
        {"action": argparse.BooleanOptionalAction},
        "let late hits land in the next frame (default: the config's readout.continuous)",
    ),
    "time_walk": (_NUMBER, "the median delay of a hit in a continuous readout, in frames (default: 0.1)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the ROOT file to write")
    add_config(parser)
    parser.add_argument(
        "--input", nargs="+", metavar="FILE", help="HepMC 2 or 3 files, whose events take the place of the gun's"
    )
    for name, (form, text) in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=text, **form)
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def execute(args: argparse.Namespace) -> int:
    from tracker.simulation import simulate

    given = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    counts = simulate(config_of(args), particles=args.input, **given).write(args.output, args.overwrite)
    print(f"{args.output}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    return 0
